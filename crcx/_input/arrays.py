"""From whatever users hold to NumPy arrays, without changing it, and copying a chunk at most."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import chain, pairwise
from operator import attrgetter
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from crcx._input.containers import is_on_device, is_sequence_of_objects, on_host, unwrapped
from crcx._input.threads import chunks
from crcx_ext.kernels import COUNTING, UNLABELLED, RowError, join_strided, join_vectors, vector_sizes, widen

SIZE, SHAPE = attrgetter("size"), attrgetter("shape")  # mapped over a million rows, these stay in C
Array: TypeAlias = NDArray[Any]
MOST_AXES = 64  # NumPy's own limit
DTYPE = attrgetter("dtype")
LONG_VECTOR = 4096  # items: then NumPy joins them as fast, and lets other threads run

Data: TypeAlias = ArrayLike | Sequence[object] | Mapping[str, object]  # as users give it: also ragged, or boxes


class Ragged(Sequence[Any]):
    """A list of arrays. `row_shape` is theirs, if they are known to share one."""

    def __init__(self, rows: list[NDArray[Any]], sizes: Any = None, shape: tuple[int, ...] | None = None) -> None:
        if sizes is None:
            shapes = set(map(SHAPE, rows))
            shape = shapes.pop() if len(shapes) == 1 else None
            sizes = np.fromiter(map(SIZE, rows), np.int64) if shape is None else np.full(len(rows), math.prod(shape))
        self.rows, self.sizes, self.row_shape = rows, sizes, shape

    def __len__(self) -> int:
        return len(self.sizes)

    def __iter__(self) -> Iterator[NDArray[Any]]:
        return iter(self.rows)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, (int, np.integer)):
            return self.rows[index]
        rows = self.rows[index] if isinstance(index, slice) else [self.rows[i] for i in index.tolist()]
        return Ragged(rows, self.sizes[index], self.row_shape)

    def flat(self) -> NDArray[Any]:
        if len(self) <= 1:
            return self.rows[0].reshape(-1) if self.rows else np.empty(0)
        return np.concatenate(self.rows, axis=0 if self.row_shape else None).reshape(-1)

    def mapped(self, change: Callable[[Array], Array]) -> "Ragged":
        return Ragged([np.asarray(change(row)) for row in self])


class Vectors(Ragged):
    """Contiguous arrays of one axis and one numeric type, which the kernels can go through."""

    def __init__(self, rows: list[Array], sizes: Array, dtype: np.dtype[Any]) -> None:
        super().__init__(rows, sizes, (int(sizes[0]),) if len(sizes) and sizes.min() == sizes.max() else None)
        self.dtype = dtype

    def __getitem__(self, index: Any) -> Any:
        found = super().__getitem__(index)
        return Vectors(found.rows, found.sizes, self.dtype) if isinstance(found, Ragged) else found

    def flat(self) -> NDArray[Any]:
        items = int(self.sizes.sum())
        joined = join_vectors(self.rows, self.dtype, items) if items < LONG_VECTOR * len(self) else None
        return super().flat() if joined is None else joined


class Runs(Ragged):
    """Runs of one array's rows, which need no Python object each. Run i is values[offsets[i]:offsets[i + 1]]."""

    __module__ = "crcx"

    float_type: str | None = None  # that which the values came in, where NumPy lacks it

    def __init__(self, values: NDArray[Any], offsets: NDArray[Any], float_type: str | None = None) -> None:
        lengths = np.diff(offsets)
        self.float_type = float_type
        self.values = values
        self.offsets = offsets
        self.sizes = lengths * math.prod(values.shape[1:])
        alike = len(lengths) and lengths.min() == lengths.max()
        self.row_shape = (int(lengths[0]), *values.shape[1:]) if alike else None

    def __iter__(self) -> Iterator[NDArray[Any]]:
        return (self.values[start:stop] for start, stop in pairwise(self.offsets.tolist()))

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, (int, np.integer)):
            return self.values[self.offsets[:-1][index] : self.offsets[1:][index]]
        starts, stops = self.offsets[:-1][index], self.offsets[1:][index]
        if isinstance(index, slice) and index.step in (None, 1) and len(starts):
            return Runs(self.values[starts[0] : stops[-1]], np.append(starts, stops[-1]) - starts[0], self.float_type)
        offsets = np.append(0, np.cumsum(stops - starts))
        places = np.repeat(starts - offsets[:-1], stops - starts) + np.arange(offsets[-1])
        return Runs(self.values[places], offsets, self.float_type)

    def __repr__(self) -> str:
        return f"<{len(self):,} arrays, with {len(self.values):,} rows in all>"

    def flat(self) -> NDArray[Any]:
        return self.values.reshape(-1)

    def holding(self, values: NDArray[Any]) -> "Runs":
        """The same runs of other values."""
        return Runs(values, self.offsets)

    def mapped(self, change: Callable[[Array], Array]) -> "Runs":
        return self.holding(change(self.values))


