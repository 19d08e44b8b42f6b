"""What crcx needs of a loss. Users' `Loss` objects hold parameters; each has an `Engine`, which does the work."""

import copy
import dataclasses
import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property, singledispatch
from types import MemberDescriptorType
from typing import Any, Literal, NamedTuple, Protocol, TypeAlias

import numpy as np

from crcx._input.arrays import Array, Data, Runs
from crcx._input.keys import Key
from crcx._input.labels import Coding
from crcx._input.precision import Rounding
from crcx._input.spec import UNKNOWN, InputSpec
from crcx._solver.cuts import Cut
from crcx._solver.rows import FAR, Counter, Rows
from crcx._solver.traits import Counts, LossSpec, Words
from crcx._support import cached
from crcx_ext.kernels import Steps, Tally, envelope_of_smaller_sets, keyword, scan_steps

BY_NAME: dict[str, Any] = {}  # the built-in losses, by their snake_case names
CLEARLY = 4  # standard errors

Thresholds: TypeAlias = Any  # one; an array with one for each row; or for classes a list of either
Reads = Literal["items", "cases", "classes", "outputs", "models", "boxes", "own"]


class Outcomes(NamedTuple):
    """For one true class a row, how often its set held it, lacked it, or as an interval lay wholly below it."""

    classes: tuple[Key, ...] = ()
    are_grades: bool = False
    counts: Array = np.zeros((0, 3), np.int64)

    def of(self, codes: Array | None) -> "Outcomes":
        """Those of some rows. A code is an entry's place in the table, or one past all for a row that is set aside."""
        size = 3 * len(self.classes)
        return self if codes is None else self._replace(counts=np.bincount(codes, minlength=size)[:size].reshape(-1, 3))

    def plus(self, other: "Outcomes") -> "Outcomes":
        if not len(self.counts) or not len(other.counts):
            return self if len(self.counts) else other
        return self._replace(counts=self.counts + other.counts)

    def shares(self, counts: Array) -> dict[Key, float]:
        rows = self.counts.sum(1).tolist()
        return {key: count / n for key, count, n in zip(self.classes, counts.tolist(), rows, strict=False) if n}

    def miss_rates(self) -> dict[Key, float]:
        return self.shares(self.counts[:, 1:].sum(1))


class Measured(NamedTuple):
    """Each row's loss, NaN where it is skipped, and the size of its set."""

    losses: Array
    sizes: Array
    classes: Array | None = None  # each row's true class by its place, or -1, where each has its own threshold
    channels: Mapping[Key, Any] = {}  # each class's own `Measured`, where a row counts for several
    inputs: InputSpec = UNKNOWN
    weights: Array | None = None  # each row's weight in the risk, if that is pooled over items
    outcomes: Array | None = None  # each row's code among the `Outcomes` of the following classes
    graded: tuple[tuple[Key, ...], bool] = (), False

    def counted(self) -> Outcomes:
        return Outcomes(*self.graded).of(self.outcomes)


class Predictor(ABC):
    """Forms sets, and measures them."""

    @abstractmethod
    def sets(self, scores: Data, lam: Thresholds) -> Any: ...

    @abstractmethod
    def measure(self, scores: Data, labels: Data, lam: Thresholds) -> Measured: ...

    def cut(self, lam: Thresholds) -> Cut | None:
        """If its sets are just that. Its thresholds are for all rows."""
        return None

    def mask(self, scores: Data, lam: Thresholds) -> Any:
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

    engine: "Engine"
    widening = ""  # how a set grows beyond the classes that join it, if it does
    bands: Sequence[tuple[Key, ...]] = ()  # if the thresholds are for these, and not for single classes
    apart = False  # a sample counts for several classes, each by its own part of the sample

    def among(self, classes: Sequence[Any]) -> "PerClassPredictor":
        """Told the classes, if they are known. It needs that only where axis 1 does not show them."""
        return self

    def by_column(self, lam: Thresholds) -> Thresholds:
        """A threshold for each class."""
        return lam

    def cut(self, lam: Thresholds) -> Cut | None:
        return self.engine.cut(np.array(self.by_column(lam)))

    def can_have(self, classes: list[Any], shape: tuple[int, ...] | None) -> bool:
        """Whether a saved file's classes are whole and in order. `shape` is that of a sample of the first."""
        return classes == list(range(len(classes)))

    @abstractmethod
    def split(self, scores: Data, labels: Data) -> tuple[Sequence[Any], Iterator[ClassRows]]:
        """All the classes, and then their rows."""


