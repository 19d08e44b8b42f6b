"""What every result does: one predict, one evaluate, one report and one saved form."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, ClassVar, NoReturn

from crcx._core.arrays import has_no_rows
from crcx._core.errors import Frozen
from crcx._core.frame import Frame
from crcx._core.names import check_indexes
from crcx._core.rounding import RoundedTies
from crcx._core.scorer import Measured, Scorer, Words, scorer_of
from crcx._core.threads import using
from crcx._monitor.monitor import Monitor
from crcx._results.checks import check_measured, check_scores
from crcx._results.evaluation import Evaluation, Gathered, evaluate, evaluate_blocks
from crcx._results.report import report
from crcx._results.watched import subject_of
from crcx._rules import ByRatio, Rule
from crcx._saved.file import result_record, write_file
from crcx._saved.forms import all_facts, read_rule, write_rule
from crcx._saved.pickles import read_state, write_state
from crcx._sources.batches import for_each_batch
from crcx._sources.choice import lazy_form
from crcx._sources.dask import map_blocks
from crcx._support import cached
from crcx._text import Report, Reporting


class WithoutLoss(Scorer):
    """Stands in where a result came from `StepLosses`."""

    def __init__(self, frame: Frame) -> None:
        self.loss = None
        self.bounds = frame.bounds
        self.direction = "falls" if frame.cutoff else "rises"

    def words(self) -> Words:
        loss = f"Your StepLosses, in [{self.bounds[0]:g}, {self.bounds[1]:g}]."
        return Words(loss, f"Your own. They grow as lambda {self.direction}.")

    def _refuse(self, *arguments: Any, **keywords: Any) -> NoReturn:
        raise TypeError(
            "this calibration came from StepLosses, so it has no loss to form sets with. Apply lambda_hat yourself, "
            "or calibrate with a crcx.Loss."
        )

    read = sets = measure = _refuse


def _doubting(ties: RoundedTies, call: Callable[..., Any], scores: Any, *labels: Any) -> Any:
    found = call(scores, *labels)
    ties.doubt(scores)
    return found


class Result(Frozen, Reporting):
    _kind: ClassVar[str]  # that of its rule
    _loss: Any
    _rule: Rule

    def __init__(self, loss: Any, rule: Rule) -> None:
        vars(self).update(_loss=loss, _rule=rule)

    def __getstate__(self) -> dict[str, Any]:
        return write_state(self._loss, self._rule)

    def __setstate__(self, state: dict[str, Any]) -> None:
        Result.__init__(self, *read_state(state, self._kind))

    def _report(self) -> Report:
        return report(self._scorer, self._rule)

    @property
    def loss(self) -> Any:
        """The loss, or None after `StepLosses.calibrate`."""
        return self._loss

    def save(self, path: Any) -> None:
        """Write a small JSON file, atomically, that `crcx.load` opens. The curve is left out."""
        write_file(path, self._kind, result_record(self._scorer, self._rule))

    def evaluate_batches(self, batches: Iterable[Any], *, workers: int | None = None) -> Evaluation:
        """`evaluate` on batches that are read once, with the same result bit for bit.

        A batch is (scores, labels); then `by` or `ratios`, if `predict` takes them; and then perhaps clusters.
        """
        argument = self._rule.argument
        gathered = Gathered()

        def add(scores: Any, labels: Any, *extra: Any) -> None:
            given, clusters = (*extra, None)[:2] if argument else (None, (*extra, None)[0])
            check_indexes(scores=scores, labels=labels, clusters=clusters, **{argument: given})
            if not has_no_rows(scores, labels):
                gathered.add(self._measure(scores, labels, given), clusters)

        with using(workers):
            for_each_batch(batches, ["scores", "labels", argument] if argument else ["scores", "labels"], add)
        return gathered.evaluate()

    def monitor(self, *, limit: Any = None, delta: float = 0.05) -> Monitor:
        """An alarm for when the risk on new labelled samples has risen above `limit`.

        While it has not, the chance that the alarm is ever raised is at most `delta`. The default limit is
        `risk_upper_bound()`, or alpha after a promise with delta: about half of all calibrations in expectation
        land above alpha without any drift. For groups or classes, `limit` may be a mapping.

        >>> import crcx
        >>> cal = crcx.calibrate(range(1000), [1] * 1000, loss="false_negative_rate", alpha=0.1)
        >>> monitor = cal.monitor().update([500, 20, 30, 700, 10, 40], [1] * 6)
        >>> monitor.alarm, monitor.alarm_at
        (True, 6)
        """
        light = type(self)(self._loss, read_rule(write_rule(self._rule)))  # without curves, which may be large
        return Monitor(subject_of(light, light._scorer, light._rule, light._measure), limit, delta)

    def _measure(self, scores: Any, labels: Any, given: Any) -> Measured:
        check_scores(self._scorer, self._rule.facts, scores, labels)
        lam = self._rule.thresholds(scores, given)
        measured = self._rule.predictor(self._scorer).measure(scores, labels, lam)
        check_measured(self._rule.facts, measured.origin)
        self._ties.doubt(scores)
        return measured._replace(by=given) if self._rule.argument == "by" else measured

    @cached
    def _scorer(self) -> Scorer:
        return WithoutLoss(self._rule.facts.frame) if self._loss is None else scorer_of(self._loss)

    @cached
    def _ties(self) -> RoundedTies:
        thresholds = [facts.lambda_hat for facts in all_facts(self._rule)]
        if isinstance(self._rule, ByRatio):
            thresholds += self._rule.facts.frame.mirror(self._rule.table.points).tolist()
        return RoundedTies(thresholds, self._rule.facts.frame.cutoff, self._scorer.cut_scores)

    def _predict(self, scores: Any, given: Any, workers: int | None, as_mask: bool = False) -> Any:
        lazy = lazy_form(scores, self._rule.argument)
        predictor = self._rule.predictor(self._scorer)
        check_scores(self._scorer, self._rule.facts, scores)
        if given is not None:
            check_indexes(scores=scores, **{self._rule.argument: given})
        form: Callable[..., Any] = predictor.mask if as_mask else predictor.sets
        lam = self._rule.thresholds(scores, given)
        predict = partial(_doubting, self._ties, partial(form, lam=lam))
        with using(workers):
            return predict(scores) if lazy is None else map_blocks(predict, lazy)

    def _evaluate(
        self, scores: Any, labels: Any, given: Any, by: Any, clusters: Any, workers: int | None, whole: str = ""
    ) -> Evaluation:
        """`whole` names a further reason to need all the rows at once."""
        if by is not None or clusters is not None:
            whole = "clusters" if by is None else "by"
        lazy = lazy_form(scores, self._rule.argument or whole)
        facts = self._rule.facts
        per_row = {"by": by, "clusters": clusters, self._rule.argument: given}
        check_scores(self._scorer, facts, scores, labels)
        check_indexes(scores=scores, labels=labels, **per_row)
        measure = partial(self._rule.predictor(self._scorer).measure, lam=self._rule.thresholds(scores, given))
        measure = partial(_doubting, self._ties, measure)
        if lazy is not None:
            found, origin = evaluate_blocks(measure, lazy, labels)
        else:
            with using(workers):
                measured = measure(scores, labels)
            found = evaluate(measured, by, clusters)
            origin = measured.origin
        check_measured(facts, origin)
        return found
