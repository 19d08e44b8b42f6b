"""One true class among K columns: what such losses share, miscoverage, and subtrees of a tree of classes."""

import math
from abc import abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass
from functools import lru_cache, partial
from typing import Annotated, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from crcx._input import device
from crcx._input.advice import Advising
from crcx._input.arrays import (
    Array,
    Data,
    Items,
    as_array,
    as_column,
    as_numbers,
    as_table,
    contiguous,
    flat,
    floats,
    is_read_in_place,
    offsets_of,
    refuse_long_table,
    some_of,
)
from crcx._input.checks import flag, listing
from crcx._input.keys import Key, as_key, distinct_keys
from crcx._input.labels import Coding, Layout
from crcx._input.precision import CUT_OFF, ENTRY_POINTS, Rounding
from crcx._input.spec import ONE_HOT_MAPS, InputSpec, check_logits
from crcx._input.threads import chunks, over_chunks
from crcx._solver.cuts import Cut
from crcx._solver.engine import Engine, Measured, PerClassPredictor, Thresholds
from crcx._solver.rows import Rows, skipping
from crcx._solver.traits import LossSpec, Words
from crcx.losses._base import (
    BuiltinLoss,
    Ignore,
    LowerIsBetter,
    Parameter,
    choice,
    measure_rows,
    row_limits,
    some_rows,
    standard_errors_above,
)
from crcx.losses._maps import MapEngine, is_one_class
from crcx.losses._own import build
from crcx.losses._per_class import ByTrueClass
from crcx.losses._wrappers import oriented
from crcx_ext import kernels
from crcx_ext.kernels import MiscoverageEntries, Steps, Tally, Tiles, drop_steps, keyword, scan_drops

INSPECTED_ROWS = 64  # of logits, for whether they are probabilities
SUM_TOLERANCE = 0.1
SETS = {
    "cutoff": "The classes with score >= lambda_hat",
    "nonempty": "The first top-scored class and all with score >= lambda_hat",
    "aps": "Rank the classes by falling p, ties by column. The set is those whose mass ranked before is <= lambda_hat",
}
NEAREST_SETS = {
    "cutoff": "The classes with score <= lambda_hat, and never one scored +inf.",
    "nonempty": "The first lowest-scored class and all with score <= lambda_hat, and never one scored +inf.",
}


@lru_cache(maxsize=64)
def _layout(classes: Any, order: Any, weights: Any, _types: Any) -> Layout:
    return Layout(classes, order, weights)


class ClassColumns:
    """For a loss with `classes` and `logits`, and perhaps `class_weights`."""

    def __init__(self, loss: Any, kind: str = "probabilities") -> None:
        self.loss = loss
        self.kind = "logits" if loss.logits else kind
        self.weights = getattr(loss, "class_weights", None)
        self.layouts: dict[int, Layout] = {}

    def class_count(self, columns: int) -> int:
        return columns

    def order(self, classes: tuple[Key, ...]) -> tuple[Key, ...]:
        return classes

    def read(self, scores: Data) -> tuple[Array, Layout]:
        refuse_long_table(scores)
        scores = as_table(scores, "scores")
        if scores.ndim != 2:
            raise ValueError(f"scores must have shape (n, K), a row a sample and a column a class, not {scores.shape}")
        if scores.shape[1] not in self.layouts:
            self.layouts[scores.shape[1]] = self.lay_out(scores.shape[1])
        return scores, self.layouts[scores.shape[1]]

    def doubt_logits(self, scores: Array) -> int:
        """How many rows there are, if they should be logits but look like probabilities. Too many are refused."""
        if not self.loss.logits or not len(scores) or not 0 <= scores[:1].item(0) <= 1:
            return 0
        some = scores[:: math.ceil(len(scores) / INSPECTED_ROWS)]
        is_alike = some.min() >= 0 and some.max() <= 1 and self.sum_to_one(some)
        return check_logits(len(scores)) if is_alike else 0

    def sum_to_one(self, rows: Array) -> bool:
        return bool((np.abs(rows.sum(1, np.float64) - 1) <= SUM_TOLERANCE).all())

    def lay_out(self, columns: int) -> Layout:
        count = self.class_count(columns)
        if count < 2:
            raise ValueError(f"scores must have a column for each class, and at least two, not {columns}")
        for name, listed in (("classes", self.loss.classes), ("class_weights", self.weights)):
            if listed is not None and len(listed) != count:
                raise ValueError(f"{name} has {len(listed)} entries, but the columns of scores give {count} classes")
        classes = self.loss.classes or tuple(range(count))
        order = self.order(classes)
        return _layout(classes, order, self.weights, tuple(map(type, order)))  # 1, 1.0 and True are equal keys

    def tiles(self, layout: Layout, scores: Array) -> Tiles:
        return Tiles(floats(scores), layout.columns, self.kind)

    def probabilities(self) -> str:
        return "p is the softmax of the row" if self.loss.logits else "p is the row of probabilities"

    def weighting(self) -> str:
        if not self.weights:
            return "h is 1."
        return f"h is the class's weight, {listing(self.weights)} by column, over the greatest."


