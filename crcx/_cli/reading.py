"""From a file to a table. The header is the first row that has the columns asked for."""

import csv
import io
import warnings
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from crcx._cli import numerals
from crcx._cli.columns import Wanted, fit, resolve
from crcx._cli.table import Table, as_text
from crcx._support import optional_module

HEAD = 200  # rows in which the header must lie
ENCODINGS = ["ascii", "utf_8", "utf_16", "utf_32", "cp1252"]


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


def read(path: str, request: Request) -> Table:
    pandas = optional_module("pandas", "files")
    readers = {".xlsx": _excel, ".xlsm": _excel, ".parquet": _parquet, ".pq": _parquet, ".npy": _npy}
    suffix = Path(path).suffix.lower()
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


def _header_row(rows: list[list[str]], wanted: Wanted) -> tuple[tuple[bool, int, int], int]:
    """The first row that fits, or else the one that comes nearest, for the error message."""
    best = (False, 0, 0), 0
    for index, row in enumerate(rows):
        if (how := fit(row, wanted)) > best[0]:
            best = how, index
        if how[0]:
            break
    return best


def _records(data: bytes, encoding: str, delimiter: str) -> Iterator[list[str]]:
    try:
        yield from csv.reader(io.TextIOWrapper(io.BytesIO(data), encoding, newline=""), delimiter=delimiter)
    except csv.Error:  # with the wrong delimiter, a cell can be overlong
        return


def _encoding(data: bytes) -> str:
    guess = optional_module("charset_normalizer", "files").from_bytes(data, threshold=9, cp_isolation=ENCODINGS).best()
    if guess is None:
        raise ValueError("it is not text in a known encoding. Name one with --encoding, or use xlsx, Parquet or npy.")
    return "utf-8-sig" if (guess.encoding, guess.bom) == ("utf_8", True) else guess.encoding.replace("ascii", "utf-8")


def _text(pandas: Any, path: str, request: Request) -> Table:
    data = Path(path).read_bytes()
    encoding = request.encoding or _encoding(data)
    heads = {delimiter: list(islice(_records(data, encoding, delimiter), HEAD)) for delimiter in ",;\t|"}
    found = {delimiter: _header_row(rows, request.wanted) for delimiter, rows in heads.items()}
    delimiter = max(found, key=lambda delimiter: found[delimiter][0])
    above = found[delimiter][1]
    header, *body = heads[delimiter][above:] or [[]]
    try:
        places = resolve(header, request.wanted)
    except ValueError as error:
        doubt = not request.encoding and not encoding.startswith("utf")
        raise ValueError(f"{error}{f'. It was read as {encoding}; --encoding names another.' * doubt}") from None
    numeric, cells = request.numeric_places(places), None
    mark = request.decimal or numerals.evident_mark(row[place] for row in body for place in numeric if place < len(row))
    options = {
        "sep": delimiter,
        "encoding": encoding,
        "decimal": mark or ".",
        "skiprows": above + 1,
        "header": None,
        "names": range(max([len(header), *map(len, body)]) + 1),  # rows may end in delimiters that the header lacks
        "keep_default_na": False,
        "na_values": [""],
        "skip_blank_lines": False,
    }
    if tuple(map(int, pandas.__version__.split(".")[:2])) < (3, 1):  # later ones round correctly by default
        options["float_precision"] = "round_trip"
    if mark and mark != delimiter and not request.as_typed:
        texts = {place: "category" if flag == "label" else str for flag in places for place in places[flag]}
        with suppress(ValueError):  # some cell is not a plain number: as text, it is read or named
            cells = pandas.read_csv(io.BytesIO(data), dtype=texts | dict.fromkeys(numeric, float), **options)
    if cells is None:
        cells = pandas.read_csv(io.BytesIO(data), dtype=str, **options)
    cells.index = range(above + 2, above + 2 + len(cells))
    for place in cells.columns[len(header) :]:
        if len(extra := cells.pop(place).dropna().astype(str).str.strip().loc[lambda cell: cell != ""]):
            raise ValueError(f"row {extra.index[0]} has more cells than the header. Is a {delimiter!r} not quoted?")
    return Table(path, header, cells, places, mark, delimiter, encoding)


def _excel(pandas: Any, path: str, request: Request) -> Table:
    optional_module("openpyxl", "files")
    sheets = pandas.read_excel(
        path, [request.sheet] if request.sheet else None, header=None, dtype=object, na_filter=False
    )
    heads = {name: [list(map(as_text, row)) for row in sheet.head(HEAD).to_numpy()] for name, sheet in sheets.items()}
    found = {name: _header_row(rows, request.wanted) for name, rows in heads.items()}
    if len(fitting := [name for name in found if found[name][0][0]]) > 1:
        raise ValueError(f"the sheets {', '.join(map(repr, fitting))} all have these columns. Choose one with --sheet.")
    name = max(found, key=lambda name: found[name][0])
    header = (heads[name] or [[]])[found[name][1]]
    cells = sheets[name].iloc[found[name][1] + 1 :]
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
