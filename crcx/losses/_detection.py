"""The losses of object detection: missed objects, false detections, and boxes that are too small."""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any

import numpy as np

from crcx._input.arrays import Array, Data, Runs, contiguous
from crcx._input.boxes import CLASS, DETECTIONS, EXTRA, Boxes, read_boxes, read_scene
from crcx._input.checks import listing, warn
from crcx._input.keys import ascending, distinct_keys, refuse_respelled
from crcx._input.precision import Rounding
from crcx._input.spec import InputSpec
from crcx._results.migrations import restore_detection_loss
from crcx._solver.engine import ClassRows, Engine, Measured, PerClassPredictor, Thresholds
from crcx._solver.rows import Counter, Rows, skipping
from crcx._solver.traits import Counts, LossSpec, Words
from crcx.losses._base import BuiltinLoss, choice, measure_rows, number, row_limits
from crcx.losses._recall import MissedShare, Pooled
from crcx_ext import kernels
from crcx_ext.kernels import keyword

UNMATCHED, IGNORED = -1, -2
FEW = 0.1  # of the objects, or of the images
TELLING_IMAGES = 10  # fewer without a detection say little, as in a small update of a monitor
MISMATCHED = "Check that scores and labels use the same class numbers, and give corners in the same units."
SKIPPED = "Images with no detection lose nothing, and are left out: the promise covers them, but no lower bound does."
KEPT_DETECTIONS = "The detections with confidence >= lambda_hat, compared without rounding lambda_hat."


@dataclass
class ByBoxClass(PerClassPredictor):
    """Boxes match only within their class, so each class is a problem of its own."""

    apart = True
    engine: Engine
    largest: float  # the threshold of the largest sets, for a class that was not calibrated
    classes: Sequence[Any] = ()  # unless they are given, those that the true boxes have

    def among(self, classes: Sequence[Any]) -> PerClassPredictor:
        return replace(self, classes=classes)

    def can_have(self, classes: list[Any], shape: tuple[int, ...] | None) -> bool:
        return True

    def split(self, scores: Data, labels: Data) -> tuple[Sequence[Any], Iterator[ClassRows]]:
        detections, objects = read_scene(scores, labels)
        present = objects.classes()[0]
        classes = ascending(distinct_keys(self.classes, "alpha") or present)
        if len(objects) and not classes:
            raise ValueError("labels have no box to learn the classes from. Give alpha as a mapping from each class.")
        if further := [key for key in present if key not in classes]:
            raise ValueError(
                f"labels have the classes {listing(further)}, beside {listing(classes)}. Give alpha as a mapping, with "
                "a level for every class."
            )
        return classes, (
            ClassRows([key], self.engine.read(detections.of_class(key), objects.of_class(key))) for key in classes
        )

    def _of_each_box(self, detections: Boxes, lam: Thresholds) -> Runs:
        column_of = {key: column for column, key in enumerate(self.classes)}
        present, places = detections.classes()
        if unseen := [key for key in present if key not in column_of]:
            refuse_respelled(unseen, self.classes, "class")
            warn(f"The classes {listing(unseen)} were not calibrated, so their sets are the largest.")
        columns = np.array([column_of.get(key, -1) for key in present], int)[places]
        table = np.column_stack(np.broadcast_arrays(*lam, self.largest))  # one row, or one for each image
        images = np.arange(len(detections)).repeat(np.diff(detections.offsets)) if len(table) > 1 else 0
        return detections.holding(table[images, columns])

    def sets(self, scores: Data, lam: Thresholds) -> Any:
        detections = read_boxes(scores, DETECTIONS, {})
        return self.engine.sets(detections, self._of_each_box(detections, lam))

    def measure(self, scores: Data, labels: Data, lam: Thresholds) -> Measured:
        detections, objects = read_scene(scores, labels)
        of_classes = {
            key: self.engine.measure(detections.of_class(key), objects.of_class(key), own)
            for key, own in zip(self.classes, lam, strict=True)
        }
        whole = self.engine.measure(detections, objects, self._of_each_box(detections, lam))
        return whole._replace(channels=of_classes)


