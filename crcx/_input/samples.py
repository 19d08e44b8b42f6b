"""Long tables, with one row an item and a column that names its sample."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from crcx._input.arrays import Array, Runs, as_array, as_column, check_lengths, contiguous, refuse_first
from crcx._input.keys import encode
from crcx._input.pairing import check_indexes, refuse_shuffled
from crcx._input.precision import float_type
from crcx_ext.kernels import number_by_appearance, order_by_code


class Samples:
    """Gathers the rows of a long table by `ids`, which name each row's query, answer or image. Any order will do.

    >>> import crcx
    >>> samples = crcx.Samples(["b", "a", "b", "c"])
    >>> scores, labels = samples.split([0.9, 0.8, 0.2, 0.7]), samples.split([1, 1, 0, 1])
    >>> samples.ids.tolist(), scores[0]
    (['b', 'a', 'c'], array([0.9, 0.2]))
    >>> cal = crcx.calibrate(scores, labels, loss="false_negative_rate", alpha=0.5)
    >>> samples.join(cal.predict(scores))
    array([ True,  True, False, False])
    """

    __module__ = "crcx"

    def __init__(self, ids: Any) -> None:
        refuse_shuffled(ids=ids)
        column = as_array(ids, "ids")
        column = as_column(column, "ids", len(column) if column.ndim else 1)
        numbers = column if column.dtype.kind in "iub" else encode(column, "ids", len(column))[1]
        self._order, self._offsets = order_by_code(*number_by_appearance(contiguous(numbers, np.int64)))
        self._ids = column[self._order[self._offsets[:-1]]]
        self._given = ids if hasattr(ids, "iloc") else None  # for its index
        self._ids.flags.writeable = False

    @property
    def ids(self) -> Array:
        """The distinct ids, in order of first appearance."""
        return self._ids

    def __len__(self) -> int:
        return len(self._ids)

    def __reduce__(self) -> tuple[type["Samples"], tuple[object]]:
        sizes = np.diff(self._offsets)
        return Samples, (
            self.join(Runs(self._ids.repeat(sizes), self._offsets)) if self._given is None else self._given,
        )

    def __repr__(self) -> str:
        return f"<Samples: {len(self):,}, from {len(self._order):,} rows>"

    def _column(self, column: Any) -> Array:
        refuse_shuffled(column=column)
        check_indexes(ids=self._given, column=column)
        values = as_array(column, "column")
        check_lengths(len(self._order), np.atleast_1d(values), "column")
        return values[:, 0] if values.shape[1:] == (1,) else values

    def split(self, column: Any) -> Sequence[Array]:
        """An array for each sample, with its rows in the table's order. `column` may be several, as (rows, k)."""
        return Runs(self._column(column).take(self._order, 0), self._offsets, float_type(column))

    def first(self, column: Any) -> Array:
        """One value a sample, for `by`, `clusters`, `weights` or ratios. The column must not vary within a sample."""
        values = self._column(column)
        _, codes = encode(values, "column", len(self._order))
        firsts = self._order[self._offsets[:-1]]
        varies = np.empty(len(codes), bool)
        varies[self._order] = codes[self._order] != np.repeat(codes[firsts], np.diff(self._offsets))
        problem = "{} is not the value in its sample's first row. A sample has one group, cluster or weight."
        refuse_first(varies, values, None, "column", problem)
        return values[firsts]

    def join(self, sets: Any) -> Array:
        """What `predict` gave for the samples, as one array in the order of the table's rows."""
        if len(sets) != len(self):
            raise ValueError(f"sets must have one entry for each of the {len(self):,} samples, not {len(sets):,}")
        if isinstance(sets, Runs):
            values = sets.values
            lengths = np.diff(sets.offsets)
        elif isinstance(sets, np.ndarray) and sets.ndim > 1:
            values = sets.reshape(-1, *sets.shape[2:])
            lengths = np.full(len(sets), sets.shape[1])
        else:
            rows = [np.atleast_1d(row) for row in sets]
            values = np.concatenate(rows or [np.empty(0, bool)])
            lengths = np.array([len(row) for row in rows], int)
        problem = "it has {} entries, which is not the number of that sample's rows."
        refuse_first(lengths != np.diff(self._offsets), lengths, None, "sets", problem)
        joined = np.empty_like(values)
        joined[self._order] = values
        return joined
