"""What every result does, and the results with one threshold or one for each ratio."""

import math
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, ClassVar, NoReturn

import numpy as np

from crcx._guarantees.fit import Fit, Options, check, find_fit
from crcx._input.arrays import as_items, as_numbers, dask_array_in, for_each_batch, has_no_rows, lazy_form, sample_shape
from crcx._input.checks import Frozen, between, flag, listing, warn, whole_number
from crcx._input.keys import Key
from crcx._input.spec import RoundedTies, check_indexes, names_of, outputs_advice
from crcx._input.threads import using
from crcx._results.evaluation import Evaluation, Gathered, evaluate, evaluate_blocks
from crcx._results.monitor import Monitor, subject_of
from crcx._results.report import Columns, Report, Reporting, attributes, report
from crcx._results.rules import ByRatio, Fixed, Rule
from crcx._results.saving import all_fits, read_rule, read_state, result_record, write_file, write_rule, write_state
from crcx._solver.budget import LossSpec
from crcx._solver.curve import RiskCurve
from crcx._solver.dask import map_blocks
from crcx._solver.rows import Measured, Origin, Scorer, Words, scorer_of
from crcx._solver.solver import Source
from crcx._support import cached, unwrapped
from crcx_ext.kernels import keyword

ATTRIBUTES = "lambda_hat alpha delta n empirical_risk feasible saturated M max_jump jump_bound risk_lower_bound"


def check_scores(scorer: Scorer, fit: Fit, scores: Any, labels: Any = None) -> None:
    """Refuse new scores that cannot come from the model that was calibrated."""
    fit.inputs.names.check(names_of(scorer.loss, scores, labels))
    if type(scores) is not np.ndarray and dask_array_in(scores) is None:
        scores = unwrapped(scores, "scores")
    calibrated = fit.data.shape
    if calibrated and len(calibrated) == 1 and (advice := outputs_advice(scores, calibrated[0])):
        raise ValueError(f"scores must have shape (m, {calibrated[0]}), as when calibrating. {advice}")
    is_pair = isinstance(scores, tuple) and len(scores) == 2 and all(hasattr(part, "shape") for part in scores)
    if is_pair and getattr(scorer.loss, "quantiles", False) and tuple(scores[0].shape)[-1:] != (2,):
        raise ValueError("scores must have a last axis of 2. For (lower, upper), pass np.stack(scores, -1).")
    if calibrated and scorer.fixed_shape:
        shape = tuple((scores if getattr(scores, "ndim", 0) == 2 else as_numbers(scores, "scores")).shape)
        if (shape[1:] or (1,)) != calibrated:
            one = ". For one sample, pass [scores]." if shape == calibrated else ""
            raise ValueError(
                f"scores must have shape (m, {calibrated[0]}), with the columns calibrated, not {shape}{one}"
            )
    if scorer.whole_samples:
        row = tuple(scores.shape[1:]) if getattr(scores, "ndim", 0) > 1 else sample_shape(as_items(scores, "scores"))
        _require_leading_axis(fit, row, "scores[None]")


def _require_leading_axis(fit: Fit, new: tuple[int, ...] | None, remedy: str) -> None:
    """`new` is the shape of a row, if all are alike."""
    shape = fit.data.shape
    rank = (fit.inputs.rank or 0) if shape is None else len(shape)
    is_flattened = shape is not None and new is not None and math.prod(new) == math.prod(shape)
    if new is not None and len(new) < rank and not is_flattened:
        needed = ", ".join(["any"] * rank if shape is None else map(str, shape))
        raise ValueError(
            f"scores must have shape (m, {needed}), with a row for each of m samples, but a row has shape {new}. "
            f"For one sample, pass {remedy}."
        )


def _has_more_axes(fit: Fit, new: Origin) -> bool:
    if new.shape and new.shape[0] == 1:  # one class, on an axis of its own
        return False
    return new.rank is not None and fit.inputs.rank is not None and new.rank > fit.inputs.rank


