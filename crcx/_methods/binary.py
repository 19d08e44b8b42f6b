"""Yes-or-no decisions on one score a case: positive, negative, or sent to review."""

import math
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from crcx._guarantees.fit import Options, find_fit
from crcx._guarantees.inequalities import USUAL_DELTA, highest_mean
from crcx._guarantees.learn_then_test import Ranked
from crcx._input.arrays import Array, as_column, as_numbers, floats, for_each_batch, refuse_first
from crcx._input.checks import Frozen, InfeasibleError, between, one_of, warn
from crcx._input.keys import as_key, copied_keys, encode
from crcx._input.spec import RoundedTies, check_indexes
from crcx._input.threads import MOST_SAMPLES, chunks, over_chunks, row_costs, using
from crcx._results.monitor import Monitor, Observed, Promise, Subject
from crcx._results.report import Columns, Entries, Report, Reporting, attributes, unbroken
from crcx._results.saving import VERSION, Form, check_version, member, require, typed, write_file
from crcx._solver.budget import LossSpec, least_n, mean_budget
from crcx._solver.rows import CLEARLY, scorer_of
from crcx._solver.sources import MemorySource, prepare
from crcx._support import cached
from crcx.losses import FalseNegativeRate, FalsePositiveRate, SelectiveRisk
from crcx.losses._base import SAMPLED_ITEMS, standard_errors_above
from crcx.losses._labels import Coding, Marks, find_marks
from crcx_ext.kernels import keyword

POSITIVE, NEGATIVE, REVIEW = 1, 0, -1
CASES_A_CHUNK = 1 << 20  # a case is so little work that threads pay only from here on
BINARY = "binary"  # the kind in a saved file


class Labels(NamedTuple):
    positive: Any
    negative: Any


def read_scores(scores: Any) -> Array:
    """Finite, so that an infinite threshold leaves every case on one side."""
    scores = as_numbers(scores, "scores")
    if scores.ndim == 0 or scores.shape[1:] not in ((), (1,)):
        advice = "For several items a sample, use calibrate with a loss."
        if scores.shape[1:] == (2,):
            advice = "Of a classifier's two columns, pass that of the positive class, such as scores[:, 1]."
        elif scores.ndim == 0:
            advice = "For one case, pass [score]."
        raise ValueError(f"scores must have shape (n,), with one score a case, not {scores.shape}. {advice}")
    scores = floats(scores.reshape(-1))
    if np.isfinite(scores).all():
        return scores
    refuse_first(np.isnan(scores), scores, None, "scores", "a score is NaN. Mend the score or remove the row.")
    return scores.astype(np.float64).clip(-sys.float_info.max, sys.float_info.max)


def find_labels(labels: Any, rows: int, positive: Any) -> tuple[Array, Labels]:
    """Whether each case is positive, and the labels that say so."""
    marks, _ = find_marks(as_column(labels, "labels", rows), positive)
    coding = marks.coding._replace(
        advice=f"There must be two labels. Name the one that counts as 1 with {keyword('positive=')}."
    )
    return Marks(marks.labels, coding).truth(), Labels(coding.positive, coding.negative)


def read_labels(labels: Any, rows: int, known: Labels) -> Array:
    advice = "Those two were calibrated on."
    return Marks(as_column(labels, "labels", rows), Coding(known.positive, known.negative, advice=advice)).truth()


def decide(scores: Array, lower: float, upper: float) -> Array:
    """`lower` is at most `upper`. As float64, they round nothing when they are compared with float32 scores."""
    if len(scores) > CASES_A_CHUNK:
        parts = chunks(scores, CASES_A_CHUNK * row_costs(scores))
        return np.concatenate(over_chunks(lambda part: decide(scores[part], lower, upper), parts))
    not_negative = scores >= np.float64(lower)
    positive = scores >= np.float64(upper)
    # Twice the positives, less all that are not negative, gives the three codes without a branch.
    return 2 * positive.view(np.int8) - not_negative.view(np.int8)


class Target(NamedTuple):
    name: str
    side: str  # the threshold that it sets: "lower" or "upper"
    monotone: bool  # a share of one true class, so it does not depend on the prevalence
    meaning: str
    among: Callable[[Array, Array], Array]  # from decisions and truth: the cases that it is a share of
    good: Callable[[Array, Array], Array]  # and of those, the ones that count towards it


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


