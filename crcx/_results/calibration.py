"""One calibrated threshold."""

from collections.abc import Callable
from typing import Any

import numpy as np

from crcx._core.curve import RiskCurve
from crcx._core.errors import between, whole_number
from crcx._facts import Data as Data  # pickles of 0.1.0 look for these two here
from crcx._facts import Facts
from crcx._facts import Jumps as Jumps
from crcx._results.base import Result
from crcx._results.evaluation import Evaluation
from crcx._rules import Fixed
from crcx._support import cached
from crcx._text import Columns, attributes

ATTRIBUTES = "lambda_hat alpha delta n empirical_risk feasible saturated M max_jump jump_bound risk_lower_bound"


class Calibration(Result):
    """A threshold with its guarantee. Print it to read what is promised."""

    __module__ = "crcx"
    _kind = Fixed.kind

    @property
    def _facts(self) -> Facts:
        return self._rule.facts

    @property
    def lambda_hat(self) -> np.float64:
        """The threshold, an `np.float64`, so that comparing float32 scores with it rounds nothing."""
        return self._facts.lambda_hat

    @property
    def empirical_risk(self) -> float:
        """The mean loss of the calibration samples at the threshold."""
        return self._facts.empirical_risk

    @property
    def feasible(self) -> bool:
        """False if the samples were too few, and `lambda_hat` is that of the sets of least loss."""
        return self._facts.feasible

    @property
    def alpha(self) -> float:
        """The level of risk that was asked for."""
        return self._facts.guarantee.alpha

    @property
    def delta(self) -> float | None:
        """The chance that the guarantee may fail, or None for a guarantee on the expected loss."""
        return getattr(self._facts.guarantee, "delta", None)

    @property
    def inequality(self) -> str | None:
        """The inequality behind `delta`."""
        return getattr(self._facts.guarantee, "inequality", None)

    @property
    def seed(self) -> int | None:
        """The seed that repeats this result, if rows were shuffled."""
        return getattr(self._facts.guarantee, "seed", None)

    @property
    def n(self) -> int:
        """How many samples counted: clusters, where there are clusters, and none skipped or set aside."""
        return self._facts.summary.n

    @property
    def bounds(self) -> tuple[float, float]:
        """The least and greatest possible loss, (A, B)."""
        return self._facts.frame.bounds

    @property
    def saturated(self) -> bool:
        """Whether the sets of greatest loss, which for most losses are the smallest, are good enough already."""
        return self._facts.saturated

    @property
    def curve(self) -> RiskCurve:
        """The empirical risk at every lambda."""
        if self._facts.curve is None:
            raise AttributeError("curve needs a calibration made with curve=True, and is not kept in a saved file")
        return self._facts.curve

    def _from_the_curve(self, name: str, fact: Any) -> Any:
        if fact is None:
            raise AttributeError(f"{name} comes from the curve: calibrate with curve=True")
        return fact

    @property
    def M(self) -> int:
        """The most samples whose losses jump at one lambda: as observed, unless declared with `assuming`."""
        return self._from_the_curve("M", self._facts.M)

    @property
    def max_jump(self) -> float:
        """The largest fall of the empirical risk at one lambda."""
        return self._from_the_curve("max_jump", self._facts.jumps).largest

    @property
    def jump_bound(self) -> float | None:
        """(M + 1)(B - A) / n, which bounds `max_jump`; None with `delta`, weights or pooling."""
        self._from_the_curve("jump_bound", self._facts.M)
        return self._facts.jump_bound

    @property
    def risk_lower_bound(self) -> float | None:
        """alpha - (M + 2)(B - A) / (n + 1), at least A.

        None if saturated or infeasible, with `delta`, weights or pooling, and for a class whose sets are then widened.
        """
        self._from_the_curve("risk_lower_bound", self._facts.M)
        return self._facts.lower_bound

    def risk_upper_bound(self, delta: float = 0.05) -> float | None:
        """How high the risk of this one threshold can be: at most this, with probability 1 - delta, for i.i.d. samples.

        None where no theorem gives a bound: if infeasible, with weights, and after betting or `learn_then_test` for a
        delta below their own.

        >>> import crcx
        >>> round(crcx.StepLosses.from_scores(range(1000)).calibrate(alpha=0.1).risk_upper_bound(), 6)
        0.115925
        """
        return self._facts.upper_bound(between(delta, "delta"))

    def assuming(self, *, M: int) -> "Calibration":
        """A copy that takes it as known that at most M + 1 samples ever share a breakpoint: 0 for continuous scores."""
        M = whole_number(M, "M", 0)
        facts = self._facts
        if not facts.has_jump_bounds:
            raise ValueError("M belongs to the bounds of conformal risk control, which delta, weights and pooling lack")
        if facts.jumps and (ties := facts.jumps.most_ties) > M + 1:
            raise ValueError(f"the data refute M={M}: {ties} samples share a breakpoint, so M is at least {ties - 1}")
        return Calibration(self.loss, Fixed(facts._replace(declared_M=M)))

    @cached
    def _shortcut(self) -> Callable[[Any], Any]:
        return self._scorer.shortcut(self.lambda_hat)

    def predict(self, scores: Any, *, workers: int | None = None) -> Any:
        """The sets for new scores, as the loss forms them. Lazy for a Dask array."""
        sets = self._shortcut(scores) if workers is None else None
        if sets is None:
            return self._predict(scores, None, workers)
        if scores.dtype in self._ties.crossing:
            self._ties.doubt(scores)
        return sets

    def predict_mask(self, scores: Any, *, workers: int | None = None) -> Any:
        """The sets as booleans in the scores' shape, for any sets of classes or items."""
        return self._predict(scores, None, workers, as_mask=True)

    def evaluate(
        self, scores: Any, labels: Any, *, by: Any = None, clusters: Any = None, workers: int | None = None
    ) -> Evaluation:
        """Risk and set size on labelled rows.

        `by` names each row's group, for a breakdown. `clusters` names its patient or document: the risk
        is then a mean over clusters, with an honest standard error.
        """
        return self._evaluate(scores, labels, None, by, clusters, workers)

    def _table(self) -> tuple[None, Columns]:
        return None, attributes([self], ATTRIBUTES)

    def _identity(self) -> tuple[Any, Facts]:
        return self.loss, self._facts.essentials()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Calibration) and self._identity() == other._identity()

    def __hash__(self) -> int:
        return hash(self._identity())

    def __repr__(self) -> str:
        return (
            f"<Calibration lambda_hat={float(self.lambda_hat)!r}, alpha={self.alpha!r}, n={self.n}; print it for more>"
        )
