"""What a result promises, in plain words, in print and in notebooks. It is ASCII apart from users' own words."""

import html
import math
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from operator import call
from typing import Any, NamedTuple

import numpy as np

from crcx._guarantees.expected import RatioTable, Terms
from crcx._guarantees.fit import Fit
from crcx._guarantees.gaffke import GREATEST_N
from crcx._guarantees.high_probability import Probable
from crcx._guarantees.inequalities import USUAL_DELTA
from crcx._guarantees.learn_then_test import Walked
from crcx._solver.budget import printed_up
from crcx._solver.engine import Engine
from crcx._solver.rows import added
from crcx._solver.traits import Words
from crcx._support import optional_module

WIDTH = 100
MOST_ROWS, MOST_WARNINGS = 20, 3  # in a notebook
LEFT = 'style="text-align: left; vertical-align: top; padding-right: 1em"'
Entries = list[tuple[str, str]]  # each a heading and a text, which is left out if it is empty
Columns = Mapping[str, Sequence[Any]]  # the first holds names
WITH_GROUPS = " with each row's group"
THRESHOLDS = ("lambda_hat", "lower", "upper")  # the columns of those
OTHER_TYPES = "That is for scores of the calibrated type. For another, predict allows for rounding."
WIDENED = "There is no lower bound: the sets are widened, so a class's risk may be far below alpha."
ENVELOPED = "There is no lower bound: the true risk may be far below that of the envelope."
Table = tuple[list[str], Columns]  # the columns that name the rows, if there are several, and all


class Report(NamedTuple):
    title: str
    entries: Sequence[tuple[str, str]] = ()
    columns: Columns | None = None
    warnings: Sequence[str] = ()  # about the rows of the table

    def __str__(self) -> str:
        lines = [self.title, *_paragraphs(self.entries)]
        if self.columns and self.entries:
            lines.append("")
        if self.columns:
            lines += _table(self.columns)
        if self.warnings:
            lines += ["", *_paragraphs(("Warning", text) for text in self.warnings)]
        return "\n".join(lines)


def _paragraphs(entries: Iterable[tuple[str, str]]) -> list[str]:
    wrapper = textwrap.TextWrapper(WIDTH, subsequent_indent=" " * 13, break_on_hyphens=False, break_long_words=False)
    lines = []
    for heading, text in entries:
        if text:
            wrapper.initial_indent = f"  {heading:<11}"
            lines.append(wrapper.fill(text).replace("\0", " "))
    return lines


def unbroken(formula: str) -> str:
    """Keeps a formula on one line of a paragraph."""
    return formula.replace(" ", "\0")


def _cells(columns: Columns) -> list[list[str]]:
    forms = [str, *(_exact if name in THRESHOLDS else cell for name in list(columns)[1:])]
    return [list(columns), *(list(map(call, forms, row)) for row in zip(*columns.values(), strict=True))]


def _exact(threshold: float) -> str:
    """Rounded, it could lie on the other side of many scores."""
    return repr(float(threshold))


def _table(columns: Columns) -> list[str]:
    cells = _cells(columns)
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return [("  " + "  ".join(map(str.ljust, row, widths))).rstrip() for row in cells]


def cell(value: Any) -> str:
    if value is None or value != value:
        return "-"
    if isinstance(value, float):
        return f"{value:.6g}"
    return f"{value:,}" if type(value) is int else str(value)


def _escaped(text: str) -> str:
    return html.escape(text).replace("\0", "&nbsp;")


def _html_row(heading: str, texts: Iterable[str], tag: str = "td") -> str:
    cells = "".join(f"<{tag} {LEFT}>{_escaped(text)}</{tag}>" for text in texts)
    return f"<tr><th {LEFT}>{_escaped(heading)}</th>{cells}</tr>"


def _html_table(columns: Columns) -> str:
    count = len(next(iter(columns.values())))
    header, *shown = _cells({name: column[:MOST_ROWS] for name, column in columns.items()})
    rows = [_html_row(header[0], header[1:], "th"), *(_html_row(name, texts) for name, *texts in shown)]
    more = f"<p>{count - MOST_ROWS:,} more rows are in the print and in to_frame().</p>" if count > MOST_ROWS else ""
    return f"<table>{''.join(rows)}</table>{more}"


