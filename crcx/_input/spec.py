"""The form of the input, and what shows that it is not what was meant: names, shapes and types."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from crcx._input.arrays import Array, Items, Runs, as_items, as_numbers, dask_array_in, flat, sample_rank, sample_shape
from crcx._input.checks import listing, warn
from crcx._input.containers import column_names, unwrapped
from crcx._input.keys import Key, ascending
from crcx._input.threads import chunks, over_chunks
from crcx_ext.kernels import RowError, keyword

Names = tuple[str, ...] | None
NAMELESS = frozenset({np.ndarray, list, type(None)})  # the usual types, for which nothing need be looked up
Shape = tuple[int, ...]
FLOAT64 = np.dtype(np.float64)
BEYOND_FLOAT32 = np.uint64(2**29 - 1)  # the bits of a float64 that a float32 lacks


class InputSpec(NamedTuple):
    """The form of some rows. A result remembers that of its calibration, and holds later input against it."""

    shape: Shape | None = None  # of one sample's scores, where all are alike
    rank: int | None = None  # the axes of one sample's scores
    columns: Names = None
    label_columns: Names = None
    axes: Names = None
    by_sample: bool = False  # the samples were gathered from a long table
    positive: float | None = None  # the label that was found beside 0, unless labels were booleans
    negatives: tuple[Key, ...] = ()  # the labels that were found beside a named positive one
    # The rest is not saved.
    loss: Any = None  # the user's, with what the input settles filled in
    label_row: int = 0  # the first that shows the label that was found
    any_negative: bool = False  # there may be several
    mixes_classes: bool = False  # the items of its samples have several classes, as boxes may
    doubt: str = ""  # a warning about these rows, for calls that take no census

    def of(self, loss: Any, scores: Items) -> "InputSpec":
        """What was seen of the labels, with the form of their scores."""
        by_sample = isinstance(scores, Runs)
        return self._replace(loss=loss, shape=sample_shape(scores), rank=sample_rank(scores), by_sample=by_sample)

    def named(self, names: "InputSpec") -> "InputSpec":
        if names is UNKNOWN:
            return self
        return self._replace(columns=names.columns, label_columns=names.label_columns, axes=names.axes)

    def joined(self, later: "InputSpec", fixed_shape: bool = False, first_row: int = 0) -> "InputSpec":
        """Refuses batches or blocks that are each in order, but do not belong together."""
        self.check_names(later, "of the first batch")
        row = first_row + later.label_row
        if fixed_shape and self.shape and later.shape and self.shape != later.shape:
            raise _changed(first_row, "the number of columns", self.shape[0], later.shape[0])
        if self.positive and later.positive and self.positive != later.positive:
            raise _changed(row, "the positive label", f"{self.positive:g}", f"{later.positive:g}")
        negatives = tuple(dict.fromkeys(self.negatives + later.negatives))
        if len(negatives) > 1 and not later.any_negative:
            raise _changed(row, "the label that is not the positive one", repr(negatives[0]), repr(negatives[1]))
        return self._replace(
            shape=self.shape if self.shape == later.shape else None,
            positive=self.positive or later.positive,
            negatives=tuple(ascending(negatives)),
            label_row=self.label_row if self.positive or self.negatives else row,
        )

    def check_names(self, new: "InputSpec", when: str = "when calibrating") -> None:
        if new is not UNKNOWN:
            refuse_moved(new.columns, self.columns, "the columns of scores", f"the columns {when}")
            refuse_moved(new.label_columns, self.label_columns, "the columns of labels", f"the columns {when}")
            _refuse_transposed(new.axes, self.axes, f"the dimensions {when}")

    def check_shape(self, scores: Any, fixed_shape: bool, whole_samples: bool) -> None:
        """Refuses new scores that cannot come from the model that was calibrated."""
        if type(scores) is not np.ndarray and dask_array_in(scores) is None:
            scores = unwrapped(scores, "scores")
        calibrated = self.shape
        if calibrated and len(calibrated) == 1 and (advice := _for_outputs(scores, calibrated[0])):
            raise ValueError(f"scores must have shape (m, {calibrated[0]}), as when calibrating. {advice}")
        if calibrated and fixed_shape:
            shape = tuple((scores if getattr(scores, "ndim", 0) == 2 else as_numbers(scores, "scores")).shape)
            if (shape[1:] or (1,)) != calibrated:
                one = ". For one sample, pass [scores]." if shape == calibrated else ""
                raise ValueError(
                    f"scores must have shape (m, {calibrated[0]}), with the columns calibrated, not {shape}{one}"
                )
        if whole_samples:
            is_array = getattr(scores, "ndim", 0) > 1
            row = tuple(scores.shape[1:]) if is_array else sample_shape(as_items(scores, "scores"))
            self._require_leading_axis(row, "scores[None]")

    def _require_leading_axis(self, new: Shape | None, remedy: str) -> None:
        """`new` is the shape of a row, if all are alike."""
        shape = self.shape
        rank = (self.rank or 0) if shape is None else len(shape)
        is_flattened = shape is not None and new is not None and math.prod(new) == math.prod(shape)
        if new is not None and len(new) < rank and not is_flattened:
            needed = ", ".join(["any"] * rank if shape is None else map(str, shape))
            raise ValueError(
                f"scores must have shape (m, {needed}), with a row for each of m samples, but a row has shape {new}. "
                f"For one sample, pass {remedy}."
            )

    @property
    def has_one_item(self) -> bool:
        """Whether each sample is a single score."""
        return self.shape is not None and math.prod(self.shape) == 1

    def check_labelled(self, new: "InputSpec") -> None:
        """What matters only where rows are samples and have labels, as in `evaluate`."""
        if self.by_sample and not new.by_sample and new.has_one_item:
            raise ValueError(
                "this was calibrated on samples gathered from a long table, but here each row is a single item. "
                "Gather them with crcx.Samples, or with --sample on the command line."
            )
        self._require_leading_axis(new.shape, "scores[None] and labels[None]")
        if new.positive and self.positive and new.positive != self.positive:
            ignore = keyword(f"ignore={new.positive:g}")
            warn(
                f"The label {new.positive:g} is taken as positive here, where calibration had {self.positive:g}. If it "
                f"marks items to leave out, calibrate with {ignore}."
            )
        if self.negatives and (unseen := [label for label in new.negatives if label not in self.negatives]):
            text = f"label {listing(unseen)} counts as negative here, where calibration had {listing(self.negatives)}"
            if {isinstance(label, str) for label in unseen}.isdisjoint(isinstance(own, str) for own in self.negatives):
                raise ValueError(
                    f"the {text}: one is text and the other a number. Give the labels as when calibrating."
                )
            warn(f"The {text}. If it means something else, the risk is wrong: give the labels as when calibrating.")
        if new.doubt:
            warn(new.doubt)

    def is_one_class_of(self, new: "InputSpec") -> bool:
        """Whether new rows hold several classes, where these held one."""
        has_more_axes = new.rank is not None and self.rank is not None and new.rank > self.rank
        return new.mixes_classes or (has_more_axes and (new.shape or ())[:1] != (1,))


UNKNOWN = InputSpec()


def _changed(row: int, what: str, before: object, after: object) -> RowError:
    return RowError("input", row, f"{what} must not change, but {after} follows {before}.")


def _axes(value: Any) -> Names:
    dims = value.dims if hasattr(type(value), "dims") else None
    return tuple(map(str, dims)) if isinstance(dims, tuple) else None


def index_of(value: Any, axis: int) -> Any:
    """The pandas index along an axis of a series, a frame or an xarray, if it is at hand; or None."""
    if _axes(value) and hasattr(type(value), "indexes"):
        return value.indexes.get(value.dims[axis]) if axis < len(value.dims) else None
    is_pandas = hasattr(type(value), "iloc") and not hasattr(type(value), "__dask_graph__")
    return value.axes[axis] if is_pandas and axis < value.ndim else None


def names_of_columns(table: Any) -> list[Any] | None:
    if hasattr(type(table), "columns"):
        return column_names(table)
    index = index_of(table, 1)
    return None if index is None else list(index)


def _columns(value: Any) -> Names:
    names = names_of_columns(value)
    return None if names is None else tuple(map(str, names))


def names_of_keys(by: Any) -> Names:
    """Those of a frame's columns, or of a tuple of series, if there are several."""
    if type(by) in NAMELESS:
        return None
    if isinstance(by, tuple):
        named = by and all(getattr(column, "name", None) is not None for column in by)
        names = tuple(str(column.name) for column in by) if named else None
    else:
        names = _columns(by)
    return names if names and len(names) > 1 else None


