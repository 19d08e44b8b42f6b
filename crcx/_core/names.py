"""What tables and labelled arrays say about their columns, axes and rows. crcx pairs by position, and checks these."""

from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from crcx._core.errors import listing, warn
from crcx._support import column_names

Labels = tuple[str, ...] | None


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
NAMELESS = frozenset({np.ndarray, list, type(None)})  # the usual types, for which nothing need be looked up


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
