"""Sets of unordered classes: split conformal prediction."""

from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any

import numpy as np

from crcx._core.arrays import Array
from crcx._core.budget import Hints
from crcx._core.errors import listing, one_of
from crcx._core.frame import Frame
from crcx._core.parameters import set_parameters
from crcx._core.scorer import PerClassPredictor, Scorer, Words
from crcx.losses._builtin import BuiltinLoss
from crcx.losses._classes import ClassScorer, OneDrop, check_class_parameters, coverage
from crcx.losses._columns import Columns, Layout
from crcx.losses._per_class import ByTrueClass
from crcx_ext import kernels

SETS = {
    "cutoff": "The classes with score >= lambda_hat",
    "nonempty": "The first top-scored class and all with score >= lambda_hat",
    "aps": "Rank the classes by falling p, ties by column. The set is those whose mass ranked before is <= lambda_hat",
}


@dataclass(frozen=True, eq=False)
class Miscoverage(BuiltinLoss, name="miscoverage"):
    """1 if the true class is not in the set, times the class's weight if there are weights.

    `rule` is "cutoff" for {score >= lambda}, on any real scores; "nonempty" for the same with the top
    class always in; or "aps" for adaptive sets, on probabilities. `class_weights`, `classes` and
    `logits` are those of `OrdinalWeighted`. Sets are booleans in the scores' shape.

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
        check_class_parameters(self)
        set_parameters(self, rule=one_of(self.rule, "rule", SETS))

    def _make_scorer(self) -> Scorer:
        return MiscoverageScorer(self)


class MiscoverageScorer(ClassScorer):
    def __init__(self, loss: Miscoverage) -> None:
        super().__init__(Columns(loss, "probabilities" if loss.rule == "aps" else "any"))
        self.rule = loss.rule
        if loss.rule != "aps":
            self.frame, self.hints = Frame(cutoff=True, vanishes=True), Hints()

    def kernel(self, layout: Layout) -> OneDrop:
        return OneDrop(partial(kernels.miscoverage_entries, rule_name=self.rule), layout, self.frame)

    def choose(self, layout: Layout, tiles: kernels.Tiles, limits: Array) -> Array:
        sets = np.empty((tiles.rows, len(layout.order)), bool)
        kernels.miscoverage_sets(tiles, self.rule, self.frame.mirror(limits), sets)
        return sets

    def cost(self, layout: Layout, chosen: Array, positions: Array) -> tuple[Array, Array]:
        covered = chosen[np.arange(len(chosen)), positions]
        return np.where(covered, 0, layout.weights[positions]), np.count_nonzero(chosen, 1)

    def sets(self, scores: Any, lam: Any) -> Array:
        return self.chosen(scores, lam)[0]

    def per_class(self, one_label_a_row: bool) -> PerClassPredictor:
        return ByTrueClass(self)

    def words(self) -> Words:
        scores = ", where scores are the row's softmax" if self.loss.logits else ", and never one scored -inf"
        scores = f"; {self.columns.probabilities()}" if self.rule == "aps" else scores
        return Words(
            f"h if the true class is not in the set, else 0. {self.columns.weighting()}",
            f"{SETS[self.rule]}{scores}.",
            classes=f"By column: {listing(self.loss.classes)}" if self.loss.classes else "",
            in_units=None if self.columns.weights else coverage,
        )
