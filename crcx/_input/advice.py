"""What would mend input of the wrong shape, where that is plain."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from crcx._input.arrays import Ragged
from crcx_ext.kernels import RowError

Shape = tuple[int, ...]


def _shape(value: Any) -> Shape:
    if isinstance(value, Ragged):
        return () if value.row_shape is None else (len(value), *value.row_shape)
    with suppress(TypeError, ValueError, RuntimeError):
        shape = tuple(value.shape) if hasattr(value, "shape") else np.shape(value)
        return shape if all(isinstance(size, int) for size in shape) else ()  # lazy and jagged sizes are not
    return ()


def for_outputs(scores: Any, outputs: int) -> str:
    """For a list with an (n, 2) array for each of so many outputs."""
    is_list = type(scores) in (list, tuple, Ragged) and len(scores) == outputs
    if not is_list or not all(getattr(part, "shape", ())[1:] == (2,) for part in scores):
        return ""
    return "For a multi-output classifier's predict_proba, pass np.column_stack([p[:, 1] for p in scores])."


def _for_classes(scores: Shape, labels: Shape) -> str:
    if scores[1:] in ((), (1,)):
        return "For one probability of class 1 a row, pass np.column_stack([1 - scores, scores])."
    if len(scores) == 2 and labels == scores:
        return 'For one-hot labels, pass labels.argmax(1); for several labels a row, use loss="false_negative_rate".'
    if len(scores) > 2 and labels == (scores[0], *scores[2:]):
        return (
            "For maps of classes, make each pixel a row and each image a cluster: pass np.moveaxis(scores, 1, -1)"
            ".reshape(-1, scores.shape[1]), labels.ravel() and clusters=np.arange(len(labels)).repeat(labels[0].size)."
        )
    return ""


def _for_intervals(scores: Shape, labels: Shape) -> str:
    if scores == (2, *labels):
        return "For (lower, upper), pass np.stack(scores, -1), and use IntervalMiss(quantiles=True)."
    if scores == (*labels, 2, 1):
        return "For intervals at one level, pass scores[..., 0], and use IntervalMiss(quantiles=True)."
    if scores == (*labels, 2):
        return (
            "For a lower and an upper quantile, use IntervalMiss(quantiles=True); for a point and a scale, scaled=True."
        )
    return ""


def _for_items(scores: Shape, labels: Shape) -> str:
    if len(scores) < 2 or (scores[0], *scores[2:]) != labels:
        return "With the two classes last, pass scores[..., 1]." if scores == (*labels, 2) else ""
    if scores[1] == 2:
        return "For a binary classifier's two columns, pass scores[:, 1]."
    if len(scores) == 2:
        return 'For one true class a row, use loss="miscoverage".'
    return 'For a map of classes, use loss="miscoverage", or calibrate_per_class.'


def _advice(reads: str, scores: Any, labels: Any) -> str:
    if isinstance(scores, Mapping) and not hasattr(scores, "data_vars"):
        return f"For a model's whole output, pass one of its entries, such as scores[{next(iter(scores), 'logits')!r}]."
    ours, theirs = _shape(scores), _shape(labels)
    if not ours or not theirs:
        return ""
    if len(theirs) == 2 and (found := for_outputs(scores, theirs[1])):
        return found
    if reads == "classes":
        return _for_classes(ours, theirs)
    if ours != theirs and [size for size in ours if size != 1] == [size for size in theirs if size != 1]:
        return "To drop or add the axis of length 1, pass np.reshape(scores, np.shape(labels))."
    return _for_intervals(ours, theirs) if reads == "outputs" else _for_items(ours, theirs)


class Advising:
    """Adds to an error about the form of the input what would mend it, if that is plain."""

    def __init__(self, reads: str, scores: object, labels: object) -> None:
        self.given = reads, scores, labels

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        if isinstance(error, (TypeError, ValueError)) and (found := _advice(*self.given)):
            if isinstance(error, RowError):
                error.problem += f" {found}"
            else:
                error.args = (f"{str(error).rstrip('.')}. {found}",)
