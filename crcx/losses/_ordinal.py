"""Intervals of ordered classes."""

import copy
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

import numpy as np

from crcx._core.arrays import Array, refuse_first
from crcx._core.errors import listing, one_of
from crcx._core.frame import Frame
from crcx._core.keys import Key, distinct_keys
from crcx._core.loss import Description
from crcx.losses._classes import ClassLoss, Layout, OneDropLoss, unit_frame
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


class OrdinalLoss(ClassLoss):
    _family: ClassVar[str]
    rule: str
    order: tuple[Key, ...] | None
    cumulative: bool

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set_flags("cumulative")
        self._set(rule=one_of(self.rule, "rule", [rule for family, rule in ENTRY_POINTS if family == self._family]))
        self._set(order=None if self.order is None else distinct_keys(self.order, "order"))
        if self.order is not None:
            self._order(self.classes or tuple(range(len(self.order))))

    def _class_count(self, columns: int) -> int:
        return columns + self.cumulative

    def _order(self, classes: tuple[Key, ...]) -> tuple[Key, ...]:
        if self.order is not None:
            if set(self.order) != set(classes):
                raise ValueError(
                    f"order lists {listing(self.order)}, but the columns of scores are the classes "
                    f"{listing(classes)}. Both classes= and order= must list every label once."
                )
            return self.order
        names = [label for label in classes if isinstance(label, str)]
        if not names:
            return tuple(sorted(classes))
        if len(names) == len(classes) and names in (sorted(names), sorted(names, key=str.casefold)):
            raise ValueError(
                f"the classes {listing(classes)} are in alphabetical order, which may not be their order from low "
                "to high. Pass order=, or labels that are an ordered categorical."
            )
        return classes

    def _ordered(self, order: tuple[Key, ...]) -> "OrdinalLoss":
        filled = copy.copy(self)
        filled._set(order=order)
        return filled

    def _with_order(self, layout: Layout) -> "OrdinalLoss":
        return self if self.order else self._ordered(layout.order)

    def _settled(self, labels: Any) -> "OrdinalLoss":
        dtype = (
            next(iter(labels.dtypes), None)
            if hasattr(type(labels), "columns") and hasattr(labels, "dtypes")
            else getattr(labels, "dtype", None)
        )
        if self.order or not (getattr(dtype, "ordered", False) or type(dtype).__name__ == "Enum"):
            return self
        order = distinct_keys(dtype.categories, "the labels' categories")  # type: ignore[union-attr]
        if self.classes:
            return self._ordered(tuple(label for label in order if label in self.classes))
        # Ascending categories say nothing new, and may lack a class that the columns have.
        return self if all(isinstance(k, int) for k in order) and list(order) == sorted(order) else self._ordered(order)

    def _tiles(self, layout: Layout, scores: Array, otherwise: str = "probabilities") -> kernels.Tiles:
        if not self.cumulative:
            return super()._tiles(layout, scores)
        return kernels.Tiles(self._differences(scores), np.arange(len(layout.order)), otherwise)

    def _differences(self, scores: Array) -> Array:
        """From P(y > k) to P(y = k)."""
        beyond = np.empty((len(scores), scores.shape[1] + 2))
        beyond[:, 0], beyond[:, 1:-1], beyond[:, -1] = (np.inf, scores, -np.inf) if self.logits else (1, scores, 0)
        problem = (
            "cumulative scores must fall from left to right, lie in [0, 1] unless logits=True, and not be NaN: {}. "
            "If the model's outputs cross, sort each row, both here and in predict."
        )
        refuse_first(~(beyond[:, :-1] >= beyond[:, 1:]).all(1), scores, None, "scores", problem)
        if self.logits:
            with np.errstate(over="ignore"):
                beyond = np.minimum.accumulate(1 / (1 + np.exp(-beyond)), 1)  # exp is monotone only to an ulp
        return beyond[:, :-1] - beyond[:, 1:]

    def _limits(self, lams: Array) -> Array:
        """The threshold of each class when it lies below the start, and when above."""
        return np.array([lams, lams])

    def _sets(self, layout: Layout, scores: Array, lams: Array) -> Array:
        ends, rule = np.empty((len(scores), 2), np.int64), (self._family, self.rule)
        kernels.ordinal_intervals(self._tiles(layout, scores), rule, layout.weights, self._limits(lams), ends)
        return ends

    def _predict(self, scores: Any, lam: Any) -> Array:
        ends, layout = self._all_sets(scores, lam)
        return ends if layout.plain and layout.labels.dtype == ends.dtype else layout.labels[ends]

    def _predict_mask(self, scores: Any, lam: Any) -> Array:
        ends, layout = self._all_sets(scores, lam)
        positions = np.argsort(layout.columns)
        return (ends[:, :1] <= positions) & (positions <= ends[:, 1:])

    def _description(self, loss: str) -> Description:
        scores = self._probabilities()
        if self.cumulative:
            scores = f"p comes from differences of P(y > k), {'the sigmoid of ' * self.logits}the row"
        return Description(
            loss,
            f"An interval of classes: a start class, and each class k with e_k <= lambda_hat. "
            f"{ENTRY_POINTS[self._family, self.rule]}; {scores}.",
            f"From low to high: {listing(self.order or (), ' < ')}",
        )


