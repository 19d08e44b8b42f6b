"""The scorer of a user's loss, which goes through the methods that the user wrote."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from crcx._core.frame import Frame
from crcx._core.ragged import Runs
from crcx._core.rows import Origin, Rows, no_census
from crcx._core.scorer import Measured, PerClassPredictor, Scorer, Words, scorer_of
from crcx._core.threads import chunks
from crcx._step_losses import StepLosses, as_rows
from crcx.losses._per_class import ByChannel, ByMembership, ByOwnMeasure, ByTrueClass
from crcx.losses._rowwise import measure_each, predict_each
from crcx_ext.kernels import Steps


class OwnScorer(Scorer):
    """`own` names the methods that the user wrote. For a subclass of a built-in loss, `parent` does the rest."""

    def __init__(self, loss: Any, own: set[str], parent: Scorer | None = None) -> None:
        self.loss, self.own, self.parent = loss, own, parent
        self.has_sizes = "measure" in own
        self.sizes_grow = False
        self.fixed_shape = parent is not None and parent.fixed_shape
        self.whole_samples = parent is not None and parent.whole_samples
        if same := self._inherited("steps", "predict"):
            self.hints, self.cut_scores = same.hints, same.cut_scores

    def _inherited(self, *methods: str) -> Scorer | None:
        return self.parent if self.own.isdisjoint(methods) else None

    def settled(self, labels: Any) -> Scorer:
        return self if self.parent is None else scorer_of(self.parent.settled(labels).loss)

    def read(self, scores: Any, labels: Any) -> Rows:
        """Large arrays go through `steps` a chunk at a time; anything else goes whole, as the user gave it."""
        if parent := self._inherited("steps"):
            rows = parent.read(scores, labels)
            if "predict" in self.own:  # the parent's words for its sets no longer hold
                rows = rows._replace(count_kept=None, census=no_census, origin=rows.origin._replace(hints=self.hints))
            return rows
        loss = self.settled(labels).loss
        origin = _origin(loss, scores)
        arrays = all(isinstance(part, np.ndarray) and part.ndim for part in (scores, labels))
        if arrays and len(scores) == len(labels) and len(parts := chunks(scores)) > 1:
            frame = _checked_rows(loss, scores[parts[0]], labels[parts[0]]).frame
            return Rows(frame, (scores, labels), partial(_steps_within, loss, frame), origin=origin)
        return _checked_rows(loss, scores, labels)._replace(origin=origin)

    def sets(self, scores: Any, lam: Any) -> Any:
        if parent := self._inherited("predict"):
            return parent.sets(scores, lam)
        return predict_each(self.loss.predict, lam, scores) if np.ndim(lam) else self.loss.predict(scores, lam)

    def mask(self, scores: Any, lam: Any) -> Any:
        parent = self._inherited("predict")
        return parent.mask(scores, lam) if parent else super().mask(scores, lam)

    def measure(self, scores: Any, labels: Any, lam: Any) -> Measured:
        if np.ndim(lam):
            measured = measure_each(self.loss.measure, lam, scores, labels)
        else:
            losses, sizes = self.loss.measure(scores, labels, lam)
            measured = Measured(losses, sizes)
        if not (parent := self._inherited("steps")):
            return measured._replace(origin=_origin(self.loss, scores))
        if parent.frame and parent.frame.pooled:
            measured = measured._replace(weights=parent.measure(scores, labels, lam).weights)
        return measured._replace(origin=parent.read(scores, labels).origin)

    def words(self) -> Words:
        if parent := self._inherited("steps", "predict"):
            return parent.words()
        return Words(f"Your own: {self.loss!r}.", f"Those of {type(self.loss).__name__}.predict at lambda_hat.")

    def per_class(self, one_label_a_row: bool) -> PerClassPredictor:
        if self.parent is None:
            return ByMembership(self) if one_label_a_row else ByChannel(self, keeps_axis=True)
        inherited = self.parent.per_class(one_label_a_row)
        if isinstance(inherited, ByChannel):
            return replace(inherited, scorer=self)
        if not isinstance(inherited, ByTrueClass):
            raise ValueError("calibrate_per_class is not for a subclass of a detection loss with methods of its own")
        if self.own != {"measure"}:
            return ByMembership(self)
        return ByOwnMeasure(self.parent, inherited.widening, own_measure=self.loss.measure)


def _origin(loss: Any, scores: Any) -> Origin:
    return Origin(
        loss, tuple(scores.shape[1:]) if hasattr(scores, "shape") else None, by_sample=isinstance(scores, Runs)
    )


def _checked_rows(loss: Any, scores: Any, labels: Any) -> Rows:
    steps = loss.steps(scores, labels)
    name = type(loss).__name__
    if not isinstance(steps, StepLosses):
        raise TypeError(f"{name}.steps must return StepLosses, not {type(steps).__name__}")
    # A tuple or a mapping may hold several columns rather than rows.
    sized = [part for part in (scores, labels) if isinstance(part, (list, Runs)) or getattr(part, "ndim", False)]
    if lengths := [len(part) for part in sized if len(part) != len(steps)]:
        raise ValueError(
            f"{name}.steps gave {len(steps):,} rows for {lengths[0]:,} input rows. "
            "To skip rows, mark the others with counted=."
        )
    return as_rows(steps)


def _steps_within(loss: Any, frame: Frame, scores: Any, labels: Any) -> Steps:
    rows = _checked_rows(loss, scores, labels)
    frame.joined(rows.frame)
    return rows.steps()
