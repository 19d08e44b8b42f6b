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
    from crcx import losses as losses
    from crcx._calls.batches import calibrate_batches as calibrate_batches
    from crcx._calls.binary import calibrate_binary as calibrate_binary
    from crcx._calls.calibrate import calibrate as calibrate
    from crcx._calls.keyed import calibrate_per_class as calibrate_per_class
    from crcx._calls.keyed import calibrate_per_group as calibrate_per_group
    from crcx._calls.learn_then_test import learn_then_test as learn_then_test
    from crcx._calls.load import load as load
    from crcx._calls.online import calibrate_online as calibrate_online
    from crcx._calls.shifted import calibrate_shifted as calibrate_shifted
    from crcx._calls.validate import validate as validate
    from crcx._coco import read_coco as read_coco
    from crcx._core.budget import required_n as required_n
    from crcx._core.curve import RiskCurve as RiskCurve
    from crcx._core.errors import CalibrationWarning as CalibrationWarning
    from crcx._core.errors import InfeasibleError as InfeasibleError
    from crcx._results.calibration import Calibration as Calibration
    from crcx._samples import Samples as Samples
    from crcx._step_losses import StepLosses as StepLosses
    from crcx.losses._loss import Loss as Loss

__version__ = "0.2.0"

# Each name is imported when it is first used, which keeps `import crcx` quick.
_HOMES = {
    "Calibration": "_results.calibration",
    "CalibrationWarning": "_core.errors",
    "InfeasibleError": "_core.errors",
    "Loss": "losses._loss",
    "RiskCurve": "_core.curve",
    "Samples": "_samples",
    "StepLosses": "_step_losses",
    "calibrate": "_calls.calibrate",
    "calibrate_batches": "_calls.batches",
    "calibrate_binary": "_calls.binary",
    "calibrate_online": "_calls.online",
    "calibrate_per_class": "_calls.keyed",
    "calibrate_per_group": "_calls.keyed",
    "calibrate_shifted": "_calls.shifted",
    "learn_then_test": "_calls.learn_then_test",
    "load": "_calls.load",
    "read_coco": "_coco",
    "required_n": "_core.budget",
    "validate": "_calls.validate",
}

if not _typing.TYPE_CHECKING:
    __all__ = sorted([*_HOMES, "losses"])

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'crcx' has no attribute {name!r}")
        module = _importlib.import_module(f"crcx.{_HOMES.get(name, name)}")
        globals()[name] = module if name == "losses" else getattr(module, name)
        return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *_HOMES, "losses"})