class Share(NamedTuple):
    value: float
    standard_error: float
    n: int  # the cases or clusters that it rests on


def _share(among: Array, good: Array, clusters: Array | None, by_cluster: bool) -> Share:
    """With `by_cluster`, each cluster weighs the same. Otherwise clusters change only the standard error."""
    n = int(np.count_nonzero(among))
    hits = int(np.count_nonzero(among & good))
    if clusters is None or not n:
        value = hits / n if n else math.nan
        return Share(value, math.sqrt(value * (1 - value) / (n - 1)) if n > 1 else math.nan, n)
    counts = np.bincount(clusters[among])
    sizes = counts[counts > 0]
    sums = np.bincount(clusters[among], good[among])[counts > 0].astype(float)
    if by_cluster:
        sums = sums / sizes
        sizes = np.ones(len(sizes), int)
    n = len(sizes)
    value = math.fsum(sums) / int(sizes.sum())
    squares = math.fsum((sums - value * sizes) ** 2)
    return Share(value, math.sqrt(squares * n / (n - 1)) / int(sizes.sum()) if n > 1 else math.nan, n)


@dataclass(frozen=True)
class BinaryEvaluation(Reporting):
    """The shares on `n` labelled cases; NaN where no case counts. Print it for their standard errors.

    A case that goes to review counts towards `recall` and `specificity`, and not in `precision` or `npv`.
    """

    recall: float
    specificity: float
    precision: float
    npv: float
    reviewed: float
    n: int
    _errors: tuple[float, ...]  # in the order of RATES, as are the counts
    _counts: tuple[int, ...]
    _unit: str

    def _table(self) -> tuple[None, Columns]:
        return None, attributes([self], " ".join([*RATES, "n"]))

    def _report(self) -> Report:
        columns: Columns = {
            "": RATES,
            "share": [getattr(self, name) for name in RATES],
            "standard error": ["-" if math.isnan(error) else f"{error:.2g}" for error in self._errors],
            f"of {self._unit}s": self._counts,
        }
        return Report(f"On {self.n:,} cases", columns=columns)

    def __repr__(self) -> str:
        return f"<BinaryEvaluation {', '.join(f'{name}={getattr(self, name):.6g}' for name in RATES)}, n={self.n}>"


