"""The samples to calibrate on: the user's rows with their clusters, weights and groups, prepared once."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from crcx._core.arrays import Array
from crcx._core.budget import MOST_SAMPLES
from crcx._core.keys import encode, members
from crcx._core.rows import Counts, Rows, rows_of
from crcx._core.solver import Source
from crcx._sources.memory import MemorySource
from crcx_ext.kernels import cluster_means, order_by_code, refuse_rises


class Problem(NamedTuple):
    source: Source  # of the samples: rows, or clusters' means
    rows: int  # how many the user gave
    counts: Callable[[float | None], Counts]  # the census of those, at a lambda
    clustered: bool = False
    given: Rows | None = None  # the user's rows, where they have been prepared
    sample_of: Array | None = None  # for each of those, its cluster

    def per_group(self, sources: Sequence[Source]) -> list["Problem"]:
        given = self.given
        assert given is not None and given.groups is not None
        sizes = np.bincount(given.groups, minlength=len(sources)).tolist()
        indices = cache(partial(members, given.groups, len(sources)))

        def counts(group: int, lam: float | None) -> Counts:
            return given.select(indices()[group]).counts(lam) if given.census(lam) else ()

        return [
            Problem(source, sizes[group], partial(counts, group), self.clustered)
            for group, source in enumerate(sources)
        ]


def prepare(source: Source, clusters: Any = None, weights: Array | None = None, groups: Array | None = None) -> Problem:
    if not source.size:
        raise ValueError("scores have no rows to calibrate on")
    if clusters is None and weights is None and groups is None:
        return Problem(source, source.size, source.counts)
    given = source.rows()._replace(weights=weights, groups=groups)
    if clusters is None:
        return Problem(MemorySource(given), given.size, given.counts, given=given)
    names, sample_of = encode(clusters, "clusters", given.size)
    count = len(names)
    if groups is not None:  # a cluster that spans groups is a sample of each
        pairs, sample_of = np.unique(groups * count + sample_of, return_inverse=True)
        groups = pairs // count
        count = len(pairs)
    samples = mean_by_cluster(given, sample_of, count)._replace(groups=groups)
    return Problem(MemorySource(samples), given.size, given.counts, clustered=True, given=given, sample_of=sample_of)


def mean_by_cluster(rows: Rows, codes: Array, count: int) -> Rows:
    """Rows of one patient or document are not exchangeable samples, but the means of their losses are."""
    if rows.frame.selective:
        raise ValueError(
            "clusters cannot be used with selective risk: no theorem covers answers that depend on each other. "
            "Keep one row of each cluster, or use FalseDiscoveryRate with a row for each cluster."
        )
    steps = rows.steps()
    if rows.frame.monotone:  # checked before rows are merged, so that an error names the user's row
        refuse_rises(steps)
    order, offsets = order_by_code(codes, count)
    means = cluster_means(steps.take(order), rows.frame.bounds, offsets)
    return rows_of(means, rows.frame._replace(binary=False), rows.origin)


def require_samples(n: int, rows: int) -> None:
    if n > MOST_SAMPLES:
        raise ValueError(f"{n:,} samples are past the {MOST_SAMPLES:,} whose losses crcx can add up exactly")
    if not n:
        raise ValueError(
            f"all {rows:,} rows are skipped, so there are no samples to calibrate on. Check the labels: recall "
            "skips rows with no positive, the false positive rate those with no negative, and StepLosses those that "
            "counted= leaves out."
        )
