"""A result with a loss, as its monitor sees it."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from crcx._core.arrays import Array, has_no_rows
from crcx._core.keys import encode
from crcx._core.scorer import Measured, Scorer
from crcx._monitor.subject import Observed, Promise, Subject
from crcx._rules import ByKey, Rule
from crcx._saved.file import result_record
from crcx._sources.choice import lazy_form

Measure = Callable[[Any, Any, Any], Measured]


def subject_of(result: Any, scorer: Scorer, rule: Rule, measure: Measure) -> Subject:
    if scorer.loss is None:
        raise TypeError("this calibration came from StepLosses, so it has no loss to watch. Use a crcx.Loss.")
    members = rule.members if isinstance(rule, ByKey) else {None: rule.facts}
    facts = rule.facts
    return Subject(
        result,
        name=type(scorer.loss).__name__,
        noun=rule.noun if isinstance(rule, ByKey) else "",
        promises=[Promise(key, own.guarantee.alpha, own.limit) for key, own in members.items()],
        observe=partial(_observe, measure, {key: place for place, key in enumerate(members)}),
        record=partial(result_record, scorer, rule),
        bounds=facts.frame.bounds,
        argument=rule.argument,
        clustered=facts.data.clustered,
        selective=facts.frame.selective,
        note=f"The promise is for {facts.scope.name} alone, so give it no other rows." if facts.scope else "",
    )


def _table(columns: list[Any], rows: int) -> Array:
    table = np.asarray(columns[0], float)[:, None] if len(columns) == 1 else np.stack(columns, 1, dtype=float)
    if table.shape != (rows, len(columns)):
        raise ValueError(f"measure must give one loss for each of the {rows:,} rows, not shape {np.shape(columns[0])}")
    return table


def _observe(measure: Measure, places: dict[Any, int], scores: Any, labels: Any, given: Any) -> Observed:
    lazy_form(scores, "a monitor")
    if has_no_rows(scores, labels):
        return Observed(np.empty((0, 1)))
    measured = measure(scores, labels, given)
    parts = list(measured.channels.values()) or [measured]
    rows = len(measured.sizes)
    losses = _table([part.losses for part in parts], rows)
    weights = None if measured.weights is None else _table([part.weights for part in parts], rows)
    if measured.by is None or None in places:
        return Observed(losses, weights)
    keys, codes = encode(measured.by, "by", rows)
    firsts = np.array([places.get(key, -1) for key in keys], np.int64)[codes]
    # Nothing was promised for a group that was never seen.
    return Observed(np.where(firsts[:, None] < 0, np.nan, losses), weights, firsts.clip(0))
