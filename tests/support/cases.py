"""Each built-in loss with its twin and awkward data, and a loss of a user's."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import twins

import crcx
from crcx import losses

TREE = {0: "a", 1: "a", 2: "b", 3: "c", 4: "root", "a": "b", "b": "root", "c": "d", "d": "root"}


def probabilities(rng, n, classes=5):
    """Half are in 64ths, so that they tie, hold zeros, and add up exactly in any order."""
    p = rng.dirichlet(np.full(classes, 0.7), n)
    p[::2] = [rng.multinomial(64, row) / 64 for row in p[::2]]
    return p, np.array([rng.choice(classes, p=row) for row in p])


def sixty_fourths(rng, n):
    p, y = probabilities(rng, 2 * n)
    return p[::2], y[::2]


def items(rng, n, width=7):
    truth = rng.random((n, width)) < 0.3
    scores = rng.normal(2 * truth, 1)
    scores[::2] = scores[::2].round()
    scores[(rng.random(truth.shape) < 0.05) & ~truth] = -np.inf
    scores[(rng.random(truth.shape) < 0.05) & truth] = np.inf
    return scores, truth


def candidates(rng, n):
    scores, truth = items(rng, n)
    quality = np.where(truth, 1, rng.integers(0, 4, truth.shape) / 4)
    scores[:, 0], quality[:, 0] = rng.normal(size=n), 1
    return scores, quality


def item_probabilities(rng, n):
    scores, truth = items(rng, n, 70)
    p = 1 / (1 + np.exp(-scores))
    p[::3] = (rng.integers(0, 2**12, p[::3].shape) + 0.5) / 2**24  # halfway between two multiples
    p[::5][scores[::5] == -np.inf] = -np.inf
    return p, truth


def masks(*shape):
    def make(rng, n):
        scores, truth = items(rng, n, math.prod(shape))
        return scores.reshape(n, *shape), (truth & (rng.random((n, 1)) < 0.9)).reshape(n, *shape)

    return make


def normal_items(rng, n):
    scores, truth = items(rng, n, 3)
    return -scores, ~truth


def models(rng, n):
    confidences = rng.random((n, 3))
    confidences[::2] = confidences[::2].round(1)
    return confidences[:, :2], rng.random((n, 3)) < confidences**0.5


def bands(loss):
    def make(rng, n):
        point = rng.normal(size=(n, 3)) * 1000
        targets = point + rng.normal(size=(n, 3)) * rng.choice([0, 1e-3, 1], (n, 3))
        columns = [point - 0.5, point + 0.25] if loss.quantiles else [point]
        scale = rng.uniform(0.1, 3, (n, 3))
        if loss.scaled:
            columns.append(scale)
        return np.stack(columns, -1) if len(columns) > 1 else point, targets

    return make


class Case(NamedTuple):
    loss: crcx.Loss
    twin: Callable
    data: Callable

    def make(self, n=150, seed=0):
        return self.data(np.random.default_rng(seed), n)


WEIGHTS = [1, 2, 0, 3, 4]
INTERVALS = {
    f"interval{'-quantiles' * q}{'-scaled' * s}": losses.IntervalMiss(quantiles=q, scaled=s)
    for q in (False, True)
    for s in (False, True)
}
ONE_SIDED = {
    "upper": losses.IntervalMiss(side="upper"),
    "lower": losses.IntervalMiss(quantiles=True, scaled=True, side="lower"),
}
COSTS = np.divide([[0, 0, 1, 5, 5], [2, 0, 1, 1, 8], [7, 6, 0, 2, 3], [7, 4, 4, 0, 0], [8, 3, 2, 1, 0]], 8)
CASES = {
    "hull": Case(losses.OrdinalWeighted(WEIGHTS), twins.ordinal, probabilities),
    "weighted-greedy": Case(losses.OrdinalWeighted(WEIGHTS, rule="greedy"), twins.ordinal, probabilities),
    "quantile": Case(losses.OrdinalDivergence(), twins.ordinal, probabilities),
    # These two twins add in another order than the kernels, so they get sums that are exact.
    "divergence-greedy": Case(losses.OrdinalDivergence(rule="greedy"), twins.ordinal, sixty_fourths),
    "hierarchy": Case(losses.HierarchicalDistance(TREE), twins.hierarchy, sixty_fourths),
    "cutoff": Case(losses.Miscoverage(), twins.miscoverage, probabilities),
    "nonempty": Case(losses.Miscoverage(WEIGHTS, rule="nonempty"), twins.miscoverage, probabilities),
    "aps": Case(losses.Miscoverage(rule="aps"), twins.miscoverage, probabilities),
    "misses": Case(losses.FalseNegativeRate(), twins.misses, items),
    "misses-wide": Case(losses.FalseNegativeRate(empty="zero"), twins.misses, lambda rng, n: items(rng, n, 131)),
    "best": Case(losses.BestCandidate(), twins.best_candidate, candidates),
    "claims": Case(losses.FalseClaim(), twins.false_claim, items),
    **{name: Case(loss, twins.interval, bands(loss)) for name, loss in INTERVALS.items()},
    "alarms": Case(losses.FalsePositiveRate(), twins.alarms, normal_items),
    "cascade": Case(losses.Cascade(), twins.cascade, models),
    "adaptive": Case(losses.FalseNegativeRate(rule="adaptive"), twins.misses, item_probabilities),
    "top-k": Case(losses.FalseNegativeRate(rule="top_k"), twins.misses, lambda rng, n: items(rng, n, 80)),
    "cost": Case(losses.OrdinalCost(under=0.25, over=0.05), twins.ordinal_cost, probabilities),
    "cost-table": Case(losses.OrdinalCost(COSTS), twins.ordinal_cost, probabilities),
    "tolerant-claims": Case(losses.FalseClaim(tolerance=0.25), twins.false_claim, items),
    **{f"interval-{side}": Case(loss, twins.interval, bands(loss)) for side, loss in ONE_SIDED.items()},
    "exceeds": Case(losses.Exceeds("false_negative_rate", 0.25), twins.exceeding(twins.misses), items),
    "exceeds-grades": Case(losses.Exceeds(losses.OrdinalCost(), 1), twins.exceeding(twins.ordinal_cost), probabilities),
    "regions": Case(losses.MissedRegions(), twins.missed_regions, masks(4, 6)),
    "regions-3d": Case(losses.MissedRegions(overlap=0.4), twins.missed_regions, masks(2, 3, 6)),
}


@dataclass(frozen=True)
class Overrun(crcx.Loss):
    """A user's loss, in minutes from 0 to 10."""

    cost: float = 10.0

    def steps(self, scores, labels):
        gaps = np.subtract(labels, scores).reshape(-1, 1)
        return crcx.StepLosses(gaps, np.tile([self.cost, 0], (len(gaps), 1)), bounds=(0, 10))

    def predict(self, scores, lam):
        return np.add(scores, lam)


def facts(cal):
    """What must have the same bits on every path."""
    return cal.lambda_hat.tobytes(), cal.empirical_risk, cal.feasible, cal.saturated, cal._fit.summary


def curve_facts(curve):
    return [array.tobytes() for array in (curve.breakpoints, curve.risk, curve.jumps, curve.ties)]


def per_group(scores, labels, by, **options):
    return crcx.calibrate(scores, labels, by=by, **options)


# Those that take a third argument, such as groups or ratios, take it by position.
CALLS = {
    "": crcx.calibrate,
    "_per_class": crcx.calibrate_per_class,
    "_per_group": per_group,
    "_shifted": crcx.calibrate_shifted,
}
