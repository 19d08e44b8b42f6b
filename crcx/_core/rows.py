"""Checked input, bound to its loss, that can be cut by rows and scanned."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from crcx._core.arrays import Array, Items, contiguous, sample_rank, sample_shape
from crcx._core.budget import Hints
from crcx._core.frame import Frame
from crcx._core.names import Names
from crcx._core.ragged import Runs
from crcx._core.threads import chunks, over_chunks
from crcx_ext.kernels import RowError, Steps, Tally, concatenate_steps, scan_steps

Counts = tuple[int, ...]  # what a loss counts in its rows for the report; empty if that is not known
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


class Trait(NamedTuple):
    """Something that other batches must agree on."""

    name: str
    value: Any
    row: int = 0  # the first that shows it


POSITIVE = "the positive label"
NEGATIVE = "the label that is not the positive one"


class Origin(NamedTuple):
    """What a result remembers of where rows came from."""

    loss: Any = None  # the user's, with what the labels settle filled in
    shape: tuple[int, ...] | None = None  # of one sample's scores, where all are alike
    hints: Hints = Hints()
    rank: int | None = None  # the axes of one sample's scores
    positive: float | None = None  # the label that counted as yes, unless labels were booleans
    names: Names = Names()
    by_sample: bool = False  # the samples were gathered from a long table
    mixes_classes: bool = False  # the items of its samples have several classes, as boxes may
    negatives: tuple[Any, ...] = ()  # the labels that counted as no, where the positive one was named
    doubt: str = ""  # a warning about these rows, for calls that take no census

    def with_labels(self, traits: Mapping[str, Any]) -> "Origin":
        if NEGATIVE in traits:
            return self._replace(negatives=(traits[NEGATIVE],))
        label = traits.get(POSITIVE)
        return self if label is None or isinstance(label, bool) else self._replace(positive=float(label))


def origin_of(loss: Any, scores: Items, hints: Hints) -> Origin:
    return Origin(loss, sample_shape(scores), hints, sample_rank(scores), by_sample=isinstance(scores, Runs))


class Rows(NamedTuple):
    frame: Frame
    parts: tuple[Any, ...]  # sliced together; the first says what a row costs
    to_steps: Callable[..., Steps]  # takes the parts
    fused: Callable[..., None] | None = None  # takes a tally and the parts, and scans without making steps
    count_kept: Callable[[Any, float], tuple[int, int]] | None = None  # of the first part's items: kept, and all
    census: Callable[[float | None], Counter | None] = no_census  # as `Scorer.census`
    origin: Origin = Origin()
    traits: tuple[Trait, ...] = ()
    weights: Array | None = None  # each in [0, 1]
    groups: Array | None = None
    picked: Array | None = None  # if only these rows count, in this order

    @property
    def size(self) -> int:
        return len(self.parts[0] if self.picked is None else self.picked)

    def chunks(self, size: int | None = None) -> list[slice]:
        return chunks(self.parts[0], size, self.picked)

    def named(self, names: Names) -> "Rows":
        return self._replace(origin=self.origin._replace(names=names)) if any(names) else self

    def select(self, indices: Array) -> "Rows":
        """Some rows, which are gathered only a chunk at a time."""
        return self._replace(picked=indices if self.picked is None else self.picked[indices])

    def cut(self, index: slice | Array) -> "Rows":
        """Some rows, gathered now."""
        index = index if self.picked is None else self.picked[index]
        weights = None if self.weights is None else contiguous(self.weights[index], np.float64)
        groups = None if self.groups is None else contiguous(self.groups[index], np.int64)
        parts = tuple(part[index] for part in self.parts)
        return self._replace(parts=parts, weights=weights, groups=groups, picked=None)

    def scan(self, index: slice | Array, tally: Tally, first_row: int = 0) -> None:
        is_whole = isinstance(index, slice) and self.picked is None and index == slice(0, self.size)
        rows = self if is_whole else self.cut(index)
        frame = self.frame
        tally.begin(first_row, rows.groups)
        must_see_values = tally.binary and not frame.binary
        if self.fused and self.weights is None and not must_see_values:
            self.fused(tally, *rows.parts)
        else:
            scan_steps(self.to_steps(*rows.parts), frame.bounds, rows.weights, frame.selective, tally, frame.pooled)

    def steps(self) -> Steps:
        if isinstance(self.parts[0], StepRows) and self.picked is None:
            return self.to_steps(*self.parts)
        made = over_chunks(lambda chunk: self.to_steps(*self.cut(chunk).parts), self.chunks())
        return made[0] if len(made) == 1 else concatenate_steps(made)

    def counts(self, lam: float | None) -> Counts:
        if (count := self.census(lam)) is None:
            return ()
        return added(over_chunks(lambda chunk: count(*self.cut(chunk).parts), self.chunks()))

    def note_traits(self, tally: Tally, first_row: int) -> None:
        for trait in (Trait("the losses' bounds, domain and cutoff", self.frame.geometry), *self.traits):
            tally.seen.setdefault((trait.name, trait.value), first_row + trait.row)


def rows_of(steps: Steps, frame: Frame, origin: Origin | None = None) -> Rows:
    return Rows(frame, (StepRows(steps),), lambda rows: rows.steps, origin=origin or Origin())


def counted_rows(steps: Steps) -> Array:
    """For each row, whether it counts towards n. The kernels mark the others with a first value of NaN."""
    return ~np.isnan(steps.parts().firsts)


def check_traits(seen: dict[tuple[str, Any], int], origin: Origin) -> Origin:
    """Refuse batches or blocks that are each in order, but do not belong together. Adds what later ones showed."""
    first: dict[str, Any] = {}
    for (name, value), row in sorted(seen.items(), key=lambda item: item[1]):
        if first.setdefault(name, value) != value:
            raise RowError("input", row, f"{name} must not change, but {value!r} follows {first[name]!r}.")
    return origin.with_labels(first)
