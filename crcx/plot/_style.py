"""What all pictures share. They must stay legible in one column of a journal, 3.5 inches wide."""

from typing import Any

from crcx._support import optional_module

DATA, TARGET, MARK = "#1f5fa8", "#c2410c", "#374151"
CHARACTERS_AN_INCH = 12


def inches(ax: Any) -> tuple[float, float]:
    return ax.bbox.width / ax.figure.dpi, ax.bbox.height / ax.figure.dpi


def new_axes(ax: Any, xlabel: str, ylabel: str) -> Any:
    ax = ax or optional_module("matplotlib.pyplot", "plot").subplots(layout="constrained")[1]
    ax.set(xlabel=xlabel, ylabel=ylabel)
    ax.locator_params("x", nbins=min(6, max(3, int(1.4 * inches(ax)[0]))))
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def legend(ax: Any, *twins: Any) -> None:
    """Above the axes, in as many columns as fit. A wider one would make the layout squeeze them."""
    handles = [handle for own in (ax, *twins) for handle in own.get_legend_handles_labels()[0]]
    spacing = {"borderaxespad": 0.2, "borderpad": 0, "columnspacing": 1, "handlelength": 1.4, "handletextpad": 0.4}
    for columns in range(len(handles), 0, -1):
        place = {"loc": "lower left", "bbox_to_anchor": (0, 1), "ncols": columns, "labelspacing": 0.2}
        made = ax.legend(handles=handles, frameon=False, fontsize="small", **place, **spacing)
        if made.get_window_extent().width <= (0.85 if twins else 1) * ax.bbox.width:
            break


def fitted(name: Any, room: float) -> str:
    """A user's name in about so many inches. The middle goes, since names often differ at their ends."""
    text = " ".join(str(name).split())
    most = max(7, int(CHARACTERS_AN_INCH * room))
    return text if len(text) <= most else f"{text[: most // 2]}\u2026{text[-(most // 2) :]}"
