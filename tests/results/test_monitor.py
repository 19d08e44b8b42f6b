import copy
import datetime
import gc
import json
import os
import pickle
import tracemalloc

import numpy as np
import pytest
import saved_kinds
import scenes
import slow_streams
from cases import CASES, Overrun, items
from simulation import at_most, trials

import crcx
from crcx.losses import FalseNegativeRate, Miscoverage

RECALL = crcx.calibrate(np.arange(1000), np.ones(1000), loss="false_negative_rate", alpha=0.1)
SCORES, TRUTH = items(np.random.default_rng(0), 900)
LATER, MISSES = SCORES - np.linspace(0, 3, 900)[:, None], {"loss": "false_negative_rate", "alpha": 0.1}
GROUPS = np.array(["north", "south", "east"])[np.arange(900) % 3]


def rows(losses):
    """Those on which RECALL has these losses of 0 or 1."""
    return 1000 - 1000 * np.asarray(losses, float), np.ones(len(losses), bool)


def state(monitor):
    return monitor._record(), str(monitor)


def test_known_answers():
    monitor = RECALL.monitor(limit=0.1)
    found = [f"{monitor.update(*rows([loss])).evidence:.8f}" for loss in (1, 1, 0, 1)]
    assert found == ["1.66864942", "6.34576324", "2.38696233", "9.48242948"]
    assert monitor.risk == 0.75
    assert monitor.alarm_at is None
    assert "does not show that the promise holds" in str(monitor)


def test_a_small_limit_has_smaller_stakes():
    monitor = RECALL.monitor(limit=0.01)
    found = [f"{monitor.update(*rows([loss])).evidence:.8f}" for loss in (1, 0, 0, 1)]
    assert found == ["6.35054820", "2.64695084", "1.97861634", "30.08148089"]


@pytest.mark.parametrize(("limit", "risk", "delay"), [(0.01, 0.015, 10_000), (0.001, 0.002, 25_000)])
def test_a_rise_above_a_small_limit_is_seen(limit, risk, delay):
    streams = np.random.default_rng(0).random((21, 100_000)) < risk
    assert np.median([RECALL.monitor(limit=limit).update(*rows(own)).alarm_at or np.inf for own in streams]) < delay


def test_the_alarm_stays_and_says_since_when():
    monitor = RECALL.monitor(limit=0.1).update(*rows([1] * 2000 + [0] * 30_000))
    assert monitor.alarm_at == 3
    assert monitor.evidence < 1
    text = " ".join(str(monitor).split())
    assert "RAISED, since sample 3 of the 32,000" in text
    assert "The risk is 0.0625 on the 32,000 samples that have counted, and 0 on the last 3,328" in text
    assert "calibrate again" in text


def test_the_default_limit():
    pytest.importorskip("scipy")
    assert RECALL.monitor().limit == RECALL.risk_upper_bound(0.05) > 0.11
    assert crcx.calibrate(SCORES, TRUTH, delta=0.1, **MISSES).monitor().limit == 0.1
    with pytest.raises(ValueError, match="no default limit"):
        crcx.calibrate(SCORES, TRUTH, weights=np.ones(900), **MISSES).monitor()
    with pytest.raises(TypeError, match="came from StepLosses"):
        crcx.StepLosses.from_scores(range(20)).calibrate(alpha=0.1).monitor()


@pytest.mark.parametrize("name", [*CASES, "own"])
def test_any_loss_in_any_batches_with_restarts(tmp_path, name):
    loss = Overrun() if name == "own" else CASES[name].loss
    scores, labels = np.random.default_rng(0).random((2, 300)) if name == "own" else CASES[name].make(300)
    cal = crcx.calibrate(scores, labels, loss=loss, alpha=0.15)
    losses, most = cal.evaluate(scores, labels).losses, cal.bounds[1]
    losses = losses[~np.isnan(losses)]
    whole, parts = cal.monitor(limit=0.03).update(scores, labels), cal.monitor(limit=0.03)
    assert whole.n == len(losses)
    assert whole.risk == pytest.approx(losses.mean())
    assert whole.evidence == pytest.approx(slow_streams.evidences(losses / most, 0.03 / most)[-1])
    assert whole.alarm_at == slow_streams.alarm_at(losses / most, 0.03 / most, 0.05)
    for part in np.split(np.arange(300), [0, 1, 2, 127, 128, 129, 290]):
        parts.update(scores[part], labels[part]).save(tmp_path / "state.json")
        parts = pickle.loads(pickle.dumps(crcx.load(tmp_path / "state.json", loss=loss)))
    assert state(parts) == state(whole)


def test_detection_in_lists():
    scores, labels = scenes.scenes(np.random.default_rng(0), 200)
    cal = crcx.calibrate(scores, labels, loss="missed_objects", alpha=0.6)
    assert cal.monitor().update([], []).update(scores, labels).n == cal.n


