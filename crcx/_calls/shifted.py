"""Calibration under covariate shift."""

from dataclasses import replace
from typing import Any

import numpy as np

from crcx._calls.calibrate import checked, from_solution, named_options, require_samples
from crcx._core.budget import mean_budget
from crcx._core.loss import Loss
from crcx._core.rows import counted_rows
from crcx._core.solver import solve
from crcx._core.source import MemorySource
from crcx._core.threads import check_workers
from crcx._guarantees.options import Options, row_weights
from crcx._guarantees.shift import Shift
from crcx._results.calibration import Data
from crcx._results.shifted import Shifted
from crcx.losses._builtin import bind_in_memory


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
    for name, value in named_options(options)._asdict().items():
        if value is not None:
            raise ValueError(f"{name} cannot be combined with covariate shift: no theorem covers the pair")
    rows, workers = bind_in_memory(loss, scores, labels, "calibrate_shifted"), check_workers(workers)
    frame, guarantee = rows.frame, Shift(Options().guarantee(rows.frame, alpha).alpha)
    steps = rows.steps(workers)
    counted = counted_rows(steps)
    require_samples(counted.sum(), rows.size)
    weights = row_weights(ratios, "ratios", rows.size) * counted
    if not weights.any():
        raise ValueError("ratios are all 0, so the total weight is 0 and the calibration samples say nothing")
    unit = float(weights.max())
    source = MemorySource(rows.with_steps(steps, weights / unit), workers)
    found = solve(source, lambda mass: mean_budget(frame, guarantee.alpha, mass, 0.0), True, guarantee.window(frame))
    base = from_solution(source, guarantee, found, found.summary.mass, Data(rows.size, rows.shape))
    assert found.curve is not None
    first = int(np.searchsorted(found.curve._points, found.t, "right"))
    table = found.curve._points[first:].copy(), found.curve._sums[first:].copy()
    return Shifted(checked(replace(base, _curve=None)), unit, *table)
