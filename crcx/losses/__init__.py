"""The built-in losses. Each lies in [0, 1], and can also be named in snake_case for its defaults."""

from crcx._core.loss import Loss
from crcx.losses._candidates import BestCandidate, FalseClaim
from crcx.losses._hierarchy import HierarchicalDistance
from crcx.losses._intervals import IntervalMiss
from crcx.losses._miscoverage import Miscoverage
from crcx.losses._misses import FalseNegativeRate
from crcx.losses._ordinal import OrdinalDivergence, OrdinalWeighted
from crcx.losses._precision import FalseDiscoveryRate, SelectiveRisk

__all__ = [
    "BestCandidate",
    "FalseClaim",
    "FalseDiscoveryRate",
    "FalseNegativeRate",
    "HierarchicalDistance",
    "IntervalMiss",
    "Loss",
    "Miscoverage",
    "OrdinalDivergence",
    "OrdinalWeighted",
    "SelectiveRisk",
]
