import gc
import json
import pickle
import tracemalloc
from collections import deque

import numpy as np
import pytest
import slow_streams
from cases import CASES, Overrun, items

import crcx
from crcx._methods import online as online_module
from crcx.losses import FalseNegativeRate

RNG = np.random.default_rng(0)
SHORT_ON_PURPOSE = pytest.mark.filterwarnings("ignore:.*even without drift")
COVER = {"loss": "interval_miss", "alpha": 0.1}


def covering(errors, **options):
    return crcx.calibrate_online(np.zeros(len(errors)), errors, **COVER | options)


def state(online):
    return pickle.dumps(online), str(online)


@pytest.mark.parametrize("name", [*CASES, "own"])
@SHORT_ON_PURPOSE
def test_any_loss_equals_the_twin_with_batches_late_labels_and_restarts(monkeypatch, tmp_path, name):
    monkeypatch.setattr(online_module, "BLOCK_POINTS", 12)
    monkeypatch.setattr(online_module.Recent, "limit", 8)
    loss, rng = Overrun() if name == "own" else CASES[name].loss, np.random.default_rng(0)
    scores, labels = rng.random((2, 90)) if name == "own" else CASES[name].make(90)
    options = {"alpha": 2 if name == "own" else 0.2, "window": 12, "horizon": 6}
    online, restarted = (crcx.calibrate_online(scores[:20], labels[:20], loss=loss, **options) for _ in range(2))
    twin, given = slow_streams.Online(loss.steps(scores, labels), range(20), **options), [online.lambda_hat]
    for rows in np.split(np.arange(20, 90), np.cumsum([1] * 20 + [3, 0, 2, 1, 5, 1, 1, 14, 2, 7, 1, 1])):
        used = rng.choice(given[-3:], len(rows)) if len(rows) % 2 == 0 else None
        twin.update(rows, [online.lambda_hat] * len(rows) if used is None else used)
        given.append(online.update(scores[rows], labels[rows], used=used).lambda_hat)
        assert online.lambda_hat == twin.threshold
        restarted.update(scores[rows], labels[rows], used=used)
        if len(rows) > 2:
            restarted.save(tmp_path / "online.json")
            restarted = pickle.loads(pickle.dumps(crcx.load(tmp_path / "online.json", loss=loss)))
    assert online.n == len(twin.losses)
    assert online.risk == pytest.approx(np.mean(twin.losses))
    assert np.array_equal(online.predict(scores), loss.predict(scores, online.lambda_hat))
    np.testing.assert_equal(restarted._record(), online._record())


@pytest.mark.parametrize("pooled", [None, 300])
def test_at_full_size_each_threshold_is_that_of_calibrate(pooled):
    scores, truth = items(np.random.default_rng(0), 500, 1000)
    scores -= np.linspace(0, 1, 500)[:, None] * (np.arange(500) % 2)[:, None]
    loss, credit = FalseNegativeRate(pooled=pooled), 0
    online = crcx.calibrate_online(scores[:400], truth[:400], loss=loss, alpha=0.3, window=400)
    for row in range(400, 500):
        weight = min(truth[row].sum(), pooled) / pooled if pooled else 1
        credit += weight * (0.3 - loss.measure(scores[None, row], truth[None, row], online.lambda_hat)[0][0])
        online.update(scores[None, row], truth[None, row])
        last = slice(row - 399, row + 1)
        expected = crcx.calibrate(scores[last], truth[last], loss=loss, alpha=0.3 + credit / 200, curve=False)
        assert online.lambda_hat == expected.lambda_hat


@SHORT_ON_PURPOSE
def test_the_ends_of_the_level():
    online = covering(np.arange(1, 21), horizon=2)
    assert online.update([0], [99]).lambda_hat == np.inf
    assert "(the largest sets)" in str(online)
    for _ in range(40):
        online.update([0], [0], used=5)
    assert online.lambda_hat == -np.inf
    assert "at the level 1" in " ".join(str(online).split())
    assert online.update([0], [1]).lambda_hat > -np.inf  # no credit beyond the cap is left to spend


