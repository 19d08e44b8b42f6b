"""From a source and the options of a call to a `Fit`: all that is known about one threshold."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from crcx._guarantees.expected import GUARANTEES, Drift, Expected, Finding, Guarantee
from crcx._guarantees.gaffke import Gaffke
from crcx._guarantees.high_probability import Probable
from crcx._guarantees.inequalities import P_VALUES, choose_inequality
from crcx._guarantees.learn_then_test import Laddered, Ranked, Walked
from crcx._input.arrays import Array, Data, as_numbers, as_weights, refuse_first
from crcx._input.checks import Concern, between, flag, one_of, seed_or_fresh, whole_number
from crcx._input.precision import Gap, Retyping
from crcx._input.spec import InputSpec
from crcx._solver.arguments import Arguments
from crcx._solver.budget import Summary
from crcx._solver.curve import Pieces, RiskCurve
from crcx._solver.rows import Rows
from crcx._solver.solver import Source
from crcx._solver.sources import MemorySource, Problem, groups_of, naming_first_bad_row, prepare, select_each, split
from crcx._solver.traits import NOT_MONOTONE, Counts, LossSpec, Words

NAMED_STARTS = {"ladder": Laddered}

Starts: TypeAlias = ArrayLike | Literal["ladder"] | None


def by_inequality() -> dict[str, type[Probable]]:
    """Of the guarantees that list an inequality, the first to be registered."""
    found: dict[str, type[Probable]] = {}
    for kind in GUARANTEES.values():
        if issubclass(kind, Probable):
            found = dict.fromkeys(kind.inequalities, kind) | found
    return found


@dataclass(frozen=True)
class Options:
    """Those of a call that choose its guarantee. Pairs that have no theorem are refused."""

    delta: float | None = None
    inequality: str | None = None
    seed: int | None = None
    weights: ArrayLike | None = None
    clusters: Data | None = None
    curve: bool = True
    walks: bool = False  # as `learn_then_test` does, from its `starts`
    starts: Starts = None

    def __post_init__(self) -> None:
        flag(self.curve, "curve")
        if self.seed is not None:
            whole_number(self.seed, "seed", 0)
        if self.weights is not None and (self.delta is not None or self.clusters is not None):
            other = "clusters" if self.delta is None else "delta"
            raise ValueError(f"weights cannot be combined with {other}: no theorem covers the pair")

    def guarantee(self, spec: LossSpec, alpha: object) -> Guarantee:
        """`spec` is that of the samples, so of the clusters' means where there are clusters."""
        if self.walks:
            return self._walk(spec, alpha)
        if not spec.monotone:
            raise ValueError(NOT_MONOTONE)
        level = spec.check_alpha(alpha)
        if self.delta is None:
            if self.inequality is not None:
                raise ValueError("inequality is for the guarantee with probability 1 - delta: pass delta too")
            return Expected(level) if self.weights is None else Drift(level)
        kinds = by_inequality()
        delta = between(self.delta, "delta")
        if self.inequality is None and not spec.binary:
            return Gaffke(level, delta, "gaffke", is_default=True)
        inequality = choose_inequality(self.inequality, spec, kinds)
        return kinds[inequality].chosen(level, delta, inequality, self.seed)

    def _walk(self, spec: LossSpec, alpha: object) -> Walked:
        if spec.pooled:
            raise ValueError("a pooled risk is monotone, and the walk is not for it. Use calibrate(delta=).")
        level = spec.check_alpha(alpha)
        delta = between(self.delta, "delta")
        starts = self.starts
        inequality = choose_inequality(self.inequality, spec, P_VALUES)
        can_rank = spec.selective and inequality == "binomial"
        if isinstance(starts, str):
            one_of(starts, "starts, if it is a word,", NAMED_STARTS)
            if not can_rank:
                raise ValueError("starts at ranks are for selective risk with the binomial inequality")
            return NAMED_STARTS[starts](level, delta, inequality, starts=(), seed=None)
        if starts is not None:
            return Walked(level, delta, inequality, starts=_checked_starts(starts, spec), seed=None)
        if not can_rank:
            return Walked(level, delta, inequality, starts=(), seed=seed_or_fresh(self.seed))
        return Ranked(level, delta, inequality, starts=(), seed=None)

    def on(self, given: Arguments) -> "Options":
        """With the weights and clusters as they were read."""
        if self.weights is None and self.clusters is None:
            return self
        return replace(self, weights=given.weights, clusters=given.clusters)

    def seeded(self) -> "Options":
        """With one seed for several calibrations, so that it repeats the whole result."""
        shuffles = self.walks or self.inequality is not None  # the default inequalities do not
        return replace(self, seed=seed_or_fresh(self.seed)) if shuffles else self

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
        if self.inequality is not None and by_inequality().get(str(self.inequality), Probable).needs_rows:
            return f'inequality="{self.inequality}"'
        return ""