def refuse_moved(names: Names, expected: Names, what: str, other: str) -> None:
    """Names that are simply different say nothing."""
    if names and expected and len(names) == len(expected):
        known = set(expected)
        if moved := [name for name, usual in zip(names, expected, strict=True) if name != usual and name in known]:
            raise ValueError(
                f"{what} are {listing(names)}, but {other} are {listing(expected)}: {listing(moved)} changed places. "
                "Put them in one order, or pass plain arrays to pair them by position."
            )


def _refuse_transposed(axes: Names, expected: Names, other: str) -> None:
    if axes and expected:
        shared = set(axes) & set(expected)
        in_order = [axis for axis in axes if axis in shared] == [axis for axis in expected if axis in shared]
        if not in_order:
            raise ValueError(f"scores have the dimensions {axes}, but {other} are {expected}. Transpose one of them.")


def names_of(classes: Sequence[Key] | None, scores: Any, labels: Any = None) -> InputSpec:
    """Refuses names which show that scores and labels, or scores and classes, are in different orders."""
    if type(scores) in NAMELESS and type(labels) in NAMELESS:
        return UNKNOWN
    names = InputSpec(columns=_columns(scores), label_columns=_columns(labels), axes=_axes(scores))
    _refuse_transposed(names.axes, _axes(labels), "those of labels")
    refuse_moved(names.columns, names.label_columns, "the columns of scores", "those of labels")
    if names.columns and set(listed := tuple(map(str, classes or ()))) == set(names.columns):
        refuse_moved(names.columns, listed, "the columns of scores", "the loss's classes")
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
    for name, value in list(given.items()):
        if isinstance(value, tuple) and value and hasattr(value[0], "shape"):  # several columns
            given |= {f"{name}[{place}]": column for place, column in enumerate(value)}
    indexes = {name: index for name, value in given.items() if (index := index_of(value, 0)) is not None}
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


