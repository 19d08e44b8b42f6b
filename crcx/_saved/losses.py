"""A loss in the saved form: a built-in one is made again, and a user's is only checked."""

import dataclasses
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from crcx._core.errors import one_of
from crcx._core.frame import Frame
from crcx._core.keys import distinct_keys
from crcx._core.parameters import parameters_of, with_order
from crcx._core.scorer import BY_NAME, scorer_of
from crcx._saved.strict_json import NOT_FINITE, member, plain, require

# Files always hold these. Any other parameter of a built-in loss is left out where it has its default.
FIRST_PARAMETERS = {
    "false_negative_rate": "empty ignore",
    "hierarchical_distance": "parents classes logits",
    "interval_miss": "quantiles scaled",
    "miscoverage": "class_weights rule classes logits",
    "ordinal_divergence": "rule classes order logits cumulative",
    "ordinal_weighted": "class_weights rule classes order logits cumulative",
}


def loss_record(loss: Any) -> dict[str, Any] | None:
    if loss is None:
        return None
    parameters = {key: _parameter(value) for key, value in parameters_of(loss).items()}
    ancestors = {kind: name for name, kind in BY_NAME.items() if isinstance(loss, kind)}
    for kind, name in ancestors.items():
        if kind.__module__ != "crcx.losses":
            continue
        for field in dataclasses.fields(kind):
            always = field.name in FIRST_PARAMETERS.get(name, "").split() or field.default is dataclasses.MISSING
            if not always and parameters[field.name] == _parameter(field.default):
                del parameters[field.name]
    name = ancestors.get(type(loss), type(loss).__name__)
    if (inner := _wrapped(loss)) is not None:
        parameters["loss"] = loss_record(inner)
    return {"name": name, "builtin": type(loss) in ancestors, "parameters": parameters}


def _wrapped(loss: Any) -> Any:
    """A built-in loss that is made round another holds it as the parameter `loss`."""
    kinds = [kind for kind in BY_NAME.values() if isinstance(loss, kind) and kind.__module__ == "crcx.losses"]
    return loss.loss if any("loss" in kind.__dataclass_fields__ for kind in kinds) else None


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


def recorded_loss(record: dict[str, Any] | None, given: Any) -> Any:
    if record is None:
        if given is not None:
            raise ValueError("it came from StepLosses, so there is no loss to check yours against")
        return None
    name = member(str, record, "name")
    parameters = member(dict, record, "parameters")
    if not member(bool, record, "builtin"):
        if given is None:
            raise ValueError(f"it was calibrated with your own loss, {name}. Pass that as loss=.")
        if loss_record(given) != record and loss_record(_like(given, parameters)) != record:
            raise ValueError(f"it was calibrated with the loss {name} and the parameters {parameters}, not {given!r}")
        return _like(given, parameters)
    nan = {"ignore": float(parameters["ignore"])} if parameters.get("ignore") in list(NOT_FINITE) else {}
    inner = {"loss": recorded_loss(member(dict, parameters, "loss"), _wrapped(given))} if "loss" in parameters else {}
    loss = BY_NAME[one_of(name, "the loss", BY_NAME)](**parameters | nan | inner)
    require(loss_record(loss) == record, "loss")
    if given is not None and _like(given, parameters) != loss:
        raise ValueError(f"it was calibrated with the loss {loss!r}, not {given!r}")
    return loss


def _like(given: Any, parameters: dict[str, Any]) -> Any:
    """Calibration fills in an ordinal loss's order, which the user's copy may lack."""
    if (inner := _wrapped(given)) is not None and isinstance(record := parameters.get("loss"), dict):
        return dataclasses.replace(given, loss=_like(inner, member(dict, record, "parameters")))
    lacks_order = isinstance(given, tuple(BY_NAME.values())) and getattr(given, "order", ()) is None
    if lacks_order and parameters.get("order"):
        return with_order(given, distinct_keys(parameters["order"], "order"))
    return given


def fits(loss: Any, frame: Frame) -> bool:
    """Whether the bounds, domain and direction are the loss's own, where those are known without data."""
    own = None if loss is None else scorer_of(loss).frame
    return own is None or own.geometry == frame.geometry
