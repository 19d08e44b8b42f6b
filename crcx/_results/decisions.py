"""The result of `calibrate_binary`: two thresholds that call a case positive or negative, or send it to review."""

import math
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from crcx._guarantees.inequalities import USUAL_DELTA, highest_mean
from crcx._input.arrays import Array, Data, as_column, as_numbers, floats, refuse_nan
from crcx._input.checks import Concern, between, one_of
from crcx._input.keys import Key, as_key
from crcx._input.labels import Coding, Marks, checked_ignore, checked_positive
from crcx._input.precision import CUT_OFF, PRECISIONS, Gap, Retyping
from crcx._input.spec import UNKNOWN, InputSpec
from crcx._input.threads import MOST_SAMPLES, item_chunks, over_chunks
from crcx._results.evaluation import Parts
from crcx._results.monitor import Observed, Promise, Subject
from crcx._results.report import (
    OTHER_TYPES,
    WITH_GROUPS,
    Columns,
    Entries,
    Findings,
    Report,
    Table,
    attributes,
    cell,
    how_to_use,
    stacked,
    unbroken,
)
from crcx._results.results import Curves, Groupable
from crcx._results.saving import (
    Added,
    Form,
    Record,
    member,
    plain,
    require,
    restored_ignore,
    typed,
)
from crcx._solver.arguments import Arguments
from crcx._solver.budget import mean_budget
from crcx._solver.cuts import Cut
from crcx._solver.engine import Engine, Thresholds
from crcx._solver.rows import Rows
from crcx._solver.traits import LossSpec, Words
from crcx_ext.kernels import overlaps

POSITIVE, NEGATIVE, REVIEW = 1, 0, -1
FOR_A_BATCH = (
    "To shortlist one large batch, with a false share that is bounded on average, crcx.select often keeps more."
)


def one_a_case(given: Data, name: str) -> Array:
    scores = as_numbers(given, name)
    if scores.ndim == 0 or scores.shape[1:] not in ((), (1,)):
        advice = "For several items a sample, use calibrate with a loss."
        if scores.shape[1:] == (2,):
            advice = "Of a classifier's two columns, pass that of the positive class, such as scores[:, 1]."
        elif scores.ndim == 0:
            advice = "For one case, pass [score]."
        raise ValueError(f"{name} must have shape (n,), with one score a case, not {scores.shape}. {advice}")
    return scores.reshape(-1)


def read_scores(given: Data, name: str = "scores") -> Array:
    """Finite, so that an infinite threshold leaves every case on one side."""
    scores = floats(one_a_case(given, name))
    with np.errstate(all="ignore"):
        if np.isfinite(scores.sum()):
            return scores
    refuse_nan(scores, name=name)
    return scores.astype(np.float64).clip(-sys.float_info.max, sys.float_info.max)


def decide(given: Data, lower: Thresholds, upper: Thresholds) -> NDArray[np.int8]:
    """`lower` is at most `upper`."""
    scores = one_a_case(given, "scores")

    def at_least(cut: Thresholds) -> Array:
        kept = Cut(1, cut).sets(scores) if isinstance(cut, float) and abs(cut) < sys.float_info.max else None
        # As float64, cuts round nothing when they are compared with float32 scores.
        return (read_scores(scores) >= np.asarray(cut, float) if kept is None else kept).view(np.int8)

    positive = at_least(upper)
    # Twice the positives, less all that are not negative, gives the three codes without a branch.
    return positive if isinstance(lower, float) and lower == upper else 2 * positive - at_least(lower)


class Decided(NamedTuple):
    decisions: Array
    truth: Array
    ignored: Array | None = None
    inputs: InputSpec = UNKNOWN


class Decisions(Engine):
    """Its `lam` is the lower and the upper threshold."""

    reads = "cases"
    rounding = CUT_OFF
    loads_whole = True
    coding: Coding

    def __init__(self, coding: Coding) -> None:
        self.loss, self.coding = None, coding

    def describe(self) -> Words:
        return Words(sets="A case is negative if its score is below lower, and positive if it is at least upper.")

    def read(self, scores: Data, labels: Data) -> Rows:
        raise TypeError("each side of a decision is calibrated with a loss of its own")

    def sets(self, scores: Data, lam: Thresholds) -> Array:
        return decide(scores, *lam)

    def measure(self, scores: Data, labels: Data, lam: Thresholds) -> Any:
        decisions = self.sets(scores, lam)
        column = as_column(labels, "labels", len(decisions))
        marks = self.coding.read(column) if self.coding.takes_any_negative else Marks(column, self.coding)
        return Decided(decisions, marks.truth(), None if self.coding.ignore is None else marks.ignored(), marks.seen)


