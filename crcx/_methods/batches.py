"""Calibration sets larger than memory, which are read once."""

import copy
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
from crcx._input.arrays import Array, Data, Items, as_array, for_each_batch, sample_rank, sample_shape
from crcx._input.checks import flag, listing, whole_number
from crcx._input.keys import copied_keys, named_keys
from crcx._input.spec import InputSpec
from crcx._input.threads import using
from crcx._methods.driver import Levels, Split, doubted, remeasured
from crcx._results.one_threshold import Calibration, engine_for
from crcx._results.per_group import PerClass
from crcx._results.results import accepted
from crcx._results.saving import VERSION, Record, check_version
from crcx._solver.arguments import read_arguments
from crcx._solver.batches import Place, Segment, Spill, Stream, StreamSource, packed, unpacked
from crcx._solver.engine import for_guarantee, hashable
from crcx._solver.rows import FAR, added
from crcx._solver.sources import MemorySource, Problem
from crcx._solver.traits import NOT_MONOTONE, Counts, LossSpec
from crcx._support import FilePath
from crcx.losses._base import as_engine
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

    @property
    def has_maps(self) -> bool:
        return bool(self.streams[0].inputs.channels)

    def check_names(self, later: InputSpec) -> None:
        """Where columns are classes. Other items may well have other names in each batch."""
        ours, are_classes = self.streams[0].inputs.columns, self.split.predictor or self.split.engine.fixed_shape
        if are_classes and ours and later.columns and set(ours) != set(later.columns):
            raise ValueError(f"the columns must not change, but {listing(later.columns)} follow {listing(ours)}")

    def check_like(self, split: Split, classes: list[Any], clustered: bool) -> None:
        if split.engine.reads == "boxes" and classes != self.classes:
            raise ValueError("these rows have other classes of boxes. Give alpha as a mapping that names every class.")
        if len(classes) != len(self.classes):
            raise ValueError(f"the number of columns must not change, but {len(classes)} follows {len(self.classes)}")
        if (classes, split.engine.loss, split.one_label_a_row) != (
            self.classes,
            self.split.engine.loss,
            self.split.one_label_a_row,
        ):
            raise ValueError("the columns, their classes and the form of the labels must not change")
        if clustered != self.clustered:
            raise ValueError("some rows have clusters and some do not. Give them for all, or for none.")


def _plain(items: Items) -> Array | list[Array]:
    return list(items) if sample_shape(items) is None else as_array(items, "the batch")