def test_a_pooled_risk():
    cal = crcx.calibrate(SCORES, TRUTH, loss=FalseNegativeRate(pooled=3), alpha=0.1)
    monitor, found, has = cal.monitor().update(LATER, TRUTH), cal.evaluate(LATER, TRUTH), TRUTH.any(1)
    expected = slow_streams.evidences(found.losses[has], monitor.limit, TRUTH.sum(1).clip(0, 3)[has] / 3)
    assert monitor.evidence == pytest.approx(expected[-1])
    assert monitor.risk == pytest.approx(found.risk)
    paired = cal.monitor().update(LATER, TRUTH, clusters=np.arange(900) // 2)
    assert paired.risk == pytest.approx(cal.evaluate(LATER, TRUTH, clusters=np.arange(900) // 2).risk)


def test_a_cluster_enters_once_with_its_mean_loss_as_they_first_appear():
    clusters = -(np.arange(900) // 6 * 2 + np.arange(900) % 2)
    cal = crcx.calibrate(SCORES, TRUTH, clusters=clusters, **MISSES)
    losses = cal.evaluate(LATER, TRUTH).losses
    means = [np.nanmean(losses[clusters == -k]) for k in range(300) if TRUTH[clusters == -k].any()]
    parts = cal.monitor()
    whole = copy.deepcopy(parts).update(LATER, TRUTH, clusters=clusters)
    assert whole.n == len(means)
    assert whole.alarm_at == slow_streams.alarm_at(means, whole.limit, 0.05) > 0
    for part in np.split(np.arange(900), 5):
        parts = copy.copy(parts.update(LATER[part], TRUTH[part], clusters=clusters[part]))
    with pytest.raises(ValueError, match="'-299' have entered already"):
        parts.update(LATER[:2], TRUTH[:2], clusters=[5, -299])
    with pytest.raises(ValueError, match="calibrated on clusters"):
        parts.update(LATER, TRUTH)
    assert str(parts) == str(whole)
    assert (parts.evidence, parts.risk) == (whole.evidence, whole.risk)


def test_the_names_of_clusters_are_not_kept(tmp_path):
    cal, patients = crcx.calibrate(SCORES, TRUTH, **MISSES), [f"patient-{k // 3}" for k in range(900)]
    first, second, plain = (tmp_path / f"{name}.json" for name in ("first", "second", "plain"))
    for path in (first, second):
        (monitor := cal.monitor().update(SCORES, TRUTH, clusters=patients)).save(path)
    cal.monitor().update(SCORES, TRUTH).save(plain)
    assert b"patient" not in first.read_bytes() + pickle.dumps(monitor)
    assert set(json.loads(first.read_text())["clusters"]).isdisjoint(json.loads(second.read_text())["clusters"])
    if os.name == "posix":
        (usual := tmp_path / "usual").touch()
        assert (first.stat().st_mode & 0o777, plain.stat().st_mode) == (0o600, usual.stat().st_mode)
    for again in (crcx.load(first), pickle.loads(pickle.dumps(monitor))):
        with pytest.raises(ValueError, match="'patient-7' have entered already"):
            again.update(SCORES[:2], TRUTH[:2], clusters=["new", "patient-7"])
        assert again.update(SCORES, TRUTH, clusters=["new"] * 900).n == monitor.n + 1


def test_a_released_state_still_knows_its_clusters_and_forgets_their_names(tmp_path):
    p, y = CASES["quantile"].make(2)
    crcx.load(saved_kinds.FOLDER / "monitor.json").save(path := tmp_path / "state.json")
    assert "299" not in json.loads(path.read_text())["clusters"]
    with pytest.raises(ValueError, match="'299' have entered already"):
        crcx.load(path).update(p, y, clusters=[299, 300])


def test_unanswered_samples_are_passed_over():
    pytest.importorskip("scipy")
    scores, right = SCORES.ravel(), TRUTH.ravel()
    cal = crcx.learn_then_test(scores, right, loss="selective_risk", alpha=0.2, delta=0.1)
    monitor, answered = cal.monitor().update(scores + 1, right), cal.predict(scores + 1)
    assert monitor.n == answered.sum()
    assert monitor.alarm_at == slow_streams.alarm_at(~right[answered], 0.2, 0.05) > 0
    with pytest.raises(ValueError, match="keep one row of each cluster"):
        monitor.update(scores, right, clusters=scores)


def test_each_group_has_its_share_of_delta(tmp_path):
    result, drifted = crcx.calibrate(SCORES, TRUTH, by=GROUPS, **MISSES), GROUPS == "south"
    scores = np.where(drifted[:, None], LATER, SCORES)
    monitor = result.monitor().update(scores, TRUTH, GROUPS)
    alone = result["south"].monitor(delta=0.05 / 3).update(scores[drifted], TRUTH[drifted])
    assert monitor.evidence == alone.evidence / 3
    assert monitor.risk["south"] == alone.risk
    assert monitor.limit == {key: cal.risk_upper_bound(0.05 / 3) for key, cal in result.items()}
    assert monitor.alarm_at == np.flatnonzero(drifted[TRUTH.any(1)])[alone.alarm_at - 1] + 1
    assert "RAISED for group 'south', since" in str(monitor)
    monitor.save(tmp_path / "state.json")
    with pytest.warns(crcx.CalibrationWarning, match="'west' had no calibration"):
        monitor.update(scores, TRUTH, by=["west"] * 900)
    with pytest.raises(TypeError, match="needs that too"):
        monitor.update(scores, TRUTH)
    assert state(monitor) == state(crcx.load(tmp_path / "state.json"))


@pytest.mark.parametrize("clusters", [None, np.arange(900) // 4])
@pytest.mark.parametrize("by_channel", [False, True])
def test_each_class_is_watched(by_channel, clusters):
    p, y = CASES["cutoff"].make(900)
    loss = "false_negative_rate" if by_channel else Miscoverage(classes=list("edcba"))
    scores, labels = (SCORES, TRUTH) if by_channel else (p, np.array(list("edcba"))[y])
    result = crcx.calibrate_per_class(scores, labels, loss=loss, alpha=0.1, clusters=clusters)
    monitor = result.monitor(limit=dict.fromkeys(result, 0.2)).update(scores, labels, clusters=clusters)
    assert monitor.risk == pytest.approx({key: cal.empirical_risk for key, cal in result.items()})
    assert not monitor.alarm
    assert monitor.update(scores[::-1], labels, clusters=np.arange(900) + 900).alarm


def test_under_a_shift():
    ratios = np.linspace(1, 9, 900)
    result = crcx.calibrate_shifted(SCORES, TRUTH, ratios, **MISSES)
    for monitor in (
        result.monitor(limit=0.2).update(LATER, TRUTH, ratios),
        result.monitor(limit=0.2).update(LATER, TRUTH, ratios=ratios),
    ):
        assert monitor.risk == pytest.approx(result.evaluate(LATER, TRUTH, ratios).risk)


def test_both_targets_of_a_decision(tmp_path):
    pytest.importorskip("scipy")
    scores, truth = SCORES.ravel(), TRUTH.ravel()
    result = crcx.calibrate_binary(scores, truth, recall=0.95, precision=0.85, delta=0.1)
    monitor, decisions = result.monitor().update(scores - 1, truth), result.predict(scores - 1)
    found = result.evaluate(scores - 1, truth)
    assert monitor.limit == pytest.approx({"recall": 0.05, "precision": 0.15})
    assert monitor.risk == pytest.approx({"recall": 1 - found.recall, "precision": 1 - found.precision})
    assert monitor.n == np.count_nonzero(truth | (decisions == 1))
    assert "RAISED for target 'recall', since" in str(monitor)
    monitor.save(tmp_path / "state.json")
    assert state(crcx.load(tmp_path / "state.json")) == state(monitor)
    assert crcx.calibrate_binary(np.arange(2000), np.arange(2000) % 2, recall=0.9).monitor().limit == pytest.approx(
        0.115925, abs=1e-6
    )
    with pytest.raises(ValueError, match="a limit on 1 - recall.*pass limit=0.1"):
        result.monitor(limit={"recall": 0.9, "precision": 0.2})
    assert result.monitor(limit={"recall": 0.45, "precision": 0.2}).limit["recall"] == 0.45
    assert "false alarm on one has a chance of at most 0.15 in all" in " ".join(str(monitor).split())


def test_a_released_state_keeps_a_limit_that_is_now_refused(tmp_path):
    record = json.loads((saved_kinds.FOLDER / "monitor-binary.json").read_text())
    (path := tmp_path / "state.json").write_text(json.dumps(record | {"limits": [0.9, 0.9]}))
    assert crcx.load(path).limit == {"recall": 0.9, "specificity": 0.9}


@pytest.mark.slow
def test_with_the_default_limits_of_many_groups_false_alarms_are_as_rare_as_the_report_says():
    by, live_by = np.arange(400) % 20, np.arange(100_000) % 20

    def trial(rng):
        cal = crcx.calibrate(rng.random(400), np.ones(400), by=by, **MISSES)
        live = rng.random(100_000), np.ones(100_000, bool), live_by
        return [cal.monitor(limit=limit).update(*live).alarm for limit in (None, cal[0].risk_upper_bound(0.05))]

    by_default, each_at_95_percent = trials(150, trial).T
    assert at_most(by_default, 0.1)
    assert not at_most(each_at_95_percent, 0.1)
    assert "at most 0.1 in all" in " ".join(str(RECALL.monitor()).split())
    assert "in all" not in " ".join(str(RECALL.monitor(limit=0.1)).split())


class TooLarge(Overrun):
    def measure(self, scores, labels, lam):
        return np.asarray(labels), np.asarray(labels)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(([0, np.nan], [1, 1]), "row 1"), (([0, 0], [1]), "one entry for each"), (([0], [1], ["a"]), "takes no by")],
)
def test_a_refused_update_changes_nothing(arguments, message):
    monitor = RECALL.monitor().update(*rows([0, 1]))
    before = state(monitor)
    with pytest.raises((ValueError, TypeError), match=message):
        monitor.update(*arguments)
    assert state(monitor) == before


def test_a_loss_outside_its_bounds_is_refused():
    with pytest.raises(ValueError, match="row 1: the loss .*11.* lies outside"):
        crcx.calibrate(np.zeros(20), np.ones(20), loss=TooLarge(), alpha=1).monitor().update([0, 0], [1, 11])


@pytest.mark.parametrize(
    "damage", [{"wealth": [1]}, {"evidence": "nan"}, {"n": 500}, {"marks": []}, {"alarm_at": 1}, {"total": -1}]
)
def test_a_damaged_state_is_refused(tmp_path, damage):
    RECALL.monitor().update(*rows([0, 1])).save(path := tmp_path / "state.json")
    record = json.loads(path.read_text())
    record["promises"][0] |= damage
    path.write_text(json.dumps(record))
    with pytest.raises(ValueError, match="is damaged"):
        crcx.load(path)


def test_memory_stays_flat_and_the_marks_are_true():
    losses, monitor, held = np.arange(10**5) % 10 == 0, RECALL.monitor(), []
    batch = rows(losses)
    tracemalloc.start()
    for updates in (5, 95):
        for _ in range(updates):
            monitor.update(*batch)
        gc.collect()  # which empties Python's lists of free tuples
        held.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert held[1] - held[0] < 10_000
    course = monitor._most_suspect()[1]
    assert course.counts[-1] == 10**7
    assert 64 <= len(course.counts) <= 129
    assert np.array_equal(course.totals, (course.counts + 9) // 10)


@pytest.mark.parametrize("width", [1, 4])
def test_at_the_limit_few_long_runs_raise_the_alarm(width):
    cal = crcx.calibrate(np.full((99, width), 0.15), np.ones((99, width)), **MISSES)  # the risk on uniform scores
    truth = np.ones((20_000, width), bool)

    def trial(rng):
        scores = rng.random(truth.shape, np.float32)
        missed = np.cumsum((scores[:, 0] < 0.15) - 0.15) / np.sqrt(np.arange(1, 20_001) * 0.15 * 0.85)
        alarms = [cal.monitor(limit=limit, delta=0.1).update(scores, truth).alarm for limit in (0.15, 0.14)]
        return *alarms, missed.max() > 1.2816  # a one-sided test at 0.1, looked at after every sample

    at_the_limit, above_it, peeking = trials(200, trial).T
    assert at_most(at_the_limit, 0.1)
    assert not at_most(above_it, 0.1)
    assert not at_most(peeking, 0.1)


def test_it_does_not_hold_the_curve():
    cal = crcx.calibrate(SCORES, TRUTH, **MISSES)
    assert len(pickle.dumps(cal.monitor())) < 3000 < len(pickle.dumps(cal))


def test_no_rows_change_nothing():
    p, y = CASES["cutoff"].make(400)
    result = crcx.calibrate_per_class(p, y, **MISSES)
    assert state(result.monitor().update(p[:0], y[:0])) == state(result.monitor())
    assert result.evaluate_batches([(p[:0], y[:0]), (p, y)]).n == 400


@pytest.mark.parametrize(
    ("first", "again"),
    [
        ([1, 1, 2, 2], [1.0, 1.0, 2.0, 2.0]),
        (["1.0", "1.0", "2.0", "2.0"], [1, 1, 2, 2]),
        ([10**16] * 4, [1e16] * 4),
        (np.array(["2020-01-02"] * 4, "M8[s]"), [datetime.datetime(2020, 1, 2)] * 4),
    ],
)
def test_a_cluster_is_known_again_in_another_type(first, again):
    monitor = crcx.calibrate(SCORES, TRUTH, **MISSES).monitor().update(SCORES[:4], TRUTH[:4], clusters=first)
    with pytest.raises(ValueError, match="have entered already"):
        monitor.update(SCORES[:4], TRUTH[:4], clusters=again)


def test_limits_for_groups_are_not_called_classes():
    with pytest.raises(ValueError, match="each of the 2 groups, not 3"):
        crcx.calibrate(SCORES, TRUTH, by=np.arange(900) % 2, **MISSES).monitor(limit=[0.2] * 3)
