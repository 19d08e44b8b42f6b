"""The monitor and the online threshold, straight from their definitions."""

import math
from fractions import Fraction

import numpy as np


def evidences(losses, limit, weights=None, wealth=0, seen=0):
    """After each loss in [0, 1]: the mean wealth of all bets started so far, and what is kept for later ones."""
    usual, found = [0.9, 1 / 2, 1 / 4, 1 / 8, 1 / 16, 1 / 32], []
    stakes = np.array([stake * min(1, 10 * limit) ** (j / 5) / limit for j, stake in enumerate(usual)])
    for t, loss in enumerate(losses, seen + 1):
        before, kept = 1 / math.log(t - 1 + math.e), 1 / math.log(t + math.e)
        wealth = (wealth + before - kept) * (1 + stakes * (loss - limit) * (1 if weights is None else weights[t - 1]))
        found.append(wealth.mean() + kept)
    return found


def alarm_at(losses, limit, delta):
    return next((t for t, evidence in enumerate(evidences(losses, limit), 1) if evidence >= 1 / delta), None)


class Online:
    """On the public StepLosses of all the rows, of which it is given the numbers. The credit is a fraction."""

    def __init__(self, steps, first, alpha, window, horizon):
        self.steps, self.alpha, self.size, self.horizon = steps, Fraction(alpha), window, horizon
        self.counted = steps.counted
        self.window, self.credit, self.losses = [row for row in first if self.counted[row]][-window:], 0, []

    @property
    def threshold(self):
        window, (least, most) = self.steps[np.array(self.window)], map(Fraction, self.steps.bounds)
        allowed = (self.alpha + self.credit / self.horizon + (most - least) * Fraction(4e-15)) * (
            len(window) + 1
        ) - most
        lams = [window.domain[0], *window.risk_curve().breakpoints, window.domain[1]][:: -1 if window.cutoff else 1]
        return next((lam for lam in lams if sum(map(Fraction, window(lam))) <= allowed), lams[-1])

    def update(self, rows, used):
        losses = [self.steps[row : row + 1](lam)[0] for row, lam in zip(rows, used, strict=True) if self.counted[row]]
        self.losses += losses
        self.horizon = max(self.horizon, 2 * len(losses))
        cap = (Fraction(self.steps.bounds[1]) - self.alpha) * self.horizon
        self.credit = min(self.credit + sum(self.alpha - Fraction(loss) for loss in losses), cap)
        self.window = [*self.window, *(row for row in rows if self.counted[row])][-self.size :]
