"""Risks that can rise as more is kept, for `learn_then_test`."""

import sys
from dataclasses import dataclass
from typing import Any

import numpy as np

from crcx._core.arrays import Array, Items, flat, floats, offsets_of, refuse_first
from crcx._core.frame import Frame
from crcx._core.loss import Description
from crcx._core.steps import build
from crcx.losses._candidates import qualities
from crcx.losses._items import CUTOFF_SETS, ItemLoss, Marks, find_marks
from crcx_ext import kernels


@dataclass(frozen=True, eq=False)
class SelectiveRisk(ItemLoss, name="selective_risk"):
    """The error among the answers given, where a sample is answered if its score >= lambda: one minus precision.

    Each sample has one score and one label, 1 for a right answer and 0 for a wrong one. For labels in
    between, pass inequality="hoeffding_bentkus". `measure` gives NaN for the samples not answered.

    >>> from crcx.losses import SelectiveRisk
    >>> SelectiveRisk().measure([0.9, 0.8, 0.3], [1, 0, 0], 0.5)
    (array([ 0.,  1., nan]), array([1., 1., 0.]))
    """

    _frame = Frame(cutoff=True, binary=True, monotone=False, selective=True)

    def _labels(self, labels: Items) -> tuple[Any, tuple[tuple[str, Any, int], ...]]:
        if labels.size != len(labels) if isinstance(labels, np.ndarray) else (labels.sizes != 1).any():
            raise ValueError(
                "SelectiveRisk takes one score and one label a sample, of shape (n,): the items of one sample are "
                "not independent. For several items a sample, use FalseDiscoveryRate."
            )
        return labels, ()

    def _steps(self, scores: Items, labels: Items) -> kernels.Steps:
        # The kernels count an answer as kept at its breakpoint, so +inf needs one that they can reach.
        points = np.minimum(flat(scores), sys.float_info.max, dtype=np.float64)
        refuse_first(points != points, points, None, "scores", "a score is NaN. Mend the score or remove the row.")
        values = np.zeros((len(points), 2))
        values[:, 0] = 1 - qualities(labels)
        return build(points, values.ravel(), offsets_of(scores), self._frame)

    def _measure(self, scores: Items, labels: Items, lam: float) -> tuple[Array, Array]:
        kept = self._keep(scores, lam)
        return np.where(kept, 1 - qualities(labels), np.nan), kept

    def _describe(self) -> Description:
        return Description("The error among the answers given: 1 minus the mean label of those kept.", CUTOFF_SETS)

    def _in_units(self, risk: float) -> str:
        return f"precision of {1 - risk:.6g}"


@dataclass(frozen=True, eq=False)
class FalseDiscoveryRate(ItemLoss, name="false_discovery_rate"):
    """The share of a sample's items with score >= lambda that are false, or 0 if there is none.

    Labels are booleans, or 0 and one other value for the true positives.

    >>> from crcx.losses import FalseDiscoveryRate
    >>> FalseDiscoveryRate().measure([[0.9, 0.2, 0.6]], [[1, 1, 0]], 0.5)
    (array([0.5]), array([2.]))
    """

    _frame = Frame(cutoff=True, monotone=False)

    def _labels(self, labels: Items) -> tuple[Any, tuple[tuple[str, Any, int], ...]]:
        return find_marks(labels, None)

    def _steps(self, scores: Items, labels: Marks) -> kernels.Steps:
        return kernels.discovery_steps(floats(flat(scores)), labels.truth(), offsets_of(scores))

    def _measure(self, scores: Items, labels: Marks, lam: float) -> tuple[Array, Array]:
        kept, _, true = self._overlaps(scores, labels, lam)
        return (kept - true) / np.maximum(kept, 1), kept

    def _describe(self) -> Description:
        return Description("The share of a sample's kept items that are false, or 0 if none is kept.", CUTOFF_SETS)
