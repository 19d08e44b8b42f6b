"""Covariate shift with known likelihood ratios: Angelopoulos et al. (2022), arXiv:2208.02814."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from crcx._core.arrays import Array, as_weights
from crcx._core.budget import Summary, mean_budget
from crcx._core.errors import warn
from crcx._core.frame import Frame
from crcx._core.pieces import first_within
from crcx._core.rows import Rows, counted_rows, rows_of
from crcx._guarantees.base import Expected, Finding, Terms
from crcx._problem import Problem, prepare, require_samples
from crcx._sources.memory import MemorySource

HEAVIEST = 1e300  # a weight that no calibration can carry, and that still leaves the budget finite


class RatioTable(NamedTuple):
    """The weighted curve along t, from the threshold of a sample of ratio 0, whose sets are the smallest."""

    frame: Frame
    summary: Summary
    alpha: float
    start: float
    unit: float  # the ratio that has weight 1
    points: Array
    sums: Array

    def thresholds(self, ratios: Array, warns: bool = True) -> Array:
        frame, mass = self.frame, self.summary.mass
        with np.errstate(over="ignore"):
            budgets = mean_budget(frame, self.alpha, mass, np.minimum(ratios / self.unit, HEAVIEST))
        if warns and (beyond := np.count_nonzero(budgets < self.sums[-1])):
            level = frame.scale(self.alpha)
            margin = level - self.summary.end / mass
            needed = f"{ratios.max() * (1 - level) / margin:.6g} is needed" if margin > 0 else "none would do"
            warn(
                f"{beyond:,} of {len(ratios):,} rows have ratios too large for any threshold, and get the largest "
                "sets, or the smallest where the loss counts false items that are kept. "
                f"The calibration ratios have a total weight of {mass * self.unit:.6g}; {needed}."
            )
        t = first_within((self.start, frame.ends[1]), self.points, self.sums, budgets)
        return frame.mirror(t)


@dataclass(frozen=True)
class Shift(Expected):
    name = "shift"
    title = "Weighted risk control, for covariate shift"
    has_jump_bounds = False
    weighted = True

    def budget(self, frame: Frame, mass: float) -> float:
        return mean_budget(frame, self.alpha, mass, test_weight=0.0)

    def tabulate(self, rows: Rows, ratios: Any) -> tuple[Problem, Finding, RatioTable]:
        steps = rows.steps()
        counted = counted_rows(steps)
        require_samples(counted.sum(), rows.size)
        weights = np.where(counted, as_weights(ratios, "ratios", rows.size), 0.0)
        unit = float(weights.max())
        if not unit:
            raise ValueError("ratios are all 0, so the total weight is 0 and the calibration samples say nothing")
        problem = prepare(MemorySource(rows_of(steps, rows.frame, rows.origin)), weights=weights / unit)
        problem = problem._replace(counts=lambda _: rows.counts(None))  # there is no one threshold
        finding = self.solve(problem, curve=True)
        found, pieces = finding.solution, finding.solution.pieces
        assert pieces is not None
        whole = pieces.whole
        first = int(np.searchsorted(whole.points, found.t, "right"))
        points = whole.points[first:].copy()
        sums = whole.sums[first:].copy()
        return problem, finding, RatioTable(rows.frame, found.summary, self.alpha, found.t, unit, points, sums)

    def promise(self, terms: Terms) -> str:
        return (
            f"{self._bound(terms, 'a new sample from the shifted distribution')}. The average "
            "is over calibration sets too, and nothing is promised for one sample or one subgroup."
        )

    def assumption(self, terms: Terms) -> str:
        return (
            "Samples are independent, and only the distribution of their inputs has changed. The likelihood ratios "
            "are true and on one scale: estimated ones make the promise approximate. No sample was used to fit the "
            f"model.{self._ends_low(terms)}"
        )
