"""The road from a source to one calibration, which the calls and `StepLosses` share."""

import math
from functools import cache, partial
from typing import Any

import numpy as np

from crcx._core.arrays import as_numbers
from crcx._core.budget import Hints
from crcx._core.errors import InfeasibleError, announce, between, flag, seed_or_fresh, warn
from crcx._core.frame import Frame
from crcx._core.rows import Origin, Rows
from crcx._core.solver import Source
from crcx._facts import Facts, facts_of
from crcx._guarantees.base import Finding, Guarantee
from crcx._guarantees.inequalities import P_VALUES, choose_inequality
from crcx._guarantees.options import Options
from crcx._guarantees.ranks import Ranked
from crcx._guarantees.walk import Walked
from crcx._problem import Problem, prepare, require_samples
from crcx._results.calibration import Calibration
from crcx._rules import Fixed
from crcx._sources.groups import select_each, split
from crcx._sources.memory import MemorySource


def find_facts(source: Source, alpha: Any, curve: bool, options: Options) -> Facts:
    problem = prepare(source, options.clusters, options.drift_weights(source.size))
    return solve(problem, options.guarantee(problem.source.frame, alpha), curve)


def solve(problem: Problem, guarantee: Guarantee, curve: bool) -> Facts:
    return facts_of(problem, guarantee.solve(problem, curve))


def solve_groups(problem: Problem, guarantees: list[Guarantee], curve: bool) -> list[Facts]:
    """With a guarantee for each group of the problem. They may differ in alpha alone."""
    source = problem.source
    distinct = {guarantee.alpha: guarantee for guarantee in guarantees}
    window_for = {alpha: guarantee.window(source.frame) for alpha, guarantee in distinct.items()}
    windows = [window_for[guarantee.alpha] for guarantee in guarantees]
    if curve or guarantees[0].needs_rows:
        problems = problem.per_group(split(source, windows))
        return [solve(own, guarantee, curve) for own, guarantee in zip(problems, guarantees, strict=True)]
    budget_for = {alpha: cache(partial(guarantee.allowance, source.frame)) for alpha, guarantee in distinct.items()}
    solutions = select_each(source, windows, [budget_for[guarantee.alpha] for guarantee in guarantees])
    problems = problem.per_group([source] * len(guarantees))
    return list(map(facts_of, problems, map(Finding, guarantees, solutions)))


def check(facts: Facts, hints: Hints) -> None:
    """Raise or warn where the result is not the usual one."""
    require_samples(facts.summary.n, facts.data.rows)
    announce(facts.concern(hints))


def calibrate_source(source: Source, alpha: Any, curve: Any, options: Options) -> Calibration:
    facts = find_facts(source, alpha, flag(curve, "curve"), options)
    check(facts, source.origin.hints)
    return Calibration(source.origin.loss, Fixed(facts))


def warn_of_single_items(origin: Origin) -> None:
    if origin.hints.one_item and origin.shape is not None and math.prod(origin.shape) == 1:
        warn(origin.hints.one_item)


def walk_facts(rows: Rows, alpha: Any, starts: Any, options: Options) -> Facts:
    if rows.frame.pooled:
        raise ValueError("a pooled risk is monotone, and the walk is not for it. Use calibrate(delta=).")
    problem = prepare(MemorySource(rows._replace(frame=rows.frame._replace(monotone=False))), options.clusters)
    frame = problem.source.frame
    alpha = frame.check_alpha(alpha)
    delta = between(options.delta, "delta")
    inequality = choose_inequality(options.inequality, frame, P_VALUES)
    if starts is not None:
        guarantee = Walked(alpha, delta, inequality, starts=_checked_starts(starts, frame), seed=None)
    elif frame.selective and inequality == "binomial" and options.seed is None:
        guarantee = Ranked(alpha, delta, inequality, starts=(), seed=None)
    else:
        guarantee = Walked(alpha, delta, inequality, starts=(), seed=seed_or_fresh(options.seed))
    try:
        return solve(problem, guarantee, curve=True)
    except InfeasibleError as error:
        doubt = rows.origin.hints.on(rows.counts(None))
        raise InfeasibleError(f"{error} {doubt.text}" if doubt else str(error)) from None


def _checked_starts(starts: Any, frame: Frame) -> tuple[float, ...]:
    lams = as_numbers(starts, "starts").astype(np.float64).reshape(-1)
    if not len(lams) or not ((frame.domain[0] <= lams) & (lams <= frame.domain[1])).all():
        raise ValueError(f"starts must be one or more numbers in the domain {frame.domain}, not {lams.tolist()}")
    return tuple(lams.tolist())