class Target(NamedTuple):
    name: str
    side: str  # the threshold that it sets: "lower" or "upper"
    monotone: bool  # a share of one true class, so it does not depend on the prevalence
    meaning: str
    among: Callable[[Array, Array], Array]  # from decisions and truth: the cases that it is a share of
    good: Callable[[Array, Array], Array]  # and of those, the ones that count towards it

    @property
    def inclusive(self) -> bool:
        """Whether its cut is a score that it certified. The others cut just above one."""
        return self.name in ("recall", "precision")


TARGETS = {
    target.name: target
    for target in (
        Target(
            "recall",
            side="lower",
            monotone=True,
            meaning="the share of positives that are not called negative",
            among=lambda decisions, truth: truth,
            good=lambda decisions, truth: decisions != NEGATIVE,
        ),
        Target(
            "specificity",
            side="upper",
            monotone=True,
            meaning="the share of negatives that are not called positive",
            among=lambda decisions, truth: ~truth,
            good=lambda decisions, truth: decisions != POSITIVE,
        ),
        Target(
            "precision",
            side="upper",
            monotone=False,
            meaning="the share of the cases called positive that are positive",
            among=lambda decisions, truth: decisions == POSITIVE,
            good=lambda decisions, truth: truth,
        ),
        Target(
            "npv",
            side="lower",
            monotone=False,
            meaning="the share of the cases called negative that are negative",
            among=lambda decisions, truth: decisions == NEGATIVE,
            good=lambda decisions, truth: ~truth,
        ),
    )
}

RATES = (*TARGETS, "reviewed")


class Rate(NamedTuple):
    value: float
    standard_error: float
    n: int  # the cases or clusters that it rests on


def _counted(decisions: Array, truth: Array) -> tuple[Array, Array, Array]:
    """Each kind of case as its decision and its truth, and how many there are of it."""

    def count(chunk: slice) -> Array:
        every, true = decisions[chunk], truth[chunk]
        marked = (overlaps(own, true, np.array([0, len(true)]))[:, 0] for own in (every.view(bool), every == REVIEW))
        (called, positives, true_called), (reviewed, _, true_reviewed) = marked
        return np.array([[called, true_called], [len(true), positives], [reviewed, true_reviewed]], np.int64)

    table = np.sum(over_chunks(count, item_chunks(truth)), 0)
    table[1] -= table[0]
    table[0] -= table[2]
    table[:, 0] -= table[:, 1]
    return np.repeat([POSITIVE, NEGATIVE, REVIEW], 2), np.tile([False, True], 3), table.ravel()


def _share_of_kinds(cases: Array, among: Array, good: Array, by_cluster: bool) -> Rate:
    n = int(cases[among].sum())
    value = int(cases[among & good].sum()) / n if n else math.nan
    return Rate(value, math.sqrt(value * (1 - value) / (n - 1)) if n > 1 else math.nan, n)


def _share_of_clusters(clusters: Array, among: Array, good: Array, by_cluster: bool) -> Rate:
    """With `by_cluster`, each cluster weighs the same. Otherwise clusters change only the standard error."""
    if not among.any():
        return Rate(math.nan, math.nan, 0)
    counts = np.bincount(clusters[among])
    sizes = counts[counts > 0]
    sums = np.bincount(clusters[among], good[among])[counts > 0].astype(float)
    if by_cluster:
        sums = sums / sizes
        sizes = np.ones(len(sizes), int)
    n = len(sizes)
    value = math.fsum(sums) / int(sizes.sum())
    squares = math.fsum((sums - value * sizes) ** 2)
    return Rate(value, math.sqrt(squares * n / (n - 1)) / int(sizes.sum()) if n > 1 else math.nan, n)


