"""Labels that say yes or no, and labels that name a class."""

import math
from typing import Any, NamedTuple

import numpy as np

from crcx._input.arrays import Array, Items, as_array, as_items, contiguous, flat, offsets_of, refuse_first
from crcx._input.checks import listing, real
from crcx._input.keys import Key, as_key
from crcx._input.threads import chunks
from crcx._solver.rows import NEGATIVE, POSITIVE, Trait, set_parameters
from crcx._support import folded
from crcx_ext.kernels import RowError, keyword

SCALARS = (str, int, float, np.generic)  # not None, nor pandas' NA, which has no truth value
NO_LABEL = math.nan  # equals none
SEARCH_CHUNK = 1 << 16  # items: the first positive is seldom far


class Coding(NamedTuple):
    """Which label says yes, which no, and which neither."""

    positive: Any = 1
    negative: Any = 0
    ignore: Any = None
    advice: str = ""  # for any other label


class Marks:
    def __init__(self, labels: Items, coding: Coding) -> None:
        self.labels, self.coding = labels, coding

    def __getitem__(self, index: slice | Array) -> "Marks":
        return Marks(self.labels[index], self.coding)

    def truth(self) -> Array:
        """Flat booleans."""
        values = flat(self.labels)
        positive, negative, ignore, advice = self.coding
        if values.dtype == bool and positive == 1 and negative == 0:
            return contiguous(values, bool)
        truth = _equal(values, positive)
        others = _other_than(values, negative, ignore)
        if np.count_nonzero(others) != np.count_nonzero(truth):
            advice = advice or (
                f"Labels must be binary. Name the one that counts as 1 with {keyword('positive=')}; "
                f"{keyword('ignore=')} sets one more value aside, NaN too."
            )
            problem = f"{{}} is neither {negative!r} nor the positive label, {positive!r}. {advice}"
            if negative is NO_LABEL:  # every label that is not missing was the positive one
                problem = "{} stands for no label. Give the row one, or remove it."
            refuse_first(others & ~truth, values, offsets_of(self.labels), "labels", problem)
        return truth

    def falsity(self) -> Array:
        """The same for the negatives."""
        others = ~self.truth()
        ignore = self.coding.ignore
        return others if ignore is None else others & ~is_ignored(flat(self.labels), ignore)


def _equal(values: Array, label: Any) -> Array:
    if values.dtype != object:
        return values == label
    return np.array([isinstance(value, SCALARS) and value == label for value in values.tolist()], bool)


def _missing(values: Array) -> Array:
    if values.dtype != object:
        return values != values
    return np.array([not isinstance(value, SCALARS) or value != value for value in values.tolist()], bool)


def is_ignored(values: Array, ignore: Any) -> Array:
    return _missing(values) if isinstance(ignore, float) and math.isnan(ignore) else _equal(values, ignore)


def _other_than(values: Array, label: Any, ignore: Any) -> Array:
    others = ~_equal(values, label) if values.dtype == object else values != label
    return others if ignore is None else others & ~is_ignored(values, ignore)


def _first_other(labels: Items, known: Any, ignore: Any, name: str) -> tuple[Trait, ...]:
    """The first label that is not the known one, ignored or missing, if there is any."""
    for chunk in chunks(labels, SEARCH_CHUNK):
        values = flat(labels[chunk])
        if (others := _other_than(values, known, ignore) & ~_missing(values)).any():
            item = int(others.argmax())
            row = chunk.start + int(np.searchsorted(offsets_of(labels[chunk]), item, "right")) - 1
            return (Trait(name, values.item(item), row),)
    return ()


def numbers_or_advice(labels: Any) -> Items:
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


def _unlike_a_negative(label: Any, positive: Key) -> str:
    """Why a label is more likely the positive one in another spelling, if it is. Nobody means that by 0."""
    if isinstance(label, str) and isinstance(positive, str):
        if folded(label).replace(" ", "") != folded(positive).replace(" ", ""):
            return ""
        return f"differs from the positive label, {positive!r}, only in case, spaces or Unicode form. Spell them alike."
    if isinstance(label, (int, float)) and (label == 0 or not isinstance(positive, str)):
        return ""
    return f"is not of the type of the positive label, {positive!r}. Give both as text, or both as numbers."


def find_marks(labels: Any, positive: Any = None, ignore: Any = None) -> tuple[Marks, tuple[Trait, ...]]:
    """With `positive`, the first other label is the negative. Without, that is 0, and the first other is positive."""
    if positive is not None:
        labels = as_items(labels, "labels", as_array)
        traits = _first_other(labels, positive, ignore, NEGATIVE)
        if traits and (problem := _unlike_a_negative(traits[0].value, positive)):
            raise RowError("labels", traits[0].row, f"{traits[0].value!r} {problem}")
        return Marks(labels, Coding(positive, traits[0].value if traits else NO_LABEL, ignore)), traits
    labels = numbers_or_advice(labels)
    is_boolean = isinstance(labels, np.ndarray) and labels.dtype == bool and ignore != 1
    traits = () if is_boolean else _first_other(labels, 0, ignore, POSITIVE)
    usual = 2 if ignore == 1 else 1
    return Marks(labels, Coding(traits[0].value if traits else usual, 0, ignore)), traits


def check_positive(loss: Any) -> None:
    if loss.positive is not None:
        set_parameters(loss, positive=as_key(loss.positive, "positive"))


def check_ignore(loss: Any) -> None:
    if loss.ignore is None:
        return
    if loss.positive is None or not isinstance(loss.ignore, str):
        ignore = math.nan if loss.ignore != loss.ignore else real(loss.ignore, "ignore")
        set_parameters(loss, ignore=int(ignore) if ignore.is_integer() else ignore)
    if loss.positive is None and loss.ignore == 0:
        raise ValueError("ignore cannot be 0, which marks the negatives")
    if loss.ignore == loss.positive:
        raise ValueError(f"ignore cannot be {loss.ignore!r}, which marks the positives")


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

    def positions(self, labels: Array) -> Array:
        kinds = {labels.dtype.kind, self.labels.dtype.kind}
        if self.plain and labels.dtype.kind in "iub":
            found = contiguous(labels, np.int64)
            if not len(found) or found.view(np.uint64).max() < len(self.order):
                return found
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
        refuse_first(unknown, labels, None, "labels", problem)
        return contiguous(found, np.int64)
