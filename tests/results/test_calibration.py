import dataclasses
import math
import pickle
import re
import warnings
from functools import partial

import numpy as np
import pytest
import saved_kinds
from cases import CASES

import crcx
from crcx import CalibrationWarning, StepLosses
from crcx._guarantees.expected import Expected

STEPS = StepLosses.from_scores(range(99))


def words(result):
    return " ".join(str(result).split())


def test_the_report_says_what_is_promised_and_how_tightly():
    p, y = CASES["quantile"].make(399)
    cal = crcx.calibrate(p, y, loss="ordinal_divergence", alpha=0.02)
    for part in (
        "at most alpha = 0.02 (0.08 grades)",
        "exchangeable",
        "0 < 1 < 2 < 3 < 4",
        "399 samples of shape (5,)",
        f"lambda_hat = {cal.lambda_hat}",
        f"M = {cal.M}, observed",
        f"is {cal.max_jump:.6g}; its bound is (M+1)B/n = {(cal.M + 1) / 399:.6g}",
        "<= risk <= 0.02",
    ):
        assert part in words(cal)
    assert "may not apply" not in words(cal)


def test_bounds_that_do_not_start_at_zero():
    cal = StepLosses(np.arange(99)[:, None], [[5, 2]] * 99, bounds=(2, 5)).calibrate(alpha=2.6)
    assert cal.lambda_hat == pytest.approx(79)
    assert cal.max_jump == pytest.approx(3 / 99)
    assert cal.jump_bound == pytest.approx(6 / 99)
    assert cal.risk_lower_bound == pytest.approx(2.51)
    assert "(M+1)(B-A)/n" in words(cal)
    assert cal.assuming(M=50).risk_lower_bound == 2


def test_declaring_m():
    cal = StepLosses.from_scores([1, 1, 1, *range(2, 98)]).calibrate(alpha=0.2)
    assert cal.M == 3
    assert cal.assuming(M=2).M == 2
    assert cal.assuming(M=2).jump_bound == 3 / 99
    assert "M = 2, declared" in words(cal.assuming(M=2))
    with pytest.raises(ValueError, match="refute M=1: 3 samples"):
        cal.assuming(M=1)
    with pytest.raises(TypeError, match="M"):
        cal.assuming(M=2.5)


def test_without_the_curve():
    cal = STEPS.calibrate(alpha=0.2, curve=False)
    for name in ("M", "max_jump", "jump_bound", "risk_lower_bound", "curve"):
        with pytest.raises(AttributeError, match="curve=True"):
            getattr(cal, name)
    assert "curve=True" in words(cal)
    assert cal.assuming(M=0).jump_bound == 1 / 99
    assert cal.assuming(M=0).risk_lower_bound == 0.2 - 2 / 100
    assert "not checked" in words(cal.assuming(M=0))


@pytest.mark.parametrize(("losing", "saturated", "doubt"), [(5, True, False), (21, False, True), (23, False, False)])
def test_the_lower_bound_at_and_near_saturation(losing, saturated, doubt):
    cal = StepLosses.from_scores([*range(losing), *[-math.inf] * (100 - losing)]).calibrate(alpha=0.1)
    assert cal.saturated == saturated
    assert (cal.risk_lower_bound is None) == saturated
    assert ("may not apply" in words(cal)) == doubt
    assert ("does not apply" in words(cal)) == saturated


def never_found(count, n=2000):
    return np.r_[np.full(count, -np.inf), np.arange(n - count)][:, None], np.ones((n, 1), bool)


def test_a_loss_that_ends_above_alpha_gets_the_weaker_promise():
    text = words(crcx.calibrate(*never_found(20), loss="false_negative_rate", alpha=0.2))
    assert "among calibrations that find a threshold, the expected loss on a new sample is at most alpha / P" in text
    assert "20 of the 2,000 samples cannot reach alpha" in text
    assert "least risk within reach is 0.01." in text
    assert "risk <= 0.2" not in text
    assert "No sample's loss is above alpha" not in text


