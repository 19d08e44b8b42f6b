"""The ordinal losses, whose sets are intervals of ordered classes."""

import math
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Annotated, Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from crcx._input.arrays import Array, Data, as_numbers, refuse_first
from crcx._input.checks import flag, listing
from crcx._input.containers import ordered_categories
from crcx._input.keys import Key, distinct_keys
from crcx._input.labels import Layout
from crcx._solver.engine import Engine, PerClassPredictor, Thresholds, with_order
from crcx._solver.traits import LossSpec, Words
from crcx.losses._base import BuiltinLoss, Ignore, Parameter, choice, number
from crcx.losses._classes import (
    AT_ONE,
    UNIT,
    ClassColumns,
    ClassEngine,
    Classes,
    ClassWeights,
    Kernel,
    Logits,
    coverage,
)
from crcx.losses._per_class import ByTrueClass
from crcx_ext import kernels
from crcx_ext.kernels import Tiles, keyword

TELLING_SCORES = 40  # so many cumulative logits do not all lie between 0 and 1 by chance
ENTRY_POINTS = {
    ("weighted", "hull"): "With s = h * p, the start is the first argmax of s, and e_k = 1 - min(the greatest s at "
    "or below k, the greatest s at or above k)",
    ("weighted", "greedy"): "With s = h * p, the start is the first argmax of s. The neighbour with the larger s "
    "joins next, the lower on a tie, and e_k is the sum of s over the interval before k joined",
    ("divergence", "quantile"): "With q_k = min(the sum of p up to k, the sum of p from k on), the start is the "
    "first argmax of q, and e_k = 1 - q_k",
    ("divergence", "greedy"): "The start is the first argmax of p. The side with more mass outside grows next, the "
    "lower on a tie, and e_k = 1 - the expected loss under p of the interval before k joined",
}


def order_of_labels(labels: Data | None, classes: tuple[Key, ...] | None) -> tuple[Key, ...] | None:
    """What the labels' type says of the order, if anything."""
    categories = None if type(labels) is np.ndarray else ordered_categories(labels)
    if categories is None:
        return None
    order = distinct_keys(categories, "the labels' categories")
    if classes:
        return tuple(label for label in order if label in classes)
    # Ascending categories say nothing new, and may lack a class that the columns have.
    return None if all(isinstance(label, int) for label in order) and list(order) == sorted(order) else order


class OrderedColumns(ClassColumns):
    """For a loss that also has `order` and `cumulative`."""

    def class_count(self, columns: int) -> int:
        return columns + 1 if self.loss.cumulative else columns

    def order(self, classes: tuple[Key, ...]) -> tuple[Key, ...]:
        if self.loss.order is not None:
            if set(self.loss.order) != set(classes):
                raise ValueError(
                    f"order lists {listing(self.loss.order)}, but the columns of scores are the classes "
                    f"{listing(classes)}. Both {keyword('classes=')} and {keyword('order=')} must list every "
                    f"label once."
                )
            return self.loss.order
        names = [label for label in classes if isinstance(label, str)]
        if not names:
            return tuple(sorted(classes))
        if len(names) == len(classes) and names in (sorted(names), sorted(names, key=str.casefold)):
            raise ValueError(
                f"the classes {listing(classes)} are in alphabetical order, which may not be their order from low "
                f"to high. Pass {keyword('order=')}, or labels that are an ordered categorical."
            )
        return classes

    def tiles(self, layout: Layout, scores: Array) -> Tiles:
        if not self.loss.cumulative:
            return super().tiles(layout, scores)
        return Tiles(self._differences(scores), np.arange(len(layout.order)), "probabilities")

    def sum_to_one(self, rows: Array) -> bool:
        if not self.loss.cumulative:
            return super().sum_to_one(rows)
        return rows.shape[1] > 1 and rows.size >= TELLING_SCORES  # these always do, once they are differences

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
            f"cumulative scores must fall from left to right, lie in [0, 1] unless {keyword('logits=True')}, and not "
            "be NaN: {}. They are P(y > k). For P(y <= k), pass 1 - p, or negate its logits. For CORN's logits, pass "
            "the running product of their sigmoids, np.cumprod(1 / (1 + np.exp(-z)), 1), as probabilities. Only where "
            "they are P(y > k) and cross a little, take np.minimum.accumulate(p, 1), both here and in predict."
        )
        refuse_first(~(beyond[:, :-1] >= beyond[:, 1:]).all(1), scores, None, "scores", problem)
        if self.loss.logits:
            with np.errstate(over="ignore"):
                beyond = np.minimum.accumulate(1 / (1 + np.exp(-beyond)), 1)  # exp is monotone only to an ulp
        return beyond[:, :-1] - beyond[:, 1:]


