"""What the losses on sets of scored items share: pixels, labels, documents, claims."""

import sys
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any

import numpy as np

from crcx._input import device
from crcx._input.advice import Advising
from crcx._input.arrays import (
    Array,
    Data,
    Items,
    Runs,
    as_array,
    as_items,
    flat,
    floats,
    offsets_of,
    paired,
    sample_rank,
    some_of,
)
from crcx._input.labels import Coding, Marks
from crcx._input.precision import CUT_OFF, Rounding
from crcx._input.spec import UNKNOWN
from crcx._input.threads import chunks, over_chunks
from crcx._solver.cuts import Cut
from crcx._solver.engine import Engine, Measured, PerClassPredictor, Reads, Share, Thresholds
from crcx._solver.rows import Counter, Rows
from crcx._solver.traits import Counts, LossSpec, Words
from crcx.losses._base import measure_rows, row_limits, some_rows, standard_errors_above
from crcx.losses._per_class import ByChannel
from crcx_ext import kernels

CUTOFF_SETS = "The items with score >= lambda_hat, compared without rounding lambda_hat, and never one scored -inf."
ABOVE_SETS = "The items with score > lambda_hat, compared without rounding lambda_hat, and always one scored +inf."
BELOW_SETS = "The items with score < lambda_hat, compared without rounding lambda_hat, and always one scored -inf."

# From a chunk's flat scores, labels and offsets: other scores, which of those a set may miss, and their offsets.
Selector = Callable[[Array, Marks, Array], tuple[Array, Array, Array]]


def fill_rows(scores: Items, offsets: Array, dtype: type, fill: Callable[[slice, Array], object]) -> Array:
    """One flat output for all rows, where row i takes offsets[i] to offsets[i + 1], filled a chunk at a time."""
    out = np.empty(offsets[-1], dtype)
    over_chunks(lambda chunk: fill(chunk, out[offsets[chunk.start] : offsets[chunk.stop]]), chunks(scores))
    return out


def unflatten(out: Array, offsets: Array, scores: Items, shape_of: Callable[..., tuple[int, ...]] = tuple) -> Any:
    """An array if the rows are alike, else a list of arrays."""
    if isinstance(scores, np.ndarray):
        return out.reshape(shape_of(scores.shape))
    if scores.row_shape is not None:
        return out.reshape(len(scores), *shape_of(scores.row_shape))
    if isinstance(scores, Runs):
        return scores.holding(out.reshape(shape_of(scores.values.shape)))
    starts = offsets.tolist()
    return [out[starts[i] : starts[i + 1]].reshape(shape_of(row.shape)) for i, row in enumerate(scores)]


