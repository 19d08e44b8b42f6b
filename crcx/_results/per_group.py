"""Results with a threshold for each class, or with a result for each group."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, Self, TypeVar, Unpack, overload

import numpy as np
from numpy.typing import NDArray

from crcx._guarantees.expected import GUARANTEES
from crcx._guarantees.fit import Fit
from crcx._input.arrays import Array, Data, row_count
from crcx._input.checks import Concern, listing, one_of, warn
from crcx._input.keys import as_group, ascending, encode, refuse_respelled
from crcx._input.pairing import Names, refuse_moved
from crcx._input.precision import Retyping
from crcx._input.spec import InputSpec
from crcx._results.evaluation import Breakdown, of_each, summarise
from crcx._results.monitor import Observed, Subject
from crcx._results.one_threshold import Calibration
from crcx._results.report import Report, Table, report_of_members, stacked
from crcx._results.results import KINDS, Curves, Groupable, Measuring, Result, warnings_of
from crcx._results.saving import LOSS_SPEC, Added, Record, member, require, with_provenance
from crcx._solver.arguments import Arguments
from crcx._solver.engine import Measured, PerClassPredictor, Thresholds
from crcx._support import cached
from crcx_ext.kernels import keyword

APART = "The loss is taken on each class alone, so nothing is promised for all of a sample's classes together."
BANDED = (
    "Each class joins at the lambda_hat of its band. Nothing is promised for a band's single classes, and the bands "
    "must have been fixed without these rows."
)

if TYPE_CHECKING:
    import typing_extensions

    from crcx._results.decisions import Binary, BinaryBreakdown

    Member = typing_extensions.TypeVar("Member", default=Any)
else:
    Member = TypeVar("Member")


def _likeness(entry: Record) -> str:
    """What the sound records of all members must share."""
    if "members" in entry:
        return repr([entry.get("one_label_a_row"), [(own["key"], _likeness(own)) for own in entry["members"]]])
    if "sides" in entry:
        return repr([[side["name"] for side in entry["sides"]], *map(entry.get, ("positive", "negative", "ignore"))])
    return repr([LOSS_SPEC.read(entry["frame"]), GUARANTEES[entry["guarantee"]["name"]].title, not entry["jumps"]])


class Keyed(Result[Any], Mapping[Any, Member]):
    """Holds other results, which are `Groupable`."""

    _first: Any

    def __init__(self, members: dict[Any, Any]) -> None:
        first = next(iter(members.values()))
        vars(self).update(_members=members, _first=first, _is_clustered=first._is_clustered)
        vars(self).update(_loss=first._loss, _engine=first._engine)

    @property
    def loss(self) -> Any:
        """The loss, or None after `calibrate_binary`."""
        return self._loss

    def __iter__(self) -> Iterator[Any]:
        return iter(self._members)

    def __len__(self) -> int:
        return len(self._members)

    def _alone(self, own: Any) -> Any:
        """The rest of the provenance, such as the columns, is true only of the whole."""
        shared = {name: value for name, value in self._provenance.items() if name in ("crcx_version", "metadata")}
        return with_provenance(own, shared)

    def _concerns(self, in_use: bool) -> list[Concern]:
        return [
            concern._replace(text=f"{self._noun.capitalize()} {key!r}: {concern.text}", key=key)
            for key, own in self._members.items()
            for concern in own._concerns(in_use)
        ]

    def _subject(self) -> Subject:
        subjects = {key: own._subject() for key, own in self._members.items()}
        first = next(iter(subjects.values()))
        promises = [
            promise._replace(key=(key, promise.key) if first.noun else key, is_idle=False)  # so that all have as many
            for key, subject in subjects.items()
            for promise in subject.promises
        ]
        return first._replace(noun=" and ".join(filter(None, (self._noun, first.noun))), promises=promises)

    def _record(self) -> Record:
        return {"members": [{"key": key, **own._record()} for key, own in self._members.items()]}

    def _file_record(self) -> Record:
        record = super()._file_record()
        for entry in record["members"]:
            entry["key"] = as_group(entry["key"], "groups")
        return record

    @classmethod
    def _read_members(cls, kind: type[Result[Any]], loss: Any, record: Record, curves: Curves) -> dict[Any, Any]:
        members: dict[Any, Any] = {}
        for entry in member(list, record, "members"):
            result = kind._read(loss, entry, curves)
            key = entry.get("key")
            members[as_group(key, "members") if key is None or isinstance(key, (list, dict)) else key] = result
        require(len(members) == len(record["members"]) and len(set(map(_likeness, record["members"]))) == 1, "members")
        return members

    def _table(self) -> Table:
        return stacked(self._noun, {key: own._table() for key, own in self.items()})  # type: ignore[attr-defined]

    def __repr__(self) -> str:
        return f"<Calibration per {self._noun}, for {listing(self)}; print it for more>"


def _plain(key: object) -> object:
    return key.item() if isinstance(key, np.generic) else key


class PerClass(Keyed[Calibration], Groupable[Array, Breakdown, Breakdown]):
    """A mapping from each class, or band, to its `Calibration`, in the order of axis 1; ascending for detection.

    It comes from `calibrate_per_class`. Each class joins a set at its own threshold. For the false negative rate, an
    evaluation's loss for a row is the mean over the classes that it counts for.
    """

    __module__ = "crcx"
    _kind = "per_class"
    _predictor: PerClassPredictor
    _one_label_a_row: bool  # which says how a user's own loss is split

    def __init__(self, members: dict[Any, Calibration], one_label_a_row: bool = False) -> None:
        super().__init__(members)
        predictor = self._engine.per_class(one_label_a_row).among(list(members))
        joins = BANDED if predictor.bands else "Each class joins at its own lambda_hat."
        vars(self).update(
            _one_label_a_row=one_label_a_row,
            _predictor=predictor,
            _noun="band" if isinstance(next(iter(members)), tuple) else "class",
            _note=f"{joins} {APART if predictor.apart else predictor.widening}".strip(),
        )

    def __getitem__(self, key: object) -> Calibration:
        own = self._members[_plain(key)]
        name = f"{self._noun} {_plain(key)!r}" + (self._group and f" of {self._group}")
        return self._alone(own._within(name, widened=bool(self._predictor.widening)))

    def predict_mask(self, scores: Data, *, workers: int | None = None) -> NDArray[np.bool_]:
        """Returns the sets as booleans in the scores' shape."""
        return self._predict(self._given((scores,)), workers, as_mask=True)

    @property
    def _group(self) -> str:
        """The one that it is for, if any."""
        scope = self._first._fit.scope
        return scope.name if scope else ""

    @cached
    def _inputs(self) -> InputSpec:
        """With the labels that any class saw."""
        seen = [own._inputs for own in self._members.values()]
        negatives = ascending({label for inputs in seen for label in inputs.negatives})
        return seen[0]._replace(
            negatives=tuple(negatives), positive=next(filter(None, (own.positive for own in seen)), None)
        )

    def _thresholds(self, retyping: Retyping, given: Arguments) -> list[np.float64]:
        return [own._thresholds(retyping, given) for own in self._members.values()]

    def _fallback(self) -> tuple[list[float], str]:
        lam, words = self._first._fallback()
        return [lam] * len(self), words

    def _conclude(self, measured: Measured, clusters: Array | None) -> Breakdown:
        if measured.classes is None:
            parts = {key: summarise(channel, clusters) for key, channel in measured.channels.items()}
        else:
            _, *found = of_each(summarise, measured, measured.classes + 1, len(self) + 1, clusters)
            present = {key: part for key, part in zip(self, found, strict=True) if len(part.losses)}
            parts = {key: present[key] for key in (present if self._predictor.bands else ascending(present))}
        return summarise(measured, clusters)._with_groups(parts)

    def _observed(self, measured: Measured, given: Arguments) -> Observed:
        if measured.classes is not None:
            return super()._observed(measured, given)._replace(first_promises=measured.classes.clip(0))
        channels = measured.channels.values()
        weights = None if measured.weights is None else np.stack([own.weights for own in channels], 1)
        return Observed(np.stack([own.losses for own in channels], 1), weights)

    def _within(self, name: str) -> "PerClass":
        return PerClass({key: own._within(name) for key, own in self._members.items()}, self._one_label_a_row)

    def _concerns(self, in_use: bool) -> list[Concern]:
        return [
            own if in_use or self._members[own.key].feasible else own._replace(text=own.text + advice_on_rare(self))
            for own in super()._concerns(in_use)
        ]

    def _record(self) -> Record:
        return super()._record() | ({"one_label_a_row": True} if self._one_label_a_row else {})

    @classmethod
    def _read(cls, loss: Any, record: Record, curves: Curves) -> Self:
        require(loss is not None, "loss")
        members = cls._read_members(Calibration, loss, record, curves)
        result = cls(members, member(Added(bool, False), record, "one_label_a_row"))
        require(result._predictor.can_have(list(members), result._inputs.shape), "members")
        return result

    def _fits(self) -> list[Fit]:
        return [own._fit._replace(inputs=self._inputs) for own in self.values()]

    def _report(self) -> Report:
        report = report_of_members(self._engine, {self._noun: list(self)}, self._fits(), self._note, self._group)
        return report._replace(warnings=warnings_of(self))

    def _report_of_groups(self, groups: Mapping[Any, Self], note: str) -> Report:
        keys = {"group": [group for group in groups for _ in self], self._noun: list(self) * len(groups)}
        return report_of_members(self._engine, keys, [fit for own in groups.values() for fit in own._fits()], note)


