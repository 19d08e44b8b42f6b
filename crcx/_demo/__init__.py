"""The demo, on a real model's scores. NOTICE says where they come from."""

from pathlib import Path
from typing import Any

import numpy as np

import crcx
from crcx.losses import OrdinalDivergence

CUTS = ["Fair", "Good", "Very Good", "Premium", "Ideal"]


def diamonds() -> tuple[Any, Any]:
    """The probability of each cut, and the true cut."""
    table = np.loadtxt(Path(__file__).with_name("diamonds.csv"), delimiter=",", skiprows=1)
    return table[:, 1:], np.array(CUTS)[table[:, 0].astype(int)]


def demo(_arguments: object = None) -> None:
    """Calibrate on a real model's grades for diamonds, and check the result on held-out rows."""
    probabilities, cuts = diamonds()
    half = len(cuts) // 2
    print(f"A gradient-boosted model grades the cut of {len(cuts):,} diamonds that it was not trained on.")
    print("Half of them calibrate it, and half are held out.\n")
    cal = crcx.calibrate(probabilities[:half], cuts[:half], loss=OrdinalDivergence(classes=CUTS), alpha=0.02)
    print(f"{cal}\n\nHeld out: {cal.evaluate(probabilities[half:], cuts[half:])}\n")
    for (low, high), cut in zip(cal.predict(probabilities[half : half + 6]), cuts[half:], strict=False):
        print(f"  predicted {low if low == high else f'{low} to {high}':<22} truly {cut}")
