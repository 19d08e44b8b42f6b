"""Calibrating rows that are at hand: one threshold, or one for each group, class or ratio."""

from typing import TypedDict, Unpack, overload

from numpy.typing import ArrayLike

from crcx._guarantees.expected import Shift
from crcx._guarantees.fit import Options, Starts, fit_of
from crcx._input.arrays import Data
from crcx._input.checks import between, warn
from crcx._input.threads import MOST_SAMPLES, using
from crcx._methods.driver import Bands, Levels, calibrated, source_for
from crcx._results.one_threshold import Calibration, Shifted
from crcx._results.per_group import PerClass, PerGroup
from crcx._results.results import accepted
from crcx._solver.arguments import Arguments, read_arguments
from crcx._solver.engine import for_guarantee
from crcx._solver.traits import LossSpec
from crcx.losses import FalseClaim
from crcx.losses._base import as_engine
from crcx.losses._own import Loss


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


def _read(loss: Loss | str, data: tuple[Data, Data], options: Options, by: Data | None, needs_memory: str) -> Arguments:
    engine = for_guarantee(as_engine(loss), options.delta)
    return read_arguments(engine, data, needs_memory, by=by, weights=options.weights, clusters=options.clusters)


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
        With `delta`: "binomial" (the default for 0/1 losses), "gaffke" (for others, and up to 10,000 samples),
        "hoeffding_bentkus" (for more), "hoeffding" or "betting".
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
    options = Options(delta, inequality, seed, weights=weights, clusters=clusters, curve=curve)
    needs_memory = options.needs_memory if by is None else "a calibration per group"
    return calibrated(_read(loss, (scores, labels), options, by, needs_memory), alpha, options, workers)


@overload
def calibrate_per_class(
    scores: Data,
    labels: Data,
    *,
    loss: Loss | str,
    alpha: Levels,
    by: None = None,
    bands: Bands = None,
    **options: Unpack[Calibrating],
) -> PerClass: ...
@overload
def calibrate_per_class(
    scores: Data,
    labels: Data,
    *,
    loss: Loss | str,
    alpha: Levels,
    by: Data,
    bands: Bands = None,
    **options: Unpack[Calibrating],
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
    bands: Bands = None,
) -> PerClass | PerGroup[PerClass]:
    """Give each class its own threshold, so that a rare class is not missed while the mean holds.

    The classes are on axis 1 of the scores, or for detection those of the true boxes. With `FalseNegativeRate` or
    `Miscoverage`, labels may also be a map of classes, (n, H, W) or (n, 1, H, W) for scores (n, C, H, W). `alpha` is
    one level, a list with one for each class, or a mapping. The other options are those of `calibrate`. A class with
    too few samples gets the sets of least loss, with a warning.

    With one true class a row, `bands` such as [[0], [1, 2], [3, 4]] let rare classes share a threshold and a promise.
    The keys of the result and of `alpha` are then the bands, as tuples. Fix them without looking at these rows.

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
    options = Options(delta, inequality, seed, weights=weights, clusters=clusters, curve=curve)
    given = _read(loss, (scores, labels), options, by, "calibrate_per_class")
    return calibrated(given, alpha, options, workers, per_class=True, bands=bands)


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
    options = Options(between(delta, "delta"), inequality, seed, clusters=clusters, walks=True, starts=starts)
    given = _read(loss, (scores, labels), options, by, "learn_then_test")
    engine = given.engine
    if type(engine.loss) is FalseClaim:
        raise ValueError("FalseClaim is monotone, and the walk would move towards keeping less. Use calibrate(delta=).")
    if engine.spec is not None and engine.spec.monotone:
        warn(
            f"{type(engine.loss).__name__} is monotone, so the walk goes on towards the {engine.words.safest} sets. "
            f"calibrate(delta=) gives the {engine.words.boldest} sets with this promise."
        )
    return calibrated(given, alpha, options, workers)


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
    engine = for_guarantee(as_engine(loss), delta=None)
    given = read_arguments(engine, (scores, labels), "calibrate_shifted", ratios=ratios)
    with using(workers):
        rows = source_for(given).rows()
        problem, finding, table = Shift(Options().guarantee(rows.spec, alpha).alpha).tabulate(rows, given.ratios)
        fit = fit_of(problem, finding)._replace(pieces=None, counts=rows.counts(None))  # there is no one threshold
    return accepted(Shifted(given.engine, fit, table))


def required_n(alpha: float, *, delta: float | None = None, inequality: str | None = None) -> int:
    """Returns the least number of calibration samples with which `calibrate` can meet a level `alpha`.

    That is for a loss in [0, 1] that ends at 0: the least n with 1 / (n + 1) <= alpha, or with `delta` the least that
    passes by `inequality`. With so few samples the sets are as large as the worst of them needs; useful sets take
    several times as many.

    >>> import crcx
    >>> crcx.required_n(0.1), crcx.required_n(1 / 3), crcx.required_n(0.1, delta=0.1, inequality="hoeffding")
    (9, 2, 116)
    """
    guarantee = Options(delta, inequality).guarantee(LossSpec(), alpha)
    if (needed := guarantee.least_n(LossSpec())) is None:
        raise ValueError(f"alpha = {alpha!r} needs more than the {MOST_SAMPLES:,} samples that crcx can take")
    guarantee.has_budget(needed)  # which refuses more than its inequality takes
    return needed
