"""Risk and set size on labelled rows. The sums are exact, so order and chunking change no bit."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from fractions import Fraction
from functools import reduce
from operator import itemgetter
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np

from crcx._input.arrays import Array, Data, contiguous
from crcx._input.keys import Key, members
from crcx._input.spec import InputSpec
from crcx._input.threads import CHUNK, chunks, over_chunks
from crcx._results.report import Findings, Report, Reporting, Table, attributes, cell, stacked, unbroken
from crcx._solver.engine import Measured, Outcomes
from crcx_ext.kernels import MOMENT_SHIFT, falling_order, moments, order_by_code

Part = TypeVar("Part", bound=Reporting)
MOST_CLASSES = 12  # in a print


def _by_class(which: str, shares: dict[Any, float]) -> str:
    worst = set(sorted(shares, key=shares.__getitem__, reverse=True)[:MOST_CLASSES])
    listed = ", ".join(unbroken(f"{key}: {share:.3g}") for key, share in shares.items() if key in worst)
    some = f", for the worst {len(worst)} of {len(shares):,}" if len(worst) < len(shares) else ""
    return listed and f"The share of each true class's rows {which}{some}. {listed}"


class Parts(Mapping[Any, Part]):
    """Makes what was found on all rows a mapping from each group to its own too."""

    _groups: dict[Any, Part]

    def __getitem__(self, group: object) -> Part:
        return self._groups[group]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._groups)

    def __len__(self) -> int:
        return len(self._groups)


@dataclass(frozen=True)
class ZerosAndOnes:
    """Each row's 0, 1 or NaN, which are counted already and written out only when they are asked for."""

    write: Callable[[], Array]
    known: int
    ones: int

    def __array__(self, dtype: object = None, copy: object = None) -> Array:
        return self.write()


@dataclass(frozen=True, eq=False)
class Evaluation(Findings):
    """The mean loss `risk` of `n` samples or clusters with its `standard_error`, and the `mean_size` of all sets.

    `losses` (NaN where skipped) and `sizes` have one entry a row; for Dask input they are lazy. It comes from a
    result's `evaluate`. With `by`, or per group or class, it is also a mapping from each of those to its own.
    """

    __module__ = "crcx"

    risk: float
    standard_error: float
    mean_size: float
    n: int
    losses: Array = field(repr=False)
    sizes: Array = field(repr=False)
    _note: str = field(default="", repr=False)
    _graded: tuple[tuple[Key, ...], bool] = field(default=((), False), repr=False)
    _outcomes: Array | None = field(default=None, repr=False)  # each row's code, or the table of their counts

    @property
    def miss_rates(self) -> dict[Any, float]:
        """For each true class among the rows, the plain share of its rows whose set lacks it, whatever its weight.

        It is empty unless the loss is a built-in one with one true class a row.
        """
        return outcomes_of(self).miss_rates()

    @property
    def too_low(self) -> dict[Any, float]:
        """For each true grade, the share of its rows whose whole interval lies below it. Empty but for grades."""
        counted = outcomes_of(self)
        return counted.shares(counted.counts[:, 2]) if counted.are_grades else {}

    if not TYPE_CHECKING:  # or any name would pass

        def __getattribute__(self, name: str) -> Any:
            if isinstance(value := super().__getattribute__(name), ZerosAndOnes):
                value = vars(self)[name] = value.write()
            return value

    def _with_groups(self, groups: dict[Any, "Evaluation"]) -> "Breakdown":
        return Breakdown(**vars(self), _groups=groups)

    def _table(self) -> Table:
        return [], attributes([self], "n risk standard_error mean_size")

    def _report(self) -> Report:
        return Report(
            f"risk {cell(self.risk)} with standard error {self.standard_error:.2g} (n = {self.n:,}), "
            f"mean set size {cell(self.mean_size)}",
            [
                (heading, text)
                for heading, text in (
                    ("Missed", _by_class("whose set lacks it", self.miss_rates)),
                    ("Too low", _by_class("whose interval lies below it", self.too_low)),
                    ("Note", self._note),
                )
                if text
            ],
        )


def outcomes_of(found: Evaluation) -> Outcomes:
    own, outcomes = Outcomes(*found._graded), found._outcomes
    return own._replace(counts=outcomes) if outcomes is not None and outcomes.ndim == 2 else own.of(outcomes)


@dataclass(frozen=True, eq=False)
class Breakdown(Evaluation, Parts[Evaluation]):
    """The evaluation of all rows, and a mapping from each group to its own."""

    __module__ = "crcx"

    _groups: dict[Any, Evaluation] = field(default_factory=dict, repr=False, kw_only=True)

    def _table(self) -> Table:
        return stacked("group", {key: Evaluation._table(part) for key, part in self.items()})

    def _report(self) -> Report:
        columns = {name.replace("_", " "): column for name, column in self._table()[1].items()}
        return super()._report()._replace(columns=columns)


