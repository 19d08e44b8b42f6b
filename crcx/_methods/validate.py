"""Seeing the guarantee hold, by calibrating on some of the samples and measuring on the rest, again and again."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial, reduce
from itertools import islice
from typing import Any, Literal, NamedTuple, TypedDict, Unpack, overload

import numpy as np

from crcx._guarantees.fit import Fit, Jumps, Options, Starts, fit_rows
from crcx._guarantees.learn_then_test import Ranked
from crcx._input.arrays import Array, Data, row_count, take_rows
from crcx._input.checks import (
    Concern,
    InfeasibleError,
    announce,
    between,
    flag,
    renumbered,
    seed_or_fresh,
    warn_of_all,
    whole_number,
)
from crcx._input.keys import encode, members, numbered
from crcx._input.threads import using
from crcx._methods.driver import Bands, Levels, known_classes, levels_of_groups, source_for, unchecked
from crcx._results.evaluation import outcomes_of
from crcx._results.per_group import advice_on_rare
from crcx._results.results import all_fits, refuse_hopeless, refusing
from crcx._results.validation import (
    GroupedValidation,
    Plan,
    Validated,
    Validation,
    by_group,
    mean_of_known,
    notes_of,
    together,
    validation_of,
)
from crcx._solver.arguments import Arguments, read_arguments
from crcx._solver.budget import Summary
from crcx._solver.engine import Engine, Enveloped, Outcomes, check_all_rows, for_guarantee
from crcx._solver.rows import Rows, counted_rows, rows_of
from crcx._solver.solver import Window
from crcx._solver.sources import MemorySource, prepare, require_samples
from crcx.losses._base import as_engine
from crcx.losses._own import Loss, as_step_losses
from crcx_ext.kernels import RowError, Subsets, keyword, refuse_rises

AT_ONCE = 128  # splits, whose masks then take 16 bytes a sample


class HeldOut(NamedTuple):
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

    def size(self, chosen: Array) -> int:
        return int(np.count_nonzero(chosen & self.counted))

    def fit(self, chosen: Array, seed: int) -> Fit:
        """Only the facts that a validation shows are the subset's own: its threshold, concern and lower bound."""
        spec = self.whole.spec
        n = self.size(chosen)
        budget = self.whole.guarantee.budget(spec, n, float(n)) if n else -1.0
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
        self, engine: Engine, given: Rows, data: tuple[Data, Data], alpha: object, options: Options, must_succeed: bool
    ) -> None:
        self.problem = prepare(MemorySource(given), options.clusters)
        self.samples = self.problem.source.rows()
        self.engine, self.data = engine, data
        self.measured = self.samples  # whose losses the risks are of
        if isinstance(engine, Enveloped):
            true = engine.inner.read(*data)
            self.measured = prepare(MemorySource(rows_of(true.steps(), true.spec)), options.clusters).source.rows()
        self.alpha = given.spec.check_alpha(alpha)
        self.options = replace(options, clusters=None, curve=False, walks=not given.spec.monotone)
        self.must_succeed = must_succeed

    def _fit(self, chosen: Array, seed: int) -> Fit | None:
        options = _for_all(self.options) if chosen.all() else self.options
        fit = fit_rows(self.samples.cut(np.flatnonzero(chosen)), self.alpha, replace(options, seed=seed))
        if self.must_succeed and chosen.all():
            require_samples(fit.summary.n, self.samples.size)
        return fit._replace(pieces=None) if fit.feasible or not self.options.walks else None

    def _fitter(self, seed: int) -> Callable[[Array, int], Fit | None]:
        """Bad rows are named, and hopeless levels refused, before the rows are shuffled."""
        whole = self._fit(np.ones(self.samples.size, bool), seed)
        if whole is None:
            return self._fit
        if (concern := whole.concern(self.engine.words)) and concern.fatal:
            announce(concern)
        guarantee = self.options.guarantee(self.samples.spec, self.alpha)
        if whole.spec.pooled or self.options.inequality == "gaffke" or not guarantee.has_budget(whole.summary.n):
            return self._fit
        quick = OneSort(self.samples, whole)
        return lambda chosen, seed: (quick.fit if guarantee.has_budget(quick.size(chosen)) else self._fit)(chosen, seed)

    def _starts(self) -> str:
        if not self.options.walks:
            return ""
        walk = self.options.guarantee(self.samples.spec, self.alpha)
        if isinstance(walk, Ranked):
            return "At a ladder of ranks." if walk.hands_on else "At ranks."
        return "From rows set aside." if self.options.starts is None else "Those that were given."

    def _losses(self, samples: Array, lam: float) -> Array:
        return as_step_losses(self.measured if len(samples) == self.measured.size else self.measured.cut(samples))(lam)

    def _measured(self, name: str, rows: Array, lam: float) -> Any:
        if not self.engine.has_sizes:  # its measure would only compute the steps again
            return np.full(len(rows), np.nan)
        parts = [part if len(rows) == self.problem.given.size else take_rows(part, rows) for part in self.data]
        return getattr(self.engine.measure(parts[0], parts[1], lam), name)

    def _held_out(self, split: HeldOut) -> tuple[Array, Array]:
        """The samples, and their rows."""
        held_out, sample_of = np.unpackbits(split.held_out, count=self.samples.size).view(bool), self.problem.sample_of
        samples = np.flatnonzero(held_out)
        return samples, samples if sample_of is None else np.flatnonzero(held_out[sample_of])

    def _risk(self, losses: Array, samples: Array) -> tuple[float, float]:
        """With the weight of the samples that it is a mean over."""
        if not self.samples.spec.pooled:
            return mean_of_known(losses), float(np.count_nonzero(losses == losses))
        weights = self.samples.steps().parts().firsts.take(samples)
        return mean_of_known(losses * weights) / (mean_of_known(weights) or np.nan), float(np.nansum(weights))

    def _measure(self, splits: list[HeldOut]) -> Array:
        """Each split's risk and mean set size on its held-out samples, each with its weight."""
        ordered = sorted((split.fit.lambda_hat, place) for place, split in enumerate(splits) if split.fit)
        lams = [lam for lam, _ in ordered]
        all_losses = _at_each(self._losses, self.samples.size, lams, self.measured.spec.monotone)
        all_sizes = _at_each(partial(self._measured, "sizes"), self.problem.given.size, lams, self.engine.sizes_grow)
        found = np.full((len(splits), 4), np.nan)
        for (_, place), losses, sizes in zip(ordered, all_losses, all_sizes, strict=True):
            samples, rows = self._held_out(splits[place])
            found[place] = *self._risk(losses.take(samples), samples), mean_of_known(sizes.take(rows)), len(rows)
        return found

    def _outcomes(self, splits: list[HeldOut]) -> Iterator[Outcomes]:
        """Of each split's held-out rows, if each has one true class."""
        if not (graded := self._measured("graded", np.arange(1), 0.0))[0]:
            return
        ordered = sorted(((split.fit.lambda_hat, place) for place, split in enumerate(splits) if split.fit))
        measure = partial(self._measured, "outcomes")
        all_codes = _at_each(measure, self.problem.given.size, [lam for lam, _ in ordered], self.engine.sizes_grow)
        for (_, place), codes in zip(ordered, all_codes, strict=True):
            yield Outcomes(*graded).of(codes.take(self._held_out(splits[place])[1]).astype(np.int64))

    def run(self, plan: Plan) -> Validated:
        count, spec = self.samples.size, self.samples.spec
        too_few = plan.too_few(count, self.problem.clustered)
        if not plan.taken(count) and self.must_succeed:
            raise ValueError(too_few)
        fit_on = self._fitter(plan.seed) if plan.taken(count) else lambda chosen, seed: None
        splits = (HeldOut(np.packbits(held_out), fit_on(~held_out, seed)) for held_out, seed in plan.draws(count))
        measured, outcomes = [], Outcomes()
        fits: list[Fit | None] = []
        while some := list(islice(splits, AT_ONCE)):
            fits += [split.fit for split in some]
            measured.append(self._measure(some))
            if plan.counts_misses and self.engine.reads == "classes":
                outcomes = reduce(Outcomes.plus, self._outcomes(some), outcomes)
        table = np.concatenate(measured)
        bounds = [spec.bounds[0] if fit.lower_bound is None else fit.lower_bound for fit in fits if fit]
        has_bound = self.options.delta is None and not spec.enveloped
        failure = Concern("Nothing was certified." if plan.taken(count) else f"{too_few}.")
        validation = validation_of(
            table,
            fits,
            [concern.text for fit in fits if (concern := fit.concern(self.engine.words) if fit else failure)],
            plan,
            alpha=self.alpha,
            delta=self.options.delta,
            risk_lower_bound=float(np.mean(bounds)) if has_bound and bounds else None,
            _design=plan.design(count, self.problem.clustered),
            _least_loss=spec.bounds[0],
            _starts=self._starts(),
        )
        return Validated(validation, table, outcomes)


