"""Your own loss: `StepLosses`, the base class `Loss`, and the engine that calls a user's methods."""

import dataclasses
import operator
from abc import ABC, abstractmethod
from collections.abc import Iterable
from functools import partial, reduce
from typing import Any, NoReturn

import numpy as np
from numpy.typing import ArrayLike

from crcx._guarantees.fit import Options, Starts, fit_rows
from crcx._input.arrays import (
    Array,
    Data,
    Items,
    Runs,
    as_column,
    as_items,
    as_numbers,
    contiguous,
    flat,
    offsets_of,
    refuse_first,
    refuse_nan,
)
from crcx._input.checks import real
from crcx._input.precision import Rounding
from crcx._input.spec import InputSpec
from crcx._input.threads import chunks, using
from crcx._results.one_threshold import Calibration, WithoutLoss
from crcx._results.results import accepted
from crcx._solver.curve import RiskCurve, merged
from crcx._solver.engine import (
    Engine,
    Measured,
    PerClassPredictor,
    Thresholds,
    Wrapper,
    engine_of,
    hashable,
    parameters_of,
)
from crcx._solver.rows import Rows, StepRows, counted_rows, rows_of
from crcx._solver.solver import Window
from crcx._solver.sources import MemorySource
from crcx._solver.traits import EVERYWHERE, LossSpec, Words, checked_spec
from crcx.losses._per_class import ByChannel, ByMembership, ByTrueClass, measure_each, predict_each
from crcx_ext import kernels
from crcx_ext.kernels import Steps, restore_steps

Pair = tuple[float, float]


