"""The command `verify`, which repeats the call that a saved file describes."""

import json
import math
import reprlib
from argparse import Namespace
from collections.abc import Iterator
from typing import Any, NamedTuple

import crcx
from crcx._cli.choosing import chosen
from crcx._cli.inputs import Inputs, Scenes, group_text, in_saved_groups, reading_of
from crcx._cli.reading import sha256_of
from crcx._cli.record import READING, load, saved_columns
from crcx._input.checks import warn
from crcx._results.results import Result
from crcx._results.saving import Record, Saved, own_fields, plain, provenance

DIFFERENT = 4  # the exit status
MOST_SHOWN = 20
PER_ROW = ("by", "ratios", "clusters", "weights")
NOT_COMPARED = ("sets", "inputs", "shape", "by_columns", "scope", "declared_M")  # words, and the form of the input
REASONS = ("idle", "refusal")  # whose words may change between releases
THRESHOLDS = ("lambda_hat", "lower", "upper", "points")
ROUNDING = 1e-12  # of a statistic, whose last bits may differ between releases and machines


class Difference(NamedTuple):
    field: str
    saved: Any
    found: Any

    def __str__(self) -> str:
        return f"{self.field}: saved {reprlib.repr(self.saved)}, but the data give {reprlib.repr(self.found)}"


def _differences(saved: Any, found: Any, field: str = "", name: str = "") -> Iterator[Difference]:
    """Only in what was saved, since a later release may add fields."""
    if name == "members":
        saved, found = ({str(group_text(own.pop("key"))): own for own in members} for members in (saved, found))
        for key in {**saved, **found}:
            if key in saved and key in found:
                yield from _differences(saved[key], found[key], f"{field}[{key}]")
            else:
                yield Difference(f"{field}[{key}]", *("present" if key in own else "absent" for own in (saved, found)))
    elif isinstance(saved, dict) and isinstance(found, dict):
        for key in (key for key in saved if key not in NOT_COMPARED):
            yield from _differences(saved[key], found.get(key), f"{field}.{key}".lstrip("."), key)
    elif isinstance(saved, list) and isinstance(found, list) and (len(saved) == len(found) or name == "counts"):
        for place, pair in enumerate(zip(saved, found, strict=False)):
            yield from _differences(*pair, f"{field}[{place}]", name)
    elif not _is_same(saved, found, name):
        yield Difference(field, saved, found)


def _is_same(saved: Any, found: Any, name: str) -> bool:
    if name in REASONS:
        return bool(saved) == bool(found)
    if isinstance(saved, float) and isinstance(found, float) and name not in THRESHOLDS:
        return math.isclose(saved, found, rel_tol=ROUNDING)
    return saved == found


def _calibrated_again(arguments: Namespace, result: Result[Any]) -> Saved:
    (scorer, _), call, columns = reading_of(result), result._call(), saved_columns(result)
    if scorer.reads == "own":
        raise ValueError(f"{arguments.calibration} came from StepLosses, which no file of scores can repeat")
    needed = [flag for flag in PER_ROW if flag in call.columns or columns.get(flag)]
    if unfit := [flag for flag in PER_ROW if flag not in needed and getattr(arguments, flag)]:
        raise ValueError(f"--{unfit[0]} does not apply to this calibration")
    if scorer.reads == "boxes":
        inputs: Inputs | Scenes = Scenes(arguments, needed)
    else:
        inputs = Inputs(arguments, scorer, ["scores", "label", *needed], columns)
    per_row = {flag: in_saved_groups(result, inputs) if flag == "by" else inputs[flag] for flag in needed}
    with inputs.naming_rows():
        return getattr(crcx, call.name)(inputs["scores"], inputs["label"], **per_row, **call.options)


def _chosen_again(arguments: Namespace, choice: crcx.Choice) -> crcx.Choice:
    columns, trial = saved_columns(choice), choice._trial
    if not columns.keys() >= {"sample", "configuration"}:
        raise ValueError(f"{arguments.calibration} was not saved by crcx choose, so it names no columns")
    partial = [risk.name for risk in trial.risks if risk.counts is not None]
    inequalities = {None if risk.could_be_binomial else risk.inequality for risk in trial.risks}
    flags = {
        **{flag: columns.get(flag) for flag in ("sample", "configuration", "clusters")},
        **{name: getattr(trial, name) for name in ("delta", "method", "seed")},
        "risk": [(risk.name, risk.alpha) for risk in trial.risks],
        "counted": list(zip(partial, columns.get("counted", ()), strict=False)),
        "cost": next(iter(columns.get("cost", ())), None),
        "inequality": inequalities.pop() if len(inequalities) == 1 else None,
    }
    return chosen(Namespace(**vars(arguments) | flags))[0]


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
    try:
        found = _calibrated_again(arguments, saved) if isinstance(saved, Result) else _chosen_again(arguments, saved)
        differences = list(_differences(own_fields(saved), own_fields(found)))
        lines = list(map(str, differences))
    except crcx.InfeasibleError as error:
        differences, lines = [Difference("feasible", True, False)], [f"The data give no result: {error}"]
    same_bytes = None
    if recorded and all(own["sha256"] for own in recorded.values()):
        same_bytes = all(sha256_of(path) == recorded[flag]["sha256"] for flag, path in paths.items())
    if same_bytes is False and not differences:
        warn("The result is the same, but the data are not the bytes that were recorded.")
    arguments.status = DIFFERENT if differences else 0
    if arguments.json:
        print(json.dumps(plain({"same": not differences, "same_bytes": same_bytes, "differences": differences})))
    else:
        _print_verdict(arguments, lines, same_bytes)


def _print_verdict(arguments: Namespace, lines: list[str], same_bytes: bool | None) -> None:
    verdict = "DIFFERENT: {} does not give" if lines else "The same: {} gives"
    print(verdict.format(arguments.file), f"the result in {arguments.calibration}.")
    for line in lines[:MOST_SHOWN]:
        print(f"  {line}")
    if len(lines) > MOST_SHOWN:
        print(f"  There are {len(lines) - MOST_SHOWN:,} more, which --json lists.")
    if same_bytes is None:
        print("No SHA-256 of the data was recorded.")
    elif same_bytes:
        print("The data have the SHA-256 that was recorded.")
    else:
        print("The data do not have the SHA-256 that was recorded: they were changed, or saved again.")
