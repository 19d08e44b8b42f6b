"""How yes-or-no decisions fare on labelled cases."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from crcx._binary.cases import REVIEW
from crcx._binary.targets import TARGETS
from crcx._core.arrays import Array
from crcx._text import Columns, Report, Reporting, attributes

RATES = (*TARGETS, "reviewed")


class Share(NamedTuple):
    value: float
    standard_error: float
    n: int  # the cases or clusters that it rests on


def _share(among: Array, good: Array, clusters: Array | None, by_cluster: bool) -> Share:
    """With `by_cluster`, each cluster weighs the same. Otherwise clusters change only the standard error."""
    n = int(np.count_nonzero(among))
    hits = int(np.count_nonzero(among & good))
    if clusters is None or not n:
        value = hits / n if n else math.nan
        return Share(value, math.sqrt(value * (1 - value) / (n - 1)) if n > 1 else math.nan, n)
    counts = np.bincount(clusters[among])
    sizes = counts[counts > 0]
    sums = np.bincount(clusters[among], good[among])[counts > 0].astype(float)
    if by_cluster:
        sums = sums / sizes
        sizes = np.ones(len(sizes), int)
    n = len(sizes)
    value = math.fsum(sums) / int(sizes.sum())
    squares = math.fsum((sums - value * sizes) ** 2)
    return Share(value, math.sqrt(squares * n / (n - 1)) / int(sizes.sum()) if n > 1 else math.nan, n)


@dataclass(frozen=True)
class BinaryEvaluation(Reporting):
    """The shares on `n` labelled cases; NaN where no case counts. Print it for their standard errors.

    A case that goes to review counts towards `recall` and `specificity`, and not in `precision` or `npv`.
    """

    recall: float
    specificity: float
    precision: float
    npv: float
    reviewed: float
    n: int
    _errors: tuple[float, ...]  # in the order of RATES, as are the counts
    _counts: tuple[int, ...]
    _unit: str

    def _table(self) -> tuple[None, Columns]:
        return None, attributes([self], " ".join([*RATES, "n"]))

    def _report(self) -> Report:
        columns: Columns = {
            "": RATES,
            "share": [getattr(self, name) for name in RATES],
            "standard error": ["-" if math.isnan(error) else f"{error:.2g}" for error in self._errors],
            f"of {self._unit}s": self._counts,
        }
        return Report(f"On {self.n:,} cases", columns=columns)

    def __repr__(self) -> str:
        return f"<BinaryEvaluation {', '.join(f'{name}={getattr(self, name):.6g}' for name in RATES)}, n={self.n}>"


def evaluate_decisions(decisions: Array, truth: Array, clusters: Array | None) -> BinaryEvaluation:
    if not len(truth):
        raise ValueError("scores have no rows to evaluate")
    shares = {
        name: _share(target.among(decisions, truth), target.good(decisions, truth), clusters, target.monotone)
        for name, target in TARGETS.items()
    }
    shares["reviewed"] = _share(np.ones(len(truth), bool), decisions == REVIEW, clusters, by_cluster=False)
    return BinaryEvaluation(
        **{name: share.value for name, share in shares.items()},
        n=len(truth),
        _errors=tuple(share.standard_error for share in shares.values()),
        _counts=tuple(share.n for share in shares.values()),
        _unit="case" if clusters is None else "cluster",
    )
