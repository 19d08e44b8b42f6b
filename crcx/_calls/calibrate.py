"""`calibrate`, and the road from a source to a result that its siblings share."""

import math
from typing import Any

import numpy as np

from crcx._core.arrays import is_dask
from crcx._core.budget import MOST_SAMPLES
from crcx._core.errors import InfeasibleError, flag, warn
from crcx._core.keys import encode
from crcx._core.loss import Loss
from crcx._core.rows import Rows
from crcx._core.solver import Solution, Source
from crcx._core.source import MemorySource
from crcx._core.threads import check_workers
from crcx._guarantees.base import Guarantee
from crcx._guarantees.clusters import as_clusters
from crcx._guarantees.options import Options
from crcx._results.calibration import Calibration, Data, Jumps
from crcx._sources.dask import DaskSource
from crcx.losses._builtin import as_loss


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
        The most threads to use. Default: the available cores, on large input.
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
    loss, options = as_loss(loss), Options(delta, inequality, seed, weights, clusters)
    if not is_dask(scores):
        return _calibrate(loss._bind(scores, labels), alpha, curve, workers, options)
    options.refuse_whole_input("Dask arrays")
    source = DaskSource(loss, scores, labels, check_workers(workers))
    return checked(result(source, options.guarantee(source.frame, alpha), flag(curve, "curve")))


def calibrate_rows(
    rows: Rows, *, alpha: float, curve: bool = True, workers: int | None = None, **options: Any
) -> Calibration:
    return _calibrate(rows, alpha, curve, workers, named_options(options))


def named_options(options: dict[str, Any]) -> Options:
    if unknown := set(options) - set(Options._fields):
        raise TypeError(f"got an unexpected keyword argument {min(unknown)!r}")
    return Options(**options)


def _calibrate(rows: Rows, alpha: float, curve: bool, workers: int | None, options: Options) -> Calibration:
    return checked(calibrate_quietly(rows, alpha, flag(curve, "curve"), check_workers(workers), options))


def calibrate_quietly(rows: Rows, alpha: float, curve: bool, workers: int | None, options: Options) -> Calibration:
    data = Data(rows.size, rows.shape, options.clusters is not None)
    guarantee = options.guarantee(rows.frame._replace(binary=False) if data.clustered else rows.frame, alpha)
    if data.clustered:
        names, codes = encode(options.clusters, "clusters", rows.size)
        rows = as_clusters(rows, codes, len(names), workers)
    elif options.weights is not None:
        rows = rows.with_steps(rows.steps(workers), options.drift_weights(rows.size))
    return result(MemorySource(rows, workers), guarantee, curve, data)


def result(source: Source, guarantee: Guarantee, curve: bool, data: Data | None = None) -> Calibration:
    found = guarantee.solve(source, curve)
    return from_solution(source, guarantee, found, found.summary.mass, data or Data(source.size, source.shape))


def from_solution(source: Source, guarantee: Guarantee, found: Solution, mass: float, data: Data) -> Calibration:
    """`mass` is what the sum at the threshold is a mean over."""
    frame, curve, jumps = source.frame, found.curve, None
    if curve is not None:
        largest = curve._largest_drop / mass * frame.span if mass else 0.0
        jumps = Jumps(curve._most_ties, largest if frame.monotone else float(np.abs(curve.jumps).max(initial=0)))
    risk = frame.unscale(found.total / mass) if mass else math.nan
    lam = np.float64(frame.mirror(found.t))
    return Calibration(
        lam, risk, found.feasible, source.loss, guarantee, frame, found.summary, data, jumps, None, curve
    )


def require_samples(n: int, rows: int) -> None:
    if not rows:
        raise ValueError("scores have no rows to calibrate on")
    if n > MOST_SAMPLES:
        raise ValueError(f"{n:,} samples are past the {MOST_SAMPLES:,} whose losses crcx can add up exactly")
    if not n:
        raise ValueError(
            f"all {rows:,} rows are skipped, so there are no samples to calibrate on. Check the labels: the false "
            "negative rate skips rows with no positive, and StepLosses those that counted= leaves out."
        )


def checked(cal: Calibration) -> Calibration:
    """Raise or warn where the result is not the usual one."""
    require_samples(cal.n, cal._data.rows)
    if concern := cal._concern():
        if concern.fatal:
            raise InfeasibleError(concern.text)
        warn(concern.text)
    return cal