IoU = Annotated[float, number("the least overlap of a match", "above 0 and at most 1", lambda iou: 0 < iou <= 1)]
Blank = Annotated[str, choice(("skip", "zero"), "for images with no detection")]


@dataclass(frozen=True, eq=False, kw_only=True)
class MissedObjects(BuiltinLoss, name="missed_objects"):
    """The share of an image's objects that no detection with confidence >= lambda matches: one minus its recall.

    For each image, scores are rows (x1, y1, x2, y2, confidence[, class]) as Ultralytics gives, or a mapping with
    `boxes`, `scores` and `labels` as torchvision and transformers give. Labels are rows (x1, y1, x2, y2[, class]), or
    a mapping with `boxes`, `labels` and perhaps `iscrowd`. `crcx.read_coco` gives both. Boxes are matched as in COCO's
    evaluation, at the level `iou`. Images with no object are skipped, and `pooled` is as in `FalseNegativeRate`.
    `predict` gives booleans for each image's detections.

    >>> from crcx.losses import MissedObjects
    >>> detections, objects = [[[0, 0, 9, 9, 0.8], [20, 0, 29, 9, 0.3]]], [[[0, 0, 10, 10], [20, 0, 30, 10]]]
    >>> MissedObjects().measure(detections, objects, 0.5)
    (array([0.5]), array([1.]))
    """

    iou: IoU = 0.5
    pooled: Pooled = None

    def _make_engine(self) -> Engine:
        return MissedEngine(self)


@dataclass(frozen=True, eq=False, kw_only=True)
class FalseDetections(BuiltinLoss, name="false_detections"):
    """The share of an image's kept detections that match nothing, or 0 if none is kept. Those on a crowd do not count.

    It is calibrated as `FalseDiscoveryRate` is. The input and the sets are those of `MissedObjects`. Images with no
    detection are left out, since the detector may never have seen them; if it saw all, `empty="zero"` counts them.

    >>> from crcx.losses import FalseDetections
    >>> FalseDetections().measure([[[0, 0, 9, 9, 0.8], [20, 0, 29, 9, 0.6]]], [[[0, 0, 10, 10]]], 0.5)
    (array([0.5]), array([2.]))
    """

    iou: IoU = 0.5
    empty: Blank = "skip"

    __setstate__ = restore_detection_loss

    def _make_engine(self) -> Engine:
        return FalseEngine(self)


@dataclass(frozen=True, eq=False, kw_only=True)
class BoxMiss(BuiltinLoss, name="box_miss"):
    """The share of an image's objects that are matched, at any confidence, but not inside their grown box.

    Each side of a box moves out by lambda times its width or height. The input is that of `MissedObjects`, `predict`
    gives each image's grown boxes, and a set's size is their mean area. Calibrated with `MissedObjects` on the same
    images, the expected share of objects that are not both found and enclosed is at most the sum of the two alphas.
    `empty` is as in `FalseDetections`.

    >>> from crcx.losses import BoxMiss
    >>> BoxMiss().predict([[[10, 10, 20, 30, 0.8]]], 0.1)
    [array([[ 9.,  8., 21., 32.]])]
    """

    iou: IoU = 0.5
    empty: Blank = "skip"

    __setstate__ = restore_detection_loss

    def _make_engine(self) -> Engine:
        return GrowthEngine(self)


def _per_image(flags: Array, boxes: Runs) -> Array:
    return kernels.overlaps(flags, flags, boxes.offsets)[0]


def _confidences(detections: Runs) -> Array:
    return contiguous(detections.values[:, EXTRA], np.float64)


def _single(objects: Runs) -> Array:
    """Which true boxes are objects, not crowds."""
    return objects.values[:, EXTRA] == 0


