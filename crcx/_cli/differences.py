"""How a saved record differs from the one that its data give today."""

import math
import reprlib
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

from crcx._cli.opening import group_text
from crcx._cli.releases import NEWER, allowances
from crcx._results.saving import Saved, own_fields, provenance

# Another file of the same data may give them another form.
FORM = ("names", "rank", "shape", "by_columns", "by_sample", "dtype")
LEFT_OUT = {"inputs": {}, "positive": 1.0}  # what a record means that lacks these
REASONS = ("idle", "refusal")  # whose words name flags or arguments
THRESHOLDS = ("lambda_hat", "lower", "upper", "points", "gap")
ROUNDING = 1e-12  # of a statistic, whose last bits may differ between releases and machines


class Difference(NamedTuple):
    field: str
    saved: Any
    found: Any

    def __str__(self) -> str:
        return f"{self.field}: saved {reprlib.repr(self.saved)}, but the data give {reprlib.repr(self.found)}"


class Verdict(NamedTuple):
    differences: list[Difference]
    notes: list[str]  # of defaults that have changed since the file was made


class Differ(NamedTuple):
    skipped: Collection[str]
    newer: Collection[str]

    def of(self, saved: Any, found: Any, field: str = "", name: str = "") -> Iterator[Difference]:
        if name == "members" and saved and found:
            saved, found = ({str(group_text(own.pop("key"))): own for own in members} for members in (saved, found))
            for key in {**saved, **found}:
                if key in saved and key in found:
                    yield from self.of(saved[key], found[key], f"{field}[{key}]")
                else:
                    yield Difference(
                        f"{field}[{key}]", *("present" if key in own else "absent" for own in (saved, found))
                    )
        elif isinstance(saved, dict) and isinstance(found, dict):
            for key in {**saved, **found}:
                if key not in self.skipped and (key in saved or key not in self.newer):
                    one, other = (own.get(key, LEFT_OUT.get(key)) for own in (saved, found))
                    yield from self.of(one, other, f"{field}.{key}".lstrip("."), key)
        elif isinstance(saved, list) and isinstance(found, list) and (len(saved) == len(found) or name in self.newer):
            for place, (one, other) in enumerate(zip(saved, found, strict=False)):
                yield from self.of(one, other, f"{field}[{place}]", name)
        elif not _is_same(saved, found, name):
            yield Difference(field, saved, found)


def _is_same(saved: Any, found: Any, name: str) -> bool:
    if name in REASONS:
        return bool(saved) == bool(found)
    if isinstance(saved, float) and isinstance(found, float) and name not in THRESHOLDS:
        return math.isclose(saved, found, rel_tol=ROUNDING)
    return saved == found


def compared(saved: Saved, sets: object, found: Saved, same_bytes: bool) -> Verdict:
    """`sets` are the words in the file."""
    version, ours, theirs = provenance(saved).get("crcx_version", ""), own_fields(saved), own_fields(found)
    (skipped, notes), lacking = allowances(version, ours, theirs), NEWER.get(version, ())
    skipped += [] if same_bytes else FORM
    if version and "sets" in ours:  # earlier ones had other words
        ours["sets"] = sets
    if ours.get("declared_M") is not None and not ours["jumps"]:  # the curve was found only to check that
        skipped.append("jumps")
    if isinstance(ours.get("scope"), dict) and ours["scope"]["widened"]:  # by thresholds that the file lacks
        skipped.append("empirical_risk")
    return Verdict(list(Differ(skipped, lacking).of(ours, theirs)), notes)
