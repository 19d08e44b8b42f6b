"""Ordinal costs, the rules of recall, regions and detection, each beside its nearest baseline."""

import contextlib
import io
from functools import partial
from typing import Any

import numpy as np

import crcx
from benchmarks import workloads
from benchmarks.measure import beside_numpy, ms, peak_bytes, reading, show, side_by_side
from crcx.losses import FalseNegativeRate, MissedRegions, OrdinalCost

IMAGES, DETECTIONS, OBJECTS, CLASSES = 5000, 100, 7, 10


def calibration(data: tuple[Any, Any], loss: Any, alpha: float = 0.1, **options: Any) -> Any:
    return partial(crcx.calibrate, *data, loss=loss, alpha=alpha, **options)


def beside_the_plain_loss(name: str, data: tuple[Any, Any], loss: Any, plain: str, most: float) -> None:
    for curve, form in ((True, ""), (False, ", no curve")):
        ours, theirs = side_by_side(*(calibration(data, own, curve=curve) for own in (loss, plain)))
        show(name + form, ours / theirs, "x the plain loss", most=most, note=ms(ours))


def recall() -> None:
    data = workloads.segmentation()
    for name, loss in {
        "adaptive": FalseNegativeRate(rule="adaptive"),
        "pooled": FalseNegativeRate(pooled=20_000),
    }.items():
        beside_the_plain_loss(name, data, loss, "false_negative_rate", most=2)
        share = peak_bytes(calibration(data, loss, curve=False)) / data[0].nbytes
        show(f"{name}, no curve: memory", 100 * share, "% of the scores", most=100, note="a float64 copy is 200")
    sizes = [
        calibration(data, loss)().evaluate(*data).mean_size
        for loss in (FalseNegativeRate(rule="adaptive"), "false_negative_rate")
    ]
    show("adaptive, on these uncalibrated scores", sizes[0] / sizes[1], "x the set size")
    regions(data)
    instances(data)
    data = workloads.multilabel()
    sort, ours = beside_numpy(partial(np.argsort, data[0], 1), calibration(data, FalseNegativeRate(rule="top_k")))
    show("top_k", ours / sort, "x argsort by row", most=1, note=ms(ours))


def recall_of_items(scores: Any, numbers: Any, curve: bool) -> object:
    return calibration((scores, numbers > 0), "false_negative_rate", curve=curve)()


def instances(data: tuple[Any, Any]) -> None:
    rng = np.random.default_rng(0)
    entities = (np.arange(1, 65) * (rng.random((100_000, 64)) < 0.2)).repeat(2, 1)
    inputs = {
        "discs": (data[0], data[1].view(np.uint8)),
        "tokens": (workloads.noisy_scores(entities > 0, rng), entities),
    }
    for name, (scores, numbers) in inputs.items():
        for form, curve in (("", True), (", no curve", False)):
            ours = calibration((scores, numbers), MissedRegions(instances=True), curve=curve)
            time, plain = side_by_side(ours, partial(recall_of_items, scores, numbers, curve))
            show(f"instances of {name}{form}", time / plain, "x recall", most=2, note=ms(time))


def regions(data: tuple[Any, Any]) -> None:
    from scipy import ndimage

    def label() -> None:
        for mask in data[1]:
            ndimage.label(mask, np.ones((3, 3)))

    for overlap in (0, 0.5):
        call = calibration(data, crcx.losses.MissedRegions(overlap=overlap))
        ours, theirs, once = side_by_side(call, label, reading(*data), rounds=3)
        show(f"regions, overlap {overlap}", ours / theirs, "x ndimage.label", most=2, note=f"{ours / once:.1f} reads")


def scenes() -> tuple[Any, Any]:
    """Each detection is a noisy copy of one of its image's objects, and is less confident the noisier it is."""
    rng = np.random.default_rng(0)
    starts = rng.uniform(0, 500, (IMAGES, OBJECTS, 2))
    sides = rng.uniform(30, 150, (IMAGES, OBJECTS, 2))
    objects = np.dstack([starts, starts + sides, rng.integers(1, CLASSES + 1, (IMAGES, OBJECTS))])
    copies = objects[:, np.arange(DETECTIONS) % OBJECTS]
    noise = rng.random((IMAGES, DETECTIONS, 1))
    moves = np.tile(rng.normal(0, 40, (IMAGES, DETECTIONS, 2)) * noise, 2)
    return list(np.dstack([copies[..., :4] + moves, 1 - noise, copies[..., 4]])), list(objects)


def evaluator(detections: Any, objects: Any) -> Any:
    """That of pycocotools, at one IoU and one area."""
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    def entries(images: Any) -> list[dict[str, Any]]:
        rows = [(image, row) for image, own in enumerate(images) for row in own.tolist()]
        return [
            {"id": number, "image_id": image, "category_id": int(row[-1]), "score": row[4], "iscrowd": 0, "area": 1}
            | {"bbox": [*row[:2], row[2] - row[0], row[3] - row[1]]}
            for number, (image, row) in enumerate(rows, 1)
        ]

    truth = COCO()
    numbered = [{"id": number} for number in range(IMAGES)]
    truth.dataset = {
        "info": {},
        "images": numbered,
        "categories": numbered[1 : CLASSES + 1],
        "annotations": entries(objects),
    }
    truth.createIndex()
    made = COCOeval(truth, truth.loadRes(entries(detections)), "bbox")
    made.params.iouThrs = np.array([0.5])
    made.params.areaRng = [[0, 1e10]]
    return made


def detection() -> None:
    data = scenes()
    calls = {
        "missed objects": calibration(data, "missed_objects"),
        "box miss": calibration(data, "box_miss"),
        "false detections": partial(crcx.learn_then_test, *data, loss="false_detections", alpha=0.7, delta=0.1, seed=0),
    }
    with contextlib.redirect_stdout(io.StringIO()):
        theirs, *times = side_by_side(evaluator(*data).evaluate, *calls.values(), rounds=2, budget=0.4)
    for name, ours in zip(calls, times, strict=True):
        show(name, 100 * ours / theirs, "% of pycocotools", most=10, note=ms(ours))


def run() -> None:
    beside_the_plain_loss("OrdinalCost", workloads.ordinal(), OrdinalCost(under=3), "ordinal_divergence", most=3)
    recall()
    detection()
