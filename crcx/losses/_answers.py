"""Losses for answers and claims: keep a good one, drop the false ones, abstain, or ask a better model."""

import sys
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import accumulate
from operator import and_, or_
from typing import Annotated

import numpy as np
from numpy.typing import ArrayLike

from crcx._input.arrays import (
    Array,
    Data,
    Items,
    as_array,
    as_numbers,
    flat,
    floats,
    offsets_of,
    refuse_first,
    refuse_long_table,
    refuse_nan,
)
from crcx._input.labels import Coding, Marks, listed, numbers_or_advice
from crcx._input.precision import CUT_OFF
from crcx._input.threads import chunks, over_chunks
from crcx._solver.engine import Engine, Measured, Thresholds
from crcx._solver.rows import Counter, Rows, skipping
from crcx._solver.traits import ONE_ITEM, Counts, LossSpec, Words
from crcx.losses._base import BuiltinLoss, Ignore, LowerIsBetter, Positive, measure_rows, number, row_limits
from crcx.losses._items import CUTOFF_SETS, ItemEngine
from crcx.losses._own import build
from crcx.losses._wrappers import oriented
from crcx_ext import kernels
from crcx_ext.kernels import keyword

SELECTIVE = LossSpec(cutoff=True, binary=True, monotone=False, selective=True)


def qualities(labels: Items | Marks, advice: str = "") -> Array:
    """Flat float64 labels, checked to lie in [0, 1]."""
    if isinstance(labels, Marks):
        return labels.truth().astype(np.float64)
    values = flat(labels).astype(np.float64, copy=False)
    problem = f"{{}} lies outside [0, 1], where 1 is right and 0 is wrong. Rescale the labels{advice}."
    refuse_first(~((values >= 0) & (values <= 1)), values, offsets_of(labels), "labels", problem)
    return values


@dataclass(frozen=True, eq=False, kw_only=True)
class BestCandidate(BuiltinLoss, name="best_candidate"):
    """One minus the best quality among the candidates with score >= lambda, or 1 if there is none.

    Labels are qualities in [0, 1], such as token F1 (Angelopoulos et al. 2022, arXiv:2208.02814).
    This loss need not reach 0: where a sample's best candidate is worse than alpha allows, use `delta=`.
    With `lower_is_better`, those with score <= lambda are kept.

    >>> from crcx.losses import BestCandidate
    >>> BestCandidate().measure([[0.9, 0.6, 0.1]], [[0.25, 0.5, 1]], 0.5)
    (array([0.5]), array([2.]))
    """

    lower_is_better: LowerIsBetter = False

    def _make_engine(self) -> Engine:
        engine = ItemEngine(
            self,
            spec=LossSpec(cutoff=True),
            steps=lambda scores, labels, offsets: kernels.best_candidate_steps(scores, floats(flat(labels)), offsets),
            cost=_best_kept,
            description=Words(
                "1 minus the best quality among the candidates kept, or 1 if none is.",
                CUTOFF_SETS,
                in_units=lambda risk: f"best quality of {1 - risk:.6g}",
            ),
        )
        return oriented(engine)


def _best_kept(kept: Array, labels: Items, offsets: Array) -> tuple[Array, Array]:
    sizes, _, _ = kernels.overlaps(kept, kept, offsets)
    best = np.maximum.reduceat(np.append(np.where(kept, qualities(labels), 0), 0), offsets[:-1])
    return np.where(sizes > 0, 1 - best, 1), sizes


@dataclass(frozen=True, eq=False, kw_only=True)
class FalseClaim(BuiltinLoss, name="false_claim"):
    """1 if any false claim of a sample has score > lambda, and so is kept. Labels are 1 for a true claim.

    This bounds the chance that a filtered text holds any false claim. For the share of the claims
    kept that are false, use `FalseDiscoveryRate`. `positive` names the label of a true claim, if it is not 1.
    With `lower_is_better`, the claims with score < lambda are kept. With a `tolerance`, the loss is 1 if more than
    that share of the kept claims is false, at lambda or at any stricter cut. Claims with a label in `ignore` are
    neither true nor false.

    >>> from crcx.losses import FalseClaim
    >>> FalseClaim().predict([[0.9, 0.5, 0.2]], 0.5)
    array([[ True, False, False]])
    """

    positive: Positive = None
    lower_is_better: LowerIsBetter = False
    tolerance: Annotated[
        float, number("the share of kept claims that may be false", "at least 0 and below 1", lambda x: 0 <= x < 1)
    ] = 0
    ignore: Ignore = None

    def _make_engine(self) -> Engine:
        engine = ItemEngine(
            self,
            spec=LossSpec(binary=True, vanishes=True),
            coding=(coding := Coding(self.positive, self.ignore)),
            read_labels=partial(_one_for_right, coding),
            steps=lambda scores, marks, offsets: kernels.false_claim_steps(scores, _harmless_claims(marks), offsets),
            cost=_any_false,
            description=Words(
                "1 if any false claim of the sample is kept, else 0.",
                "The claims with score > lambda_hat, compared without rounding lambda_hat, and always one scored +inf.",
                shrinks=True,
            ),
        )
        return oriented(
            _tolerant(engine, self.tolerance) if self.tolerance else engine,
            "The claims with score < lambda_hat, compared without rounding lambda_hat, and always one scored -inf.",
        )


