"""The credit that moves the level, and what the bound on the long-run mean needs. All in the loss's units."""

import math
from typing import NamedTuple

import numpy as np

from crcx._core.course import Course
from crcx._saved.strict_json import Form

MOST_MARKS = 256
Mark = tuple[float, float, float, float]  # the fields of a `Course`


class Outcome(NamedTuple):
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

    def after(self, outcome: Outcome, alpha: float, most: float, largest_in_force: bool) -> "Ledger":
        """The credit is above -alpha H while the sets are not the largest. It falls further only by the losses of
        samples that were predicted then, so those are all the lateness that the bound must allow for.
        """
        horizon = max(self.horizon, 2 * outcome.n)
        n = self.n + outcome.n
        last_choice = self.last_choice if largest_in_force else self.n
        return Ledger(
            horizon=horizon,
            credit=min(self.credit + (alpha * outcome.mass - outcome.total), (most - alpha) * horizon),
            n=n,
            total=self.total + outcome.total,
            mass=self.mass + outcome.mass,
            unreachable=self.unreachable + outcome.unreachable,
            lateness=max(self.lateness, outcome.n if outcome.all_largest else n - last_choice),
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
    Ledger, horizon=int, credit=float, n=int, total=float, mass=float, unreachable=int, lateness=int, last_choice=int
)


def with_mark(marks: tuple[Mark, ...], mark: Mark) -> tuple[Mark, ...]:
    """They stay about evenly spread, and never more than `MOST_MARKS`."""
    gap = 2 * mark[0] / MOST_MARKS
    if mark[0] - marks[-1][0] < gap:
        return marks
    if len(marks) == MOST_MARKS:
        marks = tuple({own[0] // gap: own for own in reversed(marks)}.values())[::-1]
    return (*marks, mark)


def course_of(marks: tuple[Mark, ...], now: Mark) -> Course:
    counts, *others = np.array(marks if marks[-1][0] == now[0] else (*marks, now)).T
    return Course(counts.astype(np.int64), *others)
