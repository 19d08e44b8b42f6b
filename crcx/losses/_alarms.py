"""The share of a sample's negatives that raise an alarm."""

from dataclasses import dataclass
from functools import partial
from typing import Any

from crcx._core.arrays import Array
from crcx._core.budget import Hints
from crcx._core.frame import Frame
from crcx._core.scorer import Scorer
from crcx.losses._builtin import BuiltinLoss
from crcx.losses._distances import oriented
from crcx.losses._items import ABOVE_SETS, BELOW_SETS, ItemScorer
from crcx.losses._marks import Marks, find_marks
from crcx.losses._per_class import ByChannel
from crcx.losses._shares import MissedShare, check_rate_parameters
from crcx_ext import kernels


@dataclass(frozen=True, eq=False, kw_only=True)
class FalsePositiveRate(BuiltinLoss, name="false_positive_rate"):
    """The share of a sample's negatives that are in {score > lambda}: its false alarms, or one minus its specificity.

    For anomaly detection, calibrate on normal cases alone, with labels of 0. The parameters are those of
    `FalseNegativeRate`, but for `rule`. Here `empty` and `pooled` count a sample's negatives.

    >>> from crcx.losses import FalsePositiveRate
    >>> FalsePositiveRate().measure([[0.9, 0.2, 0.6]], [[1, 0, 0]], 0.5)
    (array([0.5]), array([2.]))
    """

    empty: str = "skip"
    ignore: float | str | None = None
    positive: Any = None
    lower_is_better: bool = False
    pooled: int | None = None

    def __post_init__(self) -> None:
        check_rate_parameters(self)

    def _make_scorer(self) -> Scorer:
        # A negative with score > lambda is one that the set {-score >= -lambda} misses.
        share = MissedShare("negatives", self.pooled, skips=self.empty == "skip")
        scorer = ItemScorer(
            self,
            frame=share.frame(Frame(vanishes=True)),
            read_labels=partial(find_marks, positive=self.positive, ignore=self.ignore),
            steps=lambda scores, marks, offsets: share.steps(-scores, marks.falsity(), offsets),
            scan=lambda scores, marks, offsets, tally: share.scan(-scores, marks.falsity(), offsets, tally),
            cost=partial(_raised, share),
            count_labels=(lambda marks, offsets: share.count(marks.falsity(), offsets)) if self.pooled else None,
            by_class=partial(ByChannel, positive=self.positive, ignore=self.ignore),
            description=share.words("the share of a sample's negatives that are kept", ABOVE_SETS, "specificity"),
            hints=Hints(shrinks=True),
        )
        return oriented(scorer, BELOW_SETS)


def _raised(share: MissedShare, kept: Array, marks: Marks, offsets: Array) -> tuple[Array, ...]:
    sizes, negatives, raised = kernels.overlaps(kept, marks.falsity(), offsets)
    return share.cost(raised, negatives, sizes)
