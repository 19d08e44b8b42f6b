"""The line that an error shows does convert the input."""

import re

import numpy as np
import pytest

import crcx
from crcx.losses import IntervalMiss

RNG = np.random.default_rng(0)
P, TRUTH = RNG.random((50, 3)), RNG.random((50, 3)) < 0.5
MAPS, MASKS = RNG.random((50, 4, 4)), RNG.random((50, 4, 4)) < 0.5
OUTPUTS = [np.column_stack([1 - p, p]) for p in P.T]
FNR, QUANTILES = "false_negative_rate", IntervalMiss(quantiles=True)


@pytest.mark.parametrize(
    ("scores", "labels", "loss", "meant"),
    [
        (OUTPUTS, TRUTH, FNR, P),
        (OUTPUTS[0], TRUTH[:, 0], FNR, P[:, 0]),
        (P[:, :1], TRUTH[:, 0], FNR, P[:, 0]),
        (MAPS[:, None], MASKS, FNR, MAPS),
        (np.stack([1 - MAPS, MAPS], 1), MASKS, FNR, MAPS),
        (np.stack([1 - MAPS, MAPS], -1), MASKS, FNR, MAPS),
        ({"logits": P}, TRUTH, FNR, P),
        (P[:, 0], TRUTH[:, 0], "miscoverage", OUTPUTS[0]),
        ((P[:, 0], P[:, 1]), P[:, 2], QUANTILES, P[:, :2]),
        (P[:, :2, None], P[:, 2], QUANTILES, P[:, :2]),
    ],
)
def test_the_line_gives_the_scores_that_were_meant(scores, labels, loss, meant):
    with pytest.raises((TypeError, ValueError)) as caught:
        crcx.calibrate(scores, labels, loss=loss, alpha=0.2)
    line = re.search(r"(?:such as|pass) ((?:np\.|scores\[).*?)(?:, and use .*|\.)$", str(caught.value))[1]
    converted = eval(line, {"np": np, "scores": scores, "labels": labels})
    assert np.array_equal(converted, meant)
    assert crcx.calibrate(converted, labels, loss=loss, alpha=0.2).feasible


@pytest.mark.parametrize(
    ("scores", "labels", "loss", "message"),
    [
        (P, np.eye(3)[[0] * 50], "miscoverage", r"labels.argmax\(1\)"),
        (OUTPUTS, TRUTH, "miscoverage", "column_stack"),
        (P, [2] * 50, FNR, "miscoverage"),
        (MAPS, MASKS[:, 0], FNR, "calibrate_per_class"),
        (P[:, :2], P[:, 2], "interval_miss", "quantiles=True"),
        ((P[:, 0], P[:, 1]), P[:, 2], "interval_miss", "np.stack.*quantiles=True"),
    ],
)
def test_other_advice(scores, labels, loss, message):
    with pytest.raises(ValueError, match=message):
        crcx.calibrate(scores, labels, loss=loss, alpha=0.2)


def test_per_class_predict_and_evaluate_advise_too():
    cal, bands = (
        crcx.calibrate(P, TRUTH, loss=FNR, alpha=0.2),
        crcx.calibrate(P[:, :2], P[:, 2], loss=QUANTILES, alpha=0.2),
    )
    for call in (
        lambda: crcx.calibrate_per_class(OUTPUTS, TRUTH, loss=FNR, alpha=0.2),
        lambda: cal.predict(OUTPUTS),
        lambda: cal.evaluate(OUTPUTS, TRUTH),
    ):
        with pytest.raises(ValueError, match="np.column_stack"):
            call()
    with pytest.raises(ValueError, match="np.stack"):
        bands.predict((P[:, 0], P[:, 1]))
