"""Risk and set size on labelled rows. The sums are exact, so order and chunking change no bit."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from crcx._core.arrays import Array, contiguous
from crcx._core.keys import encode, members
from crcx._core.rows import Origin
from crcx._core.scorer import Measured
from crcx._results.text import cell, table
from crcx._sources.dask import measure_blocks
from crcx_ext.kernels import MOMENT_SHIFT, moments


@dataclass(frozen=True, eq=False)
class Evaluation:
    """The mean loss `risk` of `n` samples or clusters with its `standard_error`, and the `mean_size` of all sets.

    `losses` (NaN where skipped) and `sizes` have one entry a row; for Dask input they are lazy.
    """

    risk: float
    standard_error: float
    mean_size: float
    n: int
    losses: Any = field(repr=False)
    sizes: Any = field(repr=False)

    def __str__(self) -> str:
        return (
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

    def __str__(self) -> str:
        rows = [(name, part.n, part.risk, part.standard_error, part.mean_size) for name, part in self.items()]
        return f"{Evaluation.__str__(self)}\n{table(['group', 'n', 'risk', 'standard error', 'mean size'], rows)}"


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


def _conclude(of_losses: Moments, of_sizes: Moments, losses: Any, sizes: Any) -> Evaluation:
    return Evaluation(of_losses.mean, of_losses.standard_error, of_sizes.mean, of_losses.known, losses, sizes)


def _cluster_means(losses: Array, clusters: Array) -> Array:
    counted = ~np.isnan(losses)
    order = np.lexsort((losses[counted], clusters[counted]))  # one order, whatever the rows' own
    _, starts, sizes = np.unique(clusters[counted][order], return_index=True, return_counts=True)
    return np.add.reduceat(losses[counted][order], starts) / sizes


def _summarise(losses: Array, sizes: Array, clusters: Array | None, rows: Any = slice(None)) -> Evaluation:
    samples = losses[rows] if clusters is None else _cluster_means(losses[rows], clusters[rows])
    return _conclude(_moments(samples), _moments(sizes[rows]), losses[rows], sizes[rows])


def evaluate(measured: Measured, by: Any = None, clusters: Any = None) -> Evaluation:
    losses, sizes = contiguous(measured.losses, np.float64), contiguous(measured.sizes, np.float64)
    if losses.ndim != 1 or losses.shape != sizes.shape:
        raise ValueError(f"measure must give one loss and one size a row, not shapes {losses.shape} and {sizes.shape}")
    if not len(losses):
        raise ValueError("scores have no rows to evaluate")
    codes = None if clusters is None else encode(clusters, "clusters", len(losses))[1]
    whole, by = _summarise(losses, sizes, codes), measured.by if by is None else by
    if by is not None:
        names, groups = encode(by, "by", len(losses))
        parts = [_summarise(losses, sizes, codes, rows) for rows in members(groups, len(names))]
        return Breakdown(**vars(whole), _groups=dict(zip(names, parts, strict=True)))
    if measured.channels:
        parts = [evaluate(Measured(*channel), clusters=codes) for channel in measured.channels]
        return Breakdown(**vars(whole), _groups=dict(enumerate(parts)))
    return whole


def _reduce_block(measured: Measured) -> tuple[list[Moments], Origin]:
    return [_moments(measured.losses), _moments(measured.sizes)], measured.origin


def evaluate_blocks(measure: Callable[[Any, Any], Measured], scores: Any, labels: Any) -> tuple[Evaluation, Origin]:
    """For Dask arrays, whose losses and sizes stay lazy."""
    measured, blocks = measure_blocks(measure, _reduce_block, scores, labels)
    if not blocks:
        raise ValueError("scores have no rows to evaluate")
    of_blocks, origins = zip(*blocks, strict=True)
    of_losses, of_sizes = (Moments(*row) for row in np.array(of_blocks, object).sum(0))
    origin = next((origin for origin in origins if origin.positive), origins[0])
    return _conclude(of_losses, of_sizes, measured.losses, measured.sizes), origin


class Gathered:
    """What was measured on batch after batch, as copies, since their buffers may be reused."""

    def __init__(self) -> None:
        self.columns: dict[str, list[Array]] = defaultdict(list)
        self.positive: float | None = None

    def add(self, measured: Measured, clusters: Any) -> None:
        positive, rows = measured.origin.positive, len(measured.losses)
        self.positive = self.positive or positive
        if positive and positive != self.positive:
            raise ValueError(f"the positive label must not change, but {positive:g} follows {self.positive:g}")
        self.columns["measured"].append(np.array([measured.losses, measured.sizes], float).T)
        if measured.channels:
            self.columns["channels"].append(np.array(measured.channels).transpose(2, 0, 1))
        for name, column in (("by", measured.by), ("clusters", clusters)):
            if column is not None:
                names, codes = encode(column, name, rows)
                self.columns[name].append(np.fromiter(names, object, len(names))[codes])

    def evaluate(self) -> Evaluation:
        if not self.columns:
            raise ValueError("batches gave no rows to evaluate. A generator can be read only once.")
        whole = {name: np.concatenate(parts) for name, parts in self.columns.items()}
        channels = list(map(tuple, whole["channels"].transpose(1, 2, 0))) if "channels" in whole else []
        losses, sizes = whole["measured"].T
        return evaluate(Measured(losses, sizes, whole.get("by"), channels), clusters=whole.get("clusters"))
