"""How the columns of scores stand for classes, and labels for columns."""

from functools import lru_cache
from typing import Any

import numpy as np

from crcx._core.arrays import Array, as_table, contiguous, floats, refuse_first
from crcx._core.errors import listing
from crcx._core.keys import Key
from crcx._core.ragged import refuse_long_table
from crcx_ext.kernels import Tiles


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
        problem = f"{{}} is not among the classes {listing(self.classes)}. List the columns' labels with classes=."
        refuse_first(unknown, labels, None, "labels", problem)
        return contiguous(found, np.int64)


@lru_cache(maxsize=64)
def _layout(classes: Any, order: Any, weights: Any, _types: Any) -> Layout:
    return Layout(classes, order, weights)


class Columns:
    """For a loss with `classes` and `logits`, and perhaps `class_weights`."""

    def __init__(self, loss: Any, kind: str = "probabilities") -> None:
        self.loss = loss
        self.kind = "logits" if loss.logits else kind
        self.weights = getattr(loss, "class_weights", None)
        self.layouts: dict[int, Layout] = {}

    def class_count(self, columns: int) -> int:
        return columns

    def loss_with(self, layout: Layout) -> Any:
        """The loss, with what the layout settles filled in."""
        return self.loss

    def order(self, classes: tuple[Key, ...]) -> tuple[Key, ...]:
        return classes

    def read(self, scores: Any) -> tuple[Array, Layout]:
        refuse_long_table(scores)
        scores = as_table(scores, "scores")
        if scores.ndim != 2:
            raise ValueError(f"scores must have shape (n, K), a row a sample and a column a class, not {scores.shape}")
        if scores.shape[1] not in self.layouts:
            self.layouts[scores.shape[1]] = self._lay_out(scores.shape[1])
        return scores, self.layouts[scores.shape[1]]

    def _lay_out(self, columns: int) -> Layout:
        count = self.class_count(columns)
        if count < 2:
            raise ValueError(f"scores must have a column for each class, and at least two, not {columns}")
        for name, listed in (("classes", self.loss.classes), ("class_weights", self.weights)):
            if listed is not None and len(listed) != count:
                raise ValueError(f"{name} has {len(listed)} entries, but the columns of scores give {count} classes")
        classes = self.loss.classes or tuple(range(count))
        order = self.order(classes)
        return _layout(classes, order, self.weights, tuple(map(type, order)))  # 1, 1.0 and True are equal keys

    def tiles(self, layout: Layout, scores: Array) -> Tiles:
        return Tiles(floats(scores), layout.columns, self.kind)

    def probabilities(self) -> str:
        return "p is the softmax of the row" if self.loss.logits else "p is the row of probabilities"

    def weighting(self) -> str:
        if not self.weights:
            return "h is 1."
        return f"h is the class's weight, {listing(self.weights)} by column, over the greatest."
