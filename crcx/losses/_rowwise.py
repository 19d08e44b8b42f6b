"""A user's `predict` and `measure` take one threshold. These call them where rows have thresholds of their own."""

from collections.abc import Callable
from typing import Any

import numpy as np

from crcx._core.arrays import Array, as_array, row_count, take_rows
from crcx._core.keys import members
from crcx._core.ragged import Runs
from crcx._core.scorer import Measured
from crcx_ext.kernels import RowError


def _each_threshold(method: Callable[..., Any], lams: Array, *inputs: Any) -> list[tuple[Array, Any]]:
    distinct, codes = np.unique(lams, return_inverse=True)
    done, errors = [], []
    for lam, rows in zip(distinct, members(codes, len(distinct)), strict=True):
        try:
            done.append((rows, method(*(take_rows(part, rows) for part in inputs), lam)))
        except RowError as error:
            errors.append(RowError(error.argument, int(rows[error.row]), error.problem))
    if errors:
        raise min(errors, key=lambda error: error.row)
    return done


def _in_row_order(done: list[tuple[Array, Any]]) -> Any:
    order = np.argsort(np.concatenate([rows for rows, _ in done]))
    parts = [as_array(part, "sets") if hasattr(part, "shape") else part for _, part in done]
    if any(
        not isinstance(part, (list, np.ndarray, Runs)) or len(part) != len(rows)
        for (rows, _), part in zip(done, parts, strict=True)
    ):
        raise TypeError("where rows have their own thresholds, predict must give an array or a list with one set a row")
    if all(isinstance(part, np.ndarray) and part.shape[1:] == parts[0].shape[1:] for part in parts):
        return np.concatenate(parts)[order]
    together = [row for part in parts for row in part]
    return [together[index] for index in order]


def predict_each(predict: Callable[..., Any], lams: Array, scores: Any) -> Any:
    return _in_row_order(_each_threshold(predict, lams, scores)) if len(lams) else predict(scores, 0.0)


def measure_each(measure: Callable[..., Any], lams: Array, scores: Any, labels: Any) -> Measured:
    if not len(lams) or row_count(labels) != len(lams):
        raise ValueError(
            f"there must be rows to evaluate, and labels for each: not {row_count(labels)} for {len(lams)}"
        )
    done = _each_threshold(measure, lams, scores, labels)
    losses = _in_row_order([(rows, np.asarray(losses)) for rows, (losses, _) in done])
    return Measured(losses, _in_row_order([(rows, np.asarray(sizes)) for rows, (_, sizes) in done]))
