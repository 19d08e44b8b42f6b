"""Intervals of ordered classes."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any, ClassVar

import numpy as np

from crcx._core.arrays import Array
from crcx._core.errors import listing, one_of
from crcx._core.keys import distinct_keys
from crcx._core.parameters import set_parameters, with_order
from crcx._core.scorer import PerClassPredictor, Scorer, Words
from crcx.losses._builtin import BuiltinLoss, check_flags
from crcx.losses._classes import UNIT, ClassScorer, OneDrop, check_class_parameters, coverage
from crcx.losses._columns import Layout
from crcx.losses._order import OrderedColumns, order_of_labels
from crcx.losses._per_class import ByTrueClass
from crcx_ext import kernels

ENTRY_POINTS = {
    ("weighted", "hull"): "With s = h * p, the start is the first argmax of s, and e_k = 1 - min(the greatest s at "
    "or below k, the greatest s at or above k)",
    ("weighted", "greedy"): "With s = h * p, the start is the first argmax of s. The neighbour with the larger s "
    "joins next, the lower on a tie, and e_k is the sum of s over the interval before k joined",
    ("divergence", "quantile"): "With q_k = min(the sum of p up to k, the sum of p from k on), the start is the "
    "first argmax of q, and e_k = 1 - q_k",
    ("divergence", "greedy"): "The start is the first argmax of p. The side with more mass outside grows next, the "
    "lower on a tie, and e_k = 1 - the expected loss under p of the interval before k joined",
}


def _check_parameters(loss: Any, family: str) -> None:
    set_parameters(loss, rule=one_of(loss.rule, "rule", [rule for its, rule in ENTRY_POINTS if its == family]))
    check_ordinal_parameters(loss)


def check_ordinal_parameters(loss: Any) -> None:
    check_class_parameters(loss)
    check_flags(loss, "cumulative")
    if loss.order is not None:
        set_parameters(loss, order=distinct_keys(loss.order, "order"))
        OrderedColumns(loss).order(loss.classes or tuple(range(len(loss.order))))


@dataclass(frozen=True, eq=False)
class OrdinalWeighted(BuiltinLoss, name="ordinal_weighted"):
    """The weight of the true class if it lies outside the interval, else 0. A set is its lowest and highest label.

    Parameters
    ----------
    class_weights
        One for each class, in the order of `classes`. They are divided by the greatest. Default: equal.
    rule
        How an interval grows: "hull", or "greedy" as in Xu, Guo and Wei (2023), arXiv:2405.00417.
    classes
        The labels in column order. Needed unless they are 0 to K - 1.
    order
        The labels from low to high. Default: an ordered categorical's order, numbers ascending, or
        strings as `classes` lists them, unless that is alphabetical.
    logits
        The scores are logits, not probabilities.
    cumulative
        The scores are K - 1 columns of P(y > k), from the lowest class up.

    Examples
    --------
    >>> from crcx.losses import OrdinalWeighted
    >>> OrdinalWeighted().predict([[0.1, 0.6, 0.3]], 0.75)
    array([[1, 2]])
    """

    class_weights: Any = None
    _: KW_ONLY
    rule: str = "hull"
    classes: Any = None
    order: Any = None
    logits: bool = False
    cumulative: bool = False

    def __post_init__(self) -> None:
        _check_parameters(self, WeightedScorer.family)

    def _make_scorer(self) -> Scorer:
        return WeightedScorer(self)


@dataclass(frozen=True, eq=False, kw_only=True)
class OrdinalDivergence(BuiltinLoss, name="ordinal_divergence"):
    """How many classes the true one lies outside the interval, over K - 1.

    `rule` is "quantile", an equal-tailed interval, or "greedy" as in Xu, Guo and Wei (2023),
    arXiv:2405.00417. The other parameters are those of `OrdinalWeighted`.

    >>> from crcx.losses import OrdinalDivergence
    >>> OrdinalDivergence(classes=["mild", "worse", "severe"]).predict([[0.1, 0.6, 0.3]], 0.75).tolist()
    [['worse', 'severe']]
    """

    rule: str = "quantile"
    classes: Any = None
    order: Any = None
    logits: bool = False
    cumulative: bool = False

    def __post_init__(self) -> None:
        _check_parameters(self, DivergenceScorer.family)

    def _make_scorer(self) -> Scorer:
        return DivergenceScorer(self)


class OrdinalScorer(ClassScorer):
    """A set is chosen as its lowest and highest position."""

    family: ClassVar[str]
    widening: ClassVar[str]

    def __init__(self, loss: Any) -> None:
        super().__init__(OrderedColumns(loss))

    @property
    def rule(self) -> tuple[str, str]:
        return self.family, self.loss.rule

    @property
    def entry_points(self) -> str:
        return ENTRY_POINTS[self.rule]

    def weights(self, layout: Layout) -> Array:
        """What the rule's kernel weighs the probabilities with."""
        return layout.weights

    def settled(self, labels: Any) -> "OrdinalScorer":
        order = None if self.loss.order else order_of_labels(labels, self.loss.classes)
        return self if order is None else type(self)(with_order(self.loss, order))

    def sides(self, limits: Array) -> tuple[Array, Array]:
        """The threshold of each class when it lies below the start, and when above."""
        return limits, limits

    def choose(self, layout: Layout, tiles: kernels.Tiles, limits: Array) -> Array:
        ends = np.empty((tiles.rows, 2), np.int64)
        kernels.ordinal_intervals(tiles, self.rule, self.weights(layout), *self.sides(limits), ends)
        return ends

    def sets(self, scores: Any, lam: Any) -> Array:
        ends, layout = self.chosen(scores, lam)
        return ends if layout.plain and layout.labels.dtype == ends.dtype else layout.labels[ends]

    def mask(self, scores: Any, lam: Any) -> Array:
        ends, layout = self.chosen(scores, lam)
        positions = np.argsort(layout.columns)
        return (ends[:, :1] <= positions) & (positions <= ends[:, 1:])

    def per_class(self, one_label_a_row: bool) -> PerClassPredictor:
        return ByTrueClass(self, self.widening)

    def _words(self, loss: str, in_units: Callable[[float], str] | None) -> Words:
        sets = "An interval of classes: a start class, and each class k with e_k <= lambda_hat. "
        sets += f"{self.entry_points}; {self.columns.probabilities()}."
        return Words(loss, sets, f"From low to high: {listing(self.loss.order or (), ' < ')}", in_units)


