"""Precision guarantees: the share of answers kept and of promises broken, beside MAPIE's."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import crcx
from benchmarks.measure import show
from benchmarks.peers import controller
from benchmarks.workloads import Pair

ALPHA, DELTA = 0.15, 0.1
TRIALS = {200: 200, 500: 200, 3000: 100}


def simulated(rng: np.random.Generator) -> dict[str, Pair]:
    """Populations of confidences and outcomes. Samples are drawn from them, so their risks are the true ones."""
    size = 50_000
    flat = rng.uniform(0.5, 1, size)
    high = rng.beta(8, 0.6, size)
    middle = rng.beta(2, 2, size)
    models = {
        "calibrated": (flat, flat),
        "overconfident": (high, 0.5 + 0.45 * high**8),
        "underconfident": (middle, 1 / (1 + np.exp(4 - 10 * middle))),
        "wrong when surest": (flat, np.where(flat > 0.98, 0.7, 0.45 + 0.55 * flat)),
    }
    return {name: (scores, (rng.random(size) < right).astype(int)) for name, (scores, right) in models.items()}


def ours(scores: Any, right: Any) -> float | None:
    try:
        return crcx.learn_then_test(scores, right, loss="selective_risk", alpha=ALPHA, delta=DELTA).lambda_hat
    except crcx.InfeasibleError:
        return None


METHODS: dict[str, Callable[..., float | None]] = {
    "crcx": ours,
    **{
        method: partial(controller.threshold, target="precision", level=1 - ALPHA, delta=DELTA, method=method)
        for method in controller.METHODS
    },
}


def resample(scores: Any, right: Any, n: int, rng: np.random.Generator) -> Any:
    """For each method: the mean share kept, and the share of trials whose true risk is above alpha."""
    outcomes = []
    for _ in range(TRIALS[n]):
        rows = rng.integers(len(scores), size=n)
        found = [method(scores[rows], right[rows]) for method in METHODS.values()]
        kept = [scores >= (np.inf if lam is None else lam) for lam in found]
        outcomes.append([(mask.mean(), mask.any() and 1 - right[mask].mean() > ALPHA) for mask in kept])
    return np.mean(outcomes, 0)


def run(confidences: str | None) -> None:
    rng = np.random.default_rng(0)
    populations = simulated(rng)
    names = list(populations)
    if confidences:
        table = np.genfromtxt(confidences, delimiter=",", names=True)
        populations["file"] = table["confidence"], table["correct"].astype(int)
    print(f"\nShare kept (share of promises broken) at alpha = {ALPHA}, delta = {DELTA}")
    print(f"{'':<28}", *(f"{name:<22}" for name in METHODS))
    for n in TRIALS:
        found = {name: resample(*population, n, rng) for name, population in populations.items()}
        found["mean of simulated"] = np.mean([found[name] for name in names], 0)
        for name, outcome in found.items():
            print(f"n = {n:<5} {name:<18}", *(f"{kept:.3f} ({broken:.3f})".ljust(22) for kept, broken in outcome))
        for name in sorted(found.keys() - set(names)):
            show(f"n = {n}, {name}", found[name][0, 0] / found[name][2:, 0].max(), "x MAPIE's best")
