"""The inequalities without SciPy, for an exact sum of losses."""

import math


def binomial(total, n, alpha):
    return sum(math.comb(n, k) * alpha**k * (1 - alpha) ** (n - k) for k in range(math.ceil(total) + 1)) if n else 1


def hoeffding(total, n, alpha):
    return math.exp(-2 * n * max(alpha - total / n, 0) ** 2) if n else 1


def hoeffding_bentkus(total, n, alpha):
    risk = min(float(total / max(n, 1)), alpha)
    divergence = (risk and risk * math.log(risk / alpha)) + (1 - risk) * math.log((1 - risk) / (1 - alpha))
    return min(math.exp(-n * divergence), math.e * binomial(total, n, alpha))


P_VALUES = {p.__name__: p for p in (binomial, hoeffding, hoeffding_bentkus)}
