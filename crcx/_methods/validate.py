"""Seeing the guarantee hold, by calibrating on some of the samples and measuring on the rest, again and again."""

import math
import statistics
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from crcx._guarantees.fit import Fit, Jumps, Options, find_fit, named_options, walk_fit, warn_of_single_items
from crcx._input.arrays import Array, take_rows
from crcx._input.checks import Concern, InfeasibleError, announce, between, seed_or_fresh, warn, whole_number
from crcx._input.spec import check_indexes
from crcx._input.threads import using
from crcx._methods.calibrate import source_for
from crcx._results.report import Columns, Report, Reporting, cell
from crcx._solver.budget import Summary
from crcx._solver.rows import Rows, Scorer, counted_rows, rows_of, scorer_of
from crcx._solver.solver import Window
from crcx._solver.sources import MemorySource, prepare, require_samples
from crcx._support import unwrapped
from crcx.losses._base import as_scorer
from crcx.losses._own import Loss, as_step_losses
from crcx_ext.kernels import RowError, Subsets, permutation, refuse_rises

AT_ONCE = 128  # splits, whose masks then take 16 bytes a sample


@dataclass(frozen=True, eq=False, repr=False)
class Validation(Reporting):
    """For each split: the held-out `risks` and mean set `sizes`, and `lambda_hats`. NaN where none was certified.

    `risk` is the mean of `risks` over the other splits, with its `standard_error`. `risk_lower_bound` is the mean of
    the splits' lower bounds, with the least loss for a split that has none; None with `delta`.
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
    _fraction: float = 0.5  # pickles of 0.1.0 lack these two
    _least_loss: float = 0.0

    @property
    def risk(self) -> float:
        return mean_of_known(self.risks)

    @property
    def standard_error(self) -> float:
        risks = self.risks[~np.isnan(self.risks)]
        return float(risks.std(ddof=1) / math.sqrt(len(risks))) if len(risks) > 1 else math.nan

    def _table(self) -> tuple[str, Columns]:
        columns = {
            "split": np.arange(len(self.risks)),
            "lambda_hat": self.lambda_hats,
            "risk": self.risks,
            "mean_size": self.sizes,
        }
        return "split", {name: column.tolist() for name, column in columns.items()}

    def _verdict(self, above: int) -> str:
        if self.delta is not None:
            # Held-out rows add noise, so more than delta of the splits show a risk above alpha.
            normal = statistics.NormalDist()
            splits = len(self.risks)
            share = normal.cdf(normal.inv_cdf(self.delta) * math.sqrt(1 - self._fraction))
            most = share * splits + 3 * math.sqrt(splits * share * (1 - share))
            verdict = "Consistent with the promise" if above <= most else "NOT consistent with the promise"
            return f"{verdict}: with the noise of held-out rows, up to {min(int(most), splits)} may be above alpha."
        if self.risk <= self.alpha:
            return "Consistent with the promise, which is for the mean over splits: that is at most alpha."
        if math.isnan(self.standard_error):
            return "None: the mean is above alpha, but the splits are too few to tell that from chance."
        if self.risk <= self.alpha + 3 * self.standard_error:
            return "Consistent with the promise: the mean is above alpha by less than three standard errors."
        return "NOT consistent with the promise: the mean is above alpha by more than three standard errors."

    def _report(self) -> Report:
        splits = len(self.risks)
        above = int(np.count_nonzero(self.risks > self.alpha))
        failed = int(np.isnan(self.lambda_hats).sum())
        sizes = self.sizes[~np.isnan(self.sizes)]
        mean = f"{cell(self.risk)} on held-out rows, with standard error {self.standard_error:.2g}"
        counts = f"{above} of {splits} splits are above alpha."
        if failed:
            of_all = np.where(np.isnan(self.risks), self._least_loss, self.risks).mean()
            mean += f", in the {splits - failed} splits that certified a threshold; {of_all:.6g} in all, with the "
            mean += f"others counted as {self._least_loss:g}"
            counts += f" {failed} of {splits} certified nothing."
        if self.delta is None:
            target = f"lower bound {cell(self.risk_lower_bound)} <= expected risk <= alpha = {self.alpha:g}"
        else:
            target = f"risk <= alpha = {self.alpha:g} in all but a share delta = {self.delta:g} of calibrations"
        entries = [
            ("Mean risk", mean),
            ("Promise", target),
            ("Splits", counts),
            ("Verdict", "None: no split has a risk to judge." if math.isnan(self.risk) else self._verdict(above)),
            ("Set size", f"mean {sizes.mean():.6g}, from {sizes.min():.6g} to {sizes.max():.6g}" if len(sizes) else ""),
            ("Limit", "Resplitting makes rows exchangeable. It cannot show that future data will be like them."),
            ("Warning", self._notes),
        ]
        return Report(f"Validation on {splits} random splits of {self._design}, seed={self.seed}", entries)

    def __repr__(self) -> str:
        return f"<Validation risk={self.risk:.6g}, alpha={self.alpha!r}, splits={len(self.risks)}; print it for more>"


def mean_of_known(values: Array) -> float:
    unknown = np.isnan(values)
    values = values[~unknown] if unknown.any() else values
    return float(values.mean()) if len(values) else math.nan


class Split(NamedTuple):
    held_out: Array  # a mask over the samples, packed into bits
    fit: Fit | None  # None if nothing was certified


def _as_steps(given: Rows, delta: float | None) -> Rows:
    """Each row's steps, made once. With `delta`, losses that turn out to rise are marked so."""
    steps = given.steps()
    spec = given.spec
    if delta is None and not spec.monotone:
        raise ValueError("this loss is not monotone, so it is validated through learn_then_test: pass delta")
    try:
        refuse_rises(steps)
    except RowError:
        if delta is None:
            raise
        spec = spec._replace(monotone=False)
    return rows_of(steps, spec, given.origin)


