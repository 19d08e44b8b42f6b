"""Two thresholds, as their monitor sees them. A target's risk is 1 minus its share."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from crcx._binary.cuts import Cuts, write_cuts
from crcx._core.arrays import Array
from crcx._core.errors import warn
from crcx._monitor.subject import Observed, Promise, Subject


def subject_of(result: Any, cuts: Cuts, outcomes: Callable[[Any, Any], tuple[Array, Array]]) -> Subject:
    sides = [side for side in cuts.sides if not side.idle]
    clustered = bool(cuts.seen.clusters)

    def observe(scores: Any, labels: Any, given: None) -> Observed:
        found = outcomes(scores, labels)
        among = np.stack([side.target.among(*found) for side in sides], 1)
        good = np.stack([side.target.good(*found) for side in sides], 1)
        with np.errstate(invalid="ignore"):  # 0 / 0 marks a case that does not count
            return Observed(np.divide(among & ~good, among, dtype=float))

    return Subject(
        result,
        name="yes-or-no decisions",
        noun="target",
        promises=[Promise(side.name, 1 - side.level, 1 - side.least_share(clustered)) for side in sides],
        observe=observe,
        record=partial(write_cuts, cuts),
        clustered=clustered,
        selective=not all(side.target.monotone for side in sides),
        note=f"Risks and limits are {' and '.join(f'1 - {side.name}' for side in sides)}.",
    )


def doubt_limits(subject: Subject, limits: Any) -> None:
    """A limit that is nearer to its target than to 1 minus that was probably meant as a share."""
    for promise in subject.promises:
        limit = limits[promise.key] if isinstance(limits, dict) else limits
        if promise.alpha < 0.5 < limit != promise.limit:
            warn(f"limit={limit:g} is a limit on 1 - {promise.key}. For one on {promise.key}, pass 1 - {limit:g}.")
