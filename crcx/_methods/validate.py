"""Seeing the guarantee hold, by calibrating on some of the samples and measuring on the rest, again and again."""

import math
import statistics
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypedDict, Unpack, overload

import numpy as np
from numpy.typing import ArrayLike

from crcx._guarantees.fit import Fit, Jumps, Options, Starts, fit_rows
from crcx._guarantees.learn_then_test import Ranked
from crcx._input.arrays import Array, Data, take_rows
from crcx._input.checks import (
    Concern,
    InfeasibleError,
    announce,
    between,
    renumbered,
    seed_or_fresh,
    warn_of_all,
    whole_number,
)
from crcx._input.keys import encode, members
from crcx._input.threads import using
from crcx._methods.driver import Levels, levels_of_groups, source_for
from crcx._results.evaluation import Parts
from crcx._results.per_group import refuse_hopeless
from crcx._results.report import Findings, Report, Table, attributes, cell, stacked
from crcx._solver.arguments import read_arguments
from crcx._solver.budget import Summary
from crcx._solver.rows import Rows, counted_rows, rows_of
from crcx._solver.scorer import Enveloped, Scorer, check_all_rows, for_guarantee
from crcx._solver.solver import Window
from crcx._solver.sources import MemorySource, prepare, require_samples
from crcx.losses._base import as_scorer
from crcx.losses._own import Loss, as_step_losses
from crcx_ext.kernels import RowError, Subsets, permutation, refuse_rises

LIMIT = "Resplitting makes rows exchangeable. It cannot show that future data will be like them."
AT_ONCE = 128  # splits, whose masks then take 16 bytes a sample


@dataclass(frozen=True, eq=False, repr=False)
class Validation(Findings):
    """For each split: the held-out `risks` and mean set `sizes`, and `lambda_hats`. NaN where none was certified.

    `risk` is the mean of `risks` over the other splits, with its `standard_error`. `risk_lower_bound` is the mean of
    the splits' lower bounds, with the least loss for a split that has none; None with `delta`.

    It comes from `validate`. With `by`, it is also a mapping from each group to its own, and `lambda_hats` has a
    column for each.
    """

    __module__ = "crcx"

    risks: Array
    sizes: Array
    lambda_hats: Array
    alpha: float
    delta: float | None
    risk_lower_bound: float | None
    seed: int
    _design: str
    _notes: str
    _fraction: float = 0.5
    _least_loss: float = 0.0
    _starts: str = ""  # those of a walk, in words

    @property
    def risk(self) -> float:
        return mean_of_known(self.risks)

    @property
    def standard_error(self) -> float:
        risks = self.risks[~np.isnan(self.risks)]
        return float(risks.std(ddof=1) / math.sqrt(len(risks))) if len(risks) > 1 else math.nan

    def _table(self) -> Table:
        columns = {
            "split": np.arange(len(self.risks)),
            "lambda_hat": self.lambda_hats,
            "risk": self.risks,
            "mean_size": self.sizes,
        }
        return ["split"], {name: column.tolist() for name, column in columns.items()}

    @property
    def _above(self) -> int:
        return int(np.count_nonzero(self.risks > self.alpha))

    def _verdict(self) -> str:
        if math.isnan(self.risk):
            return "None: no split has a risk to judge."
        if self.delta is not None:
            # Held-out rows add noise, so more than delta of the splits show a risk above alpha.
            normal = statistics.NormalDist()
            splits = len(self.risks)
            share = normal.cdf(normal.inv_cdf(self.delta) * math.sqrt(1 - self._fraction))
            most = share * splits + 3 * math.sqrt(splits * share * (1 - share))
            verdict = "Consistent with the promise" if self._above <= most else "NOT consistent with the promise"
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
        failed = int(np.isnan(self.lambda_hats).sum())
        sizes = self.sizes[~np.isnan(self.sizes)]
        mean = f"{cell(self.risk)} on held-out rows, with standard error {self.standard_error:.2g}"
        counts = f"{self._above} of {splits} splits are above alpha."
        if failed:
            of_all = np.where(np.isnan(self.risks), self._least_loss, self.risks).mean()
            mean += f", in the {splits - failed} splits that certified a threshold; {of_all:.6g} in all, with the "
            mean += f"others counted as {self._least_loss:g}"
            counts += f" {failed} of {splits} certified nothing."
        if self.delta is None:
            lower = "" if self.risk_lower_bound is None else f"lower bound {cell(self.risk_lower_bound)} <= "
            target = f"{lower}expected risk <= alpha = {self.alpha:g}"
        else:
            target = f"risk <= alpha = {self.alpha:g} in all but a share delta = {self.delta:g} of calibrations"
        entries = [
            ("Mean risk", mean),
            ("Promise", target),
            ("Splits", counts),
            ("Starts", self._starts),
            ("Verdict", self._verdict()),
            ("Set size", f"mean {sizes.mean():.6g}, from {sizes.min():.6g} to {sizes.max():.6g}" if len(sizes) else ""),
            ("Limit", LIMIT),
            ("Warning", self._notes),
        ]
        return Report(f"Validation on {splits} random splits of {self._design}, seed={self.seed}", entries)

    def __repr__(self) -> str:
        return f"<Validation risk={self.risk:.6g}, alpha={self.alpha!r}, splits={len(self.risks)}; print it for more>"


