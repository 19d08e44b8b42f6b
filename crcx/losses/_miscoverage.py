"""Sets of unordered classes: split conformal prediction."""

from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from crcx._core.arrays import Array
from crcx._core.errors import listing, one_of
from crcx._core.frame import Frame
from crcx._core.loss import Description
from crcx.losses._classes import Layout, OneDropLoss, unit_frame
from crcx_ext import kernels

SETS = {
    "cutoff": "The classes with score >= lambda_hat",
    "nonempty": "The first top-scored class and all with score >= lambda_hat",
    "aps": "Rank the classes by falling p, ties by column. The set is those whose mass ranked before is <= lambda_hat",
}


@dataclass(frozen=True, eq=False)
class Miscoverage(OneDropLoss, name="miscoverage"):
    """1 if the true class is not in the set, times the class's weight if there are weights.

    `rule` is "cutoff" for {score >= lambda}, on any real scores; "nonempty" for the same with the top
    class always in; or "aps" for adaptive sets, on probabilities. `class_weights`, `classes` and
    `logits` are those of `OrdinalWeighted`.

    >>> from crcx.losses import Miscoverage
    >>> Miscoverage(rule="aps").predict([[0.1, 0.6, 0.3]], 0.7)
    array([[False,  True,  True]])
    """

    class_weights: Any = None
    _: KW_ONLY
    rule: str = "cutoff"
    classes: Any = None
    logits: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(rule=one_of(self.rule, "rule", SETS))

    def _frame(self, layout: Layout) -> Frame:
        return (
            unit_frame(layout.binary) if self.rule == "aps" else Frame(cutoff=True, binary=layout.binary, vanishes=True)
        )

    def _tiles(self, layout: Layout, scores: Array, otherwise: str = "any") -> kernels.Tiles:
        return super()._tiles(layout, scores, "probabilities" if self.rule == "aps" else otherwise)

    def _entries(self, layout: Layout, scores: Array, positions: Array) -> Array:
        return kernels.miscoverage_entries(self._tiles(layout, scores), positions, self.rule)

    def _sets(self, layout: Layout, scores: Array, lams: Array) -> Array:
        sets = np.empty(scores.shape, bool)
        kernels.miscoverage_sets(self._tiles(layout, scores), self.rule, self._frame(layout).mirror(lams), sets)
        return sets

    def _cost(self, layout: Layout, sets: Array, positions: Array) -> tuple[Array, Array]:
        return layout.weights[positions] * ~sets[np.arange(len(sets)), positions], np.count_nonzero(sets, 1)

    def _caveat(self, lam: float) -> str:
        return super()._caveat(lam) if self.rule == "aps" else ""

    def _describe(self) -> Description:
        scores = ", where scores are the row's softmax" if self.logits else ", and never one scored -inf"
        scores = f"; {self._probabilities()}" if self.rule == "aps" else scores
        return Description(
            f"h if the true class is not in the set, else 0.{self._weighting()}",
            f"{SETS[self.rule]}{scores}.",
            f"By column: {listing(self.classes)}" if self.classes else "",
        )
