"""One threshold for all rows."""

from typing import Any

from crcx._core.names import check_indexes
from crcx._core.threads import using
from crcx._guarantees.options import Options
from crcx._results.calibration import Calibration
from crcx._road import calibrate_source
from crcx._sources.choice import source_for
from crcx.losses._builtin import as_scorer
from crcx.losses._loss import Loss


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
