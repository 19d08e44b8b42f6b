"""What `validate` finds, and its verdict."""

import math
import statistics
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from crcx._guarantees.fit import Fit
from crcx._input.arrays import Array
from crcx._results.evaluation import Parts
from crcx._results.report import Findings, Report, Table, attributes, cell, stacked
from crcx._solver.engine import Outcomes
from crcx_ext.kernels import permutation

LIMIT = "Resplitting makes rows exchangeable. It cannot show that future data will be like them."


@dataclass(frozen=True, eq=False, repr=False)
class Validation(Findings):
    """For each split: the held-out `risks` and mean set `sizes`, and `lambda_hats`. NaN where none was certified.

    `risk` is the mean of `risks` over the other splits, with its `standard_error`. `risk_lower_bound` is the mean of
    the splits' lower bounds, with the least loss for a split that has none; None with `delta`.

    It comes from `validate`. With `by` or `per_class`, it is also a mapping from each group or class to its own, and
    `lambda_hats` has a column for each.
    """

    __module__ = "crcx"

    risks: Array
    sizes: Array
    lambda_hats: Array
    alpha: float
    delta: float | None
    risk_lower_bound: float | None
    seed: int
    _design: str
    _notes: str
    _fraction: float = 0.5
    _least_loss: float = 0.0
    _starts: str = ""  # those of a walk, in words
    _noun: str = "group"  # what its keys are, if it has any
    _too_few: int = 0  # splits that gave the safest sets, since nothing passed

    @property
    def risk(self) -> float:
        return mean_of_known(self.risks)

    @property
    def standard_error(self) -> float:
        risks = self.risks[~np.isnan(self.risks)]
        return float(risks.std(ddof=1) / math.sqrt(len(risks))) if len(risks) > 1 else math.nan

    def _table(self) -> Table:
        columns = {
            "split": np.arange(len(self.risks)),
            "lambda_hat": self.lambda_hats,
            "risk": self.risks,
            "mean_size": self.sizes,
        }
        return ["split"], {name: column.tolist() for name, column in columns.items()}

    @property
    def _above(self) -> int:
        return int(np.count_nonzero(self.risks > self.alpha))

    def _verdict(self) -> str:
        if math.isnan(self.risk):
            return "None: no split has a risk to judge."
        if self.delta is not None:
            # Held-out rows add noise, so more than delta of the splits show a risk above alpha.
            normal = statistics.NormalDist()
            splits = len(self.risks)
            share = normal.cdf(normal.inv_cdf(self.delta) * math.sqrt(1 - self._fraction))
            most = share * splits + 3 * math.sqrt(splits * share * (1 - share))
            verdict = "Consistent with the promise" if self._above <= most else "NOT consistent with the promise"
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
        failed = int(np.isnan(self.lambda_hats).sum())
        sizes = self.sizes[~np.isnan(self.sizes)]
        mean = f"{cell(self.risk)} on held-out rows, with standard error {self.standard_error:.2g}"
        counts = f"{self._above} of {splits} splits are above alpha."
        if failed:
            of_all = np.where(np.isnan(self.risks), self._least_loss, self.risks).mean()
            mean += f", in the {splits - failed} splits that certified a threshold; {of_all:.6g} in all, with the "
            mean += f"others counted as {self._least_loss:g}"
            counts += f" {failed} of {splits} certified nothing."
        if self.delta is None:
            lower = "" if self.risk_lower_bound is None else f"lower bound {cell(self.risk_lower_bound)} <= "
            target = f"{lower}expected risk <= alpha = {self.alpha:g}"
        else:
            target = f"risk <= alpha = {self.alpha:g} in all but a share delta = {self.delta:g} of calibrations"
        entries = [
            ("Mean risk", mean),
            ("Promise", target),
            ("Splits", counts),
            ("Starts", self._starts),
            ("Verdict", self._verdict()),
            ("Set size", f"mean {sizes.mean():.6g}, from {sizes.min():.6g} to {sizes.max():.6g}" if len(sizes) else ""),
            ("Limit", LIMIT),
            ("Warning", self._notes),
        ]
        return Report(f"Validation on {splits} random splits of {self._design}, seed={self.seed}", entries)

    def __repr__(self) -> str:
        return f"<Validation risk={self.risk:.6g}, alpha={self.alpha!r}, splits={len(self.risks)}; print it for more>"


