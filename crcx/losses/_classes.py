"""What the losses on one true class among K columns share."""

from abc import abstractmethod
from functools import lru_cache, partial
from typing import Any, ClassVar

import numpy as np

from crcx._core.arrays import Array, as_column, as_numbers, contiguous, floats, refuse_first
from crcx._core.errors import listing, real
from crcx._core.frame import Frame
from crcx._core.keys import Key, distinct_keys
from crcx._core.rows import Rows
from crcx._core.threads import chunks, over_chunks
from crcx.losses._builtin import BuiltinLoss
from crcx_ext.kernels import Steps, Tally, Tiles, drop_steps, scan_drops, scan_steps


def unit_frame(binary: bool = False) -> Frame:
    """That of entry points made from probabilities."""
    return Frame(domain=(0.0, 1.0), binary=binary, vanishes=True)


class Layout:
    """The classes by position: from low to high for an ordinal loss, else in column order."""

    def __init__(self, classes: tuple[Key, ...], order: tuple[Key, ...], weights: tuple[float, ...] | None) -> None:
        column_of = {label: column for column, label in enumerate(classes)}
        self.classes, self.order = classes, order
        self.position_of = {label: position for position, label in enumerate(order)}
        self.columns = np.array([column_of[label] for label in order], np.int64)
        self.labels = np.array(order, object if len(set(map(type, order))) > 1 else None)
        self.weights = np.ones(len(order)) if weights is None else np.array(weights)[self.columns] / max(weights)
        self.binary = bool(np.isin(self.weights, (0, 1)).all())
        self.plain = order == tuple(range(len(order)))

    def positions(self, labels: Array) -> Array:
        kinds = labels.dtype.kind + self.labels.dtype.kind
        if self.plain and kinds[0] in "iub":
            found = contiguous(labels, np.int64)
            if not len(found) or found.view(np.uint64).max() < len(self.order):
                return found
        if kinds == "UU" or set(kinds) <= set("iubf"):
            ascending = np.argsort(self.labels)
            found = ascending.take(np.searchsorted(self.labels[ascending], labels), mode="clip")
            unknown = self.labels[found] != labels
        else:
            found = np.array([self.position_of.get(label, -1) for label in labels.tolist()], np.int64)
            unknown = found < 0
        problem = f"{{}} is not among the classes {listing(self.classes)}. List the columns' labels with classes=."
        refuse_first(unknown, labels, None, "labels", problem)
        return contiguous(found, np.int64)


@lru_cache(maxsize=64)
def _layout(classes: Any, order: Any, weights: Any, _types: Any) -> Layout:
    return Layout(classes, order, weights)


def checked_weights(class_weights: Any) -> tuple[float, ...] | None:
    if class_weights is None:
        return None
    keys = list(class_weights.keys()) if hasattr(class_weights, "keys") else []
    if isinstance(class_weights, dict) or keys != list(range(len(keys))):
        raise TypeError("class_weights must be a list in the order of the columns, not keyed by class")
    weights = as_numbers(class_weights, "class_weights")
    if weights.ndim != 1 or not (np.isfinite(weights).all() and (weights >= 0).all() and weights.any()):
        raise ValueError(f"class_weights must be finite, not negative and not all 0, not {weights.tolist()}")
    return tuple(weights.astype(float).tolist())


