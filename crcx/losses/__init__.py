"""The built-in losses. All but `OrdinalCost` lie in [0, 1]. One that has defaults can be named in snake_case."""

import typing as _typing

from crcx._core.scorer import BY_NAME as _BY_NAME
from crcx.losses._alarms import FalsePositiveRate as FalsePositiveRate
from crcx.losses._candidates import BestCandidate as BestCandidate
from crcx.losses._candidates import FalseClaim as FalseClaim
from crcx.losses._cascade import Cascade as Cascade
from crcx.losses._costs import OrdinalCost as OrdinalCost
from crcx.losses._detection import BoxMiss as BoxMiss
from crcx.losses._detection import FalseDetections as FalseDetections
from crcx.losses._detection import MissedObjects as MissedObjects
from crcx.losses._exceeds import Exceeds as Exceeds
from crcx.losses._hierarchy import HierarchicalDistance as HierarchicalDistance
from crcx.losses._intervals import IntervalMiss as IntervalMiss
from crcx.losses._loss import Loss as Loss
from crcx.losses._miscoverage import Miscoverage as Miscoverage
from crcx.losses._misses import FalseNegativeRate as FalseNegativeRate
from crcx.losses._ordinal import OrdinalDivergence as OrdinalDivergence
from crcx.losses._ordinal import OrdinalWeighted as OrdinalWeighted
from crcx.losses._precision import FalseDiscoveryRate as FalseDiscoveryRate
from crcx.losses._precision import SelectiveRisk as SelectiveRisk
from crcx.losses._regions import MissedRegions as MissedRegions

for _kind in _BY_NAME.values():
    _kind.__module__ = __name__  # the name that pickles keep, wherever its file moves
del _kind

if not _typing.TYPE_CHECKING:
    __all__ = sorted(["Loss", *(kind.__name__ for kind in _BY_NAME.values())])