def _as_html(report: Report) -> str:
    parts = [f"<p><strong>{_escaped(report.title)}</strong></p>"]
    warnings = [("Warning", text) for text in report.warnings[:MOST_WARNINGS]]
    if len(report.warnings) > MOST_WARNINGS:
        warnings.append(("", f"{len(report.warnings) - MOST_WARNINGS:,} more warnings are in the print."))
    if entries := [_html_row(heading, [text]) for heading, text in (*report.entries, *warnings) if text]:
        parts.append(f"<table>{''.join(entries)}</table>")
    if report.columns:
        parts.append(_html_table(report.columns))
    # These classes keep a notebook from reading dollar signs in users' names as formulas.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def attributes(subjects: Iterable[Any], names: str) -> dict[str, list[Any]]:
    """As columns, with NaN for None. One that they lack is left out."""
    subjects = list(subjects)
    found = {name: [getattr(own, name) for own in subjects] for name in names.split() if hasattr(subjects[0], name)}
    return {name: [math.nan if value is None else value for value in column] for name, column in found.items()}


class Reporting:
    """Shows its report in print and in notebooks, and its numbers as a frame."""

    def _report(self) -> Report:
        raise NotImplementedError

    def _table(self) -> Table:
        raise NotImplementedError

    def __str__(self) -> str:
        return str(self._report())

    def _repr_html_(self) -> str:
        return _as_html(self._report())

    def to_frame(self) -> Any:
        """A pandas frame with the attributes as columns, and a row for each group, class or split, or else one row."""
        index, columns = self._table()
        frame = optional_module("pandas", "files").DataFrame(columns)
        return frame.set_index(index) if index else frame


def _title(engine: Engine, fit: Fit, scope: str) -> str:
    return fit.guarantee.title + scope + ("" if engine.loss is None else f": {type(engine.loss).__name__}")


def report_of_fit(engine: Engine, fit: Fit, ratios: RatioTable | None = None) -> Report:
    terms = _terms(engine, fit)
    concern = fit.concern(engine.words)
    entries = [
        ("Promise", _promise(fit, terms)),
        ("Threshold", _by_ratio(fit, ratios, terms) if ratios else _threshold(fit, terms)),
        ("Next", _next(engine, fit, ratios is not None)),
        ("Warning", concern.text if concern else ""),
        ("Reach", _reach(fit, terms) if fit.weakened else ""),
        *_setting(engine, fit, terms),
        ("Data", _data(fit) + _weight(fit, ratios)),
    ]
    if engine.words.counts_lossless and fit.summary.lossless is not None:
        zeros = f"{fit.summary.lossless:,} of the {fit.summary.n:,} {terms.unit}s count as 0, whatever the set."
        entries.append(("Zeros", zeros))
    entries.append(("Seen", _census(engine, [fit])))
    if not ratios:
        entries += [("Risk", _risk(fit)), ("At worst", _at_worst(fit, terms.unit)), *_tightness(fit, terms)]
    return Report(_title(engine, fit, f", for {fit.scope.name}" if fit.scope else ""), entries)


def how_to_use(certified: Sequence[bool], which: str = "", has_limit: bool = True) -> str:
    """In words that are both methods and commands. There is one of `certified` for each promise."""
    if not any(certified):
        return "See the warning, and calibrate again before you rely on this."
    doubt = "" if all(certified) else "Not all is certified: see the warning. "
    monitor = "monitor" if has_limit else "monitor, with a limit,"
    return f"{doubt}Use predict on new scores{which}, evaluate on held-out labels, and {monitor} after deployment."


def _next(engine: Engine, fit: Fit, is_shifted: bool) -> str:
    if fit.feasible and engine.loss is None:
        return "Form your own sets at lambda_hat."
    if fit.feasible and fit.scope and fit.scope.is_class:
        return "Use predict of the result that holds all the classes."
    which = " with each row's ratio" if is_shifted else f" of {fit.scope.name} only" if fit.scope else ""
    return how_to_use([fit.feasible], which, has_limit=not fit.guarantee.weighted)


def _census(engine: Engine, members: list[Fit]) -> str:
    census = engine.words.census
    return census(added(fit.counts for fit in members)) if census else ""


