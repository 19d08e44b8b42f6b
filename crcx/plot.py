"""Pictures of results, with Matplotlib. Each function takes `ax=` and returns it."""

import itertools
import math
import warnings
from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from crcx import (
    Binary,
    Calibration,
    CalibrationWarning,
    Choice,
    Comparison,
    Evaluation,
    Monitor,
    Online,
    RiskCurve,
    Validation,
)
from crcx._input.arrays import Data, as_numbers
from crcx._methods.compare import columns_of
from crcx._results.monitor import History
from crcx._results.validation import mean_of_known
from crcx._support import optional_module

__all__ = [
    "binary",
    "choice",
    "comparison",
    "monitor",
    "online",
    "risk_by_group",
    "risk_curve",
    "set_size",
    "validation_risks",
]

optional_module("matplotlib", "plot")

_Axes: TypeAlias = Any  # Matplotlib's, which need not be installed where this is checked
_DATA, _TARGET, _MARK = "#1f5fa8", "#c2410c", "#374151"
_RISK_STYLES = ((_DATA, "o"), (_TARGET, "s"), ("#15803d", "^"), ("#7e22ce", "D"), ("#a16207", "v"))
_CHARACTERS_AN_INCH = 12
_COLUMNS = 2000  # more than a picture has pixels across
_NAMES_AN_INCH = 7
_ONE = "one Calibration, such as result[group] or result[k]"
_MOST_EVIDENCE = 4  # powers of the goal. Far more would flatten the rise to it.


def _inches(ax: _Axes) -> tuple[float, float]:
    return ax.bbox.width / ax.figure.dpi, ax.bbox.height / ax.figure.dpi


def _new_axes(ax: _Axes, xlabel: str, ylabel: str) -> Any:
    ax = ax or optional_module("matplotlib.pyplot", "plot").subplots(layout="constrained")[1]
    ax.set(xlabel=xlabel, ylabel=ylabel)
    ax.locator_params("x", nbins=min(6, max(3, int(1.4 * _inches(ax)[0]))))
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def _legend(ax: _Axes, *twins: Any) -> None:
    """Above the axes, in as many columns as fit. A wider one would make the layout squeeze them."""
    handles = [handle for own in (ax, *twins) for handle in own.get_legend_handles_labels()[0]]
    spacing = {"borderaxespad": 0.2, "borderpad": 0, "columnspacing": 1, "handlelength": 1.4, "handletextpad": 0.4}
    for columns in range(len(handles), 0, -1):
        place = {"loc": "lower left", "bbox_to_anchor": (0, 1), "ncols": columns, "labelspacing": 0.2}
        made = ax.legend(handles=handles, frameon=False, fontsize="small", **place, **spacing)
        for text in made.get_texts():  # users' names are never read as formulas
            text.set(parse_math=False, usetex=False)
        if made.get_window_extent().width <= (0.85 if twins else 1) * ax.bbox.width:
            break


def _fitted(name: object, room: float) -> str:
    """A user's name in about so many inches. The middle goes, since names often differ at their ends."""
    text = " ".join(str(name).split())
    most = max(7, int(_CHARACTERS_AN_INCH * room))
    return text if len(text) <= most else f"{text[: most // 2]}\u2026{text[-(most // 2) :]}"


def _require(given: object, kind: type | tuple[type, ...], needed: str) -> None:
    if not isinstance(given, kind):
        raise TypeError(f"this plot needs {needed}, not {given!r}")


def _staircase(curve: RiskCurve, low: float, high: float) -> tuple[Any, Any]:
    """Corners from `low` to `high`. Steps that share a pixel become the least and greatest risk among them."""
    first = np.searchsorted(curve.breakpoints, low)
    stop = np.searchsorted(curve.breakpoints, high, "right")
    points = curve.breakpoints[first:stop]
    risk = curve.risk[first : stop + 1]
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


