"""The bound of Waudby-Smith and Ramdas, with stakes that do not depend on lambda, so that it is monotone."""

import math
from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np

from crcx._core.arrays import Array
from crcx._core.budget import Summary, tolerant_level
from crcx._core.curve import RiskCurve
from crcx._core.rows import Rows, counted_rows, rows_of
from crcx._core.solver import FAR, Solution, Source, Window, solve
from crcx._core.source import MemorySource
from crcx._guarantees.probable import Probable
from crcx_ext.kernels import bets_win


def _first_true(test: Callable[[int], bool], count: int, near: int) -> int:
    """Bisection, in a bracket that widens around a guess. Gives `count` if the test never holds."""
    test, reach = cache(test), 2 * math.isqrt(count) + 1
    low, high = max(near - 1, 0), min(near + reach, count)
    while high < count and not test(high):
        low, high, reach = high, min(high + reach, count), 2 * reach
    while low > 0 and test(low):
        low, high, reach = max(low - reach, 0), low, 2 * reach
    return bisect_left(range(count), True, low, high, key=test)


def shuffled(rows: Array, seed: int) -> Array:
    """Sorted rows would void the bound, so the bets are placed in a random order."""
    return np.random.default_rng(seed).permutation(rows)


@dataclass(frozen=True)
class Betting(Probable):
    name = "betting"
    seed: int

    def _stake(self, n: int, variance: float) -> float:
        return min(1.0, math.sqrt(2 * math.log(1 / self.delta) / (max(n, 1) * variance)))

    def _stakes(self, rows: Rows, workers: int | None) -> tuple[Array, float]:
        """Rows m + 1 to 2m are bet on with the variance of the first m, where their own mean comes down to alpha.

        Also gives the last such t, which is near the answer.
        """
        variances, m, t = [0.25], 1, -math.inf
        level = tolerant_level(rows.frame, self.alpha)
        while m < rows.size:
            earlier = rows.cut(slice(m))
            t = solve(MemorySource(earlier, workers), lambda n: level * n, False, Window()).t
            variances.append((0.25 + m * rows.frame.scale(earlier.steps().at(t)).var()) / (m + 1))
            m *= 2
        return np.array([self._stake(rows.size, variance) for variance in variances]), t

    def solve(self, source: Source, curve: bool) -> Solution:
        frame, workers, steps = source.frame, source.workers, source.steps()
        in_order = MemorySource(rows_of(steps, frame), workers)
        tally = in_order.fold(self.window(frame)._replace(low=-FAR if curve else FAR))
        summary = Summary(*tally.summary())
        whole = RiskCurve(tally, frame, workers) if curve else None
        order = shuffled(np.flatnonzero(counted_rows(steps)), self.seed)
        steps = Rows(None, frame, (order,), steps.take).steps(workers)
        stakes, near = self._stakes(rows_of(steps, frame), workers)
        candidates = np.append(frame.ends[0], steps.parts()[1])
        candidates.sort()

        def wins(index: int) -> bool:
            return bets_win(steps, frame.bounds, candidates[index], frame.scale(self.alpha), stakes, 1 / self.delta)

        first = _first_true(wins, len(candidates), int(candidates[:-1].searchsorted(near)))
        if first == len(candidates):
            return Solution(frame.ends[1], summary.end, False, summary, whole)
        t = float(candidates[first])
        return Solution(t, in_order.fold(Window(t, t)).above if first else summary.start, True, summary, whole)

    def passes(self, risk: float, n: int, alpha: float) -> bool:
        """For n equal losses. Losses that vary take more."""
        wealth, m = math.log1p(self._stake(n, 0.25) * (alpha - risk)), 1
        while m < n and risk < alpha:
            wealth += (min(2 * m, n) - m) * math.log1p(self._stake(n, 0.25 / (m + 1)) * (alpha - risk))
            m *= 2
        return wealth >= math.log(1 / self.delta)

    def method(self) -> str:
        return f"The betting inequality, on rows shuffled with seed={self.seed}. Picking the best seed voids it."
