"""A threshold that follows the data, after Gibbs and Candes (2021), arXiv:2106.00170."""

import hashlib
import math
import threading
from typing import Any, NamedTuple, Self, Unpack, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

from crcx._guarantees.expected import Expected
from crcx._guarantees.fit import Fit, Options, fit_rows
from crcx._input.arrays import Array, Data, as_column, as_items, as_numbers, flat, refuse_first
from crcx._input.checks import Frozen, announce, warn, whole_number
from crcx._input.precision import Retyping
from crcx._input.spec import UNKNOWN
from crcx._methods.driver import source_for
from crcx._results.evaluation import Breakdown, Evaluation
from crcx._results.monitor import History
from crcx._results.one_threshold import Calibration, engine_for
from crcx._results.report import OTHER_TYPES, Report, Reporting, Table, attributes, unbroken
from crcx._results.results import Measuring
from crcx._results.saving import (
    VERSION,
    Added,
    Form,
    Record,
    Saved,
    check_version,
    member,
    read_array,
    read_fit,
    require,
    with_provenance,
    write_fit,
)
from crcx._solver.arguments import read_arguments
from crcx._solver.budget import mean_budget, printed_up, tolerant_level
from crcx._solver.engine import Engine, check_all_rows
from crcx._solver.rows import FAR, counted_rows, rows_of
from crcx._solver.solver import Budget, Source, Window, settle, solve
from crcx._solver.sources import LEAST_LIMIT, prepare, require_samples
from crcx._solver.traits import LossSpec, Words
from crcx.losses._base import as_engine
from crcx.losses._own import Loss
from crcx_ext.kernels import Steps, Tally, build_steps, concatenate_steps, refuse_rises, scan_steps

MOST_MARKS = 256
Mark = tuple[float, float, float, float]  # the fields of a `History`
BLOCK_POINTS = 1 << 14  # a block that has so many takes no more rows, so that an update copies little
ONLINE = "online"  # the kind in a saved file
REMEMBERED_BATCHES = 4096  # that were predicted, and whose labels have not come
DIGESTED = 16  # rows of a batch, and the square of that many scores
PREDICTING = threading.Lock()  # threads may share predict, which notes its batches
LEAST_WINDOW, LEAST_HORIZON = 1000, 200  # by default
LEAST_LOSSES, ENOUGH_LOSSES = 2, 10  # that alpha allows over a window, or over a horizon
BEYOND_A_MOVE, NARROWING = 4, 0.95  # how far from the last threshold the next is sought first


class Update(NamedTuple):
    """Of the samples of one update that count."""

    n: int
    total: float  # of their losses at the thresholds that were used
    mass: float
    unreachable: int
    all_largest: bool  # every one was predicted with the largest set


class Ledger(NamedTuple):
    horizon: int
    credit: float = 0.0
    n: int = 0
    total: float = 0.0
    mass: float = 0.0
    unreachable: int = 0
    lateness: int = 0  # the m of the bound
    last_choice: int = 0  # n when sets other than the largest were last in force
    assumed: int = 0  # samples that came without the threshold that they were predicted with

    def after(self, update: Update, alpha: float, most: float, largest_in_force: bool) -> "Ledger":
        """The credit is above -alpha H while the sets are not the largest. It falls further only by the losses of
        samples that were predicted then, so those are all the lateness that the bound must allow for.
        """
        horizon = max(self.horizon, 2 * update.n)
        n = self.n + update.n
        last_choice = self.last_choice if largest_in_force else self.n
        return Ledger(
            horizon=horizon,
            credit=min(self.credit + (alpha * update.mass - update.total), (most - alpha) * horizon),
            n=n,
            total=self.total + update.total,
            mass=self.mass + update.mass,
            unreachable=self.unreachable + update.unreachable,
            lateness=max(self.lateness, update.n if update.all_largest else n - last_choice),
            last_choice=last_choice,
        )

    def level(self, alpha: float) -> float:
        return alpha + self.credit / self.horizon

    def bound(self, alpha: float, bounds: tuple[float, float]) -> float | None:
        if self.unreachable:
            return None
        slack = (alpha - bounds[0]) * self.horizon + (bounds[1] - alpha) * self.lateness
        return alpha + slack / self.mass if self.mass else math.inf

    def mark(self, lam: float) -> Mark:
        return float(self.n), self.total, self.mass, lam


