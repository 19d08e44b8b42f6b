"""Conformal risk control in exact fractions, straight from the definition. A row is (breakpoints, values)."""

import math
import warnings
from collections import Counter, defaultdict
from fractions import Fraction
from itertools import accumulate, pairwise

import numpy as np
from hypothesis import strategies as st

EVERYWHERE = (-math.inf, math.inf)


def loss(row, lam, cutoff=False):
    points, values = row
    if cutoff:
        return Fraction(values[sum(point < lam or point == -math.inf for point in points)])
    return Fraction(values[sum(point <= lam and point != math.inf for point in points)])


def candidates(rows, domain=EVERYWHERE, cutoff=False):
    """From the smallest sets to the largest."""
    inner = {point for points, _ in rows for point in points if domain[0] < point < domain[1]}
    return sorted(inner | set(domain), reverse=cutoff)


def lambda_hat(rows, alpha, bounds=(0, 1), domain=EVERYWHERE, cutoff=False, weights=None, test_weight=1):
    """None where no threshold is feasible."""
    weights = [Fraction(weight) for weight in ([1] * len(rows) if weights is None else weights)]
    test_weight = Fraction(test_weight)
    for lam in candidates(rows, domain, cutoff):
        total = sum(weight * loss(row, lam, cutoff) for row, weight in zip(rows, weights, strict=True))
        if total + test_weight * Fraction(bounds[1]) <= Fraction(alpha) * (sum(weights) + test_weight):
            return lam
    return None


def risk(rows, lam, cutoff=False):
    return sum(loss(row, lam, cutoff) for row in rows) / len(rows)


def jumps(rows, domain=EVERYWHERE, cutoff=False):
    """(breakpoint, fall in risk, samples that jump), ascending."""
    found = []
    for before, lam in pairwise(candidates(rows, domain, cutoff)):
        falls = [loss(row, before, cutoff) - loss(row, lam, cutoff) for row in rows]
        if any(falls):
            found.append((lam, sum(falls) / len(rows), sum(fall != 0 for fall in falls)))
    return sorted(found)


def missed_curve(scores, truth):
    """The false negative rate's breakpoints, risks, jumps and ties, for many finite scores. Rows have a positive."""
    rows = [row[marks].tolist() for row, marks in zip(scores, truth, strict=True) if marks.any()]
    whole = math.lcm(*map(len, rows))  # integers over one denominator are quicker than fractions
    missed, ties = defaultdict(int), Counter()
    for row in rows:
        for score, count in Counter(row).items():
            missed[score] += count * (whole // len(row))
            ties[score] += 1
    points = sorted(missed)
    drops = [missed[point] for point in points]
    return {
        "breakpoints": points,
        "risk": [total / (whole * len(rows)) for total in accumulate(drops, initial=0)],
        "jumps": [drop / (whole * len(rows)) for drop in drops],
        "ties": [ties[point] for point in points],
    }


def assert_misses(cal, expected):
    """The whole curve, and all that is read off it."""
    curve, levels = cal.curve, [0.05, 0.5, 0.11, 0.93, cal.alpha]
    with warnings.catch_warnings(action="ignore"):
        one_by_one = [curve.lambda_hat(level) for level in levels]  # before anything asks for the arrays
        assert one_by_one == curve.lambda_hat(levels).tolist()
    np.testing.assert_array_equal(curve.breakpoints, expected["breakpoints"])
    np.testing.assert_array_equal(curve.ties, expected["ties"])
    np.testing.assert_allclose(curve.risk, expected["risk"], rtol=1e-15, atol=1e-20)
    np.testing.assert_allclose(curve.jumps, expected["jumps"], rtol=1e-15)
    np.testing.assert_array_equal(curve(curve.breakpoints[::7]), curve.risk[:-1:7])
    assert max(expected["ties"]) == cal.M
    assert cal.max_jump == curve.jumps.max()
    passing = np.count_nonzero((np.array(expected["risk"]) * cal.n + 1) / (cal.n + 1) <= cal.alpha + 1e-15)
    assert cal.lambda_hat == expected["breakpoints"][passing - 1]
    assert curve.lambda_hat(cal.alpha) == cal.lambda_hat


def as_floats(rows):
    return [points for points, _ in rows], [[float(value) for value in values] for _, values in rows]


POINTS = st.sampled_from(
    [-math.inf, -2.0, -0.0, 0.0, 5e-324, 0.1, 0.3, 0.1 + 0.2, 1.0, 2.0, 1e300, math.inf]
) | st.floats(-3, 3)
LEVELS = st.sampled_from([Fraction(k, 30) for k in range(1, 30)])


@st.composite
def step_rows(draw, monotone=True, most=40, points=POINTS):
    """Heavy in ties, of points and of sums with alpha. Values are thirtieths, and fall along lambda."""
    rows = []
    for _ in range(draw(st.integers(1, most))):
        at = sorted(draw(st.lists(points, max_size=4)))
        values = draw(st.lists(st.integers(0, 30), min_size=len(at) + 1, max_size=len(at) + 1))
        if monotone:
            values = [*sorted(values[:-1], reverse=True), 0]
        rows.append((at, [Fraction(value, 30) for value in values]))
    return rows


def mirrored(rows):
    return [([-point for point in reversed(points)], values[::-1]) for points, values in rows]
