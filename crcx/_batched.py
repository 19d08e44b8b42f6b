"""The road for batches, which are read once."""

from dataclasses import replace
from typing import Any

import numpy as np

from crcx._classwise import remeasured
from crcx._core.arrays import Array, as_array
from crcx._core.errors import warn
from crcx._core.keys import members, named_keys, one_for_each
from crcx._core.names import check_indexes, names_of
from crcx._core.rows import rows_of
from crcx._core.scorer import (
    ClassRows,
    Measured,
    PerClassPredictor,
    Scorer,
    doubt_direction,
    has_one_label_a_row,
    scorer_of,
)
from crcx._facts import Facts
from crcx._guarantees.base import Guarantee
from crcx._guarantees.options import Options
from crcx._road import solve
from crcx._sources.batches import Agreement, BatchSource
from crcx._sources.spill import Spill
from crcx._streams import Clusters, Stream
from crcx_ext.kernels import RowError


class Batched:
    """Gathers a problem for all rows, under the key None, or one for each class."""

    def __init__(self, scorer: Scorer, alpha: Any, options: Options, spill: Spill, per_class: bool) -> None:
        self.scorer, self.alpha, self.options, self.spill, self.per_class = scorer, alpha, options, spill, per_class
        self.clusters = Clusters()
        self.one_label_a_row = False
        self.doubt = ""
        self.streams: dict[Any, Stream] = {}
        self.guarantees: dict[Any, Guarantee] = {}
        self.agreements: dict[Any, Agreement] = {}
        self.kept: list[bytes | int] = []  # the batches themselves, if widened sets must be measured afterwards

    def add(self, scores: Any, labels: Any, clusters: Any = None) -> None:
        check_indexes(scores=scores, labels=labels, clusters=clusters)
        names = names_of(self.scorer.loss, scores, labels)
        is_first = not self.streams
        numbers = None
        if self.per_class and is_first:
            self.one_label_a_row = has_one_label_a_row(scores, labels)
        predictor = self._predictor() if self.per_class else None
        if predictor:
            keys, parts = predictor.split(scores, labels)
        else:
            keys = [None]
            parts = iter([ClassRows(keys, self.scorer.read(scores, labels))])
        if not is_first and list(keys) != list(self.streams):
            raise ValueError(f"the number of columns must not change, but {len(keys)} follows {len(self.streams)}")
        for part in parts:
            rows = part.rows.named(names)
            if not rows.size:
                return
            if clusters is not None and numbers is None:
                numbers = self.clusters.number(clusters, rows.size)
            if is_first:
                levels = one_for_each(self.alpha, "alpha", keys) if predictor else {None: self.alpha}
                self._open(part._replace(rows=rows), levels, clustered=numbers is not None)
            self.agreements[part.classes[0]].add(rows)
            self._deal(part, numbers)
        if predictor and predictor.widening:
            batch = as_array(scores, "scores"), as_array(labels, "labels"), part.codes, numbers
            self.kept.append(self.spill.add(batch, batch[0].nbytes))

    def _predictor(self) -> PerClassPredictor:
        return self.scorer.per_class(self.one_label_a_row).among(list(self.streams) or named_keys(self.alpha))

    def _open(self, part: ClassRows, levels: dict[Any, Any], clustered: bool) -> None:
        rows = part.rows
        agreement = Agreement(rows.origin)
        if not self.doubt and (doubt := doubt_direction(self.scorer, rows)):
            warn(doubt)
            self.doubt = doubt
        self.scorer = scorer_of(rows.origin.loss)
        frame = rows.frame._replace(binary=False) if clustered else rows.frame
        for key in part.classes:
            self.guarantees[key] = self.options.guarantee(frame, levels[key])
            self.agreements[key] = agreement
            self.streams[key] = Stream(BatchSource(frame, self.guarantees[key].window(frame), self.spill))

    def _deal(self, part: ClassRows, clusters: Array | None) -> None:
        if part.codes is None:
            self.streams[part.classes[0]].add(part.rows, clusters)
            return
        steps = rows_of(part.rows.steps(), part.rows.frame)  # of all at once, so that an error names the first bad row
        for key, own in zip(part.classes, members(part.codes, len(part.classes)), strict=True):
            try:
                self.streams[key].add(steps.cut(own), None if clusters is None else clusters[own])
            except RowError as error:
                error.row = int(own[error.row])
                raise

    def solve(self, curve: bool) -> dict[Any, Facts]:
        if not self.streams:
            raise ValueError("batches gave no rows to calibrate on. A generator can be read only once.")
        found = {
            key: solve(stream.finish(self.agreements[key].origin), self.guarantees[key], curve)
            for key, stream in self.streams.items()
        }
        return self._remeasured(found) if self.kept else found

    def _remeasured(self, found: dict[Any, Facts]) -> dict[Any, Facts]:
        predictor = self._predictor()
        lams = [facts.lambda_hat for facts in found.values()]
        losses, codes, clusters = zip(
            *(
                (predictor.remeasure(scores, labels, lams).losses, *rest)
                for scores, labels, *rest in map(self.spill.read, self.kept)
            ),
            strict=True,
        )
        joined = np.concatenate(losses)
        options = replace(self.options, clusters=None if clusters[0] is None else np.concatenate(clusters))
        return remeasured(found, Measured(joined, joined), np.concatenate(codes), options)
