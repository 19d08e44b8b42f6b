"""Other rules, types and verbs. Each is shown in reads of its input, without the curve."""

from functools import partial
from typing import Any

import numpy as np

import crcx
from benchmarks import workloads
from benchmarks.core import misses_call
from benchmarks.measure import Call, ms, reading, show, side_by_side
from crcx.losses import OrdinalDivergence, OrdinalWeighted


def in_reads(name: str, call: Call, read: Call) -> None:
    time, once = side_by_side(call, read, rounds=3)
    show(name, time / once, "reads", note=ms(time))


def verbs(name: str, cal: crcx.Calibration, scores: Any, labels: Any, read: Call) -> None:
    in_reads(f"{name}, predict", partial(cal.predict, scores), read)
    in_reads(f"{name}, evaluate", partial(cal.evaluate, scores, labels), read)


def ordinal() -> None:
    for classes in (5, 10, 100):
        p, y = workloads.ordinal(classes=classes)
        read = reading(p, y)
        weights = np.arange(1, classes + 1)
        call = partial(crcx.calibrate, alpha=0.02 / classes**0.5, curve=False)
        for loss in (
            OrdinalWeighted(weights),
            OrdinalWeighted(weights, rule="greedy"),
            OrdinalDivergence(),
            OrdinalDivergence(rule="greedy"),
        ):
            in_reads(f"K = {classes}, {type(loss).__name__} {loss.rule}", partial(call, p, y, loss=loss), read)
        logits = np.log(p)
        in_reads(f"K = {classes}, logits", partial(call, logits, y, loss=OrdinalWeighted(weights, logits=True)), read)
        verbs(f"K = {classes}", call(p, y, loss=OrdinalWeighted(weights)), p, y, read)


def items(name: str, scores: Any, truth: Any) -> None:
    """The reads are those of float32 scores and boolean masks, since NumPy's max() is slow on float16."""
    read = reading(scores, truth)
    forms: dict[str, Call] = {
        "float16 scores": lambda: (scores.astype(np.float16), truth),
        "uint8 scores": lambda: ((scores * 255).astype(np.uint8), truth),
        "float64 scores": lambda: (scores.astype(np.float64), truth),
        "masks of 0 and 255": lambda: (scores, truth * np.uint8(255)),
        "float32 masks": lambda: (scores, truth.astype(np.float32)),
        "int64 masks": lambda: (scores, truth.astype(np.int64)),
        "lists of arrays": lambda: (list(scores), list(truth)),
    }
    for form, make in forms.items():
        in_reads(f"{name}, {form}", partial(misses_call(*make()), curve=False), read)
    verbs(name, misses_call(scores, truth)(curve=False), scores, truth, read)


def run() -> None:
    ordinal()
    items("segmentation", *workloads.segmentation())
    items("multilabel", *workloads.multilabel())
