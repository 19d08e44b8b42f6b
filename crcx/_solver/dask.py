"""A source of Dask arrays. Blocks are scanned where they lie, and only tallies travel."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from crcx._input.arrays import Array, check_lengths
from crcx._input.checks import renumbered, warn
from crcx._input.spec import UNKNOWN, InputSpec
from crcx._input.threads import using
from crcx._solver.engine import Engine, Measured, doubt_direction
from crcx._solver.rows import Rows, added
from crcx._solver.solver import PILOTS, Guess, Source, T, Window
from crcx._solver.sources import MemorySource, guesses_within
from crcx._solver.traits import Counts, LossSpec
from crcx._support import optional_module
from crcx_ext.kernels import RowError, Tally

TRAVELLING_EVENTS = 1 << 15  # a tally that holds more turns coarse, so none is above 0.8 MB
CURVE_EVENTS = 50_000_000
FAN_IN = 8

Scanned = tuple[Tally, InputSpec] | RowError


class Block(NamedTuple):
    first_row: int
    size: int
    parts: list[Any]  # of each array, delayed


def _sized(array: Any) -> Any:
    return array.copy().compute_chunk_sizes() if np.isnan(array.shape).any() else array


def _whole_rows(array: Any) -> Any:
    """With known sizes, and chunked along the rows alone."""
    array = _sized(array)
    if array.ndim == 0:
        raise ValueError("a Dask array must have one row for each sample, not be a single number")
    if max(array.numblocks[1:], default=1) == 1:
        return array
    return array.rechunk({0: "auto", **dict.fromkeys(range(1, array.ndim), -1)})


def _blocks(scores: Any, *others: Any) -> list[Block]:
    """Those that have rows."""
    dask_array = optional_module("dask.array", "dask")
    scores = _whole_rows(scores)
    arrays = [scores]
    for other in others:
        is_lazy = not isinstance(other, np.ndarray)
        other = _sized(other) if is_lazy else other
        check_lengths(len(scores), other, "labels")
        chunks = (scores.chunks[0], *((size,) for size in other.shape[1:]))
        arrays.append(other.rechunk(chunks) if is_lazy else dask_array.from_array(other, chunks, name=False))
    sizes = scores.chunks[0]
    starts = np.cumsum([0, *sizes[:-1]]).tolist()
    # Unoptimised, so that scores and labels made by one task share it.
    parts = [array.to_delayed(optimize_graph=False).ravel() for array in arrays]
    return [Block(start, size, own) for start, size, *own in zip(starts, sizes, *parts, strict=True) if size]


def _placed(first_row: int, function: Callable[..., Any], *arguments: object) -> Any:
    with renumbered(first_row):
        return function(*arguments)


def _delayed(function: Callable[..., Any], *fixed: Any) -> Callable[..., Any]:
    """Dask would take a loss's dataclass apart if it were an argument."""
    return optional_module("dask", "dask").delayed(partial(function, *fixed), name=None, pure=False, traverse=False)


def _compute(*tasks: Any) -> tuple[Any, ...]:
    return optional_module("dask", "dask").compute(*tasks)


def _describe(engine: Engine, scores: Any, labels: Any) -> tuple[LossSpec, InputSpec, str]:
    rows = engine.read(scores, labels)
    return rows.spec, rows.inputs, doubt_direction(engine, rows)


def _count(engine: Engine, lam: float | None, scores: Any, labels: Any) -> Counts:
    with using(1):
        return engine.read(scores, labels).counts(lam)


def _each(engine: Engine, task: Callable[[Rows], T], scores: Any, labels: Any) -> list[T]:
    with using(1):
        return MemorySource(engine.read(scores, labels)).each(task)


def _scan(engine: Engine, spec: LossSpec, window: Window, first_row: int, scores: Array, labels: Array) -> Scanned:
    """An error is returned, not raised, so that the first bad row wins whichever block is done first."""
    try:
        with using(1), renumbered(first_row):  # Dask has threads of its own
            rows = engine.read(scores, labels)
            spec.joined(rows.spec)
            tally = MemorySource(rows, first_row).fold(window)
    except RowError as error:
        return error.with_traceback(None)
    return tally, rows.inputs._replace(label_row=first_row + rows.inputs.label_row)


