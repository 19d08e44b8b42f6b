"""The monitor, and its saved form."""

import math
import re
from datetime import datetime
from typing import Any, Self

import numpy as np

from crcx._core.course import Course
from crcx._core.errors import between, listing
from crcx._core.keys import one_for_each
from crcx._core.names import check_indexes
from crcx._monitor.bets import Bets
from crcx._monitor.report import by_promise, report
from crcx._monitor.subject import Promise, Subject, by_cluster, scaled
from crcx._saved.file import write_file
from crcx._saved.forms import VERSION, check_version
from crcx._saved.strict_json import member
from crcx._text import Columns, Report, Reporting, attributes

MONITOR = "monitor"  # the kind in a saved file
REMEMBERED_CLUSTERS = 1000  # all of them would make the memory grow


class Monitor(Reporting):
    """An alarm for when a risk has risen above its limit. It may be looked at after every sample. Print it for more.

    A result with several promises has each watched at an equal share of delta. `limit` and `risk` are then mappings
    from each group, class or target.
    """

    def __init__(self, subject: Subject, limit: Any, delta: Any) -> None:
        if not subject.noun and hasattr(limit, "items"):
            raise TypeError("limit must be one number, since this calibration makes one promise")
        given = one_for_each(limit, "limit", [promise.key for promise in subject.promises], subject.noun)
        self._subject = subject
        self._delta = between(delta, "delta")
        self._limits = [_limit(promise, given[promise.key], subject.bounds) for promise in subject.promises]
        least, most = subject.bounds
        self._bets = Bets((np.array(self._limits) - least) / (most - least), self._delta)
        self._clusters: list[str] = []

    def update(self, scores: Any, labels: Any, by: Any = None, *, ratios: Any = None, clusters: Any = None) -> Self:
        """Take new labelled rows, in their order of arrival. An update that is refused changes nothing.

        `by` or `ratios` are needed where `predict` takes them. Each of `clusters` enters once, with its mean loss, so
        all its rows must come in one update. Skipped and unanswered samples are passed over.
        """
        subject = self._subject
        given = {"by": by, "ratios": ratios}
        if subject.argument == "ratios" and ratios is None:  # third, as in `evaluate`
            given = {"ratios": by}
        _check_arguments(subject, given, clusters)
        check_indexes(scores=scores, labels=labels, clusters=clusters, **given)
        observed = scaled(subject.observe(scores, labels, given.get(subject.argument)), subject.bounds)
        remembered = self._clusters
        if clusters is not None:
            observed, names = by_cluster(observed, clusters)
            remembered = _with_new(remembered, list(map(_cluster_name, names)))
        if len(observed.losses):
            self._bets.place(observed)
        self._clusters = remembered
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

    def _most_suspect(self) -> tuple[str, Course, float, float, int]:
        """For a plot: the promise that broke first or has most evidence, its course, limit, goal and alarm."""
        bets, subject = self._bets, self._subject
        own = bets.alarms.tolist().index(self.alarm_at) if self.alarm else int(bets.evidences.argmax())
        name = str(subject.promises[own].key) if subject.noun else ""
        return name, bets.course(own, subject.bounds), self._limits[own], bets.goal, bets.standing(own).alarm_at

    def _record(self) -> dict[str, Any]:
        settings = {"delta": self._delta, "limits": list(self._limits), "clusters": list(self._clusters)}
        return {"version": VERSION, **settings, **self._bets.write()}

    def save(self, path: Any) -> None:
        """Write it with its calibration to a JSON file, atomically. `crcx.load` carries on from there."""
        write_file(path, MONITOR, {"calibration": self._subject.record(), **self._record()})

    def __reduce__(self) -> tuple[Any, ...]:
        return restored, (self._subject.result, self._record())

    def _table(self) -> tuple[str | None, Columns]:
        if len(self._limits) == 1:
            return None, attributes([self], "n risk limit evidence alarm alarm_at")
        return self._subject.noun, by_promise(self._subject, self._bets, self._limits)

    def _report(self) -> Report:
        return report(self._subject, self._bets, self._limits, self._delta)

    def __repr__(self) -> str:
        return f"<Monitor alarm={self.alarm}, n={self.n}, evidence={self.evidence:.4g}; print it for more>"


def restored(result: Any, record: dict[str, Any]) -> Monitor:
    """Pickles name this function."""
    check_version(record)
    monitor = result.monitor(limit=member(tuple[float, ...], record, "limits"), delta=member(float, record, "delta"))
    monitor._bets.read(record)
    monitor._clusters = list(member(tuple[str, ...], record, "clusters"))
    return monitor


def _limit(promise: Promise, given: Any, bounds: tuple[float, float]) -> float:
    if given is not None:
        return between(given, "limit", *bounds)
    if promise.limit is None or promise.limit >= bounds[1]:
        raise ValueError(
            "no theorem says how high this calibration's risk can be without drift, so there is no default limit. "
            f"Pass limit=, the risk that you want to hear of, which should be above alpha = {promise.alpha:g}."
        )
    return promise.limit


def _check_arguments(subject: Subject, given: dict[str, Any], clusters: Any) -> None:
    for name, value in given.items():
        if value is not None and name != subject.argument:
            raise TypeError(f"this calibration's predict takes no {name}, so its monitor takes none")
    if subject.argument and given[subject.argument] is None:
        raise TypeError(f"this calibration's predict takes {subject.argument}, so its monitor needs that too")
    if subject.selective and clusters is not None:
        raise ValueError("clusters cannot be used with a risk among the answers given: keep one row of each cluster")
    if subject.clustered and clusters is None:
        raise ValueError("this was calibrated on clusters, whose rows are not independent. Pass clusters= here too.")


def _cluster_name(key: Any) -> str:
    """One name in any type, since a column with a gap turns to floats, and a file to text."""
    if isinstance(key, (bool, float)) and float(key).is_integer():
        return str(int(key))
    if isinstance(key, datetime) and key.tzinfo is None:
        return str(np.datetime_as_string(np.datetime64(key), "auto"))
    return re.sub(r"^(-?\d+)\.0$", r"\1", str(key))


def _with_new(remembered: list[str], names: list[str]) -> list[str]:
    if again := sorted(set(map(_cluster_name, remembered)).intersection(names)):
        raise ValueError(
            f"the clusters {listing(again)} have entered already, and a cluster enters once. Give all its rows in one "
            "update, leave out those that come later, and never give a new cluster an old name."
        )
    return [*remembered, *names[-REMEMBERED_CLUSTERS:]][-REMEMBERED_CLUSTERS:]
