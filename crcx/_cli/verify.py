"""The command `verify`, which repeats the call that a saved file describes."""

import ast
import json
import re
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np

import crcx
from crcx._cli.cells import as_label
from crcx._cli.choosing import RunTable, chosen, runs_of
from crcx._cli.differences import Difference, compared
from crcx._cli.opening import in_saved_groups, read_inputs, reading_of
from crcx._cli.reading import sha256_of
from crcx._cli.record import READING, levels_of, load, saved_columns
from crcx._cli.releases import first_fit, former_rule
from crcx._guarantees.expected import Drift
from crcx._guarantees.fit import NAMED_STARTS
from crcx._guarantees.learn_then_test import Ranked, Walked
from crcx._input.arrays import Array
from crcx._input.checks import warn
from crcx._input.keys import encode
from crcx._input.labels import listed
from crcx._methods.choose import failure_of
from crcx._results.results import Result, all_fits, leaves
from crcx._results.saving import Record, Saved, own_fields, plain, provenance, read_file

DIFFERENT = 4  # the exit status
MOST_SHOWN = 20
PER_ROW = ("by", "ratios", "clusters", "weights")
SCOPE = re.compile(r"(?:class (.+?)(?: of |$))?(?:group (.+))?")
WRITTEN_AS = {"float32": np.float32, "float16": np.float16, "bfloat16": np.float32}  # which NumPy lacks


def _by_value(name: Any) -> tuple[tuple[bool, Any], ...]:
    """A key that sorts 9 before 10."""
    return tuple((isinstance(label, str), label) for label in map(as_label, listed(name)))


def _numbered(clusters: Any) -> Array:
    names, codes = encode(clusters, "clusters", len(clusters))
    return np.argsort(sorted(range(len(names)), key=lambda place: _by_value(names[place])))[codes]


def _scope(record: Record) -> tuple[Any, Any]:
    """The class and the group of a member that was saved alone, or None for each."""
    scope = first_fit(record).get("scope", "")
    if (name := scope["name"] if isinstance(scope, dict) else scope).startswith("band "):
        raise ValueError("a band that was saved alone does not say what the others are. Verify the whole result.")
    if found := SCOPE.fullmatch(name):
        with suppress(ValueError, SyntaxError):
            return ast.literal_eval(found[1] or "None"), ast.literal_eval(found[2] or "None")
    return None, None


def _options(result: Any, first: Record) -> tuple[str, Record]:
    """The call that gives it, less its arguments with a value for each row. `first` is the record of its first leaf."""
    leaf: Any = next(leaves(result))[1]
    if isinstance(leaf, crcx.Binary):
        options = {"delta": leaf.delta, "positive": leaf.positive, "ignore": reading_of(leaf)[0].coding.ignore}  # type: ignore[union-attr]
        levels = {side["name"]: side["level"] for side in first["sides"]}
        return "calibrate_binary", options | levels | {"starts": first.get("starts")}
    if isinstance(leaf, crcx.Shifted):
        return "calibrate_shifted", {"loss": leaf.loss, "alpha": leaf.alpha}
    guarantees = [fit.guarantee for _, fit in all_fits(result)]
    inner = next(iter(result.values())) if isinstance(result, crcx.PerGroup) else result
    options = {name: getattr(leaf, name) for name in ("loss", "delta", "inequality", "seed")}
    options["alpha"] = levels_of(inner if isinstance(inner, crcx.PerClass) else result)
    if len({getattr(own, "inequality", None) for own in guarantees}) > 1:  # chosen by their sizes
        options["inequality"] = None
    if isinstance(walk := guarantees[0], Walked):
        given = walk.starts if walk.seed is None and not isinstance(walk, Ranked) else None
        starts = next((name for name, kind in NAMED_STARTS.items() if type(walk) is kind), given)
        return "learn_then_test", options | {"starts": starts}
    options["curve"] = first["jumps"] is not None
    if not isinstance(inner, crcx.PerClass):
        return "calibrate", options
    return "calibrate_per_class", options | ({"bands": list(inner)} if isinstance(next(iter(inner)), tuple) else {})


def _calibrations(arguments: Namespace, result: Any, is_recorded: Callable[[], Any]) -> Iterator[Saved]:
    """What the data give. A table does not show whether Python had its clusters as numbers, so both are tried."""
    (engine, flags), columns, record = reading_of(result), saved_columns(result), own_fields(result)
    from_python, first = "columns" not in provenance(result), first_fit(record)
    label, group = _scope(record) if from_python else (None, None)
    used = {
        "by": group is not None,
        "clusters": first["seen"]["clusters"] if "sides" in first else first["data"]["clustered"],
        "weights": first.get("guarantee", {}).get("name") == Drift.name,
    }
    needed = [flag for flag in PER_ROW if flag in flags or used.get(flag) or columns.get(flag)]
    if unfit := [flag for flag in PER_ROW if flag not in needed and getattr(arguments, flag)]:
        raise ValueError(f"--{unfit[0]} does not apply to this calibration")
    inputs = read_inputs(arguments, engine, ["scores", "label", *needed], columns)
    if (dtype := WRITTEN_AS.get(first.get("inputs", first).get("dtype"))) and not is_recorded():
        inputs.convert_scores(dtype)
    groups = result if group is None else [group]
    name, options = _options(result, first)
    options |= {flag: in_saved_groups(groups, inputs) if flag == "by" else inputs[flag] for flag in needed}
    if (declared := record.get("declared_M")) is not None:
        options["curve"] = True  # which shows the ties
    calibrate: Any = former_rule(record)[0] or getattr(crcx, name if label is None else "calibrate_per_class")
    others = [{"clusters": _numbered(options["clusters"])}] if from_python and "clusters" in needed else []
    for other in [{}, *others]:
        with inputs.naming_rows():
            found = calibrate(inputs["scores"], inputs["label"], **options | other)
        for key in (key for key in (group, label) if key is not None):
            found = found.get(key, found)
        if declared is not None:
            with suppress(ValueError):  # then the data refute it, and the records differ
                found = found.assuming(M=declared)
        yield found