@dataclass(frozen=True, eq=False, repr=False)
class GroupedValidation(Validation, Parts[Validation]):
    """Over the held-out rows of all groups, and a mapping from each group to its own. `alpha` is the greatest."""

    __module__ = "crcx"

    _groups: dict[Any, Validation] = field(default_factory=dict, kw_only=True)

    def _table(self) -> Table:
        return stacked("group", {key: own._table() for key, own in self.items()})

    def _report(self) -> Report:
        groups = self.values()
        columns = {
            "group": list(self),
            **attributes(groups, "alpha risk standard_error"),
            "splits_above": [own._above for own in groups],
            "certified": [int(np.count_nonzero(~np.isnan(own.lambda_hats))) for own in groups],
            "mean_size": [mean_of_known(own.sizes) for own in groups],
            "verdict": [own._verdict().partition(":")[0].partition(" with")[0] for own in groups],
        }
        chance = "on average" if self.delta is None else f"in all but a share delta = {self.delta:g} of calibrations"
        entries = [
            ("Mean risk", f"{cell(self.risk)} on the held-out rows of all groups"),
            ("Promise", f"risk <= alpha {chance}, for each group alone. Print a group's own for its verdict in full."),
            ("Starts", self._starts),
            ("Limit", LIMIT),
        ]
        title = f"Validation on {len(self.risks)} random splits of each group, seed={self.seed}"
        return Report(title, entries, columns, _notes_of(self._groups))


