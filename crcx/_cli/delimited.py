"""From the text of a CSV file or its kin to a table.

Arrow reads rows of one length, and fast. `csv` reads the rest: the first rows, with any title, and ragged files.
"""

import csv
import io
import re
from collections.abc import Sequence
from contextlib import suppress
from itertools import islice
from typing import Any

import numpy as np

from crcx._cli.cells import BLANKS, LINE_BREAK, evident_mark, is_value
from crcx._cli.columns import HEAD, header_row
from crcx._cli.table import Request, Table
from crcx._support import optional_module

BLOCK_BYTES = 1 << 24  # a wide file needs large blocks, since each has an array for every column
LONGEST_CELL = 2**31 - 1
LINE = re.compile(rb"([^\r\n]*)(?:\r\n?|\n|\Z)")
LOOSE_QUOTE = re.compile(rb'(?<![^\t\r\n])"(?!(?:[^"\t\r\n]|"")*+"[\t\r\n])')  # it starts a cell, and does not end it
CONTROL = re.compile(rb"[\x00-\x08\x0e-\x1a]")
ROW_NAMES = (
    "every row has one cell more than the header, as with R's row names. Write it with "
    "write.table(x, file, row.names = FALSE), or give the first column a name."
)
AS_TEXT = 'Put a cell that has a quote in quotes, and double its own: "5 ft 6""".'


def _rows(data: bytes | memoryview, delimiter: str, quoted: bool = True) -> Any:
    text = io.TextIOWrapper(io.BytesIO(data), "utf-8", newline="")
    return csv.reader(text, delimiter=delimiter, quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE)


def _quotes_are_text(body: memoryview, width: int) -> bool:
    """Whether a TSV has a row on each line, which reading with quotes would not give."""
    lines = (line[1] for line in LINE.finditer(body) if line[1].strip())
    return bool(LOOSE_QUOTE.search(body)) and all(line.count(b"\t") == width - 1 for line in lines)


def _cells(body: memoryview, delimiter: str, width: int, quoted: bool, numeric: list[int], mark: str) -> Any:
    """In at least so many columns. As text, but for the `numeric` ones if they hold bare numbers, which is faster."""
    pandas, arrow, arrow_csv = (optional_module(name, "files") for name in ("pandas", "pyarrow", "pyarrow.csv"))
    texts = dict.fromkeys(map(str, range(width)), arrow.large_string())
    for types in [texts | dict.fromkeys(map(str, numeric), arrow.float64()), texts] if numeric else [texts]:
        with suppress(arrow.ArrowInvalid):
            table = arrow_csv.read_csv(
                arrow.BufferReader(body),
                arrow_csv.ReadOptions(column_names=list(texts), block_size=BLOCK_BYTES),
                arrow_csv.ParseOptions(
                    delimiter=delimiter, quote_char=quoted and '"', newlines_in_values=quoted, ignore_empty_lines=False
                ),
                arrow_csv.ConvertOptions(
                    column_types=types, null_values=[""], strings_can_be_null=True, decimal_point=mark
                ),
            )
            return table.to_pandas(types_mapper=pandas.ArrowDtype).set_axis(range(width), axis=1)
    cells = pandas.DataFrame(list(_rows(body, delimiter, quoted)), dtype=object)
    cells = cells.reindex(columns=range(max(width, cells.shape[1])))
    return cells.where(cells != "").astype(pandas.ArrowDtype(arrow.large_string()))


def _refuse_swallowed(number: int, row: Sequence[str], table: Table, numeric: list[int]) -> None:
    """Two stray quotes make one cell of the rows between them. Unlike a paragraph's, its lines have their numbers."""

    def is_row(cells: list[str]) -> bool:
        if len(cells) not in (len(table.header), len(row)):
            return False
        values = [cells[place] for place in numeric if cells[place] not in BLANKS]
        return bool(values) and all(map(is_value, values))

    text = table.delimiter.join(cell if LINE_BREAK.search(cell) else cell.replace(table.delimiter, ".") for cell in row)
    lines = [line.split(table.delimiter) for line in LINE_BREAK.split(text) if line.strip(table.delimiter + " ")]
    if sum(map(is_row, lines)) > max(1, len(lines) / 2):
        raise ValueError(
            f"row {number} has a quote that makes one cell of {len(lines):,} lines, which are rows of the table. "
            f"{AS_TEXT}"
        )


