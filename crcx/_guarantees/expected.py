"""What every guarantee offers, and those on the expected loss: plain, under drift, and under covariate shift.

Angelopoulos et al. (2022), arXiv:2208.02814.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, NamedTuple

import numpy as np

from crcx._guarantees.inequalities import ceiling
from crcx._input.arrays import Array, as_weights
from crcx._input.checks import Concern, warn
from crcx._solver.budget import Summary, least_n, mean_budget, mean_concern, tolerant_level
from crcx._solver.curve import first_within
from crcx._solver.rows import Rows, counted_rows, rows_of
from crcx._solver.solver import Solution, Source, Window, solve
from crcx._solver.sources import MemorySource, Problem, prepare, require_samples
from crcx._solver.traits import LossSpec, Words

GUARANTEES: dict[str, type["Guarantee"]] = {}
HEAVIEST = 1e300  # a weight that no calibration can carry, and that still leaves the budget finite


class Terms(NamedTuple):
    """The words that a report lends to a guarantee's sentences."""

    level: str  # alpha, in the user's units too
    unit: str  # "sample" or "cluster"
    subgroup: str  # what is smaller than the population promised for
    spec: LossSpec
    words: Words
    weakened: bool = False  # some losses end above alpha
    several: bool = False  # the sentence must hold for each of several thresholds


class Finding(NamedTuple):
    guarantee: "Guarantee"  # with what it chose on the way
    solution: Solution
    divisor: float | None = None  # what the sum at the threshold is a mean over, if not all the samples
    untested: int = 0  # samples that were set aside


@dataclass(frozen=True)
class Guarantee(ABC):
    """A subclass is registered under its `name`."""

    name: ClassVar[str]
    title: ClassVar[str]
    saved: ClassVar[dict[str, Any]] = {"alpha": float}  # the fields of its saved form, with their types
    added: ClassVar[dict[str, Any]] = {}  # more of those, which files lack where they have their defaults
    has_jump_bounds: ClassVar[bool] = False
    weighted: ClassVar[bool] = False
    needs_rows: ClassVar[bool] = False  # all in memory, since it has no budget for a tally
    alpha: float

    def __init_subclass__(cls) -> None:
        if GUARANTEES.setdefault(cls.name, cls) is not cls:
            raise TypeError(f"{cls.__name__} needs a name of its own, by which saved files know it")

    def window(self, spec: LossSpec) -> Window:
        """The widest window, with what scans must check and count for this guarantee."""
        return Window(levels=tolerant_level(spec, self.alpha))

    def budget(self, spec: LossSpec, n: int, mass: float) -> float:
        """The greatest sum of scaled losses that passes, for n samples of this total weight.

        A guarantee that has none overrides `solve`.
        """
        raise NotImplementedError

    def least_n(self, spec: LossSpec) -> int | None:
        """How many samples it takes if all have the least loss."""
        return least_n(lambda n: self.budget(spec, n, float(n)) >= 0)

    def solve(self, problem: Problem, curve: bool) -> Finding:
        source, spec = problem.source, problem.source.spec
        return self.finding(source, solve(source, partial(self.budget, spec), curve, self.window(spec)))

    def has_budget(self, n: int) -> bool:
        """Whether the sum of so many losses is all that it looks at."""
        return not self.needs_rows

    def finding(self, source: Source, solution: Solution) -> Finding:
        """From where the budget is first met."""
        return Finding(self, solution)

    def upper_bound(self, spec: LossSpec, summary: Summary, delta: float) -> float | None:
        """What the risk at a threshold that passed is at most, with probability 1 - delta, if a theorem says."""
        if self.weighted:
            return None
        return ceiling(spec, summary, self.alpha, self.budget(spec, summary.n, summary.mass), delta)

    @abstractmethod
    def concern(self, spec: LossSpec, summary: Summary, feasible: bool, words: Words) -> Concern | None: ...

    @abstractmethod
    def promise(self, terms: Terms) -> str: ...

    @abstractmethod
    def assumption(self, terms: Terms) -> str: ...

    @property
    def measured_on(self) -> str:
        return "the weighted calibration data" if self.weighted else "the calibration data"

    def is_weakened(self, spec: LossSpec, summary: Summary) -> bool:
        """Whether the data refute an assumption, so that less is promised."""
        return False

    def method(self, terms: Terms) -> str:
        """How the threshold was chosen, where that needs saying."""
        return ""


