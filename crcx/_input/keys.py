"""Names of classes, groups and clusters."""

import math
import re
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any, TypeAlias

import numpy as np

from crcx._input.arrays import Array, as_array, as_column, contiguous, is_missing, refuse_first, row_count
from crcx._input.checks import listing
from crcx._input.containers import column_names
from crcx._support import folded
from crcx_ext.kernels import RowError, order_by_code

Key: TypeAlias = str | int | float | bool


def as_key(value: Any, name: str) -> Key:
    """A plain Python value, which prints and saves as itself."""
    value = value.item() if getattr(value, "ndim", None) == 0 else value
    if not isinstance(value, (str, int, float)):
        raise TypeError(f"{name} must hold strings or numbers, not {value!r}. Convert them with str.")
    if isinstance(value, float) and not math.isfinite(value):
        raise ValueError(f"{name} must not hold {value!r}")
    return value


def as_group(value: Any, name: str) -> Key | tuple[Key, ...]:
    """A key, or one from each of several columns."""
    return tuple(as_key(part, name) for part in value) if isinstance(value, (tuple, list)) else as_key(value, name)


def distinct_keys(values: Any, name: str) -> tuple[Key, ...]:
    if isinstance(values, (str, set, frozenset)) or not isinstance(values, Iterable):
        raise TypeError(f"{name} must be a list of labels in order, not {type(values).__name__}")
    keys = tuple(as_key(value, name) for value in values)
    if len(set(keys)) < len(keys):
        raise ValueError(f"{name} lists {next(key for key in keys if keys.count(key) > 1)!r} twice")
    return keys


def _rank(key: Any) -> tuple[int, Any]:
    return (2, tuple(map(_rank, key))) if isinstance(key, tuple) else (isinstance(key, str), key)


def ascending(keys: Iterable[Any]) -> list[Any]:
    """Numbers before text."""
    return sorted(keys, key=_rank)


def is_several_columns(value: object) -> bool:
    """A tuple of them."""
    return (
        isinstance(value, tuple) and bool(value) and all(np.iterable(own) and not isinstance(own, str) for own in value)
    )


def columns_of(value: Any) -> list[Any]:
    """Of a frame, or of a tuple of them."""
    if isinstance(value, tuple):
        return list(value)
    return [own for _, own in value.items()] if hasattr(value, "iloc") else [value[own] for own in column_names(value)]


def _several_columns(value: Any, name: str, rows: int) -> list[Any]:
    """Those of a frame, of a table of rows or of a tuple of columns, each in its own type; or the one."""
    is_by_row = is_several_columns(value) and len(value) == rows and row_count(value[0]) != rows
    if hasattr(type(value), "columns") or (is_several_columns(value) and not is_by_row):
        return columns_of(value)
    array = as_array(value, name)
    return list(array.T) if array.ndim == 2 and array.shape[1] and len(array) == rows else [array]


