"""From a file to a table: CSV and its kin, xlsx, Parquet, JSON and NumPy's files."""

import gzip
import hashlib
import io
import json
import os
import warnings
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np

from crcx._cli.cells import as_text
from crcx._cli.columns import FLAGS, HEAD, header_row
from crcx._cli.delimited import read_delimited
from crcx._cli.table import NoRows, Request, Table
from crcx._support import optional_module

ENCODINGS = ["utf-8", "cp1252", "latin-1"]  # in turn, for a file with no byte order mark; the last takes any bytes
UNREAD = (".xls", ".ods", ".npz", ".feather", ".arrow", ".zip", ".tar", ".bz2", ".xz", ".zst", ".7z")
WRITES_THE_MARK = {
    "utf-8": "utf-8-sig",
    "utf-16le": "utf-16",
    "utf-16be": "utf-16",
    "utf-32le": "utf-32",
    "utf-32be": "utf-32",
}
RECORDS = 'A JSON file must be a list of records, as pandas writes with to_json(orient="records"), or have one a line.'
PIPED: dict[str, str] = {}  # the SHA-256 of what came down each pipe, which cannot be read again


def file_bytes(path: str) -> bytes:
    data = Path(path).read_bytes()
    if not os.path.isfile(path):
        PIPED[path] = hashlib.sha256(data).hexdigest()
    return data


def sha256_of(path: str) -> str | None:
    """Of a file that has been read; of a folder, that of its parts' in order."""
    if os.path.isdir(path):
        parts = sorted(optional_module("pyarrow.parquet", "files").ParquetDataset(path).files)
        return hashlib.sha256("".join(str(sha256_of(part)) for part in parts).encode()).hexdigest()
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
    if decoded.unicode_markup is None:  # the last encoding takes any bytes, and the library hides why it failed
        raise MemoryError
    marked = WRITES_THE_MARK.get(decoded.detector.sniffed_encoding)
    encoding = marked or decoded.original_encoding
    return data if encoding == "utf-8" else decoded.unicode_markup.encode(), encoding  # a large file is not copied


def _text(path: str, request: Request) -> Table:
    return read_delimited(path, *as_utf8(text_bytes(path), request.encoding), request)


def read(path: str, request: Request) -> Table:
    optional_module("pandas", "files")
    suffix = ".parquet" if os.path.isdir(path) else Path(path.lower().removesuffix(".gz")).suffix
    readers = dict.fromkeys((".json", ".jsonl", ".ndjson"), _json)
    binary = {".xlsx": _excel, ".xlsm": _excel, ".parquet": _parquet, ".pq": _parquet, ".npy": _npy}
    if suffix in UNREAD or (suffix in binary and path.lower().endswith(".gz")):
        raise ValueError(f"{path} cannot be read. Unpack it, or save it as CSV, JSONL, xlsx, Parquet, npy or npz.")
    try:
        with warnings.catch_warnings(action="ignore"):  # those of the formats' libraries
            table = (readers | binary).get(suffix, _text)(path, request)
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
    arrow = optional_module("pyarrow", "files")
    source = path if os.path.isdir(path) else arrow.BufferReader(file_bytes(path))
    frame = optional_module("pandas", "files").read_parquet(source, dtype_backend="numpy_nullable")
    table = _from_frame(path, frame.reset_index() if any(frame.index.names) else frame, request)
    table.parquet = source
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

    def __init__(self, path: str, request: Request) -> None:
        data = file_bytes(path)
        try:
            with np.lib.npyio.NpzFile(io.BytesIO(data), allow_pickle=False) as file:
                places = request.resolve(file.files)
                self.names = {flag: [file.files[place] for place in places[flag]] for flag in FLAGS if flag in places}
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