@dataclass(frozen=True)
class BinaryEvaluation(Findings):
    """The shares on `n` labelled cases; NaN where no case counts. Print it for their standard errors.

    A case that goes to review counts towards `recall` and `specificity`, and not in `precision` or `npv`. It comes
    from `Binary.evaluate`. With `by`, or per group, it is also a mapping from each group to its own.
    """

    __module__ = "crcx"

    recall: float
    specificity: float
    precision: float
    npv: float
    reviewed: float
    n: int
    _errors: tuple[float, ...]  # in the order of RATES, as are the counts
    _counts: tuple[int, ...]
    _unit: str
    _note: str = ""

    def _with_groups(self, groups: dict[Any, "BinaryEvaluation"]) -> "BinaryBreakdown":
        return BinaryBreakdown(**vars(self), _groups=groups)

    def _table(self) -> Table:
        return [], attributes([self], " ".join([*RATES, "n"]))

    def _report(self) -> Report:
        columns: Columns = {
            "": RATES,
            "share": [getattr(self, name) for name in RATES],
            "standard error": ["-" if math.isnan(error) else f"{error:.2g}" for error in self._errors],
            f"of {self._unit}s": self._counts,
        }
        return Report(f"On {self.n:,} cases", [("Note", self._note)] if self._note else [], columns)

    def __repr__(self) -> str:
        return f"<BinaryEvaluation {', '.join(f'{name}={getattr(self, name):.6g}' for name in RATES)}, n={self.n}>"


@dataclass(frozen=True)
class BinaryBreakdown(BinaryEvaluation, Parts[BinaryEvaluation]):
    """The evaluation of all cases, and a mapping from each group to its own."""

    __module__ = "crcx"

    _groups: dict[Any, BinaryEvaluation] = field(default_factory=dict, hash=False, kw_only=True)

    __repr__ = BinaryEvaluation.__repr__

    def _table(self) -> Table:
        return stacked("group", {key: part._table() for key, part in self.items()})

    def _report(self) -> Report:
        shares = ", ".join(f"{name} {cell(getattr(self, name))}" for name in RATES)
        return super()._report()._replace(title=f"On {self.n:,} cases: {shares}", columns=self._table()[1])


def evaluate_decisions(decided: Decided, clusters: Array | None) -> BinaryEvaluation:
    decisions, truth, ignored, _ = decided
    if ignored is not None:
        decisions, truth, clusters = (
            decisions[~ignored],
            truth[~ignored],
            None if clusters is None else clusters[~ignored],
        )
    n = len(truth)
    if clusters is None:
        decisions, truth, cases = _counted(decisions, truth)
    share_of = partial(_share_of_kinds, cases) if clusters is None else partial(_share_of_clusters, clusters)
    shares = {
        name: share_of(target.among(decisions, truth), target.good(decisions, truth), target.monotone)
        for name, target in TARGETS.items()
    }
    shares["reviewed"] = share_of(np.ones(len(truth), bool), decisions == REVIEW, by_cluster=False)
    rates: dict[str, Any] = {name: share.value for name, share in shares.items()}
    return BinaryEvaluation(
        **rates,
        n=n,
        _errors=tuple(share.standard_error for share in shares.values()),
        _counts=tuple(share.n for share in shares.values()),
        _unit="case" if clusters is None else "cluster",
    )


class Side(NamedTuple):
    name: str  # of its target
    level: float
    delta: float | None  # its share of the whole
    n: int  # the samples that it was calibrated on
    idle: str = ""  # why it decides nothing, if it does not
    gap: Gap | None = None  # after a walk
    by_gaffke: bool = False

    @property
    def target(self) -> Target:
        return TARGETS[self.name]

    def retyped(self, cut: float, retyping: Retyping) -> float:
        if not math.isfinite(cut):
            return cut
        if self.target.inclusive:
            return 0.0 - float(retyping.threshold(-cut, self.target.monotone, self.gap))
        moved = retyping.threshold(math.nextafter(cut, -math.inf), self.target.monotone, self.gap)
        return math.nextafter(moved, math.inf)

    def highest_risk(self, clustered: bool, delta: float) -> float:
        """But for a chance of delta; or after a promise with a delta of its own, 1 minus the level."""
        if self.delta is not None or self.idle:
            return 1 - self.level
        return highest_mean(mean_budget(LossSpec(), 1 - self.level, self.n), self.n, delta, not clustered)


