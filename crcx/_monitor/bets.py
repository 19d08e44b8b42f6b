"""The state of a monitor's bets, whose size never grows."""

import math
from typing import Any, NamedTuple

import numpy as np

from crcx._core.arrays import Array, contiguous
from crcx._core.course import Course
from crcx._monitor.subject import Observed
from crcx._saved.strict_json import Form, member, require, typed
from crcx_ext import kernels

STANDING_SHAPE, COUNTS_SHAPE, MARKS_SHAPE = kernels.WATCH_SHAPES
Floats = tuple[float, ...]


class Standing(NamedTuple):
    """Of one promise, with losses scaled to [0, 1]. The order is that of the kernel's columns."""

    total: float
    mass: float
    evidence: float
    wealth: Floats
    n: int
    alarm_at: int  # 0 for no alarm
    alarm_at_of_all: int  # the same, in samples that counted for any promise
    marks: tuple[Floats, ...]  # the first three fields, at even distances from 0


STANDING = Form(
    Standing,
    total=float,
    mass=float,
    evidence=float,
    wealth=Floats,
    n=int,
    alarm_at=int,
    alarm_at_of_all=int,
    marks=tuple[tuple[float, float, float], ...],
)


def _marked(n: int) -> range:
    return range(0, n + 1, 1 << (n // MARKS_SHAPE[0]).bit_length())


class Bets:
    """`limits` are scaled, one for each promise."""

    def __init__(self, limits: Array, delta: float) -> None:
        count = len(limits)
        self.limits = limits
        self.goal = count / delta
        self.standings = np.zeros((count, *STANDING_SHAPE))
        self.marks = np.zeros((count, *MARKS_SHAPE))
        self.counts = np.zeros((count, *COUNTS_SHAPE), np.uint64)
        self.counted = np.zeros(1, np.uint64)
        self.totals, self.masses, self.evidences = self.standings.T[:3]
        self.alarms = self.counts[:, -1]
        self.evidences[:] = self.marks[:, 0, -1] = 1

    def place(self, observed: Observed) -> None:
        losses = contiguous(observed.losses, np.float64)
        weights = None if observed.weights is None else contiguous(observed.weights, np.float64)
        firsts = contiguous([0] if observed.first_promises is None else observed.first_promises, np.int64)
        kernels.watch(
            losses, weights, firsts, self.limits, self.goal, self.standings, self.counts, self.marks, self.counted
        )

    def standing(self, promise: int) -> Standing:
        total, mass, evidence, *wealth = self.standings[promise].tolist()
        n, alarm_at, of_all = self.counts[promise].tolist()
        marks = tuple(map(tuple, self.marks[promise, : len(_marked(n))].tolist()))
        return Standing(total, mass, evidence, tuple(wealth), n, alarm_at, of_all, marks)

    def course(self, promise: int, bounds: tuple[float, float]) -> Course:
        own = self.standing(promise)
        marks = dict(zip(_marked(own.n), own.marks, strict=True)) | {own.n: (own.total, own.mass, own.evidence)}
        totals, masses, evidences = np.array(list(marks.values())).T
        return Course(np.array(list(marks)), bounds[0] * masses + (bounds[1] - bounds[0]) * totals, masses, evidences)

    def write(self) -> dict[str, Any]:
        standings = [STANDING.write(self.standing(promise)) for promise in range(len(self.limits))]
        return {"n": self.counted.item(), "promises": standings}

    def read(self, record: dict[str, Any]) -> None:
        standings = [typed(STANDING, entry, "promises") for entry in member(list, record, "promises")]
        self.counted[0] = counted = member(int, record, "n")
        require(len(standings) == len(self.limits) and counted < 2**62, "promises")
        for promise, own in enumerate(standings):
            numbers = [own.total, own.mass, own.evidence, *own.wealth]
            require(len(numbers) == STANDING_SHAPE[0] and all(0 <= number < math.inf for number in numbers), "promises")
            require(own.alarm_at <= min(own.n, own.alarm_at_of_all), "alarm_at")
            require(bool(own.alarm_at) == bool(own.alarm_at_of_all), "alarm_at")
            require(max(own.n, own.alarm_at_of_all) <= counted, "n")
            require(len(own.marks) == len(_marked(own.n)) and np.isfinite(own.marks).all(), "marks")
            self.standings[promise] = numbers
            self.counts[promise] = own.n, own.alarm_at, own.alarm_at_of_all
            self.marks[promise, : len(own.marks)] = own.marks
