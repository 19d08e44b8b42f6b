"""`lower_is_better` against negating the scores by hand."""

import dataclasses

import numpy as np
import pytest
from cases import CALLS, CASES, items

import crcx
from crcx import CalibrationWarning, losses

NAMES = ["misses", "best", "claims", "cutoff", "nonempty"]


def lower(loss):
    return dataclasses.replace(loss, lower_is_better=True)


@pytest.mark.parametrize("kind", ["", "_per_group", "_shifted"])
@pytest.mark.parametrize("name", NAMES)
def test_sets_are_those_of_negated_scores_and_lambda_is_in_the_users_units(small_chunks, tmp_path, name, kind):
    (scores, labels), loss = CASES[name].make(300), CASES[name].loss
    call, extra = CALLS[kind], [1 + np.arange(300) % 2] if kind else []
    expected = call(scores, labels, *extra, loss=loss, alpha=0.1)
    call(-scores, labels, *extra, loss=lower(loss), alpha=0.1).save(tmp_path / "cal.json")
    result = crcx.load(tmp_path / "cal.json")
    assert np.array_equal(result.predict(-scores, *extra), expected.predict(scores, *extra))
    assert repr(result.evaluate(-scores, labels, *extra)) == repr(expected.evaluate(scores, labels, *extra))
    assert "score <" in " ".join(str(result).split())
    if not kind:
        assert result.lambda_hat == -expected.lambda_hat
        np.testing.assert_array_equal(lower(loss).steps(-scores, labels)(-0.3), loss.steps(scores, labels)(0.3))


@pytest.mark.parametrize("name", ["misses", "nonempty"])
def test_per_class_and_validate(name):
    (scores, labels), loss = CASES[name].make(300), CASES[name].loss
    ours, usual = (-scores, labels), (scores, labels)
    found = crcx.calibrate_per_class(*ours, loss=lower(loss), alpha=0.1)
    expected = crcx.calibrate_per_class(*usual, loss=loss, alpha=0.1)
    assert np.array_equal(found.predict(-scores), expected.predict(scores))
    assert str(found.evaluate(*ours)) == str(expected.evaluate(*usual))
    found = crcx.validate(*ours, loss=lower(loss), alpha=0.1, splits=9, seed=0)
    assert str(found) == str(crcx.validate(*usual, loss=loss, alpha=0.1, splits=9, seed=0))


@pytest.mark.parametrize("starts", [None, 2.5])
@pytest.mark.parametrize("loss", [losses.SelectiveRisk(), losses.FalseDiscoveryRate()])
def test_the_walk(loss, starts):
    rng = np.random.default_rng(0)
    scores, truth = (part.ravel() if isinstance(loss, losses.SelectiveRisk) else part for part in items(rng, 600))
    options = {"alpha": 0.3, "delta": 0.1, "seed": 0}
    expected = crcx.learn_then_test(scores, truth, loss=loss, starts=starts, **options)
    cal = crcx.learn_then_test(-scores, truth, loss=lower(loss), starts=starts and -starts, **options)
    assert cal.lambda_hat == -expected.lambda_hat
    assert cal._fit.guarantee.share_kept == expected._fit.guarantee.share_kept
    assert repr(cal.evaluate(-scores, truth)) == repr(expected.evaluate(scores, truth))


@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.float16])
def test_narrow_and_ragged_distances(dtype):
    distances = [np.array(row, dtype) for row in [[0, 100], [3], [5, 127, 9]] * 7]
    cal = crcx.calibrate(distances, [[1, 0], [1], [1, 0, 1]] * 7, loss=lower(losses.FalseNegativeRate()), alpha=0.25)
    assert cal.lambda_hat == 5
    assert cal.predict(distances)[2].tolist() == [True, False, False]
    assert cal.loss.predict([[np.inf, 1e308]], np.inf).tolist() == [[False, True]]


@pytest.mark.parametrize("rows", [150, 3000])
@pytest.mark.parametrize("name", NAMES)
def test_scores_that_run_the_wrong_way_are_warned_of(name, rows):
    (scores, labels), loss = CASES[name].make(rows), CASES[name].loss
    scores = np.nan_to_num(scores)
    with pytest.warns(CalibrationWarning, match="pass lower_is_better=True"):
        crcx.calibrate(-scores, labels, loss=loss, alpha=0.3)
    with pytest.warns(CalibrationWarning, match="leave out lower_is_better"):
        crcx.calibrate(scores, labels, loss=lower(loss), alpha=0.3)


def test_every_source_warns_and_an_uninformative_model_does_not():
    da, options = pytest.importorskip("dask.array"), {"loss": "false_negative_rate", "alpha": 0.3}
    scores, truth = CASES["misses"].make(400)
    scores = -np.nan_to_num(scores)
    for call in (
        lambda: crcx.calibrate(da.from_array(scores, 200), truth, **options),
        lambda: crcx.calibrate_batches([(scores, truth)] * 2, **options),
        lambda: crcx.calibrate_per_class(scores, truth, **options),
    ):
        with pytest.warns(CalibrationWarning, match="lower_is_better") as caught:
            call()
        assert len(caught) == 1
    for seed in range(1, 200):  # 0 made the labels
        assert crcx.calibrate(np.random.default_rng(seed).random(truth.shape), truth, **options).feasible


def test_only_a_cut_off_has_the_option():
    with pytest.raises(ValueError, match="cut-off"):
        losses.Miscoverage(rule="aps", lower_is_better=True)
