"""Other libraries' containers."""

from typing import Any


def column_names(table: Any) -> list[Any]:
    """Of a frame or an Arrow table, less a pandas index that was stored among its columns."""
    is_arrow = hasattr(type(table), "column_names")  # Arrow's `columns` are its data
    names = list(table.column_names if is_arrow else table.columns)
    stored = (table.schema.pandas_metadata or {}).get("index_columns", ()) if is_arrow else ()
    return [name for name in names if name not in stored and not str(name).startswith("__index_level_")] or names


def _decoded(column: Any) -> Any:
    """NumPy would read a null in a chunked Arrow dictionary as one of its values."""
    value_type = getattr(column.type, "value_type", None)
    return column.cast(value_type) if hasattr(column.type, "index_type") else column


def unwrapped(value: Any, name: str) -> Any:
    """Another library's container in memory, in a form that NumPy converts with nothing lost or added."""
    kind = type(value)
    if hasattr(kind, "data_vars"):
        example = f"{name}[{next(iter(value.data_vars), 'name')!r}]"
        raise TypeError(f"{name} is an xarray Dataset. Pass one of its variables, such as {example}.")
    if hasattr(kind, "__dask_graph__"):
        return unwrapped(value.compute(), name) if hasattr(value, "dask") else value
    if hasattr(kind, "is_nested") and value.is_nested:
        return list(value.unbind())
    if hasattr(kind, "column_names"):
        names = column_names(value)
        table = value if len(names) == value.num_columns else value.select(names)
        return kind.from_arrays(list(map(_decoded, table.columns)), names)
    if hasattr(kind, "columns") and len(names := column_names(value)) < len(value.columns):
        return value[names]
    return _decoded(value) if hasattr(kind, "null_count") and hasattr(kind, "type") else value


def ordered_categories(column: Any) -> list[Any] | None:
    """Those of an ordered pandas categorical, Polars enum or Arrow dictionary, or of a table's first column."""
    if hasattr(type(column), "column_names"):
        column = column.column(0)
    elif hasattr(type(column), "columns") and len(column.columns):
        column = column[column.columns[0]]
    dtype: Any = getattr(column, "dtype", None)
    if hasattr(dtype, "pyarrow_dtype"):  # Arrow inside pandas
        column = column.array.__arrow_array__()
    if getattr(getattr(column, "type", None), "ordered", False):
        orders = [chunk.dictionary.to_pylist() for chunk in getattr(column, "chunks", [column])]
        if any(order != orders[0] for order in orders):
            raise ValueError("the chunks of the labels have different dictionaries. Pass order=.")
        return orders[0] if orders else None
    return list(dtype.categories) if getattr(dtype, "ordered", False) or type(dtype).__name__ == "Enum" else None