Order = Annotated[ArrayLike | None, Parameter(distinct_keys, "ordinal labels from low to high", "list")]
Cumulative = Annotated[bool, Parameter(flag, "the scores are P(y > k)")]


def _check_order(loss: Any) -> None:
    if loss.order is not None:
        OrderedColumns(loss).order(loss.classes or tuple(range(len(loss.order))))


@dataclass(frozen=True, eq=False)
class OrdinalWeighted(BuiltinLoss, name="ordinal_weighted"):
    """The weight of the true class if it lies outside the interval, else 0. A set is its lowest and highest label.

    Parameters
    ----------
    class_weights
        One for each class, in the order of `classes`. Default: equal. They are divided by the greatest, so raising
        that one loosens all the others.
    rule
        How an interval grows: "hull", or "greedy" as in Xu, Guo and Wei (2023), arXiv:2405.00417.
    classes
        The labels in column order. Needed unless they are 0 to K - 1.
    order
        The labels from low to high. Default: an ordered categorical's order, numbers ascending, or
        strings as `classes` lists them, unless that is alphabetical.
    logits
        The scores are logits, not probabilities.
    cumulative
        The scores are K - 1 columns of P(y > k), from the lowest class up.
    ignore
        A label, such as -100 or NaN, or a list of them, for rows to skip.

    Examples
    --------
    >>> from crcx.losses import OrdinalWeighted
    >>> OrdinalWeighted().predict([[0.1, 0.6, 0.3]], 0.75)
    array([[1, 2]])
    """

    class_weights: ClassWeights = None
    _: KW_ONLY
    rule: Annotated[str, choice(("hull", "greedy"), "how sets grow")] = "hull"
    classes: Classes = None
    order: Order = None
    logits: Logits = False
    cumulative: Cumulative = False
    ignore: Ignore = None

    def _check(self) -> None:
        _check_order(self)

    def _make_engine(self) -> Engine:
        return WeightedEngine(self)


@dataclass(frozen=True, eq=False, kw_only=True)
class OrdinalDivergence(BuiltinLoss, name="ordinal_divergence"):
    """How many classes the true one lies outside the interval, over K - 1.

    `rule` is "quantile", an equal-tailed interval, or "greedy" as in Xu, Guo and Wei (2023),
    arXiv:2405.00417. The other parameters are those of `OrdinalWeighted`.

    >>> from crcx.losses import OrdinalDivergence
    >>> OrdinalDivergence(classes=["mild", "worse", "severe"]).predict([[0.1, 0.6, 0.3]], 0.75).tolist()
    [['worse', 'severe']]
    """

    rule: Annotated[str, choice(("quantile", "greedy"), "how sets grow")] = "quantile"
    classes: Classes = None
    order: Order = None
    logits: Logits = False
    cumulative: Cumulative = False
    ignore: Ignore = None

    def _check(self) -> None:
        _check_order(self)

    def _make_engine(self) -> Engine:
        return DivergenceEngine(self)


