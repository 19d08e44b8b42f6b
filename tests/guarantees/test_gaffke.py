import math
import pickle
import sys
import warnings
from fractions import Fraction
from functools import cache

import numpy as np
import oracle
import pytest
from cases import CASES, facts
from hypothesis import given
from hypothesis import strategies as st
from simulation import at_most, trials

import crcx
from crcx import StepLosses
from crcx._guarantees import gaffke
from crcx.losses import FalseNegativeRate

FNR = {"loss": "false_negative_rate", "alpha": 0.3, "delta": 0.2}


def slow_p(losses, alpha):
    excess = [Fraction(own) - Fraction(alpha) for own in (1, *losses)]
    a, b = [own for own in excess if own > 0], [-own for own in excess if own < 0]

    @cache
    def f(i, j):
        if j == len(b) or i == len(a):
            return Fraction(j == len(b))
        return (a[i] * f(i, j + 1) + b[j] * f(i + 1, j)) / (a[i] + b[j])

    return f(0, 0)


@pytest.mark.parametrize(
    ("losses", "alpha", "p"),
    [([0, 0, 0.25], 0.5, 1 / 6), ([0.05] * 100, 0.1, 0.004486321729), ([0.05] * 50, 0.1, 0.06698000992)],
)
def test_known_p_values(losses, alpha, p):
    assert gaffke.p_value(np.array(losses), alpha)[1] == pytest.approx(p, abs=1e-12)


@given(st.lists(st.integers(0, 8).map(lambda own: own / 8), max_size=25), st.sampled_from([0.1, 0.25, 0.5, 0.9]))
def test_the_p_value_equals_its_twin_and_a_band_brackets_it(losses, alpha):
    p = float(slow_p(losses, alpha))
    assert gaffke.p_value(np.array(losses), alpha)[1] == pytest.approx(p, rel=1e-13)
    least, most = gaffke.p_value(np.array(losses), alpha, 1e-3)
    assert least * (1 - 1e-13) <= p <= most * (1 + 1e-13)


@pytest.mark.parametrize(("n", "ones"), [(100, 5), (10_000, 950), (10_000, 700)])
def test_on_zeros_and_ones_it_is_the_binomial_p(n, ones):
    p = pytest.importorskip("scipy.stats").binom.cdf(ones, n, 0.1)
    assert gaffke.p_value(np.arange(n) < ones, 0.1)[1] == pytest.approx(p, rel=1e-10)


@given(
    oracle.step_rows(points=st.integers(0, 9).map(float)),
    st.sampled_from([0.31, 0.52, 0.77]),
    st.sampled_from([0.061, 0.301, 0.901]),
    st.booleans(),
    st.sampled_from([1e-7, 0.1]),
    st.booleans(),
)
def test_the_threshold_is_the_least_that_passes(monkeypatch, rows, alpha, delta, curve, rough, guesses_well):
    def passes(lam):
        return oracle.risk(rows, lam) <= alpha and slow_p([oracle.loss(row, lam) for row in rows], alpha) <= delta

    with monkeypatch.context() as patch, warnings.catch_warnings(action="ignore"):
        patch.setattr(gaffke, "ROUGH", rough)
        if not guesses_well:
            patch.setattr(gaffke, "chernoff", lambda total, n, alpha: float(total > 0.99 * alpha * n))
        steps = StepLosses(*oracle.as_floats(rows))
        cal = steps.calibrate(alpha=alpha, delta=delta, inequality="gaffke", curve=curve)
    assert cal.lambda_hat == next(filter(passes, oracle.candidates(rows)), math.inf)
    assert cal.empirical_risk == pytest.approx(float(oracle.risk(rows, cal.lambda_hat)))


@pytest.mark.parametrize("loss", [FalseNegativeRate(), FalseNegativeRate(pooled=4), "ordinal_divergence"])
def test_every_source_gives_the_same_bits(small_chunks, loss):
    data, options = (
        CASES["quantile" if isinstance(loss, str) else "misses"].make(300),
        {"loss": loss, "alpha": 0.1, "delta": 0.2},
    )
    cal = crcx.calibrate(*data, **options)
    assert cal.inequality == "gaffke"
    assert cal.empirical_risk == pytest.approx(cal.evaluate(*data).risk)
    assert facts(crcx.calibrate(*(own[::-1] for own in data), curve=False, **options)) == facts(cal)
    halves = [[own[rows] for own in data] for rows in (slice(100, None), slice(100))]
    assert facts(crcx.calibrate_batches(halves, memory_limit=0, **options)) == facts(cal)
    array = pytest.importorskip("dask.array")
    assert facts(crcx.calibrate(*(array.from_array(own, 70) for own in data), curve=False, **options)) == facts(cal)


def test_a_pooled_risk_is_tested_on_its_shifted_losses():
    (scores, truth), loss = CASES["misses"].make(40), FalseNegativeRate(pooled=4)
    scores = scores.clip(-9, 9)
    cal, counts = crcx.calibrate(scores, truth, **FNR | {"loss": loss}), truth.sum(1)

    def p(lam):
        missed = (truth & (scores < lam)).sum(1)
        weights = np.minimum(counts, 4) / 4
        return slow_p((0.3 + weights * (missed / np.maximum(counts, 1) - 0.3))[counts > 0].tolist(), 0.3)

    assert p(cal.lambda_hat) <= 0.2 < p(scores[truth & (scores > cal.lambda_hat)].min())


