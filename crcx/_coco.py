"""COCO's files of results and annotations."""

import json
import math
import os
import warnings
from collections.abc import Iterable, Set
from pathlib import Path
from typing import Any

import numpy as np

from crcx._core.arrays import Array
from crcx._core.errors import listing, warn
from crcx._core.keys import as_key

CATEGORY = 5  # its column in an image's table


def _parsed(path: Any) -> Any:
    try:
        return json.loads(Path(path).read_bytes())
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{os.fspath(path)} is not JSON: {error}") from None


def _row(entry: Any, extra: str) -> list[float]:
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
    if width < 0 or height < 0:
        raise ValueError(f"its bbox {entry['bbox']} has a negative width or height")
    return [x, y, x + width, y + height, *rest]


def _by_image(path: Any, entries: list[Any], images: list[Any], extra: str) -> list[Array]:
    rows: dict[Any, list[list[float]]] = {image: [] for image in images}
    for number, entry in enumerate(entries):
        image = entry.get("image_id") if isinstance(entry, dict) else None
        try:
            if image not in rows:
                raise ValueError(
                    f"that image is not among those of the annotations, which are {listing(images, most=3)}"
                )
            rows[image].append(_row(entry, extra))
        except (TypeError, ValueError, OverflowError) as error:
            raise ValueError(f"{os.fspath(path)}, entry {number}, image {image!r}: {error}") from None
    return [np.array(own, float).reshape(-1, 6) for own in rows.values()]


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
    used = np.concatenate([np.empty(0), *(table[:, CATEGORY] for table in objects)])
    unlisted = used[~np.isin(used, listed)] if listed else used[:0]
    categories = np.unique(unlisted).astype(np.int64).tolist()
    if categories:
        warn(
            f"{len(unlisted):,} annotations have the categories {listing(categories)}, which the file does not list. "
            "They are left out with the detections of those categories, as in COCO's evaluation."
        )
    return categories


def read_coco(
    results: "str | os.PathLike[str]", annotations: "str | os.PathLike[str]", *, images: Iterable[Any] | None = None
) -> tuple[list[Array], list[dict[str, Array]]]:
    """Scores and labels for the detection losses, from COCO's JSON files of results and of annotations.

    `images` are the ids of the images that the detector was run on. The default is all that the annotations list.
    Scores and labels have an entry for each, in that order. An image's scores are rows
    (x1, y1, x2, y2, confidence, category), and its labels a mapping with `boxes`, `labels` and `iscrowd`.
    """
    found, truth = _parsed(results), _parsed(annotations)
    if not isinstance(truth, dict) or not all(isinstance(truth.get(key), list) for key in ("images", "annotations")):
        raise ValueError(f"{os.fspath(annotations)} lacks the lists images and annotations. The results come first.")
    if not isinstance(found, list):
        raise ValueError(
            f"{os.fspath(results)} must be a list of detections, with image_id, category_id, bbox and score"
        )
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
        objects = [table[~np.isin(table[:, CATEGORY], unlisted)] for table in objects]
        detections = [table[~np.isin(table[:, CATEGORY], unlisted)] for table in detections]
    labels = [
        {"boxes": table[:, :4], "labels": table[:, CATEGORY].astype(np.int64), "iscrowd": table[:, 4] != 0}
        for table in objects
    ]
    return detections, labels
