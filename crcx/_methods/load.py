"""Opening a saved result."""

import os
from typing import Any

from crcx._methods.binary import BINARY, Binary, read_cuts
from crcx._methods.online import ONLINE, read_online
from crcx._results.monitor import MONITOR, restored
from crcx._results.per_group import PerClass, PerGroup
from crcx._results.results import Calibration, Shifted
from crcx._results.rules import ByClass, ByGroup, ByRatio, Fixed
from crcx._results.saving import member, read_file, read_result
from crcx.losses import Loss

RESULTS = {Fixed.kind: Calibration, ByGroup.kind: PerGroup, ByClass.kind: PerClass, ByRatio.kind: Shifted}


def load(path: "str | os.PathLike[str]", *, loss: Loss | None = None) -> Any:
    """Open a result that `save` wrote, in this release or an earlier one.

    A file never runs code, so a loss of your own must be passed as `loss`. It is checked against the
    name and parameters in the file. A damaged file, or one from a newer release, raises ValueError.
    """
    if loss is not None and not isinstance(loss, Loss):
        raise TypeError(f"loss must be a crcx.Loss, not {loss!r}")
    return read_file(path, lambda record: _opened(record, loss))


def _opened(record: dict[str, Any], loss: Loss | None) -> Any:
    if record.get("kind") == MONITOR:
        return restored(_calibration(member(dict, record, "calibration"), loss), record)
    if record.get("kind") == ONLINE:
        return read_online(*read_result(member(dict, record, "start"), loss), record)
    return _calibration(record, loss)


def _calibration(record: dict[str, Any], loss: Loss | None) -> Any:
    if record.get("kind") == BINARY:
        if loss is not None:
            raise ValueError("it came from calibrate_binary, so there is no loss to check yours against")
        return Binary(read_cuts(record))
    loss, rule = read_result(record, loss)
    return RESULTS[rule.kind](loss, rule)
