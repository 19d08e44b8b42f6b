"""Intervals round a regressor."""

from typing import Any

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.utils import get_tags
from sklearn.utils.validation import check_array, column_or_1d

import crcx
from crcx.sklearn._wrapper import Wrapper


def _without_single_output(values: Any) -> Any:
    values = np.asarray(values)
    return values[:, 0] if values.shape[1:] == (1,) else values


class RiskControlRegressor(RegressorMixin, Wrapper):
    """Wraps a regressor, and adds `predict_interval`: its prediction, with a calibrated margin on each side.

    Parameters
    ----------
    estimator
        If it is not fitted, `fit` trains a clone on some rows and calibrates on the others.
    loss
        By default the share of a row's outputs that their intervals miss. `IntervalMiss(side="upper")` bounds one
        side, and `Exceeds("interval_miss")` covers all outputs together. Its scores are what `predict` gives.
    alpha, delta
        As in `crcx.calibrate`.
    per_output
        Give each output its own margin, as outputs in different units need.
    prefit, calibration_size, random_state
        As in `RiskControlClassifier`.

    Attributes
    ----------
    calibration_
        The result of `crcx.calibrate`. Print it for the report.
    estimator_
        The fitted estimator.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn.linear_model import LinearRegression
    >>> from crcx.sklearn import RiskControlRegressor
    >>> X, y = load_diabetes(return_X_y=True)
    >>> RiskControlRegressor(LinearRegression(), alpha=0.1, random_state=0).fit(X, y).predict_interval(X[:1]).round()
    array([[123., 304.]])
    """

    __module__ = "crcx.sklearn"

    def __init__(
        self,
        estimator: Any,
        *,
        loss: Any = "interval_miss",
        alpha: Any = 0.1,
        delta: float | None = None,
        per_output: bool = False,
        prefit: bool | None = None,
        calibration_size: float = 0.25,
        random_state: Any = None,
    ) -> None:
        self.estimator = estimator
        self.loss = loss
        self.alpha = alpha
        self.delta = delta
        self.per_output = per_output
        self.prefit = prefit
        self.calibration_size = calibration_size
        self.random_state = random_state

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = get_tags(self.estimator).target_tags.multi_output
        return tags

    def _fit(self, X: Any, y: Any, clusters: Any, categories: list[Any] | None) -> None:
        built_in = isinstance(self.loss, str) or type(self.loss) in vars(crcx.losses).values()
        if built_in and self.loss != "interval_miss" and not hasattr(self.loss, "side"):
            raise ValueError(f'loss must be "interval_miss", an IntervalMiss or your own, not {self.loss!r}')
        if self.per_output and isinstance(self.loss, crcx.losses.Exceeds):
            raise ValueError(
                "per_output takes each output alone, so Exceeds would not cover them together. For that, use "
                "per_output with the default loss, and divide alpha by the number of outputs."
            )
        y = check_array(y, ensure_2d=False, dtype=np.float64, input_name="y")
        if y.shape[1:] == (1,) and not get_tags(self).target_tags.multi_output:
            y = column_or_1d(y, warn=True)
        X, y, clusters = self._train(X, y, clusters)
        scores = _without_single_output(self.estimator_.predict(self._columns(X)))
        y = _without_single_output(y)
        call = crcx.calibrate_per_class if self.per_output and y.ndim > 1 else crcx.calibrate
        self.calibration_ = call(scores, y, loss=self.loss, alpha=self.alpha, delta=self.delta, clusters=clusters)

    def predict_interval(self, X: Any) -> Any:
        """The lower and upper end for each row: of shape (m, 2) for one output, and (m, outputs, 2) for several."""
        scores = _without_single_output(self.predict(X))
        return self.calibration_.predict(scores)
