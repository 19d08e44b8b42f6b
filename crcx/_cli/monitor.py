"""The command `monitor`, whose state lives in a file between runs."""

import os
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

import crcx
from crcx._cli.digests import row_hashes, shuffle_keys
from crcx._cli.inputs import Inputs
from crcx._cli.log import POSITION, Changed, Log, Position
from crcx._cli.loss_flags import as_flag
from crcx._cli.opening import extras, in_saved_groups, inputs_for, warn_of_fallbacks
from crcx._cli.record import given_metadata, load, load_calibration
from crcx._cli.repeats import FILE, remembered
from crcx._cli.table import NoRows
from crcx._cli.writing import draw, print_facts
from crcx._input.arrays import Array
from crcx._input.checks import renumbered, seed_or_fresh
from crcx._results.ahead import empty_samples, labelled_samples, look_ahead
from crcx._results.monitor import settings_of, take, watches
from crcx._results.report import Report
from crcx._results.saving import Added, Record, member, provenance, remember, typed
from crcx._support import optional_module

ALARM = 3  # the exit status
NEW_ALARM = "These rows would raise the alarm."
FACTS = "alarm alarm_at evidence limit n risk"
UNKNOWN_IN_AN_EMPTY_LOG = ("last_time", "held_up_by", "evidence_ahead")

Printed = tuple[dict[str, list[str]], Record, Report | None]  # the columns, and what else is printed


@contextmanager
def locked(state: str) -> Iterator[None]:
    """The lock is on a file beside the state, since that itself gets replaced."""
    target = Path(state).resolve()
    path = target.parent.resolve(strict=True) / f".{target.name}.lock"  # filelock would make a mistyped folder
    try:
        held = optional_module("filelock", "files").FileLock(path, mode=0o666).acquire()
    except PermissionError as error:
        if path.exists():
            error.add_note("That lock is another user's. Delete it while no run is under way.")
        raise
    with held:
        yield


def monitor(arguments: Namespace) -> None:
    """Give a monitor a log of predictions, or a file of new labelled rows. Exits with 3 if its alarm is raised."""
    for flag in ("wait", "time_format"):
        if getattr(arguments, flag) is not None and arguments.time is None:
            raise ValueError(f"{as_flag(flag)} is for a log, so it needs --time")
    result = load_calibration(arguments.calibration)
    with locked(arguments.state):  # round the reading too, so that no run has an older log than the last
        is_new = not os.path.exists(arguments.state)
        watcher = _started(arguments, result) if is_new else _carried_on(arguments, result)
        before, was_raised = (watcher.n, provenance(watcher)), watcher.alarm
        try:
            columns, facts, in_words = (_add_file if arguments.time is None else _add_log)(arguments, result, watcher)
        except (ValueError, OSError, crcx.CalibrationWarning) as error:
            if watcher.alarm:
                error.add_note(f"The alarm of {arguments.state} is still raised." if was_raised else NEW_ALARM)
            raise
        if metadata := given_metadata(arguments):
            remember(watcher, metadata=watcher.metadata | metadata)
        draw(arguments.plot, "monitor", watcher)
        if is_new or (watcher.n, provenance(watcher)) != before:
            watcher.save(arguments.state)
    arguments.status = ALARM if watcher.alarm else 0
    print_facts(arguments, watcher, FACTS, columns, alarm_date(watcher) | facts, in_words)


def alarm_date(watcher: crcx.Monitor) -> Record:
    return {name: provenance(watcher).get(name) for name in ("alarm_time", "alarm_file")}


def _started(arguments: Namespace, result: Any) -> crcx.Monitor:
    options = {name: value for name in ("limit", "delta") if (value := getattr(arguments, name)) is not None}
    return result.monitor(**options)


def _carried_on(arguments: Namespace, result: Any) -> crcx.Monitor:
    watcher, state = load(arguments.state), arguments.state
    if not isinstance(watcher, crcx.Monitor):
        raise ValueError(f"{state} is not the state of a monitor. Name a new file, and it will be made.")
    if not watches(watcher, result):
        raise ValueError(f"{state} watches another calibration. A new calibration needs a new --state.")
    try:
        position = member(Added(POSITION), provenance(watcher), "log")
        for entry in member(Added(list, []), provenance(watcher), "files"):
            typed(FILE, entry, "files")
        member(Added(str), provenance(watcher), "runs")
        seed = position.seed if position else member(Added(int), provenance(watcher), "seed")
    except ValueError as error:
        raise ValueError(f"cannot load {state}: the field files or log is damaged: {error}") from None
    if position and arguments.time is None:
        raise ValueError(f"{state} follows a log, whose rows would count again. Pass --time, or use a new --state.")
    if not position and arguments.time is not None and watcher.n:
        raise ValueError(f"{state} has counted rows without --time, which would count again. Use a new --state.")
    settings = settings_of(watcher) | {"seed": {seed} - {None}}
    for name, own in settings.items():
        if getattr(arguments, name) is not None and own and own != {getattr(arguments, name)}:
            raise ValueError(f"{state} was started with another --{name}. To change it, use a new --state.")
    return watcher


