"""All that is known about two thresholds, and its saved form."""

from typing import Any, NamedTuple

from crcx._binary.cases import Labels
from crcx._binary.evaluation import RATES
from crcx._binary.targets import TARGETS, Target
from crcx._core.budget import MOST_SAMPLES, mean_budget
from crcx._core.errors import between, one_of
from crcx._core.frame import Frame
from crcx._core.keys import as_key
from crcx._guarantees.ceiling import USUAL_DELTA, highest_mean
from crcx._saved.forms import VERSION, check_version
from crcx._saved.strict_json import Form, member, require, typed

BINARY = "binary"  # the kind in a saved file


class Side(NamedTuple):
    name: str  # of its target
    level: float
    delta: float | None  # its share of the whole
    n: int  # the samples that it was calibrated on
    idle: str = ""  # why it decides nothing, if it does not

    @property
    def target(self) -> Target:
        return TARGETS[self.name]

    def least_share(self, clustered: bool) -> float:
        """With high probability: the level itself after a promise with delta, else at the usual delta."""
        if self.delta is not None:
            return self.level
        return 1 - highest_mean(mean_budget(Frame(), 1 - self.level, self.n), self.n, USUAL_DELTA, not clustered)


class Seen(NamedTuple):
    """On the calibration cases."""

    cases: int
    positives: int
    clusters: int | None
    rates: tuple[float, ...]  # in the order of RATES


class Cuts(NamedTuple):
    lower: float
    upper: float
    delta: float | None
    sides: tuple[Side, ...]
    labels: Labels
    seen: Seen


SIDE = Form(Side, name=str, level=float, delta=float | None, n=int, idle=str)
SEEN = Form(Seen, cases=int, positives=int, clusters=int | None, rates=tuple[float, ...])
CUTS = Form(dict, lower=float, upper=float, delta=float | None, seen=SEEN)


def write_cuts(cuts: Cuts) -> dict[str, Any]:
    record = {"version": VERSION, "kind": BINARY, **CUTS.write(cuts), **cuts.labels._asdict()}
    return record | {"sides": list(map(SIDE.write, cuts.sides))}


def read_cuts(record: dict[str, Any]) -> Cuts:
    check_version(record)
    labels = Labels(*(as_key(record.get(name), name) for name in Labels._fields))
    sides = tuple(typed(SIDE, side, "sides") for side in member(list, record, "sides"))
    cuts = Cuts(**CUTS.read(record), labels=labels, sides=sides)
    for side in cuts.sides:
        one_of(side.name, "a side's name", TARGETS)
        between(side.level, "level")
        require((side.delta is None) == (cuts.delta is None) and side.n <= MOST_SAMPLES, "sides")
        require(side.idle or side.n, "sides")
        if cuts.delta is not None:
            between(side.delta, "delta")
            between(cuts.delta, "delta")
    require(0 < len(cuts.sides) == len({side.target.side for side in cuts.sides}), "sides")
    require(not all(side.idle for side in cuts.sides), "sides")
    require(cuts.lower <= cuts.upper, "lower")
    require(len(cuts.seen.rates) == len(RATES), "seen")
    return cuts
