"""Exact conformal risk control: the threshold that keeps a model's expected loss at or below alpha."""

import importlib as _importlib
import typing as _typing

from crcx._results import migrations as _migrations  # noqa: F401
from crcx._support import __version__ as __version__

try:
    import crcx_ext.kernels as _kernels  # noqa: F401
except ModuleNotFoundError as _error:
    if not (_error.name or "").startswith("crcx_ext"):
        raise
    raise ImportError("crcx's kernels are not built. In the checkout, run `pip install .` or `make build`.") from _error

if _typing.TYPE_CHECKING:
    from crcx import losses as losses
    from crcx._input.boxes import read_coco as read_coco
    from crcx._input.checks import CalibrationWarning as CalibrationWarning
    from crcx._input.checks import InfeasibleError as InfeasibleError
    from crcx._input.samples import Samples as Samples
    from crcx._methods.batches import Accumulator as Accumulator
    from crcx._methods.batches import calibrate_batches as calibrate_batches
    from crcx._methods.binary import calibrate_binary as calibrate_binary
    from crcx._methods.calibrate import calibrate as calibrate
    from crcx._methods.calibrate import calibrate_per_class as calibrate_per_class
    from crcx._methods.calibrate import calibrate_shifted as calibrate_shifted
    from crcx._methods.calibrate import learn_then_test as learn_then_test
    from crcx._methods.calibrate import required_n as required_n
    from crcx._methods.choose import Choice as Choice
    from crcx._methods.choose import choose as choose
    from crcx._methods.compare import Comparison as Comparison
    from crcx._methods.compare import compare as compare
    from crcx._methods.load import load as load
    from crcx._methods.online import Online as Online
    from crcx._methods.online import calibrate_online as calibrate_online
    from crcx._methods.select import Selection as Selection
    from crcx._methods.select import select as select
    from crcx._methods.validate import validate as validate
    from crcx._results.decisions import Binary as Binary
    from crcx._results.decisions import BinaryEvaluation as BinaryEvaluation
    from crcx._results.evaluation import Evaluation as Evaluation
    from crcx._results.monitor import Monitor as Monitor
    from crcx._results.one_threshold import Calibration as Calibration
    from crcx._results.one_threshold import Shifted as Shifted
    from crcx._results.per_group import PerClass as PerClass
    from crcx._results.per_group import PerGroup as PerGroup
    from crcx._results.validation import Validation as Validation
    from crcx._solver.curve import RiskCurve as RiskCurve
    from crcx.losses._own import Loss as Loss
    from crcx.losses._own import StepLosses as StepLosses

# Each name is imported when it is first used, which keeps `import crcx` quick.
_HOMES = {
    "Accumulator": "_methods.batches",
    "Binary": "_results.decisions",
    "BinaryEvaluation": "_results.decisions",
    "Calibration": "_results.one_threshold",
    "CalibrationWarning": "_input.checks",
    "Choice": "_methods.choose",
    "Comparison": "_methods.compare",
    "Evaluation": "_results.evaluation",
    "InfeasibleError": "_input.checks",
    "Loss": "losses._own",
    "Monitor": "_results.monitor",
    "Online": "_methods.online",
    "PerClass": "_results.per_group",
    "PerGroup": "_results.per_group",
    "RiskCurve": "_solver.curve",
    "Samples": "_input.samples",
    "Selection": "_methods.select",
    "Shifted": "_results.one_threshold",
    "StepLosses": "losses._own",
    "Validation": "_results.validation",
    "calibrate": "_methods.calibrate",
    "calibrate_batches": "_methods.batches",
    "calibrate_binary": "_methods.binary",
    "calibrate_online": "_methods.online",
    "calibrate_per_class": "_methods.calibrate",
    "calibrate_shifted": "_methods.calibrate",
    "choose": "_methods.choose",
    "compare": "_methods.compare",
    "learn_then_test": "_methods.calibrate",
    "load": "_methods.load",
    "read_coco": "_input.boxes",
    "required_n": "_methods.calibrate",
    "select": "_methods.select",
    "validate": "_methods.validate",
}
# What calls return, and users have no need to name. Their pickles do.
_RETURNED = {
    "BinaryBreakdown": "_results.decisions",
    "Breakdown": "_results.evaluation",
    "ChoiceEvaluation": "_methods.choose",
    "GroupedValidation": "_results.validation",
    "Runs": "_input.arrays",
}

if not _typing.TYPE_CHECKING:
    __all__ = sorted([*_HOMES, "losses"])

    def __getattr__(name: str) -> object:
        home = _HOMES.get(name) or _RETURNED.get(name)
        if not home and name not in ("losses", "torch"):
            raise AttributeError(f"module 'crcx' has no attribute {name!r}")
        module = _importlib.import_module(f"crcx.{home or name}")
        globals()[name] = getattr(module, name) if home else module
        return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *_HOMES, "losses"})
