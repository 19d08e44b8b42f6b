"""A pooled risk is any guarantee applied to alpha + w (L - alpha). That is its slow twin here."""

import numpy as np
import pytest
from cases import curve_facts, facts, items
from simulation import at_most, trials

import crcx
from crcx import StepLosses
from crcx.losses import FalseNegativeRate, FalsePositiveRate

ALPHA, CAP = 0.25, 4
LOSS = FalseNegativeRate(pooled=CAP)
OPTIONS = {"loss": LOSS, "alpha": ALPHA}
SCORES, TRUTH = items(np.random.default_rng(0), 400, 9)
COUNTS = TRUTH.sum(1)


def transformed(scores, truth, skips=True):
    points, values = [], []
    for row, own in zip(scores, truth, strict=True):
        found, weight = np.sort(row[own]), min(own.sum(), CAP) / CAP
        points.append(found)
        values.append(ALPHA + weight * (np.arange(len(found) + 1) / max(len(found), 1) - ALPHA))
    return StepLosses(points, values, cutoff=True, counted=truth.any(1) if skips else None)


def pooled_share(kept, truth):
    counts = truth.sum(1)
    weights = np.minimum(counts, CAP) / np.maximum(counts, 1)
    return (weights * (truth & ~kept).sum(1)).sum() / (weights * counts).sum()


def test_the_known_answer():
    scores, truth = [[1, 2, 3, 4]] * 5 + [[9]] * 14, [[1] * 4] * 5 + [[1]] * 14
    assert crcx.calibrate(scores, truth, loss="false_negative_rate", alpha=0.25).lambda_hat == 4
    assert crcx.calibrate(scores, truth, **OPTIONS).lambda_hat == 2


