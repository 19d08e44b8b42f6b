"""Pictures of how a result fares on labelled rows."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from crcx.plot._style import DATA, MARK, TARGET, fitted, inches, legend, new_axes

NAMES_AN_INCH = 7


def validation_risks(validation: Any, *, ax: Any = None) -> Any:
    """The histogram of held-out risks from `crcx.validate`, beside alpha, their mean and the lower bound."""
    ax = new_axes(ax, "risk on held-out rows", "splits")
    risks = validation.risks[~np.isnan(validation.risks)]
    ax.hist(risks, bins="sqrt", color=DATA, alpha=0.45, rwidth=0.94)
    ax.axvline(validation.risk, color=DATA, label=f"mean {validation.risk:.4g}")
    ax.axvline(validation.alpha, color=TARGET, linestyle="--", label=f"α = {validation.alpha:g}")
    if validation.risk_lower_bound is not None:
        ax.axvline(
            validation.risk_lower_bound,
            color=MARK,
            linestyle=":",
            label=f"lower bound {validation.risk_lower_bound:.4g}",
        )
    legend(ax)
    return ax


def risk_by_group(evaluation: Any, *, alpha: float | Mapping[Any, float] | None = None, ax: Any = None) -> Any:
    """The risk of each group or class in an evaluation, with two standard errors. `alpha` may be a mapping.

    Where the groups are too many for the axes' height, all are drawn and some are named.
    """
    groups = dict(evaluation) if isinstance(evaluation, Mapping) else {"all": evaluation}
    if not hasattr(evaluation, "mean_size"):
        raise TypeError(f"risk_by_group needs what evaluate returns, not {evaluation!r}")
    ax = new_axes(ax, "risk ± 2 standard errors", "")
    places = range(len(groups))
    parts = groups.values()
    errors = np.nan_to_num([2 * part.standard_error for part in parts])
    ax.barh(places, [part.risk for part in parts], 0.6, xerr=errors, color=DATA, alpha=0.6, ecolor=MARK, capsize=3)
    width, height = inches(ax)
    names = [f"{fitted(name, 0.35 * width)} (n = {part.n:,})" for name, part in groups.items()]
    named = slice(None, None, math.ceil(len(names) / (NAMES_AN_INCH * height)))
    # Users' names are never read as formulas.
    ax.set_yticks(places[named], names[named], parse_math=False, usetex=False, fontsize="small")
    ax.locator_params("x", nbins=max(2, int(1.3 * width)))
    if alpha is not None:
        levels = [alpha.get(name, np.nan) if isinstance(alpha, Mapping) else alpha for name in groups]
        ax.vlines(levels, np.subtract(places, 0.5), np.add(places, 0.5), color=TARGET, linestyle="--", label="α")
        legend(ax)
    ax.set_xlim(min(0, *(part.risk for part in parts)), max(ax.get_xlim()[1], 1e-9))
    ax.set_ylim(len(groups) - 0.5, -0.5)
    return ax


def binary(result: Any, scores: Any, labels: Any, *, ax: Any = None) -> Any:
    """The scores of both classes, over the zones in which a result of `calibrate_binary` calls them."""
    if not hasattr(result, "upper"):
        raise TypeError(f"this plot needs what calibrate_binary returns, not {result!r}")
    result.evaluate(scores, labels)  # which names any bad row
    scores = np.asarray(scores, float).ravel()
    truth = np.asarray(labels).ravel() == result.positive
    shown = np.append(scores, [result.lower, result.upper])
    edges = np.histogram_bin_edges(shown[np.isfinite(shown)], 20 if len(scores) < 2500 else 50)
    ax = new_axes(ax, "score", "share of the class")
    for name, own, colour in (("negatives", scores[~truth], DATA), ("positives", scores[truth], TARGET)):
        shares = np.histogram(own.clip(edges[0], edges[-1]), edges)[0] / max(len(own), 1)
        ax.stairs(shares, edges, fill=True, color=colour, alpha=0.55, label=name)
    cuts = np.clip([-np.inf, result.lower, result.upper, np.inf], edges[0], edges[-1])
    zones = (("called negative", DATA), ("review", MARK), ("called positive", TARGET))
    for (name, colour), low, high in zip(zones, cuts, cuts[1:], strict=False):
        if low < high:
            ax.axvspan(low, high, color=colour, alpha=0.09, linewidth=0, zorder=0)
            place = {"transform": ax.get_xaxis_transform(), "rotation": 90, "ha": "center", "va": "top"}
            backing = {"facecolor": "white", "alpha": 0.7, "linewidth": 0, "pad": 1}
            ax.text((low + high) / 2, 0.97, name, color=colour, fontsize="small", bbox=backing, **place)
    for cut in {result.lower, result.upper} - {-np.inf, np.inf}:
        ax.axvline(cut, color=MARK, linestyle=":", linewidth=1)
    ax.set_xlim(edges[0], edges[-1])
    legend(ax)
    return ax
