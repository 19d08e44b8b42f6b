"""From a file to a table. The header is the first row that has the columns asked for."""

import csv
import io
import warnings
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from crcx._cli import numerals
from crcx._cli.columns import Fit, Wanted, fit, resolve
from crcx._cli.table import Table, as_text
from crcx._support import optional_module

HEAD = 200  # rows in which the header must lie
ENCODINGS = ["utf-8", "cp1252", "latin-1"]  # in turn, for a file with no byte order mark; the last takes any bytes
WRITES_THE_MARK = {
    "utf-8": "utf-8-sig",
    "utf-16le": "utf-16",
    "utf-16be": "utf-16",
    "utf-32le": "utf-32",
    "utf-32be": "utf-32",
}


@dataclass
class Request:
    wanted: Wanted
    numeric: Collection[str]  # the flags whose columns hold numbers
    encoding: str | None = None
    decimal: str | None = None
    sheet: str | None = None
    as_typed: bool = False  # keep every cell of a text file as text

    def numeric_places(self, places: dict[str, list[int]]) -> list[int]:
        return [place for flag in places if flag in self.numeric for place in places[flag]]


class Header(NamedTuple):
    fit: Fit
    row: int


def read(path: str, request: Request) -> Table:
    pandas = optional_module("pandas", "files")
    readers = {".xlsx": _excel, ".xlsm": _excel, ".parquet": _parquet, ".pq": _parquet, ".npy": _npy}
    suffix = Path(path).suffix.lower()
    if suffix in (".xls", ".ods", ".gz", ".zip", ".npz"):
        raise ValueError(f"{path}: {suffix} files are not read. Unpack it, or save it as CSV, xlsx, Parquet or npy.")
    try:
        with warnings.catch_warnings(action="ignore"):
            table = readers.get(suffix, _text)(pandas, path, request)
    except (ImportError, MemoryError, FileNotFoundError, IsADirectoryError, PermissionError):
        raise
    except Exception as error:  # each format's library has errors of its own for a damaged file
        raise ValueError(f"{path}: {error}") from error
    table.cells = _without_empty_rows(table.cells, table.places["scores"][0])
    if not len(table.cells):
        raise ValueError(f"{path} has no rows below its header")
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


def _header_row(rows: list[list[str]], wanted: Wanted) -> Header:
    """The first row that fits, or else the one that comes nearest, for the error message."""
    best = Header(Fit(complete=False, found=0, cells=0), 0)
    for index, row in enumerate(rows):
        if (how := fit(row, wanted)) > best.fit:
            best = Header(how, index)
        if how.complete:
            break
    return best


def _head(data: bytes, delimiter: str, count: int = HEAD) -> tuple[list[list[str]], io.TextIOWrapper]:
    """The first rows, and the text after them."""
    text, rows = io.TextIOWrapper(io.BytesIO(data), "utf-8", newline=""), []
    with suppress(csv.Error):  # with the wrong delimiter, a cell can be overlong
        for row in islice(csv.reader(text, delimiter=delimiter), count):
            rows.append(row)
    return rows, text


def _as_utf8(data: bytes, encoding: str | None) -> tuple[bytes, str]:
    """The text without a byte order mark, and the encoding that writes it back as it came."""
    if encoding:
        return data.decode(encoding).removeprefix("\ufeff").encode(), encoding
    decoded = optional_module("bs4", "files").UnicodeDammit(data, user_encodings=ENCODINGS)
    marked = WRITES_THE_MARK.get(decoded.detector.sniffed_encoding)
    return decoded.unicode_markup.encode(), marked or decoded.original_encoding


