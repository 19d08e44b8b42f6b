"""Checked input, bound to its loss, that can be cut by rows and scanned."""

import sys
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from crcx._input.arrays import Array, contiguous, some_of
from crcx._input.spec import UNKNOWN, InputSpec
from crcx._input.threads import chunks, over_chunks
from crcx._solver.traits import Counts, LossSpec
from crcx_ext.kernels import Steps, Tally, concatenate_steps, restore_steps, scan_steps

FAR = sys.float_info.max
Counter = Callable[..., Counts]  # takes the parts of some rows


def no_census(lam: float | None) -> None:
    return None


def added(many: Iterable[Counts]) -> Counts:
    return tuple(int(sum(column)) for column in zip(*filter(None, many), strict=True))


class StepRows:
    """Steps that are built already, as a part of `Rows`."""

    def __init__(self, steps: Steps) -> None:
        self.steps = steps

    def __len__(self) -> int:
        return len(self.steps)

    @property
    def sizes(self) -> Array:
        return np.diff(self.steps.parts().offsets)

    def __getitem__(self, index: slice | Array) -> "StepRows":
        if isinstance(index, slice):
            start, stop, step = index.indices(len(self))
            if step == 1:
                return StepRows(self.steps.between(start, max(start, stop)))
            index = np.arange(start, stop, step)
        return StepRows(self.steps.take(contiguous(index, np.int64)))


class Rows(NamedTuple):
    spec: LossSpec
    parts: tuple[Any, ...]  # sliced together; the first says what a row costs
    to_steps: Callable[..., Steps]  # takes the parts
    fused: Callable[..., None] | None = None  # takes a tally and the parts, and scans without making steps
    gather: Callable[..., tuple[Array, Array]] | None = None  # as `gather_positives`, if the loss is a `Share`
    at_once: Callable[[Tally], None] | None = None  # scans all of these rows, where that is quicker than by chunks
    takes_window: bool = False  # `to_steps` may get the ends of a window too, as `steps` does
    count_kept: Callable[[Any, float], tuple[int, int]] | None = None  # of the first part's items: kept, and all
    census: Callable[[float | None], Counter | None] = no_census  # as `Engine.census`
    ranking: Callable[[], float] = float  # by how many standard errors some positives outrank negatives; 0 if not clear
    inputs: InputSpec = UNKNOWN
    weights: Array | None = None  # each in [0, 1]
    groups: Array | None = None
    picked: Array | None = None  # if only these rows count, in this order
    effort: int = 1  # how many times the usual work an item takes, where that is far more
    in_place: bool = False  # `fused` copies none of the parts

    @property
    def size(self) -> int:
        return len(self.parts[0] if self.picked is None else self.picked)

    def chunks(self, size: int | None = None) -> list[slice]:
        return chunks(self.parts[0], size, self.picked, self.effort)

    def named(self, names: InputSpec) -> "Rows":
        return self._replace(inputs=self.inputs.named(names))

    def select(self, indices: Array) -> "Rows":
        """Some rows, which are gathered only a chunk at a time."""
        return self._replace(picked=indices if self.picked is None else self.picked[indices])

    def cut(self, index: slice | Array) -> "Rows":
        """Some rows, gathered now."""
        index = index if self.picked is None else self.picked[index]
        weights = None if self.weights is None else contiguous(self.weights[index], np.float64)
        groups = None if self.groups is None else contiguous(self.groups[index], np.int64)
        parts = tuple(some_of(part, index) for part in self.parts)
        return self._replace(parts=parts, weights=weights, groups=groups, picked=None, at_once=None)

    def scan(self, index: slice | Array, tally: Tally, first_row: int = 0) -> None:
        is_whole = type(self.parts[0]) is np.ndarray and self.picked is None and type(index) is slice
        rows, spec = self if is_whole and index == slice(0, self.size) else self.cut(index), self.spec
        tally.begin(first_row, rows.groups)
        must_see_values = tally.binary and not spec.binary
        if self.fused and self.weights is None and not must_see_values:
            self.fused(tally, *rows.parts)
        else:
            scan_steps(self.to_steps(*rows.parts), spec.bounds, rows.weights, spec.selective, tally, spec.pooled)

    def steps(self, low: float = -FAR, high: float = FAR) -> Steps:
        """They need be exact only from t = low to high, and at both ends; and if they can rise, only their envelope."""
        if isinstance(self.parts[0], StepRows) and self.picked is None:
            return self.to_steps(*self.parts)

        window = (max(low, -FAR), min(high, FAR)) if self.takes_window else ()
        made = over_chunks(lambda chunk: self.to_steps(*self.cut(chunk).parts, *window), self.chunks())
        return made[0] if len(made) == 1 else concatenate_steps(made)

    def counts(self, lam: float | None) -> Counts:
        if (count := self.census(lam)) is None:
            return ()
        return added(over_chunks(lambda chunk: count(*self.cut(chunk).parts), self.chunks()))


def rows_of(steps: Steps, spec: LossSpec, inputs: InputSpec = UNKNOWN) -> Rows:
    return Rows(spec, (StepRows(steps),), lambda rows: rows.steps, inputs=inputs)


def skipping(steps: Steps, skipped: Array) -> Steps:
    """The same rows, of which those that are marked do not count."""
    if not skipped.any():
        return steps
    blank = restore_steps(np.full(1, np.nan), np.empty(0), np.empty(0), np.zeros(2, np.int64))
    return concatenate_steps([steps, blank]).take(np.where(skipped, len(steps), np.arange(len(steps))))


def counted_rows(steps: Steps) -> Array:
    """For each row, whether it counts towards n. The kernels mark the others with a first value of NaN."""
    return ~np.isnan(steps.parts().firsts)
