"""A rule and its facts, to and from plain records. A field here never goes or changes; a new one is `Added`."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from crcx._core.budget import MOST_SAMPLES, Summary
from crcx._core.errors import between, one_of
from crcx._core.frame import Frame, checked_frame
from crcx._core.keys import Key
from crcx._core.names import Names
from crcx._facts import Data, Facts, Inputs, Jumps, Scope
from crcx._guarantees.base import GUARANTEES
from crcx._guarantees.shift import RatioTable, Shift
from crcx._rules import ByClass, ByGroup, ByKey, ByRatio, Fixed, Rule
from crcx._saved.strict_json import Added, Form, Nullable, member, require, typed

VERSION = 1
KINDS = [rule.kind for rule in (Fixed, ByGroup, ByClass, ByRatio)]
Pair = tuple[float, float]
Texts = tuple[str, ...]

FRAME = Form(
    Frame,
    bounds=Pair,
    domain=Pair,
    cutoff=bool,
    binary=bool,
    vanishes=bool,
    monotone=bool,
    selective=bool,
    pooled=Added(bool, False),
)
SUMMARY = Form(
    Summary,
    n=int,
    mass=float,
    start=float,
    squares=float,
    end=float,
    worst_end=float,
    lossless=Added(int),
    unreachable=Added(int),
)
NAMES = Form(Names, columns=Added(Texts), label_columns=Added(Texts), axes=Added(Texts))
INPUTS = Form(
    Inputs,
    names=Added(NAMES, Names()),
    rank=Added(int),
    positive=Added(float),
    by_sample=Added(bool, False),
    negatives=Added(tuple[Key, ...], ()),
)
FACTS = Form(
    dict,
    lambda_hat=float,
    empirical_risk=float,
    feasible=bool,
    frame=FRAME,
    summary=SUMMARY,
    data=Form(Data, rows=int, shape=tuple[int, ...] | None, clustered=bool),
    jumps=Nullable(Form(Jumps, most_ties=int, largest=float)),
    declared_M=int | None,
    inputs=Added(INPUTS, Inputs()),
    remeasured=Added(bool, False),
    counts=Added(tuple[int, ...], ()),
    scope=Added(Form(Scope, name=str, widened=bool)),
)


def _write_facts(facts: Facts) -> dict[str, Any]:
    guarantee = facts.guarantee
    fields = Form(type(guarantee), **guarantee.saved).write(guarantee)
    return {"guarantee": {"name": guarantee.name, **fields}, **FACTS.write(facts)}


def _read_facts(record: Any) -> Facts:
    fields = dict(member(dict, record, "guarantee"))
    kind = GUARANTEES[one_of(fields.pop("name", None), "guarantee", GUARANTEES)]
    values = FACTS.read(record)
    values["lambda_hat"] = np.float64(values["lambda_hat"])
    facts = Facts(guarantee=typed(Form(kind, **kind.saved), fields, "guarantee"), **values)
    frame, summary = facts.frame, facts.summary
    checked_frame(*frame.geometry).check_alpha(facts.guarantee.alpha)
    require(frame.domain[0] <= facts.lambda_hat <= frame.domain[1], "lambda_hat")
    require(
        summary.n <= MOST_SAMPLES and all(0 <= (part or 0) <= summary.n * (1 + 1e-9) for part in summary), "summary"
    )
    require(summary.mass > 0 or not facts.feasible, "feasible")
    require(max(facts.declared_M or 0, facts.jumps.most_ties if facts.jumps else 0) < 2**63, "jumps")
    return facts


def all_facts(rule: Rule) -> list[Facts]:
    return list(rule.members.values()) if isinstance(rule, ByKey) else [rule.facts]


def write_rule(rule: Rule) -> dict[str, Any]:
    """Keys and arrays are left as they are."""
    if not isinstance(rule, ByKey):
        record = _write_facts(rule.facts)
    else:
        record = {"members": [{"key": key, **_write_facts(facts)} for key, facts in rule.members.items()]}
    if isinstance(rule, ByClass) and rule.one_label_a_row:
        record["one_label_a_row"] = True
    if isinstance(rule, ByRatio):
        record |= {"unit": rule.table.unit, "points": rule.table.points, "sums": rule.table.sums}
    return {"version": VERSION, "kind": rule.kind, **record}


def check_version(record: dict[str, Any]) -> None:
    if (version := member(int, record, "version")) != VERSION:
        raise ValueError(
            f"it has format version {version}, and this release reads {VERSION}. A newer one needs an upgrade."
        )


def read_rule(record: dict[str, Any], curves: Sequence[Any] = ()) -> Rule:
    check_version(record)
    kind = one_of(record.get("kind"), "kind", KINDS)
    entries = member(list, record, "members") if kind in (ByGroup.kind, ByClass.kind) else [record]
    found = [_read_facts(entry) for entry in entries]
    require(len({(facts.frame, facts.guarantee.name, not facts.jumps) for facts in found}) == 1, "members")
    require((kind == ByRatio.kind) == isinstance(found[0].guarantee, Shift), "kind")
    if curves:
        found = [facts._replace(curve=curve) for facts, curve in zip(found, curves, strict=True)]
    if kind == Fixed.kind:
        return Fixed(found[0])
    if kind == ByRatio.kind:
        return by_ratio(found[0], record)
    members = {entry.get("key"): facts for entry, facts in zip(entries, found, strict=True)}
    require(len(members) == len(entries), "members")
    if kind == ByGroup.kind:
        return ByGroup(members)
    return ByClass(members, member(Added(bool, False), record, "one_label_a_row"))


def by_ratio(facts: Facts, record: dict[str, Any]) -> ByRatio:
    points, sums = (
        record[name] if isinstance(record.get(name), np.ndarray) else np.array(member(tuple[float, ...], record, name))
        for name in ("points", "sums")
    )
    finite = np.isfinite(points).all() and np.isfinite(sums).all() and len(sums) == len(points) + 1
    require(finite and (points[1:] > points[:-1]).all() and (sums[1:] <= sums[:-1]).all(), "points and sums")
    require(facts.summary.mass > 0, "summary")
    unit = between(member(float, record, "unit"), "unit", 0, math.inf)
    start = facts.frame.mirror(facts.lambda_hat)
    return ByRatio(facts, RatioTable(facts.frame, facts.summary, facts.guarantee.alpha, start, unit, points, sums))
