"""A rate for each column of a table. Columns that were read one by one would each fetch most of it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np

from crcx._input.arrays import Array, Data, flat, floats, offsets_of, true_by_column
from crcx._input.device import brought_if_small
from crcx._input.labels import Marks
from crcx._input.threads import chunks, over_chunks
from crcx._results.evaluation import ZerosAndOnes
from crcx._solver.engine import ClassRows, Measured, Thresholds
from crcx.losses._per_class import ByChannel
from crcx_ext import kernels


@dataclass(kw_only=True)
class ByLabel(ByChannel):
    share: Any  # a `MissedShare`
    misses_positives: bool  # or else it keeps negatives

    def _marks(self, scores: Any, labels: Any) -> Marks | None:
        """If both are plain tables of one shape."""
        are_plain = type(scores) is type(labels) is np.ndarray and scores.ndim == 2 and scores.shape == labels.shape
        return self.engine.coding.read(labels) if are_plain and self.engine.coding and scores.size else None

    def split(self, scores: Data, labels: Data) -> tuple[Sequence[Any], Iterator[ClassRows]]:
        scores, labels = brought_if_small(scores), brought_if_small(labels)
        classes, parts = super().split(scores, labels)
        if not self.misses_positives or (marks := self._marks(scores, labels)) is None:
            return classes, parts
        positives = cache(partial(self._positives, scores, marks))

        def scan(column: int, rows: int, tally: kernels.Tally) -> None:
            own = np.concatenate([some[starts[column] : starts[column + 1]] for some, starts in positives()])
            self.share.scan(own, np.ones(len(own), bool), offsets_of(own), tally)
            none, others = np.zeros(1, np.int64), np.array([rows - len(own)], np.int64)
            kernels.scan_counted_misses(
                none, others, none, own[:0], none[:0], self.share.skips, tally, self.share.cap or 0
            )

        def quickened(column: int, part: ClassRows) -> ClassRows:
            at_once = partial(scan, column, part.rows.size) if part.rows.gather else None
            return part._replace(rows=part.rows._replace(at_once=at_once))

        return classes, map(quickened, range(len(classes)), parts)

    def _positives(self, scores: Any, marks: Marks) -> list[tuple[Array, Array]]:
        """For each chunk, the scores of its positives column by column, and where each column's start."""
        cut = self.engine.cut(0.0)
        assert cut is not None

        def of_chunk(chunk: slice) -> tuple[Array, Array]:
            some = scores[chunk]
            values, starts = kernels.positives_by_column(floats(flat(some)), marks[chunk].truth(), offsets_of(some))
            return cut.sign * values, starts

        return over_chunks(of_chunk, chunks(scores))

    def measure(self, scores: Any, labels: Data, lam: Thresholds) -> Measured:
        scores, labels = brought_if_small(scores), brought_if_small(labels)
        marks = None if self.share.cap or np.ndim(lam[0]) else self._marks(scores, labels)
        if marks is None or (cut := self.cut(lam)) is None or (kept := cut.sets(scores)) is None:
            return super().measure(scores, labels, lam)
        things, by_row = np.empty(kept.shape, bool), np.empty((2, len(kept)))

        def count(chunk: slice) -> Array:
            own = marks[chunk]
            things[chunk] = (own.truth() if self.misses_positives else own.falsity()).reshape(-1, len(lam))
            sizes, counts, both = kernels.overlaps(flat(kept[chunk]), flat(things[chunk]), offsets_of(kept[chunk]))
            missed = counts - both if self.misses_positives else both
            by_row[:, chunk] = self.share.cost(
                missed, counts if self.share.skips else np.full(len(counts), len(lam)), sizes
            )
            return np.array(
                [true_by_column(own) for own in (kept[chunk], things[chunk], kept[chunk] & things[chunk])], np.int64
            )

        def losses_of(column: int) -> Array:
            missed = things[:, column] & (kept[:, column] != self.misses_positives)
            return np.where(things[:, column], missed, np.nan if self.share.skips else 0.0)

        inputs = marks.seen.of(scores[:, 0])
        channels: dict[Any, Measured] = {}
        for column, (size, thing, both) in enumerate(np.sum(over_chunks(count, chunks(kept)), 0).T.tolist()):
            missed, counted = thing - both if self.misses_positives else both, thing if self.share.skips else len(kept)
            losses: Any = ZerosAndOnes(partial(losses_of, column), counted, missed)
            sizes: Any = ZerosAndOnes(partial(kept[:, column].astype, float), len(kept), size)
            channels[column] = Measured(losses, sizes, inputs=inputs)
        return Measured(by_row[0], by_row[1], channels=channels, inputs=inputs)
