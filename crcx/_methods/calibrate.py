"""Calibrating rows that are at hand: one threshold, or one for each group, class or ratio."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeAlias, TypedDict, Unpack, overload

import numpy as np
from numpy.typing import ArrayLike

from crcx._guarantees.expected import Shift
from crcx._guarantees.fit import Fit, Options, Starts, fit_all, fit_each, fit_of, fit_walk
from crcx._guarantees.high_probability import Probable
from crcx._input.arrays import Array, Data, row_count
from crcx._input.checks import renumbered, warn
from crcx._input.keys import Key, as_group, encode, members, named_keys, one_for_each
from crcx._input.threads import MOST_SAMPLES, using
from crcx._results.evaluation import of_each, summarise
from crcx._results.one_threshold import Calibration, Shifted, checked
from crcx._results.per_group import PerClass, PerGroup, of_classes, of_groups, warned
from crcx._solver.arguments import Arguments, read_arguments
from crcx._solver.budget import LossSpec, least_n
from crcx._solver.rows import Rows
from crcx._solver.scorer import (
    Measured,
    PerClassPredictor,
    Scorer,
    check_all_rows,
    doubt_direction,
    for_guarantee,
    scorer_of,
)
from crcx._solver.solver import Source
from crcx._solver.sources import MemorySource
from crcx.losses import FalseClaim
from crcx.losses._base import as_scorer
from crcx.losses._own import Loss

Levels: TypeAlias = float | Sequence[float] | Array | Mapping[Any, float]  # one alpha, or one for each


class Calibrating(TypedDict, total=False):
    """The options of `calibrate`, for its overloads."""

    curve: bool
    workers: int | None
    delta: float | None
    inequality: str | None
    seed: int | None
    weights: ArrayLike | None
    clusters: Data | None


class Testing(TypedDict, total=False):
    """Those of `learn_then_test`."""

    starts: Starts
    inequality: str | None
    clusters: Data | None
    seed: int | None
    workers: int | None


def source_for(given: Arguments) -> Source:
    if given.is_lazy:
        from crcx._solver.dask import DaskSource

        return DaskSource(given.scorer, given.scores, given.labels, given.form)
    rows = given.scorer.read(given.scores, given.labels).named(given.form)
    if doubt := doubt_direction(given.scorer, rows):
        warn(doubt)
    return MemorySource(rows)


def levels_of_groups(alpha: Levels, groups: list[Any]) -> dict[Any, Any]:
    """A mapping may name further groups, which then have no rows."""
    if not hasattr(alpha, "items") and np.ndim(alpha):
        raise TypeError("alpha must be one level, or a mapping from each group to its level")
    seen = set(groups)
    return one_for_each(
        alpha, "alpha", groups + [as_group(key, "alpha") for key in named_keys(alpha) if key not in seen]
    )


@overload
def calibrate(
    scores: Data, labels: Data, *, loss: Loss | str, alpha: float, by: None = None, **options: Unpack[Calibrating]
) -> Calibration: ...
@overload
def calibrate(
    scores: Data, labels: Data, *, loss: Loss | str, alpha: Levels, by: Data, **options: Unpack[Calibrating]
) -> PerGroup[Calibration]: ...
def calibrate(
    scores: Data,
    labels: Data,
    *,
    loss: Loss | str,
    alpha: Levels,
    curve: bool = True,
    workers: int | None = None,
    delta: float | None = None,
    inequality: str | None = None,
    seed: int | None = None,
    weights: ArrayLike | None = None,
    clusters: Data | None = None,
    by: Data | None = None,
) -> Calibration | PerGroup[Calibration]:
    """Find the smallest sets whose expected loss is at most `alpha`.

    The threshold is inf {lambda : (sum of the n losses + B) / (n + 1) <= alpha}, exactly
    (Angelopoulos et al. 2022, arXiv:2208.02814). The time is about linear in the size of the input.

    Parameters
    ----------
    scores, labels
        One row for each calibration sample, in the shapes that the loss takes. Any array-likes,
        Dask arrays too. The model must not have been fitted on these rows.
    loss
        A `Loss`, or the snake_case name of a built-in one. It must be monotone; but without `delta`, false discoveries
        and false detections are calibrated on their envelope.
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
    by
        Each row's group, to make the promise within each. `alpha` may then be a mapping from group to level. Like
        `clusters`, it may be a frame or a tuple of columns, and the keys are then tuples.

    Returns
    -------
    Calibration
        Or with `by`, a `PerGroup` of them, in which a group with too few samples gets the largest sets and a warning.

    Raises
    ------
    InfeasibleError
        If even the largest sets lose too much, in any group. Too few samples give them with a `CalibrationWarning`.

    See Also
    --------
    calibrate_per_class : A threshold for each class.
    calibrate_binary : Yes-or-no decisions, by recall, specificity, precision or npv.
    learn_then_test : For a loss that is not monotone.
    calibrate_batches, calibrate_shifted, calibrate_online : For large data, a known shift, and drift.
    validate : See the promise hold on your own rows.

    Examples
    --------
    >>> import crcx
    >>> scores = [[0.9, 0.1], [0.7, 0.6], [0.2, 0.8], [0.4, 0.3]]
    >>> labels = [[1, 0], [1, 1], [0, 1], [1, 0]]
    >>> cal = crcx.calibrate(scores, labels, loss="false_negative_rate", alpha=0.4)
    >>> float(cal.lambda_hat), cal.predict([[0.65, 0.5]])
    (0.6, array([[ True, False]]))
    """
    scorer = for_guarantee(as_scorer(loss), delta)
    options = Options(delta, inequality, seed, weights=weights, clusters=clusters, curve=curve)
    needs_memory = options.needs_memory if by is None else "a calibration per group"
    given = read_arguments(scorer, (scores, labels), needs_memory, by=by, weights=weights, clusters=clusters)
    options = options.on(given)
    with using(workers):
        source = source_for(given)
        if by is None:
            return Calibration(source.inputs.loss, checked(fit_all(source, alpha, options), scorer))
        groups, codes = encode(given.by, "by", source.size)
        levels = levels_of_groups(alpha, groups)
        fits = fit_each(source, codes, list(levels.values()), options.seeded())
    results = {key: Calibration(source.inputs.loss, fit) for key, fit in zip(levels, fits, strict=True)}
    return of_groups(results, given.by_columns)


@overload
def calibrate_per_class(
    scores: Data, labels: Data, *, loss: Loss | str, alpha: Levels, by: None = None, **options: Unpack[Calibrating]
) -> PerClass: ...
@overload
def calibrate_per_class(
    scores: Data, labels: Data, *, loss: Loss | str, alpha: Levels, by: Data, **options: Unpack[Calibrating]
) -> PerGroup[PerClass]: ...
def calibrate_per_class(
    scores: Data,
    labels: Data,
    *,
    loss: Loss | str,
    alpha: Levels,
    curve: bool = True,
    workers: int | None = None,
    delta: float | None = None,
    inequality: str | None = None,
    seed: int | None = None,
    weights: ArrayLike | None = None,
    clusters: Data | None = None,
    by: Data | None = None,
) -> PerClass | PerGroup[PerClass]:
    """Give each class its own threshold, so that a rare class is not missed while the mean holds.

    The classes are on axis 1 of the scores, or for detection those of the true boxes. With `FalseNegativeRate`, labels
    may also be a map of class numbers, (n, H, W) for scores (n, C, H, W). `alpha` is one level, a list with one for
    each class, or a mapping. The other options are those of `calibrate`. A class with too few samples gets the sets
    of least loss, with a warning.

    Returns
    -------
    PerClass
        A mapping from each class to its `Calibration`. With `by`, a `PerGroup` of those, which share their classes.

    See Also
    --------
    calibrate : One threshold for all classes.

    Examples
    --------
    >>> import crcx
    >>> scores = [[0.9, 0.1], [0.8, 0.2], [0.7, 0.3], [0.6, 0.4]]
    >>> cal = crcx.calibrate_per_class(scores, [0, 0, 1, 1], loss="miscoverage", alpha=0.4)
    >>> [float(cal[k].lambda_hat) for k in cal]
    [0.8, 0.3]
    """
    scorer = for_guarantee(as_scorer(loss), delta)
    options = Options(delta, inequality, seed, weights=weights, clusters=clusters, curve=curve).seeded()
    given = read_arguments(scorer, (scores, labels), "calibrate_per_class", by=by, weights=weights, clusters=clusters)
    one_label_a_row = given.has_one_label_a_row
    predictor = given.scorer.per_class(one_label_a_row).among(named_keys(alpha))
    groups, codes = ([None], None) if by is None else encode(given.by, "by", row_count(given.scores))
    with using(workers):
        fits = _fit_classes(predictor, given, alpha, codes, len(groups), options.on(given))
    results = {
        group: of_classes({key: own[place] for key, own in fits.items()}, one_label_a_row)
        for place, group in enumerate(groups)
    }
    return warned(results[None]) if by is None else of_groups(results, given.by_columns)


def _fit_classes(
    predictor: PerClassPredictor,
    given: Arguments,
    alpha: Levels,
    groups: Array | None,
    count: int,
    options: Options,
) -> dict[Key, list[Fit]]:
    """For each class, a fit for each of `count` groups."""
    scores, labels = given.scores, given.labels
    classes, parts = predictor.split(scores, labels)
    levels = one_for_each(alpha, "alpha", classes)
    fits: list[Fit] = []
    doubt = ""
    for part in parts:
        source = MemorySource(part.rows.named(given.form))
        doubt = doubt or doubt_direction(predictor.scorer, part.rows)
        codes = groups
        if part.codes is not None:
            codes = part.codes if groups is None else part.codes * count + groups
        if codes is None:
            fits.append(fit_all(source, levels[part.classes[0]], options))
        else:
            fits += fit_each(source, codes, [levels[key] for key in part.classes for _ in range(count)], options)
        if predictor.widening and codes is not None:
            table = np.reshape([fit.lambda_hat for fit in fits], (len(classes), count))
            losses = predictor.measure(scores, labels, [own[0 if groups is None else groups] for own in table]).losses
            fits = remeasured(fits, losses, codes, options)
    if doubt:
        warn(doubt)
    return {key: fits[place * count : (place + 1) * count] for place, key in enumerate(classes)}


def remeasured(fits: list[Fit], losses: Array, codes: Array, options: Options) -> list[Fit]:
    """With each class's risk on the widened sets, which is less than on those that it was calibrated with."""
    weights = options.drift_weights(len(codes))
    losses = losses if weights is None else losses * weights
    clusters = None if options.clusters is None else encode(options.clusters, "clusters", len(codes))[1]
    parts = of_each(summarise, Measured(losses, losses), codes, len(fits), clusters)
    risks = [part.risk * (fit.summary.n / (fit.summary.mass or np.nan)) for fit, part in zip(fits, parts, strict=True)]
    return [fit._replace(empirical_risk=risk, remeasured=True) for fit, risk in zip(fits, risks, strict=True)]


