"""Many small sources from one pass: a group's rows are tallied where they lie."""

from collections.abc import Callable
from functools import cache, partial

from crcx._core.arrays import Array
from crcx._core.keys import members
from crcx._core.rows import Rows
from crcx._core.solver import Window
from crcx_ext.kernels import Steps, Tally, scan_groups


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
    rows: Rows, codes: Array, count: int, weights: Array | None, binary: bool, workers: int | None
) -> list[GroupSource]:
    steps, tallies = rows.steps(workers), tuple(Tally(binary=binary) for _ in range(count))
    sizes = scan_groups(steps, rows.frame.bounds, weights, codes, tallies)
    rows_of = cache(partial(members, codes, count))

    def steps_of(code: int) -> Steps:
        return steps.take(rows_of()[code])

    return [GroupSource(rows, tallies[code], sizes[code], workers, partial(steps_of, code)) for code in range(count)]