def encode(value: Any, name: str, rows: int) -> tuple[list[Any], Array]:
    """The distinct entries of a column in ascending order, and each row's place among them.

    Those of several columns are tuples.
    """
    first, *others = _several_columns(value, name, rows)
    distinct, codes = _encode_column(first, name, rows)
    keys = [(key,) for key in distinct.tolist()] if others else distinct.tolist()
    for column in others:
        distinct, places = _encode_column(column, name, rows)
        names = distinct.tolist()
        pairs, codes = np.unique(codes * len(names) + places, return_inverse=True)
        keys = [(*keys[pair // len(names)], names[pair % len(names)]) for pair in pairs.tolist()]
    return keys, codes


def numbered(value: Any, name: str, rows: int) -> tuple[int, Array]:
    """As `encode`, with only the number of the entries. Clusters are too many to list."""
    first, *others = _several_columns(value, name, rows)
    distinct, codes = encode(value, name, rows) if others else _encode_column(first, name, rows)
    return len(distinct), codes


def _encode_column(value: Any, name: str, rows: int) -> tuple[Array, Array]:
    column = as_column(value, name, rows)
    missing = "{} stands for no value. Give the row one, or remove it."
    if column.dtype.kind in "iu" and rows:
        codes = column.astype(np.int64)  # a copy: codes index memory, and another thread may write to the column
        if (most := int(codes.view(np.uint64).max())) < 4 * rows:
            present = np.zeros(most + 1, bool)
            present[codes] = True
            return np.flatnonzero(present), codes if present.all() else (present.cumsum() - 1).take(codes)
    if column.dtype.kind != "O":
        refuse_first(column != column, column, None, name, missing)
        keys, codes = np.unique(column, return_inverse=True)
        keys = np.datetime_as_string(keys, "auto") if keys.dtype.kind == "M" else keys  # one name in any unit
        return keys, contiguous(codes, np.int64)
    first_seen: dict[Any, int] = {}
    codes = np.array([first_seen.setdefault(key, len(first_seen)) for key in column.tolist()], np.int64)
    for key, code in first_seen.items():
        if is_missing(key):
            raise RowError(name, int((codes == code).argmax()), missing.format(key))
    ordered = ascending(first_seen)
    return np.fromiter(ordered, object, len(ordered)), np.argsort([first_seen[key] for key in ordered]).astype(
        np.int64
    )[codes]


def copied_keys(value: Any, name: str, rows: int) -> Array:
    """A batch's column as objects, so that it outlives the batch's buffer and joins columns of any other type."""
    keys, codes = encode(value, name, rows)
    return np.fromiter(keys, object, len(keys))[codes]


def key_name(key: object) -> str:
    """One name in any type, since a column with a gap turns to floats, and a file to text."""
    if type(key) is int:
        return str(key)
    if isinstance(key, tuple):
        return ", ".join(map(key_name, key))
    if isinstance(key, (bool, float)) and float(key).is_integer():
        return str(int(key))
    if isinstance(key, datetime) and key.tzinfo is None:
        return str(np.datetime_as_string(np.datetime64(key), "auto"))
    name = str(key)
    return name[:-2] if name.endswith(".0") and re.fullmatch(r"-?\d+", name[:-2]) else name


def _spelling(key: object) -> object:
    if isinstance(key, tuple):
        return tuple(map(_spelling, key))
    name = key_name(folded(key_name(key)))
    return {"false": "0", "true": "1"}.get(name, name)


def refuse_respelled(unseen: Iterable[Any], known: Iterable[Any], noun: str) -> None:
    """A key that is truly new gets the safe sets. One that is an old key in another form would lose its promise."""
    spellings = {_spelling(own): own for own in known}
    for key in unseen:
        if np.shape(key) != np.shape(usual := next(iter(spellings.values()))):
            raise ValueError(f"the {noun} {key!r} has other columns than those calibrated, such as {usual!r}")
        if (own := spellings.get(_spelling(key))) is not None:
            raise ValueError(
                f"the {noun} {key!r} is new, but differs from the calibrated {own!r} only in type, case, spaces or "
                "Unicode form. Give it as when calibrating."
            )


def members(codes: Array, count: int) -> list[Array]:
    order, offsets = order_by_code(codes, count)
    return np.split(order, offsets[1:-1])[:count]


def named_keys(value: Any) -> list[Any]:
    """Those of a mapping. One level for all, or a sequence of levels, names none."""
    return [key for key, _ in value.items()] if hasattr(value, "items") else []


def one_for_each(value: Any, name: str, keys: Sequence[Any], noun: str = "class") -> dict[Any, Any]:
    """From one level for all, a mapping, or a sequence in the keys' order."""
    if not hasattr(value, "items"):
        if np.ndim(value) and len(value) != len(keys):
            nouns = "classes" if noun == "class" else f"{noun or 'promise'}s"
            raise ValueError(f"{name} must be one level or one for each of the {len(keys)} {nouns}, not {len(value)}")
        return dict(zip(keys, value, strict=True)) if np.ndim(value) else dict.fromkeys(keys, value)
    levels = dict(value.items())
    if set(levels) != set(keys):
        odd = {"lacks": set(keys) - set(levels), "has": set(levels) - set(keys)}
        found = " and ".join(f"{verb} {listing(own)}" for verb, own in odd.items() if own)
        raise ValueError(f"{name} must have a level for each of {listing(keys)} and no other, but it {found}")
    return {key: levels[key] for key in keys}
