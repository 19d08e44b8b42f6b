"""Intervals for regression."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from crcx._core.arrays import Array, Items, as_items, flat, floats, offsets_of, paired, refuse_first, sample_shape
from crcx._core.errors import real
from crcx._core.frame import Frame
from crcx._core.loss import Description
from crcx._core.rows import Rows
from crcx.losses._builtin import BuiltinLoss
from crcx.losses._items import predict_items, unflatten
from crcx_ext import kernels


@dataclass(frozen=True, eq=False, kw_only=True)
class IntervalMiss(BuiltinLoss, name="interval_miss"):
    """The share of a sample's outputs that lie outside [lower - lambda * scale, upper + lambda * scale].

    Scores are point predictions in the labels' shape. With either flag they gain a last axis: the point,
    or with `quantiles` the lower and upper one; then with `scaled` the scale. Lambda may be negative.
    The size of a set is its mean width.

    >>> from crcx.losses import IntervalMiss
    >>> IntervalMiss(scaled=True).predict([[10.0, 2.0]], 1.5)
    array([[ 7., 13.]])
    """

    quantiles: bool = False
    scaled: bool = False

    def __post_init__(self) -> None:
        self._set_flags("quantiles", "scaled")

    @property
    def _width(self) -> int:
        return 1 + self.quantiles + self.scaled

    def _scores(self, scores: Any) -> Items:
        scores = as_items(scores, "scores")
        for part in [scores] if isinstance(scores, np.ndarray) else scores:
            if self._width > 1 and (part.shape[-1:] != (self._width,) or (part is scores and part.ndim < 2)):
                names = ("lower, upper" if self.quantiles else "point") + ", scale" * self.scaled
                raise ValueError(f"scores must have a last axis of {self._width} ({names}), not shape {part.shape}")
        return scores

    def _read(self, scores: Any, labels: Any) -> Rows:
        scores, labels = self._scores(scores), as_items(labels, "labels")
        scores, labels = paired(scores, labels, (self._width,) if self._width > 1 else ())
        shape = sample_shape(labels)
        frame = Frame(binary=shape is not None and math.prod(shape) == 1, vanishes=True)
        return Rows(self, frame, (scores, labels), self._steps, None, sample_shape(scores))

    def _steps(self, scores: Items, labels: Items) -> kernels.Steps:
        targets = floats(flat(labels))
        return kernels.interval_steps(floats(flat(scores)), targets, offsets_of(labels), self.quantiles, self.scaled)

    def _widen(self, scores: Items, lam: float, out: Array) -> None:
        outputs = offsets_of(scores) // self._width
        kernels.widen_intervals(floats(flat(scores)), outputs, self.quantiles, self.scaled, lam, out)

    def predict(self, scores: Any, lam: float) -> Any:
        """The intervals in the labels' shape, with a last axis of (lower, upper). One with lower > upper is empty."""
        scores, lam = self._scores(scores), real(lam, "lam")
        offsets = offsets_of(scores) // self._width * 2
        ends = predict_items(scores, offsets, np.float64, lambda part, out: self._widen(part, lam, out))
        return unflatten(ends, offsets, scores, lambda shape: (*shape[: -1 if self._width > 1 else None], 2))

    def _measure(self, scores: Items, labels: Items, lam: float) -> tuple[Array, Array]:
        targets, offsets = flat(labels), offsets_of(labels)
        counts, ends = np.diff(offsets), np.empty((len(targets), 2))
        refuse_first(counts == 0, counts, None, "labels", "the sample has no outputs. Remove the row.")
        refuse_first(~np.isfinite(targets), targets, offsets, "labels", "a target is {}, not finite (NaN or infinite).")
        self._widen(scores, lam, ends)
        lower, upper = ends.T
        missed = np.add.reduceat((targets < lower) | (targets > upper), offsets[:-1], dtype=np.int64)
        return missed / counts, np.add.reduceat(np.maximum(upper - lower, 0), offsets[:-1]) / counts

    def _describe(self) -> Description:
        lower, upper = ("lower", "upper") if self.quantiles else ("point", "point")
        margin = "lambda_hat * scale" if self.scaled else "lambda_hat"
        return Description(
            "The share of a sample's outputs that lie outside their intervals.",
            f"The closed intervals [{lower} - {margin}, {upper} + {margin}], in float64.",
        )

    def _in_units(self, risk: float) -> str:
        return f"coverage of {1 - risk:.6g}"