def _refuse_stray_quotes(table: Table, first: int, lines: int, numeric: list[int]) -> None:
    """`first` is the header's row, and so many `lines` follow it. The last is empty, unless a quote took it in."""
    cells, spanning = table.cells, {first: table.header}
    if not len(cells) or cells.iloc[-1].notna().any():
        raise ValueError(f"row {first + len(cells)} has a quote that is never closed. Is the file cut off? {AS_TEXT}")
    if lines != len(cells):
        texts = (column for _, column in cells.items() if column.dtype.kind != "f")
        some = cells[np.any([np.zeros(len(cells)), *(own.str.contains("[\r\n]", na=False) for own in texts)], 0)]
        spanning |= dict(zip(some.index, some.astype("string").fillna("").to_numpy().tolist(), strict=True))
    for number, row in spanning.items():
        _refuse_swallowed(number, row, table, numeric)


def _places(header: list[str], data: bytes, encoding: str, request: Request) -> dict[str, list[int]]:
    try:
        return request.resolve(header)
    except ValueError as error:
        if CONTROL.search(data, 0, 1024):
            raise ValueError(
                f"it is not text in {encoding}. Unpack it, or give it its format's suffix; --encoding names another."
            ) from None
        if request.encoding or all(name.isascii() and name.isprintable() for name in header):
            raise
        raise ValueError(f"{error}. It was read as {encoding}; --encoding names another.") from None


def read_delimited(path: str, data: bytes, encoding: str, request: Request) -> Table:
    """`data` is in UTF-8, and came in `encoding`."""
    csv.field_size_limit(LONGEST_CELL)
    if has_quotes := b'"' in data:
        data += b"\n" if data.endswith(b"\n") else b"\n\n"  # neither parser tells of a quote that is still open
    heads = {delimiter: list(islice(_rows(data, delimiter), HEAD)) for delimiter in ",;\t|"}
    found = {delimiter: header_row(rows, request.wanted) for delimiter, rows in heads.items()}
    delimiter = max(found, key=lambda delimiter: found[delimiter].fit)
    if found[delimiter].fit.cells == 1:  # in a file of one column, a comma is a decimal mark
        delimiter = "\t"
    above, rows = found[delimiter].row, _rows(data, delimiter)
    header: list[str] = next(islice(rows, above, None), [])
    places = _places(header, data, encoding, request)
    start = next(islice(LINE.finditer(data), rows.line_num - 1, None)).end()
    body, numeric, head = memoryview(data)[start:], request.numeric_places(places), heads[delimiter][above:]
    quoted = has_quotes and not (delimiter == "\t" and _quotes_are_text(body, len(header)))
    mark = request.decimal or evident_mark(row[place] for row in head[1:] for place in numeric if place < len(row))
    parsed = places.get("scores", []) if mark and not request.as_typed else []
    cells = _cells(body, delimiter, max(map(len, head)), quoted, parsed, mark or ".")
    cells.index = range(above + 2, above + 2 + len(cells))
    table = Table(path, header, cells, places, mark, delimiter, encoding)
    if has_quotes:
        _refuse_stray_quotes(table, above + 1, data.count(b"\n", start), numeric)
        table.cells = cells = cells.iloc[:-1]
    for place in cells.columns[len(header) :]:
        if len(extra := cells.pop(place).dropna().str.strip().loc[lambda cell: cell != ""]):
            if len(extra) == len(cells) > 1 and len(head[1]) == len(header) + 1:
                raise ValueError(ROW_NAMES)
            raise ValueError(f"row {extra.index[0]} has more cells than the header. Is a {delimiter!r} not quoted?")
    return table
