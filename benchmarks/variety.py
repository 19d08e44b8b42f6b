"""Recall on other types, and its other verbs. Each is shown in reads of its input, without the curve."""

from functools import partial
from typing import Any

import numpy as np

from benchmarks import workloads
from benchmarks.core import misses_call
from benchmarks.measure import Call, in_reads, reading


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
    cal = misses_call(scores, truth)(curve=False)
    in_reads(f"{name}, predict", partial(cal.predict, scores), read)
    in_reads(f"{name}, evaluate", partial(cal.evaluate, scores, truth), read)


def run() -> None:
    items("segmentation", *workloads.segmentation())
    items("multilabel", *workloads.multilabel())
