"""Losses for generated text: keep a good answer, and drop every false claim."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from crcx._core.arrays import Array, Items, flat, floats, offsets_of, refuse_first
from crcx._core.budget import Hints
from crcx._core.errors import real
from crcx._core.frame import Frame
from crcx._core.parameters import set_parameters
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
    With `lower_is_better`, the claims with score < lambda are kept. With a `tolerance`, the loss is 1 if more than
    that share of the kept claims is false, at lambda or at any stricter cut.

    >>> from crcx.losses import FalseClaim
    >>> FalseClaim().predict([[0.9, 0.5, 0.2]], 0.5)
    array([[ True, False, False]])
    """

    positive: Any = None
    lower_is_better: bool = False
    tolerance: float = 0

    def __post_init__(self) -> None:
        check_positive(self)
        check_flags(self, "lower_is_better")
        set_parameters(self, tolerance=real(self.tolerance, "tolerance"))
        if not 0 <= self.tolerance < 1:
            raise ValueError(f"tolerance is a share of the kept claims, at least 0 and below 1, not {self.tolerance:g}")

    def _make_scorer(self) -> Scorer:
        scorer = ItemScorer(
            self,
            frame=Frame(binary=True, vanishes=True),
            read_labels=_zero_or_one if self.positive is None else partial(find_marks, positive=self.positive),
            steps=lambda scores, marks, offsets: kernels.false_claim_steps(scores, marks.truth(), offsets),
            cost=_any_false,
            hints=Hints(shrinks=True),
            description=Words(
                "1 if any false claim of the sample is kept, else 0.",
                "The claims with score > lambda_hat, compared without rounding lambda_hat, and always one scored +inf.",
            ),
        )
        return oriented(
            _tolerant(scorer, self.tolerance) if self.tolerance else scorer,
            "The claims with score < lambda_hat, compared without rounding lambda_hat, and always one scored -inf.",
        )


def _tolerant(strict: ItemScorer, tolerance: float) -> ItemScorer:
    """Counts as false only the claim, with its ties, at which the share of false ones first passes the tolerance."""

    def relabel(scores: Array, marks: Marks, offsets: Array) -> Marks:
        firsts, points, _, starts = kernels.exceeds(
            kernels.discovery_steps(scores, marks.truth(), offsets), tolerance
        ).parts()
        first_points = np.where(np.diff(starts) > 0, np.append(points, 0)[starts[:-1]], np.nan)
        tipping = np.where(firsts > 0, np.inf, -first_points)
        return Marks(scores != tipping.repeat(np.diff(offsets)), Coding())

    loss = (
        f"1 if more than {100 * tolerance:.6g}% of the sample's kept claims are false, at this cut or a stricter one."
    )
    return replace(
        strict,
        steps=lambda scores, marks, offsets: strict.steps(scores, relabel(scores, marks, offsets), offsets),
        relabel=relabel,
        description=strict.description._replace(loss=loss),
    )


def _zero_or_one(labels: Any) -> tuple[Marks, tuple[()]]:
    return Marks(numbers_or_advice(labels), Coding()), ()


def _any_false(kept: Array, marks: Marks, offsets: Array) -> tuple[Array, Array]:
    sizes, _, true = kernels.overlaps(kept, marks.truth(), offsets)
    return sizes > true, sizes