def refuse_long_table(scores: Any) -> None:
    """For where an entry's place in its sample says which class it is. A long table's rows come in any order."""
    if isinstance(scores, Runs):
        raise ValueError(
            "here each class or model needs a column of its own, and the rows of a long table do not say which is "
            "theirs. Pivot the table, so that it has a row for each sample."
        )


class LazyRows(Ragged):
    """The rows that a slice or an array of indices cuts from it are an array, which `convert` makes from those of a
    tensor. That may lie on a device.
    """

    def __init__(self, tensor: Any, convert: Callable[[Any], NDArray[Any]], is_changed: bool = False) -> None:
        self.tensor, self.convert, self.is_changed = tensor, convert, is_changed
        self.row_shape = self[:0].shape[1:]
        self.shape = tensor.shape[0], *self.row_shape
        self.ndim = len(self.row_shape) + 1
        self.sizes = np.broadcast_to(math.prod(self.row_shape), self.shape[:1])
        self.size = math.prod(self.shape)

    def __getitem__(self, index: Any) -> Any:
        return self.convert(on_host(self.tensor[index]))

    def __iter__(self) -> Iterator[NDArray[Any]]:
        return (row for chunk in chunks(self) for row in self[chunk])

    def mapped(self, change: Callable[[Array], Array]) -> "LazyRows":
        return LazyRows(self.tensor, lambda rows: change(self.convert(rows)), is_changed=True)

    def whole(self) -> NDArray[Any]:
        """For what needs one array."""
        out = np.empty(self.shape, self[:0].dtype)
        for chunk in chunks(self):
            out[chunk] = self[chunk]
        return out

    def flat(self) -> NDArray[Any]:
        return self.whole().reshape(-1)


Items: TypeAlias = Array | Ragged


def mapped(items: Items, change: Callable[[Array], Array]) -> Items:
    """`change` takes and gives some rows, or items. A large array is changed only a chunk at a time."""
    if isinstance(items, Ragged):
        return items.mapped(change)
    return LazyRows(items, change, is_changed=True) if len(chunks(items)) > 1 else change(items)


def item_type(items: Items) -> np.dtype[Any]:
    if isinstance(items, (np.ndarray, Vectors)):
        return items.dtype
    return (
        flat(items[:0]).dtype if isinstance(items, (LazyRows, Runs)) else np.result_type(bool, *set(map(DTYPE, items)))
    )


def as_array(value: Any, name: str) -> Array:
    """Any array-like, in its own type and layout."""
    if type(value) is np.ndarray:
        return value.astype(object) if hasattr(value.dtype, "na_object") else value  # whose gaps compare as text
    value = unwrapped(value, name)
    if hasattr(type(value), "nnz") or (hasattr(type(value), "is_sparse") and "sparse" in str(value.layout)):
        raise TypeError(f"{name} is a sparse matrix, whose gaps crcx will not read as zeros. Pass a dense array.")
    if isinstance(value, LazyRows):
        return value.whole()
    if is_sequence_of_objects(value):
        return _stack(value if isinstance(value, (list, tuple)) else list(value), name)
    if isinstance(value, np.ndarray) and np.any(getattr(value, "mask", False)):
        raise TypeError(f"{name} is a masked array with masked entries. Fill them with .filled(), or drop their rows.")
    kind = type(value).__name__
    try:
        value = on_host(value)
        if hasattr(type(value), "detach"):  # a PyTorch tensor
            value = value.detach()
            value = value.float() if str(value.dtype).startswith(("torch.bfloat", "torch.float8")) else value
        array = np.asarray(value)
    except (TypeError, ValueError, RuntimeError, LookupError) as error:
        raise TypeError(f"{name} is a {kind}, which cannot be read as an array. Pass a NumPy array.") from error
    if array.ndim == 0 and array.dtype.kind in "OUS":
        raise TypeError(f"{name} must be an array or a list, not {kind}")
    return array


