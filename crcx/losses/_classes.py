"""What the losses on one true class among K columns share."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np

from crcx._core.advice import Advising
from crcx._core.arrays import Array, as_column, as_numbers
from crcx._core.budget import Hints
from crcx._core.frame import Frame
from crcx._core.keys import distinct_keys
from crcx._core.parameters import set_parameters
from crcx._core.rows import Origin, Rows, Trait
from crcx._core.scorer import Measured, Scorer
from crcx._core.threads import chunks, over_chunks
from crcx.losses._builtin import check_flags, measure_rows, row_limits
from crcx.losses._columns import Columns, Layout
from crcx_ext.kernels import Steps, Tally, Tiles, drop_steps, scan_drops

UNIT = Frame(domain=(0.0, 1.0), vanishes=True)  # that of entry points made from probabilities
AT_ONE = Hints(
    at_the_end="lambda_hat is 1, at which every class joins: too many true classes have a probability under "
    "about 1e-16, and join only then. Soften the probabilities, or raise alpha."
)


def check_class_parameters(loss: Any) -> None:
    check_flags(loss, "logits")
    set_parameters(loss, classes=None if loss.classes is None else distinct_keys(loss.classes, "classes"))
    if getattr(loss, "class_weights", None) is not None:
        set_parameters(loss, class_weights=_checked_weights(loss.class_weights))


def _checked_weights(class_weights: Any) -> tuple[float, ...]:
    keys = list(class_weights.keys()) if hasattr(class_weights, "keys") else []
    if isinstance(class_weights, dict) or keys != list(range(len(keys))):
        raise TypeError("class_weights must be a list in the order of the columns, not keyed by class")
    weights = as_numbers(class_weights, "class_weights")
    if weights.ndim != 1 or not (np.isfinite(weights).all() and (weights >= 0).all() and weights.any()):
        raise ValueError(f"class_weights must be finite, not negative and not all 0, not {weights.tolist()}")
    return tuple(weights.astype(float).tolist())


def coverage(risk: float) -> str:
    return f"coverage of {1 - risk:.6g}"


class OneDrop:
    """A loss that is the true class's weight until it joins the set, and 0 from then on."""

    def __init__(self, entries: Callable[[Tiles, Array], Array], layout: Layout, frame: Frame) -> None:
        self.entries, self.weights, self.ends = entries, layout.weights, frame.ends

    def steps(self, tiles: Tiles, positions: Array) -> Steps:
        return drop_steps(self.entries(tiles, positions), positions, self.weights, self.ends)

    def scan(self, tiles: Tiles, positions: Array, tally: Tally) -> None:
        scan_drops(self.entries(tiles, positions), positions, self.weights, self.ends, tally)


class ClassScorer(Scorer):
    """Its `columns` turn scores into tiles, which a subclass's kernels turn into steps and sets."""

    frame: Frame | None = UNIT
    hints = AT_ONE
    fixed_shape = True

    def __init__(self, columns: Columns) -> None:
        self.loss, self.columns = columns.loss, columns
        self._blanks: dict[Layout, Rows] = {}

    @abstractmethod
    def kernel(self, layout: Layout) -> OneDrop | Callable[[Tiles, Array], Steps]:
        """From tiles and the true classes' positions to steps."""

    @abstractmethod
    def choose(self, layout: Layout, tiles: Tiles, limits: Array) -> Array:
        """Each row's set, in any form. `limits` has one row or one for each, and one column or one for each class."""

    @abstractmethod
    def cost(self, layout: Layout, chosen: Array, positions: Array) -> tuple[Array, Array]:
        """Each row's loss and set size."""

    def is_binary(self, layout: Layout) -> bool:
        return layout.binary

    def frame_for(self, layout: Layout) -> Frame:
        return (self.frame or UNIT)._replace(binary=self.is_binary(layout))

    def read(self, scores: Any, labels: Any) -> Rows:
        return self.settled(labels)._read(scores, labels)[0]

    def settled(self, labels: Any) -> "ClassScorer":
        return self

    def _read(self, scores: Any, labels: Any) -> tuple[Rows, Layout]:
        with Advising(self.loss, scores, labels):
            scores, layout = self.columns.read(scores)
            labels = as_column(labels, "labels", len(scores))
        if layout not in self._blanks:
            self._blanks[layout] = self._blank_rows(layout, scores.shape[1])
        return self._blanks[layout]._replace(parts=(scores, labels)), layout

    def _blank_rows(self, layout: Layout, columns: int) -> Rows:
        kernel = self.kernel(layout)
        steps = kernel.steps if isinstance(kernel, OneDrop) else kernel

        def inputs(scores: Array, labels: Array) -> tuple[Tiles, Array]:
            return self.columns.tiles(layout, scores), layout.positions(labels)

        return Rows(
            self.frame_for(layout),
            (),
            lambda *parts: steps(*inputs(*parts)),
            fused=(lambda tally, *parts: kernel.scan(*inputs(*parts), tally)) if isinstance(kernel, OneDrop) else None,
            origin=Origin(self.columns.loss_with(layout), (columns,), self.hints),
            traits=(Trait("the number of columns", columns),),
        )

    def _choose_chunk(self, layout: Layout, scores: Array, lam: Any, chunk: slice) -> Array:
        limits = np.array(lam, np.float64)[None, layout.columns] if isinstance(lam, list) else row_limits(lam, chunk)
        return self.choose(layout, self.columns.tiles(layout, scores), limits)

    def chosen(self, scores: Any, lam: Any) -> tuple[Array, Layout]:
        """`lam` may also be a list, with a threshold for each column."""
        scores, layout = self.columns.read(scores)
        parts = over_chunks(lambda chunk: self._choose_chunk(layout, scores[chunk], lam, chunk), chunks(scores))
        return parts[0] if len(parts) == 1 else np.concatenate(parts), layout

    def measure(self, scores: Any, labels: Any, lam: Any) -> Measured:
        rows, layout = self.settled(labels)._read(scores, labels)

        def measure_chunk(chunk: slice, scores: Array, labels: Array) -> tuple[Array, Array]:
            return self.cost(layout, self._choose_chunk(layout, scores, lam, chunk), layout.positions(labels))

        return measure_rows(rows, measure_chunk)
