"""Losses for generated text: keep a good answer, and drop every false claim."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from crcx._core.arrays import Array, Items, flat, floats, offsets_of, refuse_first
from crcx._core.frame import Frame
from crcx._core.scorer import Scorer, Words
from crcx.losses._builtin import BuiltinLoss, check_flags
from crcx.losses._distances import oriented
from crcx.losses._items import CUTOFF_SETS, ItemScorer
from crcx.losses._marks import Coding, Marks, check_positive, find_marks, numbers_or_advice
from crcx_ext import kernels


def qualities(labels: Items | Marks, advice: str = "") -> Array:
    """Flat float64 labels, checked to lie in [0, 1]."""
    if isinstance(labels, Marks):
        return labels.truth().astype(np.float64)
    values = flat(labels).astype(np.float64, copy=False)
    problem = f"{{}} lies outside [0, 1], where 1 is right and 0 is wrong. Rescale the labels{advice}."
    refuse_first(~((values >= 0) & (values <= 1)), values, offsets_of(labels), "labels", problem)
    return values


@dataclass(frozen=True, eq=False, kw_only=True)
class BestCandidate(BuiltinLoss, name="best_candidate"):
    """One minus the best quality among the candidates with score >= lambda, or 1 if there is none.

    Labels are qualities in [0, 1], such as token F1 (Angelopoulos et al. 2022, arXiv:2208.02814).
    This loss need not reach 0: where a sample's best candidate is worse than alpha allows, use `delta=`.
    With `lower_is_better`, those with score <= lambda are kept.

    >>> from crcx.losses import BestCandidate
    >>> BestCandidate().measure([[0.9, 0.6, 0.1]], [[0.25, 0.5, 1]], 0.5)
    (array([0.5]), array([2.]))
    """

    lower_is_better: bool = False

    def __post_init__(self) -> None:
        check_flags(self, "lower_is_better")

    def _make_scorer(self) -> Scorer:
        scorer = ItemScorer(
            self,
            frame=Frame(cutoff=True),
            steps=lambda scores, labels, offsets: kernels.best_candidate_steps(scores, floats(flat(labels)), offsets),
            cost=_best_kept,
            description=Words(
                "1 minus the best quality among the candidates kept, or 1 if none is.",
                CUTOFF_SETS,
                in_units=lambda risk: f"best quality of {1 - risk:.6g}",
            ),
        )
        return oriented(scorer)


def _best_kept(kept: Array, labels: Items, offsets: Array) -> tuple[Array, Array]:
    sizes, _, _ = kernels.overlaps(kept, kept, offsets)
    best = np.maximum.reduceat(np.append(np.where(kept, qualities(labels), 0), 0), offsets[:-1])
    return np.where(sizes > 0, 1 - best, 1), sizes


@dataclass(frozen=True, eq=False, kw_only=True)
class FalseClaim(BuiltinLoss, name="false_claim"):
    """1 if any false claim of a sample has score > lambda, and so is kept. Labels are 1 for a true claim.

    This bounds the chance that a filtered text holds any false claim. For the share of the claims
    kept that are false, use `FalseDiscoveryRate`. `positive` names the label of a true claim, if it is not 1.
    With `lower_is_better`, the claims with score < lambda are kept.

    >>> from crcx.losses import FalseClaim
    >>> FalseClaim().predict([[0.9, 0.5, 0.2]], 0.5)
    array([[ True, False, False]])
    """

    positive: Any = None
    lower_is_better: bool = False

    def __post_init__(self) -> None:
        check_positive(self)
        check_flags(self, "lower_is_better")

    def _make_scorer(self) -> Scorer:
        scorer = ItemScorer(
            self,
            frame=Frame(binary=True, vanishes=True),
            read_labels=_zero_or_one if self.positive is None else partial(find_marks, positive=self.positive),
            steps=lambda scores, marks, offsets: kernels.false_claim_steps(scores, marks.truth(), offsets),
            cost=_any_false,
            description=Words(
                "1 if any false claim of the sample is kept, else 0.",
                "The claims with score > lambda_hat, compared without rounding lambda_hat, and always one scored +inf.",
            ),
        )
        return oriented(
            scorer,
            "The claims with score < lambda_hat, compared without rounding lambda_hat, and always one scored -inf.",
        )


def _zero_or_one(labels: Any) -> tuple[Marks, tuple[()]]:
    return Marks(numbers_or_advice(labels), Coding()), ()


def _any_false(kept: Array, marks: Marks, offsets: Array) -> tuple[Array, Array]:
    sizes, _, true = kernels.overlaps(kept, marks.truth(), offsets)
    return sizes > true, sizes