class Seen(NamedTuple):
    """On the calibration cases."""

    cases: int
    positives: int
    clusters: int | None
    rates: tuple[float, ...]  # in the order of RATES


class Cuts(NamedTuple):
    lower: float
    upper: float
    delta: float | None
    sides: tuple[Side, ...]
    seen: Seen
    coding: Coding
    negatives: tuple[Key, ...]  # the labels that were seen to be
    scope: str = ""  # the group that they are for, if any
    starts: str = ""  # of the walks, unless they are the default
    dtype: str | None = None  # of the scores, if they are floating


SIDE = Form(
    Side, name=str, level=float, delta=float | None, n=int, idle=str, gap=Added(Gap), by_gaffke=Added(bool, False)
)
SEEN = Form(Seen, cases=int, positives=int, clusters=int | None, rates=tuple[float, ...])
CUTS = Form(
    dict,
    lower=float,
    upper=float,
    delta=float | None,
    seen=SEEN,
    scope=Added(str, ""),
    starts=Added(str, ""),
    dtype=Added(str),
)


def _write_cuts(cuts: Cuts) -> Record:
    coding = cuts.coding
    labels = {"positive": coding.positive, "negative": cuts.negatives if coding.takes_any_negative else coding.negative}
    if coding.ignore is not None:
        labels["ignore"] = coding.ignore
    return {**CUTS.write(cuts), **plain(labels), "sides": list(map(SIDE.write, cuts.sides))}


def _read_cuts(record: Record) -> Cuts:
    ignore = checked_ignore(restored_ignore(record["ignore"]), "ignore") if "ignore" in record else None
    coding = Coding(checked_positive(record.get("positive"), "positive"), ignore, source="calibrated")
    if coding.takes_any_negative:
        negatives = member(tuple[Key, ...], record, "negative")
    else:
        coding = coding._replace(negative=as_key(record.get("negative"), "negative"))
        negatives = (coding.negative,)
    sides = tuple(typed(SIDE, side, "sides") for side in member(list, record, "sides"))
    cuts = Cuts(**CUTS.read(record), sides=sides, coding=coding, negatives=negatives)
    for side in cuts.sides:
        one_of(side.name, "a side's name", TARGETS)
        between(side.level, "level")
        require((side.delta is None) == (cuts.delta is None) and side.n <= MOST_SAMPLES, "sides")
        require(side.idle or side.n, "sides")
        if cuts.delta is not None:
            between(side.delta, "delta")
            between(cuts.delta, "delta")
    require(0 < len(cuts.sides) == len({side.target.side for side in cuts.sides}), "sides")
    require(not all(side.idle for side in cuts.sides) or (cuts.lower, cuts.upper) == (-math.inf, math.inf), "sides")
    require(cuts.lower <= cuts.upper, "lower")
    require(cuts.dtype in (None, *PRECISIONS), "dtype")
    require(len(cuts.seen.rates) == len(RATES), "seen")
    return cuts


def idleness(side: Side) -> str:
    decision = "negative" if side.target.side == "lower" else "positive"
    return f"No case is called {decision}, since {side.name} {side.level:.15g} is not certified there. {side.idle}"


def _promise(side: Side, cuts: Cuts) -> str:
    target = side.target
    meaning = f"{target.meaning}, as a mean over clusters" if cuts.seen.clusters else target.meaning
    claim = f"{side.name} is at least {side.level:.15g}"
    if side.delta is None:
        return (
            f"On average, {claim}: that is {meaning}. The average is over calibration sets too, so this one may land "
            "below it, and far below with few cases."
        )
    claim = claim if target.monotone else f"either nothing is certified or {claim}"
    return f"With probability at least {1 - side.delta:.15g} over calibration sets, {claim}: that is {meaning}."


def _comparisons(cut: float) -> tuple[str, str]:
    """When a score is below the cut, and when it is not. Infinite scores count as the nearest finite ones."""
    if cut <= -sys.float_info.max:
        return "Never.", "Always."
    if cut == math.inf:
        return "Always.", "Never."
    return unbroken(f"score < {cut!r}"), unbroken(f"score >= {cut!r}")


