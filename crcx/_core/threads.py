"""Work in chunks, on threads that live for one call. A lasting pool would hang in a forked child."""

import math
import threading
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np

from crcx._core.budget import MOST_SAMPLES
from crcx._core.cpus import available_cpus
from crcx._core.errors import whole_number
from crcx_ext.kernels import RowError

T = TypeVar("T")

CHUNK = 1 << 20  # items: enough to hide Python's overhead, few enough to stay in cache and answer Ctrl-C
ROW_COST = 16  # what a row costs beside its items


_WORKERS: ContextVar[int | None] = ContextVar("workers", default=None)


class using:
    """Within the block, work on at most so many threads. None changes nothing."""

    def __init__(self, workers: Any) -> None:
        self.workers = _WORKERS.get() if workers is None else whole_number(workers, "workers", 1)

    def __enter__(self) -> None:
        self.token = _WORKERS.set(self.workers)

    def __exit__(self, *error: object) -> None:
        _WORKERS.reset(self.token)


def thread_count() -> int:
    return _WORKERS.get() or available_cpus()


def run(task: Callable[[int], T], count: int) -> list[T]:
    """task(0) to task(count - 1). Of several errors, the earliest task's is raised."""
    threads = min(thread_count(), count) if count > 1 else 1
    if threads == 1:
        return [task(index) for index in range(count)]
    results: dict[int, T] = {}
    errors: dict[int, BaseException] = {}
    pending = iter(range(count))
    lock = threading.Lock()

    def work() -> None:
        while not errors:
            with lock:
                index = next(pending, None)
            if index is None:
                return
            try:
                results[index] = task(index)
            except BaseException as error:
                errors[index if isinstance(error, Exception) else -1] = error

    helpers = [threading.Thread(target=work, name="crcx") for _ in range(threads - 1)]
    try:
        with suppress(RuntimeError):  # where the system has no more threads to give, fewer do the same work
            for helper in helpers:
                helper.start()
        work()  # this thread works too, and so sees Ctrl-C between tasks
    except BaseException as error:
        errors[-1] = error
    for helper in helpers:
        if helper.ident is not None:
            helper.join()
    if errors:
        try:
            raise errors[min(errors)]
        finally:
            errors.clear()  # a cycle through the traceback would keep the buffers alive
    return [results[index] for index in range(count)]


def row_costs(rows: Any) -> Any:
    """The cost of a row of an array, or of each row of anything else, which has their `sizes`."""
    return (math.prod(rows.shape[1:]) if isinstance(rows, np.ndarray) else rows.sizes) + ROW_COST


def chunks(rows: Any, size: int | None = None, picked: Any = None) -> list[slice]:
    """At least one run of whole rows, or of the indices `picked` from them."""
    count = len(rows if picked is None else picked)
    if count > MOST_SAMPLES:
        raise ValueError(f"{count:,} rows are past the {MOST_SAMPLES:,} whose losses crcx can add up exactly")
    size = size or CHUNK
    costs = row_costs(rows)
    if isinstance(costs, int):
        step = max(1, size // costs)
        if count <= step:
            return [slice(0, count)]
        return [slice(start, min(start + step, count)) for start in range(0, count, step)]
    ends = np.cumsum(costs if picked is None else costs[picked])
    if not count or ends[-1] <= size:
        return [slice(0, count)]
    # A row that crosses two marks is huge, and gets a chunk to itself so that it is never copied.
    marks = np.searchsorted(ends, np.arange(size, ends[-1], size), "right")
    edges = sorted({0, count, *marks.tolist(), *(marks[1:][marks[1:] == marks[:-1]] + 1).tolist()})
    return [slice(start, stop) for start, stop in pairwise(edges)]


def over_chunks(task: Callable[[slice], T], parts: list[slice]) -> list[T]:
    """Run a task on each chunk. Errors name their row in the whole."""

    def placed(index: int) -> T:
        try:
            return task(parts[index])
        except RowError as error:
            error.row += parts[index].start
            raise

    return run(placed, len(parts))
