"""What is known of a loss beforehand, in numbers and in words."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from crcx._input.checks import Concern, between, flag, real

EVERYWHERE = (-math.inf, math.inf)
NOT_MONOTONE = "this loss is not monotone in lambda, so conformal risk control promises nothing. Use learn_then_test."
ONE_ITEM = (
    "Each sample has one item, and those that are not kept count as a loss of 0. So this does not bound the share "
    'of the kept items that are false. For that, use loss="selective_risk", or crcx.select to shortlist a batch. '
    "If the rows are those of a long table, gather them with crcx.Samples, or with --sample on the command line."
)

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
        return share if self.bounds == (0, 1) else self.bounds[0] + self.span * share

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


class Words(NamedTuple):
    """A loss in plain words, for reports, warnings and saved files."""

    loss: str = ""
    sets: str = ""
    classes: str = ""
    in_units: Callable[[float], str] | None = None  # a risk in the user's terms
    counts_lossless: bool = False  # the report must say how many samples have no loss whatever the set
    census: Callable[[Counts], str] | None = None  # what the counts of `Engine.census` say, if anything
    doubt: Callable[[Counts], str] | None = None  # a warning from those counts, if there is one
    refusal: Callable[[Counts], str] | None = None  # an error from those of all groups and classes, if there is one
    out_of_reach: str = ""  # why no set has less risk; {} stands for 1 minus that risk
    at_the_end: str = ""  # a warning for when only the largest sets pass
    one_item: str = ""  # an error for when each sample is a single item
    shrinks: bool = False  # the loss falls as fewer items are kept, not as more are
    unit: str = "sample"  # what n counts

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
