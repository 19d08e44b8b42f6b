"""What earlier releases did otherwise, so that `verify` and `monitor` can take a file as it was made."""

import hashlib
import os
from collections.abc import Callable
from functools import partial
from typing import Any

from crcx._cli.table import Table
from crcx._guarantees.fit import Options
from crcx._guarantees.gaffke import GREATEST_N
from crcx._guarantees.learn_then_test import Walked
from crcx._input.arrays import Array, Data
from crcx._input.checks import between
from crcx._methods.binary import decided
from crcx._methods.driver import Levels, calibrated
from crcx._results.saving import FORMER_DEFAULTS, Record, Saved
from crcx._solver.arguments import read_arguments
from crcx._solver.engine import Wrapper, engine_of
from crcx._solver.traits import LossSpec
from crcx.losses import Loss

# What a file may lack, by the release that made it. The first two did not say which they were.
NEWER: dict[str, tuple[str, ...]] = {"0.3.0": ("dtype", "gap")}
NEWER[""] = (*NEWER["0.3.0"], "rank", "negatives", "positive", "counts", "lossless", "unreachable", "one_label_a_row")
TELLING_BYTES = 256  # two files may begin with fewer of the same by chance
SEEDED = "It was checked with rows set aside by its seed, as it was made. Today a walk starts at ranks."
FORCED = "It was checked with the likeliest grade forced in, as it was made. Today it is not."
BENTKUS = "It was checked with hoeffding_bentkus, as it was made. Today the default for so few samples is gaffke."


class SeededWalk(Options):
    """Up to 0.3.0, a seed made selective risk set rows aside."""

    def guarantee(self, spec: LossSpec, alpha: object) -> Walked:
        return Walked(spec.check_alpha(alpha), between(self.delta, "delta"), str(self.inequality), (), self.seed)


def _seeded_walk(*data: Data, loss: Loss, alpha: Levels, by: Array | None = None, **walk: Any) -> Saved:
    given = read_arguments(engine_of(loss), (data[0], data[1]), "learn_then_test", by=by)
    return calibrated(given, alpha, SeededWalk(**walk, walks=True), None)


def _forced(*data: Data, loss: Loss, alpha: Levels, by: Array | None = None, **options: Any) -> Saved:
    """Up to 0.3.0, the weighted hull forced its start in per class too."""
    engine = Wrapper(loss, engine_of(loss))  # which stays as it is per class
    per_row = {name: options.get(name) for name in ("clusters", "weights")}
    given = read_arguments(engine, (data[0], data[1]), "calibrate_per_class", by=by, **per_row)
    return calibrated(given, alpha, Options(**options), None, per_class=True)


def first_fit(record: Record) -> Record:
    return first_fit(record["members"][0]) if "members" in record else record


def former_rule(record: Record) -> tuple[Callable[..., Saved] | None, str]:
    """If today's call would take another: what stands in for it, and any note on that."""
    loss, fit = record.get("loss") or {}, first_fit(record)
    guarantee = fit.get("guarantee", {})
    if guarantee.get("seed") is not None and guarantee["inequality"] == "binomial" and fit["frame"]["selective"]:
        return _seeded_walk, SEEDED
    is_hull = loss.get("name") == "ordinal_weighted" and loss["parameters"]["rule"] == "hull"
    is_per_class = "per_class" in (record["kind"], record.get("of")) or (
        is_hull and fit.get("scope", {}).get("widened")
    )
    if is_hull and is_per_class and not fit["frame"].get("unforced"):
        return _forced, FORCED
    sides = [side for own in record.get("members", [record]) for side in own.get("sides", ())]
    if sides and fit["delta"] and fit["seen"]["clusters"] and not any(side.get("by_gaffke") for side in sides):
        return partial(decided, inequality="hoeffding_bentkus"), ""  # as all decisions on clusters were up to 0.3.0
    return None, ""


def _would_be_gaffke(fit: Record) -> bool:
    if "sides" in fit:
        return bool(fit["delta"] and fit["seen"]["clusters"]) and any(side["n"] <= GREATEST_N for side in fit["sides"])
    guarantee = fit.get("guarantee", {})
    is_bentkus = (guarantee.get("name"), guarantee.get("inequality")) == ("probable", "hoeffding_bentkus")
    return is_bentkus and not fit["frame"]["binary"] and fit["summary"]["n"] <= GREATEST_N


def allowances(version: str, saved: Record, found: Record) -> tuple[list[str], list[str]]:
    """The fields that are not compared, and notes on what has changed since."""
    skipped, notes = [], []
    if not version and first_fit(found).get("remeasured") and not first_fit(saved).get("remeasured"):
        skipped += ["empirical_risk", "remeasured"]
        notes.append("0.1.0 measured a class's empirical_risk before the sets were widened, so that is not compared.")
    notes += filter(None, former_rule(saved)[1:])
    if version in NEWER and _would_be_gaffke(first_fit(saved)):
        notes.append(BENTKUS)
    loss = saved.get("loss") or {"name": ""}
    loss = loss.get("parameters", {}).get("loss", loss)  # that inside `Exceeds`
    for name, value in FORMER_DEFAULTS.get(loss["name"], {}).items():
        if name not in loss["parameters"]:
            notes.append(f"It was checked with --{name} {value}, as it was made. That is no longer the default.")
    return skipped, notes


def former_digest(path: str, table: Table | None, size: int) -> str | None:
    """Up to 0.3.0, a monitor knew a file by its first `size` bytes, and a sheet by its cells."""
    if not size and table is not None and table.sheet is not None:
        return hashlib.sha256(ascii(table.cells.astype(str).to_numpy().tolist()).encode()).hexdigest()
    if os.path.isfile(path) and (size >= TELLING_BYTES or size == os.path.getsize(path)):
        with open(path, "rb") as file:
            return hashlib.sha256(file.read(size)).hexdigest()
    return None
