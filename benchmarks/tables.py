"""A long table of ten million shuffled rows in a million samples, from its columns to the threshold."""

from functools import partial
from typing import Any

import numpy as np

import crcx
from benchmarks import workloads
from benchmarks.measure import beside_numpy, ms, show

ROWS, SAMPLES = 10_000_000, 1_000_000


def calibrate(ids: Any, scores: Any, truth: Any) -> crcx.Calibration:
    samples = crcx.Samples(ids)
    return crcx.calibrate(samples.split(scores), samples.split(truth), loss="false_negative_rate", alpha=0.1)


def run() -> None:
    rng = np.random.default_rng(0)
    codes = rng.integers(0, SAMPLES, ROWS)
    truth = rng.random(ROWS) < 0.3
    scores = workloads.noisy_scores(truth, rng)
    forms = {"counted": codes, "hashed": rng.integers(2**63, size=SAMPLES)[codes], "text": codes.astype("U7")}
    for name, ids in forms.items():
        calls = partial(np.argsort, ids, kind="stable"), partial(calibrate, ids, scores, truth)
        numpy, ours = beside_numpy(*calls, rounds=1 if name == "text" else 3)
        show(f"{name} ids", ours / numpy, "x stable argsort", most=2, note=ms(ours))
