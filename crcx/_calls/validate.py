"""Seeing the guarantee hold, by splitting labelled rows again and again."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from crcx._calls.calibrate import calibrate_quietly, named_options, require_samples
from crcx._calls.learn_then_test import certify_rows
from crcx._core.arrays import Array, take_rows
from crcx._core.errors import InfeasibleError, between, seed_or_fresh, warn, whole_number
from crcx._core.keys import encode
from crcx._core.loss import Loss
from crcx._core.threads import check_workers
from crcx._guarantees.clusters import as_clusters
from crcx._results.calibration import Calibration
from crcx._results.text import cell, paragraphs
from crcx.losses._builtin import BuiltinLoss, bind_in_memory


@dataclass(frozen=True, eq=False, repr=False)
class Validation:
    """For each split: the held-out `risks` and mean set `sizes`, and the `lambda_hats`. NaN where nothing was certified.

    `risk` is the mean of `risks`, with its `standard_error` over splits. `risk_lower_bound` is the mean of the splits'
    lower bounds, with the least loss for a split that has none; None with `delta`.
    """

    risks: Array
    sizes: Array
    lambda_hats: Array
    alpha: float
    delta: float | None
    risk_lower_bound: float | None
    seed: int
    _design: str
    _notes: str

    @property
    def risk(self) -> float:
        return _mean(self.risks)

    @property
    def standard_error(self) -> float:
        risks = self.risks[~np.isnan(self.risks)]
        return float(risks.std(ddof=1) / math.sqrt(len(risks))) if len(risks) > 1 else math.nan

    def __str__(self) -> str:
        above = f"{np.count_nonzero(self.risks > self.alpha)} of {len(self.risks)} splits are above alpha. "
        if self.delta is None:
            target = f"lower bound {cell(self.risk_lower_bound)} <= expected risk <= alpha = {self.alpha:g}"
            above += "That is normal: the promise is for the mean over splits, not for any one."
        else:
            target = f"risk <= alpha = {self.alpha:g} in all but a share delta = {self.delta:g} of calibrations"
            above += "Some are normal, even a few more than delta: held-out rows measure the risk with noise."
        sizes = self.sizes[~np.isnan(self.sizes)]
        entries = [
            ("Mean risk", f"{cell(self.risk)} on held-out rows, with standard error {self.standard_error:.2g}"),
            ("Promise", target),
            ("Splits", above),
            ("Set size", f"mean {_mean(sizes):.6g}, from {sizes.min():.6g} to {sizes.max():.6g}" if len(sizes) else ""),
            ("Limit", "Resplitting makes rows exchangeable. It cannot show that future data will be like them."),
            ("Warning", self._notes),
        ]
        return paragraphs(f"Validation on {len(self.risks)} random splits of {self._design}, seed={self.seed}", entries)

    def __repr__(self) -> str:
        return f"<Validation risk={self.risk:.6g}, alpha={self.alpha!r}, splits={len(self.risks)}; print it for more>"


def _mean(values: Array) -> float:
    values = values[~np.isnan(values)]
    return float(values.mean()) if len(values) else math.nan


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

    `delta`, `inequality` and `clusters` are those of `calibrate`, and clusters are kept whole. A loss that is
    not monotone goes through `learn_then_test`. Each row's steps are computed once.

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
    rows, codes, frame = given.with_steps(given.steps(workers)), np.arange(given.size), given.frame
    if chosen.clusters is not None:
        names, codes = encode(chosen.clusters, "clusters", rows.size)
        rows = as_clusters(rows, codes, len(names), workers, frame.monotone)
    alpha, taken = frame.check_alpha(alpha), int(between(fraction, "fraction") * rows.size)
    if not taken:
        raise ValueError(f"{rows.size} samples are too few to split with fraction={fraction}")

    def fit(part: Any, seed: int) -> Calibration | None:
        if frame.monotone or chosen.delta is None:
            return calibrate_quietly(
                part, alpha, chosen.delta is None, workers, chosen._replace(clusters=None, seed=seed)
            )
        try:
            return certify_rows(part, alpha=alpha, delta=chosen.delta, inequality=chosen.inequality, seed=seed)
        except InfeasibleError:
            return None

    if frame.monotone:  # bad rows are named, and hopeless levels refused, before rows are shuffled
        whole = calibrate_quietly(rows, alpha, False, workers, chosen._replace(clusters=None, seed=seed))
        require_samples(whole.n, given.size)
        if (concern := whole._concern()) and concern.fatal:
            raise InfeasibleError(concern.text)
    rng, found, notes = np.random.default_rng(seed), np.full((4, splits), np.nan), []
    for split in range(splits):
        held_out = rng.permutation(rows.size) >= taken
        cal = fit(rows.cut(np.flatnonzero(~held_out)), int(rng.integers(2**53)))
        if cal is None or (concern := cal._concern()):
            notes.append(concern.text if cal and concern else "Nothing was certified.")
        if cal is not None:
            losses = rows.steps().at(frame.mirror(cal.lambda_hat))
            if frame.selective:
                losses = cal.loss.measure(scores, labels, cal.lambda_hat)[0]  # type: ignore[union-attr]
            lower = cal.risk_lower_bound if chosen.delta is None else None
            size = _mean_size(cal, scores, labels, np.flatnonzero(held_out[codes]))
            found[:, split] = _mean(losses[held_out]), size, cal.lambda_hat, frame.bounds[0] if lower is None else lower
    note = f"In {len(notes)} of {splits} splits: {notes[0]}" if notes else ""
    if note:
        warn(note)
    found.flags.writeable = False
    design = f"{rows.size:,} {'rows' if chosen.clusters is None else 'clusters'}, {taken:,} to calibrate"
    lower_bound = _mean(found[3]) if chosen.delta is None else None
    return Validation(found[0], found[1], found[2], alpha, chosen.delta, lower_bound, seed, design, note)


def _mean_size(cal: Calibration, scores: Any, labels: Any, rows: Array) -> float:
    loss = cal.loss
    assert loss is not None
    # The default measure has no sizes, and would compute the steps again.
    if type(loss).measure is Loss.measure or (type(loss).measure is BuiltinLoss.measure and loss._overrides("steps")):  # type: ignore[attr-defined]
        return math.nan
    return _mean(np.asarray(loss.measure(take_rows(scores, rows), take_rows(labels, rows), cal.lambda_hat)[1], float))
