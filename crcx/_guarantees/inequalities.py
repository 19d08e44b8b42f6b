"""p-values for "the risk is above alpha", and how high the risk of one threshold can be."""

import math
from collections.abc import Callable, Collection
from functools import lru_cache
from typing import Any

import numpy as np

from crcx._input.checks import one_of
from crcx._solver.budget import Summary
from crcx._solver.traits import LossSpec
from crcx._support import optional_module

PValue = Callable[[Any, Any, float], Any]
USUAL_DELTA = 0.05
ROUNDING = 1e-13  # a budget holds the solver's tolerance, which must not count as one more loss
HALVINGS = 50
MANY_COUNTS = 256  # then it pays to find the tail once for each that is distinct


def _special() -> Any:
    return optional_module("scipy.special", "stats")


def hoeffding(total: Any, n: Any, alpha: float) -> Any:
    return np.exp(-2 * np.maximum(alpha * n - total, 0) ** 2 / np.maximum(n, 1))


def _tail(count: Any, n: Any, alpha: float) -> Any:
    return np.where(count < n, _special().betaincc(count + 1, np.maximum(n - count, 1), alpha), 1.0)


_one_tail = lru_cache(maxsize=256)(_tail)  # a search comes back to the same counts, which are slow for large n


def binomial(total: Any, n: Any, alpha: float) -> Any:
    """P(Bin(n, alpha) <= total), rounded up to a count: ten losses of 0.1 count as 1."""
    count = np.maximum(np.ceil(total - 1e-15 * n), 0)
    if count.size > MANY_COUNTS and not np.ndim(n):
        distinct, places = np.unique(count, return_inverse=True)
        return _tail(distinct, n, alpha)[places].reshape(count.shape)
    return _tail(count, n, alpha) if count.ndim else _one_tail(count, n, alpha)


def divergence(risk: Any, alpha: float) -> Any:
    """The Bernoulli KL divergence of a risk below alpha, and 0 for another."""
    risk = np.minimum(risk, alpha)
    return risk * np.log(np.maximum(risk, 1e-300) / alpha) + (1 - risk) * (np.log1p(-risk) - np.log1p(-alpha))


def chernoff(total: Any, n: Any, alpha: float) -> Any:
    return np.exp(-n * divergence(total / np.maximum(n, 1), alpha))


def hoeffding_bentkus(total: Any, n: Any, alpha: float) -> Any:
    return np.minimum(chernoff(total, n, alpha), np.e * binomial(total, n, alpha))


P_VALUES: dict[str, PValue] = {"hoeffding": hoeffding, "hoeffding_bentkus": hoeffding_bentkus, "binomial": binomial}


def choose_inequality(inequality: Any, spec: LossSpec, choices: Collection[str]) -> str:
    if inequality is None:
        inequality = "binomial" if spec.binary else "hoeffding_bentkus"
    inequality = one_of(inequality, "inequality", choices)
    if inequality in ("binomial", "hoeffding_bentkus"):
        _special()  # a missing SciPy is reported before the data is read
    return inequality


def _binomial_tail(count: int, n: int) -> Callable[[float], float]:
    """P(Bin(n, u) <= count) as a function of u. Terms far below the count are left out, which is right
    until the tail is all but 1.
    """
    reach = 80 + 20 * math.isqrt(count)  # twenty deviations
    counts = np.arange(count, max(count - reach, -1), -1, dtype=float)
    first = math.lgamma(n + 1) - math.lgamma(count + 1) - math.lgamma(n - count + 1)
    log_ways = first + np.append(0, np.cumsum(np.log(counts[:-1] / (n - counts[:-1] + 1))))

    def tail(u: float) -> float:
        if u * n < count - reach / 2:
            return 1.0
        return float(np.exp(log_ways + counts * math.log(u / (1 - u)) + n * math.log1p(-u)).sum())

    return tail


@lru_cache(maxsize=4096)
def highest_mean(total: float, n: int, delta: float, binary: bool) -> float:
    """The least u for which n losses in [0, 1] with this sum have p <= delta, by the default inequality."""
    slack = ROUNDING * (n + 1)
    count = min(max(math.floor(total + slack) if binary else math.ceil(total - slack), 0), n)
    tail = _binomial_tail(count, n)
    failing = 0.0
    passing = 1.0
    for _ in range(HALVINGS):
        u = (failing + passing) / 2
        p = tail(u) if binary else min(math.exp(-n * divergence(max(total, 0) / n, u)), math.e * tail(u))
        failing, passing = (failing, u) if p <= delta else (u, passing)
    return passing


def ceiling(spec: LossSpec, summary: Summary, alpha: float, budget: float, delta: float) -> float:
    """From the greatest sum that a test accepts. The sum that was seen would not do: it chose the threshold."""
    if not spec.pooled:
        return spec.unscale(highest_mean(budget, summary.n, delta, spec.binary))
    # That bounds the mean of alpha + w (L - alpha). The other half of delta bounds the mean of w from below.
    unweighted = summary.n - summary.mass
    excess = highest_mean(budget + alpha * unweighted, summary.n, delta / 2, False) - alpha
    least_weight = 1 - highest_mean(unweighted, summary.n, delta / 2, False)
    if excess >= (1 - alpha) * least_weight:
        return 1.0
    return alpha + (excess / least_weight if excess > 0 else excess)
