"""Seeing the guarantee hold, by splitting labelled rows again and again."""

from typing import Any

import numpy as np

from crcx._calls.calibrate import calibrate_quietly, named_options, require_samples
from crcx._calls.learn_then_test import certify_rows
from crcx._core.arrays import Array, take_rows
from crcx._core.errors import InfeasibleError, between, seed_or_fresh, warn, whole_number
from crcx._core.keys import encode
from crcx._core.loss import Loss
from crcx._core.rows import Rows
from crcx._core.steps import StepLosses
from crcx._core.threads import check_workers
from crcx._guarantees.clusters import as_clusters
from crcx._guarantees.options import Options
from crcx._results.calibration import Calibration
from crcx._results.validation import Validation, mean_of_known
from crcx.losses._builtin import bind_in_memory


def validate(
    scores: Any,
    labels: Any,
    *,
    loss: Loss | str,
    alpha: float,
    splits: int = 100,
    fraction: float = 0.5,
    seed: int | None = None,
    workers: int | None = None,
    **options: Any,
) -> Validation:
    """Calibrate on a random `fraction` of the rows and measure on the rest, `splits` times. Print the result.

    `delta`, `inequality` and `clusters` are those of `calibrate`, and clusters are kept whole. `SelectiveRisk`
    and `FalseDiscoveryRate` go through `learn_then_test`. Each row's steps are computed once.

    >>> import numpy as np
    >>> import crcx
    >>> scores = np.random.default_rng(0).random((400, 3))
    >>> check = crcx.validate(scores, scores > 0.2, loss="false_negative_rate", alpha=0.1, seed=0)
    >>> round(check.risk, 1), check.risks.shape
    (0.1, (100,))
    """
    chosen, splits, seed = named_options(options), whole_number(splits, "splits", 1), seed_or_fresh(seed)
    if chosen.weights is not None:
        raise ValueError("weights cannot be used with validate: random splits remove the drift that they are for")
    given, workers = bind_in_memory(loss, scores, labels, "validate"), check_workers(workers)
    require_samples(given.size, given.size)
    if not given.frame.monotone and chosen.delta is None:
        raise ValueError("this loss is not monotone, so it is validated through learn_then_test: pass delta")
    rows, codes, frame, unit = given.with_steps(given.steps(workers)), np.arange(given.size), given.frame, "rows"
    if chosen.clusters is not None:
        names, codes = encode(chosen.clusters, "clusters", rows.size)
        rows, unit = as_clusters(rows, codes, len(names), workers, frame.monotone), "clusters"
    alpha, taken = frame.check_alpha(alpha), int(between(fraction, "fraction") * rows.size)
    if not taken:
        raise ValueError(f"{rows.size} samples are too few to split with fraction={fraction}")
    chosen = chosen._replace(clusters=None, seed=seed)
    _check_whole(rows, alpha, workers, chosen)
    rng, found, notes = np.random.default_rng(seed), np.full((4, splits), np.nan), []
    for split in range(splits):
        held_out = rng.permutation(rows.size) >= taken
        cal = _fit(rows.cut(np.flatnonzero(~held_out)), alpha, workers, chosen._replace(seed=int(rng.integers(2**53))))
        if cal is None:
            notes.append("Nothing was certified.")
            continue
        if concern := cal._concern():
            notes.append(concern.text)
        losses = StepLosses._of(rows.steps(), frame)(cal.lambda_hat)[held_out]
        sizes = _sizes(cal, scores, labels, np.flatnonzero(held_out[codes]))
        lower = None if cal.delta else cal.risk_lower_bound
        found[:3, split] = mean_of_known(losses), mean_of_known(sizes), cal.lambda_hat
        found[3, split] = frame.bounds[0] if lower is None else lower
    note = f"In {len(notes)} of {splits} splits: {notes[0]}" if notes else ""
    if note:
        warn(note)
    found.flags.writeable = False
    lower_bound = mean_of_known(found[3]) if chosen.delta is None else None
    design = f"{rows.size:,} {unit}, {taken:,} to calibrate"
    return Validation(found[0], found[1], found[2], alpha, chosen.delta, lower_bound, seed, design, note)


def _check_whole(rows: Rows, alpha: float, workers: int | None, options: Options) -> None:
    """Bad rows are named, and hopeless levels refused, before the rows are shuffled."""
    cal = _fit(rows, alpha, workers, options)
    if cal is not None:
        require_samples(cal.n, rows.size)
        if (concern := cal._concern()) and concern.fatal:
            raise InfeasibleError(concern.text)


def _fit(rows: Rows, alpha: float, workers: int | None, options: Options) -> Calibration | None:
    if rows.frame.monotone:
        return calibrate_quietly(rows, alpha, options.delta is None, workers, options)
    try:
        return certify_rows(rows, alpha=alpha, delta=options.delta, inequality=options.inequality, seed=options.seed)
    except InfeasibleError:
        return None


def _sizes(cal: Calibration, scores: Any, labels: Any, rows: Array) -> Array:
    if cal.loss is None or not cal.loss._has_sizes():  # its measure would only compute the steps again
        return np.empty(0)
    return np.asarray(cal.loss.measure(take_rows(scores, rows), take_rows(labels, rows), cal.lambda_hat)[1], float)