def _choices(arguments: Namespace, choice: crcx.Choice) -> Iterator[Saved]:
    """The file has the order of the configurations, but not of the samples. Most tables have those in order."""
    columns, record = saved_columns(choice), own_fields(choice)
    if not columns.keys() >= {"sample", "configuration"}:
        raise ValueError(f"{arguments.calibration} was not saved by crcx choose, so it names no columns")
    names = {failure_of(name): name for name in columns.get("success", ())}
    risks = record["risks"]
    counted = [names.get(risk["name"], risk["name"]) for risk in risks if risk["counts"] is not None]
    inequalities = {None if risk["could_be_binomial"] else risk["inequality"] for risk in risks}
    flags = {
        **{flag: columns.get(flag) for flag in ("sample", "configuration", "clusters", "cost")},
        **{name: record[name] for name in ("delta", "method", "seed")},
        "risk": [(risk["name"], risk["alpha"]) for risk in risks if risk["name"] not in names],
        "success": [(names[risk["name"]], risk["alpha"]) for risk in risks if risk["name"] in names],
        "counted": list(zip(counted, columns.get("counted", ()), strict=False)),
        "inequality": inequalities.pop() if len(inequalities) == 1 else None,
    }
    arguments = Namespace(**vars(arguments) | flags)
    table = runs_of(arguments)
    places = {
        tuple(name) if isinstance(name, list) else name: place for place, name in enumerate(record["configurations"])
    }
    for samples in ({}, {"sample": _by_value}):
        yield chosen(
            arguments, RunTable(table, {"configuration": lambda name: places.get(name, len(places)), **samples})
        )[0]


def _paths(arguments: Namespace, recorded: Record) -> dict[str, str]:
    """By the flags of the files that were recorded. One is never looked for, since only its name is known."""
    paths = {}
    for flag, own in recorded.items():
        if not (given := getattr(arguments, flag, None)):
            raise ValueError(f"this was calibrated with --{flag} {own['name']}. Name that file here too.")
        paths[flag] = given if isinstance(given, str) else given[0]
    return paths


def verify(arguments: Namespace) -> None:
    """Calibrate or choose again as a saved file says. Exits with 4 if the result is not the same."""
    saved = load(arguments.calibration)
    if not isinstance(saved, (Result, crcx.Choice)):
        raise ValueError(f"{arguments.calibration} holds a monitor or an online threshold, which no one file repeats")
    recorded = provenance(saved).get("data_files", {})
    paths = _paths(arguments, recorded)
    for name in READING:
        if getattr(arguments, name) is None:
            setattr(arguments, name, provenance(saved).get("reading", {}).get(name))

    @cache  # after the data are read, since they may come down a pipe
    def has_same_bytes() -> bool | None:
        if not recorded or not all(own["sha256"] for own in recorded.values()):
            return None
        return all(sha256_of(path) == recorded[flag]["sha256"] for flag, path in paths.items())

    sets = read_file(arguments.calibration, lambda record: record.get("sets"))  # which loading words afresh
    outcomes = []
    try:
        for found in (
            _calibrations(arguments, saved, has_same_bytes) if isinstance(saved, Result) else _choices(arguments, saved)
        ):
            outcomes.append(compared(saved, sets, found, bool(has_same_bytes())))
            if not outcomes[-1].differences:
                break
        differences, notes = min(outcomes, key=lambda own: len(own.differences))
        lines = list(map(str, differences))
    except crcx.InfeasibleError as error:
        differences, notes, lines = [Difference("feasible", True, False)], [], [f"The data give no result: {error}"]
    same_bytes = has_same_bytes()
    if same_bytes is False and not differences:
        warn("The result is the same, but the data are not the bytes that were recorded.")
    arguments.status = DIFFERENT if differences else 0
    if arguments.json:
        facts = {"same": not differences, "same_bytes": same_bytes, "differences": differences}
        print(json.dumps(plain(facts | ({"notes": notes} if notes else {}))))
    else:
        _print_verdict(arguments, lines, notes, same_bytes)


def _print_verdict(arguments: Namespace, lines: list[str], notes: list[str], same_bytes: bool | None) -> None:
    verdict = "DIFFERENT: {} does not give" if lines else "The same: {} gives"
    print(verdict.format(arguments.file), f"the result in {arguments.calibration}.")
    for line in lines[:MOST_SHOWN]:
        print(f"  {line}")
    if len(lines) > MOST_SHOWN:
        print(f"  There are {len(lines) - MOST_SHOWN:,} more, which --json lists.")
    for note in notes:
        print(note)
    if same_bytes is None:
        print("No SHA-256 of the data was recorded.")
    elif same_bytes:
        print("The data have the SHA-256 that was recorded.")
    else:
        print("The data do not have the SHA-256 that was recorded: they were changed, or saved again.")
