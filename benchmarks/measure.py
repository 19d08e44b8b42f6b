"""Timing, memory, and the table of ratios."""

import time
import tracemalloc
from collections.abc import Callable
from typing import Any

Call = Callable[[], Any]
figures: dict[str, float] = {}
misses: list[str] = []


def seconds(call: Call, budget: float = 1.0, least: int = 3) -> float:
    """The best of at least `least` runs, and of as many more as fit in `budget` seconds."""
    times: list[float] = []
    while len(times) < least or sum(times) < budget:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times)


def reading(*arrays: Any) -> float:
    return seconds(lambda: [array.max() for array in arrays], 0.3)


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
