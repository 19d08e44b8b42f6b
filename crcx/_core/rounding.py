"""Scores that tied with a threshold in calibration, and now come in another floating-point type."""

from collections.abc import Callable
from typing import Any

import numpy as np

from crcx._core.arrays import Array, Items, flat
from crcx._core.errors import warn
from crcx._core.threads import chunks, over_chunks

FLOAT64 = np.dtype(np.float64)


def _as_held(thresholds: Array) -> list[Array]:
    """In each type. A float32 becomes another float64 by way of text, which has only the digits that it needs."""
    with np.errstate(over="ignore"):
        single, half = thresholds.astype(np.float32), thresholds.astype(np.float16)
    through_text = thresholds.copy()
    through_text[single == thresholds] = single[single == thresholds].astype(str).astype(float)
    return [half, single, through_text]


class RoundedTies:
    """Warns of those that fall on the other side. `read` gives the scores that are compared with the thresholds.

    `cutoff` says, for all or for each, whether a tie goes with the scores above it.
    """

    def __init__(self, thresholds: Any, cutoff: Any, read: Callable[[Any], Items] | None) -> None:
        exact = np.array(thresholds, np.float64, ndmin=1)
        self.read = read
        self.crossing: dict[np.dtype[Any], Array] = {}
        for held in _as_held(exact) if read else ():
            crosses = np.where(cutoff, held < exact, held > exact) & np.isfinite(held)
            if crosses.any():
                self.crossing[held.dtype] = held[crosses]

    def doubt(self, scores: Any) -> None:
        if not self.crossing or self.read is None:
            return
        is_list = isinstance(scores, (list, tuple))  # which is slow to read, so its first row stands for its type
        if is_list and FLOAT64 not in self.crossing:
            first = flat(self.read(scores[:1]))
            if first.size and first.dtype == np.float64:
                return
        values = self.read(scores)
        dtype = flat(values[:1]).dtype.newbyteorder("=")
        if (ties := self.crossing.get(dtype)) is None:
            return
        if any(over_chunks(lambda chunk: np.isin(flat(values[chunk]), ties).any(), chunks(values))):
            warn(
                f"These scores are {dtype}, and some are the threshold as that type holds it. They fall on the other "
                "side of it than its ties did in calibration, so the risk may be far higher than promised. Calibrate "
                "on scores of the type that you serve."
            )
