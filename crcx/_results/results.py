"""What every result does: predict, evaluate, monitor and save; and what refuses one, or warns of it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from types import MappingProxyType
from typing import Any, ClassVar, Generic, Self, TypedDict, TypeVar, Unpack, overload

import numpy as np

from crcx._guarantees.fit import Fit
from crcx._input.arrays import Array, Data, for_each_batch, row_count
from crcx._input.checks import MOST_WARNINGS, Concern, Frozen, InfeasibleError, announce, one_of, warn, warn_of_all
from crcx._input.keys import copied_keys, encode, numbered
from crcx._input.precision import Retyping
from crcx._input.spec import InputSpec
from crcx._input.threads import using
from crcx._results.evaluation import each_column, evaluate_blocks, of_each, summarise
from crcx._results.migrations import result_state
from crcx._results.monitor import Limits, Monitor, Observed, Subject, limits_for
from crcx._results.report import Report, Reporting
from crcx._results.saving import (
    VERSION,
    Record,
    Saved,
    check_version,
    loss_record,
    member,
    opened_from,
    recorded_loss,
    with_provenance,
)
from crcx._solver.arguments import Arguments, read_arguments
from crcx._solver.curve import RiskCurve
from crcx._solver.engine import Engine, Predictor, Thresholds, check_all_rows
from crcx._solver.rows import added
from crcx._solver.sources import require_samples
from crcx._support import cached

KINDS: dict[str, type["Result[Any]"]] = {}  # by their names in saved files
OVER_ROWS = "These are means over rows, but the promise is for a mean over clusters. Give the clusters to check it."

Curves = Iterator[RiskCurve | None]
Found = TypeVar("Found")  # what a result's evaluation is
AnyResult = TypeVar("AnyResult", bound="Result[Any]")
Answers = TypeVar("Answers")  # what its predict gives
FoundByGroup = TypeVar("FoundByGroup")


class Measuring(TypedDict, total=False):
    """The options of `evaluate`, for its overloads."""

    clusters: Data | None
    workers: int | None


def _on_retyped(retyping: Retyping, call: Callable[..., Any], scores: Data, *labels: Data) -> Any:
    return call(retyping.scores(scores), *labels)


def _sets(predictor: Predictor, is_for_all_rows: bool, as_mask: bool, scores: Data, lam: Thresholds) -> Any:
    if is_for_all_rows and (cut := predictor.cut(lam)) and (sets := cut.sets(scores)) is not None:
        return sets
    return predictor.mask(scores, lam) if as_mask else predictor.sets(scores, lam)


class Result(Frozen, Reporting, Saved, ABC, Generic[Found]):
    """One predict, one evaluate, one monitor and one saved form. A subclass says which threshold a row gets.

    It is a tree, whose leaves each have a fit or are a decision.
    """

    _kind: ClassVar[str]
    _argument: ClassVar[str] = ""  # what gives each row its own threshold, if anything does
    _loss: Any
    _engine: Engine
    _predictor: Predictor  # the engine, unless each class has its threshold
    _inputs: InputSpec  # of the calibration
    _is_clustered: bool
    _fit: Fit | None = None
    _members: Mapping[Any, Any] = MappingProxyType({})
    _noun: str = ""  # what their keys are
    _note = ""  # what it adds to the description of the sets

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "_kind" in vars(cls):
            KINDS[cls._kind] = cls

    @abstractmethod
    def _thresholds(self, retyping: Retyping, given: Arguments) -> Thresholds:
        """The `lam` of its predictor."""

    @abstractmethod
    def _subject(self) -> Subject: ...

    @abstractmethod
    def _record(self) -> Record:
        """Its saved form, less its loss and kind. Keys and arrays are left as they are."""

    @classmethod
    @abstractmethod
    def _read(cls, loss: Any, record: Record, curves: Curves) -> Self:
        """There is a curve for each of its fits in turn, unless they have run out."""

    @abstractmethod
    def _concerns(self, in_use: bool) -> list[Concern]:
        """The warnings of its calibration; or `in_use`, what is not certified, which is fatal if sets may be unsafe."""

    def _conclude(self, measured: Any, clusters: Array | None) -> Any:
        """The evaluation of some rows, with any breakdown of its own."""
        return summarise(measured, clusters)

    def _observed(self, measured: Any, given: Arguments) -> Observed:
        """With a column for each promise that a row may count for."""
        return Observed(measured.losses[:, None], None if measured.weights is None else measured.weights[:, None])

    def _file_record(self) -> Record:
        sets = f"{self._engine.words.sets} {self._note}".strip()
        return {"loss": loss_record(self._loss), "sets": sets, **self._versioned()}

    def _versioned(self) -> Record:
        return {"version": VERSION, "kind": self._kind, **self._record()}

    @cached
    def _shortfalls(self) -> list[Concern]:
        return self._concerns(in_use=True)

    def __getstate__(self) -> Record:
        curves = [fit.pieces and RiskCurve(fit.pieces, self._engine.words) for _, fit in all_fits(self)]
        return {"loss": self._loss, "rule": self._versioned(), "curves": curves, "provenance": self._provenance}

    def __setstate__(self, state: Record) -> None:
        state = result_state(state)
        check_version(state["rule"])
        vars(self).update(vars(self._read(state["loss"], state["rule"], iter(state["curves"]))))
        with_provenance(self, state.get("provenance", {}))

    def evaluate_batches(self, batches: Iterable[Sequence[Data]], *, workers: int | None = None) -> Found:
        """`evaluate` on batches that are read once. Returns what that does, bit for bit.

        A batch is (scores, labels); then `by` or `ratios`, if `predict` takes them; and then perhaps clusters.
        """
        argument = self._argument
        parts: list[Any] = []
        keys: dict[str, list[Array]] = {}

        def add(scores: Data, labels: Data, *extra: Data) -> None:
            per_row = dict(zip(filter(None, (argument, "clusters")), extra, strict=False))
            given = self._given((scores, labels), "evaluate_batches", **per_row)
            if given.is_empty:
                return
            measured = self._measure(given)
            inputs = parts[-1].inputs.joined(measured.inputs) if parts else measured.inputs
            parts.append(each_column(np.array, measured)._replace(inputs=inputs))  # the buffers may be reused
            for name in per_row.keys() - {"ratios"}:
                keys.setdefault(name, []).append(copied_keys(getattr(given, name), name, len(measured[0])))

        with using(workers):
            for_each_batch(batches, ["scores", "labels", argument] if argument else ["scores", "labels"], add)
        if not parts:
            raise ValueError("batches gave no rows to evaluate. A generator can be read only once.")
        measured = each_column(lambda *columns: np.concatenate(columns), *parts)
        return self._summarise(measured, **{name: np.concatenate(own) for name, own in keys.items()})

    def monitor(self, *, limit: Limits = None, delta: float = 0.05) -> Monitor:
        """Returns a `Monitor`: an alarm for when the risk on new labelled samples has risen above `limit`.

        While it has not, the chance that the alarm is ever raised is at most `delta`. About half of all
        calibrations in expectation land above alpha without any drift, so for K promises the default limit is
        `risk_upper_bound(delta / K)`, and a false alarm has a chance of at most 2 delta in all. After a promise with
        delta it is alpha. For groups or classes, `limit` may be a mapping. A decision's risk is 1 minus its share:
        {"recall": 0.1} watches for a recall below 0.9.

        >>> import crcx
        >>> cal = crcx.calibrate(range(1000), [1] * 1000, loss="false_negative_rate", alpha=0.1)
        >>> monitor = cal.monitor().update([500, 20, 30, 700, 10, 40], [1] * 6)
        >>> monitor.alarm, monitor.alarm_at
        (True, 6)
        """
        light = self._read(self._loss, self._record(), iter(()))  # without curves, which may be large
        return Monitor(
            with_provenance(light, self._provenance), limits_for(light._subject().watched(), limit, delta), delta
        )

    def _observe(self, scores: Data, labels: Data, **per_row: Data | None) -> Observed:
        given = self._given((scores, labels), "a monitor", **per_row)
        if given.is_empty:
            return Observed(np.empty((0, 1)))
        return self._observed(self._measure(given), given)._replace(clusters=given.clusters)

    def _check_labelled(self, new: InputSpec) -> None:
        self._inputs.check_labelled(new)
        scope = self._fit and self._fit.scope
        if scope and scope.is_class and self._inputs.is_one_class_of(new):
            warn(
                f"This threshold is for {scope.name} alone, but is measured here on every class of the input. Give it "
                "that class's part, or use the result that holds all the classes."
            )

    def _given(
        self, data: tuple[Data] | tuple[Data, Data], needs_memory: str = "", **per_row: Data | None
    ) -> Arguments:
        needs_memory = needs_memory or next((name for name, own in per_row.items() if own is not None), "")
        return read_arguments(self._engine, data, needs_memory, self._inputs, **per_row)

    def _retyping(self, dtype: str | None) -> Retyping:
        return Retyping(self._engine.rounding, self._inputs.dtype, dtype)

    def _at_thresholds(self, method: Callable[..., Any], given: Arguments) -> Callable[..., Any]:
        """A method of its predictor, for these rows or for any block of them."""
        retyping = self._retyping(given.form.dtype)
        call = partial(method, lam=self._thresholds(retyping, given))
        if self._shortfalls:
            warn_of_all([own.text for own in shortfalls(self, given.scores, given.by) if own.fatal])
        return partial(_on_retyped, retyping, call)

    def _measure(self, given: Arguments) -> Any:
        measured = self._at_thresholds(self._predictor.measure, given)(given.scores, given.labels)
        self._check_labelled(measured.inputs)
        return measured

    def _predict(self, given: Arguments, workers: int | None, as_mask: bool = False) -> Any:
        predict = self._at_thresholds(partial(_sets, self._predictor, not self._argument, as_mask), given)
        with using(workers):
            if not given.is_lazy:
                return predict(given.scores)
            from crcx._solver.dask import map_blocks

            return map_blocks(predict, given.scores)

    def _evaluate(self, given: Arguments, workers: int | None) -> Any:
        if given.is_lazy:
            measure = self._at_thresholds(self._predictor.measure, given)
            found, inputs = evaluate_blocks(measure, given.scores, given.labels)
            self._check_labelled(inputs)
            return self._noted(found, None)
        with using(workers):
            return self._summarise(self._measure(given), given.by, given.clusters)

    def _noted(self, found: Any, clusters: Data | None) -> Any:
        return replace(found, _note=OVER_ROWS) if clusters is None and self._is_clustered else found

    def _summarise(self, measured: Any, by: Data | None = None, clusters: Data | None = None) -> Any:
        if not (rows := len(measured[0])):
            raise ValueError("scores have no rows to evaluate")
        codes = None if clusters is None else numbered(clusters, "clusters", rows)[1]
        if by is None:
            return self._noted(self._conclude(measured, codes), clusters)
        names, groups = encode(by, "by", rows)
        _, leaf = next(leaves(self))  # whose evaluation has no breakdown
        parts = of_each((self if self._argument == "by" else leaf)._conclude, measured, groups, len(names), codes)
        return self._noted(leaf._conclude(measured, codes), clusters)._with_groups(dict(zip(names, parts, strict=True)))


class Groupable(Result[Found], Generic[Answers, Found, FoundByGroup]):
    """A result whose rows need nothing but their scores. Each group of a `PerGroup` has one."""

    def predict(self, scores: Data, *, workers: int | None = None) -> Answers:
        """Returns the sets for new scores, as the loss forms them: a list where rows differ in shape, and lazy for a
        Dask array. A decision is 1 for positive, 0 for negative, and -1 for review.
        """
        return self._predict(self._given((scores,)), workers)

    @overload
    def evaluate(self, scores: Data, labels: Data, *, by: None = None, **options: Unpack[Measuring]) -> Found: ...
    @overload
    def evaluate(self, scores: Data, labels: Data, *, by: Data, **options: Unpack[Measuring]) -> FoundByGroup: ...
    def evaluate(
        self,
        scores: Data,
        labels: Data,
        *,
        by: Data | None = None,
        clusters: Data | None = None,
        workers: int | None = None,
    ) -> Found | FoundByGroup:
        """Returns an `Evaluation` of the risk and set size on labelled rows, or for decisions a `BinaryEvaluation`.

        It is also a mapping for each group of `by`, or else, per class, for each class. `clusters` names each row's
        patient or document: a risk, recall or specificity is then a mean over clusters, and every standard error goes
        by cluster.
        """
        needs_memory = "" if self._predictor is self._engine else "evaluate per class"
        return self._evaluate(self._given((scores, labels), needs_memory, by=by, clusters=clusters), workers)

    @abstractmethod
    def _within(self, name: str) -> "Groupable[Answers, Found, FoundByGroup]":
        """With the name of its group, so that it can stand alone."""

    @abstractmethod
    def _fallback(self) -> tuple[Thresholds, str]:
        """For a group that was never seen, and what becomes of its rows."""

    @abstractmethod
    def _report_of_groups(self, groups: Mapping[Any, Self], note: str) -> Report: ...


def leaves(result: Result[Any], name: str = "") -> Iterator[tuple[str, Result[Any]]]:
    """Each with its name, as a message would begin."""
    if not result._members:
        yield name, result
    for key, own in result._members.items():
        yield from leaves(own, f"{name}{result._noun.capitalize()} {key!r}: ")


def all_fits(result: Result[Any]) -> list[tuple[str, Fit]]:
    return [(name, leaf._fit) for name, leaf in leaves(result) if leaf._fit]


def shortfalls(result: Result[Any], scores: Data = (), by: Data | None = None) -> list[Concern]:
    """What was asked for and not certified: per group, only for the groups of these rows."""
    if by is None or result._argument != "by" or not result._shortfalls:
        return result._shortfalls
    groups = set(encode(by, "by", row_count(scores))[0])
    return [own for own in result._shortfalls if own.key in groups]


def read_result(record: Record, given_loss: Any) -> Result[Any]:
    """From `Result._file_record`."""
    check_version(record)
    kind = KINDS[one_of(record.get("kind"), "kind", KINDS)]
    if "binary" in (record["kind"], record.get("of")):
        if given_loss is not None:
            raise ValueError("it came from calibrate_binary, so there is no loss to check yours against")
        return opened_from(record, kind._read(None, record, iter(())))
    loss = recorded_loss(member(dict | None, record, "loss"), given_loss)
    return opened_from(record, kind._read(loss, record, iter(())))


def serving(result: Result[Any]) -> tuple[Engine, InputSpec, Callable[[str | None], Thresholds]]:
    """For forming its sets elsewhere: its engine, the form of its scores, and its thresholds for each type of those."""
    warn_of_all([own.text for own in shortfalls(result) if own.fatal])
    by_column = getattr(result._predictor, "by_column", lambda lam: lam)
    return result._engine, result._inputs, lambda dtype: by_column(result._thresholds(result._retyping(dtype), None))  # type: ignore[arg-type]


def warnings_of(result: Result[Any]) -> list[str]:
    return [own.text for own in result._concerns(in_use=False)]


def refuse_hopeless(reasons: list[str]) -> None:
    if len(reasons) > MOST_WARNINGS:
        reasons = [*reasons[:MOST_WARNINGS], f"So it is for {len(reasons) - MOST_WARNINGS:,} more."]
    if reasons:
        raise InfeasibleError(
            "\n".join([*reasons, "Give each of these a level within its reach, with alpha as a mapping."])
        )


def refusing(result: AnyResult) -> AnyResult:
    """For a result of several members, each of which is no error as long as its sets are safe."""
    engine, fits = result._engine, dict(all_fits(result))
    if fits:
        counts = added(fit.counts for fit in fits.values()) if any(fit.feasible for fit in fits.values()) else ()
        check_all_rows(engine, [fit.inputs for fit in fits.values()], counts)
    concerns = {name: fit.concern(engine.words) for name, fit in fits.items() if fit.spec.monotone and not fit.feasible}
    refuse_hopeless([name + concern.text for name, concern in concerns.items() if concern and concern.fatal])
    return result


def accepted(result: AnyResult) -> AnyResult:
    """Raises or warns where it is not the usual one."""
    if (fit := result._fit) is None:
        warn_of_all(warnings_of(refusing(result)))
        return result
    engine = result._engine
    require_samples(fit.summary.n, fit.rows)
    check_all_rows(engine, [fit.inputs], fit.counts if fit.feasible else ())
    announce(fit.concern(engine.words))
    return result
