"""A threshold for each class of boxes. Boxes match only within their class, so each class is a problem of its own."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from crcx._core.errors import listing, warn
from crcx._core.keys import ascending, distinct_keys
from crcx._core.ragged import Runs
from crcx._core.scorer import ClassRows, Measured, PerClassPredictor, Scorer
from crcx.losses._boxes import DETECTIONS, Boxes, read_boxes, read_scene, shaped_like


@dataclass
class ByBoxClass(PerClassPredictor):
    apart = True
    scorer: Scorer
    largest: float  # the threshold of the largest sets, for a class that was not calibrated
    classes: Sequence[Any] = ()  # unless they are given, those that the true boxes have

    def among(self, classes: Sequence[Any]) -> PerClassPredictor:
        return replace(self, classes=classes)

    def can_have(self, classes: list[Any], shape: tuple[int, ...] | None) -> bool:
        return True

    def split(self, scores: Any, labels: Any) -> tuple[Sequence[Any], Iterator[ClassRows]]:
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
            ClassRows([key], self.scorer.read(detections.of_class(key), objects.of_class(key))) for key in classes
        )

    def _of_each_box(self, detections: Boxes, lam: Any) -> Runs:
        calibrated = dict(zip(self.classes, lam, strict=True))
        present, places = detections.classes()
        if unseen := [key for key in present if key not in calibrated]:
            warn(f"The classes {listing(unseen)} were not calibrated, so their sets are the largest.")
        return detections.holding(np.array([calibrated.get(key, self.largest) for key in present], float)[places])

    def sets(self, scores: Any, lam: Any) -> Any:
        detections = read_boxes(scores, DETECTIONS, {})
        return shaped_like(scores, self.scorer.sets(detections, self._of_each_box(detections, lam)))

    def measure(self, scores: Any, labels: Any, lam: Any) -> Measured:
        detections, objects = read_scene(scores, labels)
        of_classes = {
            key: self.scorer.measure(detections.of_class(key), objects.of_class(key), own)
            for key, own in zip(self.classes, lam, strict=True)
        }
        whole = self.scorer.measure(detections, objects, self._of_each_box(detections, lam))
        return whole._replace(channels=of_classes)
