"""The source of rows that are in memory, or mapped into it."""

from collections import defaultdict
from threading import get_ident

import numpy as np

from crcx._core.arrays import Array
from crcx._core.rows import Counts, Rows
from crcx._core.solver import PILOTS, Guess, Source, Window, bracket, guess
from crcx._core.threads import over_chunks, row_costs, run, thread_count
from crcx_ext.kernels import RowError, Tally

PILOT_STRIDE = 509  # a prime, so that a pilot does not fall into step with periodic rows
LARGE_PILOT_STRIDE = 61  # another prime. Together, these pilots read an eighth of the rows.
COST_AN_EVENT = 150  # a tally's events then take 2 to 5% of the bytes of usual input
LEAST_LIMIT = 1 << 16


def guess_from(rows: Rows, index: slice | Array, share: float, window: Window) -> Guess:
    tally = Tally(*window)
    try:
        rows.scan(index, tally)
    except RowError:
        return None  # the full pass will name the first bad row
    return guess(tally, share)


class MemorySource(Source):
    """Scans chunk after chunk into one tally for each thread."""

    def __init__(self, rows: Rows, first_row: int = 0) -> None:
        self._rows, self.first_row = rows, first_row
        self.frame, self.size, self.origin = rows.frame, rows.size, rows.origin
        self.chunks = rows.chunks()
        self.costs = row_costs(rows.parts[0])
        if rows.picked is not None and not isinstance(self.costs, int):
            self.costs = self.costs[rows.picked]
        self.cost = self.costs * self.size if isinstance(self.costs, int) else int(self.costs.sum())
        self.limit = max(LEAST_LIMIT, self.cost // COST_AN_EVENT)

    def fold(self, window: Window) -> Tally:
        total = Tally(*window)
        if len(self.chunks) == 1:
            self._rows.scan(self.chunks[0], total, self.first_row)
            return total
        if window.limit:
            window = window._replace(limit=window.limit // min(thread_count(), len(self.chunks)))
        tallies: dict[int, Tally] = defaultdict(lambda: Tally(*window))
        over_chunks(lambda part: self._rows.scan(part, tallies[get_ident()], self.first_row + part.start), self.chunks)
        while tallies:
            total.absorb(tallies.popitem()[1])
        return total

    def guesses(self, share: float, window: Window) -> list[Guess]:
        if len(self.chunks) == 1 or self.size < 4 * PILOTS:
            return []
        thinning = 1 + len(self.chunks) // PILOT_STRIDE
        small = self._pilots(PILOT_STRIDE * thinning)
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