def _data(result: Any, inputs: Inputs) -> list[Any]:
    """The scores, the labels, `by` or `ratios`, and the clusters. The last two may be None."""
    given = next(iter(extras(result, inputs)), None)
    return [inputs["scores"], inputs["label"], given, inputs["clusters"]]


def _update(watcher: crcx.Monitor, result: Any, data: list[Any]) -> int | None:
    """Returns the sample at which the alarm was raised, if it is among these."""
    scores, labels, given, clusters = data
    raised = take(watcher, scores, labels, given, None, clusters)
    warn_of_fallbacks(result, scores, given)
    return raised


def _add_log(arguments: Namespace, result: Any, watcher: crcx.Monitor) -> Printed:
    before = member(Added(POSITION), provenance(watcher), "log") or Position(seed_or_fresh(arguments.seed))
    remember(watcher, log=POSITION.write(before))
    try:
        log = Log(inputs_for(arguments, result, ["scores", "label"]), arguments)
        rows, after = log.advance(before)
    except (NoRows, Changed) as change:
        if before.rows:
            raise ValueError(
                f"{arguments.file} no longer matches the {before.rows:,} rows that were counted, up to {before.time}: "
                f"{change}. It must be the whole log. To start again, delete {arguments.state} or name a new --state, "
                "and all of the log is counted afresh. If a period may still grow when it looks whole, pass --wait."
            ) from None
        facts = {"new_rows": 0, "waiting": 0, "empty_labels": 0} | dict.fromkeys(UNKNOWN_IN_AN_EMPTY_LOG)
        return {}, facts, Report("Log", [("Counted", "Nothing new: it has no rows.")])
    if after != before:
        with _samples(result, log, rows, before.rows) as (firsts, data):
            raised = _update(watcher, result, data)
        remember(watcher, log=POSITION.write(after))
        if raised is not None:
            remember(watcher, alarm_time=log.time_of(firsts[raised]))
    return log.inputs.columns, *log.summary(before, after, _look_ahead(watcher, result, log, rows))


@contextmanager
def _samples(result: Any, log: Log, rows: Array, start: int) -> Iterator[tuple[Array, list[Any]]]:
    """Those of rows[start:]: the first row of each, and their data. Some checks need the rows before them too."""
    part = log.inputs.some(rows)
    firsts = part.first_rows()
    done = int(np.count_nonzero(firsts < start))
    with part.naming_rows():
        data = [None if column is None else column[done:] for column in _data(result, part)]
        with renumbered(done):
            yield rows[firsts[done:]], data


def _look_ahead(watcher: crcx.Monitor, result: Any, log: Log, counted: Array) -> float | None:
    """Returns the evidence, if any labelled row waits for an empty label."""
    labelled, empty = log.ahead(len(counted))
    if not len(labelled):
        return None
    with _samples(result, log, np.append(counted, labelled), len(counted)) as (firsts, data):
        known = labelled_samples(watcher, log.times[firsts], *data)
    part = log.inputs.some(empty)
    with part.naming_rows():
        by = in_saved_groups(result, part) if isinstance(result, crcx.PerGroup) else None
        times = log.times[empty[part.first_rows()]]
        unknown = empty_samples(watcher, result, times, lambda: part["scores"], by, part["clusters"])
    evidence, time = look_ahead(watcher, known, unknown)
    if time is not None:
        remember(watcher, alarm_time=log.time_of(int(np.argmax(log.times == time))))
    return evidence


def _add_file(arguments: Namespace, result: Any, watcher: crcx.Monitor) -> Printed:
    inputs, before = inputs_for(arguments, result, ["scores", "label"]), watcher.n
    seed = seed_or_fresh(provenance(watcher).get("seed", arguments.seed))
    hashes = row_hashes(inputs, np.zeros(inputs.count()))
    record = remembered(arguments.file, inputs.table, hashes, provenance(watcher))
    part = inputs.some(np.lexsort(shuffle_keys(inputs, hashes, seed + before)))  # an export may be sorted by score
    with part.naming_rows():
        raised = _update(watcher, result, _data(result, part))
    remember(watcher, seed=seed, **record if watcher.n > before else {})
    if raised is not None:
        remember(watcher, alarm_file=record["files"][-1]["name"])
    return inputs.columns, {}, None
