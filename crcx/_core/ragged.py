"""Samples whose shapes may differ."""

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise
from operator import attrgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray

SIZE, SHAPE = attrgetter("size"), attrgetter("shape")  # mapped over a million rows, these stay in C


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


class Runs(Ragged):
    """Runs of one array's rows, which need no Python object each. Run i is values[offsets[i]:offsets[i + 1]]."""

    def __init__(self, values: NDArray[Any], offsets: NDArray[Any]) -> None:
        lengths = np.diff(offsets)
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
            return Runs(self.values[starts[0] : stops[-1]], np.append(starts, stops[-1]) - starts[0])
        offsets = np.append(0, np.cumsum(stops - starts))
        return Runs(self.values[np.repeat(starts - offsets[:-1], stops - starts) + np.arange(offsets[-1])], offsets)

    def __repr__(self) -> str:
        return f"<{len(self):,} arrays, with {len(self.values):,} rows in all>"

    def flat(self) -> NDArray[Any]:
        return self.values.reshape(-1)

    def holding(self, values: NDArray[Any]) -> "Runs":
        """The same runs of other values."""
        return Runs(values, self.offsets)


def refuse_long_table(scores: Any) -> None:
    """For where an entry's place in its sample says which class it is. A long table's rows come in any order."""
    if isinstance(scores, Runs):
        raise ValueError(
            "here each class or model needs a column of its own, and the rows of a long table do not say which is "
            "theirs. Pivot the table, so that it has a row for each sample."
        )
