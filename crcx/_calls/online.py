"""A threshold that follows the data."""

from typing import Any

from crcx._core.errors import announce, whole_number
from crcx._core.names import check_indexes
from crcx._core.rows import rows_of
from crcx._guarantees.options import Options
from crcx._online.recent import Recent, counting
from crcx._online.threshold import Online, started
from crcx._problem import prepare, require_samples
from crcx._road import solve
from crcx._sources.choice import source_for
from crcx._sources.memory import MemorySource
from crcx.losses._builtin import as_scorer
from crcx.losses._loss import Loss
from crcx_ext.kernels import refuse_rises


def calibrate_online(
    scores: Any, labels: Any, *, loss: Loss | str, alpha: float, window: int = 1000, horizon: int = 200
) -> Online:
    """Start a threshold that keeps the long-run mean loss at `alpha`, however the data drift.

    Give it each labelled sample with `update`. Its threshold is always the exact one for the last samples, at a
    level that falls after losses above alpha and rises after those below. Nothing is promised for the next sample.

    Parameters
    ----------
    scores, labels
        The rows to start from, oldest first, as in `calibrate`.
    loss
        A monotone `Loss`, or the snake_case name of a built-in one.
    alpha
        The long-run mean loss to allow.
    window
        How many of the latest samples the threshold is calibrated on. Their breakpoints are kept.
    horizon
        Over about how many samples an excess of loss is paid back. A short one reacts sooner, and makes the
        threshold jump more. It is raised to twice the largest update.

    Examples
    --------
    >>> import crcx
    >>> online = crcx.calibrate_online(range(100), [1] * 100, loss="false_negative_rate", alpha=0.1)
    >>> float(online.lambda_hat), float(online.update([-1, -2, -3], [1, 1, 1]).lambda_hat)
    (9.0, 4.0)
    """
    window = whole_number(window, "window", 1)
    horizon = whole_number(horizon, "horizon", 1)
    check_indexes(scores=scores, labels=labels)
    rows = prepare(source_for(as_scorer(loss), scores, labels, "calibrate_online")).source.rows()
    guarantee = Options().guarantee(rows.frame, alpha)
    steps = rows.steps()
    refuse_rises(steps)
    steps, _ = counting(steps)
    require_samples(len(steps), rows.size)
    recent = Recent(rows.frame, [], 0).with_rows(steps, window)
    start = solve(prepare(MemorySource(rows_of(recent.blocks[0], rows.frame, rows.origin))), guarantee, curve=False)
    # Too few samples are no concern: the sets are the largest until more have come, and the promise stands.
    if (concern := start.concern(rows.origin.hints)) and concern.fatal:
        announce(concern)
    announce(rows.origin.hints.on(rows.counts(None)))
    return started(rows.origin.loss, start, recent, window, horizon)
