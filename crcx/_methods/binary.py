"""Thresholds for yes-or-no decisions. Each side is one calibration of a built-in loss."""

import math
from dataclasses import replace
from functools import partial
from typing import Any, Literal, NamedTuple, TypedDict, Unpack, cast, overload

import numpy as np

from crcx._guarantees.fit import NAMED_STARTS, Options, fit_rows
from crcx._guarantees.gaffke import Gaffke
from crcx._guarantees.learn_then_test import Ranked, curve_of_answers
from crcx._input.arrays import Array, Data, as_column, floats
from crcx._input.checks import InfeasibleError, between, one_of, warn
from crcx._input.keys import Key, encode, members, numbered
from crcx._input.labels import Coding, Labels, declared_coding, listed
from crcx._input.threads import using
from crcx._results.decisions import (
    RATES,
    TARGETS,
    Binary,
    Cuts,
    Decided,
    Decisions,
    Seen,
    Side,
    Target,
    decide,
    evaluate_decisions,
    idleness,
    one_a_case,
    read_scores,
)
from crcx._results.per_group import PerGroup
from crcx._results.results import accepted
from crcx._solver.arguments import read_arguments
from crcx._solver.curve import Pieces
from crcx._solver.engine import engine_of
from crcx._solver.traits import LossSpec
from crcx.losses import SelectiveRisk
from crcx.losses._base import as_engine, positives_score_lower
from crcx_ext.kernels import keyword

SAMPLED_CASES, SAMPLE_ERRORS = 1 << 14, 4  # to see how far a walk may go, and the standard errors to allow


class Certified(NamedTuple):
    """A cut c calls the scores below it negative, or the others positive."""

    side: Side
    stretches: list[tuple[float, float]]  # each the least and the greatest of a run of cuts that keep the promise
    pieces: Pieces | None = None  # of its walk


def _above(score: float) -> float:
    """The least cut that has the score below it."""
    return math.nextafter(score, math.inf)


def _monotone(
    target: Target, level: float, options: Options, scores: Array, truth: Array, clusters: Array | None
) -> Certified:
    is_lower = target.side == "lower"
    rows = as_engine("false_negative_rate" if is_lower else "false_positive_rate").read(scores, truth)
    rows = rows._replace(spec=rows.spec._replace(binary=True))  # one item a sample
    fit = fit_rows(rows, 1 - level, replace(options, clusters=clusters, curve=False))
    if fit.summary.end or fit.summary.start < fit.summary.n:  # some scores are infinite
        return _monotone(target, level, options, read_scores(scores), truth, clusters)
    side = Side(target.name, level, options.delta, fit.summary.n, by_gaffke=isinstance(fit.guarantee, Gaffke))
    lam = float(fit.lambda_hat)
    if fit.feasible:
        return Certified(side, [(-math.inf, lam) if is_lower else (_above(lam), math.inf)])
    needed = fit.guarantee.least_n(fit.spec)
    cases = ("positive" if is_lower else "negative") + (" cases" if clusters is None else " clusters")
    remedy = f"It takes at least {needed:,}" if needed else "No number would do"
    return Certified(side._replace(idle=f"{side.n:,} {cases} are too few. {remedy}."), [])


def _curve_within(spec: LossSpec, scores: Array, is_right: Array, reach: float) -> Pieces:
    """As much as a walk needs: the answers beyond t = `reach` are not sorted."""
    near = np.flatnonzero(scores >= np.float64(-reach) if spec.cutoff else scores <= np.float64(reach))
    n, points, are_right = len(scores), spec.mirror(scores.take(near)), is_right.take(near)
    right, wrong = (np.asarray(points.compress(own), np.float64) for own in (are_right, ~are_right))
    return curve_of_answers(spec, n, n - int(np.count_nonzero(is_right)), right, wrong, later=n - len(near))


