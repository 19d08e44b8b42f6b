"""What a monitor has seen, in plain words."""

import math

from crcx._core.errors import listing
from crcx._monitor.bets import Bets
from crcx._monitor.subject import Subject
from crcx._text import Columns, Report

AFTER_AN_ALARM = (
    "Check the labels and the model's input. If they are right, calibrate again on recent samples and start a new "
    "monitor. If the drift goes on, see calibrate_online."
)
NO_ALARM = (
    "None so far. That does not show that the promise holds: a small or a recent rise takes many samples to show."
)


def _alarm(subject: Subject, bets: Bets, unit: str) -> str:
    if not bets.alarms.any():
        return NO_ALARM
    keys = [promise.key for promise, at in zip(subject.promises, bets.alarms, strict=True) if at]
    which = f" for {subject.noun} {listing(keys)}" if subject.noun else ""
    since = f"{unit} {bets.alarms[bets.alarms > 0].min():,} of the {bets.counted.item():,} that have counted"
    return f"RAISED{which}, since {since}. The losses have been too high for a risk within the limit."


def by_promise(subject: Subject, bets: Bets, limits: list[float]) -> Columns:
    courses = [bets.course(promise, subject.bounds) for promise in range(len(limits))]
    return {
        subject.noun: [promise.key for promise in subject.promises],
        "n": [course.counts.item(-1) for course in courses],
        "risk": [course.risks[-1] for course in courses],
        "recent_risk": [course.recent()[1][-1] for course in courses],
        "limit": limits,
        "evidence": bets.evidences.tolist(),
        "alarm": (bets.alarms > 0).tolist(),
        "alarm_at": [at or math.nan for at in bets.alarms.tolist()],
    }


def report(subject: Subject, bets: Bets, limits: list[float], delta: float) -> Report:
    unit = "cluster" if subject.clustered else "sample"
    alone = len(limits) == 1
    entries = [("Alarm", _alarm(subject, bets, unit))]
    if alone:
        entries += [
            ("Seen", bets.course(0, subject.bounds).seen(unit)),
            ("Limit", f"A risk of {limits[0]:.6g}. The calibration was for alpha = {subject.promises[0].alpha:g}."),
            ("Evidence", f"{bets.evidences[0]:.4g} now. The alarm is raised when it first reaches {bets.goal:.6g}."),
        ]
    else:
        share = f"Each {subject.noun} is watched at 1/{len(limits):,} of delta"
        entries.append(("Evidence", f"{share}: its alarm is raised when its evidence first reaches {bets.goal:.6g}."))
    promise = (
        f"While {'the risk stays within the' if alone else 'each risk stays within its'} limit, the chance that an "
        f"alarm is ever raised is at most delta = {delta:g}, however often you look."
    )
    assumed = (
        f"Each {unit} is given once, in order of arrival, and is independent of the others. None was calibrated on, "
        "and none was picked or sorted by its outcome."
    )
    entries += [
        ("Note", subject.note),
        ("Next", AFTER_AN_ALARM if bets.alarms.any() else f"Go on giving it labelled {unit}s as they arrive."),
        ("Promise", promise),
        ("Assumes", assumed),
    ]
    return Report(f"Monitor: {subject.name}", entries, None if alone else by_promise(subject, bets, limits))