def _stack(rows: Any, name: str) -> Array:
    """Rows of differing shapes come back as a 1-D array of objects."""
    items = rows
    kinds = set(map(type, rows))
    for _ in range(MOST_AXES):
        if not kinds or kinds - {list, tuple}:
            break
        items = list(chain.from_iterable(items))
        kinds = set(map(type, items))
    else:
        raise ValueError(f"{name} is nested more than {MOST_AXES} lists deep")
    foreign = kinds - {list, tuple, np.ndarray}
    if any(hasattr(kind, "__len__") and not issubclass(kind, (str, bytes)) for kind in foreign):
        rows = [as_array(row, name) for row in rows]  # NumPy would drop a mask and refuse a gradient
    mixed = len({issubclass(kind, str) for kind in kinds}) > 1  # NumPy would turn 1 and NaN into strings
    try:
        return np.asarray(rows, object if mixed else None)
    except ValueError:
        return np.fromiter(rows, object, len(rows))


def _nested(array: Array) -> bool:
    if array.dtype != object or array.ndim != 1:
        return False
    return np.ndim(next((item for item in array if item is not None), 0)) > 0


def as_numbers(value: Any, name: str) -> Array:
    """A rectangular array of real numbers."""
    array = as_array(value, name)
    if array.dtype.kind in "fbiu":
        return array
    if array.dtype.name.startswith(("bfloat", "float8")):
        return array.astype(np.float32)
    if array.dtype != object:
        raise TypeError(f"{name} must hold real numbers, not {array.dtype.name}")
    if _nested(array):
        rows = [as_numbers(row, name) for row in array]
        for index, row in enumerate(rows):
            if row.shape != rows[0].shape:
                raise RowError(name, index, f"its shape is {row.shape}, but the first row's is {rows[0].shape}.")
        return np.stack(rows)
    try:
        return array.astype(np.float64)
    except (TypeError, ValueError):
        for place, item in np.ndenumerate(array):
            try:
                float(item)
            except (TypeError, ValueError):
                advice = f" {UNLABELLED}" if name == "labels" and is_missing(item) else ""
                raise RowError(name, place[0], f"{item!r} is missing (NaN) or not a number.{advice}") from None
        raise


def as_table(value: Any, name: str, read: Callable[[Any, str], Array] = as_numbers) -> Any:
    """A rectangular array, unless it is on a device: then it stays there."""
    if isinstance(value, LazyRows):
        return value if item_type(value).kind in "fbiu" else mapped(value, lambda rows: read(rows, name))
    if type(value) is np.ndarray or not is_on_device(value) or not len(value.shape):
        return read(value, name)
    if math.prod(value.shape):  # waits for this thread's stream, which may still be filling it, for the others' sake
        on_host(value[(slice(1),) * len(value.shape)])
    return LazyRows(value, lambda tensor: read(tensor, name))


def as_items(value: Any, name: str, read: Callable[[Any, str], Array] = as_numbers) -> Items:
    """Values by sample, where samples may differ in shape. A list of arrays is not stacked."""
    if type(value) is not np.ndarray:
        value = unwrapped(value, name)
        if isinstance(value, LazyRows) or (is_on_device(value) and len(value.shape)):
            return as_table(value, name, read)
    if isinstance(value, Runs):
        return value if value.values.dtype.kind in "fbiu" else _read_runs(value, name, read)
    if isinstance(value, Ragged):
        is_numeric = isinstance(value, Vectors) or all(dtype.kind in "fbiu" for dtype in set(map(DTYPE, value)))
        return value if is_numeric else as_items(value.rows, name, read)
    if not (isinstance(value, (list, tuple)) and value and getattr(value[0], "ndim", False)):
        value = as_array(value, name)
        if value.ndim == 0:
            raise ValueError(
                f"{name} must have one row for each sample, not be a single number. For one, pass [{name}]."
            )
        if value.shape[1:] == (1,) and _nested(value[:, 0]):  # a table whose one column holds lists
            value = value[:, 0]
        if not _nested(value):
            return read(value, name)
    arrays = list(value)
    dtype = arrays[0].dtype if arrays and type(arrays[0]) is np.ndarray else None
    if dtype is not None and dtype.kind in "fbiu" and (sizes := vector_sizes(arrays, dtype)) is not None:
        return Vectors(arrays, sizes, dtype)
    if set(map(type, value)) == {np.ndarray} and all(dtype.kind in "fbiu" for dtype in set(map(DTYPE, value))):
        return Ragged(arrays)
    rows: list[Array] = []
    for row in value:
        try:
            if row is None:
                raise RowError(name, 0, "the list is missing. Give the sample an empty one, or remove the row.")
            rows.append(read(row, name))
        except RowError as error:
            error.row = len(rows)
            raise
    return Ragged(rows)


