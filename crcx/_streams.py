"""Problems whose rows come in batches."""

from collections.abc import Callable
from typing import Any

import numpy as np

from crcx._core.arrays import Array, flat
from crcx._core.keys import encode
from crcx._core.rows import Counter, Counts, Origin, Rows, added, no_census, rows_of
from crcx._problem import Problem, mean_by_cluster
from crcx._sources.batches import BatchSource
from crcx._sources.spill import Spill
from crcx_ext.kernels import RowError, Steps, concatenate_steps, refuse_rises


class Clusters:
    """Numbers the clusters of batch after batch. The rows of one must be consecutive, and may span batches."""

    def __init__(self) -> None:
        self.numbers: dict[Any, int] = {}

    def number(self, clusters: Any, rows: int) -> Array:
        names, codes = encode(clusters, "clusters", rows)
        starts = np.flatnonzero(np.diff(codes, prepend=-1))
        numbers = []
        for start, code in zip(starts.tolist(), codes[starts].tolist(), strict=True):
            numbers.append(self.numbers.setdefault(names[code], len(self.numbers)))
            if numbers[-1] != len(self.numbers) - 1:
                problem = f"{names[code]!r} comes back after another cluster. A cluster's rows must be consecutive."
                raise RowError("clusters", start, problem)
        return np.repeat(numbers, np.diff(starts, append=rows))


class Census:
    """What the report says of the rows. Where that depends on the threshold, they are kept until it is known."""

    def __init__(self, spill: Spill) -> None:
        self.spill = spill
        self.so_far: Counts = ()
        self.kept: list[bytes | int] = []
        self.counter_at: Callable[[float | None], Counter | None] = no_census

    def add(self, rows: Rows) -> None:
        needs_threshold = rows.census(None) is None and rows.census(0.0) is not None
        if not needs_threshold:
            self.so_far = added([self.so_far, rows.counts(None)])
            return
        self.counter_at = rows.census
        for chunk in rows.chunks():
            parts = rows.cut(chunk).parts
            self.kept.append(self.spill.add(parts, sum(flat(part).nbytes for part in parts)))

    def counts(self, lam: float | None) -> Counts:
        count = self.counter_at(lam)
        return self.so_far if count is None else added(count(*self.spill.read(parts)) for parts in self.kept)


class Stream:
    """One problem. With clusters, the rows of the last one wait until it is known to be whole."""

    def __init__(self, source: BatchSource) -> None:
        self.source, self.rows, self.clustered = source, 0, False
        self.waiting: list[Steps] = []
        self.waiting_for = -1
        self.census = Census(source.spill)

    def add(self, rows: Rows, clusters: Array | None) -> None:
        self.rows += rows.size
        self.clustered = clusters is not None
        if clusters is None:
            self.source.add(rows)
        elif rows.size:
            self._add_clusters(rows.steps(), clusters)
        self.census.add(rows)

    def _add_clusters(self, steps: Steps, clusters: Array) -> None:
        refuse_rises(steps)  # now, so that an error names the row in its batch
        last = int(np.searchsorted(clusters, clusters[-1]))
        if clusters[-1] != self.waiting_for:
            self._release(steps.between(0, last), clusters[:last])
        self.waiting.append(steps.take(np.arange(last, len(clusters))))
        self.waiting_for = clusters[-1]

    def _release(self, steps: Steps, clusters: Array) -> None:
        """The waiting rows, and these after them."""
        waiting = np.full(sum(map(len, self.waiting)), self.waiting_for)
        names, codes = np.unique(np.append(waiting, clusters), return_inverse=True)
        rows = rows_of(concatenate_steps([*self.waiting, steps]), self.source.frame)
        self.source.add(mean_by_cluster(rows, codes, len(names)))
        self.waiting = []

    def finish(self, origin: Origin) -> Problem:
        if self.waiting:
            self._release(concatenate_steps([]), np.empty(0, np.int64))
        self.source.finish(origin)
        return Problem(self.source, self.rows, self.census.counts, self.clustered)