def _limits(lam: Thresholds, chunk: slice, detections: Runs) -> Array:
    """A column with one threshold for all of a chunk's detections, or with one for each."""
    if isinstance(lam, Runs):
        return lam[chunk].values.reshape(-1, 1)
    limits = row_limits(lam, chunk)
    return limits if len(limits) == 1 else limits.repeat(np.diff(detections.offsets), 0)


def _count_blank(objects: Runs, blank: Array) -> Counts:
    """The images that have objects and no detection, and all that have objects."""
    has_objects = _per_image(_single(objects), objects) > 0
    return int(np.count_nonzero(has_objects & blank)), int(np.count_nonzero(has_objects))


def _blank_images(counts: Counts) -> str:
    return f"{counts[0]:,} of the {counts[1]:,} images that have objects have no detection at all." if counts else ""


def _refuse_unmatched(counts: Counts) -> str:
    matched, objects = counts[:2]
    if matched or not objects:
        return ""
    return f"no detection matches any of the {objects:,} objects, so there is nothing to calibrate on. {MISMATCHED}"


def _doubt_none(counts: Counts) -> str:
    return "" if counts[0] else f"No detection matches any object. {MISMATCHED}"


def _doubt_few(counts: Counts) -> str:
    few = f"Few objects match a detection, and the others are no miss here, so this promise says little. {MISMATCHED}"
    return few if counts[0] < FEW * counts[1] else ""


class DetectionEngine(Engine):
    """Its methods take a chunk's detections and objects, and each detection's match.

    Its `lam` may also be `Runs`, with a threshold for each detection. Its census is a pair of counts of its own, and
    then those of `_count_blank`, which files of 0.2.0 lack.
    """

    spec: LossSpec
    reads = "boxes"
    rounding = Rounding(cuts=True, only_cuts=True)  # the matching depends on the order of the confidences

    def __init__(self, loss: Any) -> None:
        self.loss = loss
        self.skips_blank = getattr(loss, "empty", "zero") == "skip"

    @abstractmethod
    def steps(self, detections: Runs, objects: Runs, matches: Array) -> kernels.Steps: ...

    @abstractmethod
    def cost(self, sets: Array, detections: Runs, objects: Runs, matches: Array) -> tuple[Array, ...]: ...

    def choose(self, detections: Runs, limits: Array) -> Array:
        """With an entry for each detection."""
        kept = np.empty(len(detections.values), bool)
        kernels.keep(_confidences(detections), np.arange(len(kept) + 1), limits, kept)
        return kept

    def _matched(self, detections: Runs, objects: Runs) -> tuple[Runs, Runs, Array]:
        matches = kernels.match_boxes(
            detections.values, detections.offsets, objects.values, objects.offsets, self.loss.iou
        )
        return detections, objects, matches

    def read(self, scores: Data, labels: Data) -> Rows:
        detections, objects = read_scene(scores, labels)
        classes = objects.values[:, CLASS]
        mixed = bool((classes != classes[:1]).any())
        counts = _count_blank(objects, detections.blank)
        doubt = self.doubt_blank(counts) if counts[0] >= TELLING_IMAGES else ""
        return Rows(
            self.spec,
            (detections, objects),
            self._to_steps,
            census=self.census,
            inputs=InputSpec(by_sample=detections.container is Runs, mixes_classes=mixed, doubt=doubt),
            effort=1 + int(np.diff(objects.offsets).max(initial=0)) // 100,  # each detection meets all in its image
        )

    def _to_steps(self, detections: Boxes, objects: Boxes) -> kernels.Steps:
        steps = self.steps(*self._matched(detections, objects))
        return skipping(steps, detections.sizes == 0) if self.skips_blank else steps

    def count(self, detections: Boxes, objects: Boxes) -> Counts:
        """The objects that are matched, and all."""
        _, _, matches = self._matched(detections, objects)
        return int(np.count_nonzero(matches >= 0)), int(np.count_nonzero(_single(objects)))

    def census(self, lam: float | None) -> Counter:
        return lambda detections, objects: (*self.count(detections, objects), *_count_blank(objects, detections.blank))

    def doubt_blank(self, counts: Counts) -> str:
        if self.skips_blank or not counts or counts[0] <= FEW * counts[1]:
            return ""
        return (
            f"{_blank_images(counts)} If the detector was not run on them, the risk is wrong: name the images that it "
            f"saw with {keyword('images=')} when you read COCO's files."
        )

    def sets(self, scores: Data, lam: Thresholds) -> Any:
        detections = read_boxes(scores, DETECTIONS, {})
        return detections.shaped(self.choose(detections, _limits(lam, slice(None), detections)))

    def measure(self, scores: Data, labels: Data, lam: Thresholds) -> Measured:
        def measure_chunk(chunk: slice, detections: Boxes, objects: Boxes) -> tuple[Array, ...]:
            chosen = self.choose(detections, _limits(lam, chunk, detections))
            losses, *others = self.cost(chosen, *self._matched(detections, objects))
            return np.where(detections.sizes == 0, np.nan, losses) if self.skips_blank else losses, *others

        return measure_rows(self.read(scores, labels), measure_chunk)

    def words_on_matches(self, loss: str, sets: str, doubt: Callable[[Counts], str]) -> Words:
        """For a loss that an image without a match cannot raise."""
        return Words(
            f"{loss} {SKIPPED}" if self.skips_blank else loss,
            sets,
            census=_matched_objects,
            doubt=lambda counts: f"{doubt(counts)} {self.doubt_blank(counts[2:])}".strip(),
            refusal=_refuse_unmatched,
        )

    def per_class(self, one_label_a_row: bool) -> PerClassPredictor:
        return ByBoxClass(self, largest=self.spec.mirror(self.spec.ends[1]))


