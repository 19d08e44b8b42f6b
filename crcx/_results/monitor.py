"""Watching labelled samples after deployment, for evidence that a promise has broken."""

import hashlib
import math
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Protocol, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from crcx._input.arrays import Array, Data, contiguous, refuse_first
from crcx._input.checks import between, listing
from crcx._input.keys import encode, key_name, one_for_each
from crcx._results.report import Columns, Report, Reporting, Table, attributes, unbroken
from crcx._results.saving import (
    VERSION,
    Added,
    Form,
    Record,
    Saved,
    check_version,
    member,
    plain,
    require,
    typed,
    with_provenance,
)
from crcx_ext import kernels
from crcx_ext.kernels import keyword, number_by_appearance

RECENT_SHARE = 1 / 10  # of the samples so far
FEWEST_RECENT = 50
STANDING_SHAPE, COUNTS_SHAPE, MARKS_SHAPE = kernels.WATCH_SHAPES
STAKES = np.array([0.9, 1 / 2, 1 / 4, 1 / 8, 1 / 16, 1 / 32])  # each over the limit
Floats = tuple[float, ...]
AFTER_AN_ALARM = (
    "Check the labels and the model's input. If they are right, calibrate again on recent samples and start a new "
    "monitor. If the drift goes on, see calibrate_online."
)
NO_ALARM = (
    "None so far. That does not show that the promise holds: a small or a recent rise takes many samples to show."
)
MONITOR = "monitor"  # the kind in a saved file
REMEMBERED_CLUSTERS = 1000  # all of them would make the memory grow
SALT_BYTES, DIGEST_BYTES = 16, 8

Limits: TypeAlias = float | Sequence[float] | Mapping[Any, float] | None


def _ratio(totals: Array, masses: Array) -> Array:
    return np.divide(totals, masses, out=np.full(len(totals), np.nan), where=masses > 0)


class History(NamedTuple):
    """The first mark is at the start, and the last is now."""

    counts: Array
    totals: Array  # of the losses so far
    masses: Array  # the counts, unless the risk is pooled
    values: Array  # the evidence, or the threshold

    @property
    def risks(self) -> Array:
        return _ratio(self.totals, self.masses)

    def recent(self) -> tuple[Array, Array]:
        """For each mark, how many samples are recent, and their risk. That of all hardly moves late in a run."""
        reach = max(RECENT_SHARE * self.counts[-1], FEWEST_RECENT)
        starts = (np.searchsorted(self.counts, self.counts - reach, "right") - 1).clip(0)
        risks = _ratio(self.totals - self.totals[starts], self.masses - self.masses[starts])
        return self.counts - self.counts[starts], risks

    def seen(self, unit: str) -> str:
        if not self.masses[-1]:
            return f"No {unit} has counted yet."
        counts, risks = self.recent()
        text = f"The risk is {self.risks[-1]:.4g} on the {self.counts[-1]:,} {unit}s that have counted"
        if counts[-1] == self.counts[-1]:
            return f"{text}."
        return f"{text}, and {risks[-1]:.4g} on the last {counts[-1]:,}."


class Promise(NamedTuple):
    key: Any  # its group, class or target
    alpha: float
    bound: Callable[[float], float | None]  # on its risk without drift, but for the given chance; if a theorem says
    delta: float | None  # of its guarantee. The bound is then alpha, but for this chance.
    is_selective: bool  # its risk is a mean over the answers given
    share: str = ""  # what the risk is 1 minus, if the user asked in those terms
    is_idle: bool = False  # a side of a decision that decides nothing


class Observed(NamedTuple):
    """A row for each sample, in order. Its columns are for consecutive promises."""

    losses: Array  # NaN where the sample does not count for the promise
    weights: Array | None = None  # if the risk is pooled
    first_promises: Array | None = None  # for each row, if they are not all the first
    clusters: Any = None  # as they were read


