"""Other libraries' containers: where their values lie, what they name, and how those come out with nothing lost."""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from crcx._support import optional_module

HOST_MEMORY = (1, 3, 11)  # DLPack's codes: plain, and pinned by CUDA or ROCm
# The names of Dask's tasks that shuffle a frame, less those that outlive `persist` or that arrays have too.
FRAME_SHUFFLE = re.compile(
    "(disk|task|simple)shuffle|(shuffle|hash-join)-transfer"
    "|partitioning_index|set_partitions_pre"  # in releases before 2025
)


def column_names(table: Any) -> list[Any]:
    """Of a frame or an Arrow table, less a pandas index that was stored among its columns."""
    is_arrow = hasattr(type(table), "column_names")  # Arrow's `columns` are its data
    names = list(table.column_names if is_arrow else table.columns)
    stored = (table.schema.pandas_metadata or {}).get("index_columns", ()) if is_arrow else ()
    return [name for name in names if name not in stored and not str(name).startswith("__index_level_")] or names


def axes_of(value: object) -> tuple[str, ...] | None:
    """The names of an xarray's dimensions."""
    dims = value.dims if hasattr(type(value), "dims") else None  # type: ignore[attr-defined]
    return tuple(map(str, dims)) if isinstance(dims, tuple) else None


def index_of(value: Any, axis: int) -> Any:
    """The pandas index along an axis of a series, a frame or an xarray, if it is at hand; or None."""
    if axes_of(value) and hasattr(type(value), "indexes"):
        return value.indexes.get(value.dims[axis]) if axis < len(value.dims) else None
    is_pandas = hasattr(type(value), "iloc") and not is_dask(value)
    return value.axes[axis] if is_pandas and axis < value.ndim else None


def names_of_columns(table: object) -> list[Any] | None:
    if hasattr(type(table), "columns"):
        return column_names(table)
    index = index_of(table, 1)
    return None if index is None else list(index)


def ordered_categories(column: Any) -> list[Any] | None:
    """Those of an ordered pandas categorical, Polars enum or Arrow dictionary, or of a table's first column."""
    if hasattr(type(column), "columns") and (names := column_names(column)):
        column = column[names[0]]
    dtype: Any = getattr(column, "dtype", None)
    if hasattr(dtype, "pyarrow_dtype"):  # Arrow inside pandas
        column = column.array.__arrow_array__()
    if getattr(getattr(column, "type", None), "ordered", False):
        orders = [chunk.dictionary.to_pylist() for chunk in getattr(column, "chunks", [column])]
        if any(order != orders[0] for order in orders):
            raise ValueError("the chunks of the labels have different dictionaries. Pass order=.")
        return orders[0] if orders else None
    return list(dtype.categories) if getattr(dtype, "ordered", False) or type(dtype).__name__ == "Enum" else None


def _decoded(column: Any) -> Any:
    """NumPy would read a null in a chunked Arrow dictionary as one of its values."""
    if not hasattr(column.type, "index_type"):
        return column
    if str(column.type.value_type) == "string_view":  # as Polars gives, and which Arrow cannot look up
        arrow = optional_module("pyarrow", "files")
        column = column.cast(arrow.dictionary(column.type.index_type, arrow.large_string()))
    return column.cast(column.type.value_type)


def unwrapped(value: Any, name: str) -> Any:
    """Another library's container, in a form that NumPy converts with nothing lost or added."""
    kind = type(value)
    if hasattr(kind, "data_vars"):
        example = f"{name}[{next(iter(value.data_vars), 'name')!r}]"
        raise TypeError(f"{name} is an xarray Dataset. Pass one of its variables, such as {example}.")
    if is_dask(value):
        return unwrapped(value.compute(), name)
    if hasattr(kind, "is_nested") and value.is_nested:
        return list(value.unbind())
    if hasattr(kind, "numpy") and not hasattr(kind, "detach"):  # TensorFlow's, which cannot be indexed by rows
        return value.numpy()
    if hasattr(kind, "column_names"):
        if not hasattr(kind, "from_arrays"):  # not Arrow's
            raise TypeError(f"{name} is a whole {kind.__name__}. Pass one of its columns.")
        names = column_names(value)
        table = value if len(names) == value.num_columns else value.select(names)
        return kind.from_arrays(list(map(_decoded, table.columns)), names)
    if hasattr(kind, "columns") and len(names := column_names(value)) < len(value.columns):
        return value[names]
    if hasattr(kind, "iloc") and value.ndim == 1 and hasattr(value.dtype, "pyarrow_dtype"):  # Arrow inside pandas
        return _decoded(value.array.__arrow_array__())
    return _decoded(value) if hasattr(kind, "null_count") and hasattr(kind, "type") else value


def is_sequence_of_objects(value: object) -> bool:
    """Such as a column of Hugging Face's, whose rows may differ in shape."""
    return isinstance(value, Sequence) and not isinstance(value, (str, bytes, range, memoryview))


def is_on_device(value: Any) -> bool:
    if hasattr(type(value), "device") and getattr(value.device, "type", "cpu") != "cpu":
        return True  # PyTorch has devices that DLPack lacks
    with suppress(AttributeError, TypeError, ValueError, BufferError):  # Arrow and JAX raise for some of their arrays
        return type(value).__dlpack_device__(value)[0] not in HOST_MEMORY
    return False


def on_host(tensor: Any) -> Any:
    if not is_on_device(tensor):
        return tensor
    if getattr(tensor, "is_cuda", False):  # pinned memory is several times as quick to reach
        return tensor.new_empty(tensor.shape, device="cpu", pin_memory=True).copy_(tensor.detach())
    if hasattr(tensor, "detach"):  # DLPack would refuse gradients and bfloat16
        return tensor.detach().cpu()
    with suppress(AttributeError, TypeError, BufferError, RuntimeError):  # older libraries do not copy on request
        return np.from_dlpack(tensor, device="cpu")
    return tensor.get() if hasattr(tensor, "get") else np.asarray(tensor)


def is_dask(value: object) -> bool:
    """An array or a frame of Dask's own, not an xarray that holds one."""
    return hasattr(type(value), "__dask_graph__") and hasattr(value, "dask")


def dask_array_in(value: Any) -> Any:
    """The Dask array that a value is, or that an xarray holds; or None."""
    inner = value.variable.data if hasattr(type(value), "variable") and value.chunks else value
    return inner if hasattr(type(inner), "__dask_graph__") and hasattr(inner, "numblocks") else None


def shuffles_of(value: Any) -> set[str]:
    """The tasks in which Dask will merge or sort a frame to compute this. They give the rows in any order."""
    graph = value.__dask_graph__() if hasattr(type(value), "__dask_graph__") else None
    tasks = {str(key[0] if isinstance(key, tuple) else key) for key in graph or ()}
    return set(filter(FRAME_SHUFFLE.match, tasks))
