"""Floating-point types, and what a threshold becomes for scores of another type than it was calibrated on."""

import sys
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from crcx._input.arrays import Array, Items, Runs, item_type, mapped


class Precision(NamedTuple):
    digits: int  # in bits
    least_exponent: int  # of a normal number, as frexp gives it
    largest: float


PRECISIONS = {  # from the widest
    "float64": Precision(53, -1021, sys.float_info.max),
    "float32": Precision(24, -125, (2 - 2**-23) * 2.0**127),
    "float16": Precision(11, -13, 65504),
    "bfloat16": Precision(8, -125, (2 - 2**-7) * 2.0**127),
    "float8_e4m3fn": Precision(4, -5, 448),
    "float8_e4m3fnuz": Precision(4, -6, 240),
    "float8_e5m2": Precision(3, -13, 57344),
    "float8_e5m2fnuz": Precision(3, -14, 57344),
}
NUMPY_HAS = ("float64", "float32", "float16")
Gap = tuple[float, float]  # along t: the last breakpoint that a walk passed, and the next


@lru_cache(maxsize=64)
def _name_of(dtype: Any) -> str | None:
    """Of NumPy, PyTorch, TensorFlow or pandas. None unless it is floating."""
    dtype = getattr(dtype, "numpy_dtype", dtype)
    name = str(getattr(dtype, "name", dtype)).removeprefix("torch.")
    return name if name in PRECISIONS else "float64" if getattr(dtype, "kind", "") == "f" else None


def widest(*names: str | None) -> str | None:
    return next((name for name in PRECISIONS if name in names), None)


def float_type(given: Any, values: Items | None = None) -> str | None:
    """That of the user's object, which is not that of the `values` made from it where NumPy lacks the type."""
    if type(given) is np.ndarray and given.dtype.kind == "f":
        return _name_of(given.dtype)
    if isinstance(given, Runs):
        return given.float_type or _name_of(given.values.dtype)
    first = given
    while isinstance(first, (list, tuple)) and first:
        first = first[0]
    is_frame = hasattr(type(first), "iloc") and first.ndim == 2
    declared = widest(*map(_name_of, first.dtypes)) if is_frame else _name_of(getattr(first, "dtype", None))
    if values is None or (declared and (first is given or declared not in NUMPY_HAS)):
        return declared
    return _name_of(item_type(values))


def holds(wide: str, narrow: str) -> bool:
    """Whether every number of one type is one of the other. Of float16 and bfloat16, neither holds the other."""
    ours, theirs = PRECISIONS[wide], PRECISIONS[narrow]
    has_range = ours.least_exponent <= theirs.least_exponent and ours.largest >= theirs.largest
    return ours.digits >= theirs.digits and has_range


def _spacing(values: Array, name: str) -> Array:
    digits, least_exponent, _ = PRECISIONS[name]
    exponents = np.where(values == 0, least_exponent, np.frexp(values)[1])
    return np.ldexp(1.0, np.maximum(exponents, least_exponent) - digits)


def rounded(values: ArrayLike, name: str) -> Array:
    """To the nearest number of a type, with ties to even. As float32, if NumPy lacks that type."""
    values = np.asarray(values)
    with np.errstate(over="ignore", invalid="ignore"):
        if name in NUMPY_HAS:
            return values.astype(name)
        spacing = _spacing(values, name)
        nearest = np.rint(values / spacing) * spacing
        return np.where(np.abs(nearest) > PRECISIONS[name].largest, nearest * np.inf, nearest).astype(np.float32)


def rounded_up(values: ArrayLike, name: str) -> Array:
    """The least number of a type at or above each, as float64. Comparing that type's with it rounds nothing."""
    values, largest = np.asarray(values, np.float64), PRECISIONS[name].largest
    own = np.clip(values, -largest, largest)
    above = np.ceil(own / _spacing(own, name)) * _spacing(own, name)
    return np.where(values > largest, np.inf, np.where(values == -np.inf, values, above))


def _last_rounding_within(t: Array, name: str) -> Array:
    """The greatest double that is at most t once it is rounded to the type."""
    inside = np.abs(t) <= PRECISIONS[name].largest
    below = -rounded_up(-np.where(inside, t, 0), name)
    middle = below + _spacing(np.nextafter(below, np.inf), name) / 2
    return np.where(inside, np.where(rounded(middle, name) <= below, middle, np.nextafter(middle, -np.inf)), t)


class Rounding(NamedTuple):
    """How a loss's sets answer to a rounding of the scores."""

    cuts: bool = False  # they keep the scores on one side of lambda
    only_cuts: bool = False  # and which are kept depends on nothing else, so a threshold can stand in for a rounding
    coarse: bool = False  # nor does the loss, so 16 bits will do
    margin: float = 0.0  # by which float32 may move a breakpoint of float64
    relative_margin: float = 0.0
    whole: bool = False  # the scores go to a user's own code, so only plain arrays can be rounded, and all at once


CUT_OFF = Rounding(cuts=True, only_cuts=True, coarse=True)
ENTRY_POINTS = Rounding(margin=2**-23)  # sums of probabilities


class Retyping(NamedTuple):
    """From the type that was calibrated to that of later scores. None is whole numbers, or not known."""

    rule: Rounding
    calibrated: str | None
    later: str | None

    @property
    def is_finer(self) -> bool:
        return bool(self.calibrated and self.later and not holds(self.calibrated, self.later))

    def scores(self, scores: Any) -> Any:
        """Finer ones are rounded, which gives the very procedure that was calibrated."""
        if self.rule.only_cuts or not self.is_finer:
            return scores
        change = partial(rounded, name=str(self.calibrated))
        if not self.rule.whole:
            return mapped(scores, change)
        if isinstance(scores, (np.ndarray, Runs)):
            return scores.mapped(change) if isinstance(scores, Runs) else change(scores)
        return scores

    def threshold(self, t: ArrayLike, monotone: bool = True, gap: Gap | None = None) -> Any:
        """Along t, where a score is in the set, or does no harm, if it lies at or before the threshold."""
        rule, calibrated, later = self
        if later is None or later == calibrated:
            return t
        t = np.asarray(t, np.float64)
        if calibrated is None:  # this changes nothing if the types are alike
            return np.maximum(t, rounded(t, later)) if rule.cuts and monotone else t
        if self.is_finer and rule.only_cuts:
            t = _last_rounding_within(t, calibrated)
        if holds(later, calibrated):
            return t
        if later != "float32" and not rule.coarse:
            raise self._refusal("with so few digits its sets would be other ones")
        if not rule.cuts:
            return np.maximum(t * (1 - rule.relative_margin) if rule.relative_margin else t, t + rule.margin)
        t = np.maximum(t, rounded(t, later))
        if gap is None:
            return t
        last, beyond = rounded(gap, later).tolist()
        if last == beyond or self.is_finer:
            raise self._refusal("that type cannot tell the last score that was certified from the next, which was not")
        return np.minimum(t, np.nextafter(beyond, -np.inf))

    def _refusal(self, reason: str) -> ValueError:
        return ValueError(
            f"these scores are {self.later}, but this was calibrated on {self.calibrated}, and {reason}. Calibrate on "
            f"scores of {self.later}, or serve those of {self.calibrated}."
        )