class Subject(NamedTuple):
    """What a result promises, as its monitor sees it."""

    name: str
    noun: str  # what a promise's key is, or nothing if there is one promise, which has no key
    promises: list[Promise]
    bounds: tuple[float, float] = (0.0, 1.0)
    clustered: bool = False
    note: str = ""  # for the report

    @property
    def selective(self) -> bool:
        return any(promise.is_selective for promise in self.promises)

    def watched(self) -> "Subject":
        """Less any idle promise, unless that is all."""
        return self._replace(promises=[own for own in self.promises if not own.is_idle] or self.promises)

    def default_limits(self, delta: float) -> list[float | None]:
        """Together, they are too low with a chance of at most delta."""
        bounds = [promise.bound(delta / len(self.promises)) for promise in self.promises]
        return [None if bound is None or bound >= self.bounds[1] else bound for bound in bounds]


class Watched(Protocol):
    _argument: ClassVar[str]  # what its predict takes beside the scores
    _provenance: Record

    def _subject(self) -> Subject: ...

    def _observe(self, scores: Data, labels: Data, **per_row: Data | None) -> Observed: ...

    def _file_record(self) -> Record: ...


def scaled(observed: Observed, bounds: tuple[float, float]) -> Observed:
    """With losses in [0, 1] that hold their weights."""
    losses, (least, most) = observed.losses, bounds
    if (outside := (losses < least) | (losses > most)).any():
        problem = f"the loss {{}} lies outside its bounds, {bounds}. Mend the loss's measure."
        refuse_first(outside.any(1), losses, None, "losses", problem)
    if bounds != (0, 1):
        losses = (losses - least) / (most - least)
    return observed._replace(losses=losses if observed.weights is None else losses * observed.weights)


def by_place(values: Array, places: Array, count: int) -> Array:
    """From rows to their places, where the rows of a place all have one value."""
    found = np.empty(count, values.dtype)
    found[places] = values
    return found


def _means(table: Array, places: Array, count: int) -> Array:
    means = np.full((count, table.shape[1]), np.nan)
    for column, values in enumerate(table.T):
        known = ~np.isnan(values)  # the rows' order is part of the input, so their sums need no sort to be repeatable
        sizes = np.bincount(places[known], minlength=count)
        np.divide(np.bincount(places[known], values[known], count), sizes, out=means[:, column], where=sizes > 0)
    return means


def by_cluster(observed: Observed, clusters: Any) -> tuple[Observed, list[Any], Array]:
    """The clusters' mean losses and names as they first appear, and each row's place among those losses.

    One that spans groups is a sample of each.
    """
    names, codes = encode(clusters, "clusters", len(observed.losses))
    places, count = number_by_appearance(codes)
    in_order = [names[code] for code in by_place(codes, places, count).tolist()]
    routes = observed.first_promises
    if routes is not None:
        places, count = number_by_appearance(routes * len(names) + codes)
    means = Observed(
        losses=_means(observed.losses, places, count),
        weights=None if observed.weights is None else _means(observed.weights, places, count),
        first_promises=None if routes is None else by_place(routes, places, count),
    )
    return means, in_order, places


class Standing(NamedTuple):
    """Of one promise, with losses scaled to [0, 1]. The order is that of the kernel's columns."""

    total: float
    mass: float
    evidence: float
    wealth: Floats
    n: int
    alarm_at: int  # 0 for no alarm
    alarm_at_of_all: int  # the same, in samples that counted for any promise
    marks: tuple[Floats, ...]  # the first three fields, at even distances from 0
    ahead: bool  # the alarm came from looking past empty labels, at samples that need not have counted yet


STANDING = Form(
    Standing,
    total=float,
    mass=float,
    evidence=float,
    wealth=Floats,
    n=int,
    alarm_at=int,
    alarm_at_of_all=int,
    marks=tuple[tuple[float, float, float], ...],
    ahead=Added(bool, False),
)