class OrdinalEngine(ClassEngine):
    """A set is chosen as its lowest and highest position."""

    family: ClassVar[str]
    widening: ClassVar[str]
    joining = "a start class, and each class k with e_k <= lambda_hat"
    are_grades = True

    def __init__(self, loss: Any) -> None:
        super().__init__(OrderedColumns(loss))
        self._by_shape: dict[tuple[int, ...], OrdinalEngine] = {}

    @property
    def rule(self) -> tuple[str, str]:
        return self.family, self.loss.rule

    @property
    def entry_points(self) -> str:
        return ENTRY_POINTS[self.rule]

    def weights(self, layout: Layout) -> Array:
        """What the rule's kernel weighs the probabilities with."""
        return layout.weights

    def kernel(self, layout: Layout) -> Kernel:
        rule, weights = self.rule, self.weights(layout)
        return Kernel(
            lambda tiles, positions: kernels.ordinal_steps(tiles, positions, rule, weights),
            lambda tiles, positions, tally: kernels.scan_ordinal(tiles, positions, rule, weights, tally),
        )

    def settled(self, shape: tuple[int, ...], labels: Data | None) -> "OrdinalEngine":
        order = None if self.loss.order else order_of_labels(labels, self.loss.classes)
        if order is not None:
            return type(self)(with_order(self.loss, order))
        if self.loss.order or len(shape) != 1:  # the reader refuses other shapes
            return self
        if shape not in self._by_shape:
            self._by_shape[shape] = type(self)(with_order(self.loss, self.columns.lay_out(*shape).order))
        return self._by_shape[shape]

    def sides(self, limits: Array) -> tuple[Array, Array]:
        """The threshold of each class when it lies below the start, and when above."""
        return limits, limits

    def room(self, layout: Layout, rows: int) -> Array:
        return np.empty((rows, 2), np.int64)

    def _intervals(self, layout: Layout, tiles: Tiles, limits: Array) -> kernels.Intervals:
        return kernels.Intervals(tiles, self.rule, self.weights(layout), *self.sides(limits))

    def choose(self, layout: Layout, tiles: Tiles, limits: Array, out: Array) -> None:
        self._intervals(layout, tiles, limits).write(out)

    def cost(self, layout: Layout, tiles: Tiles, limits: Array, positions: Array) -> tuple[Array, Array, Array]:
        found = np.empty(tiles.rows), np.empty(tiles.rows), np.empty(tiles.rows, np.uint32)
        self._intervals(layout, tiles, limits).measure(positions, *found)
        return found

    def sets(self, scores: Data, lam: Thresholds) -> Array:
        ends, layout = self.chosen(scores, lam)
        return ends if layout.plain and layout.labels.dtype == ends.dtype else layout.labels[ends]

    def mask(self, scores: Data, lam: Thresholds) -> Array:
        ends, layout = self.chosen(scores, lam)
        positions = np.argsort(layout.columns)
        return (ends[:, :1] <= positions) & (positions <= ends[:, 1:])

    def per_class(self, one_label_a_row: bool) -> PerClassPredictor:
        return ByTrueClass(self, self.widening)

    def _words(self, loss: str, in_units: Callable[[float], str] | None) -> Words:
        sets = f"An interval of classes: {self.joining}. {self.entry_points}; {self.columns.probabilities()}."
        return Words(
            loss, sets, f"From low to high: {listing(self.loss.order or (), ' < ')}", in_units, at_the_end=AT_ONE
        )


class WeightedEngine(OrdinalEngine):
    family = "weighted"
    widening = "The set is then widened to an interval."

    def for_classes(self) -> Engine:
        return UnforcedEngine(self.loss) if self.rule == ("weighted", "hull") else self

    def describe(self) -> Words:
        loss = f"h if the true class lies outside the interval, else 0. {self.columns.weighting()}"
        return self._words(loss, None if self.columns.weights else coverage)


class UnforcedEngine(WeightedEngine):
    """The likeliest class is not forced in, which spends the alpha that a common class would leave unused."""

    family = "unforced"
    spec = UNIT._replace(unforced=True)
    entry_points = ENTRY_POINTS["weighted", "hull"]
    joining = "each class k with e_k <= lambda_hat, or where there is none, a start class alone"


class DivergenceEngine(OrdinalEngine):
    family = "divergence"
    widening = "A class also joins at that of any class beyond it, seen from the start."

    def is_binary(self, layout: Layout) -> bool:
        return len(layout.order) == 2

    def sides(self, limits: Array) -> tuple[Array, Array]:
        # A true class is reached through all the classes between it and the start, so they share its threshold.
        if limits.shape[1] == 1:
            return limits, limits
        return np.maximum.accumulate(limits, 1), np.maximum.accumulate(limits[:, ::-1], 1)[:, ::-1].copy()

    def describe(self) -> Words:
        loss, order = "How many grades the true one lies outside the interval, over the most possible.", self.loss.order
        return self._words(loss, (lambda risk: f"{risk * (len(order) - 1):.6g} grades") if order else None)


