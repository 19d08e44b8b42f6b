"""One score and one yes-or-no label a case."""

import sys
from typing import Any, NamedTuple

import numpy as np

from crcx._core.arrays import Array, as_column, as_numbers, floats, refuse_first
from crcx._core.threads import chunks, over_chunks, row_costs
from crcx.losses._marks import Coding, Marks, find_marks

POSITIVE, NEGATIVE, REVIEW = 1, 0, -1
CASES_A_CHUNK = 1 << 20  # a case is so little work that threads pay only from here on


class Labels(NamedTuple):
    positive: Any
    negative: Any


def read_scores(scores: Any) -> Array:
    """Finite, so that an infinite threshold leaves every case on one side."""
    scores = as_numbers(scores, "scores")
    if scores.ndim == 0 or scores.shape[1:] not in ((), (1,)):
        advice = "For several items a sample, use calibrate with a loss."
        if scores.shape[1:] == (2,):
            advice = "Of a classifier's two columns, pass that of the positive class, such as scores[:, 1]."
        elif scores.ndim == 0:
            advice = "For one case, pass [score]."
        raise ValueError(f"scores must have shape (n,), with one score a case, not {scores.shape}. {advice}")
    scores = floats(scores.reshape(-1))
    if np.isfinite(scores).all():
        return scores
    refuse_first(np.isnan(scores), scores, None, "scores", "a score is NaN. Mend the score or remove the row.")
    return scores.astype(np.float64).clip(-sys.float_info.max, sys.float_info.max)


def find_labels(labels: Any, rows: int, positive: Any) -> tuple[Array, Labels]:
    """Whether each case is positive, and the labels that say so."""
    marks, _ = find_marks(as_column(labels, "labels", rows), positive)
    coding = marks.coding._replace(advice="There must be two labels. Name the one that counts as 1 with positive=.")
    return Marks(marks.labels, coding).truth(), Labels(coding.positive, coding.negative)


def read_labels(labels: Any, rows: int, known: Labels) -> Array:
    advice = "Those two were calibrated on."
    return Marks(as_column(labels, "labels", rows), Coding(known.positive, known.negative, advice=advice)).truth()


def decide(scores: Array, lower: float, upper: float) -> Array:
    """`lower` is at most `upper`. As float64, they round nothing when they are compared with float32 scores."""
    if len(scores) > CASES_A_CHUNK:
        parts = chunks(scores, CASES_A_CHUNK * row_costs(scores))
        return np.concatenate(over_chunks(lambda part: decide(scores[part], lower, upper), parts))
    not_negative = scores >= np.float64(lower)
    positive = scores >= np.float64(upper)
    # Twice the positives, less all that are not negative, gives the three codes without a branch.
    return 2 * positive.view(np.int8) - not_negative.view(np.int8)
