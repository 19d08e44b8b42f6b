"""Plumbing that knows nothing of crcx, for every layer: optional packages, their types, and safe writes."""

import errno
import importlib
import os
import stat
import time
import unicodedata
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from types import ModuleType
from typing import Any, Generic, TypeVar

__version__ = "0.4.0"
T = TypeVar("T")
FilePath = str | os.PathLike[str]
PATIENCE = 2.0  # seconds
ACCESS_DENIED_OR_SHARED = (5, 32)  # Windows's codes
WRITABLE = stat.S_IWUSR | stat.S_IWGRP | stat.S_IWOTH
MISSING_AT_RANDOM = "That is valid only if labels are missing whatever the outcome."


class cached(Generic[T]):
    """As `cached_property`, without the lock of Python 3.11, which a forked child may inherit held."""

    def __init__(self, make: Callable[[Any], T]) -> None:
        self.make, self.__doc__ = make, make.__doc__

    def __get__(self, instance: object, owner: type | None = None) -> T:
        if instance is None:
            return self  # type: ignore[return-value]
        return vars(instance).setdefault(self.make.__name__, self.make(instance))


def optional_module(name: str, extra: str) -> ModuleType:
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise ImportError(f'This needs {name.partition(".")[0]}: pip install "crcx-conformal[{extra}]"') from error


@lru_cache(maxsize=1 << 14, typed=True)
def folded(name: object) -> str:
    """One spelling for those that differ only in case, spaces or Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", str(name)).casefold().split())


@contextmanager
def replacing(path: FilePath, private: bool = False) -> Iterator[Path]:
    """Gives a path to write to. If the block succeeds, that takes the place of `path`, or is sent down it.

    A new file that is `private` is for its owner alone.
    """
    is_stream = os.path.exists(path) and not os.path.isfile(path)
    try:
        with _sent(Path(path)) if is_stream else _swapped(Path(path).resolve(), private) as draft:
            yield draft
    except OSError as error:
        if error.errno is None:
            raise
        raise OSError(error.errno, error.strerror, os.fspath(path)) from error


@contextmanager
def _swapped(target: Path, private: bool) -> Iterator[Path]:
    # The folder's permission would let it be replaced, and root may write to anything.
    if target.exists() and not (os.access(target, os.W_OK) and target.stat().st_mode & WRITABLE):
        raise PermissionError(errno.EACCES, "it is read-only, so it was not replaced")
    draft = target.with_name(f".crcx-{os.urandom(6).hex()}{target.suffix}")
    try:
        draft.touch(0o600 if private or target.exists() else 0o666, exist_ok=False)  # a killed process leaves it behind
        yield draft
        with draft.open("rb+") as written:
            os.fsync(written.fileno())
        if target.exists():
            _keep_rights(draft, target.stat())
        _replace(draft, target)
    finally:
        draft.unlink(missing_ok=True)


def _keep_rights(draft: Path, old: os.stat_result) -> None:
    """So that whoever could read the old file can read the new one."""
    if draft.stat().st_gid != old.st_gid:
        try:
            os.chown(draft, -1, old.st_gid, follow_symlinks=False)
        except OSError as error:
            if (old.st_mode & stat.S_IRWXG) >> 3 != old.st_mode & stat.S_IRWXO:  # else the group makes no difference
                raise PermissionError(error.errno, "its group cannot be kept, so it was not replaced") from error
    draft.chmod(old.st_mode)
    if draft.stat().st_uid != old.st_uid:
        with suppress(OSError):  # only root gives a file away; others came by rights that the owner has too
            os.chown(draft, old.st_uid, -1, follow_symlinks=False)


def _replace(draft: Path, target: Path) -> None:
    """Windows cannot replace a file that is open. A reader soon lets go of it, and a spreadsheet does not."""
    deadline = time.monotonic() + PATIENCE
    while True:
        try:
            return os.replace(draft, target)
        except PermissionError as error:
            if getattr(error, "winerror", None) not in ACCESS_DENIED_OR_SHARED:
                raise
            if time.monotonic() > deadline:
                reason = "it is open in another program, so it was not replaced. Close it, and try again"
                raise PermissionError(error.errno, reason) from error
            time.sleep(0.05)


@contextmanager
def _sent(stream: Path) -> Iterator[Path]:
    """To a pipe or a device, which writers cannot seek in, and which must stay what it is."""
    import shutil  # these two are slow to import, and seldom needed
    import tempfile

    with tempfile.TemporaryDirectory(prefix="crcx-") as folder:
        draft = Path(folder, f"draft{stream.suffix}")
        yield draft
        with draft.open("rb") as written, stream.open("wb") as target:
            shutil.copyfileobj(written, target)
