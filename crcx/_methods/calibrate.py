"""Calibrating rows that are at hand: one threshold, or one for each group, class or ratio."""

from dataclasses import replace
from typing import Any

import numpy as np

from crcx._guarantees.expected import Shift
from crcx._guarantees.fit import (
    Fit,
    Options,
    check,
    find_fit,
    fit_of,
    named_options,
    solve_groups,
    walk_fit,
    warn_of_single_items,
)
from crcx._input.arrays import Array, lazy_form
from crcx._input.checks import announce, flag, seed_or_fresh, warn
from crcx._input.keys import as_key, encode, named_keys, one_for_each
from crcx._input.spec import check_indexes, names_of
from crcx._input.threads import using
from crcx._results.per_group import PerClass, PerGroup, remeasured, warn_of_members
from crcx._results.results import Calibration, Shifted, calibrate_source
from crcx._results.rules import ByClass, ByGroup, ByRatio, Fixed
from crcx._solver.dask import DaskSource
from crcx._solver.rows import Scorer, doubt_direction, has_one_label_a_row, scorer_of
from crcx._solver.solver import Source
from crcx._solver.sources import MemorySource, prepare
from crcx.losses import FalseClaim
from crcx.losses._base import as_scorer
from crcx.losses._own import Loss


def calibrate(
    scores: Any,
    labels: Any,
    *,
    loss: Loss | str,
    alpha: float,
    curve: bool = True,
    workers: int | None = None,
    delta: float | None = None,
    inequality: str | None = None,
    seed: int | None = None,
    weights: Any = None,
    clusters: Any = None,
) -> Calibration:
    """Find the smallest sets whose expected loss is at most `alpha`.

    The threshold is inf {lambda : (sum of the n losses + B) / (n + 1) <= alpha}, exactly
    (Angelopoulos et al. 2022, arXiv:2208.02814). The time is about linear in the size of the input.

    Parameters
    ----------
    scores, labels
        One row for each calibration sample, in the shapes that the loss takes. Any array-likes,
        Dask arrays too. The model must not have been fitted on these rows.
    loss
        A `Loss`, or the snake_case name of a built-in one.
    alpha
        The risk to allow, strictly between the loss's bounds.
    curve
        False finds the same threshold faster and in little memory, without the curve, M and the bounds.
    workers
        The most threads to use. Default: the cores that the process and its container may use.
    delta
        Ask instead that the risk be at most `alpha` with probability 1 - delta.
    inequality
        With `delta`: "binomial" (the default for 0/1 losses), "hoeffding_bentkus" (for others),
        "hoeffding" or "betting".
    seed
        For the shuffle of "betting". Default: a fresh one, which the result records.
    weights
        For drift: a fixed weight in [0, 1] for each row, such as 0.99 ** age.
    clusters
        Each row's patient or document. A cluster then counts as one sample, with its rows' mean loss.

    Raises
    ------
    InfeasibleError
        If even the largest sets lose too much. Too few samples give them with a `CalibrationWarning`.

    Examples
    --------
    >>> import crcx
    >>> scores = [[0.9, 0.1], [0.7, 0.6], [0.2, 0.8], [0.4, 0.3]]
    >>> labels = [[1, 0], [1, 1], [0, 1], [1, 0]]
    >>> cal = crcx.calibrate(scores, labels, loss="false_negative_rate", alpha=0.4)
    >>> float(cal.lambda_hat), cal.predict([[0.65, 0.5]])
    (0.6, array([[ True, False]]))
    """
    options = Options(delta=delta, inequality=inequality, seed=seed, weights=weights, clusters=clusters)
    check_indexes(scores=scores, labels=labels, weights=weights, clusters=clusters)
    with using(workers):
        source = source_for(as_scorer(loss), scores, labels, options.needs_memory)
        return calibrate_source(source, alpha, curve, options)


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
                members[part.classes[0]] = find_fit(source, levels[part.classes[0]], curve, shared)
            else:
                members |= _within(source, part.codes, levels, curve, shared)
                if predictor.widening:
                    measured = predictor.remeasure(scores, labels, [fit.lambda_hat for fit in members.values()])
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


def _within(source: Source, codes: Array, levels: dict[Any, Any], curve: bool, options: Options) -> dict[Any, Fit]:
    problem = prepare(source, options.clusters, options.drift_weights(source.size), groups=codes)
    spec = problem.source.spec
    alphas = [spec.check_alpha(alpha) for alpha in levels.values()]
    guarantees = {alpha: options.guarantee(spec, alpha) for alpha in set(alphas)}
    return dict(zip(levels, solve_groups(problem, [guarantees[alpha] for alpha in alphas], curve), strict=True))


