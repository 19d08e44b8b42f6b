"""Opening a saved result."""

from typing import Any

import crcx._results.decisions  # noqa: F401 (so that its kind is known)
from crcx._methods.choose import CHOICE, read_choice
from crcx._methods.online import ONLINE, read_online
from crcx._results.monitor import MONITOR, restored
from crcx._results.results import read_result
from crcx._results.saving import Record, member, opened_from, read_file
from crcx._support import FilePath
from crcx.losses import Loss


def load(path: FilePath, *, loss: Loss | None = None) -> Any:
    """Returns the result, choice, monitor or online threshold that `save` wrote, in this release or an earlier one.

    A file never runs code, so a loss of your own must be passed as `loss`. It is checked against the
    name and parameters in the file. A damaged file, or one from a newer release, raises ValueError.
    A monitor or an online threshold carries on from where it was. All have the `metadata` that they were saved with.
    """
    if loss is not None and not isinstance(loss, Loss):
        raise TypeError(f"loss must be a crcx.Loss, not {loss!r}")
    return read_file(path, lambda record: _opened(record, loss))


def _opened(record: Record, loss: Loss | None) -> object:
    if record.get("kind") == CHOICE:
        if loss is not None:
            raise ValueError("it came from choose, so there is no loss to check yours against")
        return opened_from(record, read_choice(record))
    if record.get("kind") == MONITOR:
        return opened_from(record, restored(read_result(member(dict, record, "calibration"), loss), record))
    if record.get("kind") == ONLINE:
        return opened_from(record, read_online(read_result(member(dict, record, "start"), loss), record))
    return read_result(record, loss)
