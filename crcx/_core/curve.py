"""The whole empirical risk, as a step function."""

from collections.abc import Callable
from functools import partial, wraps
from typing import Any

import numpy as np

from crcx._core.arrays import Array, as_numbers
from crcx._core.budget import Summary, mean_budget, mean_concern
from crcx._core.errors import InfeasibleError, warn
from crcx._core.frame import NOT_MONOTONE, Frame
from crcx._core.threads import run
from crcx_ext.kernels import Tally, merge


def _numbers(value: Any, name: str) -> Array:
    array = as_numbers(value, name).astype(np.float64)
    if np.isnan(array).any():
        raise ValueError(f"{name} must not be NaN")
    return array


def least_piece(sums: Array, budget: Any) -> Any:
    """The first piece whose sum is within budget, or one past the last. The sums never rise."""
    return len(sums) - sums[::-1].searchsorted(budget, "right")


def piece_start(frame: Frame, points: Array, piece: Any) -> Any:
    """The t at which a piece begins. One past the last piece gives the end of the domain."""
    inner = points[np.clip(piece - 1, 0, len(points) - 1)] if len(points) else 0.0
    return np.where(piece == 0, frame.ends[0], np.where(piece > len(points), frame.ends[1], inner))


def _kept(make: Callable[[Any], Array]) -> Any:
    """A read-only property whose array is made when it is first asked for."""

    @wraps(make)
    def get(curve: "RiskCurve") -> Array:
        if make.__name__ not in curve._made:
            curve._made[make.__name__] = make(curve)
        return curve._made[make.__name__]

    return property(get)


class RiskCurve:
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

    def __init__(self, tally: Tally, frame: Frame, workers: int | None = None, rises: str | None = None) -> None:
        self._frame, self._summary, self._rises = frame, Summary(*tally.summary()), rises
        self._made: dict[str, Array] = {}
        # These run along t, and hold sums of scaled losses.
        self._points, self._sums, self._drops, self._ties, self._most_ties, self._largest_drop = merge(
            tally, partial(run, workers=workers)
        )

    def __getstate__(self) -> dict[str, Any]:
        # The public arrays are made again on demand, since unpickled arrays are writeable.
        return vars(self) | {"_made": {}}

    def __repr__(self) -> str:
        return f"<RiskCurve of {self._summary.n:,} samples, with {len(self._points):,} breakpoints>"

    def _along_lambda(self, array: Array) -> Array:
        view = array[::-1] if self._frame.cutoff else array[:]
        view.flags.writeable = False
        return view

    def _counts(self) -> Array:
        """How many samples each piece's risk is a mean of."""
        if not self._frame.selective:
            return np.broadcast_to(self._summary.mass, len(self._sums))
        counts = np.zeros(len(self._sums), np.int64)
        counts[1:] = self._ties
        np.cumsum(counts, out=counts)
        return counts

    @_kept
    def breakpoints(self) -> Array:
        """The distinct lambda at which some sample's loss jumps, ascending."""
        return self._along_lambda(self._frame.mirror(self._points))

    @_kept
    def risk(self) -> Array:
        """The risk below the first breakpoint, between each two, and above the last."""
        counts = np.maximum(self._counts(), 1) if self._frame.selective else self._summary.mass or np.nan
        return self._along_lambda(self._frame.unscale(self._sums / counts))

    @_kept
    def jumps(self) -> Array:
        """How far the risk falls at each breakpoint as the sets grow."""
        if self._frame.selective:
            return self._along_lambda(-np.diff(self._along_lambda(self.risk)))
        return self._along_lambda(self._drops / self._summary.mass * self._frame.span)

    @_kept
    def ties(self) -> Array:
        """How many samples' losses jump at each breakpoint."""
        return self._along_lambda(self._ties.astype(np.int64))

    def __call__(self, lam: Any) -> Any:
        """The risk at a lambda, or at each of many, in O(log N). Beyond the domain it is that of the nearer end."""
        piece = np.searchsorted(self._points, self._frame.mirror(_numbers(lam, "lam")), "right")
        return self._along_lambda(self.risk)[piece]

    def lambda_hat(self, alpha: Any) -> Any:
        """The threshold that keeps the expected loss at most `alpha`, for one level or many, in O(log N) each."""
        if self._rises or not self._frame.monotone:
            raise ValueError(self._rises or NOT_MONOTONE)
        frame, levels = self._frame, _numbers(alpha, "alpha")
        if levels.size:
            frame.check_alpha(levels.max())
            least = frame.check_alpha(levels.min())
        piece = least_piece(self._sums, mean_budget(frame, levels, self._summary.mass))
        if np.any(piece > len(self._points)) and (concern := mean_concern(frame, least, self._summary, False)):
            if concern.fatal:
                raise InfeasibleError(concern.text)
            warn(concern.text)
        return frame.mirror(piece_start(frame, self._points, piece))