def risk_curve(cal: Calibration | RiskCurve, *, zoom: bool = True, ax: _Axes | None = None) -> _Axes:
    """The exact staircase of the empirical risk, with alpha and the threshold marked. `zoom` adds an inset on them."""
    _require(cal, (Calibration, RiskCurve), _ONE)
    curve = cal if isinstance(cal, RiskCurve) else cal.curve
    spec = curve._pieces.spec
    name = "mean envelope" if spec.enveloped else "empirical risk"
    sign = "just beyond" if spec.enveloped else "≈"
    ax = _new_axes(ax, "threshold λ", name)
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
        view.plot(x, y, drawstyle="steps-post", color=_DATA, label=name)
        if isinstance(cal, Calibration):
            view.axhline(cal.alpha, color=_TARGET, linestyle="--", linewidth=1, label=f"α = {cal.alpha:g}")
        if isinstance(cal, Calibration) and np.isfinite(lam):
            view.axvline(lam, color=_MARK, linestyle=":", linewidth=1, label=f"$\\hat\\lambda$ {sign} {lam:.6g}")
            view.plot(lam, cal.empirical_risk, "o", color=_MARK, markersize=4)
        if view is not ax:
            view.tick_params(labelsize="x-small")
            view.locator_params(nbins=3 if _inches(ax)[0] > 4 else 2)
            view.ticklabel_format(useOffset=False)
            if _inches(ax)[0] <= 4:  # two long numbers would run into each other
                view.set_xticks([lam], [f"{lam:.4g}"])
    _legend(ax)
    return ax


def _inset(ax: _Axes, curve: RiskCurve) -> Any:
    """In the upper corner that the staircase leaves free, or else in room made above it."""
    top = curve.risk.max()
    first, last = curve.breakpoints[[0, -1]]
    left, right = (curve(np.linspace(end, (first + last) / 2, 50)).max() for end in (first, last))
    if min(left, right) > 0.56 * top:
        ax.set_ylim(0, 2 * min(left, right))
    inset = ax.inset_axes((0.04 if left < right else 0.61, 0.62, 0.36, 0.35))
    inset.yaxis.set_ticks_position("right" if left < right else "left")  # away from the axes' own
    return inset


def set_size(
    cal: Calibration, scores: Data, labels: Data, *, alphas: ArrayLike | None = None, ax: _Axes | None = None
) -> _Axes:
    """The mean set size on these rows against the level of expected loss, by default from alpha / 5 to 3 alpha."""
    _require(cal, Calibration, _ONE)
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
    sizes = [
        mean_of_known(np.asarray(cal.loss.measure(scores, labels, lam)[1], float)) for lam in (*lams, cal.lambda_hat)
    ]
    ax = _new_axes(ax, "level α", "mean set size")
    ax.plot(alphas, sizes[:-1], ".-", color=_DATA)
    ax.plot(cal.alpha, sizes[-1], "o", color=_TARGET, label=f"α = {cal.alpha:g}: size {sizes[-1]:.3g}")
    _legend(ax)
    return ax


def validation_risks(validation: Validation, *, ax: _Axes | None = None) -> _Axes:
    """The histogram of held-out risks from `crcx.validate`, beside alpha, their mean and the lower bound.

    With groups or classes, it shows each one's mean risk beside its own level.
    """
    if isinstance(validation, Mapping):
        return _risk_bars(validation, {key: own.alpha for key, own in validation.items()}, ax)
    ax = _new_axes(ax, "risk on held-out rows", "splits")
    risks = validation.risks[~np.isnan(validation.risks)]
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


def comparison(comparison: Comparison, *, ax: _Axes | None = None) -> _Axes:
    """The held-out risk from `crcx.compare` against alpha, with a line for each loss. Below it are the set sizes."""
    _require(comparison, Comparison, "what compare returns")
    columns = columns_of(comparison)
    ax = _new_axes(ax, "", "risk")
    if ax.get_subplotspec() is None:
        raise ValueError("this plot divides its place in two, so ax must come from subplots or add_subplot")
    upper, lower = ax.get_subplotspec().subgridspec(2, 1)
    ax.set_subplotspec(upper)
    sizes = _new_axes(ax.figure.add_subplot(lower, sharex=ax), "level α", "set size")
    ax.tick_params(labelbottom=False)
    alphas = np.array(columns["alpha"])
    for name, (colour, marker) in zip(dict.fromkeys(columns["loss"]), itertools.cycle(_RISK_STYLES), strict=False):
        rows = [row for row in np.argsort(alphas) if columns["loss"][row] == name]
        style = {"color": colour, "marker": marker, "markersize": 4}
        [line] = ax.plot(alphas[rows], np.take(columns["risk"], rows), **style)
        line.set_label(f" {_fitted(name, 0.45 * _inches(ax)[0])}")  # a leading underscore would hide it
        sizes.plot(alphas[rows], np.take(columns["mean_size"], rows), **style)
    ax.plot(np.sort(alphas), np.sort(alphas), color=_MARK, linestyle="--", linewidth=1, label="risk = α")
    _legend(ax)
    return ax


