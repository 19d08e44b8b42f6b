"""Pickles of 0.1.0 and 0.2.0 name private modules that are gone. Each is made here when a pickle asks for it."""

import importlib
import sys
from collections import namedtuple
from importlib.machinery import ModuleSpec
from types import ModuleType

# For each of those, where what it held is now.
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
    "crcx._results.validation": "crcx._methods.validate",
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
