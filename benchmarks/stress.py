"""Unfriendly input, memory, growth with size, and Ctrl-C."""

import signal
import threading
import time
from collections.abc import Callable, Iterator
from functools import partial
from operator import truediv
from typing import Any

import numpy as np

import crcx
from benchmarks import workloads
from benchmarks.core import misses_call, ordinal_call, with_arrays, with_curve
from benchmarks.measure import Call, peak_bytes, seconds, show, side_by_side

PATHS = {"curve": True, "no curve": False}


def reordered(scores: Any) -> Iterator[tuple[str, Any]]:
    ascending = np.sort(scores, axis=None)
    yield "sorted", ascending.reshape(scores.shape)
    yield "reversed", ascending[::-1].reshape(scores.shape).copy()
    yield "all tied", np.full_like(scores, 0.5)
    yield "256 values", np.round(scores * 255) / 255
    powers = np.random.default_rng(0).lognormal(0, 0.3, len(scores)).astype(scores.dtype)
    yield "unlike rows", (scores.T**powers).T  # as real images are: some easy, some hard


def compare(name: str, friendly: Callable[..., Any], others: Iterator[tuple[str, Any]], size: int | None) -> None:
    """With the input's `size` in bytes, also the memory without the curve."""
    worst = peak_bytes(partial(friendly, curve=False))
    for form, call in others:
        for path, curve in PATHS.items():
            ours, usual = side_by_side(partial(call, curve=curve), partial(friendly, curve=curve), rounds=3)
            show(f"{name} {form}, {path}", ours / usual, "x friendly", most=3)
        worst = max(worst, peak_bytes(partial(call, curve=False)))
    if size:
        show(f"{name} memory, no curve, worst form", 100 * worst / size, "% of input", most=15)


def curve_memory(name: str, call: Callable[..., Any], breakpoints: int, most: int = 44) -> None:
    show(f"{name} memory, curve", peak_bytes(partial(with_curve, call)) / breakpoints, "B a breakpoint", most=most)
    show(f"{name} memory, curve and arrays", peak_bytes(partial(with_arrays, call)) / breakpoints, "B a breakpoint")


def misses(name: str, scores: Any, truth: Any) -> None:
    curve_memory(name, misses_call(scores, truth), int(truth.sum()), most=20)
    others = ((form, misses_call(changed, truth)) for form, changed in reordered(scores))
    compare(name, misses_call(scores, truth), others, scores.nbytes + truth.nbytes)


def huge_row(scores: Any, truth: Any) -> None:
    """Against 1,000 even rows of the same items."""
    flat_scores = scores.ravel()
    flat_truth = truth.ravel()
    tiny = [np.split(part[:80_000], 1000) for part in (flat_scores, flat_truth)]
    lopsided = misses_call(
        [*tiny[0][:500], flat_scores[80_000:], *tiny[0][500:]], [*tiny[1][:500], flat_truth[80_000:], *tiny[1][500:]]
    )
    even = misses_call(list(scores.reshape(1000, -1)), list(truth.reshape(1000, -1)))
    compare("ragged", even, iter([("one huge row", lopsided)]), scores.nbytes + truth.nbytes)


def ordinal() -> None:
    call = ordinal_call()
    p, y = call.args
    curve_memory("ordinal", call, int(call().curve.ties.sum()))
    order = np.argsort(p[np.arange(len(y)), y])
    rows = {"sorted": order, "reversed": order[::-1], "all tied": order[:1].repeat(len(y)), "256 values": order % 256}
    others = ((form, partial(crcx.calibrate, p[picked], y[picked], **call.keywords)) for form, picked in rows.items())
    compare("ordinal", call, others, p.nbytes + y.nbytes)


def merge_call(points: Any, values: Any) -> Callable[..., Any]:
    return partial(crcx.StepLosses(points, values).calibrate, alpha=0.1)


def merge() -> None:
    points, values = workloads.step_functions()
    curve_memory("merge", merge_call(points, values), points.size)
    others = ((form, merge_call(np.sort(changed), values)) for form, changed in reordered(points))
    compare("merge", merge_call(points, values), others, None)


def in_256_values(scores: Any, truth: Any) -> tuple[Any, Any]:
    return (scores * 255).astype(np.uint8), truth


def growth(name: str, make: Callable[[int], Callable[..., Any]], n: int) -> None:
    small, large = make(n), make(10 * n)
    for path, curve in PATHS.items():
        calls = [partial(with_curve, call) if curve else partial(call, curve=False) for call in (large, small)]
        label = f"{name}, {n:,} to {10 * n:,} rows, {path}"
        show(label, truediv(*side_by_side(*calls)), "x time", most=12)
        show(label, truediv(*map(peak_bytes, calls)), "x memory", most=11)


def interrupt(name: str, call: Call) -> None:
    """The longest wait for KeyboardInterrupt, with the signal sent at nine points of the call."""
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a job in the background would ignore it
    whole = seconds(call, 1)
    waits = []
    for tenth in range(1, 10):
        timer = threading.Timer(whole * tenth / 10, signal.raise_signal, [signal.SIGINT])
        start = time.perf_counter()
        try:
            timer.start()
            while True:
                call()
        except KeyboardInterrupt:
            waits.append(time.perf_counter() - start - timer.interval)
    show(f"Ctrl-C in {whole:.1f} s of {name}", max(waits), "s", most=1)


def interrupts() -> None:
    interrupt("segmentation", misses_call(*workloads.segmentation(5000)))
    rng = np.random.default_rng(0)
    corners = rng.uniform(0, 1000, (100, 3000, 2))
    boxes = np.dstack([corners, corners + 30])
    found = np.dstack([boxes + rng.normal(size=boxes.shape), rng.random((100, 3000))])
    interrupt("3,000 boxes an image", partial(crcx.calibrate, found, boxes, loss="missed_objects", alpha=0.2))
    interrupt(
        "costs of 2,000 classes", partial(crcx.calibrate, *workloads.ordinal(2000, 2000), loss="ordinal_cost", alpha=20)
    )


def run() -> None:
    misses("segmentation", *workloads.segmentation())
    misses("multilabel", *workloads.multilabel())
    huge_row(*workloads.multilabel())
    ordinal()
    merge()
    growth("segmentation", lambda n: misses_call(*workloads.segmentation(n)), 500)
    growth("tied segmentation", lambda n: misses_call(*in_256_values(*workloads.segmentation(n))), 500)
    growth("multilabel", lambda n: misses_call(*workloads.multilabel(n)), 500_000)
    growth("ordinal", ordinal_call, 1_000_000)
    growth("merge", lambda n: merge_call(*workloads.step_functions(n)), 50_000)
    interrupts()
