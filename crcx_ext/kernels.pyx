"""The compiled kernels of crcx. Private: nothing here is promised to stay.

One module, so that the parts inline into each other and build in one go. Each included file
uses only those above it, and the contracts in the .pxd files.

Every kernel works on t, the parameter along which sets grow: t is lambda, or -lambda for a cut-off.

Nothing relies on the global lock. Only tests change a global after import. A `Steps`, `Tree` or `Subsets` is only read
once it is made; a `Merger`, `Relay` or `Curve` guards what its tasks change; any other object has one thread at a time.
"""
cimport cython
from libc.float cimport DBL_MAX, FLT_MAX
from libc.math cimport INFINITY, NAN, exp, fabs, ldexp, log, nextafter, nextafterf, rint
from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t
from libc.string cimport memcmp, memcpy, memset

from crcx_ext.exact.fixed cimport *
from crcx_ext.solver.events cimport *
from crcx_ext.solver.writer cimport *

from collections import namedtuple

import numpy as np

NATIVE_INT128 = CRCX_NATIVE_INT128

include "buffers.pxi"
include "scattered.pxi"
include "sizes.pxi"
include "simd/paths.pxi"
include "exact/moments.pxi"
include "solver/sort.pxi"
include "solver/select.pxi"
include "solver/shares.pxi"
include "solver/tally.pxi"
include "solver/splitters.pxi"
include "solver/points.pxi"
include "solver/merge.pxi"
include "solver/steps.pxi"
include "solver/scan.pxi"
include "solver/groups.pxi"
include "solver/gather.pxi"
include "solver/combine.pxi"
include "solver/shuffle.pxi"
include "solver/subsets.pxi"
include "solver/betting.pxi"
include "solver/gaffke.pxi"
include "solver/watch.pxi"
include "losses/items.pxi"
include "losses/discoveries.pxi"
include "losses/misses.pxi"
include "losses/rescoring.pxi"
include "losses/boxes.pxi"
include "losses/intervals.pxi"
include "losses/tiles.pxi"
include "losses/drops.pxi"
include "losses/ordinal.pxi"
include "losses/divergence.pxi"
include "losses/grades.pxi"
include "losses/miscoverage.pxi"
include "losses/hierarchy.pxi"
