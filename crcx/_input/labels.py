"""Labels that say yes or no, and labels that name a class."""

import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from crcx._input.arrays import (
    Array,
    Data,
    Items,
    as_array,
    as_items,
    contiguous,
    flat,
    is_missing,
    offsets_of,
    refuse_first,
    some_of,
)
from crcx._input.checks import between, listing, real, renumbered
from crcx._input.keys import Key, as_key, ascending
from crcx._input.spec import UNKNOWN, InputSpec
from crcx._input.threads import chunks, over_chunks
from crcx._support import folded
from crcx_ext.kernels import RowError, keyword, places_among

SCALARS = (str, int, float, np.generic)  # not None, nor pandas' NA, which has no truth value
SEARCH_CHUNK = 1 << 16  # items: the first positive is seldom far
MOST_NEGATIVES = 1000  # more distinct labels than this are measurements, not names
FEW_LABELS = 256
FROM = "from"  # as the key of `positive`: all labels from a number up

Labels: TypeAlias = Key | Sequence[Key] | Set[Key] | Array | None  # one label, or several


def _one_or_several(value: Any, name: str, check: Callable[[Any, str], Key]) -> Key | tuple[Key, ...]:
    if isinstance(value, (str, bytes)) or not isinstance(value, Iterable) or getattr(value, "ndim", 1) == 0:
        return check(value, name)
    labels = [check(label, name) for label in value]
    if not labels:
        raise ValueError(f"{name} must have at least one label")
    return tuple(dict.fromkeys(ascending(labels) if isinstance(value, Set) else labels))


def checked_positive(value: Any, name: str) -> Any:
    if isinstance(value, Mapping) and list(value) == [FROM]:
        return {FROM: between(value[FROM], name, -math.inf, math.inf)}
    return _one_or_several(value, name, as_key)


def _ignorable(label: Any, name: str) -> Key:
    if isinstance(label, str):
        return str(label)
    if is_missing(label):
        return math.nan
    number = real(label, name)
    return int(label) if number.is_integer() else number


def checked_ignore(value: Any, name: str) -> Key | tuple[Key, ...]:
    return _one_or_several(value, name, _ignorable)


def listed(labels: Data) -> tuple[Any, ...]:
    return labels if isinstance(labels, tuple) else () if labels is None else (labels,)


def _missing(values: Array) -> Array:
    if values.dtype != object:
        return values != values
    return np.array([not isinstance(value, SCALARS) or value != value for value in values.tolist()], bool)


def _equal(values: Array, label: Key) -> Array:
    """NaN stands for any missing value."""
    if label != label:
        return _missing(values)
    if values.dtype != object:
        return values == label
    return np.array([isinstance(value, SCALARS) and value == label for value in values.tolist()], bool)


def among(values: Array, labels: Sequence[Key]) -> Array:
    found = _equal(values, labels[0]) if labels else np.zeros(values.shape, bool)
    for label in labels[1:]:
        found |= _equal(values, label)
    return found


def _distinct(values: Array) -> list[Any]:
    """Those that are not missing."""
    values = values[~_missing(values)]
    if values.dtype == np.uint8:  # as masks are, which would be slow to sort
        return np.flatnonzero(np.bincount(values)).tolist()
    if values.dtype == object:
        return ascending(label.item() if isinstance(label, np.generic) else label for label in set(values.tolist()))
    return np.unique(values).tolist()


