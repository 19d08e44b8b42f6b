"""Calibrating on some of the samples and measuring on the rest, again and again."""

from dataclasses import replace
from typing import Any

import numpy as np

from crcx._core.arrays import Array, take_rows
from crcx._core.errors import InfeasibleError, warn
from crcx._core.rows import Rows, rows_of
from crcx._core.scorer import Scorer, scorer_of
from crcx._facts import Facts
from crcx._guarantees.options import Options
from crcx._problem import prepare, require_samples
from crcx._results.validation import Validation, mean_of_known
from crcx._road import find_facts, walk_facts, warn_of_single_items
from crcx._sources.choice import source_for
from crcx._sources.memory import MemorySource
from crcx._step_losses import as_step_losses
from crcx_ext.kernels import RowError, refuse_rises


def _as_steps(given: Rows, delta: float | None) -> Rows:
    """Each row's steps, made once. With `delta`, losses that turn out to rise are marked so."""
    steps, frame = given.steps(), given.frame
    if delta is None and not frame.monotone:
        raise ValueError("this loss is not monotone, so it is validated through learn_then_test: pass delta")
    try:
        refuse_rises(steps)
    except RowError:
        if delta is None:
            raise
        frame = frame._replace(monotone=False)
    return rows_of(steps, frame, given.origin)


class Resplits:
    def __init__(self, scorer: Scorer, scores: Any, labels: Any, alpha: Any, options: Options) -> None:
        given = _as_steps(source_for(scorer, scores, labels, "validate").rows(), options.delta)
        warn_of_single_items(given.origin)
        self.problem = prepare(MemorySource(given), options.clusters)
        self.samples, self.scorer = self.problem.source.rows(), scorer_of(given.origin.loss)
        self.scores, self.labels = scores, labels
        self.alpha, self.options = given.frame.check_alpha(alpha), replace(options, clusters=None)

    def _fit(self, samples: Rows, seed: int) -> Facts | None:
        options = replace(self.options, seed=seed)
        if samples.frame.monotone:
            return find_facts(MemorySource(samples), self.alpha, options.delta is None, options)
        try:
            return walk_facts(samples, self.alpha, None, options)
        except InfeasibleError:
            return None

    def _check_whole(self) -> None:
        """Bad rows are named, and hopeless levels refused, before the rows are shuffled."""
        if facts := self._fit(self.samples, self.options.seed):
            require_samples(facts.summary.n, self.samples.size)
            if (concern := facts.concern(self.scorer.hints)) and concern.fatal:
                raise InfeasibleError(concern.text)

    def _mean_size(self, held_out: Array, lam: float) -> float:
        if not self.scorer.has_sizes:  # its measure would only compute the steps again
            return np.nan
        rows = np.flatnonzero(held_out if self.problem.sample_of is None else held_out[self.problem.sample_of])
        sizes = self.scorer.measure(take_rows(self.scores, rows), take_rows(self.labels, rows), lam).sizes
        return mean_of_known(np.asarray(sizes, float))

    def run(self, splits: int, fraction: float) -> Validation:
        count, frame, seed = self.samples.size, self.samples.frame, self.options.seed
        taken = int(fraction * count)
        if not taken:
            raise ValueError(f"{count} samples are too few to split with fraction={fraction}")
        self._check_whole()
        rng, notes, losses_at = np.random.default_rng(seed), [], as_step_losses(self.samples)
        risks, sizes, lambda_hats, lower_bounds = np.full((4, splits), np.nan)
        for split in range(splits):
            held_out = rng.permutation(count) >= taken
            facts = self._fit(self.samples.cut(np.flatnonzero(~held_out)), int(rng.integers(2**53)))
            if facts is None:
                notes.append("Nothing was certified.")
                continue
            if concern := facts.concern(self.scorer.hints):
                notes.append(concern.text)
            lambda_hats[split], sizes[split] = facts.lambda_hat, self._mean_size(held_out, facts.lambda_hat)
            risks[split] = mean_of_known(losses_at(facts.lambda_hat)[held_out])
            lower_bounds[split] = frame.bounds[0] if facts.lower_bound is None else facts.lower_bound
        note = f"In {len(notes)} of {splits} splits: {notes[0]}" if notes else ""
        if note:
            warn(note)
        for array in (risks, sizes, lambda_hats):
            array.flags.writeable = False
        return Validation(
            risks=risks,
            sizes=sizes,
            lambda_hats=lambda_hats,
            alpha=self.alpha,
            delta=self.options.delta,
            risk_lower_bound=mean_of_known(lower_bounds) if self.options.delta is None else None,
            seed=seed,
            _design=f"{count:,} {'clusters' if self.problem.clustered else 'rows'}, {taken:,} to calibrate",
            _notes=note,
            _fraction=fraction,
            _least_loss=frame.bounds[0],
        )
