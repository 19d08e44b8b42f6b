"""Boxes as detectors, data sets and COCO's files give them, read into one table for all images."""

import json
import math
import os
import warnings
from collections.abc import Callable, Collection, Iterable, Mapping, Set
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from crcx._input.arrays import Array, Runs, as_array, as_numbers, check_lengths, offsets_of, refuse_first
from crcx._input.checks import listing, warn
from crcx._input.keys import as_key, encode
from crcx._input.precision import float_type
from crcx._support import FilePath
from crcx_ext.kernels import RowError

EXTRA, CLASS, COLUMNS = 4, 5, 6  # after the corners: a detection's confidence, or 1 for a crowd; and the class
NAMED = -(2.0**40)  # classes that have names are numbered from here down
NO_CLASS = -np.inf


class BoxForm(NamedTuple):
    name: str  # of the argument
    extra: str  # the key of the extra column in a mapping
    width: int  # of an array without classes
    layout: str


DETECTIONS = BoxForm("scores", "scores", 5, "(x1, y1, x2, y2, confidence[, class])")
OBJECTS = BoxForm("labels", "iscrowd", 4, "(x1, y1, x2, y2[, class])")


class Boxes(Runs):
    """Each image's boxes, checked, with all the columns. `names` has the numbers of the classes that have names."""

    def __init__(self, values: Array, offsets: Array, names: dict[Any, float], container: type, blank: Array) -> None:
        super().__init__(values, offsets)
        self.names = names
        self.container = container  # the kind that they came in, in which their sets go back
        self.blank = blank  # the images that have no box of any class

    def __getitem__(self, index: Any) -> Any:
        found = super().__getitem__(index)
        if not isinstance(found, Runs):
            return found
        return Boxes(found.values, found.offsets, self.names, self.container, self.blank[index])

    def mapped(self, change: Callable[[Array], Array]) -> "Boxes":
        """With other corners."""
        values = np.column_stack([change(self.values[:, :EXTRA]), self.values[:, EXTRA:]])
        return Boxes(values, self.offsets, self.names, self.container, self.blank)

    def shaped(self, sets: Array) -> Any:
        """From an entry for each box, to each image's."""
        if self.container is np.ndarray:
            return sets.reshape(len(self), len(sets) // max(len(self), 1), *sets.shape[1:])
        return self.holding(sets) if self.container is Runs else list(self.holding(sets))

    def classes(self) -> tuple[list[Any], Array]:
        """The distinct ones as the user gave them, and each box's place among those."""
        numbers, places = np.unique(self.values[:, CLASS], return_inverse=True)
        if NO_CLASS in numbers:
            raise ValueError("a threshold for each class needs each box's class: a last column, or the key 'labels'")
        names = {number: name for name, number in self.names.items()}
        return [names.get(number, int(number)) for number in numbers.tolist()], places

    def of_class(self, key: Any) -> "Boxes":
        number = self.names.get(key, np.nan) if isinstance(key, str) else key
        rows = np.flatnonzero(self.values[:, CLASS] == number)
        return Boxes(self.values[rows], np.searchsorted(rows, self.offsets), self.names, self.container, self.blank)


def _table(value: Any, widths: tuple[int, ...], form: BoxForm) -> Array:
    if value is None:
        raise ValueError("the boxes are missing. Give an image that has none an empty list")
    table = as_numbers(value, form.name)
    if table.ndim and not len(table):
        return np.empty((0, widths[0]))
    if table.ndim != 2 or table.shape[1] not in widths:
        raise ValueError(
            f"its shape is {table.shape}, but each image needs rows {form.layout}, or a mapping with boxes of shape "
            f"(k, 4). For one image, pass [{form.name}]"
        )
    return table


def _from_mapping(image: Mapping[str, Any], form: BoxForm, names: dict[Any, float]) -> Array:
    if missing := [key for key in ("boxes", "scores")[: form.width - 3] if key not in image]:
        raise ValueError(f"the mapping has no {missing[0]!r}")
    corners = _table(image["boxes"], (4,), form)
    columns = [np.zeros(len(corners)) if form.extra not in image else as_numbers(image[form.extra], form.name)]
    if "labels" in image:
        classes = as_array(image["labels"], form.name)
        if classes.dtype.kind not in "fiub":
            keys, codes = encode(classes, form.name, len(corners))
            classes = np.array(
                [names.setdefault(key, NAMED - len(names)) if isinstance(key, str) else key for key in keys]
            )[codes]
        columns.append(classes)
    if any(column.shape != (len(corners),) for column in columns):
        raise ValueError(
            f"it has {len(corners)} boxes, so {form.extra} and labels must each have shape ({len(corners)},)"
        )
    return np.column_stack([corners, *columns])


def _from_array(image: Any, form: BoxForm) -> Array:
    table = _table(image, (form.width, form.width + 1), form)
    return table if form is DETECTIONS else np.column_stack([table[:, :EXTRA], np.zeros(len(table)), table[:, EXTRA:]])


def _image(image: Any, form: BoxForm, names: dict[Any, float]) -> Array:
    if isinstance(image, Mapping):
        return _from_mapping(image, form, names)
    return _from_array(_rows_in(image), form)


def _rows_in(image: Any) -> Any:
    return image.boxes.data if hasattr(image, "boxes") else image  # a result of Ultralytics


def _each_image(given: Any, form: BoxForm, names: dict[Any, float]) -> tuple[Array, Array]:
    tables: list[Array] = []
    for row, image in enumerate(given):
        try:
            tables.append(_image(image, form, names))
        except (TypeError, ValueError) as error:
            raise RowError(form.name, row, getattr(error, "problem", f"{error}.")) from None
    offsets = np.cumsum([0, *map(len, tables)])
    filled = [(row, table) for row, table in enumerate(tables) if len(table)]
    for row, table in filled:
        if table.shape[1] != filled[0][1].shape[1]:
            raise RowError(form.name, row, "some images give their boxes' classes and some do not. Give all, or none.")
    return np.concatenate([table for _, table in filled] or [np.empty((0, COLUMNS))], dtype=float), offsets


def read_boxes(given: Any, form: BoxForm, names: dict[Any, float]) -> Boxes:
    """`names` gathers the numbers of classes that have names."""
    if isinstance(given, Boxes):
        return given
    if isinstance(given, Mapping) or not hasattr(given, "__len__"):
        raise TypeError(f"{form.name} must have an entry for each image. For one image, pass [{form.name}].")
    given = given if isinstance(given, (list, tuple, Runs)) else as_array(given, form.name)
    if isinstance(given, Runs):
        container: type = Runs
        table = _from_array(given.values, form)
        offsets = given.offsets
    elif isinstance(given, np.ndarray) and given.ndim == 3:
        container = np.ndarray
        table = _from_array(given.reshape(-1, given.shape[2]), form)
        offsets = offsets_of(given[..., 0])
    else:
        container = list
        table, offsets = _each_image(given, form, names)
    _check(table, offsets, form)
    whole = np.full((len(table), COLUMNS), NO_CLASS)
    whole[:, : table.shape[1]] = table
    return Boxes(whole, offsets, names, container, blank=np.diff(offsets) == 0)


def type_of_boxes(given: Any, key: str) -> str | None:
    """The floating type of detections that have been read, which their table does not keep. `key` is a mapping's."""
    if isinstance(given, Runs) or getattr(given, "ndim", 0) == 3:
        return float_type(given)
    for image in given if isinstance(given, (list, tuple)) else as_array(given, "scores"):
        if len(part := image[key] if isinstance(image, Mapping) else _rows_in(image)):
            return float_type(part, as_numbers(part, "scores"))
    return None


def _check(table: Array, offsets: Array, form: BoxForm) -> None:
    corners = table[:, :EXTRA]
    x1, y1, x2, y2 = corners.T
    if not np.isfinite(table).all() or (table[:, CLASS:] != np.rint(table[:, CLASS:])).any():  # rows are slower to test
        as_given = table if form is DETECTIONS else np.delete(table, EXTRA, 1)
        broken = np.isnan(table).any(1) | np.isinf(corners).any(1) | np.isinf(table[:, CLASS:]).any(1)
        refuse_first(broken, as_given, offsets, form.name, "the box {} has a NaN, or an infinite corner or class.")
        problem = f"the class of the box {{}} is not a whole number. Rows are {form.layout}."
        refuse_first((table[:, CLASS:] % 1 != 0).any(1), as_given, offsets, form.name, problem)
    problem = "the box {} has x2 < x1 or y2 < y1. If boxes are (x, y, width, height), add x and y to the last two."
    refuse_first((x2 < x1) | (y2 < y1), corners, offsets, form.name, problem)
    if form is OBJECTS:
        problem = (
            "the true box {} has neither width nor height, and would count as an object. If it pads an array, give a "
            "list with each image's own boxes; else remove it."
        )
        refuse_first((x1 == x2) & (y1 == y2), corners, offsets, form.name, problem)


def read_scene(scores: Any, labels: Any) -> tuple[Boxes, Boxes]:
    """The detections and the objects."""
    detections = read_boxes(scores, DETECTIONS, {})
    objects = read_boxes(labels, OBJECTS, detections.names)
    check_lengths(len(detections), objects, "labels")
    if len(detections.values) and len(objects.values):
        _agree(detections.values[:, CLASS], objects.values[:, CLASS])
    return detections, objects


def _agree(*classes: Array) -> None:
    """Boxes without classes are given the one class that the others have."""
    lesser, greater = sorted(classes, key=lambda own: own[0])
    if lesser[0] == NO_CLASS:
        if (greater != greater[0]).any():
            raise ValueError(
                "the boxes of only one of scores and labels have classes, and those differ. Give both, or neither."
            )
        lesser[:] = greater[0]
    elif lesser[0] <= NAMED < greater[0]:
        raise ValueError("the classes of only one of scores and labels are names. Give both in the same way.")


def _parsed(path: FilePath) -> Any:
    try:
        return json.loads(Path(path).read_bytes())
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{os.fspath(path)} is not JSON: {error}") from None


def _coco_row(entry: Any, extra: str) -> list[float]:
    """The corners, a result's score or whether an annotation is a crowd, and the category."""
    if missing := [key for key in ("bbox", "category_id", extra) if key not in entry and key != "iscrowd"]:
        raise ValueError(f"it has no {missing[0]}")
    if not isinstance(entry["bbox"], list) or len(entry["bbox"]) != 4:
        raise ValueError(f"its bbox is {entry['bbox']!r}, not [x, y, width, height]")
    given = (*entry["bbox"], entry.get(extra, 0), entry["category_id"])
    try:
        x, y, width, height, *rest = map(float, given)
    except (TypeError, ValueError):
        raise ValueError(f"its bbox, {extra} and category_id must be numbers, not {list(given)}") from None
    if not all(map(math.isfinite, (x, y, width, height, *rest))):
        raise ValueError("it has a number that is NaN or infinite")
    if not rest[-1].is_integer():
        raise ValueError(f"its category_id, {rest[-1]:g}, is not a whole number")
    if width < 0 or height < 0:
        raise ValueError(f"its bbox {entry['bbox']} has a negative width or height")
    return [x, y, x + width, y + height, *rest]


def _coco_rows(path: FilePath, entries: list[Any], extra: str, images: Collection[object] | None) -> list[list[float]]:
    """`images` are those that an entry may be on, if they are known."""
    rows = []
    for number, entry in enumerate(entries):
        image = entry.get("image_id") if isinstance(entry, dict) else None
        try:
            if images is not None and image not in images:
                raise ValueError(
                    f"that image is not among those of the annotations, which are {listing(images, most=3)}"
                )
            rows.append(_coco_row(entry, extra))
        except (TypeError, ValueError, OverflowError) as error:
            raise ValueError(f"{os.fspath(path)}, entry {number}, image {image!r}: {error}") from None
    return rows


def _by_image(path: FilePath, entries: list[Any], images: list[Any], extra: str) -> list[Array]:
    rows: dict[object, list[list[float]]] = {image: [] for image in images}
    for entry, row in zip(entries, _coco_rows(path, entries, extra, rows), strict=True):
        rows[entry["image_id"]].append(row)
    return [np.array(own, float).reshape(-1, COLUMNS) for own in rows.values()]


def _results(path: FilePath) -> list[Any]:
    if not isinstance(entries := _parsed(path), list):
        raise ValueError(f"{os.fspath(path)} must be a list of detections, with image_id, category_id, bbox and score")
    return entries


def read_results(path: FilePath, needs_classes: bool) -> tuple[list[Any], Array]:
    """COCO's results as they are, and a row of scores for each, whatever its image."""
    entries = _results(path)
    whole = (
        entries if needs_classes else [own | {"category_id": 0} if isinstance(own, dict) else own for own in entries]
    )
    return entries, np.array(_coco_rows(path, whole, "score", None), float).reshape(-1, COLUMNS)


def _chosen(images: Any, annotated: list[Any]) -> list[int]:
    """The places of some ids among those of the annotations."""
    if isinstance(images, (str, bytes)) or not isinstance(images, Iterable):
        raise TypeError(f"images must be a list of the ids of images, not {type(images).__name__}")
    places: dict[Any, int] = {
        str(image): place for place, image in enumerate(annotated)
    }  # ids from a text file are text
    places |= {image: place for place, image in enumerate(annotated)}
    ids = [as_key(image, "images") for image in images]
    if unknown := [image for image in ids if image not in places]:
        raise ValueError(
            f"the images {listing(unknown, most=3)} are not among those of the annotations, which are "
            f"{listing(annotated, most=3)}"
        )
    chosen = list(dict.fromkeys(places[image] for image in ids))
    return sorted(chosen) if isinstance(images, Set) else chosen


def _unlisted_categories(truth: dict[str, Any], objects: list[Array]) -> list[int]:
    """Those that annotations have, but a file that lists its categories does not."""
    try:
        listed = [float(category["id"]) for category in truth.get("categories") or ()]
    except (KeyError, TypeError, ValueError, OverflowError):
        raise ValueError("each of the annotations' categories must have a number as its id") from None
    used = np.concatenate([np.empty(0), *(table[:, CLASS] for table in objects)])
    unlisted = used[~np.isin(used, listed)] if listed else used[:0]
    categories = np.unique(unlisted).astype(np.int64).tolist()
    if categories:
        warn(
            f"{len(unlisted):,} annotations have the categories {listing(categories)}, which the file does not list. "
            "They are left out with the detections of those categories, as in COCO's evaluation."
        )
    return categories


def read_coco(
    results: FilePath, annotations: FilePath, *, images: Iterable[Any] | None = None
) -> tuple[list[Array], list[dict[str, Array]]]:
    """Returns scores and labels for the detection losses, from COCO's JSON files of results and of annotations.

    `images` are the ids of the images that the detector was run on. The default is all that the annotations list.
    Scores and labels have an entry for each, in that order. An image's scores are rows
    (x1, y1, x2, y2, confidence, category), and its labels a mapping with `boxes`, `labels` and `iscrowd`.
    """
    truth = _parsed(annotations)
    if not isinstance(truth, dict) or not all(isinstance(truth.get(key), list) for key in ("images", "annotations")):
        raise ValueError(f"{os.fspath(annotations)} lacks the lists images and annotations. The results come first.")
    found = _results(results)
    ids = [image.get("id") if isinstance(image, dict) else None for image in truth["images"]]
    if not all(isinstance(image, (int, float, str)) for image in ids) or len(set(ids)) < len(ids):
        raise ValueError(f"each image of {os.fspath(annotations)} must have an id of its own")
    objects = _by_image(annotations, truth["annotations"], ids, "iscrowd")
    detections = _by_image(results, found, ids, "score")
    if images is not None:
        chosen = _chosen(images, ids)
        objects, detections = ([tables[place] for place in chosen] for tables in (objects, detections))
        if others := len(found) - sum(map(len, detections)):
            warnings.warn(
                f"{others:,} detections are on other images than those named, and are left out.", stacklevel=2
            )
    if unlisted := _unlisted_categories(truth, objects):
        objects = [table[~np.isin(table[:, CLASS], unlisted)] for table in objects]
        detections = [table[~np.isin(table[:, CLASS], unlisted)] for table in detections]
    labels = [
        {"boxes": table[:, :4], "labels": table[:, CLASS].astype(np.int64), "iscrowd": table[:, 4] != 0}
        for table in objects
    ]
    return detections, labels
