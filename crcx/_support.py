"""Plumbing that knows nothing of crcx, for every layer: optional packages, their types, and safe writes."""

import importlib
import os
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from types import ModuleType
from typing import Any


def optional_module(name: str, extra: str) -> ModuleType:
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise ImportError(f'This needs {name.partition(".")[0]}: pip install "crcx-conformal[{extra}]"') from error


@lru_cache(maxsize=1 << 14, typed=True)
def folded(name: object) -> str:
    """One spelling for those that differ only in case, spaces or Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", str(name)).casefold().split())


def ordered_categories(column: Any) -> list[Any] | None:
    """Those of an ordered pandas categorical, Polars enum or Arrow dictionary, or of a table's first column."""
    if hasattr(type(column), "column_names"):
        column = column.column(0)
    elif hasattr(type(column), "columns") and len(column.columns):
        column = column[column.columns[0]]
    dtype: Any = getattr(column, "dtype", None)
    if hasattr(dtype, "pyarrow_dtype"):  # Arrow inside pandas
        column = column.array.__arrow_array__()
    if getattr(getattr(column, "type", None), "ordered", False):
        orders = [chunk.dictionary.to_pylist() for chunk in getattr(column, "chunks", [column])]
        if any(order != orders[0] for order in orders):
            raise ValueError("the chunks of the labels have different dictionaries. Pass order=.")
        return orders[0] if orders else None
    return list(dtype.categories) if getattr(dtype, "ordered", False) or type(dtype).__name__ == "Enum" else None


@contextmanager
def replacing(path: "str | os.PathLike[str]") -> Iterator[Path]:
    """Gives a path beside `path` to write to, which takes its place if the block succeeds."""
    target = Path(path).resolve()
    draft = target.with_name(f".crcx-{os.urandom(6).hex()}{target.suffix}")
    try:
        draft.touch(exist_ok=False)
        yield draft
        with draft.open("rb+") as written:
            os.fsync(written.fileno())
        if target.exists():
            draft.chmod(target.stat().st_mode)
        os.replace(draft, target)
    except OSError as error:
        if error.errno is None:
            raise
        raise OSError(error.errno, error.strerror, os.fspath(path)) from error
    finally:
        draft.unlink(missing_ok=True)
