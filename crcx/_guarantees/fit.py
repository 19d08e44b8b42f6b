"""From a source and the options of a call to a `Fit`: all that is known about one threshold."""

import math
from dataclasses import dataclass, fields
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from crcx._guarantees.expected import GUARANTEES, Drift, Expected, Finding, Guarantee
from crcx._guarantees.high_probability import Probable
from crcx._guarantees.inequalities import P_VALUES, choose_inequality
from crcx._guarantees.learn_then_test import Ranked, Walked
from crcx._input.arrays import Array, as_numbers, as_weights, refuse_first
from crcx._input.checks import Concern, InfeasibleError, announce, between, seed_or_fresh, warn, whole_number
from crcx._input.keys import Key
from crcx._input.spec import Names
from crcx._solver.budget import NOT_MONOTONE, Hints, LossSpec, Summary
from crcx._solver.curve import RiskCurve
from crcx._solver.rows import Counts, Origin, Rows
from crcx._solver.solver import Source
from crcx._solver.sources import MemorySource, Problem, prepare, require_samples, select_each, split


def _by_inequality() -> dict[str, type[Probable]]:
    """Of the guarantees that list an inequality, the first to be registered."""
    found: dict[str, type[Probable]] = {}
    for kind in GUARANTEES.values():
        if issubclass(kind, Probable):
            found = dict.fromkeys(kind.inequalities, kind) | found
    return found


@dataclass(frozen=True)
class Options:
    delta: Any = None
    inequality: Any = None
    seed: Any = None
    weights: Any = None
    clusters: Any = None

    def __post_init__(self) -> None:
        if self.seed is not None:
            whole_number(self.seed, "seed", 0)
        if self.weights is not None and (self.delta is not None or self.clusters is not None):
            other = "clusters" if self.delta is None else "delta"
            raise ValueError(f"weights cannot be combined with {other}: no theorem covers the pair")

    def guarantee(self, spec: LossSpec, alpha: Any) -> Guarantee:
        """`spec` is that of the samples, so of the clusters' means where there are clusters."""
        if not spec.monotone:
            raise ValueError(NOT_MONOTONE)
        alpha = spec.check_alpha(alpha)
        if self.delta is None:
            if self.inequality is not None:
                raise ValueError("inequality is for the guarantee with probability 1 - delta: pass delta too")
            return Expected(alpha) if self.weights is None else Drift(alpha)
        kinds = _by_inequality()
        delta = between(self.delta, "delta")
        inequality = choose_inequality(self.inequality, spec, kinds)
        return kinds[inequality].chosen(alpha, delta, inequality, self.seed)

    def drift_weights(self, rows: int) -> Array | None:
        if self.weights is None:
            return None
        weights = as_weights(self.weights, "weights", rows)
        problem = "{} is above 1, which voids the bound for drift. For likelihood ratios, use calibrate_shifted."
        refuse_first(weights > 1, weights, None, "weights", problem)
        return weights

    @property
    def needs_memory(self) -> str:
        """The option that needs every row at hand, if there is one."""
        if self.weights is not None or self.clusters is not None:
            return "clusters" if self.weights is None else "weights"
        if self.inequality is not None and _by_inequality().get(str(self.inequality), Probable).needs_rows:
            return f'inequality="{self.inequality}"'
        return ""


def named_options(options: dict[str, Any]) -> Options:
    if unknown := set(options) - {field.name for field in fields(Options)}:
        raise TypeError(f"got an unexpected keyword argument {min(unknown)!r}")
    return Options(**options)


class Data(NamedTuple):
    """What was calibrated on."""

    rows: int
    shape: tuple[int, ...] | None
    clustered: bool = False


class Inputs(NamedTuple):
    """What later input is held against."""

    names: Names = Names()
    rank: int | None = None
    positive: float | None = None
    by_sample: bool = False
    negatives: tuple[Key, ...] = ()


class Jumps(NamedTuple):
    most_ties: int
    largest: float