def _for_all(options: Options) -> Options:
    """For the check on all the rows, which may be too many for Gaffke's test where no split's are."""
    return replace(options, inequality=None) if options.inequality == "gaffke" else options


def _per_class(
    given: Arguments, alpha: Levels, bands: Bands, options: Options, plan: Plan, must_succeed: bool
) -> Validated:
    """Each class's sets depend on all the thresholds, so each split is calibrated and evaluated as a user would."""
    options = replace(options, curve=False)
    whole = refusing(unchecked(given, alpha, _for_all(options), None, per_class=True, bands=bands))
    levels = {key: own.alpha for key, own in whole.items()}
    sample_of = np.arange(row_count(given.scores))
    if given.clusters is not None:
        sample_of = numbered(given.clusters, "clusters", len(sample_of))[1]
    too_few = plan.too_few(count := int(sample_of.max()) + 1, given.clusters is not None)
    if not plan.taken(count) and must_succeed:
        raise ValueError(too_few)
    tables = np.full((len(levels) + 1, plan.splits, 4), np.nan)  # the first is of all rows
    fits, outcomes = [], Outcomes()
    for split, (held_out, seed) in enumerate(plan.draws(count) if plan.taken(count) else ()):
        first, rest = (_some(given, np.flatnonzero(own[sample_of])) for own in (~held_out, held_out))
        result = unchecked(first, levels, replace(options, seed=seed), None, per_class=True)
        found = result.evaluate(rest.scores, rest.labels, clusters=rest.clusters)
        for table, own in zip(tables, [found, *map(found.get, levels)], strict=True):
            if own is not None:
                table[split] = own.risk, own.n, own.mean_size, len(own.sizes)
        fits.append([fit for _, fit in all_fits(result)])
        outcomes = outcomes.plus(outcomes_of(found))
    parts = {}
    for place, (key, level) in enumerate(levels.items()):
        of_class = [own[place] for own in fits]
        concerns = [(fit, concern.text) for fit in of_class if (concern := fit.concern(given.engine.words))]
        notes = [text + ("" if fit.feasible else advice_on_rare(whole)) for fit, text in concerns]
        facts = {"alpha": level, "delta": options.delta, "risk_lower_bound": None}
        design = plan.design(count, given.clusters is not None)
        parts[key] = validation_of(
            tables[place + 1],
            [*of_class] or [None] * plan.splits,
            notes if fits else [f"{too_few}."] * plan.splits,
            plan,
            _design=design,
            **facts,
        )
    return Validated(together(parts, [tables[0]], "band" if isinstance(key, tuple) else "class"), tables[0], outcomes)


