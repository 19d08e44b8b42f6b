"""Each promise holds on awkward populations, and fails once its correction is taken out.

A population is a grid of scores, each with its chance of being positive, so that true rates are exact.
"""

import numpy as np
import pytest
from simulation import at_most, trials

import crcx
from crcx._guarantees import expected as expected_risk
from crcx._guarantees import high_probability, learn_then_test

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::crcx.CalibrationWarning")]
FINE, COARSE = np.linspace(0, 1, 2001), np.linspace(0, 1, 8)
POPULATIONS = {
    "heavy ties": (COARSE, np.array([0.05, 0.2, 0.3, 0.27, 0.7, 0.73, 0.8, 0.95])),
    "flat at the level": (FINE, np.where(FINE > 0.5, 0.795, 0.205)),
    "errors at the top": (FINE, np.where(FINE > 0.96, 0.4, FINE**0.8)),
    "rare positives": (FINE, np.where(FINE > 0.95, 0.79, 0.002)),
}
PAIRS = [(lower, upper) for lower in ("recall", "npv") for upper in ("specificity", "precision")]
LEVEL, DELTA = 0.8, 0.1


def true_rates(calls, chance):
    """A share of no cases breaks no promise."""

    def share(weights, among, good):
        return weights[among & good].sum() / weights[among].sum() if among.any() else 1

    everyone = np.ones(len(calls), bool)
    return {
        "recall": share(chance, everyone, calls != 0),
        "specificity": share(1 - chance, everyone, calls != 1),
        "precision": chance[calls == 1].mean() if (calls == 1).any() else 1,
        "npv": 1 - chance[calls == 0].mean() if (calls == 0).any() else 1,
    }


def simulate(population, decide, names, n=1000, count=150):
    """The true rates that are named, for each trial."""
    grid, chance = POPULATIONS[population]

    def trial(rng):
        drawn = rng.integers(len(grid), size=n)
        try:
            calls = decide(grid[drawn], rng.random(n) < chance[drawn]).predict(grid)
        except crcx.InfeasibleError:
            calls = np.full(len(grid), -1)
        return [true_rates(calls, chance)[name] for name in names]

    return trials(count, trial)


def broken(population, names):
    asked = dict.fromkeys(names, LEVEL)
    rates = simulate(population, lambda *data: crcx.calibrate_binary(*data, **asked, delta=DELTA), names)
    return (rates < LEVEL).any(1)


def without_inequalities(monkeypatch):
    """Whatever is seen to be good enough passes."""
    monkeypatch.setattr(high_probability.Probable, "budget", lambda self, spec, n, mass: self.alpha * mass)
    monkeypatch.setattr(
        learn_then_test, "binomial", lambda total, n, alpha: np.where((total <= alpha * n) & (n > 9), 0.0, 1.0)
    )


@pytest.mark.parametrize("population", POPULATIONS)
@pytest.mark.parametrize("names", PAIRS, ids="-".join)
def test_both_targets_hold_together(monkeypatch, population, names):
    assert at_most(broken(population, names), DELTA)
    without_inequalities(monkeypatch)
    assert not at_most(broken(population, names), DELTA)


@pytest.mark.parametrize("population", POPULATIONS)
def test_ranks_hold_delta(monkeypatch, population):
    def walk(scores, right):
        return crcx.learn_then_test(scores, right, loss="selective_risk", alpha=1 - LEVEL, delta=DELTA)

    assert at_most(simulate(population, walk, ["precision"]) < LEVEL, DELTA)
    without_inequalities(monkeypatch)
    assert not at_most(simulate(population, walk, ["precision"]) < LEVEL, DELTA)


@pytest.mark.parametrize("population", POPULATIONS)
def test_recall_and_specificity_hold_on_average(monkeypatch, population):
    def decide(scores, truth):
        return crcx.calibrate_binary(scores, truth, recall=LEVEL, specificity=LEVEL)

    def shortfalls():
        return LEVEL - simulate(population, decide, ["recall", "specificity"], n=150, count=300).T

    assert all(at_most(own, 0) for own in shortfalls())
    budget = expected_risk.mean_budget
    monkeypatch.setattr(
        expected_risk, "mean_budget", lambda *given: budget(*given) + 1 + 0.15 * given[-1]
    )  # too generous
    assert not all(at_most(own, 0) for own in shortfalls())
