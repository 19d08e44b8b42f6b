"""The inputs that a loss or a saved result needs, from a table, arrays or COCO's files."""

from argparse import Namespace
from collections.abc import Hashable, Iterable, Sequence
from itertools import product
from typing import Any
from unicodedata import normalize

import numpy as np

import crcx
from crcx._cli.cells import as_label, as_text
from crcx._cli.columns import FLAGS
from crcx._cli.inputs import Inputs
from crcx._cli.reading import as_utf8, text_bytes
from crcx._cli.record import form_of, saved_columns
from crcx._input.arrays import Array
from crcx._input.checks import warn_of_all
from crcx._input.keys import encode
from crcx._input.labels import listed
from crcx._results.results import Result, shortfalls
from crcx._solver.engine import Engine
from crcx._support import folded


def refuse_columns(arguments: Namespace, needed: Sequence[str]) -> None:
    if needed:
        raise ValueError("COCO's results have no column for groups or ratios. Use this calibration in Python.")
    for flag in FLAGS:
        if flag != "label" and getattr(arguments, flag, None):
            raise ValueError(f"--{flag} names a column, and COCO's files have none. Use crcx.read_coco in Python.")


def _image_ids(arguments: Namespace) -> list[str] | None:
    if arguments.images is None:
        return None
    text = as_utf8(text_bytes(arguments.images), arguments.encoding)[0].decode()
    return [line.strip() for line in text.splitlines() if line.strip()]


class Scenes(Inputs):
    """COCO's files, with a row for each image."""

    def __init__(self, arguments: Namespace, needed: Sequence[str]) -> None:
        refuse_columns(arguments, [flag for flag in needed if flag not in ("scores", "label")])
        if len(arguments.label or ()) != 1:
            raise ValueError(
                f"--annotations must name the one COCO file that goes with the results in {arguments.file}"
            )
        scores, labels = crcx.read_coco(arguments.file, arguments.label[0], images=_image_ids(arguments))
        self.arrays = {"scores": np.fromiter(scores, object), "label": np.fromiter(labels, object)}
        self.columns, self.has_lists = {}, True
        self.paths = {"file": arguments.file, "label": arguments.label[0]}
        if arguments.images is not None:
            self.paths["images"] = arguments.images

    def __getitem__(self, flag: str) -> Any:
        return list(self.arrays[flag]) if flag in self.arrays else None

    def column(self, flag: str) -> Any:
        if flag == "label":
            return np.fromiter((own["boxes"] for own in self.arrays[flag]), object)
        return self.arrays.get(flag)


def reading_of(result: Result[Any]) -> tuple[Engine, list[str]]:
    """What reads its input, and the flag for what its `predict` takes beside the scores, if anything."""
    argument = result._argument
    return result._engine, [argument] if argument else []


def read_inputs(
    arguments: Namespace, engine: Engine, needed: list[str], saved: dict[str, list[str]], **options: Any
) -> Inputs:
    if engine.reads == "own":
        raise ValueError(f"{arguments.calibration} came from StepLosses, so it has no loss to read a file with")
    return Scenes(arguments, needed) if engine.reads == "boxes" else Inputs(arguments, engine, needed, saved, **options)


def labelled(arguments: Namespace, engine: Engine) -> Inputs:
    return read_inputs(arguments, engine, ["scores", "label"], {})


def inputs_for(
    arguments: Namespace, result: Result[Any], needed: list[str], as_typed: bool = False, breaks_down: bool = False
) -> Inputs:
    """With `breaks_down`, --by may name groups that the calibration lacks, and its clusters are looked for."""
    engine, flags = reading_of(result)
    saved = saved_columns(result)
    allowed, optional = ([*flags, "by"], ["clusters"]) if breaks_down else (flags, [])
    for flag in ("ratios", "by"):
        if flag not in allowed and getattr(arguments, flag):
            raise ValueError(f"--{flag} does not apply to this calibration")
    inputs = read_inputs(
        arguments,
        engine,
        needed + flags,
        saved,
        as_typed=as_typed,
        negatives=form_of(result).negatives,
        optional=optional,
    )
    for flag, what in (("scores", "score"), ("by", "--by")):
        given, calibrated = (list(map(folded, columns.get(flag, []))) for columns in (inputs.columns, saved))
        if given != calibrated and sorted(given) == sorted(calibrated):
            raise ValueError(f"the {what} columns were calibrated in another order: {', '.join(saved[flag])}")
    return inputs


def group_text(group: object) -> Hashable:
    return tuple(map(as_text, group)) if isinstance(group, (tuple, list)) else as_text(group)


def in_saved_groups(saved: Iterable[Any], inputs: Inputs) -> Array:
    """Each row's group, under its key among those saved. From Python, these may be numbers."""
    keys, mark = {listed(group): group for group in saved}, (inputs.table and inputs.table.mark) or "."

    def forms(part: Any) -> list[Any]:
        return [as_text(part), as_label(part, mark), *(normalize(form, as_text(part)) for form in ("NFC", "NFD"))]

    def key_of(name: Any) -> Any:
        spellings = product(*map(forms, listed(name)))
        return next((keys[spelling] for spelling in spellings if spelling in keys), group_text(name))

    names, codes = encode(by := inputs["by"], "by", len(by))
    return np.fromiter(map(key_of, names), object, len(names))[codes]


def extras(result: Any, inputs: Inputs) -> list[Array]:
    _, flags = reading_of(result)
    if flags != ["by"]:
        return [inputs[flag] for flag in flags]
    groups = in_saved_groups(result, inputs)
    if set(result).isdisjoint(groups.tolist()):
        raise ValueError(
            f"--by must name the groups that were calibrated, such as {group_text(next(iter(result)))!r}: none is there"
        )
    return [groups]


def warn_of_fallbacks(result: Result[Any], scores: Any = (), given: Any = None) -> None:
    """The result itself warns of sets that may break its level. Nobody looks at a job's, so the safe ones count too."""
    warn_of_all([own.text for own in shortfalls(result, scores, given) if not own.fatal])
