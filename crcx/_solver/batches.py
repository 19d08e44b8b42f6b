"""Rows that came batch after batch, kept as plain arrays of their breakpoints, in memory or on disk."""

import math
import os
import pickle
import weakref
from collections.abc import Callable, Iterable, Iterator
from threading import Lock
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from crcx._input.arrays import Array, Runs
from crcx._input.keys import encode, members
from crcx._input.spec import InputSpec
from crcx._input.threads import over_chunks, run
from crcx._solver.engine import Engine
from crcx._solver.rows import Rows, added, rows_of
from crcx._solver.solver import PILOTS, Guess, Source, T, Window
from crcx._solver.sources import LEAST_LIMIT, fold_chunks, guesses_within, mean_by_cluster
from crcx._solver.traits import Counts, LossSpec
from crcx._support import FilePath
from crcx_ext.kernels import Tally, refuse_rises, restore_steps

SEGMENT_BYTES = 1 << 22
SEGMENT_BATCHES = 256  # tiny batches each leave some arrays, which cost more than their breakpoints
BUCKET_SHARE = 8  # of the memory limit: the means of clusters take several times their rows' bytes

# Some rows: their `sizes`, and `values` end to end. Steps have `points` and `firsts` too. Without those, the values are
# the scores of the things that a row may miss. Rows may have their `classes` and `clusters`.
Segment = dict[str, Array]
BY_ITEM = ("points", "values")
Place = bytes | int  # a pickle, or where it lies in the file


def _remove(file: BinaryIO, owner: int) -> None:
    file.raw.close()  # type: ignore[attr-defined]  # without a flush, which a full disk would fail again
    if os.getpid() == owner:  # not a forked child, such as a data loader's
        os.remove(file.name)
        os.rmdir(os.path.dirname(file.name))


class Spill:
    """Keeps so many bytes in memory, and the rest in a temporary folder that goes when this is closed or collected."""

    def __init__(self, limit: int, folder: FilePath | None) -> None:
        self.limit, self.room, self.folder = limit, limit, folder
        self.file: BinaryIO | None = None
        self.close: Callable[[], object] = lambda: None
        self.lock = Lock()

    def add(self, value: object) -> Place:
        packed = pickle.dumps(value, 5)
        if len(packed) <= self.room:
            self.room -= len(packed)
            return packed
        import tempfile  # slow to import, and seldom needed

        try:
            if self.file is None:
                self.file = open(f"{tempfile.mkdtemp(prefix='crcx-', dir=self.folder)}/breakpoints", "w+b")  # noqa: SIM115
                self.close = weakref.finalize(self, _remove, self.file, os.getpid())
            place = self.file.seek(0, os.SEEK_END)
            pickle.dump(value, self.file, 5)
            self.file.flush()
        except OSError as error:
            raise OSError(
                error.errno,
                f"cannot spill breakpoints to {self.folder or tempfile.gettempdir()}: {error.strerror}. Free some "
                "disk space, pass another spill_dir, or raise memory_limit",
            ) from error
        return place

    def read(self, place: Place) -> Any:
        # Only what `add` wrote, in a folder of its own, is ever unpickled.
        if isinstance(place, bytes):
            return pickle.loads(place)
        assert self.file is not None
        with self.lock:
            self.file.seek(place)
            return pickle.load(self.file)


def joined(segments: Iterable[Segment]) -> Segment:
    first, *others = segments
    return (
        {name: np.concatenate([own, *(other[name] for other in others)]) for name, own in first.items()}
        if others
        else first
    )


def packed(rows: Rows) -> Segment:
    def pack(chunk: slice) -> Segment:
        parts = rows.cut(chunk).parts
        if rows.gather:
            return dict(zip(("values", "sizes"), rows.gather(*parts), strict=True))
        refuse_rises(steps := rows.to_steps(*parts))  # now, so that an error names the row in its batch
        firsts, points, values, offsets = steps.parts()
        return {"values": values.copy(), "sizes": np.diff(offsets), "points": points.copy(), "firsts": firsts.copy()}

    return joined(over_chunks(pack, rows.chunks()))


def _offsets(segment: Segment) -> Array:
    return np.append(0, np.cumsum(segment["sizes"]))


def unpacked(segment: Segment, engine: Engine, spec: LossSpec) -> Rows:
    if "points" in segment:
        return rows_of(restore_steps(segment["firsts"], segment["points"], segment["values"], _offsets(segment)), spec)
    assert engine.share is not None
    return engine.share.rows(Runs(segment["values"], _offsets(segment)), spec)