def _cost(meaning: str) -> Parameter:
    return number(meaning, "finite and not negative", lambda cost: 0 <= cost < math.inf)


def _as_given(costs: object, name: str) -> object:
    """A table is checked together with the classes, which its own labels must agree with."""
    return costs


@dataclass(frozen=True, eq=False)
class OrdinalCost(BuiltinLoss, name="ordinal_cost"):
    """The cost of saying the interval's nearest class, or 0 if it holds the true one. `alpha` is in the cost's units.

    Parameters
    ----------
    costs
        A table costs[true][said], in the order of `classes`. It is 0 on the diagonal, and never falls away from it.
    under, over, power
        Without a table, saying d grades too low costs under * d ** power, and too high over * d ** power.
    classes, order, logits, cumulative, ignore
        As in `OrdinalWeighted`.

    Examples
    --------
    >>> from crcx.losses import OrdinalCost
    >>> OrdinalCost(under=3).measure([[0.9, 0.1, 0], [0, 0.1, 0.9]], [2, 0], 0.5)
    (array([6., 2.]), array([1., 1.]))
    """

    costs: Annotated[ArrayLike | None, Parameter(_as_given, "for each true class, such as 0,1,2", "table")] = None
    _: KW_ONLY
    under: Annotated[float, _cost("the cost of one grade too low")] = 1
    over: Annotated[float, _cost("the cost of one grade too high")] = 1
    power: Annotated[float, number("of the distance in grades", "finite and above 0", lambda x: 0 < x < math.inf)] = 1
    classes: Classes = None
    order: Order = None
    logits: Logits = False
    cumulative: Cumulative = False
    ignore: Ignore = None

    def _check(self: Any) -> None:
        _check_order(self)
        if not self.under + self.over:
            raise ValueError("under and over must be finite, not negative and not both 0")
        if self.costs is None:
            return
        if not self.under == self.over == self.power == 1:
            raise ValueError("give either costs, or under, over and power")
        vars(self)["costs"] = _checked_table(self.costs, self.classes)
        if self.order or not any(isinstance(label, str) for label in self.classes or ()):
            classes = self.classes or tuple(range(len(self.costs)))
            _by_position(self, Layout(classes, self.order or tuple(sorted(classes)), None))

    def _make_engine(self) -> Engine:
        return CostEngine(self)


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


def _by_position(loss: Any, layout: Layout) -> Array:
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


class CostEngine(DivergenceEngine):
    rule = ("cost", "gain")
    entry_points = (
        "The start is the first class of least expected cost under p. A class's gain is the expected cost that it "
        "saves over its neighbour towards the start, and e_k = 1 - (the greatest gain at or beyond k) / (the largest "
        "step between neighbours in a row of costs)"
    )

    def __init__(self, loss: Any) -> None:
        super().__init__(loss)
        self.tables: dict[Layout, Array] = {}
        self.spec = None  # the greatest cost depends on the number of classes, which calibration fills in
        if loss.order:
            self.spec = self.spec_for(Layout(loss.classes or tuple(sorted(loss.order)), loss.order, None))

    def weights(self, layout: Layout) -> Array:
        if layout not in self.tables:
            self.tables[layout] = _by_position(self.loss, layout)
        return self.tables[layout]

    def spec_for(self, layout: Layout) -> LossSpec:
        table = self.weights(layout)
        greatest = float(table.max())
        return UNIT._replace(bounds=(0.0, greatest), binary=bool(((table == 0) | (table == greatest)).all()))

    def effort(self, layout: Layout) -> int:
        return 1 + len(layout.order) // 64  # each score meets a whole row of the table

    def describe(self) -> Words:
        loss = self.loss
        power = "" if loss.power == 1 else f"^{loss.power:g}"
        costs = f"{loss.under:g} d{power} for d grades too low, and {loss.over:g} d{power} for d too high"
        table = f"that of your table, at most {np.max(loss.costs):g}" if loss.costs else costs
        return self._words(f"The cost of the interval's class that is nearest the true one: {table}.", None)