class MissedEngine(DetectionEngine):
    share: MissedShare

    def __init__(self, loss: MissedObjects) -> None:
        super().__init__(loss)
        self.share = MissedShare("objects", loss.pooled)
        self.spec = self.share.spec(LossSpec(cutoff=True))

    def steps(self, detections: Runs, objects: Runs, matches: Array) -> kernels.Steps:
        found_at = np.full(len(objects.values), -np.inf)
        found_at[matches[matches >= 0]] = _confidences(detections)[matches >= 0]
        return self.share.steps(found_at, _single(objects), objects.offsets)

    def cost(self, sets: Array, detections: Runs, objects: Runs, matches: Array) -> tuple[Array, ...]:
        sizes, _, found = kernels.overlaps(sets, matches >= 0, detections.offsets)
        counts = _per_image(_single(objects), objects)
        return self.share.cost(counts - found, counts, sizes)

    def count(self, detections: Runs, objects: Runs) -> Counts:
        return self.share.count(_single(objects), objects.offsets) if self.loss.pooled else (0, 0)

    def describe(self) -> Words:
        share = f"the share of an image's objects without a kept match at an IoU of {self.loss.iou:g}"
        words = self.share.words(share, KEPT_DETECTIONS)
        over_cap = words.census or (lambda counts: "")
        return words._replace(
            census=lambda counts: f"{over_cap(counts)} {_blank_images(counts[2:])}".strip(),
            doubt=lambda counts: self.doubt_blank(counts[2:]),
            out_of_reach=". Objects that match no detection are never found, so no recall above {:.6g} is "
            "within reach. "
            "Lower the detector's own cut-off, and check that scores and labels number the classes alike",
        )


