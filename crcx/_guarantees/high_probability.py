"""Risk at most alpha with probability 1 - delta: Bates et al. (2021), arXiv:2101.02703."""

import math
from bisect import bisect_left
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any, ClassVar

import numpy as np

from crcx._guarantees.expected import Finding, Guarantee, Terms
from crcx._guarantees.inequalities import P_VALUES, PValue
from crcx._input.arrays import Array
from crcx._input.checks import Concern, between, one_of, seed_or_fresh
from crcx._solver.budget import Summary, least_n, printed_up, tolerant_level
from crcx._solver.curve import merged
from crcx._solver.rows import FAR, Rows, counted_rows, rows_of
from crcx._solver.solver import Solution, Window, solve
from crcx._solver.sources import MemorySource, Problem
from crcx._solver.traits import LossSpec, Words
from crcx_ext.kernels import Steps, bets_win, permutation, restore_steps

MILLION = 10**6
GREATEST_VARIANCE = 0.25  # of a loss in [0, 1]
SEARCH_SAMPLE = 1 << 14


@lru_cache(maxsize=4096)
def greatest_total(p: PValue, alpha: float, delta: float, n: float) -> float:
    """The greatest double that passes, found among the bit patterns, which p follows in order; -1 if none does."""
    patterns = range(np.float64(n).view(np.int64))
    failing = bisect_left(patterns, True, key=lambda bits: p(_from_bits(bits), n, alpha) > delta)
    return _from_bits(failing - 1) if failing else -1.0


def _from_bits(bits: int) -> float:
    return float(np.int64(bits).view(np.float64))


def least_alpha(spec: LossSpec, passes: Callable[[float], bool]) -> str | None:
    """A least level, to a millionth of the bounds, that passes as it is printed. Levels are in the user's units."""
    failing, passing = 0, MILLION
    while passing - failing > 1:
        middle = (failing + passing) // 2
        level = float(printed_up(spec.unscale(middle / MILLION)))
        if spec.bounds[0] < level < spec.bounds[1] and passes(level):
            passing = middle
        else:
            failing = middle
    return printed_up(spec.unscale(passing / MILLION)) if passing < MILLION else None


@dataclass(frozen=True)
class Probable(Guarantee):
    """`calibrate(delta=, inequality=)` chooses the subclass that lists the inequality."""

    name = "probable"
    title = "Risk control with high probability"
    saved: ClassVar[dict[str, Any]] = {"alpha": float, "delta": float, "inequality": str}
    inequalities: ClassVar[Collection[str]] = P_VALUES.keys()
    delta: float
    inequality: str

    def __post_init__(self) -> None:
        between(self.delta, "delta")
        one_of(self.inequality, "inequality", self.inequalities)

    @classmethod
    def chosen(cls, alpha: float, delta: float, inequality: str, seed: int | None) -> "Probable":
        return cls(alpha, delta, inequality)

    @property
    def p(self) -> PValue:
        return P_VALUES[self.inequality]

    def window(self, spec: LossSpec) -> Window:
        return super().window(spec)._replace(binary=self.inequality == "binomial")

    def budget(self, spec: LossSpec, n: int, mass: float) -> float:
        """A pooled sample of weight w has the loss alpha + w (L - alpha), of which the tally holds w L."""
        alpha = spec.scale(self.alpha)
        return greatest_total(self.p, alpha, self.delta, float(n)) - alpha * (n - mass)

    def upper_bound(self, spec: LossSpec, summary: Summary, delta: float) -> float | None:
        promised = self.alpha if delta >= self.delta else math.inf
        if self.needs_rows:  # there is no budget
            return promised if promised < math.inf else None
        spec = spec._replace(binary=spec.binary or self.inequality == "binomial")
        found = super().upper_bound(spec, summary, delta)
        return None if found is None else min(found, promised)

    def passes(self, risk: float, n: int, alpha: float) -> bool:
        """Whether n scaled losses with this mean would pass."""
        return bool(self.p(risk * n, n, alpha) <= self.delta)

    def least_n(self, spec: LossSpec) -> int | None:
        return least_n(lambda n: self.passes(0.0, n, spec.scale(self.alpha)))

    def concern(self, spec: LossSpec, summary: Summary, feasible: bool, words: Words) -> Concern | None:
        if feasible:
            return None
        floor = summary.end / (summary.mass or 1)
        alpha = spec.scale(self.alpha)
        unweighted = 1 - summary.mass / summary.n if summary.n else 0  # above 0 only where the risk is pooled

        def would_pass(n: int, level: float) -> bool:
            return self.passes(floor + unweighted * (level - floor), n, level)

        asked = f"alpha = {self.alpha:g} and delta = {self.delta:g}"
        if floor < alpha:
            needed = least_n(lambda n: n > summary.n and would_pass(n, alpha))
            remedy = f"It takes n = {needed}{' at this risk' if floor else ''}" if needed else "Raise alpha"
            if needed and (floor or unweighted) and self.inequality not in P_VALUES:
                remedy += ", or more as the losses differ"
            text = f"{summary.n:,} {words.unit}s are too few for {asked}"
            return Concern(f"{text}, so lambda_hat is that of the {words.safest} sets. {remedy}.")
        least = least_alpha(spec, lambda level: would_pass(summary.n, spec.scale(level)))
        risk = spec.unscale(floor)
        text = f"No threshold reaches {asked}: the risk is {risk:.6g} even with the {words.safest} sets"
        remedy = f" The least alpha within reach is about {least}." if least else ""
        return Concern(f"{text}{words.out_of_reach.format(1 - risk)}.{remedy}", fatal=True)

    def promise(self, terms: Terms) -> str:
        return (
            f"With probability at least {1 - self.delta:.15g} (delta = {self.delta:g}) over calibration sets, the "
            f"risk, which is the mean loss on new {terms.unit}s, is at most {terms.level}. Nothing is promised for "
            f"one {terms.unit} or {terms.subgroup}."
        )

    def assumption(self, terms: Terms) -> str:
        return f"The {terms.unit}s are independent and drawn alike (i.i.d.), and none was used to fit the model."

    def method(self, terms: Terms) -> str:
        return f"The {self.inequality} inequality."


