"""What one cell says: a number, a label, or that there is none."""

import math
import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from crcx._input.arrays import Array

TRUTH = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0, "t": 1.0, "f": 0.0}
MISSING = frozenset({"", "na", "nan", "null", "none", "n/a", "#n/a", "<na>", "\\n"})  # as programs and databases write
LINE_BREAK = re.compile(r"\r\n?|\n")


@dataclass(frozen=True)
class Blanks:
    """The cells that stand for no value: these words in any letter case, less the `names` that flags give."""

    words: Collection[str] = MISSING
    names: Collection[str] = ()

    def __contains__(self, value: object) -> bool:
        if isinstance(value, str):
            return value.strip().lower() in self.words and value.strip() not in self.names
        return value is None or value != value

    def cleared(self, array: Array) -> Array:
        """With None for each such word."""
        if array.dtype.kind not in "UO":
            return array
        blank = np.isin(array, [value for value in set(array.ravel().tolist()) if value in self])
        return np.where(blank, np.array(None), array) if blank.any() else array


BLANKS = Blanks()
AMONG_NAMES = MISSING - {"none"}  # None may be a grade, or a setting
BLANKS_OF = {"by": Blanks({""}), "configuration": Blanks(AMONG_NAMES)}  # NA may be a region


@cache
def _pattern(mark: str) -> re.Pattern[str]:
    group = f"[{',' if mark == '.' else '.'} '\u2019\u00a0\u202f]"
    mark = re.escape(mark)
    digits = rf"(?:(?:[1-9]\d{{0,2}}(?:{group}\d{{3}})+|\d+)(?:{mark}\d*)?|{mark}\d+)"
    return re.compile(rf"([+\-\u2212]?)(?:({digits})(?:e([+\-\u2212]?\d{{1,4}}))?(\s?%)?|inf|infinity)", re.IGNORECASE)


def parse(text: str, mark: str) -> float | None:
    found = _pattern(mark).fullmatch(text.strip())
    if not found:
        return None
    sign, digits, exponent, percent = found.groups()
    size = math.inf
    if digits:
        power = int((exponent or "0").replace("\u2212", "-")) - (2 if percent else 0)
        size = float(re.sub(rf"[^\d{mark}]", "", digits).replace(",", ".") + f"e{power}")
    return size if sign in ("", "+") else -size


def evident_mark(cells: Iterable[object]) -> str | None:
    """The mark of the first cell that is a number with one mark only."""
    for cell in cells:
        if isinstance(cell, str) and ("," in cell or "." in cell):
            marks = [mark for mark in ".," if parse(cell, mark) is not None]
            if len(marks) == 1:
                return marks[0]
    return None


def is_value(text: str) -> bool:
    """Whether it is a number with either mark, or a word such as TRUE."""
    return text.strip().lower() in TRUTH or any(parse(text, mark) is not None for mark in ".,")


def as_text(value: Any) -> str:
    return str(int(value)) if isinstance(value, float) and value.is_integer() else str(value)


def as_code(value: Any) -> str:
    """Text that is the same only for the same class. A whole number loses its .0, which a gap in its column adds."""
    text = as_text(value).strip()
    return {"true": "1", "false": "0"}.get(text.lower()) or re.sub(r"^(-?\d+)[.,]0$", r"\1", text)


def as_label(value: Any, mark: str = ".") -> Any:
    """2, "2" and "2.0" are one class."""
    if isinstance(value, str) and re.fullmatch(r"-?[0-9]{1,100}", value):
        return int(value)  # a float would round a long id
    number = parse(value, mark) if isinstance(value, str) else value
    if isinstance(value, str) and value.lower() in ("true", "false"):
        return value.lower() == "true"
    if not isinstance(number, (int, float)) or not math.isfinite(number):
        return str(value)
    return int(number) if isinstance(number, float) and number.is_integer() else number
