"""Columns whose classes have an order from low to high."""

from typing import Any

import numpy as np

from crcx._core.arrays import Array, refuse_first
from crcx._core.errors import listing
from crcx._core.keys import Key, distinct_keys
from crcx._core.parameters import with_order
from crcx._support import ordered_categories
from crcx.losses._columns import Columns, Layout
from crcx_ext.kernels import Tiles


def order_of_labels(labels: Any, classes: tuple[Key, ...] | None) -> tuple[Key, ...] | None:
    """What the labels' type says of the order, if anything."""
    categories = None if type(labels) is np.ndarray else ordered_categories(labels)
    if categories is None:
        return None
    order = distinct_keys(categories, "the labels' categories")
    if classes:
        return tuple(label for label in order if label in classes)
    # Ascending categories say nothing new, and may lack a class that the columns have.
    return None if all(isinstance(label, int) for label in order) and list(order) == sorted(order) else order


class OrderedColumns(Columns):
    """For a loss that also has `order` and `cumulative`."""

    def class_count(self, columns: int) -> int:
        return columns + 1 if self.loss.cumulative else columns

    def order(self, classes: tuple[Key, ...]) -> tuple[Key, ...]:
        if self.loss.order is not None:
            if set(self.loss.order) != set(classes):
                raise ValueError(
                    f"order lists {listing(self.loss.order)}, but the columns of scores are the classes "
                    f"{listing(classes)}. Both classes= and order= must list every label once."
                )
            return self.loss.order
        names = [label for label in classes if isinstance(label, str)]
        if not names:
            return tuple(sorted(classes))
        if len(names) == len(classes) and names in (sorted(names), sorted(names, key=str.casefold)):
            raise ValueError(
                f"the classes {listing(classes)} are in alphabetical order, which may not be their order from low "
                "to high. Pass order=, or labels that are an ordered categorical."
            )
        return classes

    def loss_with(self, layout: Layout) -> Any:
        return self.loss if self.loss.order else with_order(self.loss, layout.order)

    def tiles(self, layout: Layout, scores: Array) -> Tiles:
        if not self.loss.cumulative:
            return super().tiles(layout, scores)
        return Tiles(self._differences(scores), np.arange(len(layout.order)), "probabilities")

    def probabilities(self) -> str:
        if not self.loss.cumulative:
            return super().probabilities()
        return f"p comes from differences of P(y > k), {'the sigmoid of the row' if self.loss.logits else 'the row'}"

    def _differences(self, scores: Array) -> Array:
        """From P(y > k) to P(y = k)."""
        beyond = np.empty((len(scores), scores.shape[1] + 2))
        beyond[:, 0], beyond[:, -1] = (np.inf, -np.inf) if self.loss.logits else (1, 0)
        beyond[:, 1:-1] = scores
        problem = (
            "cumulative scores must fall from left to right, lie in [0, 1] unless logits=True, and not be NaN: {}. "
            "If the model's outputs cross, sort each row, both here and in predict."
        )
        refuse_first(~(beyond[:, :-1] >= beyond[:, 1:]).all(1), scores, None, "scores", problem)
        if self.loss.logits:
            with np.errstate(over="ignore"):
                beyond = np.minimum.accumulate(1 / (1 + np.exp(-beyond)), 1)  # exp is monotone only to an ulp
        return beyond[:, :-1] - beyond[:, 1:]