def first_true(test: Callable[[int], bool], count: int, near: int, reach: int) -> int:
    """Bisection, in a bracket that widens around a guess. Gives `count` if the test never holds."""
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


def unpooled(steps: Steps, alpha: float) -> Steps:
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
        level = tolerant_level(rows.spec, self.alpha)
        while m < rows.size:
            earlier = rows.cut(slice(m))
            t = solve(MemorySource(earlier), lambda n, _: level * n, False, Window()).t
            variances.append((GREATEST_VARIANCE + m * rows.spec.scale(earlier.steps().at(t)).var()) / (m + 1))
            m *= 2
        return np.array([self._stake(rows.size, variance) for variance in variances]), t

    def solve(self, problem: Problem, curve: bool) -> Finding:
        spec = problem.source.spec
        steps = problem.source.rows().steps()
        in_order = MemorySource(rows_of(steps, spec))
        tally = in_order.fold(self.window(spec)._replace(low=-FAR if curve else FAR))
        summary = Summary(*tally.summary())
        pieces = merged(tally, spec, lazily=True) if curve else None
        order = shuffled(np.flatnonzero(counted_rows(steps)), self.seed)
        steps = in_order.rows().select(order).steps()
        if spec.pooled:
            steps = unpooled(steps, self.alpha)
        stakes, near = self._stakes(rows_of(steps, spec._replace(pooled=False)))
        points = steps.parts().points
        alpha = spec.scale(self.alpha)

        @cache
        def wins(t: float) -> bool:
            return bets_win(steps, spec.bounds, t, alpha, stakes, 1 / self.delta)

        # First among some of the points, and then among all between two of those, so that few are sorted.
        some = np.sort(np.append(points[:: 1 + len(points) // SEARCH_SAMPLE], spec.ends))
        reach = math.isqrt(len(some)) // 2 + 1
        first = first_true(lambda index: wins(some[index]), len(some), int(some[:-1].searchsorted(near)), reach)
        if first == len(some):
            return Finding(self, Solution(spec.ends[1], summary.end, False, summary, pieces))
        if first == 0:
            return Finding(self, Solution(spec.ends[0], summary.start, True, summary, pieces))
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
