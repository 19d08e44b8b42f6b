"""False discoveries in expectation."""

import math
from fractions import Fraction

import numpy as np
import pytest
import scenes
from cases import facts, items

import crcx
from crcx import losses
from crcx._guarantees import expected

FDR = {"loss": "false_discovery_rate", "alpha": 0.3}
SCORES, TRUTH = items(np.random.default_rng(0), 300)


def twin(scores, truth, alpha, clusters):
    """The least cut-off among the doubles just above each score, and the mean of the envelope there."""

    def envelope(row, lam):
        cuts = [cut for cut in scores[row] if cut >= lam and cut > -math.inf]
        return max(
            (
                Fraction(int((~truth[row] & (scores[row] >= cut)).sum()), int((scores[row] >= cut).sum()))
                for cut in cuts
            ),
            default=0,
        )

    rows = [np.flatnonzero(clusters == own) for own in np.unique(clusters)]
    for lam in [-math.inf, *(math.nextafter(score, math.inf) for score in np.unique(scores[np.isfinite(scores)]))]:
        total = sum(sum(envelope(row, lam) for row in own) / Fraction(len(own)) for own in rows)
        if total + 1 <= alpha * (len(rows) + 1):
            return lam, total / len(rows)
    raise AssertionError


def test_the_known_answer():
    cal = crcx.calibrate([[6, 5], [4, 3], [2]], [[0, 1], [1, 0], [1]], loss="false_discovery_rate", alpha=0.5)
    assert cal.lambda_hat == math.nextafter(3, 4)
    assert cal.predict([[3, 3.5]]).tolist() == [[False, True]]


@pytest.mark.parametrize("seed", range(12))
def test_equals_the_twin(small_chunks, seed):
    scores, truth = items(np.random.default_rng(seed), 24, 4)
    scores = scores.astype([np.float32, np.float64][seed % 2])
    clusters, alpha = np.arange(24) // (1 + seed % 3), Fraction([2, 3, 5, 9][seed % 4], 10)
    lam, risk = twin(scores.astype(float), truth, alpha, clusters)
    for sign in (1, -1):
        options = {"loss": losses.FalseDiscoveryRate(lower_is_better=sign < 0), "alpha": float(alpha)}
        cal = crcx.calibrate(sign * scores, truth, clusters=clusters, curve=sign > 0, **options)
        assert (cal.lambda_hat, cal.empirical_risk) == (sign * lam, pytest.approx(float(risk)))
        np.testing.assert_array_equal(cal.predict(sign * scores), (scores.astype(float) >= lam) & (scores > -np.inf))


def mean_loss():
    """The true items come so far below the false one that each cut's risk is that of its envelope."""
    rng, found = np.random.default_rng(0), []
    truth = np.tile([False, True], (10, 1))
    for _ in range(400):
        scores = rng.random((10, 1)) - [0, 2]
        cal = crcx.calibrate(scores[:9], truth[:9], loss="false_discovery_rate", alpha=0.3)
        found.append(1 - cal.lambda_hat)  # the chance that a new false item is kept
    return np.mean(found), 3 * np.std(found) / 20


def test_the_promise_holds_and_would_not_without_room_for_the_new_sample(monkeypatch):
    mean, error = mean_loss()
    assert abs(mean - 0.3) < error
    budget = expected.mean_budget
    monkeypatch.setattr(expected, "mean_budget", lambda *given: budget(*given) + 1)
    mean, error = mean_loss()
    assert mean > 0.3 + error


