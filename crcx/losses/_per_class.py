"""The ways to give each class on axis 1 a threshold of its own."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import or_
from typing import Any

import numpy as np

from crcx._input import device
from crcx._input.advice import Advising
from crcx._input.arrays import (
    Array,
    Data,
    Items,
    LazyRows,
    Ragged,
    Runs,
    as_array,
    as_column,
    as_items,
    check_lengths,
    contiguous,
    flat,
    mapped,
    offsets_of,
    paired,
    refuse_first,
    refuse_long_table,
    row_count,
    sample_rank,
    sample_shape,
    take_rows,
)
from crcx._input.checks import listing, renumbered
from crcx._input.keys import Key, members
from crcx._input.labels import Coding, Layout, listed
from crcx._input.spec import InputSpec
from crcx._input.threads import chunks, over_chunks
from crcx._solver.engine import ClassRows, Engine, Measured, PerClassPredictor, Thresholds
from crcx._solver.rows import Rows
from crcx_ext.kernels import RowError, keyword

CHECKED_THRESHOLDS = 8


def _each_threshold(method: Callable[..., Any], lams: Array, *inputs: Any) -> list[tuple[Array, Any]]:
    distinct, codes = np.unique(lams, return_inverse=True)
    done, errors = [], []
    for lam, rows in zip(distinct, members(codes, len(distinct)), strict=True):
        try:
            with renumbered(rows):
                done.append((rows, method(*(take_rows(part, rows) for part in inputs), lam)))
        except RowError as error:
            errors.append(error)
    if errors:
        raise min(errors, key=lambda error: error.row)
    return done


def _in_row_order(done: list[tuple[Array, Any]]) -> Any:
    order = np.argsort(np.concatenate([rows for rows, _ in done]))
    parts = [as_array(part, "sets") if hasattr(part, "shape") else part for _, part in done]
    if any(
        not isinstance(part, (list, np.ndarray, Runs)) or len(part) != len(rows)
        for (rows, _), part in zip(done, parts, strict=True)
    ):
        raise TypeError("where rows have their own thresholds, predict must give an array or a list with one set a row")
    if all(isinstance(part, np.ndarray) and part.shape[1:] == parts[0].shape[1:] for part in parts):
        return np.concatenate(parts)[order]
    together = [row for part in parts for row in part]
    return [together[index] for index in order]


def predict_each(predict: Callable[..., Any], lams: Array, scores: Data) -> Any:
    return _in_row_order(_each_threshold(predict, lams, scores)) if len(lams) else predict(scores, 0.0)


def measure_each(measure: Callable[..., Any], lam: Thresholds, scores: Data, labels: Data) -> Measured:
    """What a user's `measure` gives, checked."""
    if not np.ndim(lam):
        losses, sizes = measure(scores, labels, lam)
    elif not len(lam) or row_count(labels) != len(lam):
        raise ValueError(f"there must be rows to evaluate, and labels for each: not {row_count(labels)} for {len(lam)}")
    else:
        done = _each_threshold(measure, lam, scores, labels)
        losses = _in_row_order([(rows, np.asarray(own)) for rows, (own, _) in done])
        sizes = _in_row_order([(rows, np.asarray(own)) for rows, (_, own) in done])
    losses, sizes = contiguous(losses, np.float64), contiguous(sizes, np.float64)
    if losses.ndim != 1 or losses.shape != sizes.shape:
        raise ValueError(f"measure must give one loss and one size a row, not shapes {losses.shape} and {sizes.shape}")
    return Measured(losses, sizes)


