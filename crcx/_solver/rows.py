"""Rows of checked input that can be cut and scanned, and the `Scorer` by which a loss makes and measures them."""

import copy
import dataclasses
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property, singledispatch
from types import MemberDescriptorType
from typing import Any, NamedTuple

import numpy as np

from crcx._input.arrays import Array, Items, Runs, as_array, contiguous, is_on_device, sample_rank, sample_shape
from crcx._input.spec import Names
from crcx._input.threads import chunks, over_chunks
from crcx._solver.budget import Hints, LossSpec
from crcx._support import unwrapped
from crcx_ext.kernels import RowError, Steps, Tally, concatenate_steps, keyword, scan_steps

Counts = tuple[int, ...]  # what a loss counts in its rows for the report; empty if that is not known
POSITIVE = "the positive label"
NEGATIVE = "the label that is not the positive one"
BY_NAME: dict[str, Any] = {}  # the built-in losses, by their snake_case names
CLEARLY = 4  # standard errors


def parameters_of(loss: Any) -> dict[str, Any]:
    """Dataclass fields, slots and other attributes, but not what is only cached."""
    kind = type(loss)
    names = [field.name for field in dataclasses.fields(loss)] if dataclasses.is_dataclass(loss) else []
    for base in kind.__mro__:
        names += [name for name, value in vars(base).items() if isinstance(value, MemberDescriptorType)]
    names += [name for name in vars(loss) if not isinstance(getattr(kind, name, None), cached_property)]
    return {name: getattr(loss, name) for name in names if hasattr(loss, name)}


def set_parameters(loss: Any, /, **values: Any) -> None:
    """For a frozen loss that is still being made."""
    vars(loss).update(values)


def with_order(loss: Any, order: tuple[Any, ...]) -> Any:
    ordered = copy.copy(loss)
    set_parameters(ordered, order=order)
    return ordered


def hashable(value: Any) -> Any:
    if isinstance(value, Mapping):
        return frozenset((key, hashable(item)) for key, item in value.items())
    if getattr(value, "ndim", 0):
        return hashable(np.asarray(value).tolist())
    if isinstance(value, (list, tuple)):
        return tuple(map(hashable, value))
    if isinstance(value, set):
        return frozenset(value)
    return math.nan if isinstance(value, float) and math.isnan(value) else value  # one NaN, which is itself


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
    spec: LossSpec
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
        spec = self.spec
        tally.begin(first_row, rows.groups)
        must_see_values = tally.binary and not spec.binary
        if self.fused and self.weights is None and not must_see_values:
            self.fused(tally, *rows.parts)
        else:
            scan_steps(self.to_steps(*rows.parts), spec.bounds, rows.weights, spec.selective, tally, spec.pooled)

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
        for trait in (Trait("the losses' bounds, domain and cutoff", self.spec.geometry), *self.traits):
            tally.seen.setdefault((trait.name, trait.value), first_row + trait.row)


def rows_of(steps: Steps, spec: LossSpec, origin: Origin | None = None) -> Rows:
    return Rows(spec, (StepRows(steps),), lambda rows: rows.steps, origin=origin or Origin())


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


class Words(NamedTuple):
    """A loss in plain words, for reports and saved files."""

    loss: str
    sets: str
    classes: str = ""
    in_units: Callable[[float], str] | None = None  # a risk in the user's terms
    counts_lossless: bool = False  # the report must say how many samples have no loss whatever the set
    census: Callable[[Counts], str] | None = None  # what the counts of `Scorer.census` say, if anything


class Measured(NamedTuple):
    """Each row's loss, NaN where it is skipped, and the size of its set."""

    losses: Any
    sizes: Any
    by: Any = None  # each row's group, if a breakdown is wanted by default
    channels: Mapping[Any, Any] = {}  # each class's own `Measured`, where a row counts for several
    origin: Origin = Origin()
    weights: Any = None  # each row's weight in the risk, if that is pooled over items


class Predictor(ABC):
    """Forms sets, and measures them."""

    @abstractmethod
    def sets(self, scores: Any, lam: Any) -> Any: ...

    @abstractmethod
    def measure(self, scores: Any, labels: Any, lam: Any) -> Measured: ...

    def mask(self, scores: Any, lam: Any) -> Any:
        """The sets as booleans in the scores' shape."""
        sets = self.sets(scores, lam)
        parts = sets if isinstance(sets, list) else [sets.values if isinstance(sets, Runs) else sets]
        if any(np.asarray(part).dtype != bool for part in parts):
            raise TypeError("the sets of this loss are not sets of classes or items. Use predict.")
        return sets


