"""Miscoverage on label maps: the false negative rate of each pixel's true class."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from crcx._input import device
from crcx._input.advice import Advising
from crcx._input.arrays import (
    Array,
    Data,
    Items,
    as_array,
    as_items,
    check_lengths,
    flat,
    floats,
    item_type,
    mapped,
    offsets_of,
    refuse_nan,
    sample_shape,
)
from crcx._input.checks import listing
from crcx._input.containers import is_dask
from crcx._input.keys import Key
from crcx._input.labels import Coding, Layout, among, listed
from crcx._input.spec import UNKNOWN
from crcx._solver.engine import Measured, PerClassPredictor, Thresholds, Wrapper, engine_of
from crcx._solver.rows import Rows
from crcx._solver.traits import Words
from crcx.losses._base import measure_rows, row_limits, standard_errors_above
from crcx.losses._items import ItemEngine
from crcx.losses._per_class import ByChannel, class_count, without_channel_axis
from crcx.losses._recall import FalseNegativeRate, MissedShare
from crcx_ext import kernels

SHARE = MissedShare("labelled pixels", cap=None)
SAMPLED_PIXELS = 256


def is_one_class(first_shape: tuple[int, ...], labels: Data) -> bool:
    """Whether they are booleans in the shape of the scores, whose first row has this one."""
    rows: Any = labels if is_dask(labels) else as_items(labels, "labels", as_array)
    shape = rows.shape[1:] if hasattr(rows, "shape") else next((row.shape for row in rows), ())
    return tuple(shape) == first_shape and (rows.dtype if is_dask(rows) else item_type(rows)).kind == "b"


class MapEngine(Wrapper):
    """Labels that are booleans in the scores' shape are those of one class alone."""

    inner: ItemEngine

    def __init__(self, loss: Any, lay_out: Callable[[int], Layout]) -> None:
        super().__init__(loss, engine_of(FalseNegativeRate()))
        self.lay_out, self.classes = lay_out, loss.classes
        self.coding = Coding(ignore=loss.ignore)

    def describe(self) -> Words:
        return Words(
            "The share of a sample's labelled pixels whose true class is not in their set; per class, of that class's "
            "pixels. Samples with none are skipped.",
            "At each pixel, the classes with score >= lambda_hat, and never one scored -inf.",
            classes=f"On axis 1: {listing(self.classes)}" if self.classes else "",
            in_units=lambda risk: f"coverage of {1 - risk:.6g}",
        )

    def paired(self, scores: Data, labels: Data) -> tuple[Items, Items, Layout]:
        scores, labels = as_items(scores, "scores"), as_items(labels, "labels", as_array)
        layout = self.lay_out(class_count(scores, None))
        with Advising("classes", scores, labels):
            check_lengths(len(scores), labels, "labels")
        labels = without_channel_axis(labels, scores)
        ours, theirs = (sample_shape(own) for own in (scores, labels))
        shapes = (
            [(ours, theirs)] if ours and theirs else ((a.shape, b.shape) for a, b in zip(scores, labels, strict=True))
        )
        for row, (ours, theirs) in enumerate(shapes):
            if ours[1:] != theirs or not theirs:
                problem = (
                    f"its shape is {theirs}, but scores of shape {ours} need a map of classes, of shape {ours[1:]}."
                )
                raise kernels.RowError("labels", row, problem)
        return scores, device.beside(labels, scores), layout

    def positions(self, layout: Layout, labels: Items) -> tuple[Array, Array]:
        """Of each pixel's true class, flat; and whether it has one."""
        assert self.coding is not None
        values = flat(labels)
        labelled = ~self.coding.is_ignored(values)
        try:
            if layout.plain and values.dtype.kind in "fiu":  # quicker than setting pixels aside
                return layout.positions(values if labelled.all() else np.where(labelled, values, 0)), labelled
            return layout.positions(values, ~labelled), labelled
        except kernels.RowError as error:
            error.row = int(np.searchsorted(offsets_of(labels), error.row, "right")) - 1
            error.problem += f" For pixels without a label, pass {kernels.keyword('ignore=')}."
            raise

    def _things(self, layout: Layout, scores: Items, labels: Items) -> tuple[Array, Array, Array]:
        positions, labelled = self.positions(layout, labels)
        values, offsets = floats(flat(scores)), offsets_of(labels)
        refuse_nan(values, offsets_of(scores))
        return kernels.true_class_scores(values, positions, offsets, len(layout.order)), labelled, offsets

    def _on_device(self, layout: Layout, scores: Items, labels: Items) -> tuple[Items, Items] | None:
        """Each pixel's true class's score, and whether it has one."""
        if device.scores_of(scores) is None or (tensor := device.tensor_of(labels)) is None:
            return None
        with suppress(kernels.RowError):
            values = device.distinct(tensor)
            positions, labelled = self.positions(layout, values)
            places = device.looked_up(tensor, values, positions)
            true = device.changed(scores, lambda own: own.gather(1, places[:, None])[:, 0])
            return true, device.changed(labels, lambda own: ~device.among(own, values[~labelled]))  # type: ignore[return-value]
        return None

    def _is_one_class(self, scores: Data, labels: Data) -> bool:
        scores = as_items(scores, "scores")
        shape = sample_shape(scores)
        return is_one_class(scores[0].shape if shape is None else shape, labels)

    def read(self, scores: Data, labels: Data) -> Rows:
        if self._is_one_class(scores, labels):
            rows = self.inner.read(scores, labels)
            return rows._replace(inputs=rows.inputs._replace(channels=1))
        scores, labels, layout = self.paired(scores, labels)
        if there := self._on_device(layout, scores, labels):
            rows = self.inner.read(*there)
        else:
            rows = Rows(
                self.inner.spec,
                (scores, labels),
                lambda scores, labels, *window: SHARE.steps(*self._things(layout, scores, labels), *window),
                fused=lambda tally, *parts: SHARE.scan(*self._things(layout, *parts), tally),
                gather=lambda *parts: kernels.gather_positives(*self._things(layout, *parts)),
                takes_window=True,
            )
        inputs = UNKNOWN.of(scores)._replace(channels=len(layout.order))
        return rows._replace(inputs=inputs, ranking=lambda: self._ranking(layout, scores, labels))

    def _ranking(self, layout: Layout, scores: Items, labels: Items) -> float:
        """On some pixels of some samples."""
        rows = range(0, len(scores), 1 + len(scores) // 8)
        table, truth = [], []
        for own, marks in ((device.row_of(scores, row), device.row_of(labels, row)) for row in rows):
            some = slice(None, None, 1 + len(marks.reshape(-1)) * len(rows) // SAMPLED_PIXELS)
            positions, labelled = self.positions(layout, as_array(marks.reshape(-1)[some], "labels"))
            table.append(floats(as_array(own.reshape(len(own), -1)[:, some], "scores").T[labelled]))
            truth.append(positions[labelled, None] == layout.columns)
        return standard_errors_above(np.concatenate(table), np.concatenate(truth))

    def measure(self, scores: Data, labels: Data, lam: Thresholds) -> Measured:
        if self._is_one_class(scores, labels):
            measured = self.inner.measure(scores, labels, lam)
            return measured._replace(inputs=measured.inputs._replace(channels=1))
        scores, labels, layout = self.paired(scores, labels)
        if there := self._on_device(layout, scores, labels):
            kept = device.row_counts(device.at_least(device.tensor_of(scores), row_limits(lam, slice(None))[:, 0]))
            sizes = kept / np.diff(offsets_of(labels))
            return self.inner.measure(*there, lam)._replace(sizes=sizes, inputs=UNKNOWN.of(scores))

        def measure_chunk(chunk: slice, scores: Items, labels: Items) -> tuple[Array, ...]:
            true, labelled, offsets = self._things(layout, scores, labels)
            kernels.keep(true, offsets, row_limits(lam, chunk), covered := np.empty(len(true), bool))
            _, pixels, found = kernels.overlaps(covered, labelled, offsets)
            kept = self.inner.kept(scores, row_limits(lam, chunk))
            sizes = kernels.overlaps(kept, kept, offsets_of(scores))[0] / np.maximum(np.diff(offsets), 1)
            return SHARE.cost(pixels - found, pixels, sizes)

        return measure_rows(self.read(scores, labels), measure_chunk)

    def per_class(self, one_label_a_row: bool) -> PerClassPredictor:
        return ByMapClass(self, maps=self)


@dataclass(kw_only=True)
class ByMapClass(ByChannel):
    maps: MapEngine

    def _classes(self, count: int) -> Sequence[Key]:
        return self.maps.classes or range(count)

    def can_have(self, classes: list[Any], shape: tuple[int, ...] | None) -> bool:
        return classes == list(self._classes(len(classes)))

    def pairs(self, scores: Data, labels: Data, expected: int | None) -> tuple[int, Iterator[tuple[Items, Items]]]:
        scores, labels, layout = self.maps.paired(scores, labels)
        count = class_count(scores, expected)
        device.check_labels(labels, lambda some: len(self.maps.positions(layout, some)))
        return count, ((self.channel(scores, k), self._pixels_of(labels, key)) for k, key in enumerate(layout.classes))

    def _pixels_of(self, labels: Items, key: Key) -> Items:
        if key in listed(self.maps.loss.ignore):  # a void class, of which no pixel counts
            return device.changed(labels, lambda own: device.among(own, [])) or mapped(
                labels, lambda own: np.zeros(own.shape, bool)
            )
        return device.changed(labels, lambda own: device.equal(own, key)) or mapped(
            labels, lambda own: among(own.reshape(-1), [key]).reshape(own.shape)
        )

    def measure(self, scores: Data, labels: Data, lam: Thresholds) -> Measured:
        measured = super().measure(scores, labels, lam)
        pixels = np.diff(offsets_of(as_items(scores, "scores"))) / len(lam)
        return measured._replace(
            inputs=measured.inputs._replace(channels=None), sizes=measured.sizes / np.maximum(pixels, 1)
        )
