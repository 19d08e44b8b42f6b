"""What each command does."""

import inspect
import json
import math
import os
import warnings
from argparse import Namespace
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

import crcx
from crcx import losses
from crcx._cli import writing
from crcx._cli.columns import folded
from crcx._cli.problem import FLAGS, Inputs, make_loss
from crcx._cli.table import as_text
from crcx._support import optional_module, replacing

CALIBRATION = (
    "lambda_hat alpha delta inequality seed n feasible saturated empirical_risk M max_jump jump_bound risk_lower_bound"
)
EVALUATION = "risk standard_error mean_size n"
VALIDATION = "risk standard_error alpha delta risk_lower_bound seed risks sizes lambda_hats"
NOT_MONOTONE = (losses.SelectiveRisk, losses.FalseDiscoveryRate)


def calibrate(arguments: Namespace) -> None:
    """Find the threshold for a file of scores and labels, and print the report."""
    _check_targets(arguments)
    loss = make_loss(arguments)
    options = _promise(arguments, loss)
    walks = isinstance(loss, NOT_MONOTONE)
    for flag in ("by", "per_class", "weights") if walks else ("starts",):
        if getattr(arguments, flag):
            raise ValueError(f"--{flag.replace('_', '-')} cannot be used with {arguments.loss}")
    if arguments.per_class and arguments.by:
        raise ValueError("--per-class cannot be used with --by")
    inputs = Inputs(arguments, loss, ["scores", "label"], {})
    data, options["clusters"] = (inputs["scores"], inputs["label"]), inputs["clusters"]
    result: Any
    with inputs.naming_rows():
        if walks:
            result = crcx.learn_then_test(*data, starts=arguments.starts, **options)
        elif arguments.by:
            result = crcx.calibrate_per_group(*data, inputs["by"], weights=inputs["weights"], **options)
        else:
            call = crcx.calibrate_per_class if arguments.per_class else crcx.calibrate
            result = call(*data, weights=inputs["weights"], **options)
    if arguments.output:
        with replacing(arguments.output) as draft:
            result.save(draft)
            draft.write_text(json.dumps(json.loads(draft.read_bytes()) | {"columns": inputs.columns}, indent=1) + "\n")
    if arguments.plot and isinstance(result, Mapping):
        _draw(arguments.plot, "risk_by_group", result.evaluate(*data, *_extras(result, inputs)), alpha=arguments.alpha)  # type: ignore[attr-defined]
    elif arguments.plot:
        _draw(arguments.plot, "risk_curve", result)
    _print(arguments, result, CALIBRATION, inputs.columns)


def predict(arguments: Namespace) -> None:
    """Add each row's prediction set to a file of new scores."""
    _check_targets(arguments)
    suffix = Path(arguments.output or "-.csv").suffix.lower()
    if suffix not in writing.SUFFIXES:
        raise ValueError(f"--output must end in one of {', '.join(writing.SUFFIXES)}")
    result, inputs = _loaded(arguments, ["scores"], as_typed=True)
    with inputs.naming_rows():
        sets = result.predict(inputs["scores"], *_extras(result, inputs))
    if inputs.samples is not None:
        sets = inputs.samples.join(sets)
    if suffix == ".npy":
        if not isinstance(sets, np.ndarray):
            raise ValueError("the sets differ in length, which npy cannot hold. Write jsonl or parquet.")
        with replacing(arguments.output) as draft, draft.open("wb") as file:
            np.save(file, sets, allow_pickle=False)
    elif inputs.table is None and not (arguments.json and not arguments.output):
        raise ValueError(
            "the sets of a whole array need --output FILE.npy or --json. For an npy table, pass --scores '*'."
        )
    elif inputs.table and (arguments.output or not arguments.json):
        writing.write(inputs.table, _set_columns(sets, inputs), arguments.output)
    if arguments.json:
        where = {"output": arguments.output} if arguments.output else {"sets": sets}
        print(json.dumps(_strict({"rows": len(sets), "columns": inputs.columns, **where})))
    elif arguments.output:
        print(f"Wrote the sets of {len(sets):,} rows to {arguments.output}")


