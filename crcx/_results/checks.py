"""Holding new input against what was calibrated on."""

import math
from typing import Any

import numpy as np

from crcx._core.advice import outputs_advice
from crcx._core.arrays import as_items, as_numbers, sample_shape
from crcx._core.errors import listing, warn
from crcx._core.keys import Key
from crcx._core.names import names_of
from crcx._core.rows import Origin
from crcx._core.scorer import Scorer
from crcx._facts import Facts
from crcx._sources.dask import dask_array_in
from crcx._support import unwrapped


def check_scores(scorer: Scorer, facts: Facts, scores: Any, labels: Any = None) -> None:
    """Refuse new scores that cannot come from the model that was calibrated."""
    facts.inputs.names.check(names_of(scorer.loss, scores, labels))
    if type(scores) is not np.ndarray and dask_array_in(scores) is None:
        scores = unwrapped(scores, "scores")
    calibrated = facts.data.shape
    if calibrated and len(calibrated) == 1 and (advice := outputs_advice(scores, calibrated[0])):
        raise ValueError(f"scores must have shape (m, {calibrated[0]}), as when calibrating. {advice}")
    is_pair = isinstance(scores, tuple) and len(scores) == 2 and all(hasattr(part, "shape") for part in scores)
    if is_pair and getattr(scorer.loss, "quantiles", False) and tuple(scores[0].shape)[-1:] != (2,):
        raise ValueError("scores must have a last axis of 2. For (lower, upper), pass np.stack(scores, -1).")
    if calibrated and scorer.fixed_shape:
        shape = tuple((scores if getattr(scores, "ndim", 0) == 2 else as_numbers(scores, "scores")).shape)
        if (shape[1:] or (1,)) != calibrated:
            one = ". For one sample, pass [scores]." if shape == calibrated else ""
            raise ValueError(
                f"scores must have shape (m, {calibrated[0]}), with the columns calibrated, not {shape}{one}"
            )
    if scorer.whole_samples:
        row = tuple(scores.shape[1:]) if getattr(scores, "ndim", 0) > 1 else sample_shape(as_items(scores, "scores"))
        _require_leading_axis(facts, row, "scores[None]")


def _require_leading_axis(facts: Facts, new: tuple[int, ...] | None, remedy: str) -> None:
    """`new` is the shape of a row, if all are alike."""
    shape = facts.data.shape
    rank = (facts.inputs.rank or 0) if shape is None else len(shape)
    is_flattened = shape is not None and new is not None and math.prod(new) == math.prod(shape)
    if new is not None and len(new) < rank and not is_flattened:
        needed = ", ".join(["any"] * rank if shape is None else map(str, shape))
        raise ValueError(
            f"scores must have shape (m, {needed}), with a row for each of m samples, but a row has shape {new}. "
            f"For one sample, pass {remedy}."
        )


def _has_more_axes(facts: Facts, new: Origin) -> bool:
    if new.shape and new.shape[0] == 1:  # one class, on an axis of its own
        return False
    return new.rank is not None and facts.inputs.rank is not None and new.rank > facts.inputs.rank


def check_measured(facts: Facts, new: Origin) -> None:
    """What matters only where rows are samples and have labels, as in `evaluate`."""
    if facts.inputs.by_sample and not new.by_sample and new.shape is not None and math.prod(new.shape) == 1:
        raise ValueError(
            "this was calibrated on samples gathered from a long table, but here each row is a single item. "
            "Gather them with crcx.Samples, or with --sample on the command line."
        )
    _require_leading_axis(facts, new.shape, "scores[None] and labels[None]")
    if facts.scope and facts.scope.is_class and (new.mixes_classes or _has_more_axes(facts, new)):
        warn(
            f"This threshold is for {facts.scope.name} alone, but is measured here on every class of the input. Give "
            "it that class's part, or use the result that holds all the classes."
        )
    if new.positive and facts.inputs.positive and new.positive != facts.inputs.positive:
        warn(
            f"The label {new.positive:g} is taken as positive here, where calibration had {facts.inputs.positive:g}. "
            f"If it marks items to leave out, calibrate with FalseNegativeRate(ignore={new.positive:g})."
        )
    if new.doubt:
        warn(new.doubt)
    _check_negatives(facts.inputs.negatives, new.negatives)


def _check_negatives(known: tuple[Key, ...], new: tuple[Key, ...]) -> None:
    if not known or not (unseen := [label for label in new if label not in known]):
        return
    text = f"label {listing(unseen)} counts as negative here, where calibration had {listing(known)}"
    if {isinstance(label, str) for label in unseen}.isdisjoint(isinstance(label, str) for label in known):
        raise ValueError(f"the {text}: one is text and the other a number. Give the labels as when calibrating.")
    warn(f"The {text}. If it means something else, the risk is wrong: give the labels as when calibrating.")