class OneSort:
    """Calibrates on any subset of the samples, for a guarantee that has a budget. `whole` is their calibration."""

    def __init__(self, samples: Rows, whole: Fit) -> None:
        steps = samples.steps()
        self.whole = whole
        self.subsets = Subsets(steps, samples.spec.bounds, MemorySource(samples).fold(Window()))
        self.counted = counted_rows(steps)
        self.ending = np.flatnonzero(steps.at(np.inf) > samples.spec.bounds[0])

    def fit(self, chosen: Array, seed: int) -> Fit:
        """Only the facts that a validation shows are the subset's own: its threshold, concern and lower bound."""
        spec = self.whole.spec
        n = int(np.count_nonzero(chosen & self.counted))
        budget = self.whole.guarantee.budget(spec, float(n)) if n else -1.0
        t, end, worst_end = self.subsets.solve(chosen, self.ending, budget)
        return self.whole._replace(
            lambda_hat=np.float64(spec.mirror(min(max(t, spec.ends[0]), spec.ends[1]))),
            feasible=t < np.inf,
            summary=Summary(n, float(n), start=np.nan, squares=np.nan, end=end, worst_end=worst_end),
            jumps=Jumps(self.subsets.most_ties(chosen), largest=np.nan),
        )


def _at_each(measure: Callable[[Array, float], Any], count: int, lams: list[Any], monotone: bool) -> Iterator[Array]:
    """Every row's value at each of the ascending `lams` in turn, in one array that is overwritten.

    A monotone value that is alike at two thresholds is so between them, and is not measured there.
    """
    everyone = np.arange(count)

    def between(low: int, high: int, rows: Array, at_low: Array, at_high: Array) -> Iterator[Array]:
        if high - low > 1:
            middle = (low + high) // 2
            differ = (at_low != at_high) & ~(np.isnan(at_low) & np.isnan(at_high))
            rows = rows[differ]
            at_low = at_low[differ]
            at_high = at_high[differ]
            at_middle = np.asarray(measure(rows, lams[middle]), float) if len(rows) else at_low
            yield from between(low, middle, rows, at_low, at_middle)
            values[rows] = at_middle
            yield values
            yield from between(middle, high, rows, at_middle, at_high)

    if not monotone or len(lams) < 2:
        yield from (np.asarray(measure(everyone, lam), float) for lam in lams)
        return
    first = np.asarray(measure(everyone, lams[0]), float)
    last = np.asarray(measure(everyone, lams[-1]), float)
    yield (values := first.copy())
    yield from between(0, len(lams) - 1, everyone, first, last)
    yield last


