"""Fixed-sequence testing along every piece of the exact curve, after Learn then Test, arXiv:2110.01052."""

import copy
from collections.abc import Sequence

import numpy as np

from crcx._core.budget import least_n
from crcx._core.pieces import Pieces
from crcx._guarantees.inequalities import PValue

AT_ONCE = 64  # pieces whose p-values are cheaper to compute than to bound


def fewest_passing(p: PValue, alpha: float, delta: float) -> int | None:
    return least_n(lambda n: bool(p(0.0, n, alpha) <= delta))


class Walk:
    """The tests of one curve at one level. Piece i lies between breakpoints i - 1 and i, along t."""

    def __init__(self, pieces: Pieces, p: PValue, alpha: float) -> None:
        self.points = pieces.whole.points
        self.sums = pieces.whole.sums
        self.counts = pieces.counts()
        self.p, self.alpha = p, alpha

    def at_level(self, alpha: float) -> "Walk":
        other = copy.copy(self)
        other.alpha = alpha
        return other

    def piece(self, t: float) -> int:
        return int(np.searchsorted(self.points, t, "right"))

    def first_failure(self, piece: int, delta: float) -> int:
        """The first piece from here on with p > delta, or one past the last."""
        width = 1
        while piece < len(self.sums):
            stretch = slice(piece, piece + width)
            if width <= AT_ONCE:
                failed = ~(self.p(self.sums[stretch], self.counts[stretch], self.alpha) <= delta)
                if failed.any():
                    return piece + int(failed.argmax())
            # p rises with the sum and falls with the count, so this one test bounds all in the stretch.
            elif not self.p(self.sums[stretch].max(), self.counts[piece], self.alpha) <= delta:
                width //= 2
                continue
            piece += width
            width = 2 * width
        return len(self.sums)

    def reach(self, start: float, failure: int) -> float | None:
        """The last breakpoint before the piece that failed, or the start if that is further; None if its own did."""
        piece = self.piece(start)
        if failure == piece:
            return None
        return float(self.points[failure - 2]) if failure > piece + 1 else start

    def furthest(self, starts: Sequence[float], delta: float, hand_on: bool) -> float | None:
        """Walk from each start at its share of delta. With `hand_on`, one that passes the next hands it on."""
        best, share, failure = None, 0.0, -1
        for start in sorted(starts):
            piece = self.piece(start)
            share = delta / len(starts) + (share if hand_on and failure > piece else 0)
            failure = self.first_failure(piece, share)
            if (reached := self.reach(start, failure)) is not None:
                best = reached if best is None else max(best, reached)
        return best
