"""Sets of unordered classes: split conformal prediction."""

from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any

import numpy as np

from crcx._core.arrays import Array, as_table, floats
from crcx._core.budget import Hints
from crcx._core.errors import listing, one_of
from crcx._core.frame import Frame
from crcx._core.parameters import set_parameters
from crcx._core.rows import Rows
from crcx._core.scorer import PerClassPredictor, Scorer, Words
from crcx.losses._builtin import BuiltinLoss, check_flags
from crcx.losses._classes import ClassScorer, OneDrop, check_class_parameters, coverage
from crcx.losses._columns import Columns, Layout
from crcx.losses._distances import oriented
from crcx.losses._per_class import ByTrueClass
from crcx.losses._ranking import some_rows, standard_errors_above
from crcx_ext import kernels

SETS = {
    "cutoff": "The classes with score >= lambda_hat",
    "nonempty": "The first top-scored class and all with score >= lambda_hat",
    "aps": "Rank the classes by falling p, ties by column. The set is those whose mass ranked before is <= lambda_hat",
}
NEAREST_SETS = {
    "cutoff": "The classes with score <= lambda_hat, and never one scored +inf.",
    "nonempty": "The first lowest-scored class and all with score <= lambda_hat, and never one scored +inf.",
}


@dataclass(frozen=True, eq=False)
class Miscoverage(BuiltinLoss, name="miscoverage"):
    """1 if the true class is not in the set, times the class's weight if there are weights.

    `rule` is "cutoff" for {score >= lambda}, on any real scores; "nonempty" for the same with the top
    class always in; or "aps" for adaptive sets, on probabilities. `class_weights`, `classes` and
    `logits` are those of `OrdinalWeighted`. Sets are booleans in the scores' shape. With `lower_is_better`,
    for distances, they are {score <= lambda}.

    >>> from crcx.losses import Miscoverage
    >>> Miscoverage(rule="aps").predict([[0.1, 0.6, 0.3]], 0.7)
    array([[False,  True,  True]])
    """

    class_weights: Any = None
    _: KW_ONLY
    rule: str = "cutoff"
    classes: Any = None
    logits: bool = False
    lower_is_better: bool = False

    def __post_init__(self) -> None:
        check_class_parameters(self)
        set_parameters(self, rule=one_of(self.rule, "rule", SETS))
        check_flags(self, "lower_is_better")
        if self.lower_is_better and (self.rule == "aps" or self.logits):
            raise ValueError('lower_is_better is for a cut-off on distances, so not for rule="aps" or logits')

    def _make_scorer(self) -> Scorer:
        return oriented(MiscoverageScorer(self), NEAREST_SETS.get(self.rule, ""))


class MiscoverageScorer(ClassScorer):
    frame: Frame

    def __init__(self, loss: Miscoverage) -> None:
        super().__init__(Columns(loss, "probabilities" if loss.rule == "aps" else "any"))
        self.rule = loss.rule
        if loss.rule != "aps":
            self.frame = Frame(cutoff=True, vanishes=True)
            self.hints = Hints()
            self.cut_scores = None if loss.logits else partial(as_table, name="scores")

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

    def ranking(self, rows: Rows) -> float:
        if self.columns.kind != "any":  # probabilities and logits have one direction
            return 0.0
        scores, labels = some_rows(rows, rows.parts[0].size).parts
        _, layout = self.columns.read(scores)
        return standard_errors_above(floats(scores), layout.positions(labels)[:, None] == layout.columns)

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
