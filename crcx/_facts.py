"""All that is known about one calibrated threshold. Results show these facts, and files keep them."""

import math
from typing import NamedTuple

import numpy as np

from crcx._core.budget import Hints, Summary
from crcx._core.curve import RiskCurve
from crcx._core.errors import Concern
from crcx._core.frame import Frame
from crcx._core.keys import Key
from crcx._core.names import Names
from crcx._core.rows import Counts
from crcx._guarantees.base import Finding, Guarantee
from crcx._problem import Problem


class Data(NamedTuple):
    """What was calibrated on."""

    rows: int
    shape: tuple[int, ...] | None
    clustered: bool = False


class Inputs(NamedTuple):
    """What later input is held against."""

    names: Names = Names()
    rank: int | None = None
    positive: float | None = None
    by_sample: bool = False
    negatives: tuple[Key, ...] = ()


class Jumps(NamedTuple):
    most_ties: int
    largest: float


class Scope(NamedTuple):
    """The group or class that a threshold is for."""

    name: str
    widened: bool  # the sets of the whole result hold more than this threshold alone would put in

    @property
    def is_class(self) -> bool:
        return self.name.startswith("class ")


class Facts(NamedTuple):
    lambda_hat: np.float64
    empirical_risk: float
    feasible: bool
    guarantee: Guarantee
    frame: Frame
    summary: Summary
    data: Data
    jumps: Jumps | None
    declared_M: int | None = None
    remeasured: bool = False  # the empirical risk is that of the widened sets; in 0.1.0 it was that before
    counts: Counts = ()
    inputs: Inputs = Inputs()
    scope: Scope | None = None
    curve: RiskCurve | None = None

    def essentials(self) -> "Facts":
        """What makes two results equal: not the form of their input, nor what a saved file may lack."""
        summary = self.summary._replace(lossless=None, unreachable=None)
        return self._replace(summary=summary, counts=(), inputs=Inputs(), scope=None, curve=None)

    @property
    def saturated(self) -> bool:
        return self.feasible and bool(self.frame.mirror(self.lambda_hat) == self.frame.ends[0])

    @property
    def near_saturation(self) -> bool:
        """Whether the risk of the smallest sets is within three standard errors of alpha."""
        n, start = self.summary.n, self.summary.start
        error = math.sqrt(max(self.summary.squares - start**2 / n, 0) / max(n - 1, 1) / n)
        return start / n - self.frame.scale(self.guarantee.alpha) <= 3 * error

    @property
    def widened(self) -> bool:
        return self.scope is not None and self.scope.widened

    @property
    def weakened(self) -> bool:
        return self.feasible and self.guarantee.is_weakened(self.frame, self.summary)

    @property
    def least_risk(self) -> float:
        return self.frame.unscale(self.summary.end / self.summary.mass) if self.summary.mass else math.nan

    @property
    def has_jump_bounds(self) -> bool:
        return self.guarantee.has_jump_bounds and not self.frame.pooled

    @property
    def M(self) -> int | None:
        return self.jumps.most_ties if self.jumps and self.declared_M is None else self.declared_M

    @property
    def jump_bound(self) -> float | None:
        if self.M is None or not self.has_jump_bounds or not self.summary.n:
            return None
        return (self.M + 1) * self.frame.span / self.summary.n

    @property
    def lower_bound(self) -> float | None:
        if self.M is None or not self.has_jump_bounds or not self.feasible or self.saturated or self.widened:
            return None
        return max(self.frame.bounds[0], self.guarantee.alpha - (self.M + 2) * self.frame.span / (self.summary.n + 1))

    def upper_bound(self, delta: float) -> float | None:
        return self.guarantee.upper_bound(self.frame, self.summary, delta) if self.feasible else None

    @property
    def limit(self) -> float | None:
        """A monitor's default. The largest sets are promised nothing unless they always meet alpha."""
        return self.guarantee.limit(self.frame, self.summary) if self.feasible else self.guarantee.alpha

    def concern(self, hints: Hints) -> Concern | None:
        concern = self.guarantee.concern(self.frame, self.summary, self.feasible, hints)
        concern = concern or hints.at(self.frame, self.lambda_hat)
        doubt = hints.on(self.counts)
        return concern._replace(text=f"{concern.text} {doubt.text}") if concern and doubt else concern or doubt


def facts_of(problem: Problem, finding: Finding) -> Facts:
    frame, found, pieces = problem.source.frame, finding.solution, finding.solution.pieces
    count = found.summary.mass if finding.divisor is None else finding.divisor
    origin, curve, jumps = problem.source.origin, None, None
    if pieces is not None:
        curve = RiskCurve(pieces, origin.hints)
        largest = pieces.largest_drop / count * frame.span if count else 0.0
        jumps = Jumps(pieces.most_ties, largest if frame.monotone else float(np.abs(curve.jumps).max(initial=0)))
    rows = problem.rows if problem.clustered else problem.rows - finding.untested
    return Facts(
        lambda_hat=np.float64(frame.mirror(found.t)),
        empirical_risk=frame.unscale(found.total / count) if count else math.nan,
        feasible=found.feasible,
        guarantee=finding.guarantee,
        frame=frame,
        summary=found.summary,
        data=Data(rows, origin.shape, problem.clustered),
        counts=problem.counts(frame.mirror(found.t)),
        inputs=Inputs(origin.names, origin.rank, origin.positive, origin.by_sample, origin.negatives),
        jumps=jumps,
        curve=curve,
    )