class Coding(NamedTuple):
    """Which labels say yes, which no, and which neither. As a loss declares it, `read` has yet to fill it in."""

    positive: Any = None  # one label, a tuple of them, or a mapping with `FROM`
    ignore: Any = None  # one label, or a tuple
    negative: Any = None  # where there is one alone
    source: Literal["named", "found", "calibrated"] = "named"  # of the positive label
    needs_positives: bool = True  # else it may be calibrated on normal cases alone

    @property
    def takes_any_negative(self) -> bool:
        return isinstance(self.positive, (tuple, dict))

    def check(self) -> None:
        for label in listed(self.ignore):
            if isinstance(label, str) and (self.positive is None or isinstance(self.positive, dict)):
                raise TypeError(
                    f"ignore can be text only beside {keyword('positive=')}, as labels are otherwise numbers"
                )
            if self.positive is None and label == 0:
                raise ValueError("ignore cannot be 0, which marks the negatives")
            if label in listed(self.positive):
                raise ValueError(f"ignore cannot be {label!r}, which marks the positives")

    def is_ignored(self, values: Array) -> Array:
        return among(values, listed(self.ignore))

    def is_positive(self, values: Array) -> Array:
        if not isinstance(self.positive, dict):
            return among(values, listed(self.positive))
        return (values >= np.float64(self.positive[FROM])) & ~self.is_ignored(values)

    def read(self, labels: Data) -> "Marks":
        """With one `positive`, the first other label is the negative. Without, that is 0, and the first other is
        the positive.
        """
        if isinstance(self.positive, dict):
            return Marks(as_items(labels, "labels"), self)
        if self.positive is None:
            return self._beside_zero(numbers_or_advice(labels))
        labels = as_items(labels, "labels", as_array)
        if self.takes_any_negative:
            found = self._all_counted(labels)
            positives = tuple(label for label in found if label in self.positive)
            negatives = tuple(label for label in found if label not in self.positive)
            return Marks(labels, self, InputSpec(negatives=negatives, positives=positives, any_negative=True))
        negative, row = self._first_other(labels, self.positive)
        if negative is None:
            return Marks(labels, self)
        if problem := _unlike_a_negative(negative, self.positive):
            raise RowError("labels", row, problem)
        return Marks(labels, self._replace(negative=negative), InputSpec(negatives=(negative,), label_row=row))

    def _beside_zero(self, labels: Items) -> "Marks":
        usual = next(label for label in itertools.count(1) if label not in listed(self.ignore))
        is_boolean = isinstance(labels, np.ndarray) and labels.dtype == bool
        positive, row = (None, 0) if is_boolean else self._first_other(labels, 0)
        coding = Coding(usual if positive is None else positive, self.ignore, 0, "found")
        if positive is None or isinstance(positive, bool):
            return Marks(labels, coding)
        return Marks(labels, coding, InputSpec(positive=float(positive), label_row=row))

    def _first_other(self, labels: Items, known: Key) -> tuple[Any, int]:
        """The first label that is not the known one, ignored or missing, and its row; or None."""
        for chunk in chunks(labels, SEARCH_CHUNK):
            values = flat(labels[chunk])
            if (others := ~among(values, (known, math.nan, *listed(self.ignore)))).any():
                item = int(others.argmax())
                row = chunk.start + int(np.searchsorted(offsets_of(labels[chunk]), item, "right")) - 1
                label = values.item(item)
                return label.item() if isinstance(label, np.generic) else label, row
        return None, 0

    def _all_counted(self, labels: Items) -> list[Key]:
        def counted_in(chunk: slice) -> list[Key]:
            values = flat(labels[chunk])
            counted = [label for label in _distinct(values) if label not in listed(self.ignore)]
            others = [label for label in counted if label not in self.positive]
            if len(others) > MOST_NEGATIVES:
                raise ValueError(
                    f"labels have over {MOST_NEGATIVES:,} values. Compare them yourself, and pass booleans."
                )
            for label, positive in itertools.product(others, self.positive):
                if isinstance(label, bytes) or _spelling(label) == _spelling(positive):
                    problem = _unlike_a_negative(label, positive).replace(repr(label), "{}", 1)
                    refuse_first(_equal(values, label), values, offsets_of(labels[chunk]), "labels", problem)
            return counted

        return ascending({label for some in over_chunks(counted_in, chunks(labels)) for label in some})

    def refuse_absent(self, seen: Iterable[InputSpec]) -> None:
        """For all the rows of a calibration. The rows of a positive label that is misspelled would be negative."""
        found = {label for own in seen for label in own.positives}
        if not isinstance(self.positive, tuple) or not (found or self.needs_positives):
            return
        if absent := [label for label in self.positive if isinstance(label, str) and label not in found]:
            raise ValueError(
                f"no row has the positive label {listing(absent)}. Check its spelling in {keyword('positive=')}, as "
                "every other label counts as negative. If that class is truly absent, pass booleans as the labels."
            )

    def describe(self, seen: InputSpec) -> str:
        """For a report, unless the labels are plain 0 and 1."""
        parts = []
        if isinstance(self.positive, dict):
            parts = [f"Positive: {self.positive[FROM]:g} and above.", "Negative: those below."]
        elif self.positive is not None:
            parts = [f"Positive: {listing(listed(self.positive))}."]
            parts += [f"Negative: {listing(seen.negatives)}."] if seen.negatives else []
        elif seen.positive not in (None, 1):
            parts = [f"Positive: {seen.positive:g}.", "Negative: 0."]
        if self.ignore is not None:
            parts.append(f"Set aside: {listing(listed(self.ignore))}.")
        return " ".join(parts)