def evaluate(arguments: Namespace) -> None:
    """Measure a calibration's risk and set size on labelled rows."""
    _check_targets(arguments)
    result, inputs = _loaded(arguments, ["scores", "label"])
    by = {} if "by" in _extra_flags(result) else {"by": inputs["by"]}
    with inputs.naming_rows():
        found = result.evaluate(
            inputs["scores"], inputs["label"], *_extras(result, inputs), clusters=inputs["clusters"], **by
        )
    levels = {key: cal.alpha for key, cal in result.items()} if isinstance(result, Mapping) else {None: result.alpha}
    alpha = levels if len(set(levels.values())) > 1 else next(iter(levels.values()))
    if not arguments.json:
        print(f"Calibrated for alpha = {alpha}. On {arguments.file}:")
    if arguments.plot:
        _draw(arguments.plot, "risk_by_group", found, alpha=alpha)
    _print(arguments, found, EVALUATION, inputs.columns)


def validate(arguments: Namespace) -> None:
    """Split a labelled file again and again, to see the guarantee hold on held-out rows."""
    _check_targets(arguments)
    loss = make_loss(arguments)
    options, inputs = _promise(arguments, loss), Inputs(arguments, loss, ["scores", "label"], {})
    with inputs.naming_rows():
        found = crcx.validate(
            inputs["scores"], inputs["label"], splits=arguments.splits, clusters=inputs["clusters"], **options
        )
    if arguments.plot:
        _draw(arguments.plot, "validation_risks", found)
    _print(arguments, found, VALIDATION, inputs.columns)


def show(arguments: Namespace) -> None:
    """Print the report of a saved calibration."""
    _print(arguments, crcx.load(arguments.calibration), CALIBRATION, _saved_columns(arguments.calibration))


def _promise(arguments: Namespace, loss: crcx.Loss) -> dict[str, Any]:
    if isinstance(loss, NOT_MONOTONE) and arguments.delta is None:
        raise ValueError(
            f"{arguments.loss} is not monotone, so its promise holds with probability 1 - delta: pass --delta"
        )
    return {"loss": loss, **{name: getattr(arguments, name) for name in ("alpha", "delta", "inequality", "seed")}}


def _check_targets(arguments: Namespace) -> None:
    """Before any work, so that nothing is lost and no work is wasted."""
    given = [getattr(arguments, name, None) for name in ("file", "calibration", *FLAGS)]
    paths = [
        os.path.realpath(one) for names in given if names for one in ([names] if isinstance(names, str) else names)
    ]
    for target in filter(None, (getattr(arguments, name, None) for name in ("output", "plot"))):
        if os.path.realpath(target) in paths:
            raise ValueError(f"{target} is named twice, and would be overwritten. Choose another name.")
        paths.append(os.path.realpath(target))
    if getattr(arguments, "plot", None):
        optional_module("matplotlib", "plot")
        if Path(arguments.plot).suffix.lower() not in (".png", ".svg", ".pdf", ".jpg"):
            raise ValueError("--plot must end in .png, .svg, .pdf or .jpg")


def _saved_columns(path: str) -> dict[str, list[str]]:
    record = json.loads(Path(path).read_bytes())
    columns = record.get("columns", {})
    if not isinstance(columns, dict) or not all(
        flag in FLAGS and isinstance(names, list) and all(isinstance(name, str) for name in names)
        for flag, names in columns.items()
    ):
        raise ValueError(f"cannot load {path}: the field columns is damaged")
    by_sample = record.get("members", [record])[0].get("inputs", {}).get("by_sample")
    return {"sample": [], **columns} if by_sample else columns