def _decisions(cuts: Cuts) -> Entries:
    negative, _ = _comparisons(cuts.lower)
    _, positive = _comparisons(cuts.upper)
    share = cuts.seen.rates[RATES.index("reviewed")]
    review = f"All others: {share:.1%} of the calibration cases." if cuts.lower < cuts.upper else "None: 0% of cases."
    return [("Positive", positive), ("Negative", negative), ("Review", review)]


def _promises(cuts: Cuts) -> Entries:
    deciding = [side for side in cuts.sides if not side.idle]
    entries = [("Promise", _promise(side, cuts)) for side in deciding]
    if cuts.delta is not None and len(deciding) == 2:
        entries.append(
            ("", f"Both hold together with probability at least {1 - cuts.delta:.15g} (delta = {cuts.delta:g}).")
        )
    return entries


def _assumption(cuts: Cuts) -> str:
    units = "clusters" if cuts.seen.clusters else "cases"
    drawn = "exchangeable (drawn alike)" if cuts.delta is None else "independent and drawn alike (i.i.d.)"
    assumed = f"The calibration {units} and new ones are {drawn}, and none was used to fit the model."
    if walked := [side.name for side in cuts.sides if not side.idle and not side.target.monotone]:
        assumed += f" The promise on {' and '.join(walked)} holds only while the prevalence stays the same: that is "
        assumed += "the share of cases that are positive."
    return assumed


def _report_of(cuts: Cuts) -> Report:
    seen = cuts.seen
    entries = [
        *_promises(cuts),
        *_decisions(cuts),
        ("", OTHER_TYPES),
        ("Next", how_to_use([not side.idle for side in cuts.sides], cuts.scope and f" of {cuts.scope} only")),
        *(("Warning", idleness(side)) for side in cuts.sides if side.idle),
    ]
    chance, units = f"With probability {1 - USUAL_DELTA:g}", "clusters" if seen.clusters else "cases"
    for side in cuts.sides:
        if cuts.delta is None and not side.idle:
            least = math.floor((1 - side.highest_risk(bool(seen.clusters), USUAL_DELTA)) * 1e4) / 1e4
            entries.append(("At worst", f"{chance}, {side.name} is at least {least:g}, if {units} are i.i.d."))
    data = f"{seen.cases:,} cases" + (f" in {seen.clusters:,} clusters" if seen.clusters else "")
    rates = [f"{name} {rate:.4g}" for name, rate in zip(RATES[:-1], seen.rates, strict=False) if not math.isnan(rate)]
    entries += [
        ("Assumes", _assumption(cuts)),
        ("Data", f"{data}; {seen.positives:,} are positive"),
        ("Labels", cuts.coding.describe(InputSpec(negatives=cuts.negatives))),
        ("Seen", f"On those: {', '.join(rates)}."),
        ("Instead", FOR_A_BATCH if any(side.name == "precision" for side in cuts.sides) else ""),
    ]
    return Report("Yes-or-no decisions" + (cuts.scope and f", for {cuts.scope} alone"), entries)


