"""From the options of `calibrate` to a guarantee. Pairs that have no theorem are refused here."""

from typing import Any, NamedTuple

import numpy as np

from crcx._core.arrays import Array, as_column, as_numbers, contiguous, refuse_first
from crcx._core.errors import between, seed_or_fresh, whole_number
from crcx._core.frame import NOT_MONOTONE, Frame
from crcx._guarantees.base import Drift, Expected, Guarantee
from crcx._guarantees.betting import Betting
from crcx._guarantees.inequalities import choose_inequality
from crcx._guarantees.probable import Probable


class Options(NamedTuple):
    delta: Any = None
    inequality: Any = None
    seed: Any = None
    weights: Any = None
    clusters: Any = None

    def guarantee(self, frame: Frame, alpha: Any) -> Guarantee:
        """`frame` is that of the samples, so of the clusters' means where there are clusters."""
        if not frame.monotone:
            raise ValueError(NOT_MONOTONE)
        alpha = frame.check_alpha(alpha)
        if self.seed is not None:
            whole_number(self.seed, "seed", 0)
        if self.weights is not None and (self.delta is not None or self.clusters is not None):
            other = "clusters" if self.delta is None else "delta"
            raise ValueError(f"weights cannot be combined with {other}: no theorem covers the pair")
        if self.delta is None:
            if self.inequality is not None:
                raise ValueError("inequality is for the guarantee with probability 1 - delta: pass delta too")
            return Expected(alpha) if self.weights is None else Drift(alpha)
        delta, inequality = between(self.delta, "delta"), choose_inequality(self.inequality, frame, "betting")
        if inequality == "betting":
            return Betting(alpha, delta, inequality, seed_or_fresh(self.seed))
        return Probable(alpha, delta, inequality)

    def drift_weights(self, rows: int) -> Array | None:
        if self.weights is None:
            return None
        weights = row_weights(self.weights, "weights", rows)
        problem = "{} is above 1, which voids the bound for drift. For likelihood ratios, use calibrate_shifted."
        refuse_first(weights > 1, weights, None, "weights", problem)
        return weights

    def refuse_whole_input(self, source: str) -> None:
        """These options need every row at hand."""
        asked = {
            "weights": self.weights is not None,
            "clusters": self.clusters is not None,
            'inequality="betting"': self.inequality == "betting",
        }
        for name, given in asked.items():
            if given:
                raise ValueError(f"{name} cannot be used with {source}: it needs all the rows in memory")


def row_weights(values: Any, name: str, rows: int) -> Array:
    weights = contiguous(as_column(as_numbers(values, name), name, rows), np.float64)
    refuse_first(~((weights >= 0) & (weights < np.inf)), weights, None, name, "{} is negative, NaN or infinite.")
    return weights
