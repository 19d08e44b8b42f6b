"""The one place that decides whether scores are worked on in memory or on Dask."""

from typing import Any

from crcx._core.errors import warn
from crcx._core.names import names_of
from crcx._core.scorer import Scorer, doubt_direction
from crcx._core.solver import Source
from crcx._sources.dask import DaskSource, dask_array_in
from crcx._sources.memory import MemorySource


def lazy_form(scores: Any, needs_memory: str = "") -> Any:
    """The Dask array to work on, or None to work in memory. `needs_memory` names what must have all rows at once."""
    lazy = dask_array_in(scores)
    if needs_memory and lazy is not None and lazy is scores:
        raise ValueError(
            f"{needs_memory} cannot be used with Dask arrays: it needs all the rows in memory. Call .compute() on them."
        )
    return None if needs_memory else lazy  # an xarray loads itself when it is read


def source_for(scorer: Scorer, scores: Any, labels: Any, needs_memory: str = "") -> Source:
    lazy = lazy_form(scores, needs_memory)
    names = names_of(scorer.loss, scores, labels)
    if lazy is not None:
        return DaskSource(scorer, lazy, labels, names)
    rows = scorer.read(scores, labels).named(names)
    if doubt := doubt_direction(scorer, rows):
        warn(doubt)
    return MemorySource(rows)