class WeightedScorer(OrdinalScorer):
    family = "weighted"
    widening = "The set is then widened to an interval."

    def kernel(self, layout: Layout) -> OneDrop:
        return OneDrop(
            partial(kernels.ordinal_entries, rule_name=self.rule, class_weights=layout.weights), layout, UNIT
        )

    def cost(self, layout: Layout, chosen: Array, positions: Array) -> tuple[Array, Array]:
        low, high = chosen.T
        return np.where((positions < low) | (positions > high), layout.weights[positions], 0), high - low + 1

    def words(self) -> Words:
        loss = f"h if the true class lies outside the interval, else 0. {self.columns.weighting()}"
        return self._words(loss, None if self.columns.weights else coverage)


class DivergenceScorer(OrdinalScorer):
    family = "divergence"
    widening = "A class also joins at that of any class beyond it, seen from the start."

    def is_binary(self, layout: Layout) -> bool:
        return len(layout.order) == 2

    def kernel(self, layout: Layout) -> Callable[[kernels.Tiles, Array], kernels.Steps]:
        weights = self.weights(layout)
        return lambda tiles, positions: kernels.divergence_steps(tiles, positions, self.rule, weights)

    def sides(self, limits: Array) -> tuple[Array, Array]:
        # A true class is reached through all the classes between it and the start, so they share its threshold.
        if limits.shape[1] == 1:
            return limits, limits
        return np.maximum.accumulate(limits, 1), np.maximum.accumulate(limits[:, ::-1], 1)[:, ::-1].copy()

    def cost(self, layout: Layout, chosen: Array, positions: Array) -> tuple[Array, Array]:
        low, high = chosen.T
        return np.maximum(np.maximum(low - positions, positions - high), 0) / (len(layout.order) - 1), high - low + 1

    def words(self) -> Words:
        loss, order = "How many grades the true one lies outside the interval, over the most possible.", self.loss.order
        return self._words(loss, (lambda risk: f"{risk * (len(order) - 1):.6g} grades") if order else None)