class StepLosses:
    """The losses of n samples, each a step function of lambda.

    Parameters
    ----------
    breakpoints, values
        For each sample, its ascending breakpoints, and its loss before the first, between each two
        and after the last. Ragged lists or 2-D arrays; they are copied.
    bounds
        The least and greatest loss that any sample could have. Never read them off the data.
    domain
        The least and greatest lambda. An infinite breakpoint is never reached.
    cutoff
        False if sets grow with lambda: a breakpoint then takes the value on its right. True for sets
        {score >= lambda}, which grow as lambda falls: it then takes the value on its left.
    counted
        Booleans that mark the rows that count towards n. The others keep their places and are not read.

    Examples
    --------
    >>> import crcx
    >>> steps = crcx.StepLosses([[0.2, 0.6], [0.4]], [[1, 0.5, 0], [1, 0]])
    >>> steps(0.3)
    array([0.5, 1. ])
    >>> float(steps.calibrate(alpha=0.5).lambda_hat)
    0.4
    """

    __module__ = "crcx"
    __slots__ = ("_spec", "_steps")
    _spec: LossSpec
    _steps: kernels.Steps

    def __init__(
        self,
        breakpoints: Data,
        values: Data,
        *,
        bounds: Pair = (0, 1),
        domain: Pair = EVERYWHERE,
        cutoff: bool = False,
        counted: ArrayLike | None = None,
    ) -> None:
        points = as_items(breakpoints, "breakpoints")
        losses = as_items(values, "values")
        if len(points) != len(losses):
            raise ValueError(f"there are {len(points):,} rows of breakpoints, but {len(losses):,} of values")
        offsets = _row_offsets(points, "breakpoints")
        sizes = np.diff(_row_offsets(losses, "values"))
        problem = "it has {} values, but needs one more than it has breakpoints."
        refuse_first(sizes != np.diff(offsets) + 1, sizes, None, "values", problem)
        self._spec = checked_spec(bounds, domain, cutoff)
        self._steps = build(flat(points), flat(losses), offsets, self._spec, counted)

    @classmethod
    def _of(cls, steps: kernels.Steps, spec: tuple[Any, ...]) -> "StepLosses":
        made = object.__new__(cls)
        made._steps, made._spec = steps, LossSpec(*spec)
        return made

    @classmethod
    def from_flat(
        cls,
        breakpoints: Data,
        values: Data,
        offsets: ArrayLike,
        *,
        bounds: Pair = (0, 1),
        domain: Pair = EVERYWHERE,
        cutoff: bool = False,
        counted: ArrayLike | None = None,
    ) -> "StepLosses":
        """From all rows end to end. Row i has `breakpoints[offsets[i]:offsets[i + 1]]`, and one more value."""
        points = _vector(breakpoints, "breakpoints")
        losses = _vector(values, "values")
        starts = _vector(offsets, "offsets")
        if starts.dtype.kind not in "iu" and len(starts):
            raise TypeError(f"offsets must be integers, not {starts.dtype.name}")
        if len(losses) != len(points) + len(starts) - 1:
            raise ValueError(
                f"{len(points):,} breakpoints and {len(starts):,} offsets need {len(points) + len(starts) - 1:,} "
                f"values, not {len(losses):,}: there are n + 1 offsets, and a row has one more value than breakpoints"
            )
        spec = checked_spec(bounds, domain, cutoff)
        return cls._of(build(points, losses, contiguous(starts, np.int64), spec, counted), spec)

    @classmethod
    def from_table(
        cls,
        table: ArrayLike,
        lambdas: ArrayLike,
        *,
        bounds: Pair = (0, 1),
        cutoff: bool = False,
        counted: ArrayLike | None = None,
    ) -> "StepLosses":
        """From losses (n, m) at m distinct `lambdas`, in any order, which span the domain.

        A column holds from its lambda to the next as the sets grow, so the threshold is one of `lambdas`.
        """
        table = as_numbers(table, "table")
        lambdas = _vector(lambdas, "lambdas").astype(np.float64)
        if table.ndim != 2 or table.shape[1] != len(lambdas) or not len(lambdas):
            raise ValueError(f"table must have shape (n, {len(lambdas)}), a column for each lambda, not {table.shape}")
        order = np.argsort(lambdas)
        lambdas = lambdas[order]
        if np.isnan(lambdas[-1]) or (lambdas[1:] == lambdas[:-1]).any():
            raise ValueError("lambdas must be distinct, and none may be NaN")
        points = np.tile(lambdas[:-1] if cutoff else lambdas[1:], (len(table), 1))
        domain = (lambdas[0], lambdas[-1])
        return cls(points, table[:, order], bounds=bounds, domain=domain, cutoff=cutoff, counted=counted)

    @classmethod
    def from_scores(cls, scores: Data) -> "StepLosses":
        """The losses 1{lambda < score} of split conformal prediction, from one nonconformity score a sample."""
        scores = as_numbers(scores, "scores")
        scores = as_column(scores, "scores", len(scores) if scores.ndim else 1)
        refuse_nan(scores)
        spec = LossSpec(binary=True, vanishes=True)
        return cls._of(build(scores, np.tile([1.0, 0.0], len(scores)), np.arange(len(scores) + 1), spec), spec)

    @property
    def bounds(self) -> Pair:
        """The least and greatest possible loss."""
        return self._spec.bounds

    @property
    def domain(self) -> Pair:
        """The least and greatest lambda."""
        return self._spec.domain

    @property
    def cutoff(self) -> bool:
        """Whether the sets grow as lambda falls."""
        return self._spec.cutoff

    @property
    def counted(self) -> Array:
        """For each row, whether it counts towards n."""
        return counted_rows(self._steps)

    def __len__(self) -> int:
        return len(self._steps)

    def __repr__(self) -> str:
        return f"<StepLosses of {len(self):,} rows, with {len(self._steps.parts().points):,} breakpoints>"

    def __getstate__(self) -> tuple[tuple[Array, ...], tuple[object, ...]]:
        return tuple(self._steps.parts()), tuple(self._spec)

    def __setstate__(self, state: tuple[tuple[Array, ...], tuple[Any, ...]]) -> None:
        self._steps, self._spec = restore_steps(*state[0]), LossSpec(*state[1])

    def __call__(self, lam: float) -> Array:
        """Each row's loss at `lam`, NaN where it is not counted. Beyond the domain it is that of the nearer end."""
        t = self._spec.mirror(real(lam, "lam"))
        losses = self._steps.at(t)
        if self._spec.selective:  # a row counts from its one breakpoint on
            parts = self._steps.parts()
            unanswered = np.ones(len(self), bool)
            unanswered[np.diff(parts.offsets) > 0] = parts.points > t
            losses[unanswered] = np.nan
        if self._spec.pooled:
            weights = self._steps.parts().firsts
            np.divide(losses, weights, out=losses, where=weights > 0)
        return losses

    def __getitem__(self, index: Any) -> "StepLosses":
        """Some rows: by an integer, a slice, integers or booleans."""
        if not isinstance(index, slice):
            single = np.ndim(index) == 0
            index = np.array([range(len(self))[operator.index(index)]]) if single else np.arange(len(self))[index]
        return self._of(StepRows(self._steps)[index].steps, self._spec)

    def concatenate(self: "StepLosses | Iterable[StepLosses]", *others: "StepLosses") -> "StepLosses":
        """All the rows of several, as `StepLosses.concatenate([a, b])` or `a.concatenate(b)`."""
        many, spec = _gather(self, *others)
        return StepLosses._of(kernels.concatenate_steps(many), spec)

    def maximum(self: "StepLosses | Iterable[StepLosses]", *others: "StepLosses") -> "StepLosses":
        """Each sample's worst of several losses, as `StepLosses.maximum([a, b])` or `a.maximum(b)`."""
        many, spec = _gather(self, *others)
        _require_mean_of_samples(spec, "maximum")
        if any(not np.array_equal(counted_rows(steps), counted_rows(many[0])) for steps in many):
            raise ValueError("maximum needs losses with the same number of rows, and the same rows counted")
        return StepLosses._of(reduce(kernels.maximum, many), spec)

    def envelope(self) -> "StepLosses":
        """Each row's greatest loss at these sets or any larger. It never rises, and it bounds the row's own loss."""
        _require_mean_of_samples(self._spec, "envelope")
        return self._of(kernels.envelope(self._steps), self._spec._replace(monotone=True))

    def exceeds(self, a: float) -> "StepLosses":
        """The losses 1{L > a}. Their risk is the chance that the loss is above `a`."""
        a = real(a, "a")
        spec = self._spec
        _require_mean_of_samples(spec, "exceeds")
        spec = spec._replace(bounds=(0.0, 1.0), binary=True, vanishes=spec.vanishes and a >= spec.bounds[0])
        return self._of(kernels.exceeds(self._steps, a), spec)

    def risk_curve(self) -> RiskCurve:
        """The mean loss at every lambda. The losses need not be monotone."""
        source = MemorySource(as_rows(self))
        rises = ""
        try:
            tally = source.fold(Window(monotone=self._spec.monotone))
        except kernels.RowError as error:
            tally = source.fold(Window(monotone=False))
            rises = str(error)
        pieces = merged(tally, self._spec)
        if not pieces.summary.n:
            raise ValueError("there are no rows that count, so there is no risk")
        return RiskCurve(pieces, Words(), rises)

    def calibrate(
        self,
        *,
        alpha: float,
        curve: bool = True,
        workers: int | None = None,
        delta: float | None = None,
        inequality: str | None = None,
        seed: int | None = None,
        weights: ArrayLike | None = None,
        clusters: Data | None = None,
    ) -> Calibration:
        """Returns the `Calibration` of these losses. The options are those of `crcx.calibrate`."""
        options = Options(delta, inequality, seed, weights=weights, clusters=clusters, curve=curve)
        with using(workers):
            return accepted(Calibration(WithoutLoss(self._spec), fit_rows(as_rows(self), alpha, options)))

    def learn_then_test(
        self,
        *,
        alpha: float,
        delta: float,
        starts: Starts = None,
        inequality: str | None = None,
        clusters: Data | None = None,
        seed: int | None = None,
        workers: int | None = None,
    ) -> Calibration:
        """Returns a `Calibration` for losses that need not be monotone, as `crcx.learn_then_test` does."""
        options = Options(delta, inequality, seed, clusters=clusters, walks=True, starts=starts)
        with using(workers):
            return accepted(Calibration(WithoutLoss(self._spec), fit_rows(as_rows(self), alpha, options)))


