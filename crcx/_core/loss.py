"""The base of every loss, users' own too."""

import dataclasses
import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from functools import cached_property, partial
from types import MemberDescriptorType
from typing import Any, NamedTuple

import numpy as np

from crcx._core.arrays import Array
from crcx._core.frame import Frame
from crcx._core.rows import Rows
from crcx._core.steps import StepLosses
from crcx._core.threads import chunks
from crcx_ext.kernels import Steps


class Description(NamedTuple):
    """A loss in plain words, for reports and saved files."""

    loss: str
    sets: str
    classes: str = ""


class Loss(ABC):
    """How scores become sets, and what a set costs. A loss holds its parameters and no data.

    Write `steps` and `predict`, and `measure` if sets have a size. A row's answer must depend on
    that row alone: crcx may call them on any rows of a large array, or on none, from several threads.
    Attributes are set once, and two losses are equal if their class and attributes are.

    >>> import numpy as np
    >>> import crcx
    >>> class Overrun(crcx.Loss):
    ...     "Whether a job takes longer than its forecast plus a margin."
    ...     def steps(self, scores, labels):
    ...         return crcx.StepLosses.from_scores(np.subtract(labels, scores))
    ...     def predict(self, scores, lam):
    ...         return np.add(scores, lam)
    >>> crcx.calibrate([5, 5, 5], [4, 6, 8], loss=Overrun(), alpha=0.5).predict([10])
    array([11.])
    """

    __module__ = "crcx"

    @abstractmethod
    def steps(self, scores: Any, labels: Any) -> StepLosses:
        """The loss of each input row as a function of lambda."""

    def predict(self, scores: Any, lam: float) -> Any:
        """The sets at a scalar lambda, one for each row."""
        raise NotImplementedError(f"{type(self).__name__} must define predict(scores, lam) to form sets")

    def measure(self, scores: Any, labels: Any, lam: float) -> tuple[Array, Array]:
        """Each row's loss (NaN where skipped) and set size. By default: from `steps`, with sizes of NaN."""
        losses = self.steps(scores, labels)(lam)
        return losses, np.full(len(losses), np.nan)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in vars(self):
            self.__delattr__(name)
        super().__setattr__(name, value)

    def __delattr__(self, name: str) -> None:
        raise dataclasses.FrozenInstanceError(f"a loss is frozen: make a new one to change {name}")

    def _parameters(self) -> dict[str, Any]:
        """Dataclass fields, slots and other attributes, but not what is only cached."""
        kinds = type(self).__mro__
        slots = [
            name for kind in kinds for name, value in vars(kind).items() if isinstance(value, MemberDescriptorType)
        ]
        fields: tuple[Any, ...] = dataclasses.fields(self) if dataclasses.is_dataclass(self) else ()
        names = [name for name in (*(field.name for field in fields), *slots, *vars(self)) if hasattr(self, name)]
        return {
            name: getattr(self, name) for name in names if not isinstance(getattr(kinds[0], name, 0), cached_property)
        }

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and _hashable(self._parameters()) == _hashable(other._parameters())

    def __hash__(self) -> int:
        return hash((type(self), _hashable(self._parameters())))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{key}={value!r}' for key, value in self._parameters().items())})"

    def _settled(self, labels: Any) -> "Loss":
        """This loss with what the labels' type says filled in, before the labels are cut into arrays."""
        return self

    def _bind(self, scores: Any, labels: Any) -> Rows:
        """Large arrays go through `steps` a chunk at a time; anything else goes whole, as the user gave it."""
        shape = tuple(scores.shape[1:]) if hasattr(scores, "shape") else None
        arrays = all(isinstance(part, np.ndarray) and part.ndim for part in (scores, labels))
        if arrays and len(scores) == len(labels) and len(parts := chunks(scores)) > 1:
            frame = self._checked_steps(scores[parts[0]], labels[parts[0]])._frame
            return Rows(self, frame, (scores, labels), partial(self._steps_within, frame), shape=shape)
        return self._checked_steps(scores, labels)._rows()._replace(loss=self, shape=shape)

    def _checked_steps(self, scores: Any, labels: Any) -> StepLosses:
        steps = self.steps(scores, labels)
        if not isinstance(steps, StepLosses):
            raise TypeError(f"{type(self).__name__}.steps must return StepLosses, not {type(steps).__name__}")
        # A tuple or a mapping may hold several columns rather than rows.
        sized = [part for part in (scores, labels) if isinstance(part, list) or getattr(part, "ndim", False)]
        if lengths := [len(part) for part in sized if len(part) != len(steps)]:
            raise ValueError(
                f"{type(self).__name__}.steps gave {len(steps):,} rows for {lengths[0]:,} input rows. "
                "To skip rows, mark the others with counted=."
            )
        return steps

    def _steps_within(self, frame: Frame, scores: Any, labels: Any) -> Steps:
        steps = self._checked_steps(scores, labels)
        frame.joined(steps._frame)
        return steps._steps

    def _has_sizes(self) -> bool:
        return type(self).measure is not Loss.measure

    def _mask(self, scores: Any, lam: float) -> Any:
        sets = self.predict(scores, lam)
        if any(np.asarray(part).dtype != bool for part in (sets if isinstance(sets, list) else [sets])):
            raise TypeError(f"the sets of {type(self).__name__} are not sets of classes or items. Use predict.")
        return sets

    def _check_shape(self, calibrated: tuple[int, ...], scores: Any) -> None:  # noqa: B027
        """Refuse new scores that cannot come from the model that was calibrated."""

    def _describe(self) -> Description:
        return Description(f"Your own: {self!r}.", f"Those of {type(self).__name__}.predict at lambda_hat.")

    def _in_units(self, risk: float) -> str:
        """A risk in the user's terms, if there are any."""
        return ""

    def _out_of_reach(self, risk: float) -> str:
        """A clause that says what it means that no set has less risk."""
        return ""

    def _caveat(self, lam: float) -> str:
        """What the user should be warned of at this threshold."""
        return ""


def _hashable(value: Any) -> Any:
    if isinstance(value, Mapping):
        return frozenset((key, _hashable(item)) for key, item in value.items())
    if getattr(value, "ndim", 0):
        return _hashable(np.asarray(value).tolist())
    if isinstance(value, (list, tuple)):
        return tuple(map(_hashable, value))
    if isinstance(value, set):
        return frozenset(value)
    return math.nan if isinstance(value, float) and math.isnan(value) else value  # one NaN, which is itself
