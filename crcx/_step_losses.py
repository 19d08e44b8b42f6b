"""Each sample's loss as a step function of lambda."""

import operator
from collections.abc import Iterable
from functools import reduce
from typing import Any

import numpy as np

from crcx._core.arrays import Array, Items, as_column, as_items, as_numbers, contiguous, flat, offsets_of, refuse_first
from crcx._core.budget import Hints
from crcx._core.curve import RiskCurve
from crcx._core.errors import real
from crcx._core.frame import EVERYWHERE, Frame, checked_frame
from crcx._core.pieces import merged
from crcx._core.rows import Rows, StepRows, counted_rows, rows_of
from crcx._core.solver import Window
from crcx._core.threads import using
from crcx._guarantees.options import named_options
from crcx._results.calibration import Calibration
from crcx._road import calibrate_source, walk_facts
from crcx._rules import Fixed
from crcx._sources.memory import MemorySource
from crcx_ext import kernels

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
    __slots__ = ("_frame", "_steps")
    _frame: Frame
    _steps: kernels.Steps

    def __init__(
        self,
        breakpoints: Any,
        values: Any,
        *,
        bounds: Pair = (0, 1),
        domain: Pair = EVERYWHERE,
        cutoff: bool = False,
        counted: Any = None,
    ) -> None:
        points = as_items(breakpoints, "breakpoints")
        losses = as_items(values, "values")
        if len(points) != len(losses):
            raise ValueError(f"there are {len(points):,} rows of breakpoints, but {len(losses):,} of values")
        offsets = _row_offsets(points, "breakpoints")
        sizes = np.diff(_row_offsets(losses, "values"))
        problem = "it has {} values, but needs one more than it has breakpoints."
        refuse_first(sizes != np.diff(offsets) + 1, sizes, None, "values", problem)
        self._frame = checked_frame(bounds, domain, cutoff)
        self._steps = build(flat(points), flat(losses), offsets, self._frame, counted)

    @classmethod
    def _of(cls, steps: kernels.Steps, frame: Frame) -> "StepLosses":
        made = object.__new__(cls)
        made._steps, made._frame = steps, frame
        return made

    @classmethod
    def from_flat(
        cls,
        breakpoints: Any,
        values: Any,
        offsets: Any,
        *,
        bounds: Pair = (0, 1),
        domain: Pair = EVERYWHERE,
        cutoff: bool = False,
        counted: Any = None,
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
        frame = checked_frame(bounds, domain, cutoff)
        return cls._of(build(points, losses, contiguous(starts, np.int64), frame, counted), frame)

    @classmethod
    def from_table(
        cls, table: Any, lambdas: Any, *, bounds: Pair = (0, 1), cutoff: bool = False, counted: Any = None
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
    def from_scores(cls, scores: Any) -> "StepLosses":
        """The losses 1{lambda < score} of split conformal prediction, from one nonconformity score a sample."""
        scores = as_numbers(scores, "scores")
        scores = as_column(scores, "scores", len(scores) if scores.ndim else 1)
        refuse_first(scores != scores, scores, None, "scores", "the score is NaN. Mend it or remove the row.")
        frame = Frame(binary=True, vanishes=True)
        return cls._of(build(scores, np.tile([1.0, 0.0], len(scores)), np.arange(len(scores) + 1), frame), frame)

    @property
    def bounds(self) -> Pair:
        """The least and greatest possible loss."""
        return self._frame.bounds

    @property
    def domain(self) -> Pair:
        """The least and greatest lambda."""
        return self._frame.domain

    @property
    def cutoff(self) -> bool:
        """Whether the sets grow as lambda falls."""
        return self._frame.cutoff

    @property
    def counted(self) -> Array:
        """For each row, whether it counts towards n."""
        return counted_rows(self._steps)

    def __len__(self) -> int:
        return len(self._steps)

    def __repr__(self) -> str:
        return f"<StepLosses of {len(self):,} rows, with {len(self._steps.parts().points):,} breakpoints>"

    def __reduce__(self) -> tuple[Any, ...]:
        return self._of, (self._steps, self._frame)

    def __call__(self, lam: float) -> Array:
        """Each row's loss at `lam`, NaN where it is not counted. Beyond the domain it is that of the nearer end."""
        t = self._frame.mirror(real(lam, "lam"))
        losses = self._steps.at(t)
        if self._frame.selective:  # a row counts from its one breakpoint on
            parts = self._steps.parts()
            unanswered = np.ones(len(self), bool)
            unanswered[np.diff(parts.offsets) > 0] = parts.points > t
            losses[unanswered] = np.nan
        if self._frame.pooled:
            weights = self._steps.parts().firsts
            np.divide(losses, weights, out=losses, where=weights > 0)
        return losses

    def __getitem__(self, index: Any) -> "StepLosses":
        """Some rows: by an integer, a slice, integers or booleans."""
        if not isinstance(index, slice):
            single = np.ndim(index) == 0
            index = np.array([range(len(self))[operator.index(index)]]) if single else np.arange(len(self))[index]
        return self._of(StepRows(self._steps)[index].steps, self._frame)

    def concatenate(self: "StepLosses | Iterable[StepLosses]", *others: Any) -> "StepLosses":
        """All the rows of several, as `StepLosses.concatenate([a, b])` or `a.concatenate(b)`."""
        many, frame = _gather(self, *others)
        return StepLosses._of(kernels.concatenate_steps(many), frame)

    def maximum(self: "StepLosses | Iterable[StepLosses]", *others: Any) -> "StepLosses":
        """Each sample's worst of several losses, as `StepLosses.maximum([a, b])` or `a.maximum(b)`."""
        many, frame = _gather(self, *others)
        _require_mean_of_samples(frame, "maximum")
        if any(not np.array_equal(counted_rows(steps), counted_rows(many[0])) for steps in many):
            raise ValueError("maximum needs losses with the same number of rows, and the same rows counted")
        return StepLosses._of(reduce(kernels.maximum, many), frame)

    def envelope(self) -> "StepLosses":
        """Each row's greatest loss at these sets or any larger. It never rises, and it bounds the row's own loss."""
        _require_mean_of_samples(self._frame, "envelope")
        return self._of(kernels.envelope(self._steps), self._frame._replace(monotone=True))

    def exceeds(self, a: float) -> "StepLosses":
        """The losses 1{L > a}. Their risk is the chance that the loss is above `a`."""
        a = real(a, "a")
        frame = self._frame
        _require_mean_of_samples(frame, "exceeds")
        frame = frame._replace(bounds=(0.0, 1.0), binary=True, vanishes=frame.vanishes and a >= frame.bounds[0])
        return self._of(kernels.exceeds(self._steps, a), frame)

    def risk_curve(self) -> RiskCurve:
        """The mean loss at every lambda. The losses need not be monotone."""
        source = MemorySource(as_rows(self))
        rises = ""
        try:
            tally = source.fold(Window(monotone=self._frame.monotone))
        except kernels.RowError as error:
            tally = source.fold(Window(monotone=False))
            rises = str(error)
        pieces = merged(tally, self._frame)
        if not pieces.summary.n:
            raise ValueError("there are no rows that count, so there is no risk")
        return RiskCurve(pieces, Hints(), rises)

    def calibrate(self, *, alpha: float, **options: Any) -> Calibration:
        """Find the threshold for these losses. Takes the options of `crcx.calibrate`."""
        curve = options.pop("curve", True)
        with using(options.pop("workers", None)):
            return calibrate_source(MemorySource(as_rows(self)), alpha, curve, named_options(options))

    def learn_then_test(self, *, alpha: float, delta: float, **options: Any) -> Calibration:
        """Certify a threshold for losses that need not be monotone. Takes the options of `crcx.learn_then_test`."""
        starts = options.pop("starts", None)
        if "weights" in options:
            raise TypeError("got an unexpected keyword argument 'weights'")
        facts = walk_facts(as_rows(self), alpha, starts, named_options(options | {"delta": delta}))
        return Calibration(None, Fixed(facts))


def as_rows(losses: StepLosses) -> Rows:
    return rows_of(losses._steps, losses._frame)


def as_step_losses(rows: Rows) -> StepLosses:
    return StepLosses._of(rows.steps(), rows.frame)


def build(points: Array, values: Array, offsets: Array, frame: Frame, counted: Any = None) -> kernels.Steps:
    if counted is not None:
        counted = as_column(counted, "counted", len(offsets) - 1)
        refuse_first((counted != 0) & (counted != 1), counted, None, "counted", "{} is neither True nor False.")
        counted = contiguous(counted, bool)
    points = contiguous(points, np.float64)
    values = contiguous(values, np.float64)
    return kernels.build_steps(
        points, values, contiguous(offsets, np.int64), counted, frame.bounds, frame.ends, frame.cutoff, frame.selective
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


def _gather(*groups: Any) -> tuple[list[kernels.Steps], Frame]:
    many = [steps for group in groups for steps in (group if isinstance(group, Iterable) else [group])]
    if not many:
        raise ValueError("there are no StepLosses to combine")
    if not all(isinstance(steps, StepLosses) for steps in many):
        raise TypeError("only StepLosses can be combined")
    return [steps._steps for steps in many], reduce(Frame.joined, [steps._frame for steps in many])


def _require_mean_of_samples(frame: Frame, name: str) -> None:
    if frame.selective:
        raise ValueError(f"{name} is for losses of each sample; selective risk is a mean over the samples kept")
    if frame.pooled:
        raise ValueError(f"{name} is for losses of each sample; a pooled risk is a mean over items")
