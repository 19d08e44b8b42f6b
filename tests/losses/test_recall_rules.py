import numpy as np
import pytest
import twins
from cases import CASES, curve_facts, facts

import crcx
from crcx._solver.solver import FAR
from crcx.losses import FalseNegativeRate, _recall
from crcx_ext import kernels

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
    result = crcx.calibrate(scores, truth, by=by, loss=loss, alpha=0.2)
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


def long_rows(dtype):
    """With ties, both ends of the range, values whose quotients underflow, and rows without a positive."""
    rng = np.random.default_rng(0)
    special = np.array([0, 1, 0.5, -np.inf, *np.finfo(dtype).smallest_subnormal * np.array([1, 70, 200])], dtype)
    scores = np.where(rng.random((60, 300)) < 0.1, rng.choice(special, (60, 300)), rng.random((60, 300), dtype))
    return scores, rng.random(scores.shape) < rng.choice([0, 0.02, 0.2], (60, 1))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("options", [{}, {"empty": "zero"}, {"pooled": 20}])
def test_long_adaptive_rows_give_the_bits_of_short_ones(small_chunks, cpu_path, monkeypatch, dtype, options):
    data, loss = long_rows(dtype), FalseNegativeRate(rule="adaptive", **options)
    whole, selected = (crcx.calibrate(*data, loss=loss, alpha=0.3, curve=curve) for curve in (True, False))
    monkeypatch.setattr(_recall, "LONG_ROW", 10**9)
    expected = crcx.calibrate(*data, loss=loss, alpha=0.3)
    assert curve_facts(whole.curve) == curve_facts(expected.curve)
    assert facts(selected) == facts(expected)
    assert whole.evaluate(*data).risk == pytest.approx(whole.empirical_risk, abs=1e-14)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_multiplied_window_holds_the_same_scores_as_dividing_them(dtype):
    scores, truth = long_rows(dtype)
    rows = scores.ravel(), truth.ravel(), np.arange(61) * 300
    divided, starts = kernels.adaptive_scores(*rows)
    points = np.unique(-divided[divided > -np.inf])
    points = np.concatenate([points[::9], points[-4:]])
    for edge in (*points, *np.nextafter(points, -1), *np.nextafter(points, 1)):
        for window in ((-FAR, edge), (edge, edge), (edge, FAR)):
            found, expected = kernels.Tally(*window), kernels.Tally(*window)
            kernels.scan_adaptive(*rows, True, found, 0)
            kernels.scan_misses(divided, np.ones(len(divided), bool), starts, True, expected)
            assert found.events == expected.events
            assert found.above == expected.above


def test_the_nearest_k_are_still_counted_upwards():
    scores, truth = CASES["top-k"].make()
    highest = crcx.calibrate(scores, truth, loss=CASES["top-k"].loss, alpha=0.1)
    nearest = crcx.calibrate(-scores, truth, loss=FalseNegativeRate(rule="top_k", lower_is_better=True), alpha=0.1)
    assert nearest.lambda_hat == highest.lambda_hat == highest.predict(scores).sum(1).max()
    assert np.array_equal(nearest.predict(-scores), highest.predict(scores))
