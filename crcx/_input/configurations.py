"""Tables with a row for each sample and a column for each configuration, and their sums without a copy."""

from collections.abc import Mapping
from typing import Any, NamedTuple, NoReturn

import numpy as np

from crcx._input.arrays import Array, Data, as_numbers, true_by_column
from crcx._input.checks import listing
from crcx._input.containers import index_of, names_of_columns, unwrapped
from crcx._input.threads import run
from crcx_ext.kernels import RowError

BLOCK_BYTES = 1 << 21  # which stay in cache for the few passes over them, and hide the overhead of Python
LEAST_HEIGHT = 32  # of a block, so that adding its sums to the totals costs little beside it
STRETCHES = 64  # of blocks, which threads take in turn
MOST_TERMS = 2048  # whose sum in units of 2^-52 fits in 64 bits
ONE = np.float64(1).view(np.uint64)

Block = tuple[slice, slice]


class TableReader:
    """Reads the tables of one call, and holds each against those before it."""

    def __init__(self) -> None:
        self.shape: tuple[int, ...] = ()
        self.names: list[Any] | None = None  # of the columns, once a table has named them
        self._index: Any = None
        self._sources: dict[str, str] = {}  # which argument each of those came from

    def read(self, given: Data, name: str) -> Array:
        given = unwrapped(given, name)
        table = as_numbers(given, name)
        if table.ndim != 2 or not table.size:
            raise ValueError(
                f"{name} must have shape (n, K), with a row for each sample and a column for each configuration, not "
                f"{table.shape}. Put the configurations side by side with np.column_stack, or in a frame."
            )
        if (names := names_of_columns(given)) is not None:
            self._check_names(names, name)
        first = self._sources.setdefault("shape", name)
        self.shape = self.shape or table.shape
        if table.shape != self.shape:
            raise ValueError(f"{name} has shape {table.shape}, but {first} has {self.shape}")
        self.check_index(given, name)
        return table

    def _check_names(self, names: list[Any], name: str) -> None:
        if len(set(names)) < len(names):
            raise ValueError(f"{name} has the column {next(own for own in names if names.count(own) > 1)!r} twice")
        first = self._sources.setdefault("names", name)
        self.names = self.names or names
        if names != self.names:
            raise ValueError(
                f"the columns of {name} are {listing(names)}, but those of {first} are {listing(self.names)}. Give "
                "all tables the same columns in one order."
            )

    def check_index(self, given: object, name: str) -> None:
        if (index := index_of(given, 0)) is None:
            return
        first = self._sources.setdefault("index", name)
        self._index = index if self._index is None else self._index
        if not index.equals(self._index):
            raise ValueError(
                f"the index of {name} is not that of {first}, so their rows may be different samples. Align them "
                "with .loc, or pass plain arrays to pair rows by position."
            )


def has_whole_type(given: Any, table: Array) -> bool:
    """Booleans or whole numbers. A pandas frame's become floats in `table` if they are nullable, or mixed."""
    types = given.dtypes if hasattr(given, "iloc") else [table.dtype]
    return all(own.kind in "biu" for own in types)


def by_risk(given: Data | None, name: str, unnamed: str) -> dict[Any, tuple[Data, str]]:
    """Each risk's table, with what errors call it."""
    if not isinstance(given, Mapping):
        return {} if given is None else {unnamed: (given, name)}
    return {risk: (table, f"{name}[{risk!r}]") for risk, table in given.items()}  # type: ignore[misc]


