"""Plumbing that knows nothing of crcx, for every layer: optional packages, and safe writes."""

import importlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType


def optional_module(name: str, extra: str) -> ModuleType:
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise ImportError(f'This needs {name.partition(".")[0]}: pip install "crcx-conformal[{extra}]"') from error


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
