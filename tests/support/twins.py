"""The slow, obvious twin of each loss. A twin takes one row and lambda, and gives its set and its loss."""

import math
from fractions import Fraction
from itertools import accumulate

import numpy as np

from crcx import losses


def first_argmax(values):
    return list(values).index(max(values))


def _grow(count, start, leftwards, entry):
    entries, low, high = {start: 0.0}, start, start
    while len(entries) < count:
        value = entry(low, high, list(entries))
        if high == count - 1 or (low > 0 and leftwards(low, high)):
            entries[low := low - 1] = value
        else:
            entries[high := high + 1] = value
    return [entries[k] for k in range(count)]


def ordinal_entries(loss, p):
    count, weights = len(p), getattr(loss, "class_weights", None) or [1] * len(p)
    s = [weight / max(weights) * value for weight, value in zip(weights, p, strict=True)]
    below, above = list(accumulate(p)), list(accumulate(p[::-1]))[::-1]
    if loss.rule == "hull":
        start, entries = first_argmax(s), [1 - min(max(s[: k + 1]), max(s[k:])) for k in range(count)]
    elif loss.rule == "quantile":
        q = list(map(min, below, above))
        start, entries = first_argmax(q), [1 - value for value in q]
    elif isinstance(loss, losses.OrdinalWeighted):
        start = first_argmax(s)
        entries = _grow(
            count, start, lambda lo, hi: s[lo - 1] >= s[hi + 1], lambda lo, hi, joined: sum(s[k] for k in joined)
        )
    else:
        start = first_argmax(p)

        def entry(low, high, _):
            return 1 - sum(p[j] * max(low - j, j - high, 0) for j in range(count)) / (count - 1)

        entries = _grow(count, start, lambda lo, hi: below[lo - 1] >= above[hi + 1], entry)
    return [0.0 if k == start else min(max(value, 0.0), 1.0) for k, value in enumerate(entries)]


def _weight(loss, y):
    return loss.class_weights[y] / max(loss.class_weights) if loss.class_weights else 1


def ordinal(loss, p, y, lam):
    inside = [k for k, entry in enumerate(ordinal_entries(loss, p)) if entry <= lam]
    low, high = min(inside), max(inside)
    if isinstance(loss, losses.OrdinalWeighted):
        return [low, high], 0 if y in inside else _weight(loss, y)
    return [low, high], max(low - y, y - high, 0) / (len(p) - 1)


def cut(scores, lam):
    return [score >= lam and score > -math.inf for score in scores]


def miscoverage(loss, p, y, lam):
    kept = cut(p, lam)
    if loss.rule == "nonempty":
        kept[first_argmax(p)] = max(p) > -math.inf
    if loss.rule == "aps":
        ranked = sorted(range(len(p)), key=lambda k: -p[k])
        before = dict(zip(ranked, accumulate([0.0, *(p[k] for k in ranked)]), strict=False))
        kept = [min(before[k], 1) <= lam for k in range(len(p))]
    return kept, 0 if kept[y] else _weight(loss, y)


def hierarchy(loss, p, y, lam):
    parents = dict(loss.parents)

    def line(node):
        return [node, *line(parents[node])] if node in parents else [node]

    def under(node):
        return [node in line(leaf) for leaf in range(len(p))]

    path = line(first_argmax(p))
    chosen = next((node for node in path if min(sum(np.compress(under(node), p)), 1) > lam), path[-1])
    common = next(node for node in line(chosen) if node in line(y))
    return under(chosen), (len(line(chosen)) - len(line(common))) / max(len(line(node)) - 1 for node in parents)


def recall_set(loss, scores, lam):
    if loss.rule == "adaptive":
        total = sum(round(Fraction(p) * 2**24) for p in scores if p > -math.inf) / 2**24
        return cut([p / (1 + total) for p in scores], lam)
    if loss.rule == "top_k":
        ranked = sorted(range(len(scores)), key=lambda item: -scores[item])
        return [ranked.index(item) + 1 <= lam and score > -math.inf for item, score in enumerate(scores)]
    return cut(scores, lam)


