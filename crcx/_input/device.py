"""Selecting and counting in PyTorch's tensors where they lie. No breakpoint is computed there, so the bits hold.

Whatever is amiss gives None. The caller then reads the rows on the host, which names the first bad one.
"""

import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from crcx._input.arrays import Array, Items, LazyRows, as_array
from crcx._input.precision import PRECISIONS, float_type, rounded_up
from crcx._input.threads import chunks, over_chunks

Tensor: TypeAlias = Any  # PyTorch's, which is never imported here
SMALL_TABLE = 1 << 20  # items
COMPARED_TYPES = ("float64", "float32", "float16", "bfloat16")


def tensor_of(items: object) -> Tensor | None:
    """That which these rows are, unchanged."""
    if not isinstance(items, LazyRows) or items.is_changed:
        return None
    tensor: Tensor = items.tensor
    is_theirs: bool = isinstance(tensor, getattr(sys.modules.get("torch"), "Tensor", ()))
    if not is_theirs or not tensor.numel() or str(tensor.dtype) in ("torch.uint32", "torch.uint64"):
        return None  # PyTorch has few operations on such unsigned types
    return tensor.int() if str(tensor.dtype) == "torch.uint16" else tensor.detach()


def changed(items: Items, change: Callable[[Tensor], Tensor]) -> LazyRows | None:
    """On their device."""
    tensor = tensor_of(items)
    return None if tensor is None else LazyRows(change(tensor), items.convert)  # type: ignore[union-attr]


def scores_of(items: object) -> Tensor | None:
    tensor = tensor_of(items)
    return None if tensor is None or float_type(tensor) not in COMPARED_TYPES or tensor.max().isnan() else tensor


def sent(values: ArrayLike, like: Tensor, dtype: object = None) -> Tensor:
    return sys.modules["torch"].tensor(np.ascontiguousarray(values), dtype=dtype, device=like.device)


def beside(labels: Items, scores: Items) -> Items:
    """On the scores' device, if they have one, and if it can compare such labels."""
    like, own = tensor_of(scores), tensor_of(labels)
    is_plain = (
        type(labels) is np.ndarray
        and labels.dtype.isnative
        and (labels.dtype.kind in "bif" or labels.dtype == np.uint8)
    )
    if like is None or (own is None and not is_plain):
        return labels
    return LazyRows(sent(labels, like) if own is None else own.to(like.device), lambda rows: as_array(rows, "labels"))


def distinct(labels: Tensor) -> Array:
    if str(labels.dtype) == "torch.bool":
        return np.array([False, True])
    if labels.is_floating_point() and (missing := labels.isnan()).any():
        return np.append(distinct(labels[~missing]) if not missing.all() else [], np.nan)
    low, high = labels.aminmax()
    between = labels[(labels != low) & (labels != high)].unique()  # a sort, which masks are spared
    return np.unique(as_array(sys.modules["torch"].cat([between, low[None], high[None]]), "labels"))


def among(labels: Tensor, values: Sequence[float] | Array) -> Tensor:
    """`values` are some of the `distinct` ones."""
    if str(labels.dtype) == "torch.bool" and list(values) == [True]:
        return labels
    found = labels.new_zeros(labels.shape, dtype=sys.modules["torch"].bool)
    for value in np.asarray(values).tolist():
        found |= labels == value if value == value else labels.isnan()
    return found


def at_least(scores: Tensor, limits: ArrayLike) -> Tensor:
    """Exactly, and never a score of -inf. `limits` has one row or one for each, and perhaps the scores' columns."""
    name = str(float_type(scores))
    held = rounded_up(np.maximum(limits, -PRECISIONS[name].largest), name)
    return scores >= sent(held.reshape(held.shape + (1,) * (scores.ndim - held.ndim)), scores, scores.dtype)


def counts_of(counts: Tensor, most: int) -> Array:
    """They travel in few bytes, since a row may be as little as one score."""
    return as_array(counts.byte() if most < 2**8 else counts.int() if most < 2**31 else counts, "counts").astype(
        np.int64
    )


def brought_if_small(items: Any) -> Any:
    """For a table whose columns are taken one by one, each of which would wait for the device several times."""
    return items[:] if isinstance(items, LazyRows) and items.ndim == 2 and items.size <= SMALL_TABLE else items


def row_counts(marks: Tensor) -> Array:
    return counts_of(marks.reshape(len(marks), -1).count_nonzero(1), marks[0].numel())


def equal(labels: Tensor, value: object) -> Tensor:
    """PyTorch would cast the value to the labels' type, in which 256 may be 0."""
    is_held = isinstance(value, (int, float)) and labels.new_ones(()).mul(value).to(labels.dtype).item() == value
    return labels == value if is_held else among(labels, [])


def looked_up(labels: Tensor, values: Array, positions: Array) -> Tensor:
    """The position of each label, given those of the `distinct` ones."""
    torch = sys.modules["torch"]
    labels, known = labels.byte() if labels.dtype == torch.bool else labels, values == values
    places = torch.searchsorted(sent(values[known], labels, labels.dtype), labels.contiguous())
    return sent(np.append(positions[known], 0), labels)[places]


def passes(labels: Items, check: Callable[[Array], object]) -> bool:
    """Whether they lie on a device, and the distinct ones raise no error."""
    if (tensor := tensor_of(labels)) is not None:
        with suppress(TypeError, ValueError):
            check(distinct(tensor))
            return True
    return False


def check_labels(labels: Items, check: Callable[[Items], int | None]) -> None:
    """`check` raises for labels that are bad."""
    if not passes(labels, check):
        over_chunks(lambda chunk: check(labels[chunk]), chunks(labels))


def row_of(items: Items, row: int) -> Tensor | Array:
    """Where it lies."""
    return items[row] if (tensor := tensor_of(items)) is None else tensor[row]
