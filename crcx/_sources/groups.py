"""Many small sources from one pass: a group's rows are tallied where they lie."""

from collections.abc import Callable
from functools import cache, partial

import numpy as np

from crcx._core.keys import members
from crcx._core.rows import Rows
from crcx._core.solver import Source, Window
from crcx_ext.kernels import Tally, split_groups


class GroupSource(Source):
    """Holds all of its events, so the solver needs no bracket."""

    limit = None

    def __init__(self, whole: Source, tally: Tally, size: int, rows: Callable[[], Rows]) -> None:
        self.frame, self.origin = whole.frame, whole.origin
        self.tally, self.size, self._rows = tally, size, rows

    def fold(self, window: Window) -> Tally:
        tally = Tally(*window)
        tally.rescan(self.tally)
        return tally

    def guesses(self, share: float, window: Window) -> list[tuple[float, float] | None]:
        return []

    def rows(self) -> Rows:
        return self._rows()


def split(whole: Source, windows: list[Window]) -> list[GroupSource]:
    """A source for each group of the rows. The windows may differ in their levels alone."""
    rows = whole.rows()
    assert rows.groups is not None
    window = windows[0]._replace(levels=np.array([window.levels for window in windows]))
    tallies = split_groups(whole.fold(window), rows.groups)
    sizes = np.bincount(rows.groups, minlength=len(windows)).tolist()
    indices = cache(partial(members, rows.groups, len(windows)))

    def rows_in(group: int) -> Rows:
        return rows._replace(groups=None).select(indices()[group])

    return [GroupSource(whole, tally, sizes[group], partial(rows_in, group)) for group, tally in enumerate(tallies)]
