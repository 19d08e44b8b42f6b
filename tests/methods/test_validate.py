"""`validate` against resplitting by hand."""

import warnings

import numpy as np
import pytest
from cases import CASES

import crcx
from crcx._methods import validate


def by_hand(scores, labels, splits, clusters=None, **options):
    rng, codes = np.random.default_rng(3), np.arange(len(scores)) if clusters is None else clusters
    for _ in range(splits):
        held = (rng.permutation(codes.max() + 1) >= (codes.max() + 1) // 2)[codes]
        steps = options["loss"].steps(scores[~held], labels[~held])
        given = {name: value for name, value in options.items() if name != "loss"}
        cal = steps.calibrate(clusters=None if clusters is None else codes[~held], seed=rng.integers(2**53), **given)
        losses, sizes = options["loss"].measure(scores[held], labels[held], cal.lambda_hat)
        means = [losses[codes[held] == code] for code in np.unique(codes[held])] if clusters is not None else losses
        risk = np.nanmean([np.nanmean(part) for part in means] if clusters is not None else losses)
        yield cal.lambda_hat, risk, sizes.mean(), cal.risk_lower_bound or 0


def check(scores, labels, splits, **options):
    with warnings.catch_warnings(action="ignore"):
        found = crcx.validate(scores, labels, splits=splits, seed=3, **options)
        lams, risks, sizes, bounds = np.transpose(list(by_hand(scores, labels, splits, **options)))
    assert found.lambda_hats.tolist() == lams.tolist()
    assert found.sizes.tolist() == sizes.tolist()
    np.testing.assert_allclose(found.risks, risks, rtol=1e-14)
    assert found.risk_lower_bound == (None if "delta" in options else bounds.mean())


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize(
    "options",
    [
        {"alpha": 0.2},
        {"alpha": 0.005},  # too few samples
        {"alpha": 0.9},  # saturated, for most
        {"alpha": 0.2, "delta": 0.1},
        {"alpha": 0.2, "delta": 0.1, "inequality": "betting"},
        {"alpha": 0.2, "clusters": np.arange(300) // 3},
    ],
    ids=lambda options: "-".join([str(options["alpha"]), *list(options)[1:]]),
)
@pytest.mark.slow
def test_every_split_is_a_calibration_of_its_own(small_chunks, monkeypatch, name, options):
    monkeypatch.setattr(validate, "AT_ONCE", 3)
    check(*CASES[name].make(300), 5, loss=CASES[name].loss, **options)


def test_at_full_size_with_ties_and_positives_that_are_never_found():
    rng = np.random.default_rng(0)
    scores, truth = rng.random((100_000, 3)).round(3), rng.random((100_000, 3)) < 0.5
    scores[rng.random(scores.shape) < 0.03] = -np.inf
    check(scores, truth, 3, loss=crcx.losses.FalseNegativeRate(), alpha=0.1)
