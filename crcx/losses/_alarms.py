"""The share of a sample's negatives that raise an alarm."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from crcx._core.arrays import Array
from crcx._core.errors import one_of
from crcx._core.frame import Frame
from crcx._core.parameters import set_parameters
from crcx._core.scorer import Scorer, Words
from crcx.losses._builtin import BuiltinLoss, check_flags
from crcx.losses._distances import oriented
from crcx.losses._items import ABOVE_SETS, BELOW_SETS, ItemScorer
from crcx.losses._marks import Marks, check_ignore, check_positive, find_marks
from crcx.losses._per_class import ByChannel
from crcx_ext import kernels

SPECIFICITY = Words(
    "The share of a sample's negatives that are kept. Samples with no negative are skipped: the promise is for samples "
    "that have one.",
    ABOVE_SETS,
    in_units=lambda risk: f"specificity of {1 - risk:.6g}",
)
MEAN_OF_ALL = Words(
    "The share of a sample's negatives that are kept, or 0 if it has none. The mean is over all samples, so those that "
    "have a negative may keep far more than alpha.",
    ABOVE_SETS,
    counts_lossless=True,
)


@dataclass(frozen=True, eq=False, kw_only=True)
class FalsePositiveRate(BuiltinLoss, name="false_positive_rate"):
    """The share of a sample's negatives that are in {score > lambda}: its false alarms, or one minus its specificity.

    For anomaly detection, calibrate on normal cases alone, with labels of 0. The parameters are those of
    `FalseNegativeRate`, where `empty` is for samples with no negative.

    >>> from crcx.losses import FalsePositiveRate
    >>> FalsePositiveRate().measure([[0.9, 0.2, 0.6]], [[1, 0, 0]], 0.5)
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
        # A negative with score > lambda is one that the set {-score >= -lambda} misses.
        skips = self.empty == "skip"
        scorer = ItemScorer(
            self,
            frame=Frame(vanishes=True),
            read_labels=partial(find_marks, positive=self.positive, ignore=self.ignore),
            steps=lambda scores, marks, offsets: kernels.miss_steps(-scores, marks.falsity(), offsets, skips),
            scan=lambda scores, marks, offsets, tally: kernels.scan_misses(
                -scores, marks.falsity(), offsets, skips, tally
            ),
            cost=partial(_raised, np.nan if skips else 0.0),
            by_class=partial(ByChannel, positive=self.positive, ignore=self.ignore),
            description=SPECIFICITY if skips else MEAN_OF_ALL,
        )
        return oriented(scorer, BELOW_SETS)


def _raised(if_empty: float, kept: Array, marks: Marks, offsets: Array) -> tuple[Array, Array]:
    sizes, negatives, raised = kernels.overlaps(kept, marks.falsity(), offsets)
    return np.divide(raised, negatives, out=np.full(len(sizes), if_empty), where=negatives > 0), sizes
