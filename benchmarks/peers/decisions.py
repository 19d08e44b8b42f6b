"""Yes-or-no decisions: the share sent to review beside MAPIE's."""

from typing import Any, Literal

import numpy as np

import crcx
from benchmarks.peers import controller
from benchmarks.workloads import Pair
from crcx._demo import diamonds

RECALL, PRECISION, DELTA = 0.98, 0.9, 0.1
TRIALS = 100


def ours(scores: Any, truth: Any) -> tuple[float, float]:
    try:
        result = crcx.calibrate_binary(scores, truth, recall=RECALL, precision=PRECISION, delta=DELTA)
    except crcx.InfeasibleError:
        return -np.inf, np.inf
    return result.lower, result.upper


def all_of_mapie(scores: Any, truth: Any) -> list[tuple[float, float]]:
    """A controller for each side at half of delta, for every pair of methods."""
    lowers, uppers = (
        [controller.threshold(scores, truth, target, level, DELTA / 2, method) for method in controller.METHODS]
        for target, level in (("recall", RECALL), ("precision", PRECISION))
    )
    pairs = [(-np.inf if low is None else low, np.inf if high is None else high) for low in lowers for high in uppers]
    return [(min(pair), pair[1]) for pair in pairs]


def outcome(population: Pair, lower: float, upper: float) -> tuple[float, bool]:
    """The share reviewed, and whether a promise is broken."""
    scores, truth = population
    flagged = scores >= upper
    broken = np.mean(scores[truth] >= lower) < RECALL or (flagged.any() and truth[flagged].mean() < PRECISION)
    return float(np.mean((scores >= lower) & ~flagged)), bool(broken)


def rare_positives(rng: np.random.Generator) -> None:
    truth = rng.random(200_000) < 0.035
    scores = 1 / (1 + np.exp(3.3 - 4.5 * (rng.normal(4.5 * truth) - 2.25)))  # calibrated probabilities

    def upper(sample: Pair, method: str) -> float:
        if method in controller.METHODS:
            return controller.threshold(*sample, "precision", PRECISION, DELTA, method) or np.inf
        try:
            starts: Literal["ladder"] | None = "ladder" if method == "ladder" else None
            return crcx.calibrate_binary(*sample, precision=PRECISION, delta=DELTA, starts=starts).upper
        except crcx.InfeasibleError:
            return np.inf

    print(f"\nWith 3.5% positives: the share of them flagged (share of promises broken) at precision {PRECISION}")
    for n in (2000, 5000):
        samples = [(scores[rows], truth[rows]) for rows in rng.integers(len(scores), size=(TRIALS, n))]
        for method in ("ranks", "ladder", *controller.METHODS):
            flags = [truth[scores >= upper(sample, method)] for sample in samples]
            broken = np.mean([len(own) > 0 and own.mean() < PRECISION for own in flags])
            print(f"n = {n}, {method}: {np.mean([own.sum() for own in flags]) / truth.sum():.3f} ({broken:.2f})")


def run(cases: str | None) -> None:
    rng = np.random.default_rng(0)
    probabilities, cuts = diamonds()
    populations = {"diamonds, Premium or Ideal": (probabilities[:, 3:].sum(1), np.isin(cuts, ["Premium", "Ideal"]))}
    if cases:
        table = np.genfromtxt(cases, delimiter=",", names=True)
        populations["file"] = table["score"], table["label"] == 1
    print(f"\nShare reviewed (share of promises broken) at recall {RECALL}, precision {PRECISION}, delta {DELTA}")
    methods = [f"{lower} and {upper}" for lower in controller.METHODS for upper in controller.METHODS]
    for name, (scores, truth) in populations.items():
        for n in (500, 3000):
            samples = [(scores[rows], truth[rows]) for rows in rng.integers(len(scores), size=(TRIALS, n))]
            found = [[ours(*sample), *all_of_mapie(*sample)] for sample in samples]
            own, *theirs = np.mean([[outcome((scores, truth), *pair) for pair in pairs] for pairs in found], 0).tolist()
            best = min(theirs)
            print(
                f"{name}, n = {n}: crcx {own[0]:.3f} ({own[1]:.2f}); MAPIE's default {theirs[0][0]:.3f} "
                f"({theirs[0][1]:.2f}); its best {best[0]:.3f} ({best[1]:.2f}), with {methods[theirs.index(best)]}"
            )
    rare_positives(np.random.default_rng(0))