def test_the_bound_so_far():
    online = covering(np.arange(100))
    assert online.risk_bound == np.inf
    assert "None yet" in str(online)
    for _ in range(10):
        online.update(np.zeros(150), RNG.random(150) * 100)
    assert online.risk_bound == pytest.approx(0.1 + (0.1 * 300 + 150 * 0.9) / 1500)
    text = " ".join(str(online).split())
    assert "long-run mean" in text
    assert "So far the mean loss is at most 0.21" in text


def test_a_loss_that_cannot_reach_alpha_voids_the_bound():
    online = crcx.calibrate_online(range(50), [1] * 50, loss="false_negative_rate", alpha=0.1)
    assert online.update([3, -np.inf, -np.inf], [1, 1, 0]).risk_bound is None
    assert "the promise is void. 1 of the 2 samples cannot reach alpha" in " ".join(str(online).split())
    with pytest.raises(crcx.InfeasibleError):
        crcx.calibrate_online([-np.inf] * 50, [1] * 50, loss="false_negative_rate", alpha=0.1)


class Rising(Overrun):
    def steps(self, scores, labels):
        return crcx.StepLosses([[1.0]] * len(labels), [[5, label] for label in labels], bounds=(0, scores[0]))


@pytest.mark.parametrize(
    ("scores", "labels", "used", "message"),
    [
        ([10, 10], [0, 9], None, "row 1: the loss rises"),
        ([20], [0], None, "differ in bounds"),
        ([10, 10], [0, 0], [1, np.nan], "used, row 1: nan is not a threshold"),
        ([10, 10], [0, 0], [1], "used must have one entry for each"),
    ],
)
def test_a_refused_update_changes_nothing(scores, labels, used, message):
    online = crcx.calibrate_online([10] * 20, [0] * 20, loss=Rising(), alpha=2)
    before = state(online)
    with pytest.raises(ValueError, match=message):
        online.update(scores, labels, used=used)
    assert state(online.update([], [])) == before


def test_what_cannot_go_online():
    with pytest.raises(ValueError, match="not monotone"):
        crcx.calibrate_online([1], [1], loss="selective_risk", alpha=0.1)
    with pytest.raises(ValueError, match="window must be at least 1"):
        covering([1], window=0)


@pytest.mark.parametrize(
    ("part", "damage"),
    [
        ("recent", {"offsets": [0]}),
        ("recent", {"values": [0, 1] * 3}),
        ("ledger", {"horizon": 0}),
        ("ledger", {"credit": "nan"}),
    ],
)
def test_a_damaged_file_is_refused(tmp_path, part, damage):
    covering([1, 2, 3]).save(path := tmp_path / "online.json")
    record = json.loads(path.read_text())
    path.write_text(json.dumps(record | {part: record[part] | damage}))
    with pytest.raises(ValueError, match="cannot load"):
        crcx.load(path)


def test_memory_stays_flat(monkeypatch):
    monkeypatch.setattr(online_module, "MOST_MARKS", 16)
    batch, online, held = (np.zeros(700), RNG.random(700)), covering(RNG.random(10**5)), []
    tracemalloc.start()
    for updates in (50, 350):
        for _ in range(updates):
            online.update(*batch)
        gc.collect()  # which empties Python's lists of free tuples
        held.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert held[1] - held[0] < 10_000
    counts = online._history()[0].counts
    assert len(counts) <= 17
    assert np.diff(counts).max() < online.n / 3


def chasing(step, lam, rng):
    """It looks at the threshold, and lands just outside whenever it can."""
    return np.nextafter(max(lam, 0), np.inf) if lam < np.inf else 0.0


