"""The base of every loss, users' own too."""

import dataclasses
from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from crcx._core.arrays import Array
from crcx._core.parameters import hashable, parameters_of
from crcx._core.scorer import Scorer, scorer_of
from crcx._step_losses import StepLosses
from crcx.losses._own import OwnScorer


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

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and hashable(parameters_of(self)) == hashable(parameters_of(other))

    def __hash__(self) -> int:
        return hash((type(self), hashable(parameters_of(self))))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{key}={value!r}' for key, value in parameters_of(self).items())})"


def overridden(loss: Loss, base: type) -> set[str]:
    """Which of the public methods a loss has in another version than the base's."""
    return {name for name in ("steps", "predict", "measure") if getattr(type(loss), name) is not getattr(base, name)}


@scorer_of.register
def _scorer_of_own(loss: Loss) -> Scorer:
    return OwnScorer(loss, overridden(loss, Loss))