@pytest.mark.parametrize("curve", [False, True])
@pytest.mark.parametrize("clustered", [False, True])
def test_only_each_groups_own_n_decides(monkeypatch, tmp_path, curve, clustered):
    pytest.importorskip("scipy")
    monkeypatch.setattr(gaffke, "GREATEST_N", 60)
    (scores, truth), by = CASES["misses"].make(400), np.arange(400) < 60
    clusters = np.arange(400) // 2 if clustered else np.arange(400)
    cal = crcx.calibrate(scores, truth, by=by, clusters=clusters if clustered else None, curve=curve, **FNR)
    assert {key: own.inequality for key, own in cal.items()} == {False: "hoeffding_bentkus", True: "gaffke"}
    for key, own in cal.items():
        rows = {"clusters": clusters[by == key]} if clustered else {}
        assert own == crcx.calibrate(
            scores[by == key], truth[by == key], inequality=own.inequality, curve=curve, **rows, **FNR
        )
    assert "gaffke" in str(cal) and "Method" not in str(cal)
    cal.save(tmp_path / "cal.json")
    assert crcx.load(tmp_path / "cal.json") == cal == pickle.loads(pickle.dumps(cal))


def test_the_line_is_at_ten_thousand_samples_that_count():
    pytest.importorskip("scipy")
    scores, truth = np.random.default_rng(0).random((10_001, 2)), np.ones((10_001, 2), bool)
    assert crcx.calibrate(scores, truth, **FNR).inequality == "hoeffding_bentkus"
    with pytest.raises(ValueError, match="up to 10,000 samples, not 10,001"):
        crcx.calibrate(scores, truth, inequality="gaffke", **FNR)
    truth[0] = False
    assert crcx.calibrate(scores, truth, **FNR).inequality == "gaffke"


def test_it_needs_no_scipy_and_bounds_the_risk_by_alpha(monkeypatch):
    monkeypatch.setitem(sys.modules, "scipy.special", None)
    cal = crcx.calibrate(*CASES["misses"].make(), **FNR)
    assert cal.risk_upper_bound(0.2) == 0.3 < cal.risk_upper_bound(0.1)
    assert "Gaffke" in str(cal)


def test_the_least_n():
    assert crcx.required_n(0.1, delta=0.1, inequality="gaffke") == 22
    pytest.importorskip("scipy")
    assert crcx.required_n(1e-4, delta=0.1) == 23_025
    with pytest.raises(ValueError, match="up to 10,000"):
        crcx.required_n(1e-4, delta=0.1, inequality="gaffke")


def test_decisions_on_clusters_and_validation_take_it_too():
    scores, truth = (own.ravel().clip(-9, 9) for own in CASES["misses"].make(100))
    clusters = np.arange(len(scores)) // 7
    expected = crcx.calibrate(scores, truth == 1, clusters=clusters, **FNR | {"alpha": 1 - 0.7})
    assert crcx.calibrate_binary(scores, truth, recall=0.7, delta=0.2, clusters=clusters).lower == expected.lambda_hat
    data = CASES["misses"].make(100)
    found = crcx.validate(*data, splits=1, seed=0, **FNR)
    first = np.random.default_rng(0).permutation(100) < 50
    assert found.lambda_hats[0] == crcx.calibrate(*(own[first] for own in data), **FNR).lambda_hat


@pytest.mark.slow
@pytest.mark.parametrize("corrected", [True, False])
def test_the_promise_holds_and_fails_without_the_extra_weight(monkeypatch, corrected):
    """Each of 25 samples loses 0.9 with a chance that falls from 1 to 0, so the risk is 0.9 (1 - lambda)."""
    if not corrected:
        race = gaffke.race
        monkeypatch.setattr(gaffke, "race", lambda a, b, small: race(a[:-1], b, small) if len(a) > 1 else (0.0, 0.0))

    def trial(rng):
        steps = StepLosses(rng.random((25, 1)), np.tile([0.9, 0], (25, 1)))
        return 0.9 * (1 - steps.calibrate(alpha=0.2, delta=0.1).lambda_hat) > 0.2

    assert at_most(trials(3000, trial), 0.1) == corrected


@pytest.mark.parametrize("per_class", [False, True])
def test_validation_asks_only_that_its_splits_be_small_enough(monkeypatch, per_class):
    pytest.importorskip("scipy")
    monkeypatch.setattr(gaffke, "GREATEST_N", 400)
    scores, options = (
        np.random.default_rng(0).random((600, 2, 3)),
        {"splits": 2, "seed": 0, "per_class": per_class, **FNR},
    )
    asked = crcx.validate(scores, scores > 0, inequality="gaffke", **options)
    assert asked.risks.tolist() == crcx.validate(scores, scores > 0, **options).risks.tolist()
