"""Rows in memory as a source for the solver: all of them, their clusters' means, or each group's."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, partial
from threading import get_ident
from typing import Any, NamedTuple

import numpy as np

from crcx._input.arrays import Array
from crcx._input.checks import renumbered
from crcx._input.keys import members, numbered
from crcx._input.threads import MOST_SAMPLES, joined, row_costs, run, threads_for, using
from crcx._solver.rows import FAR, Rows, rows_of
from crcx._solver.solver import CHANGED, PILOTS, Budget, Guess, Solution, Source, Window, bracket, guess, settle
from crcx._solver.traits import Counts
from crcx._support import cached
from crcx_ext.kernels import RowError, Tally, cluster_means, split_groups

PILOT_STRIDE = 509  # a prime, so that a pilot does not fall into step with periodic rows
PILOT_ROWS = 8192  # at most: more would cost more than the narrower bracket saves
LARGE_PILOT_STRIDE = 61  # another prime. Together, these pilots read an eighth of the rows.
THREADED_PILOTS_FROM = 64  # chunks: with fewer, the pilots' threads would only wait for the global lock
GROUP_PILOT_STRIDE, LARGE_GROUP = 31, 20_000  # samples in the mean group
COST_AN_EVENT = 150  # a tally's events then take 2 to 5% of the bytes of usual input
LEAST_LIMIT = 1 << 16
BRACKET_ERRORS = 3.5  # standard errors of a group's risk, on each side
GATHERED_SHARE = 0.4  # of the groups: with more, scanning all rows is faster than gathering theirs


def guess_from(rows: Rows, index: slice | Array, share: float, window: Window) -> Guess:
    tally = Tally(*window)
    try:
        rows.scan(index, tally)
    except RowError:
        return None  # the full pass will name the first bad row
    return guess(tally, share)


def guesses_within(rows: Rows, pilots: int, share: float, window: Window) -> list[Guess]:
    """From one of the blocks of a source."""
    stride = max(pilots, len(rows.chunks()) * pilots, 16)
    starts = range(min(pilots, rows.size))
    return [guess_from(rows, slice(start, None, stride), share, window._replace(limit=None)) for start in starts]


def fold_chunks(scan: Callable[[int, Tally], None], count: int, window: Window) -> Tally:
    """Scans chunk after chunk into one tally for each thread."""
    total = Tally(*window)
    if count == 1:
        scan(0, total)
        return total
    if window.limit and count:
        window = window._replace(limit=window.limit // threads_for(count))
    tallies: dict[int, Tally] = defaultdict(lambda: Tally(*window))
    run(lambda index: scan(index, tallies[get_ident()]), count)
    while tallies:
        total.absorb(tallies.popitem()[1])
    return total


class MemorySource(Source):
    def __init__(self, rows: Rows, first_row: int = 0) -> None:
        self._rows, self.first_row = rows, first_row
        self.spec, self.size, self.inputs = rows.spec, rows.size, rows.inputs
        is_plain = rows.picked is None and rows.groups is None and rows.weights is None
        self._at_once = rows.at_once if is_plain else None
        self._in_place = is_plain and rows.in_place and rows.fused is not None
        self.chunks = rows.chunks()
        self.costs = row_costs(rows.parts[0])
        if rows.picked is not None and not isinstance(self.costs, int):
            self.costs = self.costs[rows.picked]
        self.cost = self.costs * self.size if isinstance(self.costs, int) else int(self.costs.sum())
        self.limit = max(LEAST_LIMIT, self.cost // COST_AN_EVENT)

    def fold(self, window: Window) -> Tally:
        if self._at_once and not window.binary:
            self._at_once(tally := Tally(*window))
            return tally
        chunks = joined(self.chunks) if self._in_place and window.limit and not window.binary else self.chunks

        def scan(index: int, tally: Tally) -> None:
            with renumbered(chunks[index].start):
                self._rows.scan(chunks[index], tally, self.first_row + chunks[index].start)

        return fold_chunks(scan, len(chunks), window)

    def guesses(self, share: float, window: Window) -> list[Guess]:
        if self._at_once or len(self.chunks) == 1 or self.size < 4 * PILOTS:
            return []
        thinning = 1 + max(len(self.chunks), self.size // PILOT_ROWS) // PILOT_STRIDE
        small = self._pilots(PILOT_STRIDE * thinning)
        with using(1 if len(self.chunks) < THREADED_PILOTS_FROM else None):
            found = run(lambda index: guess_from(self._rows, small[index], share, window), PILOTS)
        # With ties, no bracket avoids many events, and a coarse tally finds the answer.
        if None in found or len(set(found)) < PILOTS:
            return found
        rough = bracket(found, window)
        if self._events(small[0], rough) * PILOT_STRIDE * thinning < self.limit:
            return found
        return self._closer_guesses(self._pilots(LARGE_PILOT_STRIDE * thinning), share, rough)

    def _closer_guesses(self, pilots: list[slice | Array], share: float, rough: Window) -> list[Guess]:
        """For large rows that differ much, as real images do. This costs less than the second pass that it saves."""
        found = run(lambda index: guess_from(self._rows, pilots[index], share, rough), PILOTS)
        # The outermost two would make the bracket half as wide again.
        middle = sorted(filter(None, found))[1:-1]
        return [(low, high) for low, high in np.clip(middle, rough.low, rough.high).tolist()]

    def _pilots(self, stride: int) -> list[slice | Array]:
        """Each has about one part in `stride` of the work."""
        usual = None
        if not isinstance(self.costs, int) and (huge := self.costs > self.cost // PILOTS).any():
            # A huge row weighs no more than another, so the time goes into more of the others.
            usual = np.flatnonzero(~huge)
            stride = max(PILOTS, stride * int(self.costs[usual].sum()) // self.cost)
        starts = np.linspace(0, min(stride, self.size), PILOTS, endpoint=False, dtype=int).tolist()
        return [slice(start, None, stride) if usual is None else usual[start::stride] for start in starts]

    def _events(self, pilot: slice | Array, window: Window) -> int:
        tally = Tally(*window._replace(limit=None))
        self._rows.scan(pilot, tally)
        return tally.events

    def counts(self, lam: float | None) -> Counts:
        return self._rows.counts(lam)

    def rows(self) -> Rows:
        return self._rows


@contextmanager
def naming_first_bad_row(rows: Rows, window: Window) -> Iterator[None]:
    """Around work on some rows at a time, whose errors would count among those. Only an error costs a pass."""
    try:
        yield
    except RowError:
        MemorySource(rows._replace(groups=None)).fold(window._replace(low=FAR, monotone=rows.spec.monotone))
        raise


class GroupSource(Source):
    """One group of some rows. Once `split` has given it all of its events, the solver needs no bracket."""

    limit = None
    tally: Tally | None = None

    def __init__(self, whole: Rows, size: int, indices: Callable[[], Array]) -> None:
        self.spec, self.inputs = whole.spec, whole.inputs
        self.whole, self.size, self.indices = whole, size, indices

    def fold(self, window: Window) -> Tally:
        if self.tally is None:
            return MemorySource(self.rows()).fold(window)
        tally = Tally(*window)
        tally.rescan(self.tally)
        return tally

    def counts(self, lam: float | None) -> Counts:
        return self.rows().counts(lam) if self.whole.census(lam) else ()

    def rows(self) -> Rows:
        return self.whole._replace(groups=None).select(self.indices())


def groups_of(rows: Rows, count: int) -> list[GroupSource]:
    assert rows.groups is not None
    sizes = np.bincount(rows.groups, minlength=count).tolist()
    indices = cache(partial(members, rows.groups, count))
    return [GroupSource(rows, size, lambda group=group: indices()[group]) for group, size in enumerate(sizes)]  # type: ignore[misc]


def _tallies(rows: Rows, window: Window, levels: list[float]) -> list[Tally]:
    assert rows.groups is not None
    groups = rows.groups if rows.picked is None else rows.groups[rows.picked]
    return split_groups(MemorySource(rows).fold(window._replace(levels=np.array(levels))), groups)


def split(whole: Source, windows: list[Window]) -> list[GroupSource]:
    """A source for each group of the rows. The windows may differ in their levels alone."""
    groups = groups_of(whole.rows(), len(windows))
    for group, tally in zip(groups, _tallies(whole.rows(), windows[0], [own.levels for own in windows]), strict=True):
        group.tally = tally
    return groups


def _bracket_of_each(rows: Rows, windows: list[Window], budgets: list[Budget]) -> Window:
    """Where the thresholds of a few large groups lie, such as classes, which are seldom like the whole."""
    pilot, lows, highs = rows.cut(slice(None, None, GROUP_PILOT_STRIDE)), [], []
    for group, budget in zip(split(MemorySource(pilot), windows), budgets, strict=True):
        size = max(group.size, 1)
        share = budget(size * GROUP_PILOT_STRIDE, float(size * GROUP_PILOT_STRIDE)) / (size * GROUP_PILOT_STRIDE)
        spread = BRACKET_ERRORS * math.sqrt(max(share * (1 - share), 0) / size)
        low, high = (guess(group.fold(windows[0]), own) or (-FAR, FAR) for own in (share + spread, share - spread))
        lows.append(low[0])
        highs.append(high[1])
    return windows[0]._replace(low=min(lows), high=max(highs))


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
    bracket = None
    if size >= LARGE_GROUP:
        with suppress(RowError):  # the full pass will name the first bad row
            bracket = _bracket_of_each(rows, windows, budgets)
    bracket = bracket or _bracket(whole, windows[0], {own(size, float(size)) / size for own in set(budgets)}, size)
    tallies = _tallies(rows, bracket, levels)
    found = [settle(rows.spec, tally, budget) for tally, budget in zip(tallies, budgets, strict=True)]
    if None in found:
        missed = np.array([solution is None for solution in found])
        rows = rows if missed.mean() > GATHERED_SHARE else rows.select(np.flatnonzero(missed[rows.groups]))
        tallies = _tallies(rows, windows[0], levels)
        found = [
            old or settle(rows.spec, tally, budget) for old, tally, budget in zip(found, tallies, budgets, strict=True)
        ]
    if None in found:
        raise ValueError(CHANGED)
    return [solution for solution in found if solution]


class ClusterSource(Source):
    """The means of clusters of rows that have many breakpoints, of which only those in a window are put in order."""

    def __init__(self, given: Source, codes: Array, count: int) -> None:
        self.given, self.means = MemorySource(given.rows()), partial(mean_by_cluster, given.rows(), codes, count)
        self.spec, self.size, self.inputs = given.spec._replace(binary=False), count, given.inputs
        self.limit = max(self.given.cost, LEAST_LIMIT)  # a second pass would cost more than it saves

    def fold(self, window: Window) -> Tally:
        return MemorySource(self.means(window.low, window.high)).fold(window)

    def guesses(self, share: float, window: Window) -> list[Guess]:
        return self.given.guesses(share, window)

    def rows(self) -> Rows:
        return self._rows

    @cached
    def _rows(self) -> Rows:
        return self.means()


class Problem(NamedTuple):
    source: Source  # of the samples: rows, or clusters' means
    given: Source  # of the user's rows
    clustered: bool = False
    sample_of: Array | None = None  # for each of those, its cluster
    grouped: bool = False  # the rows have groups, of which each is a problem


def prepare(source: Source, clusters: Any = None, weights: Array | None = None, groups: Array | None = None) -> Problem:
    if not source.size:
        raise ValueError("scores have no rows to calibrate on")
    grouped = groups is not None
    if weights is not None or grouped:
        source = MemorySource(source.rows()._replace(weights=weights, groups=groups))
    if clusters is None:
        return Problem(source, source, grouped=grouped)
    count, sample_of = numbered(clusters, "clusters", source.size)
    if groups is not None:  # a cluster that spans groups is a sample of each
        pairs, sample_of = np.unique(groups * count + sample_of, return_inverse=True)
        groups = pairs // count
        count = len(pairs)
    if not grouped and source.rows().takes_window:
        return Problem(ClusterSource(source, sample_of, count), source, clustered=True, sample_of=sample_of)
    samples = mean_by_cluster(source.rows(), sample_of, count)._replace(groups=groups)
    return Problem(MemorySource(samples), source, clustered=True, sample_of=sample_of, grouped=grouped)


def mean_by_cluster(rows: Rows, codes: Array, count: int, low: float = -FAR, high: float = FAR) -> Rows:
    """Rows of one patient or document are not exchangeable samples, but the means of their losses are."""
    if rows.spec.selective:
        raise ValueError(
            "clusters cannot be used with selective risk: no theorem covers answers that depend on each other. "
            "Keep one row of each cluster, or use FalseDiscoveryRate with a row for each cluster."
        )
    means = cluster_means(rows.steps(low, high), rows.spec.bounds, codes, count, rows.spec.monotone)
    return rows_of(means, rows.spec._replace(binary=False), rows.inputs)


def require_samples(n: int, rows: int) -> None:
    if n > MOST_SAMPLES:
        raise ValueError(f"{n:,} samples are past the {MOST_SAMPLES:,} whose losses crcx can add up exactly")
    if not n:
        raise ValueError(
            f"all {rows:,} rows are skipped, so there are no samples to calibrate on. Check the labels: recall "
            "skips rows with no positive, the false positive rate those with no negative, and StepLosses those that "
            "counted= leaves out."
        )
