"""A saved calibration with the columns that it was made on."""

import inspect
import json
import warnings
from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np

import crcx
from crcx._cli.binary import is_binary, reading_loss
from crcx._cli.coco import Scenes, reads_boxes
from crcx._cli.problem import FLAGS, Inputs, extra_flags
from crcx._cli.table import as_text
from crcx._support import folded, replacing


def save(result: Any, path: str, **fields: Any) -> None:
    """With fields of the command line's own."""
    with replacing(path) as draft:
        result.save(draft)
        draft.write_text(json.dumps(json.loads(draft.read_bytes()) | fields, indent=1) + "\n")


def load_calibration(path: str) -> Any:
    result = crcx.load(path)
    if hasattr(result, "update"):
        raise ValueError(f"{path} holds a monitor or an online threshold, not a calibration. crcx show prints it.")
    return result


def saved_columns(path: str) -> dict[str, list[str]]:
    record = json.loads(Path(path).read_bytes())
    columns = record.get("columns", {})
    if not isinstance(columns, dict) or not all(
        flag in FLAGS and isinstance(names, list) and all(isinstance(name, str) for name in names)
        for flag, names in columns.items()
    ):
        raise ValueError(f"cannot load {path}: the field columns is damaged")
    by_sample = record.get("members", [record])[0].get("inputs", {}).get("by_sample")
    return {"sample": [], **columns} if by_sample else columns


def inputs_for(
    arguments: Namespace, result: Any, needed: list[str], as_typed: bool = False, breaks_down: bool = False
) -> Any:
    """With `breaks_down`, --by may name groups that the calibration does not have."""
    if is_binary(result):
        loss = reading_loss(result.positive if isinstance(result.positive, str) else None)
    else:
        loss = result.loss
    if loss is None:
        raise ValueError(f"{arguments.calibration} came from StepLosses, so it has no loss to form sets with")
    if reads_boxes(loss):
        return Scenes(arguments)
    flags = extra_flags(result)
    saved = saved_columns(arguments.calibration)
    breaks_down = breaks_down and "by" in inspect.signature(result.evaluate).parameters
    allowed = [*flags, "by"] if breaks_down else flags
    for flag in ("ratios", "by"):
        if flag not in allowed and getattr(arguments, flag):
            raise ValueError(f"--{flag} does not apply to this calibration")
    inputs = Inputs(arguments, loss, needed + flags, saved, as_typed)
    given, calibrated = (list(map(folded, columns.get("scores", []))) for columns in (inputs.columns, saved))
    if given != calibrated and sorted(given) == sorted(calibrated):
        raise ValueError(f"the score columns were calibrated in another order: {', '.join(saved['scores'])}")
    if "label" in needed and saved.get("clusters") and not arguments.clusters:
        note = f"the promise is for the mean over clusters. To measure that, pass --clusters {saved['clusters'][0]}"
        warnings.warn(note, stacklevel=1)
    return inputs


def extras(result: Any, inputs: Any) -> list[Any]:
    if isinstance(inputs, Scenes) and extra_flags(result):
        raise ValueError("COCO's results have no column for groups or ratios. Use evaluate in Python.")
    if extra_flags(result) != ["by"]:
        return [inputs[flag] for flag in extra_flags(result)]
    groups = {as_text(group): group for group in result}  # those saved from Python may be numbers
    names = list(map(as_text, inputs["by"].tolist()))
    if groups.keys().isdisjoint(names):
        raise ValueError(
            f"--by must name the groups that were calibrated, such as {next(iter(groups))!r}: none is there"
        )
    return [np.array([groups.get(name, name) for name in names], object)]
