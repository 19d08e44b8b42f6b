"""Draws the core suite's speed-ups."""

import numpy as np
from matplotlib.figure import Figure

from benchmarks.measure import figures

WORKLOADS = ["segmentation", "multilabel", "ordinal", "merge uniform", "merge skewed", "ordinal n = 1,000"]


def draw(path: str) -> None:
    figure = Figure(figsize=(7.5, 3.8), layout="constrained")
    ax = figure.add_subplot()
    places = np.arange(len(WORKLOADS))
    for offset, route, label, colour in (
        (-0.2, "curve", "with the curve", "#1f5fa8"),
        (0.2, "no curve", "curve=False", "#c2410c"),
    ):
        ratios = np.array([figures[f"{name}, {route}: x NumPy"] for name in WORKLOADS])
        bars = ax.barh(places + offset, ratios - 1, 0.38, left=1, color=colour, label=label)
        ax.bar_label(bars, [f"{ratio:.3g}×" for ratio in ratios], padding=3)
    ax.set(xscale="log", xlim=(1, 400), xlabel="times as fast as exact NumPy, with default threads")
    ax.set_yticks(places, WORKLOADS)
    ax.invert_yaxis()
    ax.spines[["top", "right"]].set_visible(False)
    ax.legend(frameon=False, loc="lower right")
    figure.savefig(path, dpi=110)