@dataclass(frozen=True, eq=False)
class OrdinalWeighted(OrdinalLoss, OneDropLoss, name="ordinal_weighted"):
    """The weight of the true class if it lies outside the interval, else 0.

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

    _family = "weighted"
    class_weights: Any = None
    _: KW_ONLY
    rule: str = "hull"
    classes: Any = None
    order: Any = None
    logits: bool = False
    cumulative: bool = False

    def _frame(self, layout: Layout) -> Frame:
        return unit_frame(layout.binary)

    def _entries(self, layout: Layout, scores: Array, positions: Array) -> Array:
        return kernels.ordinal_entries(
            self._tiles(layout, scores), positions, (self._family, self.rule), layout.weights
        )

    def _cost(self, layout: Layout, sets: Array, positions: Array) -> tuple[Array, Array]:
        low, high = sets.T
        return layout.weights[positions] * ((positions < low) | (positions > high)), high - low + 1

    def _describe(self) -> Description:
        return self._description(f"h if the true class lies outside the interval, else 0.{self._weighting()}")


@dataclass(frozen=True, eq=False, kw_only=True)
class OrdinalDivergence(OrdinalLoss, name="ordinal_divergence"):
    """How many classes the true one lies outside the interval, over K - 1.

    `rule` is "quantile", an equal-tailed interval, or "greedy" as in Xu, Guo and Wei (2023),
    arXiv:2405.00417. The other parameters are those of `OrdinalWeighted`.

    >>> from crcx.losses import OrdinalDivergence
    >>> OrdinalDivergence(classes=["mild", "worse", "severe"]).predict([[0.1, 0.6, 0.3]], 0.75).tolist()
    [['worse', 'severe']]
    """

    _family = "divergence"
    rule: str = "quantile"
    classes: Any = None
    order: Any = None
    logits: bool = False
    cumulative: bool = False

    def _frame(self, layout: Layout) -> Frame:
        return unit_frame(len(layout.order) == 2)

    def _steps(self, layout: Layout, scores: Array, positions: Array) -> kernels.Steps:
        return kernels.divergence_steps(
            self._tiles(layout, scores), positions, (self._family, self.rule), layout.weights
        )

    def _limits(self, lams: Array) -> Array:
        # A true class is reached through all the classes between it and the start, so they share its threshold.
        return np.array([np.maximum.accumulate(lams), np.maximum.accumulate(lams[::-1])[::-1]])

    def _cost(self, layout: Layout, sets: Array, positions: Array) -> tuple[Array, Array]:
        low, high = sets.T
        return np.maximum(np.maximum(low - positions, positions - high), 0) / (len(layout.order) - 1), high - low + 1

    def _describe(self) -> Description:
        return self._description("How many grades the true one lies outside the interval, over the most possible.")

    def _in_units(self, risk: float) -> str:
        return f"{risk * (len(self.order) - 1):.6g} grades" if self.order else ""