def _terms(engine: Engine, fit: Fit) -> Terms:
    alpha = fit.guarantee.alpha
    in_units = engine.words.in_units
    level = unbroken(f"alpha = {alpha:g}") + (f" ({in_units(alpha)})" if in_units else "")
    unit = "cluster" if fit.clustered else "sample"
    subgroup = "a narrower subgroup" if fit.scope else "one subgroup"
    return Terms(level=level, unit=unit, subgroup=subgroup, spec=fit.spec, words=engine.words, weakened=fit.weakened)


def _promise(fit: Fit, terms: Terms) -> str:
    if not fit.feasible and not fit.spec.monotone:
        return f"None: no threshold is certified at {terms.level}. The sets that keep least are given."
    if not fit.feasible:
        given = f"No threshold meets {terms.level}: infeasible. The {terms.words.safest} sets are given"
        if fit.spec.vanishes and not fit.summary.end:
            return f"{given}, whose loss is the least possible as long as scores are finite."
        return f"{given}, and nothing is promised unless their loss is always at most alpha."
    within = f"Within {fit.scope.name}, taken alone: " if fit.scope else ""
    return within + fit.guarantee.promise(terms)


def _reach(fit: Fit, terms: Terms) -> str:
    count = "Some" if fit.summary.unreachable is None else f"{fit.summary.unreachable:,}"
    return (
        f"{count} of the {fit.summary.n:,} {terms.unit}s cannot reach alpha, even with the {terms.words.safest} "
        f"set. The least risk within reach is {fit.least_risk:.6g}. The further that is below alpha, the nearer P "
        "is to 1."
    )


def _setting(engine: Engine, fit: Fit, terms: Terms, rule_note: str = "") -> Entries:
    words = engine.words
    clusters = " A cluster's loss is the mean of its rows' losses." if fit.clustered else ""
    return [
        ("Assumes", fit.guarantee.assumption(terms)),
        ("Loss", words.loss + clusters),
        ("Sets", words.sets),
        ("", rule_note),
        ("", "" if engine.loss is None else OTHER_TYPES),
        ("Classes", words.classes),
        ("Labels", engine.coding.describe(fit.inputs) if engine.coding else ""),
        ("Method", fit.guarantee.method(terms)),
        ("Tighter", _tighter(fit)),
    ]


def _tighter(fit: Fit) -> str:
    if type(fit.guarantee) is not Probable or fit.guarantee.inequality != "hoeffding_bentkus":
        return ""
    beforehand = "Choose it beforehand: to keep the better of two spends delta twice."
    if fit.inputs.has_one_item and not (fit.clustered or fit.spec.pooled):
        return (
            f"With one item a sample, and a loss that can only be 0 or 1, the binomial inequality is tighter. "
            f"{beforehand}"
        )
    return f"The {'gaffke' if fit.summary.n <= GREATEST_N else 'betting'} inequality is often tighter. {beforehand}"


def _data(fit: Fit) -> str:
    n, rows = fit.summary.n, fit.rows
    shaped = "" if fit.inputs.shape is None else f" of shape {fit.inputs.shape}"
    if fit.clustered:
        return f"{n:,} clusters, from {rows:,} rows{shaped}"
    skipped = f"; {rows - n:,} more of the {rows:,} rows were skipped" if rows > n else ""
    return f"{n:,} samples{shaped}{skipped}"


def _weight(fit: Fit, table: RatioTable | None) -> str:
    if table is None:
        return f"; total weight {fit.summary.mass:.6g}" if fit.guarantee.weighted or fit.spec.pooled else ""
    return "" if fit.spec.pooled else f"; their likelihood ratios total {fit.summary.mass * table.unit:.6g}"


def _by_ratio(fit: Fit, table: RatioTable, terms: Terms) -> str:
    text = "Each new sample has its own, from its ratio."
    if fit.spec.pooled:
        return text
    [typical] = table.thresholds(np.array([fit.summary.mass * table.unit / fit.summary.n]), warns=False).tolist()
    state = f" (the {terms.words.safest} sets)" if typical == fit.fallback else ""
    return f"{text} At the mean ratio, lambda_hat = {typical!r}{state}"


