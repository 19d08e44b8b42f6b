"""What a monitor needs of the result that it watches."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from crcx._core.arrays import Array, refuse_first
from crcx._core.keys import encode
from crcx_ext.kernels import number_by_appearance


class Promise(NamedTuple):
    key: Any  # its group, class or target
    alpha: float
    limit: float | None  # the default, if there is one


class Observed(NamedTuple):
    """A row for each sample, in order of arrival. Its columns are for consecutive promises."""

    losses: Array  # NaN where the sample does not count for the promise
    weights: Array | None = None  # if the risk is pooled
    first_promises: Array | None = None  # for each row, if they are not all the first


class Subject(NamedTuple):
    result: Any
    name: str
    noun: str  # what a promise's key is, or nothing if there is one promise, which has no key
    promises: list[Promise]
    observe: Callable[[Any, Any, Any], Observed]  # takes scores, labels, and the `argument`
    record: Callable[[], dict[str, Any]]  # the result's saved form
    bounds: tuple[float, float] = (0.0, 1.0)
    argument: str = ""  # what its predict takes beside the scores
    clustered: bool = False
    selective: bool = False  # some risk is a mean over the answers given
    note: str = ""  # for the report


def scaled(observed: Observed, bounds: tuple[float, float]) -> Observed:
    """With losses in [0, 1] that hold their weights."""
    losses, (least, most) = observed.losses, bounds
    if (outside := (losses < least) | (losses > most)).any():
        problem = f"the loss {{}} lies outside its bounds, {bounds}. Mend the loss's measure."
        refuse_first(outside.any(1), losses, None, "losses", problem)
    if bounds != (0, 1):
        losses = (losses - least) / (most - least)
    return observed._replace(losses=losses if observed.weights is None else losses * observed.weights)


def _of_each(values: Array, places: Array, count: int) -> Array:
    """From rows to their places, where the rows of a place all have one value."""
    found = np.empty(count, values.dtype)
    found[places] = values
    return found


def _means(table: Array, places: Array, count: int) -> Array:
    means = np.full((count, table.shape[1]), np.nan)
    for column, values in enumerate(table.T):
        known = ~np.isnan(values)
        sizes = np.bincount(places[known], minlength=count)
        np.divide(np.bincount(places[known], values[known], count), sizes, out=means[:, column], where=sizes > 0)
    return means


def by_cluster(observed: Observed, clusters: Any) -> tuple[Observed, list[Any]]:
    """The clusters' mean losses, and their names, in order of arrival. One that spans groups is a sample of each."""
    names, codes = encode(clusters, "clusters", len(observed.losses))
    places, count = number_by_appearance(codes)
    arrived = [names[code] for code in _of_each(codes, places, count).tolist()]
    routes = observed.first_promises
    if routes is not None:
        places, count = number_by_appearance(routes * len(names) + codes)
    means = Observed(
        losses=_means(observed.losses, places, count),
        weights=None if observed.weights is None else _means(observed.weights, places, count),
        first_promises=None if routes is None else _of_each(routes, places, count),
    )
    return means, arrived
