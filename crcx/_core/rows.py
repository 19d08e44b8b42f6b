"""The scan seam: checked input, bound to its loss, that can be cut by rows and scanned."""

from collections.abc import Callable
from operator import attrgetter
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from crcx._core.arrays import Array
from crcx._core.frame import Frame
from crcx._core.threads import chunks, over_chunks
from crcx_ext.kernels import RowError, Steps, Tally, concatenate_steps, scan_steps

if TYPE_CHECKING:
    from crcx._core.loss import Loss


class StepRows:
    """Steps that are built already, as a part of `Rows`."""

    def __init__(self, steps: Steps) -> None:
        self.steps = steps

    def __len__(self) -> int:
        return len(self.steps)

    @property
    def sizes(self) -> Array:
        return np.diff(self.steps.parts()[3])

    def __getitem__(self, index: slice | Array) -> "StepRows":
        if isinstance(index, slice):
            start, stop, step = index.indices(len(self))
            if step == 1:
                return StepRows(self.steps.between(start, max(start, stop)))
            index = np.arange(start, stop, step)
        return StepRows(self.steps.take(np.ascontiguousarray(index, np.int64)))


class Rows(NamedTuple):
    """`parts` are sliced together. `to_steps` takes them; `fused`, if there is one, takes a tally and them."""

    loss: "Loss | None"
    frame: Frame
    parts: tuple[Any, ...]
    to_steps: Callable[..., Steps]
    fused: Callable[..., None] | None = None
    shape: tuple[int, ...] | None = None  # of one sample's scores, where all are alike
    # What other batches must agree on: a name, its value here, and the first row that shows it.
    traits: tuple[tuple[str, Any, int], ...] = ()

    @property
    def size(self) -> int:
        return len(self.parts[0])

    def chunks(self, size: int | None = None) -> list[slice]:
        return chunks(self.parts[0], size)

    def cut(self, index: slice | Array) -> "Rows":
        return self._replace(parts=tuple(part[index] for part in self.parts))

    def where(self, chosen: Array) -> "Rows":
        """Only the rows marked in `chosen`, which are gathered a chunk at a time."""

        def scan_chosen(tally: Tally, *parts: Any) -> None:
            self._replace(parts=parts[:-1]).scan(np.flatnonzero(parts[-1]), tally)

        return self._replace(parts=(*self.parts, chosen), fused=scan_chosen)

    def scan(self, index: slice | Array, tally: Tally) -> None:
        parts = [part[index] for part in self.parts]
        if self.fused:
            self.fused(tally, *parts)
        else:
            scan_steps(self.to_steps(*parts), self.frame.bounds, None, self.frame.selective, tally)

    def steps(self, workers: int | None = None) -> Steps:
        if isinstance(self.parts[0], StepRows):
            return self.parts[0].steps
        made = over_chunks(lambda index: self.to_steps(*(part[index] for part in self.parts)), self.chunks(), workers)
        return made[0] if len(made) == 1 else concatenate_steps(made)

    def with_steps(self, steps: Steps, weights: Array | None = None) -> "Rows":
        """The same loss on ready steps, with a weight in [0, 1] for each row if there are weights."""
        plain = self._replace(parts=(StepRows(steps),), to_steps=lambda rows, *_: rows.steps, fused=None)
        if weights is None:
            return plain
        bounds = self.frame.bounds

        def scan_weighted(tally: Tally, rows: StepRows, weights: Array) -> None:
            scan_steps(rows.steps, bounds, np.ascontiguousarray(weights), False, tally)

        return plain._replace(parts=(*plain.parts, weights), fused=scan_weighted)

    def note_traits(self, tally: Tally, first_row: int) -> None:
        for name, value, row in (("the losses' bounds, domain and cutoff", self.frame[:3], 0), *self.traits):
            tally.seen.setdefault((name, value), first_row + row)


def counted_rows(steps: Steps) -> Array:
    """For each row, whether it counts towards n. The kernels mark the others with a first value of NaN."""
    return ~np.isnan(steps.parts()[0])


def rows_of(steps: Steps, frame: Frame) -> Rows:
    return Rows(None, frame, (StepRows(steps),), attrgetter("steps"))


def check_traits(seen: dict[tuple[str, Any], int]) -> None:
    """Refuse batches or blocks that are each in order, but do not belong together."""
    first: dict[str, Any] = {}
    for (name, value), row in sorted(seen.items(), key=lambda item: item[1]):
        if first.setdefault(name, value) != value:
            raise RowError("input", row, f"{name} must not change, but {value!r} follows {first[name]!r}.")
