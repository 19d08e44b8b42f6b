"""The one reading of a call's arguments that have a row for each sample."""

from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from crcx._input.advice import Advising
from crcx._input.arrays import (
    Array,
    Data,
    Ragged,
    as_array,
    as_items,
    check_lengths,
    flat,
    sample_rank,
    sample_shape,
)
from crcx._input.boxes import DETECTIONS, OBJECTS, read_boxes, type_of_boxes
from crcx._input.containers import axes_of, dask_array_in, is_dask, names_of_columns
from crcx._input.keys import columns_of, is_several_columns
from crcx._input.pairing import (
    Names,
    check_indexes,
    computed,
    refuse_labels_as_groups,
    refuse_misnumbered,
    refuse_moved,
    refuse_transposed,
)
from crcx._input.precision import float_type
from crcx._input.spec import InputSpec
from crcx._solver.engine import Engine

NAMELESS = frozenset({np.ndarray, list})  # the usual types, for which nothing need be looked up
KEYS = ("by", "clusters")  # which may each be several columns


class Arguments(NamedTuple):
    """All are NumPy's arrays, lists of those, or rows that become arrays a chunk at a time.

    The exceptions are Dask's arrays where `is_lazy`, and the scores and labels of a user's own loss.
    """

    engine: Engine  # with what the labels' type says filled in
    form: InputSpec  # the names and the type
    is_lazy: bool
    by_columns: Names  # if several named columns define the groups
    scores: Any
    labels: Any = None
    by: Any = None
    clusters: Any = None
    weights: Array | None = None
    ratios: Array | None = None
    used: Array | None = None

    @property
    def is_empty(self) -> bool:
        """Then there is no shape to check."""
        has_rows = isinstance(self.scores, (list, tuple, Ragged)) or bool(getattr(self.scores, "shape", ()))
        return has_rows and not self.is_lazy and not len(self.scores)

    @property
    def has_one_label_a_row(self) -> bool:
        """As a classifier's labels are, beside scores of shape (n, K)."""
        if self.engine.reads == "boxes":
            return False
        scores, labels = as_items(self.scores, "scores"), as_items(self.labels, "labels", as_array)
        return sample_shape(labels) in ((), (1,)) and sample_rank(scores) == 1


def read_arguments(
    engine: Engine,
    data: tuple[Data] | tuple[Data, Data],
    needs_memory: str = "",
    calibrated: InputSpec | None = None,
    **per_row: Data | None,
) -> Arguments:
    """`data` is the scores, and perhaps the labels. Later ones are held against the form of those `calibrated`.

    `needs_memory` names what must have all rows at once, if anything does.
    """
    if (quick := _as_they_are(engine, data, calibrated, per_row)) is not None:
        return quick
    given: dict[str, Any] = dict(zip(("scores", "labels"), data, strict=False))
    given |= {name: own for name, own in per_row.items() if own is not None}
    names, by_columns, is_lazy = _unnamed(None), None, False
    if not NAMELESS.issuperset(map(type, given.values())):
        is_lazy = _stays_lazy(engine, given["scores"], needs_memory)
        given = _paired(given, is_lazy)
        names = _names(engine, given["scores"], given.get("labels"))
        by_columns = _names_of_keys(given.get("by"))
    if calibrated is not None:
        calibrated.check_names(names)

    plain: dict[str, Any] = {name: _plain(own, name) for name, own in given.items() if name not in ("scores", "labels")}
    dtype = _read_data(engine, given, is_lazy, plain)
    if engine.reads == "classes" and calibrated is None:
        with Advising(engine.reads, given["scores"], given.get("labels")):
            scores = plain["scores"]
            shape = scores.shape[1:] if hasattr(scores, "shape") else next((row.shape for row in scores), ())
            engine = engine.settled(shape, given.get("labels"))
    form = _unnamed(dtype) if names is _unnamed(None) else names._replace(dtype=dtype)
    arguments = Arguments(engine, form, is_lazy, by_columns, **plain)
    if arguments.is_empty and "labels" in plain:
        check_lengths(0, arguments.labels, "labels")
    elif calibrated is not None:
        calibrated.check_shape(arguments.scores, engine.fixed_shape, engine.whole_samples)
    if form.columns and form.columns != (calibrated and calibrated.columns) and _labels_are_positions(arguments):
        refuse_misnumbered(form.columns)
    if calibrated is None and arguments.by is not None:
        _check_groups(arguments)
    return arguments


def _as_they_are(
    engine: Engine, data: tuple[Any, ...], calibrated: InputSpec | None, per_row: dict[str, Any]
) -> Arguments | None:
    """Plain arrays of numbers need no reading, which would double the time of a small call."""
    for own in data:
        if type(own) is not np.ndarray or own.dtype.kind not in "fiub" or not (own.ndim and own.size):
            return None
    if engine.reads == "boxes" or any(own is not None for own in per_row.values()):
        return None
    if calibrated is not None:
        calibrated.check_shape(data[0], engine.fixed_shape, engine.whole_samples)
    elif engine.reads == "classes":
        with Advising(engine.reads, data[0], data[-1]):
            engine = engine.settled(data[0].shape[1:], data[-1])
    return Arguments(engine, _unnamed(float_type(data[0])), False, None, *data)


