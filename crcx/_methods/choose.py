"""Choosing the cheapest of some configurations that meets every limit on its risks."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from crcx._guarantees.inequalities import P_VALUES
from crcx._input.arrays import Array, Data, as_numbers
from crcx._input.checks import Frozen, InfeasibleError, between, listing, one_of, seed_or_fresh
from crcx._input.configurations import (
    Losses,
    TableReader,
    Totals,
    by_risk,
    column_means,
    has_whole_type,
)
from crcx._input.containers import index_of, names_of_columns
from crcx._input.keys import Key, as_group, as_key, encode, one_for_each
from crcx._results.evaluation import Evaluation, summarise
from crcx._results.report import Columns, Entries, Findings, Report, Reporting, Table, cell, unbroken
from crcx._results.saving import (
    VERSION,
    Form,
    Record,
    Saved,
    check_version,
    member,
    require,
    typed,
    with_provenance,
)
from crcx._solver.engine import Measured
from crcx_ext.kernels import SPELLING, keyword, permutation

BINOMIAL = "binomial"
CHOICE = "choice"  # its kind in saved files
METHODS = ("holm", "pareto")
UNNAMED = "risk"  # the name of that of a single table
SET_ASIDE = 4  # Pareto testing orders the configurations on one sample in so many
NEAR_MISSES = 3
AS_LOSSES = "A loss must be 1 for a failure: if these are successes, pass 1 minus them."
AS_FLAGS = "Give a column in which 1 is good as --success COLUMN=SHARE, and one in which 1 is bad as --risk."

Tables: TypeAlias = Data | Mapping[Any, Data]


class Risk(NamedTuple):
    """On the samples that were tested."""

    name: Key
    alpha: float
    inequality: str
    sums: Sequence[float]  # for each configuration
    counts: Sequence[int] | None  # the same, if only some samples count
    could_be_binomial: bool

    def means(self, n: int) -> Array:
        counts = np.array(n if self.counts is None else self.counts)
        return np.divide(self.sums, counts, out=np.full(len(self.sums), np.nan), where=counts > 0)

    def p_values(self, n: int) -> Array:
        counts = n if self.counts is None else np.array(self.counts)
        return np.where(counts, P_VALUES[self.inequality](np.array(self.sums), counts, self.alpha), 1.0)


class Trial(NamedTuple):
    """All that is known of one choice. Configurations are given by their places."""

    configurations: Sequence[Any]
    risks: Sequence[Risk]
    method: str
    delta: float
    n: int  # samples that were tested
    set_aside: int
    seed: int | None
    clustered: bool
    costs: Sequence[float]
    has_costs: bool  # else they are the order of the columns
    p_values: Sequence[float]
    order: Sequence[int]  # of the tests
    passed: int  # so many, from the first

    def certified(self) -> list[int]:
        return sorted(self.order[: self.passed], key=lambda place: (self.costs[place], place))


def holm(p_values: Array, delta: float) -> tuple[Array, Array]:
    """The order of the tests, and the level of each."""
    return np.argsort(p_values, kind="stable"), delta / np.arange(len(p_values), 0, -1)


def pareto_order(costs: Array, danger: Array) -> Array:
    """From the safest: the configurations that are strictly safer than all cheaper ones."""
    order = np.lexsort((danger, costs))
    safest_before = np.minimum.accumulate(danger[order])[:-1]
    return order[np.append(True, danger[order][1:] < safest_before)][::-1]


def _danger(risks: Sequence[Risk], n: int) -> Array:
    """By how many deviations each configuration's worst risk lies above its limit."""
    excess = [(risk.means(n) - risk.alpha) / np.sqrt(risk.alpha * (1 - risk.alpha)) for risk in risks]
    worst = np.max(excess, 0)
    return np.where(np.isnan(worst), np.inf, worst)


