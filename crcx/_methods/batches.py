"""Calibration sets larger than memory, which are read once."""

import os
import warnings
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any, Literal, TypedDict, Unpack, overload

import numpy as np

from crcx._guarantees.expected import Guarantee
from crcx._guarantees.fit import Fit, Options, solve_problem
from crcx._input.arrays import Array, Data, as_array, for_each_batch
from crcx._input.checks import flag, renumbered, warn, whole_number
from crcx._input.keys import members, named_keys, one_for_each
from crcx._input.spec import InputSpec
from crcx._input.threads import using
from crcx._methods.calibrate import Levels, remeasured
from crcx._results.one_threshold import Calibration, checked
from crcx._results.per_group import PerClass, of_classes, warned
from crcx._solver.arguments import read_arguments
from crcx._solver.batches import BatchSource, Clusters, Spill, Stream
from crcx._solver.rows import rows_of
from crcx._solver.scorer import (
    ClassRows,
    PerClassPredictor,
    Scorer,
    doubt_direction,
    for_guarantee,
    scorer_behind,
)
from crcx._support import FilePath
from crcx.losses._base import as_scorer
from crcx.losses._own import Loss


class Batched:
    """Gathers a problem for all rows, under the key None, or one for each class."""

    def __init__(self, scorer: Scorer, alpha: Any, options: Options, spill: Spill, per_class: bool) -> None:
        self.scorer, self.alpha, self.options, self.spill, self.per_class = scorer, alpha, options, spill, per_class
        self.clusters = Clusters()
        self.one_label_a_row = False
        self.doubt = ""
        self.streams: dict[Any, Stream] = {}
        self.guarantees: dict[Any, Guarantee] = {}
        self.inputs: dict[Any, InputSpec] = {}  # of all the batches so far
        self.kept: list[bytes | int] = []  # the batches themselves, if widened sets must be measured afterwards

    def add(self, scores: Data, labels: Data, clusters: Any = None) -> None:
        given = read_arguments(self.scorer, (scores, labels), "a batch", clusters=clusters)
        self.scorer, scores, labels, clusters = given.scorer, given.scores, given.labels, given.clusters
        is_first = not self.streams
        numbers = None
        if self.per_class and is_first:
            self.one_label_a_row = given.has_one_label_a_row
        predictor = self._predictor() if self.per_class else None
        if predictor:
            keys, parts = predictor.split(scores, labels)
        else:
            keys = [None]
            parts = iter([ClassRows(keys, self.scorer.read(scores, labels))])
        if not is_first and list(keys) != list(self.streams):
            raise ValueError(f"the number of columns must not change, but {len(keys)} follows {len(self.streams)}")
        for part in parts:
            rows = part.rows.named(given.form)
            if not rows.size:
                return
            if clusters is not None and numbers is None:
                numbers = self.clusters.number(clusters, rows.size)
            if is_first:
                levels = one_for_each(self.alpha, "alpha", keys) if predictor else {None: self.alpha}
                self._open(part._replace(rows=rows), levels, clustered=numbers is not None)
            self.streams[part.classes[0]].source.spec.joined(rows.spec)
            inputs = self.inputs[part.classes[0]].joined(rows.inputs, self.scorer.fixed_shape)
            self.inputs |= dict.fromkeys(part.classes, inputs)
            self._deal(part, numbers)
        if predictor and predictor.widening:
            batch = as_array(scores, "scores"), as_array(labels, "labels"), part.codes, numbers
            self.kept.append(self.spill.add(batch, batch[0].nbytes))

    def _predictor(self) -> PerClassPredictor:
        return self.scorer.per_class(self.one_label_a_row).among(list(self.streams) or named_keys(self.alpha))

    def _open(self, part: ClassRows, levels: dict[Any, Any], clustered: bool) -> None:
        rows = part.rows
        if not self.doubt and (doubt := doubt_direction(self.scorer, rows)):
            warn(doubt)
            self.doubt = doubt
        self.scorer = scorer_behind(rows.inputs.loss, rows.spec)
        spec = rows.spec._replace(binary=False) if clustered else rows.spec
        for key in part.classes:
            self.guarantees[key] = self.options.guarantee(spec, levels[key])
            self.inputs[key] = rows.inputs
            self.streams[key] = Stream(BatchSource(spec, self.guarantees[key].window(spec), self.spill))

    def _deal(self, part: ClassRows, clusters: Array | None) -> None:
        if part.codes is None:
            self.streams[part.classes[0]].add(part.rows, clusters)
            return
        steps = rows_of(part.rows.steps(), part.rows.spec)  # of all at once, so that an error names the first bad row
        for key, own in zip(part.classes, members(part.codes, len(part.classes)), strict=True):
            with renumbered(own):
                self.streams[key].add(steps.cut(own), None if clusters is None else clusters[own])

    def solve(self) -> dict[Any, Fit]:
        if not self.streams:
            raise ValueError("batches gave no rows to calibrate on. A generator can be read only once.")
        found = {
            key: solve_problem(stream.finish(self.inputs[key]), self.guarantees[key], self.options.curve)
            for key, stream in self.streams.items()
        }
        return self._remeasured(found) if self.kept else found

    def _remeasured(self, found: dict[Any, Fit]) -> dict[Any, Fit]:
        predictor = self._predictor()
        lams = [fit.lambda_hat for fit in found.values()]
        losses, codes, clusters = [], [], []
        for scores, labels, own_codes, own_clusters in map(self.spill.read, self.kept):
            losses.append(predictor.measure(scores, labels, lams).losses)
            codes.append(own_codes)
            clusters.append(own_clusters)
        options = replace(self.options, clusters=None if clusters[0] is None else np.concatenate(clusters))
        fits = remeasured(list(found.values()), np.concatenate(losses), np.concatenate(codes), options)
        return dict(zip(found, fits, strict=True))


