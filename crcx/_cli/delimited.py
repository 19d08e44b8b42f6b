"""Reading CSV and its kin. The header is the first row that has the columns asked for."""

import csv
import gzip
import io
import re
import warnings
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any, Literal

from crcx._cli import numerals
from crcx._cli.columns import HEAD, header_row
from crcx._cli.table import Notice, Request, Table
from crcx._support import optional_module

Quoting = Literal[0, 3]  # csv's QUOTE_MINIMAL and QUOTE_NONE
BLOCK_BYTES = 1 << 24  # a wide file needs large blocks, since each has an array for every column
ENCODINGS = ["utf-8", "cp1252", "latin-1"]  # in turn, for a file with no byte order mark; the last takes any bytes
LINE_BREAK = re.compile(r"\r\n?|\n")
ROW_NAMES = (
    "every row has one cell more than the header, as with R's row names. Write it with "
    "write.table(x, file, row.names = FALSE), or give the first column a name."
)
WRITES_THE_MARK = {
    "utf-8": "utf-8-sig",
    "utf-16le": "utf-16",
    "utf-16be": "utf-16",
    "utf-32le": "utf-32",
    "utf-32be": "utf-32",
}


def _head(
    data: bytes, delimiter: str, count: int = HEAD, quoting: Quoting = csv.QUOTE_MINIMAL
) -> tuple[list[list[str]], int, io.TextIOWrapper]:
    """The first rows, how many lines they take, and the text after them."""
    text = io.TextIOWrapper(io.BytesIO(data), "utf-8", newline="")
    rows = []
    reader = csv.reader(text, delimiter=delimiter, quoting=quoting)
    with suppress(csv.Error):  # with the wrong delimiter, a cell can be overlong
        for row in islice(reader, count):
            rows.append(row)
    return rows, reader.line_num, text


def _quotes_are_text(data: bytes, above: int, width: int) -> bool:
    """Whether a TSV has a row on each line, which reading with quotes would not give."""
    lines = [line for line in _head(data, "\t", above)[2] if line.strip()]
    if any(line.count("\t") != width - 1 for line in lines):
        return False
    usual_limit = csv.field_size_limit(2**31 - 1)
    try:
        rows = csv.reader((line for line in lines if '"' in line), delimiter="\t", strict=True)
        return any(len(row) != width or rows.line_num != number for number, row in enumerate(rows, 1))
    except csv.Error:
        return True
    finally:
        csv.field_size_limit(usual_limit)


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


def _cells(data: bytes, delimiter: str, above: int, width: int, numeric: list[int], mark: str, quoting: Quoting) -> Any:
    """As text, but for the `numeric` columns if they hold bare numbers.

    Arrow is fast, and pandas also takes rows of differing lengths.
    """
    pandas, arrow, arrow_csv = (optional_module(name, "files") for name in ("pandas", "pyarrow", "pyarrow.csv"))
    _, lines, rest = _head(data, delimiter, above)
    texts = dict.fromkeys(map(str, range(width)), arrow.large_string())
    numbers = dict.fromkeys(map(str, numeric), arrow.float64())
    has_quotes = quoting != csv.QUOTE_NONE and b'"' in data
    attempts = [texts | numbers, texts] if numbers else [texts]
    for types in attempts:
        with suppress(arrow.ArrowException):
            table = arrow_csv.read_csv(
                arrow.BufferReader(data),
                arrow_csv.ReadOptions(skip_rows=lines, column_names=list(texts), block_size=BLOCK_BYTES),
                arrow_csv.ParseOptions(
                    delimiter=delimiter,
                    quote_char='"' if has_quotes else False,
                    newlines_in_values=has_quotes,
                    ignore_empty_lines=False,
                ),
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
        quoting=quoting,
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
    quoting: Quoting = csv.QUOTE_MINIMAL
    if delimiter == "\t" and b'"' in data and _quotes_are_text(data, above + 1, len(header)):
        quoting = csv.QUOTE_NONE
        body = _head(data, delimiter, quoting=quoting)[0][_head(data, delimiter, above + 1)[1] :]
    try:
        places = request.resolve(header)
    except ValueError as error:
        if request.encoding or all(name.isascii() and name.isprintable() for name in header):
            raise
        raise ValueError(f"{error}. It was read as {encoding}; --encoding names another.") from None
    numeric = request.numeric_places(places)
    mark = request.decimal or numerals.evident_mark(row[place] for row in body for place in numeric if place < len(row))
    parsed = places["scores"] if mark and not request.as_typed else []
    cells = _cells(data, delimiter, above + 1, max(map(len, [header, *body])), parsed, mark or ".", quoting)
    cells.index = range(above + 2, above + 2 + len(cells))
    if b'"' in data:
        _note_spans(path, cells)
    for place in cells.columns[len(header) :]:
        if len(extra := cells.pop(place).dropna().astype(str).str.strip().loc[lambda cell: cell != ""]):
            if len(extra) == len(cells) > 1 and len(body[0]) == len(header) + 1:
                raise ValueError(ROW_NAMES)
            raise ValueError(f"row {extra.index[0]} has more cells than the header. Is a {delimiter!r} not quoted?")
    return Table(path, header, cells, places, mark, delimiter, encoding)


def _note_spans(path: str, cells: Any) -> None:
    """Cells that span lines are ordinary, but two stray quotes give one too, which holds the rows between them."""
    spans: dict[int, int] = {}
    for _, column in cells.items():
        if column.dtype.kind != "f":
            text = column.astype(str)
            for row, cell in text[text.str.contains("[\r\n]", na=False)].items():
                spans[row] = max(spans.get(row, 0), len(LINE_BREAK.split(cell)))
    if not spans:
        return
    warnings.warn(
        f"{path} has quoted cells that span lines, first in row {min(spans)}; the longest spans "
        f"{max(spans.values()):,} lines. If those are stray quotes, the rows between them were not read.",
        Notice,
        stacklevel=1,
    )
