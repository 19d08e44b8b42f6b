"""The share of a sample's positives that are missed."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from crcx._core.arrays import Array, Items, flat, floats, offsets_of
from crcx._core.errors import one_of, real
from crcx._core.frame import Frame
from crcx._core.loss import Description
from crcx._core.rows import Rows
from crcx.losses._items import CUTOFF_SETS, ItemLoss, Marks, find_marks
from crcx_ext import kernels


@dataclass(frozen=True, eq=False, kw_only=True)
class FalseNegativeRate(ItemLoss, name="false_negative_rate"):
    """The share of a sample's positives that are left out of {score >= lambda}: one minus its recall.

    For multilabel classification, segmentation and retrieval (Angelopoulos et al. 2022, arXiv:2208.02814).
    Scores are any real numbers; -inf marks a positive that can never be found. Labels are booleans, or
    0 and one other value.

    Parameters
    ----------
    empty
        "skip" leaves out samples with no positive, so the guarantee is for samples that have one.
        "zero" counts them with a loss of 0.
    ignore
        A label, such as 255 or NaN, for items that count as neither positive nor negative.

    Examples
    --------
    >>> from crcx.losses import FalseNegativeRate
    >>> FalseNegativeRate().measure([[0.9, 0.2, 0.6]], [[1, 1, 0]], 0.5)
    (array([0.5]), array([2.]))
    """

    _frame = Frame(cutoff=True, vanishes=True)
    empty: str = "skip"
    ignore: float | None = None

    def __post_init__(self) -> None:
        self._set(empty=one_of(self.empty, "empty", ("skip", "zero")))
        if self.ignore is not None:
            ignore = math.nan if self.ignore != self.ignore else real(self.ignore, "ignore")
            if ignore == 0:
                raise ValueError("ignore cannot be 0, which marks the negatives")
            self._set(ignore=int(ignore) if ignore.is_integer() else ignore)

    def _labels(self, labels: Items) -> tuple[Any, tuple[tuple[str, Any, int], ...]]:
        return find_marks(labels, self.ignore)

    def _read(self, scores: Any, labels: Any) -> Rows:
        return super()._read(scores, labels)._replace(fused=self._scan)

    def _steps(self, scores: Items, labels: Marks) -> kernels.Steps:
        return kernels.miss_steps(floats(flat(scores)), labels.truth(), offsets_of(scores), self.empty == "skip")

    def _scan(self, tally: kernels.Tally, scores: Items, labels: Marks) -> None:
        if tally.binary:  # only the steps show every value that a loss takes
            kernels.scan_steps(self._steps(scores, labels), self._frame.bounds, None, False, tally)
        else:
            kernels.scan_misses(floats(flat(scores)), labels.truth(), offsets_of(scores), self.empty == "skip", tally)

    def _measure(self, scores: Items, labels: Marks, lam: float) -> tuple[Array, Array]:
        kept, positives, found = self._overlaps(scores, labels, lam)
        losses = np.full(len(kept), np.nan if self.empty == "skip" else 0.0)
        return np.divide(positives - found, positives, out=losses, where=positives > 0), kept

    def _describe(self) -> Description:
        empty = "are skipped: the promise is for samples that have one" if self.empty == "skip" else "have loss 0"
        return Description(
            f"The share of a sample's positives left out. Samples with no positive {empty}.", CUTOFF_SETS
        )

    def _in_units(self, risk: float) -> str:
        return f"recall of {1 - risk:.6g}"

    def _out_of_reach(self, risk: float) -> str:
        return f". Positives scored -inf are never found, so no recall above {1 - risk:.6g} is within reach"
