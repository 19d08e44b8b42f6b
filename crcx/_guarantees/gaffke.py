"""Gaffke's test, which sees each loss and not only their sum: Vlassis and Thomas (2026), Theorem 1."""

import math
from bisect import bisect_left
from dataclasses import dataclass, field
from functools import cache, partial
from statistics import NormalDist

import numpy as np

from crcx._guarantees.expected import Finding, Terms
from crcx._guarantees.high_probability import Probable, first_true, greatest_total, unpooled
from crcx._guarantees.inequalities import chernoff
from crcx._input.arrays import Array
from crcx._solver.budget import tolerant_level
from crcx._solver.rows import FAR, Rows, counted_rows
from crcx._solver.solver import Solution, Source, Window, solve
from crcx._solver.traits import LossSpec
from crcx_ext.kernels import Steps, concatenate_steps, race, restore_steps

GREATEST_N = 10_000  # a p-value's time grows faster than n, and what it gains shrinks
ROUGH, FINE = 1e-7, 1e-200  # the chance that a cell of the race may hold and be dropped: first as a share of delta


def p_value(losses: Array, alpha: float, negligible: float = FINE) -> tuple[float, float]:
    """The least and the most that it can be, for losses in [0, 1] in any order."""
    excess = np.sort(np.append(losses, 1)) - alpha
    won, left_out = race(excess[excess > 0], -excess[excess < 0], negligible)
    return won, won + left_out


def _rejects(losses: Array, alpha: float, delta: float) -> bool:
    least, most = p_value(losses, alpha, ROUGH * delta)
    return (p_value(losses, alpha)[1] if least <= delta < most else most) <= delta


def _seems_to(losses: Array, alpha: float, delta: float) -> bool:
    """Reject, by the first three moments of the weighted mean. It only says where to begin."""
    values, z = np.sort(np.append(losses, 1)), -NormalDist().inv_cdf(delta)
    gaps = values - values.mean()
    variance, third = (gaps * gaps).mean(), (gaps * gaps * gaps).mean()
    skew = third / (3 * variance * len(values)) * (z * z - 1) if variance else 0
    return bool(values.mean() + z * math.sqrt(variance / (len(values) + 1)) + skew <= alpha)


def _between(low: float, high: float, alpha: float, rows: Rows) -> Steps:
    """The losses of the samples among these rows, from one t to another."""
    steps = rows.steps(min(low, FAR), max(high, -FAR))
    steps = steps.take(np.flatnonzero(counted_rows(steps)))
    steps = unpooled(steps, alpha) if rows.spec.pooled else steps
    _, points, values, offsets = steps.parts()
    inside = np.flatnonzero((low < points) & (points <= high))
    return restore_steps(steps.at(low), points[inside], values[inside], inside.searchsorted(offsets - offsets[0]))


@dataclass(frozen=True)
class Gaffke(Probable):
    """Its budget says only that the empirical risk is at most alpha. The search goes on from where that is met."""

    name = "gaffke"
    inequalities = ("gaffke",)
    is_default: bool = field(default=False, compare=False)  # and so it yields where the samples are many

    @property
    def _for_many(self) -> Probable:
        return Probable(self.alpha, self.delta, "hoeffding_bentkus")

    def has_budget(self, n: int) -> bool:
        if n > GREATEST_N and not self.is_default:
            raise ValueError(
                f"the gaffke inequality is for up to {GREATEST_N:,} samples, not {n:,}. Leave the inequality out, and "
                "so many get hoeffding_bentkus."
            )
        return n > GREATEST_N

    def budget(self, spec: LossSpec, n: int, mass: float) -> float:
        if self.is_default and n > GREATEST_N:
            return self._for_many.budget(spec, n, mass)
        return tolerant_level(spec, self.alpha) * n - spec.scale(self.alpha) * (n - mass)

    def finding(self, source: Source, solution: Solution) -> Finding:
        spec, summary = source.spec, solution.summary
        if self.has_budget(summary.n) or not solution.feasible:
            return Finding(self._for_many if summary.n > GREATEST_N else self, solution)
        # Where Chernoff's bound passes, so does this as a rule. Few breakpoints lie before there.
        budget = greatest_total(chernoff, spec.scale(self.alpha), self.delta, float(summary.n))
        budget -= spec.scale(self.alpha) * (summary.n - summary.mass)
        if solution.pieces:
            near = solution.pieces.first_within(budget)[0]
        else:
            near = solve(source, lambda n, mass: budget, False, self.window(spec)).t
        for low, high in ((solution.t, near), (near, spec.ends[1])):
            if (t := self._first_passing(source, low, high)) is not None:
                total = summary.start if t == spec.ends[0] else source.fold(Window(t, t)).above
                return Finding(self, solution._replace(t=t, total=total))
        return Finding(self, solution._replace(t=spec.ends[1], total=summary.end, feasible=False))

    def _first_passing(self, source: Source, low: float, high: float) -> float | None:
        alpha = source.spec.scale(self.alpha)
        steps = concatenate_steps(source.each(partial(_between, low, high, alpha)))
        points = np.unique(np.append(steps.parts().points, low))

        def losses(place: int) -> Array:
            return source.spec.scale(steps.at(points[place]))

        near = bisect_left(range(len(points) - 1), True, key=lambda place: _seems_to(losses(place), alpha, self.delta))
        rejects = cache(lambda place: _rejects(losses(place), alpha, self.delta))
        first = first_true(rejects, len(points), near, reach=len(points) // 1000 + 1)
        return points.item(first) if first < len(points) else None

    def passes(self, risk: float, n: int, alpha: float) -> bool:
        """For n equal losses. Losses that vary take more."""
        if risk < alpha and min(n, GREATEST_N) * math.log((1 - alpha) / (1 - risk)) <= math.log(self.delta):
            return True
        return n > GREATEST_N and self._for_many.passes(risk, n, alpha)

    def method(self, terms: Terms) -> str:
        return "Gaffke's test."
