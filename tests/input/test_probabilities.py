"""Class scores and labels of another kind than the loss was told."""

import numpy as np
import pytest
from cases import CASES

import crcx
from crcx import losses

P, Y = CASES["quantile"].make(300)


@pytest.mark.parametrize("kind", [losses.Miscoverage, losses.OrdinalWeighted, losses.OrdinalDivergence])
def test_probabilities_in_place_of_logits(kind):
    options, logits = {"loss": kind(logits=True), "alpha": 0.1}, np.log(P + 1e-9)
    cal = crcx.calibrate(logits, Y, **options)
    for p in (P, P.round(2), P.astype("f4")):
        for call in (
            lambda p: crcx.calibrate(p, Y, **options),
            lambda p: crcx.calibrate_batches(zip(p[:, None], Y[:, None], strict=True), **options),
            lambda p: cal.predict(p[:5]),
            lambda p: cal.evaluate(p, Y),
            lambda p: cal.monitor().update(p, Y),
        ):
            with pytest.raises(ValueError, match="are probabilities, but the loss has logits=True"):
                call(p)
    logits[:4] = P[:4]  # true logits may look so by chance
    assert np.array_equal(cal.predict(logits)[:1], cal.predict(P[:1]))


def test_cumulative_scores_of_another_kind():
    beyond = (1 - P.cumsum(1)[:, :-1]).clip(0)
    with pytest.raises(ValueError, match=r"row \d+: .*pass 1 - p.*running product of their sigmoids"):
        crcx.calibrate(1 - beyond, Y, loss=losses.OrdinalWeighted(cumulative=True), alpha=0.1)
    of_logits = {"loss": losses.OrdinalWeighted(cumulative=True, logits=True), "alpha": 0.1}
    with pytest.raises(ValueError, match="are probabilities"):
        crcx.calibrate(beyond, Y, **of_logits)
    assert crcx.calibrate(np.log((beyond + 1e-9) / (1 + 1e-9 - beyond)), Y, **of_logits).feasible


@pytest.mark.parametrize("total", [0, 0.4, 1.6])
def test_however_many_the_classes_a_row_must_be_near_probabilities(total):
    p = np.random.default_rng(0).dirichlet(np.full(300, 0.05), 50).round(2)
    options = {"loss": losses.Miscoverage(rule="aps"), "alpha": 0.1}
    assert crcx.calibrate(p, p.argmax(1), **options).feasible
    p[7] = total / 300
    with pytest.raises(ValueError, match="row 7: the probabilities sum to"):
        crcx.calibrate(p, p.argmax(1), **options)


@pytest.mark.parametrize("classes", [None, range(5)])
def test_a_mean_of_raters(classes):
    options = {"loss": losses.OrdinalDivergence(classes=classes), "alpha": 0.1}
    with pytest.raises(ValueError, match="row 9: 2.33 .*must be one class.*interval_miss.$"):
        crcx.calibrate(P, np.where(np.arange(300) == 9, 2.33, Y), **options)
    assert crcx.calibrate(P, Y.astype(float), **options) == crcx.calibrate(P, Y, **options)