SEQUENCES = {
    "jumps": lambda step, lam, rng: rng.random() * 10 ** (step // 300),
    "slow drift": lambda step, lam, rng: rng.random() + step / 100,
    "chasing": chasing,
}


@pytest.mark.parametrize("delay", [0, 60])
@pytest.mark.parametrize("sequence", SEQUENCES)
@pytest.mark.slow
def test_the_bound_holds_for_any_sequence(monkeypatch, sequence, delay):
    def broken():
        rng, waiting, losses, excesses = np.random.default_rng(0), deque(), [], []
        online = covering(rng.random(300), window=300, horizon=50)
        for step in range(2500):
            waiting.append((SEQUENCES[sequence](step, online.lambda_hat, rng), online.lambda_hat))
            if len(waiting) > delay:
                error, used = waiting.popleft()
                losses.append(error > used)
                assert (
                    online.update([0], [error], used=used).risk_bound
                    <= 0.1 + (5 + 0.9 * (delay + 1)) / len(losses) + 1e-12
                )
                excesses.append(online.risk - online.risk_bound)
        assert online.risk == np.mean(losses)
        return max(excesses) > 0

    assert not broken()
    monkeypatch.setattr(online_module.Ledger, "level", lambda self, alpha: alpha)  # the window alone
    monkeypatch.setattr(online_module.Ledger, "bound", lambda self, *given: 0.1 + (5 + 0.9 * (delay + 1)) / self.n)
    assert broken()


def test_a_small_alpha_gets_the_window_and_horizon_that_it_needs():
    def share_infinite(**lengths):
        online = crcx.calibrate_online(np.zeros(10_000), errors[:10_000], loss="interval_miss", alpha=0.001, **lengths)
        return np.mean(
            [np.isinf(online.update(np.zeros(50), some).lambda_hat) for some in errors[10_000:].reshape(-1, 50)]
        )

    errors = np.random.default_rng(0).normal(size=50_000)
    with pytest.warns(crcx.CalibrationWarning, match="Pass window=10000 and horizon=10000"):
        assert share_infinite(window=1000, horizon=200) > 0.3
    with pytest.warns(crcx.CalibrationWarning, match="Pass window=20000 and horizon=10000"):
        share_infinite(window=20_000, horizon=1999)
    assert share_infinite() == 0
    covering(errors[:1000], alpha=0.01, horizon=200)  # at the edge, in silence
    for alpha, lengths in {0.1: (1000, 200), 0.01: (1000, 1000), 0.002: (5000, 5000), 0.003: (3334, 3334)}.items():
        record = covering(errors, alpha=alpha)._record()
        assert (record["window"], record["ledger"]["horizon"]) == lengths


@pytest.mark.parametrize("restart", ["", "file", "pickle"])
@pytest.mark.parametrize("size", [1, 5000])
def test_late_labels_need_the_threshold_that_was_used(tmp_path, restart, size):
    rng = np.random.default_rng(0)
    online, (early, late) = covering(rng.normal(size=200)), rng.normal(size=(2, size))
    used = online.lambda_hat
    online.predict(early), online.predict(late)
    assert online.update(early, early + 9).lambda_hat != used
    online.save(tmp_path / "online.json")
    online = {"": online, "file": crcx.load(tmp_path / "online.json"), "pickle": pickle.loads(pickle.dumps(online))}[
        restart
    ]
    before = state(online)
    with pytest.raises(ValueError, match=f"predicted at the threshold {used}.*used="):
        online.update(late.tolist(), late)
    assert state(online) == before
    assert online.update(late, late, used=used).n == 2 * size
    assert f"assumed for {size:,} of the {2 * size:,} samples" in " ".join(str(online).split())


def test_labels_that_come_in_time_or_for_a_few_of_the_latest_rows_need_no_threshold():
    rng = np.random.default_rng(0)
    online, scores = covering(rng.normal(size=200)), np.zeros(30)
    for _ in range(20):
        online.predict(scores), online.predict(latest := rng.normal(size=30))
        online.update(scores, rng.normal(size=30)).update(latest[-3:], latest[-3:] + 2)
    assert online.n == 660


def test_only_so_many_predictions_are_remembered(monkeypatch):
    monkeypatch.setattr(online_module, "REMEMBERED_BATCHES", 5)
    online = covering(np.arange(200.0))
    for score in range(50):
        online.predict([score])
    online.update(np.zeros(30), np.full(30, 900)).update([44], [0])
    with pytest.raises(ValueError, match="used="):
        online.update([45], [0])
