"""The results of a single calibration: one threshold for all rows, or one for each likelihood ratio."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NoReturn, Self, Unpack, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

from crcx._guarantees.expected import RatioTable, Shift
from crcx._guarantees.fit import Fit, Scope
from crcx._input.arrays import Array, Data, as_numbers, as_weights, row_count
from crcx._input.checks import Concern, between, whole_number
from crcx._input.precision import Retyping, float_type
from crcx._input.spec import InputSpec
from crcx._results.evaluation import Breakdown, Evaluation
from crcx._results.monitor import Promise, Subject
from crcx._results.report import Report, Table, attributes, report_of_fit, report_of_members
from crcx._results.results import Curves, Groupable, Measuring, Result
from crcx._results.saving import Record, read_fit, read_ratio_table, require, with_provenance, write_fit
from crcx._solver.arguments import Arguments
from crcx._solver.curve import RiskCurve, pieces_of
from crcx._solver.engine import Engine, Enveloped, engine_of
from crcx._solver.traits import LossSpec, Words
from crcx._support import cached
from crcx_ext.kernels import keep_few

ATTRIBUTES = "lambda_hat alpha delta n empirical_risk feasible saturated M max_jump jump_bound risk_lower_bound"


class WithoutLoss(Engine):
    """Stands in where a result came from `StepLosses`."""

    reads = "own"

    def __init__(self, spec: LossSpec) -> None:
        self.loss, self.own_spec = None, spec

    def describe(self) -> Words:
        spec = self.own_spec
        return Words(
            f"Your StepLosses, in [{spec.bounds[0]:g}, {spec.bounds[1]:g}].",
            f"Your own. They grow as lambda {'falls' if spec.cutoff else 'rises'}.",
        )

    def _refuse(self, *arguments: Any, **keywords: Any) -> NoReturn:
        raise TypeError(
            "this calibration came from StepLosses, so it has no loss to form sets with. Apply lambda_hat yourself, "
            "or calibrate with a crcx.Loss."
        )

    read = sets = measure = _refuse


def engine_for(loss: Any, spec: LossSpec, inputs: InputSpec) -> Engine:
    """That of a stored result."""
    engine = WithoutLoss(spec) if loss is None else engine_of(loss)
    if inputs.channels:
        engine = engine.settled((inputs.channels, 1), None)
    engine = engine.for_classes() if spec.unforced else engine
    return Enveloped(engine) if spec.enveloped and engine.has_envelope else engine


class OneFit(Result[Evaluation]):
    """What the results of a single calibration share."""

    _fit: Fit

    def __init__(self, engine: Engine, fit: Fit) -> None:
        vars(self).update(_engine=engine, _predictor=engine, _loss=engine.loss)
        vars(self).update(_fit=fit, _inputs=fit.inputs, _is_clustered=fit.clustered)

    @classmethod
    def _read_fit(cls, loss: Any, record: Record) -> tuple[Engine, Fit]:
        fit = read_fit(record)
        engine = engine_for(loss, fit.spec, fit.inputs)
        require(engine.spec is None or engine.spec.geometry == fit.spec.geometry, "frame")
        require(isinstance(fit.guarantee, Shift) == (cls._argument == "ratios"), "kind")
        return engine, fit

    @property
    def loss(self) -> Any:
        """The loss, or None after `StepLosses.calibrate`."""
        return self._loss

    @property
    def alpha(self) -> float:
        """The level of risk that was asked for."""
        return self._fit.guarantee.alpha

    @property
    def n(self) -> int:
        """How many samples counted: clusters, where there are clusters, and none skipped or set aside."""
        return self._fit.summary.n

    def risk_upper_bound(self, delta: float = 0.05) -> float | None:
        """How high the risk of this one threshold can be: at most this, with probability 1 - delta, for i.i.d. samples.

        None where no theorem gives a bound: if infeasible, with weights, and after betting or `learn_then_test` for a
        delta below their own.

        >>> import crcx
        >>> round(crcx.StepLosses.from_scores(range(1000)).calibrate(alpha=0.1).risk_upper_bound(), 6)
        0.115925
        """
        return self._fit.upper_bound(between(delta, "delta"))

    def _concerns(self, in_use: bool) -> list[Concern]:
        concern = (self._fit.shortfall if in_use else self._fit.concern)(self._engine.words)
        return [concern] if concern else []

    def _subject(self) -> Subject:
        if self._loss is None:
            raise TypeError("this calibration came from StepLosses, so it has no loss to watch. Use a crcx.Loss.")
        fit = self._fit
        return Subject(
            name=type(self._loss).__name__,
            noun="",
            promises=[Promise(None, self.alpha, fit.limit, getattr(fit.guarantee, "delta", None), fit.spec.selective)],
            bounds=fit.spec.bounds,
            clustered=fit.clustered,
            note=f"The promise is for {fit.scope.name} alone, so give it no other rows." if fit.scope else "",
        )

    def _identity(self) -> tuple[object, ...]:
        return self._loss, self._fit.essentials()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, type(self)) and self._identity() == other._identity()

    def __hash__(self) -> int:
        return hash(self._identity())


class Calibration(OneFit, Groupable[Array, Evaluation, Breakdown]):
    """A threshold with its guarantee, from `calibrate` or `learn_then_test`. Print it to read what is promised."""

    __module__ = "crcx"
    _kind = "calibration"

    @property
    def lambda_hat(self) -> np.float64:
        """The threshold, an `np.float64`, so that comparing float32 scores with it rounds nothing."""
        return self._fit.lambda_hat

    @property
    def empirical_risk(self) -> float:
        """The mean loss of the calibration samples at the threshold."""
        return self._fit.empirical_risk

    @property
    def feasible(self) -> bool:
        """False if the samples were too few, and `lambda_hat` is that of the sets of least loss."""
        return self._fit.feasible

    @property
    def delta(self) -> float | None:
        """The chance that the guarantee may fail, or None for a guarantee on the expected loss."""
        return getattr(self._fit.guarantee, "delta", None)

    @property
    def inequality(self) -> str | None:
        """The inequality behind `delta`."""
        return getattr(self._fit.guarantee, "inequality", None)

    @property
    def seed(self) -> int | None:
        """The seed that repeats this result, if rows were shuffled."""
        return getattr(self._fit.guarantee, "seed", None)

    @property
    def bounds(self) -> tuple[float, float]:
        """The least and greatest possible loss, (A, B)."""
        return self._fit.spec.bounds

    @property
    def saturated(self) -> bool:
        """Whether the sets of greatest loss, which for most losses are the smallest, are good enough already."""
        return self._fit.saturated

    @cached
    def curve(self) -> RiskCurve:
        """The empirical risk at every lambda."""
        if self._fit.pieces is None:
            raise AttributeError("curve needs a calibration made with curve=True, and is not kept in a saved file")
        return RiskCurve(self._fit.pieces, self._engine.words)

    def _from_the_curve(self, name: str, fact: Any) -> Any:
        if fact is None:
            raise AttributeError(f"{name} comes from the curve: calibrate with curve=True")
        return fact

    @property
    def M(self) -> int:
        """The most samples whose losses jump at one lambda: as observed, unless declared with `assuming`."""
        return self._from_the_curve("M", self._fit.M)

    @property
    def max_jump(self) -> float:
        """The largest fall of the empirical risk at one lambda."""
        return self._from_the_curve("max_jump", self._fit.jumps).largest

    @property
    def jump_bound(self) -> float | None:
        """(M + 1)(B - A) / n, which bounds `max_jump`; None with `delta`, weights or pooling."""
        self._from_the_curve("jump_bound", self._fit.M)
        return self._fit.jump_bound

    @property
    def risk_lower_bound(self) -> float | None:
        """alpha - (M + 2)(B - A) / (n + 1), at least A.

        None if saturated or infeasible, with `delta`, weights or pooling, and for a class whose sets are then widened.
        """
        self._from_the_curve("risk_lower_bound", self._fit.M)
        return self._fit.lower_bound

    def assuming(self, *, M: int) -> "Calibration":
        """A copy that takes it as known that at most M + 1 samples ever share a breakpoint: 0 for continuous scores."""
        M = whole_number(M, "M", 0)
        fit = self._fit
        if not fit.has_jump_bounds:
            raise ValueError("M belongs to the bounds of conformal risk control, which delta, weights and pooling lack")
        if fit.jumps and (ties := fit.jumps.most_ties) > M + 1:
            raise ValueError(f"the data refute M={M}: {ties} samples share a breakpoint, so M is at least {ties - 1}")
        return with_provenance(Calibration(self._engine, fit._replace(declared_M=M)), self._provenance)

    @cached
    def _shortcuts(self) -> dict[np.dtype[Any], Callable[[Array], Array | None]]:
        """For each type of scores that has come, a quicker way with the few that a server passes, if they fit it."""
        return {}

    def predict(self, scores: Data, *, workers: int | None = None) -> Array:
        """Returns the sets, as the loss forms them: a list where rows differ in shape, and lazy for a Dask array."""
        if workers is None and type(scores) is np.ndarray and self._fit.feasible:
            if (shortcut := self._shortcuts.get(scores.dtype)) is None:
                lam = self._fit.threshold(self._retyping(float_type(scores)))
                cut = None if self._inputs.classes(self._engine.fixed_shape) else self._engine.cut(lam)
                shortcut = self._shortcuts[scores.dtype] = partial(keep_few, *cut) if cut else lambda scores: None
            if (sets := shortcut(scores)) is not None:
                return sets
        return super().predict(scores, workers=workers)

    def predict_mask(self, scores: Data, *, workers: int | None = None) -> NDArray[np.bool_]:
        """Returns the sets as booleans in the scores' shape, for any sets of classes or items."""
        return self._predict(self._given((scores,)), workers, as_mask=True)

    def _thresholds(self, retyping: Retyping, given: Arguments) -> np.float64:
        return self._fit.threshold(retyping)

    def _fallback(self) -> tuple[float, str]:
        words = self._engine.words
        return self._fit.fallback, f"their sets are the {words.safest if self._fit.spec.monotone else words.boldest}"

    def _within(self, name: str, widened: bool = False) -> "Calibration":
        return Calibration(self._engine, self._fit._replace(scope=Scope(name, widened)))

    def _record(self) -> Record:
        return write_fit(self._fit)

    @classmethod
    def _read(cls, loss: Any, record: Record, curves: Curves) -> Self:
        engine, fit = cls._read_fit(loss, record)
        return cls(engine, fit._replace(pieces=pieces_of(next(curves, None))))

    def _table(self) -> Table:
        return [], attributes([self], ATTRIBUTES)

    def _report(self) -> Report:
        return report_of_fit(self._engine, self._fit)

    def _report_of_groups(self, groups: Mapping[Any, Self], note: str) -> Report:
        return report_of_members(self._engine, {"group": list(groups)}, [own._fit for own in groups.values()], note)

    def __repr__(self) -> str:
        return (
            f"<Calibration lambda_hat={float(self.lambda_hat)!r}, alpha={self.alpha!r}, n={self.n}; print it for more>"
        )


