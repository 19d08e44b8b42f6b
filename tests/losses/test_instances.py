import math

import numpy as np
import pytest
from cases import facts

import crcx
from crcx.losses import MissedRegions


def twin(loss, scores, labels, lam):
    regions = [scores[labels == own] for own in set(labels.ravel().tolist()) - {0, loss.ignore}]
    missed = [(own >= lam).sum() < max(math.ceil(round(loss.overlap * own.size, 9)), 1) for own in regions]
    return np.mean(missed) if missed else math.nan


def sentences(rng, n, dtype):
    """Numbers come back within a sample and in the next one, and neighbours may differ."""
    labels = [
        rng.choice([0, 0, 0, 1, 2, 77, 120], size).repeat(rng.integers(1, 4, size)) for size in rng.integers(0, 40, n)
    ]
    return [rng.normal(own > 0).round(1).astype(np.float32) for own in labels], [own.astype(dtype) for own in labels]


@pytest.mark.parametrize("options", [{}, {"overlap": 1}, {"overlap": 0.5, "ignore": 120}, {"pooled": 3}])
@pytest.mark.parametrize("dtype", ["u1", "i2", "f4", "i8"])
def test_equals_the_twin(small_chunks, cpu_path, options, dtype):
    loss, (scores, labels) = MissedRegions(instances=True, **options), sentences(np.random.default_rng(0), 60, dtype)
    cal = crcx.calibrate(scores, labels, loss=loss, alpha=0.2)
    assert facts(crcx.calibrate(scores, labels, loss=loss, alpha=0.2, curve=False)) == facts(cal)
    for lam in (np.float64(-0.5), cal.lambda_hat):
        expected = [twin(loss, *row, lam) for row in zip(scores, labels, strict=True)]
        np.testing.assert_allclose(loss.measure(scores, labels, lam)[0], expected)
    assert cal.evaluate(scores, labels).risk == pytest.approx(cal.empirical_risk)


def test_large_images_with_many_regions_that_touch():
    rng, loss = np.random.default_rng(0), MissedRegions(instances=True)
    labels = (rng.integers(0, 900, (12, 40, 40)) << 33).repeat(8, 1).repeat(8, 2)
    scores = rng.normal(size=labels.shape)
    cal = crcx.calibrate(scores, labels, loss=loss, alpha=0.2)
    expected = [twin(loss, scores[row], labels[row], cal.lambda_hat) for row in (0, 11)]
    np.testing.assert_allclose(cal.evaluate(scores, labels).losses[[0, 11]], expected)
    assert cal.evaluate(scores, labels).risk == pytest.approx(cal.empirical_risk)


def test_as_many_arbitrary_numbers_as_items():
    """Such numbers meet in the kernel's hash table."""
    rng, loss = np.random.default_rng(0), MissedRegions(instances=True)
    labels = rng.permuted(rng.integers(1, 2**62, (20, 400))[:, np.arange(500) % 400], axis=1)
    scores = rng.normal(size=labels.shape)
    expected = [twin(loss, *row, 0.0) for row in zip(scores, labels, strict=True)]
    np.testing.assert_allclose(loss.measure(scores, labels, 0.0)[0], expected)


def test_the_known_answer_for_neighbours():
    data = [[0.9, 0.2, 0.3, 0.1, 0.8]], [[1, 1, 2, 0, 1]], 0.5
    assert [MissedRegions(overlap=overlap, instances=True).measure(*data)[0] for overlap in (0, 1)] == [0.5, 1]


def whole_entities_missed(by_tokens):
    rng, risks, loss = np.random.default_rng(0), [], MissedRegions(instances=True, overlap=1)
    labels = np.tile([1, 1, 1, 0, 2, 2], (60, 1))
    for _ in range(100):
        scores = rng.normal(2 * (labels > 0))
        truth, calibrated = (labels > 0, "false_negative_rate") if by_tokens else (labels, loss)
        cal = crcx.calibrate(scores[:20], truth[:20], loss=calibrated, alpha=0.1)
        risks.append(loss.measure(scores[20:], labels[20:], cal.lambda_hat)[0].mean())
    return np.mean(risks), 3 * np.std(risks) / 10


def test_whole_entities_are_found_as_promised_which_recall_of_tokens_does_not_give():
    mean, error = whole_entities_missed(by_tokens=False)
    assert mean < 0.1 + error
    mean, error = whole_entities_missed(by_tokens=True)
    assert mean > 0.1 + error


@pytest.mark.parametrize("bad", [-100, 0.5, math.nan, math.inf])
def test_bad_numbers_are_named(bad):
    scores, labels = sentences(np.random.default_rng(0), 60, float)
    labels[41][-1] = bad
    with pytest.raises(ValueError, match=f"^labels, row 41: {float(bad)} is not a region's number.*ignore="):
        crcx.calibrate(scores, labels, loss=MissedRegions(instances=True), alpha=0.2)


def test_other_bad_input():
    with pytest.raises(ValueError, match="gather the rows with crcx.Samples"):
        crcx.calibrate([0.5, 0.2], [1, 2], loss=MissedRegions(instances=True), alpha=0.5)
    with pytest.raises(ValueError, match="instances=True"):
        crcx.calibrate([[0.5, 0.2]], [[1, 1]], loss="missed_regions", alpha=0.5)
    with pytest.raises(ValueError, match="positive cannot be used with instances"):
        MissedRegions(instances=True, positive=2)
    with pytest.raises(ValueError, match="^scores, row 1: a score is NaN"):
        crcx.calibrate([[1, 2], [math.nan, 1]], [[1, 0], [0, 1]], loss=MissedRegions(instances=True), alpha=0.5)
