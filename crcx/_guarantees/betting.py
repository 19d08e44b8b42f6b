"""The bound of Waudby-Smith and Ramdas, with stakes that do not depend on lambda, so that it is monotone."""

import math
from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np

from crcx._core.arrays import Array
from crcx._core.budget import Summary, tolerant_level
from crcx._core.errors import seed_or_fresh
from crcx._core.pieces import merged
from crcx._core.rows import Rows, counted_rows, rows_of
from crcx._core.solver import FAR, Solution, Window, solve
from crcx._guarantees.base import Finding, Terms
from crcx._guarantees.probable import Probable
from crcx._problem import Problem
from crcx._sources.memory import MemorySource
from crcx_ext.kernels import Steps, bets_win, permutation, restore_steps

GREATEST_VARIANCE = 0.25  # of a loss in [0, 1]
SEARCH_SAMPLE = 1 << 14


def _first_true(test: Callable[[int], bool], count: int, near: int) -> int:
    """Bisection, in a bracket that widens around a guess. Gives `count` if the test never holds."""
    reach = math.isqrt(count) // 2 + 1
    low = max(near - 1, 0)
    high = min(near + reach, count)
    while high < count and not test(high):
        low = high
        high = min(high + reach, count)
        reach *= 2
    while low > 0 and test(low):
        high = low
        low = max(low - reach, 0)
        reach *= 2
    return bisect_left(range(count), True, low, high, key=test)


def shuffled(rows: Array, seed: int) -> Array:
    """Sorted rows would void the bound, so the bets are placed in a random order."""
    return rows.take(permutation(np.random.default_rng(seed), len(rows)))


def _unpooled(steps: Steps, alpha: float) -> Steps:
    """From w L to alpha + w (L - alpha)."""
    weights, points, values, offsets = steps.parts()
    added = alpha * (1 - weights)
    values = np.minimum(values + added.repeat(np.diff(offsets)), 1)
    return restore_steps(np.minimum(weights + added, 1), points, values, offsets - offsets[0])


@dataclass(frozen=True)
class Betting(Probable):
    name = "betting"
    saved = Probable.saved | {"seed": int}
    inequalities = ("betting",)
    needs_rows = True
    seed: int

    @classmethod
    def chosen(cls, alpha: float, delta: float, inequality: str, seed: int | None) -> "Betting":
        return cls(alpha, delta, inequality, seed_or_fresh(seed))

    def _stake(self, n: int, variance: float) -> float:
        return min(1.0, math.sqrt(2 * math.log(1 / self.delta) / (max(n, 1) * variance)))

    def _stakes(self, rows: Rows) -> tuple[Array, float]:
        """Rows m + 1 to 2m are bet on with the variance of the first m, where their own mean comes down to alpha.

        Also gives the last such t, which is near the answer.
        """
        variances = [GREATEST_VARIANCE]
        m = 1
        t = -math.inf
        level = tolerant_level(rows.frame, self.alpha)
        while m < rows.size:
            earlier = rows.cut(slice(m))
            t = solve(MemorySource(earlier), lambda n, _: level * n, False, Window()).t
            variances.append((GREATEST_VARIANCE + m * rows.frame.scale(earlier.steps().at(t)).var()) / (m + 1))
            m *= 2
        return np.array([self._stake(rows.size, variance) for variance in variances]), t

    def solve(self, problem: Problem, curve: bool) -> Finding:
        frame = problem.source.frame
        steps = problem.source.rows().steps()
        in_order = MemorySource(rows_of(steps, frame))
        tally = in_order.fold(self.window(frame)._replace(low=-FAR if curve else FAR))
        summary = Summary(*tally.summary())
        pieces = merged(tally, frame, lazily=True) if curve else None
        order = shuffled(np.flatnonzero(counted_rows(steps)), self.seed)
        steps = in_order.rows().select(order).steps()
        if frame.pooled:
            steps = _unpooled(steps, self.alpha)
        stakes, near = self._stakes(rows_of(steps, frame._replace(pooled=False)))
        points = steps.parts().points
        alpha = frame.scale(self.alpha)

        @cache
        def wins(t: float) -> bool:
            return bets_win(steps, frame.bounds, t, alpha, stakes, 1 / self.delta)

        # First among some of the points, and then among all between two of those, so that few are sorted.
        some = np.sort(np.append(points[:: 1 + len(points) // SEARCH_SAMPLE], frame.ends))
        first = _first_true(lambda index: wins(some[index]), len(some), int(some[:-1].searchsorted(near)))
        if first == len(some):
            return Finding(self, Solution(frame.ends[1], summary.end, False, summary, pieces))
        if first == 0:
            return Finding(self, Solution(frame.ends[0], summary.start, True, summary, pieces))
        between = np.sort(points[(some[first - 1] < points) & (points <= some[first])])
        t = float(between[bisect_left(between, True, key=wins)])
        return Finding(self, Solution(t, in_order.fold(Window(t, t)).above, True, summary, pieces))

    def passes(self, risk: float, n: int, alpha: float) -> bool:
        """For n equal losses. Losses that vary take more."""
        wealth = math.log1p(self._stake(n, GREATEST_VARIANCE) * (alpha - risk))
        m = 1
        while m < n and risk < alpha:
            wealth += (min(2 * m, n) - m) * math.log1p(self._stake(n, GREATEST_VARIANCE / (m + 1)) * (alpha - risk))
            m *= 2
        return wealth >= math.log(1 / self.delta)

    def method(self, terms: Terms) -> str:
        return f"The betting inequality, on rows shuffled with seed={self.seed}. Picking the best seed voids it."
