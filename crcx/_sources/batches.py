"""A source that reads batches once, and keeps their breakpoints in memory or on disk."""

import pickle
import tempfile
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from itertools import chain
from typing import Any, BinaryIO

from crcx._core.errors import warn
from crcx._core.names import check_indexes, names_of
from crcx._core.rows import Origin, Rows, check_traits
from crcx._core.scorer import Scorer, doubt_direction, scorer_of
from crcx._core.solver import PILOTS, Source, Window, guess
from crcx._core.threads import CHUNK
from crcx._sources.memory import LEAST_LIMIT, MemorySource
from crcx_ext.kernels import EVENT_BYTES, RowError, Tally

SEGMENT_EVENTS = 1 << 18
SEGMENT_BLOCKS = 256  # tiny batches each leave an array, which costs more than its events


class Spill:
    """Tallies of the widest window. Those past a memory limit go to a file in a temporary folder."""

    def __init__(self, memory_limit: int, folder: Any, cleanup: ExitStack) -> None:
        self.room, self.folder, self.cleanup = memory_limit, folder, cleanup
        self.segments: list[bytes | int] = []  # each a pickle, or its place in the file
        self.file: BinaryIO | None = None

    def add(self, tally: Tally) -> None:
        if tally.events * EVENT_BYTES < self.room:
            self.segments.append(packed := pickle.dumps(tally, 5))
            self.room -= len(packed)
            return
        try:
            if self.file is None:
                folder = self.cleanup.enter_context(tempfile.TemporaryDirectory(prefix="crcx-", dir=self.folder))
                self.file = open(f"{folder}/breakpoints", "w+b")  # noqa: SIM115
                self.cleanup.callback(self.file.raw.close)  # without a flush, which a full disk would fail again
            self.segments.append(self.file.tell())
            pickle.dump(tally, self.file, 5)
            self.file.flush()
        except OSError as error:
            raise OSError(
                error.errno,
                f"cannot spill breakpoints to {self.folder or tempfile.gettempdir()}: {error.strerror}. Free some "
                f"disk space ({EVENT_BYTES} bytes a breakpoint), pass another spill_dir, or raise memory_limit",
            ) from error

    def read(self, index: int) -> Tally:
        # Only what `add` wrote, in a folder of this call's own, is ever unpickled.
        segment = self.segments[index]
        if isinstance(segment, bytes):
            return pickle.loads(segment)
        assert self.file is not None
        self.file.seek(segment)
        return pickle.load(self.file)


class BatchSource(Source):
    """Binds the first batch at once, for its frame. `read` takes in the rest, and then it can be folded."""

    def __init__(self, scorer: Scorer, batches: Iterable[Any], spill: Spill) -> None:
        self.scorer, self.spill, self.size, self.origin = scorer, spill, 0, Origin()
        self.limit = 4 * LEAST_LIMIT
        self.starts: list[int] = []  # each batch's first row
        bound = self._bind(batches)
        first = next(bound, None)
        if first is None:
            raise ValueError("batches gave no rows to calibrate on. A generator can be read only once.")
        self.scorer, self.frame, self.origin = scorer_of(first.origin.loss), first.frame, first.origin
        if doubt := doubt_direction(scorer, first):
            warn(doubt)
        self.pending: Iterator[Rows] = chain(iter([first]), bound)

    def _bind(self, batches: Iterable[Any]) -> Iterator[Rows]:
        for batch in batches:
            number = len(self.starts)
            self.starts.append(self.size)
            if not isinstance(batch, (tuple, list)) or len(batch) != 2:
                raise TypeError(f"batch {number} must be a pair (scores, labels), not {type(batch).__name__}")
            if all(isinstance(part, list) and not part for part in batch):  # no shape to check
                continue
            try:
                check_indexes(scores=batch[0], labels=batch[1])
                rows = self.scorer.read(*batch).named(names_of(self.scorer.loss, *batch))
                self.origin.names.check(rows.origin.names, "of the first batch")
            except RowError as error:
                error.batch = number
                raise
            except (TypeError, ValueError) as error:
                raise (TypeError if isinstance(error, TypeError) else ValueError)(f"batch {number}: {error}") from error
            del batch  # so that two batches are never held at once
            if rows.size:
                yield rows
            del rows

    def read(self, window: Window) -> None:
        segment, traits = Tally(*window), Tally()
        for rows in self.pending:
            try:
                for part in rows.chunks(4 * CHUNK):
                    segment.absorb(self._scan(rows, part, window))
                    if segment.events >= SEGMENT_EVENTS or segment.blocks >= SEGMENT_BLOCKS:
                        self.spill.add(segment)
                        segment = Tally(*window)
                rows.note_traits(traits, self.size)
                self.origin = check_traits(traits.seen, self.origin)
            except RowError as error:
                error.batch = bisect_right(self.starts, error.row) - 1
                error.row -= self.starts[error.batch]
                raise
            self.size += rows.size
            if rows.origin.shape != self.origin.shape:
                self.origin = self.origin._replace(shape=None)
            del rows
        self.spill.add(segment)

    def _scan(self, rows: Rows, part: slice, window: Window) -> Tally:
        first_row = self.size + part.start
        try:
            return MemorySource(rows.cut(part), first_row).fold(window)
        except RowError as error:
            error.row += first_row
            raise

    def fold(self, window: Window) -> Tally:
        tally = Tally(*window)
        for index in range(len(self.spill.segments)):
            tally.rescan(self.spill.read(index))
        return tally

    def guesses(self, share: float, window: Window) -> list[tuple[float, float] | None]:
        count = len(self.spill.segments)
        if count <= PILOTS:
            return []
        return [guess(self.spill.read(count * pilot // PILOTS), share) for pilot in range(PILOTS)]