def _read_runs(runs: Runs, name: str, read: Callable[[Any, str], Array]) -> Runs:
    try:
        return runs.holding(read(runs.values, name))
    except RowError as error:
        error.row = int(np.searchsorted(runs.offsets, error.row, "right")) - 1
        raise


def row_count(value: Any) -> int:
    rows = value.shape[0] if hasattr(value, "shape") else None
    return rows if isinstance(rows, int) else len(value)  # a Dask frame's shape is lazy


def check_lengths(rows: int, other: Any, name: str) -> None:
    if len(other) != rows:
        raise ValueError(f"{name} must have one entry for each of the {rows:,} rows, not {len(other):,}")


def as_column(value: Any, name: str, rows: int) -> Array:
    """One entry a row, of any type."""
    array = as_array(value, name)
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim != 1:
        raise ValueError(f"{name} must have one entry for each row, of shape ({rows},), not {array.shape}")
    check_lengths(rows, array, name)
    return array


def as_weights(values: Any, name: str, rows: int) -> Array:
    weights = contiguous(as_column(as_numbers(values, name), name, rows), np.float64)
    refuse_first(~((weights >= 0) & (weights < np.inf)), weights, None, name, "{} is negative, NaN or infinite.")
    return weights


def sample_shape(items: Items) -> tuple[int, ...] | None:
    return items.shape[1:] if isinstance(items, np.ndarray) else items.row_shape


def sample_rank(items: Items) -> int | None:
    if isinstance(items, LazyRows):
        return items.ndim - 1
    return next((row.ndim for row in items if row.size), None) if isinstance(items, Ragged) else items.ndim - 1


def paired(scores: Items, labels: Items, extra_axis: tuple[int, ...] = ()) -> tuple[Items, Items]:
    """Check that each row of scores has the shape of its labels, then `extra_axis`."""
    check_lengths(len(scores), labels, "labels")
    if isinstance(scores, np.ndarray) and isinstance(labels, np.ndarray):
        if scores.shape != labels.shape + extra_axis:
            raise ValueError(
                f"scores have shape {scores.shape}, but labels of shape {labels.shape} need scores of shape "
                f"{labels.shape + extra_axis}: one label for each item"
            )
        return scores, labels
    if (shape := sample_shape(labels)) is not None and sample_shape(scores) == shape + extra_axis:
        return scores, labels
    if isinstance(scores, Runs) and isinstance(labels, Runs) and np.array_equal(scores.offsets, labels.offsets):
        paired(scores.values, labels.values, extra_axis)
        return scores, labels
    are_vectors = isinstance(scores, Vectors) and isinstance(labels, Vectors)
    if are_vectors and not extra_axis and np.array_equal(offsets_of(scores), offsets_of(labels)):
        return scores, labels
    for row, (mine, theirs) in enumerate(zip(scores, labels, strict=True)):
        if mine.shape != theirs.shape + extra_axis and (mine.size or theirs.size):
            raise RowError(
                "scores", row, f"its shape is {mine.shape}, but its labels need {theirs.shape + extra_axis}."
            )
    return scores, labels


def some_of(rows: Any, index: slice | Array) -> Any:
    """rows[index], gathered at once if they are every so many of a plain array's."""
    some = rows[index]
    is_spread = isinstance(index, slice) and index.step and type(rows) is np.ndarray
    return join_strided(some) if is_spread and rows.dtype.kind in "fbiu" and rows.flags.c_contiguous else some


def flat(items: Items) -> Array:
    return items.reshape(-1) if isinstance(items, np.ndarray) else items.flat()


