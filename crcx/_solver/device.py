"""A source of rows on a device, for a loss that is the share of some things missed."""

import copy
import math
import sys

import numpy as np

from crcx._input.arrays import Array, Runs, as_array, floats
from crcx._input.device import Tensor, at_least, counts_of, sent
from crcx._solver.rows import FAR, Rows
from crcx._solver.solver import Guess, Source, Window
from crcx._solver.sources import LEAST_LIMIT, MemorySource
from crcx._solver.traits import Counts
from crcx._support import cached
from crcx_ext.kernels import Tally, scan_counted_misses

SAMPLED_SHARE, MOST_SAMPLED = 64, 1 << 16  # of the things, for the window
WINDOW_ERRORS = 3  # standard errors of that sample's risk, on each side


def _brought(values: Tensor) -> Array:
    return floats(as_array(values, "scores"))


def _pairs(values: Tensor, kinds: Tensor, count: int) -> tuple[Array, Array]:
    """In any order. Where many tie, as 16 bits do, only a table of their counts travels."""
    distinct, places = values.unique(return_inverse=True)
    if len(distinct) * count >= len(values):
        return _brought(values), as_array(kinds, "counts")
    table = as_array((places * count + kinds).bincount().int(), "counts")
    cells = np.repeat(np.arange(len(table)), table)
    return _brought(distinct)[cells // count], cells % count


class Things:
    """The scores of each row's things, as a part of `Rows`. They come to the host only when they are asked for."""

    def __init__(self, scores: Tensor, things: Tensor, skips: bool, cap: int) -> None:
        torch, width = sys.modules["torch"], math.prod(scores.shape[1:])
        self.skips, self.cap, self.width = skips, cap, width
        places = things.reshape(-1).nonzero()[:, 0]
        self.values, self.row_of = scores.reshape(-1)[places], places // width
        self.counts = torch.searchsorted(places, torch.arange(len(scores) + 1, device=places.device) * width).diff()

    def negated(self) -> "Things":
        other = copy.copy(self)
        other.values = -self.values
        return other

    @cached
    def on_host(self) -> Runs:
        counts = counts_of(self.counts, self.width)
        return Runs(_brought(self.values), np.append(0, np.cumsum(counts, dtype=np.int64)))

    @property
    def sizes(self) -> Array:
        return self.on_host.sizes

    def __len__(self) -> int:
        return len(self.counts)

    def __getitem__(self, index: slice | Array) -> Runs:
        return self.on_host[index]


class DeviceSource(Source):
    """Rows with equally many things are summed there, so only the things inside a window travel."""

    limit = LEAST_LIMIT

    def __init__(self, rows: Rows) -> None:
        self._rows, self.things = rows, rows.parts[0]
        self.spec, self.size, self.inputs = rows.spec, rows.size, rows.inputs

    @cached
    def _kinds(self) -> tuple[Array, Array, Tensor]:
        """The distinct numbers of things, how many rows have each, and each thing's place among those."""
        sizes, kind_of_row, rows = self.things.counts.unique(return_inverse=True, return_counts=True)
        return as_array(sizes, "counts"), as_array(rows, "counts"), kind_of_row.int()[self.things.row_of]

    def fold(self, window: Window) -> Tally:
        values = self.things.values
        if window.limit is None or window.binary or values.isinf().any():  # these need each row's own
            return MemorySource(self._rows).fold(window)
        sizes, rows, kinds = self._kinds
        found = at_least(values, [-window.high])
        inside = (found & ~at_least(values, [math.nextafter(-window.low, math.inf)])).nonzero()[:, 0]
        missed = as_array(kinds[~found].bincount(minlength=len(sizes)), "counts")
        scores_inside, kinds_inside = _pairs(values[inside], kinds[inside], len(sizes))
        tally = Tally(*window)
        scan_counted_misses(
            sizes, rows, missed, scores_inside, sizes[kinds_inside], self.things.skips, tally, self.things.cap
        )
        return tally

    def guesses(self, share: float, window: Window) -> list[Guess]:
        """From a sample of the things, each of which weighs what its row loses for it."""
        things, (sizes, rows, kinds) = self.things, self._kinds
        count = min(len(things.values) // SAMPLED_SHARE, MOST_SAMPLED)
        if not count:
            return []
        places = sent(np.random.default_rng(0).integers(len(things.values), size=count), kinds)
        points = -_brought(things.values[places]).astype(np.float64).clip(-FAR, FAR)
        weights = 1 / np.maximum(sizes[as_array(kinds[places], "counts")], things.cap)
        # Rows without a thing may count, and then the others can lose more.
        share = min(max(share * (1 if things.skips or things.cap else self.size / rows[sizes > 0].sum()), 0), 1)
        spread = WINDOW_ERRORS * math.sqrt(share * (1 - share) * (weights**2).sum()) / weights.sum()
        order = np.argsort(-points)
        high, low = np.searchsorted(np.cumsum(weights[order]) / weights.sum(), [share - spread, share + spread])
        return [(points[order[low]] if low < count else -FAR, points[order[min(high, count - 1)]] if high else FAR)]

    def counts(self, lam: float | None) -> Counts:
        if not self.things.cap:
            return ()
        sizes, rows, _ = self._kinds
        return int(rows[sizes > self.things.cap].sum()), self.size

    def rows(self) -> Rows:
        return self._rows


def source_of(rows: Rows) -> Source:
    return DeviceSource(rows) if isinstance(rows.parts[0], Things) and rows.fused else MemorySource(rows)
