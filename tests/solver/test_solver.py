import math
import warnings
from fractions import Fraction

import numpy as np
import oracle
import pytest
from cases import CASES, curve_facts, facts
from hypothesis import given
from hypothesis import strategies as st

import crcx
from crcx import StepLosses
from crcx._solver import solver, sources
from crcx._solver.sources import MemorySource

DOMAINS = st.sampled_from([oracle.EVERYWHERE, (0.0, 1.0), (-2.0, math.inf), (0.3, 0.3)])
BOUNDS = st.sampled_from([(0, 1), (-1, 2), (0, 7), (100, 101)])


@pytest.mark.parametrize("workers", [1, 3])
@given(oracle.step_rows(), oracle.LEVELS, DOMAINS, BOUNDS, st.booleans())
def test_every_path_equals_the_oracle(small_chunks, workers, rows, level, domain, bounds, cutoff):
    span = bounds[1] - bounds[0]
    rows = [(points, [bounds[0] + span * value for value in values]) for points, values in rows]
    rows, alpha = oracle.mirrored(rows) if cutoff else rows, bounds[0] + span * level
    steps = StepLosses(*oracle.as_floats(rows), bounds=bounds, domain=domain, cutoff=cutoff)
    expected, largest = oracle.lambda_hat(rows, alpha, bounds, domain, cutoff), domain[not cutoff]
    ends_high = any(oracle.loss(row, largest, cutoff) > alpha for row in rows)
    if expected is None and ends_high:
        for curve in (True, False):
            with pytest.raises(crcx.InfeasibleError, match="least alpha"):
                steps.calibrate(alpha=float(alpha), curve=curve)
        return
    with warnings.catch_warnings(record=True, action="always") as caught:
        cal, selected = (steps.calibrate(alpha=float(alpha), curve=curve, workers=workers) for curve in (True, False))
    floor, n = (oracle.risk(rows, largest, cutoff) - bounds[0]) / span, len(rows)
    excess = ((level * (n + 1) - 1) / n - floor) ** 2 - 9 * floor * (1 - floor) / n  # of three standard errors
    if expected is None or not ends_high or abs(excess) > 1e-12:
        assert len(caught) == (2 if expected is None or (ends_high and excess <= 0) else 0)
    assert facts(cal) == facts(selected)
    assert cal.lambda_hat == (largest if expected is None else expected)
    assert cal.feasible == (expected is not None)
    assert cal.empirical_risk == pytest.approx(float(oracle.risk(rows, cal.lambda_hat, cutoff)), abs=1e-13)
    jumps = oracle.jumps(rows, domain, cutoff)
    assert cal.curve.breakpoints.tolist() == [point for point, _, _ in jumps]
    assert cal.curve.ties.tolist() == [ties for _, _, ties in jumps]
    assert cal.curve.jumps == pytest.approx([float(fall) for _, fall, _ in jumps], abs=1e-13)
    assert max((ties for _, _, ties in jumps), default=0) == cal.M
    assert cal.max_jump == max(cal.curve.jumps, default=0) <= cal.jump_bound
    lams = oracle.candidates(rows, domain, cutoff)
    assert cal.curve(lams) == pytest.approx([float(oracle.risk(rows, lam, cutoff)) for lam in lams], abs=1e-13)
    with warnings.catch_warnings(action="ignore"):
        assert cal.curve.lambda_hat(float(alpha)) == cal.lambda_hat