@dataclass(frozen=True, eq=False, repr=False)
class ChoiceEvaluation(Findings, Mapping[Any, Evaluation]):
    """A mapping from each risk's name to its `Evaluation` for the chosen configuration."""

    __module__ = "crcx"

    _best: object
    _alphas: dict[Any, float]
    _found: dict[Any, Evaluation]

    def __getitem__(self, name: object) -> Evaluation:
        return self._found[name]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._found)

    def __len__(self) -> int:
        return len(self._found)

    @property
    def risk(self) -> Any:
        """The mean loss, or for named risks a mapping to each one's."""
        return _one_or_each({name: own.risk for name, own in self.items()})

    def _table(self) -> Table:
        columns = {name: [getattr(own, name) for own in self.values()] for name in ("risk", "standard_error", "n")}
        return ["name"], {"name": list(self), "alpha": list(self._alphas.values()), **columns}

    def _report(self) -> Report:
        return Report(f"The risks of {self._best!r}", columns=self._table()[1])

    def __repr__(self) -> str:
        return str(self)


def _one_or_each(values: dict[Any, float]) -> Any:
    return values[UNNAMED] if list(values) == [UNNAMED] else values


class Choice(Frozen, Reporting, Saved):
    """What `choose` gives. Its frame has a row for each configuration, with its risks, p and cost."""

    __module__ = "crcx"

    _trial: Trial

    def __init__(self, trial: Trial) -> None:
        vars(self)["_trial"] = trial

    @property
    def best(self) -> Any:
        """The name of the cheapest certified configuration, and of equals the first."""
        return self.certified[0]

    @property
    def certified(self) -> list[Any]:
        """The names of all that are certified, from the cheapest. The promise holds for all of them together."""
        return [self._trial.configurations[place] for place in self._trial.certified()]

    @property
    def alpha(self) -> Any:
        """The limit, or for named risks a mapping to each one's."""
        return _one_or_each({risk.name: risk.alpha for risk in self._trial.risks})

    @property
    def delta(self) -> float:
        """The chance that some certified configuration breaks a limit."""
        return self._trial.delta

    @property
    def seed(self) -> int | None:
        """What repeats the shuffle of Pareto testing, or None."""
        return self._trial.seed

    def evaluate(
        self, losses: Tables, *, counted: Tables | None = None, clusters: Data | None = None
    ) -> ChoiceEvaluation:
        """Returns the risks of `best` on held-out samples, as a mapping from each risk's name to an `Evaluation`.

        The arguments are as in `choose`. In place of a table, the one column of `best` will do.
        """
        trial = self._trial
        tables, marks = by_risk(losses, "losses", UNNAMED), _counted_by_risk(counted, losses)
        if tables.keys() != {risk.name for risk in trial.risks}:
            raise ValueError(
                f"losses must have the risks that were tested: {listing([own.name for own in trial.risks])}"
            )
        if marks.keys() != (partial := {risk.name for risk in trial.risks if risk.counts is not None}):
            raise ValueError(f"counted must be given for the same risks as when choosing: {listing(partial) or 'none'}")
        reader, found = TableReader(), {}
        for name in (risk.name for risk in trial.risks):
            own = Losses(self._column(reader, *tables[name]), tables[name][1])
            if name in marks:
                own = own._replace(counted=self._column(reader, *marks[name]), counted_name=marks[name][1])
            own.totals()  # for its checks
            values = own.table if own.counted is None else np.where(own.counted, own.table, np.nan)
            codes = _clusters(clusters, reader, bool(marks))
            found[name] = summarise(Measured(values[:, 0].astype(float), np.full(len(values), np.nan)), codes)
        return ChoiceEvaluation(self.best, {risk.name: risk.alpha for risk in trial.risks}, found)

    def _column(self, reader: TableReader, given: Data, name: str) -> Array:
        """That of the best, as a table."""
        configurations, place = self._trial.configurations, self._trial.certified()[0]
        table, names = as_numbers(given, name), names_of_columns(given)
        if table.ndim == 1:
            if (own := getattr(given, "name", None)) in configurations and own != self.best:
                raise ValueError(f"{name} is the column {own!r}, but {self.best!r} was chosen")
            table, place = table[:, None], 0
        elif names is not None and self.best in names:
            place = names.index(self.best)
        elif names is not None and list(configurations) != list(range(len(configurations))):
            raise ValueError(f"{name} has no column {self.best!r}, which was chosen. It has {listing(names)}.")
        elif table.shape[1:] != (len(configurations),):
            raise ValueError(f"{name} must have shape (m, {len(configurations)}) as when choosing, not {table.shape}")
        reader.check_index(given, name)
        return reader.read(table[:, place : place + 1], name)

    def _file_record(self) -> Record:
        names = [as_group(name, "the names of the configurations") for name in self._trial.configurations]
        return self._record() | {"configurations": names}

    def __getstate__(self) -> Record:
        return self._record() | {"provenance": self._provenance}

    def _record(self) -> Record:
        trial = self._trial
        lists = {"configurations": list(trial.configurations), "risks": list(map(RISK.write, trial.risks))}
        return {"version": VERSION, "kind": CHOICE, **TRIAL.write(trial), **lists}

    def __setstate__(self, state: Record) -> None:
        vars(self)["_trial"] = _read_trial(state, state["configurations"])
        with_provenance(self, state.get("provenance", {}))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Choice) and self._trial == other._trial

    def __hash__(self) -> int:
        return hash(self._trial)

    def _table(self) -> Table:
        trial = self._trial
        certified = set(trial.certified())
        last: dict[str, Any] = {
            "p": list(trial.p_values),
            "cost": list(trial.costs),
            "certified": [place in certified for place in range(len(trial.costs))],
        }
        columns: dict[str, Any] = {"configuration": list(trial.configurations)}
        for risk in trial.risks:
            name = str(risk.name)
            while name in columns or name in last:
                name = f"risk {name}"
            columns[name] = risk.means(trial.n).tolist()
        return ["configuration"], columns | last

    def _report(self) -> Report:
        trial = self._trial
        best = trial.certified()[0]
        unit = "cluster" if trial.clustered else "sample"
        promise = (
            f"With probability at least {1 - trial.delta:.15g} ({unbroken(f'delta = {trial.delta:g}')}) over the "
            f"{unit}s, every certified configuration, and so the chosen one, has a mean loss within every limit."
        )
        assumed = (
            f"These {unit}s and new ones are independent and drawn alike (i.i.d.). The configurations must have been "
            "fixed without these rows: none was fitted, tuned or shortlisted on them."
        )
        rank = f"the cheapest that is certified, at a cost of {cell(trial.costs[best])}"
        rank = rank if trial.has_costs else "the first that is certified, as no cost was given"
        entries: Entries = [
            ("Promise", promise),
            ("Choice", f"{self.best!r}: {rank}"),
            ("Next", "Use that configuration as it was run here. One that is changed needs a new test."),
            ("Certified", f"{trial.passed:,} of {len(trial.costs):,}: {listing(self.certified, most=5)}"),
            *(("Risk", _beside_its_limit(risk, best, trial.n)) for risk in trial.risks),
            ("Columns", _directions(self._provenance.get("columns", {}))),
            ("Assumes", assumed),
            ("Method", _method(trial, unit)),
            ("Hint", _hint(trial)),
        ]
        misses = [own for own in _failures(trial) if (trial.costs[own], own) < (trial.costs[best], best)][:NEAR_MISSES]
        if misses:
            which = "cost no more" if trial.has_costs else "come earlier"
            entries.append(("Failed", f"Of those that {which} and are not certified, these came nearest."))
        return Report("Choice among configurations", entries, self._rows(misses) if misses else None)

    def _rows(self, places: list[int]) -> Columns:
        columns = self._table()[1]
        return {name: [column[place] for place in places] for name, column in columns.items() if name != "certified"}

    def __repr__(self) -> str:
        return f"<Choice of {self.best!r}, with {self._trial.passed:,} certified; print it for more>"


