"""The command `verify`, which repeats the call that a saved file describes."""

import json
import math
import reprlib
from argparse import Namespace
from collections.abc import Iterator
from typing import Any, NamedTuple

import crcx
from crcx._cli.choosing import chosen
from crcx._cli.inputs import Inputs, Scenes, group_text, in_saved_groups
from crcx._cli.record import READING, data_files, load, saved_columns
from crcx._guarantees.expected import Drift
from crcx._guarantees.fit import NAMED_STARTS
from crcx._guarantees.learn_then_test import Walked
from crcx._input.checks import warn
from crcx._results.results import Result
from crcx._results.saving import Record, plain

DIFFERENT = 4  # the exit status
MOST_SHOWN = 20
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


def _first(result: Any) -> Any:
    while isinstance(result, (crcx.PerGroup, crcx.PerClass)):
        result = result._first
    return result


def _inputs(arguments: Namespace, result: Result[Any]) -> Inputs | Scenes:
    scorer, first, columns = result._scorer, _first(result), saved_columns(result)
    if scorer.reads == "own":
        raise ValueError(f"{arguments.calibration} came from StepLosses, which no file of scores can repeat")
    needed = [result._argument] if result._argument else []
    if scorer.reads == "boxes":
        return Scenes(arguments, needed)
    if columns.get("clusters") or first._subject().clustered:
        needed.append("clusters")
    if columns.get("weights") or (isinstance(first, crcx.Calibration) and isinstance(first._fit.guarantee, Drift)):
        needed.append("weights")
    for flag in ("by", "ratios", "clusters", "weights"):
        if flag not in needed and getattr(arguments, flag):
            raise ValueError(f"--{flag} does not apply to this calibration")
    return Inputs(arguments, scorer, ["scores", "label", *needed], columns)


def _levels(result: Any) -> Any:
    """As the call took alpha: for each class where there are classes, and else for each group."""
    if isinstance(result, crcx.PerGroup) and isinstance(result._first, crcx.PerClass):
        result = result._first
    if not isinstance(result, (crcx.PerGroup, crcx.PerClass)):
        return result.alpha
    levels = {key: own.alpha for key, own in result.items()}
    return levels if len(set(levels.values())) > 1 else result._first.alpha


def _calibrated_again(result: Any, inputs: Inputs | Scenes) -> Any:
    first, data = _first(result), (inputs["scores"], inputs["label"])
    if isinstance(result, crcx.Shifted):
        curve = result._fit.jumps is not None
        return crcx.calibrate_shifted(*data, inputs["ratios"], loss=result.loss, alpha=result.alpha, curve=curve)
    grouped = isinstance(result, crcx.PerGroup)
    options: Record = {"clusters": inputs["clusters"], "delta": first.delta}
    options["by"] = in_saved_groups(result, inputs) if grouped else None
    if isinstance(first, crcx.Binary):
        cuts = first._cuts
        options |= {side.name: side.level for side in cuts.sides}
        options |= {"positive": cuts.coding.positive, "ignore": cuts.coding.ignore, "starts": cuts.starts or None}
        return crcx.calibrate_binary(*data, **options)
    options |= {"loss": result.loss, "alpha": _levels(result), "inequality": first.inequality, "seed": first.seed}
    if isinstance(walk := first._fit.guarantee, Walked):
        named = [name for name, kind in NAMED_STARTS.items() if type(walk) is kind]
        starts = named[0] if named else walk.starts if walk.seed is None else None
        return crcx.learn_then_test(*data, starts=starts, **options)
    per_class = isinstance(result._first if grouped else result, crcx.PerClass)
    call = crcx.calibrate_per_class if per_class else crcx.calibrate
    return call(*data, weights=inputs["weights"], curve=first._fit.jumps is not None, **options)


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


def _fill_in(arguments: Namespace, saved: Any) -> None:
    """How the file was read. A second file is never looked for, since only its name is known."""
    for name in READING:
        if getattr(arguments, name) is None:
            setattr(arguments, name, saved._provenance.get("reading", {}).get(name))
    for flag, own in saved._provenance.get("data_files", {}).items():
        if not getattr(arguments, flag, None):
            raise ValueError(f"this was calibrated with --{flag} {own['name']}. Name that file here too.")


def verify(arguments: Namespace) -> None:
    """Calibrate or choose again as a saved file says. Exits with 4 if the result is not the same."""
    saved = load(arguments.calibration)
    if not isinstance(saved, (Result, crcx.Choice)):
        raise ValueError(f"{arguments.calibration} holds a monitor or an online threshold, which no one file repeats")
    _fill_in(arguments, saved)
    paths = {"file": arguments.file}
    try:
        if isinstance(saved, crcx.Choice):
            found = _chosen_again(arguments, saved)
        else:
            inputs = _inputs(arguments, saved)
            paths = inputs.paths
            with inputs.naming_rows():
                found = _calibrated_again(saved, inputs)
        differences = list(_differences(plain(saved._file_record()), plain(found._file_record())))
        lines = list(map(str, differences))
    except crcx.InfeasibleError as error:
        differences, lines = [Difference("feasible", True, False)], [f"The data give no result: {error}"]
    recorded = {flag: own["sha256"] for flag, own in saved._provenance.get("data_files", {}).items()}
    known = bool(recorded) and all(recorded.values())
    same_bytes = recorded == {flag: own["sha256"] for flag, own in data_files(paths).items()} if known else None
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
