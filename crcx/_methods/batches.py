"""Calibration sets larger than memory, which are read once."""

import os
import warnings
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from itertools import islice
from operator import itemgetter
from typing import Any, Literal, NamedTuple, Self, TypedDict, Unpack, overload

import numpy as np

from crcx._guarantees.fit import Fit, Options, fits_of
from crcx._input.arrays import Array, Data, Items, as_array, for_each_batch, sample_shape
from crcx._input.checks import flag, whole_number
from crcx._input.keys import copied_keys, named_keys
from crcx._input.threads import using
from crcx._methods.driver import Levels, Split, doubted, remeasured
from crcx._results.one_threshold import Calibration
from crcx._results.per_group import PerClass, accepted
from crcx._solver.arguments import read_arguments
from crcx._solver.batches import Place, Spill, Stream, StreamSource, packed, unpacked
from crcx._solver.budget import Counts
from crcx._solver.rows import added
from crcx._solver.scorer import for_guarantee
from crcx._solver.solver import FAR
from crcx._solver.sources import MemorySource, Problem
from crcx._support import FilePath
from crcx.losses._base import as_scorer
from crcx.losses._own import Loss

MEMORY_LIMIT = 128 * 2**20


class Gathered(NamedTuple):
    """Replaced whole, so that an update happens entirely or not at all."""

    split: Split
    clustered: bool
    streams: tuple[Stream, ...] = ()
    batches: tuple[Place, ...] = ()  # themselves, if the report describes the sets at the threshold

    @property
    def classes(self) -> list[Any]:
        return [key for stream in self.streams for key in stream.classes]


def _plain(items: Items) -> Array | list[Array]:
    return list(items) if sample_shape(items) is None else as_array(items, "the batch")


