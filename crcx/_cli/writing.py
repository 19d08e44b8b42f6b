"""Writing a table, atomically. Users' text stays text."""

import sys
import warnings
from datetime import date, time
from pathlib import Path
from typing import Any

from crcx._cli import numerals
from crcx._cli.table import Table
from crcx._support import optional_module, replacing

SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx", ".parquet", ".npy")
FORMULA_STARTS = ("=", "+", "-", "@")


def _guarded(cell: Any) -> Any:
    """A spreadsheet would run such text as a formula."""
    risky = isinstance(cell, str) and cell.startswith(FORMULA_STARTS)
    return f"'{cell}" if risky and numerals.parse(cell, ".") is None and numerals.parse(cell, ",") is None else cell


def _delimited(header: list[str], cells: Any, target: Any, delimiter: str, mark: str, encoding: str) -> None:
    cells = cells.copy()
    for place in cells.columns:
        if cells[place].dtype.kind not in "fiubmM":
            column = cells[place].astype(object)
            risky = column.astype(str).str.startswith(FORMULA_STARTS).to_numpy(bool, na_value=False)
            cells[place] = column.mask(risky, column[risky].map(_guarded))
    # With CRLF, a lone CR or LF inside a cell is always quoted.
    cells.to_csv(
        target,
        sep=delimiter,
        header=list(map(_guarded, header)),
        index=False,
        decimal=mark,
        encoding=encoding,
        lineterminator="\r\n",
    )


def _fits_a_cell(value: Any) -> bool:
    """A spreadsheet has 15 digits, no time zones and no lists."""
    if isinstance(value, (date, time)):
        return getattr(value, "tzinfo", None) is None
    return abs(value) < 10**15 if isinstance(value, int) else value is None or isinstance(value, (str, float))


def _excel(header: list[str], cells: Any, target: Path) -> None:
    openpyxl = optional_module("openpyxl", "files")
    if len(cells) >= 2**20 or len(header) > 2**14:
        raise ValueError("the table has more rows or columns than an xlsx sheet. Write csv or parquet.")
    rows = [header, *cells.astype(object).where(cells.notna(), None).to_numpy().tolist()]
    rows = [[value if _fits_a_cell(value) else str(value) for value in row] for row in rows]
    for value in (value for row in rows for value in row if isinstance(value, str)):
        if len(value) > 32767 or openpyxl.cell.cell.ILLEGAL_CHARACTERS_RE.search(value):
            raise ValueError(f"xlsx cannot hold {value[:40]!r}: it is too long, or has a control character. Write csv.")
    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet()

    def cell(value: Any) -> Any:
        made = openpyxl.cell.WriteOnlyCell(sheet, value)
        if isinstance(value, str):
            made.data_type = "s"
        elif isinstance(value, float):  # openpyxl would round to 16 digits, and leave an infinity empty
            made.value = repr(value)
            made.data_type = "n" if abs(value) < float("inf") else "s"
        return made

    for row in rows:
        sheet.append([cell(value) for value in row])
    book.save(target)


def write(table: Table, added: dict[str, Any], path: str | None) -> None:
    """The table's own columns and then the added ones. Text keeps the delimiter, mark and encoding that it came in."""
    if clashes := set(added) & set(table.header):
        raise ValueError(f"{table.path} has a column {min(clashes)!r} already. Rename or remove it.")
    header, cells, mark = [*table.header, *added], table.cells.copy(), table.mark or "."
    for column in added.values():
        cells[len(cells.columns)] = column
    suffix = Path(path or "").suffix.lower()
    if table.encoding in ("cp1252", "latin-1") and suffix not in (".csv", ".tsv", ".txt"):
        warnings.warn(
            f"{table.path} was read as {table.encoding}. If its text comes out wrong, pass --encoding.", stacklevel=1
        )
    if path is None:
        return _delimited(header, cells, sys.stdout, table.delimiter, mark, "utf-8")
    with replacing(path) as draft:
        if suffix == ".xlsx":
            _excel(header, cells, draft)
        elif suffix == ".parquet":
            optional_module("pyarrow", "files")
            mixed = [
                place
                for place in cells.columns
                if cells[place].dtype == object and cells[place].map(type).nunique() > 1
            ]
            cells.astype(dict.fromkeys(mixed, "string")).set_axis(header, axis=1).to_parquet(draft, index=False)
        else:
            delimiter = "\t" if suffix == ".tsv" else table.delimiter
            if suffix == ".csv" and delimiter == "\t":
                delimiter = ","
            _delimited(header, cells, draft, delimiter, mark, table.encoding or "utf-8")