class ClassLoss(BuiltinLoss):
    """A subclass gives a chunk's steps, its sets at one lambda for each position, and those sets' losses."""

    _per_class: ClassVar[bool] = True
    classes: tuple[Key, ...] | None
    logits: bool

    @abstractmethod
    def _frame(self, layout: Layout) -> Frame: ...

    @abstractmethod
    def _steps(self, layout: Layout, scores: Array, positions: Array) -> Steps: ...

    @abstractmethod
    def _sets(self, layout: Layout, scores: Array, lams: Array) -> Array: ...

    @abstractmethod
    def _cost(self, layout: Layout, sets: Array, positions: Array) -> tuple[Array, Array]: ...

    def __post_init__(self) -> None:
        self._set_flags("logits")
        self._set(classes=None if self.classes is None else distinct_keys(self.classes, "classes"))
        if hasattr(self, "class_weights"):
            self._set(class_weights=checked_weights(self.class_weights))

    def _class_count(self, columns: int) -> int:
        return columns

    def _order(self, classes: tuple[Key, ...]) -> tuple[Key, ...]:
        return classes

    def _with_order(self, layout: Layout) -> "ClassLoss":
        return self

    def _layout(self, columns: int) -> Layout:
        count, weights = self._class_count(columns), getattr(self, "class_weights", None)
        if count < 2:
            raise ValueError(f"scores must have a column for each class, and at least two, not {columns}")
        for name, listed in (("classes", self.classes), ("class_weights", weights)):
            if listed is not None and len(listed) != count:
                raise ValueError(f"{name} has {len(listed)} entries, but the columns of scores give {count} classes")
        classes = self.classes or tuple(range(count))
        order = self._order(classes)
        return _layout(classes, order, weights, tuple(map(type, order)))  # 1, 1.0 and True are equal keys

    def _matrix(self, scores: Any) -> tuple[Array, Layout]:
        scores = as_numbers(scores, "scores")
        if scores.ndim != 2:
            raise ValueError(f"scores must have shape (n, K), a row a sample and a column a class, not {scores.shape}")
        return scores, self._layout(scores.shape[1])

    def _tiles(self, layout: Layout, scores: Array, otherwise: str = "probabilities") -> Tiles:
        return Tiles(floats(scores), layout.columns, "logits" if self.logits else otherwise)

    def _read(self, scores: Any, labels: Any) -> Rows:
        loss = self._settled(labels)
        assert isinstance(loss, ClassLoss)
        scores, layout = loss._matrix(scores)
        frame = self._frame(layout)
        return Rows(
            loss._with_order(layout),
            frame,
            (scores, as_column(labels, "labels", len(scores))),
            lambda scores, labels: self._steps(layout, scores, layout.positions(labels)),
            partial(self._scan, layout, frame),
            scores.shape[1:],
            (("the number of columns", scores.shape[1], 0),),
        )

    def _scan(self, layout: Layout, frame: Frame, tally: Tally, scores: Array, labels: Array) -> None:
        scan_steps(self._steps(layout, scores, layout.positions(labels)), frame.bounds, None, False, tally)

    def _measure(self, scores: Any, labels: Any, lam: Any) -> tuple[Array, Array]:
        layout = self._layout(scores.shape[1])
        return self._cost(layout, self._sets(layout, scores, self._by_position(layout, lam)), layout.positions(labels))

    def _by_position(self, layout: Layout, lam: Any) -> Array:
        """`lam` is one threshold, or one for each class in the order of `classes`."""
        return np.broadcast_to(np.asarray(lam, np.float64), len(layout.order))[layout.columns]

    def _all_sets(self, scores: Any, lam: Any) -> tuple[Array, Layout]:
        scores, layout = self._matrix(scores)
        lams = self._by_position(layout, lam)
        sets = over_chunks(lambda chunk: self._sets(layout, scores[chunk], lams), chunks(scores))
        return sets[0] if len(sets) == 1 else np.concatenate(sets), layout

    def _predict(self, scores: Any, lam: Any) -> Array:
        return self._all_sets(scores, lam)[0]

    def _predict_mask(self, scores: Any, lam: Any) -> Array:
        return self._predict(scores, lam)

    def predict(self, scores: Any, lam: float) -> Array:
        """The sets at `lam`: booleans in the scores' shape, or for an ordinal loss (m, 2) lowest and highest labels."""
        return self._predict(scores, real(lam, "lam"))

    def _mask(self, scores: Any, lam: float) -> Any:
        return super()._mask(scores, lam) if self._overrides("predict") else self._predict_mask(scores, lam)

    def _check_shape(self, calibrated: tuple[int, ...], scores: Any) -> None:
        shape = tuple((scores if getattr(scores, "ndim", 0) == 2 else as_numbers(scores, "scores")).shape)
        if shape[1:] != calibrated:
            raise ValueError(f"scores must have shape (m, {calibrated[0]}), with the columns calibrated, not {shape}")

    def _caveat(self, lam: float) -> str:
        if lam < 1:
            return ""
        return (
            "lambda_hat is 1, so every set holds every class: too many true classes have a probability under "
            "about 1e-16, and join only then. Soften the probabilities, or raise alpha."
        )

    def _probabilities(self) -> str:
        return "p is the softmax of the row" if self.logits else "p is the row of probabilities"

    def _weighting(self) -> str:
        weights = getattr(self, "class_weights", None)
        return f" h is the class's weight, {listing(weights)} by column, over the greatest." if weights else " h is 1."


class OneDropLoss(ClassLoss):
    """The true class's weight until it joins the set, and 0 from then on."""

    @abstractmethod
    def _entries(self, layout: Layout, scores: Array, positions: Array) -> Array:
        """The t at which each row's true class joins."""

    def _steps(self, layout: Layout, scores: Array, positions: Array) -> Steps:
        return drop_steps(self._entries(layout, scores, positions), positions, layout.weights, self._frame(layout).ends)

    def _scan(self, layout: Layout, frame: Frame, tally: Tally, scores: Array, labels: Array) -> None:
        if tally.binary and not layout.binary:  # only the steps show every value that a loss takes
            super()._scan(layout, frame, tally, scores, labels)
        else:
            positions = layout.positions(labels)
            scan_drops(self._entries(layout, scores, positions), positions, layout.weights, frame.ends, tally)

    def _in_units(self, risk: float) -> str:
        return "" if getattr(self, "class_weights", None) else f"coverage of {1 - risk:.6g}"
