"""What every result does: predict, evaluate, monitor and save."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, Generic, NamedTuple, Self, TypedDict, TypeVar, Unpack, overload

import numpy as np

from crcx._input.arrays import Array, Data, for_each_batch
from crcx._input.checks import Concern, Frozen, one_of, warn_of_all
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
from crcx._solver.engine import Engine, Predictor, Thresholds

KINDS: dict[str, type["Result[Any]"]] = {}  # by their names in saved files
OVER_ROWS = "These are means over rows, but the promise is for a mean over clusters. Give the clusters to check it."

Curves = Iterator[RiskCurve | None]
Found = TypeVar("Found")  # what a result's evaluation is
Answers = TypeVar("Answers")  # what its predict gives
FoundByGroup = TypeVar("FoundByGroup")


class Measuring(TypedDict, total=False):
    """The options of `evaluate`, for its overloads."""

    clusters: Data | None
    workers: int | None


class Call(NamedTuple):
    """What would give a result again, from its scores and labels."""

    name: str  # of a public function
    options: Record
    columns: tuple[str, ...]  # its further arguments that have a value for each row


def _on_retyped(retyping: Retyping, call: Callable[..., Any], scores: Data, *labels: Data) -> Any:
    return call(retyping.scores(scores), *labels)


def _sets(predictor: Predictor, is_for_all_rows: bool, as_mask: bool, scores: Data, lam: Thresholds) -> Any:
    if is_for_all_rows and (cut := predictor.cut(lam)) and (sets := cut.sets(scores)) is not None:
        return sets
    return predictor.mask(scores, lam) if as_mask else predictor.sets(scores, lam)


class Result(Frozen, Reporting, Saved, ABC, Generic[Found]):
    """One predict, one evaluate, one monitor and one saved form. A subclass says which threshold a row gets."""

    _kind: ClassVar[str]
    _argument: ClassVar[str] = ""  # what gives each row its own threshold, if anything does
    _loss: Any
    _engine: Engine
    _inputs: InputSpec  # of the calibration
    _is_clustered: bool

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "_kind" in vars(cls):
            KINDS[cls._kind] = cls

    @abstractmethod
    def _thresholds(self, retyping: Retyping, given: Arguments) -> Thresholds:
        """The `lam` of its predictor."""

    @abstractmethod
    def _subject(self) -> Subject: ...

    def _watched(self) -> Subject:
        return self._subject()

    @abstractmethod
    def _call(self) -> Call: ...

    @abstractmethod
    def _record(self) -> Record:
        """Its saved form, less its loss and kind. Keys and arrays are left as they are."""

    @classmethod
    @abstractmethod
    def _read(cls, loss: Any, record: Record, curves: Curves) -> Self: ...

    def _curves(self) -> list[RiskCurve | None]:
        """In the order in which `_read` takes them."""
        return []

    @abstractmethod
    def _shortfalls(self, scores: Data, given: Data | None) -> list[Concern]:
        """What was asked for and not certified, for these rows. It is fatal where the sets may break the level."""

    @abstractmethod
    def _concerns(self) -> list[str]:
        """The warnings of its calibration."""

    def _warn_of_shortfalls(self, scores: Data, given: Data | None) -> None:
        if shortfalls := self._shortfalls(scores, given):
            warn_of_all([own.text for own in shortfalls if own.fatal])

    def _note(self) -> str:
        """What it adds to the description of the sets."""
        return ""

    @property
    def _predictor(self) -> Predictor:
        return self._engine

    def _total(self, measured: Any, clusters: Array | None) -> Any:
        return summarise(measured, clusters)

    def _in_detail(self, measured: Any, clusters: Array | None) -> Any:
        """With any breakdown of its own."""
        return self._total(measured, clusters)

    def _observed(self, measured: Any, given: Arguments) -> Observed:
        """With a column for each promise that a row may count for."""
        return Observed(measured.losses[:, None], None if measured.weights is None else measured.weights[:, None])

    def _file_record(self) -> Record:
        sets = f"{self._engine.words.sets} {self._note()}".strip()
        return {"loss": loss_record(self._loss), "sets": sets, **self._versioned()}

    def _versioned(self) -> Record:
        return {"version": VERSION, "kind": self._kind, **self._record()}

    def __getstate__(self) -> Record:
        return {"loss": self._loss, "rule": self._versioned(), "curves": self._curves(), "provenance": self._provenance}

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
        return Monitor(with_provenance(light, self._provenance), limits_for(light._watched(), limit, delta), delta)

    def _observe(self, scores: Data, labels: Data, **per_row: Data | None) -> Observed:
        given = self._given((scores, labels), "a monitor", **per_row)
        if given.is_empty:
            return Observed(np.empty((0, 1)))
        return self._observed(self._measure(given), given)._replace(clusters=given.clusters)

    def _check_labelled(self, new: InputSpec) -> None:
        self._inputs.check_labelled(new)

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
        self._warn_of_shortfalls(given.scores, given.by if self._argument == "by" else None)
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
            return self._noted(self._in_detail(measured, codes), clusters)
        names, groups = encode(by, "by", rows)
        parts = of_each(self._in_detail if self._argument == "by" else self._total, measured, groups, len(names), codes)
        return self._noted(self._total(measured, codes), clusters)._with_groups(dict(zip(names, parts, strict=True)))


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
    def _likeness(self) -> Hashable:
        """What all groups must share."""

    @abstractmethod
    def _report_of_groups(self, groups: Mapping[Any, Self], note: str) -> Report: ...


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
    result._warn_of_shortfalls((), None)
    by_column = getattr(result._predictor, "by_column", lambda lam: lam)
    return result._engine, result._inputs, lambda dtype: by_column(result._thresholds(result._retyping(dtype), None))  # type: ignore[arg-type]