class Binary(Groupable[NDArray[np.int8], BinaryEvaluation, BinaryBreakdown]):
    """Two thresholds with their promises, from `calibrate_binary`. Print it to read them."""

    __module__ = "crcx"
    _kind = "binary"
    _cuts: Cuts

    def __init__(self, cuts: Cuts) -> None:
        inputs = InputSpec(negatives=cuts.negatives, dtype=cuts.dtype)
        vars(self).update(_engine=(engine := Decisions(cuts.coding)), _predictor=engine, _loss=None)
        vars(self).update(_cuts=cuts, _inputs=inputs, _is_clustered=bool(cuts.seen.clusters))

    @property
    def lower(self) -> np.float64:
        """A case is called negative if its score is below this; -inf if none is."""
        return np.float64(self._cuts.lower)

    @property
    def upper(self) -> np.float64:
        """A case is called positive if its score is at least this; +inf if none is, not even one scored +inf."""
        return np.float64(self._cuts.upper)

    @property
    def positive(self) -> Any:
        """The label of a positive case, or a tuple of them."""
        return self._cuts.coding.positive

    @property
    def delta(self) -> float | None:
        """The chance that the targets do not hold together, or None where they hold on average."""
        return self._cuts.delta

    @property
    def n(self) -> int:
        """How many cases counted, or clusters where there are clusters."""
        return self._cuts.seen.clusters or self._cuts.seen.cases

    def _subject(self) -> Subject:
        promises = [
            Promise(
                side.name,
                1 - side.level,
                partial(side.highest_risk, self._is_clustered),
                side.delta,
                is_selective=not side.target.monotone,
                share=side.name,
                is_idle=bool(side.idle),
            )
            for side in self._cuts.sides
        ]
        return Subject("yes-or-no decisions", "target", promises, clustered=self._is_clustered)

    def _observed(self, measured: Decided, given: Arguments) -> Observed:
        targets = [side.target for side in self._cuts.sides]
        among = np.stack([target.among(measured.decisions, measured.truth) for target in targets], 1)
        good = np.stack([target.good(measured.decisions, measured.truth) for target in targets], 1)
        if measured.ignored is not None:
            among[measured.ignored] = False
        with np.errstate(invalid="ignore"):  # 0 / 0 marks a case that does not count
            return Observed(np.divide(among & ~good, among, dtype=float))

    def _conclude(self, measured: Decided, clusters: Array | None) -> BinaryEvaluation:
        return evaluate_decisions(measured, clusters)

    def _thresholds(self, retyping: Retyping, given: Arguments) -> list[float]:
        cuts = self._cuts
        if retyping.later in (None, retyping.calibrated):
            return [cuts.lower, cuts.upper]
        moved = {side.target.side: side.retyped(getattr(cuts, side.target.side), retyping) for side in cuts.sides}
        # Where they have crossed, the two sides would call a case differently, so it goes to review.
        return sorted(moved.values()) * (1 if len(moved) == 2 else 2)

    def _fallback(self) -> tuple[list[float], str]:
        return [-math.inf, math.inf], "their cases go to review"

    def _within(self, name: str) -> "Binary":
        return Binary(self._cuts._replace(scope=name))

    def _concerns(self, in_use: bool) -> list[Concern]:
        return [Concern(idleness(side)) for side in self._cuts.sides if side.idle]

    def _record(self) -> Record:
        return _write_cuts(self._cuts)

    def _file_record(self) -> Record:
        return self._versioned()

    @classmethod
    def _read(cls, loss: None, record: Record, curves: Curves) -> Self:
        return cls(_read_cuts(record))

    def _identity(self) -> Record:
        """Less the form of its input, and what a group learns from the labels of the others."""
        sides = tuple(side._replace(gap=None) for side in self._cuts.sides)
        return _write_cuts(self._cuts._replace(sides=sides, scope="", negatives=(), dtype=None))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Binary) and self._identity() == other._identity()

    def __hash__(self) -> int:
        return hash((self._cuts.lower, self._cuts.upper))

    def _table(self) -> Table:
        return [], attributes([self], "lower upper positive delta n")

    def _report(self) -> Report:
        return _report_of(self._cuts)

    def _report_of_groups(self, groups: Mapping[Any, Self], note: str) -> Report:
        cuts = [own._cuts for own in groups.values()]
        first = cuts[0]._replace(sides=tuple(side._replace(idle="") for side in cuts[0].sides))
        entries = [
            *_promises(first),
            ("Groups", "The promises are for each group taken alone, and for those of its sides that decide."),
            ("Decisions", self._engine.words.sets + " The others go to review."),
            ("", OTHER_TYPES),
            ("Next", how_to_use([not side.idle for own in cuts for side in own.sides], WITH_GROUPS)),
            ("Assumes", _assumption(first)),
            ("Labels", first.coding.describe(self._inputs)),
        ]
        columns = {
            "group": list(groups),
            **attributes(groups.values(), "n lower upper"),
            **{name: [own.seen.rates[place] for own in cuts] for place, name in enumerate(RATES)},
            "state": ["see warning" if any(side.idle for side in own.sides) else "ok" for own in cuts],
        }
        return Report("Yes-or-no decisions, per group", entries, columns)

    def __repr__(self) -> str:
        return f"<Binary lower={self._cuts.lower!r}, upper={self._cuts.upper!r}; print it for more>"