class Accumulator:
    """Calibrates from a loop of your own. Any split of the rows, merged in any order, gives the bits of one call.

    It keeps each batch's breakpoints, and never the batch's buffers. The options are those of `calibrate_batches`.
    It pickles whole. What it has spilled goes when it is reset, collected, or left as a context manager.

    >>> import crcx
    >>> seen = crcx.Accumulator(loss="false_negative_rate", alpha=0.4)
    >>> for score in (0.9, 0.7, 0.8, 0.6):
    ...     seen = seen.update([[score, 0.5]], [[1, 0]])
    >>> float(seen.compute().lambda_hat)
    0.7
    """

    __module__ = "crcx"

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
        self._engine = for_guarantee(as_engine(loss), delta)
        if self._engine.spec is not None and not self._engine.spec.monotone:
            raise ValueError(NOT_MONOTONE)
        self._alpha, self._per_class, self._workers = copy.deepcopy(alpha), flag(per_class, "per_class"), workers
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
        """Take a batch. One that is refused changes nothing.

        `clusters` names each row's patient or document, whose rows may come in any batch and on any rank. So a sample
        that a sampler repeats counts once, if its index is its cluster.
        """
        before = self._gathered
        given = read_arguments(
            before.split.engine if before else self._engine, (scores, labels), "a batch", clusters=clusters
        )
        if given.is_empty:
            return self
        if before and self._engine.reads == "classes" and (sample_rank(given.scores) != 1) != before.has_maps:
            raise ValueError("the form of the scores must not change, but some are label maps and some are rows")
        split = before.split if before else Split(given.engine)
        if self._per_class and not before:
            split = Split.per_class(given.engine, given.has_one_label_a_row, named_keys(self._alpha))
        with using(self._workers):
            classes, parts = split.parts(given.scores, given.labels)
            if before:
                before.check_like(split, list(classes), clusters is not None)
                before.check_names(given.form)
            levels = split.levels(self._alpha, classes)
            streams: list[Stream] = []
            for place, part in enumerate(parts if before else doubted(split.engine, parts)):
                rows, segment = part.rows.named(given.form), packed(part.rows)
                if part.codes is not None:
                    segment["classes"] = part.codes.copy()  # they may be the labels themselves
                if clusters is not None:
                    segment["clusters"] = copied_keys(given.clusters, "clusters", rows.size)
                spec = rows.spec._replace(binary=rows.spec.binary and clusters is None)
                windows = [
                    self._options.guarantee(spec, level).window(spec) for level in {levels[key] for key in part.classes}
                ]
                if windows[0].binary and not spec.binary and clusters is None:  # now, so that an error names the row
                    MemorySource(unpacked(segment, split.engine, spec)).fold(windows[0]._replace(low=FAR))
                stream = Stream(list(part.classes), rows.spec, rows.inputs, rows.counts(None))
                stream = before.streams[place].beside(stream, split.engine.fixed_shape) if before else stream
                streams.append(stream.with_segment(segment, self._spill, len(classes) // len(part.classes)))
        batches = before.batches if before else ()
        if self._describes_sets(split):
            batches += (self._spill.add((_plain(given.scores), _plain(given.labels))),)
        split = split._replace(predictor=split.predictor and split.predictor.among(classes))
        self._gathered = Gathered(split, clusters is not None, tuple(streams), batches)
        return self

    @staticmethod
    def _describes_sets(split: Split) -> bool:
        needs_threshold = split.engine.census(None) is None and split.engine.census(0.0) is not None
        return needs_threshold or bool(split.predictor and split.predictor.widening)

    def merge(self, other: "Accumulator") -> Self:
        """Take the rows of another with the same loss and promise, which stays as it is."""
        if not isinstance(other, Accumulator):
            raise TypeError(f"only an Accumulator can be merged, not {type(other).__name__}")
        ours, theirs = self._promise(), other._promise()
        if odd := next((name for name in ours if hashable(ours[name]) != hashable(theirs[name])), None):
            raise ValueError(f"the accumulators differ in {odd}: {ours[odd]!r} and {theirs[odd]!r}")
        if other._gathered:
            segments = (stream.segments(other._spill) for stream in other._gathered.streams)
            self._absorb(other._gathered, segments, map(other._spill.read, other._gathered.batches))
        return self

    def _absorb(self, other: Gathered, segments: Iterable[Iterable[Segment]], batches: Iterable[object]) -> None:
        before, streams = self._gathered, [stream.emptied() for stream in other.streams]
        if before:
            before.check_like(other.split, other.classes, other.clustered)
            before.check_names(other.streams[0].inputs)
            fixed_shape = other.split.engine.fixed_shape
            streams = [ours.beside(theirs, fixed_shape) for ours, theirs in zip(before.streams, streams, strict=True)]
        for place, own in enumerate(segments):
            for segment in own:
                streams[place] = streams[place].with_segment(segment, self._spill, len(streams))
        kept = (*(before.batches if before else ()), *map(self._spill.add, batches))
        self._gathered = other._replace(streams=tuple(streams), batches=kept)

    def compute(self) -> Any:
        """Returns what `calibrate`, or `calibrate_per_class`, gives for all the rows so far. It changes nothing."""
        if (gathered := self._gathered) is None:
            raise ValueError(
                "there are no rows to calibrate on. A generator can be read only once, and a reset drops all."
            )
        split, options = gathered.split, self._options
        levels = split.levels(self._alpha, gathered.classes)
        fits: list[Fit] = []
        with using(self._workers):
            for place, stream in enumerate(gathered.streams):
                census = partial(self._census, gathered, place) if gathered.batches else None
                whole = StreamSource(stream, self._spill, split.engine, census)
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

    def reset(self) -> Self:
        """Drop all the rows, and whatever was spilled."""
        self._spill.close()
        self._spill, self._gathered = Spill(self._spill.limit, self._spill.folder), None
        return self

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.reset()

    def __repr__(self) -> str:
        return f"<Accumulator of {self._gathered.streams[0].size if self._gathered else 0:,} rows>"

    def _promise(self) -> Record:
        options = {name: getattr(self._options, name) for name in ("delta", "inequality", "curve")}
        return {"loss": self._engine.loss, "alpha": self._alpha, "per_class": self._per_class, **options}

    def __getstate__(self) -> Record:
        means = {"workers": self._workers, "memory_limit": self._spill.limit, "spill_dir": self._spill.folder}
        state = {"version": VERSION, "options": self._promise() | means, "streams": []}
        if (gathered := self._gathered) is None:
            return state
        return state | {
            "loss": gathered.split.engine.loss,
            "one_label_a_row": gathered.split.one_label_a_row,
            "clustered": gathered.clustered,
            "streams": [
                (own.classes, own.spec._asdict(), own.inputs._asdict(), own.counts) for own in gathered.streams
            ],
            "segments": [list(own.segments(self._spill)) for own in gathered.streams],
            "batches": list(map(self._spill.read, gathered.batches)),
        }

    def __setstate__(self, state: Record) -> None:
        check_version(state)
        folder = state["options"]["spill_dir"]  # which another machine may lack
        Accumulator.__init__(
            self, **state["options"] | {"spill_dir": folder if folder and os.path.isdir(folder) else None}
        )
        if streams := [
            Stream(own, LossSpec(**spec), InputSpec(**seen), counts) for own, spec, seen, counts in state["streams"]
        ]:
            gathered = Gathered(
                Split(engine_for(state["loss"], streams[0].spec, streams[0].inputs)), state["clustered"], tuple(streams)
            )
            if self._per_class:
                split = Split.per_class(gathered.split.engine, state["one_label_a_row"], gathered.classes)
                gathered = gathered._replace(split=split)
            self._absorb(gathered, state["segments"], state["batches"])


class Batching(TypedDict, total=False):
    """The options of `calibrate_batches`, for its overloads."""

    curve: bool
    workers: int | None
    memory_limit: int
    spill_dir: FilePath | None
    progress: bool
    delta: float | None
    inequality: str | None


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
    Accumulator : The same from a loop of your own, and across processes.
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
    with seen, ExitStack() as cleanup:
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
