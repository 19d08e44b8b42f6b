"""Sets that compare each score with a threshold, as most do. Those of a plain array take one pass."""

import math
from typing import Any, NamedTuple

import numpy as np

from crcx._input.arrays import Array, flat, floats
from crcx._input.threads import item_chunks, over_chunks
from crcx_ext.kernels import keep_by_column, keep_few


class Cut(NamedTuple):
    """The scores with sign * score >= limit, but never where that is -inf."""

    sign: float
    limits: Any  # one, or one for each class on axis 1

    def sets(self, scores: object) -> Array | None:
        """None unless they are a plain array that fits and has no NaN. The loss's own `sets` then says why."""
        if (
            isinstance(self.limits, float)
            and (few := keep_few(self.sign, self.limits, scores)) is not None
            and few.size
        ):
            return few
        limits = np.array(self.limits, np.float64, ndmin=1)
        if type(scores) is not np.ndarray or scores.dtype.kind not in "fiub" or not (scores.ndim and scores.size):
            return None
        if np.ndim(self.limits) and scores.shape[1:2] != limits.shape:
            return None
        kept = np.empty(scores.shape, bool)

        def keep(chunk: slice) -> bool:
            values = floats(flat(scores[chunk]))
            run = math.prod(scores.shape[2:]) if len(limits) > 1 else len(values)
            return keep_by_column(values, self.sign, limits, run, kept[chunk])

        return kept if all(over_chunks(keep, item_chunks(scores))) else None
