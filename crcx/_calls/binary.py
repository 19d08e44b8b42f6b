"""Thresholds for yes-or-no decisions."""

from typing import Any

import numpy as np

from crcx._binary.cases import Labels, decide, find_labels, read_scores
from crcx._binary.cuts import Cuts, Seen
from crcx._binary.evaluation import RATES, evaluate_decisions
from crcx._binary.report import idleness
from crcx._binary.result import Binary
from crcx._binary.sides import certify, join
from crcx._binary.targets import TARGETS
from crcx._core.arrays import Array
from crcx._core.errors import InfeasibleError, between, warn
from crcx._core.keys import as_key, encode
from crcx._core.names import check_indexes
from crcx._core.scorer import CLEARLY
from crcx.losses._ranking import SAMPLED_ITEMS, standard_errors_above


def calibrate_binary(
    scores: Any,
    labels: Any,
    *,
    recall: float | None = None,
    specificity: float | None = None,
    precision: float | None = None,
    npv: float | None = None,
    delta: float | None = None,
    positive: Any = None,
    clusters: Any = None,
) -> Binary:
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
        The label of a positive case, unless labels are booleans, or 0 and one other number.
    clusters
        Each case's patient or document. For recall and specificity only.

    Raises
    ------
    InfeasibleError
        If no target can be certified. If one of two cannot, its side decides nothing, with a warning.

    Examples
    --------
    >>> import crcx
    >>> scores, labels = [1, 2, 3, 6, 4, 7, 8, 9], [0, 0, 0, 0, 1, 1, 1, 1]
    >>> crcx.calibrate_binary(scores, labels, recall=0.8, specificity=0.8).predict([3, 5, 7])
    array([ 0, -1,  1], dtype=int8)
    """
    asked = {"recall": recall, "npv": npv, "specificity": specificity, "precision": precision}
    levels = {name: between(level, name) for name, level in asked.items() if level is not None}
    delta = None if delta is None else between(delta, "delta")
    _check_targets(list(levels), delta, clusters)
    check_indexes(scores=scores, labels=labels, clusters=clusters)
    scores = read_scores(scores)
    truth, known = find_labels(labels, len(scores), None if positive is None else as_key(positive, "positive"))
    _check_classes(scores, truth, known)
    names, codes = ([], None) if clusters is None else encode(clusters, "clusters", len(scores))
    share = None if delta is None else delta / len(levels)
    found = {
        TARGETS[name].side: certify(TARGETS[name], level, share, scores, truth, codes) for name, level in levels.items()
    }
    lower, upper, sides = join(found.get("lower"), found.get("upper"))
    if all(side.idle for side in sides):
        raise InfeasibleError(
            " ".join(f"{side.name} {side.level:.15g} cannot be certified. {side.idle}" for side in sides)
        )
    for side in sides:
        if side.idle:
            warn(idleness(side))
    outcome = evaluate_decisions(decide(scores, lower, upper), truth, codes)
    rates = tuple(getattr(outcome, name) for name in RATES)
    seen = Seen(cases=len(truth), positives=int(np.count_nonzero(truth)), clusters=len(names) or None, rates=rates)
    return Binary(Cuts(lower=lower, upper=upper, delta=delta, sides=sides, labels=known, seen=seen))


def _check_targets(names: list[str], delta: float | None, clusters: Any) -> None:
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


def _check_classes(scores: Array, truth: Array, labels: Labels) -> None:
    if not len(truth):
        raise ValueError("scores have no rows to calibrate on")
    if not truth.any():
        raise ValueError(
            f"no case has the positive label, {labels.positive!r}. Name that label with positive=, or add positive "
            'cases. To calibrate on normal cases alone, use calibrate with loss="false_positive_rate".'
        )
    if truth.all():
        raise ValueError(
            "no case is negative. Check the labels, or add negative cases. To calibrate on positives alone, use "
            'calibrate with loss="false_negative_rate".'
        )
    some = slice(None, None, 1 + len(truth) // SAMPLED_ITEMS)
    if standard_errors_above(scores[some].copy(), truth[some].copy()) <= -CLEARLY:
        warn(
            "Positives score clearly lower than negatives, so the decisions will be poor. Negate the scores if they "
            "are distances, or name the other label with positive=."
        )