def _text(pandas: Any, path: str, request: Request) -> Table:
    data, encoding = _as_utf8(Path(path).read_bytes(), request.encoding)
    heads = {delimiter: _head(data, delimiter)[0] for delimiter in ",;\t|"}
    found = {delimiter: _header_row(rows, request.wanted) for delimiter, rows in heads.items()}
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
    numeric, cells = request.numeric_places(places), None
    mark = request.decimal or numerals.evident_mark(row[place] for row in body for place in numeric if place < len(row))
    options = {
        "sep": delimiter,
        "decimal": mark or ".",
        "header": None,
        "names": range(max([len(header), *map(len, body)]) + 1),  # rows may end in delimiters that the header lacks
        "keep_default_na": False,
        "na_values": [""],
        "skip_blank_lines": False,
    }
    if tuple(map(int, pandas.__version__.split(".")[:2])) < (3, 1):  # later ones round correctly by default
        options["float_precision"] = "round_trip"

    def parse(dtype: Any) -> Any:
        if (encoding, above) == ("utf-8", 0) and Path(path).is_file():  # given a path, pandas reads in parallel
            return pandas.read_csv(Path(path).absolute(), skiprows=1, compression=None, dtype=dtype, **options)
        return pandas.read_csv(_head(data, delimiter, above + 1)[1], dtype=dtype, **options)

    if mark and mark != delimiter and not request.as_typed:
        texts = {place: "category" if flag == "label" else str for flag in places for place in places[flag]}
        with suppress(ValueError):  # some cell is not a plain number: as text, it is read or named
            cells = parse(texts | dict.fromkeys(numeric, float))
    if cells is None:
        cells = parse(str)
    cells.index = range(above + 2, above + 2 + len(cells))
    if b'"' in data:
        _check_quotes(cells, delimiter, len(header))
    for place in cells.columns[len(header) :]:
        if len(extra := cells.pop(place).dropna().astype(str).str.strip().loc[lambda cell: cell != ""]):
            raise ValueError(f"row {extra.index[0]} has more cells than the header. Is a {delimiter!r} not quoted?")
    return Table(path, header, cells, places, mark, delimiter, encoding)


def _check_quotes(cells: Any, delimiter: str, width: int) -> None:
    """A quote that is not closed swallows rows: the cell then has a row's worth of delimiters for each line break."""
    for place in (place for place in cells.columns if cells[place].dtype.kind not in "fiub"):
        text = cells[place].astype(str)
        for row, cell in text[text.str.contains("[\r\n]", na=False)].items():
            breaks = sum(map(bool, cell.splitlines())) - 1
            if breaks > 0 and cell.count(delimiter) >= max(width - 1, 2) * breaks:
                raise ValueError(f"row {row} has a quote that is not closed, so that one cell holds the rows below")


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


def _excel(pandas: Any, path: str, request: Request) -> Table:
    optional_module("openpyxl", "files")
    with pandas.ExcelFile(Path(path), engine="openpyxl") as book:
        sheets = book.parse([request.sheet] if request.sheet else None, header=None, dtype=object, na_filter=False)
        for name in sheets if request.as_typed else ():
            _shown(book.book[name], sheets[name])
    heads = {name: [list(map(as_text, row)) for row in sheet.head(HEAD).to_numpy()] for name, sheet in sheets.items()}
    found = {name: _header_row(rows, request.wanted) for name, rows in heads.items()}
    if len(fitting := [name for name in found if found[name].fit.complete]) > 1:
        raise ValueError(f"the sheets {', '.join(map(repr, fitting))} all have these columns. Choose one with --sheet.")
    name = max(found, key=lambda name: found[name].fit)
    header = (heads[name] or [[]])[found[name].row]
    cells = sheets[name].iloc[found[name].row + 1 :]
    return Table(path, header, cells.set_axis(cells.index + 1), resolve(header, request.wanted), request.decimal)


def _from_frame(path: str, frame: Any, request: Request) -> Table:
    header = list(map(str, frame.columns))
    cells = frame.set_axis(range(len(header)), axis=1).set_axis(range(1, len(frame) + 1))
    return Table(path, header, cells, resolve(header, request.wanted), request.decimal)


def _parquet(pandas: Any, path: str, request: Request) -> Table:
    optional_module("pyarrow", "files")
    with open(path, "rb") as file:  # never a URL
        frame = pandas.read_parquet(file, dtype_backend="numpy_nullable")
    return _from_frame(path, frame.reset_index() if any(frame.index.names) else frame, request)


def _npy(pandas: Any, path: str, request: Request) -> Table:
    array = load_array(path)
    if array.ndim > 2:
        raise ValueError(f"an array of shape {array.shape} has no columns. Leave out --scores to use all of it.")
    return _from_frame(path, pandas.DataFrame(array.astype(array.dtype.newbyteorder("="))), request)


def load_array(path: str) -> Any:
    try:
        return np.lib.format.open_memmap(path, "r")
    except (FileNotFoundError, IsADirectoryError, PermissionError):
        raise
    except Exception as error:  # NumPy's header parser raises several kinds
        raise ValueError(
            f"{path} is not an npy file of numbers or strings (pickles are never read): {error}"
        ) from error
