"""Risk at most alpha with probability 1 - delta: Bates et al. (2021), arXiv:2101.02703."""

import math
from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, ClassVar

import numpy as np

from crcx._core.budget import Hints, Summary, least_n, rounded_up
from crcx._core.errors import Concern, between, one_of
from crcx._core.frame import Frame
from crcx._core.solver import Window
from crcx._guarantees.base import Guarantee, Terms
from crcx._guarantees.inequalities import P_VALUES, PValue

MILLION = 10**6


@lru_cache(maxsize=4096)
def greatest_total(p: PValue, alpha: float, delta: float, n: float) -> float:
    """The greatest double that passes, found among the bit patterns, which p follows in order; -1 if none does."""
    patterns = range(np.float64(n).view(np.int64))
    failing = bisect_left(patterns, True, key=lambda bits: p(_from_bits(bits), n, alpha) > delta)
    return _from_bits(failing - 1) if failing else -1.0


def _from_bits(bits: int) -> float:
    return float(np.int64(bits).view(np.float64))


def least_alpha(frame: Frame, passes: Callable[[float], bool]) -> str | None:
    """A least level, to a millionth of the bounds, that passes as it is printed. Levels are in the user's units."""
    failing, passing = 0, MILLION
    while passing - failing > 1:
        middle = (failing + passing) // 2
        level = float(rounded_up(frame.unscale(middle / MILLION)))
        if frame.bounds[0] < level < frame.bounds[1] and passes(level):
            passing = middle
        else:
            failing = middle
    return rounded_up(frame.unscale(passing / MILLION)) if passing < MILLION else None


@dataclass(frozen=True)
class Probable(Guarantee):
    """`calibrate(delta=, inequality=)` chooses the subclass that lists the inequality."""

    name = "probable"
    title = "Risk control with high probability"
    saved: ClassVar[dict[str, Any]] = {"alpha": float, "delta": float, "inequality": str}
    inequalities: ClassVar[tuple[str, ...]] = tuple(P_VALUES)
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

    def window(self, frame: Frame) -> Window:
        return super().window(frame)._replace(binary=self.inequality == "binomial")

    def budget(self, frame: Frame, mass: float) -> float:
        return greatest_total(self.p, frame.scale(self.alpha), self.delta, mass)

    def allowance(self, frame: Frame, n: int, mass: float) -> float:
        """A pooled sample of weight w has the loss alpha + w (L - alpha), of which the tally holds w L."""
        return self.budget(frame, float(n)) - frame.scale(self.alpha) * (n - mass)

    def upper_bound(self, frame: Frame, summary: Summary, delta: float) -> float | None:
        promised = self.alpha if delta >= self.delta else math.inf
        if self.needs_rows:  # there is no budget
            return promised if promised < math.inf else None
        frame = frame._replace(binary=frame.binary or self.inequality == "binomial")
        found = super().upper_bound(frame, summary, delta)
        return None if found is None else min(found, promised)

    def limit(self, frame: Frame, summary: Summary) -> float:
        return self.alpha

    def passes(self, risk: float, n: int, alpha: float) -> bool:
        """Whether n scaled losses with this mean would pass."""
        return bool(self.p(risk * n, n, alpha) <= self.delta)

    def concern(self, frame: Frame, summary: Summary, feasible: bool, hints: Hints) -> Concern | None:
        if feasible:
            return None
        floor = summary.end / (summary.mass or 1)
        alpha = frame.scale(self.alpha)
        unweighted = 1 - summary.mass / summary.n if summary.n else 0  # above 0 only where the risk is pooled

        def would_pass(n: int, level: float) -> bool:
            return self.passes(floor + unweighted * (level - floor), n, level)

        asked = f"alpha = {self.alpha:g} and delta = {self.delta:g}"
        if floor < alpha:
            needed = least_n(lambda n: n > summary.n and would_pass(n, alpha))
            remedy = f"It takes n = {needed}{' at this risk' if floor else ''}" if needed else "Raise alpha"
            text = f"{summary.n:,} samples are too few for {asked}, so lambda_hat is that of the {hints.safest} sets."
            return Concern(f"{text} {remedy}.")
        least = least_alpha(frame, lambda level: would_pass(summary.n, frame.scale(level)))
        risk = frame.unscale(floor)
        text = f"No threshold reaches {asked}: the risk is {risk:.6g} even with the {hints.safest} sets"
        remedy = f" The least alpha within reach is about {least}." if least else ""
        return Concern(f"{text}{hints.out_of_reach.format(1 - risk)}.{remedy}", fatal=True)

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