class Shifted(OneFit):
    """Thresholds for samples of any likelihood ratio, from `calibrate_shifted`."""

    __module__ = "crcx"
    _kind = "shifted"
    _argument = "ratios"
    _note = "Each sample's lambda_hat comes from its ratio and the table of points and sums."
    _ratios: RatioTable

    def __init__(self, engine: Engine, fit: Fit, ratios: RatioTable) -> None:
        super().__init__(engine, fit)
        vars(self)["_ratios"] = ratios

    def lambda_hat(self, ratios: ArrayLike) -> Any:
        """Returns the threshold for a new sample of this likelihood ratio, or an array for many, in O(log N) each."""
        given = as_numbers(ratios, "ratios")
        rows = given.reshape(-1)
        return self._ratios.thresholds(as_weights(rows, "ratios", len(rows))).reshape(given.shape)[()]

    def predict(self, scores: Data, ratios: ArrayLike, *, workers: int | None = None) -> Array:
        """Returns each row's set, given its likelihood ratio on the scale of the calibration ratios."""
        return self._predict(self._given((scores,), ratios=ratios), workers)

    def predict_mask(self, scores: Data, ratios: ArrayLike, *, workers: int | None = None) -> NDArray[np.bool_]:
        """Returns the same as booleans in the scores' shape."""
        return self._predict(self._given((scores,), ratios=ratios), workers, as_mask=True)

    @overload
    def evaluate(
        self, scores: Data, labels: Data, ratios: ArrayLike, *, by: None = None, **options: Unpack[Measuring]
    ) -> Evaluation: ...
    @overload
    def evaluate(
        self, scores: Data, labels: Data, ratios: ArrayLike, *, by: Data, **options: Unpack[Measuring]
    ) -> Breakdown: ...
    def evaluate(
        self,
        scores: Data,
        labels: Data,
        ratios: ArrayLike,
        *,
        by: Data | None = None,
        clusters: Data | None = None,
        workers: int | None = None,
    ) -> Evaluation:
        """Returns an `Evaluation` on labelled rows from the shifted distribution. The ratios choose thresholds only."""
        return self._evaluate(self._given((scores, labels), by=by, clusters=clusters, ratios=ratios), workers)

    def _thresholds(self, retyping: Retyping, given: Arguments) -> Array:
        lams = self._ratios.thresholds(as_weights(given.ratios, "ratios", row_count(given.scores)))
        return self._fit.threshold(retyping, lams)

    def _record(self) -> Record:
        table = self._ratios
        return {**write_fit(self._fit), "unit": table.unit, "points": table.points, "sums": table.sums}

    @classmethod
    def _read(cls, loss: Any, record: Record, curves: Curves) -> Self:
        engine, fit = cls._read_fit(loss, record)
        return cls(engine, fit, read_ratio_table(fit, record))

    def _identity(self) -> tuple[object, ...]:
        table = self._ratios
        return *super()._identity(), table.unit, table.points.tobytes(), table.sums.tobytes()

    def _table(self) -> Table:
        return [], attributes([self], "alpha n")

    def _report(self) -> Report:
        return report_of_fit(self._engine, self._fit, self._ratios)

    def __repr__(self) -> str:
        return f"<Calibration under covariate shift, alpha={self.alpha!r}, n={self.n}; print it for more>"
