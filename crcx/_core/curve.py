"""The whole empirical risk, as a step function."""

from typing import Any

import numpy as np

from crcx._core.arrays import Array, as_numbers
from crcx._core.budget import Hints, Summary, mean_budget, mean_concern
from crcx._core.errors import Frozen, announce
from crcx._core.frame import NOT_MONOTONE, Frame
from crcx._core.pieces import Pieces, Points, first_within
from crcx._support import cached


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
    _hints: Hints
    _refusal: str  # why lambda_hat cannot be given, if it cannot

    def __init__(self, pieces: Pieces, hints: Hints, refusal: str = "") -> None:
        vars(self).update(_pieces=pieces, _hints=hints, _refusal=refusal if pieces.frame.monotone else NOT_MONOTONE)

    def __getstate__(self) -> dict[str, Any]:
        # The public arrays are made again on demand, since unpickled arrays are writeable.
        pieces = self._pieces
        state = {"frame": tuple(pieces.frame), "summary": tuple(pieces.summary), **pieces.whole._asdict()}
        return {f"_{name}": value for name, value in state.items()} | {
            "_hints": tuple(self._hints._replace(doubt=None)),
            "_rises": self._refusal,
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        points = Points(*(state[f"_{name}"] for name in Points._fields))
        pieces = Pieces(Frame(*state["_frame"]), Summary(*state["_summary"]), points)
        RiskCurve.__init__(self, pieces, Hints(*state.get("_hints", ()))._replace(doubt=None), state["_rises"] or "")

    def __repr__(self) -> str:
        return f"<RiskCurve of {self._pieces.summary.n:,} samples, with {self._pieces.size:,} breakpoints>"

    def _mirrored(self, array: Array) -> Array:
        """From along t to along lambda, or back, and read-only."""
        view = array[::-1] if self._pieces.frame.cutoff else array[:]
        view.flags.writeable = False
        return view

    @cached
    def breakpoints(self) -> Array:
        """The distinct lambda at which some sample's loss jumps, ascending."""
        return self._mirrored(self._pieces.frame.mirror(self._pieces.whole.points))

    @cached
    def risk(self) -> Array:
        """The risk below the first breakpoint, between each two, and above the last."""
        pieces = self._pieces
        counts = np.maximum(pieces.counts(), 1) if pieces.frame.selective else pieces.summary.mass or np.nan
        return self._mirrored(pieces.frame.unscale(pieces.whole.sums / counts))

    @cached
    def jumps(self) -> Array:
        """How far the risk falls at each breakpoint as the sets grow."""
        pieces = self._pieces
        if pieces.frame.selective:
            return self._mirrored(-np.diff(self._mirrored(self.risk)))
        return self._mirrored(pieces.whole.drops / pieces.summary.mass * pieces.frame.span)

    @cached
    def ties(self) -> Array:
        """How many samples' losses jump at each breakpoint."""
        return self._mirrored(self._pieces.whole.ties.astype(np.int64))

    def __call__(self, lam: Any) -> Any:
        """The risk at a lambda, or at each of many, in O(log N). Beyond the domain it is that of the nearer end."""
        piece = np.searchsorted(self._pieces.whole.points, self._pieces.frame.mirror(_numbers(lam, "lam")), "right")
        return self._mirrored(self.risk)[piece]

    def lambda_hat(self, alpha: Any) -> Any:
        """The threshold that keeps the expected loss at most `alpha`, for one level or many, in O(log N) each."""
        if self._refusal:
            raise ValueError(self._refusal)
        frame, summary = self._pieces.frame, self._pieces.summary
        if isinstance(alpha, float):
            budget = mean_budget(frame, frame.check_alpha(alpha), summary.mass)
            lam = frame.mirror(self._pieces.first_within(budget)[0])
            concern = mean_concern(frame, alpha, summary, summary.mass > 0 and summary.end <= budget, self._hints)
            announce(concern or self._hints.at(frame, lam))
            return np.float64(lam)
        levels = _numbers(alpha, "alpha")
        whole = self._pieces.whole
        if levels.size:
            frame.check_alpha(levels.max())
            self.lambda_hat(float(levels.min()))  # whatever is amiss at some level is so at the least
        return frame.mirror(
            first_within(frame.ends, whole.points, whole.sums, mean_budget(frame, levels, summary.mass))
        )
