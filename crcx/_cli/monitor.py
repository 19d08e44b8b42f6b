"""The command `monitor`, whose state lives in a file between runs."""

import hashlib
import json
import os
import pickle
from argparse import Namespace
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import crcx
from crcx._cli.inputs import extras, inputs_for, load_calibration, save
from crcx._cli.writing import check_outputs, draw, print_facts

ALARM = 3  # the exit status
FACTS = "alarm alarm_at evidence limit n risk"
TELLING_BYTES = 256  # two files that start with fewer of the same bytes may do so by chance
BLOCK = 1 << 20


def monitor(arguments: Namespace) -> None:
    """Add a file of new labelled rows to a monitor. Exits with 3 if its alarm is raised."""
    check_outputs(arguments)
    result = load_calibration(arguments.calibration)
    watcher, given = _carried_on(arguments) if os.path.exists(arguments.state) else _started(arguments, result)
    inputs = inputs_for(arguments, result, ["scores", "label"])
    data = inputs["scores"], inputs["label"], *extras(result, inputs)
    before = watcher.n
    entry = _new_entry(arguments, data, given)
    with inputs.naming_rows():
        watcher.update(*data, clusters=inputs["clusters"])
    if arguments.plot:
        draw(arguments.plot, "monitor", watcher)
    save(watcher, arguments.state, files=[*given, entry] if watcher.n > before else given)
    arguments.status = ALARM if watcher.alarm else 0
    print_facts(arguments, watcher, FACTS, inputs.columns)


def _started(arguments: Namespace, result: Any) -> tuple[Any, list[dict[str, Any]]]:
    options = {name: value for name in ("limit", "delta") if (value := getattr(arguments, name)) is not None}
    return result.monitor(**options), []


def _essentials(record: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in record.items() if name not in ("format", "columns", "sets")}


def _carried_on(arguments: Namespace) -> tuple[Any, list[dict[str, Any]]]:
    watcher = crcx.load(arguments.state)
    state = json.loads(Path(arguments.state).read_bytes())
    if state["kind"] != "monitor":
        raise ValueError(f"{arguments.state} is not the state of a monitor. Name a new file, and it will be made.")
    if _essentials(state["calibration"]) != _essentials(json.loads(Path(arguments.calibration).read_bytes())):
        raise ValueError(f"{arguments.state} watches another calibration. A new calibration needs a new --state.")
    limits = watcher.limit.values() if isinstance(watcher.limit, Mapping) else [watcher.limit]
    for name, own in (("limit", set(limits)), ("delta", {state["delta"]})):
        if getattr(arguments, name) is not None and own != {getattr(arguments, name)}:
            raise ValueError(f"{arguments.state} was started with another --{name}. To change it, use a new --state.")
    given = state.get("files", [])
    kinds = {"name": str, "bytes": int, "sha256": str}
    if not isinstance(given, list) or not all(
        isinstance(entry, dict) and {name: type(value) for name, value in entry.items()} == kinds for entry in given
    ):
        raise ValueError(f"cannot load {arguments.state}: the field files is damaged")
    return watcher, given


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


def _new_entry(arguments: Namespace, data: tuple[Any, ...], given: list[dict[str, Any]]) -> dict[str, Any]:
    """What the state keeps of a file. Rows that came twice would count as new evidence."""
    if os.path.isfile(arguments.file):
        size = os.path.getsize(arguments.file)
        starts = {entry["bytes"] for entry in given if TELLING_BYTES <= entry["bytes"] < size}
        digests = _digests(arguments.file, {size, *starts})
    else:  # a pipe has been read already, so it is known by its values
        size = 0
        digests = {0: hashlib.sha256(pickle.dumps(data, 4)).hexdigest()}
    for entry in given:
        if digests.get(entry["bytes"]) == entry["sha256"]:
            relation = "is the same as" if entry["bytes"] == size else "starts with all the rows of"
            raise ValueError(
                f"{arguments.file} {relation} a file that was given already, as {entry['name']}. Give each row once."
            )
    return {"name": os.path.basename(arguments.file), "bytes": size, "sha256": digests[size]}