def learn_then_test(
    scores: Any,
    labels: Any,
    *,
    loss: Loss | str,
    alpha: float,
    delta: float,
    starts: Any = None,
    inequality: str | None = None,
    clusters: Any = None,
    seed: int | None = None,
) -> Calibration:
    """Certify a threshold whose risk is at most `alpha` with probability 1 - `delta`, though the risk is not monotone.

    From a start, it tests every piece of the exact curve towards keeping more, and stops before the first
    that fails (after Angelopoulos et al. 2021, arXiv:2110.01052). The time is about that of one sort.

    Parameters
    ----------
    loss
        `SelectiveRisk` for precision, `FalseDiscoveryRate`, or your own. The walk goes the way that sets grow.
    starts
        One or more lambdas to walk from, each at delta / len(starts). They must not depend on these
        rows, not even on their scores. Default: for `SelectiveRisk` with the binomial inequality and no `seed`,
        fixed ranks, so that the same rows give the same answer. Otherwise a random tenth of the rows is set
        aside to choose them.
    inequality
        "binomial" (the default for 0/1 losses), "hoeffding_bentkus" (for others) or "hoeffding".
    clusters
        As in `calibrate`. Not for `SelectiveRisk`.
    seed
        For choosing that tenth. Default: a fresh one, which the result records.

    Raises
    ------
    InfeasibleError
        If nothing is certified. The message says whether the model is too weak, the samples too few, or a start failed.

    Examples
    --------
    >>> import crcx
    >>> confidence, right = list(range(100)), [0] * 30 + [1] * 70
    >>> cal = crcx.learn_then_test(confidence, right, loss="selective_risk", alpha=0.1, delta=0.1)
    >>> float(cal.lambda_hat)
    27.0
    """
    check_indexes(scores=scores, labels=labels, clusters=clusters)
    scorer = as_scorer(loss)
    rows = source_for(scorer, scores, labels, "learn_then_test").rows()
    if type(rows.origin.loss) is FalseClaim:
        raise ValueError("FalseClaim is monotone, and the walk would move towards keeping less. Use calibrate(delta=).")
    if (known := scorer_of(rows.origin.loss).spec) is not None and known.monotone:
        warn(
            f"{type(scorer.loss).__name__} is monotone, so the walk goes on towards the {scorer.hints.safest} sets. "
            f"calibrate(delta=) gives the {scorer.hints.boldest} sets with this promise."
        )
    warn_of_single_items(rows.origin)
    options = Options(delta=delta, inequality=inequality, seed=seed, clusters=clusters)
    fit = walk_fit(rows, alpha, starts, options)
    announce(scorer.hints.on(fit.counts))
    return Calibration(rows.origin.loss, Fixed(fit))


def calibrate_shifted(
    scores: Any, labels: Any, ratios: Any, *, loss: Loss | str, alpha: float, workers: int | None = None, **options: Any
) -> Shifted:
    """Keep the expected loss at most `alpha` when new inputs come from another distribution.

    `ratios` are the rows' likelihood ratios, the new density of their inputs over the old, on any one
    scale. A new sample of ratio w gets inf {lambda : (sum(w_i L_i) + w B) / (sum(w_i) + w) <= alpha}
    (Angelopoulos et al. 2022, arXiv:2208.02814), or the largest set where there is none. The result has
    `predict(scores, ratios)`, `lambda_hat(ratios)`, `evaluate` and `save`. No theorem covers the
    further options of `calibrate`, so they are refused.

    >>> import crcx
    >>> scores, labels = [[0.9], [0.8], [0.3], [0.2]], [[1]] * 4
    >>> cal = crcx.calibrate_shifted(scores, labels, [4, 4, 1, 1], loss="false_negative_rate", alpha=0.3)
    >>> cal.lambda_hat([1, 4])
    array([0.8, 0.2])
    """
    if options.pop("curve", True) is not True:
        raise ValueError("calibrate_shifted cannot take curve=False: each new sample looks up the weighted curve")
    for name, value in vars(named_options(options)).items():
        if value is not None:
            raise ValueError(f"{name} cannot be combined with covariate shift: no theorem covers the pair")
    check_indexes(scores=scores, labels=labels, ratios=ratios)
    with using(workers):
        rows = source_for(as_scorer(loss), scores, labels, "calibrate_shifted").rows()
        problem, finding, table = Shift(Options().guarantee(rows.spec, alpha).alpha).tabulate(rows, ratios)
    fit = fit_of(problem, finding)._replace(curve=None)
    check(fit, rows.origin.hints)
    return Shifted(rows.origin.loss, ByRatio(fit, table))


def source_for(scorer: Scorer, scores: Any, labels: Any, needs_memory: str = "") -> Source:
    lazy = lazy_form(scores, needs_memory)
    names = names_of(scorer.loss, scores, labels)
    if lazy is not None:
        return DaskSource(scorer, lazy, labels, names)
    rows = scorer.read(scores, labels).named(names)
    if doubt := doubt_direction(scorer, rows):
        warn(doubt)
    return MemorySource(rows)
