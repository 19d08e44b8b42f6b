"""The test of conformal risk control as a budget for the sum of the losses."""

import math
from bisect import bisect_left
from collections.abc import Callable
from typing import Any, NamedTuple

from crcx._input.checks import Concern
from crcx._input.threads import MOST_SAMPLES
from crcx._solver.traits import LossSpec, Words
from crcx_ext.kernels import keyword

# Users mean 0.3, not the double nearest to it. This is the solver's only tolerance: midway, with
# room for rounding on either side, between 1e-15, always accepted, and 1e-14, never accepted.
TOLERANCE = 4e-15


class Summary(NamedTuple):
    """What a tally knows whatever its window. The sums are of scaled, weighted losses."""

    n: int
    mass: float  # the total weight: n, without weights
    start: float  # the sum at the smallest sets
    squares: float  # the sum of squares there
    end: float  # the sum at the largest sets
    worst_end: float  # the greatest single loss there
    # Results of 0.1.0 lack these two.
    lossless: int | None = None  # samples with no loss even at the smallest sets
    unreachable: int | None = None  # samples whose loss is above alpha even at the largest sets

    def ends_low(self, spec: LossSpec, alpha: float) -> bool:
        return not self.worst_end or self.worst_end <= tolerant_level(spec, alpha)


def tolerant_level(spec: LossSpec, alpha: Any) -> Any:
    lower, upper = spec.bounds
    span = upper - lower
    return (alpha - lower) / span + TOLERANCE * (max(-lower, upper, span) / span)


def mean_budget(spec: LossSpec, alpha: Any, mass: float, test_weight: Any = 1.0) -> Any:
    """(S + w B) / (mass + w) <= alpha, solved for S."""
    return tolerant_level(spec, alpha) * (mass + test_weight) - test_weight


def least_n(enough: Callable[[int], bool]) -> int | None:
    """The least number of samples that passes a test, by asking the test itself."""
    high = 1
    while not enough(high):
        high *= 2
        if high > MOST_SAMPLES:
            return None
    return bisect_left(range(high), True, high // 2 + 1, key=enough)


def printed_up(value: float) -> str:
    """Six digits of a least alpha, which must still do when it is typed back in."""
    shown = float(f"{value:.6g}")
    if shown < value - 1e-15 * abs(value):
        shown += 10.0 ** (math.floor(math.log10(abs(value))) - 5)
    return f"{shown:.6g}"


def mean_concern(spec: LossSpec, alpha: float, summary: Summary, feasible: bool, words: Words) -> Concern | None:
    """The theorem needs every loss to end at or below alpha, and enough samples."""
    ends_low = summary.ends_low(spec, alpha)
    if feasible and ends_low:
        return None
    floor = summary.end / summary.mass if summary.mass else 0.0
    if feasible:
        margin = mean_budget(spec, alpha, summary.mass) / summary.mass - floor
        # Pooled weights are the losses at the smallest sets, so their effective number is known.
        effective = summary.mass**2 / summary.squares if spec.pooled and summary.squares else summary.mass
        if margin > 3 * math.sqrt(max(floor * (1 - floor), 0) / effective):
            return None
        return Concern(
            f"Some samples cannot reach alpha = {alpha:g}, and the least risk within reach, "
            f"{spec.unscale(floor):.6g}, is within three standard errors of the most that passes. Other calibration "
            "sets may find no threshold, so among those that do the expected loss may be well above alpha. The "
            f"guarantee with {keyword('delta=')} needs no such condition."
        )
    worst = f"a sample's loss is {spec.unscale(summary.worst_end):.6g} even with the {words.safest} set"
    least_alpha = printed_up(spec.unscale((summary.end + 1) / (summary.mass + 1)))
    within_bounds = float(least_alpha) < spec.bounds[1]
    if not ends_low:
        risk = spec.unscale(floor)
        why = words.out_of_reach.format(1 - risk)
        return Concern(
            f"No threshold reaches alpha = {alpha:g}: {worst}, where the risk is {risk:.6g}{why}. "
            + (f"The least alpha within reach is {least_alpha}." if within_bounds else "No alpha is within reach."),
            fatal=True,
        )
    needed = least_n(lambda n: floor * n <= mean_budget(spec, alpha, n))
    if summary.mass == summary.n:
        have = f"{summary.n:,} {words.unit}s are too few"
        need = f"n = {needed}"
    else:
        have = f"The total weight, {summary.mass:.6g}, is too small"
        need = f"a total weight of {needed}"
    remedies = [need] if needed else []
    if within_bounds:
        remedies.append(f"alpha = {least_alpha}")
    remedy = f"It takes {', or '.join(remedies)}" if remedies else "No number of such samples would do"
    return Concern(f"{have} for alpha = {alpha:g}, so lambda_hat is that of the {words.safest} sets. {remedy}.")