def _tolerant(strict: ItemEngine, tolerance: float) -> ItemEngine:
    """Counts as false only the claim, with its ties, at which the share of false ones first passes the tolerance."""

    def relabel(scores: Array, marks: Marks, offsets: Array) -> Marks:
        firsts, points, _, starts = kernels.exceeds(_discovery_steps(scores, marks, offsets), tolerance).parts()
        first_points = np.where(np.diff(starts) > 0, np.append(points, 0)[starts[:-1]], np.nan)
        tipping = np.where(firsts > 0, np.inf, -first_points)
        return Marks(scores != tipping.repeat(np.diff(offsets)), Coding(positive=1, negative=0))

    loss = (
        f"1 if more than {100 * tolerance:.6g}% of the sample's kept claims are false, at this cut or a stricter one."
    )
    return replace(
        strict,
        steps=lambda scores, marks, offsets: strict.steps(scores, relabel(scores, marks, offsets), offsets),
        relabel=relabel,
        description=strict.description._replace(loss=loss),
    )


def _one_for_right(coding: Coding, labels: Data) -> Marks:
    """Unless another is named, the label of what is right is 1, and no other number beside 0."""
    if coding.positive is not None:
        return coding.read(labels)
    if 1 in listed(coding.ignore):
        raise ValueError("ignore cannot be 1, which marks what is right")
    return Marks(numbers_or_advice(labels), coding._replace(positive=1, negative=0))


def _harmless_claims(marks: Marks) -> Array:
    return marks.truth() if marks.coding.ignore is None else ~marks.falsity()


def _any_false(kept: Array, marks: Marks, offsets: Array) -> tuple[Array, Array]:
    sizes, _, harmless = kernels.overlaps(kept, _harmless_claims(marks), offsets)
    return sizes > harmless, sizes


@dataclass(frozen=True, eq=False, kw_only=True)
class SelectiveRisk(BuiltinLoss, name="selective_risk"):
    """The error among the answers given, where a sample is answered if its score >= lambda: one minus precision.

    Each sample has one score and one label, 1 for a right answer and 0 for a wrong one. For labels in
    between, pass inequality="hoeffding_bentkus". `measure` gives NaN for the samples not answered.
    `positive` names the label of a right answer, if it is not 1. With `lower_is_better`, score <= lambda is answered.
    Samples with a label in `ignore` are skipped.

    >>> from crcx.losses import SelectiveRisk
    >>> SelectiveRisk().measure([0.9, 0.8, 0.3], [1, 0, 0], 0.5)
    (array([ 0.,  1., nan]), array([1., 1., 0.]))
    """

    positive: Positive = None
    lower_is_better: LowerIsBetter = False
    ignore: Ignore = None

    def _make_engine(self) -> Engine:
        engine = ItemEngine(
            self,
            spec=SELECTIVE,
            reads="cases",
            coding=(coding := Coding(self.positive, self.ignore)),
            read_labels=partial(_one_a_sample, coding),
            steps=partial(_answer_steps, coding),
            cost=lambda kept, labels, _: (np.where(kept, _errors(coding, labels), np.nan), kept),
            description=Words(
                "The error among the answers given: 1 minus the mean label of those kept.",
                CUTOFF_SETS,
                in_units=lambda risk: f"precision of {1 - risk:.6g}",
            ),
        )
        return oriented(engine)


def _one_a_sample(coding: Coding, given: Data) -> Items | Marks:
    found = numbers_or_advice(given) if coding.positive is None else coding.read(given)
    labels = found.labels if isinstance(found, Marks) else found
    if labels.size != len(labels) if isinstance(labels, np.ndarray) else (labels.sizes != 1).any():
        raise ValueError(
            "SelectiveRisk takes one score and one label a sample, of shape (n,): the items of one sample are "
            "not independent. For several items a sample, use FalseDiscoveryRate."
        )
    return found


