"""What every loss must do."""

import dataclasses
import math
import pickle

import numpy as np
import pytest
import twins
from cases import CASES, Case, curve_facts, facts, items

import crcx
from crcx import losses

every_loss = pytest.mark.parametrize("case", CASES.values(), ids=CASES)
ALPHA = 0.04


def thresholds(steps, count=6):
    """The domain's ends, some breakpoints, and the doubles on either side of those."""
    points = steps.risk_curve().breakpoints
    points = points[:: max(1, len(points) // count)]
    lams = np.concatenate([steps.domain, points, np.nextafter(points, -np.inf), np.nextafter(points, np.inf)])
    return np.sort(lams.clip(*steps.domain)).tolist()


def sizes_of(sets):
    if sets.dtype == bool:
        return sets.reshape(len(sets), -1).sum(1)
    if sets.ndim == 1:  # the model that answers
        return sets + 1
    widths = np.subtract(sets[..., 1], sets[..., 0], out=np.zeros(sets.shape[:-1]), where=sets[..., 1] > sets[..., 0])
    widths = widths.reshape(len(sets), -1).mean(1)
    return widths + 1 if sets.dtype.kind == "i" else widths


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "case",
    [*CASES.values(), Case(losses.FalseDiscoveryRate(), twins.discoveries, items)],
    ids=[*CASES, "discoveries"],
)
def test_sets_steps_and_measure_equal_the_twin(cpu_path, case, dtype):
    scores, labels = case.make(41)
    scores = scores.astype(dtype)
    steps = case.loss.steps(scores, labels)
    for lam in thresholds(steps):
        sets, expected = zip(
            *(case.twin(case.loss, *row, lam) for row in zip(scores.tolist(), labels.tolist(), strict=True)),
            strict=True,
        )
        assert case.loss.predict(scores, lam).tolist() == list(sets)
        measured, sizes = case.loss.measure(scores, labels, lam)
        np.testing.assert_array_equal(measured, expected)
        np.testing.assert_array_equal(steps(lam), expected)
        np.testing.assert_allclose(sizes, sizes_of(np.array(sets)), rtol=1e-12)


@every_loss
def test_steps_fall_within_their_bounds(case):
    steps = case.loss.steps(*case.make())
    table = np.array([steps(lam) for lam in thresholds(steps, 1000)])[:: -1 if steps.cutoff else 1, steps.counted]
    assert (np.diff(table, axis=0) <= 0).all()
    assert steps.bounds[0] == table.min() < table.max() <= steps.bounds[1]


@every_loss
def test_the_scan_agrees_with_the_steps_and_with_predict(cpu_path, case):
    scores, labels = case.make()
    cal, slow = (
        crcx.calibrate(scores, labels, loss=case.loss, alpha=ALPHA),
        case.loss.steps(scores, labels).calibrate(alpha=ALPHA),
    )
    assert cal.lambda_hat == slow.lambda_hat
    assert cal.n == slow.n
    assert cal.M == slow.M
    assert not cal.saturated
    assert np.array_equal(cal.curve.breakpoints, slow.curve.breakpoints)
    assert np.array_equal(cal.curve.ties, slow.curve.ties)
    np.testing.assert_allclose(cal.curve.risk, slow.curve.risk, atol=1e-15, rtol=0)
    np.testing.assert_allclose(cal._fit.summary, slow._fit.summary, rtol=1e-8)
    assert cal.evaluate(scores, labels).risk == pytest.approx(cal.empirical_risk, abs=1e-15)


@every_loss
def test_order_chunks_threads_and_cpu_change_no_bit(request, case):
    scores, labels = case.make(300)
    expected, order = (
        crcx.calibrate(scores, labels, loss=case.loss, alpha=ALPHA),
        np.random.default_rng(1).permutation(300),
    )
    risk = expected.evaluate(scores, labels)
    request.getfixturevalue("small_chunks")
    request.addfinalizer(lambda: crcx._kernels.use_cpu_path(crcx._kernels.cpu_paths()[0]))
    for path, workers in zip(crcx._kernels.cpu_paths() * 2, (3, 1), strict=False):
        crcx._kernels.use_cpu_path(path)
        for curve in (False, True):
            cal = crcx.calibrate(
                scores[order], labels[order], loss=case.loss, alpha=ALPHA, curve=curve, workers=workers
            )
            assert facts(cal) == facts(expected)
        assert curve_facts(cal.curve) == curve_facts(expected.curve)
        assert repr(cal.evaluate(scores[order], labels[order])) == repr(risk)


@every_loss
def test_results_print_pickle_and_save(tmp_path, case):
    scores, labels = case.make()
    cal = crcx.calibrate(scores, labels, loss=case.loss, alpha=ALPHA)
    cal.save(tmp_path / "cal.json")
    for copy in (
        pickle.loads(pickle.dumps(cal)),
        crcx.load(tmp_path / "cal.json"),
        crcx.load(tmp_path / "cal.json", loss=case.loss),
    ):
        assert copy == cal
        assert str(copy) == str(cal)
        assert hash(copy.loss) == hash(cal.loss)
        assert np.array_equal(copy.predict(scores), cal.predict(scores))
    assert str(cal).isascii()
    assert cal.predict(scores[:0]).shape == (0, *cal.predict(scores).shape[1:])
    with pytest.raises(dataclasses.FrozenInstanceError):
        cal.loss.logits = True


@every_loss
def test_nan_names_the_first_bad_row(small_chunks, cpu_path, case):
    scores, labels = case.make()
    cal = crcx.calibrate(scores, labels, loss=case.loss, alpha=ALPHA)
    scores[[77, 78, 88, 140], -1] = math.nan
    for call in (
        lambda: crcx.calibrate(scores, labels, loss=case.loss, alpha=ALPHA, workers=3),
        lambda: crcx.calibrate(scores, labels, loss=case.loss, alpha=ALPHA, curve=False),
        lambda: case.loss.steps(scores, labels),
        lambda: cal.predict(scores),
        lambda: cal.evaluate(scores, labels),
    ):
        with pytest.raises(ValueError, match="scores, row 77: .*NaN"):
            call()


@pytest.mark.parametrize("name", ["misses", "best", "claims", "interval-quantiles-scaled"])
def test_rows_of_differing_shapes(small_chunks, name):
    case, rng = CASES[name], np.random.default_rng(0)
    scores, labels = case.make(80)
    lengths = rng.integers(name not in ("misses", "claims"), scores.shape[1] + 1, 80)
    scores, labels = ([row[:length] for row, length in zip(part, lengths, strict=True)] for part in (scores, labels))
    cal = crcx.calibrate(scores, [row.tolist() for row in labels], loss=case.loss, alpha=0.1, curve=False)
    sets, expected = zip(
        *(case.twin(case.loss, s.tolist(), y.tolist(), cal.lambda_hat) for s, y in zip(scores, labels, strict=True)),
        strict=True,
    )
    assert [row.tolist() for row in cal.predict(scores)] == list(sets)
    np.testing.assert_array_equal(cal.evaluate(scores, labels).losses, expected)
    assert cal.empirical_risk == pytest.approx(np.nanmean(expected))
    assert cal.lambda_hat == case.loss.steps(scores, labels).calibrate(alpha=0.1).lambda_hat


@pytest.mark.parametrize("dtype", ["f4", "f8", ">f4", "f2"])
@pytest.mark.parametrize("name", ["misses-wide", "best", "claims"])
def test_few_rows_get_the_sets_that_they_get_among_many(cpu_path, name, dtype):
    (scores, labels), loss = CASES[name].make(3000), CASES[name].loss
    scores = scores.astype(dtype)
    cal = crcx.calibrate(scores, labels, loss=loss, alpha=ALPHA)
    sets = cal.predict(scores)
    for rows in (7, slice(0, 1), slice(0, 100), slice(0, 100, 2), slice(0, 0)):
        assert np.array_equal(cal.predict(scores[rows]), sets[rows])
    scores[1, 2] = np.nan
    with pytest.raises(ValueError, match="row 1.*NaN"):
        cal.predict(scores[:2])
    with pytest.raises(ValueError, match="single number"):
        cal.predict(np.array(0.5))
