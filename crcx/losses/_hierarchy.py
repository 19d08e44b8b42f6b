"""Subtrees of a tree of classes."""

from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from crcx._core.arrays import Array
from crcx._core.errors import listing
from crcx._core.keys import Key, as_key, distinct_keys
from crcx._core.parameters import set_parameters
from crcx._core.scorer import Scorer, Words
from crcx.losses._builtin import BuiltinLoss
from crcx.losses._classes import ClassScorer, check_class_parameters
from crcx.losses._columns import Columns, Layout
from crcx_ext import kernels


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
            raise ValueError(f"list the tree's leaves, {listing(leaves)}, in the order of the columns with classes=")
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


@dataclass(frozen=True, eq=False)
class HierarchicalDistance(BuiltinLoss, name="hierarchical_distance"):
    """How far up the tree one must go from the predicted subtree to reach the true leaf, over the tree's height.

    The set is the leaves under the deepest ancestor of the top leaf whose mass is above lambda.
    `parents` maps each node but the root to its parent. The columns are the leaves, listed by
    `classes` unless they are 0 to K - 1. After Angelopoulos et al. (2022), arXiv:2208.02814.

    >>> from crcx.losses import HierarchicalDistance
    >>> tree = {"cat": "pet", "dog": "pet", "pet": "all", "car": "all"}
    >>> HierarchicalDistance(tree, classes=["cat", "dog", "car"]).predict([[0.5, 0.4, 0.1]], 0.8)
    array([[ True,  True, False]])
    """

    parents: Any
    _: KW_ONLY
    classes: Any = None
    logits: bool = False

    def __post_init__(self) -> None:
        check_class_parameters(self)
        try:
            pairs = self.parents.items() if hasattr(self.parents, "items") else self.parents
            nodes, parents = zip(*pairs, strict=True)
        except (TypeError, ValueError):
            error = ValueError if isinstance(self.parents, Mapping) else TypeError
            raise error("parents must be a tree: a mapping from each node but the root to its parent") from None
        above = (as_key(parent, "parents (one for each node of a tree)") for parent in parents)
        set_parameters(self, parents=tuple(sorted(zip(distinct_keys(nodes, "parents"), above, strict=True), key=repr)))
        _tree(self.parents, self.classes)

    def _make_scorer(self) -> Scorer:
        return TreeScorer(LeafColumns(self))


class LeafColumns(Columns):
    def class_count(self, columns: int) -> int:
        leaves = len(_tree(self.loss.parents, self.loss.classes).leaves)
        if columns != leaves:
            raise ValueError(f"scores must have a column for each of the tree's {leaves} leaves, not {columns}")
        return columns


class TreeScorer(ClassScorer):
    """A set is chosen as its node."""

    @property
    def tree(self) -> Tree:
        return _tree(self.loss.parents, self.loss.classes)

    def is_binary(self, layout: Layout) -> bool:
        return False

    def kernel(self, layout: Layout) -> Callable[[kernels.Tiles, Array], kernels.Steps]:
        return lambda tiles, positions: kernels.hierarchy_steps(tiles, positions, self.tree.parents)

    def choose(self, layout: Layout, tiles: kernels.Tiles, limits: Array) -> Array:
        nodes = np.empty(tiles.rows, np.int64)
        kernels.hierarchy_nodes(tiles, self.tree.parents, limits, nodes)
        return nodes

    def sets(self, scores: Any, lam: Any) -> Array:
        nodes, layout = self.chosen(scores, lam)
        return self.tree.holds(nodes[:, None], layout.columns)

    def cost(self, layout: Layout, chosen: Array, positions: Array) -> tuple[Array, Array]:
        tree = self.tree
        nodes = chosen.copy()
        climbed = np.zeros(len(chosen))
        while (outside := ~tree.holds(nodes, positions)).any():
            nodes[outside] = tree.parents[nodes[outside]]
            climbed += outside
        visits = np.sort(tree.first[layout.columns])
        sizes = np.searchsorted(visits, tree.last, "right") - np.searchsorted(visits, tree.first)
        return climbed / tree.height, sizes[chosen]

    def words(self) -> Words:
        return Words(
            "The levels from the predicted subtree up to one that holds the true leaf, over the tree's height.",
            "The leaves under the deepest ancestor of the first top leaf whose subtree has mass > lambda_hat, or else "
            f"all. A leaf is its own ancestor, and mass is the sum of p, at most 1; {self.columns.probabilities()}.",
            classes=f"By column: {listing(self.loss.classes)}" if self.loss.classes else "",
            in_units=lambda risk: f"{risk * self.tree.height:.6g} levels",
        )