def _likely_reach(spec: LossSpec, asked: Ranked, scores: Array, is_right: Array) -> float:
    """A t beyond the last start, and beyond where a sample's error rises above alpha for good."""
    stride = len(scores) // SAMPLED_CASES
    if stride < 2:
        return math.inf
    order = np.argsort(points := spec.mirror(scores[::stride]))
    allowed = asked.alpha * np.arange(len(order))
    may_pass = np.cumsum(~is_right[::stride][order]) <= allowed + SAMPLE_ERRORS * np.sqrt(allowed + 1)
    last_start = max(type(asked).rank_rule(len(scores), asked.alpha, asked.delta)) / stride
    needed = max(np.flatnonzero(may_pass)[-1], last_start + SAMPLE_ERRORS * math.sqrt(last_start + 1))
    return float(points[order[int(needed) + 1]]) if needed + 1 < len(order) else math.inf


def _walked(
    target: Target, level: float, delta: float | None, starts: Literal["ladder"] | None, scores: Array, truth: Array
) -> Certified:
    is_lower = target.side == "lower"
    side = Side(target.name, level, delta, len(scores))
    is_right = ~truth if is_lower else truth
    rows = engine_of(SelectiveRisk(lower_is_better=is_lower)).read(scores, is_right)
    asked = Options(delta, walks=True, starts=starts).guarantee(rows.spec._replace(binary=True), 1 - level)
    assert isinstance(asked, Ranked)
    for reach in (_likely_reach(rows.spec, asked, scores, is_right), math.inf):
        pieces = _curve_within(rows.spec, scores, is_right, reach)
        walk = cast(Ranked, asked.on_curve(rows, pieces).guarantee)
        ends = [*walk.starts, *(reached for _, reached in walk.passed)]
        if reach == math.inf or (walk.passed and max(map(rows.spec.mirror, ends)) < reach):
            break
    if walk.refusal:
        return Certified(side._replace(idle=f"Its risk is 1 - {target.name}. {walk.refusal}"), [])
    if is_lower:
        return Certified(side, [(_above(start), _above(reached)) for start, reached in walk.passed], pieces)
    return Certified(side, [(reached, start) for start, reached in walk.passed], pieces)


def join(below: Certified | None, above: Certified | None) -> tuple[float, float, tuple[Side, ...]]:
    """The lower and the upper threshold, and the sides as they then stand."""
    sides = tuple(found.side for found in (below, above) if found)
    lower = max((high for _, high in below.stretches), default=-math.inf) if below else -math.inf
    upper = min((low for low, _ in above.stretches), default=math.inf) if above else math.inf
    if (below is None or above is None) and not sides[0].idle:
        cut = upper if below is None else lower
        return cut, cut, sides
    if lower <= upper or below is None or above is None:
        return lower, upper, sides
    shared = [
        max(low, other_low)
        for low, high in below.stretches
        for other_low, other_high in above.stretches
        if max(low, other_low) <= min(high, other_high)
    ]
    if shared:
        return min(shared), min(shared), sides
    idle = f"Its threshold lies above that for {above.side.name}, and no one cut is certified for both."
    return -math.inf, upper, (below.side._replace(idle=idle), above.side)


class Deciding(TypedDict, total=False):
    """The options of `calibrate_binary`, for its overloads."""

    recall: float | None
    specificity: float | None
    precision: float | None
    npv: float | None
    delta: float | None
    positive: Labels
    clusters: Data | None
    ignore: Labels
    workers: int | None
    starts: Literal["ladder"] | None