def _checked_starts(starts: ArrayLike, spec: LossSpec) -> tuple[float, ...]:
    lams = as_numbers(starts, "starts").astype(np.float64).reshape(-1)
    if not len(lams) or not ((spec.domain[0] <= lams) & (lams <= spec.domain[1])).all():
        raise ValueError(f"starts must be one or more numbers in the domain {spec.domain}, not {lams.tolist()}")
    return tuple(lams.tolist())


class Jumps(NamedTuple):
    most_ties: int
    largest: float


class Scope(NamedTuple):
    """The group, class or band that a threshold is for."""

    name: str
    widened: bool  # the sets of the whole result hold more than this threshold alone would put in

    @property
    def is_class(self) -> bool:
        return self.name.startswith(("class ", "band "))


class Fit(NamedTuple):
    lambda_hat: np.float64
    empirical_risk: float
    feasible: bool
    guarantee: Guarantee
    spec: LossSpec
    summary: Summary
    inputs: InputSpec
    rows: int  # how many the user gave
    clustered: bool
    jumps: Jumps | None
    declared_M: int | None = None
    remeasured: bool = False  # the empirical risk is that of the widened sets; in 0.1.0 it was that before
    counts: Counts = ()
    scope: Scope | None = None
    pieces: Pieces | None = None  # of the curve
    gap: Gap | None = None  # after a walk

    def essentials(self) -> "Fit":
        """What makes two results equal: not the form of their input, nor what a saved file may lack."""
        return self._replace(
            empirical_risk=math.inf if math.isnan(self.empirical_risk) else self.empirical_risk,
            summary=self.summary._replace(lossless=None, unreachable=None),
            inputs=InputSpec(self.inputs.shape),
            counts=(),
            scope=None,
            pieces=None,
            gap=None,
        )

    def threshold(self, retyping: Retyping, lam: ArrayLike | None = None) -> Any:
        """For scores of a later type. `lam` stands in for its own."""
        spec, lam = self.spec, self.lambda_hat if lam is None else lam
        if retyping.later in (None, retyping.calibrated):
            return lam
        t = spec.mirror(np.asarray(lam))
        if spec.enveloped:  # it is the double beyond the breakpoint, and rounding that would keep every tie
            with np.errstate(over="ignore"):
                moved = np.nextafter(retyping.threshold(np.nextafter(t, -np.inf)), np.inf)
        else:
            moved = retyping.threshold(t, spec.monotone, self.gap)
        return spec.mirror(np.where(np.isfinite(t), np.clip(moved, *spec.ends), t))

    @property
    def fallback(self) -> float:
        """The threshold for rows that nothing was calibrated for: the safest sets, or after a walk the fewest."""
        return self.spec.mirror(self.spec.ends[1 if self.spec.monotone else 0])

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
        if self.spec.enveloped:  # it would be one on the envelope
            return None
        return max(self.spec.bounds[0], self.guarantee.alpha - (self.M + 2) * self.spec.span / (self.summary.n + 1))

    def upper_bound(self, delta: float) -> float | None:
        return self.guarantee.upper_bound(self.spec, self.summary, delta) if self.feasible else None

    def limit(self, delta: float) -> float | None:
        """A monitor's default. The largest sets are promised nothing unless they always meet alpha."""
        return (
            self.upper_bound(delta) if self.feasible and isinstance(self.guarantee, Expected) else self.guarantee.alpha
        )

    def concern(self, words: Words) -> Concern | None:
        words = words._replace(unit="cluster") if self.clustered else words
        concern = self.guarantee.concern(self.spec, self.summary, self.feasible, words)
        concern = concern or words.at(self.spec, self.lambda_hat)
        doubt = words.on(self.counts)
        return concern._replace(text=f"{concern.text} {doubt.text}") if concern and doubt else concern or doubt

    def shortfall(self, words: Words) -> Concern | None:
        """For whoever uses its sets."""
        if self.feasible:
            return None
        alpha = self.guarantee.alpha
        failed = f"No threshold was certified at alpha = {alpha:g}"
        if not self.spec.monotone:
            return Concern(f"{failed}, so the sets are those that keep least.")
        if self.summary.ends_low(self.spec, alpha):
            return Concern(f"{failed}, so the sets are the {words.safest}.")
        return Concern(f"{failed}. The sets are the {words.safest}, and their risk may still be above it.", fatal=True)


