"""What resplitting found."""

import math
import statistics
from dataclasses import dataclass

import numpy as np

from crcx._core.arrays import Array
from crcx._text import Columns, Report, Reporting, cell


@dataclass(frozen=True, eq=False, repr=False)
class Validation(Reporting):
    """For each split: the held-out `risks` and mean set `sizes`, and `lambda_hats`. NaN where none was certified.

    `risk` is the mean of `risks` over the other splits, with its `standard_error`. `risk_lower_bound` is the mean of
    the splits' lower bounds, with the least loss for a split that has none; None with `delta`.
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
    _fraction: float = 0.5  # pickles of 0.1.0 lack these two
    _least_loss: float = 0.0

    @property
    def risk(self) -> float:
        return mean_of_known(self.risks)

    @property
    def standard_error(self) -> float:
        risks = self.risks[~np.isnan(self.risks)]
        return float(risks.std(ddof=1) / math.sqrt(len(risks))) if len(risks) > 1 else math.nan

    def _table(self) -> tuple[str, Columns]:
        columns = {
            "split": np.arange(len(self.risks)),
            "lambda_hat": self.lambda_hats,
            "risk": self.risks,
            "mean_size": self.sizes,
        }
        return "split", {name: column.tolist() for name, column in columns.items()}

    def _verdict(self, above: int) -> str:
        if self.delta is not None:
            # Held-out rows add noise, so more than delta of the splits show a risk above alpha.
            normal = statistics.NormalDist()
            splits = len(self.risks)
            share = normal.cdf(normal.inv_cdf(self.delta) * math.sqrt(1 - self._fraction))
            most = share * splits + 3 * math.sqrt(splits * share * (1 - share))
            verdict = "Consistent with the promise" if above <= most else "NOT consistent with the promise"
            return f"{verdict}: with the noise of held-out rows, up to {min(int(most), splits)} may be above alpha."
        if self.risk <= self.alpha:
            return "Consistent with the promise, which is for the mean over splits: that is at most alpha."
        if math.isnan(self.standard_error):
            return "None: the mean is above alpha, but the splits are too few to tell that from chance."
        if self.risk <= self.alpha + 3 * self.standard_error:
            return "Consistent with the promise: the mean is above alpha by less than three standard errors."
        return "NOT consistent with the promise: the mean is above alpha by more than three standard errors."

    def _report(self) -> Report:
        splits = len(self.risks)
        above = int(np.count_nonzero(self.risks > self.alpha))
        failed = int(np.isnan(self.lambda_hats).sum())
        sizes = self.sizes[~np.isnan(self.sizes)]
        mean = f"{cell(self.risk)} on held-out rows, with standard error {self.standard_error:.2g}"
        counts = f"{above} of {splits} splits are above alpha."
        if failed:
            of_all = np.where(np.isnan(self.risks), self._least_loss, self.risks).mean()
            mean += f", in the {splits - failed} splits that certified a threshold; {of_all:.6g} in all, with the "
            mean += f"others counted as {self._least_loss:g}"
            counts += f" {failed} of {splits} certified nothing."
        if self.delta is None:
            target = f"lower bound {cell(self.risk_lower_bound)} <= expected risk <= alpha = {self.alpha:g}"
        else:
            target = f"risk <= alpha = {self.alpha:g} in all but a share delta = {self.delta:g} of calibrations"
        entries = [
            ("Mean risk", mean),
            ("Promise", target),
            ("Splits", counts),
            ("Verdict", "None: no split has a risk to judge." if math.isnan(self.risk) else self._verdict(above)),
            ("Set size", f"mean {sizes.mean():.6g}, from {sizes.min():.6g} to {sizes.max():.6g}" if len(sizes) else ""),
            ("Limit", "Resplitting makes rows exchangeable. It cannot show that future data will be like them."),
            ("Warning", self._notes),
        ]
        return Report(f"Validation on {splits} random splits of {self._design}, seed={self.seed}", entries)

    def __repr__(self) -> str:
        return f"<Validation risk={self.risk:.6g}, alpha={self.alpha!r}, splits={len(self.risks)}; print it for more>"


def mean_of_known(values: Array) -> float:
    unknown = np.isnan(values)
    values = values[~unknown] if unknown.any() else values
    return float(values.mean()) if len(values) else math.nan
