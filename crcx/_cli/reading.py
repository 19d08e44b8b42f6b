"""From a file to a table: CSV and its kin, xlsx, Parquet, JSON and NumPy's files."""

import csv
import gzip
import hashlib
import io
import json
import os
import re
import warnings
from contextlib import suppress
from datetime import datetime
from itertools import islice
from pathlib import Path
from typing import Any, Literal

import numpy as np

from crcx._cli.columns import HEAD, Wanted, header_row, resolve
from crcx._cli.table import NoRows, Notice, Request, Table, as_text, evident_mark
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
RECORDS = 'A JSON file must be a list of records, as pandas writes with to_json(orient="records"), or have one a line.'
PIPED: dict[str, str] = {}  # the SHA-256 of what came down each pipe, which cannot be read again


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


def file_bytes(path: str) -> bytes:
    data = Path(path).read_bytes()
    if not os.path.isfile(path):
        PIPED[path] = hashlib.sha256(data).hexdigest()
    return data


def sha256_of(path: str) -> str | None:
    """Of a file that has been read."""
    if not os.path.isfile(path):
        return PIPED.pop(path, None)
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def text_bytes(path: str) -> bytes:
    data = file_bytes(path)
    return gzip.decompress(data) if path.lower().endswith(".gz") else data


def as_utf8(data: bytes, encoding: str | None) -> tuple[bytes, str]:
    """The text without a byte order mark, and the encoding that writes it back as it came."""
    if not data:  # of which the library would log a complaint
        return data, encoding or "utf-8"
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
    mark = request.decimal or evident_mark(row[place] for row in body for place in numeric if place < len(row))
    parsed = places.get("scores", []) if mark and not request.as_typed else []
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


def read(path: str, request: Request) -> Table:
    optional_module("pandas", "files")
    suffix = Path(path.lower().removesuffix(".gz")).suffix
    readers = dict.fromkeys((".json", ".jsonl", ".ndjson"), _json)
    binary = {".xlsx": _excel, ".xlsm": _excel, ".parquet": _parquet, ".pq": _parquet, ".npy": _npy}
    if suffix in (".xls", ".ods", ".zip", ".tar", ".npz") or (suffix in binary and path.lower().endswith(".gz")):
        raise ValueError(f"{path} cannot be read. Unpack it, or save it as CSV, JSONL, xlsx, Parquet, npy or npz.")
    try:
        with warnings.catch_warnings(action="ignore"):  # those of the formats' libraries
            warnings.simplefilter("always", Notice)
            table = (readers | binary).get(suffix, read_delimited)(path, request)
    except (ImportError, MemoryError, FileNotFoundError, IsADirectoryError, PermissionError):
        raise
    except NoRows:
        raise NoRows(f"{path} has no header and no rows") from None
    except Exception as error:  # each format's library has errors of its own for a damaged file
        raise ValueError(f"{path}: {error}") from error
    table.cells = _without_empty_rows(table.cells, table.places.get("scores", [0])[0])
    if not len(table.cells):
        raise NoRows(f"{path} has no rows below its header")
    table.settle_mark(request.numeric_places(table.places))
    return table


def _without_empty_rows(cells: Any, first: int) -> Any:
    empty = cells
    for place in (first, *cells.columns):
        column = empty[place]
        blank = column.isna() if column.dtype.kind in "fiub" else column.isna() | (column.astype(str).str.strip() == "")
        if not blank.any():
            return cells
        empty = empty[blank]
    return cells.drop(empty.index)


def _shown(sheet: Any, cells: Any) -> None:
    """Puts back what pandas drops: the zeros of a format such as 000, the text of an error, and dates as dates."""
    for row in sheet.iter_rows():
        for cell in (cell for cell in row if cell.value is not None):
            if isinstance(cell.value, int) and set(cell.number_format) == {"0"} and len(cell.number_format) > 1:
                cells.iat[cell.row - 1, cell.column - 1] = f"{cell.value:0{len(cell.number_format)}}"
            elif cell.data_type == "e":
                cells.iat[cell.row - 1, cell.column - 1] = cell.value
            elif isinstance(cell.value, datetime) and cell.value.time() == datetime.min.time():
                cells.iat[cell.row - 1, cell.column - 1] = cell.value.date()