def _loaded(arguments: Namespace, needed: list[str], as_typed: bool = False) -> tuple[Any, Inputs]:
    result = crcx.load(arguments.calibration)
    if result.loss is None:
        raise ValueError(f"{arguments.calibration} came from StepLosses, so it has no loss to form sets with")
    extras, saved = _extra_flags(result), _saved_columns(arguments.calibration)
    for flag in ("ratios",) if "label" in needed else ("ratios", "by"):  # evaluate breaks any result down by group
        if flag not in extras and getattr(arguments, flag):
            raise ValueError(f"--{flag} does not apply to this calibration")
    inputs = Inputs(arguments, result.loss, needed + extras, saved, as_typed)
    given, calibrated = (list(map(folded, columns.get("scores", []))) for columns in (inputs.columns, saved))
    if given != calibrated and sorted(given) == sorted(calibrated):
        raise ValueError(f"the score columns were calibrated in another order: {', '.join(saved['scores'])}")
    if "label" in needed and saved.get("clusters") and not arguments.clusters:
        note = f"the promise is for the mean over clusters. To measure that, pass --clusters {saved['clusters'][0]}"
        warnings.warn(note, stacklevel=1)
    return result, inputs


def _extra_flags(result: Any) -> list[str]:
    """What `predict` takes beside the scores: by, or ratios."""
    return [name for name in inspect.signature(result.predict).parameters if name in ("by", "ratios")]


def _extras(result: Any, inputs: Inputs) -> list[Any]:
    if _extra_flags(result) != ["by"]:
        return [inputs[flag] for flag in _extra_flags(result)]
    groups = {as_text(group): group for group in result}  # those saved from Python may be numbers
    names = list(map(as_text, inputs["by"].tolist()))
    if groups.keys().isdisjoint(names):
        raise ValueError(
            f"--by must name the groups that were calibrated, such as {next(iter(groups))!r}: none is there"
        )
    return [np.array([groups.get(name, name) for name in names], object)]


def _set_columns(sets: Any, inputs: Inputs) -> dict[str, Any]:
    names = inputs.columns["scores"]
    if inputs.has_lists and not hasattr(inputs.loss, "order"):  # a list in, a list out
        if not isinstance(inputs.loss, losses.IntervalMiss):
            return {f"crcx_keep_{names[0]}": [row.astype(int).tolist() for row in sets]}
        return {f"crcx_{side}": [row[..., end].tolist() for row in sets] for end, side in enumerate(("lower", "upper"))}
    if sets.dtype == bool:
        return {
            f"crcx_keep_{name}": column
            for name, column in zip(names, sets.reshape(len(sets), -1).T.astype(int), strict=True)
        }
    ends = sets.reshape(len(sets), -1, 2)
    suffixes = [f"_{output + 1}" for output in range(ends.shape[1])] if ends.shape[1] > 1 else [""]
    return {
        f"crcx_{side}{suffix}": ends[:, output, index]
        for output, suffix in enumerate(suffixes)
        for index, side in enumerate(("lower", "upper"))
    }


def _draw(path: str, name: str, subject: Any, **options: Any) -> None:
    height = min(max(4.4, 0.25 * len(subject)), 100) if isinstance(subject, Mapping) else 4.4
    figure = optional_module("matplotlib.figure", "plot").Figure(figsize=(7, height), layout="constrained")
    getattr(optional_module("crcx.plot", "plot"), name)(subject, ax=figure.add_subplot(), **options)
    with replacing(path) as draft:
        figure.savefig(draft, dpi=150)


def _strict(value: Any) -> Any:
    """JSON has no NaN or infinity."""
    value = value.tolist() if isinstance(value, (np.ndarray, np.generic)) else value
    if isinstance(value, dict):
        return {str(key): _strict(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_strict, value))
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else str(value)
    return value


def _facts(subject: Any, names: str) -> dict[str, Any]:
    present = {name: getattr(subject, name) for name in names.split() if hasattr(subject, name)}
    facts = {
        name: value for name, value in present.items() if not inspect.ismethod(value)
    }  # as a shifted lambda_hat is
    if isinstance(subject, Mapping):
        facts["members"] = {key: _facts(member, names) for key, member in subject.items()}
    return facts


def _print(arguments: Namespace, subject: Any, names: str, columns: dict[str, list[str]]) -> None:
    if arguments.json:
        print(json.dumps(_strict(_facts(subject, names) | {"columns": columns, "report": str(subject)}), indent=1))
        return
    print(subject)
    if any(columns.values()):
        print("\nColumns", *(f"  {flag:<11}{', '.join(found)}" for flag, found in columns.items() if found), sep="\n")
