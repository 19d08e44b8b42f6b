"""Risks that can rise as more is kept, for `learn_then_test`."""

import sys
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from crcx._core.arrays import Array, Items, refuse_first
from crcx._core.budget import Hints
from crcx._core.frame import Frame
from crcx._core.rows import Trait
from crcx._core.scorer import Scorer, Words
from crcx._step_losses import build
from crcx.losses._builtin import BuiltinLoss, check_flags
from crcx.losses._candidates import qualities
from crcx.losses._distances import oriented
from crcx.losses._items import CUTOFF_SETS, ItemScorer
from crcx.losses._marks import Marks, check_positive, find_marks, numbers_or_advice
from crcx_ext import kernels

SELECTIVE = Frame(cutoff=True, binary=True, monotone=False, selective=True)
OR_NAME_IT = ", or name that of a right answer with positive="
ONE_ITEM = (
    "Each sample has one item, and those that are not kept count as a loss of 0. So this does not bound the share "
    'of the kept items that are false. For that, use loss="selective_risk". If the rows are those of a long table, '
    "gather them with crcx.Samples, or with --sample on the command line."
)


@dataclass(frozen=True, eq=False, kw_only=True)
class SelectiveRisk(BuiltinLoss, name="selective_risk"):
    """The error among the answers given, where a sample is answered if its score >= lambda: one minus precision.

    Each sample has one score and one label, 1 for a right answer and 0 for a wrong one. For labels in
    between, pass inequality="hoeffding_bentkus". `measure` gives NaN for the samples not answered.
    `positive` names the label of a right answer, if it is not 1. With `lower_is_better`, score <= lambda is answered.

    >>> from crcx.losses import SelectiveRisk
    >>> SelectiveRisk().measure([0.9, 0.8, 0.3], [1, 0, 0], 0.5)
    (array([ 0.,  1., nan]), array([1., 1., 0.]))
    """

    positive: Any = None
    lower_is_better: bool = False

    def __post_init__(self) -> None:
        check_positive(self)
        check_flags(self, "lower_is_better")

    def _make_scorer(self) -> Scorer:
        scorer = ItemScorer(
            self,
            frame=SELECTIVE,
            read_labels=partial(_one_a_sample, positive=self.positive),
            steps=_answer_steps,
            cost=lambda kept, labels, _: (np.where(kept, 1 - qualities(labels, OR_NAME_IT), np.nan), kept),
            description=Words(
                "The error among the answers given: 1 minus the mean label of those kept.",
                CUTOFF_SETS,
                in_units=lambda risk: f"precision of {1 - risk:.6g}",
            ),
        )
        return oriented(scorer)


def _one_a_sample(given: Any, positive: Any) -> tuple[Any, tuple[Trait, ...]]:
    marks, traits = (None, ()) if positive is None else find_marks(given, positive)
    labels = marks.labels if marks else numbers_or_advice(given)
    if labels.size != len(labels) if isinstance(labels, np.ndarray) else (labels.sizes != 1).any():
        raise ValueError(
            "SelectiveRisk takes one score and one label a sample, of shape (n,): the items of one sample are "
            "not independent. For several items a sample, use FalseDiscoveryRate."
        )
    return marks or labels, traits


def _answer_steps(scores: Array, labels: Items, offsets: Array) -> kernels.Steps:
    # The kernels count an answer as kept at its breakpoint, so +inf needs one that they can reach.
    points = np.minimum(scores, sys.float_info.max, dtype=np.float64)
    refuse_first(points != points, points, None, "scores", "a score is NaN. Mend the score or remove the row.")
    values = np.zeros((len(points), 2))
    values[:, 0] = 1 - qualities(labels, OR_NAME_IT)
    return build(points, values.ravel(), offsets, SELECTIVE)


@dataclass(frozen=True, eq=False, kw_only=True)
class FalseDiscoveryRate(BuiltinLoss, name="false_discovery_rate"):
    """The share of a sample's items with score >= lambda that are false, or 0 if there is none.

    Labels are booleans, or 0 and one other value for the true positives, or any two with `positive`.
    With `lower_is_better`, the items with score <= lambda are kept.

    >>> from crcx.losses import FalseDiscoveryRate
    >>> FalseDiscoveryRate().measure([[0.9, 0.2, 0.6]], [[1, 1, 0]], 0.5)
    (array([0.5]), array([2.]))
    """

    positive: Any = None
    lower_is_better: bool = False

    def __post_init__(self) -> None:
        check_positive(self)
        check_flags(self, "lower_is_better")

    def _make_scorer(self) -> Scorer:
        scorer = ItemScorer(
            self,
            frame=Frame(cutoff=True, monotone=False),
            read_labels=partial(find_marks, positive=self.positive),
            steps=lambda scores, marks, offsets: kernels.discovery_steps(scores, marks.truth(), offsets),
            cost=_false_share,
            hints=Hints(one_item=ONE_ITEM),
            description=Words("The share of a sample's kept items that are false, or 0 if none is kept.", CUTOFF_SETS),
        )
        return oriented(scorer)


def _false_share(kept: Array, marks: Marks, offsets: Array) -> tuple[Array, Array]:
    sizes, _, true = kernels.overlaps(kept, marks.truth(), offsets)
    return (sizes - true) / np.maximum(sizes, 1), sizes