class Share(Protocol):
    """A loss that is the share of some things that are missed, and so depends on their scores alone."""

    def rows(self, things: Runs, spec: LossSpec) -> Rows: ...


class Engine(Predictor):
    """Its `lam` is one threshold, or an array with one for each row. A row's answer depends on that row alone."""

    loss: Any
    spec: LossSpec | None = None  # if its bounds, domain and direction are known without data
    reads: Reads = "items"  # what a row of scores holds; "cases" are one score each
    coding: Coding | None = None  # of its labels, if they say yes or no, or some may be set aside
    classes: Sequence[Key] | None = None  # the labels of the columns, if the user gave them
    band = 1  # score columns for one output
    whole_samples = False  # an item's place in the set depends on the other items of its sample
    has_sizes = True
    has_envelope = False  # the loss is 0 for the empty set but not monotone, and `Enveloped` is for it
    sizes_grow = True  # a set's size is known to be monotone in lambda
    rounding = Rounding()
    share: Share | None = None
    loads_whole = False  # a Dask array is little, so it is loaded

    @property
    def fixed_shape(self) -> bool:
        """Whether new rows must have the calibrated shape."""
        return self.reads in ("classes", "models")

    @abstractmethod
    def read(self, scores: Data, labels: Data) -> Rows:
        """Check the form of the input, and say how a chunk of it becomes steps."""

    @abstractmethod
    def describe(self) -> Words: ...

    @cached
    def words(self) -> Words:
        return self.describe()

    def census(self, lam: float | None) -> Counter | None:
        """How to count in the calibration rows what the report should say of them. `lam` is None if it is not known."""
        return None

    def settled(self, shape: tuple[int, ...], labels: Data | None) -> "Engine":
        """With what the shape of a row of scores and the type of the user's labels say filled in."""
        return self

    def for_classes(self) -> "Engine":
        """The one to calibrate with, where each class gets its own threshold."""
        return self

    def per_class(self, one_label_a_row: bool) -> PerClassPredictor:
        raise ValueError(
            f"calibrate_per_class is not for {type(self.loss).__name__}, whose scores have no classes or outputs on "
            "axis 1 that could be taken apart. For groups that are known when predicting, use calibrate(by=)."
        )


class Wrapper(Engine):
    """Holds another engine, and does as that does in all that it does not override."""

    def __init__(self, loss: Any, inner: Engine) -> None:
        self.loss, self.inner = loss, inner
        self.spec, self.reads, self.share = inner.spec, inner.reads, inner.share
        self.coding, self.classes, self.band = inner.coding, inner.classes, inner.band
        self.whole_samples, self.rounding = inner.whole_samples, inner.rounding
        self.has_sizes, self.sizes_grow = inner.has_sizes, inner.sizes_grow
        self.has_envelope, self.loads_whole = inner.has_envelope, inner.loads_whole

    def describe(self) -> Words:
        return self.inner.words

    def read(self, scores: Data, labels: Data) -> Rows:
        return self.inner.read(scores, labels)

    def sets(self, scores: Data, lam: Thresholds) -> Any:
        return self.inner.sets(scores, lam)

    def mask(self, scores: Data, lam: Thresholds) -> Any:
        return self.inner.mask(scores, lam)

    def measure(self, scores: Data, labels: Data, lam: Thresholds) -> Measured:
        return self.inner.measure(scores, labels, lam)

    def cut(self, lam: Thresholds) -> Cut | None:
        return self.inner.cut(lam)

    def census(self, lam: float | None) -> Counter | None:
        return self.inner.census(lam)

    def per_class(self, one_label_a_row: bool) -> PerClassPredictor:
        predictor = copy.copy(self.inner.per_class(one_label_a_row))
        predictor.engine = self
        return predictor