def _spelling(label: Key) -> str:
    return folded(label).replace(" ", "")


def _unlike_a_negative(label: Any, positive: Key) -> str:
    """Why a label is more likely the positive one in another spelling, if it is. Nobody means that by 0."""
    if isinstance(label, str) and isinstance(positive, str):
        if _spelling(label) != _spelling(positive):
            return ""
        return f"{label!r} differs from the positive label, {positive!r}, only in case, spaces or Unicode form."
    if isinstance(label, (int, float)) and not isinstance(positive, str):
        return ""
    if label == 0 and _spelling(positive) not in ("0", "false"):
        return ""
    return f"{label!r} is not of the type of the positive label, {positive!r}. Give both as text, or both as numbers."


def numbers_or_advice(labels: Data) -> Items:
    try:
        return as_items(labels, "labels")
    except (TypeError, ValueError) as error:
        values = flat(as_items(labels, "labels", as_array))
        if words := [value for value in values[:SEARCH_CHUNK].tolist() if isinstance(value, str)]:
            kind = TypeError if isinstance(error, TypeError) else ValueError
            raise kind(
                f"labels hold text such as {words[0]!r}. Name the one that counts as 1 with {keyword('positive=')}."
            ) from None
        raise


class Marks:
    """Yes-or-no labels with their coding, and what was `seen` of them for a result to remember."""

    def __init__(self, labels: Items, coding: Coding, seen: InputSpec = UNKNOWN) -> None:
        self.labels, self.coding, self.seen = labels, coding, seen

    def __getitem__(self, index: slice | Array) -> "Marks":
        return Marks(some_of(self.labels, index), self.coding)

    def truth(self) -> Array:
        """Flat booleans."""
        values, coding = flat(self.labels), self.coding
        if values.dtype == bool and coding.positive == 1 and coding.negative == 0:
            return contiguous(values, bool)
        truth = coding.is_positive(values)
        if coding.takes_any_negative:
            negatives = ~truth & ~_missing(values)
            known = negatives if coding.ignore is None else negatives | coding.is_ignored(values)
        else:
            known = among(values, (*listed(coding.negative), *listed(coding.ignore)))
        if np.count_nonzero(known) + np.count_nonzero(truth) != len(values):
            self._refuse(values, ~known & ~truth)
        return truth

    def ignored(self) -> Array:
        return self.coding.is_ignored(flat(self.labels))

    def falsity(self) -> Array:
        """Flat booleans for the negatives."""
        others = ~self.truth()
        return others if self.coding.ignore is None else others & ~self.ignored()

    def _refuse(self, values: Array, unknown: Array) -> None:
        coding = self.coding
        problem = f"{{}} is neither {coding.negative!r} nor the positive label, {coding.positive!r}."
        if is_missing(values.item(int(unknown.argmax()))):
            problem = f"{{}} stands for no label. Give the row one, or calibrate with {keyword('ignore=nan')}."
        elif coding.source == "calibrated":
            problem += " Those two were calibrated on."
        else:
            if coding.source == "found":
                problem = "{} does not fit labels of 0 and one other number."
            problem += (
                f" The labels here are {listing(_distinct(values))}. Set any aside with {keyword('ignore=')}, and "
                f"name each that counts as 1 with {keyword('positive=')}."
            )
        refuse_first(unknown, values, offsets_of(self.labels), "labels", problem)


