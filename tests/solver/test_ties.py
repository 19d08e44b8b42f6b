"""Whole curves of tied scores against the oracle: on shrunken sizes, which reach every path, and at full size."""

import tracemalloc

import numpy as np
import oracle
import pytest
from cases import facts

import crcx

TIES = {
    "none": lambda rng, shape: rng.normal(size=shape),
    "one value": lambda rng, shape: np.full(shape, 0.5),
    "two values": lambda rng, shape: rng.choice([0.0, 1.0], shape, p=[0.1, 0.9]),
    "tenths": lambda rng, shape: rng.random(shape).round(1),
    "bytes": lambda rng, shape: (rng.beta(3, 0.5, shape) * 255).round(),
    "both zeros": lambda rng, shape: rng.choice([-1.0, -0.0, 0.0, 1.0], shape),
    "neighbouring floats": lambda rng, shape: 1 + rng.integers(0, 6, shape) * 2.0**-23,
    "neighbouring doubles": lambda rng, shape: rng.integers(1, 4, shape) + rng.integers(0, 60, shape) * 2.0**-51,
    "heavy among distinct": lambda rng, shape: np.where(rng.random(shape) < 0.7, 0.25, rng.random(shape)),
    # Ties of every size, so that some fill a piece and others lie across the edge of one.
    "of every size": lambda rng, shape: np.minimum(rng.zipf(1.3, shape), 10**6) * 1.0,
    "one to a row": lambda rng, shape: np.broadcast_to(rng.random((shape[0], 1)), shape),
}


def check(scores, truth):
    options = {"loss": "false_negative_rate", "alpha": 0.3}
    expected = oracle.missed_curve(scores, truth)
    for workers in (1, 3):
        cal = crcx.calibrate(scores, truth, workers=workers, **options)
        oracle.assert_misses(cal, expected)
        assert facts(crcx.calibrate(scores, truth, workers=workers, curve=False, **options)) == facts(cal)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("shape", [(9, 3), (40, 5), (300, 9), (12, 400)])
@pytest.mark.parametrize("ties", TIES)
def test_on_shrunken_sizes(small_chunks, ties, shape, dtype):
    rng = np.random.default_rng(0)
    check(TIES[ties](rng, shape).astype(dtype), rng.random(shape) < 0.7)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("ties", ["one value", "two values", "bytes", "heavy among distinct", "of every size"])
def test_at_full_size(ties, dtype):
    rng, shape = np.random.default_rng(0), (400, 3000)
    check(TIES[ties](rng, shape).astype(dtype), rng.random(shape) < 0.5)


def test_rounded_probabilities_of_many_masks():
    rng = np.random.default_rng(0)
    masks = rng.random((1000, 64, 64)) < 0.2
    scores = np.round(1 / (1 + np.exp(-rng.normal(8 * masks - 4, 2))), 1)
    assert crcx.calibrate(scores, masks, loss="false_negative_rate", alpha=0.3).lambda_hat == 1.0
    check(scores, masks)


def test_chunks_of_float32_among_others(small_chunks):
    rng = np.random.default_rng(0)
    scores = [rng.random(size).round(2).astype("f4" if row < 30 else "f8") for row, size in enumerate([9, 300] * 30)]
    check(scores, [rng.random(len(row)) < 0.9 for row in scores])


def test_a_heavily_tied_result_keeps_no_breakpoints_of_samples():
    scores = np.random.default_rng(0).integers(0, 256, (200, 5000), np.uint8)
    truth = scores >= 0
    tracemalloc.start()
    cal = crcx.calibrate(scores, truth, loss="false_negative_rate", alpha=0.1)
    kept = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert cal.M == 200
    assert kept < scores.size


@pytest.mark.parametrize("peak", ["none", "ties", "drop", "one sample"])
@pytest.mark.parametrize(("shape", "values"), [((120, 30), 2000), ((150, 1500), 80_000)])
def test_close_floats_are_surveyed_without_a_sort(request, shape, values, peak):
    """Late in the survey, one key has just more ties or a larger drop than all before it, or only seems to."""
    if values < 10_000:
        request.getfixturevalue("small_chunks")
    rng = np.random.default_rng(0)
    steps, truth = 2 * rng.integers(values, size=shape), rng.random(shape) < 0.9
    late = values // 2 + 1
    if peak == "ties":
        steps[: np.bincount(steps[truth]).max() + 1, 0], truth[:, 0] = late, True
    elif peak == "drop":
        steps[0], truth[0] = late, np.arange(shape[1]) == 0
    elif peak == "one sample":
        steps[0, :20] = late
    check((1 + steps * 2.0**-23).astype(np.float32), truth)


@pytest.mark.parametrize("loss", [{}, {"empty": "zero"}, {"pooled": 3}, {"pooled": 3, "empty": "zero"}])
def test_short_rows_among_empty_and_long_ones(cpu_path, loss):
    rng = np.random.default_rng(0)
    sizes = rng.choice([0, 1, 7, 64, 80, 400], 900, p=[0.1, 0.2, 0.4, 0.1, 0.18, 0.02])
    scores = [rng.random(size, np.float32) for size in sizes]
    truth = [rng.random(size) < rng.choice([0.1, 1]) for size in sizes]
    loss = crcx.losses.FalseNegativeRate(**loss)
    cal, quick = (crcx.calibrate(scores, truth, loss=loss, alpha=0.2, curve=curve) for curve in (True, False))
    slow = loss.steps(scores, truth).calibrate(alpha=0.2)
    assert facts(cal) == facts(quick)
    assert (cal.lambda_hat, cal.n, cal.M) == (slow.lambda_hat, slow.n, slow.M)
    np.testing.assert_allclose(cal._fit.summary, slow._fit.summary, rtol=1e-8)
    np.testing.assert_allclose(cal.curve.risk, slow.curve.risk, atol=1e-15)
