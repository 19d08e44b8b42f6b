"""Pictures that are drawn from the curve of one calibration."""

import warnings
from typing import Any

import numpy as np

from crcx import Calibration, CalibrationWarning, RiskCurve
from crcx.plot._style import DATA, MARK, TARGET, inches, legend, new_axes

COLUMNS = 2000  # more than a picture has pixels across


def _require_one(result: Any, *kinds: type) -> None:
    if not isinstance(result, kinds):
        raise TypeError(f"this plot needs one Calibration, such as result[group] or result[k], not {result!r}")


def _staircase(curve: RiskCurve, low: float, high: float) -> tuple[Any, Any]:
    """Corners from `low` to `high`. Steps that share a pixel become the least and greatest risk among them."""
    first = np.searchsorted(curve.breakpoints, low)
    stop = np.searchsorted(curve.breakpoints, high, "right")
    points = curve.breakpoints[first:stop]
    risk = curve.risk[first : stop + 1]
    if len(points) <= 4 * COLUMNS:
        return np.concatenate([[low], points, [high]]), np.append(risk, risk[-1])
    even_in_lambda = np.searchsorted(points, np.linspace(points[0], points[-1], COLUMNS))
    starts = np.union1d(even_in_lambda, np.arange(0, len(points), len(points) // COLUMNS))
    after = risk[1:]
    last = after[np.append(starts[1:], len(after)) - 1]
    corners = np.column_stack([np.minimum.reduceat(after, starts), np.maximum.reduceat(after, starts), last])
    return np.concatenate([[low], points[starts].repeat(3), [high]]), np.concatenate(
        [risk[:1], corners.ravel(), last[-1:]]
    )


def risk_curve(cal: Calibration | RiskCurve, *, zoom: bool = True, ax: Any = None) -> Any:
    """The exact staircase of the empirical risk, with alpha and the threshold marked. `zoom` adds an inset on them."""
    _require_one(cal, Calibration, RiskCurve)
    curve = cal if isinstance(cal, RiskCurve) else cal.curve
    ax = new_axes(ax, "threshold λ", "empirical risk")
    points = curve.breakpoints
    lam = float(cal.lambda_hat) if isinstance(cal, Calibration) else np.nan
    shown = [point for point in (*points[:1], *points[-1:], lam) if np.isfinite(point)] or [0.0]
    margin = 0.03 * (max(shown) - min(shown)) or 0.5
    views = [(ax, min(shown) - margin, max(shown) + margin)]
    if zoom and np.isfinite(lam) and len(points) > 200:
        at = int(np.searchsorted(points, lam))
        near = points[max(at - 12, 0) : at + 13]
        views.append((_inset(ax, curve), min(near[0], lam), max(near[-1], lam)))
    for view, low, high in views:
        x, y = _staircase(curve, low, high)
        view.plot(x, y, drawstyle="steps-post", color=DATA, label="empirical risk")
        if isinstance(cal, Calibration):
            view.axhline(cal.alpha, color=TARGET, linestyle="--", linewidth=1, label=f"α = {cal.alpha:g}")
        if isinstance(cal, Calibration) and np.isfinite(lam):
            view.axvline(lam, color=MARK, linestyle=":", linewidth=1, label=f"$\\hat\\lambda$ = {lam:.6g}")
            view.plot(lam, cal.empirical_risk, "o", color=MARK, markersize=4)
        if view is not ax:
            view.tick_params(labelsize="x-small")
            view.locator_params(nbins=3 if inches(ax)[0] > 4 else 2)
            view.ticklabel_format(useOffset=False)
            if inches(ax)[0] <= 4:  # two long numbers would run into each other
                view.set_xticks([lam], [f"{lam:.4g}"])
    legend(ax)
    return ax


def _inset(ax: Any, curve: RiskCurve) -> Any:
    """In the upper corner that the staircase leaves free, or else in room made above it."""
    top = curve.risk.max()
    first, last = curve.breakpoints[[0, -1]]
    left, right = (curve(np.linspace(end, (first + last) / 2, 50)).max() for end in (first, last))
    if min(left, right) > 0.56 * top:
        ax.set_ylim(0, 2 * min(left, right))
    inset = ax.inset_axes((0.04 if left < right else 0.61, 0.62, 0.36, 0.35))
    inset.yaxis.set_ticks_position("right" if left < right else "left")  # away from the axes' own
    return inset


def _mean_size(sizes: Any) -> float:
    """Of the rows that have one: an image without a box has no mean area."""
    known = np.asarray(sizes, float)[~np.isnan(sizes)]
    return float(known.mean()) if len(known) else np.nan


def set_size(cal: Calibration, scores: Any, labels: Any, *, alphas: Any = None, ax: Any = None) -> Any:
    """The mean set size on these rows against the level of expected loss, by default from alpha / 5 to 3 alpha."""
    _require_one(cal, Calibration)
    if cal.loss is None or cal.delta is not None:
        raise ValueError("set_size needs a calibration of the expected loss, made from scores: one without delta")
    lower, upper = cal.bounds
    with warnings.catch_warnings():
        if alphas is None:
            warnings.simplefilter("ignore", CalibrationWarning)  # of levels that nobody asked for
            alphas = lower + (cal.alpha - lower) * np.linspace(0.2, 3, 29)
            least = (min(cal.curve.risk[[0, -1]]) * cal.n + upper) / (cal.n + 1)
            alphas = alphas[(alphas < upper) & (alphas >= least)]
        alphas = np.sort(np.asarray(alphas, float))
        lams = cal.curve.lambda_hat(alphas)
    sizes = [_mean_size(cal.loss.measure(scores, labels, lam)[1]) for lam in (*lams, cal.lambda_hat)]
    ax = new_axes(ax, "level α", "mean set size")
    ax.plot(alphas, sizes[:-1], ".-", color=DATA)
    ax.plot(cal.alpha, sizes[-1], "o", color=TARGET, label=f"α = {cal.alpha:g}: size {sizes[-1]:.3g}")
    legend(ax)
    return ax
