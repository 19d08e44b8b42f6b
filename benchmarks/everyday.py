"""The calls round a calibration, each against the plain call that it builds on."""

import timeit
from functools import partial
from typing import Any

import numpy as np

import crcx
from benchmarks import workloads
from benchmarks.core import misses_call, ordinal_call, with_curve
from benchmarks.measure import Call, ms, show, side_by_side

GROUPS = 1000


def compare(name: str, call: Call, plain: Call, unit: str, most: float | None) -> None:
    time, usual = side_by_side(call, plain, budget=0.3)
    show(name, time / usual, unit, most=most, note=ms(time))


def one_row() -> None:
    scores, truth = workloads.multilabel(5000)
    cal = misses_call(scores, truth)()
    row = scores[0]
    lam = cal.lambda_hat
    calls = (lambda: cal.predict(row)), (lambda: row >= lam)
    ours, numpy = side_by_side(*(partial(timeit.timeit, call, number=1000) for call in calls))
    show("predict on one row", ours / numpy, "x row >= lambda", most=3, note=f"{ours * 1e3:.2f} us")


def on_a_million_rows(name: str, call: "partial[crcx.Calibration]") -> None:
    scores, labels = call.args
    rng = np.random.default_rng(1)
    pooled = partial(call, curve=False)
    by = rng.integers(0, GROUPS, len(scores))
    # Groups by difficulty, whose thresholds lie all over the curve.
    difficulty = np.argsort(np.argsort(call().evaluate(scores, labels).sizes + rng.random(len(scores))))
    options: dict[str, Any] = call.keywords
    for kind, groups, most in (("random", by, 3), ("unlike", difficulty * GROUPS // len(scores), None)):
        per_group = partial(crcx.calibrate, scores, labels, by=groups, curve=False, **options)
        compare(f"{name}, {GROUPS:,} {kind} groups", per_group, pooled, "x pooled", most)
    for curve in (True, False):
        betting = partial(call, curve=curve, delta=0.1, inequality="betting")
        compare(f"{name}, betting, curve={curve}", betting, partial(call, curve=curve), "x expected", 20)
    ratios = rng.uniform(0.5, 2, len(scores))
    shifted = crcx.calibrate_shifted(scores, labels, ratios, **options)
    plain = partial(call().predict, scores)
    compare(f"{name}, predict by ratio", partial(shifted.predict, scores, ratios), plain, "x plain predict", 8)


def run() -> None:
    call = ordinal_call(100_000)
    validate = partial(crcx.validate, *call.args, seed=0, **call.keywords)
    compare("validate, 100 splits", validate, partial(with_curve, call), "x calibrate", 50)
    one_row()
    on_a_million_rows("ordinal", ordinal_call())
    on_a_million_rows("multilabel", misses_call(*workloads.multilabel()))
