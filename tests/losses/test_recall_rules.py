import numpy as np
import pytest
import twins
from cases import CASES

import crcx
from crcx.losses import FalseNegativeRate

every_rule = pytest.mark.parametrize("name", ["adaptive", "top-k"])


@every_rule
def test_one_image_needs_its_leading_axis(name):
    scores, truth = (part[:, :64].reshape(-1, 8, 8) for part in CASES[name].make())
    for cal in (
        crcx.calibrate(scores, truth, loss=CASES[name].loss, alpha=0.1),
        crcx.calibrate([*scores, scores[0, :4]], [*truth, truth[0, :4]], loss=CASES[name].loss, alpha=0.1),
    ):
        assert np.array_equal(cal.predict(scores[:1]), cal.predict(scores)[:1])
        for wrong in (scores[0], scores[0].tolist(), scores[0].ravel()):
            with pytest.raises(ValueError, match=r"scores\[None\]"):
                cal.predict(wrong)
    with pytest.raises(ValueError, match="crcx.Samples"):
        crcx.calibrate(scores.ravel(), truth.ravel(), loss=CASES[name].loss, alpha=0.1)


@every_rule
@pytest.mark.parametrize("pooled", [None, 8])
def test_ragged_rows_with_a_threshold_for_each_group(small_chunks, name, pooled):
    scores, truth = CASES[name].make(90)
    scores, truth = ([row[:length] for length, row in enumerate(part)] for part in (scores, truth))
    by, loss = np.arange(90) % 2, FalseNegativeRate(rule=CASES[name].loss.rule, pooled=pooled)
    result = crcx.calibrate_per_group(scores, truth, by, loss=loss, alpha=0.2)
    expected = [
        twins.recall_set(loss, row.tolist(), result[group].lambda_hat) for row, group in zip(scores, by, strict=True)
    ]
    assert [row.tolist() for row in result.predict(scores, by)] == expected
    assert result.evaluate(scores, truth, by)[1].risk == pytest.approx(result[1].empirical_risk)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("bad", [1.5, -0.1, np.inf, np.nan])
def test_adaptive_needs_probabilities(cpu_path, dtype, bad):
    scores, truth = CASES["adaptive"].make()
    scores[7, 9] = bad
    scores, message = (
        scores.astype(dtype),
        "scores, row 7: .*" + ("NaN" if np.isnan(bad) else "not a probability.*logits"),
    )
    with pytest.raises(ValueError, match=message):
        crcx.calibrate(scores, truth, loss=CASES["adaptive"].loss, alpha=0.1)
    with pytest.raises(ValueError, match=message):
        CASES["adaptive"].loss.predict(scores, 0.1)
    with pytest.raises(ValueError, match="lower_is_better"):
        FalseNegativeRate(rule="adaptive", lower_is_better=True)


def test_the_nearest_k_are_still_counted_upwards():
    scores, truth = CASES["top-k"].make()
    highest = crcx.calibrate(scores, truth, loss=CASES["top-k"].loss, alpha=0.1)
    nearest = crcx.calibrate(-scores, truth, loss=FalseNegativeRate(rule="top_k", lower_is_better=True), alpha=0.1)
    assert nearest.lambda_hat == highest.lambda_hat == highest.predict(scores).sum(1).max()
    assert np.array_equal(nearest.predict(-scores), highest.predict(scores))
