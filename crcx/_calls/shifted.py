"""Calibration under covariate shift."""

from typing import Any

from crcx._core.names import check_indexes
from crcx._core.threads import using
from crcx._facts import facts_of
from crcx._guarantees.options import Options, named_options
from crcx._guarantees.shift import Shift
from crcx._results.shifted import Shifted
from crcx._road import check
from crcx._rules import ByRatio
from crcx._sources.choice import source_for
from crcx.losses._builtin import as_scorer
from crcx.losses._loss import Loss


def calibrate_shifted(
    scores: Any, labels: Any, ratios: Any, *, loss: Loss | str, alpha: float, workers: int | None = None, **options: Any
) -> Shifted:
    """Keep the expected loss at most `alpha` when new inputs come from another distribution.

    `ratios` are the rows' likelihood ratios, the new density of their inputs over the old, on any one
    scale. A new sample of ratio w gets inf {lambda : (sum(w_i L_i) + w B) / (sum(w_i) + w) <= alpha}
    (Angelopoulos et al. 2022, arXiv:2208.02814), or the largest set where there is none. The result has
    `predict(scores, ratios)`, `lambda_hat(ratios)`, `evaluate` and `save`. No theorem covers the
    further options of `calibrate`, so they are refused.

    >>> import crcx
    >>> scores, labels = [[0.9], [0.8], [0.3], [0.2]], [[1]] * 4
    >>> cal = crcx.calibrate_shifted(scores, labels, [4, 4, 1, 1], loss="false_negative_rate", alpha=0.3)
    >>> cal.lambda_hat([1, 4])
    array([0.8, 0.2])
    """
    if options.pop("curve", True) is not True:
        raise ValueError("calibrate_shifted cannot take curve=False: each new sample looks up the weighted curve")
    for name, value in vars(named_options(options)).items():
        if value is not None:
            raise ValueError(f"{name} cannot be combined with covariate shift: no theorem covers the pair")
    check_indexes(scores=scores, labels=labels, ratios=ratios)
    with using(workers):
        rows = source_for(as_scorer(loss), scores, labels, "calibrate_shifted").rows()
        problem, finding, table = Shift(Options().guarantee(rows.frame, alpha).alpha).tabulate(rows, ratios)
    facts = facts_of(problem, finding)._replace(curve=None)
    check(facts, rows.origin.hints)
    return Shifted(rows.origin.loss, ByRatio(facts, table))
