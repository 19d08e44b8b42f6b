"""Errors, warnings, and checks of scalar arguments."""

import math
import numbers
import sys
import warnings
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import FrozenInstanceError
from types import FrameType
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from crcx_ext.kernels import RowError

MOST_WARNINGS = 20


class CalibrationWarning(UserWarning):
    """The result stands, but promises less than usual or gives the largest possible sets."""

    __module__ = "crcx"


class InfeasibleError(ValueError):
    """No threshold gives the guarantee that was asked for. The message says what is within reach."""

    __module__ = "crcx"


class Concern(NamedTuple):
    """Why a result is not the usual one. A fatal concern is raised; another is warned of and reported."""

    text: str
    fatal: bool = False
    key: object = None  # of the group or class that it is about


class Frozen:
    def __setattr__(self, name: str, value: Any) -> None:
        self.__delattr__(name)

    def __delattr__(self, name: str) -> None:
        raise FrozenInstanceError(f"cannot change {name}: a result is frozen")


def announce(concern: Concern | None) -> None:
    if concern and concern.fatal:
        raise InfeasibleError(concern.text)
    if concern:
        warn(concern.text)


def warn(message: str) -> None:
    """Warn at the line that called into crcx."""
    level = 1
    frame: FrameType | None = sys._getframe()
    while frame is not None and frame.f_globals.get("__name__", "").partition(".")[0] == "crcx":
        frame = frame.f_back
        level += 1
    warnings.warn(message, CalibrationWarning, stacklevel=level)


def warn_of_all(concerns: list[str]) -> None:
    if len(concerns) > MOST_WARNINGS:
        concerns = [*concerns[:MOST_WARNINGS], f"The report lists {len(concerns) - MOST_WARNINGS:,} more."]
    if concerns:
        warn("\n".join(concerns))


def real(value: Any, name: str) -> float:
    """A scalar that is not NaN, as a float."""
    if type(value) is not float:
        if getattr(value, "ndim", None) == 0:
            value = value.item()
        if isinstance(value, bool) or not isinstance(value, numbers.Real):
            raise TypeError(f"{name} must be one real number, not {type(value).__name__}")
        value = float(value)
    if math.isnan(value):
        raise ValueError(f"{name} must be a number, not NaN")
    return value


def between(value: Any, name: str, lower: float = 0.0, upper: float = 1.0) -> float:
    number = real(value, name)
    if not lower < number < upper:
        raise ValueError(f"{name} must lie strictly between {lower:g} and {upper:g}, not {number!r}")
    return number


def whole_number(value: Any, name: str, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{name} must be an integer, not {type(value).__name__}")
    if int(value) < least:
        raise ValueError(f"{name} must be at least {least}, not {value}")
    return int(value)


def flag(value: Any, name: str) -> bool:
    if not isinstance(value, (bool, np.bool_)):
        raise TypeError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def one_of(value: Any, name: str, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")
    return str(value)


def seed_or_fresh(seed: Any) -> int:
    """The user's seed, or a new one that is small enough for any JSON reader."""
    return int(np.random.default_rng().integers(2**53)) if seed is None else whole_number(seed, "seed", 0)


def listing(items: Collection[Any], separator: str = ", ", most: int = 12) -> str:
    shown = [repr(item) for item, _ in zip(items, range(most), strict=False)]
    return separator.join(shown) + (f"{separator}... ({len(items):,} in all)" if len(items) > most else "")


@contextmanager
def renumbered(places: int | Sequence[int] | NDArray[Any]) -> Iterator[None]:
    """An error in some rows names its row among all. `places` is where the first lies, or where each does."""
    try:
        yield
    except RowError as error:
        error.row = places + error.row if isinstance(places, int) else int(places[error.row])
        raise
