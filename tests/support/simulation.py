"""Seeded trials, and a verdict on their mean."""

import numpy as np


def trials(count, trial):
    rng = np.random.default_rng(0)
    return np.array([trial(rng) for _ in range(count)], float)


def at_most(values, limit):
    """Unless the mean is above the limit by three standard errors."""
    return np.mean(values) <= limit + 3 * np.std(values) / np.sqrt(len(values))
