"""A threshold that many scores tie with, calibrated in one floating-point type and used on another."""

import numpy as np
import pytest

import crcx
from crcx import CalibrationWarning, losses

TEXT, ONES = np.repeat([0.7, 0.9], 50), np.ones(100, int)  # as read from the CSV of float32 scores
FNR = {"loss": "false_negative_rate", "alpha": 0.1}
WARNING = "other side.*type that you serve"


def uses(scores):
    cal, by = crcx.calibrate(scores, ONES, **FNR), np.arange(100) % 2
    return [
        lambda new: cal.predict(new),
        lambda new: cal.predict(list(new[:, None])),
        lambda new: cal.predict_mask(new),
        lambda new: cal.evaluate(new, ONES),
        lambda new: cal.evaluate_batches([(new, ONES)]),
        lambda new: cal.monitor().update(new, ONES),
        lambda new: crcx.calibrate_per_group(scores, ONES, by, **FNR).predict(new, by),
        lambda new: crcx.calibrate_shifted(scores, ONES, ONES, **FNR).predict(new, ONES),
        lambda new: crcx.calibrate_online(scores, ONES, **FNR).predict(new),
        lambda new: crcx.calibrate_online(scores, ONES, **FNR).update(new, ONES),
        lambda new: crcx.calibrate_binary(np.append(scores, 0), np.append(ONES, 0), recall=0.9).predict(new),
    ]


@pytest.mark.parametrize(
    ("calibrated", "served"),
    [(TEXT, TEXT.astype("f4")), (TEXT + 0.2, (TEXT + 0.2).astype("f2")), (np.full(100, 0.3, "f4"), np.full(100, 0.3))],
)
def test_every_use_warns_of_a_tie_on_the_other_side(calibrated, served):
    assert (served < crcx.calibrate(calibrated, ONES, **FNR).lambda_hat).sum() >= 50
    for use in uses(calibrated):
        use(calibrated)
        with pytest.warns(CalibrationWarning, match=WARNING):
            use(served)


def test_no_warning_where_the_tie_stays_in_the_set_or_is_not_there():
    for use in uses(np.full(100, 0.3)):
        use(np.full(100, 0.3, "f4"))
    assert crcx.calibrate(TEXT, ONES, **FNR).evaluate(np.full(100, 0.8, "f4"), ONES).risk == 0


@pytest.mark.parametrize(
    ("loss", "row", "label"),
    [
        (losses.FalseNegativeRate(lower_is_better=True), [0.3], [1]),
        (losses.FalsePositiveRate(), [0.3], [0]),
        (losses.FalseClaim(), [0.3], [0]),
        (losses.Exceeds("false_negative_rate"), [0.7], [1]),
        (losses.Miscoverage(), [0.7, 0.3], 0),
        (losses.Cascade(), [0.3], [0, 1]),
        (losses.MissedObjects(), [[0, 0, 8, 8, 0.7]], [[0, 0, 8, 8]]),
    ],
)
def test_each_loss_with_a_cut_off(loss, row, label):
    scores, labels = np.array([row] * 50), np.array([label] * 50)
    cal = crcx.calibrate(scores, labels, loss=loss, alpha=0.1)
    assert cal.evaluate(scores, labels).risk == 0
    with pytest.warns(CalibrationWarning, match=WARNING):
        assert cal.evaluate(scores.astype("f4"), labels).risk == 1


def test_a_cut_just_above_a_score():
    scores, labels = np.repeat([0.3, 1], 50), np.repeat([0, 1], 50)
    with pytest.warns(CalibrationWarning, match=WARNING):
        assert crcx.calibrate_binary(scores, labels, specificity=0.9).predict(scores.astype("f4")).all()


def test_blocks_of_dask():
    served = pytest.importorskip("dask.array").from_array(TEXT.astype("f4"), 30)
    with pytest.warns(CalibrationWarning, match=WARNING):
        assert crcx.calibrate(TEXT, ONES, **FNR).predict(served).sum().compute() == 50
