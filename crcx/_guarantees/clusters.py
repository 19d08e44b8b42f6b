"""Rows of one patient or document are not exchangeable samples, but their means are."""

from crcx._core.arrays import Array
from crcx._core.keys import runs
from crcx._core.rows import Rows
from crcx._core.solver import Window
from crcx._core.source import MemorySource
from crcx_ext.kernels import cluster_means


def as_clusters(rows: Rows, codes: Array, count: int, workers: int | None, monotone: bool = True) -> Rows:
    """One row for each of `count` clusters: the mean of its counted rows' losses."""
    if rows.frame.selective:
        raise ValueError(
            "clusters cannot be used with selective risk: no theorem covers answers that depend on each other. "
            "Keep one row of each cluster, or use FalseDiscoveryRate with a row for each cluster."
        )
    steps = rows.steps(workers)
    if monotone:  # checked before rows are merged, so that an error names the user's row
        MemorySource(rows.with_steps(steps), workers).fold(Window(0, 0))
    order, offsets = runs(codes, count)
    means = cluster_means(steps.take(order), rows.frame.bounds, offsets)
    return rows.with_steps(means)._replace(frame=rows.frame._replace(binary=False))
