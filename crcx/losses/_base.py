"""What the built-in losses share: each holds parameters, and has an engine that works a chunk at a time."""

import dataclasses
import math
import typing
from abc import abstractmethod
from collections.abc import Callable, Collection
from functools import cache, partial
from inspect import signature
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np

from crcx._input.arrays import Array, Data, Items
from crcx._input.checks import flag, one_of, real
from crcx._input.labels import Coding, Labels, checked_ignore, checked_positive
from crcx._input.threads import CHUNK, over_chunks, row_costs
from crcx._solver.arguments import read_arguments
from crcx._solver.engine import BY_NAME, CLEARLY, Engine, Measured, Thresholds, engine_of
from crcx._solver.rows import Rows
from crcx.losses._own import Loss, StepLosses, StoredSubclass, as_step_losses, overridden
from crcx_ext.kernels import ranking

SAMPLED_ITEMS = 1 << 13
LEAST_ROWS = 8  # unless they are huge: the pixels of one image say little of the others


_last_engine: list[Engine] = []


class Parameter(NamedTuple):
    """Declares a parameter of a loss, in its annotation. Its flag on the command line follows from this too."""

    check: Callable[[Any, str], Any]  # from a value and its name to the value that is kept
    help: str = ""  # for its flag; without any, it has none
    form: Literal["", "labels", "list", "numbers", "table"] = ""  # of its flag's value, unless that is its type

    def __repr__(self) -> str:
        return "..."  # in the signature that `help` shows


def choice(choices: Collection[str], meaning: str) -> Parameter:
    return Parameter(partial(one_of, choices=choices), f"{meaning} ({', '.join(choices)})")


def number(meaning: str, rule: str, holds: Callable[[float], bool]) -> Parameter:
    """`rule` says in words for which numbers it `holds`."""

    def check(value: object, name: str) -> float:
        if not holds(found := real(value, name)):
            raise ValueError(f"{name} must be {rule}, not {found:g}")
        return found

    return Parameter(check, meaning)


Positive = Annotated[Labels, Parameter(checked_positive, "a label that counts as 1", "labels")]
Ignore = Annotated[Labels, Parameter(checked_ignore, "a label to set aside; nan for empty cells", "labels")]
LowerIsBetter = Annotated[bool, Parameter(flag, "the scores are distances")]


@cache
def declared(kind: type) -> dict[str, tuple[Any, Parameter]]:
    """The type and the declaration of each parameter. A user's subclass may give one a plain annotation."""
    fields = [
        field for base in reversed(kind.__mro__) if dataclasses.is_dataclass(base) for field in dataclasses.fields(base)
    ]
    annotations = {
        field.name: typing.get_args(field.type) for field in fields if typing.get_origin(field.type) is Annotated
    }
    return {name: (parts[0], parts[-1]) for name, parts in annotations.items() if isinstance(parts[-1], Parameter)}


class BuiltinLoss(Loss):
    """A subclass is a frozen dataclass, with name="snake_case" in its class line, and a `Parameter` for each field."""

    def __post_init__(self) -> None:
        for name, (annotation, parameter) in declared(type(self)).items():
            value = getattr(self, name)
            if value is not None or type(None) not in typing.get_args(annotation):
                vars(self)[name] = parameter.check(value, name)
        if "positive" in vars(self):
            Coding(vars(self)["positive"], vars(self).get("ignore")).check()
        self._check()

    def _check(self) -> None:
        """What its parameters must meet together."""

    def __init_subclass__(cls, name: str | None = None) -> None:
        if name:
            BY_NAME[name] = cls

    @abstractmethod
    def _make_engine(self) -> Engine: ...

    def steps(self, scores: Data, labels: Data) -> StepLosses:
        """The loss of each input row as a function of lambda."""
        given = read_arguments(self._make_engine(), (scores, labels), "a loss's own method")
        return as_step_losses(given.engine.read(given.scores, given.labels))

    def predict(self, scores: Data, lam: float) -> Any:
        """The sets at `lam`, one for each row, in the form that the class describes."""
        given = read_arguments(self._make_engine(), (scores,), "a loss's own method")
        return given.engine.sets(given.scores, real(lam, "lam"))

    def measure(self, scores: Data, labels: Data, lam: float) -> tuple[Array, Array]:
        """Each row's loss (NaN where skipped) and set size, from the sets at `lam`."""
        given = read_arguments(self._make_engine(), (scores, labels), "a loss's own method")
        measured = given.engine.measure(given.scores, given.labels, real(lam, "lam"))
        return measured.losses, measured.sizes


@engine_of.register
def _engine_of_builtin(loss: BuiltinLoss) -> Engine:
    own = overridden(loss, BuiltinLoss)
    return StoredSubclass(loss, loss._make_engine(), own) if own else _kept_engine(loss)


def _kept_engine(loss: BuiltinLoss) -> Engine:
    """Calls in a row often share their loss, and for small input preparing it anew costs a fifth of the time."""
    for engine in _last_engine:
        if engine.loss is loss:
            return engine
    _last_engine[:] = [engine := loss._make_engine()]
    return engine


@cache
def _with_defaults(kind: type[BuiltinLoss]) -> Engine:
    if needed := [name for name, own in signature(kind).parameters.items() if own.default is own.empty]:
        raise ValueError(f"this loss has no default: pass crcx.losses.{kind.__name__}({', '.join(needed)})")
    return engine_of(kind())


def as_engine(loss: Any) -> Engine:
    """From a loss, or from its name."""
    if not isinstance(loss, str):
        return engine_of(loss)
    return _with_defaults(BY_NAME[one_of(loss, "loss", BY_NAME)])


def row_limits(lam: Thresholds, chunk: slice) -> Array:
    """A chunk's thresholds as the kernels take them: a column of one, or of one for each row."""
    return np.array(lam[chunk] if isinstance(lam, np.ndarray) else lam, np.float64).reshape(-1, 1)


def measure_rows(rows: Rows, measure: Callable[..., tuple[Any, ...]]) -> Measured:
    """`measure` takes a chunk and then its parts. It gives losses, sizes, and for a pooled risk weights."""
    found = np.empty((3 if rows.spec.pooled else 2, rows.size))

    def fill(chunk: slice) -> None:
        for column, values in zip(found, measure(chunk, *rows.cut(chunk).parts), strict=True):
            column[chunk] = values

    over_chunks(fill, rows.chunks())
    return Measured(found[0], found[1], inputs=rows.inputs, weights=found[2] if rows.spec.pooled else None)


def some_rows(scores: Items) -> slice:
    """Spread evenly over all."""
    cost = int(np.mean(row_costs(scores)))
    count = max(SAMPLED_ITEMS // cost, min(LEAST_ROWS, CHUNK // cost), 1)
    return slice(None, None, math.ceil(len(scores) / count))


def standard_errors_above(scores: Array, truth: Array) -> float:
    """The statistic of Mann and Whitney."""
    share, positives, negatives = ranking(scores, truth)
    if not positives or not negatives:
        return 0.0
    return (share - 0.5) / math.sqrt((positives + negatives + 1) / (12 * positives * negatives))


def positives_score_lower(scores: Array, truth: Array) -> bool:
    """Clearly so, in a sample of cases that have one score each."""
    some = slice(None, None, 1 + len(truth) // SAMPLED_ITEMS)
    finite = np.nan_to_num(scores[some], nan=np.nan)  # since the ranking takes an infinite score for padding
    return standard_errors_above(finite, truth[some].copy()) <= -CLEARLY
