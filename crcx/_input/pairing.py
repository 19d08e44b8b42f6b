"""Rows and columns are paired by position. This refuses what shows that they should not be."""

import re
from itertools import combinations
from typing import Any

import numpy as np

from crcx._input.arrays import Array, Items, as_array
from crcx._input.checks import listing
from crcx._input.containers import dask_array_in, index_of, is_dask, shuffles_of
from crcx._support import optional_module
from crcx_ext.kernels import keyword

Names = tuple[str, ...] | None
NUMBERED = re.compile(r"(\D*)(\d+)(\D*)")
ROWS_A_NAME = 5  # with fewer, groups may stand for the labels under other names by chance
FIRST_ROWS = 1000  # which nearly always show that groups are not the labels


def refuse_shuffled(**columns: object) -> None:
    if name := next((name for name, own in columns.items() if shuffles_of(own)), None):
        raise ValueError(
            f"{name} comes from a Dask frame that is merged, sorted or shuffled, so its rows come in another order "
            "each time that it is computed, and would be paired wrongly. Call frame = frame.persist() before you take "
            "columns or to_dask_array() from it. Persisting the arrays does not help."
        )


def computed(columns: dict[str, Any], but: tuple[str, ...] = ()) -> dict[str, Any]:
    """With what is Dask's in memory, from one computation, which keeps the columns of one frame in step."""
    arrays = [name for name, own in columns.items() if dask_array_in(own) is not None]
    shuffles = {frozenset(shuffles_of(own)) for own in columns.values() if not np.isscalar(own)}
    if len(columns) > 1 and any(shuffles) and (arrays or len(shuffles) > 1):
        refuse_shuffled(**columns)
    lazy = {name: own for name, own in columns.items() if name not in but and (name in arrays or is_dask(own))}
    if not lazy:
        return columns
    compute = optional_module("dask", "dask").compute
    if len(lazy) == 1 or not any(shuffles):
        return columns | compute(lazy)[0]
    # Optimised, each column could get a shuffle of its own. Some releases optimise whatever they are asked.
    delayed = {name: own.to_delayed(optimize_graph=False) for name, own in lazy.items()}
    if len({frozenset(shuffles_of(own[0])) for own in delayed.values()}) > 1:
        refuse_shuffled(**lazy)
    [parts] = compute(delayed)
    return columns | {name: optional_module("pandas", "files").concat(own) for name, own in parts.items()}


def _is_misaligned(index: Any, other: Any) -> bool:
    if len(index) != len(other) or index.nlevels != other.nlevels or index.equals(other):
        return False
    shared = np.count_nonzero(index.isin(other))
    if not (index.is_unique and other.is_unique):
        return shared == len(index) and index.value_counts().to_dict() == other.value_counts().to_dict()
    # Fresh scores beside a held-out part's labels share some of their index by chance.
    is_fresh = any(own.dtype.kind == "i" and np.array_equal(own, np.arange(len(own))) for own in (index, other))
    return bool(shared == len(index) if is_fresh else 2 * shared > len(index))


def check_indexes(**columns: object) -> None:
    indexes = {name: index for name, value in columns.items() if (index := index_of(value, 0)) is not None}
    for (name, index), (other, its) in combinations(indexes.items(), 2):
        if _is_misaligned(index, its):
            raise ValueError(
                f"the indexes of {name} and {other} share their labels, but in other places, and crcx pairs rows by "
                f"position. To pair them by label, pass {other}.loc[{name}.index], on the labels that both have. If "
                f"the rows do pair by position, pass {other}.to_numpy()."
            )


def refuse_moved(names: Names, expected: Names, what: str, other: str) -> None:
    """Names that are simply different say nothing."""
    if names and expected and len(names) == len(expected):
        known = set(expected)
        if moved := [name for name, usual in zip(names, expected, strict=True) if name != usual and name in known]:
            raise ValueError(
                f"{what} are {listing(names)}, but {other} are {listing(expected)}: {listing(moved)} changed places. "
                "Put them in one order, or pass plain arrays to pair them by position."
            )


def refuse_transposed(axes: Names, expected: Names, other: str) -> None:
    if axes and expected:
        shared = set(axes) & set(expected)
        in_order = [axis for axis in axes if axis in shared] == [axis for axis in expected if axis in shared]
        if not in_order:
            raise ValueError(f"scores have the dimensions {axes}, but {other} are {expected}. Transpose one of them.")


def refuse_misnumbered(names: tuple[str, ...]) -> None:
    """For columns that labels name by position. Sorted as text, p10 comes before p2."""
    parts = [found.groups() for name in names if (found := NUMBERED.fullmatch(name))]
    numbers = [int(number) for _, number, _ in parts]
    if len(parts) == len(names) and len({(head, tail) for head, _, tail in parts}) == 1 and numbers != sorted(numbers):
        raise ValueError(
            f"the columns of scores are numbered out of order, as {listing(names)}, but a label k stands for the k-th "
            f"column. Put them in order, or list their labels with {keyword('classes=')}. If the labels are positions, "
            "pass a plain array."
        )


def _places(column: Array) -> Array:
    """Each entry's place among the distinct ones."""
    return np.unique(column.astype(str) if column.dtype == object else column, return_inverse=True)[1].ravel()


def _same_parts(groups: Array, labels: Array) -> bool:
    ours, theirs = _places(groups), _places(labels)
    return bool(ours.max() == theirs.max() == _places(ours * len(ours) + theirs).max())


def _tells_apart(values: Array, codes: Array) -> bool:
    """Whether each code has a range of the values to itself."""
    order = np.argsort(values)
    changes = np.flatnonzero(np.diff(codes[order]))
    return len(changes) == codes.max() and bool((values[order][changes] < values[order][changes + 1]).all())


def refuse_labels_as_groups(scores: Items, labels: Array, groups: Array) -> None:
    """A model's predictions are fine as groups, even where they are all right."""
    if not len(labels) or groups.shape != labels.shape or not _same_parts(groups[:FIRST_ROWS], labels[:FIRST_ROWS]):
        return
    codes = _places(labels)
    is_telling = len(codes) >= ROWS_A_NAME * (codes.max() + 1) or groups.tolist() == labels.tolist()
    if not codes.max() or not is_telling or not _same_parts(groups, labels):
        return
    table = as_array(scores, "scores").reshape(len(labels), -1)
    if not any(_tells_apart(own, codes) for own in (table.argmax(1), table.argmin(1), table.sum(1))):
        raise ValueError(
            f"{keyword('by=')} is the labels themselves. A row's group must be known when it is predicted, or the "
            "promise is not about the sets that are served. For a promise within each true class, use "
            "calibrate_per_class, or --per-class on the command line; to see each class's risk, evaluate by the labels."
        )
