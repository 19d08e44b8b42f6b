"""Seeded inputs, and the exact NumPy code that a user would write for them."""

import numpy as np

from crcx._input.arrays import Array

Pair = tuple[Array, Array]


def noisy_scores(truth: Array, rng: np.random.Generator) -> Array:
    """float32 sigmoids of logits with deviation 1.5, and mean 2 on positives and -3 elsewhere."""
    against = rng.standard_normal(truth.shape, np.float32)
    against *= -1.5
    against += 3
    against -= np.float32(5) * truth
    odds = np.exp(against, out=against)
    odds += 1
    return np.reciprocal(odds, out=odds)


def segmentation(n: int = 1000, seed: int = 0) -> Pair:
    """Images of 352 x 352, each with one disc."""
    rng = np.random.default_rng(seed)
    centres = rng.integers(100, 252, (2, n))
    radii = rng.integers(20, 100, n)
    truth = np.empty((n, 352, 352), bool)
    axis = np.arange(352)
    for image, down, across, radius in zip(truth, *centres, radii, strict=True):
        image[:] = np.add.outer((axis - down) ** 2, (axis - across) ** 2) < radius**2
    return noisy_scores(truth, rng), truth


def multilabel(n: int = 1_000_000, seed: int = 0, columns: int = 80) -> Pair:
    """3.5% positives, and at least one a row."""
    rng = np.random.default_rng(seed)
    truth = rng.random((n, columns), np.float32) < 0.035
    truth[np.arange(n), rng.integers(0, columns, n)] = True
    return noisy_scores(truth, rng), truth


def ordinal(n: int = 1_000_000, classes: int = 10, seed: int = 0) -> Pair:
    """Bell-shaped probabilities, and labels drawn from them."""
    rng = np.random.default_rng(seed)
    centres = rng.uniform(0, classes - 1, (n, 1))
    widths = rng.uniform(0.05 * classes, 0.15 * classes, (n, 1))
    bells = np.exp(-0.5 * ((np.arange(classes) - centres) / widths) ** 2)
    bells /= bells.sum(1, keepdims=True)
    drawn = np.count_nonzero(bells.cumsum(1) < rng.random((n, 1)), 1)
    return bells, drawn.clip(max=classes - 1)


def step_functions(n: int = 100_000, skewed: bool = False, seed: int = 0) -> Pair:
    """100 breakpoints a row, uniform or exp(20 * normal), and 101 falling values."""
    rng = np.random.default_rng(seed)
    points = np.exp(20 * rng.standard_normal((n, 100))) if skewed else rng.random((n, 100))
    return np.sort(points), np.flip(np.sort(rng.random((n, 101))), 1).copy()


def first_over(points: Array, drops: Array, allowed: float) -> float:
    """The point, in ascending order, at which the drops add up to more than is allowed."""
    order = np.argsort(points)
    return float(points[order[np.searchsorted(np.cumsum(drops[order]), allowed, "right")]])


def numpy_curve(points: Array, drops: Array) -> Pair:
    order = np.argsort(points, axis=None)
    return points.ravel()[order], np.cumsum(drops.ravel()[order])


def numpy_misses(scores: Array, truth: Array, alpha: float) -> float:
    positives = truth.reshape(len(truth), -1).sum(1)
    return first_over(scores[truth], np.repeat(1 / positives, positives), alpha * (len(truth) + 1) - 1)


def packed_misses(scores: Array, truth: Array, alpha: float) -> float:
    """An expert's trick for float32 scores that are not negative: one sort of words that hold score and row."""
    positives = truth.reshape(len(truth), -1).sum(1)
    packed = scores[truth].view(np.uint32).astype(np.uint64)
    packed <<= 32
    packed |= np.repeat(np.arange(len(truth), dtype=np.uint64), positives)
    packed.sort()
    rows = packed.view(np.uint32)[::2]
    ranked = packed.view(np.float32)[1::2]
    return float(ranked[np.searchsorted(np.cumsum((1 / positives)[rows]), alpha * (len(truth) + 1) - 1, "right")])


def numpy_hull(p: Array, y: Array, weights: Array, alpha: float) -> float:
    weighted = p * weights
    rows = np.arange(len(y))
    from_left = np.maximum.accumulate(weighted, 1)[rows, y]
    from_right = np.maximum.accumulate(weighted[:, ::-1], 1)[rows, -1 - y]
    entries = 1 - np.minimum(from_left, from_right)
    entries[weighted.argmax(1) == y] = 0
    return -first_over(-entries, weights[y], alpha * (len(y) + 1) - 1)


def softmax(logits: Array) -> Array:
    p = np.exp(logits - logits.max(1, keepdims=True))
    return p / p.sum(1, keepdims=True)


def classes(n: int, count: int) -> Pair:
    """float32 logits of a classifier that is right in most rows."""
    rng = np.random.default_rng(0)
    logits, y = 2 * rng.standard_normal((n, count), np.float32), rng.integers(count, size=n)
    logits[np.arange(n), y] += 8
    return logits, y


def grades(n: int, count: int = 7) -> Pair:
    p, y = ordinal(n, count)
    return p.astype(np.float32), y


def cases(n: int) -> Pair:
    rng = np.random.default_rng(0)
    truth = rng.random(n) < 0.3
    return rng.normal(2 * truth), truth


def outputs(*shape: int) -> Pair:
    rng = np.random.default_rng(0)
    points = rng.standard_normal(shape)
    return points, points + rng.standard_normal(shape)


def scenes(n: int) -> Pair:
    """Each detection is a noisy copy of one of its image's objects, and is less confident the noisier it is."""
    rng = np.random.default_rng(0)
    starts = rng.uniform(0, 500, (n, 5, 2))
    objects = np.dstack([starts, starts + rng.uniform(60, 150, (n, 5, 2)), rng.integers(1, 4, (n, 5))])
    copies, noise = objects[:, np.arange(20) % 5], rng.random((n, 20, 1))
    moves = np.tile(rng.normal(0, 30, (n, 20, 2)) * noise, 2)
    return np.dstack([copies[..., :4] + moves, 1 - noise, copies[..., 4]]), objects
