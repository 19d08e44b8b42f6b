"""COCO's files of results and annotations."""

import json
import math
import os
from pathlib import Path
from typing import Any

import numpy as np

from crcx._core.arrays import Array
from crcx._core.errors import listing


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


def read_coco(
    results: "str | os.PathLike[str]", annotations: "str | os.PathLike[str]"
) -> tuple[list[Array], list[dict[str, Array]]]:
    """Scores and labels for the detection losses, from COCO's JSON files of results and of annotations.

    Both have an entry for every image that the annotations list, in their order. An image's scores are rows
    (x1, y1, x2, y2, confidence, category), and its labels a mapping with `boxes`, `labels` and `iscrowd`.
    """
    found, truth = _parsed(results), _parsed(annotations)
    if not isinstance(truth, dict) or not all(isinstance(truth.get(key), list) for key in ("images", "annotations")):
        raise ValueError(f"{os.fspath(annotations)} lacks the lists images and annotations. The results come first.")
    if not isinstance(found, list):
        raise ValueError(
            f"{os.fspath(results)} must be a list of detections, with image_id, category_id, bbox and score"
        )
    images = [image.get("id") if isinstance(image, dict) else None for image in truth["images"]]
    if not all(isinstance(image, (int, float, str)) for image in images) or len(set(images)) < len(images):
        raise ValueError(f"each image of {os.fspath(annotations)} must have an id of its own")
    labels = [
        {"boxes": table[:, :4], "labels": table[:, 5].astype(np.int64), "iscrowd": table[:, 4] != 0}
        for table in _by_image(annotations, truth["annotations"], images, "iscrowd")
    ]
    return _by_image(results, found, images, "score"), labels