@overload
def calibrate_binary(scores: Data, labels: Data, *, by: None = None, **options: Unpack[Deciding]) -> Binary: ...
@overload
def calibrate_binary(scores: Data, labels: Data, *, by: Data, **options: Unpack[Deciding]) -> PerGroup[Binary]: ...
def calibrate_binary(
    scores: Data,
    labels: Data,
    *,
    recall: float | None = None,
    specificity: float | None = None,
    precision: float | None = None,
    npv: float | None = None,
    delta: float | None = None,
    positive: Labels = None,
    clusters: Data | None = None,
    ignore: Labels = None,
    workers: int | None = None,
    by: Data | None = None,
    starts: Literal["ladder"] | None = None,
) -> Binary | PerGroup[Binary]:
    """Find where to call a case positive, where negative, and where to send it to review.

    A case is positive if its score is at least `upper`, and negative if it is below `lower`. Give one target,
    and nothing is reviewed; or give one for each side.

    Parameters
    ----------
    scores, labels
        One of each a case. Higher scores stand for positives.
    recall, npv
        For `lower`: the share of positives not called negative, or of the cases called negative that are.
    specificity, precision
        For `upper`: the share of negatives not called positive, or of the cases called positive that are.
    delta
        Ask that the targets hold together with probability 1 - delta, not on average. Precision and npv need it.
    positive
        The label of a positive case, unless labels are booleans, or 0 and one other number. With a list, every other
        label is negative.
    clusters
        Each case's patient or document. For recall and specificity only.
    ignore
        A label, or a list of them, for cases to leave out.
    workers, by
        As in `calibrate`. With `by`, delta holds for each group alone.
    starts
        For precision and npv: "ladder" where under a tenth of the cases are of that class. Choose it beforehand.

    Returns
    -------
    Binary
        Or with `by`, a `PerGroup` of them, in which a group that fails sends its cases to review, with a warning.

    Raises
    ------
    InfeasibleError
        If no target can be certified. If one of two cannot, its side decides nothing, with a warning.

    See Also
    --------
    calibrate : For several items a sample, or normal cases alone.
    learn_then_test : Precision for answers of any kind.

    Examples
    --------
    >>> import crcx
    >>> scores, labels = [1, 2, 3, 6, 4, 7, 8, 9], [0, 0, 0, 0, 1, 1, 1, 1]
    >>> crcx.calibrate_binary(scores, labels, recall=0.8, specificity=0.8).predict([3, 5, 7])
    array([ 0, -1,  1], dtype=int8)
    """
    asked = {"recall": recall, "npv": npv, "specificity": specificity, "precision": precision}
    with using(workers):
        return decided(scores, labels, delta, positive, ignore, starts, clusters, by, **asked)


def decided(
    scores: Data,
    labels: Data,
    delta: float | None,
    positive: Labels,
    ignore: Labels,
    starts: Literal["ladder"] | None,
    clusters: Data | None = None,
    by: Data | None = None,
    inequality: Any = None,
    **asked: float | None,
) -> Binary | PerGroup[Binary]:
    """`inequality` is for recall and specificity."""
    levels = {name: between(level, name) for name, level in asked.items() if level is not None}
    delta = None if delta is None else between(delta, "delta")
    _check_targets(list(levels), delta, clusters)
    if starts is not None and all(TARGETS[name].monotone for name in levels):
        raise ValueError(f"{keyword('starts=')} is for precision and npv, which are certified by a walk")
    if starts is not None:
        one_of(starts, "starts", NAMED_STARTS)
    declared = declared_coding(positive, ignore)
    given = read_arguments(Decisions(declared), (scores, labels), by=by, clusters=clusters)
    # A scan of all cases finds the scores that are not finite, which saves a pass.
    scans_all = by is None and ignore is None and all(TARGETS[name].monotone for name in levels)
    values = floats(one_a_case(given.scores, "scores")) if scans_all else read_scores(given.scores)
    marks = declared.read(as_column(given.labels, "labels", len(values)))
    declared.refuse_absent([marks.seen])
    cluster_of = None if clusters is None else numbered(given.clusters, "clusters", len(values))[1]
    cases = Cases(values, marks.truth(), cluster_of)
    counted = slice(None) if ignore is None else ~marks.ignored()
    coding = marks.coding._replace(source="calibrated")
    negatives = marks.seen.negatives or listed(coding.negative)
    whole = cases.some(counted)
    _check_classes(whole, coding)
    cuts_for = partial(_cuts, levels, delta, inequality, starts, coding, negatives, given.form.dtype)
    if by is not None:
        groups, codes = encode(given.by, "by", len(values))
        parts = map(whole.some, members(codes[counted], len(groups)))
        results = {group: Binary(cuts_for(part)) for group, part in zip(groups, parts, strict=True)}
        return accepted(PerGroup(results, given.by_columns))
    cuts = cuts_for(whole)
    if all(side.idle for side in cuts.sides):
        raise InfeasibleError(
            " ".join(f"{side.name} {side.level:.15g} cannot be certified. {side.idle}" for side in cuts.sides)
        )
    for side in cuts.sides:
        if side.idle:
            warn(idleness(side))
    return Binary(cuts)


