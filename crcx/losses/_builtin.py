"""What the built-in losses share: they check their input once, then work a chunk at a time."""

from abc import abstractmethod
from collections.abc import Callable
from functools import cache
from typing import Any, ClassVar

import numpy as np

from crcx._core.arrays import Array, is_dask
from crcx._core.errors import flag, one_of, real
from crcx._core.loss import Loss
from crcx._core.rows import Rows
from crcx._core.steps import StepLosses
from crcx._core.threads import over_chunks

BY_NAME: dict[str, type["BuiltinLoss"]] = {}


class BuiltinLoss(Loss):
    _name: ClassVar[str]

    def __init_subclass__(cls, name: str | None = None) -> None:
        if name:
            cls._name, cls.__module__, BY_NAME[name] = name, "crcx.losses", cls
        if cls._overrides("steps", "predict"):  # a user's variant must not be reported in its parent's words
            for words in ("_describe", "_in_units", "_out_of_reach", "_caveat"):
                setattr(cls, words, getattr(Loss, words))

    @abstractmethod
    def _read(self, scores: Any, labels: Any) -> Rows:
        """Check the form of the input, and say how a chunk of it becomes steps."""

    @abstractmethod
    def _measure(self, scores: Any, labels: Any, lam: float) -> tuple[Array, Array]:
        """`measure` for a chunk of what `_read` gave, from the sets."""

    def _set(self, **checked: Any) -> None:
        for name, value in checked.items():
            object.__setattr__(self, name, value)

    def _set_flags(self, *names: str) -> None:
        self._set(**{name: flag(getattr(self, name), name) for name in names})

    @classmethod
    @cache
    def _overrides(cls, *methods: str) -> bool:
        """Whether a user's subclass has its own version of a method, which our kernels would bypass."""
        owners = (next(kind for kind in cls.__mro__ if name in vars(kind)) for name in methods)
        return any(owner.__module__.partition(".")[0] != "crcx" for owner in owners)

    def _bind(self, scores: Any, labels: Any) -> Rows:
        if self._overrides("steps"):
            return Loss._bind(self._settled(labels), scores, labels)
        return self._read(scores, labels)

    def _has_sizes(self) -> bool:
        return self._overrides("measure") or not self._overrides("steps", "predict")

    def steps(self, scores: Any, labels: Any) -> StepLosses:
        rows = self._read(scores, labels)
        return StepLosses._of(rows.steps(), rows.frame)

    def measure(self, scores: Any, labels: Any, lam: float) -> tuple[Array, Array]:
        """Each row's loss (NaN where skipped) and set size, from the sets at `lam`."""
        if self._overrides("steps"):
            return super().measure(scores, labels, lam)
        if self._overrides("predict") and not self._overrides("measure"):
            raise TypeError(f"{type(self).__name__} has its own predict, so it needs its own steps or measure too")
        lam, rows = real(lam, "lam"), self._read(scores, labels)
        assert isinstance(rows.loss, BuiltinLoss)
        return measure_rows(rows, lambda *parts, loss=rows.loss: loss._measure(*parts, lam))


def measure_rows(rows: Rows, measure: Callable[..., tuple[Array, Array]]) -> tuple[Array, Array]:
    losses, sizes = np.empty(rows.size), np.empty(rows.size)

    def fill(chunk: slice) -> None:
        losses[chunk], sizes[chunk] = measure(*(part[chunk] for part in rows.parts))

    over_chunks(fill, rows.chunks())
    return losses, sizes


def as_loss(loss: Any) -> Loss:
    """A loss object, from itself or from its name."""
    if isinstance(loss, Loss):
        return loss
    if not isinstance(loss, str):
        hint = f". Call the class: {loss.__name__}()" if isinstance(loss, type) else ""
        raise TypeError(f"loss must be a crcx.Loss or the name of one, not {loss!r}{hint}")
    if loss == "hierarchical_distance":
        raise ValueError("this loss has no default: pass crcx.losses.HierarchicalDistance(parents)")
    return BY_NAME[one_of(loss, "loss", BY_NAME)]()


def refuse_dask(scores: Any, caller: str) -> None:
    if is_dask(scores):
        raise ValueError(f"{caller} cannot take Dask arrays: it needs all rows at once. Call .compute() on them.")


def bind_in_memory(loss: Any, scores: Any, labels: Any, caller: str) -> Rows:
    refuse_dask(scores, caller)
    return as_loss(loss)._bind(scores, labels)
