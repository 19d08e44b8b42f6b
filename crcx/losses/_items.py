"""What the losses on sets of scored items share: pixels, labels, documents, claims."""

import math
from abc import abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from crcx._core.arrays import (
    Array,
    Items,
    as_items,
    contiguous,
    flat,
    floats,
    offsets_of,
    paired,
    refuse_first,
    sample_shape,
)
from crcx._core.errors import real
from crcx._core.frame import Frame
from crcx._core.rows import Rows
from crcx._core.threads import chunks, over_chunks
from crcx.losses._builtin import BuiltinLoss
from crcx_ext import kernels

CUTOFF_SETS = "The items with score >= lambda_hat, compared without rounding lambda_hat, and never one scored -inf."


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


def find_marks(labels: Items, ignore: float | None) -> tuple[Marks, tuple[tuple[str, Any, int], ...]]:
    """The first label that is neither 0, ignored nor NaN says what a positive looks like."""
    if not (isinstance(labels, np.ndarray) and labels.dtype == bool and ignore != 1):
        for chunk in chunks(labels, 1 << 16):
            values = flat(labels[chunk])
            if (marked := marked_items(values, ignore) & (values == values)).any():
                item = marked.argmax()
                row = chunk.start + int(np.searchsorted(offsets_of(labels[chunk]), item, "right")) - 1
                return Marks(labels, values[item].item(), ignore), (("the positive label", values[item].item(), row),)
    return Marks(labels, 2 if ignore == 1 else 1, ignore), ()


def predict_items(scores: Items, sizes: Array, dtype: type, fill: Callable[[Items, Array], None]) -> Array:
    """One flat output for all rows, where row i takes sizes[i] to sizes[i + 1], filled a chunk at a time."""
    out = np.empty(sizes[-1], dtype)
    over_chunks(lambda chunk: fill(scores[chunk], out[sizes[chunk.start] : sizes[chunk.stop]]), chunks(scores))
    return out


def unflatten(out: Array, offsets: Array, scores: Items, shape_of: Callable[..., tuple[int, ...]] = tuple) -> Any:
    """An array if the rows are alike, else a list of arrays."""
    if isinstance(scores, np.ndarray):
        return out.reshape(shape_of(scores.shape))
    if scores.row_shape is not None:
        return out.reshape(len(scores), *shape_of(scores.row_shape))
    starts = offsets.tolist()
    return [out[starts[i] : starts[i + 1]].reshape(shape_of(row.shape)) for i, row in enumerate(scores)]


class ItemLoss(BuiltinLoss):
    """Scores and labels have one shape (n, ...), or are lists of arrays whose shapes differ."""

    _frame: ClassVar[Frame] = Frame(cutoff=True)

    @abstractmethod
    def _steps(self, scores: Items, labels: Any) -> kernels.Steps: ...

    def _labels(self, labels: Items) -> tuple[Any, tuple[tuple[str, Any, int], ...]]:
        """The labels as `_steps` and `_measure` take them, and their traits."""
        return labels, ()

    def _least_kept(self, lam: float) -> float:
        return lam

    def _read(self, scores: Any, labels: Any) -> Rows:
        scores, labels = paired(as_items(scores, "scores"), as_items(labels, "labels"))
        labels, traits = self._labels(labels)
        return Rows(self, self._frame, (scores, labels), self._steps, None, sample_shape(scores), traits)

    def _keep(self, scores: Items, lam: float, out: Array | None = None) -> Array:
        values = floats(flat(scores))
        out = np.empty(len(values), bool) if out is None else out
        kernels.keep(values, offsets_of(scores), self._least_kept(lam), out)
        return out

    def _overlaps(self, scores: Items, marks: Marks, lam: float) -> Array:
        """For each row: the items kept, the positives, and the positives kept."""
        return kernels.overlaps(self._keep(scores, lam), marks.truth(), offsets_of(scores))

    def predict(self, scores: Any, lam: float) -> Any:
        """Booleans in the scores' shape: an array, or a list of arrays if the rows' shapes differ."""
        scores, lam = as_items(scores, "scores"), real(lam, "lam")
        offsets = offsets_of(scores)

        def fill(part: Items, out: Array) -> None:
            self._keep(part, lam, out)

        return unflatten(predict_items(scores, offsets, bool, fill), offsets, scores)