def failure_of(success: str) -> str:
    """The name of the risk that is 1 minus a column."""
    return f"not {success}"


def _directions(columns: Mapping[str, Sequence[str]]) -> str:
    """Of those that the command line read."""
    bad = [f"In {name!r}, 1 is bad: its mean must be at most its limit." for name in columns.get("risk", ())]
    good = [
        f"In {name!r}, 1 is good: its mean must be at least 1 minus the limit of {failure_of(name)!r}."
        for name in columns.get("success", ())
    ]
    return " ".join(bad + good)


def _beside_its_limit(risk: Risk, place: int, n: int) -> str:
    name = "" if risk.name == UNNAMED else f"{risk.name}: "
    if risk.counts is not None and not risk.counts[place]:
        return f"{name}no sample counts"
    among = "" if risk.counts is None else f" among the {risk.counts[place]:,} samples that count"
    return f"{name}{cell(risk.means(n).item(place))}{among}, with the limit {unbroken(f'alpha = {risk.alpha:g}')}"


def _method(trial: Trial, unit: str) -> str:
    tests = f"p-values by {' and '.join(dict.fromkeys(risk.inequality for risk in trial.risks))}"
    means = " A cluster's loss is the mean of its rows' losses." if trial.clustered else ""
    if trial.method == "holm":
        return f"Holm's tests on {trial.n:,} {unit}s, with {tests}.{means}"
    return (
        f"Pareto testing, with {tests}. With {unbroken(f'seed = {trial.seed}')}, {trial.set_aside:,} {unit}s were set "
        f"aside to shortlist and order {len(trial.order):,} configurations, and to measure any costs. The risks and "
        f"tests are on the other {trial.n:,}.{means}"
    )