def evaluate_decisions(decisions: Array, truth: Array, clusters: Array | None) -> BinaryEvaluation:
    if not len(truth):
        raise ValueError("scores have no rows to evaluate")
    shares = {
        name: _share(target.among(decisions, truth), target.good(decisions, truth), clusters, target.monotone)
        for name, target in TARGETS.items()
    }
    shares["reviewed"] = _share(np.ones(len(truth), bool), decisions == REVIEW, clusters, by_cluster=False)
    return BinaryEvaluation(
        **{name: share.value for name, share in shares.items()},
        n=len(truth),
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

    @property
    def target(self) -> Target:
        return TARGETS[self.name]

    def least_share(self, clustered: bool) -> float:
        """With high probability: the level itself after a promise with delta, else at the usual delta."""
        if self.delta is not None:
            return self.level
        return 1 - highest_mean(mean_budget(LossSpec(), 1 - self.level, self.n), self.n, USUAL_DELTA, not clustered)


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
    labels: Labels
    seen: Seen


SIDE = Form(Side, name=str, level=float, delta=float | None, n=int, idle=str)
SEEN = Form(Seen, cases=int, positives=int, clusters=int | None, rates=tuple[float, ...])
CUTS = Form(dict, lower=float, upper=float, delta=float | None, seen=SEEN)


def write_cuts(cuts: Cuts) -> dict[str, Any]:
    record = {"version": VERSION, "kind": BINARY, **CUTS.write(cuts), **cuts.labels._asdict()}
    return record | {"sides": list(map(SIDE.write, cuts.sides))}


def read_cuts(record: dict[str, Any]) -> Cuts:
    check_version(record)
    labels = Labels(*(as_key(record.get(name), name) for name in Labels._fields))
    sides = tuple(typed(SIDE, side, "sides") for side in member(list, record, "sides"))
    cuts = Cuts(**CUTS.read(record), labels=labels, sides=sides)
    for side in cuts.sides:
        one_of(side.name, "a side's name", TARGETS)
        between(side.level, "level")
        require((side.delta is None) == (cuts.delta is None) and side.n <= MOST_SAMPLES, "sides")
        require(side.idle or side.n, "sides")
        if cuts.delta is not None:
            between(side.delta, "delta")
            between(cuts.delta, "delta")
    require(0 < len(cuts.sides) == len({side.target.side for side in cuts.sides}), "sides")
    require(not all(side.idle for side in cuts.sides), "sides")
    require(cuts.lower <= cuts.upper, "lower")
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
            "a little below."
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


def _report_of(cuts: Cuts) -> Report:
    seen = cuts.seen
    deciding = [side for side in cuts.sides if not side.idle]
    entries = [("Promise", _promise(side, cuts)) for side in deciding]
    if cuts.delta is not None and len(deciding) == 2:
        entries.append(
            ("", f"Both hold together with probability at least {1 - cuts.delta:.15g} (delta = {cuts.delta:g}).")
        )
    units = "clusters" if seen.clusters else "cases"
    if cuts.delta is None:
        chance = f"With probability {1 - USUAL_DELTA:g}"
        for side in deciding:
            least = math.floor(side.least_share(bool(seen.clusters)) * 1e4) / 1e4
            entries.append(("At worst", f"{chance}, {side.name} is at least {least:g}, if {units} are i.i.d."))
    drawn = "exchangeable (drawn alike)" if cuts.delta is None else "independent and drawn alike (i.i.d.)"
    assumed = f"The calibration {units} and new ones are {drawn}, and none was used to fit the model."
    if walked := [side.name for side in deciding if not side.target.monotone]:
        assumed += f" The promise on {' and '.join(walked)} holds only while the prevalence stays the same: that is "
        assumed += "the share of cases that are positive."
    data = f"{seen.cases:,} cases" + (f" in {seen.clusters:,} clusters" if seen.clusters else "")
    rates = [f"{name} {rate:.4g}" for name, rate in zip(RATES[:-1], seen.rates, strict=False) if not math.isnan(rate)]
    entries += [
        *_decisions(cuts),
        ("Assumes", assumed),
        ("Data", f"{data}; {seen.positives:,} are positive, with the label {cuts.labels.positive!r}"),
        ("Seen", f"On those: {', '.join(rates)}."),
        *(("Warning", idleness(side)) for side in cuts.sides if side.idle),
    ]
    return Report("Yes-or-no decisions", entries)


def _subject_of(result: Any, cuts: Cuts, outcomes: Callable[[Any, Any], tuple[Array, Array]]) -> Subject:
    sides = [side for side in cuts.sides if not side.idle]
    clustered = bool(cuts.seen.clusters)

    def observe(scores: Any, labels: Any, given: None) -> Observed:
        found = outcomes(scores, labels)
        among = np.stack([side.target.among(*found) for side in sides], 1)
        good = np.stack([side.target.good(*found) for side in sides], 1)
        with np.errstate(invalid="ignore"):  # 0 / 0 marks a case that does not count
            return Observed(np.divide(among & ~good, among, dtype=float))

    return Subject(
        result,
        name="yes-or-no decisions",
        noun="target",
        promises=[Promise(side.name, 1 - side.level, 1 - side.least_share(clustered)) for side in sides],
        observe=observe,
        record=partial(write_cuts, cuts),
        clustered=clustered,
        selective=not all(side.target.monotone for side in sides),
        note=f"Risks and limits are {' and '.join(f'1 - {side.name}' for side in sides)}.",
    )


def doubt_limits(subject: Subject, limits: Any) -> None:
    """A limit that is nearer to its target than to 1 minus that was probably meant as a share."""
    for promise in subject.promises:
        limit = limits[promise.key] if isinstance(limits, dict) else limits
        if promise.alpha < 0.5 < limit != promise.limit:
            warn(
                f"{keyword(f'limit={limit:g}')} is a limit on 1 - {promise.key}. For one on {promise.key}, pass 1 - "
                f"{limit:g}."
            )


class Binary(Frozen, Reporting):
    """Two thresholds with their promises. Print it to read them."""

    _cuts: Cuts

    def __init__(self, cuts: Cuts) -> None:
        vars(self).update(_cuts=cuts)

    def __getstate__(self) -> dict[str, Any]:
        return write_cuts(self._cuts)

    def __setstate__(self, state: dict[str, Any]) -> None:
        Binary.__init__(self, read_cuts(state))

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
        """The label of a positive case."""
        return self._cuts.labels.positive

    def predict(self, scores: Any, *, workers: int | None = None) -> Array:
        """For each case, as int8: 1 for positive, 0 for negative, and -1 for review."""
        with using(workers):
            decisions = decide(read_scores(scores), self._cuts.lower, self._cuts.upper)
            self._ties.doubt(scores)
        return decisions

    @cached
    def _ties(self) -> RoundedTies:
        thresholds, cutoffs = [], []
        for side in (side for side in self._cuts.sides if not side.idle):
            cut = getattr(self._cuts, side.target.side)
            cutoffs.append(side.name in ("recall", "precision"))  # the others cut just above a score
            thresholds.append(cut if cutoffs[-1] else math.nextafter(cut, -math.inf))
        return RoundedTies(thresholds, cutoffs, partial(as_numbers, name="scores"))

    def _outcomes(self, scores: Any, labels: Any) -> tuple[Array, Array]:
        decisions = self.predict(scores)
        return decisions, read_labels(labels, len(decisions), self._cuts.labels)

    def evaluate(
        self, scores: Any, labels: Any, *, clusters: Any = None, workers: int | None = None
    ) -> BinaryEvaluation:
        """`recall`, `specificity`, `precision`, `npv` and the share `reviewed`, on labelled cases.

        With `clusters`, the first two are means over clusters, and all standard errors go by cluster.
        """
        check_indexes(scores=scores, labels=labels, clusters=clusters)
        with using(workers):
            decisions, truth = self._outcomes(scores, labels)
        codes = None if clusters is None else encode(clusters, "clusters", len(truth))[1]
        return evaluate_decisions(decisions, truth, codes)

    def evaluate_batches(self, batches: Iterable[Any], *, workers: int | None = None) -> BinaryEvaluation:
        """`evaluate` on batches of scores, labels and perhaps clusters, which are read once."""
        decided, true, clustered = [], [], []

        def add(scores: Any, labels: Any, clusters: Any = None) -> None:
            check_indexes(scores=scores, labels=labels, clusters=clusters)
            decisions, truth = self._outcomes(scores, labels)
            decided.append(decisions)
            true.append(truth.copy())  # the batch's buffer may be reused
            if clusters is not None:
                clustered.append(copied_keys(clusters, "clusters", len(truth)))

        with using(workers):
            for_each_batch(batches, ["scores", "labels"], add)
        if not decided:
            raise ValueError("batches gave no rows to evaluate. A generator can be read only once.")
        truth = np.concatenate(true)
        codes = encode(np.concatenate(clustered), "clusters", len(truth))[1] if clustered else None
        return evaluate_decisions(np.concatenate(decided), truth, codes)

    def monitor(self, *, limit: Any = None, delta: float = 0.05) -> Monitor:
        """An alarm for when a target is no longer met, as `Calibration.monitor`.

        A target's risk and `limit` are 1 minus its share: {"recall": 0.1} watches for a recall below 0.9.
        """
        subject = _subject_of(self, self._cuts, self._outcomes)
        monitor = Monitor(subject, limit, delta)
        doubt_limits(subject, monitor.limit)
        return monitor

    def save(self, path: Any) -> None:
        """Write a small JSON file, atomically, that `crcx.load` opens."""
        write_file(path, BINARY, write_cuts(self._cuts))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Binary) and self.__getstate__() == other.__getstate__()

    def __hash__(self) -> int:
        return hash((self._cuts.lower, self._cuts.upper, self._cuts.sides))

    def _table(self) -> tuple[None, Columns]:
        return None, attributes([self], "lower upper positive")

    def _report(self) -> Report:
        return _report_of(self._cuts)

    def __repr__(self) -> str:
        return f"<Binary lower={self._cuts.lower!r}, upper={self._cuts.upper!r}; print it for more>"


