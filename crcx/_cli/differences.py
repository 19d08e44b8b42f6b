"""How a saved record differs from the one that its data give today."""

import math
import reprlib
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

from crcx._cli.opening import group_text
from crcx._results.saving import FORMER_DEFAULTS, Record, Saved, own_fields, provenance

# Another file of the same data may give them another form.
FORM = ("names", "rank", "shape", "by_columns", "by_sample", "dtype")
# What a file may lack, by the release that made it. The first two did not say which they were.
NEWER: dict[str, tuple[str, ...]] = {"0.3.0": ("dtype", "gap")}
NEWER[""] = (*NEWER["0.3.0"], "rank", "negatives", "positive", "counts", "lossless", "unreachable", "one_label_a_row")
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


class Outcome(NamedTuple):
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


def first_fit(record: Record) -> Record:
    return first_fit(record["members"][0]) if "members" in record else record


def is_seeded_walk(fit: Record) -> bool:
    """Of selective risk, which today starts at ranks."""
    guarantee = fit.get("guarantee", {})
    return guarantee.get("seed") is not None and guarantee["inequality"] == "binomial" and fit["frame"]["selective"]


def is_forced(record: Record) -> bool:
    """Whether it is per class, with the start forced in as the weighted hull had it up to 0.3.0."""
    loss, fit = record.get("loss") or {}, first_fit(record)
    is_hull = loss.get("name") == "ordinal_weighted" and loss["parameters"]["rule"] == "hull"
    if not is_hull or fit["frame"].get("unforced"):
        return False
    return "per_class" in (record["kind"], record.get("of")) or bool(fit.get("scope", {}).get("widened"))


def lacks_gaffke(record: Record) -> bool:
    """Whether it is a decision on clusters with delta that did without Gaffke's test, as all did up to 0.3.0."""
    members = record.get("members", [record])
    is_probable = "sides" in members[0] and members[0]["delta"] and members[0]["seen"]["clusters"]
    return bool(is_probable) and not any(side.get("by_gaffke") for own in members for side in own["sides"])


def compared(saved: Saved, sets: object, found: Saved, same_bytes: bool) -> Outcome:
    """`sets` are the words in the file."""
    version, ours, theirs = provenance(saved).get("crcx_version", ""), own_fields(saved), own_fields(found)
    skipped, notes = [] if same_bytes else list(FORM), []
    if version and "sets" in ours:  # earlier ones had other words
        ours["sets"] = sets
    if ours.get("declared_M") is not None and not ours["jumps"]:  # the curve was found only to check that
        skipped.append("jumps")
    if isinstance(ours.get("scope"), dict) and ours["scope"]["widened"]:  # by thresholds that the file lacks
        skipped.append("empirical_risk")
    if not version and first_fit(theirs).get("remeasured") and not first_fit(ours).get("remeasured"):
        skipped += ["empirical_risk", "remeasured"]
        notes.append("0.1.0 measured a class's empirical_risk before the sets were widened, so that is not compared.")
    if is_seeded_walk(first_fit(ours)):
        notes.append("It was checked with rows set aside by its seed, as it was made. Today a walk starts at ranks.")
    if is_forced(ours):
        notes.append("It was checked with the likeliest grade forced in, as it was made. Today it is not.")
    loss = ours.get("loss") or {"name": ""}
    loss = loss.get("parameters", {}).get("loss", loss)  # that inside `Exceeds`
    for name, value in FORMER_DEFAULTS.get(loss["name"], {}).items():
        if name not in loss["parameters"]:
            notes.append(f"It was checked with --{name} {value}, as it was made. That is no longer the default.")
    return Outcome(list(Differ(skipped, NEWER.get(version, ())).of(ours, theirs)), notes)