class Accumulator:
    def __init__(
        self,
        *,
        loss: Loss | str,
        alpha: Levels,
        per_class: bool = False,
        delta: float | None = None,
        inequality: str | None = None,
        curve: bool = False,
        workers: int | None = None,
        memory_limit: int = MEMORY_LIMIT,
        spill_dir: FilePath | None = None,
    ) -> None:
        self._scorer = for_guarantee(as_scorer(loss), delta)
        self._alpha, self._per_class, self._workers = alpha, flag(per_class, "per_class"), workers
        self._options = Options(delta, inequality, curve=curve)
        if self._options.needs_memory:
            raise ValueError(
                f"{self._options.needs_memory} cannot be used with batches: it needs all the rows in memory"
            )
        if spill_dir is not None and not os.path.isdir(spill_dir):
            raise NotADirectoryError(f"spill_dir must be a folder that exists, not {os.fspath(spill_dir)!r}")
        self._spill = Spill(whole_number(memory_limit, "memory_limit", 0), spill_dir)
        self._gathered: Gathered | None = None

    def update(self, scores: Data, labels: Data, *, clusters: Data | None = None) -> Self:
        before = self._gathered
        given = read_arguments(
            before.split.scorer if before else self._scorer, (scores, labels), "a batch", clusters=clusters
        )
        if given.is_empty:
            return self
        split = before.split if before else Split(given.scorer)
        if self._per_class and not before:
            split = Split.per_class(given.scorer, given.has_one_label_a_row, named_keys(self._alpha))
        with using(self._workers):
            classes, parts = split.parts(given.scores, given.labels)
            if before and list(classes) != before.classes:
                raise ValueError(
                    f"the number of columns must not change, but {len(classes)} follows {len(before.classes)}"
                )
            levels = split.levels(self._alpha, classes)
            streams: list[Stream] = []
            for place, part in enumerate(parts if before else doubted(split.scorer, parts)):
                rows, segment = part.rows.named(given.form), packed(part.rows)
                if part.codes is not None:
                    segment["classes"] = part.codes
                if clusters is not None:
                    segment["clusters"] = copied_keys(given.clusters, "clusters", rows.size)
                spec = rows.spec._replace(binary=rows.spec.binary and clusters is None)
                windows = [
                    self._options.guarantee(spec, level).window(spec) for level in {levels[key] for key in part.classes}
                ]
                if windows[0].binary and not spec.binary and clusters is None:  # now, so that an error names the row
                    MemorySource(unpacked(segment, split.scorer, spec)).fold(windows[0]._replace(low=FAR))
                stream = Stream(list(part.classes), rows.spec, rows.inputs, rows.counts(None))
                stream = before.streams[place].beside(stream, split.scorer.fixed_shape) if before else stream
                streams.append(stream.with_segment(segment, self._spill, len(classes) // len(part.classes)))
        batches = before.batches if before else ()
        if self._describes_sets(split):
            batches += (self._spill.add((_plain(given.scores), _plain(given.labels))),)
        split = split._replace(predictor=split.predictor and split.predictor.among(classes))
        self._gathered = Gathered(split, clusters is not None, tuple(streams), batches)
        return self

    @staticmethod
    def _describes_sets(split: Split) -> bool:
        needs_threshold = split.scorer.census(None) is None and split.scorer.census(0.0) is not None
        return needs_threshold or bool(split.predictor and split.predictor.widening)

    def compute(self) -> Any:
        if (gathered := self._gathered) is None:
            raise ValueError("batches gave no rows to calibrate on. A generator can be read only once.")
        split, options = gathered.split, self._options
        levels = split.levels(self._alpha, gathered.classes)
        fits: list[Fit] = []
        with using(self._workers):
            for place, stream in enumerate(gathered.streams):
                census = partial(self._census, gathered, place) if gathered.batches else None
                whole = StreamSource(stream, self._spill, split.scorer, census)
                with closing(Spill(self._spill.room, self._spill.folder)) as spare:
                    sources = (
                        whole.dealt(itemgetter("classes"), len(stream.classes), spare)
                        if len(stream.classes) > 1
                        else [whole]
                    )
                    for key, source in zip(stream.classes, sources, strict=True):
                        samples = source.cluster_means(spare) if gathered.clustered else source
                        fits += fits_of(Problem(samples, source, gathered.clustered), [levels[key]], options)
            if split.predictor and split.predictor.widening:
                if gathered.clustered:
                    keys = [segment["clusters"] for segment in gathered.streams[0].segments(self._spill)]
                    options = replace(options, clusters=np.concatenate(keys))
                fits = remeasured(fits, split.predictor, map(self._spill.read, gathered.batches), options)
        return accepted(split.result(gathered.classes, fits))

    def _census(self, gathered: Gathered, place: int, lam: float | None) -> Counts:
        batches = (gathered.split.parts(*self._spill.read(own))[1] for own in gathered.batches)
        return added(next(islice(parts, place, None)).rows.counts(lam) for parts in batches)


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
    memory_limit: int = MEMORY_LIMIT,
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
    third entry, its rows' clusters. A cluster's rows may come in any batches.

    Parameters
    ----------
    memory_limit
        The bytes of breakpoints to keep in memory. The rest go to a temporary folder,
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
    seen = Accumulator(
        loss=loss,
        alpha=alpha,
        per_class=per_class,
        delta=delta,
        inequality=inequality,
        curve=curve,
        workers=workers,
        memory_limit=memory_limit,
        spill_dir=spill_dir,
    )
    with closing(seen._spill), ExitStack() as cleanup:
        batches = _with_bar(batches, cleanup) if flag(progress, "progress") else batches
        for_each_batch(
            batches,
            ["scores", "labels"],
            lambda scores, labels, clusters=None: seen.update(scores, labels, clusters=clusters),
        )
        return seen.compute()


def _with_bar(batches: Iterable[Any], cleanup: ExitStack) -> Iterable[Any]:
    try:
        from tqdm.auto import tqdm
    except ImportError:
        warnings.warn("progress=True shows no bar without tqdm: pip install tqdm", stacklevel=3)
        return batches
    return cleanup.enter_context(tqdm(batches, desc="crcx", unit="batch"))