class Certified(NamedTuple):
    """A cut c calls the scores below it negative, or the others positive."""

    side: Side
    stretches: list[tuple[float, float]]  # each the least and the greatest of a run of cuts that keep the promise


def _above(score: float) -> float:
    """The least cut that has the score below it."""
    return math.nextafter(score, math.inf)


def _monotone(
    target: Target, level: float, delta: float | None, scores: Array, truth: Array, clusters: Any
) -> Certified:
    is_lower = target.side == "lower"
    rows = scorer_of(FalseNegativeRate() if is_lower else FalsePositiveRate()).read(scores, truth)
    source = MemorySource(rows._replace(spec=rows.spec._replace(binary=True)))  # one item a sample
    fit = find_fit(source, 1 - level, False, Options(delta=delta, clusters=clusters))
    side = Side(target.name, level, delta, fit.summary.n)
    lam = float(fit.lambda_hat)
    if fit.feasible:
        return Certified(side, [(-math.inf, lam) if is_lower else (_above(lam), math.inf)])
    needed = least_n(lambda n: fit.guarantee.budget(fit.spec, float(n)) >= 0)
    cases = ("positive" if is_lower else "negative") + (" cases" if clusters is None else " clusters")
    remedy = f"It takes at least {needed:,}" if needed else "No number would do"
    return Certified(side._replace(idle=f"{side.n:,} {cases} are too few. {remedy}."), [])


