"""Certifying a threshold for a risk that is not monotone."""

from typing import Any

from crcx._core.errors import announce, warn
from crcx._core.names import check_indexes
from crcx._core.scorer import scorer_of
from crcx._guarantees.options import Options
from crcx._results.calibration import Calibration
from crcx._road import walk_facts, warn_of_single_items
from crcx._rules import Fixed
from crcx._sources.choice import source_for
from crcx.losses import FalseClaim, Loss
from crcx.losses._builtin import as_scorer


def learn_then_test(
    scores: Any,
    labels: Any,
    *,
    loss: Loss | str,
    alpha: float,
    delta: float,
    starts: Any = None,
    inequality: str | None = None,
    clusters: Any = None,
    seed: int | None = None,
) -> Calibration:
    """Certify a threshold whose risk is at most `alpha` with probability 1 - `delta`, though the risk is not monotone.

    From a start, it tests every piece of the exact curve towards keeping more, and stops before the first
    that fails (after Angelopoulos et al. 2021, arXiv:2110.01052). The time is about that of one sort.

    Parameters
    ----------
    loss
        `SelectiveRisk` for precision, `FalseDiscoveryRate`, or your own. The walk goes the way that sets grow.
    starts
        One or more lambdas to walk from, each at delta / len(starts). They must not depend on these
        rows, not even on their scores. Default: for `SelectiveRisk` with the binomial inequality and no `seed`,
        fixed ranks, so that the same rows give the same answer. Otherwise a random tenth of the rows is set
        aside to choose them.
    inequality
        "binomial" (the default for 0/1 losses), "hoeffding_bentkus" (for others) or "hoeffding".
    clusters
        As in `calibrate`. Not for `SelectiveRisk`.
    seed
        For choosing that tenth. Default: a fresh one, which the result records.

    Raises
    ------
    InfeasibleError
        If nothing is certified. The message says whether the model is too weak, the samples too few, or a start failed.

    Examples
    --------
    >>> import crcx
    >>> confidence, right = list(range(100)), [0] * 30 + [1] * 70
    >>> cal = crcx.learn_then_test(confidence, right, loss="selective_risk", alpha=0.1, delta=0.1)
    >>> float(cal.lambda_hat)
    27.0
    """
    check_indexes(scores=scores, labels=labels, clusters=clusters)
    scorer = as_scorer(loss)
    rows = source_for(scorer, scores, labels, "learn_then_test").rows()
    if type(rows.origin.loss) is FalseClaim:
        raise ValueError("FalseClaim is monotone, and the walk would move towards keeping less. Use calibrate(delta=).")
    if (known := scorer_of(rows.origin.loss).frame) is not None and known.monotone:
        warn(
            f"{type(scorer.loss).__name__} is monotone, so the walk goes on towards the {scorer.hints.safest} sets. "
            f"calibrate(delta=) gives the {scorer.hints.boldest} sets with this promise."
        )
    warn_of_single_items(rows.origin)
    options = Options(delta=delta, inequality=inequality, seed=seed, clusters=clusters)
    facts = walk_facts(rows, alpha, starts, options)
    announce(scorer.hints.on(facts.counts))
    return Calibration(rows.origin.loss, Fixed(facts))
