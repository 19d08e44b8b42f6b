"""Looking past empty labels never finds more evidence than the labels themselves would give."""

import pickle

import numpy as np
import pytest

import crcx
from crcx._results.ahead import courses, empty_samples, labelled_samples, look_ahead
from crcx._results.monitor import workings

pytest.importorskip("scipy")


def cases(rng, n, shift=2.0, items=()):
    truth = rng.random((n, *items)) < 0.5
    return rng.normal(shift * truth), truth


def classes(rng, n, shift=2.0):
    labels = rng.integers(0, 3, n)
    return rng.normal(shift * np.eye(3)[labels]), labels


def three_items(rng, n, shift=2.0):
    return cases(rng, n, shift, (3,))


RECALL, POOLED = {"loss": "false_negative_rate", "alpha": 0.1}, crcx.losses.FalseNegativeRate(pooled=3)
KINDS = {
    "recall": (cases, crcx.calibrate, RECALL),
    "pooled": (three_items, crcx.calibrate, {"loss": POOLED, "alpha": 0.1}),
    "channels": (three_items, crcx.calibrate_per_class, RECALL),
    "classes": (classes, crcx.calibrate_per_class, {"loss": crcx.losses.Miscoverage(logits=True), "alpha": 0.05}),
    "triage": (cases, crcx.calibrate_binary, {"recall": 0.9, "precision": 0.8, "delta": 0.2}),
    "exclusion": (cases, crcx.calibrate_binary, {"npv": 0.8, "specificity": 0.9, "delta": 0.2}),
    "selective": (cases, crcx.learn_then_test, {"loss": "selective_risk", "alpha": 0.2, "delta": 0.2}),
}


def some(rows, *columns):
    return [None if column is None else column[rows] for column in columns]


@pytest.mark.parametrize("grouped", [False, True])
@pytest.mark.parametrize(
    ("kind", "clustered"), [*((kind, False) for kind in KINDS), ("recall", True), ("classes", True)]
)
def test_it_never_exceeds_the_true_evidence_and_meets_it_where_nothing_is_unknown(kind, clustered, grouped):
    make, calibrate, options = KINDS[kind]
    rng, nearest = np.random.default_rng(0), 0
    result = calibrate(*make(rng, 2000), **options, by=np.arange(2000) % 2 if grouped else None)
    for run in range(12):
        scores, labels = make(rng, 120, shift=rng.uniform(0, 2))
        units = np.arange(120) // (2 if clustered else 1)
        times = np.sort(rng.integers(0, 15, 120))[units] if run else units
        by, clusters = units % 2 if grouped else None, units if clustered else None
        empty = (rng.random(120) < (rng.uniform(0, 0.4) if run else 0))[units]
        monitor = result.monitor().update(*make(rng, 20), np.arange(20) % 2 if grouped else None)
        known = labelled_samples(monitor, *some(~empty, times, scores, labels, by, clusters))
        unknown = empty_samples(monitor, result, times[empty], scores[empty].copy, *some(empty, by, clusters))
        bets = workings(monitor)[1]
        ahead = [dict(zip(at, evidence, strict=True)) for at, _, evidence in courses(bets, known, unknown)]
        for time in np.unique(times):
            monitor.update(
                *(now := some(rng.permutation(np.flatnonzero(times == time)), scores, labels, by, clusters))[:3],
                clusters=now[3],
            )
            for course, true in zip(ahead, bets.evidences, strict=True):
                if time in course:
                    assert course[time] <= true * (1 + 1e-9) if run else course[time] == pytest.approx(true)
                    nearest = max(nearest, course[time] / true if run else 0)
    assert nearest > 0.8


def test_an_empty_label_counts_only_for_the_promises_that_it_might():
    result = crcx.calibrate_binary(*cases(np.random.default_rng(0), 2000), by=np.arange(2000) % 2, **KINDS["triage"][2])
    with pytest.warns(crcx.CalibrationWarning, match="groups 7"):
        empty = empty_samples(
            result.monitor(), result, np.arange(4), lambda: [-9, 9, 9, 9], np.array([0, 0, 1, 7]), None
        )
    assert [times.tolist() for times, _, _ in empty.by_promise(4)] == [[0, 1], [1], [2], [2]]


def test_an_alarm_from_ahead_stays_through_files_pickles_and_updates(tmp_path):
    result = crcx.calibrate(range(1000), [1] * 1000, **RECALL)
    monitor = result.monitor(limit=0.1)
    known = labelled_samples(monitor, np.arange(1, 2001), [-1] * 2000, [1] * 2000, None, None)
    evidence, time = look_ahead(monitor, known, empty_samples(monitor, result, np.array([0]), list, None, None))
    assert (evidence > 1e299, time, monitor.alarm_at, monitor.n) == (True, 3, 4, 0)
    monitor.save(tmp_path / "state.json")
    for again in (crcx.load(tmp_path / "state.json"), pickle.loads(pickle.dumps(monitor))):
        assert again.update([999], [1]).update([999] * 9, [1] * 9).alarm_at == 4
        assert "looking ahead" in str(again)