def _excel(path: str, request: Request) -> Table:
    optional_module("openpyxl", "files")
    with optional_module("pandas", "files").ExcelFile(io.BytesIO(file_bytes(path)), engine="openpyxl") as book:
        sheets = book.parse([request.sheet] if request.sheet else None, header=None, dtype=object, na_filter=False)
        if request.as_typed:
            for name, sheet in sheets.items():
                _shown(book.book[name], sheet)
    heads = {name: [list(map(as_text, row)) for row in sheet.head(HEAD).to_numpy()] for name, sheet in sheets.items()}
    found = {name: header_row(rows, request.wanted) for name, rows in heads.items()}
    if len(fitting := [name for name in found if found[name].fit.complete]) > 1:
        raise ValueError(f"the sheets {', '.join(map(repr, fitting))} all have these columns. Choose one with --sheet.")
    name = max(found, key=lambda name: found[name].fit)
    header = (heads[name] or [[]])[found[name].row]
    cells = sheets[name].iloc[found[name].row + 1 :]
    return Table(path, header, cells.set_axis(cells.index + 1), request.resolve(header), request.decimal, sheet=name)


def _from_frame(path: str, frame: Any, request: Request) -> Table:
    header = list(map(str, frame.columns))
    cells = frame.set_axis(range(len(header)), axis=1).set_axis(range(1, len(frame) + 1))
    return Table(path, header, cells, request.resolve(header), request.decimal)


def _parquet(path: str, request: Request) -> Table:
    optional_module("pyarrow", "files")
    data = file_bytes(path)
    frame = optional_module("pandas", "files").read_parquet(io.BytesIO(data), dtype_backend="numpy_nullable")
    table = _from_frame(path, frame.reset_index() if any(frame.index.names) else frame, request)
    table.parquet = data
    return table


def _json_records(text: bytes) -> dict[int, Any]:
    """By their numbers: a list of records, or one on each line."""
    if text.lstrip().startswith(b"["):
        return dict(enumerate(json.loads(text), 1))
    records = {}
    for number, line in enumerate(text.splitlines(), 1):
        try:
            if line.strip():
                records[number] = json.loads(line)
        except json.JSONDecodeError as error:
            raise ValueError(f"row {number} is not JSON: {error.msg}, at character {error.colno}. {RECORDS}") from None
    return records


def _json(path: str, request: Request) -> Table:
    records = _json_records(as_utf8(text_bytes(path), request.encoding)[0])
    for number, record in records.items():
        if not isinstance(record, dict):
            raise ValueError(f"row {number} must be one JSON object, whose keys name the columns")
        if record and all(isinstance(value, dict) for value in record.values()):
            raise ValueError(f"row {number} holds only objects. {RECORDS}")
    frame = optional_module("pandas", "files").DataFrame(list(records.values()), dtype=object)
    table = _from_frame(path, frame, request)
    table.cells.index = list(records)
    for place in request.numeric_places(table.places):
        table.cells[place] = table.cells[place].infer_objects()
    return table


class Archive:
    """The arrays of an npz file, found by name as columns are."""

    def __init__(self, path: str, wanted: Wanted, repeats: bool) -> None:
        data = file_bytes(path)
        try:
            with np.lib.npyio.NpzFile(io.BytesIO(data), allow_pickle=False) as file:
                places = resolve(file.files, wanted, repeats)
                self.names = {flag: [file.files[place] for place in places[flag]] for flag in wanted}
                parts = {flag: [file[name] for name in names] for flag, names in self.names.items()}
            self.arrays = {flag: np.stack(own, -1) if len(own) > 1 else own[0] for flag, own in parts.items()}
        except MemoryError:
            raise
        except Exception as error:  # zip and NumPy have several kinds for a damaged file
            problem = "it holds Python objects, and pickles are never read" if "pickle" in str(error) else error
            raise ValueError(f"{path}: {problem}") from error


def _npy(path: str, request: Request) -> Table:
    array = load_array(path)
    if array.ndim > 2:
        raise ValueError(f"an array of shape {array.shape} has no columns. Leave out --scores to use all of it.")
    return _from_frame(
        path, optional_module("pandas", "files").DataFrame(array.astype(array.dtype.newbyteorder("="))), request
    )


def load_array(path: str) -> Any:
    try:
        if Path(path).is_file():
            return np.lib.format.open_memmap(path, "r")
        return np.lib.format.read_array(io.BytesIO(file_bytes(path)), allow_pickle=False)  # a pipe
    except (FileNotFoundError, IsADirectoryError, PermissionError):
        raise
    except Exception as error:  # NumPy's header parser raises several kinds
        raise ValueError(
            f"{path} is not an npy file of numbers or strings (pickles are never read): {error}"
        ) from error
