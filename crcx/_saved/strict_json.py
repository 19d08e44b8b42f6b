"""Typed records to and from strict JSON, which has no NaN or infinity."""

import dataclasses
import json
import math
import reprlib
import types
import typing
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

NOT_FINITE = {"inf": math.inf, "-inf": -math.inf, "nan": math.nan}


def plain(value: Any) -> Any:
    """Numbers, strings, lists and objects. What has no such form raises TypeError."""
    if isinstance(value, (np.ndarray, np.generic)):
        value = value.tolist()
    if isinstance(value, float):
        return value if math.isfinite(value) else repr(value)
    if value is None or isinstance(value, (str, int)):
        return value
    if hasattr(value, "_asdict"):
        value = value._asdict()
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        value = vars(value)
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [plain(item) for item in value]
    raise TypeError(f"{value!r} has no JSON form")


class Nullable(NamedTuple):
    kind: Any


class Added(NamedTuple):
    """A field that came after the first release. Files lack it where it has its default."""

    kind: Any
    default: Any = None


class Form:
    """The saved fields of a record, each with an annotation, a `Form`, or a wrapper of either."""

    def __init__(self, make: Callable[..., Any], /, **fields: Any) -> None:
        self.make, self.fields = make, fields

    def write(self, record: Any) -> dict[str, Any]:
        written = {}
        for name, kind in self.fields.items():
            value = getattr(record, name)
            if isinstance(kind, Added) and value == kind.default:
                continue
            form = kind.kind if isinstance(kind, (Added, Nullable)) else kind
            written[name] = form.write(value) if isinstance(form, Form) and value is not None else plain(value)
        return written

    def read(self, record: Any) -> Any:
        return self.make(**{name: member(kind, record, name) for name, kind in self.fields.items()})


def typed(kind: Any, value: Any, name: str) -> Any:
    """`value` as the annotation `kind` describes it, or a ValueError that names the field."""
    if isinstance(kind, Form) and isinstance(value, dict):
        if unknown := set(value) - set(kind.fields):
            raise ValueError(f"{name} has the unknown field {min(unknown)!r}")
        return kind.read(value)
    if isinstance(kind, Nullable):
        return None if value is None else typed(kind.kind, value, name)
    origin = typing.get_origin(kind)
    arguments = typing.get_args(kind)
    if origin is types.UnionType and type(None) in arguments:
        return None if value is None else typed(arguments[0], value, name)
    if origin is types.UnionType and type(value) in arguments:
        return value
    if origin is tuple and isinstance(value, list) and (arguments[-1] is ... or len(arguments) == len(value)):
        return tuple(typed(arguments[0], item, name) for item in value)
    if kind is float and (type(value) in (int, float) or (isinstance(value, str) and value in NOT_FINITE)):
        return float(value)
    if type(value) is kind and (kind is not int or value >= 0):
        return value
    raise ValueError(f"{name} cannot be {reprlib.repr(value)}")


def member(kind: Any, record: Any, name: str) -> Any:
    if isinstance(kind, Added):
        return member(kind.kind, record, name) if name in record else kind.default
    if not isinstance(record, dict) or name not in record:
        raise ValueError(f"{name} is missing")
    return typed(kind, record[name], name)


def require(condition: Any, name: str) -> None:
    if not condition:
        raise ValueError(f"the field {name} is damaged")


def parse(data: bytes | bytearray) -> Any:
    def refuse_constant(word: str) -> None:
        raise ValueError(f"{word} is not strict JSON")

    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(record := dict(pairs)) < len(pairs):
            raise ValueError("an object has one field twice")
        return record

    try:
        return json.loads(data, parse_constant=refuse_constant, object_pairs_hook=without_repeats)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
