"""Results with a threshold for each group, or for each class."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from crcx._guarantees.fit import Fit, Options
from crcx._input.arrays import Array
from crcx._input.checks import listing, warn
from crcx._results.evaluation import Breakdown, Evaluation, evaluate
from crcx._results.report import Columns, attributes, member_concerns
from crcx._results.results import ATTRIBUTES, Calibration, Result
from crcx._results.rules import ByClass, ByGroup, ByKey, Fixed
from crcx._solver.rows import Measured, Scorer

MOST_WARNINGS = 20


class Keyed(Result, Mapping[Any, Calibration]):
    _rule: ByKey

    def __getitem__(self, key: Any) -> Calibration:
        return Calibration(
            self.loss, Fixed(self._rule.member(key.item() if isinstance(key, np.generic) else key, self._scorer))
        )

    def __iter__(self) -> Iterator[Any]:
        return iter(self._rule.members)

    def __len__(self) -> int:
        return len(self._rule.members)

    def _table(self) -> tuple[str, Columns]:
        return self._rule.noun, {self._rule.noun: list(self), **attributes(self.values(), ATTRIBUTES)}

    def __repr__(self) -> str:
        return f"<Calibration per {self._rule.noun}, for {listing(self)}; print it for more>"


class PerGroup(Keyed):
    """A mapping from each group to its `Calibration`. A group that was never seen gets the largest sets."""

    _kind = ByGroup.kind

    def predict(self, scores: Any, by: Any, *, workers: int | None = None) -> Any:
        """Each row's set, at the threshold of its group."""
        return self._predict(scores, by, workers)

    def predict_mask(self, scores: Any, by: Any, *, workers: int | None = None) -> Any:
        """The same as booleans in the scores' shape."""
        return self._predict(scores, by, workers, as_mask=True)

    def evaluate(
        self, scores: Any, labels: Any, by: Any, *, clusters: Any = None, workers: int | None = None
    ) -> Evaluation:
        """Risk and set size over all rows, and as a mapping for each group."""
        return self._evaluate(scores, labels, by, by, clusters, workers)


class PerClass(Keyed):
    """A mapping from each class to its `Calibration`, in the order of axis 1, or ascending for detection."""

    _kind = ByClass.kind

    def predict(self, scores: Any, *, workers: int | None = None) -> Any:
        """The sets, in which each class joins at its own threshold."""
        return self._predict(scores, None, workers)

    def predict_mask(self, scores: Any, *, workers: int | None = None) -> Any:
        """The same as booleans in the scores' shape."""
        return self._predict(scores, None, workers, as_mask=True)

    def evaluate(
        self, scores: Any, labels: Any, *, by: Any = None, clusters: Any = None, workers: int | None = None
    ) -> Evaluation:
        """Risk and set size over all rows, and as a mapping for each class, or for each group of `by`.

        For the false negative rate, a row's loss is the mean over the classes that it counts for.
        """
        return self._evaluate(scores, labels, None, by, clusters, workers, whole="evaluate per class")


def remeasured(members: dict[Any, Fit], measured: Measured, codes: Array, options: Options) -> dict[Any, Fit]:
    """With each class's risk on the widened sets, which is less than on those that it was calibrated with."""
    weights = options.drift_weights(len(codes))
    losses = measured.losses if weights is None else measured.losses * weights
    parts = evaluate(Measured(losses, measured.sizes), codes, options.clusters)
    assert isinstance(parts, Breakdown)
    found = {}
    for code, (key, fit) in enumerate(members.items()):
        risk = parts[code].risk * (fit.summary.n / fit.summary.mass) if fit.summary.mass else np.nan
        found[key] = fit._replace(empirical_risk=risk, remeasured=True)
    return found


def warn_of_members(scorer: Scorer, rule: ByKey) -> None:
    concerns = member_concerns(scorer, rule)
    if len(concerns) > MOST_WARNINGS:
        concerns[MOST_WARNINGS:] = [f"The report lists {len(concerns) - MOST_WARNINGS:,} more."]
    if concerns:
        warn("\n".join(concerns))
