"""The share of a sample's positives that are missed."""

from dataclasses import dataclass
from functools import partial
from typing import Any

from crcx._core.arrays import Array
from crcx._core.budget import Hints
from crcx._core.errors import one_of
from crcx._core.frame import Frame
from crcx._core.parameters import set_parameters
from crcx._core.scorer import Scorer
from crcx.losses._builtin import BuiltinLoss
from crcx.losses._items import CUTOFF_SETS, ItemScorer
from crcx.losses._marks import Marks, find_marks
from crcx.losses._per_class import ByChannel
from crcx.losses._recall_rules import RULES
from crcx.losses._shares import MissedShare, check_rate_parameters
from crcx_ext import kernels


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
    rule
        "cutoff" keeps {score >= lambda}. "adaptive" keeps {p / (1 + the sum of the sample's p) >= lambda}, a
        cut-off that follows each image, and needs probabilities. "top_k" keeps the lambda best scores.
    pooled
        A cap C, chosen beforehand, to bound the share of all positives that are missed, not the mean over
        samples. A sample with more than C counts as C. A larger cap costs as much as fewer samples.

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
    rule: str = "cutoff"
    pooled: int | None = None

    def __post_init__(self) -> None:
        check_rate_parameters(self)
        set_parameters(self, rule=one_of(self.rule, "rule", RULES))
        if self.rule == "adaptive" and self.lower_is_better:
            raise ValueError("the rule 'adaptive' needs probabilities, so it cannot take lower_is_better")

    def _make_scorer(self) -> Scorer:
        share = MissedShare("positives", self.pooled, skips=self.empty == "skip")
        never = f". Positives scored {'+inf' if self.lower_is_better else '-inf'} are never found"
        scorer = ItemScorer(
            self,
            frame=share.frame(Frame(cutoff=True, vanishes=True)),
            read_labels=partial(find_marks, positive=self.positive, ignore=self.ignore),
            steps=lambda scores, marks, offsets: share.steps(scores, marks.truth(), offsets),
            scan=lambda scores, marks, offsets, tally: share.scan(scores, marks.truth(), offsets, tally),
            cost=partial(_missed, share),
            count_labels=(lambda marks, offsets: share.count(marks.truth(), offsets)) if self.pooled else None,
            by_class=partial(ByChannel, positive=self.positive, ignore=self.ignore),
            description=share.words("the share of a sample's positives left out", CUTOFF_SETS),
            hints=Hints(never + ", so no recall above {:.6g} is within reach" if share.skips else never),
        )
        return RULES[self.rule](scorer, share)


def _missed(share: MissedShare, kept: Array, marks: Marks, offsets: Array) -> tuple[Array, ...]:
    sizes, positives, found = kernels.overlaps(kept, marks.truth(), offsets)
    return share.cost(positives - found, positives, sizes)
