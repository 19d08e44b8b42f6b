"""Two thresholds, by trying every cut."""

import math
from fractions import Fraction

import slow_ranks


def above(score):
    return math.nextafter(score, math.inf)


def certified(name, level, delta, scores, truth, cuts):
    """The cuts at which a target holds."""
    if name == "precision":
        walks = slow_ranks.passed(scores, truth, 1 - level, delta)
        return {cut for cut in cuts for start, reached in walks if reached <= cut <= start}
    if name == "npv":
        walks = slow_ranks.passed(-scores, ~truth, 1 - level, delta)
        return {cut for cut in cuts for start, reached in walks if above(-start) <= cut <= above(-reached)}

    def passes(wrong):
        if delta is None:
            return Fraction(int(wrong.sum()) + 1, len(wrong) + 1) <= 1 - Fraction(str(level))
        return slow_ranks.binomial(wrong.sum(), len(wrong), 1 - level) <= delta

    return {cut for cut in cuts if passes(scores[truth] < cut if name == "recall" else scores[~truth] >= cut)}


def thresholds(scores, truth, delta=None, **levels):
    """(lower, upper), or None if nothing is certified."""
    cuts = {-math.inf, math.inf, *scores.tolist(), *map(above, scores.tolist())}
    sides = {
        name in ("recall", "npv"): certified(name, level, delta and delta / len(levels), scores, truth, cuts)
        for name, level in levels.items()
    }
    if not any(sides.values()):
        return None
    lower, upper = max(sides.get(True, ()), default=-math.inf), min(sides.get(False, ()), default=math.inf)
    if len(sides) == 1:
        return (lower, lower) if True in sides else (upper, upper)
    if lower <= upper:
        return lower, upper
    both = sides[True] & sides[False]
    return (min(both), min(both)) if both else (-math.inf, upper)