class PerGroup(Keyed[Member]):
    """A mapping from each group to its own result: what the call with `by` gives without it, on that group's rows.

    A group that was never seen gets the largest sets. After `learn_then_test` it gets the smallest, and after
    `calibrate_binary` its cases go to review.
    """

    __module__ = "crcx"
    _kind = "per_group"
    _noun = "group"
    _argument = "by"
    _by_columns: Names  # if several named columns define the groups

    def __init__(self, members: dict[Any, Any], by_columns: Names = None) -> None:
        super().__init__(members)
        first = self._first
        note = f"Each group has its own {'lambda_hat' if self._loss else 'thresholds'}. {first._note}".strip()
        vars(self).update(_by_columns=by_columns, _predictor=first._predictor, _inputs=first._inputs, _note=note)

    def __getitem__(self, key: object) -> Member:
        return self._alone(self._members[_plain(key)]._within(f"group {_plain(key)!r}"))

    def predict(self, scores: Data, by: Data, *, workers: int | None = None) -> Array:
        """Returns each row's set or decision, at the thresholds of its group."""
        return self._predict(self._given((scores,), by=by), workers)

    def predict_mask(self, scores: Data, by: Data, *, workers: int | None = None) -> NDArray[np.bool_]:
        """Returns the same sets as booleans in the scores' shape."""
        return self._predict(self._given((scores,), by=by), workers, as_mask=True)

    @overload
    def evaluate(  # type: ignore[overload-overlap]  # No member is both a Binary and another result.
        self: "PerGroup[Binary]", scores: Data, labels: Data, by: Data, **options: Unpack[Measuring]
    ) -> "BinaryBreakdown": ...
    @overload
    def evaluate(self, scores: Data, labels: Data, by: Data, **options: Unpack[Measuring]) -> Breakdown: ...
    def evaluate(
        self, scores: Data, labels: Data, by: Data, *, clusters: Data | None = None, workers: int | None = None
    ) -> Any:
        """Returns the evaluation of all rows, which is also a mapping from each group to that of its member."""
        return self._evaluate(self._given((scores, labels), by=by, clusters=clusters), workers)

    @cached
    def _places(self) -> dict[Any, int]:
        return {key: place for place, key in enumerate(self)}

    @cached
    def _tables(self) -> dict[Retyping, Array]:
        """For each type of scores that has come: a row for each group, and a last for those that were never seen."""
        return {}

    def _thresholds(self, retyping: Retyping, given: Arguments) -> Thresholds:
        refuse_moved(given.by_columns, self._by_columns, "the columns of by", "those calibrated")
        groups, codes = encode(given.by, "by", row_count(given.scores))
        if unseen := [group for group in groups if group not in self._places]:
            refuse_respelled(unseen, self, "group")
            warn(f"The groups {listing(unseen)} had no calibration samples, so {self._first._fallback()[1]}.")
        if retyping not in self._tables:
            rows = [own._thresholds(retyping, given) for own in self._members.values()]
            self._tables[retyping] = np.array([*rows, self._first._fallback()[0]], float)
        table = self._tables[retyping][[self._places.get(group, -1) for group in groups]]
        return table[codes] if table.ndim == 1 else [column[codes] for column in table.T]

    def _conclude(self, measured: Any, clusters: Array | None) -> Any:
        return self._first._conclude(measured, clusters)

    def _observed(self, measured: Any, given: Arguments) -> Observed:
        observed = self._first._observed(measured, given)
        groups, codes = encode(given.by, "by", len(observed.losses))
        places = np.array([self._places.get(group, -1) for group in groups], np.int64)[codes]
        firsts = places.clip(0) * self._promises_a_group
        if observed.first_promises is not None:
            firsts += observed.first_promises
        # Nothing was promised for a group that was never seen.
        return Observed(np.where(places[:, None] < 0, np.nan, observed.losses), observed.weights, firsts)

    @cached
    def _promises_a_group(self) -> int:
        return len(self._first._subject().promises)

    def _record(self) -> Record:
        record: Record = {} if isinstance(self._first, Calibration) else {"of": self._first._kind}
        if self._by_columns:
            record["by_columns"] = list(self._by_columns)
        return record | super()._record()

    def __getstate__(self) -> Record:
        return super().__getstate__() | {"of": type(self._first)}  # so that its module is imported before it is read

    @classmethod
    def _read(cls, loss: Any, record: Record, curves: Curves) -> Self:
        kind = one_of(record.get("of", "calibration"), "of", ("calibration", "per_class", "binary"))
        by_columns = member(Added(tuple[str, ...]), record, "by_columns")
        return cls(cls._read_members(KINDS[kind], loss, record, curves), by_columns)

    def _report(self) -> Report:
        report = self._first._report_of_groups(dict(self), self._note)
        return report._replace(warnings=warnings_of(self))


def advice_on_rare(result: PerClass) -> str:
    """For a class with too few rows."""
    if result._predictor.bands:
        return " Wider bands would have more."
    can_share = result._engine.reads == "classes" and not result._predictor.apart
    return (
        f" Rare classes can share a promise, in {keyword('bands=')} that are fixed without these rows."
        if can_share
        else ""
    )