def _hint(trial: Trial) -> str:
    names = [risk.name for risk in trial.risks if risk.could_be_binomial]
    if not names:
        return ""
    whose = "The losses" if names == [UNNAMED] else f"The losses of {listing(names)}"
    return (
        f"{whose} are floats that are all 0 or 1. If no other value is possible, the binomial test certifies more: "
        f"give them as booleans, or if that holds for all risks pass {keyword(f'inequality={BINOMIAL!r}')}."
    )


def _failures(trial: Trial) -> list[int]:
    """From the nearest to passing. Far from that, p-values are all 1, and no longer tell them apart."""
    failed = list(trial.order[trial.passed :])
    if trial.method == "pareto":
        return failed
    danger = _danger(trial.risks, trial.n)
    return sorted(failed, key=lambda place: (round(trial.p_values[place], 9), danger[place]))


def _refusal(trial: Trial) -> str:
    danger = _danger(trial.risks, trial.n)
    nearest = _failures(trial)[0]
    failed = max(trial.risks, key=lambda risk: (risk.p_values(trial.n)[nearest], _danger([risk], trial.n)[nearest]))
    level = trial.delta / (len(trial.costs) if trial.method == "holm" else 1)
    outlook = "Every configuration has a risk at or above its limit here, so more samples are unlikely to help."
    if danger[nearest] < 0:
        outlook = "Its risks are below their limits here, so more samples could help."
    elif danger.min() < 0:
        other = trial.configurations[int(danger.argmin())]
        outlook = f"The risks of {other!r} are below their limits here, so more samples could help."
    elif failed.alpha < 0.5 < failed.means(trial.n)[nearest]:
        outlook += f" {AS_LOSSES if SPELLING.get() is str else AS_FLAGS}"
    found = _beside_its_limit(failed, nearest, trial.n).replace("\0", " ")
    return (
        f"No configuration is certified. The nearest is {trial.configurations[nearest]!r}, with "
        f"p = {trial.p_values[nearest]:.3g} where {level:.3g} would pass. It fails on its risk ({found}). "
        f"{outlook} {_hint(trial)}"
    ).strip()


RISK = Form(
    Risk,
    name=Key,
    alpha=float,
    inequality=str,
    sums=tuple[float, ...],
    counts=tuple[int, ...] | None,
    could_be_binomial=bool,
)
TRIAL = Form(
    dict,
    method=str,
    delta=float,
    n=int,
    set_aside=int,
    seed=int | None,
    clustered=bool,
    costs=tuple[float, ...],
    has_costs=bool,
    p_values=tuple[float, ...],
    order=tuple[int, ...],
    passed=int,
)


def _read_trial(record: Record, names: list[Any]) -> Trial:
    check_version(record)
    risks = tuple(typed(RISK, risk, "risks") for risk in member(list, record, "risks"))
    trial = Trial(tuple(names), risks, **TRIAL.read(record))
    one_of(trial.method, "method", METHODS)
    between(trial.delta, "delta")
    require(len(set(names)) == len(names) == len(trial.costs) == len(trial.p_values), "configurations")
    require(0 < len({risk.name for risk in risks}) == len(risks), "risks")
    for risk in risks:
        between(risk.alpha, "alpha")
        require(len(risk.sums) == len(names) == len(names if risk.counts is None else risk.counts), "risks")
    require(len(set(trial.order) & set(range(len(names)))) == len(trial.order) >= trial.passed > 0, "order")
    return trial