def _some(given: Arguments, rows: Array) -> Arguments:
    clusters = None if given.clusters is None else given.clusters[rows]
    return given._replace(scores=take_rows(given.scores, rows), labels=take_rows(given.labels, rows), clusters=clusters)


def plan_of(splits: int, fraction: float, seed: int | None) -> Plan:
    return Plan(whole_number(splits, "splits", 1), between(fraction, "fraction"), seed_or_fresh(seed))


class Study:
    """Rows that are read once for one loss, and validated at any level."""

    def __init__(
        self,
        data: tuple[Data, Data],
        loss: Loss | str,
        options: Options,
        by: Data | None,
        per_class: bool,
        bands: Bands,
    ) -> None:
        if bands is not None and not flag(per_class, "per_class"):
            raise ValueError(f"bands are for {keyword('per_class=True')}")
        engine = for_guarantee(as_engine(loss), options.delta)
        given = read_arguments(engine, data, "validate", by=by, clusters=options.clusters)
        self.by, self.options = given.by, options
        self.bands = None if bands is None else known_classes({}, bands)
        self.rows = None
        if not flag(per_class, "per_class"):
            rows = source_for(given).rows()
            self.rows = _as_steps(rows, options.delta)
            check_all_rows(given.engine, [rows.inputs], counts := rows.counts(None))
            announce(given.engine.words.on(counts))
        if options.starts is not None and (self.rows is None or self.rows.spec.monotone):
            raise ValueError("starts are for a loss that is not monotone, and this one is")
        if given.clusters is not None:
            given = given._replace(clusters=numbered(given.clusters, "clusters", row_count(given.scores))[1])
        self.given = given._replace(by=None)

    def _of(self, some: Array | None, alpha: Any, plan: Plan) -> Validated:
        given = self.given if some is None else _some(self.given, some)
        options = self.options.on(given)
        if self.rows is None:
            return _per_class(given, alpha, self.bands, options, plan, some is None)
        rows = self.rows if some is None else self.rows.cut(some)
        return Resplits(given.engine, rows, (given.scores, given.labels), alpha, options, some is None).run(plan)

    def run(self, alpha: Levels, plan: Plan) -> tuple[Validation, Outcomes]:
        if self.by is None:
            return self._of(None, alpha, plan)[::2]
        groups, codes = encode(self.by, "by", row_count(self.given.scores))
        levels = dict.fromkeys(groups, alpha) if self.rows is None else levels_of_groups(alpha, groups)
        found, hopeless = {}, []
        for group, own in zip(groups, members(codes, len(groups)), strict=True):
            try:
                with renumbered(own):
                    found[group] = self._of(own, levels[group], plan)
            except InfeasibleError as error:
                hopeless.append(f"Group {group!r}: {error}")
        refuse_hopeless(hopeless)
        if not found:
            raise ValueError("scores have no rows to calibrate on")
        return by_group(found), reduce(Outcomes.plus, (own.outcomes for own in found.values()))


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
    bands: Bands


