"""Pictures of a run after deployment."""

from typing import Any

import numpy as np

from crcx.plot._style import DATA, MARK, TARGET, fitted, inches, legend, new_axes

MOST_EVIDENCE = 4  # powers of the goal. Far more would flatten the rise to it.


def _running_risk(ax: Any, course: Any, level: float, level_name: str, other_name: str) -> tuple[Any, Any]:
    """Also gives the axes for the course's values, which have their scale on the right."""
    ax = new_axes(ax, "samples that counted", "risk")
    sizes, recent = course.recent()
    ax.plot(course.counts, recent, color=DATA, alpha=0.4, linewidth=1, label="recent risk")
    ax.plot(course.counts, course.risks, color=DATA, label="risk so far")
    ax.axhline(level, color=TARGET, linestyle="--", linewidth=1, label=f"{level_name} {level:.3g}")
    settled = np.append(recent[sizes >= sizes[-1] / 2], level)  # the first few samples say little
    ax.set_ylim(min(0, np.nanmin(settled)), np.nanmax(settled) + 0.3 * abs(np.nanmax(settled)) or 1)
    ax.set_xlim(0, max(course.counts[-1], 1))
    twin = ax.twinx()
    twin.set_ylabel(other_name, color=MARK)
    twin.spines["top"].set_visible(False)
    return ax, twin


def monitor(monitor: Any, *, ax: Any = None) -> Any:
    """A monitor's running risk against its limit, with the evidence, and the alarm if there is one.

    Of several promises, it shows the one that broke first, or else the one with the most evidence.
    """
    if not hasattr(monitor, "alarm"):
        raise TypeError(f"this plot needs what a result's monitor() returns, not {monitor!r}")
    name, course, limit, goal, alarm_at = monitor._most_suspect()
    ax, twin = _running_risk(ax, course, limit, "limit", "evidence")
    if name:
        ax.set_xlabel(f"samples for {fitted(name, 0.6 * inches(ax)[0])}", parse_math=False, usetex=False)
    twin.set_yscale("log")
    twin.set_ylim(course.values.min() / 2, 2 * np.clip(course.values.max(), goal, goal**MOST_EVIDENCE))
    marks = dict(zip(course.counts, course.values, strict=True))
    if alarm_at:  # which may have come between two marks
        marks.setdefault(alarm_at, goal)
    twin.plot(*zip(*sorted(marks.items()), strict=True), color=MARK, linewidth=1, label="evidence")
    twin.axhline(goal, color=MARK, linestyle=":", linewidth=1, label=f"alarm level {goal:.3g}")
    twin.minorticks_off()
    if alarm_at:
        twin.plot(alarm_at, goal, "X", color=TARGET, markersize=7, clip_on=False, label=f"alarm at {alarm_at:,}")
    legend(ax, twin)
    return ax


def online(online: Any, *, ax: Any = None) -> Any:
    """The running risk of `calibrate_online` against alpha, with the threshold. That has gaps where it is infinite."""
    if not hasattr(online, "risk_bound"):
        raise TypeError(f"this plot needs what calibrate_online returns, not {online!r}")
    course, alpha = online._course()
    ax, twin = _running_risk(ax, course, alpha, "α =", "threshold")
    finite = np.where(np.isfinite(course.values), course.values, np.nan)
    twin.plot(course.counts, finite, drawstyle="steps-post", color=MARK, linewidth=1, label="threshold")
    legend(ax, twin)
    return ax