UNIT = LossSpec(domain=(0.0, 1.0), vanishes=True)  # that of entry points made from probabilities
AT_ONE = (
    "lambda_hat is 1, at which every class joins: too many true classes have a probability under about 1e-16, and join "
    "only then. Soften the probabilities, or raise alpha."
)


def _checked_weights(class_weights: Any, name: str) -> tuple[float, ...]:
    keys = list(class_weights.keys()) if hasattr(class_weights, "keys") else []
    if isinstance(class_weights, dict) or keys != list(range(len(keys))):
        raise TypeError("class_weights must be a list in the order of the columns, not keyed by class")
    weights = as_numbers(class_weights, name)
    if weights.ndim != 1 or not (np.isfinite(weights).all() and (weights >= 0).all() and weights.any()):
        raise ValueError(f"class_weights must be finite, not negative and not all 0, not {weights.tolist()}")
    return tuple(weights.astype(float).tolist())


Classes = Annotated[ArrayLike | None, Parameter(distinct_keys, "the labels in column order, unless 0 to K-1", "list")]
ClassWeights = Annotated[
    ArrayLike | None, Parameter(_checked_weights, "one for each class, in column order", "numbers")
]
Logits = Annotated[bool, Parameter(flag, "the scores are logits, not probabilities")]


def coverage(risk: float) -> str:
    return f"coverage of {1 - risk:.6g}"


class Kernel(NamedTuple):
    """Each takes tiles and the true classes' positions."""

    steps: Callable[[Tiles, Array], Steps]
    scan: Callable[[Tiles, Array, Tally], None] | None = None  # without making steps