def risk_by_group(
    evaluation: Evaluation, *, alpha: float | Mapping[Any, float] | None = None, ax: _Axes | None = None
) -> _Axes:
    """The risk of each group or class in an evaluation, with two standard errors. `alpha` may be a mapping.

    Where the groups are too many for the axes' height, all are drawn and some are named.
    """
    groups = dict(evaluation) if isinstance(evaluation, Mapping) else {"all": evaluation}
    _require(evaluation, Evaluation, "what evaluate returns")
    return _risk_bars(groups, alpha, ax)


def _risk_bars(groups: Mapping[Any, Any], alpha: float | Mapping[Any, float] | None, ax: _Axes | None) -> _Axes:
    """Of evaluations or validations."""
    ax = _new_axes(ax, "risk ± 2 standard errors", "")
    places = range(len(groups))
    parts = groups.values()
    errors = np.nan_to_num([2 * part.standard_error for part in parts])
    ax.barh(places, [part.risk for part in parts], 0.6, xerr=errors, color=_DATA, alpha=0.6, ecolor=_MARK, capsize=3)
    width, height = _inches(ax)
    counts = (f" (n = {part.n:,})" if isinstance(part, Evaluation) else "" for part in parts)
    names = [_fitted(name, 0.35 * width) + count for name, count in zip(groups, counts, strict=True)]
    named = slice(None, None, math.ceil(len(names) / (_NAMES_AN_INCH * height)))
    # Users' names are never read as formulas.
    ax.set_yticks(places[named], names[named], parse_math=False, usetex=False, fontsize="small")
    ax.locator_params("x", nbins=max(2, int(1.3 * width)))
    if alpha is not None:
        levels = [alpha.get(name, np.nan) if isinstance(alpha, Mapping) else alpha for name in groups]
        ax.vlines(levels, np.subtract(places, 0.5), np.add(places, 0.5), color=_TARGET, linestyle="--", label="α")
        _legend(ax)
    ax.set_xlim(min(0, *(part.risk for part in parts)), max(ax.get_xlim()[1], 1e-9))
    ax.set_ylim(len(groups) - 0.5, -0.5)
    return ax


def binary(result: Binary, scores: Data, labels: Data, *, ax: _Axes | None = None) -> _Axes:
    """The scores of both classes, over the zones in which a result of `calibrate_binary` calls them."""
    _require(result, Binary, "what calibrate_binary returns")
    decided = result._measure(given := result._given((scores, labels)))
    counted = slice(None) if decided.ignored is None else ~decided.ignored
    values, truth = as_numbers(given.scores, "scores").astype(float).ravel()[counted], decided.truth[counted]
    shown = np.append(values, [result.lower, result.upper])
    edges = np.histogram_bin_edges(shown[np.isfinite(shown)], 20 if len(values) < 2500 else 50)
    ax = _new_axes(ax, "score", "share of the class")
    for name, own, colour in (("negatives", values[~truth], _DATA), ("positives", values[truth], _TARGET)):
        shares = np.histogram(own.clip(edges[0], edges[-1]), edges)[0] / max(len(own), 1)
        ax.stairs(shares, edges, fill=True, color=colour, alpha=0.55, label=name)
    cuts = np.clip([-np.inf, result.lower, result.upper, np.inf], edges[0], edges[-1])
    zones = (("called negative", _DATA), ("review", _MARK), ("called positive", _TARGET))
    for (name, colour), low, high in zip(zones, cuts, cuts[1:], strict=False):
        if low < high:
            ax.axvspan(low, high, color=colour, alpha=0.09, linewidth=0, zorder=0)
            place = {"transform": ax.get_xaxis_transform(), "rotation": 90, "ha": "center", "va": "top"}
            backing = {"facecolor": "white", "alpha": 0.7, "linewidth": 0, "pad": 1}
            ax.text((low + high) / 2, 0.97, name, color=colour, fontsize="small", bbox=backing, **place)
    for cut in {result.lower, result.upper} - {-np.inf, np.inf}:
        ax.axvline(cut, color=_MARK, linestyle=":", linewidth=1)
    ax.set_xlim(edges[0], edges[-1])
    _legend(ax)
    return ax


