"""Many small sources from one pass: a group's rows are tallied where they lie."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np

from crcx._core.arrays import Array
from crcx._core.keys import members
from crcx._core.rows import Rows
from crcx._core.solver import Window
from crcx._core.source import MemorySource
from crcx_ext.kernels import Steps, Tally, scan_groups, split_groups


class GroupSource:
    """Holds all of its events, so the solver needs no bracket and asks for the widest window once."""

    limit: int | None = None

    def __init__(self, rows: Rows, tally: Tally, size: int, workers: int | None, steps: Callable[[], Steps]) -> None:
        self.loss, self.frame, self.shape = rows.loss, rows.frame, rows.shape
        self.tally, self.size, self.workers, self._steps = tally, size, workers, steps

    def fold(self, window: Window) -> Tally:
        return self.tally

    def guesses(self, share: float, window: Window) -> list[tuple[float, float] | None]:
        return []

    def steps(self) -> Steps:
        return self._steps()


def split(
    rows: Rows, codes: Array, windows: list[Window], weights: Array | None, workers: int | None
) -> list[GroupSource]:
    count, levels = len(windows), np.array([window.level for window in windows])

    def scan(tally: Tally, *parts: Any) -> None:
        *own, groups, weighed = parts
        scan_groups(rows.to_steps(*own), rows.frame.bounds, None if weights is None else weighed, groups, levels, tally)

    grouped = rows._replace(parts=(*rows.parts, codes, codes if weights is None else weights), fused=scan)
    tallies = split_groups(MemorySource(grouped, workers).fold(windows[0]), count)
    sizes = np.bincount(codes, minlength=count).tolist()
    whole = cache(lambda: (rows.steps(workers), members(codes, count)))

    def steps_of(code: int) -> Steps:
        return whole()[0].take(whole()[1][code])

    return [GroupSource(rows, tallies[code], sizes[code], workers, partial(steps_of, code)) for code in range(count)]