class ClassEngine(Engine):
    """Its `columns` turn scores into tiles, which a subclass's kernels turn into steps and sets."""

    spec: LossSpec | None = UNIT
    reads = "classes"
    rounding = ENTRY_POINTS
    are_grades = False

    def __init__(self, columns: ClassColumns) -> None:
        self.loss, self.columns = columns.loss, columns
        self.classes = self.loss.classes
        self.coding = None if self.loss.ignore is None else Coding(ignore=self.loss.ignore)
        self._blanks: dict[Layout, Rows] = {}

    @abstractmethod
    def kernel(self, layout: Layout) -> Kernel: ...

    @abstractmethod
    def room(self, layout: Layout, rows: int) -> Array:
        """For the sets of so many rows, in any form."""

    @abstractmethod
    def choose(self, layout: Layout, tiles: Tiles, limits: Array, out: Array) -> None:
        """Each row's set. `limits` has one row or one for each, and one column or one for each class."""

    @abstractmethod
    def cost(self, layout: Layout, tiles: Tiles, limits: Array, positions: Array) -> tuple[Array, Array, Array]:
        """Each row's loss, set size, and code among the `Outcomes`."""

    def effort(self, layout: Layout) -> int:
        """As in `Rows`."""
        return 1

    def is_binary(self, layout: Layout) -> bool:
        return layout.binary

    def spec_for(self, layout: Layout) -> LossSpec:
        return (self.spec or UNIT)._replace(binary=self.is_binary(layout))

    def read(self, scores: Data, labels: Data) -> Rows:
        return self._read(scores, labels)[0]

    def _read(self, scores: Data, labels: Data) -> tuple[Rows, Layout]:
        with Advising(self.reads, scores, labels):
            scores, layout = self.columns.read(scores)
            labels = as_column(labels, "labels", len(scores))
        if layout not in self._blanks:
            self._blanks[layout] = self._blank_rows(layout, scores.shape[1])
        in_place = layout.plain and is_read_in_place(scores) and is_read_in_place(labels, np.int64)
        rows = self._blanks[layout]._replace(parts=(scores, labels), in_place=in_place)
        if suspect := self.columns.doubt_logits(scores):
            rows = rows._replace(inputs=rows.inputs._replace(like_probabilities=suspect))
        return rows, layout

    def _blank_rows(self, layout: Layout, columns: int) -> Rows:
        steps, scan = self.kernel(layout)

        def to_steps(scores: Array, labels: Array) -> Steps:
            ignored = self.ignored(labels)
            made = steps(self.columns.tiles(layout, scores), layout.positions(labels, ignored))
            return made if ignored is None else skipping(made, ignored)

        def fused(tally: Tally, scores: Array, labels: Array) -> None:
            assert scan is not None
            tiles = self.columns.tiles(layout, scores)
            if not layout.plain or labels.dtype.kind not in "iu":
                return scan(tiles, layout.positions(labels), tally)
            try:  # the kernel checks the labels as it goes, which saves a pass
                return scan(tiles, contiguous(labels, np.int64), tally)
            except ValueError:
                layout.positions(labels)  # which names a bad one
                raise

        return Rows(
            self.spec_for(layout),
            (),
            to_steps,
            fused if scan and self.coding is None else None,
            inputs=InputSpec((columns,)),
            effort=self.effort(layout),
        )

    def ignored(self, labels: Array) -> Array | None:
        return None if self.coding is None else self.coding.is_ignored(labels)

    def _limits(self, layout: Layout, lam: Thresholds, chunk: slice) -> Array:
        if not isinstance(lam, list):
            return row_limits(lam, chunk)
        by_column = np.array([own[chunk] for own in lam] if np.ndim(lam[0]) else lam, np.float64)
        return contiguous(by_column.reshape(len(lam), -1)[layout.columns].T, np.float64)

    def chosen(self, scores: Data, lam: Thresholds) -> tuple[Array, Layout]:
        """`lam` may also be a list, with a threshold for each column."""
        table, layout = self.columns.read(scores)
        self.columns.doubt_logits(table)
        sets = self.room(layout, len(table))

        def choose_chunk(chunk: slice) -> None:
            self.choose(layout, self.columns.tiles(layout, table[chunk]), self._limits(layout, lam, chunk), sets[chunk])

        over_chunks(choose_chunk, chunks(table, effort=self.effort(layout)))
        return sets, layout

    def measure(self, scores: Data, labels: Data, lam: Thresholds) -> Measured:
        rows, layout = self._read(scores, labels)

        def cost(chunk: slice, scores: Array, positions: Array) -> tuple[Array, Array, Array]:
            return self.cost(layout, self.columns.tiles(layout, scores), self._limits(layout, lam, chunk), positions)

        return self._measured(rows, layout, cost)

    def _measured(self, rows: Rows, layout: Layout, cost: Callable[..., tuple[Array, Array, Array]]) -> Measured:
        outcomes = np.empty(rows.size, np.min_scalar_type(3 * len(layout.order)))

        def measure_chunk(chunk: slice, scores: Array, labels: Array) -> tuple[Array, Array]:
            ignored = self.ignored(labels)
            losses, sizes, outcomes[chunk] = cost(chunk, scores, layout.positions(labels, ignored))
            if ignored is not None:
                losses[ignored], outcomes[chunk][ignored] = np.nan, 3 * len(layout.order)
            return losses, sizes

        return measure_rows(rows, measure_chunk)._replace(outcomes=outcomes, graded=(layout.order, self.are_grades))


