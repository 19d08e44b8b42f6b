"""What commands give: tables, printed facts and pictures. Files are replaced atomically, and users' text stays text."""

import codecs
import inspect
import io
import json
import os
import re
import sys
import warnings
from argparse import Namespace
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import date, time
from pathlib import Path
from types import SimpleNamespace
from typing import Any, TextIO

import numpy as np

from crcx._cli.cells import LINE_BREAK, parse
from crcx._cli.columns import FLAGS
from crcx._cli.inputs import Inputs
from crcx._cli.record import given_metadata
from crcx._cli.table import Table
from crcx._results.decisions import Decisions
from crcx._results.report import Report
from crcx._results.saving import Record, plain
from crcx._support import optional_module, replacing

SUFFIXES = (".csv", ".tsv", ".txt", ".jsonl", ".xlsx", ".parquet", ".npy")
FORMULA_STARTS = ("=", "+", "-", "@")
CELLS_AT_ONCE = 1 << 22
NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def _guarded(cell: str) -> str:
    """A spreadsheet would run such text as a formula, even after a tab or a carriage return."""
    risky = cell.lstrip().startswith(FORMULA_STARTS)
    return f"'{cell}" if risky and parse(cell, ".") is None and parse(cell, ",") is None else cell


def _field(cell: str, delimiter: str) -> str:
    cell = _guarded(cell)
    return '"' + cell.replace('"', '""') + '"' if any(mark in cell for mark in f'"\r\n{delimiter}') else cell


def _fields(column: Any, delimiter: str, mark: str, is_plain: bool) -> Any:
    """A column as the text of its fields, in Arrow."""
    arrow = optional_module("pyarrow", "files")
    compute = optional_module("pyarrow.compute", "files")
    if column.dtype.kind in "iu":
        return arrow.array(column, from_pandas=True).cast(arrow.large_string()).fill_null("")
    if column.dtype == object:  # NumPy would print a list without its commas, and round it
        column = column.map(lambda cell: str(cell.tolist() if hasattr(cell, "tolist") else cell), na_action="ignore")
    text = column if is_plain else column.astype(str).where(column.notna(), "")
    text = arrow.array(text, arrow.large_string(), from_pandas=True)
    if is_plain:
        return text
    if column.dtype.kind == "f":
        text = compute.replace_substring(text, ".", mark)
    if not compute.any(compute.match_substring_regex(text, rf'^\s*[=+\-@]|["\r\n{delimiter}]')).as_py():
        return text
    return arrow.array([_field(cell, delimiter) for cell in text.to_pylist()], arrow.large_string())


