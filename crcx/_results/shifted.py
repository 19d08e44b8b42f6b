"""The result under covariate shift: each new sample looks up a threshold of its own."""

from typing import Any

from crcx._core.arrays import as_numbers
from crcx._core.errors import between
from crcx._results.base import Result
from crcx._results.evaluation import Evaluation
from crcx._rules import ByRatio
from crcx._text import Columns, attributes


class Shifted(Result):
    """Thresholds for samples of any likelihood ratio."""

    _kind = ByRatio.kind
    _rule: ByRatio

    @property
    def alpha(self) -> float:
        """The level of risk that was asked for."""
        return self._rule.facts.guarantee.alpha

    @property
    def n(self) -> int:
        """How many samples counted."""
        return self._rule.facts.summary.n

    def lambda_hat(self, ratios: Any) -> Any:
        """The threshold for a new sample of this likelihood ratio, or for each of many, in O(log N) each."""
        given = as_numbers(ratios, "ratios")
        rows = given.reshape(-1)
        return self._rule.thresholds(rows, rows).reshape(given.shape)[()]

    def risk_upper_bound(self, delta: float = 0.05) -> float | None:
        """None: no theorem bounds the risk of one calibration under covariate shift."""
        return self._rule.facts.upper_bound(between(delta, "delta"))

    def predict(self, scores: Any, ratios: Any, *, workers: int | None = None) -> Any:
        """Each row's set, given its likelihood ratio on the scale of the calibration ratios."""
        return self._predict(scores, ratios, workers)

    def predict_mask(self, scores: Any, ratios: Any, *, workers: int | None = None) -> Any:
        """The same as booleans in the scores' shape."""
        return self._predict(scores, ratios, workers, as_mask=True)

    def evaluate(
        self, scores: Any, labels: Any, ratios: Any, *, by: Any = None, clusters: Any = None, workers: int | None = None
    ) -> Evaluation:
        """Risk and set size on labelled rows from the shifted distribution. The ratios choose thresholds only."""
        return self._evaluate(scores, labels, ratios, by, clusters, workers)

    def _table(self) -> tuple[None, Columns]:
        return None, attributes([self], "alpha n")

    def _identity(self) -> tuple[Any, ...]:
        table = self._rule.table
        return self.loss, self._rule.facts.essentials(), table.unit, table.points.tobytes(), table.sums.tobytes()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Shifted) and self._identity() == other._identity()

    def __hash__(self) -> int:
        return hash(self._identity())

    def __repr__(self) -> str:
        return f"<Calibration under covariate shift, alpha={self.alpha!r}, n={self.n}; print it for more>"
