"""One calibrated threshold, and all that is known about it."""

import math
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from crcx._core.arrays import is_dask
from crcx._core.budget import Concern, Summary
from crcx._core.curve import RiskCurve
from crcx._core.errors import whole_number
from crcx._core.frame import Frame
from crcx._core.loss import Loss
from crcx._guarantees.base import Guarantee
from crcx._results.evaluation import Evaluation, evaluate
from crcx._results.report import report
from crcx._sources.dask import map_rows


class Data(NamedTuple):
    """What was calibrated on."""

    rows: int
    shape: tuple[int, ...] | None
    clustered: bool = False


class Jumps(NamedTuple):
    most_ties: int
    largest: float


class Result:
    """What every result does."""

    def save(self, path: Any) -> None:
        """Write a small JSON file, atomically, that `crcx.load` opens. The curve is left out."""
        from crcx._results.saved import save  # which knows every kind of result

        save(self, path)


def usable(loss: Loss | None, data: Data, scores: Any) -> Loss:
    """The loss, once it is known that it can form sets from these scores."""
    if loss is None:
        raise TypeError(
            "this calibration came from StepLosses, so it has no loss to form sets with. Apply lambda_hat yourself, "
            "or calibrate with a crcx.Loss."
        )
    if data.shape:
        loss._check_shape(data.shape, scores)
    return loss


def by_rows(function: Any, scores: Any) -> Any:
    return map_rows(function, scores) if is_dask(scores) else function(scores)


def _at(method: Any, lam: Any, *arguments: Any) -> Any:
    return method(*arguments, lam)


@dataclass(frozen=True, repr=False)
class Calibration(Result):
    """A threshold with its guarantee. Print it to read what is promised.

    Attributes
    ----------
    lambda_hat
        The threshold, an `np.float64`, so that comparing float32 scores with it rounds nothing.
    empirical_risk
        The mean loss of the calibration samples at the threshold.
    feasible
        False if the samples were too few, and `lambda_hat` is that of the largest sets.
    loss
        The loss, or None after `StepLosses.calibrate`.
    """

    __module__ = "crcx"
    lambda_hat: np.float64
    empirical_risk: float
    feasible: bool
    loss: Loss | None
    _guarantee: Guarantee
    _frame: Frame
    _summary: Summary
    _data: Data
    _jumps: Jumps | None
    _declared: int | None = None
    _curve: RiskCurve | None = field(default=None, compare=False)

    @property
    def alpha(self) -> float:
        """The level of risk that was asked for."""
        return self._guarantee.alpha

    @property
    def delta(self) -> float | None:
        """The chance that the guarantee may fail, or None for a guarantee on the expected loss."""
        return getattr(self._guarantee, "delta", None)

    @property
    def inequality(self) -> str | None:
        """The inequality behind `delta`."""
        return getattr(self._guarantee, "inequality", None)

    @property
    def seed(self) -> int | None:
        """The seed that repeats this result, if rows were shuffled."""
        return getattr(self._guarantee, "seed", None)

    @property
    def n(self) -> int:
        """How many samples counted: clusters, where there are clusters, and none skipped or set aside."""
        return self._summary.n

    @property
    def bounds(self) -> tuple[float, float]:
        """The least and greatest possible loss, (A, B)."""
        return self._frame.bounds

    @property
    def saturated(self) -> bool:
        """Whether the smallest sets are good enough already."""
        return self.feasible and bool(self._frame.mirror(self.lambda_hat) == self._frame.ends[0])

    @property
    def curve(self) -> RiskCurve:
        """The empirical risk at every lambda."""
        if self._curve is None:
            raise AttributeError("curve needs a calibration made with curve=True, and is not kept in a saved file")
        return self._curve

    def _seen(self, name: str) -> Jumps:
        if self._jumps is None:
            raise AttributeError(f"{name} comes from the curve: calibrate with curve=True")
        return self._jumps

    def _ties(self, name: str) -> int:
        return self._seen(name).most_ties if self._declared is None else self._declared

    @property
    def M(self) -> int:
        """The most samples whose losses jump at one lambda: as observed, unless declared with `assuming`."""
        return self._ties("M")

    @property
    def max_jump(self) -> float:
        """The largest fall of the empirical risk at one lambda."""
        return self._seen("max_jump").largest

    @property
    def jump_bound(self) -> float | None:
        """(M + 1)(B - A) / n, which bounds `max_jump`; None with `delta` or weights."""
        ties = self._ties("jump_bound")
        return (ties + 1) * self._frame.span / self.n if self._guarantee.has_jump_bounds and self.n else None

    @property
    def risk_lower_bound(self) -> float | None:
        """alpha - (M + 2)(B - A) / (n + 1), at least A; None if saturated, infeasible, or with `delta` or weights."""
        ties = self._ties("risk_lower_bound")
        if not (self._guarantee.has_jump_bounds and self.feasible) or self.saturated:
            return None
        return max(self.bounds[0], self.alpha - (ties + 2) * self._frame.span / (self.n + 1))

    def assuming(self, *, M: int) -> "Calibration":
        """A copy that takes it as known that at most M + 1 samples ever share a breakpoint: 0 for continuous scores."""
        M = whole_number(M, "M", 0)
        if not self._guarantee.has_jump_bounds:
            raise ValueError("M belongs to the bounds of conformal risk control, which delta and weights do not have")
        if self._jumps and self._jumps.most_ties > M + 1:
            ties = self._jumps.most_ties
            raise ValueError(f"the data refute M={M}: {ties} samples share a breakpoint, so M is at least {ties - 1}")
        return replace(self, _declared=M)

    def predict(self, scores: Any) -> Any:
        """The sets for new scores, as the loss forms them. Lazy for a Dask array."""
        return by_rows(partial(_at, usable(self.loss, self._data, scores).predict, self.lambda_hat), scores)

    def predict_mask(self, scores: Any) -> Any:
        """The sets as booleans in the scores' shape, for any sets of classes or items."""
        return by_rows(partial(_at, usable(self.loss, self._data, scores)._mask, self.lambda_hat), scores)

    def evaluate(self, scores: Any, labels: Any, *, by: Any = None, clusters: Any = None) -> Evaluation:
        """Risk and set size on labelled rows.

        `by` names each row's group, for a breakdown. `clusters` names its patient or document: the risk
        is then a mean over clusters, with an honest standard error.
        """
        measure = partial(_at, usable(self.loss, self._data, scores).measure, self.lambda_hat)
        return evaluate(measure, scores, labels, by, clusters)

    def _concern(self) -> Concern | None:
        reach = self.loss._out_of_reach if self.loss else lambda _: ""
        concern = self._guarantee.concern(self._frame, self._summary, self.feasible, reach)
        caveat = self.loss._caveat(self.lambda_hat) if self.loss and not self.saturated else ""
        return concern or (Concern(caveat) if caveat else None)

    def _near_saturation(self) -> bool:
        """Whether the risk of the smallest sets is within three standard errors of alpha."""
        n, _, start, squares, *_ = self._summary
        error = math.sqrt(max(squares - start**2 / n, 0) / max(n - 1, 1) / n)
        return start / n - self._frame.scale(self.alpha) <= 3 * error

    def __str__(self) -> str:
        return report(self)

    def __repr__(self) -> str:
        return (
            f"<Calibration lambda_hat={float(self.lambda_hat)!r}, alpha={self.alpha!r}, n={self.n}; print it for more>"
        )
