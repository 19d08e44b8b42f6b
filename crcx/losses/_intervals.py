"""Intervals for regression."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np

from crcx._input.advice import Advising
from crcx._input.arrays import (
    Array,
    Data,
    Items,
    Ragged,
    Runs,
    as_items,
    flat,
    floats,
    offsets_of,
    paired,
    sample_rank,
    sample_shape,
)
from crcx._input.checks import flag
from crcx._input.spec import UNKNOWN
from crcx._solver.engine import Engine, Measured, PerClassPredictor, Thresholds
from crcx._solver.rows import Counter, Rows
from crcx._solver.traits import Counts, LossSpec, Words
from crcx.losses._base import BuiltinLoss, Parameter, choice, measure_rows, row_limits
from crcx.losses._items import fill_rows, unflatten
from crcx.losses._per_class import ByChannel, class_count
from crcx_ext import kernels

SIDES = {"both": 0, "upper": 1, "lower": -1}  # as the kernels take them


@dataclass(frozen=True, eq=False, kw_only=True)
class IntervalMiss(BuiltinLoss, name="interval_miss"):
    """The share of a sample's outputs that lie outside [lower - lambda * scale, upper + lambda * scale].

    Scores are point predictions in the labels' shape. With either flag they gain a last axis: the point,
    or with `quantiles` the lower and upper one; then with `scaled` the scale. Lambda may be negative.
    Sets have the labels' shape and a last axis of (lower, upper); one with lower > upper is empty. The size
    of a set is its mean width. `side` may be "upper" or "lower", for a bound on that side alone: the other end is
    then infinite.

    >>> from crcx.losses import IntervalMiss
    >>> IntervalMiss(scaled=True).predict([[10.0, 2.0]], 1.5)
    array([[ 7., 13.]])
    """

    quantiles: Annotated[bool, Parameter(flag, "the scores are a lower and an upper quantile")] = False
    scaled: Annotated[bool, Parameter(flag, "the last score is a scale")] = False
    side: Annotated[str, choice(SIDES, "which ends are bounded")] = "both"

    def _make_engine(self) -> Engine:
        return IntervalEngine(self)


class IntervalEngine(Engine):
    spec = LossSpec(vanishes=True)
    reads = "outputs"

    def __init__(self, loss: IntervalMiss) -> None:
        self.loss = loss
        self.flags = loss.quantiles, loss.scaled
        self.side = SIDES[loss.side]
        self.columns = ["lower", "upper"] if loss.quantiles else ["point"]
        if loss.scaled:
            self.columns.append("scale")
        self.band = len(self.columns)
        self.last_axis = (self.band,) if self.band > 1 else ()

    def _scores(self, scores: Data) -> Items:
        scores = as_items(scores, "scores")
        table = scores.values if isinstance(scores, Runs) else scores
        shapes = {table.shape[1:]} if hasattr(table, "shape") else {row.shape for row in table}
        for shape in shapes:
            if self.last_axis and shape[-1:] != self.last_axis:
                names = ", ".join(self.columns)
                raise ValueError(f"scores must have a last axis of {self.band} ({names}), but a row has shape {shape}")
        return scores

    def read(self, scores: Data, labels: Data) -> Rows:
        with Advising(self.reads, scores, labels):
            scores, labels = paired(self._scores(scores), as_items(labels, "labels"), self.last_axis)
        shape = sample_shape(labels)
        spec = LossSpec(binary=shape is not None and math.prod(shape) == 1, vanishes=True)
        inputs = UNKNOWN.of(scores)
        return Rows(
            spec,
            (scores, labels),
            lambda *parts: kernels.interval_steps(*self._outputs(*parts)),
            lambda tally, *parts: kernels.scan_intervals(*self._outputs(*parts), tally),
            census=self.census,
            inputs=inputs,
        )

    def _outputs(self, scores: Items, labels: Items) -> tuple[Array, Array, Array, bool, bool, int]:
        return floats(flat(scores)), floats(flat(labels)), offsets_of(labels), *self.flags, self.side

    def _widen(self, scores: Items, limits: Array, out: Array) -> None:
        kernels.widen_intervals(
            floats(flat(scores)), offsets_of(scores) // self.band, *self.flags, limits, out, self.side
        )

    def sets(self, scores: Any, lam: Thresholds) -> Any:
        is_pair = isinstance(scores, Ragged) and len(scores) == 2
        if is_pair and self.loss.quantiles and (scores.row_shape or (2,))[-1] != 2:
            raise ValueError("scores must have a last axis of 2. For (lower, upper), pass np.stack(scores, -1).")
        scores = self._scores(scores)
        offsets = offsets_of(scores) // self.band * 2
        ends = fill_rows(
            scores, offsets, float, lambda rows, out: self._widen(scores[rows], row_limits(lam, rows), out)
        )
        return unflatten(ends, offsets, scores, lambda shape: (*(shape[:-1] if self.last_axis else shape), 2))

    def measure(self, scores: Data, labels: Data, lam: Thresholds) -> Measured:
        return measure_rows(self.read(scores, labels), lambda chunk, *parts: self._cost(row_limits(lam, chunk), *parts))

    def _cost(self, limits: Array, scores: Items, labels: Items) -> tuple[Array, Array]:
        losses, widths = kernels.measure_intervals(*self._outputs(scores, labels), limits)
        if len(widths) == len(losses):
            return losses, widths
        offsets = offsets_of(labels)
        return losses, np.add.reduceat(widths, offsets[:-1]) / np.diff(offsets)

    def census(self, lam: float | None) -> Counter | None:
        if lam is None or self.side or not (lam < 0 or self.loss.quantiles):
            return None

        def count_empty(scores: Items, labels: Items) -> Counts:
            self._widen(scores, np.array([[lam]], float), ends := np.empty((offsets_of(labels)[-1], 2)))
            return (int(np.count_nonzero(ends[:, 0] > ends[:, 1])),)

        return count_empty

    def per_class(self, one_label_a_row: bool) -> PerClassPredictor:
        return ByOutput(self, last_axis=self.last_axis)

    def describe(self) -> Words:
        lower, upper = ("lower", "upper") if self.loss.quantiles else ("point", "point")
        margin = "lambda_hat * scale" if self.loss.scaled else "lambda_hat"
        low = "-inf" if self.side > 0 else f"{lower} - {margin}"
        high = "inf" if self.side < 0 else f"{upper} + {margin}"
        return Words(
            "The share of a sample's outputs that lie outside their intervals.",
            f"The closed intervals [{low}, {high}], in float64.",
            in_units=lambda risk: f"coverage of {1 - risk:.6g}",
            census=_empty_intervals,
        )


def _empty_intervals(counts: Counts) -> str:
    if not counts or not counts[0]:
        return ""
    return (
        f"{counts[0]:,} calibration intervals are empty, with lower > upper, from crossed quantiles or a negative "
        "margin. Each counts as a miss."
    )


@dataclass(kw_only=True)
class ByOutput(ByChannel):
    """Each output on axis 1 has its own margin."""

    last_axis: tuple[int, ...]

    def pairs(self, scores: Data, labels: Data, expected: int | None) -> tuple[int, Iterator[tuple[Items, Items]]]:
        scores, labels = paired(as_items(scores, "scores"), as_items(labels, "labels"), self.last_axis)
        if sample_rank(labels) == 0:
            raise ValueError(
                "a margin for each output needs labels of shape (n, outputs, ...). For one, use calibrate."
            )
        count = class_count(labels, expected)
        return count, ((self.channel(scores, k), self.channel(labels, k)) for k in range(count))

    def sets(self, scores: Any, lam: Thresholds) -> Any:
        is_table = type(scores) is np.ndarray and scores.shape[1:] == (len(lam), *self.last_axis)
        if is_table and not np.ndim(lam[0]):  # as one output a row, which is written in place
            with suppress(kernels.RowError):  # the general way names the row
                ends = self.engine.sets(scores.reshape(-1, *self.last_axis), np.tile(lam, len(scores)))
                return ends.reshape(len(scores), len(lam), 2)
        return super().sets(scores, lam)

    def measure(self, scores: Data, labels: Data, lam: Thresholds) -> Measured:
        measured = super().measure(scores, labels, lam)
        return measured._replace(sizes=measured.sizes / len(lam))
