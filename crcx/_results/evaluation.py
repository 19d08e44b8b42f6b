"""Risk and set size on labelled rows. The sums are exact, so order and chunking change no bit."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from crcx._input.arrays import Array, contiguous
from crcx._input.keys import copied_keys, encode, members
from crcx._results.report import Columns, Report, Reporting, attributes, cell
from crcx._solver.dask import measure_blocks
from crcx._solver.rows import Measured, Origin
from crcx_ext.kernels import MOMENT_SHIFT, moments

ATTRIBUTES = "n risk standard_error mean_size"


@dataclass(frozen=True, eq=False)
class Evaluation(Reporting):
    """The mean loss `risk` of `n` samples or clusters with its `standard_error`, and the `mean_size` of all sets.

    `losses` (NaN where skipped) and `sizes` have one entry a row; for Dask input they are lazy.
    """

    risk: float
    standard_error: float
    mean_size: float
    n: int
    losses: Any = field(repr=False)
    sizes: Any = field(repr=False)

    def _table(self) -> tuple[str | None, Columns]:
        return None, attributes([self], ATTRIBUTES)

    def _report(self) -> Report:
        return Report(
            f"risk {cell(self.risk)} with standard error {self.standard_error:.2g} (n = {self.n:,}), "
            f"mean set size {cell(self.mean_size)}"
        )


@dataclass(frozen=True, eq=False)
class Breakdown(Evaluation, Mapping[Any, Evaluation]):
    """The evaluation of all rows, and a mapping from each group to its own."""

    _groups: dict[Any, Evaluation] = field(repr=False)

    def __getitem__(self, group: Any) -> Evaluation:
        return self._groups[group]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._groups)

    def __len__(self) -> int:
        return len(self._groups)

    def _table(self) -> tuple[str | None, Columns]:
        return "group", {"group": list(self), **attributes(self.values(), ATTRIBUTES)}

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
    return Moments(*moments(contiguous(values, np.float64)))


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


def _conclude(sums: list[Moments], of_sizes: Moments, losses: Any, sizes: Any) -> Evaluation:
    risk, error = (sums[0].mean, sums[0].standard_error) if len(sums) == 1 else _pooled(*sums)
    return Evaluation(risk, error, of_sizes.mean, sums[0].known, losses, sizes)


def cluster_means(losses: Array, clusters: Array) -> Array:
    """Of the clusters that have a row which counts, in the order of their codes."""
    counted = ~np.isnan(losses)
    order = np.lexsort((losses[counted], clusters[counted]))  # one order, whatever the rows' own
    _, starts, sizes = np.unique(clusters[counted][order], return_index=True, return_counts=True)
    return np.add.reduceat(losses[counted][order], starts) / sizes


def _summarise(measured: Measured, clusters: Array | None, rows: Any = slice(None)) -> Evaluation:
    losses, sizes = measured.losses[rows], measured.sizes[rows]
    weights = None if measured.weights is None else measured.weights[rows]
    samples = losses if weights is None else losses * weights
    if clusters is not None:
        samples = cluster_means(samples, clusters[rows])
        weights = None if weights is None else cluster_means(weights, clusters[rows])
    return _conclude(_sums(samples, weights), _moments(sizes), losses, sizes)


def evaluate(measured: Measured, by: Any = None, clusters: Any = None) -> Evaluation:
    losses = contiguous(measured.losses, np.float64)
    sizes = contiguous(measured.sizes, np.float64)
    if losses.ndim != 1 or losses.shape != sizes.shape:
        raise ValueError(f"measure must give one loss and one size a row, not shapes {losses.shape} and {sizes.shape}")
    if not len(losses):
        raise ValueError("scores have no rows to evaluate")
    measured = measured._replace(losses=losses, sizes=sizes)
    codes = None if clusters is None else encode(clusters, "clusters", len(losses))[1]
    whole = _summarise(measured, codes)
    by = measured.by if by is None else by
    if by is not None:
        names, groups = encode(by, "by", len(losses))
        parts = [_summarise(measured, codes, rows) for rows in members(groups, len(names))]
        return Breakdown(**vars(whole), _groups=dict(zip(names, parts, strict=True)))
    if measured.channels:
        of_classes = {key: evaluate(channel, clusters=codes) for key, channel in measured.channels.items()}
        return Breakdown(**vars(whole), _groups=of_classes)
    return whole


def _reduce_block(measured: Measured) -> tuple[list[Moments], Origin]:
    losses, weights = measured.losses, measured.weights
    return [*_sums(losses if weights is None else losses * weights, weights), _moments(measured.sizes)], measured.origin


def evaluate_blocks(measure: Callable[[Any, Any], Measured], scores: Any, labels: Any) -> tuple[Evaluation, Origin]:
    """For Dask arrays, whose losses and sizes stay lazy."""
    measured, blocks = measure_blocks(measure, _reduce_block, scores, labels)
    if not blocks:
        raise ValueError("scores have no rows to evaluate")
    of_blocks, origins = zip(*blocks, strict=True)
    *sums, of_sizes = (Moments(*row) for row in np.array(of_blocks, object).sum(0))
    origin = next((origin for origin in origins if origin.positive or origin.negatives), origins[0])
    return _conclude(sums, of_sizes, measured.losses, measured.sizes), origin


def _as_table(measured: Measured) -> Array:
    """A copy, with a row for each."""
    columns = (measured.losses, measured.sizes, measured.weights)
    return np.array([column for column in columns if column is not None], float).T


def _from_table(table: Array) -> Measured:
    return Measured(table[:, 0], table[:, 1], weights=table[:, 2] if table.shape[1] > 2 else None)


class Gathered:
    """What was measured on batch after batch, as copies, since their buffers may be reused."""

    def __init__(self) -> None:
        self.columns: dict[str, list[Array]] = defaultdict(list)
        self.channels: dict[Any, list[Array]] = defaultdict(list)
        self.positive: float | None = None

    def add(self, measured: Measured, clusters: Any) -> None:
        positive = measured.origin.positive
        rows = len(measured.losses)
        self.positive = self.positive or positive
        if positive and positive != self.positive:
            raise ValueError(f"the positive label must not change, but {positive:g} follows {self.positive:g}")
        self.columns["measured"].append(_as_table(measured))
        for key, channel in measured.channels.items():
            self.channels[key].append(_as_table(channel))
        for name, column in (("by", measured.by), ("clusters", clusters)):
            if column is not None:
                self.columns[name].append(copied_keys(column, name, rows))

    def evaluate(self) -> Evaluation:
        if not self.columns:
            raise ValueError("batches gave no rows to evaluate. A generator can be read only once.")
        whole = {name: np.concatenate(parts) for name, parts in self.columns.items()}
        channels = {key: _from_table(np.concatenate(parts)) for key, parts in self.channels.items()}
        measured = _from_table(whole["measured"])._replace(by=whole.get("by"), channels=channels)
        return evaluate(measured, clusters=whole.get("clusters"))
