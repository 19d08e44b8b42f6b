"""The sum of the scaled losses along t, as the solver and the guarantees read it."""

from typing import Any, NamedTuple

import numpy as np

from crcx._core.arrays import Array
from crcx._core.budget import Summary
from crcx._core.frame import Frame
from crcx._core.threads import run
from crcx_ext.kernels import Tally, merge


class Pieces(NamedTuple):
    """Piece i lies between points i - 1 and i."""

    frame: Frame
    summary: Summary
    points: Array
    sums: Array  # on each piece
    drops: Array  # at each point
    ties: Array
    most_ties: int
    largest_drop: float

    def counts(self) -> Array:
        """How many samples each piece's risk is a mean of."""
        if not self.frame.selective:
            return np.broadcast_to(self.summary.mass, len(self.sums))
        counts = np.zeros(len(self.sums), np.int64)
        counts[1:] = self.ties
        return np.cumsum(counts, out=counts)

    def first_within(self, budgets: Any) -> tuple[Any, Any]:
        return first_within(self.frame.ends, self.points, self.sums, budgets)


def merged(tally: Tally, frame: Frame) -> Pieces:
    """Uses up a tally of the widest window."""
    return Pieces(frame, Summary(*tally.summary()), *merge(tally, run))


def first_within(ends: tuple[float, float], points: Array, sums: Array, budgets: Any) -> tuple[Any, Any]:
    """For each budget, the least t whose sum is within it, or else the last end; and that sum. Sums never rise."""
    piece = len(sums) - sums[::-1].searchsorted(budgets, "right")
    inner = points.take(piece - 1, mode="clip") if len(points) else 0.0
    t = np.where(piece == 0, ends[0], np.where(piece > len(points), ends[1], inner))
    return t, sums.take(piece, mode="clip")