@dataclass(frozen=True)
class Expected(Guarantee):
    name = "expected"
    title = "Conformal risk control"
    has_jump_bounds: ClassVar[bool] = True

    def budget(self, spec: LossSpec, n: int, mass: float) -> float:
        return mean_budget(spec, self.alpha, mass)

    def concern(self, spec: LossSpec, summary: Summary, feasible: bool, words: Words) -> Concern | None:
        return mean_concern(spec, self.alpha, summary, feasible, words)

    def is_weakened(self, spec: LossSpec, summary: Summary) -> bool:
        return not summary.ends_low(spec, self.alpha)

    def _bound(self, terms: Terms, sample: str, excess: str = "") -> str:
        if not terms.weakened:
            return f"The expected loss on {sample} is at most {terms.level}{excess}"
        least = terms.spec.bounds[0]
        level = f"(alpha{excess})" if excess else "alpha"
        bound = f"A + ({level} - A) / P, where A = {least:g}," if least else f"{level} / P, where"
        return (
            f"Weaker than usual: among calibrations that find a threshold, the expected loss on {sample} is at most "
            f"{bound} P is the chance of finding one, and the level is {terms.level}"
        )

    def _ends_low(self, terms: Terms) -> str:
        return "" if terms.weakened else f" No {terms.unit}'s loss is above alpha with the {terms.words.safest} set."

    def promise(self, terms: Terms) -> str:
        return (
            f"{self._bound(terms, f'a new {terms.unit}')}. The average is over calibration sets too: this one may "
            f"land above alpha, and far above with few {terms.unit}s. Nothing is promised for one {terms.unit} or "
            f"{terms.subgroup}."
        )

    def assumption(self, terms: Terms) -> str:
        return (
            f"The calibration {terms.unit}s and the new one are exchangeable (drawn alike), and none was used to fit "
            f"the model.{self._ends_low(terms)}"
        )


@dataclass(frozen=True)
class Drift(Expected):
    """The weights travel with the rows; the test is the same, on their total."""

    name = "drift"
    title = "Weighted risk control, for drift"
    has_jump_bounds = False
    weighted = True

    def promise(self, terms: Terms) -> str:
        return (
            f"{self._bound(terms, 'a new sample', ' plus a drift term')}. The drift term cannot be measured: "
            "(B - A) sum(w_i TV_i) / (sum(w_i) + 1), where TV_i is the total variation distance made by swapping "
            "sample i with the new one. It is 0 without drift, and small if stale samples have small weights."
        )

    def assumption(self, terms: Terms) -> str:
        return (
            "The weights were fixed without looking at the data, and no sample was used to fit the model."
            f"{self._ends_low(terms)} Samples need not be exchangeable."
        )


class RatioTable(NamedTuple):
    """The weighted curve along t, from the threshold of a sample of ratio 0, whose sets are the smallest."""

    spec: LossSpec
    summary: Summary
    alpha: float
    start: float
    unit: float  # the ratio that has weight 1
    points: Array
    sums: Array

    def thresholds(self, ratios: Array, warns: bool = True) -> Array:
        spec, mass = self.spec, self.summary.mass
        with np.errstate(over="ignore"):
            budgets = mean_budget(spec, self.alpha, mass, np.minimum(ratios / self.unit, HEAVIEST))
        if warns and (beyond := np.count_nonzero(budgets < self.sums[-1])):
            level = spec.scale(self.alpha)
            margin = level - self.summary.end / mass
            needed = f"{ratios.max() * (1 - level) / margin:.6g} is needed" if margin > 0 else "none would do"
            warn(
                f"{beyond:,} of {len(ratios):,} rows have ratios too large for any threshold, and get the largest "
                "sets, or the smallest where the loss counts false items that are kept. "
                f"The calibration ratios have a total weight of {mass * self.unit:.6g}; {needed}."
            )
        t = first_within((self.start, spec.ends[1]), self.points, self.sums, budgets)
        return spec.mirror(t)


@dataclass(frozen=True)
class Shift(Expected):
    name = "shift"
    title = "Weighted risk control, for covariate shift"
    has_jump_bounds = False
    weighted = True

    def budget(self, spec: LossSpec, n: int, mass: float) -> float:
        return mean_budget(spec, self.alpha, mass, test_weight=0.0)

    def tabulate(self, rows: Rows, ratios: Any) -> tuple[Problem, Finding, RatioTable]:
        steps = rows.steps()
        counted = counted_rows(steps)
        require_samples(counted.sum(), rows.size)
        weights = np.where(counted, as_weights(ratios, "ratios", rows.size), 0.0)
        unit = float(weights.max())
        if not unit:
            raise ValueError("ratios are all 0, so the total weight is 0 and the calibration samples say nothing")
        problem = prepare(MemorySource(rows_of(steps, rows.spec, rows.inputs)), weights=weights / unit)
        finding = self.solve(problem, curve=True)
        found, pieces = finding.solution, finding.solution.pieces
        assert pieces is not None
        whole = pieces.whole
        first = int(np.searchsorted(whole.points, found.t, "right"))
        points = whole.points[first:].copy()
        sums = whole.sums[first:].copy()
        return problem, finding, RatioTable(rows.spec, found.summary, self.alpha, found.t, unit, points, sums)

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
