"""The share of a sample's positives, regions or negatives that a set gets wrong. It may be pooled."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated, Any, NamedTuple

import numpy as np

from crcx._input import device
from crcx._input.arrays import (
    Array,
    Data,
    Runs,
    as_array,
    as_items,
    contiguous,
    flat,
    floats,
    is_read_in_place,
    refuse_first,
    refuse_nan,
    sample_rank,
)
from crcx._input.checks import flag, whole_number
from crcx._input.labels import FROM, Coding, Marks
from crcx._input.precision import Rounding
from crcx._input.spec import InputSpec
from crcx._solver.device import Things
from crcx._solver.engine import Engine, Measured, PerClassPredictor, Thresholds
from crcx._solver.rows import Rows
from crcx._solver.traits import Counts, LossSpec, Words
from crcx._support import optional_module
from crcx.losses._base import (
    BuiltinLoss,
    Ignore,
    LowerIsBetter,
    Parameter,
    Positive,
    choice,
    number,
    standard_errors_above,
)
from crcx.losses._items import ABOVE_SETS, BELOW_SETS, CUTOFF_SETS, ItemEngine, Selector
from crcx.losses._per_label import ByLabel
from crcx.losses._wrappers import oriented
from crcx_ext import kernels
from crcx_ext.kernels import keyword

GREATEST_CAP = 2**31 - 1
ADAPTIVE_SETS = (
    "The items with p / (1 + T) >= lambda_hat, in float64, and never one scored -inf. T is the sum of the sample's p, "
    "each first rounded to a multiple of 2^-24."
)
SAMPLED_ITEMS = 256  # on a device, for the direction of the scores
LONG_ROW = 256  # items: in shorter rows, it is faster to divide every positive than to move the window
ROUNDING = 1 - 1e-15  # 0.1 of 30 pixels is 3, although the product of the doubles is a little more


def _checked_cap(value: object, name: str) -> int:
    cap = whole_number(value, f"{name}, the most that one sample counts for,", 1)
    if cap > GREATEST_CAP:
        raise ValueError(f"{name} must be at most {GREATEST_CAP:,}, not {cap:,}")
    return cap


Pooled = Annotated[int | None, Parameter(_checked_cap, "a share of all items, of which a sample has at most so many")]
Empty = Annotated[str, choice(("skip", "zero"), "for rows with nothing to miss or to flag falsely")]


def all_true(values: Array) -> Array:
    return np.ones(len(values), bool)


@dataclass(frozen=True)
class MissedShare:
    """The methods take flat scores, booleans that mark the things among them, and the rows' offsets."""

    things: str  # their name, for reports
    cap: int | None
    skips: bool = True  # samples that have none

    def spec(self, spec: LossSpec) -> LossSpec:
        return spec._replace(pooled=self.cap is not None)

    def _missable(self, scores: Array) -> Array:
        """A pooled row's weight is its first value, so the smallest sets must miss everything."""
        if self.cap and len(scores) and scores.max() == np.inf:
            return np.minimum(scores, np.finfo(scores.dtype).max)
        return scores

    def steps(self, scores: Array, things: Array, offsets: Array, *window: float) -> kernels.Steps:
        return kernels.miss_steps(self._missable(scores), things, offsets, self.skips, self.cap or 0, *window)

    def scan(self, scores: Array, things: Array, offsets: Array, tally: kernels.Tally) -> None:
        kernels.scan_misses(self._missable(scores), things, offsets, self.skips, tally, self.cap or 0)

    def of(self, things: Selector) -> dict[str, Any]:
        """The fields of an `ItemEngine` that say how it calibrates."""
        return {
            "share": self,
            "things": things,
            "steps": lambda scores, marks, offsets, *window: self.steps(*things(scores, marks, offsets), *window),
            "takes_window": True,
            "scan": lambda scores, marks, offsets, tally: self.scan(*things(scores, marks, offsets), tally),
        }

    def rows(self, things: Runs | Things, spec: LossSpec) -> Rows:
        return Rows(
            spec,
            (things,),
            lambda own, *window: self.steps(own.values, all_true(own.values), own.offsets, *window),
            lambda tally, own: self.scan(own.values, all_true(own.values), own.offsets, tally),
            gather=lambda own: (own.values.copy(), own.sizes),
            takes_window=True,
            census=lambda lam: (lambda own: self.count(all_true(own.values), own.offsets)) if self.cap else None,
        )

    def cost(self, missed: Array, counts: Array, sizes: Array) -> tuple[Array, ...]:
        """As `measure_rows` takes it, from how many of each row's things are missed, and how many it has."""
        losses = np.divide(missed, counts, out=np.full(len(counts), np.nan if self.skips else 0.0), where=counts > 0)
        if self.cap is None:
            return losses, sizes
        return losses, sizes, np.where(np.isnan(losses), np.nan, np.minimum(counts, self.cap) / self.cap)

    def count(self, things: Array, offsets: Array) -> Counts:
        """The rows that exceed the cap, and all rows."""
        return int(np.count_nonzero(kernels.overlaps(things, things, offsets)[0] > self.cap)), len(offsets) - 1

    def words(self, share: str, sets: str, rate: str = "recall") -> Words:
        """`share` says what one sample's loss is, and `rate` names one minus that."""
        if self.cap is not None:
            loss = (
                f"Pooled over {self.things}: a sample with more than C = {self.cap:,} counts as C. With L {share}, and "
                f"w = min(its {self.things}, C) / C, its loss is alpha + w (L - alpha). The mean of that is at most "
                "alpha just when the pooled share, sum(w L) / sum(w), is. Risks are given as that share."
            )
            return Words(loss, sets, in_units=lambda risk: f"pooled {rate} of {1 - risk:.6g}", census=self._seen)
        share = share[0].upper() + share[1:]
        thing = self.things.removesuffix("s")
        if self.skips:
            loss = f"{share}. Samples with no {thing} are skipped: the promise is for samples that have one."
            return Words(loss, sets, in_units=lambda risk: f"{rate} of {1 - risk:.6g}")
        loss = (
            f"{share}, or 0 if it has none. The mean is over all samples, so those that have a {thing} may lose far "
            "more than alpha."
        )
        return Words(loss, sets, counts_lossless=True)

    def _seen(self, counts: Counts) -> str:
        if not counts:
            return ""
        return f"{counts[0]:,} of the {counts[1]:,} rows exceeded the cap of {self.cap:,} {self.things}."


