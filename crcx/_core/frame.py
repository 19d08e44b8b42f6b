"""What is known of a loss before any data is seen, and the mirror between lambda and t."""

import math
from typing import Any, NamedTuple

from crcx._core.errors import between, flag, real

EVERYWHERE = (-math.inf, math.inf)
NOT_MONOTONE = "this loss is not monotone in lambda, so conformal risk control promises nothing. Use learn_then_test."


class Frame(NamedTuple):
    """The solver works on t, along which sets grow: t = lambda, or -lambda for a cut-off."""

    bounds: tuple[float, float] = (0.0, 1.0)
    domain: tuple[float, float] = EVERYWHERE
    cutoff: bool = False
    binary: bool = False  # the loss is one of its two bounds, by construction
    vanishes: bool = False  # the largest set has the least loss, by construction, if scores are finite
    monotone: bool = True  # the loss is not known to rise as sets grow
    selective: bool = False  # the risk is a mean over the samples kept, not over all
    pooled: bool = False  # steps hold w L for a sample of weight w, which is their first value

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

    def joined(self, other: "Frame") -> "Frame":
        """The frame of losses that come from either."""
        for name in ("bounds", "domain", "cutoff", "selective", "pooled"):
            if getattr(self, name) != getattr(other, name):
                raise ValueError(f"the losses differ in {name}: {getattr(self, name)} and {getattr(other, name)}")
        shared = ("binary", "vanishes", "monotone")
        return self._replace(**{name: getattr(self, name) and getattr(other, name) for name in shared})


def checked_frame(bounds: Any, domain: Any, cutoff: Any) -> Frame:
    frame = Frame(_pair(bounds, "bounds"), _pair(domain, "domain"), flag(cutoff, "cutoff"))
    if not 0 < frame.span < math.inf:
        raise ValueError(f"bounds must be finite, with the lower one first, not {frame.bounds}")
    low, high = frame.domain
    if not (low <= high and low < math.inf and high > -math.inf):
        raise ValueError(f"domain must be (least lambda, greatest lambda), not {frame.domain}")
    return frame


def _pair(value: Any, name: str) -> tuple[float, float]:
    try:
        low, high = value
    except (TypeError, ValueError):
        raise TypeError(f"{name} must be a pair of numbers, not {value!r}") from None
    return real(low, name), real(high, name)
