"""The result under covariate shift: each new sample looks up a threshold of its own."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from crcx._core.arrays import Array, as_numbers
from crcx._core.budget import mean_budget
from crcx._core.curve import least_piece, piece_start
from crcx._core.errors import warn
from crcx._core.loss import Loss
from crcx._guarantees.options import row_weights
from crcx._results import report, text
from crcx._results.calibration import Calibration, Result, usable
from crcx._results.evaluation import Evaluation, summarise
from crcx._results.rowwise import measure_each, predict_each, row_count


@dataclass(frozen=True, eq=False, repr=False)
class Shifted(Result):
    """Thresholds for samples of any likelihood ratio."""

    _base: Calibration  # for a new sample of ratio 0, whose sets are the smallest
    _unit: float  # the ratio that has weight 1
    _points: Array  # the weighted curve along t, from the base's threshold on
    _sums: Array

    @property
    def alpha(self) -> float:
        """The level of risk that was asked for."""
        return self._base.alpha

    @property
    def n(self) -> int:
        """How many samples counted."""
        return self._base.n

    @property
    def loss(self) -> Loss | None:
        """The loss."""
        return self._base.loss

    def _pieces(self, ratios: Array) -> Array:
        with np.errstate(over="ignore"):
            weights = np.minimum(ratios / self._unit, 1e300)
        return least_piece(self._sums, mean_budget(self._base._frame, self.alpha, self._base._summary.mass, weights))

    def _lambdas(self, pieces: Array) -> Array:
        frame = self._base._frame
        start = frame.mirror(self._base.lambda_hat)
        return frame.mirror(np.where(pieces == 0, start, piece_start(frame, self._points, pieces)))

    def lambda_hat(self, ratios: Any) -> Any:
        """The threshold for a new sample of this likelihood ratio, or for each of many, in O(log N) each."""
        given = as_numbers(ratios, "ratios")
        ratios = row_weights(given.reshape(-1), "ratios", given.size)
        pieces = self._pieces(ratios)
        if (beyond := pieces > len(self._points)).any():
            frame, mass, end = self._base._frame, self._base._summary.mass, self._base._summary.end
            level, margin = frame.scale(self.alpha), frame.scale(self.alpha) - end / mass
            needed = f"{ratios.max() * (1 - level) / margin:.6g} is needed" if margin > 0 else "none would do"
            warn(
                f"{beyond.sum():,} of {len(ratios):,} rows have ratios too large for any threshold, and get the "
                f"largest sets. The calibration ratios have a total weight of {mass * self._unit:.6g}; {needed}."
            )
        return self._lambdas(pieces).reshape(given.shape)[()]

    def _thresholds(self, scores: Any, ratios: Any) -> Array:
        return self.lambda_hat(row_weights(ratios, "ratios", row_count(scores)))

    def predict(self, scores: Any, ratios: Any) -> Any:
        """Each row's set, given its likelihood ratio on the scale of the calibration ratios."""
        return predict_each(
            usable(self.loss, self._base._data, scores).predict, self._thresholds(scores, ratios), scores
        )

    def predict_mask(self, scores: Any, ratios: Any) -> Any:
        """The same as booleans in the scores' shape."""
        return predict_each(usable(self.loss, self._base._data, scores)._mask, self._thresholds(scores, ratios), scores)

    def evaluate(self, scores: Any, labels: Any, ratios: Any, *, by: Any = None, clusters: Any = None) -> Evaluation:
        """Risk and set size on labelled rows from the shifted distribution. The ratios choose thresholds only."""
        measure = usable(self.loss, self._base._data, scores).measure
        return summarise(*measure_each(measure, self._thresholds(scores, ratios), scores, labels), by, clusters)

    def __str__(self) -> str:
        base, concern = self._base, self._base._concern()
        total = base._summary.mass * self._unit
        typical = float(self._lambdas(self._pieces(np.array([total / self.n])))[0])
        promise = "Less than usual: see the warning." if concern else base._guarantee.promise(report.level(base))
        entries = [
            *report.terms(base, promise),
            ("Data", f"{report.data_line(base)}; their likelihood ratios total {total:.6g}"),
            ("Threshold", f"Each new sample has its own, from its ratio. At the mean ratio, lambda_hat = {typical!r}"),
            ("Warning", concern.text if concern else ""),
        ]
        return text.paragraphs(report.title(base), entries)

    def __repr__(self) -> str:
        return f"<Calibration under covariate shift, alpha={self.alpha!r}, n={self.n}; print it for more>"