def _for_outputs(scores: Any, outputs: int) -> str:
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


def _advice(reads: str, scores: Any, labels: Any) -> str:
    if isinstance(scores, Mapping) and not hasattr(scores, "data_vars"):
        return f"For a model's whole output, pass one of its entries, such as scores[{next(iter(scores), 'logits')!r}]."
    ours, theirs = _shape(scores), _shape(labels)
    if not ours or not theirs:
        return ""
    if len(theirs) == 2 and (found := _for_outputs(scores, theirs[1])):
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


def _as_held(thresholds: Array, dtype: np.dtype[Any]) -> Array:
    """A float32 becomes another float64 by way of text, which has only the digits that it needs."""
    if dtype != FLOAT64:
        with np.errstate(over="ignore"):
            return thresholds.astype(dtype)
    singles = np.flatnonzero(thresholds.view(np.uint64) & BEYOND_FLOAT32 == 0)
    if not len(singles):
        return thresholds
    held = thresholds.copy()
    held[singles] = _as_held(thresholds[singles], np.dtype(np.float32)).astype(str).astype(float)
    return held


class RoundedTies:
    """Scores that tied with a threshold in calibration may fall on its other side in another floating-point type.

    `cutoff` says, for all thresholds or for each, whether a tie goes with the scores above it. `read` gives the
    scores that are compared with them, if any are.
    """

    def __init__(self, thresholds: ArrayLike, cutoff: ArrayLike, read: Callable[[Any], Items] | None) -> None:
        self.thresholds = np.array(thresholds, np.float64, ndmin=1)
        self.cutoff, self.read = cutoff, read
        self.known: dict[np.dtype[Any], Array | None] = {}

    def crossing(self, dtype: np.dtype[Any]) -> Array | None:
        """The thresholds that do so, as that type holds them."""
        if dtype not in self.known:
            exact = self.thresholds
            held = _as_held(exact, dtype.newbyteorder("=")) if dtype.kind == "f" and self.read else exact
            ties = None
            if held is not exact and np.count_nonzero(held != exact):
                ties = held[np.where(self.cutoff, held < exact, held > exact) & np.isfinite(held)]
            self.known[dtype] = ties if ties is not None and len(ties) else None
        return self.known[dtype]

    def doubt(self, scores: Any) -> None:
        if self.read is None:
            return
        if type(scores) is np.ndarray and scores.dtype.kind == "f" and self.crossing(scores.dtype) is None:
            return
        if isinstance(scores, (list, tuple)) and self.crossing(FLOAT64) is None:
            first = flat(self.read(scores[:1]))  # a list is slow to read, so its first row stands for its type
            if first.size and self.crossing(first.dtype) is None:
                return
        values = self.read(scores)
        dtype = flat(values[:1]).dtype
        if (ties := self.crossing(dtype)) is None:
            return
        if any(over_chunks(lambda chunk: _holds(flat(values[chunk]), ties), chunks(values))):
            warn(
                f"These scores are {dtype.name}, and some are the threshold as that type holds it. They fall on the "
                "other side of it than its ties did in calibration, so the risk may be far higher than promised. "
                "Calibrate on scores of the type that you serve."
            )


def _holds(values: Array, ties: Array) -> bool:
    return bool(np.count_nonzero(values == ties[0] if len(ties) == 1 else np.isin(values, ties)))
