"""The sum of the scaled losses along t, as the solver and the guarantees read it."""

from typing import Any, NamedTuple

import numpy as np

from crcx._core.arrays import Array
from crcx._core.budget import Summary
from crcx._core.frame import Frame
from crcx._core.threads import run, thread_count, using
from crcx_ext.kernels import Merger, Tally

HEAVY_TIES = 16  # breakpoints for each distinct one


class Points(NamedTuple):
    """Piece i lies between points i - 1 and i."""

    points: Array
    sums: Array  # on each piece
    drops: Array  # at each point
    ties: Array
    most_ties: int
    largest_drop: float


class Pieces:
    """A large curve is only surveyed at first, which finds its ties and jumps. It is written out when asked for."""

    def __init__(self, frame: Frame, summary: Summary, state: Points | Merger) -> None:
        self.frame, self.summary, self._state = frame, summary, state
        if isinstance(state, Points):
            self.size = len(state.points)
            self.most_ties = state.most_ties
            self.largest_drop = state.largest_drop
        else:
            self.size, self.most_ties, self.largest_drop, self._task_sums = state.survey(run)
            self._workers = thread_count()
            self._looks_left = max(2, state.task_count // 4)
            if self.size * HEAVY_TIES < state.items:  # a result should not keep much to stand for little
                self._state = Points(*state.whole(run))

    @property
    def whole(self) -> Points:
        state = self._state
        if isinstance(state, Merger):
            with using(self._workers):
                self._state = state = Points(*state.whole(run))
        return state

    def counts(self) -> Array:
        """How many samples each piece's risk is a mean of."""
        if not self.frame.selective:
            return np.broadcast_to(self.summary.mass, self.size + 1)
        counts = np.zeros(self.size + 1, np.int64)
        counts[1:] = self.whole.ties
        return np.cumsum(counts, out=counts)

    def first_within(self, budget: float) -> tuple[float, float]:
        """The least t whose sum is within the budget, or else the last end; and that sum. Sums must never rise."""
        if budget < self.summary.end:
            return self.frame.ends[1], self.summary.end
        if budget >= self.summary.start:
            return self.frame.ends[0], self.summary.start
        state = self._state
        if isinstance(state, Merger) and self._looks_left > 0:  # many looks would cost more than the whole
            self._looks_left -= 1
            part = Points(*state.part(int(np.count_nonzero(self._task_sums > budget))))
        else:
            part = self.whole
        piece = len(part.sums) - int(part.sums[::-1].searchsorted(budget, "right"))
        return part.points.item(piece - 1), part.sums.item(piece)


def merged(tally: Tally, frame: Frame, lazily: bool = False) -> Pieces:
    """Uses up a tally of the widest window."""
    summary = Summary(*tally.summary())
    merger = Merger(tally, run)
    return Pieces(frame, summary, merger if lazily and merger.task_count > 1 else Points(*merger.whole(run)))


def first_within(ends: tuple[float, float], points: Array, sums: Array, budgets: Any) -> Array:
    """The t of `Pieces.first_within`, for many budgets."""
    piece = len(sums) - sums[::-1].searchsorted(budgets, "right")
    inner = points.take(piece - 1, mode="clip") if len(points) else 0.0
    return np.where(piece == 0, ends[0], np.where(piece > len(points), ends[1], inner))
