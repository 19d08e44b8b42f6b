"""Numbers as people write them, with a point or a comma for the decimal mark."""

import math
import re
from collections.abc import Iterable
from functools import cache

TRUTH = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0}
EITHER_WAY = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")  # 1,234 is a thousand to some readers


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