LEDGER = Form(
    Ledger,
    horizon=int,
    credit=float,
    n=int,
    total=float,
    mass=float,
    unreachable=int,
    lateness=int,
    last_choice=int,
    assumed=Added(int, 0),
)


def with_mark(marks: tuple[Mark, ...], mark: Mark) -> tuple[Mark, ...]:
    """They stay about evenly spread, and never more than `MOST_MARKS`."""
    gap = 2 * mark[0] / MOST_MARKS
    if mark[0] - marks[-1][0] < gap:
        return marks
    if len(marks) == MOST_MARKS:
        marks = tuple({own[0] // gap: own for own in reversed(marks)}.values())[::-1]
    return (*marks, mark)


def history_of(marks: tuple[Mark, ...], now: Mark) -> History:
    counts, *others = np.array(marks if marks[-1][0] == now[0] else (*marks, now)).T
    return History(counts.astype(np.int64), *others)


class Recent(Source):
    """It never changes, so a refused update leaves it whole."""

    limit = LEAST_LIMIT
    inputs = UNKNOWN

    def __init__(self, spec: LossSpec, blocks: list[Steps], size: int) -> None:
        self.spec, self.blocks, self.size = spec, blocks, size

    def with_rows(self, steps: Steps, most: int) -> "Recent":
        """The rows must all count."""
        if len(steps) >= most:  # a copy, which lets go of the others
            return Recent(self.spec, [concatenate_steps([steps.between(len(steps) - most, len(steps))])], most)
        blocks = list(self.blocks)
        size = self.size + len(steps)
        while size > most:
            oldest = blocks.pop(0)
            if size - len(oldest) < most:
                blocks.insert(0, oldest.between(size - most, len(oldest)))
            size = max(size - len(oldest), most)
        joined = [blocks.pop()] if blocks and blocks[-1].points_held < BLOCK_POINTS else []
        return Recent(self.spec, [*blocks, concatenate_steps([*joined, steps])], size)

    def fold(self, window: Window) -> Tally:
        tally = Tally(*window)
        for block in self.blocks:
            scan_steps(block, self.spec.bounds, None, False, tally, self.spec.pooled)
        return tally

    def least_t(self, budget_for: Budget, near: float, reach: float) -> float:
        """Where it looks first affects only the time."""
        low, high = (max(near - reach, -FAR), min(near + reach, FAR)) if abs(near) + reach < FAR else (-FAR, FAR)
        found = settle(self.spec, self.fold(Window(low, high, self.limit)), budget_for)
        return (found or solve(self, budget_for, False, Window())).t

    def write(self) -> dict[str, Any]:
        """As `StepLosses.from_flat` takes them, but along t."""
        firsts, points, values, offsets = concatenate_steps(self.blocks).parts()
        return {"points": points, "values": np.insert(values, offsets[:-1], firsts), "offsets": offsets}


def counting(steps: Steps) -> tuple[Steps, Any]:
    """The rows that count, and the index that picks them."""
    counted = counted_rows(steps)
    if counted.all():
        return steps, slice(None)
    rows = np.flatnonzero(counted)
    return steps.take(rows), rows


def read_recent(record: dict[str, Any], spec: LossSpec) -> Recent:
    points, values = (read_array(record, name, float) for name in ("points", "values"))
    offsets = read_array(record, "offsets", int)
    require(len(offsets) > 1 and len(values) == len(points) + len(offsets) - 1, "recent")
    steps = build_steps(points, values, offsets, None, spec.bounds, spec.ends, False)
    refuse_rises(steps)
    return Recent(spec, [steps], len(steps))


def _bound(fit: Fit, ledger: Ledger, words: Words) -> str:
    alpha, (least, most) = fit.guarantee.alpha, fit.spec.bounds
    bound = ledger.bound(alpha, (least, most))
    if bound is None:
        return (
            f"None: the promise is void. {ledger.unreachable:,} of the {ledger.n:,} samples cannot reach alpha even "
            f"with the {words.safest} set, and such losses have voided it. The threshold still follows the data."
        )
    if bound >= most:
        return "None yet that says anything: it takes more labelled samples."
    own = "(alpha - A)" if least else "alpha"
    formula = unbroken(f"alpha + ({own} H + m (B - alpha)) / T")
    return (
        f"So far the mean loss is at most {printed_up(bound)}. That is {formula}, with the horizon "
        f"{unbroken(f'H = {ledger.horizon:,}')}, {unbroken(f'T = {ledger.mass:,.10g}')}, and "
        f"{unbroken(f'm = {ledger.lateness:,}')} to allow for samples that were predicted before their labels came."
    )


def _threshold(fit: Fit, ledger: Ledger, samples: int, words: Words) -> str:
    boldest, safest = map(fit.spec.mirror, fit.spec.ends)
    sets = {boldest: f" (the {words.boldest} sets)", safest: f" (the {words.safest} sets)"}.get(fit.lambda_hat, "")
    level = ledger.level(fit.guarantee.alpha)
    return f"lambda_hat = {float(fit.lambda_hat)!r}{sets}, from the last {samples:,} samples at the level {level:.6g}"


def _report_of(engine: Engine, fit: Fit, ledger: Ledger, history: History, samples: int) -> Report:
    words = engine.words
    promise = (
        f"The long-run mean loss over the samples given to update is at most alpha = {fit.guarantee.alpha:g}, plus a "
        "term that shrinks as they add up, however the data drift. Nothing is promised for the next sample, nor for "
        "any short stretch."
    )
    assumed = (
        f"No sample's loss is above alpha with the {engine.words.safest} set. Samples whose labels never come are not "
        "covered. One that comes without used= is taken to have been predicted at the threshold in force at its "
        "update, so pass that if labels come late."
    )
    if ledger.assumed:
        assumed += f" That was assumed for {ledger.assumed:,} of the {ledger.n:,} samples."
    entries = [
        ("Promise", promise),
        ("Threshold", _threshold(fit, ledger, samples, engine.words)),
        ("Next", "Use predict on new scores, and give each sample to update once its label has come."),
        ("Bound", _bound(fit, ledger, engine.words)),
        ("Seen", history.seen("sample")),
        ("Assumes", assumed),
        ("Loss", words.loss),
        ("Sets", words.sets),
        ("", OTHER_TYPES),
        ("Classes", words.classes),
        ("Labels", engine.coding.describe(fit.inputs) if engine.coding else ""),
    ]
    return Report(f"Online risk control: {type(engine.loss).__name__}", entries)


class State(NamedTuple):
    """Replaced whole, so that an update happens entirely or not at all."""

    t: float
    recent: Recent
    ledger: Ledger
    marks: tuple[Mark, ...]
    reach: float = math.inf


class Online(Frozen, Reporting, Saved):
    """A threshold that follows the labelled samples given to `update`. Print it to read what is promised.

    It comes from `calibrate_online`.
    """

    __module__ = "crcx"

    _loss: Any
    _engine: Engine
    _start: Fit  # of the first window, which later input is held against
    _window: int
    _state: State
    _predicted: dict[str | None, float]  # the threshold that each of the latest batches got, by its digest

    def __init__(self, engine: Engine, start: Fit, window: int, state: State) -> None:
        vars(self).update(_loss=engine.loss, _engine=engine, _start=start, _window=window, _state=state)
        vars(self)["_predicted"] = {}

    def update(self, scores: Data, labels: Data, *, used: ArrayLike | None = None) -> Self:
        """Take labelled rows, and move the threshold. An update that is refused changes nothing.

        `used` is the threshold that the rows were predicted with, or one for each. The default is the present
        `lambda_hat`, which is right only if no update has come between their prediction and their labels. So it is
        refused for a batch that `predict` is known to have had at an earlier threshold.
        """
        start, spec = self._start, self._start.spec
        given = read_arguments(self._engine, (scores, labels), "an online threshold", start.inputs, used=used)
        if given.is_empty:
            return self
        digest = _digest(given.scores) if self._predicted else None
        if used is None and (then := self._predicted.get(digest, self.lambda_hat)) != self.lambda_hat:
            raise ValueError(
                f"these rows were predicted at the threshold {then!r}, and it has moved since. Keep lambda_hat with "
                "each prediction, and pass it back as used=."
            )
        retyping = Retyping(self._engine.rounding._replace(only_cuts=False), start.inputs.dtype, given.form.dtype)
        rows = self._engine.read(retyping.scores(given.scores), given.labels)
        if rows.spec.geometry != spec.geometry:
            spec.joined(rows.spec)
        start.inputs.check_labelled(rows.inputs)
        steps = rows.steps()
        refuse_rises(steps)
        steps, counted = counting(steps)
        lams = self.lambda_hat if used is None else _used(given.used, spec, rows.size)[counted]
        ts = spec.mirror(start.threshold(retyping, lams))
        if len(steps):
            vars(self)["_state"] = self._advanced(steps, ts, assumed=0 if used is not None else len(steps))
        self._predicted.pop(digest, None)
        return self

    def _advanced(self, steps: Steps, ts: Any, assumed: int) -> State:
        state, spec, alpha = self._state, self._start.spec, self.alpha
        update = _update_of(steps, ts, spec, alpha)
        ledger = state.ledger.after(update, alpha, spec.bounds[1], largest_in_force=state.t == spec.ends[1])
        ledger = ledger._replace(assumed=state.ledger.assumed + assumed)
        recent = state.recent.with_rows(steps, self._window)
        level = ledger.level(alpha)
        t = recent.least_t(lambda n, mass: mean_budget(spec, level, mass), state.t, state.reach)
        reach = max(BEYOND_A_MOVE * abs(t - state.t), NARROWING * state.reach if state.reach < math.inf else 0.0)
        return State(t, recent, ledger, with_mark(state.marks, ledger.mark(spec.mirror(t))), reach)

    @property
    def lambda_hat(self) -> np.float64:
        """The threshold now. Keep it with each prediction, if labels come late."""
        return np.float64(self._start.spec.mirror(self._state.t))

    @property
    def alpha(self) -> float:
        """The long-run mean loss that was asked for."""
        return self._start.guarantee.alpha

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
        return self._state.ledger.bound(self.alpha, self._start.spec.bounds)

    def _now(self) -> Calibration:
        """The present threshold, as a result that forms and measures sets."""
        now = vars(self).get("_last")
        if now is None or now.lambda_hat != self.lambda_hat:
            fit = self._start._replace(lambda_hat=self.lambda_hat, feasible=True)  # the promise stands at any start
            now = vars(self)["_last"] = Calibration(self._engine, fit)
        return now

    def predict(self, scores: Data, *, workers: int | None = None) -> Array:
        """Returns the sets for new scores at the present threshold."""
        return self._predict(scores, workers, as_mask=False)

    def predict_mask(self, scores: Data, *, workers: int | None = None) -> NDArray[np.bool_]:
        """Returns the same as booleans in the scores' shape."""
        return self._predict(scores, workers, as_mask=True)

    def _predict(self, scores: Data, workers: int | None, as_mask: bool) -> Array:
        now = self._now()
        given = now._given((scores,))
        sets = now._predict(given, workers, as_mask)
        if not given.is_lazy and (digest := _digest(given.scores)):
            with PREDICTING:
                self._predicted.pop(digest, None)  # so that it becomes the latest
                self._predicted[digest] = float(now.lambda_hat)
                if len(self._predicted) > REMEMBERED_BATCHES:
                    del self._predicted[next(iter(self._predicted))]
        return sets

    @overload
    def evaluate(self, scores: Data, labels: Data, *, by: None = None, **options: Unpack[Measuring]) -> Evaluation: ...
    @overload
    def evaluate(self, scores: Data, labels: Data, *, by: Data, **options: Unpack[Measuring]) -> Breakdown: ...
    def evaluate(
        self,
        scores: Data,
        labels: Data,
        *,
        by: Data | None = None,
        clusters: Data | None = None,
        workers: int | None = None,
    ) -> Evaluation:
        """Returns an `Evaluation` of the present threshold, as `Calibration.evaluate` does. It does not move it."""
        now = self._now()
        return now._evaluate(now._given((scores, labels), by=by, clusters=clusters), workers)

    def _history(self) -> tuple[History, float]:
        """With alpha, for a plot."""
        state = self._state
        return history_of(state.marks, state.ledger.mark(self.lambda_hat)), self.alpha

    def _record(self) -> dict[str, Any]:
        state = self._state
        settings = {"version": VERSION, "lambda_hat": float(self.lambda_hat), "window": self._window}
        marks = list(map(list, state.marks))
        return {**settings, "ledger": LEDGER.write(state.ledger), "marks": marks, "recent": state.recent.write()}

    def _file_record(self) -> Record:
        start = Calibration(self._engine, self._start)._file_record()
        return {"kind": ONLINE, "start": start, **self._record(), **self._waiting()}

    def _waiting(self) -> Record:
        return {"predicted": self._predicted.copy()} if self._predicted else {}

    def __getstate__(self) -> Record:
        start = {"loss": self._loss, "start": write_fit(self._start), "provenance": self._provenance}
        return start | self._record() | self._waiting()

    def __setstate__(self, record: Record) -> None:
        loss, start = record["loss"], read_fit(record["start"])
        vars(self).update(vars(read_online(Calibration(engine_for(loss, start.spec, start.inputs), start), record)))
        with_provenance(self, record.get("provenance", {}))

    def _table(self) -> Table:
        return [], attributes([self], "lambda_hat n risk risk_bound")

    def _report(self) -> Report:
        state, fit = self._state, self._start._replace(lambda_hat=self.lambda_hat)
        return _report_of(self._engine, fit, state.ledger, self._history()[0], state.recent.size)

    def __repr__(self) -> str:
        return f"<Online lambda_hat={float(self.lambda_hat)!r}, n={self.n}, risk={self.risk:.6g}; print it for more>"


def _digest(scores: Data) -> str | None:
    """Of the shape and some of the scores, whatever they came in. None for what only a user's own loss can read."""
    try:
        items = as_items(scores, "scores")
    except (TypeError, ValueError):
        return None
    values = flat(items[:: 1 + len(items) // DIGESTED])
    some = values[:: 1 + len(values) // DIGESTED**2].astype(np.float64)
    return hashlib.blake2b(np.append(some, [len(items), len(values)]).tobytes(), digest_size=8).hexdigest()


def _used(used: Any, spec: LossSpec, rows: int) -> Array:
    lams = as_numbers(used, "used").astype(np.float64)
    lams = as_column(lams, "used", rows) if lams.ndim else np.full(rows, lams)
    outside = ~((spec.domain[0] <= lams) & (lams <= spec.domain[1]))
    refuse_first(outside, lams, None, "used", f"{{}} is not a threshold of this loss, which lie in {spec.domain}.")
    return lams


def _update_of(steps: Steps, ts: Any, spec: LossSpec, alpha: float) -> Update:
    ends = steps.at(spec.ends[1]).tolist()
    level = spec.unscale(tolerant_level(spec, alpha))
    weights = steps.parts().firsts.tolist() if spec.pooled else [1.0] * len(ends)
    return Update(
        n=len(ends),
        total=math.fsum(steps.at(ts).tolist()),
        mass=math.fsum(weights),
        unreachable=sum(end > level * weight for end, weight in zip(ends, weights, strict=True)),
        all_largest=bool(np.min(ts) == spec.ends[1]) if isinstance(ts, np.ndarray) else ts == spec.ends[1],
    )


def read_online(first: object, record: Record) -> Online:
    check_version(record)
    require(isinstance(first, Calibration) and first.loss is not None, "start")
    assert isinstance(first, Calibration)
    engine, start = first._engine, first._fit
    spec = start.spec
    require(type(start.guarantee) is Expected, "start")
    lam = member(float, record, "lambda_hat")
    window = member(int, record, "window")
    ledger = member(LEDGER, record, "ledger")
    marks = member(tuple[Mark, ...], record, "marks")
    recent = read_recent(member(dict, record, "recent"), spec)
    require(spec.domain[0] <= lam <= spec.domain[1], "lambda_hat")
    require(recent.size <= window, "window")
    require(all(map(math.isfinite, ledger)) and 0 < ledger.horizon < 2**62 and 0 <= ledger.mass <= ledger.n, "ledger")
    require(max(ledger.lateness, ledger.last_choice, ledger.unreachable) <= ledger.n < 2**62, "ledger")
    require(0 < len(marks) <= MOST_MARKS and all(0 <= mark[0] <= ledger.n for mark in marks), "marks")
    require(np.isfinite(np.array(marks)[:, :3]).all(), "marks")
    online = Online(engine, start, window, State(spec.mirror(lam), recent, ledger, marks))
    predicted = member(Added(dict, {}), record, "predicted")
    online._predicted.update({digest: member(float, predicted, digest) for digest in predicted})
    return online


def calibrate_online(
    scores: Data, labels: Data, *, loss: Loss | str, alpha: float, window: int | None = None, horizon: int | None = None
) -> Online:
    """Start a threshold that keeps the long-run mean loss at `alpha`, however the data drift.

    Give it each labelled sample with `update`. Its threshold is always the exact one for the last samples, at a
    level that falls after losses above alpha and rises after those below. Nothing is promised for the next sample.

    Parameters
    ----------
    scores, labels
        The rows to start from, oldest first, as in `calibrate`.
    loss
        A monotone `Loss`, or the snake_case name of a built-in one.
    alpha
        The long-run mean loss to allow.
    window
        How many of the latest samples the threshold is calibrated on. Their breakpoints are kept. Default: 1000, or
        10 / alpha if that is more, with alpha as a share of the loss's range.
    horizon
        Over about how many samples an excess of loss is paid back. A short one reacts sooner, and makes the
        threshold jump more. It is raised to twice the largest update. Default: 200, or 10 / alpha if that is more.
        Where this or the window is under 2 / alpha, there is a warning.

    Returns
    -------
    Online
        With `predict` and `update`.

    See Also
    --------
    Calibration.monitor : Keep one threshold, and raise an alarm when its promise breaks.

    Examples
    --------
    >>> import crcx
    >>> online = crcx.calibrate_online(range(100), [1] * 100, loss="false_negative_rate", alpha=0.1)
    >>> float(online.lambda_hat), float(online.update([-1, -2, -3], [1, 1, 1]).lambda_hat)
    (9.0, 4.0)
    """
    given = read_arguments(as_engine(loss), (scores, labels), "calibrate_online")
    engine, rows = given.engine, prepare(source_for(given)).source.rows()
    guarantee = Options().guarantee(rows.spec, alpha)
    enough = math.ceil(ENOUGH_LOSSES / tolerant_level(rows.spec, guarantee.alpha))
    window = max(LEAST_WINDOW, enough) if window is None else whole_number(window, "window", 1)
    horizon = max(LEAST_HORIZON, enough) if horizon is None else whole_number(horizon, "horizon", 1)
    check_all_rows(engine, [rows.inputs], counts := rows.counts(None))
    steps = rows.steps()
    refuse_rises(steps)
    steps, _ = counting(steps)
    require_samples(len(steps), rows.size)
    recent = Recent(rows.spec, [], 0).with_rows(steps, window)
    start = fit_rows(rows_of(recent.blocks[0], rows.spec, rows.inputs), alpha, Options(curve=False))
    # Too few samples are no concern: the sets are the largest until more have come, and the promise stands.
    if (concern := start.concern(engine.words)) and concern.fatal:
        announce(concern)
    announce(engine.words.on(counts))
    _doubt_lengths(start, engine.words, window, horizon, enough)
    ledger, lam = Ledger(horizon), float(start.lambda_hat)
    return Online(engine, start, window, State(start.spec.mirror(lam), recent, ledger, (ledger.mark(lam),)))


def _doubt_lengths(start: Fit, words: Words, window: int, horizon: int, enough: int) -> None:
    """Where one loss uses up all that they allow, the safest sets follow until it is paid back."""
    level = start.spec.scale(start.guarantee.alpha)
    if min(window, horizon) * level < LEAST_LOSSES:
        warn(
            f"At alpha = {start.guarantee.alpha:g}, a window of {window:,} and a horizon of {horizon:,} will often "
            f"give the {words.safest} sets, even without drift. Pass window={max(window, enough)} and "
            f"horizon={max(horizon, enough)}, or more."
        )
