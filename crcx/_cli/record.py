"""What a saved file records of where it came from: the release, the data's files and columns, and metadata."""

import json
import os
from argparse import Namespace
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import crcx
from crcx._cli.columns import FLAGS
from crcx._cli.reading import sha256_of
from crcx._input.spec import InputSpec
from crcx._methods.online import ONLINE
from crcx._results.monitor import MONITOR
from crcx._results.report import Report
from crcx._results.results import Result
from crcx._results.saving import Added, Form, Record, Saved, Texts, member, provenance, read_file, remember, typed

READING = ("encoding", "decimal", "sheet")
DATA_FILE = Form(dict, name=str, sha256=str | None)


def given_metadata(arguments: Namespace) -> dict[str, str]:
    metadata: dict[str, str] = {}
    for key, value in arguments.metadata or ():
        if metadata.setdefault(key, value) != value:
            raise ValueError(f"--metadata gives {key!r} two values")
    return metadata


def _check_replaceable(path: str) -> None:
    """A slip of the hand in --output must not cost a file of labels, or a monitor's state."""
    if os.path.isfile(path) and os.path.getsize(path):
        with suppress(ValueError):
            if read_file(path, lambda record: record.get("kind")) not in (MONITOR, ONLINE):
                return
        raise ValueError(f"{path} is not a saved calibration or choice, so it was not replaced. Name another --output.")


def save(result: Saved, arguments: Namespace, columns: dict[str, list[str]], paths: dict[str, str]) -> None:
    _check_replaceable(arguments.output)
    # Without their folders, so that a call gives the same bytes wherever it runs.
    files = {flag: {"name": os.path.basename(path), "sha256": sha256_of(path)} for flag, path in paths.items()}
    remember(result, data_files=files, columns=columns)
    if reading := {name: value for name in READING if (value := getattr(arguments, name)) is not None}:
        remember(result, reading=reading)
    result.save(arguments.output, metadata=given_metadata(arguments) or None)


def load(path: str) -> Any:
    """With the command line's own fields checked."""
    saved = crcx.load(path)
    try:
        for name, kind in (("columns", Texts), ("data_files", DATA_FILE), ("reading", str)):
            for value in member(Added(dict, {}), provenance(saved), name).values():
                typed(kind, value, name)
    except ValueError:
        raise ValueError(f"cannot load {path}: the field {name} is damaged") from None
    if isinstance(saved, Result) and not saved_columns(saved).keys() <= set(FLAGS):
        raise ValueError(f"cannot load {path}: the field columns is damaged")
    return saved


def load_calibration(path: str) -> Any:
    result = load(path)
    if not isinstance(result, Result):
        raise ValueError(
            f"{path} holds a choice, a monitor or an online threshold, not a calibration. crcx show prints it."
        )
    return result


def levels_of(result: Any) -> Any:
    """One level, or a mapping where the members' differ."""
    if not isinstance(result, Mapping):
        return result.alpha
    levels = {key: levels_of(own) for key, own in result.items()}
    first = next(iter(levels.values()))
    return first if all(level == first for level in levels.values()) else levels


def form_of(result: Result[Any]) -> InputSpec:
    """Of the input that it was calibrated on."""
    return result._inputs


def saved_columns(saved: Saved) -> dict[str, list[str]]:
    columns = provenance(saved).get("columns", {})
    return {"sample": [], **columns} if isinstance(saved, Result) and form_of(saved).by_sample else columns


def record_of(saved: Saved) -> tuple[Record, Report]:
    """For --json, and for print."""
    version, files = provenance(saved).get("crcx_version"), provenance(saved).get("data_files", {})
    entries = [
        ("Made by", f"crcx {version or '0.2.0 or earlier'}"),
        *(("Data", f"{own['name']}, SHA-256 {own['sha256'] or 'unknown'}") for own in files.values()),
        ("Metadata", json.dumps(saved.metadata, ensure_ascii=False) if saved.metadata else ""),
    ]
    return {"crcx_version": version, "data_files": files, "metadata": saved.metadata}, Report("Record", entries)
