"""The option `lower_is_better`: a loss with a cut-off, on negated scores."""

from dataclasses import replace
from typing import Any

import numpy as np

from crcx._core.arrays import Items, as_items, floats
from crcx._core.device import DeviceRows
from crcx._core.ragged import Ragged, Runs
from crcx._core.rows import Counter, Rows
from crcx._core.scorer import Measured, PerClassPredictor, Scorer, Words

AT_MOST = "The items with score <= lambda_hat, compared without rounding lambda_hat, and never one scored +inf."


def _negated(scores: Items) -> Items:
    if isinstance(scores, DeviceRows):
        return scores.mapped(lambda rows: -floats(rows))
    if isinstance(scores, Runs):
        return scores.holding(-floats(scores.values))
    return -floats(scores) if isinstance(scores, np.ndarray) else Ragged([np.asarray(-floats(row)) for row in scores])


def _mirrored(lam: Any) -> Any:
    return [-own for own in lam] if isinstance(lam, list) else -lam


class Distances(Scorer):
    """Negation is exact, and leaves t as it is. So the steps are the same, and lambda runs the other way."""

    def __init__(self, inner: Scorer, sets: str = AT_MOST) -> None:
        assert inner.frame is not None
        self.inner, self.description = inner, sets
        self.loss, self.hints, self.fixed_shape = inner.loss, inner.hints, inner.fixed_shape
        self.cut_scores = inner.cut_scores
        self.frame = inner.frame._replace(cutoff=not inner.frame.cutoff)

    def read(self, scores: Any, labels: Any) -> Rows:
        rows = self.inner.read(scores, labels)
        fused, count_kept = rows.fused, rows.count_kept
        return rows._replace(
            frame=rows.frame._replace(cutoff=not rows.frame.cutoff),
            to_steps=lambda scores, labels: rows.to_steps(_negated(scores), labels),
            fused=(lambda tally, scores, labels: fused(tally, _negated(scores), labels)) if fused else None,
            count_kept=(lambda scores, lam: count_kept(_negated(scores), -lam)) if count_kept else None,
        )

    def sets(self, scores: Any, lam: Any) -> Any:
        return self.inner.sets(_negated(as_items(scores, "scores")), _mirrored(lam))

    def measure(self, scores: Any, labels: Any, lam: Any) -> Measured:
        return self.inner.measure(_negated(as_items(scores, "scores")), labels, _mirrored(lam))

    def census(self, lam: float | None) -> Counter | None:
        return self.inner.census(None)  # what it counts without a threshold does not depend on the scores

    def words(self) -> Words:
        return self.inner.words()._replace(sets=self.description)

    def ranking(self, rows: Rows) -> float:
        return -self.inner.ranking(rows)

    def per_class(self, one_label_a_row: bool) -> PerClassPredictor:
        inherited: Any = self.inner.per_class(one_label_a_row)
        return replace(inherited, scorer=self)


def oriented(scorer: Scorer, sets: str = AT_MOST) -> Scorer:
    """For a loss with the option. `sets` describes them when it is on."""
    return Distances(scorer, sets) if scorer.loss.lower_is_better else scorer