class Cases(NamedTuple):
    scores: Array
    truth: Array
    clusters: Array | None

    def some(self, rows: slice | Array) -> "Cases":
        return Cases(self.scores[rows], self.truth[rows], None if self.clusters is None else self.clusters[rows])


def _cuts(
    levels: dict[str, float],
    delta: float | None,
    inequality: str | None,
    starts: Literal["ladder"] | None,
    coding: Coding,
    negatives: tuple[Key, ...],
    dtype: str | None,
    cases: Cases,
) -> Cuts:
    scores, truth, clusters = cases
    share = None if delta is None else delta / len(levels)
    found = {}
    for name, level in levels.items():
        target = TARGETS[name]
        if truth.all() or not truth.any():
            idle = f"No case is {'negative' if truth.any() else 'positive'}."
            found[target.side] = Certified(Side(name, level, share, 0, idle), [])
        elif target.monotone:
            found[target.side] = _monotone(target, level, Options(share, inequality), scores, truth, clusters)
        else:
            found[target.side] = _walked(target, level, share, starts, scores, truth)
    lower, upper, sides = join(found.get("lower"), found.get("upper"))
    sides = tuple(
        _with_gap(side, found[side.target.side].pieces, lower if side.target.side == "lower" else upper)
        for side in sides
    )
    outcome = evaluate_decisions(Decided(decide(scores, lower, upper), truth), clusters)
    seen = Seen(
        cases=len(truth),
        positives=int(np.count_nonzero(truth)),
        clusters=None if clusters is None else int(np.count_nonzero(np.bincount(clusters))),
        rates=tuple(getattr(outcome, name) for name in RATES),
    )
    return Cuts(lower, upper, delta, sides, seen, coding, negatives, starts=starts or "", dtype=dtype)


def _with_gap(side: Side, pieces: Pieces | None, cut: float) -> Side:
    if pieces is None or side.idle:
        return side
    return side._replace(gap=pieces.gap_at(-cut if side.target.inclusive else math.nextafter(cut, -math.inf)))


def _check_targets(names: list[str], delta: float | None, clusters: object) -> None:
    if not names:
        raise ValueError("give a target: recall or npv for the lower threshold, specificity or precision for the upper")
    for side in ("lower", "upper"):
        if len(own := [name for name in names if TARGETS[name].side == side]) > 1:
            raise ValueError(f"{' and '.join(own)} both set the {side} threshold. Give one target for each side.")
    for name in (name for name in names if not TARGETS[name].monotone):
        if delta is None:
            raise ValueError(f"{name} can be promised only with probability 1 - delta: pass delta too, such as 0.1")
        if clusters is not None:
            raise ValueError(
                f"clusters cannot be used with {name}: no theorem covers cases that depend on each other. Keep one "
                "case of each cluster, or ask for recall and specificity."
            )


def _check_classes(cases: Cases, coding: Coding) -> None:
    scores, truth, _ = cases
    if not len(truth):
        raise ValueError("scores have no rows to calibrate on")
    if not truth.any():
        raise ValueError(
            f"no case has the positive label, {coding.positive!r}. Name that label with {keyword('positive=')}, or add "
            'positive cases. To calibrate on normal cases alone, use calibrate with loss="false_positive_rate".'
        )
    if truth.all():
        raise ValueError(
            "no case is negative. Check the labels, or add negative cases. To calibrate on positives alone, use "
            'calibrate with loss="false_negative_rate".'
        )
    if positives_score_lower(scores, truth):
        warn(
            "Positives score clearly lower than negatives, so the decisions will be poor. Negate the scores if they "
            f"are distances, or name the other label with {keyword('positive=')}."
        )
