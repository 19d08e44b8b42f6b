"""What resplitting found."""

import math
from dataclasses import dataclass

import numpy as np

from crcx._core.arrays import Array
from crcx._results.text import cell, paragraphs


@dataclass(frozen=True, eq=False, repr=False)
class Validation:
    """For each split: the held-out `risks` and mean set `sizes`, and `lambda_hats`. NaN where none was certified.

    `risk` is the mean of `risks`, with its `standard_error` over splits. `risk_lower_bound` is the mean of the splits'
    lower bounds, with the least loss for a split that has none; None with `delta`.
    """

    risks: Array
    sizes: Array
    lambda_hats: Array
    alpha: float
    delta: float | None
    risk_lower_bound: float | None
    seed: int
    _design: str
    _notes: str

    @property
    def risk(self) -> float:
        return mean_of_known(self.risks)

    @property
    def standard_error(self) -> float:
        risks = self.risks[~np.isnan(self.risks)]
        return float(risks.std(ddof=1) / math.sqrt(len(risks))) if len(risks) > 1 else math.nan

    def __str__(self) -> str:
        above = f"{np.count_nonzero(self.risks > self.alpha)} of {len(self.risks)} splits are above alpha. "
        if self.delta is None:
            target = f"lower bound {cell(self.risk_lower_bound)} <= expected risk <= alpha = {self.alpha:g}"
            above += "That is normal: the promise is for the mean over splits, not for any one."
        else:
            target = f"risk <= alpha = {self.alpha:g} in all but a share delta = {self.delta:g} of calibrations"
            above += "Some are normal, even a few more than delta: held-out rows measure the risk with noise."
        sizes = self.sizes[~np.isnan(self.sizes)]
        entries = [
            ("Mean risk", f"{cell(self.risk)} on held-out rows, with standard error {self.standard_error:.2g}"),
            ("Promise", target),
            ("Splits", above),
            (
                "Set size",
                f"mean {mean_of_known(sizes):.6g}, from {sizes.min():.6g} to {sizes.max():.6g}" if len(sizes) else "",
            ),
            ("Limit", "Resplitting makes rows exchangeable. It cannot show that future data will be like them."),
            ("Warning", self._notes),
        ]
        return paragraphs(f"Validation on {len(self.risks)} random splits of {self._design}, seed={self.seed}", entries)

    def __repr__(self) -> str:
        return f"<Validation risk={self.risk:.6g}, alpha={self.alpha!r}, splits={len(self.risks)}; print it for more>"


def mean_of_known(values: Array) -> float:
    values = values[~np.isnan(values)]
    return float(values.mean()) if len(values) else math.nan
