"""The share of a sample's things that a cut-off misses: positives, regions or objects. It may be pooled."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from crcx._core.arrays import Array
from crcx._core.errors import one_of, whole_number
from crcx._core.frame import Frame
from crcx._core.parameters import set_parameters
from crcx._core.rows import Counts
from crcx._core.scorer import Words
from crcx.losses._builtin import check_flags
from crcx.losses._marks import check_ignore, check_positive
from crcx_ext import kernels

GREATEST_CAP = 2**31 - 1


def check_pooled(loss: Any) -> None:
    if loss.pooled is not None:
        set_parameters(loss, pooled=whole_number(loss.pooled, "pooled, the most that one sample counts for,", 1))
        if loss.pooled > GREATEST_CAP:
            raise ValueError(f"pooled must be at most {GREATEST_CAP:,}, not {loss.pooled:,}")


def check_rate_parameters(loss: Any) -> None:
    """Those that the false negative rate and the false positive rate share."""
    check_positive(loss)
    check_flags(loss, "lower_is_better")
    set_parameters(loss, empty=one_of(loss.empty, "empty", ("skip", "zero")))
    check_ignore(loss)
    check_pooled(loss)


def all_true(values: Array) -> Array:
    return np.ones(len(values), bool)


@dataclass(frozen=True)
class MissedShare:
    """The methods take flat scores, booleans that mark the things among them, and the rows' offsets."""

    things: str  # their name, for reports
    cap: int | None
    skips: bool = True  # samples that have none

    def frame(self, frame: Frame) -> Frame:
        return frame._replace(pooled=self.cap is not None)

    def _missable(self, scores: Array) -> Array:
        """A pooled row's weight is its first value, so the smallest sets must miss everything."""
        if self.cap and len(scores) and scores.max() == np.inf:
            return np.minimum(scores, np.finfo(scores.dtype).max)
        return scores

    def steps(self, scores: Array, things: Array, offsets: Array) -> kernels.Steps:
        return kernels.miss_steps(self._missable(scores), things, offsets, self.skips, self.cap or 0)

    def scan(self, scores: Array, things: Array, offsets: Array, tally: kernels.Tally) -> None:
        kernels.scan_misses(self._missable(scores), things, offsets, self.skips, tally, self.cap or 0)

    def cost(self, missed: Array, counts: Array, sizes: Array) -> tuple[Array, ...]:
        """As `measure_rows` takes it, from how many of each row's things are missed, and how many it has."""
        losses = np.divide(missed, counts, out=np.full(len(counts), np.nan if self.skips else 0.0), where=counts > 0)
        if self.cap is None:
            return losses, sizes
        return losses, sizes, np.where(np.isnan(losses), np.nan, np.minimum(counts, self.cap) / self.cap)

    def count(self, things: Array, offsets: Array) -> Counts:
        """The rows that exceed the cap, and all rows."""
        return int(np.count_nonzero(kernels.overlaps(things, things, offsets)[0] > self.cap)), len(offsets) - 1

    def words(self, share: str, sets: str, rate: str = "recall") -> Words:
        """`share` says what one sample's loss is, and `rate` names one minus that."""
        if self.cap is not None:
            loss = (
                f"Pooled over {self.things}: a sample with more than C = {self.cap:,} counts as C. With L {share}, and "
                f"w = min(its {self.things}, C) / C, its loss is alpha + w (L - alpha). The mean of that is at most "
                "alpha just when the pooled share, sum(w L) / sum(w), is. Risks are given as that share."
            )
            return Words(loss, sets, in_units=lambda risk: f"pooled {rate} of {1 - risk:.6g}", census=self._seen)
        share = share[0].upper() + share[1:]
        thing = self.things.removesuffix("s")
        if self.skips:
            loss = f"{share}. Samples with no {thing} are skipped: the promise is for samples that have one."
            return Words(loss, sets, in_units=lambda risk: f"{rate} of {1 - risk:.6g}")
        loss = (
            f"{share}, or 0 if it has none. The mean is over all samples, so those that have a {thing} may lose far "
            "more than alpha."
        )
        return Words(loss, sets, counts_lossless=True)

    def _seen(self, counts: Counts) -> str:
        if not counts:
            return ""
        return f"{counts[0]:,} of the {counts[1]:,} rows exceeded the cap of {self.cap:,} {self.things}."