def _notes_of(groups: dict[Any, Validation]) -> list[str]:
    return [f"Group {key!r}: {own._notes}" for key, own in groups.items() if own._notes]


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
    return rows_of(steps, spec, given.inputs)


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
    """With `must_succeed`, rows that are too few to split are an error, as they are not for one group of many."""

    def __init__(
        self, scorer: Scorer, given: Rows, data: tuple[Data, Data], alpha: object, options: Options, must_succeed: bool
    ) -> None:
        self.problem = prepare(MemorySource(given), options.clusters)
        self.samples = self.problem.source.rows()
        self.scorer, self.data = scorer, data
        self.measured = self.samples  # whose losses the risks are of
        if isinstance(scorer, Enveloped):
            true = scorer.inner.read(*data)
            self.measured = prepare(MemorySource(rows_of(true.steps(), true.spec)), options.clusters).source.rows()
        self.alpha = given.spec.check_alpha(alpha)
        self.options = replace(options, clusters=None, curve=False, walks=not given.spec.monotone)
        self.must_succeed = must_succeed

    def _fit(self, chosen: Array, seed: int) -> Fit | None:
        fit = fit_rows(self.samples.cut(np.flatnonzero(chosen)), self.alpha, replace(self.options, seed=seed))
        if self.must_succeed and chosen.all():
            require_samples(fit.summary.n, self.samples.size)
        return fit if fit.feasible or not self.options.walks else None

    def _fitter(self, seed: int) -> Callable[[Array, int], Fit | None]:
        """Bad rows are named, and hopeless levels refused, before the rows are shuffled."""
        whole = self._fit(np.ones(self.samples.size, bool), seed)
        if whole is None:
            return self._fit
        if (concern := whole.concern(self.scorer.words)) and concern.fatal:
            announce(concern)
        return self._fit if whole.guarantee.needs_rows or whole.spec.pooled else OneSort(self.samples, whole).fit

    def _starts(self) -> str:
        if not self.options.walks:
            return ""
        walk = self.options.guarantee(self.samples.spec, self.alpha)
        if isinstance(walk, Ranked):
            return "At a ladder of ranks." if walk.hands_on else "At ranks."
        return "From rows set aside." if self.options.starts is None else "Those that were given."

    def _losses(self, samples: Array, lam: float) -> Array:
        return as_step_losses(self.measured if len(samples) == self.measured.size else self.measured.cut(samples))(lam)

    def _sizes(self, rows: Array, lam: float) -> Any:
        if not self.scorer.has_sizes:  # its measure would only compute the steps again
            return np.full(len(rows), np.nan)
        parts = [part if len(rows) == self.problem.given.size else take_rows(part, rows) for part in self.data]
        return self.scorer.measure(parts[0], parts[1], lam).sizes

    def _risk(self, losses: Array, samples: Array) -> tuple[float, float]:
        """With the weight of the samples that it is a mean over."""
        if not self.samples.spec.pooled:
            return mean_of_known(losses), float(np.count_nonzero(losses == losses))
        weights = self.samples.steps().parts().firsts.take(samples)
        return mean_of_known(losses * weights) / (mean_of_known(weights) or np.nan), float(np.nansum(weights))

    def _measure(self, splits: list[Split]) -> Array:
        """Each split's risk and mean set size on its held-out samples, each with its weight."""
        ordered = sorted((split.fit.lambda_hat, place) for place, split in enumerate(splits) if split.fit)
        lams = [lam for lam, _ in ordered]
        count = self.samples.size
        sample_of = self.problem.sample_of
        all_losses = _at_each(self._losses, count, lams, self.measured.spec.monotone)
        all_sizes = _at_each(self._sizes, self.problem.given.size, lams, self.scorer.sizes_grow)
        found = np.full((len(splits), 4), np.nan)
        for (_, place), losses, sizes in zip(ordered, all_losses, all_sizes, strict=True):
            held_out = np.unpackbits(splits[place].held_out, count=count).view(bool)
            samples = np.flatnonzero(held_out)
            rows = samples if sample_of is None else np.flatnonzero(held_out[sample_of])
            found[place] = *self._risk(losses.take(samples), samples), mean_of_known(sizes.take(rows)), len(rows)
        return found

    def run(self, splits: int, fraction: float, seed: int) -> tuple[Validation, Array]:
        """Also gives the table of `_measure`."""
        count, spec = self.samples.size, self.samples.spec
        taken = int(fraction * count)
        too_few = f"{count} samples are too few to split with fraction={fraction}"
        if not taken and self.must_succeed:
            raise ValueError(too_few)
        fit_on = self._fitter(seed) if taken else lambda chosen, seed: None
        rng = np.random.default_rng(seed)
        measured = []
        found: list[Fit | None] = []
        while len(found) < splits:
            some = []
            for _ in range(min(AT_ONCE, splits - len(found))):
                held_out = permutation(rng, count) >= taken
                fit = fit_on(~held_out, int(rng.integers(2**53)))
                some.append(Split(np.packbits(held_out), None if fit is None else fit._replace(pieces=None)))
            found += [split.fit for split in some]
            measured.append(self._measure(some))
        table = np.concatenate(measured)
        bounds = [spec.bounds[0] if fit.lower_bound is None else fit.lower_bound for fit in found if fit]
        has_bound = self.options.delta is None and not spec.enveloped
        failure = Concern("Nothing was certified." if taken else f"{too_few}.")
        notes = [concern.text for fit in found if (concern := fit.concern(self.scorer.words) if fit else failure)]
        validation = Validation(
            risks=_read_only(table[:, 0]),
            sizes=_read_only(table[:, 2]),
            lambda_hats=_read_only([fit.lambda_hat if fit else np.nan for fit in found]),
            alpha=self.alpha,
            delta=self.options.delta,
            risk_lower_bound=float(np.mean(bounds)) if has_bound and bounds else None,
            seed=seed,
            _design=f"{count:,} {'clusters' if self.problem.clustered else 'rows'}, {taken:,} to calibrate",
            _notes=f"In {len(notes)} of {splits} splits: {notes[0]}" if notes else "",
            _fraction=fraction,
            _least_loss=spec.bounds[0],
            _starts=self._starts(),
        )
        return validation, table


def _read_only(values: ArrayLike) -> Array:
    array = np.array(values)
    array.flags.writeable = False
    return array


