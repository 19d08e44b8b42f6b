"""What commands give: printed facts, pictures, and the columns that `predict` adds."""

import inspect
import json
import math
import os
from argparse import Namespace
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from crcx import losses
from crcx._cli.problem import FLAGS, Inputs
from crcx._support import optional_module, replacing


def _is_same_file(path: str, other: str) -> bool:
    if os.path.exists(path) and os.path.exists(other):
        return os.path.samefile(path, other)
    return os.path.realpath(path) == os.path.realpath(other)


def check_outputs(arguments: Namespace) -> None:
    """Before any work, so that nothing is lost and no work is wasted."""
    given = [getattr(arguments, name, None) for name in ("file", "calibration", "images", *FLAGS)]
    paths = [one for names in given if names for one in ([names] if isinstance(names, str) else names)]
    for target in filter(None, (getattr(arguments, name, None) for name in ("output", "state", "plot"))):
        if any(_is_same_file(target, path) for path in paths):
            raise ValueError(f"{target} is named twice, and would be overwritten. Choose another name.")
        paths.append(target)
    if getattr(arguments, "plot", None):
        optional_module("matplotlib", "plot")
        if Path(arguments.plot).suffix.lower() not in (".png", ".svg", ".pdf", ".jpg"):
            raise ValueError("--plot must end in .png, .svg, .pdf or .jpg")


def set_columns(sets: Any, inputs: Inputs) -> dict[str, Any]:
    names = inputs.columns["scores"]
    if getattr(sets, "ndim", 0) == 1 and sets.dtype.kind == "i":
        return {"crcx_model" if isinstance(inputs.loss, losses.Cascade) else "crcx_decision": sets}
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


def draw(path: str, name: str, subject: Any, *data: Any, **options: Any) -> None:
    height = min(max(4.4, 0.25 * len(subject)), 100) if isinstance(subject, Mapping) else 4.4
    figure = optional_module("matplotlib.figure", "plot").Figure(figsize=(7, height), layout="constrained")
    getattr(optional_module("crcx.plot", "plot"), name)(subject, *data, ax=figure.add_subplot(), **options)
    with replacing(path) as draft:
        figure.savefig(draft, dpi=150)


def strict(value: Any) -> Any:
    """JSON has no NaN or infinity."""
    value = value.tolist() if isinstance(value, (np.ndarray, np.generic)) else value
    if isinstance(value, dict):
        return {str(key): strict(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(strict, value))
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


def print_facts(arguments: Namespace, subject: Any, names: str, columns: dict[str, list[str]]) -> None:
    if arguments.json:
        print(json.dumps(strict(_facts(subject, names) | {"columns": columns, "report": str(subject)}), indent=1))
        return
    print(subject)
    if any(columns.values()):
        print("\nColumns", *(f"  {flag:<11}{', '.join(found)}" for flag, found in columns.items() if found), sep="\n")