class Scope(NamedTuple):
    """The group or class that a threshold is for."""

    name: str
    widened: bool  # the sets of the whole result hold more than this threshold alone would put in

    @property
    def is_class(self) -> bool:
        return self.name.startswith("class ")


class Fit(NamedTuple):
    lambda_hat: np.float64
    empirical_risk: float
    feasible: bool
    guarantee: Guarantee
    spec: LossSpec
    summary: Summary
    data: Data
    jumps: Jumps | None
    declared_M: int | None = None
    remeasured: bool = False  # the empirical risk is that of the widened sets; in 0.1.0 it was that before
    counts: Counts = ()
    inputs: Inputs = Inputs()
    scope: Scope | None = None
    curve: RiskCurve | None = None

    def essentials(self) -> "Fit":
        """What makes two results equal: not the form of their input, nor what a saved file may lack."""
        summary = self.summary._replace(lossless=None, unreachable=None)
        return self._replace(summary=summary, counts=(), inputs=Inputs(), scope=None, curve=None)

    @property
    def saturated(self) -> bool:
        return self.feasible and bool(self.spec.mirror(self.lambda_hat) == self.spec.ends[0])

    @property
    def near_saturation(self) -> bool:
        """Whether the risk of the smallest sets is within three standard errors of alpha."""
        n, start = self.summary.n, self.summary.start
        error = math.sqrt(max(self.summary.squares - start**2 / n, 0) / max(n - 1, 1) / n)
        return start / n - self.spec.scale(self.guarantee.alpha) <= 3 * error

    @property
    def widened(self) -> bool:
        return self.scope is not None and self.scope.widened

    @property
    def weakened(self) -> bool:
        return self.feasible and self.guarantee.is_weakened(self.spec, self.summary)

    @property
    def least_risk(self) -> float:
        return self.spec.unscale(self.summary.end / self.summary.mass) if self.summary.mass else math.nan

    @property
    def has_jump_bounds(self) -> bool:
        return self.guarantee.has_jump_bounds and not self.spec.pooled

    @property
    def M(self) -> int | None:
        return self.jumps.most_ties if self.jumps and self.declared_M is None else self.declared_M

    @property
    def jump_bound(self) -> float | None:
        if self.M is None or not self.has_jump_bounds or not self.summary.n:
            return None
        return (self.M + 1) * self.spec.span / self.summary.n

    @property
    def lower_bound(self) -> float | None:
        if self.M is None or not self.has_jump_bounds or not self.feasible or self.saturated or self.widened:
            return None
        return max(self.spec.bounds[0], self.guarantee.alpha - (self.M + 2) * self.spec.span / (self.summary.n + 1))

    def upper_bound(self, delta: float) -> float | None:
        return self.guarantee.upper_bound(self.spec, self.summary, delta) if self.feasible else None

    @property
    def limit(self) -> float | None:
        """A monitor's default. The largest sets are promised nothing unless they always meet alpha."""
        return self.guarantee.limit(self.spec, self.summary) if self.feasible else self.guarantee.alpha

    def concern(self, hints: Hints) -> Concern | None:
        concern = self.guarantee.concern(self.spec, self.summary, self.feasible, hints)
        concern = concern or hints.at(self.spec, self.lambda_hat)
        doubt = hints.on(self.counts)
        return concern._replace(text=f"{concern.text} {doubt.text}") if concern and doubt else concern or doubt


def fit_of(problem: Problem, finding: Finding) -> Fit:
    spec, found, pieces = problem.source.spec, finding.solution, finding.solution.pieces
    count = found.summary.mass if finding.divisor is None else finding.divisor
    origin, curve, jumps = problem.source.origin, None, None
    if pieces is not None:
        curve = RiskCurve(pieces, origin.hints)
        largest = pieces.largest_drop / count * spec.span if count else 0.0
        jumps = Jumps(pieces.most_ties, largest if spec.monotone else float(np.abs(curve.jumps).max(initial=0)))
    rows = problem.rows if problem.clustered else problem.rows - finding.untested
    return Fit(
        lambda_hat=np.float64(spec.mirror(found.t)),
        empirical_risk=spec.unscale(found.total / count) if count else math.nan,
        feasible=found.feasible,
        guarantee=finding.guarantee,
        spec=spec,
        summary=found.summary,
        data=Data(rows, origin.shape, problem.clustered),
        counts=problem.counts(spec.mirror(found.t)),
        inputs=Inputs(origin.names, origin.rank, origin.positive, origin.by_sample, origin.negatives),
        jumps=jumps,
        curve=curve,
    )


