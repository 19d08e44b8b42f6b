"""Lesions, not pixels: the connected regions of a mask."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from crcx._core.arrays import Array
from crcx._core.budget import Hints
from crcx._core.errors import real
from crcx._core.frame import Frame
from crcx._core.parameters import set_parameters
from crcx._core.rows import Counts
from crcx._core.scorer import Scorer
from crcx._support import optional_module
from crcx.losses._builtin import BuiltinLoss, check_flags
from crcx.losses._distances import oriented
from crcx.losses._items import CUTOFF_SETS, ItemScorer
from crcx.losses._marks import Marks, check_positive, find_marks
from crcx.losses._per_class import ByChannel
from crcx.losses._shares import MissedShare, all_true, check_pooled
from crcx_ext import kernels

ROUNDING = 1 - 1e-15  # 0.1 of 30 pixels is 3, although the product of the doubles is a little more


@dataclass(frozen=True, eq=False, kw_only=True)
class MissedRegions(BuiltinLoss, name="missed_regions"):
    """The share of a mask's connected regions that {score >= lambda} does not find. It needs the `stats` extra.

    Masks are 2-D or 3-D, and pixels that touch at a corner are connected. Samples with no region are skipped.
    For channels on axis 1, use `calibrate_per_class`: here they would be taken as depth.

    Parameters
    ----------
    overlap
        The share of a region's pixels that must be kept for it to be found. It always takes at least one.
    pooled, positive, lower_is_better
        As in `FalseNegativeRate`. The cap counts regions.

    Examples
    --------
    >>> from crcx.losses import MissedRegions
    >>> MissedRegions().measure([[[0.9, 0.2, 0.1, 0.3]]], [[[1, 1, 0, 1]]], 0.5)
    (array([0.5]), array([1.]))
    """

    overlap: float = 0
    pooled: int | None = None
    positive: Any = None
    lower_is_better: bool = False

    def __post_init__(self) -> None:
        check_pooled(self)
        check_positive(self)
        check_flags(self, "lower_is_better")
        set_parameters(self, overlap=real(self.overlap, "overlap"))
        if not 0 <= self.overlap <= 1:
            raise ValueError(f"overlap is a share of a region's pixels, from 0 to 1, not {self.overlap:g}")

    def _make_scorer(self) -> Scorer:
        share = MissedShare("regions", self.pooled)
        regions = partial(_region_scores, self.overlap)
        enough = f"{100 * self.overlap:.6g}% of its pixels, and at least one," if self.overlap else "one of its pixels"

        def cost(kept: Array, marks: Marks, offsets: Array) -> tuple[Array, ...]:
            found, everyone, starts = regions(kept.astype(np.float32), marks, offsets)
            hits, counts, _ = kernels.overlaps(found > 0, everyone, starts)
            return share.cost(counts - hits, counts, kernels.overlaps(kept, kept, offsets)[0])

        def count(marks: Marks, offsets: Array) -> Counts:
            starts = _label(marks, offsets)[-1]
            return share.count(np.ones(starts[-1], bool), starts)

        scorer = ItemScorer(
            self,
            frame=share.frame(Frame(cutoff=True, vanishes=True)),
            read_labels=partial(find_marks, positive=self.positive),
            steps=lambda *chunk: share.steps(*regions(*chunk)),
            scan=lambda scores, marks, offsets, tally: share.scan(*regions(scores, marks, offsets), tally),
            cost=cost,
            count_labels=count if self.pooled else None,
            by_class=partial(ByChannel, positive=self.positive),
            description=share.words(
                f"the share of a mask's connected regions that are missed, where keeping {enough} finds a region",
                CUTOFF_SETS,
            ),
            hints=Hints(". Pixels with an infinitely bad score are never kept"),
        )
        return oriented(scorer)


def _label(marks: Marks, offsets: Array) -> tuple[Array, Array, Array]:
    """Which pixels are true; for each of those its region, counted through all rows; and where rows' regions start."""
    label = optional_module("scipy.ndimage", "stats").label
    truth = marks.truth()
    regions = [np.empty(0, np.int64)]
    starts = np.zeros(len(offsets), np.int64)
    for row, mask in enumerate(marks.labels):
        shape = tuple(size for size in np.shape(mask) if size != 1) or (1,)
        if np.ndim(mask) < 2 or len(shape) > 3:
            problem = (
                f"its shape is {np.shape(mask)}, but regions need masks in 2-D or 3-D. For one, pass labels[None]."
            )
            raise kernels.RowError("labels", row, problem)
        own = truth[offsets[row] : offsets[row + 1]].reshape(shape)
        count = 0
        if own.any():
            numbers, count = label(own, np.ones((3,) * own.ndim, bool))
            regions.append(numbers[own] + (starts[row] - 1))
        starts[row + 1] = starts[row] + count
    return truth, np.concatenate(regions), starts


def _region_scores(overlap: float, scores: Array, marks: Marks, offsets: Array) -> tuple[Array, Array, Array]:
    """The score at which each region is found, in the form that `MissedShare` takes."""
    truth, regions, starts = _label(marks, offsets)
    kernels.keep(scores, offsets, np.zeros((1, 1)), np.empty(len(scores), bool))  # which names a row with a NaN
    values = scores[truth]
    found = np.full(starts[-1], -np.inf, scores.dtype)
    if not overlap:
        np.maximum.at(found, regions, values)
        return found, all_true(found), starts
    order, edges = kernels.order_by_code(regions, len(found))
    values = values[order]
    needed = np.ceil(overlap * ROUNDING * np.diff(edges)).astype(np.int64)
    return values[kernels.falling_order(values, edges)[edges[:-1] + needed - 1]], all_true(found), starts