def as_rows(losses: StepLosses) -> Rows:
    return rows_of(losses._steps, losses._spec)


def as_step_losses(rows: Rows) -> StepLosses:
    return StepLosses._of(rows.steps(), rows.spec)


def build(
    points: Array, values: Array, offsets: Array, spec: LossSpec, counted: ArrayLike | None = None
) -> kernels.Steps:
    if counted is not None:
        counted = as_column(counted, "counted", len(offsets) - 1)
        refuse_first((counted != 0) & (counted != 1), counted, None, "counted", "{} is neither True nor False.")
        counted = contiguous(counted, bool)
    points = contiguous(points, np.float64)
    values = contiguous(values, np.float64)
    return kernels.build_steps(
        points, values, contiguous(offsets, np.int64), counted, spec.bounds, spec.ends, spec.cutoff, spec.selective
    )


def _vector(value: Any, name: str) -> Array:
    array = as_numbers(value, name)
    if array.ndim != 1:
        raise ValueError(f"{name} must have one axis, not shape {array.shape}")
    return array


def _row_offsets(rows: Items, name: str) -> Array:
    if any(np.ndim(row) != 1 for row in (rows[:1] if isinstance(rows, np.ndarray) else rows)):
        raise ValueError(f"{name} must be a 2-D array or a list of lists, with one row for each sample")
    return offsets_of(rows)


def _gather(*groups: Any) -> tuple[list[kernels.Steps], LossSpec]:
    many = [steps for group in groups for steps in (group if isinstance(group, Iterable) else [group])]
    if not many:
        raise ValueError("there are no StepLosses to combine")
    if not all(isinstance(steps, StepLosses) for steps in many):
        raise TypeError("only StepLosses can be combined")
    return [steps._steps for steps in many], reduce(LossSpec.joined, [steps._spec for steps in many])