@lru_cache
def _unnamed(dtype: str | None) -> InputSpec:
    return InputSpec(dtype=dtype)


def _stays_lazy(engine: Engine, scores: Data, needs_memory: str) -> bool:
    if dask_array_in(scores) is None or engine.loads_whole:
        return False
    if needs_memory and is_dask(scores):  # an xarray is loaded, as it is by any other library
        raise ValueError(
            f"{needs_memory} cannot be used with Dask arrays: it needs all the rows in memory. Call .compute() on them."
        )
    return not needs_memory


def _paired(given: dict[str, Any], is_lazy: bool) -> dict[str, Any]:
    """With their rows in step, and in memory but for lazy scores and their labels."""
    columns, several = dict(given), {}
    for name in KEYS:
        if is_several_columns(given.get(name)):
            several[name] = {f"{name}[{place}]": own for place, own in enumerate(columns.pop(name))}
            columns |= several[name]
    lazy = ("scores", "labels") if dask_array_in(given.get("labels")) is not None else ("scores",)
    columns = computed(columns, but=lazy if is_lazy else ())
    check_indexes(**columns)
    return {name: tuple(map(columns.get, several[name])) if name in several else columns[name] for name in given}


def _columns(value: object) -> Names:
    names = names_of_columns(value)
    return None if names is None else tuple(map(str, names))


def _names(engine: Engine, scores: Data, labels: Data | None) -> InputSpec:
    """Refuses names which show that scores and labels, or scores and classes, are in different orders."""
    names = InputSpec(columns=_columns(scores), label_columns=_columns(labels), axes=axes_of(scores))
    refuse_transposed(names.axes, axes_of(labels), "those of labels")
    refuse_moved(names.columns, names.label_columns, "the columns of scores", "those of labels")
    if names.columns and set(listed := tuple(map(str, engine.classes or ()))) == set(names.columns):
        refuse_moved(names.columns, listed, "the columns of scores", "the loss's classes")
    return names


def _names_of_keys(by: Data | None) -> Names:
    """Those of a frame's columns, or of a tuple of series, if there are several."""
    if isinstance(by, tuple):
        named = all(getattr(column, "name", None) is not None for column in by)
        names = tuple(str(column.name) for column in by) if named else None
    else:
        names = _columns(by)
    return names if names and len(names) > 1 else None


def _plain(value: Data, name: str) -> Array | tuple[Array, ...]:
    """Each of several columns keeps its own type."""
    if name in KEYS and (is_several_columns(value) or hasattr(type(value), "columns")):
        return tuple(as_array(column, name) for column in columns_of(value))
    return as_array(value, name)


def _read_data(engine: Engine, given: dict[str, Any], is_lazy: bool, plain: dict[str, Any]) -> str | None:
    """Puts the scores and any labels into `plain`, and gives the scores' floating type."""
    scores, labels = given["scores"], given.get("labels")
    if is_lazy:
        plain["scores"] = dask_array_in(scores)
        if "labels" in given:
            plain["labels"] = as_array(labels, "labels") if dask_array_in(labels) is None else dask_array_in(labels)
        return float_type(plain["scores"])
    if engine.reads == "own":
        plain |= {name: given[name] for name in ("scores", "labels") if name in given}
        return float_type(scores)
    if engine.reads == "boxes":
        plain["scores"] = read_boxes(scores, DETECTIONS, {})
        if "labels" in given:
            plain["labels"] = read_boxes(labels, OBJECTS, plain["scores"].names)
        return type_of_boxes(scores, "scores" if engine.rounding.cuts else "boxes")
    with Advising(engine.reads, scores, labels):
        plain["scores"] = as_items(scores, "scores")
        if "labels" in given:
            plain["labels"] = as_items(labels, "labels", as_array)
    return float_type(scores, plain["scores"])


def _labels_are_positions(given: Arguments) -> bool:
    if given.engine.classes is not None:
        return False
    if given.engine.reads == "items" and given.labels is not None and not given.is_lazy:  # a threshold for each class
        return (sample_rank(given.labels) or 0) < (sample_rank(given.scores) or 0)
    return given.engine.reads == "classes"


def _check_groups(given: Arguments) -> None:
    scores, labels = given.scores, given.labels
    if given.engine.reads == "own":
        with suppress(TypeError, ValueError):  # it may take anything
            scores, labels = as_items(scores, "scores"), as_array(labels, "labels")
    if getattr(labels, "shape", (0, 0))[1:] not in ((), (1,)) or len(scores) != len(labels):
        return
    if sample_shape(scores) is not None:
        for column in given.by if isinstance(given.by, tuple) else np.atleast_2d(given.by.T):
            refuse_labels_as_groups(scores, flat(labels), column)