@pytest.mark.parametrize("empty", ["skip", "zero"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"delta": 0.1},
        {"delta": 0.2, "inequality": "hoeffding"},
        {"delta": 0.1, "inequality": "betting", "seed": 0},
        {"weights": np.linspace(0.1, 1, 400)},
        {"clusters": np.arange(400) // 3},
        {"clusters": np.arange(400) // 2, "delta": 0.1},
    ],
    ids=lambda options: "-".join(options),
)
def test_every_guarantee_equals_the_twin(small_chunks, cpu_path, options, dtype, empty):
    scores, loss = SCORES.astype(dtype), FalseNegativeRate(pooled=CAP, empty=empty)
    expected = transformed(scores, TRUTH, empty == "skip").calibrate(alpha=ALPHA, **options).lambda_hat
    found = [crcx.calibrate(scores, TRUTH, loss=loss, alpha=ALPHA, curve=curve, **options) for curve in (True, False)]
    assert found[0].lambda_hat == expected == loss.steps(scores, TRUTH).calibrate(alpha=ALPHA, **options).lambda_hat
    assert facts(found[0]) == facts(found[1])
    if "weights" not in options:
        measured = found[0].evaluate(scores, TRUTH, clusters=options.get("clusters"))
        assert measured.risk == pytest.approx(found[0].empirical_risk, abs=1e-14)


def test_the_report_and_the_evaluation_give_the_pooled_share(tmp_path):
    cal = crcx.calibrate(SCORES, TRUTH, **OPTIONS)
    found, text = cal.evaluate(SCORES, TRUTH), " ".join(str(cal).split())
    assert found.risk == pytest.approx(pooled_share(cal.predict(SCORES), TRUTH)) == cal.curve(cal.lambda_hat)
    np.testing.assert_array_equal(found.losses, FalseNegativeRate().measure(SCORES, TRUTH, cal.lambda_hat)[0])
    np.testing.assert_allclose(found.losses, LOSS.steps(SCORES, TRUTH)(cal.lambda_hat))
    weights, losses = np.minimum(COUNTS[COUNTS > 0], CAP), found.losses[COUNTS > 0]
    error = np.std(weights * (losses - found.risk), ddof=1) / weights.mean() / np.sqrt(cal.n)
    assert found.standard_error == pytest.approx(error)
    assert f"{np.sum(COUNTS > CAP)} of the 400 rows exceeded the cap of 4" in text
    assert "pooled recall of 0.75" in text
    assert cal.risk_lower_bound is None
    assert cal.curve.lambda_hat(0.1) == crcx.calibrate(SCORES, TRUTH, loss=LOSS, alpha=0.1).lambda_hat
    cal.save(tmp_path / "cal.json")
    assert str(crcx.load(tmp_path / "cal.json")) == str(cal)


def test_batches_and_dask():
    cal, batches = (
        crcx.calibrate(SCORES, TRUTH, **OPTIONS),
        list(zip(np.split(SCORES, 5), np.split(TRUTH, 5), strict=True)),
    )
    batched = crcx.calibrate_batches(batches, curve=True, **OPTIONS)
    assert str(batched) == str(cal)
    assert curve_facts(batched.curve) == curve_facts(cal.curve)
    assert repr(cal.evaluate_batches(batches)) == repr(cal.evaluate(SCORES, TRUTH))
    lazy = pytest.importorskip("dask.array").from_array(SCORES, (70, 9))
    assert str(crcx.calibrate(lazy, TRUTH, **OPTIONS)) == str(cal)
    assert repr(cal.evaluate(lazy, TRUTH)) == repr(cal.evaluate(SCORES, TRUTH))


@pytest.mark.parametrize("options", [{}, {"curve": False}, {"delta": 0.2, "curve": False}])
def test_groups_and_classes(options):
    by = np.arange(400) % 2
    result = crcx.calibrate(SCORES, TRUTH, by=by, **OPTIONS, **options)
    for group, cal in result.items():
        assert (
            cal.lambda_hat == crcx.calibrate(SCORES[by == group], TRUTH[by == group], **OPTIONS, **options).lambda_hat
        )
        assert result.evaluate(SCORES, TRUTH, by)[group].risk == pytest.approx(cal.empirical_risk)
    scores, truth = SCORES.reshape(200, 2, 9), TRUTH.reshape(200, 2, 9)
    per_class = crcx.calibrate_per_class(scores, truth, **OPTIONS, **options)
    for found in (per_class.evaluate(scores, truth), per_class.evaluate_batches([(scores, truth)])):
        assert [part.risk for part in found.values()] == pytest.approx([cal.empirical_risk for cal in result.values()])
        assert found.risk == pytest.approx(pooled_share(per_class.predict(scores).reshape(400, 9), TRUTH))


def test_covariate_shift():
    ratios = np.linspace(0.5, 2, 400)
    shifted = crcx.calibrate_shifted(SCORES, TRUTH, ratios, **OPTIONS)
    assert shifted.lambda_hat(2) == transformed(SCORES, TRUTH).calibrate(alpha=ALPHA, weights=ratios / 2).lambda_hat
    assert "exceeded the cap" in str(shifted)


def test_validate_measures_the_pooled_share():
    found = crcx.validate(SCORES, TRUTH, splits=1, seed=0, **OPTIONS)
    held_out = np.random.default_rng(0).permutation(400) >= 200
    cal = crcx.calibrate(SCORES[~held_out], TRUTH[~held_out], **OPTIONS)
    assert found.lambda_hats[0] == cal.lambda_hat
    assert found.risk == pytest.approx(cal.evaluate(SCORES[held_out], TRUTH[held_out]).risk)


def test_false_alarms_may_be_pooled():
    cal = crcx.calibrate(-SCORES, ~TRUTH, loss=FalsePositiveRate(pooled=CAP), alpha=ALPHA)
    assert cal.lambda_hat == -crcx.calibrate(SCORES, TRUTH, **OPTIONS).lambda_hat
    assert "exceeded the cap of 4 negatives" in str(cal)


@pytest.mark.parametrize("pooled", [10, None])
def test_recall_over_all_items_needs_pooling(pooled):
    def trial(rng):
        crowded = rng.random(60) < 0.2
        truth = (np.arange(10) == 0) | crowded[:, None]
        scores = np.where(truth, rng.random((60, 10)) + ~crowded[:, None], -1)
        lam = crcx.calibrate(scores, truth, loss=FalseNegativeRate(pooled=pooled), alpha=0.2).lambda_hat
        return (2 * np.clip(lam, 0, 1) + 0.8 * np.clip(lam - 1, 0, 1)) / 2.8

    assert at_most(trials(300, trial), 0.2) == bool(pooled)


def test_too_few_samples_say_how_many_would_do():
    single = np.arange(2000.0)[:, None], np.ones((2000, 1))
    with pytest.warns(crcx.CalibrationWarning, match="too few") as caught:
        crcx.calibrate(*(part[:20] for part in single), delta=0.1, **OPTIONS)
    needed = int(str(caught[0].message).split("n = ")[1].split(",")[0])
    assert crcx.calibrate(*(part[:needed] for part in single), delta=0.1, **OPTIONS).feasible


def test_what_pooling_does_not_fit():
    for cap in (0, 2.5, True, 2**31):
        with pytest.raises((ValueError, TypeError), match="pooled"):
            FalseNegativeRate(pooled=cap)
    with pytest.raises(ValueError, match="pooled risk"):
        LOSS.steps(SCORES, TRUTH).exceeds(0)
    with pytest.raises(ValueError, match="pooled risk is monotone"):
        LOSS.steps(SCORES, TRUTH).learn_then_test(alpha=0.3, delta=0.1)


def test_per_class_the_report_says_that_rows_count_again():
    rng = np.random.default_rng(0)
    scores, truth = rng.random((200, 3, 8)), rng.random((200, 3, 8)) < 0.5
    cal = crcx.calibrate_per_class(scores, truth, loss=FalseNegativeRate(pooled=5), alpha=0.1)
    assert f"Added up over the classes, {np.sum(truth.sum(2) > 5)} of the 600 rows exceeded" in " ".join(
        str(cal).split()
    )
