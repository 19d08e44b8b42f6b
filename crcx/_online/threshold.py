"""The result of `calibrate_online`, and its saved form."""

import math
from typing import Any, NamedTuple, Self

import numpy as np

from crcx._core.arrays import Array, as_column, as_numbers, has_no_rows, refuse_first
from crcx._core.budget import mean_budget, tolerant_level
from crcx._core.course import Course
from crcx._core.errors import Frozen
from crcx._core.frame import Frame
from crcx._core.names import check_indexes
from crcx._core.rounding import RoundedTies
from crcx._core.scorer import Scorer, scorer_of
from crcx._facts import Facts
from crcx._guarantees.base import Expected
from crcx._online.ledger import LEDGER, MOST_MARKS, Ledger, Mark, Outcome, course_of, with_mark
from crcx._online.recent import Recent, counting, read_recent
from crcx._online.report import report
from crcx._results.calibration import Calibration
from crcx._results.checks import check_measured, check_scores
from crcx._rules import Fixed, Rule
from crcx._saved.file import result_record, write_file
from crcx._saved.forms import VERSION, check_version, read_rule, write_rule
from crcx._saved.strict_json import member, require
from crcx._sources.choice import lazy_form
from crcx._text import Columns, Report, Reporting, attributes
from crcx_ext.kernels import Steps, refuse_rises

ONLINE = "online"  # the kind in a saved file
BEYOND_A_MOVE, NARROWING = 4, 0.95  # how far from the last threshold the next is sought first


class State(NamedTuple):
    """Replaced whole, so that an update happens entirely or not at all."""

    t: float
    recent: Recent
    ledger: Ledger
    marks: tuple[Mark, ...]
    reach: float = math.inf


class Online(Frozen, Reporting):
    """A threshold that follows the labelled samples given to `update`. Print it to read what is promised."""

    _loss: Any
    _scorer: Scorer
    _start: Facts  # of the first window, which later input is held against
    _window: int
    _state: State

    def __init__(self, loss: Any, start: Facts, window: int, state: State) -> None:
        vars(self).update(_loss=loss, _scorer=scorer_of(loss), _start=start, _window=window, _state=state)

    def update(self, scores: Any, labels: Any, *, used: Any = None) -> Self:
        """Take labelled rows, and move the threshold. An update that is refused changes nothing.

        `used` is the threshold that the rows were predicted with, or one for each. The default is the present
        `lambda_hat`, which is right only if no update has come between their prediction and their labels.
        """
        start, state, frame = self._start, self._state, self._start.frame
        lazy_form(scores, "an online threshold")
        if has_no_rows(scores, labels):
            return self
        check_scores(self._scorer, start, scores, labels)
        check_indexes(scores=scores, labels=labels, used=used)
        rows = self._scorer.read(scores, labels)
        if rows.frame.geometry != frame.geometry:
            frame.joined(rows.frame)
        check_measured(start, rows.origin)
        steps = rows.steps()
        refuse_rises(steps)
        steps, counted = counting(steps)
        ts = state.t if used is None else _used(used, frame, rows.size)[counted]
        RoundedTies(frame.mirror(ts), frame.cutoff, self._scorer.cut_scores).doubt(scores)
        if len(steps):
            vars(self)["_state"] = self._advanced(steps, ts)
        return self

    def _advanced(self, steps: Steps, ts: Any) -> State:
        state, frame, alpha = self._state, self._start.frame, self._start.guarantee.alpha
        outcome = _outcome(steps, ts, frame, alpha)
        ledger = state.ledger.after(outcome, alpha, frame.bounds[1], largest_in_force=state.t == frame.ends[1])
        recent = state.recent.with_rows(steps, self._window)
        level = ledger.level(alpha)
        t = recent.least_t(lambda n, mass: mean_budget(frame, level, mass), state.t, state.reach)
        reach = max(BEYOND_A_MOVE * abs(t - state.t), NARROWING * state.reach if state.reach < math.inf else 0.0)
        return State(t, recent, ledger, with_mark(state.marks, ledger.mark(frame.mirror(t))), reach)

    @property
    def lambda_hat(self) -> np.float64:
        """The threshold now. Keep it with each prediction, if labels come late."""
        return np.float64(self._start.frame.mirror(self._state.t))

    @property
    def n(self) -> int:
        """How many samples have counted in updates."""
        return self._state.ledger.n

    @property
    def risk(self) -> float:
        """Their mean loss at the thresholds that were used, or NaN."""
        ledger = self._state.ledger
        return ledger.total / ledger.mass if ledger.mass else math.nan

    @property
    def risk_bound(self) -> float | None:
        """What `risk` is at most, whatever the data. None once a loss has been above alpha with the largest set."""
        return self._state.ledger.bound(self._start.guarantee.alpha, self._start.frame.bounds)

    def _now(self) -> Facts:
        return self._start._replace(lambda_hat=self.lambda_hat)

    def predict(self, scores: Any, *, workers: int | None = None) -> Any:
        """The sets for new scores at the present threshold."""
        return Calibration(self._loss, Fixed(self._now())).predict(scores, workers=workers)

    def _course(self) -> tuple[Course, float]:
        """With alpha, for a plot."""
        state = self._state
        return course_of(state.marks, state.ledger.mark(self.lambda_hat)), self._start.guarantee.alpha

    def _record(self) -> dict[str, Any]:
        state = self._state
        settings = {"version": VERSION, "lambda_hat": float(self.lambda_hat), "window": self._window}
        marks = list(map(list, state.marks))
        return {**settings, "ledger": LEDGER.write(state.ledger), "marks": marks, "recent": state.recent.write()}

    def save(self, path: Any) -> None:
        """Write it to a JSON file, atomically, with its window's breakpoints. `crcx.load` carries on from there."""
        write_file(path, ONLINE, {"start": result_record(self._scorer, Fixed(self._start)), **self._record()})

    def __getstate__(self) -> dict[str, Any]:
        return {"loss": self._loss, "start": write_rule(Fixed(self._start)), **self._record()}

    def __setstate__(self, record: dict[str, Any]) -> None:
        vars(self).update(vars(read_online(record["loss"], read_rule(record["start"]), record)))

    def _table(self) -> tuple[None, Columns]:
        return None, attributes([self], "lambda_hat n risk risk_bound")

    def _report(self) -> Report:
        return report(self._scorer, self._now(), self._state.ledger, self._course()[0], self._state.recent.size)

    def __repr__(self) -> str:
        return f"<Online lambda_hat={float(self.lambda_hat)!r}, n={self.n}, risk={self.risk:.6g}; print it for more>"


