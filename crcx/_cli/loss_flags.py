"""The flags of the losses, which follow from the parameters that those declare."""

import argparse
import dataclasses
import typing
from argparse import Namespace
from collections.abc import Container
from typing import Any, TypeAlias

import crcx.losses
from crcx._cli.cells import as_label, as_text
from crcx._input.labels import FROM
from crcx._results.saving import NOT_FINITE
from crcx._solver.engine import BY_NAME
from crcx.losses._base import Parameter, declared
from crcx.losses._own import Loss

Flags: TypeAlias = argparse._ArgumentGroup

METAVARS = {"labels": "LABEL", "list": "LABEL", "numbers": "NUMBER", "table": "ROW"}
FEW_LOSSES = 3  # the help of a flag that no more have names them


def losses() -> dict[str, Any]:
    """Those for which flags can give all that is needed. A tree does not fit in one."""

    def fits(kind: Any) -> bool:
        needed = [field.name for field in dataclasses.fields(kind) if field.default is dataclasses.MISSING]
        return all(name in _flags_of(kind) for name in needed)

    return {
        name: kind for name, kind in sorted(BY_NAME.items()) if kind.__module__ == crcx.losses.__name__ and fits(kind)
    }


def _flags_of(kind: type) -> dict[str, tuple[Any, Parameter]]:
    return {name: own for name, own in declared(kind).items() if own[1].help}


def as_flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def _help(name: str) -> str:
    users: dict[str, list[str]] = {}
    for loss, kind in losses().items():
        if name in _flags_of(kind):
            users.setdefault(_flags_of(kind)[name][1].help, []).append(loss)
    texts = [text if len(own) > FEW_LOSSES else f"{', '.join(own)}: {text}" for text, own in users.items()]
    return "; ".join(texts).replace("%", "%%")


def all_flags() -> dict[str, tuple[Any, Parameter]]:
    return {name: own for kind in losses().values() for name, own in _flags_of(kind).items()}


def add_loss_flags(command: argparse.ArgumentParser, required: bool, several: list[str]) -> None:
    group = command.add_argument_group("loss")
    group.add_argument("--loss", required=required, choices=losses(), metavar="NAME", help=", ".join(losses()))
    add_parameter_flags(group, sorted(all_flags()), several)
    group.add_argument(
        "--exceeds", type=float, metavar="NUMBER", help="make alpha the chance that the loss is above this"
    )


def add_parameter_flags(group: Flags, names: list[str], several: Container[str] = ()) -> None:
    flags = all_flags()
    for name in names:
        annotation, parameter = flags[name]
        how: dict[str, Any] = {"metavar": METAVARS.get(parameter.form, "WORD")}
        if annotation is bool:
            how = {"action": "store_const", "const": True}
        elif parameter.form:
            how |= {"action": "append"} if parameter.form == "labels" else {"nargs": "+"}
        elif kind := next((kind for kind in (float, int) if kind in (annotation, *typing.get_args(annotation))), None):
            how = {"type": kind, "metavar": "NUMBER"}
        how |= {"nargs": "+"} if name in several else {}
        repeats = "; may be repeated" if parameter.form == "labels" else ""
        group.add_argument(as_flag(name), help=_help(name) + repeats, **how)
    group.add_argument("--positive-from", type=float, metavar="NUMBER", help="labels from this number up count as 1")


def _words(words: list[str]) -> list[str]:
    return [word.strip() for word in (words[0].split(",") if len(words) == 1 else words)]


def _value(name: str, form: str, given: Any) -> object:
    if form == "labels":
        labels = [float(word) if name == "ignore" and word.lower() in NOT_FINITE else as_label(word) for word in given]
        return labels[0] if len(labels) == 1 else labels
    if form == "table":
        return [_value(name, "numbers", [row]) for row in given]
    if not form:
        return given
    numbers = list(map(as_label, _words(given)))
    # Labels are numbers only if all are spelled as such, so that 010 stays 010.
    return numbers if form == "numbers" or list(map(as_text, numbers)) == _words(given) else _words(given)


def given_parameters(arguments: Namespace) -> dict[str, Any]:
    given = {
        name: _value(name, parameter.form, getattr(arguments, name))
        for name, (_, parameter) in all_flags().items()
        if getattr(arguments, name, None) is not None
    }
    if arguments.positive_from is not None:
        if "positive" in given:
            raise ValueError("give --positive or --positive-from, not both")
        given["positive"] = {FROM: arguments.positive_from}
    return given


def make_loss(arguments: Namespace) -> Loss:
    kind, given = losses()[arguments.loss], given_parameters(arguments)
    if unfit := set(given) - set(_flags_of(kind)):
        raise ValueError(f"{as_flag(min(unfit))} does not apply to {arguments.loss}")
    loss = kind(**given)
    return loss if arguments.exceeds is None else crcx.losses.Exceeds(loss, arguments.exceeds)
