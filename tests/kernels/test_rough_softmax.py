"""A softmax in float32 settles most rows of logits. The same logits in float64 take the exact one, and are its twin."""

from itertools import combinations_with_replacement

import numpy as np
import pytest
from cases import facts

import crcx
from crcx import losses
from crcx._solver.engine import engine_of
from crcx._solver.solver import Window
from crcx._solver.sources import MemorySource
from crcx_ext import kernels


@pytest.mark.parametrize("count", [64, 101, 700])
@pytest.mark.parametrize("scale", [0.01, 2, 40])
def test_many_classes(cpu_path, small_chunks, count, scale):
    rng, loss = np.random.default_rng(0), losses.Miscoverage(logits=True)
    logits, y = (scale * rng.normal(size=(403, count))).astype(np.float32), rng.integers(count, size=403)
    logits[np.arange(403), y] += 3 * scale
    logits[:90], y[:90] = logits[0] + rng.normal(0, 1e-6, (90, count)), y[0]  # nearer each other than its error
    logits[100:110, ::3], logits[110:120], logits[120, y[120]] = -np.inf, logits[110:120] + 3e7, -1e4
    exact = logits.astype(np.float64)
    curve = crcx.calibrate(exact, y, loss=loss, alpha=0.5).curve
    for alpha in (0.1, 0.3, 0.5, 0.7, 0.9):
        ours, twin = (crcx.calibrate(own, y, loss=loss, alpha=alpha, curve=False) for own in (logits, exact))
        assert facts(ours) == facts(twin)
    for lam in (-np.inf, 0, *curve.breakpoints[::25], 1, np.inf):
        assert np.array_equal(loss.predict(logits, lam), loss.predict(exact, lam))
    tallies = [kernels.Tally(*-np.quantile(curve.breakpoints, [0.75, 0.25])) for _ in range(2)]
    for own, tally in zip((logits, exact), tallies, strict=True):
        entries = kernels.MiscoverageEntries(kernels.Tiles(own, np.arange(count), "logits"), "cutoff")
        kernels.scan_drops(entries, y, np.ones(count), (-np.inf, np.inf), tally)
    assert len({(own.summary(), own.above, own.events, own.locate(own.above + 20)) for own in tallies}) == 1
    logits[301, -1] = np.nan
    for call in (
        lambda: loss.predict(logits, 0.1),
        lambda: crcx.calibrate(logits, y, loss=loss, alpha=0.1, curve=False),
    ):
        with pytest.raises(ValueError, match="row 301:"):
            call()


def graded(rng, n, count, scale):
    """With ties, rows nearer each other than the error, and extremes, among blocks of ordinary rows."""
    y = rng.integers(count, size=n)
    logits = scale * (rng.normal(size=(n, count)) - np.abs(np.arange(count) - y[:, None]) / 2)
    logits[64:100], y[64:100] = logits[64] + rng.normal(0, 1e-6, (36, count)), y[64]
    logits[200:210], logits[210:220] = logits[200:210].round(), rng.normal(0, 1e-7, (10, count))
    logits[330:340, ::2], logits[400:410], logits[500, y[500]] = -np.inf, logits[400:410] + 3e7, -1e4
    logits[600, 0], logits[600, 1:] = 3e38, -3e38
    return logits.astype(np.float32), y


def ordinal_loss(rng, kind, count):
    weights = np.r_[1, rng.choice([0, 1e-9, 0.3, 1], count - 1)]
    return {
        "hull": losses.OrdinalWeighted(logits=True),
        "weighted": losses.OrdinalWeighted(weights, logits=True, classes=rng.permutation(count)),
        "quantile": losses.OrdinalDivergence(logits=True),
        "shuffled": losses.OrdinalDivergence(logits=True, classes=rng.permutation(count)),
    }[kind]


@pytest.mark.parametrize("kind", ["hull", "weighted", "quantile", "shuffled"])
@pytest.mark.parametrize(("count", "scale"), [(2, 3), (3, 0.01), (7, 2), (7, 40), (24, 1), (25, 1)])
def test_few_grades(cpu_path, kind, count, scale):
    rng = np.random.default_rng(count)
    (logits, y), loss = graded(rng, 1003, count, scale), ordinal_loss(rng, kind, count)
    both = logits, logits.astype(np.float64)
    sources = [MemorySource(engine_of(loss).read(own, y)) for own in both]
    points = sources[1].rows().steps().parts().points
    ends = rng.choice(points, 6)
    ends = [0.0, 1.0, *ends, *np.nextafter(ends[:2], 0), *np.nextafter(ends[:2], 1), *rng.random(2)]
    for lam in ends:
        np.testing.assert_array_equal(*(loss.predict(own, lam) for own in both))
        np.testing.assert_array_equal(*(loss.measure(own, y, lam) for own in both))
    for window in combinations_with_replacement(sorted([-1.0, *ends[:6], *ends[-4:], 2.0]), 2):
        tallies = [source.fold(Window(*window)) for source in sources]
        assert len({(own.summary(), own.above, own.events, own.locate(own.above + 3)) for own in tallies}) == 1


@pytest.mark.parametrize("kind", ["hull", "shuffled"])
def test_few_grades_at_the_size_that_takes_pilots(kind):
    rng = np.random.default_rng(0)
    (logits, y), loss = graded(rng, 200_003, 7, 2), ordinal_loss(rng, kind, 7)
    cal, twin = (crcx.calibrate(own, y, loss=loss, alpha=0.02, curve=False) for own in (logits, logits.astype(float)))
    assert facts(cal) == facts(twin)
    assert np.array_equal(cal.predict(logits), twin.predict(logits.astype(float)))
    assert str(cal.evaluate(logits, y)) == str(twin.evaluate(logits.astype(float), y))


@pytest.mark.parametrize("kind", ["hull", "quantile"])
@pytest.mark.parametrize("row", [0, 700, 959, 960, 1002])
@pytest.mark.parametrize("bad", [np.nan, np.inf, [-np.inf] * 7])
def test_a_bad_row_is_named_in_a_block_or_after_the_last(kind, row, bad):
    rng = np.random.default_rng(0)
    (logits, y), loss = graded(rng, 1003, 7, 2), ordinal_loss(rng, kind, 7)
    logits[row, : np.size(bad)] = bad
    for call in (
        lambda: loss.predict(logits, 0.7),
        lambda: loss.measure(logits, y, 0.7),
        lambda: MemorySource(engine_of(loss).read(logits, y)).fold(Window(0.6, 0.7)),
    ):
        with pytest.raises(ValueError, match=f"row {row}:"):
            call()


@pytest.mark.parametrize("label", [-1, 7])
def test_a_label_that_is_no_grade_indexes_nothing(label):
    logits, y = graded(np.random.default_rng(0), 1003, 7, 2)
    y[700], rule, limits = label, ("weighted", "hull"), np.full((1, 1), 0.7)
    tiles, weights = kernels.Tiles(logits, np.arange(7), "logits"), np.ones(7)
    with pytest.raises(ValueError, match="indices in range"):
        kernels.scan_ordinal(tiles, y, rule, weights, kernels.Tally(0.5, 0.6))
    with pytest.raises(ValueError, match="indices in range"):
        kernels.Intervals(tiles, rule, weights, limits, limits).measure(y, *np.empty((2, 1003)), np.empty(1003, "u4"))