def read_choice(record: Record) -> Choice:
    names = [as_group(name, "configurations") for name in member(list, record, "configurations")]
    return Choice(_read_trial(record, names))


def _counted_by_risk(counted: Tables | None, losses: Tables) -> dict[Any, tuple[Data, str]]:
    risks = list(losses) if isinstance(losses, Mapping) else [UNNAMED]
    if counted is not None and not isinstance(counted, Mapping) and len(risks) > 1:
        raise ValueError(f"counted must be a mapping, to say which of the risks {listing(risks)} it is for")
    marks = by_risk(counted, "counted", risks[0] if risks else UNNAMED)
    if unknown := [name for name in marks if name not in risks]:
        raise ValueError(f"counted names {listing(unknown)}, but the risks are {listing(risks)}")
    return marks


def _clusters(clusters: Data | None, reader: TableReader, has_counted: bool) -> Array | None:
    if clusters is None:
        return None
    if has_counted:
        raise ValueError(
            "clusters cannot be used with a risk that counts only some samples: means over clusters do not bound a "
            "precision. Keep one row of each cluster."
        )
    for column in clusters if isinstance(clusters, tuple) else [clusters]:
        reader.check_index(column, "clusters")
    return encode(clusters, "clusters", reader.shape[0])[1]


def _read_costs(cost: Any, reader: TableReader) -> Array:
    """One for each configuration, or a table."""
    count, index = reader.shape[1], index_of(cost, 0)
    if not isinstance(cost, Mapping) and as_numbers(cost, "cost").ndim != 1:
        return reader.read(cost, "cost")
    is_labelled = index is not None and reader.names is not None and type(index).__name__ != "RangeIndex"
    if isinstance(cost, Mapping) or is_labelled:
        names = reader.names or range(count)
        if odd := set(dict(cost)) ^ set(names):
            raise ValueError(
                f"cost must name each of the configurations {listing(names)} and no other: see {listing(odd)}"
            )
        cost = list(map(dict(cost).get, names)) if len(cost) == count else cost
    costs = as_numbers(cost, "cost").astype(float)
    if len(costs) != count:
        raise ValueError(f"cost must have one entry for each of the {count:,} configurations, not {len(costs):,}")
    return column_means(costs[None], "cost")


def _inequality(asked: str | None, losses: Losses, is_whole: bool, totals: Totals, clustered: bool) -> str:
    """The type decides, never the values seen."""
    if asked == BINOMIAL and clustered:
        raise ValueError("the inequality 'binomial' cannot be used with clusters, whose mean losses are not 0 or 1")
    if asked == BINOMIAL and not totals.binary:
        raise ValueError(f"the inequality 'binomial' needs losses of 0 or 1, and {losses.name} has others")
    return asked or (BINOMIAL if is_whole and not clustered else "hoeffding_bentkus")


def _risk(name: Key, alpha: float, inequality: str, totals: Totals, could_be_binomial: bool = False) -> Risk:
    counts = tuple(totals.counts.tolist()) if np.ndim(totals.counts) else None
    return Risk(name, alpha, inequality, tuple(totals.sums.tolist()), counts, could_be_binomial)


