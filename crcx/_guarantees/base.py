"""What every guarantee offers, and those of conformal risk control."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, NamedTuple

from crcx._core.budget import Hints, Summary, mean_budget, mean_concern, tolerant_level
from crcx._core.errors import Concern
from crcx._core.frame import Frame
from crcx._core.solver import Solution, Window, solve
from crcx._guarantees.ceiling import USUAL_DELTA, ceiling
from crcx._problem import Problem

GUARANTEES: dict[str, type["Guarantee"]] = {}


class Terms(NamedTuple):
    """The words that a report lends to a guarantee's sentences."""

    level: str  # alpha, in the user's units too
    unit: str  # "sample" or "cluster"
    subgroup: str  # what is smaller than the population promised for
    frame: Frame
    hints: Hints
    weakened: bool = False  # some losses end above alpha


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
    has_jump_bounds: ClassVar[bool] = False
    weighted: ClassVar[bool] = False
    needs_rows: ClassVar[bool] = False  # all in memory, since it has no budget for a tally
    alpha: float

    def __init_subclass__(cls) -> None:
        if GUARANTEES.setdefault(cls.name, cls) is not cls:
            raise TypeError(f"{cls.__name__} needs a name of its own, by which saved files know it")

    def window(self, frame: Frame) -> Window:
        """The widest window, with what scans must check and count for this guarantee."""
        return Window(levels=tolerant_level(frame, self.alpha))

    def budget(self, frame: Frame, mass: float) -> float:
        """The greatest sum of scaled losses that passes. A guarantee that has none overrides `solve`."""
        raise NotImplementedError

    def allowance(self, frame: Frame, n: int, mass: float) -> float:
        """The budget of n samples of this total weight."""
        return self.budget(frame, mass)

    def solve(self, problem: Problem, curve: bool) -> Finding:
        frame = problem.source.frame
        return Finding(self, solve(problem.source, partial(self.allowance, frame), curve, self.window(frame)))

    def upper_bound(self, frame: Frame, summary: Summary, delta: float) -> float | None:
        """What the risk at a threshold that passed is at most, with probability 1 - delta, if a theorem says."""
        if self.weighted:
            return None
        return ceiling(frame, summary, self.alpha, self.allowance(frame, summary.n, summary.mass), delta)

    def limit(self, frame: Frame, summary: Summary) -> float | None:
        """A risk that a threshold which passed should stay under while nothing changes."""
        return self.upper_bound(frame, summary, USUAL_DELTA)

    @abstractmethod
    def concern(self, frame: Frame, summary: Summary, feasible: bool, hints: Hints) -> Concern | None: ...

    @abstractmethod
    def promise(self, terms: Terms) -> str: ...

    @abstractmethod
    def assumption(self, terms: Terms) -> str: ...

    @property
    def measured_on(self) -> str:
        return "the weighted calibration data" if self.weighted else "the calibration data"

    def is_weakened(self, frame: Frame, summary: Summary) -> bool:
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

    def budget(self, frame: Frame, mass: float) -> float:
        return mean_budget(frame, self.alpha, mass)

    def concern(self, frame: Frame, summary: Summary, feasible: bool, hints: Hints) -> Concern | None:
        return mean_concern(frame, self.alpha, summary, feasible, hints)

    def is_weakened(self, frame: Frame, summary: Summary) -> bool:
        return not summary.ends_low(frame, self.alpha)

    def _bound(self, terms: Terms, sample: str, excess: str = "") -> str:
        if not terms.weakened:
            return f"The expected loss on {sample} is at most {terms.level}{excess}"
        least = terms.frame.bounds[0]
        level = f"(alpha{excess})" if excess else "alpha"
        bound = f"A + ({level} - A) / P, where A = {least:g}," if least else f"{level} / P, where"
        return (
            f"Weaker than usual: among calibrations that find a threshold, the expected loss on {sample} is at most "
            f"{bound} P is the chance of finding one, and the level is {terms.level}"
        )

    def _ends_low(self, terms: Terms) -> str:
        return "" if terms.weakened else f" No {terms.unit}'s loss is above alpha with the {terms.hints.safest} set."

    def promise(self, terms: Terms) -> str:
        return (
            f"{self._bound(terms, f'a new {terms.unit}')}. The average is over calibration sets too: this one may "
            f"land a little above alpha, and nothing is promised for one {terms.unit} or {terms.subgroup}."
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
