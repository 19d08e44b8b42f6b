"""A source that is given rows batch after batch, and keeps only their breakpoints."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from crcx._core.frame import Frame
from crcx._core.rows import Origin, Rows, check_traits
from crcx._core.solver import PILOTS, Guess, Source, Window, guess
from crcx._core.threads import CHUNK
from crcx._sources.memory import LEAST_LIMIT, MemorySource
from crcx._sources.spill import Spill
from crcx_ext.kernels import EVENT_BYTES, RowError, Tally

SEGMENT_EVENTS = 1 << 18
SEGMENT_BLOCKS = 256  # tiny batches each leave an array, which costs more than its events


def for_each_batch(batches: Iterable[Any], names: Sequence[str], use: Callable[..., None]) -> None:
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


class Agreement:
    """What all batches must share, and what they say of their origin together."""

    def __init__(self, origin: Origin) -> None:
        self.origin = origin
        self.traits = Tally()
        self.count = 0

    def add(self, rows: Rows) -> None:
        self.origin.names.check(rows.origin.names, "of the first batch")
        rows.note_traits(self.traits, self.count)
        try:
            self.origin = check_traits(self.traits.seen, self.origin)
        except RowError as error:
            error.row -= self.count
            raise
        if rows.origin.shape != self.origin.shape:
            self.origin = self.origin._replace(shape=None)
        self.count += rows.size


class BatchSource(Source):
    """Its samples are added through the widest window. After `finish`, it can be folded."""

    def __init__(self, frame: Frame, window: Window, spill: Spill) -> None:
        self.frame, self.window, self.spill = frame, window, spill
        self.size = 0
        self.limit = 4 * LEAST_LIMIT
        self.origin = Origin()
        self.segment = Tally(*window)
        self.segments: list[bytes | int] = []

    def add(self, rows: Rows) -> None:
        for part in rows.chunks(4 * CHUNK):
            try:
                self.segment.absorb(MemorySource(rows.cut(part), self.size + part.start).fold(self.window))
            except RowError as error:
                error.row += part.start
                raise
            if self.segment.events >= SEGMENT_EVENTS or self.segment.blocks >= SEGMENT_BLOCKS:
                self.set_aside()
        self.size += rows.size

    def set_aside(self) -> None:
        self.segments.append(self.spill.add(self.segment, self.segment.events * EVENT_BYTES))
        self.segment = Tally(*self.window)

    def finish(self, origin: Origin) -> None:
        self.set_aside()
        self.origin = origin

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
