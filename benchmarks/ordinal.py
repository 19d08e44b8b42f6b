"""The losses on class scores, on one thread, in reads of their input. Without the curve, unless it is named."""

from functools import partial

import numpy as np

import crcx
from benchmarks import workloads
from benchmarks.core import with_curve
from benchmarks.measure import in_reads, reading
from crcx.losses import Miscoverage, OrdinalDivergence, OrdinalWeighted


def compare(classes: int, rows: int) -> None:
    p, y = workloads.ordinal(rows, classes)
    read = reading(p, y)
    weights = np.arange(1, classes + 1)
    main = (("hull", OrdinalWeighted(weights), 0.05, 3, 5), ("quantile", OrdinalDivergence(), 0.01, 4, 7))
    for rule, loss, alpha, most, most_with_curve in main:
        call = partial(crcx.calibrate, p, y, loss=loss, alpha=alpha, workers=1)
        name = f"K = {classes}, {rule}"
        in_reads(name, partial(call, curve=False), read, most)
        if classes == 10:
            in_reads(f"{name}, curve", partial(with_curve, call), read, most_with_curve)
            in_reads(f"{name}, predict", partial(call().predict, p, workers=1), read, 4)
            in_reads(f"{name}, evaluate", partial(call().evaluate, p, y, workers=1), read, 5)
    for name, scores, other, alpha in (
        ("weighted, greedy", p, OrdinalWeighted(weights, rule="greedy"), 0.05),
        ("divergence, greedy", p, OrdinalDivergence(rule="greedy"), 0.01),
        ("hull on logits", np.log(p), OrdinalWeighted(weights, logits=True), 0.05),
        ("hull on float32", p.astype(np.float32), OrdinalWeighted(weights), 0.05),
        ("miscoverage", p, Miscoverage(), 0.1),
    ):
        call = partial(crcx.calibrate, scores, y, loss=other, alpha=alpha, workers=1, curve=False)
        in_reads(f"K = {classes}, {name}", call, reading(scores, y))


def run() -> None:
    compare(5, 1_000_000)
    compare(10, 1_000_000)
    compare(100, 300_000)