def fit_of(problem: Problem, finding: Finding) -> Fit:
    spec, found, pieces = problem.source.spec, finding.solution, finding.solution.pieces
    count = found.summary.mass if finding.divisor is None else finding.divisor
    jumps = None
    if pieces is not None:
        largest = pieces.largest_drop / count * spec.span if count else 0.0
        if not spec.monotone and found.summary.n:
            largest = float(np.abs(RiskCurve(pieces, Words()).jumps).max(initial=0))
        jumps = Jumps(pieces.most_ties, largest)
    return Fit(
        lambda_hat=np.float64(spec.mirror(found.t)),
        empirical_risk=spec.unscale(found.total / count) if count else math.nan,
        feasible=found.feasible,
        guarantee=finding.guarantee,
        spec=spec,
        summary=found.summary,
        inputs=problem.source.inputs,
        rows=problem.given.size if problem.clustered else problem.given.size - finding.untested,
        clustered=problem.clustered,
        jumps=jumps,
        counts=problem.given.counts(spec.mirror(found.t)),
        pieces=pieces,
        gap=pieces.gap_at(found.t) if pieces and found.feasible and not spec.monotone else None,
    )


def fits_of(problem: Problem, levels: Sequence[object], options: Options) -> list[Fit]:
    """At one level; or for each group of its rows at that group's, from one pass over all."""
    source = problem.source
    if not problem.grouped:
        return [fit_of(problem, options.guarantee(source.spec, levels[0]).solve(problem, options.curve))]
    alphas = [source.spec.check_alpha(alpha) for alpha in levels]
    distinct = {alpha: options.guarantee(source.spec, alpha) for alpha in set(alphas)}
    guarantees = [distinct[alpha] for alpha in alphas]
    window_for = {alpha: guarantee.window(source.spec) for alpha, guarantee in distinct.items()}
    windows = [window_for[alpha] for alpha in alphas]
    givens = groups_of(problem.given.rows(), len(alphas))
    samples = groups_of(source.rows(), len(alphas)) if problem.clustered else givens

    def solved(sources: Sequence[Source]) -> list[Fit]:
        problems = [Problem(*pair, problem.clustered) for pair in zip(sources, givens, strict=True)]
        return [
            fit_of(own, guarantee.solve(own, options.curve))
            for own, guarantee in zip(problems, guarantees, strict=True)
        ]

    if guarantees[0].needs_rows:
        with naming_first_bad_row(source.rows(), windows[0]):
            return solved(samples)
    if options.curve:
        return solved(split(source, windows))
    budget_for = {alpha: cache(partial(guarantee.budget, source.spec)) for alpha, guarantee in distinct.items()}
    solutions = select_each(source, windows, [budget_for[alpha] for alpha in alphas])
    return [
        fit_of(Problem(source, given, problem.clustered), guarantee.finding(own, solution))
        for given, own, guarantee, solution in zip(givens, samples, guarantees, solutions, strict=True)
    ]


def problem_of(source: Source, options: Options, groups: Array | None = None) -> Problem:
    if options.walks:
        source = MemorySource(source.rows()._replace(spec=source.spec._replace(monotone=False)))
    return prepare(source, options.clusters, options.drift_weights(source.size), groups)


def fit_rows(rows: Rows, alpha: object, options: Options) -> Fit:
    return fits_of(problem_of(MemorySource(rows), options), [alpha], options)[0]