class Resplits:
    def __init__(self, scorer: Scorer, scores: Any, labels: Any, alpha: Any, options: Options) -> None:
        rows = source_for(scorer, scores, labels, "validate").rows()
        given = _as_steps(rows, options.delta)
        announce(scorer.hints.on(rows.counts(None)))
        warn_of_single_items(given.origin)
        self.problem = prepare(MemorySource(given), options.clusters)
        self.samples = self.problem.source.rows()
        self.scorer = scorer_of(given.origin.loss)
        self.scores, self.labels = unwrapped(scores, "scores"), unwrapped(labels, "labels")
        self.alpha = given.spec.check_alpha(alpha)
        self.options = replace(options, clusters=None)

    def _fit(self, chosen: Array, seed: int) -> Fit | None:
        samples = self.samples.cut(np.flatnonzero(chosen))
        options = replace(self.options, seed=seed)
        if samples.spec.monotone:
            return find_fit(MemorySource(samples), self.alpha, False, options)
        try:
            return walk_fit(samples, self.alpha, None, options)
        except InfeasibleError:
            return None

    def _fitter(self) -> Callable[[Array, int], Fit | None]:
        """Bad rows are named, and hopeless levels refused, before the rows are shuffled."""
        whole = self._fit(np.ones(self.samples.size, bool), self.options.seed)
        if whole is None:
            return self._fit
        require_samples(whole.summary.n, self.samples.size)
        if (concern := whole.concern(self.scorer.hints)) and concern.fatal:
            raise InfeasibleError(concern.text)
        return self._fit if whole.guarantee.needs_rows or whole.spec.pooled else OneSort(self.samples, whole).fit

    def _losses(self, samples: Array, lam: float) -> Array:
        return as_step_losses(self.samples if len(samples) == self.samples.size else self.samples.cut(samples))(lam)

    def _sizes(self, rows: Array, lam: float) -> Any:
        if not self.scorer.has_sizes:  # its measure would only compute the steps again
            return np.full(len(rows), np.nan)
        parts = [
            part if len(rows) == self.problem.rows else take_rows(part, rows) for part in (self.scores, self.labels)
        ]
        return self.scorer.measure(parts[0], parts[1], lam).sizes

    def _risk(self, losses: Array, samples: Array) -> float:
        if not self.samples.spec.pooled:
            return mean_of_known(losses)
        weights = self.samples.steps().parts().firsts.take(samples)
        return mean_of_known(losses * weights) / (mean_of_known(weights) or np.nan)

    def _measure(self, fits: list[Split]) -> Array:
        """Each split's risk and mean set size on its held-out samples."""
        ordered = sorted((split.fit.lambda_hat, place) for place, split in enumerate(fits) if split.fit)
        lams = [lam for lam, _ in ordered]
        count = self.samples.size
        sample_of = self.problem.sample_of
        all_losses = _at_each(self._losses, count, lams, self.samples.spec.monotone)
        all_sizes = _at_each(self._sizes, self.problem.rows, lams, self.scorer.sizes_grow)
        found = np.full((len(fits), 2), np.nan)
        for (_, place), losses, sizes in zip(ordered, all_losses, all_sizes, strict=True):
            held_out = np.unpackbits(fits[place].held_out, count=count).view(bool)
            samples = np.flatnonzero(held_out)
            rows = samples if sample_of is None else np.flatnonzero(held_out[sample_of])
            found[place] = self._risk(losses.take(samples), samples), mean_of_known(sizes.take(rows))
        return found

    def run(self, splits: int, fraction: float) -> Validation:
        count, spec, seed = self.samples.size, self.samples.spec, self.options.seed
        taken = int(fraction * count)
        if not taken:
            raise ValueError(f"{count} samples are too few to split with fraction={fraction}")
        fit_on = self._fitter()
        rng = np.random.default_rng(seed)
        measured = []
        found: list[Fit | None] = []
        while len(found) < splits:
            fits = []
            for _ in range(min(AT_ONCE, splits - len(found))):
                held_out = permutation(rng, count) >= taken
                fit = fit_on(~held_out, int(rng.integers(2**53)))
                fits.append(Split(np.packbits(held_out), None if fit is None else fit._replace(curve=None)))
            found += [split.fit for split in fits]
            measured.append(self._measure(fits))
        risks, sizes = np.concatenate(measured).T.copy()
        lambda_hats = np.array([fit.lambda_hat if fit else np.nan for fit in found])
        bounds = [spec.bounds[0] if fit.lower_bound is None else fit.lower_bound for fit in found if fit]
        concerns = [fit.concern(self.scorer.hints) if fit else Concern("Nothing was certified.") for fit in found]
        notes = [concern.text for concern in concerns if concern]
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
            risk_lower_bound=float(np.mean(bounds)) if self.options.delta is None else None,
            seed=seed,
            _design=f"{count:,} {'clusters' if self.problem.clustered else 'rows'}, {taken:,} to calibrate",
            _notes=note,
            _fraction=fraction,
            _least_loss=spec.bounds[0],
        )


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
    chosen = named_options(options)
    splits = whole_number(splits, "splits", 1)
    seed = seed_or_fresh(seed)
    if chosen.weights is not None:
        raise ValueError("weights cannot be used with validate: random splits remove the drift that they are for")
    check_indexes(scores=scores, labels=labels, clusters=chosen.clusters)
    with using(workers):
        resplits = Resplits(as_scorer(loss), scores, labels, alpha, replace(chosen, seed=seed))
        return resplits.run(splits, between(fraction, "fraction"))