def offsets_of(items: Items) -> Array:
    """Where each row starts in `flat(items)`, and where the last one ends."""
    if isinstance(items, Ragged):
        return np.concatenate([[0], items.sizes.cumsum()])
    width = items.size // max(len(items), 1)
    if width == 1 and len(items) < len(COUNTING):
        return COUNTING[: len(items) + 1]
    return np.arange(0, items.size + 1, width, dtype=np.int64) if width else np.zeros(len(items) + 1, np.int64)


def contiguous(array: Any, dtype: Any) -> Array:
    array = np.asarray(array, dtype, order="C")
    return array if array.flags.aligned else array.copy()


def floats(array: Array) -> Array:
    """What kernels read: contiguous float32 where that holds the values exactly, else float64."""
    kind, size = array.dtype.kind, array.dtype.itemsize
    if kind == "f" and size == 2:
        return widen(contiguous(array, np.float16))
    return contiguous(array, np.float32 if size <= (4 if kind == "f" else 2) else np.float64)


def is_read_in_place(items: Any, *dtypes: type) -> bool:
    return (
        type(items) is np.ndarray and items.dtype in (dtypes or (np.float32, np.float64)) and items.flags.c_contiguous
    )


def true_by_column(marks: Array) -> Array:
    """NumPy's own count along an axis takes ten times as long as adding up bytes."""
    ones = marks.view(np.uint8)
    if ones.max(initial=0) > 1:  # as a view of other bytes may hold
        return np.count_nonzero(marks, 0)
    lanes = max(-(-len(ones) // 255), 256 if ones.flags.f_contiguous else 1)  # so that no byte overflows
    whole = len(ones) // lanes * lanes
    counts = ones[:whole].reshape(whole // lanes, lanes, ones.shape[1]).sum(0, np.uint8)
    return counts[0] if lanes == 1 else counts.sum(0, np.int64) + ones[whole:].sum(0, np.int64)


def is_missing(value: Any) -> bool:
    return value is None or str(value == value) != "True"  # pandas' NA has no truth value


def refuse_first(bad: Any, values: Array, offsets: Array | None, name: str, problem: str) -> None:
    """Raise for the first flat item marked `bad`, if any. `problem` is formatted with its value."""
    if bad.any():
        item = int(bad.argmax())
        row = item if offsets is None else int(np.searchsorted(offsets, item, "right")) - 1
        [value] = values[item : item + 1].tolist()
        advice = f" {UNLABELLED}" if name == "labels" and is_missing(value) else ""
        raise RowError(name, row, problem.replace("{}", repr(value), 1) + advice)


def refuse_nan(scores: Array, offsets: Array | None = None, name: str = "scores") -> None:
    """They are flat."""
    if len(scores) and np.isnan(scores.max()):
        refuse_first(np.isnan(scores), scores, offsets, name, "a score is NaN. Mend the score or remove the row.")


def take_rows(value: Any, rows: Array) -> Any:
    """Some rows of a user's container, in a form that the user's own loss can read."""
    value = unwrapped(value, "the input")
    if hasattr(value, "iloc"):
        return value.iloc[rows]
    if type(value).__module__.startswith("pyarrow"):
        return value.take(rows)
    return [value[row] for row in rows.tolist()] if isinstance(value, (list, tuple, range)) else value[rows]


def for_each_batch(batches: Iterable[Any], names: Sequence[str], use: Callable[..., object]) -> None:
    """`use` takes a batch's entries, which are the `names` and perhaps clusters. Errors name their batch."""
    number, width = 0, 0
    for batch in batches:  # enumerate would hold each batch until the next has been made
        if not isinstance(batch, (tuple, list)) or len(batch) not in (len(names), len(names) + 1):
            form = f"a {'pair' if len(names) == 2 else 'tuple'} ({', '.join(names)})"
            given = f"{len(batch)} entries" if isinstance(batch, (tuple, list)) else type(batch).__name__
            raise TypeError(f"batch {number} must be {form}, or have clusters as one more entry, not {given}")
        if not all(isinstance(part, list) and not part for part in batch):  # else there is no shape to check
            if (width := width or len(batch)) != len(batch):
                raise ValueError(f"batch {number} has {len(batch)} entries, but earlier ones had {width}")
            try:
                use(*batch)
            except RowError as error:
                error.batch = number
                raise
            except (TypeError, ValueError) as error:
                raise (TypeError if isinstance(error, TypeError) else ValueError)(f"batch {number}: {error}") from error
        del batch
        number += 1  # noqa: SIM113
