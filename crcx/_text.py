"""Layout of reports. They are ASCII apart from users' own words, so that any console can print them."""

import textwrap
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

WIDTH = 100

Entries = list[tuple[str, str]]  # each a heading and a text, which is left out if it is empty
Columns = Mapping[str, Sequence[Any]]  # the first holds names


class Report(NamedTuple):
    title: str
    entries: Sequence[tuple[str, str]] = ()
    columns: Columns | None = None
    warnings: Sequence[str] = ()  # about the rows of the table

    def __str__(self) -> str:
        lines = [self.title, *_paragraphs(self.entries)]
        if self.columns and self.entries:
            lines.append("")
        if self.columns:
            lines += _table(self.columns)
        if self.warnings:
            lines += ["", *_paragraphs(("Warning", text) for text in self.warnings)]
        return "\n".join(lines)


def _paragraphs(entries: Iterable[tuple[str, str]]) -> list[str]:
    wrapper = textwrap.TextWrapper(WIDTH, subsequent_indent=" " * 13, break_on_hyphens=False, break_long_words=False)
    lines = []
    for heading, text in entries:
        if text:
            wrapper.initial_indent = f"  {heading:<11}"
            lines.append(wrapper.fill(text).replace("\0", " "))
    return lines


def unbroken(formula: str) -> str:
    """Keeps a formula on one line of a paragraph."""
    return formula.replace(" ", "\0")


def _cells(columns: Columns) -> list[list[str]]:
    return [list(columns), *([str(row[0]), *map(cell, row[1:])] for row in zip(*columns.values(), strict=True))]


def _table(columns: Columns) -> list[str]:
    cells = _cells(columns)
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return [("  " + "  ".join(map(str.ljust, row, widths))).rstrip() for row in cells]


def cell(value: Any) -> str:
    if value is None or value != value:
        return "-"
    if isinstance(value, float):
        return f"{value:.6g}"
    return f"{value:,}" if isinstance(value, int) else str(value)


class Reporting:
    """Prints as its report."""

    def _report(self) -> Report:
        raise NotImplementedError

    def __str__(self) -> str:
        return str(self._report())