@dataclass(frozen=True, eq=False)
class Miscoverage(BuiltinLoss, name="miscoverage"):
    """1 if the true class is not in the set, times the class's weight if there are weights.

    `rule` is "cutoff" for {score >= lambda}, on any real scores; "nonempty" for the same with the top
    class always in; or "aps" for adaptive sets, on probabilities. `class_weights`, `classes`, `logits`
    and `ignore` are those of `OrdinalWeighted`. Sets are booleans in the scores' shape. With `lower_is_better`,
    for distances, they are {score <= lambda}.

    With the rule "cutoff", scores may be (n, K, ...) and labels maps of classes, (n, ...) or (n, 1, ...). The loss is
    then the share of a sample's labelled pixels whose true class is left out, and a size is in classes a pixel;
    that of one class is in pixels.

    >>> from crcx.losses import Miscoverage
    >>> Miscoverage(rule="aps").predict([[0.1, 0.6, 0.3]], 0.7)
    array([[False,  True,  True]])
    """

    class_weights: ClassWeights = None
    _: KW_ONLY
    rule: Annotated[str, choice(SETS, "how sets grow")] = "cutoff"
    classes: Classes = None
    logits: Logits = False
    lower_is_better: LowerIsBetter = False
    ignore: Ignore = None

    def _check(self) -> None:
        if self.lower_is_better and (self.rule == "aps" or self.logits):
            raise ValueError('lower_is_better is for a cut-off on distances, so not for rule="aps" or logits')

    def _make_engine(self) -> Engine:
        return oriented(MiscoverageEngine(self), NEAREST_SETS.get(self.rule, ""))


class MiscoverageEngine(ClassEngine):
    spec: LossSpec

    def __init__(self, loss: Miscoverage) -> None:
        super().__init__(ClassColumns(loss, "probabilities" if loss.rule == "aps" else "any"))
        self.rule = loss.rule
        if loss.rule != "aps":
            self.spec = LossSpec(cutoff=True, vanishes=True)
        if loss.rule != "aps" and not loss.logits:
            self.rounding = CUT_OFF if loss.rule == "cutoff" else Rounding(cuts=True)  # which class is the top one

    def kernel(self, layout: Layout) -> Kernel:
        rule, weights, ends = self.rule, layout.weights, self.spec.ends
        return Kernel(
            lambda tiles, labels: drop_steps(MiscoverageEntries(tiles, rule), labels, weights, ends),
            lambda tiles, labels, tally: scan_drops(MiscoverageEntries(tiles, rule), labels, weights, ends, tally),
        )

    def room(self, layout: Layout, rows: int) -> Array:
        return np.empty((rows, len(layout.order)), bool)

    def choose(self, layout: Layout, tiles: Tiles, limits: Array, out: Array) -> None:
        kernels.miscoverage_sets(tiles, self.rule, self.spec.mirror(limits), out)

    def cost(self, layout: Layout, tiles: Tiles, limits: Array, positions: Array) -> tuple[Array, Array, Array]:
        self.choose(layout, tiles, limits, chosen := self.room(layout, tiles.rows))
        covered = chosen[np.arange(len(chosen)), positions]
        sizes = kernels.overlaps(flat(chosen), flat(chosen), offsets_of(chosen))[0]
        return np.where(covered, 0, layout.weights[positions]), sizes, 3 * positions + ~covered

    def settled(self, shape: tuple[int, ...], labels: Data | None) -> Engine:
        if len(shape) < 2:
            return self
        if self.rounding is not CUT_OFF or self.columns.weights:
            raise ValueError('label maps are for the rule "cutoff", without logits or class weights')
        if labels is not None and is_one_class(shape, labels):
            raise ValueError(ONE_HOT_MAPS)
        return MapEngine(self.loss, self.columns.lay_out)

    def cut(self, lam: Thresholds) -> Cut | None:
        return Cut(1, lam) if self.rounding is CUT_OFF else None

    def _on_device(self, scores: Data) -> tuple[device.Tensor, Layout] | None:
        if self.rounding is not CUT_OFF or (tensor := device.scores_of(scores)) is None:
            return None
        return tensor, self.columns.read(scores)[1]

    def _true_scores(self, scores: device.Tensor, layout: Layout, labels: Array) -> Array:
        positions = layout.positions(labels, self.ignored(labels))
        return floats(as_array(scores.gather(1, device.sent(positions[:, None], scores))[:, 0], "scores"))

    def read(self, scores: Data, labels: Data) -> Rows:
        rows, layout = self._read(scores, labels)
        if self.columns.kind == "any":  # probabilities and logits have one direction
            rows = rows._replace(ranking=partial(self._ranking, layout, *rows.parts))
        if (there := self._on_device(scores)) is None:
            return rows

        def to_steps(true: Array, labels: Array) -> Steps:
            ignored = self.ignored(labels)
            values = np.column_stack([np.zeros(len(true)), layout.weights[layout.positions(labels, ignored)]])
            return build(
                true, values.ravel(), np.arange(len(true) + 1), rows.spec, None if ignored is None else ~ignored
            )

        labels = rows.parts[1]
        return rows._replace(parts=(self._true_scores(*there, labels), labels), to_steps=to_steps, fused=None)

    def sets(self, scores: Data, lam: Thresholds) -> Array:
        if (there := self._on_device(scores)) is None:
            return self.chosen(scores, lam)[0]
        return as_array(device.at_least(there[0], self._limits(there[1], lam, slice(None))), "sets")

    def measure(self, scores: Data, labels: Data, lam: Thresholds) -> Measured:
        if (there := self._on_device(scores)) is None:
            return super().measure(scores, labels, lam)
        rows, layout = self._read(scores, labels)
        kept = device.at_least(there[0], self._limits(layout, lam, slice(None)))
        covered, sizes = self._true_scores(kept, layout, rows.parts[1]) != 0, device.row_counts(kept)

        def cost(chunk: slice, covered: Array, positions: Array) -> tuple[Array, Array, Array]:
            return np.where(covered, 0, layout.weights[positions]), sizes[chunk], 3 * positions + ~covered

        return self._measured(rows._replace(parts=(covered, rows.parts[1])), layout, cost)

    def _ranking(self, layout: Layout, scores: Items, labels: Array) -> float:
        scores, labels = some_of(scores, some := some_rows(scores)), labels[some]
        counted = slice(None) if self.coding is None else ~self.coding.is_ignored(labels)
        truth = layout.positions(labels[counted])[:, None] == layout.columns
        return standard_errors_above(floats(scores[counted]), truth)

    def per_class(self, one_label_a_row: bool) -> PerClassPredictor:
        return ByTrueClass(self)

    def describe(self) -> Words:
        scores = ", where scores are the row's softmax" if self.loss.logits else ", and never one scored -inf"
        scores = f"; {self.columns.probabilities()}" if self.rule == "aps" else scores
        return Words(
            f"h if the true class is not in the set, else 0. {self.columns.weighting()}",
            f"{SETS[self.rule]}{scores}.",
            classes=f"By column: {listing(self.loss.classes)}" if self.loss.classes else "",
            in_units=None if self.columns.weights else coverage,
            at_the_end=AT_ONE if self.rule == "aps" else "",
        )