class ClassRows(NamedTuple):
    """The rows that calibrate some classes."""

    classes: Sequence[Any]
    rows: Rows
    codes: Array | None = None  # each row's place in `classes`, if there are several


class PerClassPredictor(Predictor):
    """Its `lam` is a list, with a threshold for each class, in their order."""

    widening = ""  # how a set grows beyond the classes that join it, if it does
    apart = False  # a sample counts for several classes, each by its own part of the sample

    def among(self, classes: Sequence[Any]) -> "PerClassPredictor":
        """Told the classes, if they are known. It needs that only where axis 1 does not show them."""
        return self

    def can_have(self, classes: list[Any], shape: tuple[int, ...] | None) -> bool:
        """Whether a saved file's classes are whole and in order. `shape` is that of a sample of the first."""
        return classes == list(range(len(classes)))

    def remeasure(self, scores: Any, labels: Any, lam: Any) -> Measured:
        """The losses that were calibrated, on the widened sets, whatever a user's own `measure` would say."""
        return self.measure(scores, labels, lam)

    @abstractmethod
    def split(self, scores: Any, labels: Any) -> tuple[Sequence[Any], Iterator[ClassRows]]:
        """All the classes, and then their rows."""


class Scorer(Predictor):
    """Its `lam` is one threshold, or an array with one for each row. A row's answer depends on that row alone."""

    loss: Any
    spec: LossSpec | None = None  # if its bounds, domain and direction are known without data
    hints = Hints()
    fixed_shape = False  # new rows must have the calibrated shape
    whole_samples = False  # an item's place in the set depends on the other items of its sample
    has_sizes = True
    cut_scores: Callable[[Any], Items] | None = None  # reads the scores that are compared with lambda as they are
    sizes_grow = True  # a set's size is known to be monotone in lambda

    @abstractmethod
    def read(self, scores: Any, labels: Any) -> Rows:
        """Check the form of the input, and say how a chunk of it becomes steps."""

    @abstractmethod
    def words(self) -> Words: ...

    def shortcut(self, lam: float) -> Callable[[Any], Any]:
        """A quicker `sets` for the few rows that a server passes. It gives None where it does not apply."""
        return lambda scores: None

    def census(self, lam: float | None) -> Counter | None:
        """How to count in the calibration rows what the report should say of them. `lam` is None if it is not known."""
        return None

    def ranking(self, rows: Rows) -> float:
        """By how many standard errors a sample of positives outranks one of negatives; 0 if that is not clear."""
        return 0.0

    def settled(self, labels: Any) -> "Scorer":
        """With what the labels' type says filled in, before they are cut into plain arrays."""
        return self

    def per_class(self, one_label_a_row: bool) -> PerClassPredictor:
        raise ValueError(
            f"calibrate_per_class is not for {type(self.loss).__name__}, whose scores have no classes or outputs on "
            "axis 1 that could be taken apart. For groups that are known when predicting, use calibrate_per_group."
        )


def has_one_label_a_row(scores: Any, labels: Any) -> bool:
    """As a classifier's labels are, beside scores of shape (n, K)."""
    labels = unwrapped(labels, "labels")
    is_list = isinstance(labels, (list, tuple))
    if is_list and labels and isinstance(labels[0], Mapping):  # an image's boxes
        return False
    first = labels[:1] if is_list or is_on_device(labels) else labels
    if as_array(first, "labels").shape[1:] not in ((), (1,)):
        return False
    return (len(scores.shape) if hasattr(scores, "shape") else np.ndim(scores[:1])) == 2


def doubt_direction(scorer: Scorer, rows: Rows) -> str:
    """A warning, if the scores seem to run the other way than the loss takes them to."""
    try:
        if not rows.size or scorer.ranking(rows) > -CLEARLY:
            return ""
    except (TypeError, ValueError):  # the full pass will name the first bad row
        return ""
    if getattr(scorer.loss, "lower_is_better", False):
        return (
            f"Positives score clearly higher than negatives. If higher is better, leave out "
            f"{keyword('lower_is_better=True')}."
        )
    return (
        "Positives score clearly lower than negatives, so the sets will be poor. If the scores are distances, pass "
        f"{keyword('lower_is_better=True')} to the loss; or else check which label is the positive one."
    )


@singledispatch
def scorer_of(loss: Any) -> Scorer:
    """Each kind of loss registers how it gives its scorer."""
    hint = f". Call the class: {loss.__name__}()" if isinstance(loss, type) else ""
    raise TypeError(f"loss must be a crcx.Loss or the name of one, not {loss!r}{hint}")
