"""Pictures of results, with Matplotlib. Each function takes `ax=` and returns it."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from crcx import Calibration, RiskCurve
from crcx._support import optional_module

__all__ = ["binary", "risk_by_group", "risk_curve", "set_size", "validation_risks"]

optional_module("matplotlib", "plot")

_DATA, _TARGET, _MARK = "#1f5fa8", "#c2410c", "#374151"
_COLUMNS = 2000  # more than a picture has pixels across


def _axes(ax: Any, xlabel: str, ylabel: str) -> Any:
    ax = ax or optional_module("matplotlib.pyplot", "plot").subplots(layout="constrained")[1]
    ax.set(xlabel=xlabel, ylabel=ylabel)
    ax.locator_params("x", nbins=6)
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def _require_one(result: Any, *kinds: type) -> None:
    if not isinstance(result, kinds):
        raise TypeError(f"this plot needs one Calibration, such as result[group] or result[k], not {result!r}")


def _staircase(curve: RiskCurve, low: float, high: float) -> tuple[Any, Any]:
    """Corners from `low` to `high`. Steps that share a pixel become the least and greatest risk among them."""
    first, stop = np.searchsorted(curve.breakpoints, low), np.searchsorted(curve.breakpoints, high, "right")
    points, risk = curve.breakpoints[first:stop], curve.risk[first : stop + 1]
    if len(points) <= 4 * _COLUMNS:
        return np.concatenate([[low], points, [high]]), np.append(risk, risk[-1])
    even_in_lambda = np.searchsorted(points, np.linspace(points[0], points[-1], _COLUMNS))
    starts = np.union1d(even_in_lambda, np.arange(0, len(points), len(points) // _COLUMNS))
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
    ax, points = _axes(ax, "threshold λ", "empirical risk"), curve.breakpoints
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
        view.plot(x, y, drawstyle="steps-post", color=_DATA, label="empirical risk")
        if isinstance(cal, Calibration):
            view.axhline(cal.alpha, color=_TARGET, linestyle="--", linewidth=1, label=f"α = {cal.alpha:g}")
        if isinstance(cal, Calibration) and np.isfinite(lam):
            view.axvline(lam, color=_MARK, linestyle=":", linewidth=1, label=f"$\\hat\\lambda$ = {lam:.6g}")
            view.plot(lam, cal.empirical_risk, "o", color=_MARK, markersize=4)
        if view is not ax:
            view.tick_params(labelsize="x-small")
            view.locator_params(nbins=3)
            view.ticklabel_format(useOffset=False)
    _legend(ax)
    return ax


def _inset(ax: Any, curve: RiskCurve) -> Any:
    """In the upper corner that the staircase leaves free, or else in room made above it."""
    top, (first, last) = curve.risk.max(), curve.breakpoints[[0, -1]]
    left, right = (curve(np.linspace(end, (first + last) / 2, 50)).max() for end in (first, last))
    if min(left, right) > 0.56 * top:
        ax.set_ylim(0, 2 * min(left, right))
    return ax.inset_axes((0.13 if left < right else 0.61, 0.62, 0.36, 0.35))


def _legend(ax: Any) -> None:
    ax.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=4, frameon=False, borderaxespad=0.2, fontsize="small")


def set_size(cal: Calibration, scores: Any, labels: Any, *, alphas: Any = None, ax: Any = None) -> Any:
    """The mean set size on these rows against the level of expected loss, by default from alpha / 5 to 3 alpha."""
    _require_one(cal, Calibration)
    if cal.loss is None or cal.delta is not None:
        raise ValueError("set_size needs a calibration of the expected loss, made from scores: one without delta")
    lower, upper = cal.bounds
    if alphas is None:
        alphas = lower + (cal.alpha - lower) * np.linspace(0.2, 3, 29)
        least = (min(cal.curve.risk[[0, -1]]) * cal.n + upper) / (cal.n + 1)
        alphas = alphas[(alphas < upper) & (alphas >= least)]
    alphas = np.sort(np.asarray(alphas, float))
    sizes = [
        np.mean(cal.loss.measure(scores, labels, lam)[1]) for lam in (*cal.curve.lambda_hat(alphas), cal.lambda_hat)
    ]
    ax = _axes(ax, "level α", "mean set size")
    ax.plot(alphas, sizes[:-1], ".-", color=_DATA)
    ax.plot(cal.alpha, sizes[-1], "o", color=_TARGET, label=f"α = {cal.alpha:g}: size {sizes[-1]:.3g}")
    _legend(ax)
    return ax


def validation_risks(validation: Any, *, ax: Any = None) -> Any:
    """The histogram of held-out risks from `crcx.validate`, beside alpha, their mean and the lower bound."""
    ax, risks = _axes(ax, "risk on held-out rows", "splits"), validation.risks[~np.isnan(validation.risks)]
    ax.hist(risks, bins="sqrt", color=_DATA, alpha=0.45, rwidth=0.94)
    ax.axvline(validation.risk, color=_DATA, label=f"mean {validation.risk:.4g}")
    ax.axvline(validation.alpha, color=_TARGET, linestyle="--", label=f"α = {validation.alpha:g}")
    if validation.risk_lower_bound is not None:
        ax.axvline(
            validation.risk_lower_bound,
            color=_MARK,
            linestyle=":",
            label=f"lower bound {validation.risk_lower_bound:.4g}",
        )
    _legend(ax)
    return ax


def risk_by_group(evaluation: Any, *, alpha: float | Mapping[Any, float] | None = None, ax: Any = None) -> Any:
    """The risk of each group or class in an evaluation, with two standard errors. `alpha` may be a mapping."""
    groups = dict(evaluation) if isinstance(evaluation, Mapping) else {"all": evaluation}
    if not hasattr(evaluation, "mean_size"):
        raise TypeError(f"risk_by_group needs what evaluate returns, not {evaluation!r}")
    ax, places, parts = _axes(ax, "risk, with two standard errors", ""), range(len(groups)), groups.values()
    errors = np.nan_to_num([2 * part.standard_error for part in parts])
    ax.barh(places, [part.risk for part in parts], 0.6, xerr=errors, color=_DATA, alpha=0.6, ecolor=_MARK, capsize=3)
    # Users' names are never read as formulas.
    ax.set_yticks(places, [f"{name} (n = {part.n:,})" for name, part in groups.items()], parse_math=False, usetex=False)
    if alpha is not None:
        levels = [alpha.get(name, np.nan) if isinstance(alpha, Mapping) else alpha for name in groups]
        ax.vlines(levels, np.subtract(places, 0.5), np.add(places, 0.5), color=_TARGET, linestyle="--", label="α")
        _legend(ax)
    ax.set_xlim(min(0, *(part.risk for part in parts)), max(ax.get_xlim()[1], 1e-9))
    ax.set_ylim(len(groups) - 0.5, -0.5)
    return ax


def binary(result: Any, scores: Any, labels: Any, *, ax: Any = None) -> Any:
    """The scores of both classes, over the zones in which a result of `calibrate_binary` calls them."""
    if not hasattr(result, "upper"):
        raise TypeError(f"this plot needs what calibrate_binary returns, not {result!r}")
    result.evaluate(scores, labels)  # which names any bad row
    scores, truth = np.asarray(scores, float).ravel(), np.asarray(labels).ravel() == result.positive
    shown = np.append(scores, [result.lower, result.upper])
    edges = np.histogram_bin_edges(shown[np.isfinite(shown)], 20 if len(scores) < 2500 else 50)
    ax = _axes(ax, "score", "share of the class")
    for name, own, colour in (("negatives", scores[~truth], _DATA), ("positives", scores[truth], _TARGET)):
        shares = np.histogram(own.clip(edges[0], edges[-1]), edges)[0] / max(len(own), 1)
        ax.stairs(shares, edges, fill=True, color=colour, alpha=0.55, label=name)
    cuts = np.clip([-np.inf, result.lower, result.upper, np.inf], edges[0], edges[-1])
    zones = (("called negative", _DATA), ("review", _MARK), ("called positive", _TARGET))
    for (name, colour), low, high in zip(zones, cuts, cuts[1:], strict=False):
        if low < high:
            ax.axvspan(low, high, color=colour, alpha=0.09, linewidth=0, zorder=0)
            place = {"transform": ax.get_xaxis_transform(), "rotation": 90, "ha": "center", "va": "top"}
            ax.text((low + high) / 2, 0.98, name, color=colour, fontsize="small", **place)
    for cut in {result.lower, result.upper} - {-np.inf, np.inf}:
        ax.axvline(cut, color=_MARK, linestyle=":", linewidth=1)
    ax.set_xlim(edges[0], edges[-1])
    _legend(ax)
    return ax