def _running_risk(ax: _Axes, history: History, level: float, level_name: str, other_name: str) -> tuple[Any, Any]:
    """Also gives the axes for the course's values, which have their scale on the right."""
    ax = _new_axes(ax, "samples that counted", "risk")
    sizes, recent = history.recent()
    ax.plot(history.counts, recent, color=_DATA, alpha=0.4, linewidth=1, label="recent risk")
    ax.plot(history.counts, history.risks, color=_DATA, label="risk so far")
    ax.axhline(level, color=_TARGET, linestyle="--", linewidth=1, label=f"{level_name} {level:.3g}")
    settled = np.append(recent[sizes >= sizes[-1] / 2], level)  # the first few samples say little
    ax.set_ylim(min(0, np.nanmin(settled)), np.nanmax(settled) + 0.3 * abs(np.nanmax(settled)) or 1)
    ax.set_xlim(0, max(history.counts[-1], 1))
    twin = ax.twinx()
    twin.set_ylabel(other_name, color=_MARK)
    twin.spines["top"].set_visible(False)
    return ax, twin


def monitor(monitor: Monitor, *, ax: _Axes | None = None) -> _Axes:
    """A monitor's running risk against its limit, with the evidence, and the alarm if there is one.

    Of several promises, it shows the one that broke first, or else the one with the most evidence.
    """
    _require(monitor, Monitor, "what a result's monitor() returns")
    name, history, limit, goal, alarm_at = monitor._most_suspect()
    ax, twin = _running_risk(ax, history, limit, "limit", "evidence")
    if name:
        ax.set_xlabel(f"samples for {_fitted(name, 0.6 * _inches(ax)[0])}", parse_math=False, usetex=False)
    twin.set_yscale("log")
    twin.set_ylim(history.values.min() / 2, 2 * np.clip(history.values.max(), goal, goal**_MOST_EVIDENCE))
    marks = dict(zip(history.counts, history.values, strict=True))
    if alarm_at:  # which may have come between two marks
        marks.setdefault(alarm_at, goal)
    twin.plot(*zip(*sorted(marks.items()), strict=True), color=_MARK, linewidth=1, label="evidence")
    twin.axhline(goal, color=_MARK, linestyle=":", linewidth=1, label=f"alarm level {goal:.3g}")
    twin.minorticks_off()
    if alarm_at:
        twin.plot(alarm_at, goal, "X", color=_TARGET, markersize=7, clip_on=False, label=f"alarm at {alarm_at:,}")
    _legend(ax, twin)
    return ax


def online(online: Online, *, ax: _Axes | None = None) -> _Axes:
    """The running risk of `calibrate_online` against alpha, with the threshold. That has gaps where it is infinite."""
    _require(online, Online, "what calibrate_online returns")
    history, alpha = online._history()
    ax, twin = _running_risk(ax, history, alpha, "α =", "threshold")
    finite = np.where(np.isfinite(history.values), history.values, np.nan)
    twin.plot(history.counts, finite, drawstyle="steps-post", color=_MARK, linewidth=1, label="threshold")
    _legend(ax, twin)
    return ax


def choice(choice: Choice, *, ax: _Axes | None = None) -> _Axes:
    """Each configuration's risks against its cost, with their limits dashed. Certified ones are filled."""
    _require(choice, Choice, "what choose returns")
    trial = choice._trial
    ax = _new_axes(ax, "cost" if trial.has_costs else "place among the columns", "risk")
    costs, places = np.array(trial.costs), trial.certified()
    certified = np.isin(np.arange(len(costs)), places)
    for risk, (colour, marker) in zip(trial.risks, itertools.cycle(_RISK_STYLES), strict=False):
        means = risk.means(trial.n)
        style = {"linestyle": "none", "marker": marker, "color": colour, "markersize": 4}
        ax.plot(costs[~certified], means[~certified], markerfacecolor="none", alpha=0.5, **style)
        name = f"certified: {_fitted(risk.name, 0.25 * _inches(ax)[0])}" if len(trial.risks) > 1 else "certified"
        ax.plot(costs[certified], means[certified], label=name, clip_on=False, **style)
        ax.axhline(risk.alpha, color=colour, linestyle="--", linewidth=1)
    ax.plot([], [], color=_MARK, linestyle="--", linewidth=1, label="α")
    ax.axvline(
        costs[places[0]], color=_MARK, linewidth=1, label=f"chosen: {_fitted(choice.best, 0.3 * _inches(ax)[0])}"
    )
    ax.set_ylim(bottom=0)
    _legend(ax)
    return ax