def check_measured(fit: Fit, new: Origin) -> None:
    """What matters only where rows are samples and have labels, as in `evaluate`."""
    if fit.inputs.by_sample and not new.by_sample and new.shape is not None and math.prod(new.shape) == 1:
        raise ValueError(
            "this was calibrated on samples gathered from a long table, but here each row is a single item. "
            "Gather them with crcx.Samples, or with --sample on the command line."
        )
    _require_leading_axis(fit, new.shape, "scores[None] and labels[None]")
    if fit.scope and fit.scope.is_class and (new.mixes_classes or _has_more_axes(fit, new)):
        warn(
            f"This threshold is for {fit.scope.name} alone, but is measured here on every class of the input. Give "
            "it that class's part, or use the result that holds all the classes."
        )
    if new.positive and fit.inputs.positive and new.positive != fit.inputs.positive:
        warn(
            f"The label {new.positive:g} is taken as positive here, where calibration had {fit.inputs.positive:g}. "
            f"If it marks items to leave out, give the loss {keyword(f'ignore={new.positive:g}')}."
        )
    if new.doubt:
        warn(new.doubt)
    _check_negatives(fit.inputs.negatives, new.negatives)


def _check_negatives(known: tuple[Key, ...], new: tuple[Key, ...]) -> None:
    if not known or not (unseen := [label for label in new if label not in known]):
        return
    text = f"label {listing(unseen)} counts as negative here, where calibration had {listing(known)}"
    if {isinstance(label, str) for label in unseen}.isdisjoint(isinstance(label, str) for label in known):
        raise ValueError(f"the {text}: one is text and the other a number. Give the labels as when calibrating.")
    warn(f"The {text}. If it means something else, the risk is wrong: give the labels as when calibrating.")


class WithoutLoss(Scorer):
    """Stands in where a result came from `StepLosses`."""

    def __init__(self, spec: LossSpec) -> None:
        self.loss = None
        self.bounds = spec.bounds
        self.direction = "falls" if spec.cutoff else "rises"

    def words(self) -> Words:
        loss = f"Your StepLosses, in [{self.bounds[0]:g}, {self.bounds[1]:g}]."
        return Words(loss, f"Your own. They grow as lambda {self.direction}.")

    def _refuse(self, *arguments: Any, **keywords: Any) -> NoReturn:
        raise TypeError(
            "this calibration came from StepLosses, so it has no loss to form sets with. Apply lambda_hat yourself, "
            "or calibrate with a crcx.Loss."
        )

    read = sets = measure = _refuse


def _doubting(ties: RoundedTies, call: Callable[..., Any], scores: Any, *labels: Any) -> Any:
    found = call(scores, *labels)
    ties.doubt(scores)
    return found