def _threshold(fit: Fit, terms: Terms) -> str:
    state = f" (saturated: the {terms.words.boldest} sets are good enough)" if fit.saturated else ""
    return f"lambda_hat = {float(fit.lambda_hat)!r}{state}"


def _risk(fit: Fit) -> str:
    text = f"{cell(fit.empirical_risk)} on {fit.guarantee.measured_on} (empirical risk)"
    if fit.spec.enveloped:
        return f"At most {text}. That is the mean of the envelope; evaluate gives the true loss."
    if not fit.widened:
        return text
    text = f"{text if fit.remeasured else f'At most {text}'}, for the sets that the result per class predicts."
    return f"{text} Those are widened; this class's own predict gives all classes its lambda_hat instead."


def _at_worst(fit: Fit, unit: str) -> str:
    if (bound := fit.upper_bound(USUAL_DELTA)) is None:
        return ""
    may_fail = fit.weakened or not fit.spec.monotone
    subject = "Either no threshold is found or its" if may_fail else "This threshold's"
    return f"{subject} risk is at most {printed_up(bound)} with probability {1 - USUAL_DELTA:g} (i.i.d. {unit}s)."


def _tightness(fit: Fit, terms: Terms) -> Entries:
    if not fit.has_jump_bounds or not fit.summary.n:
        return []
    if fit.widened or fit.spec.enveloped:
        return [("Tightness", WIDENED if fit.widened else ENVELOPED)]
    if fit.M is None:
        return [("Tightness", "Not known without the curve. Calibrate with curve=True, or use assuming(M=...).")]
    if fit.declared_M is None:
        ties = f"M = {fit.M:,}, observed: the most {terms.unit}s whose losses jump at one threshold."
    else:
        checked = "The data agree." if fit.jumps else "Without the curve, this was not checked."
        ties = f"M = {fit.M:,}, declared: at most M + 1 {terms.unit}s ever jump at one threshold. {checked}"
    span = "(B-A)" if fit.spec.bounds[0] else "B"
    bound = unbroken(f"(M+1){span}/n = {fit.jump_bound:.6g}")
    largest = f"The largest jump in risk is {fit.jumps.largest:.6g}; its" if fit.jumps else "The largest jump's"
    tightness = _lower_bound(fit, span, terms.words)
    return [("Ties", ties), ("Jumps", f"{largest} bound is {bound}."), ("Tightness", tightness)]


def _lower_bound(fit: Fit, span: str, words: Words) -> str:
    if not fit.feasible:
        return "The lower bound does not apply, since no threshold is feasible."
    if fit.saturated:
        move = "grow" if words.shrinks else "shrink"
        return f"The lower bound does not apply: the sets cannot {move}, so the risk may be far below alpha."
    inequality = f"{fit.lower_bound:.6g} <= risk" + ("" if fit.weakened else f" <= {fit.guarantee.alpha:g}")
    text = f"{unbroken(inequality)} in expectation. The lower bound is {unbroken(f'alpha - (M+2){span}/(n+1)')}"
    if fit.lower_bound == fit.spec.bounds[0]:
        text += f" (raised to {fit.lower_bound:g}, the least loss)"
    text += "; with M observed, it holds on average over calibration sets." if fit.declared_M is None else "."
    if fit.near_saturation:
        text += f" It {unbroken('may not apply')}: "
        text += f"the {words.boldest} sets' risk is within three standard errors of alpha."
    return text