@dataclass
class ByTrueClass(PerClassPredictor):
    """The rows of each true class calibrate it. For an engine that takes a threshold for each column itself."""

    engine: Engine
    widening: str = ""
    bands: Sequence[tuple[Key, ...]] = ()

    def among(self, classes: Sequence[Any]) -> "ByTrueClass":
        return replace(self, bands=classes) if classes and all(isinstance(key, tuple) for key in classes) else self

    def _classes(self, count: int) -> tuple[Key, ...]:
        return tuple(self.engine.classes or range(count))

    def _band_of_each(self, count: int) -> Array:
        classes, listed = self._classes(count), [key for band in self.bands for key in band]
        place = {key: place for place, band in enumerate(self.bands) for key in band}
        if len(listed) != count or place.keys() != set(classes):
            raise ValueError(
                f"each of the classes {listing(classes)} must be in exactly one band, but they hold {listing(listed)}"
            )
        return np.array([place[key] for key in classes])

    def _places(self, columns: Array, count: int) -> Array:
        """Among the thresholds, from the `true_columns`."""
        return np.append(self._band_of_each(count), -1)[columns] if self.bands else columns

    def by_column(self, lam: Thresholds) -> Thresholds:
        return [lam[place] for place in self._band_of_each(sum(map(len, self.bands)))] if self.bands else lam

    def true_columns(self, labels: Data, rows: int, count: int) -> Array:
        """-1 for a label that is set aside."""
        column, coding = as_column(labels, "labels", rows), self.engine.coding
        ignored = coding and coding.is_ignored(column)
        codes = Layout(self._classes(count), self._classes(count), None).positions(column, ignored)
        return codes if ignored is None else np.where(ignored, -1, codes)

    def can_have(self, classes: list[Any], shape: tuple[int, ...] | None) -> bool:
        if self.bands:
            return bool(len(self._band_of_each(self._count(shape, sum(map(len, self.bands))))))
        return tuple(classes) == self._classes(self._count(shape, len(classes)))

    def _count(self, shape: tuple[int, ...] | None, otherwise: int) -> int:
        return len(getattr(self.engine.loss, "order", None) or ()) or (shape or (otherwise,))[0]

    def _split(self, rows: Rows, labels: Data, count: int) -> tuple[Sequence[Any], Iterator[ClassRows]]:
        codes = self._places(self.true_columns(labels, rows.size, count), count)
        keys = self.bands or self._classes(count)
        # A row that is set aside counts for no class, whatever its code.
        return keys, iter([ClassRows(keys, rows, codes.clip(0) if self.engine.coding else codes)])

    def split(self, scores: Data, labels: Data) -> tuple[Sequence[Key], Iterator[ClassRows]]:
        rows = self.engine.read(scores, labels)
        return self._split(rows, labels, self._count(rows.inputs.shape, 0))

    def sets(self, scores: Data, lam: Thresholds) -> Any:
        return self.engine.sets(scores, self.by_column(lam))

    def mask(self, scores: Data, lam: Thresholds) -> Any:
        return self.engine.mask(scores, self.by_column(lam))

    def measure(self, scores: Data, labels: Data, lam: Thresholds) -> Measured:
        measured = self.engine.measure(scores, labels, lam := self.by_column(lam))
        return measured._replace(
            classes=self._places(self.true_columns(labels, len(measured.losses), len(lam)), len(lam))
        )