class Layout:
    """The classes by position: from low to high for an ordinal loss, else in column order."""

    def __init__(self, classes: tuple[Key, ...], order: tuple[Key, ...], weights: tuple[float, ...] | None) -> None:
        column_of = {label: column for column, label in enumerate(classes)}
        self.classes, self.order = classes, order
        self.position_of = {label: position for position, label in enumerate(order)}
        self.columns = np.array([column_of[label] for label in order], np.int64)
        self.labels = np.array(order, object if len(set(map(type, order))) > 1 else None)
        self.weights = np.ones(len(order)) if weights is None else np.array(weights)[self.columns] / max(weights)
        self.binary = bool(np.isin(self.weights, (0, 1)).all())
        self.plain = order == tuple(range(len(order)))

    def positions(self, labels: Array, ignored: Array | None = None) -> Array:
        """Rows that are `ignored` get the first."""
        if ignored is not None and ignored.any():
            counted = np.flatnonzero(~ignored)
            found = np.zeros(len(labels), np.int64)
            with renumbered(counted):
                found[counted] = self.positions(labels[counted])
            return found
        kinds = {labels.dtype.kind, self.labels.dtype.kind}
        if self.plain and labels.dtype.kind in "iub":
            found = contiguous(labels, np.int64)
            if not len(found) or found.view(np.uint64).max() < len(self.order):
                return found
        if len(labels) > FEW_LABELS and (places := self._by_bytes(labels)) is not None:
            return places
        if kinds == {"U"} or kinds <= set("iubf"):
            ascending = np.argsort(self.labels)
            found = ascending.take(np.searchsorted(self.labels[ascending], labels), mode="clip")
            unknown = self.labels[found] != labels
        else:
            found = np.array([self.position_of.get(label, -1) for label in labels.tolist()], np.int64)
            unknown = found < 0
        problem = (
            f"{{}} is not among the classes {listing(self.classes)}. List the columns' labels with "
            f"{keyword('classes=')}."
        )
        if unknown.any() and self._lies_between(labels.item(int(unknown.argmax()))):
            problem = (
                f"{{}} lies between the classes {listing(self.classes)}, but a label must be one class. For a mean of "
                "raters, take one rating or their median; or predict the mean itself, with the loss interval_miss."
            ) + (f" If it is a class, list them with {keyword('classes=')}." if self.plain and unknown.all() else "")
        refuse_first(unknown, labels, None, "labels", problem)
        return contiguous(found, np.int64)

    def _by_bytes(self, labels: Array) -> Array | None:
        """Quicker than a search, where every class can be held in the labels' type and every label is known."""
        kinds = {labels.dtype.kind, self.labels.dtype.kind}
        if labels.itemsize % 4 or not (kinds == {"U"} or kinds <= set("iuf")):
            return None
        with np.errstate(all="ignore"):
            names = self.labels.astype(labels.dtype)
        return places_among(names, contiguous(labels, labels.dtype)) if names.tolist() == self.labels.tolist() else None

    def _lies_between(self, label: object) -> bool:
        is_fraction = isinstance(label, float) and not label.is_integer()
        return is_fraction and self.labels.dtype.kind in "iuf" and self.labels.min() < label < self.labels.max()


def declared_coding(positive: Labels, ignore: Labels) -> Coding:
    coding = Coding(
        None if positive is None else checked_positive(positive, "positive"),
        None if ignore is None else checked_ignore(ignore, "ignore"),
    )
    coding.check()
    return coding
