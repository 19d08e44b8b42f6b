"""The built-in losses. All but `OrdinalCost` lie in [0, 1]. One that has defaults can be named in snake_case."""

import typing as _typing

from crcx._solver.engine import BY_NAME as _BY_NAME
from crcx.losses._answers import BestCandidate as BestCandidate
from crcx.losses._answers import Cascade as Cascade
from crcx.losses._answers import FalseClaim as FalseClaim
from crcx.losses._answers import FalseDiscoveryRate as FalseDiscoveryRate
from crcx.losses._answers import SelectiveRisk as SelectiveRisk
from crcx.losses._classes import HierarchicalDistance as HierarchicalDistance
from crcx.losses._classes import Miscoverage as Miscoverage
from crcx.losses._detection import BoxMiss as BoxMiss
from crcx.losses._detection import FalseDetections as FalseDetections
from crcx.losses._detection import MissedObjects as MissedObjects
from crcx.losses._intervals import IntervalMiss as IntervalMiss
from crcx.losses._ordinal import OrdinalCost as OrdinalCost
from crcx.losses._ordinal import OrdinalDivergence as OrdinalDivergence
from crcx.losses._ordinal import OrdinalWeighted as OrdinalWeighted
from crcx.losses._own import Loss as Loss
from crcx.losses._recall import FalseNegativeRate as FalseNegativeRate
from crcx.losses._recall import FalsePositiveRate as FalsePositiveRate
from crcx.losses._recall import MissedRegions as MissedRegions
from crcx.losses._wrappers import Exceeds as Exceeds

for _kind in _BY_NAME.values():
    _kind.__module__ = __name__  # the name that pickles keep, wherever its file moves
del _kind

if not _typing.TYPE_CHECKING:
    __all__ = sorted(["Loss", *(kind.__name__ for kind in _BY_NAME.values())])