class Moments(NamedTuple):
    """Of the values that are not NaN. The sums are of the finite ones, in units of 2^-MOMENT_SHIFT."""

    known: int
    infinite: int
    total: int
    squares: int

    @property
    def mean(self) -> float:
        if self.infinite:
            return math.inf
        return self.total / (self.known << MOMENT_SHIFT) if self.known else math.nan

    @property
    def standard_error(self) -> float:
        n = self.known
        if n < 2:
            return math.nan
        return math.isqrt((n * self.squares - self.total**2) // (n**2 * (n - 1))) / (1 << MOMENT_SHIFT)


def _moments(values: Any) -> Moments:
    if isinstance(values, ZerosAndOnes):
        return Moments(values.known, 0, values.ones << MOMENT_SHIFT, values.ones << 2 * MOMENT_SHIFT)
    values = contiguous(values, np.float64)
    if len(values) <= CHUNK // 2:  # too few to pay for a thread
        return Moments(*moments(values))
    parts = over_chunks(lambda chunk: moments(values[chunk]), chunks(values, 2 * CHUNK))
    return Moments(*map(sum, zip(*parts, strict=True)))


def _sums(losses: Array, weights: Array | None) -> list[Moments]:
    """All that the risk and its standard error need. With weights, the losses hold them already."""
    return [_moments(losses)] if weights is None else [_moments(part) for part in (losses, weights, losses * weights)]


def _pooled(weighted: Moments, weights: Moments, products: Moments) -> tuple[float, float]:
    """The ratio of two sums, and its standard error."""
    n = weights.known
    if not weights.total:
        return math.nan, math.nan
    risk = Fraction(weighted.total, weights.total)
    residuals = weighted.squares - 2 * risk * (products.total << MOMENT_SHIFT) + risk**2 * weights.squares
    return float(risk), math.sqrt(max(float(residuals / weights.total**2), 0) * n / (n - 1)) if n > 1 else math.nan


def _conclude(sums: list[Moments], of_sizes: Moments, measured: Measured) -> Evaluation:
    risk, error = (sums[0].mean, sums[0].standard_error) if len(sums) == 1 else _pooled(*sums)
    return Evaluation(
        risk, error, of_sizes.mean, sums[0].known, *measured[:2], _graded=measured.graded, _outcomes=measured.outcomes
    )


def _cluster_means(values: Array, clusters: Array) -> Array:
    """For each cluster that has a value which is not NaN."""
    known = ~np.isnan(values)
    values, clusters = values[known], clusters[known]
    if ((ones := values == 1) | (values == 0)).all():  # counts need no order
        sizes = np.bincount(clusters)
        return np.bincount(clusters.compress(ones), minlength=len(sizes))[sizes > 0] / sizes[sizes > 0]
    order, offsets = order_by_code(clusters, int(clusters.max(initial=-1)) + 1)
    values = values.take(order)
    values = values.take(falling_order(-values, offsets))  # one order, whatever the rows' own
    sizes = np.diff(offsets)
    return np.add.reduceat(values, offsets[:-1][sizes > 0]) / sizes[sizes > 0]


def summarise(measured: Measured, clusters: Array | None) -> Evaluation:
    weights = measured.weights
    samples = measured.losses if weights is None else measured.losses * weights
    if clusters is not None:
        samples = _cluster_means(np.asarray(samples), clusters)
        weights = None if weights is None else _cluster_means(weights, clusters)
    return _conclude(_sums(samples, weights), _moments(measured.sizes), measured)


def each_column(change: Callable[..., Array], *records: Any) -> Any:
    """A record like the first, such as a `Measured`, whose arrays are `change` of theirs. So are its channels'."""
    fields = list(records[0])
    for place, own in enumerate(zip(*records, strict=True)):
        if isinstance(own[0], (np.ndarray, ZerosAndOnes)):
            fields[place] = change(*map(np.asarray, own))
        elif isinstance(own[0], dict) and own[0]:
            fields[place] = {key: each_column(change, *(channels[key] for channels in own)) for key in own[0]}
    return records[0]._make(fields)


def of_each(
    conclude: Callable[[Any, Array | None], Part], measured: Any, codes: Array, count: int, clusters: Array | None
) -> list[Part]:
    """For the rows of each code."""
    return [
        conclude(each_column(itemgetter(rows), measured), None if clusters is None else clusters[rows])
        for rows in members(codes, count)
    ]


def means_of_each(losses: Array, codes: Array, samples: list[int], clusters: Array | None) -> list[float]:
    """The risks that `of_each` would give, for codes with so many samples. Most losses are 0, and add nothing."""
    if clusters is not None:
        return [part.risk for part in of_each(summarise, Measured(losses, losses), codes, len(samples), clusters)]
    some = np.flatnonzero(losses != 0)
    parts = (_moments(losses.take(some.take(rows))) for rows in members(codes.take(some), len(samples)))
    return [part._replace(known=n).mean for part, n in zip(parts, samples, strict=True)]


def _reduce_block(measured: Measured) -> tuple[list[Moments], InputSpec, Outcomes]:
    losses, weights = measured.losses, measured.weights
    sums = [*_sums(losses if weights is None else losses * weights, weights), _moments(measured.sizes)]
    return sums, measured.inputs, measured.counted()


def evaluate_blocks(
    measure: Callable[[Any, Any], Measured], scores: Data, labels: Data
) -> tuple[Evaluation, InputSpec]:
    """For Dask arrays, whose losses and sizes stay lazy."""
    from crcx._solver.dask import measure_blocks

    measured, blocks = measure_blocks(measure, _reduce_block, scores, labels)
    if not blocks:
        raise ValueError("scores have no rows to evaluate")
    of_blocks, seen, outcomes = zip(*blocks, strict=True)
    *sums, of_sizes = (Moments(*row) for row in np.array(of_blocks, object).sum(0))
    inputs = reduce(InputSpec.joined, seen)
    counted = reduce(Outcomes.plus, outcomes)
    return _conclude(sums, of_sizes, measured._replace(outcomes=counted.counts, graded=counted[:2])), inputs