@dataclass(frozen=True, eq=False, repr=False)
class GroupedValidation(Validation, Parts[Validation]):
    """Over all held-out rows, and a mapping from each group or class to its own. `alpha` is the greatest."""

    __module__ = "crcx"

    _groups: dict[Any, Validation] = field(default_factory=dict, kw_only=True)

    def _table(self) -> Table:
        return stacked(self._noun, {key: own._table() for key, own in self.items()})

    def _report(self) -> Report:
        groups = self.values()
        columns = {
            self._noun: list(self),
            **attributes(groups, "alpha risk standard_error"),
            "splits_above": [own._above for own in groups],
            "certified": [int(np.count_nonzero(~np.isnan(own.lambda_hats))) - own._too_few for own in groups],
            "mean_size": [mean_of_known(own.sizes) for own in groups],
            "verdict": [own._verdict().partition(":")[0].partition(" with")[0] for own in groups],
        }
        chance = "on average" if self.delta is None else f"in all but a share delta = {self.delta:g} of calibrations"
        entries = [
            ("Mean risk", f"{cell(self.risk)} on all held-out rows"),
            ("Promise", f"risk <= alpha {chance}, for each {self._noun} alone"),
            ("Starts", self._starts),
            ("Limit", LIMIT),
        ]
        design = "each group" if self._noun.startswith("group") else self._design
        title = f"Validation on {len(self.risks)} random splits of {design}, seed={self.seed}"
        return Report(title, entries, columns, notes_of(self))


def notes_of(found: Validation) -> list[str]:
    if not isinstance(found, GroupedValidation):
        return [found._notes] if found._notes else []
    return [f"{found._noun.capitalize()} {key!r}: {own._notes}" for key, own in found.items() if own._notes]


def mean_of_known(values: Array) -> float:
    unknown = np.isnan(values)
    values = values[~unknown] if unknown.any() else values
    return float(values.mean()) if len(values) else math.nan


class Plan(NamedTuple):
    splits: int
    fraction: float
    seed: int
    counts_misses: bool = False  # of each true class too

    def taken(self, count: int) -> int:
        return int(self.fraction * count)

    def draws(self, count: int) -> Iterator[tuple[Array, int]]:
        """For each split, which of so many samples are held out, and a seed."""
        rng = np.random.default_rng(self.seed)
        for _ in range(self.splits):
            yield permutation(rng, count) >= self.taken(count), int(rng.integers(2**53))

    def too_few(self, count: int, clustered: bool) -> str:
        return f"{count} {'clusters' if clustered else 'samples'} are too few to split with fraction={self.fraction}"

    def design(self, count: int, clustered: bool) -> str:
        return f"{count:,} {'clusters' if clustered else 'rows'}, {self.taken(count):,} to calibrate"


def _read_only(values: ArrayLike) -> Array:
    array = np.array(values)
    array.flags.writeable = False
    return array


class Validated(NamedTuple):
    validation: Validation
    table: Array  # for each split: the held-out risk and its weight, and the mean size and its rows
    outcomes: Outcomes


def validation_of(table: Array, fits: list[Fit | None], notes: list[str], plan: Plan, **facts: Any) -> Validation:
    """A split without a fit has certified nothing. `facts` are further fields."""
    return Validation(
        risks=_read_only(table[:, 0]),
        sizes=_read_only(table[:, 2]),
        lambda_hats=_read_only([fit.lambda_hat if fit else np.nan for fit in fits]),
        seed=plan.seed,
        _notes=f"In {len(notes)} of {plan.splits} splits: {notes[0]}" if notes else "",
        _fraction=plan.fraction,
        _too_few=sum(not fit.feasible for fit in fits if fit),
        **facts,
    )


def together(parts: dict[Any, Validation], tables: list[Array], noun: str) -> GroupedValidation:
    """The `tables` are of disjoint rows."""
    risks, masses, sizes, rows = np.transpose(tables)

    def mean(values: Array, weights: Array) -> Array:
        with np.errstate(invalid="ignore"):  # 0 / 0 marks a split in which no group has a value
            return _read_only(np.nansum(values * weights, 1) / np.where(np.isnan(values), 0, weights).sum(1))

    whole: dict[str, Any] = {
        "risks": mean(risks, masses),
        "sizes": mean(sizes, rows),
        "lambda_hats": _read_only(np.transpose([own.lambda_hats for own in parts.values()])),
        "alpha": max(own.alpha for own in parts.values()),
        "risk_lower_bound": None,
        "_noun": noun,
    }
    return GroupedValidation(**vars(next(iter(parts.values()))) | whole, _groups=parts)


def by_group(groups: dict[Any, Validated]) -> GroupedValidation:
    """Where each group has its classes, the keys are pairs."""
    tables, first = [own.table for own in groups.values()], next(iter(groups.values())).validation
    if not isinstance(first, GroupedValidation):
        return together({group: own.validation for group, own in groups.items()}, tables, "group")
    parts = {(group, key): part for group, own in groups.items() for key, part in own.validation.items()}  # type: ignore[attr-defined]
    return together(parts, tables, f"group and {first._noun}")
