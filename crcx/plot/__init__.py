"""Pictures of results, with Matplotlib. Each function takes `ax=` and returns it."""

from crcx._support import optional_module
from crcx.plot._checks import binary, risk_by_group, validation_risks
from crcx.plot._curve import risk_curve, set_size
from crcx.plot._streams import monitor, online

__all__ = ["binary", "monitor", "online", "risk_by_group", "risk_curve", "set_size", "validation_risks"]

optional_module("matplotlib", "plot")
