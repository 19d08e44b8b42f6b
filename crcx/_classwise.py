"""What results per group and per class share, whether their rows are in memory or come in batches."""

from typing import Any

import numpy as np

from crcx._core.arrays import Array
from crcx._core.errors import warn
from crcx._core.scorer import Measured, Scorer
from crcx._facts import Facts
from crcx._guarantees.options import Options
from crcx._results.evaluation import Breakdown, evaluate
from crcx._results.report import member_concerns
from crcx._rules import ByKey

MOST_WARNINGS = 20


def remeasured(members: dict[Any, Facts], measured: Measured, codes: Array, options: Options) -> dict[Any, Facts]:
    """With each class's risk on the widened sets, which is less than on those that it was calibrated with."""
    weights = options.drift_weights(len(codes))
    losses = measured.losses if weights is None else measured.losses * weights
    parts = evaluate(Measured(losses, measured.sizes), codes, options.clusters)
    assert isinstance(parts, Breakdown)
    found = {}
    for code, (key, facts) in enumerate(members.items()):
        risk = parts[code].risk * (facts.summary.n / facts.summary.mass) if facts.summary.mass else np.nan
        found[key] = facts._replace(empirical_risk=risk, remeasured=True)
    return found


def warn_of_members(scorer: Scorer, rule: ByKey) -> None:
    concerns = member_concerns(scorer, rule)
    if len(concerns) > MOST_WARNINGS:
        concerns[MOST_WARNINGS:] = [f"The report lists {len(concerns) - MOST_WARNINGS:,} more."]
    if concerns:
        warn("\n".join(concerns))
