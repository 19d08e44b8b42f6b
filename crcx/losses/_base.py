"""What the built-in losses share: each holds parameters, and has a scorer that works a chunk at a time."""

import math
from abc import abstractmethod
from collections.abc import Callable
from functools import cache
from inspect import signature
from typing import Any

import numpy as np

from crcx._input.arrays import Array
from crcx._input.checks import flag, one_of, real
from crcx._input.spec import names_of
from crcx._input.threads import CHUNK, ROW_COST, over_chunks
from crcx._solver.rows import BY_NAME, Measured, Rows, Scorer, scorer_of, set_parameters
from crcx.losses._own import Loss, OwnScorer, StepLosses, as_step_losses, overridden
from crcx.losses._per_class import ClassThreshold
from crcx_ext.kernels import ranking

SAMPLED_ITEMS = 1 << 13
LEAST_ROWS = 8  # unless they are huge: the pixels of one image say little of the others


_last_scorer: list[Scorer] = []


class BuiltinLoss(Loss):
    """A subclass is a frozen dataclass, with name="snake_case" in its class line."""

    def __init_subclass__(cls, name: str | None = None) -> None:
        if name:
            BY_NAME[name] = cls

    @abstractmethod
    def _make_scorer(self) -> Scorer: ...

    def steps(self, scores: Any, labels: Any) -> StepLosses:
        names_of(self, scores, labels)
        return as_step_losses(self._make_scorer().read(scores, labels))

    def predict(self, scores: Any, lam: float) -> Any:
        """The sets at `lam`, one for each row, in the form that the class describes."""
        return self._make_scorer().sets(scores, _threshold(lam))

    def measure(self, scores: Any, labels: Any, lam: float) -> tuple[Array, Array]:
        """Each row's loss (NaN where skipped) and set size, from the sets at `lam`."""
        own = overridden(self, BuiltinLoss)
        if "steps" in own:
            return super().measure(scores, labels, lam)
        if own == {"predict"}:
            raise TypeError(f"{type(self).__name__} has its own predict, so it needs its own steps or measure too")
        names_of(self, scores, labels)
        measured = self._make_scorer().measure(scores, labels, _threshold(lam))
        return measured.losses, measured.sizes


def _threshold(lam: Any) -> Any:
    return lam.of_all if isinstance(lam, ClassThreshold) else real(lam, "lam")


@scorer_of.register
def _scorer_of_builtin(loss: BuiltinLoss) -> Scorer:
    own = overridden(loss, BuiltinLoss)  # a user's subclass, whose methods our kernels would bypass
    return OwnScorer(loss, own, loss._make_scorer()) if own else _kept_scorer(loss)


def _kept_scorer(loss: BuiltinLoss) -> Scorer:
    """Calls in a row often share their loss, and for small input preparing it anew costs a fifth of the time."""
    for scorer in _last_scorer:
        if scorer.loss is loss:
            return scorer
    _last_scorer[:] = [scorer := loss._make_scorer()]
    return scorer


@cache
def _with_defaults(kind: type[BuiltinLoss]) -> Scorer:
    if needed := [name for name, own in signature(kind).parameters.items() if own.default is own.empty]:
        raise ValueError(f"this loss has no default: pass crcx.losses.{kind.__name__}({', '.join(needed)})")
    return scorer_of(kind())


def as_scorer(loss: Any) -> Scorer:
    """From a loss, or from its name."""
    if not isinstance(loss, str):
        return scorer_of(loss)
    return _with_defaults(BY_NAME[one_of(loss, "loss", BY_NAME)])


def check_flags(loss: Loss, *names: str) -> None:
    set_parameters(loss, **{name: flag(getattr(loss, name), name) for name in names})


def row_limits(lam: Any, chunk: slice) -> Array:
    """A chunk's thresholds as the kernels take them: a column of one, or of one for each row."""
    return np.array(lam[chunk] if isinstance(lam, np.ndarray) else lam, np.float64).reshape(-1, 1)


def measure_rows(rows: Rows, measure: Callable[..., tuple[Any, ...]]) -> Measured:
    """`measure` takes a chunk and then its parts. It gives losses, sizes, and for a pooled risk weights."""
    found = np.empty((3 if rows.spec.pooled else 2, rows.size))

    def fill(chunk: slice) -> None:
        for column, values in zip(found, measure(chunk, *rows.cut(chunk).parts), strict=True):
            column[chunk] = values

    over_chunks(fill, rows.chunks())
    return Measured(found[0], found[1], origin=rows.origin, weights=found[2] if rows.spec.pooled else None)


def some_rows(rows: Rows, items: int) -> Rows:
    """Spread evenly over all, which hold so many items."""
    cost = items // rows.size + ROW_COST
    count = max(SAMPLED_ITEMS // cost, min(LEAST_ROWS, CHUNK // cost), 1)
    return rows.cut(slice(None, None, math.ceil(rows.size / count)))


def standard_errors_above(scores: Array, truth: Array) -> float:
    """The statistic of Mann and Whitney."""
    share, positives, negatives = ranking(scores, truth)
    if not positives or not negatives:
        return 0.0
    return (share - 0.5) / math.sqrt((positives + negatives + 1) / (12 * positives * negatives))
