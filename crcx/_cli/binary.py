"""Yes-or-no decisions on the command line."""

from argparse import Namespace
from typing import Any

import crcx
from crcx._cli.problem import LOSS_FLAGS, Inputs
from crcx.losses import SelectiveRisk

TARGETS = ("recall", "specificity", "precision", "npv")
OTHER_PROMISES = (
    "loss",
    "alpha",
    "inequality",
    "seed",
    "by",
    "weights",
    "per_class",
    "starts",
    "sample",
    "item",
    "exceeds",
)


def targets(arguments: Namespace) -> dict[str, float]:
    return {name: level for name in TARGETS if (level := getattr(arguments, name, None)) is not None}


def is_binary(result: Any) -> bool:
    return hasattr(result, "upper")


def reading_loss(positive: Any) -> crcx.Loss:
    """A loss whose columns are read as a binary decision's are: one score, and one yes-or-no label."""
    return SelectiveRisk(positive=positive)


def calibrate(arguments: Namespace) -> tuple[Any, Inputs]:
    levels = targets(arguments)
    for flag in (*OTHER_PROMISES, *sorted(LOSS_FLAGS - {"positive"})):
        if (value := getattr(arguments, flag, None)) is not None and value is not False:
            raise ValueError(f"--{flag.replace('_', '-')} cannot be used with --{next(iter(levels))}")
    inputs = Inputs(arguments, reading_loss(arguments.positive), ["scores", "label"], {})
    if len(names := inputs.columns.get("scores", ())) > 1:
        raise ValueError(f"--scores must name one column, the score of the positive class, not {', '.join(names)}")
    options = {"delta": arguments.delta, "positive": arguments.positive, "clusters": inputs["clusters"], **levels}
    with inputs.naming_rows():
        return crcx.calibrate_binary(inputs["scores"], inputs["label"], **options), inputs
