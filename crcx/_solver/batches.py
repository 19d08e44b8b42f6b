"""Rows that come batch after batch, of which only the breakpoints are kept."""

import os
import pickle
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, BinaryIO

import numpy as np

from crcx._input.arrays import Array, flat
from crcx._input.checks import renumbered
from crcx._input.keys import encode
from crcx._input.labels import Marks
from crcx._input.spec import UNKNOWN, InputSpec
from crcx._input.threads import CHUNK
from crcx._solver.budget import Counts, LossSpec
from crcx._solver.rows import Counter, Rows, added, no_census, rows_of
from crcx._solver.solver import PILOTS, Guess, Source, Window, guess
from crcx._solver.sources import LEAST_LIMIT, MemorySource, Problem, mean_by_cluster
from crcx_ext.kernels import EVENT_BYTES, RowError, Steps, Tally, concatenate_steps, refuse_rises

SEGMENT_EVENTS = 1 << 18
SEGMENT_BLOCKS = 256  # tiny batches each leave an array, which costs more than its events


class Spill:
    def __init__(self, memory_limit: int, folder: Any, cleanup: ExitStack) -> None:
        self.room, self.folder, self.cleanup = memory_limit, folder, cleanup
        self.file: BinaryIO | None = None

    def add(self, value: Any, size: int) -> bytes | int:
        """Gives what `read` takes: a pickle, or its place in the file. `size` is about its bytes."""
        if size < self.room:
            packed = pickle.dumps(value, 5)
            self.room -= len(packed)
            return packed
        import tempfile  # slow to import, and seldom needed

        try:
            if self.file is None:
                folder = self.cleanup.enter_context(tempfile.TemporaryDirectory(prefix="crcx-", dir=self.folder))
                self.file = open(f"{folder}/breakpoints", "w+b")  # noqa: SIM115
                self.cleanup.callback(self.file.raw.close)  # without a flush, which a full disk would fail again
            place = self.file.seek(0, os.SEEK_END)
            pickle.dump(value, self.file, 5)
            self.file.flush()
        except OSError as error:
            raise OSError(
                error.errno,
                f"cannot spill breakpoints to {self.folder or tempfile.gettempdir()}: {error.strerror}. Free some "
                f"disk space ({EVENT_BYTES} bytes a breakpoint), pass another spill_dir, or raise memory_limit",
            ) from error
        return place

    def read(self, kept: bytes | int) -> Any:
        # Only what `add` wrote, in a folder of this call's own, is ever unpickled.
        if isinstance(kept, bytes):
            return pickle.loads(kept)
        assert self.file is not None
        self.file.seek(kept)
        return pickle.load(self.file)


class BatchSource(Source):
    """Its samples are added through the widest window. After `finish`, it can be folded."""

    def __init__(self, spec: LossSpec, window: Window, spill: Spill) -> None:
        self.spec, self.window, self.spill = spec, window, spill
        self.size = 0
        self.limit = 4 * LEAST_LIMIT
        self.inputs = UNKNOWN
        self.segment = Tally(*window)
        self.segments: list[bytes | int] = []

    def add(self, rows: Rows) -> None:
        for part in rows.chunks(4 * CHUNK):
            with renumbered(part.start):
                self.segment.absorb(MemorySource(rows.cut(part), self.size + part.start).fold(self.window))
            if self.segment.events >= SEGMENT_EVENTS or self.segment.blocks >= SEGMENT_BLOCKS:
                self.set_aside()
        self.size += rows.size

    def set_aside(self) -> None:
        self.segments.append(self.spill.add(self.segment, self.segment.events * EVENT_BYTES))
        self.segment = Tally(*self.window)

    def finish(self, inputs: InputSpec) -> None:
        self.set_aside()
        self.inputs = inputs

    def fold(self, window: Window) -> Tally:
        tally = Tally(*window)
        for segment in self.segments:
            tally.rescan(self.spill.read(segment))
        return tally

    def guesses(self, share: float, window: Window) -> list[Guess]:
        count = len(self.segments)
        if count <= PILOTS:
            return []
        return [guess(self.spill.read(self.segments[count * pilot // PILOTS]), share) for pilot in range(PILOTS)]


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
            size = sum(flat(part.labels if isinstance(part, Marks) else part).nbytes for part in parts)
            self.kept.append(self.spill.add(parts, size))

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
        rows = rows_of(concatenate_steps([*self.waiting, steps]), self.source.spec)
        self.source.add(mean_by_cluster(rows, codes, len(names)))
        self.waiting = []

    def finish(self, inputs: InputSpec) -> Problem:
        if self.waiting:
            self._release(concatenate_steps([]), np.empty(0, np.int64))
        self.source.finish(inputs)
        return Problem(self.source, self.rows, self.census.counts, self.clustered)
