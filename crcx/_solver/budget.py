"""What is known of a loss beforehand, and the test of conformal risk control as a budget for the sum of the losses."""

import math
from bisect import bisect_left
from collections.abc import Callable
from typing import Any, NamedTuple

from crcx._input.checks import Concern, between, flag, real
from crcx._input.threads import MOST_SAMPLES
from crcx_ext.kernels import keyword

EVERYWHERE = (-math.inf, math.inf)
NOT_MONOTONE = "this loss is not monotone in lambda, so conformal risk control promises nothing. Use learn_then_test."
ONE_ITEM = (
    "Each sample has one item, and those that are not kept count as a loss of 0. So this does not bound the share "
    'of the kept items that are false. For that, use loss="selective_risk", or crcx.select to shortlist a batch. '
    "If the rows are those of a long table, gather them with crcx.Samples, or with --sample on the command line."
)
# Users mean 0.3, not the double nearest to it. This is the solver's only tolerance: midway, with
# room for rounding on either side, between 1e-15, always accepted, and 1e-14, never accepted.
TOLERANCE = 4e-15

Counts = tuple[int, ...]  # what a loss counts in its rows for the report; empty if that is not known


class LossSpec(NamedTuple):
    """The solver works on t, along which sets grow: t = lambda, or -lambda for a cut-off."""

    bounds: tuple[float, float] = (0.0, 1.0)
    domain: tuple[float, float] = EVERYWHERE
    cutoff: bool = False
    binary: bool = False  # the loss is one of its two bounds, by construction
    vanishes: bool = False  # the largest set has the least loss, by construction, if scores are finite
    monotone: bool = True  # the loss is not known to rise as sets grow
    selective: bool = False  # the risk is a mean over the samples kept, not over all
    pooled: bool = False  # steps hold w L for a sample of weight w, which is their first value
    enveloped: bool = False  # steps hold a monotone bound on the loss: its greatest with these sets or smaller ones
    unforced: bool = False  # an interval's start joins at its own entry point, or where no other class does

    def mirror(self, value: Any) -> Any:
        """From lambda to t, or back. Exact, and never -0.0."""
        return 0.0 - value if self.cutoff else value + 0.0

    @property
    def ends(self) -> tuple[float, float]:
        """The t of the smallest sets and of the largest."""
        low, high = self.domain
        return (0.0 - high, 0.0 - low) if self.cutoff else (low, high)

    @property
    def span(self) -> float:
        return self.bounds[1] - self.bounds[0]

    @property
    def geometry(self) -> tuple[Any, ...]:
        """What losses must share to be added up."""
        return self.bounds, self.domain, self.cutoff

    def scale(self, loss: Any) -> Any:
        return (loss - self.bounds[0]) / self.span

    def unscale(self, share: Any) -> Any:
        return self.bounds[0] + self.span * share

    def check_alpha(self, alpha: Any) -> float:
        return between(alpha, "alpha", *self.bounds)

    def joined(self, other: "LossSpec") -> "LossSpec":
        """The spec of losses that come from either."""
        for name in ("bounds", "domain", "cutoff", "selective", "pooled"):
            if getattr(self, name) != getattr(other, name):
                raise ValueError(f"the losses differ in {name}: {getattr(self, name)} and {getattr(other, name)}")
        shared = ("binary", "vanishes", "monotone")
        return self._replace(**{name: getattr(self, name) and getattr(other, name) for name in shared})


def checked_spec(bounds: Any, domain: Any, cutoff: Any) -> LossSpec:
    spec = LossSpec(_pair(bounds, "bounds"), _pair(domain, "domain"), flag(cutoff, "cutoff"))
    if not 0 < spec.span < math.inf:
        raise ValueError(f"bounds must be finite, with the lower one first, not {spec.bounds}")
    low, high = spec.domain
    if not (low <= high and low < math.inf and high > -math.inf):
        raise ValueError(f"domain must be (least lambda, greatest lambda), not {spec.domain}")
    return spec


def _pair(value: Any, name: str) -> tuple[float, float]:
    try:
        low, high = value
    except (TypeError, ValueError):
        raise TypeError(f"{name} must be a pair of numbers, not {value!r}") from None
    return real(low, name), real(high, name)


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


class Words(NamedTuple):
    """A loss in plain words, for reports, warnings and saved files."""

    loss: str = ""
    sets: str = ""
    classes: str = ""
    in_units: Callable[[float], str] | None = None  # a risk in the user's terms
    counts_lossless: bool = False  # the report must say how many samples have no loss whatever the set
    census: Callable[[Counts], str] | None = None  # what the counts of `Scorer.census` say, if anything
    doubt: Callable[[Counts], str] | None = None  # a warning from those counts, if there is one
    refusal: Callable[[Counts], str] | None = None  # an error from those of all groups and classes, if there is one
    out_of_reach: str = ""  # why no set has less risk; {} stands for 1 minus that risk
    at_the_end: str = ""  # a warning for when only the largest sets pass
    one_item: str = ""  # an error for when each sample is a single item
    shrinks: bool = False  # the loss falls as fewer items are kept, not as more are

    @property
    def safest(self) -> str:
        """The word for the sets of least loss."""
        return "smallest" if self.shrinks else "largest"

    @property
    def boldest(self) -> str:
        return "largest" if self.shrinks else "smallest"

    def at(self, spec: LossSpec, lam: float) -> Concern | None:
        return Concern(self.at_the_end) if self.at_the_end and spec.mirror(lam) == spec.ends[1] else None

    def on(self, counts: Counts) -> Concern | None:
        text = self.doubt(counts) if self.doubt and counts else ""
        return Concern(text) if text else None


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


def rounded_up(value: float) -> str:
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
    least_alpha = rounded_up(spec.unscale((summary.end + 1) / (summary.mass + 1)))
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
        have = f"{summary.n:,} samples are too few"
        need = f"n = {needed}"
    else:
        have = f"The total weight, {summary.mass:.6g}, is too small"
        need = f"a total weight of {needed}"
    remedies = [need] if needed else []
    if within_bounds:
        remedies.append(f"alpha = {least_alpha}")
    remedy = f"It takes {', or '.join(remedies)}" if remedies else "No number of such samples would do"
    return Concern(f"{have} for alpha = {alpha:g}, so lambda_hat is that of the {words.safest} sets. {remedy}.")