def _marked(n: int) -> range:
    return range(0, n + 1, 1 << (n // MARKS_SHAPE[0]).bit_length())


class Bets:
    """`limits` are scaled, one for each promise."""

    def __init__(self, limits: Array, delta: float) -> None:
        count = len(limits)
        self.limits = limits
        # Under a limit of 0.1, even the least of the usual stakes would lose until the risk was far above it.
        self.stakes = STAKES * np.minimum(1, 10 * limits[:, None]) ** np.linspace(0, 1, len(STAKES))
        self.goal = count / delta
        self.standings = np.zeros((count, *STANDING_SHAPE))
        self.marks = np.zeros((count, *MARKS_SHAPE))
        self.counts = np.zeros((count, *COUNTS_SHAPE), np.uint64)
        self.counted = np.zeros(1, np.uint64)
        self.ahead = np.zeros(count, bool)
        self.totals, self.masses, self.evidences = self.standings.T[:3]
        self.alarms = self.counts[:, -1]
        self.evidences[:] = self.marks[:, 0, -1] = 1

    def place(self, observed: Observed) -> None:
        losses = contiguous(observed.losses, np.float64)
        weights = None if observed.weights is None else contiguous(observed.weights, np.float64)
        firsts = contiguous([0] if observed.first_promises is None else observed.first_promises, np.int64)
        state = self.standings, self.counts, self.marks, self.counted
        kernels.watch(losses, weights, firsts, self.limits, self.stakes, self.goal, *state)

    def standing(self, promise: int) -> Standing:
        total, mass, evidence, *wealth = self.standings[promise].tolist()
        n, alarm_at, of_all = self.counts[promise].tolist()
        marks = tuple(map(tuple, self.marks[promise, : len(_marked(n))].tolist()))
        return Standing(total, mass, evidence, tuple(wealth), n, alarm_at, of_all, marks, self.ahead.item(promise))

    def history(self, promise: int, bounds: tuple[float, float]) -> History:
        own = self.standing(promise)
        marks = dict(zip(_marked(own.n), own.marks, strict=True)) | {own.n: (own.total, own.mass, own.evidence)}
        totals, masses, evidences = np.array(list(marks.values())).T
        return History(np.array(list(marks)), bounds[0] * masses + (bounds[1] - bounds[0]) * totals, masses, evidences)

    def write(self) -> dict[str, Any]:
        standings = [STANDING.write(self.standing(promise)) for promise in range(len(self.limits))]
        return {"n": self.counted.item(), "promises": standings}

    def read(self, record: dict[str, Any]) -> None:
        standings = [typed(STANDING, entry, "promises") for entry in member(list, record, "promises")]
        self.counted[0] = counted = member(int, record, "n")
        require(len(standings) == len(self.limits) and counted < 2**62, "promises")
        for promise, own in enumerate(standings):
            numbers = [own.total, own.mass, own.evidence, *own.wealth]
            require(len(numbers) == STANDING_SHAPE[0] and all(0 <= number < math.inf for number in numbers), "promises")
            require(own.alarm_at <= own.alarm_at_of_all < 2**62 and (own.ahead or own.alarm_at <= own.n), "alarm_at")
            require(bool(own.alarm_at) == bool(own.alarm_at_of_all), "alarm_at")
            require(own.n <= counted and (own.ahead or own.alarm_at_of_all <= counted), "n")
            require(len(own.marks) == len(_marked(own.n)) and np.isfinite(own.marks).all(), "marks")
            self.standings[promise] = numbers
            self.counts[promise] = own.n, own.alarm_at, own.alarm_at_of_all
            self.marks[promise, : len(own.marks)] = own.marks
            self.ahead[promise] = own.ahead


def _alarm(subject: Subject, bets: Bets, unit: str, date: str) -> str:
    if not bets.alarms.any():
        return NO_ALARM
    keys = [promise.key for promise, at in zip(subject.promises, bets.alarms, strict=True) if at]
    which = f" for {subject.noun} {listing(keys)}" if subject.noun else ""
    first = bets.alarms[bets.alarms > 0].min()
    since = f"{unit} {first:,} of the {bets.counted.item():,} that have counted"
    if bets.ahead[bets.alarms == first].all():
        since = f"{unit} {first:,}, on looking ahead past empty labels"
    return f"RAISED{which}, since {since}{date}. The losses have been too high for a risk within the limit."


def by_promise(subject: Subject, bets: Bets, limits: list[float]) -> Columns:
    histories = [bets.history(promise, subject.bounds) for promise in range(len(limits))]
    return {
        subject.noun: [promise.key for promise in subject.promises],
        "n": [history.counts.item(-1) for history in histories],
        "risk": [history.risks[-1] for history in histories],
        "recent_risk": [history.recent()[1][-1] for history in histories],
        "limit": limits,
        "evidence": bets.evidences.tolist(),
        "alarm": (bets.alarms > 0).tolist(),
        "alarm_at": [at or math.nan for at in bets.alarms.tolist()],
    }


def _in_all(subject: Subject, limits: list[float], delta: float) -> str:
    """A limit may be too low for this calibration, and then the alarm comes without any drift."""
    defaults = subject.default_limits(delta)
    if any(default is None or limit < default for limit, default in zip(limits, defaults, strict=True)):
        return " The risk may be above such a limit without any drift."
    too_low = math.fsum(promise.delta or delta / len(limits) for promise in subject.promises)
    return (
        f" Without drift, a certified risk is above its limit with a chance of at most {min(too_low, 1):.6g}, so a "
        f"false alarm on one has a chance of at most {min(too_low + delta, 1):.6g} in all."
    )


def _monitor_report(subject: Subject, bets: Bets, limits: list[float], delta: float, date: str) -> Report:
    unit = "cluster" if subject.clustered else "sample"
    alone = len(limits) == 1
    entries = [
        ("Alarm", _alarm(subject, bets, unit, date)),
        (
            "Next",
            AFTER_AN_ALARM if bets.alarms.any() else "Go on: each further period counts once it is fully labelled.",
        ),
    ]
    if alone:
        entries += [
            ("Seen", bets.history(0, subject.bounds).seen(unit)),
            ("Limit", f"A risk of {limits[0]:.6g}. The calibration was for alpha = {subject.promises[0].alpha:g}."),
            ("Evidence", f"{bets.evidences[0]:.4g} now. The alarm is raised when it first reaches {bets.goal:.6g}."),
        ]
    else:
        share = f"Each {subject.noun} is watched at 1/{len(limits):,} of delta"
        entries.append(("Evidence", f"{share}: its alarm is raised when its evidence first reaches {bets.goal:.6g}."))
    promise = (
        f"While {'the risk stays within the' if alone else 'each risk stays within its'} limit, the chance that an "
        f"alarm is ever raised is at most delta = {delta:g}, however often you look.{_in_all(subject, limits, delta)}"
    )
    assumed = (
        f"Each {unit} is given once, in order of prediction, and only in whole periods, with none left out for want of "
        "its label. They are independent, and none was calibrated on or picked by its outcome."
    )
    shares = " and ".join(dict.fromkeys(f"1 - {own.share}" for own in subject.promises if own.share))
    entries += [
        ("Note", f"Risks and limits are {shares}." if shares else subject.note),
        ("Promise", promise),
        ("Assumes", assumed),
    ]
    return Report(f"Monitor: {subject.name}", entries, None if alone else by_promise(subject, bets, limits))


class Monitor(Reporting, Saved):
    """An alarm for when a risk has risen above its limit. It may be looked at after every sample. Print it for more.

    A result with several promises has each watched at an equal share of delta. `limit` and `risk` are then mappings
    from each group, class or target. It comes from a result's `monitor`; see also `calibrate_online`.
    """

    __module__ = "crcx"

    def __init__(self, result: Watched, limits: Sequence[float], delta: float) -> None:
        self._result = result
        self._subject = subject = (whole := result._subject()).watched()
        self._idle = [place for place, own in enumerate(whole.promises) if own.is_idle and own not in subject.promises]
        self._delta = between(delta, "delta")
        self._limits = [between(limit, "limit", *subject.bounds) for limit in limits]
        least, most = subject.bounds
        self._bets = Bets((np.array(self._limits) - least) / (most - least), self._delta)
        self._clusters: list[str] = []  # digests, since the names may be patients'
        self._salt = os.urandom(SALT_BYTES)

    def update(
        self,
        scores: Data,
        labels: Data,
        by: Data | None = None,
        *,
        ratios: ArrayLike | None = None,
        clusters: Data | None = None,
    ) -> Self:
        """Take new labelled rows, in order of prediction. An update that is refused changes nothing.

        Give only whole periods: rows in the order in which their labels came can raise a false alarm.
        `by` or `ratios` are needed where `predict` takes them. Each of `clusters` enters once, with its mean loss, so
        all its rows must come in one update. Skipped and unanswered samples are passed over.
        """
        take(self, scores, labels, by, ratios, clusters)
        return self

    def _by_key(self, values: list[Any]) -> Any:
        if len(values) == 1:
            return values[0]
        return {promise.key: value for promise, value in zip(self._subject.promises, values, strict=True)}

    @property
    def alarm(self) -> bool:
        """Whether the alarm has been raised. It stays so."""
        return bool(self._bets.alarms.any())

    @property
    def alarm_at(self) -> int | None:
        """How many samples had counted when it was raised, or None."""
        return min(filter(None, self._bets.alarms.tolist()), default=None)

    @property
    def evidence(self) -> float:
        """It raises the alarm on reaching 1 / delta. Of several promises, the greatest over their number."""
        return float(self._bets.evidences.max()) / len(self._limits)

    @property
    def limit(self) -> Any:
        """The risk that is watched for, in the loss's units."""
        return self._by_key(self._limits)

    @property
    def n(self) -> int:
        """How many samples or clusters have counted."""
        return int(self._bets.counted.item())

    @property
    def risk(self) -> Any:
        """Their mean loss, or NaN."""
        least, most = self._subject.bounds
        sums = zip(self._bets.totals, self._bets.masses, strict=True)
        return self._by_key(
            [float(least + (most - least) * total / mass) if mass else math.nan for total, mass in sums]
        )

    def _most_suspect(self) -> tuple[str, History, float, float, int]:
        """For a plot: the promise that broke first or has most evidence, its course, limit, goal and alarm."""
        bets, subject = self._bets, self._subject
        own = bets.alarms.tolist().index(self.alarm_at) if self.alarm else int(bets.evidences.argmax())
        name = str(subject.promises[own].key) if subject.noun else ""
        return name, bets.history(own, subject.bounds), self._limits[own], bets.goal, bets.standing(own).alarm_at

    def _record(self) -> dict[str, Any]:
        settings = {"delta": self._delta, "limits": list(self._limits), "clusters": list(self._clusters)}
        salt = {"salt": self._salt.hex()} if self._clusters else {}
        return {"version": VERSION, **settings, **salt, **self._bets.write()}

    def _is_private(self) -> bool:
        return bool(self._clusters)  # whoever reads the salt can try ids against the digests

    def _file_record(self) -> Record:
        calibration = self._result._provenance | self._result._file_record()
        return {"kind": MONITOR, "calibration": calibration, **self._record()}

    def __getstate__(self) -> tuple[Watched, Record]:
        return self._result, self._record() | {"provenance": self._provenance}

    def __setstate__(self, state: tuple[Watched, Record]) -> None:
        vars(self).update(vars(restored(*state)))

    def _table(self) -> Table:
        if len(self._limits) == 1:
            return [], attributes([self], "n risk limit evidence alarm alarm_at")
        return [self._subject.noun], by_promise(self._subject, self._bets, self._limits)

    def _report(self) -> Report:
        date = self._provenance.get("alarm_time") or self._provenance.get("alarm_file")  # from the command line
        return _monitor_report(
            self._subject, self._bets, self._limits, self._delta, f" ({unbroken(str(date))})" if date else ""
        )

    def __repr__(self) -> str:
        return f"<Monitor alarm={self.alarm}, n={self.n}, evidence={self.evidence:.4g}; print it for more>"


def observed_by(monitor: Monitor, scores: Data, labels: Data, by: Any, ratios: Any, clusters: Any) -> Observed:
    """The scaled losses of an update's rows."""
    subject, argument = monitor._subject, monitor._result._argument
    given = {"by": by, "ratios": ratios}
    if argument == "ratios" and ratios is None:  # third, as in `evaluate`
        given = {"ratios": by}
    _check_arguments(subject, argument, given, clusters)
    observed = monitor._result._observe(scores, labels, clusters=clusters, **given)
    if monitor._idle and len(observed.losses):
        observed = observed._replace(losses=np.delete(observed.losses, monitor._idle, 1))
    return scaled(observed, subject.bounds)


def take(monitor: Monitor, scores: Data, labels: Data, by: Any, ratios: Any, clusters: Any) -> int | None:
    """An update. Returns the row at which the alarm was raised, if it is among these."""
    observed = observed_by(monitor, scores, labels, by, ratios, clusters)
    remembered, places = monitor._clusters, None
    if observed.clusters is not None:
        observed, names, places = by_cluster(observed, observed.clusters)
        remembered = _with_new(remembered, names, monitor._salt)
    before, was_raised = monitor.n, monitor.alarm
    if len(observed.losses):
        monitor._bets.place(observed)
    monitor._clusters = remembered
    if (alarm_at := monitor.alarm_at) is None or was_raised:
        return None
    counted = np.flatnonzero(~np.isnan(observed.losses).all(1))
    place = counted.item(alarm_at - before - 1)
    return place if places is None else int(np.argmax(places == place))


def workings(monitor: Monitor) -> tuple[Subject, Bets]:
    return monitor._subject, monitor._bets


def watches(monitor: Monitor, result: Watched) -> bool:
    return plain(monitor._result._file_record()) == plain(result._file_record())


def settings_of(monitor: Monitor) -> dict[str, set[float]]:
    return {"limit": set(monitor._limits), "delta": {monitor._delta}}


def restored(result: Any, record: dict[str, Any]) -> Monitor:
    """Pickles of 0.2.0 name this function."""
    check_version(record)
    monitor = Monitor(result, member(tuple[float, ...], record, "limits"), member(float, record, "delta"))
    require(len(monitor._limits) == len(monitor._subject.promises), "limits")
    monitor._bets.read(record)
    monitor._clusters = list(member(tuple[str, ...], record, "clusters"))
    if salt := member(Added(str), record, "salt"):
        monitor._salt = bytes.fromhex(salt)
    else:  # without one, they are names
        monitor._clusters = [_digest(name, monitor._salt) for name in monitor._clusters]
    return with_provenance(monitor, record.get("provenance", {}))


def limits_for(subject: Subject, limit: Limits, delta: float) -> list[float]:
    """For each promise, the user's or the default."""
    if not subject.noun and hasattr(limit, "items"):
        raise TypeError("limit must be one number, since this calibration makes one promise")
    given = one_for_each(limit, "limit", [promise.key for promise in subject.promises], subject.noun)
    defaults = subject.default_limits(between(delta, "delta"))
    return list(map(_limit, subject.promises, given.values(), defaults))


def _limit(promise: Promise, given: float | None, default: float | None) -> float:
    alpha = promise.alpha
    if given is None:
        if default is None:
            raise ValueError(
                "no theorem says how high this calibration's risk can be without drift, so there is no default limit. "
                f"Pass {keyword('limit=')}, the risk that you want to hear of, which should be above alpha = {alpha:g}."
            )
        return default
    if promise.share and abs(between(given, "limit") - (1 - alpha)) < abs(given - alpha) and given != default:
        raise ValueError(
            f"{keyword(f'limit={given:g}')} is a limit on 1 - {promise.share}, which was calibrated to be {alpha:g}. "
            f"To hear when {promise.share} falls below {given:g}, pass {keyword(f'limit={1 - given:g}')}."
        )
    return given


def _check_arguments(subject: Subject, argument: str, given: dict[str, Any], clusters: Any) -> None:
    for name, value in given.items():
        if value is not None and name != argument:
            raise TypeError(f"this calibration's predict takes no {name}, so its monitor takes none")
    if argument and given[argument] is None:
        raise TypeError(f"this calibration's predict takes {argument}, so its monitor needs that too")
    if subject.selective and clusters is not None:
        raise ValueError("clusters cannot be used with a risk among the answers given: keep one row of each cluster")
    if subject.clustered and clusters is None:
        raise ValueError(
            f"this was calibrated on clusters, whose rows are not independent. Pass {keyword('clusters=')} here too."
        )


def _digest(key: object, salt: bytes) -> str:
    name = key_name(key).encode(errors="surrogatepass")
    return hashlib.blake2b(name, digest_size=DIGEST_BYTES, salt=salt).hexdigest()


def _with_new(remembered: list[str], keys: list[Any], salt: bytes) -> list[str]:
    new = {_digest(key, salt): key for key in keys}
    if again := sorted(key_name(new[digest]) for digest in remembered if digest in new):
        raise ValueError(
            f"the clusters {listing(again)} have entered already, and a cluster enters once. Give all its rows in one "
            "update, leave out those that come later, and never give a new cluster an old name."
        )
    return [*remembered, *new][-REMEMBERED_CLUSTERS:]
