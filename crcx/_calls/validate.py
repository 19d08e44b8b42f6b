"""Seeing the guarantee hold, by splitting labelled rows again and again."""

from dataclasses import replace
from typing import Any

from crcx._core.errors import between, seed_or_fresh, whole_number
from crcx._core.names import check_indexes
from crcx._core.threads import using
from crcx._guarantees.options import named_options
from crcx._resplit import Resplits
from crcx._results.validation import Validation
from crcx.losses._builtin import as_scorer
from crcx.losses._loss import Loss


def validate(
    scores: Any,
    labels: Any,
    *,
    loss: Loss | str,
    alpha: float,
    splits: int = 100,
    fraction: float = 0.5,
    seed: int | None = None,
    workers: int | None = None,
    **options: Any,
) -> Validation:
    """Calibrate on a random `fraction` of the rows and measure on the rest, `splits` times. Print the result.

    `delta`, `inequality` and `clusters` are those of `calibrate`, and clusters are kept whole. A loss that is
    not monotone goes through `learn_then_test`. Each row's steps are computed once.

    >>> import numpy as np
    >>> import crcx
    >>> scores = np.random.default_rng(0).random((400, 3))
    >>> check = crcx.validate(scores, scores > 0.2, loss="false_negative_rate", alpha=0.1, seed=0)
    >>> round(check.risk, 1), check.risks.shape
    (0.1, (100,))
    """
    chosen = named_options(options)
    splits = whole_number(splits, "splits", 1)
    seed = seed_or_fresh(seed)
    if chosen.weights is not None:
        raise ValueError("weights cannot be used with validate: random splits remove the drift that they are for")
    check_indexes(scores=scores, labels=labels, clusters=chosen.clusters)
    with using(workers):
        resplits = Resplits(as_scorer(loss), scores, labels, alpha, replace(chosen, seed=seed))
        return resplits.run(splits, between(fraction, "fraction"))
