"""Typed records to and from strict JSON, which has no NaN or infinity."""

import dataclasses
import json
import math
import reprlib
import types
import typing
from collections.abc import Mapping
from typing import Any

import numpy as np

NOT_FINITE = {"inf": math.inf, "-inf": -math.inf, "nan": math.nan}


def _added(record: Any, name: str) -> bool:
    """Whether a field came after the first release, so that a file may lack it."""
    return getattr(record, "_field_defaults", {}).get(name, 0) is None


def plain(value: Any) -> Any:
    """Numbers, strings, lists and objects. What has no such form raises TypeError."""
    if isinstance(value, (np.ndarray, np.generic)):
        value = value.tolist()
    if isinstance(value, float):
        return value if math.isfinite(value) else repr(value)
    if value is None or isinstance(value, (str, int)):
        return value
    if hasattr(value, "_asdict"):
        value = {name: item for name, item in value._asdict().items() if item is not None or not _added(value, name)}
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        value = vars(value)
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [plain(item) for item in value]
    raise TypeError(f"{value!r} has no JSON form")


def typed(kind: Any, value: Any, name: str) -> Any:
    """`value` as the annotation `kind` describes it, or a ValueError that names the field."""
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin is types.UnionType and type(None) in arguments:
        return None if value is None else typed(arguments[0], value, name)
    if origin is tuple and isinstance(value, list) and (arguments[-1] is ... or len(arguments) == len(value)):
        return tuple(typed(arguments[0], item, name) for item in value)
    if kind is float and (type(value) in (int, float) or (isinstance(value, str) and value in NOT_FINITE)):
        return float(value)
    if kind in (bool, int, str, list, dict) and type(value) is kind and (kind is not int or value >= 0):
        return value
    if origin is None and isinstance(value, dict) and (hasattr(kind, "_fields") or dataclasses.is_dataclass(kind)):
        hints = typing.get_type_hints(kind)
        names = kind._fields if hasattr(kind, "_fields") else [field.name for field in dataclasses.fields(kind)]
        if unknown := set(value) - set(names):
            raise ValueError(f"{name} has the unknown field {min(unknown)!r}")
        given = [field for field in names if field in value or not _added(kind, field)]
        return kind(**{field: member(hints[field], value, field) for field in given})
    raise ValueError(f"{name} cannot be {reprlib.repr(value)}")


def member(kind: Any, record: Any, name: str) -> Any:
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