def _delimited(table: Table, added: Any, target: TextIO, delimiter: str) -> None:
    arrow = optional_module("pyarrow", "files")
    compute = optional_module("pyarrow.compute", "files")
    mark = table.mark or "."
    between = arrow.scalar(delimiter, arrow.large_string())
    columns = [_fields(column, delimiter, mark, place in table.plain) for place, column in table.cells.items()]
    columns += [_fields(column, delimiter, mark, False) for _, column in added.items()]
    target.write(delimiter.join(_field(name, delimiter) for name in (*table.header, *added)) + "\r\n")
    step = max(1, CELLS_AT_ONCE // len(columns))
    for start in range(0, len(table.cells), step):
        lines = compute.binary_join_element_wise(*(column[start : start + step] for column in columns), between)
        target.write("\r\n".join(lines.to_pylist()) + "\r\n")


def _fits_a_cell(value: Any) -> bool:
    """A spreadsheet has 15 digits, no time zones and no lists."""
    if isinstance(value, (date, time)):
        return getattr(value, "tzinfo", None) is None
    return abs(value) < 10**15 if isinstance(value, int) else value is None or isinstance(value, (str, float))


def _excel(header: list[str], cells: list[list[Any]], target: Path) -> None:
    openpyxl = optional_module("openpyxl", "files")
    if len(cells) >= 2**20 or len(header) > 2**14:
        raise ValueError("the table has more rows or columns than an xlsx sheet. Write csv or parquet.")
    rows = [[value if _fits_a_cell(value) else str(value) for value in row] for row in (header, *cells)]
    for value in (value for row in rows for value in row if isinstance(value, str)):
        if len(value) > 32767 or NOT_IN_XML.search(value):
            problem = "it is too long, or has a control character or one such as U+FFFF"
            raise ValueError(f"xlsx cannot hold {value[:40]!r}: {problem}. Write csv.")
    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet()

    def cell(value: Any) -> Any:
        made = openpyxl.cell.WriteOnlyCell(sheet, value)
        if isinstance(value, str):
            made.value = LINE_BREAK.sub("\n", value)  # a sheet's own. On Windows, openpyxl would make two of CRLF.
            made.data_type = "s"
        elif isinstance(value, float):  # openpyxl would round to 16 digits, and leave an infinity empty
            made.value = repr(value)
            made.data_type = "n" if abs(value) < float("inf") else "s"
        return made

    # After a failed write, openpyxl's open files would fail again as they are collected, each with a traceback.
    try:
        for row in rows:
            sheet.append([cell(value) for value in row])
    except OSError:
        with suppress(OSError, StopIteration):
            sheet.close()
        raise
    book.save(packed := io.BytesIO())
    target.write_bytes(packed.getbuffer())


def _json_lines(header: list[str], cells: list[list[Any]], target: Path) -> None:
    def listed_or_text(value: Any) -> Any:
        return value.tolist() if hasattr(value, "tolist") else str(value)

    if len(set(header)) < len(header):
        raise ValueError("two columns have one name, which JSON cannot hold. Write csv.")
    with target.open("w", encoding="utf-8", newline="") as file:
        file.writelines(json.dumps(dict(zip(header, row, strict=True)), default=listed_or_text) + "\n" for row in cells)


def _parquet(table: Table, added: Any, target: Path) -> None:
    arrow = optional_module("pyarrow", "files")
    parquet = optional_module("pyarrow.parquet", "files")
    if table.parquet is None:
        cells = table.cells
        mixed = [place for place, column in cells.items() if column.dtype == object and column.map(type).nunique() > 1]
        own = arrow.Table.from_pandas(
            cells.astype(dict.fromkeys(mixed, "string")).set_axis(table.header, axis=1), preserve_index=False
        ).replace_schema_metadata()
    else:
        own = parquet.read_table(table.parquet)
        own = own if len(own) == len(table.cells) else own.take(table.cells.index.to_numpy() - 1)
    more = arrow.Table.from_pandas(added, preserve_index=False)
    schema = arrow.schema([*own.schema, *more.schema], own.schema.metadata)
    parquet.write_table(arrow.table([*own.columns, *more.columns], schema=schema), target)


def _rows(table: Table, added: Any) -> list[list[Any]]:
    cells = optional_module("pandas", "files").concat([table.cells, added], axis=1)
    return cells.astype(object).where(cells.notna(), None).to_numpy().tolist()


def _standard_output(encoding: str) -> Any:
    """A pipe or a file gets the bytes that --output would write. A terminal keeps its own encoding."""
    if sys.stdout.isatty() or not hasattr(sys.stdout, "buffer"):
        return sys.stdout
    return codecs.getwriter(encoding)(sys.stdout.buffer)


def write(table: Table, columns: dict[str, Any], path: str | None) -> None:
    """The table's own columns and then the added ones. Text keeps the delimiter, mark and encoding that it came in."""
    if clashes := set(columns) & set(table.header):
        raise ValueError(f"{table.path} has a column {min(clashes)!r} already. Rename or remove it.")
    added = optional_module("pandas", "files").DataFrame(columns, index=table.cells.index, copy=False)
    suffix = Path(path or "").suffix.lower()
    if table.encoding in ("cp1252", "latin-1") and suffix not in (".csv", ".tsv", ".txt"):
        warnings.warn(
            f"{table.path} was read as {table.encoding}. If its text comes out wrong, pass --encoding.", stacklevel=1
        )
    if path is None:
        return _delimited(table, added, _standard_output(table.encoding or "utf-8"), table.delimiter)
    with replacing(path) as draft:
        if suffix == ".xlsx":
            _excel([*table.header, *added], _rows(table, added), draft)
        elif suffix == ".jsonl":
            _json_lines([*table.header, *added], _rows(table, added), draft)
        elif suffix == ".parquet":
            _parquet(table, added, draft)
        else:
            delimiter = "\t" if suffix == ".tsv" else table.delimiter
            with draft.open("w", encoding=table.encoding or "utf-8", newline="") as file:
                _delimited(table, added, file, "," if (suffix, delimiter) == (".csv", "\t") else delimiter)


def write_array(array: Any, path: str) -> None:
    with replacing(path) as draft, draft.open("wb") as file:
        # Given the file itself, NumPy writes through C's buffer, and misses an error in flushing that.
        np.lib.format.write_array(SimpleNamespace(write=file.write), array, allow_pickle=False)


def _is_same_file(path: str, other: str) -> bool:
    if os.path.exists(path) and os.path.exists(other):
        return os.path.samefile(path, other)
    return os.path.realpath(path) == os.path.realpath(other)


def check_outputs(arguments: Namespace) -> None:
    """Before any work, so that nothing is lost and no work is wasted."""
    given = [getattr(arguments, name, None) for name in ("file", "new", "calibration", "images", *FLAGS)]
    paths = [one for names in given if names for one in ([names] if isinstance(names, str) else names)]
    for target in filter(None, (getattr(arguments, name, None) for name in ("output", "state", "plot"))):
        if any(_is_same_file(target, path) for path in paths):
            raise ValueError(f"{target} is named twice, and would be overwritten. Choose another name.")
        paths.append(target)
    if hasattr(arguments, "metadata") and given_metadata(arguments) and not getattr(arguments, "output", True):
        raise ValueError("--metadata is kept in a saved file, so it needs --output")
    if getattr(arguments, "plot", None):
        optional_module("matplotlib", "plot")
        if Path(arguments.plot).suffix.lower() not in (".png", ".svg", ".pdf", ".jpg"):
            raise ValueError("--plot must end in .png, .svg, .pdf or .jpg")


def output_suffix(arguments: Namespace) -> str:
    suffix = Path(arguments.output or "-.csv").suffix.lower()
    if suffix not in SUFFIXES:
        raise ValueError(f"--output must end in one of {', '.join(SUFFIXES)}")
    return suffix


def write_answers(
    arguments: Namespace, table: Table | None, answers: Any, columns: Callable[[], dict[str, Any]], noun: str
) -> None:
    """As an array, or as columns beside the table's. Without --output, --json prints them instead."""
    if output_suffix(arguments) == ".npy":
        if not isinstance(answers, np.ndarray):
            raise ValueError(f"the {noun} differ in length, which npy cannot hold. Write jsonl or parquet.")
        write_array(answers, arguments.output)
    elif arguments.output or not arguments.json:
        if table is None:
            raise ValueError(
                f"the {noun} of a whole array need --output FILE.npy or --json. For an npy table, pass --scores '*'."
            )
        write(table, columns(), arguments.output)


def set_columns(sets: Any, inputs: Inputs) -> dict[str, Any]:
    names = inputs.columns["scores"]
    if getattr(sets, "ndim", 0) == 1 and sets.dtype.kind == "i":
        return {"crcx_decision" if isinstance(inputs.engine, Decisions) else "crcx_model": sets}
    if inputs.has_lists and (not inputs.on_classes or sets.dtype == bool):  # a list in, a list out
        if sets[0].dtype == bool:
            return {f"crcx_keep_{names[0]}": [row.astype(int).tolist() for row in sets]}
        return {f"crcx_{side}": [row[..., end].tolist() for row in sets] for end, side in enumerate(("lower", "upper"))}
    if sets.dtype == bool:
        return {
            f"crcx_keep_{name}": column
            for name, column in zip(names, sets.reshape(len(sets), -1).T.astype(int), strict=True)
        }
    ends = sets.reshape(len(sets), -1, 2)
    suffixes = [f"_{output + 1}" for output in range(ends.shape[1])] if ends.shape[1] > 1 else [""]
    return {
        f"crcx_{side}{suffix}": ends[:, output, index]
        for output, suffix in enumerate(suffixes)
        for index, side in enumerate(("lower", "upper"))
    }


def draw(path: str | None, name: str, subject: Any, *data: Any, **options: Any) -> None:
    if not path:
        return
    height = min(max(4.4, 0.25 * len(subject)), 100) if isinstance(subject, Mapping) else 4.4
    figure = optional_module("matplotlib.figure", "plot").Figure(figsize=(7, height), layout="constrained")
    getattr(optional_module("crcx.plot", "plot"), name)(subject, *data, ax=figure.add_subplot(), **options)
    with replacing(path) as draft:
        figure.savefig(draft, dpi=150)


def _facts(subject: Any, names: str) -> dict[str, Any]:
    present = {name: getattr(subject, name) for name in names.split() if hasattr(subject, name)}
    facts = {
        name: value for name, value in present.items() if not inspect.ismethod(value)
    }  # as a shifted lambda_hat is
    if isinstance(subject, Mapping):
        facts["members"] = {key: _facts(member, names) for key, member in subject.items()}
    return facts


def print_facts(
    arguments: Namespace,
    subject: Any,
    names: str,
    columns: dict[str, list[str]],
    more: Record | None = None,
    in_words: Report | None = None,
) -> None:
    """`more` are facts that the subject lacks."""
    if arguments.json:
        facts = _facts(subject, names) | (more or {}) | {"columns": columns, "report": str(subject)}
        print(json.dumps(plain(facts, nan=None), indent=1))
        return
    print(subject)
    if in_words:
        print(f"\n{in_words}")
    if any(columns.values()):
        print("\nColumns", *(f"  {flag:<10} {', '.join(found)}" for flag, found in columns.items() if found), sep="\n")