def find_fit(source: Source, alpha: Any, curve: bool, options: Options) -> Fit:
    problem = prepare(source, options.clusters, options.drift_weights(source.size))
    return solve_problem(problem, options.guarantee(problem.source.spec, alpha), curve)


def solve_problem(problem: Problem, guarantee: Guarantee, curve: bool) -> Fit:
    return fit_of(problem, guarantee.solve(problem, curve))


def solve_groups(problem: Problem, guarantees: list[Guarantee], curve: bool) -> list[Fit]:
    """With a guarantee for each group of the problem. They may differ in alpha alone."""
    source = problem.source
    distinct = {guarantee.alpha: guarantee for guarantee in guarantees}
    window_for = {alpha: guarantee.window(source.spec) for alpha, guarantee in distinct.items()}
    windows = [window_for[guarantee.alpha] for guarantee in guarantees]
    if curve or guarantees[0].needs_rows:
        problems = problem.per_group(split(source, windows))
        return [solve_problem(own, guarantee, curve) for own, guarantee in zip(problems, guarantees, strict=True)]
    budget_for = {alpha: cache(partial(guarantee.allowance, source.spec)) for alpha, guarantee in distinct.items()}
    solutions = select_each(source, windows, [budget_for[guarantee.alpha] for guarantee in guarantees])
    problems = problem.per_group([source] * len(guarantees))
    return list(map(fit_of, problems, map(Finding, guarantees, solutions)))


def check(fit: Fit, hints: Hints) -> None:
    """Raise or warn where the result is not the usual one."""
    require_samples(fit.summary.n, fit.data.rows)
    announce(fit.concern(hints))


def warn_of_single_items(origin: Origin) -> None:
    if origin.hints.one_item and origin.shape is not None and math.prod(origin.shape) == 1:
        warn(origin.hints.one_item)


def walk_fit(rows: Rows, alpha: Any, starts: Any, options: Options) -> Fit:
    if rows.spec.pooled:
        raise ValueError("a pooled risk is monotone, and the walk is not for it. Use calibrate(delta=).")
    problem = prepare(MemorySource(rows._replace(spec=rows.spec._replace(monotone=False))), options.clusters)
    spec = problem.source.spec
    alpha = spec.check_alpha(alpha)
    delta = between(options.delta, "delta")
    inequality = choose_inequality(options.inequality, spec, P_VALUES)
    if starts is not None:
        guarantee = Walked(alpha, delta, inequality, starts=_checked_starts(starts, spec), seed=None)
    elif spec.selective and inequality == "binomial" and options.seed is None:
        guarantee = Ranked(alpha, delta, inequality, starts=(), seed=None)
    else:
        guarantee = Walked(alpha, delta, inequality, starts=(), seed=seed_or_fresh(options.seed))
    try:
        return solve_problem(problem, guarantee, curve=True)
    except InfeasibleError as error:
        doubt = rows.origin.hints.on(rows.counts(None))
        raise InfeasibleError(f"{error} {doubt.text}" if doubt else str(error)) from None


def _checked_starts(starts: Any, spec: LossSpec) -> tuple[float, ...]:
    lams = as_numbers(starts, "starts").astype(np.float64).reshape(-1)
    if not len(lams) or not ((spec.domain[0] <= lams) & (lams <= spec.domain[1])).all():
        raise ValueError(f"starts must be one or more numbers in the domain {spec.domain}, not {lams.tolist()}")
    return tuple(lams.tolist())
