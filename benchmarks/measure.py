"""Timing, memory, and the table of ratios."""

import math
import time
import tracemalloc
from collections.abc import Callable
from typing import Any

Call = Callable[[], Any]
figures: dict[str, float] = {}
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
    figures[f"{name}: {unit}"] = value
    target = f">= {least:,g}" if least is not None else f"<= {most:,g}" if most is not None else ""
    missed = (least is not None and value < least) or (most is not None and value > most)
    if missed:
        misses.append(f"{name}: {unit}")
    verdict = "MISSED" if missed else "met" if target else ""
    print(f"{name:<46}{value:>10,.2f} {unit:<17}{target:<10}{verdict:<7}{note}".rstrip(), flush=True)


def ms(time: float) -> str:
    return f"{time * 1e3:,.4g} ms"
