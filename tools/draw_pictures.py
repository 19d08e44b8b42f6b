"""Draws the pictures in docs/images from the demo's data."""

from pathlib import Path

import matplotlib.pyplot as plt

import crcx
from crcx import _demo, plot
from crcx.losses import OrdinalDivergence

IMAGES = Path(__file__).parents[1] / "docs" / "images"


def main() -> None:
    (p, cuts), loss = _demo.diamonds(), OrdinalDivergence(classes=_demo.CUTS)
    cal = crcx.calibrate(p[:2000], cuts[:2000], loss=loss, alpha=0.02)
    figure, ax = plt.subplots(figsize=(7.5, 4), layout="constrained")
    plot.risk_curve(cal, ax=ax)
    figure.savefig(IMAGES / "risk_curve.png", dpi=110)
    figure, axes = plt.subplots(2, 2, figsize=(11, 7.5), layout="constrained")
    plot.risk_curve(cal, ax=axes[0, 0])
    plot.set_size(cal, p[2000:], cuts[2000:], ax=axes[0, 1])
    plot.validation_risks(crcx.validate(p, cuts, loss=loss, alpha=0.02, splits=300, seed=0), ax=axes[1, 0])
    plot.risk_by_group(cal.evaluate(p[2000:], cuts[2000:], by=cuts[2000:]), alpha=0.02, ax=axes[1, 1])
    figure.savefig(IMAGES / "plots.png", dpi=90)


if __name__ == "__main__":
    main()
