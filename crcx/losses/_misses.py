"""The share of a sample's positives that are missed."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from crcx._core.arrays import Array
from crcx._core.budget import Hints
from crcx._core.errors import one_of
from crcx._core.frame import Frame
from crcx._core.parameters import set_parameters
from crcx._core.scorer import Scorer, Words
from crcx.losses._builtin import BuiltinLoss, check_flags
from crcx.losses._distances import oriented
from crcx.losses._items import CUTOFF_SETS, ItemScorer
from crcx.losses._marks import Marks, check_ignore, check_positive, find_marks
from crcx.losses._per_class import ByChannel
from crcx_ext import kernels

RECALL = Words(
    "The share of a sample's positives left out. Samples with no positive are skipped: the promise is for samples "
    "that have one.",
    CUTOFF_SETS,
    in_units=lambda risk: f"recall of {1 - risk:.6g}",
)
MEAN_OF_ALL = Words(
    "The share of a sample's positives left out, or 0 if it has none. The mean is over all samples, so those that "
    "have a positive may miss far more than alpha.",
    CUTOFF_SETS,
    counts_lossless=True,
)


@dataclass(frozen=True, eq=False, kw_only=True)
class FalseNegativeRate(BuiltinLoss, name="false_negative_rate"):
    """The share of a sample's positives that are left out of {score >= lambda}: one minus its recall.

    For multilabel classification, segmentation and retrieval (Angelopoulos et al. 2022, arXiv:2208.02814).
    Scores are any real numbers; -inf marks a positive that can never be found. Labels are booleans, or
    0 and one other value.

    Parameters
    ----------
    empty
        "skip" leaves out samples with no positive, so the guarantee is for samples that have one.
        "zero" counts them with a loss of 0, so that the risk is no longer one minus recall.
    ignore
        A label, such as 255 or NaN, for items that count as neither positive nor negative.
    positive
        The label that counts as 1, such as "spam", or 1 among -1 and 1. There may be one other, besides `ignore`.
    lower_is_better
        For distances: the sets are {score <= lambda}, and +inf marks a positive that can never be found.

    Examples
    --------
    >>> from crcx.losses import FalseNegativeRate
    >>> FalseNegativeRate().measure([[0.9, 0.2, 0.6]], [[1, 1, 0]], 0.5)
    (array([0.5]), array([2.]))
    """

    empty: str = "skip"
    ignore: float | str | None = None
    positive: Any = None
    lower_is_better: bool = False

    def __post_init__(self) -> None:
        check_positive(self)
        check_flags(self, "lower_is_better")
        set_parameters(self, empty=one_of(self.empty, "empty", ("skip", "zero")))
        check_ignore(self)

    def _make_scorer(self) -> Scorer:
        skips = self.empty == "skip"
        never = f". Positives scored {'+inf' if self.lower_is_better else '-inf'} are never found"
        scorer = ItemScorer(
            self,
            frame=Frame(cutoff=True, vanishes=True),
            read_labels=partial(find_marks, positive=self.positive, ignore=self.ignore),
            steps=lambda scores, marks, offsets: kernels.miss_steps(scores, marks.truth(), offsets, skips),
            scan=lambda scores, marks, offsets, tally: kernels.scan_misses(
                scores, marks.truth(), offsets, skips, tally
            ),
            cost=partial(_missed, np.nan if skips else 0.0),
            by_class=partial(ByChannel, positive=self.positive, ignore=self.ignore),
            description=RECALL if skips else MEAN_OF_ALL,
            hints=Hints(never + ", so no recall above {:.6g} is within reach" if skips else never),
        )
        return oriented(scorer)


def _missed(if_empty: float, kept: Array, marks: Marks, offsets: Array) -> tuple[Array, Array]:
    sizes, positives, found = kernels.overlaps(kept, marks.truth(), offsets)
    return np.divide(positives - found, positives, out=np.full(len(sizes), if_empty), where=positives > 0), sizes
