"""Exact conformal risk control: the threshold that keeps a model's expected loss at or below alpha."""

import importlib as _importlib
import typing as _typing

try:
    import crcx_ext.kernels as _kernels  # noqa: F401
except ModuleNotFoundError as _error:
    if not (_error.name or "").startswith("crcx_ext"):
        raise
    raise ImportError("crcx's kernels are not built. In the checkout, run `pip install .` or `make build`.") from _error

if _typing.TYPE_CHECKING:
    from crcx import losses
    from crcx._calls.batches import calibrate_batches
    from crcx._calls.calibrate import calibrate
    from crcx._calls.keyed import calibrate_per_class, calibrate_per_group
    from crcx._calls.learn_then_test import learn_then_test
    from crcx._calls.shifted import calibrate_shifted
    from crcx._calls.validate import validate
    from crcx._core.budget import required_n
    from crcx._core.curve import RiskCurve
    from crcx._core.errors import CalibrationWarning, InfeasibleError
    from crcx._core.loss import Loss
    from crcx._core.steps import StepLosses
    from crcx._results.calibration import Calibration
    from crcx._results.saved import load

__version__ = "0.1.0"

__all__ = [
    "Calibration",
    "CalibrationWarning",
    "InfeasibleError",
    "Loss",
    "RiskCurve",
    "StepLosses",
    "calibrate",
    "calibrate_batches",
    "calibrate_per_class",
    "calibrate_per_group",
    "calibrate_shifted",
    "learn_then_test",
    "load",
    "losses",
    "required_n",
    "validate",
]

# Each name is imported when it is first used, which keeps `import crcx` quick.
_HOMES = {
    "Calibration": "_results.calibration",
    "CalibrationWarning": "_core.errors",
    "InfeasibleError": "_core.errors",
    "Loss": "_core.loss",
    "RiskCurve": "_core.curve",
    "StepLosses": "_core.steps",
    "calibrate": "_calls.calibrate",
    "calibrate_batches": "_calls.batches",
    "calibrate_per_class": "_calls.keyed",
    "calibrate_per_group": "_calls.keyed",
    "calibrate_shifted": "_calls.shifted",
    "learn_then_test": "_calls.learn_then_test",
    "load": "_results.saved",
    "required_n": "_core.budget",
    "validate": "_calls.validate",
}

if not _typing.TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'crcx' has no attribute {name!r}")
        module = _importlib.import_module(f"crcx.{_HOMES.get(name, name)}")
        globals()[name] = module if name == "losses" else getattr(module, name)
        return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