class FalseEngine(DetectionEngine):
    spec = LossSpec(cutoff=True, monotone=False)
    has_envelope = True

    def steps(self, detections: Runs, objects: Runs, matches: Array) -> kernels.Steps:
        confidences = np.where(matches == IGNORED, -np.inf, _confidences(detections))
        return kernels.discovery_steps(confidences, matches >= 0, detections.offsets)

    def cost(self, sets: Array, detections: Runs, objects: Runs, matches: Array) -> tuple[Array, ...]:
        counted, _, false = kernels.overlaps(sets & (matches != IGNORED), matches == UNMATCHED, detections.offsets)
        return false / np.maximum(counted, 1), _per_image(sets, detections)

    def describe(self) -> Words:
        loss = (
            f"The share of an image's kept detections that match no object at an IoU of {self.loss.iou:g}, or 0 if "
            "none is kept. Those on a crowd do not count."
        )
        return self.words_on_matches(loss, KEPT_DETECTIONS, _doubt_none)


class GrowthEngine(DetectionEngine):
    spec = LossSpec(domain=(0.0, math.inf), vanishes=True)
    rounding = Rounding()
    share: MissedShare = MissedShare("objects", cap=None)

    def choose(self, detections: Runs, limits: Array) -> Array:
        grown = np.empty((len(detections.values), EXTRA))
        for axis in range(2):  # NumPy is slow along an axis so short
            start, end = detections.values[:, axis], detections.values[:, axis + 2]
            margin = np.multiply(limits[:, 0], end - start, out=np.zeros(len(end)), where=end > start)  # never inf * 0
            grown[:, axis], grown[:, axis + 2] = start - margin, end + margin
        return grown

    def steps(self, detections: Runs, objects: Runs, matches: Array) -> kernels.Steps:
        # An object is inside its box when four intervals, one for each of its edges, cover them.
        taken, boxes = matches[matches >= 0], detections.values[matches >= 0]
        starts, ends = boxes[:, [0, 1, 0, 1]], boxes[:, [2, 3, 2, 3]]
        bands = np.stack([starts, ends, ends - starts], -1).ravel()
        edges = objects.values[taken, :EXTRA].ravel()
        _, points, values, offsets = kernels.interval_steps(
            bands, edges, 4 * np.arange(len(taken) + 1), True, True
        ).parts()
        last = offsets[1:] - 1
        needed = np.where(
            (np.diff(offsets) > 0) & (np.append(values, 1)[last] == 0), np.append(points, 0)[last], np.inf
        )
        inside_at = np.full(len(objects.values), np.inf)  # as a score, which is -lambda
        inside_at[taken] = np.where(needed > 0, -needed, np.inf)
        return self.share.steps(inside_at, _single(objects), objects.offsets)

    def cost(self, sets: Array, detections: Runs, objects: Runs, matches: Array) -> tuple[Array, ...]:
        outside = matches >= 0
        grown, true = sets.compress(outside, 0).T, objects.values.take(matches[outside], 0).T
        outside[matches >= 0] = (
            (true[0] < grown[0]) | (true[1] < grown[1]) | (true[2] > grown[2]) | (true[3] > grown[3])
        )
        width, height = sets[:, 2] - sets[:, 0], sets[:, 3] - sets[:, 1]
        boxes = np.diff(detections.offsets)
        areas = np.multiply(width, height, out=np.zeros(len(sets)), where=(width != 0) & (height != 0))
        totals = np.bincount(np.arange(len(boxes)).repeat(boxes), areas, len(boxes))
        sizes = totals / np.where(boxes, boxes, np.nan)
        return self.share.cost(_per_image(outside, detections), _per_image(_single(objects), objects), sizes)

    def describe(self) -> Words:
        loss = (
            f"The share of an image's objects that are matched at an IoU of {self.loss.iou:g}, at any confidence, but "
            "not inside their grown box. Objects that are not matched are no miss here. Images with no object are "
            "skipped."
        )
        sets = "Each box, with every side moved out by lambda_hat times its width or height, in float64."
        return self.words_on_matches(loss, sets, _doubt_few)


def _matched_objects(counts: Counts) -> str:
    return (
        f"{counts[0]:,} of the {counts[1]:,} objects were matched. {_blank_images(counts[2:])}".strip()
        if counts
        else ""
    )