def _walked(target: Target, level: float, delta: float | None, scores: Array, truth: Array) -> Certified:
    is_lower = target.side == "lower"
    side = Side(target.name, level, delta, len(scores))
    rows = scorer_of(SelectiveRisk(lower_is_better=is_lower)).read(scores, ~truth if is_lower else truth)
    ranked = Ranked(rows.spec.check_alpha(1 - level), between(delta, "delta"), "binomial", starts=(), seed=None)
    try:
        guarantee = ranked.solve(prepare(MemorySource(rows)), curve=True).guarantee
    except InfeasibleError as error:
        return Certified(side._replace(idle=f"Its risk is 1 - {target.name}. {error}"), [])
    assert isinstance(guarantee, Ranked)
    if is_lower:
        return Certified(side, [(_above(start), _above(reached)) for start, reached in guarantee.passed])
    return Certified(side, [(reached, start) for start, reached in guarantee.passed])


def certify(target: Target, level: float, delta: float | None, scores: Array, truth: Array, clusters: Any) -> Certified:
    if target.monotone:
        return _monotone(target, level, delta, scores, truth, clusters)
    return _walked(target, level, delta, scores, truth)


def join(below: Certified | None, above: Certified | None) -> tuple[float, float, tuple[Side, ...]]:
    """The lower and the upper threshold, and the sides as they then stand."""
    sides = tuple(found.side for found in (below, above) if found)
    lower = max((high for _, high in below.stretches), default=-math.inf) if below else -math.inf
    upper = min((low for low, _ in above.stretches), default=math.inf) if above else math.inf
    if below is None or above is None:
        cut = upper if below is None else lower
        return cut, cut, sides
    if lower <= upper:
        return lower, upper, sides
    shared = [
        max(low, other_low)
        for low, high in below.stretches
        for other_low, other_high in above.stretches
        if max(low, other_low) <= min(high, other_high)
    ]
    if shared:
        return min(shared), min(shared), sides
    idle = f"Its threshold lies above that for {above.side.name}, and no one cut is certified for both."
    return -math.inf, upper, (below.side._replace(idle=idle), above.side)