def _add(window: Window, *parts: Scanned) -> Scanned:
    total = Tally(*window)  # a new one, since Dask may run a task again on the same inputs
    inputs = None
    for part in parts:
        if isinstance(part, RowError):
            return part
        total.absorb(part[0])
        try:
            inputs = part[1] if inputs is None else inputs.joined(part[1])
        except RowError as error:
            return error.with_traceback(None)
    return total, inputs or UNKNOWN


def _guess(engine: Engine, share: float, window: Window, pilots: int, scores: Any, labels: Any) -> list[Any]:
    try:
        return guesses_within(engine.read(scores, labels), pilots, share, window)
    except RowError:
        return []


class DaskSource(Source):
    def __init__(self, engine: Engine, scores: Any, labels: Any, names: InputSpec) -> None:
        self.blocks = _blocks(scores, labels)
        self.limit = TRAVELLING_EVENTS
        self.size = sum(block.size for block in self.blocks)
        if not self.size:
            raise ValueError("scores have no rows to calibrate on")
        [(self.spec, inputs, doubt)] = _compute(_delayed(_describe, engine)(*self.blocks[0].parts))
        self.engine, self.inputs = engine, inputs.named(names)
        if doubt:
            warn(doubt)

    def fold(self, window: Window) -> Tally:
        capped = window._replace(limit=window.limit or CURVE_EVENTS)
        tasks = [
            _delayed(_scan, self.engine, self.spec, capped, block.first_row)(*block.parts) for block in self.blocks
        ]
        while len(tasks) > 1:
            tasks = [_delayed(_add, capped)(*tasks[at : at + FAN_IN]) for at in range(0, len(tasks), FAN_IN)]
        [scanned] = _compute(*tasks)
        if isinstance(scanned, RowError):
            raise scanned
        tally, seen = scanned
        self.inputs = self.inputs.joined(seen)
        if tally.coarse and not window.limit:
            raise ValueError(
                f"the curve has more than {CURVE_EVENTS:,} breakpoints, too many to gather. Pass curve=False, "
                "which gives the same threshold."
            )
        return tally

    def guesses(self, share: float, window: Window) -> list[Guess]:
        count = min(PILOTS, len(self.blocks))
        sampled = [self.blocks[len(self.blocks) * index // count] for index in range(count)]
        pilots = math.ceil(PILOTS / count)
        tasks = [_delayed(_guess, self.engine, share, window, pilots)(*block.parts) for block in sampled]
        return [found for some in _compute(*tasks) for found in some]

    def each(self, task: Callable[[Rows], T]) -> list[T]:
        found = _compute(*(_delayed(_each, self.engine, task)(*block.parts) for block in self.blocks))
        return [own for some in found for own in some]

    def counts(self, lam: float | None) -> Counts:
        if self.engine.census(lam) is None:
            return ()
        return added(_compute(*(_delayed(_count, self.engine, lam)(*block.parts) for block in self.blocks)))


def _joined(parts: list[Any], blocks: list[Block], like: Any) -> Any:
    """Each block's delayed array, as one Dask array of the type of `like`, which has no rows."""
    dask_array = optional_module("dask.array", "dask")
    arrays = [
        dask_array.from_delayed(part, (block.size, *like.shape[1:]), like.dtype, like)
        for part, block in zip(parts, blocks, strict=True)
    ]
    return dask_array.concatenate(arrays) if arrays else dask_array.from_array(like)


def map_blocks(function: Callable[[Any], Any], scores: Any) -> Any:
    """`function` of each block of rows, as a Dask array. Nothing is computed but its answer for no rows."""
    scores = _whole_rows(scores)
    like = np.asarray(function(np.empty((0, *scores.shape[1:]), scores.dtype)))
    blocks = _blocks(scores)
    return _joined([_delayed(_placed, block.first_row, function)(*block.parts) for block in blocks], blocks, like)


def measure_blocks(
    measure: Callable[[Any, Any], Measured], reduce: Callable[[Measured], Any], scores: Any, labels: Any
) -> tuple[Measured, tuple[Any, ...]]:
    """The losses and sizes as Dask arrays, and what `reduce` makes of each block's where it lies."""
    blocks = _blocks(scores, labels)
    measured = [_delayed(_placed, block.first_row, measure)(*block.parts) for block in blocks]
    losses = _joined([part.losses for part in measured], blocks, np.empty(0))
    sizes = _joined([part.sizes for part in measured], blocks, np.empty(0))
    return Measured(losses, sizes), _compute(*map(_delayed(reduce), measured))