@overload
def learn_then_test(
    scores: Data,
    labels: Data,
    *,
    loss: Loss | str,
    alpha: float,
    delta: float,
    by: None = None,
    **options: Unpack[Testing],
) -> Calibration: ...
@overload
def learn_then_test(
    scores: Data, labels: Data, *, loss: Loss | str, alpha: Levels, delta: float, by: Data, **options: Unpack[Testing]
) -> PerGroup[Calibration]: ...
def learn_then_test(
    scores: Data,
    labels: Data,
    *,
    loss: Loss | str,
    alpha: Levels,
    delta: float,
    starts: Starts = None,
    inequality: str | None = None,
    clusters: Data | None = None,
    seed: int | None = None,
    workers: int | None = None,
    by: Data | None = None,
) -> Calibration | PerGroup[Calibration]:
    """Certify a threshold whose risk is at most `alpha` with probability 1 - `delta`, though the risk is not monotone.

    From a start, it tests every piece of the exact curve towards keeping more, and stops before the first
    that fails (after Angelopoulos et al. 2021, arXiv:2110.01052). The time is about that of one sort.

    Parameters
    ----------
    loss
        `SelectiveRisk` for precision, `FalseDiscoveryRate`, or your own. The walk goes the way that sets grow.
    starts
        One or more lambdas to walk from, each at delta / len(starts). They must not depend on these
        rows, not even on their scores. Default: for `SelectiveRisk` with the binomial inequality,
        ranks that are fixed, so that the same rows give the same answer; "ladder" is for
        where under a tenth of the answers are right. Otherwise a random tenth of the rows
        is set aside to choose them.
    inequality
        "binomial" (the default for 0/1 losses), "hoeffding_bentkus" (for others) or "hoeffding".
    clusters
        As in `calibrate`. Not for `SelectiveRisk`.
    seed
        For choosing that tenth. Default: a fresh one, which the result records.
    workers, by
        As in `calibrate`. With `by`, delta holds for each group alone.

    Returns
    -------
    Calibration
        Or with `by`, a `PerGroup` of them, in which a group that fails keeps nothing, with a warning.

    Raises
    ------
    InfeasibleError
        If nothing is certified. The message says whether the model is too weak, the samples too few, or a start failed.

    See Also
    --------
    calibrate_binary : Precision together with recall, and review in between.
    calibrate : For a monotone loss, with or without delta.

    Examples
    --------
    >>> import crcx
    >>> confidence, right = list(range(100)), [0] * 30 + [1] * 70
    >>> cal = crcx.learn_then_test(confidence, right, loss="selective_risk", alpha=0.1, delta=0.1)
    >>> float(cal.lambda_hat)
    27.0
    """
    scorer = as_scorer(loss)
    given = read_arguments(scorer, (scores, labels), "learn_then_test", by=by, clusters=clusters)
    clusters = given.clusters
    options = Options(delta, inequality, seed, clusters=clusters)
    with using(workers):
        rows = source_for(given).rows()
        _check_walk(scorer, rows)
        if by is None:
            fit = fit_walk(rows, options.walk(rows.spec, alpha, starts), clusters)
            return Calibration(rows.inputs.loss, checked(fit, scorer))
        groups, codes = encode(given.by, "by", rows.size)
        levels = levels_of_groups(alpha, groups)
        cluster_of = None if clusters is None else encode(clusters, "clusters", rows.size)[1]
        results = {}
        for group, own in zip(groups, members(codes, len(groups)), strict=True):
            walk = options.walk(rows.spec, levels[group], starts)
            options = replace(options, seed=walk.seed)  # one for all, so that it repeats the whole result
            with renumbered(own):
                fit = fit_walk(rows.select(own), walk, None if cluster_of is None else cluster_of[own])
            results[group] = Calibration(rows.inputs.loss, fit)
    return of_groups(results, given.by_columns)


