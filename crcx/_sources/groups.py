"""Many small sources from one pass: a group's rows are tallied where they lie."""

import math
from collections.abc import Callable
from functools import cache, partial

import numpy as np

from crcx._core.keys import members
from crcx._core.rows import Rows
from crcx._core.solver import CHANGED, Budget, Guess, Solution, Source, Window, settle
from crcx._sources.memory import MemorySource
from crcx_ext.kernels import Tally, split_groups

BRACKET_ERRORS = 3.5  # standard errors of a group's risk, on each side
GATHERED_SHARE = 0.4  # of the groups: with more, scanning all rows is faster than gathering theirs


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

    def guesses(self, share: float, window: Window) -> list[Guess]:
        return []

    def rows(self) -> Rows:
        return self._rows()


def _tallies(rows: Rows, window: Window, levels: list[float]) -> list[Tally]:
    assert rows.groups is not None
    groups = rows.groups if rows.picked is None else rows.groups[rows.picked]
    return split_groups(MemorySource(rows).fold(window._replace(levels=np.array(levels))), groups)


def split(whole: Source, windows: list[Window]) -> list[GroupSource]:
    """A source for each group of the rows. The windows may differ in their levels alone."""
    rows = whole.rows()
    assert rows.groups is not None
    tallies = _tallies(rows, windows[0], [window.levels for window in windows])
    sizes = np.bincount(rows.groups, minlength=len(windows)).tolist()
    indices = cache(partial(members, rows.groups, len(windows)))

    def rows_in(group: int) -> Rows:
        return rows._replace(groups=None).select(indices()[group])

    return [GroupSource(whole, tally, sizes[group], partial(rows_in, group)) for group, tally in enumerate(tallies)]


def _bracket(whole: Source, widest: Window, shares: set[float], size: float) -> Window:
    """Where the thresholds of groups of this size lie, if they are like the whole."""
    pooled = MemorySource(whole.rows()._replace(groups=None))
    share = min(max(*shares, 0), 0.5)
    spread = BRACKET_ERRORS * math.sqrt(share * (1 - share) / size)
    lows = [found[0] for found in pooled.guesses(max(shares) + spread, widest) if found]
    highs = [found[1] for found in pooled.guesses(min(shares) - spread, widest) if found]
    if not lows or not highs:
        return widest
    return widest._replace(low=sorted(lows)[len(lows) // 4], high=sorted(highs)[-1 - len(highs) // 4])


def select_each(whole: Source, windows: list[Window], budgets: list[Budget]) -> list[Solution]:
    """Each group's solution without its curve: from one pass through a bracket, and one more over those it missed."""
    rows = whole.rows()
    levels = [window.levels for window in windows]
    size = max(whole.size // len(windows), 1)
    bracket = _bracket(whole, windows[0], {budget(size, float(size)) / size for budget in set(budgets)}, size)
    tallies = _tallies(rows, bracket, levels)
    found = [settle(rows.frame, tally, budget) for tally, budget in zip(tallies, budgets, strict=True)]
    if None in found:
        missed = np.array([solution is None for solution in found])
        rows = rows if missed.mean() > GATHERED_SHARE else rows.select(np.flatnonzero(missed[rows.groups]))
        tallies = _tallies(rows, windows[0], levels)
        found = [
            old or settle(rows.frame, tally, budget) for old, tally, budget in zip(found, tallies, budgets, strict=True)
        ]
    if None in found:
        raise ValueError(CHANGED)
    return [solution for solution in found if solution]
