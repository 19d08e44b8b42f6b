"""A guarantee within each group, or within each class."""

from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np

from crcx._calls.calibrate import calibrate_quietly, named_options, require_samples, result
from crcx._core.arrays import Array
from crcx._core.errors import flag, listing, seed_or_fresh, warn
from crcx._core.keys import as_key, encode
from crcx._core.loss import Loss
from crcx._core.rows import Rows
from crcx._core.threads import check_workers
from crcx._guarantees.clusters import as_clusters
from crcx._guarantees.options import Options
from crcx._results.calibration import Calibration, Data
from crcx._results.keyed import Keyed, PerClass, PerGroup
from crcx._sources.groups import split
from crcx.losses import FalseNegativeRate, _channels
from crcx.losses._builtin import as_loss, bind_in_memory, refuse_dask
from crcx.losses._classes import ClassLoss

K = TypeVar("K", bound=Keyed)


def calibrate_per_group(
    scores: Any,
    labels: Any,
    by: Any,
    *,
    loss: Loss | str,
    alpha: Any,
    curve: bool = True,
    workers: int | None = None,
    **options: Any,
) -> PerGroup:
    """Calibrate within each group, so that the guarantee holds for each.

    `by` names each row's group. `alpha` is one level, or a mapping from group to level. The other
    options are those of `calibrate`. A group with too few samples gets the largest sets and a warning.
    Returns a mapping from group to `Calibration`, with `predict(scores, by)`, `evaluate` and `save`.

    >>> import crcx
    >>> scores, labels = [[0.9], [0.8], [0.3], [0.2]], [[1]] * 4
    >>> cal = crcx.calibrate_per_group(scores, labels, list("aabb"), loss="false_negative_rate", alpha=0.4)
    >>> cal.predict([[0.5], [0.5]], ["a", "b"]).tolist()
    [[False], [True]]
    """
    rows = bind_in_memory(loss, scores, labels, "calibrate_per_group")
    groups, codes = encode(by, "by", rows.size)
    if hasattr(alpha, "items"):
        seen = set(groups)
        groups += [as_key(group, "alpha") for group, _ in alpha.items() if group not in seen]
    elif np.ndim(alpha):
        raise TypeError("alpha must be one level, or a mapping from each group to its level")
    return _announced(PerGroup, _within(rows, groups, codes, alpha, curve, workers, _shared(options)), rows.size)


def calibrate_per_class(
    scores: Any,
    labels: Any,
    *,
    loss: Loss | str,
    alpha: Any,
    curve: bool = True,
    workers: int | None = None,
    **options: Any,
) -> PerClass:
    """Give each class on axis 1 its own threshold, so that a rare class is not missed while the mean holds.

    For `FalseNegativeRate`, `Miscoverage` and the ordinal losses. With the first, labels may also be a map
    of class numbers, (n, H, W) for scores (n, C, H, W). `alpha` is one level, a list with one for each class,
    or a mapping. The other options are those of `calibrate`. A class with too few samples is always in the
    set, with a warning. Returns a mapping from class to `Calibration`, with `predict`, `evaluate` and `save`.

    >>> import crcx
    >>> scores = [[0.9, 0.1], [0.8, 0.2], [0.7, 0.3], [0.6, 0.4]]
    >>> cal = crcx.calibrate_per_class(scores, [0, 0, 1, 1], loss="miscoverage", alpha=0.4)
    >>> [float(cal[k].lambda_hat) for k in cal]
    [0.8, 0.3]
    """
    loss, shared = as_loss(loss), _shared(options)
    refuse_dask(scores, "calibrate_per_class")
    by_truth = isinstance(loss, ClassLoss) and loss._per_class
    if not (by_truth or isinstance(loss, FalseNegativeRate)) or loss._overrides("steps", "predict"):  # type: ignore[attr-defined]
        raise ValueError(
            f"calibrate_per_class takes FalseNegativeRate, Miscoverage and the ordinal losses, not "
            f"{type(loss).__name__}. For groups that are known when predicting, use calibrate_per_group."
        )
    if by_truth:
        rows = loss._bind(scores, labels)
        assert isinstance(rows.loss, ClassLoss)
        layout = rows.loss._layout(rows.parts[0].shape[1])
        codes = layout.columns[layout.positions(rows.parts[1])]
        return _announced(PerClass, _within(rows, layout.classes, codes, alpha, curve, workers, shared), rows.size)
    count, channels = _channels.split(loss, scores, labels, workers=check_workers(workers))
    curve, workers, levels = flag(curve, "curve"), check_workers(workers), _levels(alpha, range(count))
    members = {
        index: calibrate_quietly(loss._bind(*pair), levels[index], curve, workers, shared)
        for index, pair in enumerate(channels)
    }
    return _announced(PerClass, members, members[0]._data.rows)


def _shared(options: dict[str, Any]) -> Options:
    """One seed for all, so that it repeats the whole result."""
    shared = named_options(options)
    return shared._replace(seed=seed_or_fresh(shared.seed)) if shared.inequality == "betting" else shared


def _levels(alpha: Any, keys: Sequence[Any]) -> list[Any]:
    if not hasattr(alpha, "items"):
        if np.ndim(alpha) and len(alpha) != len(keys):
            raise ValueError(f"alpha must be one level or one for each of the {len(keys)} classes, not {len(alpha)}")
        return list(alpha) if np.ndim(alpha) else [alpha] * len(keys)
    levels = dict(alpha.items())
    if odd := set(levels) ^ set(keys):
        raise ValueError(f"alpha must have a level for each of {listing(keys)} and no other: see {listing(odd)}")
    return [levels[key] for key in keys]


def _within(
    rows: Rows, keys: Sequence[Any], codes: Array, alpha: Any, curve: bool, workers: int | None, options: Options
) -> dict[Any, Calibration]:
    require_samples(rows.size, rows.size)
    curve, workers, clustered = flag(curve, "curve"), check_workers(workers), options.clusters is not None
    frame = rows.frame._replace(binary=False) if clustered else rows.frame
    levels = [frame.check_alpha(level) for level in _levels(alpha, keys)]
    guarantees = {level: options.guarantee(frame, level) for level in set(levels)}
    weights, sizes = options.drift_weights(rows.size), None
    if clustered:  # a cluster that spans groups is a sample of each
        names, clusters = encode(options.clusters, "clusters", rows.size)
        pairs, clusters = np.unique(codes * len(names) + clusters, return_inverse=True)
        sizes = np.bincount(codes, minlength=len(keys)).tolist()
        rows, codes = as_clusters(rows, clusters, len(pairs), workers), pairs // len(names)
    sources = split(rows, codes, [guarantees[level].window(frame) for level in levels], weights, workers)
    return {
        key: result(source, guarantees[level], curve, Data(sizes[code], rows.shape, True) if sizes else None)
        for code, (key, source, level) in enumerate(zip(keys, sources, levels, strict=True))
    }


def _announced(kind: type[K], members: dict[Any, Calibration], rows: int) -> K:
    require_samples(rows, rows)
    keyed = kind(members)
    if concerns := keyed._concerns():
        warn("\n".join(concerns[:20]) + f"\nThe report lists {len(concerns) - 20:,} more." * (len(concerns) > 20))
    return keyed
