"""Intervals of ordered classes, for any table of costs."""

import math
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from crcx._core.arrays import Array, as_numbers
from crcx._core.errors import between, listing, real
from crcx._core.frame import Frame
from crcx._core.parameters import set_parameters
from crcx._core.scorer import Scorer, Words
from crcx.losses._builtin import BuiltinLoss
from crcx.losses._classes import UNIT
from crcx.losses._columns import Layout
from crcx.losses._ordinal import DivergenceScorer, check_ordinal_parameters


@dataclass(frozen=True, eq=False)
class OrdinalCost(BuiltinLoss, name="ordinal_cost"):
    """The cost of saying the interval's nearest class, or 0 if it holds the true one. `alpha` is in the cost's units.

    Parameters
    ----------
    costs
        A table costs[true][said], in the order of `classes`. It is 0 on the diagonal, and never falls away from it.
    under, over, power
        Without a table, saying d grades too low costs under * d ** power, and too high over * d ** power.
    classes, order, logits, cumulative
        As in `OrdinalWeighted`.

    Examples
    --------
    >>> from crcx.losses import OrdinalCost
    >>> OrdinalCost(under=3).measure([[0.9, 0.1, 0], [0, 0.1, 0.9]], [2, 0], 0.5)
    (array([6., 2.]), array([1., 1.]))
    """

    costs: Any = None
    _: KW_ONLY
    under: float = 1
    over: float = 1
    power: float = 1
    classes: Any = None
    order: Any = None
    logits: bool = False
    cumulative: bool = False

    def __post_init__(self) -> None:
        check_ordinal_parameters(self)
        under, over = real(self.under, "under"), real(self.over, "over")
        if not (min(under, over) >= 0 and 0 < under + over < math.inf):
            raise ValueError(f"under and over must be finite, not negative and not both 0, not {under:g} and {over:g}")
        set_parameters(self, under=under, over=over, power=between(self.power, "power", 0, math.inf))
        if self.costs is None:
            return
        if not under == over == self.power == 1:
            raise ValueError("give either costs, or under, over and power")
        set_parameters(self, costs=_checked_table(self.costs, self.classes))
        if self.order or not any(isinstance(label, str) for label in self.classes or ()):
            classes = self.classes or tuple(range(len(self.costs)))
            _by_position(self, Layout(classes, self.order or tuple(sorted(classes)), None))

    def _make_scorer(self) -> Scorer:
        return CostScorer(self)


def _checked_table(costs: Any, classes: Any) -> tuple[tuple[float, ...], ...]:
    table = as_numbers(costs, "costs").astype(float)
    if table.ndim != 2 or not 1 < len(table) == table.shape[1] or len(classes or table) != len(table):
        raise ValueError(f"costs must have a row and a column for each class, not the shape {table.shape}")
    labels = list(classes or range(len(table)))
    for names in map(list, getattr(costs, "axes", ())):
        if names != labels and set(names) == set(labels):
            raise ValueError(
                f"costs lists the classes as {listing(names)}, but the columns of scores are {listing(labels)}"
            )
    for (true, said), cost in np.ndenumerate(table):
        if not 0 <= cost < math.inf or (true == said and cost):
            rule = "0, as the whole diagonal is" if true == said else "finite and not negative"
            raise ValueError(f"costs[{true}][{said}] is {cost:g}, but must be {rule}")
    if not table.any():
        raise ValueError("costs are all 0, so there is no risk to control")
    return tuple(map(tuple, table.tolist()))


def _by_position(loss: OrdinalCost, layout: Layout) -> Array:
    """The table, with its classes from low to high."""
    count = len(layout.order)
    too_high = np.arange(count) - np.arange(count)[:, None]
    if loss.costs is None:
        with np.errstate(over="ignore", invalid="ignore"):
            table = np.where(too_high > 0, loss.over, loss.under) * np.abs(too_high) ** loss.power
        if not np.isfinite(table).all():
            raise ValueError(f"with {count} classes and power={loss.power:g}, the greatest cost is not finite")
        return table
    if len(loss.costs) != count:
        raise ValueError(f"costs has {len(loss.costs)} rows, but the columns of scores give {count} classes")
    columns = layout.columns
    table = np.array(loss.costs)[np.ix_(columns, columns)]
    nearer = np.take_along_axis(table, np.arange(count) - np.sign(too_high), 1)
    if (table < nearer).any():
        true, said = np.argwhere(table < nearer)[0]
        raise ValueError(
            f"costs[{columns[true]}][{columns[said]}] is {table[true, said]:g}, which is less than the "
            f"{nearer[true, said]:g} of a class nearer the truth. Costs must not fall away from the diagonal, with the "
            f"classes in the order {listing(layout.order, ' < ')}."
        )
    return np.ascontiguousarray(table)


class CostScorer(DivergenceScorer):
    rule = ("cost", "gain")
    entry_points = (
        "The start is the first class of least expected cost under p. A class's gain is the expected cost that it "
        "saves over its neighbour towards the start, and e_k = 1 - (the greatest gain at or beyond k) / (the largest "
        "step between neighbours in a row of costs)"
    )

    def __init__(self, loss: OrdinalCost) -> None:
        super().__init__(loss)
        self.tables: dict[Layout, Array] = {}
        self.frame = None  # the greatest cost depends on the number of classes, which calibration fills in
        if loss.order:
            self.frame = self.frame_for(Layout(loss.classes or tuple(sorted(loss.order)), loss.order, None))

    def weights(self, layout: Layout) -> Array:
        if layout not in self.tables:
            self.tables[layout] = _by_position(self.loss, layout)
        return self.tables[layout]

    def frame_for(self, layout: Layout) -> Frame:
        table = self.weights(layout)
        return UNIT._replace(bounds=(0.0, float(table.max())), binary=len(np.unique(table)) == 2)

    def cost(self, layout: Layout, chosen: Array, positions: Array) -> tuple[Array, Array]:
        low, high = chosen.T
        return self.weights(layout)[positions, positions.clip(low, high)], high - low + 1

    def words(self) -> Words:
        loss = self.loss
        power = "" if loss.power == 1 else f"^{loss.power:g}"
        costs = f"{loss.under:g} d{power} for d grades too low, and {loss.over:g} d{power} for d too high"
        table = f"that of your table, at most {np.max(loss.costs):g}" if loss.costs else costs
        return self._words(f"The cost of the interval's class that is nearest the true one: {table}.", None)
