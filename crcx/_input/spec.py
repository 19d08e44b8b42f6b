"""The form of the input, and what shows that it is not what was meant: names, shapes and types."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from crcx._input.arrays import Array, Items, flat
from crcx._input.checks import listing, warn
from crcx._input.threads import chunks, over_chunks
from crcx._support import column_names
from crcx_ext.kernels import RowError

Labels = tuple[str, ...] | None
NAMELESS = frozenset({np.ndarray, list, type(None)})  # the usual types, for which nothing need be looked up
Shape = tuple[int, ...]
FLOAT64 = np.dtype(np.float64)


class Names(NamedTuple):
    columns: Labels = None
    label_columns: Labels = None
    axes: Labels = None

    def check(self, new: "Names", when: str = "when calibrating") -> None:
        if new is NO_NAMES:
            return
        _refuse_moved(new.columns, self.columns, "the columns of scores", f"the columns {when}")
        _refuse_moved(new.label_columns, self.label_columns, "the columns of labels", f"the columns {when}")
        _refuse_transposed(new.axes, self.axes, f"the dimensions {when}")


NO_NAMES = Names()


def _axes(value: Any) -> Labels:
    dims = value.dims if hasattr(type(value), "dims") else None
    return tuple(map(str, dims)) if isinstance(dims, tuple) else None


def _index(value: Any, axis: int) -> Any:
    """The pandas index along an axis of a series, a frame or an xarray, if it is at hand; or None."""
    if _axes(value) and hasattr(type(value), "indexes"):
        return value.indexes.get(value.dims[axis]) if axis < len(value.dims) else None
    is_pandas = hasattr(type(value), "iloc") and not hasattr(type(value), "__dask_graph__")
    return value.axes[axis] if is_pandas and axis < value.ndim else None


def _columns(value: Any) -> Labels:
    names = column_names(value) if hasattr(type(value), "columns") else _index(value, 1)
    return None if names is None else tuple(map(str, names))


def _refuse_moved(names: Labels, expected: Labels, what: str, other: str) -> None:
    """Names that are simply different say nothing."""
    if names and expected and len(names) == len(expected):
        known = set(expected)
        if moved := [name for name, usual in zip(names, expected, strict=True) if name != usual and name in known]:
            raise ValueError(
                f"{what} are {listing(names)}, but {other} are {listing(expected)}: {listing(moved)} changed places. "
                "Put them in one order, or pass plain arrays to pair them by position."
            )


def _refuse_transposed(axes: Labels, expected: Labels, other: str) -> None:
    if axes and expected:
        shared = set(axes) & set(expected)
        in_order = [axis for axis in axes if axis in shared] == [axis for axis in expected if axis in shared]
        if not in_order:
            raise ValueError(f"scores have the dimensions {axes}, but {other} are {expected}. Transpose one of them.")


def names_of(loss: Any, scores: Any, labels: Any = None) -> Names:
    """Refuses names which show that scores and labels, or scores and classes, are in different orders."""
    if type(scores) in NAMELESS and type(labels) in NAMELESS:
        return NO_NAMES
    names = Names(_columns(scores), _columns(labels), _axes(scores))
    _refuse_transposed(names.axes, _axes(labels), "those of labels")
    _refuse_moved(names.columns, names.label_columns, "the columns of scores", "those of labels")
    if names.columns and isinstance(classes := getattr(loss, "classes", None), tuple):
        labels = tuple(map(str, classes))
        if set(labels) == set(names.columns):
            _refuse_moved(names.columns, labels, "the columns of scores", "the loss's classes")
    return names


def _is_permuted(index: Any, other: Any) -> bool:
    try:
        alike = len(index) == len(other) and index.nlevels == other.nlevels
        return alike and not index.equals(other) and index.isin(other).all() and other.isin(index).all()
    except Exception:  # pandas raises several kinds for labels that it cannot compare, and this only warns
        return False


def check_indexes(**given: Any) -> None:
    if NAMELESS.issuperset(map(type, given.values())):
        return
    indexes = {name: index for name, value in given.items() if (index := _index(value, 0)) is not None}
    for (name, index), (other, its) in combinations(indexes.items(), 2):
        if _is_permuted(index, its):
            warn(
                f"The indexes of {name} and {other} hold the same labels in different orders, but crcx pairs rows by "
                f"position. To pair them by label, pass {other}.loc[{name}.index]."
            )
            return


def _shape(value: Any) -> Shape:
    with suppress(TypeError, ValueError, RuntimeError):
        shape = tuple(value.shape) if hasattr(value, "shape") else np.shape(value)
        return shape if all(isinstance(size, int) for size in shape) else ()  # lazy and jagged sizes are not
    return ()


def outputs_advice(scores: Any, outputs: int) -> str:
    """For a list with an (n, 2) array for each of so many outputs."""
    is_list = isinstance(scores, (list, tuple)) and len(scores) == outputs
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
    return "For a map of classes, use calibrate_per_class."


def advice(loss: Any, scores: Any, labels: Any) -> str:
    if isinstance(scores, Mapping) and not hasattr(scores, "data_vars"):
        return f"For a model's whole output, pass one of its entries, such as scores[{next(iter(scores), 'logits')!r}]."
    ours, theirs = _shape(scores), _shape(labels)
    if not ours or not theirs:
        return ""
    if len(theirs) == 2 and (found := outputs_advice(scores, theirs[1])):
        return found
    if hasattr(loss, "classes"):
        return _for_classes(ours, theirs)
    if ours != theirs and [size for size in ours if size != 1] == [size for size in theirs if size != 1]:
        return "To drop or add the axis of length 1, pass np.reshape(scores, np.shape(labels))."
    return _for_intervals(ours, theirs) if hasattr(loss, "quantiles") else _for_items(ours, theirs)


class Advising:
    """Adds to an error about the form of the input what would mend it, if that is plain."""

    def __init__(self, loss: Any, scores: Any, labels: Any) -> None:
        self.given = loss, scores, labels

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        if isinstance(error, (TypeError, ValueError)) and (found := advice(*self.given)):
            if isinstance(error, RowError):
                error.problem += f" {found}"
            else:
                error.args = (f"{str(error).rstrip('.')}. {found}",)


def _as_held(thresholds: Array) -> list[Array]:
    """In each type. A float32 becomes another float64 by way of text, which has only the digits that it needs."""
    with np.errstate(over="ignore"):
        single, half = thresholds.astype(np.float32), thresholds.astype(np.float16)
    through_text = thresholds.copy()
    through_text[single == thresholds] = single[single == thresholds].astype(str).astype(float)
    return [half, single, through_text]


class RoundedTies:
    """Warns of those that fall on the other side. `read` gives the scores that are compared with the thresholds.

    `cutoff` says, for all or for each, whether a tie goes with the scores above it.
    """

    def __init__(self, thresholds: Any, cutoff: Any, read: Callable[[Any], Items] | None) -> None:
        exact = np.array(thresholds, np.float64, ndmin=1)
        self.read = read
        self.crossing: dict[np.dtype[Any], Array] = {}
        for held in _as_held(exact) if read else ():
            crosses = np.where(cutoff, held < exact, held > exact) & np.isfinite(held)
            if crosses.any():
                self.crossing[held.dtype] = held[crosses]

    def doubt(self, scores: Any) -> None:
        if not self.crossing or self.read is None:
            return
        is_list = isinstance(scores, (list, tuple))  # which is slow to read, so its first row stands for its type
        if is_list and FLOAT64 not in self.crossing:
            first = flat(self.read(scores[:1]))
            if first.size and first.dtype == np.float64:
                return
        values = self.read(scores)
        dtype = flat(values[:1]).dtype.newbyteorder("=")
        if (ties := self.crossing.get(dtype)) is None:
            return
        if any(over_chunks(lambda chunk: np.isin(flat(values[chunk]), ties).any(), chunks(values))):
            warn(
                f"These scores are {dtype}, and some are the threshold as that type holds it. They fall on the other "
                "side of it than its ties did in calibration, so the risk may be far higher than promised. Calibrate "
                "on scores of the type that you serve."
            )
