"""Layout of reports, in print and in notebooks. They are ASCII apart from users' own words, for any console."""

import html
import math
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from crcx._support import optional_module

WIDTH = 100
MOST_ROWS, MOST_WARNINGS = 20, 3  # in a notebook
LEFT = 'style="text-align: left; vertical-align: top; padding-right: 1em"'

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
    return f"{value:,}" if type(value) is int else str(value)


def _escaped(text: str) -> str:
    return html.escape(text).replace("\0", "&nbsp;")


def _html_row(heading: str, texts: Iterable[str], tag: str = "td") -> str:
    cells = "".join(f"<{tag} {LEFT}>{_escaped(text)}</{tag}>" for text in texts)
    return f"<tr><th {LEFT}>{_escaped(heading)}</th>{cells}</tr>"


def _html_table(columns: Columns) -> str:
    count = len(next(iter(columns.values())))
    header, *shown = _cells({name: column[:MOST_ROWS] for name, column in columns.items()})
    rows = [_html_row(header[0], header[1:], "th"), *(_html_row(name, texts) for name, *texts in shown)]
    more = f"<p>{count - MOST_ROWS:,} more rows are in the print and in to_frame().</p>" if count > MOST_ROWS else ""
    return f"<table>{''.join(rows)}</table>{more}"


def _as_html(report: Report) -> str:
    parts = [f"<p><strong>{_escaped(report.title)}</strong></p>"]
    warnings = [("Warning", text) for text in report.warnings[:MOST_WARNINGS]]
    if len(report.warnings) > MOST_WARNINGS:
        warnings.append(("", f"{len(report.warnings) - MOST_WARNINGS:,} more warnings are in the print."))
    if entries := [_html_row(heading, [text]) for heading, text in (*report.entries, *warnings) if text]:
        parts.append(f"<table>{''.join(entries)}</table>")
    if report.columns:
        parts.append(_html_table(report.columns))
    # These classes keep a notebook from reading dollar signs in users' names as formulas.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def attributes(subjects: Iterable[Any], names: str) -> dict[str, list[Any]]:
    """As columns, with NaN for None. One that they lack is left out."""
    subjects = list(subjects)
    found = {name: [getattr(own, name) for own in subjects] for name in names.split() if hasattr(subjects[0], name)}
    return {name: [math.nan if value is None else value for value in column] for name, column in found.items()}


class Reporting:
    """Shows its report in print and in notebooks, and its numbers as a frame."""

    def _report(self) -> Report:
        raise NotImplementedError

    def _table(self) -> tuple[str | None, Columns]:
        """The column that names the rows, if there are several, and all columns."""
        raise NotImplementedError

    def __str__(self) -> str:
        return str(self._report())

    def _repr_html_(self) -> str:
        return _as_html(self._report())

    def to_frame(self) -> Any:
        """A pandas frame with the attributes as columns, and a row for each group, class or split, or else one row."""
        index, columns = self._table()
        frame = optional_module("pandas", "files").DataFrame(columns)
        return frame.set_index(index) if index else frame
