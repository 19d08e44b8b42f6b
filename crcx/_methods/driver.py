"""From arguments to problems, each with a source and a level, and from their fits to a result."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from crcx._guarantees.fit import Fit, Options, fits_of, problem_of
from crcx._input.arrays import Array, Data, row_count
from crcx._input.checks import listing, warn
from crcx._input.keys import as_group, distinct_keys, encode, named_keys, numbered, one_for_each
from crcx._input.threads import using
from crcx._results.evaluation import means_of_each
from crcx._results.one_threshold import Calibration
from crcx._results.per_group import PerClass, PerGroup
from crcx._results.results import accepted
from crcx._solver.arguments import Arguments
from crcx._solver.device import source_of
from crcx._solver.engine import ClassRows, Engine, PerClassPredictor, doubt_direction
from crcx._solver.solver import Source

Levels: TypeAlias = float | Sequence[float] | Array | Mapping[Any, float]  # one alpha, or one for each
Bands: TypeAlias = Sequence[Sequence[Any]] | None


class Split(NamedTuple):
    """How rows become problems. Without a predictor there is one, whose class is None."""

    engine: Engine
    predictor: PerClassPredictor | None = None
    one_label_a_row: bool = False

    @classmethod
    def per_class(cls, engine: Engine, one_label_a_row: bool, classes: Sequence[Any]) -> "Split":
        """`classes` are those that are known beforehand, or the bands."""
        engine = engine.for_classes()
        predictor = engine.per_class(one_label_a_row).among(classes)
        if any(isinstance(key, tuple) for key in classes) and not predictor.bands:
            raise ValueError(f"bands are for a loss with one true class a row, which {engine.loss!r} has not here")
        return cls(engine, predictor, one_label_a_row)

    def parts(self, scores: Data, labels: Data) -> tuple[Sequence[Any], Iterable[ClassRows]]:
        """All the classes, and then their rows."""
        if self.predictor:
            return self.predictor.split(scores, labels)
        return [None], [ClassRows([None], self.engine.read(scores, labels))]

    def levels(self, alpha: Levels, classes: Sequence[Any]) -> dict[Any, Any]:
        return one_for_each(alpha, "alpha", classes) if self.predictor else {None: alpha}

    def result(self, classes: Sequence[Any], fits: Sequence[Fit]) -> Calibration | PerClass:
        members = {key: Calibration(self.engine, fit) for key, fit in zip(classes, fits, strict=True)}
        return PerClass(members, self.one_label_a_row) if self.predictor else members[None]


def doubted(engine: Engine, parts: Iterable[ClassRows]) -> Iterator[ClassRows]:
    """With one warning, if the scores seem to run the wrong way."""
    doubt = ""
    for part in parts:
        if not doubt and (doubt := doubt_direction(engine, part.rows)):
            warn(doubt)
        yield part


def source_for(given: Arguments) -> Source:
    if given.is_lazy:
        from crcx._solver.dask import DaskSource

        return DaskSource(given.engine, given.scores, given.labels, given.form)
    rows = given.engine.read(given.scores, given.labels)
    if doubt := doubt_direction(given.engine, rows):
        warn(doubt)
    return source_of(rows.named(given.form))


def levels_of_groups(alpha: Levels, groups: list[Any]) -> dict[Any, Any]:
    """A mapping may name further groups, which then have no rows."""
    if not hasattr(alpha, "items") and np.ndim(alpha):
        raise TypeError("alpha must be one level, or a mapping from each group to its level")
    seen, named = set(groups), set(named_keys(alpha))
    if named and (lacking := [group for group in groups if group not in named]):
        raise ValueError(f"alpha must have a level for each group, but has none for {listing(lacking)}")
    return one_for_each(
        alpha, "alpha", groups + [as_group(key, "alpha") for key in named_keys(alpha) if key not in seen]
    )


def known_classes(alpha: Levels, bands: Bands) -> list[Any]:
    if bands is None:
        return named_keys(alpha)
    listed = list(bands) if isinstance(bands, Iterable) else []
    if not listed or not all(np.ndim(band) == 1 and len(band) for band in listed):
        raise TypeError(f"bands must be lists of classes, such as [[0], [1, 2]], not {bands!r}")
    return [distinct_keys(band, "a band") for band in listed]


def calibrated(given: Arguments, alpha: Levels, options: Options, workers: int | None, **how: Any) -> Any:
    if given.by is not None or how:
        return accepted(unchecked(given, alpha, options, workers, **how))
    with using(workers):  # one problem, for which the keys below would be a fifth of a small call
        options = options.on(given)
        [fit] = fits_of(problem_of(source_for(given), options), [alpha], options)
    return accepted(Calibration(given.engine, fit))


def unchecked(
    given: Arguments, alpha: Levels, options: Options, workers: int | None, per_class: bool = False, bands: Bands = None
) -> Any:
    """A result, whatever its warnings and errors."""
    options, split = options.on(given).seeded(), Split(given.engine)
    parts: Iterable[tuple[Sequence[Any], Source, Array | None]]
    with using(workers):
        if per_class:
            split = Split.per_class(given.engine, given.has_one_label_a_row, known_classes(alpha, bands))
            classes, rows = split.parts(given.scores, given.labels)
            parts = (
                (own.classes, source_of(own.rows.named(given.form)), own.codes) for own in doubted(given.engine, rows)
            )
            size = row_count(given.scores)
        else:
            classes, parts = [None], [([None], source := source_for(given), None)]
            size = source.size
        groups, group_of = ([None], None) if given.by is None else encode(given.by, "by", size)
        levels = {key: dict.fromkeys(groups, own) for key, own in split.levels(alpha, classes).items()}
        if group_of is not None and not per_class:
            levels[None] = levels_of_groups(alpha, groups)
            groups = list(levels[None])
        fits: list[Fit] = []  # of each class, for each group
        for own, source, codes in parts:
            codes = group_of if codes is None else codes if group_of is None else codes * len(groups) + group_of
            fits += fits_of(
                problem_of(source, options, codes), [level for key in own for level in levels[key].values()], options
            )
        if split.predictor and split.predictor.widening:
            fits = remeasured(fits, split.predictor, [(given.scores, given.labels)], options, group_of, len(groups))
    results = {group: split.result(classes, fits[place :: len(groups)]) for place, group in enumerate(groups)}
    return results[None] if group_of is None else PerGroup(results, given.by_columns)


def remeasured(
    fits: list[Fit],
    predictor: PerClassPredictor,
    batches: Iterable[tuple[Data, Data]],
    options: Options,
    group_of: Array | None = None,
    groups: int = 1,
) -> list[Fit]:
    """With each class's risk on the widened sets, which is less than on those that it was calibrated with."""
    table = np.reshape([fit.lambda_hat for fit in fits], (-1, groups))
    lams = list(table[:, 0] if group_of is None else table[:, group_of])
    measured: list[Any] = [(own.losses, own.classes) for own in (predictor.measure(*batch, lams) for batch in batches)]
    losses, classes = measured[0] if len(measured) == 1 else map(np.concatenate, zip(*measured, strict=True))
    weights = options.drift_weights(len(losses))
    losses = losses if weights is None else losses * weights
    clusters = None if options.clusters is None else numbered(options.clusters, "clusters", len(losses))[1]
    codes = np.maximum(classes, 0) if predictor.engine.coding else classes
    codes = codes if group_of is None else codes * groups + group_of
    means = means_of_each(losses, codes, [fit.summary.n for fit in fits], clusters)
    risks = [mean * (fit.summary.n / (fit.summary.mass or np.nan)) for fit, mean in zip(fits, means, strict=True)]
    return [fit._replace(empirical_risk=risk, remeasured=True) for fit, risk in zip(fits, risks, strict=True)]
