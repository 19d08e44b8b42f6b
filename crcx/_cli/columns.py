"""Finding columns by name or pattern, whatever their letter case and the spaces around them."""

import fnmatch
import re
from collections.abc import Collection, Mapping, Sequence
from decimal import Decimal
from functools import lru_cache
from itertools import takewhile
from typing import Any, NamedTuple

from crcx._support import folded

Wanted = Mapping[str, Sequence[str]]  # for each flag, its names and patterns
FLAGS = ("scores", "label", "predicted", "sample", "item", "by", "clusters", "weights", "ratios", "time")
HEAD = 200  # rows in which the header must lie
WILDCARD = re.compile(r"[*?\[]")
# A fraction has one decimal mark, and no letter before it: 1.2.10 is three whole numbers, and p.10 is one.
NUMBER = re.compile(r"((?:(?<![\d.,])\d+|(?<![^_ ]))[.,]\d+(?![.,]?\d)|\d+)")


def _natural(name: str) -> list[str | Decimal]:
    """Text and numbers in turn, so that p2 comes before p10, and q_0.15 before q_0.9."""
    parts = NUMBER.split(folded(name))
    return [Decimal(part.replace(",", ".")) if index % 2 else part for index, part in enumerate(parts)]


@lru_cache(maxsize=4)
def _places(header: tuple[str, ...]) -> tuple[dict[str, list[int]], dict[str, list[int]]]:
    """Of each name as it is, and folded."""
    exact: dict[str, list[int]] = {}
    loose: dict[str, list[int]] = {}
    for place, name in enumerate(header):
        exact.setdefault(name, []).append(place)
        loose.setdefault(folded(name), []).append(place)
    return exact, loose


def matches(header: Sequence[str], spec: str, taken: Collection[int] = ()) -> list[list[int]]:
    """For each column that `spec` stands for, the places that it could be. A pattern passes over those `taken`."""
    exact, loose = _places(tuple(header))
    if places := exact.get(spec) or loose.get(folded(spec)):
        return [places]
    if "," in spec:
        parts = [matches(header, part, taken) for part in spec.split(",")]
        return [places for part in parts for places in part] if all(parts) else []
    if not WILDCARD.search(spec):
        return []
    found: dict[str, list[int]] = {}
    for place, name in enumerate(header):
        if place not in taken and folded(name) and fnmatch.fnmatchcase(folded(name), folded(spec)):
            found.setdefault(folded(name), []).append(place)
    return [found[name] for name in sorted(found, key=_natural)]


class Match(NamedTuple):
    """How well a row would serve as the header. A greater one is better."""

    complete: bool
    found: int  # names and patterns
    cells: int


def fit(header: Sequence[str], wanted: Wanted) -> Match:
    specs = [spec for specs in wanted.values() for spec in specs]
    if len(specs) > 10 * len(header):  # hopeless, and slow to try for a wide file
        return Match(complete=False, found=0, cells=sum(map(bool, header)))
    found = [{places[0] for places in matches(header, spec)} for spec in specs]
    complete = all(found) and len(set().union(*found)) >= len(wanted)
    return Match(complete, found=sum(map(bool, found)), cells=sum(map(bool, header)))


class Header(NamedTuple):
    fit: Match
    row: int


def header_row(rows: list[list[str]], wanted: Wanted) -> Header:
    """The first row that fits, or else the one that comes nearest, for the error message."""
    best = Header(Match(complete=False, found=0, cells=0), 0)
    for index, row in enumerate(rows):
        if (how := fit(row, wanted)) > best.fit:
            best = Header(how, index)
        if how.complete:
            break
    return best


def resolve(header: Sequence[str], wanted: Wanted, repeats: bool = False) -> dict[str, list[int]]:
    """The places of each flag's columns. With `repeats`, scores may name a column again, but not by a pattern."""
    chosen: dict[str, list[int]] = {}
    for flag in sorted(wanted, key=lambda flag: flag == "scores"):
        taken = {place for places in chosen.values() for place in places}
        chosen[flag] = []
        for spec in wanted[flag]:
            if not (found := matches(header, spec, taken)):
                listed = ", ".join(repr(name[:40]) for name in header[:30]) + (", ..." if len(header) > 30 else "")
                raise ValueError(f"no column matches --{flag} {spec!r}. The columns are {listed or 'missing'}")
            for places in found:
                if len(places) > 1:
                    raise ValueError(
                        f"--{flag} {spec!r} is ambiguous: {len(places)} columns are named {header[places[0]]!r}"
                    )
                may_repeat = repeats and flag == "scores" and not WILDCARD.search(spec)
                if (places[0] in chosen[flag] and not may_repeat) or (flag == "scores" and places[0] in taken):
                    raise ValueError(f"--{flag} names the column {header[places[0]]!r}, which is in use already")
                chosen[flag] += places
    return chosen


def check_pairing(scores: Sequence[str], partners: Sequence[object], flag: str) -> None:
    """Refuse p_high, p_low beside the classes low, high: the names say that the order is wrong."""
    ours, theirs = _distinguishing(scores), _distinguishing(partners)
    if len(ours) > 1 and ours != theirs and sorted(ours) == sorted(theirs):
        raise ValueError(
            f"the score columns come in the order {', '.join(scores)}, but --{flag} in the order "
            f"{', '.join(map(str, partners))}. List the columns by name, in the same order."
        )


def check_class_order(scores: Sequence[str], places: Sequence[int], specs: Sequence[str], classes: Any) -> None:
    """Where a column's place gives its meaning, a pattern must not move words such as low and high about."""
    suffixes = _distinguishing(scores)
    numbered = [bool(re.search(r"\d", suffix)) for suffix in suffixes]
    if all(numbered) or suffixes == _distinguishing(classes or []) or not any(WILDCARD.search(spec) for spec in specs):
        return
    if list(places) != sorted(places) or any(numbered):
        raise ValueError(
            f"--scores matches {', '.join(scores)}, in that order, which may not be what is meant. "
            "List the columns by name."
        )


def check_model_order(names: Sequence[str], specs: Sequence[str], flag: str) -> None:
    """A cascade's models go from the cheapest to the costliest, which only plain numbers can tell a pattern."""
    by_pattern = any(WILDCARD.search(spec) for spec in specs if spec not in names)
    if by_pattern and len(names) > 1 and not all(map(str.isdigit, _distinguishing(names))):
        raise ValueError(
            f"--{flag} matches {', '.join(names)}, in that order, which may not be what is meant. "
            "List the columns by name, from the cheapest model to the costliest."
        )


def numbered_from_one(scores: Sequence[str]) -> bool:
    return [suffix.lstrip("0") for suffix in _distinguishing(scores)] == [str(k + 1) for k in range(len(scores))]


def _distinguishing(names: Sequence[object]) -> list[str]:
    """The names less the beginning and the end that all share."""
    plain = [re.sub(r"[\W_]", "", folded(name)) for name in names]
    for _ in range(2):
        shared = sum(1 for _ in takewhile(lambda letters: len(set(letters)) == 1, zip(*plain, strict=False)))
        plain = [name[shared:][::-1] for name in plain]
    return plain
