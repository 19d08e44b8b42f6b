"""--alpha, which may name a level for each class, band or group, and --bands."""

from argparse import Namespace
from collections.abc import Iterable, Sequence
from typing import Any
from unicodedata import normalize

from crcx._cli.cells import as_label, as_text
from crcx._cli.inputs import Inputs
from crcx._input.keys import encode
from crcx._input.labels import listed
from crcx._solver.engine import Engine


def with_one_alpha(words: Sequence[str]) -> list[str]:
    """A level without a name is joined to its flag, so that the file's name may follow it."""
    words = list(words)
    for at in reversed(range(len(words) - 1)):
        if words[at] == "--alpha" and words[0] != "compare" and "=" not in words[at + 1]:
            words[at : at + 2] = ["=".join(words[at : at + 2])]
    return words


def _meaning(text: str) -> list[Any]:
    """2 is 2.0, and an accent may be written in two ways that look the same."""
    return [as_label(part.strip()) for part in normalize("NFC", text).split(",")]


def _key(text: str, known: Iterable[Any]) -> Any:
    """The class, band or group that is written so. One of several parts has commas between them."""
    by_text = {",".join(map(as_text, listed(key))): key for key in known}
    alike = (key for written, key in by_text.items() if _meaning(written) == _meaning(text))
    return by_text[text] if text in by_text else next(alike, as_label(text))


def bands_of(arguments: Namespace, engine: Engine) -> dict[str, Any]:
    """As options of a call."""
    if not arguments.bands:
        return {}
    if not arguments.per_class:
        raise ValueError("--bands is for --per-class")
    return {"bands": [tuple(_key(own, engine.classes or ()) for own in band.split(",")) for band in arguments.bands]}


def alpha_of(arguments: Namespace, engine: Engine, inputs: Inputs) -> float | dict[Any, float]:
    names = [name for name, _ in arguments.alpha]
    if not any(names):  # as with any flag that is repeated, the last counts
        return arguments.alpha[-1][1]
    if not all(names) or not (arguments.per_class or arguments.by):
        raise ValueError("--alpha takes one level; or with --per-class or --by, NAME=ALPHA for each class or group")
    known = bands_of(arguments, engine).get("bands", engine.classes or ())
    if not arguments.per_class:
        known = encode(inputs["by"], "by", len(inputs["by"]))[0]
    levels = {_key(name, known): number for name, number in arguments.alpha}
    if len(levels) < len(names):
        raise ValueError("--alpha names a class or group twice")
    return levels