class Result(Frozen, Reporting):
    _kind: ClassVar[str]  # that of its rule
    _loss: Any
    _rule: Rule

    def __init__(self, loss: Any, rule: Rule) -> None:
        vars(self).update(_loss=loss, _rule=rule)

    def __getstate__(self) -> dict[str, Any]:
        return write_state(self._loss, self._rule)

    def __setstate__(self, state: dict[str, Any]) -> None:
        Result.__init__(self, *read_state(state, self._kind))

    def _report(self) -> Report:
        return report(self._scorer, self._rule)

    @property
    def loss(self) -> Any:
        """The loss, or None after `StepLosses.calibrate`."""
        return self._loss

    def save(self, path: Any) -> None:
        """Write a small JSON file, atomically, that `crcx.load` opens. The curve is left out."""
        write_file(path, self._kind, result_record(self._scorer, self._rule))

    def evaluate_batches(self, batches: Iterable[Any], *, workers: int | None = None) -> Evaluation:
        """`evaluate` on batches that are read once, with the same result bit for bit.

        A batch is (scores, labels); then `by` or `ratios`, if `predict` takes them; and then perhaps clusters.
        """
        argument = self._rule.argument
        gathered = Gathered()

        def add(scores: Any, labels: Any, *extra: Any) -> None:
            given, clusters = (*extra, None)[:2] if argument else (None, (*extra, None)[0])
            check_indexes(scores=scores, labels=labels, clusters=clusters, **{argument: given})
            if not has_no_rows(scores, labels):
                gathered.add(self._measure(scores, labels, given), clusters)

        with using(workers):
            for_each_batch(batches, ["scores", "labels", argument] if argument else ["scores", "labels"], add)
        return gathered.evaluate()

    def monitor(self, *, limit: Any = None, delta: float = 0.05) -> Monitor:
        """An alarm for when the risk on new labelled samples has risen above `limit`.

        While it has not, the chance that the alarm is ever raised is at most `delta`. The default limit is
        `risk_upper_bound()`, or alpha after a promise with delta: about half of all calibrations in expectation
        land above alpha without any drift. For groups or classes, `limit` may be a mapping.

        >>> import crcx
        >>> cal = crcx.calibrate(range(1000), [1] * 1000, loss="false_negative_rate", alpha=0.1)
        >>> monitor = cal.monitor().update([500, 20, 30, 700, 10, 40], [1] * 6)
        >>> monitor.alarm, monitor.alarm_at
        (True, 6)
        """
        light = type(self)(self._loss, read_rule(write_rule(self._rule)))  # without curves, which may be large
        return Monitor(subject_of(light, light._scorer, light._rule, light._measure), limit, delta)

    def _measure(self, scores: Any, labels: Any, given: Any) -> Measured:
        check_scores(self._scorer, self._rule.fit, scores, labels)
        lam = self._rule.thresholds(scores, given)
        measured = self._rule.predictor(self._scorer).measure(scores, labels, lam)
        check_measured(self._rule.fit, measured.origin)
        self._ties.doubt(scores)
        return measured._replace(by=given) if self._rule.argument == "by" else measured

    @cached
    def _scorer(self) -> Scorer:
        return WithoutLoss(self._rule.fit.spec) if self._loss is None else scorer_of(self._loss)

    @cached
    def _ties(self) -> RoundedTies:
        thresholds = [fit.lambda_hat for fit in all_fits(self._rule)]
        if isinstance(self._rule, ByRatio):
            thresholds += self._rule.fit.spec.mirror(self._rule.table.points).tolist()
        return RoundedTies(thresholds, self._rule.fit.spec.cutoff, self._scorer.cut_scores)

    def _predict(self, scores: Any, given: Any, workers: int | None, as_mask: bool = False) -> Any:
        lazy = lazy_form(scores, self._rule.argument)
        predictor = self._rule.predictor(self._scorer)
        check_scores(self._scorer, self._rule.fit, scores)
        if given is not None:
            check_indexes(scores=scores, **{self._rule.argument: given})
        form: Callable[..., Any] = predictor.mask if as_mask else predictor.sets
        lam = self._rule.thresholds(scores, given)
        predict = partial(_doubting, self._ties, partial(form, lam=lam))
        with using(workers):
            return predict(scores) if lazy is None else map_blocks(predict, lazy)

    def _evaluate(
        self, scores: Any, labels: Any, given: Any, by: Any, clusters: Any, workers: int | None, whole: str = ""
    ) -> Evaluation:
        """`whole` names a further reason to need all the rows at once."""
        if by is not None or clusters is not None:
            whole = "clusters" if by is None else "by"
        lazy = lazy_form(scores, self._rule.argument or whole)
        fit = self._rule.fit
        per_row = {"by": by, "clusters": clusters, self._rule.argument: given}
        check_scores(self._scorer, fit, scores, labels)
        check_indexes(scores=scores, labels=labels, **per_row)
        measure = partial(self._rule.predictor(self._scorer).measure, lam=self._rule.thresholds(scores, given))
        measure = partial(_doubting, self._ties, measure)
        if lazy is not None:
            found, origin = evaluate_blocks(measure, lazy, labels)
        else:
            with using(workers):
                measured = measure(scores, labels)
            found = evaluate(measured, by, clusters)
            origin = measured.origin
        check_measured(fit, origin)
        return found