SHAPES = {
    "uniform": lambda rng, size: rng.random(size),
    "skewed": lambda rng, size: np.exp(20 * rng.normal(size=size)) * rng.choice([-1, 1], size),
    "float32": lambda rng, size: 1 - rng.random(size, np.float32) / 100,
    "few values": lambda rng, size: rng.integers(-3, 4, size) / 3,
    "one heavy tie": lambda rng, size: np.where(rng.random(size) < 0.9, 0.5, rng.random(size)),
    "sorted": lambda rng, size: np.sort(rng.random(size), axis=None).reshape(size),
    "nested crowds": lambda rng, size: 1 + rng.integers(0, 9, size) * 2.0 ** rng.choice([-50, -35, -20, -5], size),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_large_merges_equal_a_plain_sort(shape):
    scores = SHAPES[shape](np.random.default_rng(0), (40_000, 8))
    calibrate = lambda **how: crcx.calibrate(scores, scores == scores, loss="false_negative_rate", alpha=0.3, **how)  # noqa: E731
    cal, (points, counts) = calibrate(workers=3), np.unique(scores, return_counts=True)
    ranked = np.sort(scores)
    once_a_row = ranked[np.diff(ranked, prepend=-np.inf) > 0]
    assert np.array_equal(cal.curve.breakpoints, points)
    assert np.array_equal(cal.curve.ties, np.unique(once_a_row, return_counts=True)[1])
    assert np.array_equal(cal.curve.risk, np.append(0, counts.cumsum()) / 8 / 40_000)
    assert np.array_equal(cal.curve.jumps, counts / 8 / 40_000)
    assert cal.lambda_hat == np.sort(scores, axis=None)[int(8 * (Fraction(3, 10) * 40_001 - 1))]
    assert curve_facts(calibrate(workers=1).curve) == curve_facts(cal.curve)
    assert facts(calibrate(curve=False)) == facts(cal)


@pytest.mark.parametrize("name", ["hull", "quantile", "misses"])
@pytest.mark.parametrize("side", ["below", "above", "just below", "just above", "far below"])
def test_a_bracket_that_misses_costs_only_a_pass(monkeypatch, name, side):
    (scores, labels), loss = CASES[name].make(), CASES[name].loss
    expected = crcx.calibrate(scores, labels, loss=loss, alpha=0.03)
    t = float(expected._fit.spec.mirror(expected.lambda_hat))
    brackets = {
        "below": (t - 0.2, t - 0.1),
        "far below": (t - 0.2, t - 0.199),
        "above": (t + 0.01, t + 0.02),
        "just below": (t - 1, math.nextafter(t, -math.inf)),
        "just above": (math.nextafter(t, math.inf), t + 1),
    }
    windows, fold = [], MemorySource.fold
    monkeypatch.setattr(solver, "MARGIN", 0)
    monkeypatch.setattr(MemorySource, "guesses", lambda *_: [brackets[side]])
    monkeypatch.setattr(MemorySource, "fold", lambda self, window: windows.append(window) or fold(self, window))
    assert facts(crcx.calibrate(scores, labels, loss=loss, alpha=0.03, curve=False)) == facts(expected)
    assert [window[:2] == brackets[side] for window in windows] == (
        [True, False, False] if side == "far below" else [True, False]
    )


@pytest.mark.parametrize("shape", SHAPES)
def test_a_tally_keeps_to_its_limit_whatever_the_ties(monkeypatch, shape):
    scores, held, fold = SHAPES[shape](np.random.default_rng(1), (5000, 8)), [], MemorySource.fold
    calibrate = lambda **how: crcx.calibrate(scores, scores == scores, loss="false_negative_rate", alpha=0.3, **how)  # noqa: E731
    expected = calibrate()

    def watched(self, window):
        held.append((tally := fold(self, window)).events)
        return tally

    monkeypatch.setattr(sources, "LEAST_LIMIT", 100)
    monkeypatch.setattr(sources, "COST_AN_EVENT", 10**9)
    monkeypatch.setattr(MemorySource, "fold", watched)
    assert facts(calibrate(curve=False)) == facts(expected)
    assert max(held) <= 2048
    assert len(held) <= 6  # each pass settles 12 of the 64 bits


def test_images_that_differ_much_take_one_pass(monkeypatch):
    rng = np.random.default_rng(0)
    scores = rng.random((2000, 4096), np.float32) + rng.normal(0, 0.1, (2000, 1)).astype(np.float32)
    data, options = (scores, rng.random(scores.shape, np.float32) < 0.1), {"loss": "false_negative_rate", "alpha": 0.2}
    expected, fold, folded = crcx.calibrate(*data, **options), MemorySource.fold, []
    monkeypatch.setattr(MemorySource, "fold", lambda *arguments: folded.append(1) or fold(*arguments))
    assert crcx.calibrate(*data, curve=False, workers=1, **options).lambda_hat == expected.lambda_hat
    assert len(folded) == 1


def test_input_that_changes_between_passes_is_refused(small_chunks, monkeypatch):
    monkeypatch.setattr(MemorySource, "guesses", lambda *_: [])

    class Restless(crcx.Loss):
        def steps(self, scores, labels):
            return StepLosses(rng.random((len(scores), 1)), np.column_stack([rng.random(len(scores)), 0 * scores]))

    rng = np.random.default_rng(0)
    with pytest.raises(ValueError, match="changed between two passes"):
        crcx.calibrate(np.zeros(2000), np.zeros(2000), loss=Restless(), alpha=0.2, curve=False, workers=1)


@pytest.mark.parametrize("bounds", [(0, 1), (0, 1000), (-5, 3), (1e6, 1e6 + 8), (0, 1e-9)])
@pytest.mark.parametrize("n", [7, 4095])
def test_the_one_tolerance(bounds, n):
    lower, upper = bounds
    steps = StepLosses(np.arange(n)[:, None], np.tile([upper, lower], (n, 1)), bounds=bounds)
    scale, tied = max(abs(lower), abs(upper), upper - lower), lower + (upper - lower) / 4
    assert steps.calibrate(alpha=tied - 1e-15 * scale).lambda_hat == n - (n + 1) // 4
    assert steps.calibrate(alpha=tied - 1.05e-14 * scale).lambda_hat == n - (n + 1) // 4 + 1


def test_a_row_of_a_million_positives_adds_up_exactly():
    scores = np.arange(3 * 10**6, dtype=np.float32).reshape(3, -1)
    for curve in (True, False):
        cal = crcx.calibrate(scores, scores >= 0, loss="false_negative_rate", alpha=0.6, curve=curve)
        assert cal.lambda_hat == 1_400_000  # (1.4 + 1) / 4 ties with alpha


def test_one_huge_row_among_tiny_ones(small_chunks):
    rng = np.random.default_rng(0)
    scores = [rng.random(size) for size in [3] * 40 + [20_000] + [2] * 40]
    cals = [
        crcx.calibrate(scores, [row > 0.1 for row in scores], loss="false_negative_rate", alpha=0.3, curve=curve)
        for curve in (True, False)
    ]
    assert facts(cals[0]) == facts(cals[1])
