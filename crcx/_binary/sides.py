"""Each side is one calibration of a built-in loss. Then the two are put together."""

import math
from typing import Any, NamedTuple

from crcx._binary.cuts import Side
from crcx._binary.targets import Target
from crcx._core.arrays import Array
from crcx._core.budget import least_n
from crcx._core.errors import InfeasibleError, between
from crcx._core.scorer import scorer_of
from crcx._guarantees.options import Options
from crcx._guarantees.ranks import Ranked
from crcx._problem import prepare
from crcx._road import find_facts
from crcx._sources.memory import MemorySource
from crcx.losses import FalseNegativeRate, FalsePositiveRate, SelectiveRisk


class Certified(NamedTuple):
    """A cut c calls the scores below it negative, or the others positive."""

    side: Side
    stretches: list[tuple[float, float]]  # each the least and the greatest of a run of cuts that keep the promise


def _above(score: float) -> float:
    """The least cut that has the score below it."""
    return math.nextafter(score, math.inf)


def _monotone(
    target: Target, level: float, delta: float | None, scores: Array, truth: Array, clusters: Any
) -> Certified:
    is_lower = target.side == "lower"
    rows = scorer_of(FalseNegativeRate() if is_lower else FalsePositiveRate()).read(scores, truth)
    source = MemorySource(rows._replace(frame=rows.frame._replace(binary=True)))  # one item a sample
    facts = find_facts(source, 1 - level, False, Options(delta=delta, clusters=clusters))
    side = Side(target.name, level, delta, facts.summary.n)
    lam = float(facts.lambda_hat)
    if facts.feasible:
        return Certified(side, [(-math.inf, lam) if is_lower else (_above(lam), math.inf)])
    needed = least_n(lambda n: facts.guarantee.budget(facts.frame, float(n)) >= 0)
    cases = ("positive" if is_lower else "negative") + (" cases" if clusters is None else " clusters")
    remedy = f"It takes at least {needed:,}" if needed else "No number would do"
    return Certified(side._replace(idle=f"{side.n:,} {cases} are too few. {remedy}."), [])


def _walked(target: Target, level: float, delta: float | None, scores: Array, truth: Array) -> Certified:
    is_lower = target.side == "lower"
    side = Side(target.name, level, delta, len(scores))
    rows = scorer_of(SelectiveRisk(lower_is_better=is_lower)).read(scores, ~truth if is_lower else truth)
    ranked = Ranked(rows.frame.check_alpha(1 - level), between(delta, "delta"), "binomial", starts=(), seed=None)
    try:
        guarantee = ranked.solve(prepare(MemorySource(rows)), curve=True).guarantee
    except InfeasibleError as error:
        return Certified(side._replace(idle=f"Its risk is 1 - {target.name}. {error}"), [])
    assert isinstance(guarantee, Ranked)
    if is_lower:
        return Certified(side, [(_above(start), _above(reached)) for start, reached in guarantee.passed])
    return Certified(side, [(reached, start) for start, reached in guarantee.passed])


def certify(target: Target, level: float, delta: float | None, scores: Array, truth: Array, clusters: Any) -> Certified:
    if target.monotone:
        return _monotone(target, level, delta, scores, truth, clusters)
    return _walked(target, level, delta, scores, truth)


def join(below: Certified | None, above: Certified | None) -> tuple[float, float, tuple[Side, ...]]:
    """The lower and the upper threshold, and the sides as they then stand."""
    sides = tuple(found.side for found in (below, above) if found)
    lower = max((high for _, high in below.stretches), default=-math.inf) if below else -math.inf
    upper = min((low for low, _ in above.stretches), default=math.inf) if above else math.inf
    if below is None or above is None:
        cut = upper if below is None else lower
        return cut, cut, sides
    if lower <= upper:
        return lower, upper, sides
    shared = [
        max(low, other_low)
        for low, high in below.stretches
        for other_low, other_high in above.stretches
        if max(low, other_low) <= min(high, other_high)
    ]
    if shared:
        return min(shared), min(shared), sides
    idle = f"Its threshold lies above that for {above.side.name}, and no one cut is certified for both."
    return -math.inf, upper, (below.side._replace(idle=idle), above.side)