class Tree:
    """Nodes by number: the leaves in column order, then the others, each after its children."""

    def __init__(self, pairs: tuple[tuple[Key, Key], ...], classes: tuple[Key, ...] | None) -> None:
        children: dict[Key, list[Key]] = {}
        for node, parent in pairs:
            children.setdefault(parent, []).append(node)
        parent_of = dict(pairs)
        roots = [node for node in children if node not in parent_of]
        if len(roots) != 1:
            raise ValueError(f"parents must be a tree, with one root and no cycle. Its roots are [{listing(roots)}].")
        depth = {roots[0]: 0}
        visited = []
        stack = roots
        while stack:
            visited.append(node := stack.pop())
            depth.update(dict.fromkeys(children.get(node, ()), depth[node] + 1))
            stack.extend(children.get(node, ()))
        if stranded := [node for node in parent_of if node not in depth]:
            raise ValueError(f"parents must be a tree, but {listing(stranded)} lead into a cycle, not to the root")
        leaves = [node for node in visited if node not in children]
        self.leaves = classes or tuple(range(len(leaves)))
        if set(self.leaves) != set(leaves):
            raise ValueError(
                f"list the tree's leaves, {listing(leaves)}, in the order of the columns with {keyword('classes=')}"
            )
        nodes = [*self.leaves, *(node for node in reversed(visited) if node in children)]
        number = {node: index for index, node in enumerate(nodes)}
        self.parents = np.array([number[parent_of[node]] for node in nodes[:-1]], np.int64)
        self.height = max(depth.values())
        # A subtree is a run of the depth-first visit.
        self.first = np.argsort([number[node] for node in visited])
        self.last = self.first.copy()
        for index, above in enumerate(self.parents.tolist()):
            self.last[above] = max(self.last[above], self.last[index])

    def holds(self, nodes: Array, leaves: Array) -> Array:
        return (self.first[nodes] <= self.first[leaves]) & (self.first[leaves] <= self.last[nodes])


_tree = lru_cache(maxsize=16)(Tree)


