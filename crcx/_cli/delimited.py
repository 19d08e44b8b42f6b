"""Reading CSV and its kin. The header is the first row that has the columns asked for."""

import csv
import gzip
import io
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

from crcx._cli import numerals
from crcx._cli.columns import HEAD, header_row, resolve
from crcx._cli.table import Request, Table
from crcx._support import optional_module

BLOCK_BYTES = 1 << 24  # a wide file needs large blocks, since each has an array for every column
ENCODINGS = ["utf-8", "cp1252", "latin-1"]  # in turn, for a file with no byte order mark; the last takes any bytes
WRITES_THE_MARK = {
    "utf-8": "utf-8-sig",
    "utf-16le": "utf-16",
    "utf-16be": "utf-16",
    "utf-32le": "utf-32",
    "utf-32be": "utf-32",
}


def _head(data: bytes, delimiter: str, count: int = HEAD) -> tuple[list[list[str]], int, io.TextIOWrapper]:
    """The first rows, how many lines they take, and the text after them."""
    text = io.TextIOWrapper(io.BytesIO(data), "utf-8", newline="")
    rows = []
    reader = csv.reader(text, delimiter=delimiter)
    with suppress(csv.Error):  # with the wrong delimiter, a cell can be overlong
        for row in islice(reader, count):
            rows.append(row)
    return rows, reader.line_num, text


def text_bytes(path: str) -> bytes:
    data = Path(path).read_bytes()
    return gzip.decompress(data) if path.lower().endswith(".gz") else data


def as_utf8(data: bytes, encoding: str | None) -> tuple[bytes, str]:
    """The text without a byte order mark, and the encoding that writes it back as it came."""
    if encoding:
        return data.decode(encoding).removeprefix("\ufeff").encode(), encoding
    decoded = optional_module("bs4", "files").UnicodeDammit(data, user_encodings=ENCODINGS)
    marked = WRITES_THE_MARK.get(decoded.detector.sniffed_encoding)
    encoding = marked or decoded.original_encoding
    return data if encoding == "utf-8" else decoded.unicode_markup.encode(), encoding  # a large file is not copied


def _cells(data: bytes, delimiter: str, above: int, width: int, numeric: list[int], mark: str) -> Any:
    """As text, but for the `numeric` columns if they hold bare numbers.

    Arrow is fast, and pandas also takes rows of differing lengths.
    """
    pandas, arrow, arrow_csv = (optional_module(name, "files") for name in ("pandas", "pyarrow", "pyarrow.csv"))
    _, lines, rest = _head(data, delimiter, above)
    texts = dict.fromkeys(map(str, range(width)), arrow.large_string())
    numbers = dict.fromkeys(map(str, numeric), arrow.float64())
    attempts = [texts | numbers, texts] if numbers else [texts]
    for types in attempts:
        with suppress(arrow.ArrowException):
            table = arrow_csv.read_csv(
                arrow.BufferReader(data),
                arrow_csv.ReadOptions(skip_rows=lines, column_names=list(texts), block_size=BLOCK_BYTES),
                arrow_csv.ParseOptions(delimiter=delimiter, newlines_in_values=b'"' in data, ignore_empty_lines=False),
                arrow_csv.ConvertOptions(
                    column_types=types, null_values=[""], strings_can_be_null=True, decimal_point=mark
                ),
            )
            return table.to_pandas(types_mapper=pandas.ArrowDtype).set_axis(range(width), axis=1)
    return pandas.read_csv(
        rest,
        sep=delimiter,
        header=None,
        names=range(width + 1),  # rows may end in delimiters that the header lacks
        dtype=str,
        keep_default_na=False,
        na_values=[""],
        skip_blank_lines=False,
    )


def read_delimited(path: str, request: Request) -> Table:
    data, encoding = as_utf8(text_bytes(path), request.encoding)
    heads = {delimiter: _head(data, delimiter)[0] for delimiter in ",;\t|"}
    found = {delimiter: header_row(rows, request.wanted) for delimiter, rows in heads.items()}
    delimiter = max(found, key=lambda delimiter: found[delimiter].fit)
    if found[delimiter].fit.cells == 1:  # in a file of one column, a comma is a decimal mark
        delimiter = "\t"
    above = found[delimiter].row
    header, *body = heads[delimiter][above:] or [[]]
    try:
        places = resolve(header, request.wanted)
    except ValueError as error:
        if request.encoding or all(name.isascii() and name.isprintable() for name in header):
            raise
        raise ValueError(f"{error}. It was read as {encoding}; --encoding names another.") from None
    numeric = request.numeric_places(places)
    mark = request.decimal or numerals.evident_mark(row[place] for row in body for place in numeric if place < len(row))
    parsed = places["scores"] if mark and not request.as_typed else []
    cells = _cells(data, delimiter, above + 1, max(map(len, [header, *body])), parsed, mark or ".")
    cells.index = range(above + 2, above + 2 + len(cells))
    if b'"' in data:
        _check_quotes(cells.drop(columns=numeric), delimiter, len(header))
    for place in cells.columns[len(header) :]:
        if len(extra := cells.pop(place).dropna().astype(str).str.strip().loc[lambda cell: cell != ""]):
            raise ValueError(f"row {extra.index[0]} has more cells than the header. Is a {delimiter!r} not quoted?")
    return Table(path, header, cells, places, mark, delimiter, encoding)


def _check_quotes(cells: Any, delimiter: str, width: int) -> None:
    """A quote that is not closed swallows rows: the cell then has a row's worth of delimiters for each line break."""
    for place in cells.columns:
        text = cells[place].astype(str)
        for row, cell in text[text.str.contains("[\r\n]", na=False)].items():
            breaks = sum(map(bool, cell.splitlines())) - 1
            if breaks > 0 and cell.count(delimiter) >= max(width - 1, 2) * breaks:
                raise ValueError(f"row {row} has a quote that is not closed, so that one cell holds the rows below")