class Batching(TypedDict, total=False):
    """The options of `calibrate_batches`, for its overloads."""

    curve: bool
    workers: int | None
    memory_limit: int
    spill_dir: FilePath | None
    progress: bool
    delta: float | None
    inequality: str | None
    seed: int | None


@overload
def calibrate_batches(
    batches: Iterable[Sequence[Data]],
    *,
    loss: Loss | str,
    alpha: float,
    per_class: Literal[False] = False,
    **options: Unpack[Batching],
) -> Calibration: ...
@overload
def calibrate_batches(
    batches: Iterable[Sequence[Data]],
    *,
    loss: Loss | str,
    alpha: Levels,
    per_class: Literal[True],
    **options: Unpack[Batching],
) -> PerClass: ...
@overload
def calibrate_batches(
    batches: Iterable[Sequence[Data]], *, loss: Loss | str, alpha: Levels, per_class: bool, **options: Unpack[Batching]
) -> Calibration | PerClass: ...
def calibrate_batches(
    batches: Iterable[Sequence[Data]],
    *,
    loss: Loss | str,
    alpha: Levels,
    curve: bool = False,
    workers: int | None = None,
    memory_limit: int = 128 * 2**20,
    spill_dir: FilePath | None = None,
    progress: bool = False,
    per_class: bool = False,
    delta: float | None = None,
    inequality: str | None = None,
    seed: int | None = None,
) -> Calibration | PerClass:
    """`calibrate` on (scores, labels) pairs that are read once, with the same result bit for bit.

    Batches may differ in size and image shape, and their buffers may be reused. `delta` and `inequality`
    are those of `calibrate`; "betting" needs all rows at once and is refused. A batch may have a
    third entry, its rows' clusters. The rows of a cluster must be consecutive, and may span batches.

    Parameters
    ----------
    memory_limit
        The bytes of breakpoints, at 24 each, to keep in memory. The rest go to a temporary folder,
        which is always removed. With `curve=True`, all must fit in memory at the end.
    spill_dir
        Where to make that folder. Default: the system's temporary directory.
    progress
        Show a bar, where tqdm is installed.
    per_class
        Give the result of `calibrate_per_class`.

    Returns
    -------
    Calibration
        Or with `per_class`, a `PerClass`. Either has `evaluate_batches`.

    See Also
    --------
    calibrate : For rows in memory, memory maps and Dask arrays.

    Examples
    --------
    >>> import crcx
    >>> batches = (([[score, 0.5]], [[1, 0]]) for score in (0.9, 0.7, 0.8, 0.6))
    >>> float(crcx.calibrate_batches(batches, loss="false_negative_rate", alpha=0.4).lambda_hat)
    0.7
    """
    scorer = for_guarantee(as_scorer(loss), delta)
    chosen = Options(delta, inequality, seed, curve=curve)
    if chosen.needs_memory:
        raise ValueError(f"{chosen.needs_memory} cannot be used with batches: it needs all the rows in memory")
    if spill_dir is not None and not os.path.isdir(spill_dir):
        raise NotADirectoryError(f"spill_dir must be a folder that exists, not {os.fspath(spill_dir)!r}")
    with using(workers), ExitStack() as cleanup:
        spill = Spill(whole_number(memory_limit, "memory_limit", 0), spill_dir, cleanup)
        batched = Batched(scorer, alpha, chosen, spill, flag(per_class, "per_class"))
        batches = _with_bar(batches, cleanup) if flag(progress, "progress") else batches
        for_each_batch(batches, ["scores", "labels"], batched.add)
        found = batched.solve()
    if per_class:
        return warned(of_classes(found, batched.one_label_a_row))
    return Calibration(batched.scorer.loss, checked(found[None], scorer))


def _with_bar(batches: Iterable[Any], cleanup: ExitStack) -> Iterable[Any]:
    try:
        from tqdm.auto import tqdm
    except ImportError:
        warnings.warn("progress=True shows no bar without tqdm: pip install tqdm", stacklevel=3)
        return batches
    return cleanup.enter_context(tqdm(batches, desc="crcx", unit="batch"))
