"""A loss in the saved form: a built-in one is made again, and a user's is only checked."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from crcx._core.errors import one_of
from crcx._core.frame import Frame
from crcx._core.keys import distinct_keys
from crcx._core.loss import Loss
from crcx._results.strict_json import member, plain, require
from crcx.losses._builtin import BY_NAME
from crcx.losses._classes import ClassLoss, Layout


def loss_record(loss: Loss | None) -> dict[str, Any] | None:
    if loss is None:
        return None
    builtin = type(loss) in BY_NAME.values()
    name = loss._name if builtin else type(loss).__name__  # type: ignore[attr-defined]
    return {
        "name": name,
        "builtin": builtin,
        "parameters": {key: _parameter(value) for key, value in loss._parameters().items()},
    }


def _parameter(value: Any) -> Any:
    try:
        return plain(sorted(value, key=repr) if isinstance(value, (set, frozenset)) else value)
    except TypeError:
        pass
    if hasattr(value, "__array__") and np.asarray(value).dtype != object:
        return plain(np.asarray(value))
    if isinstance(value, (Mapping, list, tuple)):
        return [_parameter(item) for item in (value.items() if isinstance(value, Mapping) else value)]
    # Of another object, only its printed form can be checked, less its address.
    return {"object": re.sub(r" at 0x\w+", "", repr(value))}


def recorded_loss(record: dict[str, Any] | None, given: Loss | None) -> Loss | None:
    if record is None:
        if given:
            raise ValueError("it came from StepLosses, so there is no loss to check yours against")
        return None
    name, parameters = member(str, record, "name"), member(dict, record, "parameters")
    if not member(bool, record, "builtin"):
        if given is None:
            raise ValueError(f"it was calibrated with your own loss, {name}. Pass that as loss=.")
        if loss_record(given) != record and loss_record(_like(given, parameters)) != record:
            raise ValueError(f"it was calibrated with the loss {name} and the parameters {parameters}, not {given!r}")
        return _like(given, parameters)
    nan = {"ignore": float(parameters["ignore"])} if isinstance(parameters.get("ignore"), str) else {}
    loss = BY_NAME[one_of(name, "the loss", BY_NAME)](**parameters | nan)
    require(loss_record(loss) == record, "loss")
    if given is not None and _like(given, parameters) != loss:
        raise ValueError(f"it was calibrated with the loss {loss!r}, not {given!r}")
    return loss


def _like(given: Any, parameters: dict[str, Any]) -> Loss:
    """Calibration fills in an ordinal loss's order, which the user's copy may lack."""
    if hasattr(given, "_ordered") and given.order is None and parameters.get("order"):
        return given._ordered(distinct_keys(parameters["order"], "order"))
    return given


def fits(loss: Any, frame: Frame) -> bool:
    """Whether the bounds, domain and direction are a built-in loss's own, which no count of classes changes."""
    if type(loss) not in BY_NAME.values():
        return True
    own = loss._frame(Layout((0, 1), (0, 1), None)) if isinstance(loss, ClassLoss) else getattr(loss, "_frame", Frame())
    return own[:3] == frame[:3]