def _errors(coding: Coding, labels: Items | Marks) -> Array:
    """NaN for the answers that are set aside."""
    advice = f", or name that of a right answer with {keyword('positive=')}"
    if coding.ignore is None:
        return 1 - qualities(labels, advice)
    if isinstance(labels, Marks):
        return np.where(labels.ignored(), np.nan, ~labels.truth())
    ignored = coding.is_ignored(flat(labels))
    return np.where(ignored, np.nan, 1 - qualities(np.where(ignored, 0, flat(labels)), advice))


def _answer_steps(coding: Coding, scores: Array, labels: Items | Marks, offsets: Array) -> kernels.Steps:
    # The kernels count an answer as kept at its breakpoint, so +inf needs one that they can reach.
    points = np.minimum(scores, sys.float_info.max, dtype=np.float64)
    refuse_nan(points)
    values = np.zeros((len(points), 2))
    values[:, 0] = errors = _errors(coding, labels)
    return build(points, values.ravel(), offsets, SELECTIVE, None if coding.ignore is None else errors == errors)


@dataclass(frozen=True, eq=False, kw_only=True)
class FalseDiscoveryRate(BuiltinLoss, name="false_discovery_rate"):
    """The share of a sample's items with score >= lambda that are false, or 0 if there is none.

    Labels are booleans, or 0 and one other value for the true positives, or any with `positive`. Items with a label
    in `ignore` count neither way. With `lower_is_better`, the items with score <= lambda are kept.

    It is not monotone. `calibrate` bounds its expectation through an envelope, and `learn_then_test` takes a delta.

    >>> from crcx.losses import FalseDiscoveryRate
    >>> FalseDiscoveryRate().measure([[0.9, 0.2, 0.6]], [[1, 1, 0]], 0.5)
    (array([0.5]), array([2.]))
    """

    positive: Positive = None
    lower_is_better: LowerIsBetter = False
    ignore: Ignore = None

    def _make_engine(self) -> Engine:
        engine = ItemEngine(
            self,
            spec=LossSpec(cutoff=True, monotone=False),
            coding=Coding(self.positive, self.ignore),
            steps=_discovery_steps,
            takes_window=True,
            cost=_false_share,
            description=Words(
                "The share of a sample's kept items that are false, or 0 if none is kept.",
                CUTOFF_SETS,
                one_item=ONE_ITEM,
            ),
        )
        engine.has_envelope = True
        return oriented(engine)


def _discovery_steps(scores: Array, marks: Marks, offsets: Array, *window: float) -> kernels.Steps:
    if marks.coding.ignore is not None:
        scores = np.where(marks.ignored() & (scores == scores), -np.inf, scores)  # a NaN is still refused
    return kernels.discovery_steps(scores, marks.truth(), offsets, *window)


def _false_share(kept: Array, marks: Marks, offsets: Array) -> tuple[Array, Array]:
    sizes, _, true = kernels.overlaps(kept, marks.truth(), offsets)
    counted = sizes if marks.coding.ignore is None else sizes - kernels.overlaps(kept, marks.ignored(), offsets)[2]
    return (counted - true) / np.maximum(counted, 1), sizes


@dataclass(frozen=True, eq=False, kw_only=True)
class Cascade(BuiltinLoss, name="cascade"):
    """Bounds the accuracy lost by letting a cheap model answer where its confidence is above lambda.

    Of k models, from cheap to costly, the first with confidence > lambda answers, and the last always does.
    The loss is 1 if the last is right and an earlier one with confidence > lambda is wrong. Scores are the
    confidences of all but the last, (n, k - 1), or (n,) for two models. Labels are (n, k), with 1 for right.
    `predict` gives the index of the model that answers, and a set's size is the number of models asked.
    `positive` names the label for right, if it is not 1. A row in which any model has a label in `ignore` is skipped.

    >>> from crcx.losses import Cascade
    >>> Cascade().predict([[0.9, 0.1], [0.4, 0.8], [0.4, 0.3]], 0.5)
    array([0, 1, 2])
    """

    positive: Positive = None
    ignore: Ignore = None

    def _make_engine(self) -> Engine:
        return CascadeEngine(self)


def _confidences(scores: Data) -> Array:
    refuse_long_table(scores)
    scores = as_numbers(scores, "scores")
    if scores.ndim not in (1, 2) or scores.shape[1:] == (0,):
        raise ValueError(f"scores must have shape (n, k - 1) for k models, or (n,) for two, not {scores.shape}")
    return scores if scores.ndim == 2 else scores[:, None]