class Stream(NamedTuple):
    """The rows of one problem, or of the classes that share them. It never changes, so a failure leaves it whole."""

    classes: list[Any]
    spec: LossSpec
    inputs: InputSpec
    counts: Counts = ()  # the census, as far as it does not depend on the threshold
    size: int = 0  # rows
    nbytes: int = 0
    sealed: tuple[tuple[int, Place], ...] = ()  # segments, each with its number of rows
    pending: tuple[Segment, ...] = ()
    pending_bytes: int = 0

    def emptied(self) -> "Stream":
        return Stream(self.classes, self.spec, self.inputs, self.counts)

    def with_segment(self, segment: Segment, spill: Spill, streams: int = 1) -> "Stream":
        """So many `streams` share the room that is left."""
        size, nbytes = len(segment["sizes"]), sum(array.nbytes for array in segment.values())
        grown = self._replace(size=self.size + size, nbytes=self.nbytes + nbytes)
        pending, pending_bytes = (*self.pending, segment), self.pending_bytes + nbytes
        if pending_bytes <= min(SEGMENT_BYTES, spill.room // streams) and len(pending) < SEGMENT_BATCHES:
            return grown._replace(pending=pending, pending_bytes=pending_bytes)
        whole = joined(pending)
        return grown._replace(
            sealed=(*self.sealed, (len(whole["sizes"]), spill.add(whole))), pending=(), pending_bytes=0
        )

    def beside(self, other: "Stream", fixed_shape: bool) -> "Stream":
        """With what is known of another's rows, which must be of the same kind."""
        spec, inputs = self.spec.joined(other.spec), self.inputs.joined(other.inputs, fixed_shape)
        return self._replace(spec=spec, inputs=inputs, counts=added([self.counts, other.counts]))

    def segments(self, spill: Spill) -> Iterator[Segment]:
        yield from (spill.read(place) for _, place in self.sealed)
        yield from self.pending


class StreamSource(Source):
    """`census` counts at a threshold, where the stream's own counts will not do."""

    def __init__(
        self, stream: Stream, spill: Spill, engine: Engine, census: Callable[[float | None], Counts] | None = None
    ) -> None:
        self.stream, self.spill, self.engine, self.census = stream, spill, engine, census
        self.spec, self.inputs, self.size = stream.spec, stream.inputs, stream.size
        self.limit = 4 * LEAST_LIMIT
        self.starts = np.cumsum([0, *(size for size, _ in stream.sealed)]).tolist()

    def _rows(self, index: int) -> Rows:
        stream = self.stream
        segment = self.spill.read(stream.sealed[index][1]) if index < len(stream.sealed) else joined(stream.pending)
        return unpacked(segment, self.engine, self.spec)

    @property
    def _count(self) -> int:
        return len(self.stream.sealed) + bool(self.stream.pending)

    def fold(self, window: Window) -> Tally:
        def scan(index: int, tally: Tally) -> None:
            rows = self._rows(index)
            rows.scan(slice(0, rows.size), tally, self.starts[index])

        return fold_chunks(scan, self._count, window)

    def guesses(self, share: float, window: Window) -> list[Guess]:
        count = min(PILOTS, self._count) if self.stream.nbytes > SEGMENT_BYTES else 0
        sampled = (self._rows(self._count * index // count) for index in range(count))
        return [found for rows in sampled for found in guesses_within(rows, math.ceil(PILOTS / count), share, window)]

    def each(self, task: Callable[[Rows], T]) -> list[T]:
        return run(lambda index: task(self._rows(index)), self._count)

    def counts(self, lam: float | None) -> Counts:
        return self.census(lam) if self.census else self.stream.counts

    def dealt(self, code_of: Callable[[Segment], Array], count: int, spill: Spill) -> list["StreamSource"]:
        """The rows of each code, copied into another `spill`."""
        streams = [self.stream.emptied()] * count
        for segment in self.stream.segments(self.spill):
            items = {name: Runs(segment[name], _offsets(segment)) for name in BY_ITEM if name in segment}
            for code, rows in enumerate(members(code_of(segment), count)):
                if len(rows):
                    some = {
                        name: items[name][rows].values if name in items else own[rows] for name, own in segment.items()
                    }
                    streams[code] = streams[code].with_segment(some, spill, count)
        return [StreamSource(stream, spill, self.engine) for stream in streams]

    def cluster_means(self, spill: Spill) -> "StreamSource":
        """A cluster's rows may lie anywhere, so they are first dealt into buckets that fit in memory."""
        count = self.stream.nbytes // max(spill.limit // BUCKET_SHARE, SEGMENT_BYTES) + 1

        def bucket_of(segment: Segment) -> Array:
            return np.fromiter((hash((key,)) % count for key in segment["clusters"]), np.int64)

        means = self.stream.emptied()._replace(spec=self.spec._replace(binary=False))
        for bucket in self.dealt(bucket_of, count, spill) if count > 1 else [self]:
            if bucket.size:
                segment = joined(bucket.stream.segments(bucket.spill))
                names, codes = encode(segment["clusters"], "clusters", bucket.size)
                rows = mean_by_cluster(unpacked(segment, self.engine, self.spec), codes, len(names))
                means = means.with_segment(packed(rows), spill)
        return StreamSource(means, spill, self.engine)