def _rows_set_aside(samples: int, seed: int, codes: Array | None) -> Array:
    if samples < SET_ASIDE:
        raise ValueError(f"Pareto testing sets a quarter of the samples aside, so it needs at least 4, not {samples}")
    aside = np.zeros(samples, bool)
    aside[permutation(np.random.default_rng(seed), samples)[: samples // SET_ASIDE]] = True
    return aside if codes is None else aside[codes]


def choose(
    losses: Tables,
    *,
    alpha: float | Mapping[Any, float],
    delta: float,
    cost: Tables | None = None,
    counted: Tables | None = None,
    method: Literal["holm", "pareto"] = "holm",
    inequality: str | None = None,
    clusters: Data | None = None,
    seed: int | None = None,
) -> Choice:
    """Find the cheapest configuration whose risks are all within their limits, with probability 1 - delta.

    A configuration is anything that was fixed before these rows were seen: a prompt, a model, a pair of thresholds.

    Parameters
    ----------
    losses
        A table (n, K) of losses in [0, 1], or a mapping from each risk's name to one. A frame's columns name the
        configurations; else they are 0 to K - 1.
    alpha
        The limit on the mean loss, or a mapping with one for each risk.
    delta
        The chance that any certified configuration breaks any limit.
    cost
        One for each configuration, or a table (n, K) of each run's. Default: the order of the columns.
    counted
        Booleans in the form of `losses`: the samples that count for a risk, as the answered ones do for precision.
        Other losses are not read. For a risk that it leaves out, all count.
    method
        "holm", or "pareto" for many configurations, which orders them on a quarter of the rows and tests the rest.
    inequality
        Default: "binomial" for a table of booleans or whole numbers, and else "hoeffding_bentkus".
    clusters
        Each row's patient or document. A cluster counts once, with its mean losses. Not with `counted`.
    seed
        For the shuffle of Pareto testing. Default: a fresh one, which the result records.

    Returns
    -------
    Choice

    Raises
    ------
    InfeasibleError
        If none is certified. It says which came nearest, and whether more samples could help.

    See Also
    --------
    calibrate, learn_then_test : One exact threshold for one risk, which a grid of them seldom beats.

    Examples
    --------
    >>> import crcx, numpy as np
    >>> wrong = np.arange(100)[:, None] < [2, 4, 5]
    >>> crcx.choose(wrong, alpha=0.1, delta=0.1, cost=[3, 2, 1]).certified
    [2, 1, 0]
    """
    delta, is_pareto = between(delta, "delta"), one_of(method, "method", METHODS) == "pareto"
    inequality = None if inequality is None else one_of(inequality, "inequality", P_VALUES)
    seed = seed_or_fresh(seed)
    given, marks = by_risk(losses, "losses", UNNAMED), _counted_by_risk(counted, losses)
    if not given:
        raise ValueError("losses must have at least one risk")
    alphas = {name: between(own, "alpha") for name, own in one_for_each(alpha, "alpha", list(given), "risk").items()}

    reader = TableReader()
    tables = {name: Losses(reader.read(table, called), called) for name, (table, called) in given.items()}
    for name, (table, called) in marks.items():
        tables[name] = tables[name]._replace(counted=reader.read(table, called), counted_name=called)
    costs = np.arange(reader.shape[1], dtype=float) if cost is None else _read_costs(cost, reader)
    codes = _clusters(clusters, reader, bool(marks))
    weights = None if codes is None else 1 / np.bincount(codes)[codes]
    samples = reader.shape[0] if codes is None else int(codes.max()) + 1
    aside = _rows_set_aside(samples, seed, codes) if is_pareto else None
    set_aside = samples // SET_ASIDE if is_pareto else 0
    n = samples - set_aside

    risks, previews = [], []
    for name, own in tables.items():
        totals = own.totals(weights)
        if aside is not None:
            preview = own.totals(weights, aside)
            totals = Totals(np.maximum(totals.sums - preview.sums, 0), totals.counts - preview.counts, totals.binary)
            previews.append(_risk(name, alphas[name], "", preview))
        used = _inequality(inequality, own, has_whole_type(given[name][0], own.table), totals, codes is not None)
        hints = totals.binary and inequality is None and used != BINOMIAL and codes is None
        risks.append(_risk(as_key(name, "the names of the risks"), alphas[name], used, totals, hints))
    if costs.ndim == 2:
        costs = column_means(costs, "cost", aside)

    p_values = np.max([risk.p_values(n) for risk in risks], 0)
    order, levels = (pareto_order(costs, _danger(previews, set_aside)), delta) if is_pareto else holm(p_values, delta)
    trial = Trial(
        configurations=tuple(reader.names or range(len(costs))),
        risks=tuple(risks),
        method=method,
        delta=delta,
        n=n,
        set_aside=set_aside,
        seed=seed if is_pareto else None,
        clustered=codes is not None,
        costs=tuple(costs.tolist()),
        has_costs=cost is not None,
        p_values=tuple(p_values.tolist()),
        order=tuple(order.tolist()),
        passed=int(np.append(p_values[order] <= levels, False).argmin()),
    )
    if not trial.passed:
        raise InfeasibleError(_refusal(trial))
    return Choice(trial)
