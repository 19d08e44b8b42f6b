"""The other losses and guarantees at a million rows, without the curve."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import crcx
from benchmarks import workloads
from benchmarks.measure import beside_numpy, ms, reading, show, side_by_side
from benchmarks.workloads import Pair, first_over
from crcx.losses import BestCandidate, FalseClaim, HierarchicalDistance, IntervalMiss, Miscoverage

N = 1_000_000


def cutoff_drops(p: Any, y: Any) -> Pair:
    return -p[np.arange(N), y], np.ones(N)


def nonempty_drops(p: Any, y: Any) -> Pair:
    return -p[np.arange(N), y], (p.argmax(1) != y).astype(float)


def aps_drops(p: Any, y: Any) -> Pair:
    order = np.argsort(-p, 1)
    ranked = np.take_along_axis(p, order, 1)
    rank = (order == y[:, None]).argmax(1)
    return np.where(rank > 0, ranked.cumsum(1)[np.arange(N), rank - 1], 0), np.ones(N)


def hierarchy_drops(p: Any, y: Any) -> Pair:
    """For a root over groups of five leaves."""
    top = p.argmax(1)
    rows = np.arange(N)
    group = p.reshape(N, -1, 5).sum(2)[rows, top // 5]
    return np.concatenate([p[rows, top], group]), np.concatenate([top != y, top // 5 != y // 5]) / 2


def candidate_drops(scores: Any, quality: Any) -> Pair:
    order = np.argsort(-scores, 1)
    gains = np.diff(np.maximum.accumulate(np.take_along_axis(quality, order, 1), 1), prepend=0)
    return -np.take_along_axis(scores, order, 1)[gains > 0], gains[gains > 0]


def claim_drops(scores: Any, truth: Any) -> Pair:
    return np.where(truth, -np.inf, scores).max(1), np.ones(N)


def interval_drops(points: Any, targets: Any) -> Pair:
    return np.abs(targets - points).ravel(), np.full(points.size, 1 / points.shape[1])


def numpy_threshold(drops: Callable[..., Pair], scores: Any, labels: Any, allowed: float) -> float:
    points, sizes = drops(scores, labels)
    return first_over(-points, sizes, allowed)


def compare(name: str, loss: crcx.Loss, drops: Callable[..., Pair], scores: Any, labels: Any, alpha: float) -> None:
    """The target is either 3 times NumPy, or 2 reads."""
    call = partial(crcx.calibrate, scores, labels, loss=loss, alpha=alpha, curve=False)
    floor = (1 - labels.max(1)).sum() if isinstance(loss, BestCandidate) else 0
    numpy = partial(numpy_threshold, drops, scores, labels, alpha * (N + 1) - 1 - floor)
    baseline, time, once = beside_numpy(
        numpy, call, reading(scores, labels), rounds=1 if scores.size > 10**7 else 4, budget=0.4
    )
    # NumPy's masses and residuals are rounded in another order, so the last bits may differ.
    np.testing.assert_allclose(abs(numpy()), abs(call().lambda_hat), rtol=1e-9)
    reads = time / once
    name = f"{scores.shape[1]} columns, {name}"
    if reads <= 2 and baseline / time < 3:
        show(name, reads, "reads", most=2, note=f"{baseline / time:.2f} x NumPy; {ms(time)}")
    else:
        show(name, baseline / time, "x NumPy", least=3, note=f"{reads:.2f} reads; {ms(time)}")


def guarantees(name: str, loss: str, scores: Any, labels: Any) -> None:
    options: dict[str, Any] = {"loss": loss, "alpha": 0.1, "curve": False}
    call = partial(crcx.calibrate, scores, labels, **options)
    deltas = iter(np.linspace(0.05, 0.1, 10_000))
    time, plain = side_by_side(lambda: call(delta=next(deltas)), call)  # a new delta each time defeats a cache
    show(f"{scores.shape[1]} columns, {name}, delta", time / plain, "x plain", most=1.5, note=ms(time))


def run() -> None:
    rng = np.random.default_rng(0)
    for columns in (10, 100):
        p, y = workloads.ordinal(N, columns)
        for rule, drops in (("cutoff", cutoff_drops), ("nonempty", nonempty_drops), ("aps", aps_drops)):
            compare(f"Miscoverage {rule}", Miscoverage(rule=rule), drops, p, y, 0.1)
        parents: dict[Any, str] = {leaf: f"group {leaf // 5}" for leaf in range(columns)}
        tree = HierarchicalDistance(parents | dict.fromkeys(parents.values(), "root"))
        compare("HierarchicalDistance", tree, hierarchy_drops, p, y, 0.1)
        guarantees("Miscoverage", "miscoverage", p, y)
        scores, other = rng.random((2, N, columns))
        compare("BestCandidate", BestCandidate(), candidate_drops, scores, other, 0.2)
        compare("FalseClaim", FalseClaim(), claim_drops, scores, other < 0.8, 0.1)
        compare("IntervalMiss", IntervalMiss(), interval_drops, scores, other, 0.123456789)
        guarantees("FalseNegativeRate", "false_negative_rate", *workloads.multilabel(N, columns=columns))
