"""The result of `calibrate_binary`."""

import math
from collections.abc import Iterable
from functools import partial
from typing import Any

import numpy as np

from crcx._binary.cases import decide, read_labels, read_scores
from crcx._binary.cuts import BINARY, Cuts, read_cuts, write_cuts
from crcx._binary.evaluation import BinaryEvaluation, evaluate_decisions
from crcx._binary.report import report
from crcx._binary.watched import doubt_limits, subject_of
from crcx._core.arrays import Array, as_numbers
from crcx._core.errors import Frozen
from crcx._core.keys import copied_keys, encode
from crcx._core.names import check_indexes
from crcx._core.rounding import RoundedTies
from crcx._core.threads import using
from crcx._monitor.monitor import Monitor
from crcx._saved.file import write_file
from crcx._sources.batches import for_each_batch
from crcx._support import cached
from crcx._text import Columns, Report, Reporting, attributes


class Binary(Frozen, Reporting):
    """Two thresholds with their promises. Print it to read them."""

    _cuts: Cuts

    def __init__(self, cuts: Cuts) -> None:
        vars(self).update(_cuts=cuts)

    def __getstate__(self) -> dict[str, Any]:
        return write_cuts(self._cuts)

    def __setstate__(self, state: dict[str, Any]) -> None:
        Binary.__init__(self, read_cuts(state))

    @property
    def lower(self) -> np.float64:
        """A case is called negative if its score is below this; -inf if none is."""
        return np.float64(self._cuts.lower)

    @property
    def upper(self) -> np.float64:
        """A case is called positive if its score is at least this; +inf if none is, not even one scored +inf."""
        return np.float64(self._cuts.upper)

    @property
    def positive(self) -> Any:
        """The label of a positive case."""
        return self._cuts.labels.positive

    def predict(self, scores: Any, *, workers: int | None = None) -> Array:
        """For each case, as int8: 1 for positive, 0 for negative, and -1 for review."""
        with using(workers):
            decisions = decide(read_scores(scores), self._cuts.lower, self._cuts.upper)
            self._ties.doubt(scores)
        return decisions

    @cached
    def _ties(self) -> RoundedTies:
        thresholds, cutoffs = [], []
        for side in (side for side in self._cuts.sides if not side.idle):
            cut = getattr(self._cuts, side.target.side)
            cutoffs.append(side.name in ("recall", "precision"))  # the others cut just above a score
            thresholds.append(cut if cutoffs[-1] else math.nextafter(cut, -math.inf))
        return RoundedTies(thresholds, cutoffs, partial(as_numbers, name="scores"))

    def _outcomes(self, scores: Any, labels: Any) -> tuple[Array, Array]:
        decisions = self.predict(scores)
        return decisions, read_labels(labels, len(decisions), self._cuts.labels)

    def evaluate(
        self, scores: Any, labels: Any, *, clusters: Any = None, workers: int | None = None
    ) -> BinaryEvaluation:
        """`recall`, `specificity`, `precision`, `npv` and the share `reviewed`, on labelled cases.

        With `clusters`, the first two are means over clusters, and all standard errors go by cluster.
        """
        check_indexes(scores=scores, labels=labels, clusters=clusters)
        with using(workers):
            decisions, truth = self._outcomes(scores, labels)
        codes = None if clusters is None else encode(clusters, "clusters", len(truth))[1]
        return evaluate_decisions(decisions, truth, codes)

    def evaluate_batches(self, batches: Iterable[Any], *, workers: int | None = None) -> BinaryEvaluation:
        """`evaluate` on batches of scores, labels and perhaps clusters, which are read once."""
        decided, true, clustered = [], [], []

        def add(scores: Any, labels: Any, clusters: Any = None) -> None:
            check_indexes(scores=scores, labels=labels, clusters=clusters)
            decisions, truth = self._outcomes(scores, labels)
            decided.append(decisions)
            true.append(truth.copy())  # the batch's buffer may be reused
            if clusters is not None:
                clustered.append(copied_keys(clusters, "clusters", len(truth)))

        with using(workers):
            for_each_batch(batches, ["scores", "labels"], add)
        if not decided:
            raise ValueError("batches gave no rows to evaluate. A generator can be read only once.")
        truth = np.concatenate(true)
        codes = encode(np.concatenate(clustered), "clusters", len(truth))[1] if clustered else None
        return evaluate_decisions(np.concatenate(decided), truth, codes)

    def monitor(self, *, limit: Any = None, delta: float = 0.05) -> Monitor:
        """An alarm for when a target is no longer met, as `Calibration.monitor`.

        A target's risk and `limit` are 1 minus its share: {"recall": 0.1} watches for a recall below 0.9.
        """
        subject = subject_of(self, self._cuts, self._outcomes)
        monitor = Monitor(subject, limit, delta)
        doubt_limits(subject, monitor.limit)
        return monitor

    def save(self, path: Any) -> None:
        """Write a small JSON file, atomically, that `crcx.load` opens."""
        write_file(path, BINARY, write_cuts(self._cuts))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Binary) and self.__getstate__() == other.__getstate__()

    def __hash__(self) -> int:
        return hash((self._cuts.lower, self._cuts.upper, self._cuts.sides))

    def _table(self) -> tuple[None, Columns]:
        return None, attributes([self], "lower upper positive")

    def _report(self) -> Report:
        return report(self._cuts)

    def __repr__(self) -> str:
        return f"<Binary lower={self._cuts.lower!r}, upper={self._cuts.upper!r}; print it for more>"