def _together(groups: dict[Any, Validation], tables: list[Array]) -> GroupedValidation:
    risks, masses, sizes, rows = np.transpose(tables)

    def mean(values: Array, weights: Array) -> Array:
        with np.errstate(invalid="ignore"):  # 0 / 0 marks a split in which no group has a value
            return _read_only(np.nansum(values * weights, 1) / np.where(np.isnan(values), 0, weights).sum(1))

    whole: dict[str, Any] = {
        "risks": mean(risks, masses),
        "sizes": mean(sizes, rows),
        "lambda_hats": _read_only(np.transpose([own.lambda_hats for own in groups.values()])),
        "alpha": max(own.alpha for own in groups.values()),
        "risk_lower_bound": None,
    }
    return GroupedValidation(**vars(next(iter(groups.values()))) | whole, _groups=groups)


class Validating(TypedDict, total=False):
    """The options of `validate`, for its overloads."""

    splits: int
    fraction: float
    seed: int | None
    workers: int | None
    delta: float | None
    inequality: str | None
    clusters: Data | None
    starts: Starts


@overload
def validate(
    scores: Data, labels: Data, *, loss: Loss | str, alpha: float, by: None = None, **options: Unpack[Validating]
) -> Validation: ...
@overload
def validate(
    scores: Data, labels: Data, *, loss: Loss | str, alpha: Levels, by: Data, **options: Unpack[Validating]
) -> GroupedValidation: ...
def validate(
    scores: Data,
    labels: Data,
    *,
    loss: Loss | str,
    alpha: Levels,
    splits: int = 100,
    fraction: float = 0.5,
    seed: int | None = None,
    workers: int | None = None,
    delta: float | None = None,
    inequality: str | None = None,
    clusters: Data | None = None,
    starts: Starts = None,
    by: Data | None = None,
) -> Validation:
    """Calibrate on a random `fraction` of the rows and measure on the rest, `splits` times. Print the result.

    `delta`, `inequality`, `clusters` and `by` are those of `calibrate`. Clusters are kept whole, and each group is
    split on its own. A loss that is not monotone goes through `learn_then_test`, with its `starts`. Without `delta`,
    false discoveries are calibrated on their envelope, and measured as they are.

    Returns
    -------
    Validation
        With `by`, it is also a mapping from each group to its own.

    See Also
    --------
    Calibration.evaluate : The risk of one threshold on rows that were held out.

    Examples
    --------
    >>> import numpy as np
    >>> import crcx
    >>> scores = np.random.default_rng(0).random((400, 3))
    >>> check = crcx.validate(scores, scores > 0.2, loss="false_negative_rate", alpha=0.1, seed=0)
    >>> round(check.risk, 1), check.risks.shape
    (0.1, (100,))
    """
    options = Options(delta, inequality, clusters=clusters, starts=starts)
    plan = whole_number(splits, "splits", 1), between(fraction, "fraction"), seed_or_fresh(seed)
    scorer = for_guarantee(as_scorer(loss), delta)
    arguments = read_arguments(scorer, (scores, labels), "validate", by=by, clusters=clusters)
    scores, labels, by, clusters = arguments.scores, arguments.labels, arguments.by, arguments.clusters
    scorer, options = arguments.scorer, options.on(arguments)
    with using(workers):
        rows = source_for(arguments).rows()
        given = _as_steps(rows, delta)
        if starts is not None and given.spec.monotone:
            raise ValueError("starts are for a loss that is not monotone, and this one is")
        check_all_rows(scorer, [rows.inputs], counts := rows.counts(None))
        announce(scorer.words.on(counts))
        if by is None:
            validation, _ = Resplits(scorer, given, (scores, labels), alpha, options, must_succeed=True).run(*plan)
            warn_of_all([validation._notes] if validation._notes else [])
            return validation
        groups, codes = encode(by, "by", given.size)
        levels = levels_of_groups(alpha, groups)
        cluster_of = None if clusters is None else encode(clusters, "clusters", given.size)[1]
        found, tables, hopeless = {}, [], []
        for group, own in zip(groups, members(codes, len(groups)), strict=True):
            options = replace(options, clusters=None if cluster_of is None else cluster_of[own])
            data = take_rows(scores, own), take_rows(labels, own)
            try:
                with renumbered(own):
                    resplits = Resplits(scorer, given.cut(own), data, levels[group], options, must_succeed=False)
                    found[group], table = resplits.run(*plan)
                tables.append(table)
            except InfeasibleError as error:
                hopeless.append(f"Group {group!r}: {error}")
    refuse_hopeless(hopeless)
    if not found:
        raise ValueError("scores have no rows to calibrate on")
    warn_of_all(_notes_of(found))
    return _together(found, tables)