@overload
def validate(
    scores: Data,
    labels: Data,
    *,
    loss: Loss | str,
    alpha: float,
    by: None = None,
    per_class: Literal[False] = False,
    **options: Unpack[Validating],
) -> Validation: ...
@overload
def validate(
    scores: Data,
    labels: Data,
    *,
    loss: Loss | str,
    alpha: Levels,
    by: Data,
    per_class: bool = False,
    **options: Unpack[Validating],
) -> GroupedValidation: ...
@overload
def validate(
    scores: Data,
    labels: Data,
    *,
    loss: Loss | str,
    alpha: Levels,
    by: None = None,
    per_class: Literal[True],
    **options: Unpack[Validating],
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
    per_class: bool = False,
    bands: Bands = None,
) -> Validation:
    """Calibrate on a random `fraction` of the rows and measure on the rest, `splits` times. Print the result.

    `delta`, `inequality`, `clusters` and `by` are those of `calibrate`. Clusters are kept whole, and each group is
    split on its own. A loss that is not monotone goes through `learn_then_test`, with its `starts`. Without `delta`,
    false discoveries are calibrated on their envelope, and measured as they are. `per_class`, perhaps with `bands`,
    checks `calibrate_per_class`.

    Returns
    -------
    Validation
        With `by` or `per_class`, it is also a mapping from each group, class or pair of those to its own.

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
    options, plan = Options(delta, inequality, clusters=clusters, starts=starts), plan_of(splits, fraction, seed)
    with using(workers):
        found, _ = Study((scores, labels), loss, options, by, per_class, bands).run(alpha, plan)
    warn_of_all(notes_of(found))
    return found
