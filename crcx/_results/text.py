"""Layout of reports. They are ASCII apart from users' own words, so that any console can print them."""

import textwrap
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

WIDTH = 100


def paragraphs(title: str, entries: Iterable[tuple[str, str]]) -> str:
    """A title, then each text that is not empty beside its heading."""
    wrapper = textwrap.TextWrapper(WIDTH, subsequent_indent=" " * 13, break_on_hyphens=False, break_long_words=False)
    lines = [title]
    for heading, text in entries:
        if text:
            wrapper.initial_indent = f"  {heading:<11}"
            lines.append(wrapper.fill(text).replace("\0", " "))
    return "\n".join(lines)


class Report(NamedTuple):
    title: str
    entries: Sequence[tuple[str, str]]  # each a heading and a text, which is left out if it is empty

    def __str__(self) -> str:
        return paragraphs(self.title, self.entries)


def unbroken(formula: str) -> str:
    """Keeps a formula on one line of `paragraphs`."""
    return formula.replace(" ", "\0")


def table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    cells = [list(header), *([str(row[0]), *map(cell, row[1:])] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join(("  " + "  ".join(map(str.ljust, row, widths))).rstrip() for row in cells)


def cell(value: Any) -> str:
    if value is None or value != value:
        return "-"
    if isinstance(value, float):
        return f"{value:.6g}"
    return f"{value:,}" if isinstance(value, int) else str(value)