def calibrate_binary(
    scores: Any,
    labels: Any,
    *,
    recall: float | None = None,
    specificity: float | None = None,
    precision: float | None = None,
    npv: float | None = None,
    delta: float | None = None,
    positive: Any = None,
    clusters: Any = None,
) -> Binary:
    """Find where to call a case positive, where negative, and where to send it to review.

    A case is positive if its score is at least `upper`, and negative if it is below `lower`. Give one target,
    and nothing is reviewed; or give one for each side.

    Parameters
    ----------
    scores, labels
        One of each a case. Higher scores stand for positives.
    recall, npv
        For `lower`: the share of positives not called negative, or of the cases called negative that are.
    specificity, precision
        For `upper`: the share of negatives not called positive, or of the cases called positive that are.
    delta
        Ask that the targets hold together with probability 1 - delta, not on average. Precision and npv need it.
    positive
        The label of a positive case, unless labels are booleans, or 0 and one other number.
    clusters
        Each case's patient or document. For recall and specificity only.

    Raises
    ------
    InfeasibleError
        If no target can be certified. If one of two cannot, its side decides nothing, with a warning.

    Examples
    --------
    >>> import crcx
    >>> scores, labels = [1, 2, 3, 6, 4, 7, 8, 9], [0, 0, 0, 0, 1, 1, 1, 1]
    >>> crcx.calibrate_binary(scores, labels, recall=0.8, specificity=0.8).predict([3, 5, 7])
    array([ 0, -1,  1], dtype=int8)
    """
    asked = {"recall": recall, "npv": npv, "specificity": specificity, "precision": precision}
    levels = {name: between(level, name) for name, level in asked.items() if level is not None}
    delta = None if delta is None else between(delta, "delta")
    _check_targets(list(levels), delta, clusters)
    check_indexes(scores=scores, labels=labels, clusters=clusters)
    scores = read_scores(scores)
    truth, known = find_labels(labels, len(scores), None if positive is None else as_key(positive, "positive"))
    _check_classes(scores, truth, known)
    names, codes = ([], None) if clusters is None else encode(clusters, "clusters", len(scores))
    share = None if delta is None else delta / len(levels)
    found = {
        TARGETS[name].side: certify(TARGETS[name], level, share, scores, truth, codes) for name, level in levels.items()
    }
    lower, upper, sides = join(found.get("lower"), found.get("upper"))
    if all(side.idle for side in sides):
        raise InfeasibleError(
            " ".join(f"{side.name} {side.level:.15g} cannot be certified. {side.idle}" for side in sides)
        )
    for side in sides:
        if side.idle:
            warn(idleness(side))
    outcome = evaluate_decisions(decide(scores, lower, upper), truth, codes)
    rates = tuple(getattr(outcome, name) for name in RATES)
    seen = Seen(cases=len(truth), positives=int(np.count_nonzero(truth)), clusters=len(names) or None, rates=rates)
    return Binary(Cuts(lower=lower, upper=upper, delta=delta, sides=sides, labels=known, seen=seen))


def _check_targets(names: list[str], delta: float | None, clusters: Any) -> None:
    if not names:
        raise ValueError("give a target: recall or npv for the lower threshold, specificity or precision for the upper")
    for side in ("lower", "upper"):
        if len(own := [name for name in names if TARGETS[name].side == side]) > 1:
            raise ValueError(f"{' and '.join(own)} both set the {side} threshold. Give one target for each side.")
    for name in (name for name in names if not TARGETS[name].monotone):
        if delta is None:
            raise ValueError(f"{name} can be promised only with probability 1 - delta: pass delta too, such as 0.1")
        if clusters is not None:
            raise ValueError(
                f"clusters cannot be used with {name}: no theorem covers cases that depend on each other. Keep one "
                "case of each cluster, or ask for recall and specificity."
            )


def _check_classes(scores: Array, truth: Array, labels: Labels) -> None:
    if not len(truth):
        raise ValueError("scores have no rows to calibrate on")
    if not truth.any():
        raise ValueError(
            f"no case has the positive label, {labels.positive!r}. Name that label with {keyword('positive=')}, or add "
            f"positive "
            'cases. To calibrate on normal cases alone, use calibrate with loss="false_positive_rate".'
        )
    if truth.all():
        raise ValueError(
            "no case is negative. Check the labels, or add negative cases. To calibrate on positives alone, use "
            'calibrate with loss="false_negative_rate".'
        )
    some = slice(None, None, 1 + len(truth) // SAMPLED_ITEMS)
    if standard_errors_above(scores[some].copy(), truth[some].copy()) <= -CLEARLY:
        warn(
            "Positives score clearly lower than negatives, so the decisions will be poor. Negate the scores if they "
            f"are distances, or name the other label with {keyword('positive=')}."
        )