def _blocks(table: Array, picked: Array | None) -> list[Block]:
    """Cut along the order in memory, which for a frame is by column. Each holds about as many `picked` entries."""
    rows, columns = table.shape
    items = BLOCK_BYTES // table.itemsize
    if picked is not None:
        items = items * rows // max(int(np.count_nonzero(picked)), 1)
    if abs(table.strides[0]) < abs(table.strides[1]):
        height = min(rows, items, MOST_TERMS if table.itemsize == 8 else rows)
        width = items // height
    else:
        width = min(columns, BLOCK_BYTES // table.itemsize // LEAST_HEIGHT)
        height = items // width
    tops, lefts = range(0, rows, height), range(0, columns, width)
    return [(slice(top, top + height), slice(left, left + width)) for left in lefts for top in tops]


def _part(table: Array, block: Block, rows: Array | None) -> Array:
    """A block, less the rows that the booleans `rows` leave out."""
    values = table[block]
    if rows is None:
        return values
    return values.T.compress(rows[block[0]], 1).T if values.flags.f_contiguous else values[rows[block[0]]]


def _as_marks(values: Array) -> Array | None:
    """As booleans, if all are 0 or 1."""
    if values.dtype == bool:
        return values
    if values.dtype == np.uint8:
        return values.view(bool) if values.max(initial=0) <= 1 else None
    if not {0, 1}.issuperset(values[:1, :8].ravel().tolist()):  # which spares most other tables two passes
        return None
    ones = values == 1
    return ones if np.count_nonzero(ones) + np.count_nonzero(values == 0) == values.size else None


def _in_units(losses: Array) -> Array:
    """The sums by column, in units of 2^-52. The last bits of 1 + loss count those units, and add up exactly."""
    sums = np.einsum("ij->j", np.add(losses, 1, dtype=np.float64).view(np.uint64))
    return sums - np.uint64(len(losses) * int(ONE) % 2**64)


class Totals(NamedTuple):
    """For each column."""

    sums: Array
    counts: Any  # one for all, unless only some samples count
    binary: bool  # all that count are 0 or 1


class Losses(NamedTuple):
    table: Array
    name: str
    counted: Array | None = None
    counted_name: str = ""

    def totals(self, weights: Array | None = None, rows: Array | None = None) -> Totals:
        """Of all the rows, or of those that the booleans `rows` mark. It checks the losses as it goes."""
        blocks = _blocks(self.table, rows)
        step = -(-len(blocks) // STRETCHES)
        parts = run(lambda part: self._add(blocks[part * step :][:step], weights, rows), -(-len(blocks) // step))
        rounded, rests, counts = sum(part for part, _ in parts)  # type: ignore[misc]
        size = len(self.table) if rows is None else int(np.count_nonzero(rows))
        binary = all(binary for _, binary in parts)
        return Totals(rounded + rests, size if self.counted is None else counts.astype(np.int64), binary)

    def _add(self, blocks: list[Block], weights: Array | None, rows: Array | None) -> tuple[Array, bool]:
        """A sum is kept in two parts, so that rounding cannot lift it past a whole number."""
        sums = rounded, rests, counts = np.zeros((3, self.table.shape[1]))
        binary = True
        for block in blocks:
            values, across = _part(self.table, block, rows), block[1]
            if self.counted is not None:
                if (counted := _as_marks(_part(self.counted, block, rows))) is None:
                    self._refuse()
                counts[across] += true_by_column(counted)
                values = values & counted if values.dtype == bool else np.where(counted, values, 0)
            marks = _as_marks(values)
            binary &= marks is not None
            if marks is None and not 0 <= values.min() <= values.max() <= 1:
                self._refuse()
            if weights is not None:
                values = values * _part(weights[:, None], (block[0], slice(None)), rows)
            elif marks is not None:
                rounded[across] += true_by_column(marks)
                continue
            if values.itemsize < 8:  # whose sums have bits to spare
                rests[across] += values.sum(0, np.float64)
                continue
            for top in range(0, len(values), MOST_TERMS):
                units = _in_units(values[top : top + MOST_TERMS])
                rounded[across] += (units >> 26) * 2.0**-26
                rests[across] += (units & (1 << 26) - 1) * 2.0**-52
        return sums, binary

    def _refuse(self) -> NoReturn:
        """For the first row that is at fault."""
        for row, values in enumerate(self.table):
            counted = np.ones(len(values), bool) if self.counted is None else self.counted[row]
            if (bad := (counted != 0) & (counted != 1)).any():
                problem = f"{counted.item(bad.argmax())!r} in column {bad.argmax()} is neither True nor False."
                raise RowError(self.counted_name, row, problem)
            if (bad := (counted == 1) & ~((values >= 0) & (values <= 1))).any():
                value, column = values.item(bad.argmax()), bad.argmax()
                problem = f"the loss {value!r} in column {column} is outside [0, 1]. Divide by the greatest possible."
                if value != value:
                    problem = f"the loss in column {column} is NaN. Every configuration needs one for every sample."
                raise RowError(self.name, row, problem)
        raise ValueError(f"{self.name} changed while it was read")


def column_means(table: Array, name: str, rows: Array | None = None) -> Array:
    """Of any finite numbers."""
    sums = np.zeros(table.shape[1])
    for block in _blocks(table, rows):
        values = _part(table, block, rows)
        with np.errstate(invalid="ignore", over="ignore"):
            sums[block[1]] += true_by_column(values) if values.dtype == bool else values.sum(0, np.float64)
    if (bad := ~np.isfinite(sums)).any():
        raise ValueError(f"{name} must be finite, but column {bad.argmax()} has a NaN or an infinity")
    return sums / (len(table) if rows is None else np.count_nonzero(rows))
