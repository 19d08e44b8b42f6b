"""p-values for "the risk is above alpha", from n losses in [0, 1] that sum to `total`. They take arrays."""

from collections.abc import Callable, Collection
from functools import lru_cache
from typing import Any

import numpy as np

from crcx._core.errors import one_of
from crcx._core.frame import Frame
from crcx._support import optional_module

PValue = Callable[[Any, Any, float], Any]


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
    return _tail(count, n, alpha) if count.ndim else _one_tail(count, n, alpha)


def divergence(risk: Any, alpha: float) -> Any:
    """The Bernoulli KL divergence of a risk below alpha, and 0 for another."""
    risk = np.minimum(risk, alpha)
    return risk * np.log(np.maximum(risk, 1e-300) / alpha) + (1 - risk) * (np.log1p(-risk) - np.log1p(-alpha))


def hoeffding_bentkus(total: Any, n: Any, alpha: float) -> Any:
    chernoff = np.exp(-n * divergence(total / np.maximum(n, 1), alpha))
    return np.minimum(chernoff, np.e * binomial(total, n, alpha))


P_VALUES: dict[str, PValue] = {"hoeffding": hoeffding, "hoeffding_bentkus": hoeffding_bentkus, "binomial": binomial}


def choose_inequality(inequality: Any, frame: Frame, choices: Collection[str]) -> str:
    if inequality is None:
        inequality = "binomial" if frame.binary else "hoeffding_bentkus"
    inequality = one_of(inequality, "inequality", choices)
    if inequality in ("binomial", "hoeffding_bentkus"):
        _special()  # a missing SciPy is reported before the data is read
    return inequality