def _right(labels: Marks) -> Array:
    return labels.truth().reshape(np.shape(labels.labels))


def _skipped(labels: Marks) -> Array:
    return np.asarray(labels.ignored().reshape(np.shape(labels.labels)).any(1))


def _harmless(labels: Marks) -> Array:
    """For each model but the last, whether its answer loses nothing."""
    right = _right(labels)
    return np.ascontiguousarray(right[:, :-1] | ~right[:, -1:])


def _first_sure(scores: Array, limits: Array) -> Array:
    """The model that answers. NumPy is slow along so short an axis, so this goes model by model."""
    refuse_nan(flat(scores), offsets_of(scores))
    passed_on = accumulate((scores <= np.minimum(limits, sys.float_info.max)).T, and_)
    return sum(passed_on, np.zeros(len(scores), np.intp))


def _steps(scores: Array, labels: Marks) -> kernels.Steps:
    steps = kernels.false_claim_steps(floats(scores).reshape(-1), _harmless(labels).reshape(-1), offsets_of(scores))
    return steps if labels.coding.ignore is None else skipping(steps, _skipped(labels))


def _count(lam: float, scores: Array, labels: Marks) -> Counts:
    """How many rows each model answers; then how many answers are right, and how many of the last model's."""
    counted = slice(None) if labels.coding.ignore is None else ~_skipped(labels)
    chosen = _first_sure(scores, np.array([[lam]]))[counted]
    right = _right(labels)[counted]
    answers = [chosen == model for model in range(right.shape[1])]
    are_right = reduce(or_, map(and_, answers, right.T))
    return tuple(int(np.count_nonzero(marks)) for marks in (*answers, are_right, right[:, -1]))


def _shares(counts: Counts) -> str:
    if not (rows := sum(counts[:-2])):
        return "The share that each model answers was not counted, since each row has a threshold of its own."
    shares = ", ".join(f"model {model} answers {count / rows:.2%}" for model, count in enumerate(counts[:-2]))
    return (
        f"Of the calibration rows, {shares}. The accuracy is {counts[-2] / rows:.4g}, against {counts[-1] / rows:.4g} "
        "for the last model alone."
    )


class CascadeEngine(Engine):
    spec: LossSpec = LossSpec(binary=True, vanishes=True)
    reads = "models"
    rounding = CUT_OFF
    coding: Coding

    def __init__(self, loss: Cascade) -> None:
        self.loss = loss
        self.coding = Coding(loss.positive, loss.ignore)

    def read(self, scores: Data, labels: Data) -> Rows:
        scores = _confidences(scores)
        labels = as_numbers(labels, "labels") if self.coding.positive is None else as_array(labels, "labels")
        if labels.shape != (needed := (len(scores), scores.shape[1] + 1)):
            raise ValueError(
                f"scores give the confidences of {scores.shape[1]} of the models, so labels must have shape {needed}, "
                f"not {labels.shape}. The last model has a column of labels, and none of scores."
            )
        marks = _one_for_right(self.coding, labels)
        inputs = marks.seen._replace(shape=scores.shape[1:])
        return Rows(self.spec, (scores, marks), _steps, census=self.census, inputs=inputs)

    def census(self, lam: float | None) -> Counter | None:
        return None if lam is None else partial(_count, lam)

    def sets(self, scores: Data, lam: Thresholds) -> Array:
        scores = _confidences(scores)
        return np.concatenate(
            over_chunks(lambda rows: _first_sure(scores[rows], row_limits(lam, rows)), chunks(scores))
        )

    def measure(self, scores: Data, labels: Data, lam: Thresholds) -> Measured:
        def measure_chunk(chunk: slice, scores: Array, labels: Marks) -> tuple[ArrayLike, Array]:
            asked = _first_sure(scores, limits := row_limits(lam, chunk)) + 1
            losses = reduce(or_, ((scores > np.minimum(limits, sys.float_info.max)) & ~_harmless(labels)).T)
            return losses if self.coding.ignore is None else np.where(_skipped(labels), np.nan, losses), asked

        return measure_rows(self.read(scores, labels), measure_chunk)

    def describe(self) -> Words:
        return Words(
            "1 if the last model is right and an earlier one with confidence > lambda_hat is wrong, else 0. That is at "
            "least the accuracy lost against always asking the last.",
            "The first model with confidence > lambda_hat, or with +inf, answers; or else the last. They count from 0.",
            census=_shares,
        )
