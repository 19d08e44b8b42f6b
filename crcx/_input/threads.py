"""Work in chunks of rows, on threads that live for one call. A lasting pool would hang in a forked child."""

import math
import os
import threading
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar, copy_context
from functools import cache
from itertools import pairwise
from pathlib import Path, PurePosixPath
from typing import Any, TypeVar

import numpy as np

from crcx._input.checks import renumbered, whole_number

T = TypeVar("T")
CHUNK = 1 << 20  # items: enough to hide Python's overhead, few enough to stay in cache and answer Ctrl-C
ROW_COST = 16  # what a row costs beside its items
TASKS_A_THREAD = 2
JOINED_CHUNKS = 4
_WORKERS: ContextVar[int | None] = ContextVar("workers", default=None)
MOST_SAMPLES = 2**38  # what the kernels can tell apart and add up


def available_cpus() -> int:
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return math.ceil(min(allowed, quota()))


@cache
def quota(root: Path = Path("/")) -> float:
    """A container's share of CPU time, in CPUs: the least of this process's control group and those above it."""
    groups = [PurePosixPath("/")]
    least = math.inf
    with suppress(OSError, ValueError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or "cpu" in controllers.split(","):
                groups += [PurePosixPath(path), *PurePosixPath(path).parents]
    for group in set(groups):
        name = str(group).lstrip("/")
        version_2 = root / "sys/fs/cgroup" / name
        version_1 = root / "sys/fs/cgroup/cpu" / name
        for files in ([version_2 / "cpu.max"], [version_1 / "cpu.cfs_quota_us", version_1 / "cpu.cfs_period_us"]):
            with suppress(OSError, ValueError):  # no such file, or "max" for no limit
                time, period = (int(word) for file in files for word in file.read_text().split())
                least = min(least, time / period) if time > 0 and period > 0 else least
    return least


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


def threads_for(tasks: int) -> int:
    """Unless it was asked for, a thread must have enough to do to pay for its start."""
    return 1 if tasks < 2 else max(min(thread_count(), tasks if _WORKERS.get() else tasks // TASKS_A_THREAD), 1)


def run(task: Callable[[int], T], count: int) -> list[T]:
    """task(0) to task(count - 1). Of several errors, the earliest task's is raised."""
    threads = threads_for(count)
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

    helpers = [threading.Thread(target=copy_context().run, args=[work], name="crcx") for _ in range(threads - 1)]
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


def chunks(rows: Any, size: int | None = None, picked: Any = None, effort: int = 1) -> list[slice]:
    """At least one run of whole rows, or of the indices `picked` from them."""
    count = len(rows if picked is None else picked)
    if count > MOST_SAMPLES:
        raise ValueError(f"{count:,} rows are past the {MOST_SAMPLES:,} whose losses crcx can add up exactly")
    size = max((size or CHUNK) // effort, 1)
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


def joined(parts: list[slice]) -> list[slice]:
    """Fewer chunks of an array, as many for each thread, for work that needs no cache. Each takes the global lock."""
    threads = threads_for(len(parts))
    count, rows = threads * max(TASKS_A_THREAD, math.ceil(len(parts) / (threads * JOINED_CHUNKS))), parts[-1].stop
    return (
        parts if count >= len(parts) else [slice(rows * at // count, rows * (at + 1) // count) for at in range(count)]
    )


def item_chunks(array: Any) -> list[slice]:
    """For work in which a row costs nothing beside its items."""
    return chunks(array, CHUNK * row_costs(array) // max(row_costs(array) - ROW_COST, 1))


def over_chunks(task: Callable[[slice], T], parts: list[slice]) -> list[T]:
    """Run a task on each chunk. Errors name their row in the whole."""

    def placed(index: int) -> T:
        with renumbered(parts[index].start):
            return task(parts[index])

    return [task(parts[0])] if len(parts) == 1 and not parts[0].start else run(placed, len(parts))
