"""A guarantee within each group, or within each class."""

from dataclasses import replace
from typing import Any

import numpy as np

from crcx._classwise import remeasured, warn_of_members
from crcx._core.arrays import Array
from crcx._core.errors import flag, seed_or_fresh, warn
from crcx._core.keys import as_key, encode, named_keys, one_for_each
from crcx._core.names import check_indexes, names_of
from crcx._core.scorer import doubt_direction, has_one_label_a_row
from crcx._core.solver import Source
from crcx._core.threads import using
from crcx._facts import Facts
from crcx._guarantees.options import Options, named_options
from crcx._problem import prepare
from crcx._results.keyed import PerClass, PerGroup
from crcx._road import find_facts, solve_groups
from crcx._rules import ByClass, ByGroup
from crcx._sources.choice import lazy_form, source_for
from crcx._sources.memory import MemorySource
from crcx.losses._builtin import as_scorer
from crcx.losses._loss import Loss


def calibrate_per_group(
    scores: Any,
    labels: Any,
    by: Any,
    *,
    loss: Loss | str,
    alpha: Any,
    curve: bool = True,
    workers: int | None = None,
    **options: Any,
) -> PerGroup:
    """Calibrate within each group, so that the guarantee holds for each.

    `by` names each row's group. `alpha` is one level, or a mapping from group to level. The other
    options are those of `calibrate`. A group with too few samples gets the largest sets and a warning.
    Returns a mapping from group to `Calibration`, with `predict(scores, by)`, `evaluate` and `save`.

    >>> import crcx
    >>> scores, labels = [[0.9], [0.8], [0.3], [0.2]], [[1]] * 4
    >>> cal = crcx.calibrate_per_group(scores, labels, list("aabb"), loss="false_negative_rate", alpha=0.4)
    >>> cal.predict([[0.5], [0.5]], ["a", "b"]).tolist()
    [[False], [True]]
    """
    scorer = as_scorer(loss)
    curve = flag(curve, "curve")
    shared = _shared(options)
    check_indexes(scores=scores, labels=labels, by=by, weights=shared.weights, clusters=shared.clusters)
    with using(workers):
        source = source_for(scorer, scores, labels, "calibrate_per_group")
        groups, codes = encode(by, "by", source.size)
        groups += _groups_without_rows(alpha, groups)
        rule = ByGroup(_within(source, codes, one_for_each(alpha, "alpha", groups), curve, shared))
    warn_of_members(scorer, rule)
    return PerGroup(source.origin.loss, rule)


def _groups_without_rows(alpha: Any, groups: list[Any]) -> list[Any]:
    if hasattr(alpha, "items"):
        seen = set(groups)
        return [as_key(group, "alpha") for group in named_keys(alpha) if group not in seen]
    if np.ndim(alpha):
        raise TypeError("alpha must be one level, or a mapping from each group to its level")
    return []


def calibrate_per_class(
    scores: Any,
    labels: Any,
    *,
    loss: Loss | str,
    alpha: Any,
    curve: bool = True,
    workers: int | None = None,
    **options: Any,
) -> PerClass:
    """Give each class its own threshold, so that a rare class is not missed while the mean holds.

    The classes are on axis 1 of the scores, or for detection those of the true boxes. With `FalseNegativeRate`, labels
    may also be a map of class numbers, (n, H, W) for scores (n, C, H, W). `alpha` is one level, a list with one for
    each class, or a mapping. The other options are those of `calibrate`. A class with too few samples gets the sets
    of least loss, with a warning. Returns a mapping from class to `Calibration`, with `predict`, `evaluate` and
    `save`.

    >>> import crcx
    >>> scores = [[0.9, 0.1], [0.8, 0.2], [0.7, 0.3], [0.6, 0.4]]
    >>> cal = crcx.calibrate_per_class(scores, [0, 0, 1, 1], loss="miscoverage", alpha=0.4)
    >>> [float(cal[k].lambda_hat) for k in cal]
    [0.8, 0.3]
    """
    scorer = as_scorer(loss)
    curve = flag(curve, "curve")
    shared = _shared(options)
    lazy_form(scores, "calibrate_per_class")
    check_indexes(scores=scores, labels=labels, weights=shared.weights, clusters=shared.clusters)
    names = names_of(scorer.loss, scores, labels)
    one_label_a_row = has_one_label_a_row(scores, labels)
    members = {}
    doubt = ""
    with using(workers):
        predictor = scorer.per_class(one_label_a_row).among(named_keys(alpha))
        classes, parts = predictor.split(scores, labels)
        levels = one_for_each(alpha, "alpha", classes)
        for part in parts:
            source = MemorySource(part.rows.named(names))
            doubt = doubt or doubt_direction(scorer, part.rows)
            if part.codes is None:
                members[part.classes[0]] = find_facts(source, levels[part.classes[0]], curve, shared)
            else:
                members |= _within(source, part.codes, levels, curve, shared)
                if predictor.widening:
                    measured = predictor.remeasure(scores, labels, [facts.lambda_hat for facts in members.values()])
                    members = remeasured(members, measured, part.codes, shared)
    if doubt:
        warn(doubt)
    rule = ByClass(members, one_label_a_row)
    warn_of_members(scorer, rule)
    return PerClass(source.origin.loss, rule)


def _shared(options: dict[str, Any]) -> Options:
    """One seed for all, so that it repeats the whole result."""
    shared = named_options(options)
    return shared if shared.delta is None else replace(shared, seed=seed_or_fresh(shared.seed))


def _within(source: Source, codes: Array, levels: dict[Any, Any], curve: bool, options: Options) -> dict[Any, Facts]:
    problem = prepare(source, options.clusters, options.drift_weights(source.size), groups=codes)
    frame = problem.source.frame
    alphas = [frame.check_alpha(alpha) for alpha in levels.values()]
    guarantees = {alpha: options.guarantee(frame, alpha) for alpha in set(alphas)}
    return dict(zip(levels, solve_groups(problem, [guarantees[alpha] for alpha in alphas], curve), strict=True))