@dataclass
class ItemEngine(Engine):
    """Scores and labels have one shape (n, ...), or are lists of arrays whose shapes differ.

    The functions get a chunk: its flat scores or flat booleans for those kept, its labels, and its rows' offsets.
    """

    loss: Any
    _: KW_ONLY
    spec: LossSpec
    steps: Callable[..., kernels.Steps]
    cost: Callable[[Array, Any, Array], tuple[Array, ...]]  # as `measure_rows` takes it
    description: Words
    coding: Coding | None = None  # if labels say yes or no. The functions then get `Marks`.
    read_labels: Callable[[Data], Items | Marks] | None = None  # if they are not read by that, or as numbers
    reads: Reads = "items"
    scan: Callable[[Array, Any, Array, kernels.Tally], None] | None = None  # fused, without making steps
    share: Share | None = None
    things: Selector | None = None  # which that is a share of
    keep: Callable[[Array, Array, Array, Array], None] | None = None  # as `kernels.keep`, if it is not a plain cut
    relabel: Callable[[Array, Any, Array], Any] | None = None  # the labels for `cost`, if they depend on the scores
    count_labels: Callable[[Any, Array], Counts] | None = None  # for the census
    takes_window: bool = False  # as in `Rows`
    rising: bool = True  # positives should have the higher scores
    rounding: Rounding = CUT_OFF

    def __post_init__(self) -> None:
        self.whole_samples = self.keep is not None

    def _items(self, scores: Data) -> Items:
        scores = as_items(scores, "scores")
        if self.whole_samples and sample_rank(scores) == 0:
            raise ValueError(
                "with this rule a set depends on its whole sample, but each row of scores is a single number. For one "
                "sample, pass scores[None]; for a long table, gather the rows with crcx.Samples."
            )
        return scores

    def read(self, scores: Data, labels: Data) -> Rows:
        with Advising(self.reads, scores, labels):
            scores = self._items(scores)
            if self.read_labels:
                found = self.read_labels(labels)
            else:
                found = as_items(labels, "labels") if self.coding is None else self.coding.read(labels)
            paired(scores, found.labels if isinstance(found, Marks) else found)
        return Rows(
            self.spec,
            (scores, found),
            self._to_steps,
            fused=self._fused if self.scan else None,
            gather=self._gather if self.things else None,
            takes_window=self.takes_window,
            count_kept=self._count_kept,
            census=self.census,
            ranking=partial(self._ranking, scores, found),
            inputs=(found.seen if isinstance(found, Marks) else UNKNOWN).of(scores),
        )

    def _to_steps(self, scores: Items, labels: Data, *window: float) -> kernels.Steps:
        return self.steps(floats(flat(scores)), labels, offsets_of(scores), *window)

    def _fused(self, tally: kernels.Tally, scores: Items, labels: Data) -> None:
        assert self.scan is not None
        self.scan(floats(flat(scores)), labels, offsets_of(scores), tally)

    def _gather(self, scores: Items, labels: Marks) -> tuple[Array, Array]:
        assert self.things is not None
        return kernels.gather_positives(*self.things(floats(flat(scores)), labels, offsets_of(scores)))

    def _count_kept(self, scores: Items, lam: float) -> tuple[int, int]:
        kept = self.kept(scores, row_limits(lam, slice(None)))
        return int(np.count_nonzero(kept)), len(kept)

    def _least_kept(self, lam: Thresholds) -> Any:
        if self.spec.cutoff:
            return lam
        with np.errstate(over="ignore"):  # the sets are {score > lambda}
            return np.nextafter(np.minimum(lam, sys.float_info.max), np.inf)

    def cut(self, lam: Thresholds) -> Cut | None:
        return None if self.keep else Cut(1, self._least_kept(lam))

    def kept(self, scores: Items, limits: Array, out: Array | None = None) -> Array:
        values = floats(flat(scores))
        out = np.empty(len(values), bool) if out is None else out
        if self.keep:
            self.keep(values, offsets_of(scores), limits, out)
        else:
            kernels.keep(values, offsets_of(scores), self._least_kept(limits), out)
        return out

    def kept_on_device(self, scores: device.Tensor, lam: Thresholds) -> device.Tensor:
        return device.at_least(scores, self._least_kept(row_limits(lam, slice(None))[:, 0]))

    def sets(self, scores: Data, lam: Thresholds) -> Any:
        scores = self._items(scores)
        if not self.keep and (tensor := device.scores_of(scores)) is not None:
            return as_array(self.kept_on_device(tensor, lam), "sets")
        offsets = offsets_of(scores)
        kept = fill_rows(scores, offsets, bool, lambda rows, out: self.kept(scores[rows], row_limits(lam, rows), out))
        return unflatten(kept, offsets, scores)

    def measure(self, scores: Data, labels: Data, lam: Thresholds) -> Measured:
        def measure_chunk(chunk: slice, scores: Items, labels: Data) -> tuple[Array, ...]:
            kept = self.kept(scores, row_limits(lam, chunk))
            offsets = offsets_of(scores)
            if self.relabel:
                labels = self.relabel(floats(flat(scores)), labels, offsets)
            return self.cost(kept, labels, offsets)

        return measure_rows(self.read(scores, labels), measure_chunk)

    def census(self, lam: float | None) -> Counter | None:
        count = self.count_labels
        return None if count is None else lambda scores, labels: count(labels, offsets_of(scores))

    def _ranking(self, scores: Items, labels: Items | Marks) -> float:
        some = some_rows(scores)
        truth = labels[some].truth() if isinstance(labels, Marks) else flat(labels[some]) > 0.5
        errors = standard_errors_above(floats(flat(some_of(scores, some))), truth)
        return errors if self.rising else -errors

    def describe(self) -> Words:
        return self.description

    def per_class(self, one_label_a_row: bool) -> PerClassPredictor:
        return ByChannel(self)
