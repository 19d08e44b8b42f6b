"""MAPIE's binary controller, with each of its ways of testing a grid of thresholds."""

import warnings
from typing import Any

import numpy as np

METHODS = ("bonferroni_holm", "fixed_sequence", "split_fixed_sequence")
LEARNING_SHARE = 0.3  # of the rows, on which the split method learns its order


def threshold(scores: Any, truth: Any, target: str, level: float, delta: float, method: str) -> float | None:
    from mapie.risk_control import BinaryClassificationController

    controller = BinaryClassificationController(
        lambda x: np.column_stack([1 - x[:, 0], x[:, 0]]), target, level, 1 - delta, fwer_method=method
    )
    rows = scores[:, None]
    truth = truth.astype(int)
    with warnings.catch_warnings(action="ignore"):
        if method == "split_fixed_sequence":
            learning = int(LEARNING_SHARE * len(rows))
            controller.learn_fixed_sequence_order(rows[:learning], truth[:learning], np.logspace(-25, 0, 100))
            rows, truth = rows[learning:], truth[learning:]
        controller.calibrate(rows, truth)
    return None if controller.best_predict_param is None else float(controller.best_predict_param)
