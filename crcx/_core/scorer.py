"""What crcx needs of a loss. Users' `Loss` objects hold parameters; each has a `Scorer`, which does the work."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import singledispatch
from typing import Any, NamedTuple

import numpy as np

from crcx._core.arrays import Array, Items, as_array
from crcx._core.budget import Hints
from crcx._core.device import is_on_device
from crcx._core.frame import Frame
from crcx._core.ragged import Runs
from crcx._core.rows import Counter, Counts, Origin, Rows
from crcx._support import unwrapped

BY_NAME: dict[str, Any] = {}  # the built-in losses, by their snake_case names
CLEARLY = 4  # standard errors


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
    frame: Frame | None = None  # if its bounds, domain and direction are known without data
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
        return "Positives score clearly higher than negatives. If higher is better, leave out lower_is_better=True."
    return (
        "Positives score clearly lower than negatives, so the sets will be poor. If the scores are distances, pass "
        "lower_is_better=True to the loss; or else check which label is the positive one."
    )


@singledispatch
def scorer_of(loss: Any) -> Scorer:
    """Each kind of loss registers how it gives its scorer."""
    hint = f". Call the class: {loss.__name__}()" if isinstance(loss, type) else ""
    raise TypeError(f"loss must be a crcx.Loss or the name of one, not {loss!r}{hint}")
