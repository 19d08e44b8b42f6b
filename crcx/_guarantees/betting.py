"""The bound of Waudby-Smith and Ramdas, with stakes that do not depend on lambda, so that it is monotone."""

import math
from bisect import bisect_left
from dataclasses import dataclass

import numpy as np

from crcx._core.arrays import Array
from crcx._core.budget import Summary, tolerant_level
from crcx._core.curve import RiskCurve
from crcx._core.frame import Frame
from crcx._core.solver import Solution, Source, Window
from crcx._guarantees.probable import Probable
from crcx_ext.kernels import Steps, Tally, bets_win, scan_steps


def _tally(steps: Steps, frame: Frame, window: Window) -> Tally:
    tally = Tally(*window)
    scan_steps(steps, frame.bounds, None, False, tally)
    return tally


def shuffled(rows: Array, seed: int) -> Array:
    """Sorted rows would void the bound, so the bets are placed in a random order."""
    return np.random.default_rng(seed).permutation(rows)


@dataclass(frozen=True)
class Betting(Probable):
    name = "betting"
    seed: int

    def _stake(self, n: int, variance: float) -> float:
        return min(1.0, math.sqrt(2 * math.log(1 / self.delta) / (max(n, 1) * variance)))

    def _stakes(self, steps: Steps, frame: Frame) -> Array:
        """Rows m + 1 to 2m are bet on with the variance of the first m, where their own mean comes down to alpha."""
        variances, m = [0.25], 1
        while m < len(steps):
            earlier = steps.between(0, m)
            low, high, total = _tally(earlier, frame, Window()).locate(tolerant_level(frame, self.alpha) * m)
            losses = frame.scale(earlier.at(low if total is not None else math.inf if high > 0 else -math.inf))
            variances.append((0.25 + np.square(losses - losses.mean()).sum()) / (m + 1))
            m *= 2
        return np.array([self._stake(len(steps), variance) for variance in variances])

    def solve(self, source: Source, curve: bool) -> Solution:
        frame, steps = source.frame, source.steps()
        tally = _tally(steps, frame, Window() if curve else Window(0, 0))
        summary = Summary(*tally.summary())
        whole = RiskCurve(tally, frame, source.workers) if curve else None
        counted = np.flatnonzero(~np.isnan(steps.parts()[0]))
        steps = steps.take(shuffled(counted, self.seed))
        stakes, alpha = self._stakes(steps, frame), frame.scale(self.alpha)
        candidates = np.append(frame.ends[0], np.sort(steps.parts()[1]))
        first = bisect_left(
            candidates, True, key=lambda t: bets_win(steps, frame.bounds, t, alpha, stakes, 1 / self.delta)
        )
        if first == len(candidates):
            return Solution(frame.ends[1], summary.end, False, summary, whole)
        t = float(candidates[first])
        return Solution(t, _tally(steps, frame, Window(t, t)).above if first else summary.start, True, summary, whole)

    def passes(self, risk: float, n: int, alpha: float) -> bool:
        """For n equal losses. Losses that vary take more."""
        wealth, m = math.log1p(self._stake(n, 0.25) * (alpha - risk)), 1
        while m < n and risk < alpha:
            wealth += (min(2 * m, n) - m) * math.log1p(self._stake(n, 0.25 / (m + 1)) * (alpha - risk))
            m *= 2
        return wealth >= math.log(1 / self.delta)

    def method(self) -> str:
        return f"The betting inequality, on rows shuffled with seed={self.seed}. Picking the best seed voids it."
