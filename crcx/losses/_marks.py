"""Labels that say yes or no."""

import math
from typing import Any

import numpy as np

from crcx._core.arrays import Array, Items, contiguous, flat, offsets_of, refuse_first
from crcx._core.rows import POSITIVE, Trait
from crcx._core.threads import chunks

SEARCH_CHUNK = 1 << 16  # items: the first positive is seldom far


class Marks:
    """Labels that are booleans, or 0 and one other value once `ignore` is set aside."""

    def __init__(self, labels: Items, positive: Any, ignore: float | None = None) -> None:
        self.labels, self.positive, self.ignore = labels, positive, ignore

    def __getitem__(self, index: slice | Array) -> "Marks":
        return Marks(self.labels[index], self.positive, self.ignore)

    def truth(self) -> Array:
        """Flat booleans."""
        values = flat(self.labels)
        if values.dtype == bool and self.positive == 1:
            return contiguous(values, bool)
        truth, marked = values == self.positive, marked_items(values, self.ignore)
        if np.count_nonzero(marked) != np.count_nonzero(truth):
            problem = f"{{}} is neither 0 nor the positive label, {self.positive!r}. Labels must be binary; "
            problem += "FalseNegativeRate(ignore=...) sets one more value aside, NaN too."
            refuse_first(marked & ~truth, values, offsets_of(self.labels), "labels", problem)
        return truth


def is_ignored(values: Array, ignore: float) -> Array:
    return values != values if math.isnan(ignore) else values == ignore


def marked_items(values: Array, ignore: float | None) -> Array:
    return values != 0 if ignore is None else (values != 0) & ~is_ignored(values, ignore)


def find_marks(labels: Items, ignore: float | None = None) -> tuple[Marks, tuple[Trait, ...]]:
    """The first label that is neither 0, ignored nor NaN says what a positive looks like."""
    if not (isinstance(labels, np.ndarray) and labels.dtype == bool and ignore != 1):
        for chunk in chunks(labels, SEARCH_CHUNK):
            values = flat(labels[chunk])
            if (marked := marked_items(values, ignore) & (values == values)).any():
                item = marked.argmax()
                row = chunk.start + int(np.searchsorted(offsets_of(labels[chunk]), item, "right")) - 1
                return Marks(labels, values[item].item(), ignore), (Trait(POSITIVE, values[item].item(), row),)
    return Marks(labels, 2 if ignore == 1 else 1, ignore), ()
