"""The parameters of a loss, by which it is compared, printed and saved."""

import copy
import dataclasses
import math
from collections.abc import Mapping
from functools import cached_property
from types import MemberDescriptorType
from typing import Any

import numpy as np


def parameters_of(loss: Any) -> dict[str, Any]:
    """Dataclass fields, slots and other attributes, but not what is only cached."""
    kind = type(loss)
    names = [field.name for field in dataclasses.fields(loss)] if dataclasses.is_dataclass(loss) else []
    for base in kind.__mro__:
        names += [name for name, value in vars(base).items() if isinstance(value, MemberDescriptorType)]
    names += [name for name in vars(loss) if not isinstance(getattr(kind, name, None), cached_property)]
    return {name: getattr(loss, name) for name in names if hasattr(loss, name)}


def set_parameters(loss: Any, /, **values: Any) -> None:
    """For a frozen loss that is still being made."""
    vars(loss).update(values)


def with_order(loss: Any, order: tuple[Any, ...]) -> Any:
    ordered = copy.copy(loss)
    set_parameters(ordered, order=order)
    return ordered


def hashable(value: Any) -> Any:
    if isinstance(value, Mapping):
        return frozenset((key, hashable(item)) for key, item in value.items())
    if getattr(value, "ndim", 0):
        return hashable(np.asarray(value).tolist())
    if isinstance(value, (list, tuple)):
        return tuple(map(hashable, value))
    if isinstance(value, set):
        return frozenset(value)
    return math.nan if isinstance(value, float) and math.isnan(value) else value  # one NaN, which is itself
