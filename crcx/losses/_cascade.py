"""Asking a cheap model first, and a costly one only when that is unsure."""

import sys
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from crcx._core.arrays import Array, as_numbers, floats, offsets_of, refuse_first
from crcx._core.frame import Frame
from crcx._core.ragged import refuse_long_table
from crcx._core.rows import Counter, Counts, Origin, Rows, Trait
from crcx._core.scorer import Measured, Scorer, Words
from crcx._core.threads import chunks, over_chunks
from crcx.losses._builtin import BuiltinLoss, measure_rows, row_limits
from crcx_ext import kernels


@dataclass(frozen=True, eq=False, kw_only=True)
class Cascade(BuiltinLoss, name="cascade"):
    """Bounds the accuracy lost by letting a cheap model answer where its confidence is above lambda.

    Of k models, from cheap to costly, the first with confidence > lambda answers, and the last always does.
    The loss is 1 if the last is right and an earlier one with confidence > lambda is wrong. Scores are the
    confidences of all but the last, (n, k - 1), or (n,) for two models. Labels are (n, k), with 1 for right.
    `predict` gives the index of the model that answers, and a set's size is the number of models asked.

    >>> from crcx.losses import Cascade
    >>> Cascade().predict([[0.9, 0.1], [0.4, 0.8], [0.4, 0.3]], 0.5)
    array([0, 1, 2])
    """

    def _make_scorer(self) -> Scorer:
        return CascadeScorer(self)


def _confidences(scores: Any) -> Array:
    refuse_long_table(scores)
    scores = as_numbers(scores, "scores")
    if scores.ndim not in (1, 2) or scores.shape[1:] == (0,):
        raise ValueError(f"scores must have shape (n, k - 1) for k models, or (n,) for two, not {scores.shape}")
    return scores if scores.ndim == 2 else scores[:, None]


def _right(labels: Array) -> Array:
    values = labels.reshape(-1)
    refuse_first(
        (values != 0) & (values != 1), values, offsets_of(labels), "labels", "{} is neither 1, for right, nor 0."
    )
    return labels != 0


def _harmless(labels: Array) -> Array:
    """For each model but the last, whether its answer loses nothing."""
    right = _right(labels)
    return np.ascontiguousarray(right[:, :-1] | ~right[:, -1:])


def _sure(scores: Array, limits: Array) -> Array:
    """Whether each model would answer. The last always does."""
    refuse_first(np.isnan(scores).any(1), scores, None, "scores", "a score is NaN. Mend the score or remove the row.")
    return np.column_stack([scores > np.minimum(limits, sys.float_info.max), np.ones(len(scores), bool)])


def _steps(scores: Array, labels: Array) -> kernels.Steps:
    return kernels.false_claim_steps(floats(scores).reshape(-1), _harmless(labels).reshape(-1), offsets_of(scores))


def _count(lam: float, scores: Array, labels: Array) -> Counts:
    """How many rows each model answers; then how many answers are right, and how many of the last model's."""
    chosen = _sure(scores, np.array([[lam]])).argmax(1)
    right = _right(labels)
    answers = np.bincount(chosen, minlength=right.shape[1])
    return *answers.tolist(), int(right[np.arange(len(right)), chosen].sum()), int(right[:, -1].sum())


def _shares(counts: Counts) -> str:
    if not (rows := sum(counts[:-2])):
        return "The share that each model answers was not counted, since each row has a threshold of its own."
    shares = ", ".join(f"model {model} answers {count / rows:.2%}" for model, count in enumerate(counts[:-2]))
    return (
        f"Of the calibration rows, {shares}. The accuracy is {counts[-2] / rows:.4g}, against {counts[-1] / rows:.4g} "
        "for the last model alone."
    )


class CascadeScorer(Scorer):
    frame: Frame = Frame(binary=True, vanishes=True)
    fixed_shape = True

    def __init__(self, loss: Cascade) -> None:
        self.loss, self.cut_scores = loss, _confidences

    def read(self, scores: Any, labels: Any) -> Rows:
        scores = _confidences(scores)
        labels = as_numbers(labels, "labels")
        if labels.shape != (needed := (len(scores), scores.shape[1] + 1)):
            raise ValueError(
                f"scores give the confidences of {scores.shape[1]} of the models, so labels must have shape {needed}, "
                f"not {labels.shape}. The last model has a column of labels, and none of scores."
            )
        origin = Origin(self.loss, scores.shape[1:])
        models = Trait("the number of models", labels.shape[1])
        return Rows(self.frame, (scores, labels), _steps, census=self.census, origin=origin, traits=(models,))

    def census(self, lam: float | None) -> Counter | None:
        return None if lam is None else partial(_count, lam)

    def sets(self, scores: Any, lam: Any) -> Array:
        scores = _confidences(scores)
        return np.concatenate(
            over_chunks(lambda rows: _sure(scores[rows], row_limits(lam, rows)).argmax(1), chunks(scores))
        )

    def measure(self, scores: Any, labels: Any, lam: Any) -> Measured:
        def measure_chunk(chunk: slice, scores: Array, labels: Array) -> tuple[Any, Array]:
            sure = _sure(scores, row_limits(lam, chunk))
            return (sure[:, :-1] & ~_harmless(labels)).any(1), sure.argmax(1) + 1

        return measure_rows(self.read(scores, labels), measure_chunk)

    def words(self) -> Words:
        return Words(
            "1 if the last model is right and an earlier one with confidence > lambda_hat is wrong, else 0. That is at "
            "least the accuracy lost against always asking the last.",
            "The first model with confidence > lambda_hat, or with +inf, answers; or else the last. They count from 0.",
            census=_shares,
        )