def _checked_parents(tree: Any, name: str) -> tuple[tuple[Key, Key], ...]:
    try:
        nodes, parents = zip(*(tree.items() if hasattr(tree, "items") else tree), strict=True)
    except (TypeError, ValueError):
        error = ValueError if isinstance(tree, Mapping) else TypeError
        raise error(f"{name} must be a tree: a mapping from each node but the root to its parent") from None
    above = (as_key(parent, f"{name} (one for each node of a tree)") for parent in parents)
    return tuple(sorted(zip(distinct_keys(nodes, name), above, strict=True), key=repr))


@dataclass(frozen=True, eq=False)
class HierarchicalDistance(BuiltinLoss, name="hierarchical_distance"):
    """How far up the tree one must go from the predicted subtree to reach the true leaf, over the tree's height.

    The set is the leaves under the deepest ancestor of the top leaf whose mass is above lambda.
    `parents` maps each node but the root to its parent. The columns are the leaves, listed by
    `classes` unless they are 0 to K - 1. `logits` and `ignore` are as in `OrdinalWeighted`. After
    Angelopoulos et al. (2022), arXiv:2208.02814.

    >>> from crcx.losses import HierarchicalDistance
    >>> tree = {"cat": "pet", "dog": "pet", "pet": "all", "car": "all"}
    >>> HierarchicalDistance(tree, classes=["cat", "dog", "car"]).predict([[0.5, 0.4, 0.1]], 0.8)
    array([[ True,  True, False]])
    """

    parents: Annotated[Any, Parameter(_checked_parents)]
    _: KW_ONLY
    classes: Classes = None
    logits: Logits = False
    ignore: Ignore = None

    def _check(self) -> None:
        _tree(self.parents, vars(self)["classes"])

    def _make_engine(self) -> Engine:
        return TreeEngine(LeafColumns(self))


class LeafColumns(ClassColumns):
    def class_count(self, columns: int) -> int:
        leaves = len(_tree(self.loss.parents, self.loss.classes).leaves)
        if columns != leaves:
            raise ValueError(f"scores must have a column for each of the tree's {leaves} leaves, not {columns}")
        return columns


class TreeEngine(ClassEngine):
    """A set is chosen as its node."""

    @property
    def tree(self) -> Tree:
        return _tree(self.loss.parents, self.loss.classes)

    def is_binary(self, layout: Layout) -> bool:
        return False

    def kernel(self, layout: Layout) -> Kernel:
        return Kernel(lambda tiles, positions: kernels.hierarchy_steps(tiles, positions, self.tree.parents))

    def room(self, layout: Layout, rows: int) -> Array:
        return np.empty(rows, np.int64)

    def choose(self, layout: Layout, tiles: Tiles, limits: Array, out: Array) -> None:
        kernels.hierarchy_nodes(tiles, self.tree.parents, limits, out)

    def sets(self, scores: Data, lam: Thresholds) -> Array:
        nodes, layout = self.chosen(scores, lam)
        every = np.arange(len(self.tree.first))
        if len(nodes) > len(every):  # each node's leaves are then found once
            return self.tree.holds(every[:, None], layout.columns).take(nodes, 0)
        return self.tree.holds(nodes[:, None], layout.columns)

    def cost(self, layout: Layout, tiles: Tiles, limits: Array, positions: Array) -> tuple[Array, Array, Array]:
        self.choose(layout, tiles, limits, chosen := self.room(layout, tiles.rows))
        tree = self.tree
        nodes = chosen.copy()
        climbed = np.zeros(len(chosen))
        while (outside := ~tree.holds(nodes, positions)).any():
            nodes[outside] = tree.parents[nodes[outside]]
            climbed += outside
        visits = np.sort(tree.first[layout.columns])
        sizes = np.searchsorted(visits, tree.last, "right") - np.searchsorted(visits, tree.first)
        return climbed / tree.height, sizes[chosen], 3 * positions + (climbed > 0)

    def describe(self) -> Words:
        return Words(
            "The levels from the predicted subtree up to one that holds the true leaf, over the tree's height.",
            "The leaves under the deepest ancestor of the first top leaf whose subtree has mass > lambda_hat, or else "
            f"all. A leaf is its own ancestor, and mass is the sum of p, at most 1; {self.columns.probabilities()}.",
            classes=f"By column: {listing(self.loss.classes)}" if self.loss.classes else "",
            in_units=lambda risk: f"{risk * self.tree.height:.6g} levels",
            at_the_end=AT_ONE,
        )
