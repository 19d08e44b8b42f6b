"""A source of Dask arrays. Blocks are scanned where they lie, and only tallies travel."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from crcx._core.arrays import as_array, check_lengths, is_dask
from crcx._core.loss import Loss
from crcx._core.rows import check_traits
from crcx._core.solver import PILOTS, Window
from crcx._core.source import MemorySource, guess_from
from crcx._support import optional_module
from crcx_ext.kernels import RowError, Steps, Tally

TRAVELLING_EVENTS = 1 << 15  # a tally that holds more turns coarse, so none is above 0.8 MB
CURVE_EVENTS = 50_000_000
FAN_IN = 8


def _sized(array: Any) -> Any:
    return array.copy().compute_chunk_sizes() if np.isnan(array.shape).any() else array


def whole_rows(array: Any) -> Any:
    """With known sizes, and chunked along the rows alone."""
    array = _sized(array)
    if array.ndim == 0:
        raise ValueError("a Dask array must have one row for each sample, not be a single number")
    if max(array.numblocks[1:], default=1) == 1:
        return array
    return array.rechunk({0: "auto", **dict.fromkeys(range(1, array.ndim), -1)})


def row_blocks(scores: Any, *others: Any) -> list[tuple[Any, ...]]:
    """For each block that has rows: its first row, its count of rows, and each array's part, delayed."""
    dask_array, scores = optional_module("dask.array", "dask"), whole_rows(scores)
    arrays = [scores]
    for other in others:
        other = _sized(other if is_dask(other) else as_array(other, "labels"))
        check_lengths(len(scores), other, "labels")
        chunks = (scores.chunks[0], *((size,) for size in other.shape[1:]))
        arrays.append((other if is_dask(other) else dask_array.from_array(other, chunks, name=False)).rechunk(chunks))
    sizes = scores.chunks[0]
    starts = np.cumsum([0, *sizes[:-1]]).tolist()
    # Unoptimised, so that scores and labels made by one task share it.
    parts = [array.to_delayed(optimize_graph=False).ravel() for array in arrays]
    return [block for block in zip(starts, sizes, *parts, strict=True) if block[1]]


def placed(first_row: int, function: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return function(*arguments)
    except RowError as error:
        error.row += first_row
        raise


def delayed(function: Callable[..., Any], *fixed: Any) -> Callable[..., Any]:
    """Dask would take a loss's dataclass apart if it were an argument."""
    return optional_module("dask", "dask").delayed(partial(function, *fixed), name=None, pure=False, traverse=False)


def compute(*tasks: Any) -> tuple[Any, ...]:
    return optional_module("dask", "dask").compute(*tasks)


def _describe(loss: Loss, scores: Any, labels: Any) -> tuple[Any, ...]:
    rows = loss._bind(scores, labels)
    return rows.loss, rows.frame, rows.shape


def _scan(loss: Loss, window: Window, first_row: int, scores: Any, labels: Any) -> Tally | RowError:
    """An error is returned, not raised, so that the first bad row wins whichever block is done first."""
    try:
        rows = loss._bind(scores, labels)
        tally = MemorySource(rows, 1, first_row).fold(window)
    except RowError as error:
        return RowError(error.argument, error.row + first_row, error.problem)
    rows.note_traits(tally, first_row)
    return tally


def _add(window: Window, *tallies: Tally | RowError) -> Tally | RowError:
    total = Tally(*window)  # a new one, since Dask may run a task again on the same inputs
    for tally in tallies:
        if isinstance(tally, RowError):
            return tally
        total.absorb(tally)
    return total


def _guess(loss: Loss, share: float, window: Window, pilots: int, scores: Any, labels: Any) -> list[Any]:
    try:
        rows = loss._bind(scores, labels)
    except RowError:
        return []
    stride = max(pilots, len(rows.chunks()) * pilots, 16)
    starts = range(min(pilots, rows.size))
    return [guess_from(rows, slice(start, None, stride), share, window._replace(limit=None)) for start in starts]


class DaskSource:
    def __init__(self, loss: Loss, scores: Any, labels: Any, workers: int | None) -> None:
        loss = loss._settled(labels)
        self.blocks, self.workers = row_blocks(scores, labels), workers
        self.size = sum(block[1] for block in self.blocks)
        self.limit: int | None = TRAVELLING_EVENTS
        if not self.size:
            raise ValueError("scores have no rows to calibrate on")
        [(self.loss, self.frame, self.shape)] = compute(delayed(_describe, loss)(*self.blocks[0][2:]))

    def fold(self, window: Window) -> Tally:
        capped = window._replace(limit=window.limit or CURVE_EVENTS)
        tasks = [delayed(_scan, self.loss, capped, start)(scores, labels) for start, _, scores, labels in self.blocks]
        while len(tasks) > 1:
            tasks = [delayed(_add, capped)(*tasks[at : at + FAN_IN]) for at in range(0, len(tasks), FAN_IN)]
        [tally] = compute(*tasks)
        if isinstance(tally, RowError):
            raise tally
        check_traits(tally.seen)
        if tally.coarse and not window.limit:
            raise ValueError(
                f"the curve has more than {CURVE_EVENTS:,} breakpoints, too many to gather. Pass curve=False, "
                "which gives the same threshold."
            )
        return tally

    def guesses(self, share: float, window: Window) -> list[tuple[float, float] | None]:
        count = min(PILOTS, len(self.blocks))
        sampled = [self.blocks[len(self.blocks) * index // count] for index in range(count)]
        tasks = [delayed(_guess, self.loss, share, window, -(-PILOTS // count))(*block[2:]) for block in sampled]
        return [found for some in compute(*tasks) for found in some]

    def steps(self) -> Steps:
        raise ValueError("Dask arrays do not gather each row's steps")


def map_rows(function: Callable[[Any], Any], scores: Any) -> Any:
    """`function` of each block of rows, as a Dask array. Nothing is computed but its answer for no rows."""
    dask_array = optional_module("dask.array", "dask")
    scores = whole_rows(scores)
    like = np.asarray(function(np.empty((0, *scores.shape[1:]), scores.dtype)))
    parts = [
        dask_array.from_delayed(delayed(placed, start, function)(block), (size, *like.shape[1:]), like.dtype, like)
        for start, size, block in row_blocks(scores)
    ]
    return dask_array.concatenate(parts) if parts else dask_array.from_array(like)