def _require_mean_of_samples(spec: LossSpec, name: str) -> None:
    if spec.selective:
        raise ValueError(f"{name} is for losses of each sample; selective risk is a mean over the samples kept")
    if spec.pooled:
        raise ValueError(f"{name} is for losses of each sample; a pooled risk is a mean over items")


class OwnEngine(Engine):
    """Goes through the methods that the user wrote, which `own` names."""

    reads = "own"
    sizes_grow = False
    rounding = Rounding(whole=True)

    def __init__(self, loss: Any, own: set[str]) -> None:
        self.loss = loss
        self.has_sizes = "measure" in own
        classes = getattr(loss, "classes", None)
        self.classes = tuple(classes) if isinstance(classes, Iterable) else None

    def describe(self) -> Words:
        return Words(f"Your own: {self.loss!r}.", f"Those of {type(self.loss).__name__}.predict at lambda_hat.")

    def read(self, scores: Any, labels: Any) -> Rows:
        """Large arrays go through `steps` a chunk at a time; anything else goes whole, as the user gave it."""
        inputs = self._inputs(scores)
        arrays = all(isinstance(part, np.ndarray) and part.ndim for part in (scores, labels))
        if arrays and len(scores) == len(labels) and len(parts := chunks(scores)) > 1:
            spec = _checked_rows(self.loss, scores[parts[0]], labels[parts[0]]).spec
            return Rows(spec, (scores, labels), partial(_steps_within, self.loss, spec), inputs=inputs)
        return _checked_rows(self.loss, scores, labels)._replace(inputs=inputs)

    def _inputs(self, scores: Data) -> InputSpec:
        shape = tuple(scores.shape[1:]) if hasattr(scores, "shape") else None
        return InputSpec(shape, by_sample=isinstance(scores, Runs))

    def sets(self, scores: Data, lam: Thresholds) -> Any:
        return predict_each(self.loss.predict, lam, scores) if np.ndim(lam) else self.loss.predict(scores, lam)

    def measure(self, scores: Data, labels: Data, lam: Thresholds) -> Measured:
        return measure_each(self.loss.measure, lam, scores, labels)._replace(inputs=self._inputs(scores))

    def per_class(self, one_label_a_row: bool) -> PerClassPredictor:
        return ByMembership(self) if one_label_a_row else ByChannel(self, keeps_axis=True)


class StoredSubclass(Wrapper):
    """A subclass of a built-in loss with the methods in `own`, which a result from before 0.4.0 may hold."""

    def __init__(self, loss: Any, inner: Engine, own: set[str]) -> None:
        super().__init__(loss, OwnEngine(loss, own) if "predict" in own else inner)
        self.parent, self.own, self.spec = inner, own, None

    def _refuse(self, *arguments: object, **keywords: object) -> NoReturn:
        raise TypeError(
            f"{type(self.loss).__name__} overrides {' and '.join(sorted(self.own))} of a built-in loss, which the "
            "kernels would bypass. Subclass crcx.Loss, and call the built-in loss from your methods."
        )

    read = measure = _refuse

    def describe(self) -> Words:
        return (self.parent if self.own == {"measure"} else OwnEngine(self.loss, self.own)).words

    def per_class(self, one_label_a_row: bool) -> PerClassPredictor:
        inherited = self.parent.per_class(one_label_a_row)
        if isinstance(inherited, ByTrueClass) and self.own != {"measure"}:
            return ByMembership(self)
        return dataclasses.replace(inherited, engine=self)  # type: ignore[type-var]

    def cut(self, lam: Thresholds) -> None:
        """Nothing may bypass its own methods."""


def _checked_rows(loss: Any, scores: Any, labels: Any) -> Rows:
    steps = loss.steps(scores, labels)
    name = type(loss).__name__
    if not isinstance(steps, StepLosses):
        raise TypeError(f"{name}.steps must return StepLosses, not {type(steps).__name__}")
    # A tuple or a mapping may hold several columns rather than rows.
    sized = [part for part in (scores, labels) if isinstance(part, (list, Runs)) or getattr(part, "ndim", False)]
    if lengths := [len(part) for part in sized if len(part) != len(steps)]:
        raise ValueError(
            f"{name}.steps gave {len(steps):,} rows for {lengths[0]:,} input rows. "
            "To skip rows, mark the others with counted=."
        )
    return as_rows(steps)


def _steps_within(loss: Any, spec: LossSpec, scores: Data, labels: Data) -> Steps:
    rows = _checked_rows(loss, scores, labels)
    spec.joined(rows.spec)
    return rows.steps()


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


@engine_of.register
def _engine_of_own(loss: Loss) -> Engine:
    return OwnEngine(loss, overridden(loss, Loss))
