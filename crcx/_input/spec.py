"""The form of the input, and what shows that it is not what was meant: names, shapes and types."""

import math
from typing import Any, NamedTuple

from crcx._input.advice import Shape, for_outputs
from crcx._input.arrays import Items, Runs, as_numbers, sample_rank, sample_shape
from crcx._input.checks import listing, warn
from crcx._input.keys import Key, ascending
from crcx._input.pairing import Names, refuse_moved, refuse_transposed
from crcx._input.precision import widest
from crcx_ext.kernels import RowError, keyword

ONE_HOT_MAPS = (
    "labels must be maps of classes, but are booleans in the scores' shape. If they are one-hot, pass "
    'labels.argmax(1); for several labels a pixel, use loss="false_negative_rate".'
)
TOO_MANY_FOR_CHANCE = 5  # rows of logits that all look like probabilities, as one in 40 does at most


class InputSpec(NamedTuple):
    """The form of some rows. A result remembers that of its calibration, and holds later input against it."""

    shape: Shape | None = None  # of one sample's scores, where all are alike
    rank: int | None = None  # the axes of one sample's scores
    columns: Names = None
    label_columns: Names = None
    axes: Names = None
    by_sample: bool = False  # the samples were gathered from a long table
    positive: float | None = None  # the label that was found beside 0, unless labels were booleans
    negatives: tuple[Key, ...] = ()  # the labels that were found beside a named positive one
    dtype: str | None = None  # of the scores, if they are floating
    channels: int | None = None  # the classes of label maps; 1 for one of them alone
    # The rest is not saved.
    positives: tuple[Key, ...] = ()  # of a list of positive labels, those that were found
    like_probabilities: int = 0  # how many rows of logits there are, if all look so
    label_row: int = 0  # the first that shows the label that was found
    any_negative: bool = False  # there may be several
    mixes_classes: bool = False  # the items of its samples have several classes, as boxes may
    doubt: str = ""  # a warning about these rows, for calls that take no census

    def of(self, scores: Items) -> "InputSpec":
        """What was seen of the labels, with the form of their scores."""
        by_sample = isinstance(scores, Runs)
        return self._replace(shape=sample_shape(scores), rank=sample_rank(scores), by_sample=by_sample)

    def named(self, names: "InputSpec") -> "InputSpec":
        return self._replace(
            columns=names.columns, label_columns=names.label_columns, axes=names.axes, dtype=names.dtype
        )

    def joined(self, later: "InputSpec", fixed_shape: bool = False, first_row: int = 0) -> "InputSpec":
        """Refuses batches or blocks that are each in order, but do not belong together."""
        self.check_names(later, "of the first batch")
        row = first_row + later.label_row
        if fixed_shape and self.shape and later.shape and self.shape != later.shape:
            raise _changed(first_row, "the number of columns", self.shape[0], later.shape[0])
        if self.channels != later.channels:
            raise _changed(first_row, "the number of classes", self.channels, later.channels)
        if self.positive and later.positive and self.positive != later.positive:
            raise _changed(row, "the positive label", f"{self.positive:g}", f"{later.positive:g}")
        negatives = tuple(dict.fromkeys(self.negatives + later.negatives))
        if len(negatives) > 1 and not later.any_negative:
            raise _changed(row, "the label that is not the positive one", repr(negatives[0]), repr(negatives[1]))
        alike = later.like_probabilities and self.like_probabilities
        return self._replace(
            columns=self.columns or later.columns,
            label_columns=self.label_columns or later.label_columns,
            axes=self.axes or later.axes,
            dtype=widest(self.dtype, later.dtype),
            positives=tuple({*self.positives, *later.positives}),
            like_probabilities=check_logits(alike and self.like_probabilities + later.like_probabilities),
            shape=self.shape if self.shape == later.shape else None,
            positive=self.positive or later.positive,
            negatives=tuple(ascending(negatives)),
            label_row=self.label_row if self.positive or self.negatives else row,
        )

    def check_names(self, new: "InputSpec", when: str = "when calibrating") -> None:
        if new.columns or new.label_columns or new.axes:
            refuse_moved(new.columns, self.columns, "the columns of scores", f"the columns {when}")
            refuse_moved(new.label_columns, self.label_columns, "the columns of labels", f"the columns {when}")
            refuse_transposed(new.axes, self.axes, f"the dimensions {when}")

    def check_shape(self, scores: Any, fixed_shape: bool, whole_samples: bool) -> None:
        """Refuses new scores that cannot come from the model that was calibrated."""
        calibrated = self.shape
        if calibrated and len(calibrated) == 1 and (advice := for_outputs(scores, calibrated[0])):
            raise ValueError(f"scores must have shape (m, {calibrated[0]}), as when calibrating. {advice}")
        if calibrated and fixed_shape:
            shape = tuple((scores if getattr(scores, "ndim", 0) == 2 else as_numbers(scores, "scores")).shape)
            if (shape[1:] or (1,)) != calibrated:
                one = ". For one sample, pass [scores]." if shape == calibrated else ""
                raise ValueError(
                    f"scores must have shape (m, {calibrated[0]}), with the columns calibrated, not {shape}{one}"
                )
        if (self.channels or 0) > 1:
            shapes = {scores.shape[1:]} if hasattr(scores, "shape") else {row.shape for row in scores}
            if odd := [shape for shape in shapes if len(shape) < 2 or shape[0] != self.channels]:
                raise ValueError(
                    f"scores must have shape (m, {self.channels}, ...), with the calibrated classes on axis 1, but a "
                    f"row has shape {odd[0]}. For one sample, pass scores[None]."
                )
        if whole_samples:
            row = tuple(scores.shape[1:]) if hasattr(scores, "shape") else sample_shape(scores)
            self._require_leading_axis(row, "scores[None]")

    def _require_leading_axis(self, new: Shape | None, remedy: str) -> None:
        """`new` is the shape of a row, if all are alike."""
        shape = self.shape
        rank = (self.rank or 0) if shape is None else len(shape)
        is_flattened = shape is not None and new is not None and math.prod(new) == math.prod(shape)
        if new is not None and len(new) < rank and not is_flattened:
            needed = ", ".join(["any"] * rank if shape is None else map(str, shape))
            raise ValueError(
                f"scores must have shape (m, {needed}), with a row for each of m samples, but a row has shape {new}. "
                f"For one sample, pass {remedy}."
            )

    def classes(self, fixed_shape: bool) -> int | None:
        """How many lie on axis 1, where later scores must have as many."""
        return self.shape[0] if fixed_shape and self.shape else None if self.channels == 1 else self.channels

    @property
    def has_one_item(self) -> bool:
        """Whether each sample is a single score."""
        return self.shape is not None and math.prod(self.shape) == 1

    def check_labelled(self, new: "InputSpec") -> None:
        """What matters only where rows are samples and have labels, as in `evaluate`."""
        if self.by_sample and not new.by_sample and new.has_one_item:
            raise ValueError(
                "this was calibrated on samples gathered from a long table, but here each row is a single item. "
                "Gather them with crcx.Samples, or with --sample on the command line."
            )
        if new.channels == 1 < (self.channels or 0):
            raise ValueError(ONE_HOT_MAPS)
        self._require_leading_axis(new.shape, "scores[None] and labels[None]")
        if new.positive and self.positive and new.positive != self.positive:
            ignore = keyword(f"ignore={new.positive:g}")
            raise ValueError(
                f"the label {new.positive:g} would be taken as positive here, where calibration had {self.positive:g}. "
                f"Give the labels as then, or as booleans. If it marks items to leave out, calibrate with {ignore}."
            )
        if self.negatives and (unseen := [label for label in new.negatives if label not in self.negatives]):
            text = (
                f"label {listing(unseen)} would count as negative here, where calibration had {listing(self.negatives)}"
            )
            if {isinstance(label, str) for label in unseen}.isdisjoint(isinstance(own, str) for own in self.negatives):
                raise ValueError(
                    f"the {text}: one is text and the other a number. Give the labels as when calibrating."
                )
            raise ValueError(
                f"the {text}. If it is negative, give it one of those labels. If it is positive or says nothing, "
                f"calibrate again with it in {keyword('positive=')} or {keyword('ignore=')}."
            )
        if new.doubt:
            warn(new.doubt)

    def is_one_class_of(self, new: "InputSpec") -> bool:
        """Whether new rows hold several classes, where these held one."""
        has_more_axes = new.rank is not None and self.rank is not None and new.rank > self.rank
        return new.mixes_classes or (has_more_axes and (new.shape or ())[:1] != (1,))


UNKNOWN = InputSpec()


def check_logits(rows: int) -> int:
    """Of so many rows of logits that all look like probabilities."""
    if rows >= TOO_MANY_FOR_CHANCE:
        raise ValueError(
            f"these scores are probabilities, but the loss has {keyword('logits=True')}, which would flatten them. "
            "Pass the model's logits, or the logarithm of these; or calibrate without that option."
        )
    return rows


def _changed(row: int, what: str, before: object, after: object) -> RowError:
    return RowError("input", row, f"{what} must not change, but {after} follows {before}.")
