"""The window: the steps of the last samples that counted."""

from typing import Any

import numpy as np

from crcx._core.frame import Frame
from crcx._core.rows import Origin, counted_rows
from crcx._core.solver import FAR, Budget, Guess, Source, Window, settle, solve
from crcx._saved.strict_json import member, require
from crcx._sources.memory import LEAST_LIMIT
from crcx_ext.kernels import Steps, Tally, build_steps, concatenate_steps, refuse_rises, scan_steps

BLOCK_POINTS = 1 << 14  # a block that has so many takes no more rows, so that an update copies little


class Recent(Source):
    """It never changes, so a refused update leaves it whole."""

    limit = LEAST_LIMIT
    origin = Origin()

    def __init__(self, frame: Frame, blocks: list[Steps], size: int) -> None:
        self.frame, self.blocks, self.size = frame, blocks, size

    def with_rows(self, steps: Steps, most: int) -> "Recent":
        """The rows must all count."""
        if len(steps) >= most:  # a copy, which lets go of the others
            return Recent(self.frame, [concatenate_steps([steps.between(len(steps) - most, len(steps))])], most)
        blocks = list(self.blocks)
        size = self.size + len(steps)
        while size > most:
            oldest = blocks.pop(0)
            if size - len(oldest) < most:
                blocks.insert(0, oldest.between(size - most, len(oldest)))
            size = max(size - len(oldest), most)
        joined = [blocks.pop()] if blocks and blocks[-1].points_held < BLOCK_POINTS else []
        return Recent(self.frame, [*blocks, concatenate_steps([*joined, steps])], size)

    def fold(self, window: Window) -> Tally:
        tally = Tally(*window)
        for block in self.blocks:
            scan_steps(block, self.frame.bounds, None, False, tally, self.frame.pooled)
        return tally

    def guesses(self, share: float, window: Window) -> list[Guess]:
        return []

    def least_t(self, budget_for: Budget, near: float, reach: float) -> float:
        """Where it looks first affects only the time."""
        low, high = (max(near - reach, -FAR), min(near + reach, FAR)) if abs(near) + reach < FAR else (-FAR, FAR)
        found = settle(self.frame, self.fold(Window(low, high, self.limit)), budget_for)
        return (found or solve(self, budget_for, False, Window())).t

    def write(self) -> dict[str, Any]:
        """As `StepLosses.from_flat` takes them, but along t."""
        firsts, points, values, offsets = concatenate_steps(self.blocks).parts()
        return {"points": points, "values": np.insert(values, offsets[:-1], firsts), "offsets": offsets}


def counting(steps: Steps) -> tuple[Steps, Any]:
    """The rows that count, and the index that picks them."""
    counted = counted_rows(steps)
    if counted.all():
        return steps, slice(None)
    rows = np.flatnonzero(counted)
    return steps.take(rows), rows


def read_recent(record: dict[str, Any], frame: Frame) -> Recent:
    def column(name: str, kind: Any) -> Any:
        given = record.get(name)  # a pickle holds arrays
        return np.array(given if isinstance(given, np.ndarray) else member(tuple[kind, ...], record, name), kind)

    points = column("points", float)
    values = column("values", float)
    offsets = column("offsets", int)
    require(len(offsets) > 1 and len(values) == len(points) + len(offsets) - 1, "recent")
    steps = build_steps(points, values, offsets, None, frame.bounds, frame.ends, False)
    refuse_rises(steps)
    return Recent(frame, [steps], len(steps))
