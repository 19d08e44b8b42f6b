"""What every guarantee offers, and the one of conformal risk control."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

from crcx._core.budget import Concern, Summary, mean_budget, mean_concern, tolerant_level
from crcx._core.frame import Frame
from crcx._core.solver import Solution, Source, Window, solve


@dataclass(frozen=True)
class Guarantee(ABC):
    """Its fields are saved with a calibration. In its texts, {unit} stands for "sample" or "cluster"."""

    name: ClassVar[str]
    title: ClassVar[str]
    assumption: ClassVar[str]
    has_jump_bounds: ClassVar[bool] = False
    alpha: float

    @property
    def binary(self) -> bool:
        """Whether scans must check that every loss is 0 or 1."""
        return False

    def window(self, frame: Frame) -> Window:
        """The widest window, with what scans must check and count for this guarantee."""
        return Window(binary=self.binary, level=tolerant_level(frame, self.alpha))

    @abstractmethod
    def solve(self, source: Source, curve: bool) -> Solution: ...

    @abstractmethod
    def concern(
        self, frame: Frame, summary: Summary, feasible: bool, out_of_reach: Callable[[float], str]
    ) -> Concern | None: ...

    @abstractmethod
    def promise(self, level: str) -> str:
        """`level` is alpha in words."""

    def method(self) -> str:
        """How the threshold was chosen, where that needs saying."""
        return ""


@dataclass(frozen=True)
class Expected(Guarantee):
    name = "expected"
    title = "Conformal risk control"
    assumption = (
        "The calibration {unit}s and the new one are exchangeable (drawn alike), none was used to fit the model, "
        "and no {unit}'s loss is above alpha with the largest set."
    )
    has_jump_bounds: ClassVar[bool] = True

    def solve(self, source: Source, curve: bool) -> Solution:
        return solve(source, partial(mean_budget, source.frame, self.alpha), curve, self.window(source.frame))

    def concern(
        self, frame: Frame, summary: Summary, feasible: bool, out_of_reach: Callable[[float], str]
    ) -> Concern | None:
        return mean_concern(frame, self.alpha, summary, feasible, out_of_reach)

    def promise(self, level: str) -> str:
        return (
            f"The expected loss on a new {{unit}} is at most {level}. The average is over calibration sets too: "
            "this one may land a little above alpha, and nothing is promised for one {unit} or one subgroup."
        )


@dataclass(frozen=True)
class Drift(Expected):
    """The weights travel with the rows; the test is the same, on their total."""

    name = "drift"
    title = "Weighted risk control, for drift"
    assumption = (
        "The weights were fixed without looking at the data, no sample was used to fit the model, and no sample's "
        "loss is above alpha with the largest set. Samples need not be exchangeable."
    )
    has_jump_bounds = False

    def promise(self, level: str) -> str:
        return (
            f"The expected loss on a new sample is at most {level} plus a drift term, which cannot be measured: "
            "(B - A) sum(w_i TV_i) / (sum(w_i) + 1), where TV_i is the total variation distance made by swapping "
            "sample i with the new one. It is 0 without drift, and small if stale samples have small weights."
        )
