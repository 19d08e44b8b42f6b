"""From what earlier releases pickled to what this one does. `import crcx` loads this, so it imports little."""

import importlib
import sys
from collections import namedtuple
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

# Private modules that are gone, each with where what it held is now.
MOVED = {
    "crcx._binary.evaluation": "crcx._results.decisions",
    "crcx._binary.result": "crcx._results.decisions",
    "crcx._core.budget": "crcx._solver.budget",
    "crcx._core.frame": "crcx._solver.budget",
    "crcx._core.ragged": "crcx._input.arrays",
    "crcx._guarantees.base": "crcx._guarantees.expected",
    "crcx._guarantees.betting": "crcx._guarantees.high_probability",
    "crcx._guarantees.probable": "crcx._guarantees.high_probability",
    "crcx._guarantees.shift": "crcx._guarantees.expected",
    "crcx._guarantees.walk": "crcx._guarantees.learn_then_test",
    "crcx._monitor.monitor": "crcx._results.monitor",
    "crcx._online.threshold": "crcx._methods.online",
    "crcx._results.calibration": "crcx._guarantees.fit",
    "crcx._results.keyed": "crcx._results.per_group",
    "crcx._results.shifted": "crcx._results.one_threshold",
}
PACKAGES = ("crcx._binary", "crcx._core", "crcx._monitor", "crcx._online")
Data = namedtuple("Data", "rows shape clustered")  # which a `Fit` now holds in other ways


class Finder:
    """Last on `sys.meta_path`, so it is asked only for modules that do not exist."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name not in MOVED and name not in PACKAGES:
            return None
        return ModuleSpec(name, self, is_package=name in PACKAGES)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        if module.__name__ in MOVED:
            held = vars(importlib.import_module(MOVED[module.__name__]))
            vars(module).update({name: value for name, value in held.items() if not name.startswith("_")})
            vars(module).update(Data=Data, Frame=held.get("LossSpec"))


sys.meta_path.append(Finder())


def result_state(state: dict[str, Any]) -> dict[str, Any]:
    """Up to 0.3.0 a decision was its record alone, and 0.1.0 pickled private fields."""
    if "rule" in state:
        return state
    if "kind" in state:
        return {"loss": None, "rule": state, "curves": [], "provenance": state.get("provenance", {})}
    old = {name.removeprefix("_"): value for name, value in state.items()}
    if "base" in old:  # a result inside another has been migrated by now
        base = old["base"].__getstate__()
        base["rule"]["guarantee"]["name"] = "shift"
        return base | {"rule": base["rule"] | {name: old[name] for name in ("unit", "points", "sums")}}
    if "members" in old:
        states = [own.__getstate__() for own in old["members"].values()]
        members = [{"key": key, **own["rule"]} for key, own in zip(old["members"], states, strict=True)]
        curves = [curve for own in states for curve in own["curves"]]
        return {"loss": states[0]["loss"], "rule": {"version": 1, "members": members}, "curves": curves}
    from crcx._guarantees.fit import Fit
    from crcx._input.spec import InputSpec
    from crcx._results.saving import write_fit

    fit = Fit(
        **{name: old[name] for name in ("lambda_hat", "empirical_risk", "feasible", "guarantee", "summary", "jumps")},
        spec=old["frame"],
        inputs=InputSpec(old["data"].shape),
        rows=old["data"].rows,
        clustered=old["data"].clustered,
        declared_M=old["declared"],
    )
    rule = {"version": 1, **write_fit(fit)}
    if fit.guarantee.name == "shift":  # the base of a shifted result, which then takes its name back
        rule["guarantee"]["name"] = "expected"
    return {"loss": old["loss"], "rule": rule, "curves": [old["curve"]]}


def restore_detection_loss(loss: object, state: dict[str, object]) -> None:
    """Up to 0.3.0, images with no detection always counted."""
    vars(loss).update({"empty": "zero"} | state)


def classifier_state(state: dict[str, Any]) -> dict[str, Any]:
    """Up to 0.3.0, whether it was fitted on several labels was private, or missing."""
    return {"multilabel_": state.pop("_multilabel", False)} | state if "calibration_" in state else state
