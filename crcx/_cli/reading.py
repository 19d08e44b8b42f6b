"""From a file to a table."""

import io
import json
import warnings
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np

from crcx._cli.columns import HEAD, Wanted, header_row, resolve
from crcx._cli.delimited import as_utf8, read_delimited, text_bytes
from crcx._cli.table import Notice, Request, Table, as_text
from crcx._support import optional_module

RECORDS = 'A JSON file must be a list of records, as pandas writes with to_json(orient="records"), or have one a line.'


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
    with optional_module("pandas", "files").ExcelFile(io.BytesIO(Path(path).read_bytes()), engine="openpyxl") as book:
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
    return Table(path, header, cells.set_axis(cells.index + 1), request.resolve(header), request.decimal)


def _from_frame(path: str, frame: Any, request: Request) -> Table:
    header = list(map(str, frame.columns))
    cells = frame.set_axis(range(len(header)), axis=1).set_axis(range(1, len(frame) + 1))
    return Table(path, header, cells, request.resolve(header), request.decimal)


def _parquet(path: str, request: Request) -> Table:
    optional_module("pyarrow", "files")
    data = Path(path).read_bytes()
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
        data = Path(path).read_bytes()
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
        return np.lib.format.read_array(io.BytesIO(Path(path).read_bytes()), allow_pickle=False)  # a pipe
    except (FileNotFoundError, IsADirectoryError, PermissionError):
        raise
    except Exception as error:  # NumPy's header parser raises several kinds
        raise ValueError(
            f"{path} is not an npy file of numbers or strings (pickles are never read): {error}"
        ) from error
