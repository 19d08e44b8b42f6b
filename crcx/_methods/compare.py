"""A study in one call: each of some losses, validated at each of some levels on the same splits."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from numbers import Real
from typing import Any

import numpy as np

from crcx._guarantees.fit import Options, Starts
from crcx._input.arrays import Array, Data
from crcx._input.checks import InfeasibleError, warn_of_all
from crcx._input.threads import using
from crcx._methods.driver import Bands
from crcx._methods.validate import Study, plan_of
from crcx._results.report import MOST_ROWS, Findings, Report, Table
from crcx._results.validation import LIMIT, Plan, mean_of_known, notes_of
from crcx.losses._base import as_engine
from crcx.losses._own import Loss

CHOOSING = (
    "To choose a loss or a level on these rows, and then calibrate on them, is not covered by the promise. Split them "
    "at random first, with each cluster whole: compare on one part, and calibrate your choice on the other."
)
UNITS = "Each risk is in the units of its own loss."
MISSED = " missed_<class> is the plain share of that class's held-out rows whose set lacks it."


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Findings):
    """The held-out risk and set size of each loss at each level, from `compare`. `to_frame()` has a row for each pair.

    Its columns are `loss`, `alpha`, `risk`, `standard_error`, `mean_size`, and with one true class a row
    `missed_<class>`. A pair that is out of reach has NaN. `seed` repeats the splits.
    """

    __module__ = "crcx"

    seed: int
    _splits: int
    _columns: dict[str, list[Any]]
    _notes: list[str]

    def _table(self) -> Table:
        return [], self._columns

    def _report(self) -> Report:
        columns = dict(list(self._columns.items())[:MOST_ROWS])
        reading = UNITS + (MISSED if any(name.startswith("missed_") for name in columns) else "")
        reading += " The other classes are in to_frame()." if len(columns) < len(self._columns) else ""
        entries = [("Reading", reading), ("Choosing", CHOOSING), ("Limit", LIMIT)]
        return Report(f"Comparison on {self._splits} random splits, seed={self.seed}", entries, columns, self._notes)

    def __repr__(self) -> str:
        return f"<Comparison of {len(self._columns['loss'])} pairs of a loss and a level; print it for more>"


def columns_of(comparison: Comparison) -> Mapping[str, list[Any]]:
    return comparison._columns


def compare(
    scores: Data,
    labels: Data,
    *,
    loss: Loss | str | Mapping[Any, Loss | str],
    alpha: Sequence[float] | Array,
    splits: int = 100,
    fraction: float = 0.5,
    seed: int | None = None,
    workers: int | None = None,
    delta: float | None = None,
    inequality: str | None = None,
    clusters: Data | None = None,
    starts: Starts = None,
    by: Data | None = None,
    per_class: bool = False,
    bands: Bands = None,
) -> Comparison:
    """`validate` each loss at each level in `alpha`, all on the same splits. Print the result.

    `loss` is one, or a mapping from names to losses. The other options are those of `validate`. What you choose by
    it must be calibrated on other rows.

    Returns
    -------
    Comparison
        For `crcx.plot.comparison` too.

    See Also
    --------
    choose : Certifies a choice among configurations on the rows that it is made on.

    Examples
    --------
    >>> import numpy as np
    >>> import crcx
    >>> scores = np.random.default_rng(0).random((400, 3))
    >>> crcx.compare(scores, scores > 0.2, loss="false_negative_rate", alpha=[0.1, 0.2], seed=0)
    <Comparison of 2 pairs of a loss and a level; print it for more>
    """
    levels = np.asarray(alpha).tolist() if np.ndim(alpha) == 1 else []
    if not levels or not all(isinstance(level, Real) for level in levels):
        raise TypeError(f"alpha must be a sequence of one or more levels, such as [0.05, 0.1], not {alpha!r}")
    if not isinstance(loss, Mapping):
        loss = {loss if isinstance(loss, str) else type(as_engine(loss).loss).__name__: loss}
    if not loss:
        raise ValueError("loss is an empty mapping, so there is nothing to compare")
    plan = plan_of(splits, fraction, seed)._replace(counts_misses=True)
    options = Options(delta, inequality, clusters=clusters, starts=starts)
    with using(workers):
        studies = {name: Study((scores, labels), own, options, by, per_class, bands) for name, own in loss.items()}
        return _compared(studies, levels, plan)


def _compared(studies: dict[Any, Study], levels: list[float], plan: Plan) -> Comparison:
    rows: list[dict[str, Any]] = []
    notes = []
    for name, level in product(studies, levels):
        rows.append({"loss": name, "alpha": level, "risk": math.nan, "standard_error": math.nan, "mean_size": math.nan})
        try:
            found, outcomes = studies[name].run(level, plan)
        except InfeasibleError as error:
            notes.append(f"{name} at alpha = {level:g}: {error}")
            continue
        notes += [f"{name} at alpha = {level:g}: {note}" for note in notes_of(found)]
        rows[-1] |= {
            "risk": found.risk,
            "standard_error": found.standard_error,
            "mean_size": mean_of_known(found.sizes),
        }
        rows[-1] |= {f"missed_{label}": rate for label, rate in outcomes.miss_rates().items()}
    warn_of_all(notes)
    names = dict.fromkeys(name for row in rows for name in row)
    return Comparison(
        plan.seed, plan.splits, {name: [row.get(name, math.nan) for row in rows] for name in names}, notes
    )