def report_of_members(engine: Engine, keys: Columns, members: list[Fit], note: str, within: str = "") -> Report:
    """`keys` name each member's group or class, or both. `within` is the group that all are for, if there is one."""
    first, noun = members[0], " and ".join(keys)
    terms = _terms(engine, first)._replace(weakened=False, several=True)
    if len({fit.guarantee.alpha for fit in members}) > 1:
        terms = terms._replace(level="its alpha")
    promise = f"Within each {noun}{within and f' of {within}'} marked ok or saturated, taken alone: "
    which = WITH_GROUPS if "group" in keys else within and f" of {within} only"
    entries = [
        ("Promise", promise + first.guarantee.promise(terms)),
        ("Threshold", f"Each {noun} has its lambda_hat in the table below."),
        ("Next", how_to_use([fit.feasible for fit in members], which, has_limit=not first.guarantee.weighted)),
        *_setting(engine, first, terms, note),
    ]
    columns = {
        **keys,
        "n": [fit.summary.n for fit in members],
        "alpha": [fit.guarantee.alpha for fit in members],
        "lambda_hat": [fit.lambda_hat for fit in members],
        "empirical_risk": [fit.empirical_risk for fit in members],
    }
    inequalities = [getattr(fit.guarantee, "inequality", None) for fit in members]
    if len(set(inequalities)) > 1:
        columns["inequality"] = inequalities
        entries = [entry for entry in entries if entry[0] not in ("Method", "Tighter")]
    if isinstance(first.guarantee, Walked):
        columns["share_kept"] = [getattr(fit.guarantee, "share_kept", None) for fit in members]
    bounds = [fit.upper_bound(USUAL_DELTA) for fit in members]
    if any(bound is not None for bound in bounds):
        columns["at_worst"] = [printed_up(bound) if bound else bound for bound in bounds]
        each = f"With probability {1 - USUAL_DELTA:g} for each {noun}, either no threshold is found or its risk is"
        entries.append(("At worst", f"{each} at most at_worst, if {terms.unit}s are i.i.d."))
    if engine.words.counts_lossless:
        columns["count_as_0"] = [fit.summary.lossless for fit in members]
    if any(fit.weakened for fit in members):
        columns["cannot_reach"] = [fit.summary.unreachable for fit in members]
        columns["least_risk"] = [fit.least_risk for fit in members]
        weaker = first.guarantee.promise(terms._replace(weakened=True))
        entries.insert(1, ("", f"Within one marked weaker, some {terms.unit}s cannot reach alpha. {weaker}"))
    if first.widened and not first.remeasured:
        entries.append(("Risk", "The widened sets have at most the empirical_risk shown."))
    if first.spec.enveloped:
        entries.append(("Risk", "The empirical_risk is the mean of the envelope; evaluate gives the true loss."))
    if first.has_jump_bounds and (first.widened or first.spec.enveloped):
        entries.append(("Tightness", WIDENED if first.widened else ENVELOPED))
    elif first.has_jump_bounds and first.jumps:
        columns |= {"M": [fit.M for fit in members], "risk_lower_bound": [fit.lower_bound for fit in members]}
        tightness = "M is observed. The lower bound is alpha - (M+2)(B-A)/(n+1), on average over calibrations."
        entries.append(("Tightness", tightness))
    seen = _census(engine, members)
    if seen and "class" in keys:
        seen = f"Added up over the classes, {seen}"
    entries.append(("Seen", seen))
    columns["state"] = [_state(engine, fit) for fit in members]
    return Report(_title(engine, first, f", per {noun}{within and f', for {within}'}"), entries, columns)


def _state(engine: Engine, fit: Fit) -> str:
    if not fit.feasible:
        return "infeasible" if fit.spec.monotone else "not certified"
    if fit.concern(engine.words):
        return "weaker; see warning" if fit.weakened else "see warning"
    if fit.weakened:
        return "weaker"
    if fit.saturated:
        return "saturated"
    return "ok; lower bound may not apply" if fit.lower_bound is not None and fit.near_saturation else "ok"


def stacked(noun: str, tables: Mapping[Any, Table]) -> Table:
    """One below the other, each with its key in a first column."""
    index, first = next(iter(tables.values()))
    keys = [key for key, (_, own) in tables.items() for _ in next(iter(own.values()))]
    columns = {name: [cell for _, own in tables.values() for cell in own[name]] for name in first}
    return [noun, *index], {noun: keys, **columns}


class Findings(Reporting):
    """A dataclass that pickles as its values alone, so a new field goes last and has a default."""

    def __getstate__(self) -> tuple[list[object], object]:
        return [getattr(self, name) for name in self._names()], getattr(self, "_groups", None)

    def __setstate__(self, state: Any) -> None:
        if not isinstance(state, dict):  # which is what Python stores by default
            values, groups = state
            state = dict(zip(self._names(), values, strict=False)) | ({} if groups is None else {"_groups": groups})
        vars(self).update(state)

    def _names(self) -> list[str]:
        return [name for name in self.__dataclass_fields__ if name != "_groups"]  # type: ignore[attr-defined]
