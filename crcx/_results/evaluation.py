"""Risk and set size on labelled rows. The sums are exact, so order and chunking change no bit."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from crcx._core.arrays import Array, contiguous, is_dask
from crcx._core.keys import encode, members
from crcx._results.text import cell, table
from crcx._sources import dask
from crcx._support import optional_module
from crcx_ext.kernels import MOMENT_SHIFT, moments

Measure = Callable[[Any, Any], tuple[Array, Array]]
Moments = tuple[int, ...]  # as the kernel `moments` gives them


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


def _mean(of: Moments) -> float:
    count, infinite, total, _ = of
    return math.inf if infinite else total / (count << MOMENT_SHIFT) if count else math.nan


def _standard_error(of: Moments) -> float:
    count, _, total, squares = of
    if count < 2:
        return math.nan
    return math.isqrt((count * squares - total**2) // (count**2 * (count - 1))) / (1 << MOMENT_SHIFT)


def _conclude(of_losses: Moments, of_sizes: Moments, losses: Any, sizes: Any) -> Evaluation:
    return Evaluation(_mean(of_losses), _standard_error(of_losses), _mean(of_sizes), of_losses[0], losses, sizes)


def _cluster_means(losses: Array, clusters: Array) -> Array:
    counted = ~np.isnan(losses)
    order = np.lexsort((losses[counted], clusters[counted]))  # one order, whatever the rows' own
    _, starts, sizes = np.unique(clusters[counted][order], return_index=True, return_counts=True)
    return np.add.reduceat(losses[counted][order], starts) / sizes


def summarise(losses: Any, sizes: Any, by: Any = None, clusters: Any = None) -> Evaluation:
    losses, sizes = contiguous(losses, np.float64), contiguous(sizes, np.float64)
    if losses.ndim != 1 or losses.shape != sizes.shape:
        raise ValueError(f"measure must give one loss and one size a row, not shapes {losses.shape} and {sizes.shape}")
    if not len(losses):
        raise ValueError("scores have no rows to evaluate")
    codes = None if clusters is None else encode(clusters, "clusters", len(losses))[1]

    def of(rows: Any) -> Evaluation:
        samples = losses[rows] if codes is None else _cluster_means(losses[rows], codes[rows])
        return _conclude(moments(samples), moments(sizes[rows]), losses[rows], sizes[rows])

    if by is None:
        return of(slice(None))
    names, groups = encode(by, "by", len(losses))
    return broken_down(of(slice(None)), dict(zip(names, map(of, members(groups, len(names))), strict=True)))


def broken_down(whole: Evaluation, groups: dict[Any, Evaluation]) -> Breakdown:
    return Breakdown(whole.risk, whole.standard_error, whole.mean_size, whole.n, whole.losses, whole.sizes, groups)


def evaluate(measure: Measure, scores: Any, labels: Any, by: Any, clusters: Any) -> Evaluation:
    if not is_dask(scores):
        return summarise(*measure(scores, labels), by, clusters)
    if by is not None or clusters is not None:
        name = "clusters" if by is None else "by"
        raise ValueError(f"{name} cannot be used with Dask arrays. Evaluate without it, and group .losses yourself.")
    blocks = dask.row_blocks(scores, labels)
    if not blocks:
        raise ValueError("scores have no rows to evaluate")
    measured = [dask.delayed(dask.placed, start, measure)(*parts) for start, _, *parts in blocks]
    found = dask.compute(*(dask.delayed(_block_moments)(block) for block in measured))
    of_losses, of_sizes = (tuple(map(sum, zip(*column, strict=True))) for column in zip(*found, strict=True))
    array = optional_module("dask.array", "dask")
    losses, sizes = (
        array.concatenate(
            [array.from_delayed(one[i], (block[1],), float) for one, block in zip(measured, blocks, strict=True)]
        )
        for i in (0, 1)
    )
    return _conclude(of_losses, of_sizes, losses, sizes)


def _block_moments(measured: tuple[Array, Array]) -> list[Moments]:
    return [moments(contiguous(column, np.float64)) for column in measured]