def _used(used: Any, frame: Frame, rows: int) -> Array:
    lams = as_numbers(used, "used").astype(np.float64)
    lams = as_column(lams, "used", rows) if lams.ndim else np.full(rows, lams)
    outside = ~((frame.domain[0] <= lams) & (lams <= frame.domain[1]))
    refuse_first(outside, lams, None, "used", f"{{}} is not a threshold of this loss, which lie in {frame.domain}.")
    return frame.mirror(lams)


def _outcome(steps: Steps, ts: Any, frame: Frame, alpha: float) -> Outcome:
    ends = steps.at(frame.ends[1]).tolist()
    level = frame.unscale(tolerant_level(frame, alpha))
    weights = steps.parts().firsts.tolist() if frame.pooled else [1.0] * len(ends)
    return Outcome(
        n=len(ends),
        total=math.fsum(steps.at(ts).tolist()),
        mass=math.fsum(weights),
        unreachable=sum(end > level * weight for end, weight in zip(ends, weights, strict=True)),
        all_largest=bool(np.min(ts) == frame.ends[1]) if isinstance(ts, np.ndarray) else ts == frame.ends[1],
    )


def started(loss: Any, start: Facts, recent: Recent, window: int, horizon: int) -> Online:
    ledger = Ledger(horizon)
    lam = float(start.lambda_hat)
    return Online(loss, start, window, State(start.frame.mirror(lam), recent, ledger, (ledger.mark(lam),)))


def read_online(loss: Any, rule: Rule, record: dict[str, Any]) -> Online:
    check_version(record)
    start, frame = rule.facts, rule.facts.frame
    require(loss is not None and isinstance(rule, Fixed) and type(start.guarantee) is Expected, "start")
    lam = member(float, record, "lambda_hat")
    window = member(int, record, "window")
    ledger = member(LEDGER, record, "ledger")
    marks = member(tuple[Mark, ...], record, "marks")
    recent = read_recent(member(dict, record, "recent"), frame)
    require(frame.domain[0] <= lam <= frame.domain[1], "lambda_hat")
    require(recent.size <= window, "window")
    require(all(map(math.isfinite, ledger)) and 0 < ledger.horizon < 2**62 and 0 <= ledger.mass <= ledger.n, "ledger")
    require(max(ledger.lateness, ledger.last_choice, ledger.unreachable) <= ledger.n < 2**62, "ledger")
    require(0 < len(marks) <= MOST_MARKS and all(0 <= mark[0] <= ledger.n for mark in marks), "marks")
    require(np.isfinite(np.array(marks)[:, :3]).all(), "marks")
    return Online(loss, start, window, State(frame.mirror(lam), recent, ledger, marks))