def misses(loss, scores, truth, lam):
    kept = recall_set(loss, scores, lam)
    found = [keep for keep, true in zip(kept, truth, strict=True) if true]
    return kept, found.count(False) / len(found) if found else math.nan if loss.empty == "skip" else 0


def discoveries(_, scores, truth, lam):
    kept = cut(scores, lam)
    return kept, sum(keep and not true for keep, true in zip(kept, truth, strict=True)) / max(sum(kept), 1)


def best_candidate(_, scores, quality, lam):
    kept = cut(scores, lam)
    return kept, 1 - max([value for keep, value in zip(kept, quality, strict=True) if keep], default=0)


def false_claim(loss, scores, truth, lam):
    kept = [score > lam or score == math.inf for score in scores]
    cuts = [score for keep, score in zip(kept, scores, strict=True) if keep]
    return kept, any(discoveries(loss, scores, truth, stricter)[1] > loss.tolerance for stricter in cuts)


def interval(loss, scores, targets, lam):
    ends = []
    for band in scores:
        band = band if isinstance(band, list) else [band]
        margin = lam * (band[-1] if loss.scaled else 1)
        low, high = band[0] - margin, band[1 if loss.quantiles else 0] + margin
        ends.append([-math.inf if loss.side == "upper" else low, math.inf if loss.side == "lower" else high])
    return ends, np.mean([not low <= y <= high for (low, high), y in zip(ends, targets, strict=True)])


def alarms(loss, scores, truth, lam):
    kept = [score > lam or score == math.inf for score in scores]
    raised = [keep for keep, true in zip(kept, truth, strict=True) if not true]
    return kept, raised.count(True) / len(raised) if raised else math.nan if loss.empty == "skip" else 0


def cascade(_, confidences, right, lam):
    sure = [model for model, confidence in enumerate(confidences) if confidence > lam]
    return min(sure, default=len(confidences)), bool(right[-1]) and not all(right[model] for model in sure)


def ordinal_cost(loss, p, y, lam):
    grades = range(len(p))
    costs = loss.costs or [
        [(loss.over if k > j else loss.under) * abs(k - j) ** loss.power for k in grades] for j in grades
    ]
    start = first_argmax([-sum(p[j] * costs[j][k] for j in grades) for k in grades])
    step = max(abs(row[k] - row[k - 1]) for row in costs for k in grades[1:])
    up = {k: sum(p[j] * (costs[j][k - 1] - costs[j][k]) for j in grades[k:][::-1]) for k in grades[start + 1 :]}
    down = {k: sum(p[j] * (costs[j][k + 1] - costs[j][k]) for j in grades[: k + 1]) for k in grades[:start]}
    inside = [start]
    inside += [k for k in up if max(1 - max(up[j] for j in up if j >= k) / step, 0) <= lam]
    inside += [k for k in down if max(1 - max(down[j] for j in down if j <= k) / step, 0) <= lam]
    return [min(inside), max(inside)], min(costs[y][k] for k in inside)


def exceeding(twin):
    def wrapped(loss, scores, labels, lam):
        sets, inner = twin(loss.loss, scores, labels, lam)
        return sets, inner if math.isnan(inner) else inner > loss.above

    return wrapped


def missed_regions(loss, scores, mask, lam):
    scores, left, missed = np.array(scores), set(map(tuple, np.argwhere(mask).tolist())), []
    kept = (scores >= lam) & (scores > -np.inf)
    while left:
        region = [left.pop()]
        for pixel in region:
            touching = {other for other in left if np.abs(np.subtract(pixel, other)).max() == 1}
            region += touching
            left -= touching
        missed.append(sum(kept[pixel] for pixel in region) < max(1, Fraction(str(loss.overlap)) * len(region)))
    return kept.tolist(), np.mean(missed) if missed else math.nan
