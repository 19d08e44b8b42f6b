"""From the options of `calibrate` to a guarantee. Pairs that have no theorem are refused here."""

from dataclasses import dataclass, fields
from typing import Any

from crcx._core.arrays import Array, as_weights, refuse_first
from crcx._core.errors import between, whole_number
from crcx._core.frame import NOT_MONOTONE, Frame
from crcx._guarantees.base import GUARANTEES, Drift, Expected, Guarantee
from crcx._guarantees.inequalities import choose_inequality
from crcx._guarantees.probable import Probable


def _by_inequality() -> dict[str, type[Probable]]:
    """Of the guarantees that list an inequality, the first to be registered."""
    found: dict[str, type[Probable]] = {}
    for kind in GUARANTEES.values():
        if issubclass(kind, Probable):
            found = dict.fromkeys(kind.inequalities, kind) | found
    return found


@dataclass(frozen=True)
class Options:
    delta: Any = None
    inequality: Any = None
    seed: Any = None
    weights: Any = None
    clusters: Any = None

    def __post_init__(self) -> None:
        if self.seed is not None:
            whole_number(self.seed, "seed", 0)
        if self.weights is not None and (self.delta is not None or self.clusters is not None):
            other = "clusters" if self.delta is None else "delta"
            raise ValueError(f"weights cannot be combined with {other}: no theorem covers the pair")

    def guarantee(self, frame: Frame, alpha: Any) -> Guarantee:
        """`frame` is that of the samples, so of the clusters' means where there are clusters."""
        if not frame.monotone:
            raise ValueError(NOT_MONOTONE)
        alpha = frame.check_alpha(alpha)
        if self.delta is None:
            if self.inequality is not None:
                raise ValueError("inequality is for the guarantee with probability 1 - delta: pass delta too")
            return Expected(alpha) if self.weights is None else Drift(alpha)
        kinds = _by_inequality()
        delta = between(self.delta, "delta")
        inequality = choose_inequality(self.inequality, frame, kinds)
        return kinds[inequality].chosen(alpha, delta, inequality, self.seed)

    def drift_weights(self, rows: int) -> Array | None:
        if self.weights is None:
            return None
        weights = as_weights(self.weights, "weights", rows)
        problem = "{} is above 1, which voids the bound for drift. For likelihood ratios, use calibrate_shifted."
        refuse_first(weights > 1, weights, None, "weights", problem)
        return weights

    @property
    def needs_memory(self) -> str:
        """The option that needs every row at hand, if there is one."""
        if self.weights is not None or self.clusters is not None:
            return "clusters" if self.weights is None else "weights"
        if self.inequality is not None and _by_inequality().get(str(self.inequality), Probable).needs_rows:
            return f'inequality="{self.inequality}"'
        return ""


def named_options(options: dict[str, Any]) -> Options:
    if unknown := set(options) - {field.name for field in fields(Options)}:
        raise TypeError(f"got an unexpected keyword argument {min(unknown)!r}")
    return Options(**options)