class Calibration(Result):
    """A threshold with its guarantee. Print it to read what is promised."""

    __module__ = "crcx"
    _kind = Fixed.kind

    @property
    def _fit(self) -> Fit:
        return self._rule.fit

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
    def alpha(self) -> float:
        """The level of risk that was asked for."""
        return self._fit.guarantee.alpha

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
    def n(self) -> int:
        """How many samples counted: clusters, where there are clusters, and none skipped or set aside."""
        return self._fit.summary.n

    @property
    def bounds(self) -> tuple[float, float]:
        """The least and greatest possible loss, (A, B)."""
        return self._fit.spec.bounds

    @property
    def saturated(self) -> bool:
        """Whether the sets of greatest loss, which for most losses are the smallest, are good enough already."""
        return self._fit.saturated

    @property
    def curve(self) -> RiskCurve:
        """The empirical risk at every lambda."""
        if self._fit.curve is None:
            raise AttributeError("curve needs a calibration made with curve=True, and is not kept in a saved file")
        return self._fit.curve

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

    def risk_upper_bound(self, delta: float = 0.05) -> float | None:
        """How high the risk of this one threshold can be: at most this, with probability 1 - delta, for i.i.d. samples.

        None where no theorem gives a bound: if infeasible, with weights, and after betting or `learn_then_test` for a
        delta below their own.

        >>> import crcx
        >>> round(crcx.StepLosses.from_scores(range(1000)).calibrate(alpha=0.1).risk_upper_bound(), 6)
        0.115925
        """
        return self._fit.upper_bound(between(delta, "delta"))

    def assuming(self, *, M: int) -> "Calibration":
        """A copy that takes it as known that at most M + 1 samples ever share a breakpoint: 0 for continuous scores."""
        M = whole_number(M, "M", 0)
        fit = self._fit
        if not fit.has_jump_bounds:
            raise ValueError("M belongs to the bounds of conformal risk control, which delta, weights and pooling lack")
        if fit.jumps and (ties := fit.jumps.most_ties) > M + 1:
            raise ValueError(f"the data refute M={M}: {ties} samples share a breakpoint, so M is at least {ties - 1}")
        return Calibration(self.loss, Fixed(fit._replace(declared_M=M)))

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

    def _identity(self) -> tuple[Any, Fit]:
        return self.loss, self._fit.essentials()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Calibration) and self._identity() == other._identity()

    def __hash__(self) -> int:
        return hash(self._identity())

    def __repr__(self) -> str:
        return (
            f"<Calibration lambda_hat={float(self.lambda_hat)!r}, alpha={self.alpha!r}, n={self.n}; print it for more>"
        )


class Shifted(Result):
    """Thresholds for samples of any likelihood ratio."""

    _kind = ByRatio.kind
    _rule: ByRatio

    @property
    def alpha(self) -> float:
        """The level of risk that was asked for."""
        return self._rule.fit.guarantee.alpha

    @property
    def n(self) -> int:
        """How many samples counted."""
        return self._rule.fit.summary.n

    def lambda_hat(self, ratios: Any) -> Any:
        """The threshold for a new sample of this likelihood ratio, or for each of many, in O(log N) each."""
        given = as_numbers(ratios, "ratios")
        rows = given.reshape(-1)
        return self._rule.thresholds(rows, rows).reshape(given.shape)[()]

    def risk_upper_bound(self, delta: float = 0.05) -> float | None:
        """None: no theorem bounds the risk of one calibration under covariate shift."""
        return self._rule.fit.upper_bound(between(delta, "delta"))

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
        return self.loss, self._rule.fit.essentials(), table.unit, table.points.tobytes(), table.sums.tobytes()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Shifted) and self._identity() == other._identity()

    def __hash__(self) -> int:
        return hash(self._identity())

    def __repr__(self) -> str:
        return f"<Calibration under covariate shift, alpha={self.alpha!r}, n={self.n}; print it for more>"


def calibrate_source(source: Source, alpha: Any, curve: Any, options: Options) -> Calibration:
    fit = find_fit(source, alpha, flag(curve, "curve"), options)
    check(fit, source.origin.hints)
    return Calibration(source.origin.loss, Fixed(fit))