def test_every_call_takes_it(small_chunks, tmp_path):
    cal, by = crcx.calibrate(SCORES, TRUTH, **FDR), np.arange(300) % 2
    batches = [(SCORES[rows], TRUTH[rows]) for rows in np.split(np.arange(300), 3)]
    assert facts(crcx.calibrate_batches(batches, **FDR)) == facts(cal)
    assert crcx.calibrate_shifted(SCORES, TRUTH, np.ones(300), **FDR).lambda_hat([1.0]) == cal.lambda_hat
    grouped = crcx.calibrate(SCORES, TRUTH, by=by, **FDR)
    assert grouped[1] == crcx.calibrate(SCORES[1::2], TRUTH[1::2], **FDR)
    channels = crcx.calibrate_per_class(SCORES.reshape(150, 2, 7), TRUTH.reshape(150, 2, 7), **FDR)
    assert channels[1].lambda_hat == grouped[1].lambda_hat
    for result in (cal, grouped, channels):
        result.save(tmp_path / "cal.json")
        assert str(crcx.load(tmp_path / "cal.json")) == str(result)
        assert "There is no lower bound" in str(result)
    with pytest.warns(crcx.CalibrationWarning, match="their sets are the smallest"):
        assert not grouped.predict([[5.0, 9.0]], [7]).any()
    array = pytest.importorskip("dask.array")
    assert facts(crcx.calibrate(*(array.from_array(part, 70) for part in (SCORES, TRUTH)), **FDR)) == facts(cal)


def test_a_table_of_groups_gives_thresholds_that_are_true_of_the_sets():
    scores, by = SCORES.round(1), np.arange(300) % 2
    grouped = crcx.calibrate(scores, TRUTH, by=by, **FDR)
    printed = np.array([float(line.split()[3]) for line in str(grouped).splitlines()[-2:]])
    np.testing.assert_array_equal(grouped.predict(scores, by), scores >= printed[by, None])


def test_evaluations_monitors_and_validations_use_the_true_loss():
    cal = crcx.calibrate(SCORES, TRUTH, **FDR)
    true = losses.FalseDiscoveryRate().measure(SCORES, TRUTH, cal.lambda_hat)[0].mean()
    assert cal.evaluate(SCORES, TRUTH).risk == pytest.approx(true) == cal.monitor().update(SCORES, TRUTH).risk
    assert true < cal.empirical_risk - 0.005
    assert cal.risk_lower_bound is None
    for clusters in (None, np.arange(300) // 3):
        check = crcx.validate(SCORES, TRUTH, splits=1, seed=4, clusters=clusters, **FDR)
        codes = np.arange(300) if clusters is None else clusters
        held = (np.random.default_rng(4).permutation(codes.max() + 1) > codes.max() // 2)[codes]
        own = crcx.calibrate(SCORES[~held], TRUTH[~held], clusters=codes[~held], **FDR)
        assert (check.lambda_hats[0], check.risk_lower_bound) == (own.lambda_hat, None)
        assert check.risks[0] == pytest.approx(own.evaluate(SCORES[held], TRUTH[held]).risk)


def test_false_detections():
    found, objects = scenes.scenes(np.random.default_rng(0), 200)
    cal = crcx.calibrate(found, objects, loss="false_detections", alpha=0.1)
    counted = np.array(list(map(len, found))) > 0
    steps = losses.FalseDetections(empty="zero").steps(found, objects)[counted]
    cuts = steps.risk_curve().breakpoints
    envelopes = np.maximum.accumulate([steps(cut) for cut in cuts[::-1]])[::-1].sum(1)
    assert cal.lambda_hat == math.nextafter(cuts[envelopes + 1 > 0.1 * (counted.sum() + 1)].max(), 9)


def test_what_is_refused_or_warned_of():
    for call in (crcx.calibrate, crcx.validate):
        with pytest.raises(ValueError, match="Each sample has one item.*crcx.select"):
            call(SCORES[:, 0], TRUTH[:, 0], **FDR)
    with pytest.raises(ValueError, match="not monotone"):
        crcx.calibrate_online(SCORES, TRUTH, **FDR)
    with pytest.raises(ValueError, match="Use learn_then_test"):
        crcx.calibrate(SCORES, TRUTH, delta=0.1, inequality="hoeffding", **FDR)
    with pytest.warns(crcx.CalibrationWarning, match="smallest sets"):
        assert not crcx.calibrate([[1, 2]], [[0, 1]], **FDR).predict([[1e308]]).any()
