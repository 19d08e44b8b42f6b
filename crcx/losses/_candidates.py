"""Losses for generated text: keep a good answer, and drop every false claim."""

import math
import sys
from dataclasses import dataclass
from typing import Any

import numpy as np

from crcx._core.arrays import Array, Items, flat, floats, offsets_of, refuse_first
from crcx._core.frame import Frame
from crcx._core.loss import Description
from crcx.losses._items import CUTOFF_SETS, ItemLoss, Marks
from crcx_ext import kernels


def qualities(labels: Items) -> Array:
    """Flat float64 labels, checked to lie in [0, 1]."""
    values = flat(labels).astype(np.float64, copy=False)
    problem = "{} lies outside [0, 1], where 1 is right and 0 is wrong. Rescale the labels."
    refuse_first(~((values >= 0) & (values <= 1)), values, offsets_of(labels), "labels", problem)
    return values


@dataclass(frozen=True, eq=False)
class BestCandidate(ItemLoss, name="best_candidate"):
    """One minus the best quality among the candidates with score >= lambda, or 1 if there is none.

    Labels are qualities in [0, 1], such as token F1 (Angelopoulos et al. 2022, arXiv:2208.02814).
    This loss need not reach 0: where a sample's best candidate is worse than alpha allows, use `delta=`.

    >>> from crcx.losses import BestCandidate
    >>> BestCandidate().measure([[0.9, 0.6, 0.1]], [[0.25, 0.5, 1]], 0.5)
    (array([0.5]), array([2.]))
    """

    def _steps(self, scores: Items, labels: Items) -> kernels.Steps:
        return kernels.best_candidate_steps(floats(flat(scores)), floats(flat(labels)), offsets_of(scores))

    def _measure(self, scores: Items, labels: Items, lam: float) -> tuple[Array, Array]:
        kept, offsets = self._keep(scores, lam), offsets_of(scores)
        sizes = kernels.overlaps(kept, kept, offsets)[0]
        best = np.maximum.reduceat(np.append(qualities(labels) * kept, 0), offsets[:-1])
        return 1 - best * (sizes > 0), sizes

    def _describe(self) -> Description:
        return Description("1 minus the best quality among the candidates kept, or 1 if none is.", CUTOFF_SETS)

    def _in_units(self, risk: float) -> str:
        return f"best quality of {1 - risk:.6g}"


@dataclass(frozen=True, eq=False)
class FalseClaim(ItemLoss, name="false_claim"):
    """1 if any false claim of a sample has score > lambda, and so is kept. Labels are 1 for a true claim.

    This bounds the chance that a filtered text holds any false claim. For the share of the claims
    kept that are false, use `FalseDiscoveryRate`.

    >>> from crcx.losses import FalseClaim
    >>> FalseClaim().predict([[0.9, 0.5, 0.2]], 0.5)
    array([[ True, False, False]])
    """

    _frame = Frame(binary=True, vanishes=True)

    def _labels(self, labels: Items) -> tuple[Any, tuple[tuple[str, Any, int], ...]]:
        return Marks(labels, 1), ()

    def _least_kept(self, lam: float) -> float:
        return math.nextafter(min(lam, sys.float_info.max), math.inf)

    def _steps(self, scores: Items, labels: Marks) -> kernels.Steps:
        return kernels.false_claim_steps(floats(flat(scores)), labels.truth(), offsets_of(scores))

    def _measure(self, scores: Items, labels: Marks, lam: float) -> tuple[Array, Array]:
        kept, _, true = self._overlaps(scores, labels, lam)
        return kept > true, kept

    def _describe(self) -> Description:
        return Description(
            "1 if any false claim of the sample is kept, else 0.",
            "The claims with score > lambda_hat, compared without rounding lambda_hat, and always one scored +inf.",
        )
