"""Losses for answers and claims: keep a good one, drop the false ones, abstain, or ask a better model."""

import sys
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from crcx._input.arrays import Array, Items, as_numbers, flat, floats, offsets_of, refuse_first, refuse_long_table
from crcx._input.checks import real
from crcx._input.threads import chunks, over_chunks
from crcx._solver.budget import Hints, LossSpec
from crcx._solver.rows import Counter, Counts, Measured, Origin, Rows, Scorer, Trait, Words, set_parameters
from crcx.losses._base import BuiltinLoss, check_flags, measure_rows, row_limits
from crcx.losses._items import CUTOFF_SETS, ItemScorer
from crcx.losses._labels import Coding, Marks, check_positive, find_marks, numbers_or_advice
from crcx.losses._own import build
from crcx.losses._wrappers import oriented
from crcx_ext import kernels
from crcx_ext.kernels import keyword

ONE_ITEM = (
    "Each sample has one item, and those that are not kept count as a loss of 0. So this does not bound the share "
    'of the kept items that are false. For that, use loss="selective_risk". If the rows are those of a long table, '
    "gather them with crcx.Samples, or with --sample on the command line."
)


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

    lower_is_better: bool = False

    def __post_init__(self) -> None:
        check_flags(self, "lower_is_better")

    def _make_scorer(self) -> Scorer:
        scorer = ItemScorer(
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
        return oriented(scorer)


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
    that share of the kept claims is false, at lambda or at any stricter cut.

    >>> from crcx.losses import FalseClaim
    >>> FalseClaim().predict([[0.9, 0.5, 0.2]], 0.5)
    array([[ True, False, False]])
    """

    positive: Any = None
    lower_is_better: bool = False
    tolerance: float = 0

    def __post_init__(self) -> None:
        check_positive(self)
        check_flags(self, "lower_is_better")
        set_parameters(self, tolerance=real(self.tolerance, "tolerance"))
        if not 0 <= self.tolerance < 1:
            raise ValueError(f"tolerance is a share of the kept claims, at least 0 and below 1, not {self.tolerance:g}")

    def _make_scorer(self) -> Scorer:
        scorer = ItemScorer(
            self,
            spec=LossSpec(binary=True, vanishes=True),
            read_labels=_zero_or_one if self.positive is None else partial(find_marks, positive=self.positive),
            steps=lambda scores, marks, offsets: kernels.false_claim_steps(scores, marks.truth(), offsets),
            cost=_any_false,
            hints=Hints(shrinks=True),
            description=Words(
                "1 if any false claim of the sample is kept, else 0.",
                "The claims with score > lambda_hat, compared without rounding lambda_hat, and always one scored +inf.",
            ),
        )
        return oriented(
            _tolerant(scorer, self.tolerance) if self.tolerance else scorer,
            "The claims with score < lambda_hat, compared without rounding lambda_hat, and always one scored -inf.",
        )


def _tolerant(strict: ItemScorer, tolerance: float) -> ItemScorer:
    """Counts as false only the claim, with its ties, at which the share of false ones first passes the tolerance."""

    def relabel(scores: Array, marks: Marks, offsets: Array) -> Marks:
        firsts, points, _, starts = kernels.exceeds(
            kernels.discovery_steps(scores, marks.truth(), offsets), tolerance
        ).parts()
        first_points = np.where(np.diff(starts) > 0, np.append(points, 0)[starts[:-1]], np.nan)
        tipping = np.where(firsts > 0, np.inf, -first_points)
        return Marks(scores != tipping.repeat(np.diff(offsets)), Coding())

    loss = (
        f"1 if more than {100 * tolerance:.6g}% of the sample's kept claims are false, at this cut or a stricter one."
    )
    return replace(
        strict,
        steps=lambda scores, marks, offsets: strict.steps(scores, relabel(scores, marks, offsets), offsets),
        relabel=relabel,
        description=strict.description._replace(loss=loss),
    )


def _zero_or_one(labels: Any) -> tuple[Marks, tuple[()]]:
    return Marks(numbers_or_advice(labels), Coding()), ()


def _any_false(kept: Array, marks: Marks, offsets: Array) -> tuple[Array, Array]:
    sizes, _, true = kernels.overlaps(kept, marks.truth(), offsets)
    return sizes > true, sizes


SELECTIVE = LossSpec(cutoff=True, binary=True, monotone=False, selective=True)


@dataclass(frozen=True, eq=False, kw_only=True)
class SelectiveRisk(BuiltinLoss, name="selective_risk"):
    """The error among the answers given, where a sample is answered if its score >= lambda: one minus precision.

    Each sample has one score and one label, 1 for a right answer and 0 for a wrong one. For labels in
    between, pass inequality="hoeffding_bentkus". `measure` gives NaN for the samples not answered.
    `positive` names the label of a right answer, if it is not 1. With `lower_is_better`, score <= lambda is answered.

    >>> from crcx.losses import SelectiveRisk
    >>> SelectiveRisk().measure([0.9, 0.8, 0.3], [1, 0, 0], 0.5)
    (array([ 0.,  1., nan]), array([1., 1., 0.]))
    """

    positive: Any = None
    lower_is_better: bool = False

    def __post_init__(self) -> None:
        check_positive(self)
        check_flags(self, "lower_is_better")

    def _make_scorer(self) -> Scorer:
        scorer = ItemScorer(
            self,
            spec=SELECTIVE,
            read_labels=partial(_one_a_sample, positive=self.positive),
            steps=_answer_steps,
            cost=lambda kept, labels, _: (np.where(kept, 1 - _rightness(labels), np.nan), kept),
            description=Words(
                "The error among the answers given: 1 minus the mean label of those kept.",
                CUTOFF_SETS,
                in_units=lambda risk: f"precision of {1 - risk:.6g}",
            ),
        )
        return oriented(scorer)


def _one_a_sample(given: Any, positive: Any) -> tuple[Any, tuple[Trait, ...]]:
    marks, traits = (None, ()) if positive is None else find_marks(given, positive)
    labels = marks.labels if marks else numbers_or_advice(given)
    if labels.size != len(labels) if isinstance(labels, np.ndarray) else (labels.sizes != 1).any():
        raise ValueError(
            "SelectiveRisk takes one score and one label a sample, of shape (n,): the items of one sample are "
            "not independent. For several items a sample, use FalseDiscoveryRate."
        )
    return marks or labels, traits


def _rightness(labels: Items | Marks) -> Array:
    return qualities(labels, f", or name that of a right answer with {keyword('positive=')}")


def _answer_steps(scores: Array, labels: Items, offsets: Array) -> kernels.Steps:
    # The kernels count an answer as kept at its breakpoint, so +inf needs one that they can reach.
    points = np.minimum(scores, sys.float_info.max, dtype=np.float64)
    refuse_first(points != points, points, None, "scores", "a score is NaN. Mend the score or remove the row.")
    values = np.zeros((len(points), 2))
    values[:, 0] = 1 - _rightness(labels)
    return build(points, values.ravel(), offsets, SELECTIVE)


@dataclass(frozen=True, eq=False, kw_only=True)
class FalseDiscoveryRate(BuiltinLoss, name="false_discovery_rate"):
    """The share of a sample's items with score >= lambda that are false, or 0 if there is none.

    Labels are booleans, or 0 and one other value for the true positives, or any two with `positive`.
    With `lower_is_better`, the items with score <= lambda are kept.

    >>> from crcx.losses import FalseDiscoveryRate
    >>> FalseDiscoveryRate().measure([[0.9, 0.2, 0.6]], [[1, 1, 0]], 0.5)
    (array([0.5]), array([2.]))
    """

    positive: Any = None
    lower_is_better: bool = False

    def __post_init__(self) -> None:
        check_positive(self)
        check_flags(self, "lower_is_better")

    def _make_scorer(self) -> Scorer:
        scorer = ItemScorer(
            self,
            spec=LossSpec(cutoff=True, monotone=False),
            read_labels=partial(find_marks, positive=self.positive),
            steps=lambda scores, marks, offsets: kernels.discovery_steps(scores, marks.truth(), offsets),
            cost=_false_share,
            hints=Hints(one_item=ONE_ITEM),
            description=Words("The share of a sample's kept items that are false, or 0 if none is kept.", CUTOFF_SETS),
        )
        return oriented(scorer)


def _false_share(kept: Array, marks: Marks, offsets: Array) -> tuple[Array, Array]:
    sizes, _, true = kernels.overlaps(kept, marks.truth(), offsets)
    return (sizes - true) / np.maximum(sizes, 1), sizes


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
    spec: LossSpec = LossSpec(binary=True, vanishes=True)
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
        return Rows(self.spec, (scores, labels), _steps, census=self.census, origin=origin, traits=(models,))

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
