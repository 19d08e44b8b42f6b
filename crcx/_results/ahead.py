"""Looking past empty labels, so that one that never comes does not blind a monitor.

Each counts as a loss of 0, and each time starts only the bet of its first sample. So the evidence here is at most what
the true one will be after that time, whatever the labels turn out to be and in whatever order the time's rows count.
"""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from crcx._input.arrays import Array, Data
from crcx._input.keys import members
from crcx._results.monitor import Bets, Monitor, Observed, by_cluster, by_place, observed_by, workings

MOST_EVIDENCE = 1e300
ANSWERS = {"": 1, "precision": 1, "npv": 0}  # that a selective risk is among, by its share; the others go by the label


class Timed(NamedTuple):
    """Samples, with the time of each."""

    observed: Observed
    times: Array

    def by_promise(self, count: int) -> Iterator[tuple[Array, Array, Array]]:
        """The times, losses and weights of those that count for each."""
        losses, weights, firsts, _ = self.observed
        rows_from = members(np.zeros(len(losses), np.int64) if firsts is None else firsts, count)
        for promise in range(count):
            column = promise % losses.shape[1]
            rows = rows_from[promise - column]
            rows = rows[~np.isnan(losses[rows, column])]
            yield (
                self.times[rows],
                losses[rows, column],
                np.ones(len(rows)) if weights is None else weights[rows, column],
            )


def _timed(observed: Observed, times: Array, clusters: Data | None) -> Timed:
    if clusters is None:
        return Timed(observed, times)
    means, _, places = by_cluster(observed, clusters)
    return Timed(means, by_place(times, places, len(means.losses)))


def labelled_samples(
    monitor: Monitor, times: Array, scores: Data, labels: Data, given: Data | None, clusters: Data | None
) -> Timed:
    return _timed(observed_by(monitor, scores, labels, given, None, clusters), times, clusters)


def empty_samples(
    monitor: Monitor, result: Any, times: Array, scores: Callable[[], Data], by: Array | None, clusters: Data | None
) -> Timed:
    """With a loss of 0 for each promise that they might count for. Only a selective one reads their scores."""
    subject, _ = workings(monitor)
    places, width = np.zeros(len(times), np.int64), len(subject.promises)
    if by is not None:
        groups = {group: place for place, group in enumerate(result)}
        places, width = np.array([groups.get(group, -1) for group in by], np.int64), width // len(groups)
    losses = np.zeros((len(times), width))
    losses[places < 0] = math.nan
    if subject.selective:
        answers = np.ravel(result.predict(scores()) if by is None else result.predict(scores(), by))
        for column, promise in enumerate(subject.promises[:width]):
            if promise.share in ANSWERS:
                losses[answers != ANSWERS[promise.share], column] = math.nan
    return _timed(Observed(losses, None, places.clip(0) * width), times, clusters)


def _unstaked(counts: Array) -> Array:
    return 1 / np.log(counts + math.e)


def courses(bets: Bets, labelled: Timed, empty: Timed) -> Iterator[tuple[Array, Array, Array]]:
    """For each promise: the times at which it has samples, and its count and evidence after each."""
    count = len(bets.limits)
    for promise, parts in enumerate(zip(labelled.by_promise(count), empty.by_promise(count), strict=True)):
        each, losses, weights = map(np.concatenate, zip(*parts, strict=True))
        times, places, sizes = np.unique(each, return_inverse=True, return_counts=True)
        standing, excess = bets.standing(promise), losses / bets.limits[promise] - weights
        counts = standing.n + np.cumsum(sizes)
        fresh = np.where(np.isin(times, parts[0][0]), _unstaked(counts - sizes) - _unstaked(counts - sizes + 1), 0)
        evidence = _unstaked(counts)
        for stake, wealth in zip(bets.stakes[promise], standing.wealth, strict=True):
            # In logarithms, each bet grows by the gains since it began.
            gains = np.cumsum(np.append(0, np.bincount(places, np.log1p(stake * excess))))
            with np.errstate(divide="ignore"):
                begun = np.logaddexp.accumulate(np.append(np.log(wealth), np.log(fresh) - gains[:-1]))
            evidence += np.exp(np.minimum(begun + gains, math.log(MOST_EVIDENCE)))[1:] / len(standing.wealth)
        yield times, counts, evidence


def look_ahead(monitor: Monitor, labelled: Timed, empty: Timed) -> tuple[float, Any]:
    """Raises the alarms that these samples are sure to, and counts none of them.

    Returns the greatest evidence, as `Monitor.evidence` scales it; and the time of the first alarm, if it is new.
    """
    (_, bets), was_raised, greatest, raised = workings(monitor), monitor.alarm, 0.0, []
    counting = np.concatenate([own.times[~np.isnan(own.observed.losses).all(1)] for own in (labelled, empty)])
    for promise, (times, counts, evidence) in enumerate(courses(bets, labelled, empty)):
        greatest = evidence.max(initial=greatest)
        if not bets.alarms[promise] and (evidence >= bets.goal).any():
            place = np.argmax(evidence >= bets.goal)
            bets.counts[promise, 1:] = counts[place], monitor.n + np.count_nonzero(counting <= times[place])
            bets.ahead[promise] = True
            raised.append(times[place])
    return float(greatest) / len(bets.limits), None if was_raised else min(raised, default=None)
