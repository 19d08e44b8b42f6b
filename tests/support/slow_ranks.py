"""The walk from ranks, one threshold at a time."""

import math
from itertools import count

import numpy as np
from p_values import P_VALUES

binomial = P_VALUES["binomial"]


def ranks(n, alpha, delta):
    m = next(m for m in count(1) if binomial(0, m, alpha) <= delta)
    exponents = [0.6] if n < 30 * m else [0.3, 0.75] if n < 200 * m else [0.3, 0.55, 0.8]
    return [math.ceil(m ** (1 - x) * n**x) for x in exponents]


def passed(scores, right, alpha, delta):
    """For each walk that passed something: its start, and the least threshold that it reached."""
    scores, wrong, order = np.asarray(scores, float), 1 - np.asarray(right, int), []
    values = sorted(set(scores), reverse=True)
    for value in values:
        tied = np.flatnonzero(scores == value)
        order += tied[np.random.default_rng(0).permutation(len(tied))].tolist()
    starts, found = ranks(len(scores), alpha, delta), []
    for k in starts:
        start, reached = scores[order[k]] if k < len(scores) else -math.inf, None
        if binomial(wrong[order[:k]].sum(), len(order[:k]), alpha) > delta / len(starts):
            continue
        for lam in [start, *(value for value in values if value < start)]:
            if binomial(wrong[scores >= lam].sum(), int((scores >= lam).sum()), alpha) > delta / len(starts):
                break
            reached = lam
        if reached is not None:
            found.append((start, reached))
    return found
