"""The whole empirical risk, as a step function."""

from typing import Any, NamedTuple

import numpy as np

from crcx._input.arrays import Array, as_numbers
from crcx._input.checks import Frozen, announce
from crcx._input.precision import Gap
from crcx._input.threads import run, thread_count, using
from crcx._solver.budget import Summary, mean_budget, mean_concern
from crcx._solver.traits import NOT_MONOTONE, LossSpec, Words
from crcx._support import cached
from crcx_ext.kernels import Merger, Tally

HEAVY_TIES = 16  # breakpoints for each distinct one


class Points(NamedTuple):
    """Piece i lies between points i - 1 and i."""

    points: Array
    sums: Array  # on each piece
    drops: Array  # at each point
    ties: Array
    most_ties: int
    largest_drop: float


class Pieces:
    """A large curve is only surveyed at first, which finds its ties and jumps. It is written out when asked for."""

    def __init__(self, spec: LossSpec, summary: Summary, state: Points | Merger) -> None:
        self.spec, self.summary, self._state = spec, summary, state
        if isinstance(state, Points):
            self.size = len(state.points)
            self.most_ties = state.most_ties
            self.largest_drop = state.largest_drop
        else:
            self.size, self.most_ties, self.largest_drop, self._task_sums = state.survey(run)
            self._workers = thread_count()
            self._looks_left = max(2, state.task_count // 4)
            if self.size * HEAVY_TIES < state.items:  # a result should not keep much to stand for little
                self._state = Points(*state.whole(run))

    @property
    def whole(self) -> Points:
        state = self._state
        if isinstance(state, Merger):
            with using(self._workers):
                self._state = state = Points(*state.whole(run))
        return state

    def counts(self) -> Array:
        """How many samples each piece's risk is a mean of."""
        if not self.spec.selective:
            return np.broadcast_to(self.summary.mass, self.size + 1)
        counts = np.zeros(self.size + 1, np.int64)
        counts[1:] = self.whole.ties
        return np.cumsum(counts, out=counts)

    def gap_at(self, t: float) -> Gap:
        points = self.whole.points
        piece = int(points.searchsorted(t, "right"))
        return points.item(piece - 1) if piece else -np.inf, points.item(piece) if piece < self.size else np.inf

    def first_within(self, budget: float) -> tuple[float, float]:
        """The least t whose sum is within the budget, or else the last end; and that sum. Sums must never rise."""
        if budget < self.summary.end:
            return self.spec.ends[1], self.summary.end
        if budget >= self.summary.start:
            return self.spec.ends[0], self.summary.start
        state = self._state
        if isinstance(state, Merger) and self._looks_left > 0:  # many looks would cost more than the whole
            self._looks_left -= 1
            part = Points(*state.part(int(np.count_nonzero(self._task_sums > budget))))
        else:
            part = self.whole
        piece = len(part.sums) - int(part.sums[::-1].searchsorted(budget, "right"))
        return part.points.item(piece - 1), part.sums.item(piece)


def merged(tally: Tally, spec: LossSpec, lazily: bool = False) -> Pieces:
    """Uses up a tally of the widest window."""
    summary = Summary(*tally.summary())
    merger = Merger(tally, run)
    return Pieces(spec, summary, merger if lazily and merger.task_count > 1 else Points(*merger.whole(run)))


def first_within(ends: tuple[float, float], points: Array, sums: Array, budgets: Any) -> Array:
    """The t of `Pieces.first_within`, for many budgets."""
    piece = len(sums) - sums[::-1].searchsorted(budgets, "right")
    inner = points.take(piece - 1, mode="clip") if len(points) else 0.0
    return np.where(piece == 0, ends[0], np.where(piece > len(points), ends[1], inner))


def _numbers(value: Any, name: str) -> Array:
    array = as_numbers(value, name).astype(np.float64)
    if np.isnan(array).any():
        raise ValueError(f"{name} must not be NaN")
    return array


class RiskCurve(Frozen):
    """The mean loss of the calibration samples at every lambda, exactly.

    It comes from `Calibration.curve` or `StepLosses.risk_curve`, and its arrays are read-only.

    >>> import crcx
    >>> curve = crcx.StepLosses.from_scores([1, 2, 2, 4]).risk_curve()
    >>> curve.breakpoints, curve.ties, curve.risk
    (array([1., 2., 4.]), array([1, 2, 1]), array([1.  , 0.75, 0.25, 0.  ]))
    >>> float(curve(2.5)), float(curve.lambda_hat(0.4))
    (0.25, 2.0)
    """

    __module__ = "crcx"

    _pieces: Pieces
    _words: Words
    _refusal: str  # why lambda_hat cannot be given, if it cannot

    def __init__(self, pieces: Pieces, words: Words, refusal: str = "") -> None:
        vars(self).update(_pieces=pieces, _words=words, _refusal=refusal if pieces.spec.monotone else NOT_MONOTONE)

    def __getstate__(self) -> dict[str, Any]:
        # The public arrays are made again on demand, since unpickled arrays are writeable.
        pieces, words = self._pieces, self._words
        state = {"frame": tuple(pieces.spec), "summary": tuple(pieces.summary), **pieces.whole._asdict()}
        return state | {"hints": (words.out_of_reach, words.at_the_end, words.shrinks), "rises": self._refusal}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = {name.removeprefix("_"): value for name, value in state.items()}
        points = Points(*(state[name] for name in Points._fields))
        pieces = Pieces(LossSpec(*state["frame"]), Summary(*state["summary"]), points)
        out_of_reach, at_the_end, *_, shrinks = state.get("hints", ("", "", False))
        words = Words(out_of_reach=out_of_reach, at_the_end=at_the_end, shrinks=shrinks)
        RiskCurve.__init__(self, pieces, words, state["rises"] or "")

    def __repr__(self) -> str:
        return f"<RiskCurve of {self._pieces.summary.n:,} samples, with {self._pieces.size:,} breakpoints>"

    def _mirrored(self, array: Array) -> Array:
        """From along t to along lambda, or back, and read-only."""
        view = array[::-1] if self._pieces.spec.cutoff else array[:]
        view.flags.writeable = False
        return view

    @cached
    def breakpoints(self) -> Array:
        """The distinct lambda at which some sample's loss jumps, ascending."""
        return self._mirrored(self._pieces.spec.mirror(self._pieces.whole.points))

    @cached
    def risk(self) -> Array:
        """The risk below the first breakpoint, between each two, and above the last."""
        pieces = self._pieces
        counts = np.maximum(pieces.counts(), 1) if pieces.spec.selective else pieces.summary.mass or np.nan
        return self._mirrored(pieces.spec.unscale(pieces.whole.sums / counts))

    @cached
    def jumps(self) -> Array:
        """How far the risk falls at each breakpoint as the sets grow."""
        pieces = self._pieces
        if pieces.spec.selective:
            return self._mirrored(-np.diff(self._mirrored(self.risk)))
        return self._mirrored(pieces.whole.drops / pieces.summary.mass * pieces.spec.span)

    @cached
    def ties(self) -> Array:
        """How many samples' losses jump at each breakpoint."""
        return self._mirrored(self._pieces.whole.ties.astype(np.int64))

    def __call__(self, lam: Any) -> Any:
        """The risk at a lambda, or at each of many, in O(log N). Beyond the domain it is that of the nearer end."""
        piece = np.searchsorted(self._pieces.whole.points, self._pieces.spec.mirror(_numbers(lam, "lam")), "right")
        return self._mirrored(self.risk)[piece]

    def lambda_hat(self, alpha: Any) -> Any:
        """The threshold that keeps the expected loss at most `alpha`, for one level or many, in O(log N) each."""
        if self._refusal:
            raise ValueError(self._refusal)
        spec, summary = self._pieces.spec, self._pieces.summary
        if isinstance(alpha, float):
            budget = mean_budget(spec, spec.check_alpha(alpha), summary.mass)
            lam = spec.mirror(self._pieces.first_within(budget)[0])
            concern = mean_concern(spec, alpha, summary, summary.mass > 0 and summary.end <= budget, self._words)
            announce(concern or self._words.at(spec, lam))
            return np.float64(lam)
        levels = _numbers(alpha, "alpha")
        whole = self._pieces.whole
        if levels.size:
            spec.check_alpha(levels.max())
            self.lambda_hat(float(levels.min()))  # whatever is amiss at some level is so at the least
        return spec.mirror(first_within(spec.ends, whole.points, whole.sums, mean_budget(spec, levels, summary.mass)))


def pieces_of(curve: RiskCurve | None) -> Pieces | None:
    return None if curve is None else curve._pieces