def test_the_weaker_promise_in_every_kind_of_result():
    data, options = never_found(20), {"loss": "false_negative_rate", "alpha": 0.2}
    assert "(alpha plus a drift term) / P" in words(crcx.calibrate(*data, weights=[0.9] * 2000, **options))
    assert "distribution is at most alpha / P" in words(crcx.calibrate_shifted(*data, [2] * 2000, **options))
    assert "/ P" not in words(crcx.calibrate(*data, delta=0.1, **options))
    assert "10 of the 1,000 clusters cannot" in words(crcx.calibrate(*data, clusters=np.arange(2000) // 2, **options))
    grouped = words(crcx.calibrate(*data, by=np.arange(2000) // 1000, curve=False, **options))
    assert "Within one marked weaker" in grouped
    assert re.search(r" 20 0\.02 weaker 1 1,000 .* 0 0 ok$", grouped)
    steps = StepLosses(np.arange(99)[:, None], [[5, 4]] + [[5, 2]] * 98, bounds=(2, 5))
    assert "A + (alpha - A) / P, where A = 2," in words(steps.calibrate(alpha=3))


def test_a_warning_comes_only_where_a_threshold_may_not_be_found():
    assert crcx.calibrate(*never_found(348), loss="false_negative_rate", alpha=0.2).feasible
    with pytest.warns(CalibrationWarning, match="within three standard errors.*delta="):
        assert crcx.calibrate(*never_found(349), loss="false_negative_rate", alpha=0.2).feasible


@pytest.mark.parametrize(
    ("steps", "promise"), [(STEPS[:3], "least possible"), (StepLosses([[1]], [[1, 0]]), "nothing is promised")]
)
def test_an_infeasible_report(steps, promise):
    with pytest.warns(CalibrationWarning):
        cal = steps.calibrate(alpha=0.1)
    assert cal.risk_lower_bound is None
    assert promise in words(cal)


@pytest.mark.parametrize(
    ("options", "promise"), [({"delta": 0.1}, "probability at least 0.9"), ({"weights": [0.9] * 99}, "drift term")]
)
def test_other_guarantees_show_no_bound_that_is_not_theirs(options, promise):
    cal = STEPS.calibrate(alpha=0.2, **options)
    assert cal.jump_bound is None
    assert cal.risk_lower_bound is None
    assert promise in words(cal)
    assert "(M+" not in words(cal)
    with pytest.raises(ValueError, match="M belongs"):
        cal.assuming(M=1)


def test_a_calibration_is_frozen_and_needs_a_loss_to_predict():
    cal = STEPS.calibrate(alpha=0.2)
    with pytest.raises(dataclasses.FrozenInstanceError):
        cal.alpha = 0.5
    with pytest.raises(TypeError, match="StepLosses"):
        cal.predict([1])


def test_evaluation_by_group_and_by_cluster():
    scores, truth = CASES["misses"].make(300)
    cal, by, clusters = (
        crcx.calibrate(scores, truth, loss="false_negative_rate", alpha=0.2),
        np.arange(300) % 2,
        np.arange(300) // 7,
    )
    found, losses = cal.evaluate(scores, truth, by=by), cal.loss.steps(scores, truth)(cal.lambda_hat)
    for part, rows in ((found, by >= 0), (found[0], by == 0), (found[1], by == 1)):
        counted = losses[rows & truth.any(1)]
        expected = counted.mean(), counted.std(ddof=1) / len(counted) ** 0.5, cal.predict(scores[rows]).sum(1).mean()
        assert (part.risk, part.standard_error, part.mean_size) == pytest.approx(expected, rel=1e-14)
    means = np.array([np.nanmean(losses[clusters == cluster]) for cluster in range(43)])
    found = cal.evaluate(scores, truth, clusters=clusters)
    assert found.risk == pytest.approx(means.mean())
    assert found.standard_error == pytest.approx(means.std(ddof=1) / 43**0.5)
    assert found.n == pytest.approx(43)


def test_validate_equals_resplitting_by_hand_and_makes_steps_once(monkeypatch):
    (p, y), made, steps = CASES["quantile"].make(300), [], crcx._kernels.ordinal_steps
    monkeypatch.setattr(crcx._kernels, "ordinal_steps", lambda *given: made.append(1) or steps(*given))
    for clusters in (None, np.arange(300) // 3):
        made.clear()
        found = crcx.validate(p, y, loss="ordinal_divergence", alpha=0.05, splits=20, seed=4, clusters=clusters)
        assert len(made) == 1
        codes = np.arange(300) if clusters is None else clusters
        held = (np.random.default_rng(4).permutation(codes.max() + 1) > codes.max() // 2)[codes]
        cal = crcx.calibrate(p[~held], y[~held], loss="ordinal_divergence", alpha=0.05, clusters=codes[~held])
        by_hand = cal.evaluate(p[held], y[held], clusters=codes[held])
        assert found.lambda_hats[0] == pytest.approx(cal.lambda_hat)
        assert found.risks[0] == pytest.approx(by_hand.risk)
        assert found.sizes[0] == pytest.approx(by_hand.mean_size)
        assert all(part in words(found) for part in ("standard error", "lower bound", "Verdict Consistent", "Set size"))


def test_validate_a_precision_guarantee_and_too_few_rows():
    scores = np.random.default_rng(0).random(1000)
    found = crcx.validate(scores, scores > 0.3, loss="selective_risk", alpha=0.1, delta=0.1, splits=10, seed=0)
    assert 0.04 < found.risk < 0.11
    assert 0.7 < found.sizes.mean() < 0.8
    with pytest.warns(CalibrationWarning, match="In 3 of 3 splits.*n = 9"):
        crcx.validate(scores[:10], scores[10:20], loss="interval_miss", alpha=0.1, splits=3)


@pytest.mark.parametrize("name", [*CASES, "discoveries"])
def test_validate_takes_every_loss(name):
    loss, delta = (CASES[name].loss, None) if name in CASES else ("false_discovery_rate", 0.3)
    found = crcx.validate(
        *CASES.get(name, CASES["misses"]).make(400), loss=loss, alpha=0.3, delta=delta, splits=4, seed=0
    )
    assert found.risk < 0.36
    assert (found.sizes >= 0).all()


def said(call, *arguments, **keywords):
    with warnings.catch_warnings(record=True, action="always") as caught:
        try:
            call(*arguments, **keywords)
        except crcx.InfeasibleError as error:
            return [f"raised {error}"]
    return [str(warning.message) for warning in caught]


@pytest.mark.parametrize(
    ("data", "loss", "alpha", "part"),
    [
        (never_found(20), "false_negative_rate", 0.012, "Some samples cannot reach"),
        (never_found(20), "false_negative_rate", 0.005, "no recall above 0.99"),
        (never_found(0), "false_negative_rate", 0.0001, "too few"),
        (([[1, 1e-20]] * 5 + [[0, 1]] * 15, [1] * 20), "ordinal_weighted", 0.1, "lambda_hat is 1"),
    ],
)
def test_the_curve_warns_as_calibrate_does(data, loss, alpha, part):
    curve = pickle.loads(pickle.dumps(crcx.calibrate(*data, loss=loss, alpha=0.5).curve))
    [expected] = said(crcx.calibrate, *data, loss=loss, alpha=alpha)
    assert part in expected
    assert said(curve.lambda_hat, alpha) == said(curve.lambda_hat, [0.5, alpha]) == [expected]
    assert said(curve.lambda_hat, 0.5) == []


def test_rows_that_count_as_zero_promise_no_recall():
    scores, truth = np.arange(1000.0)[:, None], np.arange(1000)[:, None] % 10 == 0
    options = {"loss": crcx.losses.FalseNegativeRate(empty="zero"), "alpha": 0.05}
    cal = crcx.calibrate(scores, truth, **options)
    assert cal.predict(scores)[truth].mean() == 0.51
    assert "recall" not in words(cal)
    assert "The mean is over all samples" in words(cal)
    assert "900 of the 1,000 samples count as 0" in words(cal)
    assert re.search("count_as_0 .* 900 ", words(crcx.calibrate_per_class(scores, truth, **options)))
    [refusal] = said(crcx.calibrate, np.full((1000, 1), -np.inf), truth, **options)
    assert refusal.startswith("raised")
    assert "recall" not in refusal


@pytest.mark.parametrize("delta", [None, 0.1])
def test_validate_sees_a_broken_promise(monkeypatch, delta):
    def verdict():
        scores = np.random.default_rng(0).random((400, 1))
        found = crcx.validate(scores, scores > 0, loss="false_negative_rate", alpha=0.2, delta=delta, seed=0)
        return re.search("Verdict (.*?) with the promise", words(found))[1]

    assert verdict() == "Consistent"
    monkeypatch.setattr("crcx._guarantees.gaffke._rejects", lambda losses, alpha, delta: True)
    monkeypatch.setattr("crcx._guarantees.gaffke.tolerant_level", lambda spec, alpha: 0.22)
    monkeypatch.setattr(Expected, "budget", lambda self, spec, n, mass: 0.22 * mass)
    assert verdict() == "NOT consistent"


def test_validate_counts_the_splits_that_certify_nothing():
    rng = np.random.default_rng(0)
    scores, options = rng.random(400), {"loss": "selective_risk", "delta": 0.1, "splits": 20, "seed": 0}
    right = rng.random(400) < scores
    with pytest.warns(CalibrationWarning, match="Nothing was certified"):
        found = crcx.validate(scores, right, alpha=0.25, **options)
    failed = np.isnan(found.risks).sum()
    assert 0 < failed < 20
    assert f"{failed} of 20 certified nothing" in words(found)
    assert f"{np.nansum(found.risks) / 20:.6g} in all" in words(found)
    with pytest.warns(CalibrationWarning, match="In 20 of 20"):
        assert "Verdict None" in words(crcx.validate(scores, right, alpha=0.001, **options))


def test_sets_that_nothing_is_promised_for_warn_wherever_they_are_used(tmp_path):
    pytest.importorskip("scipy")
    scores, labels = np.r_[np.arange(91.0), [-np.inf] * 9], np.ones(100)
    both, by = (np.r_[scores, np.arange(100)], np.ones(200)), np.repeat(["bad", "good"], 100)
    options = {"loss": "false_negative_rate", "alpha": 0.05}
    with pytest.warns(crcx.CalibrationWarning):
        crcx.calibrate(scores, labels, **options | {"alpha": 0.1}, delta=0.1).save(tmp_path / "cal.json")
        too_few = options | {"alpha": 0.1, "delta": 0.1}
        grouped = crcx.calibrate(*both, by=by, **too_few)
        classes = crcx.calibrate_per_class(both[0].reshape(2, -1).T, np.ones((100, 2)), **too_few)
    for call in (
        lambda: crcx.calibrate(*both, by=by, **options),
        lambda: crcx.calibrate(*both, by=by, delta=0.1, **options),
        lambda: crcx.calibrate_per_class(both[0].reshape(2, -1).T, np.ones((100, 2)), **options),
        lambda: crcx.calibrate_per_class(both[0][:, None], both[1][:, None], by=by, **options),
        lambda: crcx.calibrate_batches([(both[0].reshape(2, -1).T, np.ones((100, 2)))], per_class=True, **options),
    ):
        with pytest.raises(
            crcx.InfeasibleError, match=r"^(Group 'bad'|Class 0): .*least alpha within reach is"
        ) as error:
            call()
        assert "good" not in str(error.value)
    cal = crcx.load(tmp_path / "cal.json")
    for use in (
        lambda: cal.predict(scores[:1]),
        lambda: cal.predict_mask(scores),
        lambda: cal.evaluate(scores, labels),
        lambda: cal.evaluate_batches([(scores, labels)]),
        lambda: grouped.predict(both[0], by),
        lambda: grouped["bad"].predict(scores),
        lambda: classes.predict([[0, 0]]),
    ):
        with pytest.warns(crcx.CalibrationWarning, match="No threshold was certified.*may still be above"):
            use()
    assert grouped.predict([50], ["good"]).all()  # in silence


def test_a_report_leads_with_the_promise_the_threshold_and_what_to_do_next():
    pytest.importorskip("scipy")
    for name, result, _ in saved_kinds.results():
        headings = list(dict.fromkeys(re.findall(r"^  ([A-Z][a-z]+)", str(result), re.MULTILINE)))
        lead = headings[: headings.index("Next")]
        assert lead[0] == "Promise", name
        assert {"Threshold", "Positive", "Decisions", "Choice"} & set(lead), name
        assert not {"Assumes", "Loss", "Data", "Ties", "Jumps"} & set(lead), name
    assert headings[-3:] == ["Ties", "Jumps", "Tightness"]


def test_what_to_do_next_follows_what_was_certified():
    def advice(result):
        return " ".join(str(result).partition("Next")[2].split())

    data, recall = (np.arange(43), np.ones(43)), {"loss": "false_negative_rate", "alpha": 0.1}
    with pytest.warns(crcx.CalibrationWarning):
        some, none = (crcx.calibrate(*data, by=by, **recall) for by in (np.arange(43) // 40, np.arange(43) // 4))
    assert advice(some).startswith("Not all is certified")
    assert advice(none).startswith("See the warning")
    assert advice(some[1]).startswith("See the warning")
    assert advice(some[0]).startswith("Use predict on new scores of group 0 only")
    assert "monitor, with a limit" in advice(crcx.calibrate(*data, weights=np.ones(43), **recall))


def test_tables_print_thresholds_that_read_back_the_same():
    scores, labels, by = np.tile([2 / 3, 1 / 7], 100), np.tile([1, 0], 100), np.arange(200) // 100
    for result, names in (
        (crcx.calibrate(scores, labels, by=by, loss="false_negative_rate", alpha=0.1), ["lambda_hat"]),
        (crcx.calibrate_binary(scores, labels, by=by, specificity=0.9), ["lower", "upper"]),
    ):
        header, row, _ = (line.split() for line in str(result).splitlines()[-3:])
        for name in names:
            assert float(row[header.index(name)]) == getattr(result[0], name)
            assert row[header.index(name)] in result._repr_html_()
        assert "a little" not in " ".join(str(result).split())


def test_an_evaluation_without_the_clusters_says_that_its_mean_is_over_rows():
    scores, labels, clusters = np.arange(200.0), np.arange(200) % 4 > 0, np.arange(200) // 4
    for call in (
        partial(crcx.calibrate, loss="false_negative_rate", alpha=0.2),
        partial(crcx.calibrate_binary, recall=0.8),
    ):
        cal = call(scores, labels, clusters=clusters)
        for found in (
            cal.evaluate(scores, labels),
            cal.evaluate(scores, labels, by=clusters % 2),
            cal.evaluate_batches([(scores, labels)]),
        ):
            assert "means over rows" in str(pickle.loads(pickle.dumps(found)))
        assert "over rows" not in str(cal.evaluate(scores, labels, clusters=clusters))
        assert "over rows" not in str(call(scores, labels).evaluate(scores, labels))
