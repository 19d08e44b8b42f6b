"""Random images with boxes, and COCO's files of them."""

import contextlib
import io
import json

import numpy as np


def scenes(rng, n, classes=3, crowds=0.15):
    """Corners are whole and confidences few, so that overlaps and ranks tie."""
    scores, labels = [], []
    for _ in range(n):
        starts = rng.integers(0, 12, (count := rng.integers(0, 6), 2))
        boxes, kinds = (
            np.column_stack([starts, starts + rng.integers(4, 10, (count, 2))]),
            rng.integers(classes, size=count),
        )
        labels.append({"boxes": boxes, "labels": kinds, "iscrowd": rng.random(count) < crowds})
        copied = rng.integers(count, size=rng.integers(0, 12)) if count else np.empty(0, int)
        found = np.vstack([boxes[copied], [[3, 3, 9, 9]] * rng.integers(0, 3) or np.empty((0, 4))])
        found = found + rng.integers(-1, 2, found.shape)
        kinds = np.where(rng.random(len(found)) < 0.9, np.resize(np.append(kinds[copied], 0), len(found)), 1 % classes)
        scores.append(np.column_stack([found, rng.integers(1, 30, len(found)) / 32, kinds]))
    return scores, labels


def write_coco(folder, scores, labels):
    """Images are numbered downwards, so that their order is not that of their ids."""

    def entry(image, corners, kind):
        x1, y1, x2, y2 = map(float, corners)
        return {"image_id": 9000 - image, "category_id": int(kind), "bbox": [x1, y1, x2 - x1, y2 - y1], "area": 1}

    results = [entry(image, row[:4], row[5]) | {"score": row[4]} for image, rows in enumerate(scores) for row in rows]
    objects = [
        entry(image, box, kind) | {"iscrowd": int(crowd)}
        for image, own in enumerate(labels)
        for box, kind, crowd in zip(own["boxes"], own["labels"], own["iscrowd"], strict=True)
    ]
    annotations = {
        "images": [{"id": 9000 - image} for image in range(len(labels))],
        "annotations": [own | {"id": number} for number, own in enumerate(objects, 1)],
        "categories": [{"id": kind} for kind in range(3)],
    }
    (folder / "results.json").write_text(json.dumps(results))
    (folder / "annotations.json").write_text(json.dumps(annotations))
    return folder / "results.json", folder / "annotations.json"


def matched_by_pycocotools(results, annotations, iou):
    """For each image: its objects' boxes by id, and its detections as (confidence, box, the id taken or 0, ignored)."""
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    with contextlib.redirect_stdout(io.StringIO()):
        truth = COCO(str(annotations))
        truth.dataset.setdefault("info", {})
        found = truth.loadRes(str(results))
        run = COCOeval(truth, found, "bbox")
        run.params.iouThrs, run.params.maxDets, run.params.areaRng = np.array([iou]), [10**6], [[0, 1e18]]
        run.evaluate()
    images = {image["id"]: ({}, []) for image in truth.dataset["images"]}
    for part in filter(None, run.evalImgs):
        objects, detections = images[part["image_id"]]
        objects |= {own: truth.anns[own]["bbox"] for own in part["gtIds"] if not truth.anns[own]["iscrowd"]}
        boxes = [found.anns[own]["bbox"] for own in part["dtIds"]]
        detections += zip(part["dtScores"], boxes, part["dtMatches"][0], part["dtIgnore"][0], strict=True)
    return list(images.values())


def missed(objects, detections, lam):
    found = {taken for confidence, _, taken, _ in detections if confidence >= lam}
    return len(objects.keys() - found) / len(objects) if objects else np.nan


def false(_, detections, lam):
    kept = [taken for confidence, _, taken, ignored in detections if confidence >= lam and not ignored]
    return kept.count(0) / max(len(kept), 1) if detections else np.nan


def outside(objects, detections, lam):
    def encloses(box, true):
        return all(
            box[axis] - lam * box[axis + 2] <= true[axis]
            and true[axis] + true[axis + 2] <= box[axis] + box[axis + 2] + lam * box[axis + 2]
            for axis in (0, 1)
        )

    count = sum(not encloses(box, objects[taken]) for _, box, taken, _ in detections if taken in objects)
    return count / len(objects) if objects and detections else np.nan
