import numpy as np
import pytest
from cases import CASES

import crcx
from crcx.losses import FalsePositiveRate

CASCADE = {"loss": "cascade", "alpha": 0.1}
CONFIDENCES, RIGHT = CASES["cascade"].make(400)


def words(result):
    return " ".join(str(result).split())


@pytest.mark.parametrize(
    ("labels", "loss"),
    [(0, "false_positive_rate"), (False, "false_positive_rate"), ("ok", FalsePositiveRate(positive="fault"))],
)
def test_normal_cases_alone(labels, loss):
    cal = crcx.calibrate(np.arange(1, 20), np.full(19, labels), loss=loss, alpha=0.1)
    assert cal.lambda_hat == 18
    assert cal.predict([18, 18.1]).tolist() == [False, True]


def test_false_alarms_among_distances():
    cal = crcx.calibrate(np.arange(1, 20), np.zeros(19), loss=FalsePositiveRate(lower_is_better=True), alpha=0.1)
    assert cal.predict([1.9, 2]).tolist() == [True, False]


@pytest.mark.parametrize("ignore", [255, 1, np.nan])
def test_ignored_pixels_are_no_negatives_of_any_class(ignore):
    rng = np.random.default_rng(0)
    scores, classes = rng.random((60, 3, 8)), rng.choice([0, 2, ignore], (60, 8))
    void = np.isnan(classes) | (classes == ignore)
    result = crcx.calibrate_per_class(scores, classes, loss=FalsePositiveRate(ignore=ignore), alpha=0.2)
    for k, cal in result.items():
        alone = crcx.calibrate(scores[:, k], (classes == k) | void, loss="false_positive_rate", alpha=0.2)
        assert cal.lambda_hat == alone.lambda_hat


def seen(answers):
    shares = ", ".join(f"model {model} answers {np.mean(answers == model):.2%}" for model in range(3))
    return f"{shares}. The accuracy is {RIGHT[np.arange(400), answers].mean():.4g}, against {RIGHT[:, 2].mean():.4g}"


@pytest.mark.parametrize("options", [{}, {"curve": False}, {"delta": 0.1}, {"clusters": np.arange(400) // 2}])
def test_a_cascade_reports_the_answers_that_predict_gives(small_chunks, options):
    cal = crcx.calibrate(CONFIDENCES, RIGHT, **CASCADE, **options)
    answers = cal.predict(CONFIDENCES)
    assert seen(answers) in words(cal)
    assert RIGHT[:, 2].mean() - RIGHT[np.arange(400), answers].mean() <= cal.empirical_risk


@pytest.mark.parametrize("curve", [True, False])
def test_a_cascade_by_group(curve):
    by = np.arange(400) % 3
    result = crcx.calibrate(CONFIDENCES, RIGHT, by=by, curve=curve, **CASCADE)
    assert seen(result.predict(CONFIDENCES, by)) in words(result)


def test_a_cascade_on_dask():
    lazy = pytest.importorskip("dask.array").from_array(CONFIDENCES, (70, 2))
    cal = crcx.calibrate(lazy, RIGHT, **CASCADE)
    assert seen(cal.predict(lazy).compute()) in words(cal)


@pytest.mark.parametrize("memory_limit", [0, 10**6])
def test_batches_give_the_same_shares(small_chunks, memory_limit):
    batches = ((CONFIDENCES[at : at + 70], RIGHT[at : at + 70]) for at in range(0, 400, 70))
    found = crcx.calibrate_batches(batches, curve=True, memory_limit=memory_limit, **CASCADE)
    assert "model 0 answers" in words(found)
    assert str(found) == str(crcx.calibrate(CONFIDENCES, RIGHT, **CASCADE))


def test_a_cascade_claims_no_shares_that_it_did_not_count():
    assert "not counted" in words(crcx.calibrate_shifted(CONFIDENCES, RIGHT, np.ones(400), **CASCADE))


def test_two_models_take_one_confidence_a_row():
    cal = crcx.calibrate(CONFIDENCES[:, 0], RIGHT[:, ::2], **CASCADE)
    assert cal.predict([0.0, 1.0]).tolist() == cal.predict([[0.0], [1.0]]).tolist() == [1, 0]
    with pytest.raises(ValueError, match=r"shape \(m, 1\)"):
        cal.predict(CONFIDENCES)


def test_bad_cascades():
    with pytest.raises(ValueError, match=r"labels must have shape \(400, 3\).*none of scores"):
        crcx.calibrate(CONFIDENCES, RIGHT[:, :2], **CASCADE)
    with pytest.raises(ValueError, match="labels, row 5: 7"):
        crcx.calibrate(CONFIDENCES, np.where(np.arange(400)[:, None] < 5, RIGHT, 7), **CASCADE)


@pytest.mark.parametrize("delta", [None, 0.1])
@pytest.mark.parametrize("loss", ["false_positive_rate", "false_claim", crcx.losses.Exceeds("false_positive_rate")])
def test_where_fewer_items_are_safer_the_report_says_so(loss, delta):
    scores, false = np.arange(50.0), np.zeros(50)
    with pytest.warns(crcx.CalibrationWarning, match="that of the smallest sets"):
        cal = crcx.calibrate(scores, false, loss=loss, alpha=0.01, delta=delta)
    assert not cal.predict(scores).any()
    assert "The smallest sets are given" in words(cal)
    assert "largest set" not in words(cal) + words(crcx.calibrate_online(scores, false, loss=loss, alpha=0.1))


def test_keeping_every_claim_is_called_the_largest_sets():
    cal = crcx.calibrate(np.arange(20.0), np.ones(20), loss="false_claim", alpha=0.1)
    assert cal.predict(np.arange(20.0)).all()
    assert "the largest sets are good enough" in words(cal)
    assert "the sets cannot grow" in words(cal)
