"""The command `monitor`, whose state lives in a file between runs."""

import hashlib
import os
import pickle
import warnings
from argparse import Namespace
from typing import Any

import crcx
from crcx._cli.inputs import Inputs, extras, inputs_for, warn_of_fallbacks
from crcx._cli.log import POSITION, Changed, Log, Position
from crcx._cli.record import given_metadata, load, load_calibration
from crcx._cli.table import NoRows, Table
from crcx._cli.writing import check_outputs, draw, print_facts
from crcx._input.checks import renumbered, seed_or_fresh
from crcx._results.monitor import settings_of, watches
from crcx._results.report import Report
from crcx._results.saving import Added, Form, Record, member, provenance, remember, typed
from crcx._support import locked

ALARM = 3  # the exit status
NEW_ALARM = "These rows would raise the alarm."
FACTS = "alarm alarm_at evidence limit n risk"
TELLING_BYTES = 256  # two files that start with fewer of the same bytes may do so by chance
BLOCK = 1 << 20
FILE = Form(dict, name=str, bytes=int, sha256=str)

Outcome = tuple[dict[str, list[str]], Record, Report | None]  # the columns, and what else is printed


def monitor(arguments: Namespace) -> None:
    """Give a monitor a log of predictions, or a file of new labelled rows. Exits with 3 if its alarm is raised."""
    check_outputs(arguments)
    for flag in ("wait", "seed"):
        if getattr(arguments, flag) is not None and arguments.time is None:
            raise ValueError(f"--{flag} is for a log, so it needs --time")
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
        if arguments.plot:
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
    except ValueError as error:
        raise ValueError(f"cannot load {state}: the field files or log is damaged: {error}") from None
    if position and arguments.time is None:
        raise ValueError(f"{state} follows a log, whose rows would count again. Pass --time, or use a new --state.")
    if not position and arguments.time is not None and watcher.n:
        raise ValueError(f"{state} has counted rows without --time, which would count again. Use a new --state.")
    settings = settings_of(watcher) | {"seed": {position.seed} if position else set()}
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
    raised = watcher._update(scores, labels, given, None, clusters)
    warn_of_fallbacks(result, scores, given)
    return raised


def _add_log(arguments: Namespace, result: Any, watcher: crcx.Monitor) -> Outcome:
    before = member(Added(POSITION), provenance(watcher), "log") or Position(seed_or_fresh(arguments.seed))
    remember(watcher, log=POSITION.write(before))
    try:
        inputs = inputs_for(arguments, result, ["scores", "label"])
    except NoRows:
        if before.rows:
            whole = f"It should be the whole log, of which {before.rows:,} rows have counted."
            warnings.warn(f"{arguments.file} has no rows. {whole}", stacklevel=1)
        facts = {"new_rows": 0, "last_time": before.time or None, "waiting": 0, "held_up_by": None}
        return {}, facts, Report("Log", [("Counted", "Nothing new: it has no rows.")])
    log = Log(inputs, result, arguments.wait, arguments.file)
    try:
        rows, after = log.advance(before)
    except Changed as change:
        raise ValueError(
            f"{arguments.file} no longer matches the {before.rows:,} rows that were counted, up to {before.time}: "
            f"{change}. It must be the whole log. To start again, delete {arguments.state} or name a new --state, and "
            "all of the log is counted afresh. If a period may still grow when it looks whole, pass --wait."
        ) from None
    if after != before:
        part = inputs.some(rows)
        firsts = part.first_rows()  # of each sample
        done = int((firsts < before.rows).sum())
        with part.naming_rows():
            data = [None if column is None else column[done:] for column in _data(result, part)]
            with renumbered(done):
                raised = _update(watcher, result, data)
        remember(watcher, log=POSITION.write(after))
        if raised is not None:
            remember(watcher, alarm_time=log.time_of(rows[firsts[done + raised]]))
    return inputs.columns, *log.summary(before, after)


def _add_file(arguments: Namespace, result: Any, watcher: crcx.Monitor) -> Outcome:
    inputs = inputs_for(arguments, result, ["scores", "label"])
    data, given, before = _data(result, inputs), provenance(watcher).get("files", []), watcher.n
    entry = _new_entry(arguments.file, getattr(inputs, "table", None), data, given)
    with inputs.naming_rows():
        raised = _update(watcher, result, data)
    remember(watcher, files=[*given, entry] if watcher.n > before else given)
    if raised is not None:
        remember(watcher, alarm_file=entry["name"])
    return inputs.columns, {}, None


def _digests(path: str, sizes: set[int]) -> dict[int, str]:
    """Of the file's first so many bytes, in one pass."""
    found = {}
    running = hashlib.sha256()
    with open(path, "rb") as file:
        for size in sorted(sizes):
            while block := file.read(min(BLOCK, size - file.tell())):
                running.update(block)
            found[size] = running.hexdigest()
    return found


def _new_entry(path: str, table: Table | None, data: list[Any], given: list[Record]) -> Record:
    """What the state keeps of a file. Rows that came twice would count as new evidence.

    What is known by its values has 0 bytes: a sheet, and a pipe, which has been read already.
    """
    name, size, digests = os.path.basename(path), 0, {}
    if os.path.isfile(path):
        size = os.path.getsize(path)
        digests = _digests(path, {size, *(own["bytes"] for own in given if TELLING_BYTES <= own["bytes"] < size)})
    else:
        values = tuple(column for column in data[:3] if column is not None)
        digests[0] = hashlib.sha256(pickle.dumps(values, 4)).hexdigest()
    if table is not None and table.sheet is not None:
        name, size = f"{name}, sheet {table.sheet}", 0
        digests[0] = hashlib.sha256(ascii(table.cells.astype(str).to_numpy().tolist()).encode()).hexdigest()
    for entry in given:
        if digests.get(entry["bytes"]) == entry["sha256"]:
            relation = "starts with all the rows of" if 0 < entry["bytes"] < size else "is the same as"
            raise ValueError(
                f"{path} {relation} a file that was given already, as {entry['name']}. Give each row once, or give the "
                "whole log with --time."
            )
    return {"name": name, "bytes": size, "sha256": digests[size]}
