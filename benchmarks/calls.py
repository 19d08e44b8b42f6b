"""Every built-in loss through every call, on one thread, with the worst first."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import pandas

import crcx
from benchmarks import workloads
from benchmarks.measure import Job, worst_first
from benchmarks.workloads import Pair
from crcx import losses
from crcx._input.threads import using
from crcx._solver.engine import BY_NAME

SIZES = {"small": 20_000, "large": 5_000_000}  # scores
TREE: dict[Any, str] = {leaf: f"branch {leaf // 5}" for leaf in range(10)} | {"branch 0": "root", "branch 1": "root"}


def grades(size: int) -> Pair:
    return workloads.grades(size // 10, 10)


def labels(size: int) -> Pair:
    return workloads.multilabel(size // 50, columns=50)


def masks(size: int) -> Pair:
    scores, truth = workloads.segmentation(size // 352**2 + 1)
    scores, truth = (own.reshape(-1, 11, 32, 11, 32).swapaxes(2, 3).reshape(-1, 32, 32) for own in (scores, truth))
    return scores, truth


def models(size: int) -> Pair:
    rng = np.random.default_rng(0)
    confidences = rng.random((size, 1))
    return confidences, rng.random((size, 2)) < np.hstack([confidences, np.full((size, 1), 0.9)])


def scenes(size: int) -> Pair:
    return workloads.scenes(size // 120)


WORKLOADS: dict[str, Callable[[int], Pair]] = {
    **dict.fromkeys(
        ["miscoverage", "hierarchical_distance", "ordinal_weighted", "ordinal_divergence", "ordinal_cost"], grades
    ),
    **dict.fromkeys(["false_negative_rate", "false_positive_rate", "false_discovery_rate", "exceeds"], labels),
    **dict.fromkeys(["best_candidate", "false_claim"], labels),
    **dict.fromkeys(["missed_objects", "false_detections", "box_miss"], scenes),
    "missed_regions": masks,
    "interval_miss": lambda size: workloads.outputs(size // 4, 4),
    "selective_risk": workloads.cases,
    "cascade": models,
}
NEED_PARAMETERS = {
    "hierarchical_distance": losses.HierarchicalDistance(TREE),
    "exceeds": losses.Exceeds("false_negative_rate", 0.2),
}


def of_a_loss(name: str, size: int) -> Iterator[Job]:
    data = scores, truth = WORKLOADS[name](size)
    options: dict[str, Any] = {"loss": NEED_PARAMETERS.get(name, name), "alpha": 0.1}
    rows = np.random.default_rng(0).permutation(len(scores))
    walks = name == "selective_risk"
    call: Any = partial(crcx.learn_then_test, delta=0.1) if walks else crcx.calibrate
    forms = {"": (call, {}), ", by group": (call, {"by": rows % 10}), ", clusters": (call, {"clusters": rows // 3})}
    forms[", per class"] = crcx.calibrate_per_class, {}
    for form, (own, extra) in forms.items():
        with suppress(ValueError):  # not every loss has every form
            cal = (fit := partial(own, *data, **options, **extra))()
            yield Job(f"{name}{form}, with the curve", fit, data)
            if not walks:
                yield Job(f"{name}{form}", partial(fit, curve=False), data)
            if "clusters" not in extra:
                yield Job(f"{name}{form}, predict", partial(cal.predict, scores, **extra), data[:1])
            yield Job(f"{name}{form}, evaluate", partial(cal.evaluate, *data, **extra), data)
    if not walks:
        batches = list(zip(np.array_split(scores, 20), np.array_split(truth, 20), strict=True))
        yield Job(f"{name}, batches", partial(crcx.calibrate_batches, batches, **options), data)
    if scores.ndim <= 2:
        frames = [pandas.DataFrame(own) if own.ndim == 2 else pandas.Series(own) for own in data]
        yield Job(f"{name}, frames", partial(call, *frames, **options, **{} if walks else {"curve": False}), data)


def others(size: int) -> Iterator[Job]:
    data = scores, truth = workloads.cases(size)
    for targets in ({"recall": 0.9}, {"recall": 0.9, "specificity": 0.9}, {"npv": 0.9, "precision": 0.9, "delta": 0.1}):
        name, call = (
            f"decision by {' and '.join(list(targets)[:2])}",
            partial[Any](crcx.calibrate_binary, *data, **targets),
        )
        yield Job(name, call, data)
        yield Job(f"{name}, evaluate", partial(call().evaluate, *data), data)
    yield Job("select", partial(crcx.select, scores[::10], truth[::10], scores, fdr=0.1), data[:1], scores.argsort)
    table = truth.reshape(-1, 100) & (scores.reshape(-1, 100) > 3)
    yield Job("choose", partial(crcx.choose, table, alpha=0.2, delta=0.1), (table,), lambda: table.mean(0))
    ids = np.random.default_rng(0).integers(size // 10, size=size)
    yield Job(
        "Samples", lambda: crcx.Samples(ids).split(scores), (ids, scores), lambda: scores[ids.argsort(kind="stable")]
    )
    data, loss = grades(size // 10), "ordinal_divergence"
    yield Job("validate, 100 splits", partial(crcx.validate, *data, loss=loss, alpha=0.02), data)
    yield Job("a monitor", partial(crcx.calibrate(*data, loss=loss, alpha=0.02).monitor().update, *data), data)


def run(only: str) -> None:
    built_in = [name for name, kind in BY_NAME.items() if kind.__module__ == losses.__name__]
    with using(1):
        for name, size in SIZES.items():
            print(f"-- {name}: about {size:,} scores")
            worst_first((job for own in built_in for job in of_a_loss(own, size)), only, rounds=2)
            worst_first(others(size), only, rounds=2)
