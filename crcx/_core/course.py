"""A few marks along a run of labelled samples, for its report and its plot."""

from typing import NamedTuple

import numpy as np

from crcx._core.arrays import Array

RECENT_SHARE = 1 / 10  # of the samples so far
FEWEST_RECENT = 50


def _ratio(totals: Array, masses: Array) -> Array:
    return np.divide(totals, masses, out=np.full(len(totals), np.nan), where=masses > 0)


class Course(NamedTuple):
    """The first mark is at the start, and the last is now."""

    counts: Array
    totals: Array  # of the losses so far
    masses: Array  # the counts, unless the risk is pooled
    values: Array  # the evidence, or the threshold

    @property
    def risks(self) -> Array:
        return _ratio(self.totals, self.masses)

    def recent(self) -> tuple[Array, Array]:
        """For each mark, how many samples are recent, and their risk. That of all hardly moves late in a run."""
        reach = max(RECENT_SHARE * self.counts[-1], FEWEST_RECENT)
        starts = (np.searchsorted(self.counts, self.counts - reach, "right") - 1).clip(0)
        risks = _ratio(self.totals - self.totals[starts], self.masses - self.masses[starts])
        return self.counts - self.counts[starts], risks

    def seen(self, unit: str) -> str:
        if not self.masses[-1]:
            return f"No {unit} has counted yet."
        counts, risks = self.recent()
        text = f"The risk is {self.risks[-1]:.4g} on the {self.counts[-1]:,} {unit}s that have counted"
        if counts[-1] == self.counts[-1]:
            return f"{text}."
        return f"{text}, and {risks[-1]:.4g} on the last {counts[-1]:,}."
