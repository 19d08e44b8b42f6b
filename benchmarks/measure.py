"""Timing, memory, and the table of ratios."""

import math
import os
import pickle
import subprocess
import sys
import time
import tracemalloc
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

Call = Callable[[], Any]
FEATURES = np.show_config("dicts")["SIMD Extensions"].get("found", [])
AVX_512 = [name for name in FEATURES if name.startswith(("AVX512", "X86_V4"))]
misses: list[str] = []


def side_by_side(*calls: Call, rounds: int = 5, budget: float = 0.15) -> list[float]:
    """Each call's best time. They take turns, so that a machine's slow spells fall on all alike.

    In each round a call runs once, and again for as long as `budget` seconds allow.
    """
    best = [math.inf] * len(calls)
    for _ in range(rounds):
        for index, call in enumerate(calls):
            deadline = time.perf_counter() + budget
            while (start := time.perf_counter()) < deadline:
                call()
                best[index] = min(best[index], time.perf_counter() - start)
    return best


def seconds(call: Call, rounds: int = 3) -> float:
    return side_by_side(call, rounds=rounds)[0]


def beside_numpy(baseline: Call, *calls: Call, rounds: int = 5, budget: float = 0.15) -> list[float]:
    """As `side_by_side`. NumPy's sorts are slower with AVX-512 on some CPUs, so the baseline gets its better time."""
    time, *others = side_by_side(baseline, *calls, rounds=rounds, budget=budget)
    if AVX_512:  # NumPy chooses when it is imported
        child = subprocess.run(
            [sys.executable, "-m", "benchmarks.measure"],
            input=pickle.dumps((baseline, rounds)),
            env=os.environ | {"NPY_DISABLE_CPU_FEATURES": " ".join(AVX_512)},
            stdout=subprocess.PIPE,
            check=True,
        )
        time = min(time, float(child.stdout))
    return [time, *others]


def reading(*arrays: Any) -> Call:
    return lambda: [array.max() for array in arrays]


def peak_bytes(call: Call) -> int:
    """The most that a call has allocated at once. The kernels take all their memory from NumPy, which is traced."""
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def same(*thresholds: float) -> None:
    if len(set(map(float, thresholds))) != 1:
        raise AssertionError(f"the thresholds differ: {thresholds}")


def show(
    name: str, value: float, unit: str, least: float | None = None, most: float | None = None, note: str = ""
) -> None:
    """Print a figure beside its target, if it has one."""
    target = f">= {least:,g}" if least is not None else f"<= {most:,g}" if most is not None else ""
    missed = (least is not None and value < least) or (most is not None and value > most)
    if missed:
        misses.append(f"{name}: {unit}")
    verdict = "MISSED" if missed else "met" if target else ""
    print(f"{name:<62}{value:>10,.2f} {unit:<17}{target:<10}{verdict:<7}{note}".rstrip(), flush=True)


def in_reads(name: str, call: Call, read: Call, most: float | None = None) -> None:
    time, once = side_by_side(call, read, rounds=9 if most else 3)
    show(name, time / once, "reads", most=most, note=ms(time))


class Job(NamedTuple):
    name: str
    call: Call
    arrays: tuple[Any, ...]  # that it must read
    numpy: Call | None = None  # what a user would write in its place
    most: float | None = None  # reads


def worst_first(jobs: Iterable[Job], only: str, rounds: int = 3) -> None:
    """Those whose name holds `only`, in reads of their input."""
    found = []
    for job in jobs:
        if only in job.name:
            # max() stops at the first True, and has no meaning for text.
            read = reading(*(own.view(np.uint8) if own.dtype.kind in "bU" else own for own in job.arrays))
            time, once, *plain = side_by_side(job.call, read, *filter(None, [job.numpy]), rounds=rounds, budget=0.02)
            beside = f"; NumPy {plain[0] / once:,.1f} reads" if plain else ""
            found.append((time / once, job.name, job.most, ms(time) + beside))
    for reads, name, most, note in sorted(found, key=lambda own: -own[0]):
        show(name, reads, "reads", most=most, note=note)


def ms(time: float) -> str:
    return f"{time * 1e3:,.4g} ms"


if __name__ == "__main__":
    print(seconds(*pickle.load(sys.stdin.buffer)))