class RateEngine(ItemEngine):
    """The false negative or false positive rate at a cut-off, for which a device can select and count."""

    share: MissedShare
    coding: Coding

    def _on_device(self, scores: Data, labels: Data) -> tuple[device.Tensor, device.Tensor, InputSpec] | None:
        """The scores, which of them are the things that may be missed, and the form of both."""
        if (tensor := device.scores_of(scores)) is None:
            return None
        scores = as_items(scores, "scores")
        marks = device.tensor_of(device.beside(as_items(labels, "labels", as_array), scores))
        if marks is None or marks.shape != tensor.shape:
            return None
        with suppress(TypeError, ValueError):
            kinds = self.coding.read(values := device.distinct(marks))
            things = device.among(marks, values[kinds.truth() if self.spec.cutoff else kinds.falsity()])
            return tensor, things, kinds.seen._replace(label_row=0).of(scores)
        return None

    def read(self, scores: Data, labels: Data) -> Rows:
        if (there := self._on_device(scores, labels)) is None:
            rows = super().read(scores, labels)
            scores, marks = rows.parts
            # Joined chunks of single items would outgrow the offsets that are at hand.
            are_plain = is_read_in_place(scores) and is_read_in_place(marks.labels, bool) and scores.size > len(scores)
            return rows._replace(in_place=are_plain and self.spec.cutoff)  # the false positive rate negates them
        tensor, marks, inputs = there
        things = Things(tensor, marks, self.share.skips, self.share.cap or 0)
        rows = self.share.rows(things if self.spec.cutoff else things.negated(), self.spec)
        return rows._replace(inputs=inputs, ranking=partial(self._ranking_on_device, tensor, marks, things))

    def per_class(self, one_label_a_row: bool) -> PerClassPredictor:
        return ByLabel(self, share=self.share, misses_positives=self.spec.cutoff)

    def _ranking_on_device(self, scores: device.Tensor, marks: device.Tensor, things: Things) -> float:
        """Some of the things against some of the other items."""
        some = slice(None, None, 1 + scores.numel() // SAMPLED_ITEMS)
        ours = things.values[:: 1 + len(things.values) // SAMPLED_ITEMS]
        sampled = [
            floats(as_array(own, "scores")) for own in (ours, scores.reshape(-1)[some][~marks.reshape(-1)[some]])
        ]
        is_thing = np.arange(sum(map(len, sampled))) < len(ours)
        return standard_errors_above(np.concatenate(sampled), is_thing == self.spec.cutoff)

    def measure(self, scores: Data, labels: Data, lam: Thresholds) -> Measured:
        if (there := self._on_device(scores, labels)) is None:
            return super().measure(scores, labels, lam)
        tensor, things, inputs = there
        kept = self.kept_on_device(tensor, lam)
        missed = things & ~kept if self.spec.cutoff else things & kept
        losses, sizes, *weights = self.share.cost(
            *(device.row_counts(own).astype(float) for own in (missed, things, kept))
        )
        return Measured(losses, sizes, inputs=inputs, weights=weights[0] if weights else None)


# From flat scores, truth and offsets, to the positives' new scores and their offsets.
Rescoring = Callable[[Array, Array, Array], tuple[Array, Array]]


def _rescored(engine: ItemEngine, share: MissedShare, positives: Rescoring, sets: str) -> ItemEngine:
    def arguments(scores: Array, marks: Marks, offsets: Array) -> tuple[Array, Array, Array]:
        values, starts = positives(scores, marks.truth(), offsets)
        return values, all_true(values), starts

    return replace(
        engine,
        **share.of(arguments),
        description=engine.description._replace(sets=sets),
    )


def _keep_adaptive(scores: Array, offsets: Array, limits: Array, out: Array) -> None:
    kernels.keep(kernels.adaptive_scores(scores, all_true(scores), offsets)[0], offsets, limits, out)


def _adaptive(engine: ItemEngine, share: MissedShare) -> Engine:
    gathering = _rescored(engine, share, kernels.adaptive_scores, ADAPTIVE_SETS)

    def scan(scores: Array, marks: Marks, offsets: Array, tally: kernels.Tally) -> None:
        if len(scores) >= LONG_ROW * (len(offsets) - 1):
            kernels.scan_adaptive(scores, marks.truth(), offsets, share.skips, tally, share.cap or 0)
        else:
            assert gathering.scan is not None
            gathering.scan(scores, marks, offsets, tally)

    return replace(gathering, scan=scan, keep=_keep_adaptive, rounding=Rounding(relative_margin=2**-22))


def _negated_ranks(sign: int, scores: Array, truth: Array, offsets: Array) -> tuple[Array, Array]:
    return kernels.negated_ranks(scores if sign > 0 else -scores, truth, offsets)


def _keep_top(sign: int, scores: Array, offsets: Array, limits: Array, out: Array) -> None:
    kernels.keep_top(scores if sign > 0 else -scores, offsets, limits, out)


def _top_k(engine: ItemEngine, share: MissedShare) -> Engine:
    lowest = engine.loss.lower_is_better
    best, never = ("lowest", "+inf") if lowest else ("highest", "-inf")
    sets = f"The lambda_hat {best} scores of a sample, ties by position, and never one of {never}."
    ranks = partial(_negated_ranks, -1 if lowest else 1)
    spec = engine.spec._replace(cutoff=False, domain=(0.0, math.inf))
    ranking = _rescored(engine, share, ranks, sets)
    return replace(
        ranking, spec=spec, keep=partial(_keep_top, -1 if lowest else 1), rising=not lowest, rounding=Rounding()
    )


RULES: dict[str, Callable[[ItemEngine, MissedShare], Engine]] = {
    "cutoff": lambda engine, share: oriented(engine),
    "adaptive": _adaptive,
    "top_k": _top_k,
}


@dataclass(frozen=True, eq=False, kw_only=True)
class FalseNegativeRate(BuiltinLoss, name="false_negative_rate"):
    """The share of a sample's positives that are left out of {score >= lambda}: one minus its recall.

    For multilabel classification, segmentation and retrieval (Angelopoulos et al. 2022, arXiv:2208.02814).
    Scores are any real numbers; -inf marks a positive that can never be found. Labels are booleans, or
    0 and one other value.

    Parameters
    ----------
    empty
        "skip" leaves out samples with no positive, so the guarantee is for samples that have one.
        "zero" counts them with a loss of 0, so that the risk is no longer one minus recall.
    ignore
        A label, such as 255 or NaN, or a list of them, for items that count as neither positive nor negative.
    positive
        The label that counts as 1, such as "spam", or 1 among -1 and 1. There may be one other, besides `ignore`.
        With a list, such as the grades [2, 3], every other label is negative.
    lower_is_better
        For distances: the sets are {score <= lambda}, and +inf marks a positive that can never be found.
    rule
        "cutoff" keeps {score >= lambda}. "adaptive" keeps {p / (1 + the sum of the sample's p) >= lambda}, a
        cut-off that follows each image, and needs probabilities. "top_k" keeps the lambda best scores.
    pooled
        A cap C, chosen beforehand, to bound the share of all positives that are missed, not the mean over
        samples. A sample with more than C counts as C. A larger cap costs as much as fewer samples.

    Examples
    --------
    >>> from crcx.losses import FalseNegativeRate
    >>> FalseNegativeRate().measure([[0.9, 0.2, 0.6]], [[1, 1, 0]], 0.5)
    (array([0.5]), array([2.]))
    """

    empty: Empty = "skip"
    ignore: Ignore = None
    positive: Positive = None
    lower_is_better: LowerIsBetter = False
    rule: Annotated[str, choice(RULES, "how sets grow")] = "cutoff"
    pooled: Pooled = None

    def _check(self) -> None:
        if self.rule == "adaptive" and self.lower_is_better:
            raise ValueError("the rule 'adaptive' needs probabilities, so it cannot take lower_is_better")

    def _make_engine(self) -> Engine:
        share = MissedShare("positives", self.pooled, skips=self.empty == "skip")
        never = f". Positives scored {'+inf' if self.lower_is_better else '-inf'} are never found"
        engine = (RateEngine if self.rule == "cutoff" else ItemEngine)(
            self,
            spec=share.spec(LossSpec(cutoff=True, vanishes=True)),
            coding=Coding(self.positive, self.ignore),
            **share.of(lambda scores, marks, offsets: (scores, marks.truth(), offsets)),
            cost=partial(_missed, share),
            count_labels=(lambda marks, offsets: share.count(marks.truth(), offsets)) if self.pooled else None,
            description=share.words("the share of a sample's positives left out", CUTOFF_SETS)._replace(
                out_of_reach=never + ", so no recall above {:.6g} is within reach" if share.skips else never
            ),
        )
        return RULES[self.rule](engine, share)


def _missed(share: MissedShare, kept: Array, marks: Marks, offsets: Array) -> tuple[Array, ...]:
    sizes, positives, found = kernels.overlaps(kept, marks.truth(), offsets)
    return share.cost(positives - found, positives, sizes)


@dataclass(frozen=True, eq=False, kw_only=True)
class FalsePositiveRate(BuiltinLoss, name="false_positive_rate"):
    """The share of a sample's negatives that are in {score > lambda}: its false alarms, or one minus its specificity.

    For anomaly detection, calibrate on normal cases alone, with labels of 0. The parameters are those of
    `FalseNegativeRate`, but for `rule`. Here `empty` and `pooled` count a sample's negatives.

    >>> from crcx.losses import FalsePositiveRate
    >>> FalsePositiveRate().measure([[0.9, 0.2, 0.6]], [[1, 0, 0]], 0.5)
    (array([0.5]), array([2.]))
    """

    empty: Empty = "skip"
    ignore: Ignore = None
    positive: Positive = None
    lower_is_better: LowerIsBetter = False
    pooled: Pooled = None

    def _make_engine(self) -> Engine:
        # A negative with score > lambda is one that the set {-score >= -lambda} misses.
        share = MissedShare("negatives", self.pooled, skips=self.empty == "skip")
        engine = RateEngine(
            self,
            spec=share.spec(LossSpec(vanishes=True)),
            coding=Coding(self.positive, self.ignore, needs_positives=False),
            **share.of(lambda scores, marks, offsets: (-scores, marks.falsity(), offsets)),
            cost=partial(_raised, share),
            count_labels=(lambda marks, offsets: share.count(marks.falsity(), offsets)) if self.pooled else None,
            description=share.words(
                "the share of a sample's negatives that are kept", ABOVE_SETS, "specificity"
            )._replace(shrinks=True),
        )
        return oriented(engine, BELOW_SETS)


def _raised(share: MissedShare, kept: Array, marks: Marks, offsets: Array) -> tuple[Array, ...]:
    sizes, negatives, raised = kernels.overlaps(kept, marks.falsity(), offsets)
    return share.cost(raised, negatives, sizes)


@dataclass(frozen=True, eq=False, kw_only=True)
class MissedRegions(BuiltinLoss, name="missed_regions"):
    """The share of a sample's regions that {score >= lambda} does not find. Samples with no region are skipped.

    By default, regions are the connected parts of a 2-D or 3-D mask, which needs the `stats` extra. Pixels that touch
    at a corner are connected. For channels on axis 1, use `calibrate_per_class`: here they would be taken as depth.

    Parameters
    ----------
    overlap
        The share of a region's pixels that must be kept for it to be found. It always takes at least one.
    pooled, positive, lower_is_better, ignore
        As in `FalseNegativeRate`. The cap counts regions, and pixels that are set aside belong to none.
    instances
        Labels are whole numbers: 0 for background, and within a sample one other number for each region, such as a
        cell or an entity. Samples may then have one axis, and differ in length.

    Examples
    --------
    >>> from crcx.losses import MissedRegions
    >>> MissedRegions().measure([[[0.9, 0.2, 0.1, 0.3]]], [[[1, 1, 0, 1]]], 0.5)
    (array([0.5]), array([1.]))
    """

    overlap: Annotated[float, number("the share of a region that finds it", "from 0 to 1", lambda x: 0 <= x <= 1)] = 0
    pooled: Pooled = None
    positive: Positive = None
    lower_is_better: LowerIsBetter = False
    ignore: Ignore = None
    instances: Annotated[bool, Parameter(flag, "labels number each sample's regions, with 0 for background")] = False

    def _check(self) -> None:
        if self.instances and self.positive is not None:
            raise ValueError("positive cannot be used with instances, where every label but 0 marks a region")

    def _make_engine(self) -> Engine:
        share = MissedShare("regions", self.pooled)
        regions = partial(_region_scores, _numbered if self.instances else _connected, self.overlap)
        enough = f"{100 * self.overlap:.6g}% of its pixels, and at least one," if self.overlap else "one of its pixels"
        which = "a mask's connected"
        if self.instances:
            which, enough = "a sample's numbered", enough.replace("pixels", "items")

        def cost(kept: Array, marks: Marks, offsets: Array) -> tuple[Array, ...]:
            found, everyone, starts = regions(kept.astype(np.float32), marks, offsets)
            hits, counts, _ = kernels.overlaps(found > 0, everyone, starts)
            return share.cost(counts - hits, counts, kernels.overlaps(kept, kept, offsets)[0])

        def count(marks: Marks, offsets: Array) -> Counts:
            starts = regions(np.zeros(offsets[-1], np.float32), marks, offsets)[-1]
            return share.count(np.ones(starts[-1], bool), starts)

        engine = ItemEngine(
            self,
            spec=share.spec(LossSpec(cutoff=True, vanishes=True)),
            coding=Coding({FROM: 1} if self.instances else self.positive, self.ignore),
            **share.of(regions),
            cost=cost,
            count_labels=count if self.pooled else None,
            description=share.words(
                f"the share of {which} regions that are missed, where keeping {enough} finds a region",
                CUTOFF_SETS,
            )._replace(out_of_reach=". Pixels with an infinitely bad score are never kept"),
        )
        return oriented(engine)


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
                f"its shape is {np.shape(mask)}, but regions need masks in 2-D or 3-D. For one, pass labels[None]. "
                f"For spans of tokens, number each one and pass {keyword('instances=True')}."
            )
            raise kernels.RowError("labels", row, problem)
        own = truth[offsets[row] : offsets[row + 1]].reshape(shape)
        count = 0
        if own.any():
            numbers, count = label(own, np.ones((3,) * own.ndim, bool))
            regions.append(numbers[own] + (starts[row] - 1))
        starts[row + 1] = starts[row] + count
    return truth, np.concatenate(regions), starts


class Regions(NamedTuple):
    truth: Array
    of_items: Array  # for each true item its region, counted through all rows
    starts: Array  # of each row's regions
    peaks: Array  # each region's greatest score


def _connected(scores: Array, marks: Marks, offsets: Array) -> Regions:
    truth, regions, starts = _label(marks, offsets)
    refuse_nan(scores, offsets)
    peaks = np.full(starts[-1], -np.inf, scores.dtype)
    np.maximum.at(peaks, regions, scores[truth])
    return Regions(truth, regions, starts, peaks)


def _numbered(scores: Array, marks: Marks, offsets: Array) -> Regions:
    if sample_rank(marks.labels) == 0:
        raise ValueError(
            "regions lie within a sample, but each row of labels is a single number. For one sample, pass "
            "labels[None]; for a long table, gather the rows with crcx.Samples, or --sample on the command line."
        )
    ids = flat(marks.labels)
    ids = contiguous(ids, ids.dtype if ids.itemsize <= 8 else np.float64)
    truth = ids != 0 if marks.coding.ignore is None else (ids != 0) & ~marks.coding.is_ignored(ids)
    regions, starts, firsts, peaks = kernels.find_instances(scores, truth, ids, offsets)
    numbers = ids[firsts]
    problem = f"{{}} is not a region's number, which is whole and above 0. To set it aside, pass {keyword('ignore=')}."
    refuse_first(
        ~((numbers > 0) & (numbers < np.inf) & (numbers == np.rint(numbers))), numbers, starts, "labels", problem
    )
    return Regions(truth, regions, starts, peaks.astype(scores.dtype))


def _region_scores(
    find: Callable[[Array, Marks, Array], Regions], overlap: float, scores: Array, marks: Marks, offsets: Array
) -> tuple[Array, Array, Array]:
    """The score at which each region is found, in the form that `MissedShare` takes."""
    truth, regions, starts, found = find(scores, marks, offsets)
    if not overlap:
        return found, all_true(found), starts
    values = scores[truth]
    order, edges = kernels.order_by_code(regions, len(found))
    values = values[order]
    needed = np.ceil(overlap * ROUNDING * np.diff(edges)).astype(np.int64)
    return values[kernels.falling_order(values, edges)[edges[:-1] + needed - 1]], all_true(found), starts