def _check_walk(scorer: Scorer, rows: Rows) -> None:
    if type(rows.inputs.loss) is FalseClaim:
        raise ValueError("FalseClaim is monotone, and the walk would move towards keeping less. Use calibrate(delta=).")
    check_all_rows(scorer, [rows.inputs], ())
    if (known := scorer_of(rows.inputs.loss).spec) is not None and known.monotone:
        warn(
            f"{type(scorer.loss).__name__} is monotone, so the walk goes on towards the {scorer.words.safest} sets. "
            f"calibrate(delta=) gives the {scorer.words.boldest} sets with this promise."
        )


def calibrate_shifted(
    scores: Data,
    labels: Data,
    ratios: ArrayLike,
    *,
    loss: Loss | str,
    alpha: float,
    workers: int | None = None,
) -> Shifted:
    """Keep the expected loss at most `alpha` when new inputs come from another distribution.

    `ratios` are the rows' likelihood ratios, the new density of their inputs over the old, on any one
    scale. A new sample of ratio w gets inf {lambda : (sum(w_i L_i) + w B) / (sum(w_i) + w) <= alpha}
    (Angelopoulos et al. 2022, arXiv:2208.02814), or the largest set where there is none. No theorem covers it together
    with `delta`, weights or clusters.

    Returns
    -------
    Shifted
        With `predict(scores, ratios)`, `lambda_hat(ratios)`, `evaluate` and `save`.

    See Also
    --------
    calibrate : With `weights`, for drift whose ratios are not known.

    Examples
    --------
    >>> import crcx
    >>> scores, labels = [[0.9], [0.8], [0.3], [0.2]], [[1]] * 4
    >>> cal = crcx.calibrate_shifted(scores, labels, [4, 4, 1, 1], loss="false_negative_rate", alpha=0.3)
    >>> cal.lambda_hat([1, 4])
    array([0.8, 0.2])
    """
    scorer = for_guarantee(as_scorer(loss), delta=None)
    given = read_arguments(scorer, (scores, labels), "calibrate_shifted", ratios=ratios)
    with using(workers):
        rows = source_for(given).rows()
        problem, finding, table = Shift(Options().guarantee(rows.spec, alpha).alpha).tabulate(rows, given.ratios)
    return Shifted(rows.inputs.loss, checked(fit_of(problem, finding)._replace(pieces=None), scorer), table)


def required_n(alpha: float, *, delta: float | None = None, inequality: str | None = None) -> int:
    """Returns the least number of calibration samples with which `calibrate` can meet a level `alpha`.

    That is for a loss in [0, 1] that ends at 0: the least n with 1 / (n + 1) <= alpha, or with `delta` the least that
    passes by `inequality`. With so few samples the sets are as large as the worst of them needs; useful sets take
    several times as many.

    >>> import crcx
    >>> crcx.required_n(0.1), crcx.required_n(1 / 3), crcx.required_n(0.1, delta=0.1, inequality="hoeffding")
    (9, 2, 116)
    """
    spec = LossSpec()
    guarantee = Options(delta, inequality).guarantee(spec, alpha)
    if isinstance(guarantee, Probable):
        needed = least_n(lambda n: guarantee.passes(0.0, n, guarantee.alpha))
    else:
        needed = least_n(lambda n: guarantee.budget(spec, n) >= 0)
    if needed is None:
        raise ValueError(f"alpha = {alpha!r} needs more than the {MOST_SAMPLES:,} samples that crcx can take")
    return needed
