"""Whether positives score above negatives, from a small sample."""

import math

from crcx._core.arrays import Array
from crcx._core.rows import Rows
from crcx._core.threads import CHUNK, ROW_COST
from crcx_ext.kernels import ranking

SAMPLED_ITEMS = 1 << 13
LEAST_ROWS = 8  # unless they are huge: the pixels of one image say little of the others


def some_rows(rows: Rows, items: int) -> Rows:
    """Spread evenly over all, which hold so many items."""
    cost = items // rows.size + ROW_COST
    count = max(SAMPLED_ITEMS // cost, min(LEAST_ROWS, CHUNK // cost), 1)
    return rows.cut(slice(None, None, math.ceil(rows.size / count)))


def standard_errors_above(scores: Array, truth: Array) -> float:
    """The statistic of Mann and Whitney."""
    share, positives, negatives = ranking(scores, truth)
    if not positives or not negatives:
        return 0.0
    return (share - 0.5) / math.sqrt((positives + negatives + 1) / (12 * positives * negatives))
