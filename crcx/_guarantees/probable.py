"""Risk at most alpha with probability 1 - delta: Bates et al. (2021), arXiv:2101.02703."""

from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial

import numpy as np

from crcx._core.budget import Concern, Summary, least_n, rounded_up
from crcx._core.frame import Frame
from crcx._core.solver import Solution, Source, solve
from crcx._guarantees.base import Guarantee
from crcx._guarantees.inequalities import P_VALUES


@lru_cache(maxsize=4096)
def greatest_total(inequality: str, alpha: float, delta: float, n: float) -> float:
    """The greatest double that passes, found among the bit patterns, which p follows in order; -1 if none does."""
    p, patterns = P_VALUES[inequality], range(np.float64(n).view(np.int64))
    failing = bisect_left(patterns, True, key=lambda bits: p(_from_bits(bits), n, alpha) > delta)
    return _from_bits(failing - 1) if failing else -1.0


def _from_bits(bits: int) -> float:
    return float(np.int64(bits).view(np.float64))


def least_alpha(frame: Frame, passes: Callable[[float], bool]) -> str | None:
    """A least level, to a millionth of the bounds, that passes as it is printed. Levels are in the user's units."""
    failing, passing = 0, 10**6
    while passing - failing > 1:
        middle = (failing + passing) // 2
        level = float(rounded_up(frame.unscale(middle / 10**6)))
        if frame.bounds[0] < level < frame.bounds[1] and passes(level):
            passing = middle
        else:
            failing = middle
    return rounded_up(frame.unscale(passing / 10**6)) if passing < 10**6 else None


@dataclass(frozen=True)
class Probable(Guarantee):
    name = "probable"
    title = "Risk control with high probability"
    assumption = "The {unit}s are independent and drawn alike (i.i.d.), and none was used to fit the model."
    delta: float
    inequality: str

    @property
    def binary(self) -> bool:
        return self.inequality == "binomial"

    def solve(self, source: Source, curve: bool) -> Solution:
        budget = partial(greatest_total, self.inequality, source.frame.scale(self.alpha), self.delta)
        return solve(source, budget, curve, self.window(source.frame))

    def passes(self, risk: float, n: int, alpha: float) -> bool:
        """Whether n scaled losses with this mean would pass."""
        return bool(P_VALUES[self.inequality](risk * n, n, alpha) <= self.delta)

    def concern(
        self, frame: Frame, summary: Summary, feasible: bool, out_of_reach: Callable[[float], str]
    ) -> Concern | None:
        if feasible:
            return None
        floor, alpha = summary.end / max(summary.n, 1), frame.scale(self.alpha)
        asked = f"alpha = {self.alpha:g} and delta = {self.delta:g}"
        if floor < alpha:
            needed = least_n(lambda n: n > summary.n and self.passes(floor, n, alpha))
            remedy = f"It takes n = {needed}{' at this risk' * (floor > 0)}" if needed else "Raise alpha"
            return Concern(f"{summary.n:,} samples are too few for {asked}, so the sets are the largest. {remedy}.")
        least = least_alpha(frame, lambda level: self.passes(floor, summary.n, frame.scale(level)))
        risk = frame.unscale(floor)
        return Concern(
            f"No threshold reaches {asked}: the risk is {risk:.6g} even with the largest sets{out_of_reach(risk)}."
            + (f" The least alpha within reach is about {least}." if least else ""),
            fatal=True,
        )

    def promise(self, level: str) -> str:
        return (
            f"With probability at least {1 - self.delta:.15g} (delta = {self.delta:g}) over calibration sets, the "
            f"risk, which is the mean loss on new {{unit}}s, is at most {level}. Nothing is promised for one {{unit}} "
            "or one subgroup."
        )

    def method(self) -> str:
        return f"The {self.inequality} inequality."
