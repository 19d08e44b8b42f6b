"""The sets of the false negative rate. Two of its rules score each item against the others of its sample."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from crcx._core.arrays import Array
from crcx._core.scorer import Scorer
from crcx.losses._distances import oriented
from crcx.losses._items import ItemScorer
from crcx.losses._marks import Marks
from crcx.losses._shares import MissedShare, all_true
from crcx_ext import kernels

ADAPTIVE_SETS = (
    "The items with p / (1 + T) >= lambda_hat, in float64, and never one scored -inf. T is the sum of the sample's p, "
    "each first rounded to a multiple of 2^-24."
)
LONG_ROW = 256  # items: in shorter rows, it is faster to divide every positive than to move the window

# From flat scores, truth and offsets, to the positives' new scores and their offsets.
Rescoring = Callable[[Array, Array, Array], tuple[Array, Array]]


def _rescored(scorer: ItemScorer, share: MissedShare, positives: Rescoring, sets: str) -> ItemScorer:
    def arguments(scores: Array, marks: Marks, offsets: Array) -> tuple[Array, Array, Array]:
        values, starts = positives(scores, marks.truth(), offsets)
        return values, all_true(values), starts

    return replace(
        scorer,
        steps=lambda *chunk: share.steps(*arguments(*chunk)),
        scan=lambda scores, marks, offsets, tally: share.scan(*arguments(scores, marks, offsets), tally),
        description=scorer.description._replace(sets=sets),
    )


def _keep_adaptive(scores: Array, offsets: Array, limits: Array) -> Array:
    relative = kernels.adaptive_scores(scores, all_true(scores), offsets)[0]
    kernels.keep(relative, offsets, limits, kept := np.empty(len(scores), bool))
    return kept


def _adaptive(scorer: ItemScorer, share: MissedShare) -> Scorer:
    gathering = _rescored(scorer, share, kernels.adaptive_scores, ADAPTIVE_SETS)

    def scan(scores: Array, marks: Marks, offsets: Array, tally: kernels.Tally) -> None:
        if len(scores) >= LONG_ROW * (len(offsets) - 1):
            kernels.scan_adaptive(scores, marks.truth(), offsets, share.skips, tally, share.cap or 0)
        else:
            assert gathering.scan is not None
            gathering.scan(scores, marks, offsets, tally)

    return replace(gathering, scan=scan, keep=_keep_adaptive)


def _negated_ranks(sign: int, scores: Array, truth: Array, offsets: Array) -> tuple[Array, Array]:
    return kernels.negated_ranks(scores if sign > 0 else -scores, truth, offsets)


def _keep_top(ranks: Rescoring, scores: Array, offsets: Array, limits: Array) -> Array:
    kernels.keep(ranks(scores, all_true(scores), offsets)[0], offsets, -limits, kept := np.empty(len(scores), bool))
    return kept


def _top_k(scorer: ItemScorer, share: MissedShare) -> Scorer:
    lowest = scorer.loss.lower_is_better
    best, never = ("lowest", "+inf") if lowest else ("highest", "-inf")
    sets = f"The lambda_hat {best} scores of a sample, ties by position, and never one of {never}."
    ranks = partial(_negated_ranks, -1 if lowest else 1)
    frame = scorer.frame._replace(cutoff=False, domain=(0.0, math.inf))
    return replace(
        _rescored(scorer, share, ranks, sets), frame=frame, keep=partial(_keep_top, ranks), rising=not lowest
    )


RULES: dict[str, Callable[[ItemScorer, MissedShare], Scorer]] = {
    "cutoff": lambda scorer, share: oriented(scorer),
    "adaptive": _adaptive,
    "top_k": _top_k,
}
