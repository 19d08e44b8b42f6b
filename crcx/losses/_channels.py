"""The false negative rate for each class on axis 1: each is a problem of its own."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from crcx._core.arrays import Array, Items, Ragged, as_items, check_lengths, flat, offsets_of, paired, refuse_first
from crcx._core.threads import chunks, over_chunks
from crcx.losses._items import find_marks, is_ignored
from crcx_ext.kernels import RowError


def class_count(scores: Items, expected: int | None = None) -> int:
    counts = {scores.shape[1:2]} if isinstance(scores, np.ndarray) else {row.shape[:1] for row in scores}
    if len(counts) != 1 or (shape := counts.pop()) in ((), (0,)) or expected not in (None, shape[0]):
        classes = "the same classes" if expected is None else f"the {expected} calibrated classes"
        raise ValueError(f"scores must have shape (n, classes, ...), with {classes} on axis 1 of every row")
    return shape[0]


def _channel(items: Items, index: int) -> Items:
    return items[:, index] if isinstance(items, np.ndarray) else Ragged([row[index, ...] for row in items])


def split(
    loss: Any, scores: Any, labels: Any, expected: int | None = None, workers: int | None = None
) -> tuple[int, Iterator[tuple[Items, Items]]]:
    """How many classes, and each one's scores and labels.

    Labels have the scores' shape, or are a map of class numbers without axis 1.
    """
    scores, labels = as_items(scores, "scores"), as_items(labels, "labels")
    count = class_count(scores, expected)
    check_lengths(len(scores), labels, "labels")
    is_map = len(scores) and np.ndim(next(iter(labels))) < np.ndim(next(iter(scores)))
    if not is_map:
        paired(scores, labels)
    marks = None if is_map else find_marks(labels, loss.ignore)[0]

    def check(chunk: slice) -> None:
        if marks:
            marks[chunk].truth()
            return
        values = flat(labels[chunk])
        known = np.isin(values, np.arange(count))
        known |= loss.ignore is not None and is_ignored(values, loss.ignore)
        problem = f"{{}} is not a class from 0 to {count - 1}. FalseNegativeRate(ignore=...) sets one value aside."
        refuse_first(~known, values, offsets_of(labels[chunk]), "labels", problem)

    over_chunks(check, chunks(labels), workers)
    truths = (_of_class(labels, index, loss.ignore) if is_map else _channel(labels, index) for index in range(count))
    return count, ((_channel(scores, index), truth) for index, truth in enumerate(truths))


def _of_class(labels: Items, index: int, ignore: float | None) -> Items:
    def marks(values: Array) -> Array:
        truth = np.asarray((values == index) & (index != ignore))
        return truth * np.uint8(2) if ignore == 1 else truth  # True would be read as the ignored 1

    return marks(labels) if isinstance(labels, np.ndarray) else Ragged([marks(row) for row in labels])


def predict(loss: Any, lams: Sequence[float], scores: Any) -> Any:
    scores = as_items(scores, "scores")
    class_count(scores, len(lams))
    try:
        sets = [loss.predict(_channel(scores, index), lam) for index, lam in enumerate(lams)]
    except RowError:
        loss.predict(scores, 0.0)  # names the first bad row of any class
        raise
    return np.stack(sets, 1) if isinstance(sets[0], np.ndarray) else [np.stack(row) for row in zip(*sets, strict=True)]