class ByMembership(ByTrueClass):
    """For a user's loss that depends only on whether the true class is in the set. Sets are booleans."""

    def can_have(self, classes: list[Any], shape: tuple[int, ...] | None) -> bool:
        return super().can_have(classes, None)  # its sets need not have the scores' columns

    def split(self, scores: Data, labels: Data) -> tuple[Sequence[Any], Iterator[ClassRows]]:
        rows = self.engine.read(scores, labels)
        steps = rows.steps()
        ends = rows.spec.ends
        points = np.sort(np.append(steps.parts().points, ends[0]))
        for t in points[:: max(1, len(points) // CHECKED_THRESHOLDS)]:
            mask = as_array(self.engine.mask(scores, rows.spec.mirror(t)), "sets")
            codes = self.true_columns(labels, rows.size, mask.shape[1])
            covered = mask[np.arange(rows.size), codes]
            least = steps.at(ends[1])
            # Only then does class k's loss stay what it is when the other classes get other thresholds.
            wrong = np.abs(steps.at(t) - np.where(covered, least, steps.parts().firsts)) > 0
            problem = "per class, your own loss must depend only on whether the true class is in the set."
            refuse_first(wrong, codes, None, "losses", problem)
        return self._split(rows, labels, mask.shape[1])

    def sets(self, scores: Data, lam: Thresholds) -> Any:
        lam = self.by_column(lam)
        return np.stack([as_array(self.engine.mask(scores, own), "sets")[:, k] for k, own in enumerate(lam)], 1)

    mask = sets

    def measure(self, scores: Data, labels: Data, lam: Thresholds) -> Measured:
        sets = self.sets(scores, lam)
        codes = self.true_columns(labels, *sets.shape)
        own = np.broadcast_to(np.transpose(self.by_column(lam)), sets.shape)[np.arange(len(sets)), codes]
        measured = self.engine.measure(scores, labels, own)
        return Measured(
            measured.losses, np.count_nonzero(sets, 1).astype(float), classes=self._places(codes, sets.shape[1])
        )


@dataclass
class ByChannel(PerClassPredictor):
    """Each class is a problem of its own. Labels have the scores' shape, or are a map of classes without axis 1."""

    apart = True
    engine: Engine
    keeps_axis: bool = False  # a user's loss gets each class on an axis of length 1, and labels of any values

    def _classes(self, count: int) -> Sequence[Key]:
        return range(count)

    def channel(self, items: Items, index: int) -> Items:
        place = slice(index, index + 1) if self.keeps_axis else index
        if isinstance(items, LazyRows) and not self.keeps_axis:
            return device.changed(items, lambda rows: rows[:, place]) or items.mapped(lambda rows: rows[:, place])
        return items[:, place] if isinstance(items, np.ndarray) else self._rows([row[place, ...] for row in items])

    def _rows(self, rows: list[Array]) -> Any:
        return rows if self.keeps_axis else Ragged(rows)

    def _of_class(self, labels: Items, index: int) -> Items:
        coding = self.engine.coding or Coding()
        yes = np.uint8(next(label for label in range(1, 256) if label not in listed(coding.ignore)))

        def marks(values: Array, axis: int) -> Array:
            truth = np.asarray(values == index)
            if coding.ignore is not None:
                truth = np.where(coding.is_ignored(values), values, np.where(truth, yes, np.uint8(0)))
            return np.expand_dims(truth, axis) if self.keeps_axis else truth

        def marks_on_device(values: device.Tensor) -> device.Tensor:
            truth = device.equal(values, index)
            if coding.ignore is None:
                return truth
            ignored = reduce(
                or_, (values.isnan() if own != own else device.equal(values, own) for own in listed(coding.ignore))
            )
            return values.where(ignored, truth.to(values.dtype) * int(yes))

        if isinstance(labels, LazyRows) and not self.keeps_axis:
            return device.changed(labels, marks_on_device) or labels.mapped(lambda rows: marks(rows, 1))
        return marks(labels, 1) if isinstance(labels, np.ndarray) else self._rows([marks(row, 0) for row in labels])

    def _check_map(self, labels: Items, count: int) -> None:
        values = flat(labels)
        known = np.isin(values, np.arange(count))
        known |= (self.engine.coding or Coding()).is_ignored(values)
        problem = f"{{}} is not a class from 0 to {count - 1}. Set other labels aside with {keyword('ignore=')}."
        refuse_first(~known, values, offsets_of(labels), "labels", problem)

    def pairs(self, scores: Data, labels: Data, expected: int | None) -> tuple[int, Iterator[tuple[Items, Items]]]:
        """How many classes, and each one's scores and labels."""
        scores = device.brought_if_small(as_items(scores, "scores"))
        labels = device.brought_if_small(as_items(labels, "labels", as_array))
        with Advising(self.engine.reads, scores, labels):
            count = class_count(scores, expected)
            check_lengths(len(scores), labels, "labels")
        labels = device.beside(without_channel_axis(labels, scores) if count > 1 else labels, scores)
        if len(scores) and (sample_rank(labels) or 0) < (sample_rank(scores) or 0):
            if self.engine.coding and self.engine.coding.positive is not None:
                raise ValueError(
                    f"{keyword('positive=')} is for yes-or-no labels in the scores' shape, not for a map of classes"
                )
            labels = as_items(labels, "labels")
            device.check_labels(labels, partial(self._check_map, count=count))
            return count, ((self.channel(scores, k), self._of_class(labels, k)) for k in range(count))
        paired(scores, labels)
        coding = self.engine.coding  # all classes must agree on what a positive looks like
        if coding and not device.passes(labels, lambda values: coding.read(values).truth()):
            marks = coding.read(labels)
            over_chunks(lambda chunk: marks[chunk].truth().size, chunks(labels))
        return count, ((self.channel(scores, k), self.channel(labels, k)) for k in range(count))

    def split(self, scores: Data, labels: Data) -> tuple[Sequence[Any], Iterator[ClassRows]]:
        count, pairs = self.pairs(scores, labels, None)
        classes = self._classes(count)
        return classes, (ClassRows([key], self.engine.read(*pair)) for key, pair in zip(classes, pairs, strict=True))

    def sets(self, scores: Data, lam: Thresholds) -> Any:
        scores = device.brought_if_small(as_items(scores, "scores"))
        join = np.concatenate if self.keeps_axis else np.stack
        class_count(scores, len(lam))
        try:
            sets = [self.engine.sets(self.channel(scores, k), own) for k, own in enumerate(lam)]
        except RowError:
            self.engine.sets(scores, 0.0)  # names the first bad row of any class
            raise
        return [join(row) for row in zip(*sets, strict=True)] if isinstance(sets[0], list) else join(sets, 1)

    def measure(self, scores: Data, labels: Data, lam: Thresholds) -> Measured:
        _, pairs = self.pairs(scores, labels, len(lam))
        parts = [self.engine.measure(*pair, own) for pair, own in zip(pairs, lam, strict=True)]
        losses = np.array([part.losses for part in parts], float)
        sizes = np.array([part.sizes for part in parts])
        pooled = parts[0].weights is not None
        weights = np.array([part.weights for part in parts]) if pooled else np.where(np.isnan(losses), np.nan, 1)
        counts = ~np.isnan(weights).all(0)
        totals = np.nansum(weights, 0)
        means = np.where(counts, np.nansum(losses * weights, 0) / np.where(totals, totals, 1), np.nan)
        inputs = reduce(InputSpec.joined, (part.inputs for part in parts))
        whole = Measured(
            means, sizes.sum(0), channels=dict(zip(self._classes(len(lam)), parts, strict=True)), inputs=inputs
        )
        return whole._replace(weights=np.where(counts, totals / len(parts), np.nan)) if pooled else whole


def without_channel_axis(labels: Items, scores: Items) -> Items:
    """Maps of classes may have an axis of length 1 where the scores have their classes."""
    if (
        sample_rank(labels) != sample_rank(scores)
        or not len(labels)
        or (sample_shape(labels) or labels[0].shape)[:1] != (1,)
    ):
        return labels
    if not hasattr(labels, "shape"):
        return Ragged([row[0] if len(row) == 1 else row for row in labels])
    return (
        labels[:, 0]
        if isinstance(labels, np.ndarray)
        else device.changed(labels, lambda own: own[:, 0]) or mapped(labels, lambda own: own[:, 0])
    )


def class_count(scores: Items, expected: int | None) -> int:
    refuse_long_table(scores)
    counts = {scores.shape[1:2]} if hasattr(scores, "shape") else {row.shape[:1] for row in scores}
    if len(counts) != 1 or (shape := counts.pop()) in ((), (0,)) or expected not in (None, shape[0]):
        classes = "the same classes" if expected is None else f"the {expected} calibrated classes"
        raise ValueError(f"scores must have shape (n, classes, ...), with {classes} on axis 1 of every row")
    return shape[0]
