"""What is kept of batches: in memory up to a limit, and past it in a file in a temporary folder."""

import os
import pickle
from contextlib import ExitStack
from typing import Any, BinaryIO

from crcx_ext.kernels import EVENT_BYTES


class Spill:
    def __init__(self, memory_limit: int, folder: Any, cleanup: ExitStack) -> None:
        self.room, self.folder, self.cleanup = memory_limit, folder, cleanup
        self.file: BinaryIO | None = None

    def add(self, value: Any, size: int) -> bytes | int:
        """Gives what `read` takes: a pickle, or its place in the file. `size` is about its bytes."""
        if size < self.room:
            packed = pickle.dumps(value, 5)
            self.room -= len(packed)
            return packed
        import tempfile  # slow to import, and seldom needed

        try:
            if self.file is None:
                folder = self.cleanup.enter_context(tempfile.TemporaryDirectory(prefix="crcx-", dir=self.folder))
                self.file = open(f"{folder}/breakpoints", "w+b")  # noqa: SIM115
                self.cleanup.callback(self.file.raw.close)  # without a flush, which a full disk would fail again
            place = self.file.seek(0, os.SEEK_END)
            pickle.dump(value, self.file, 5)
            self.file.flush()
        except OSError as error:
            raise OSError(
                error.errno,
                f"cannot spill breakpoints to {self.folder or tempfile.gettempdir()}: {error.strerror}. Free some "
                f"disk space ({EVENT_BYTES} bytes a breakpoint), pass another spill_dir, or raise memory_limit",
            ) from error
        return place

    def read(self, kept: bytes | int) -> Any:
        # Only what `add` wrote, in a folder of this call's own, is ever unpickled.
        if isinstance(kept, bytes):
            return pickle.loads(kept)
        assert self.file is not None
        self.file.seek(kept)
        return pickle.load(self.file)