class Enveloped(Wrapper):
    """Calibrates on each sample's greatest loss with these sets or smaller ones. It predicts and measures as before.

    That bound falls as the sets shrink, so t runs the other way. Lambda means what it did.
    """

    def __init__(self, inner: Engine) -> None:
        super().__init__(inner.loss, inner)
        assert inner.spec is not None
        self.spec = inner.spec._replace(cutoff=not inner.spec.cutoff, monotone=True, vanishes=True, enveloped=True)

    def describe(self) -> Words:
        words = self.inner.words
        bound = "It is bounded by its envelope: each sample's greatest loss at this cut or a stricter one."
        return words._replace(loss=f"{words.loss} {bound}", shrinks=True)

    def read(self, scores: Data, labels: Data) -> Rows:
        rows = self.inner.read(scores, labels)
        spec = self.spec
        assert spec is not None

        def to_steps(scores: Any, labels: Any, *window: float) -> Steps:
            mirrored = (-window[1], min(math.nextafter(-window[0], math.inf), FAR)) if window else ()
            return envelope_of_smaller_sets(rows.to_steps(scores, labels, *mirrored))

        def fused(tally: Tally, scores: Any, labels: Any) -> None:
            scan_steps(to_steps(scores, labels, tally.low, tally.high), spec.bounds, None, False, tally)

        return rows._replace(spec=spec, to_steps=to_steps, fused=fused if rows.takes_window else None)


def for_guarantee(engine: Engine, delta: float | None) -> Engine:
    """In expectation, a loss that has an envelope is calibrated on that."""
    return Enveloped(engine) if engine.has_envelope and delta is None else engine


def check_all_rows(engine: Engine, seen: Sequence[InputSpec], counts: Counts) -> None:
    """Refuses what only all the rows of a calibration show, and no batch, group or class alone."""
    if engine.coding:
        engine.coding.refuse_absent(seen)
    words = engine.words
    if words.one_item and seen[0].has_one_item:
        raise ValueError(words.one_item)
    if words.refusal and counts and (refusal := words.refusal(counts)):
        raise ValueError(refusal)


def doubt_direction(engine: Engine, rows: Rows) -> str:
    """A warning, if the scores seem to run the other way than the loss takes them to."""
    try:
        if not rows.size or rows.ranking() > -CLEARLY:
            return ""
    except (TypeError, ValueError):  # the full pass will name the first bad row
        return ""
    if getattr(engine.loss, "lower_is_better", False):
        return (
            f"Positives score clearly higher than negatives. If higher is better, leave out "
            f"{keyword('lower_is_better=True')}."
        )
    return (
        "Positives score clearly lower than negatives, so the sets will be poor. If the scores are distances, pass "
        f"{keyword('lower_is_better=True')} to the loss; or else check which label is the positive one."
    )


@singledispatch
def engine_of(loss: Any) -> Engine:
    """Each kind of loss registers how it gives its engine."""
    hint = f". Call the class: {loss.__name__}()" if isinstance(loss, type) else ""
    raise TypeError(f"loss must be a crcx.Loss or the name of one, not {loss!r}{hint}")


def parameters_of(loss: Any) -> dict[str, Any]:
    """Dataclass fields, slots and other attributes, but not what is only cached."""
    kind = type(loss)
    names = [field.name for field in dataclasses.fields(loss)] if dataclasses.is_dataclass(loss) else []
    for base in kind.__mro__:
        names += [name for name, value in vars(base).items() if isinstance(value, MemberDescriptorType)]
    names += [name for name in vars(loss) if not isinstance(getattr(kind, name, None), cached_property)]
    return {name: getattr(loss, name) for name in names if hasattr(loss, name)}


def with_order(loss: Any, order: tuple[Key, ...]) -> Any:
    ordered = copy.copy(loss)
    vars(ordered)["order"] = order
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
