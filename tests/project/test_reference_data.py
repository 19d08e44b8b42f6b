"""Known answers on real models' scores, which cannot be shipped. CRCX_DATA names a folder that holds them."""

import os
from pathlib import Path

import numpy as np
import oracle
import pytest
import scenes

import crcx
from crcx.losses import FalseNegativeRate, OrdinalDivergence, OrdinalWeighted
from crcx_ext.kernels import permutation

pytestmark = pytest.mark.skipif("CRCX_DATA" not in os.environ, reason="CRCX_DATA is not set")
RISING = [1, 2, 3, 4, 5]


def read(name):
    return np.genfromtxt(Path(os.environ["CRCX_DATA"], name), delimiter=",", skip_header=1)


@pytest.mark.parametrize(
    ("loss", "alpha", "expected"),
    [
        (OrdinalWeighted(logits=True), 0.05, "0.798346564874 0.049691 1.3298"),
        (OrdinalWeighted(rule="greedy", logits=True), 0.05, "0.783501791517 0.047256 1.3668"),
        (OrdinalWeighted(RISING, logits=True), 0.02, "0.919311228161 0.019519 1.3413"),
        (OrdinalWeighted(RISING, rule="greedy", logits=True), 0.02, "0.355533748945 0.021111 3.2506"),
        (OrdinalDivergence(logits=True), 0.01, "0.830070900577 0.009500 1.4245"),
        (OrdinalDivergence(rule="greedy", logits=True), 0.01, "0.953897739399 0.009500 1.4570"),
        (OrdinalDivergence(rule="greedy", logits=True), 0.08, "0.000000000000 0.042749 1.0000"),
    ],
)
def test_retinopathy(cpu_path, loss, alpha, expected):
    first, second = np.split(read("retinopathy_scores.csv"), 2)
    cal = crcx.calibrate(first[:, 2:], first[:, 1], loss=loss, alpha=alpha)
    found = cal.evaluate(second[:, 2:], second[:, 1])
    assert f"{cal.lambda_hat:.12f} {found.risk:.6f} {found.mean_size:.4f}" == expected
    assert cal.M == 1


def test_electrocardiograms():
    truth, scores = np.split(read("ecg_scores.csv"), 2, axis=1)
    cal = crcx.calibrate(scores, truth, loss="false_negative_rate", alpha=0.1)
    assert cal.n == 146
    assert cal.lambda_hat == 0.1903975
    per_class = crcx.calibrate_per_class(scores, truth, loss="false_negative_rate", alpha=0.1)
    expected = [0.018401802, 0.18537849, 0.27724397, 0.05025831, 0.033195347, 0.34538454]
    assert [cal.lambda_hat for cal in per_class.values()] == expected


def test_a_judge():
    scores, right = read("judge_scores.csv").T
    cal = crcx.learn_then_test(scores, right, loss="selective_risk", alpha=0.2, delta=0.1, starts=0.9)
    assert cal.lambda_hat == 0.6547077294441662
    assert cal.predict(scores).sum() == 364
    assert cal.empirical_risk == 62 / 364


@pytest.mark.parametrize("dtype", [np.uint8, np.float16, np.float64])
def test_vessels(cpu_path, dtype):
    tiles = np.load(Path(os.environ["CRCX_DATA"], "vessel_tiles.npz"))
    scores = tiles["scores"] if dtype is np.uint8 else (tiles["scores"] / 255).astype(dtype)
    cal = crcx.calibrate(scores, tiles["masks"], loss="false_negative_rate", alpha=0.1)
    oracle.assert_misses(cal, oracle.missed_curve(scores, tiles["masks"] != 0))


def test_retinopathy_per_class():
    rows = read("retinopathy_scores.csv")
    result = crcx.calibrate_per_class(rows[:, 2:], rows[:, 1], loss=OrdinalDivergence(logits=True), alpha=0.05)
    assert f"{result[2].empirical_risk:.4f}" == "0.0260"
    assert f"{result[2].curve(result[2].lambda_hat):.4f}" == "0.0392"


def test_retrieval_by_query():
    queries, _, scores, relevant = read("retrieval_scores.csv").T
    samples = crcx.Samples(queries)
    cal = crcx.calibrate(samples.split(scores), samples.split(relevant), loss="false_negative_rate", alpha=0.2)
    assert cal.lambda_hat == 0.127312
    top_k = FalseNegativeRate(rule="top_k")
    assert crcx.calibrate(samples.split(scores), samples.split(relevant), loss=top_k, alpha=0.2).lambda_hat == 15


@pytest.mark.parametrize(
    ("alpha", "lam", "kept", "wrong"), [(0.15, 0.8240343949646958, 256, 28), (0.2, 0.6717900559940311, 352, 57)]
)
def test_a_judge_from_ranks(alpha, lam, kept, wrong):
    scores, right = read("judge_scores.csv").T
    cal = crcx.learn_then_test(scores, right, loss="selective_risk", alpha=alpha, delta=0.1)
    assert cal.lambda_hat == lam
    assert cal.predict(scores).sum() == kept
    assert cal.empirical_risk == wrong / kept


def test_a_cascade():
    rows = read("cascade_scores.csv")
    cal = crcx.calibrate(rows[:, 0], rows[:, 1:], loss="cascade", alpha=0.02)
    assert cal.lambda_hat == 0.5442356467247009
    assert "model 0 answers 70.41%" in " ".join(str(cal).split())
    assert "0.8051, against 0.8103" in " ".join(str(cal).split())


def test_referring_retinopathy():
    rows = read("retinopathy_scores.csv")[:6158]
    odds = np.exp(rows[:, 2:])
    scores, refer = odds[:, 2:].sum(1) / odds.sum(1), rows[:, 1] >= 2
    assert f"{crcx.calibrate_binary(scores, refer, recall=0.98).lower:.12f}" == "0.216155340698"
    triage = crcx.calibrate_binary(scores, refer, recall=0.98, precision=0.95, delta=0.1)
    assert f"{triage.lower:.12f} {triage.upper:.12f}" == "0.172296486691 0.495702628125"
    assert f"{triage.evaluate(scores, refer).reviewed:.1%}" == "4.7%"


@pytest.mark.parametrize(
    ("rule", "lam", "size"), [("cutoff", 40 / 255, "2342.97"), ("adaptive", 0.00011134263418561084, "2218.56")]
)
def test_rules_on_vessels(cpu_path, rule, lam, size):
    tiles = np.load(Path(os.environ["CRCX_DATA"], "vessel_tiles.npz"))
    cal = crcx.calibrate(tiles["scores"] / 255, tiles["masks"], loss=FalseNegativeRate(rule=rule), alpha=0.1)
    assert cal.lambda_hat == lam
    assert f"{cal.evaluate(tiles['scores'] / 255, tiles['masks']).mean_size:.2f}" == size


@pytest.mark.parametrize(
    ("options", "alpha", "expected"),
    [
        ({}, 0.04, "0.830070900577 0.037999 1.4245"),
        ({"under": 3}, 0.05, "0.910445886877 0.055050 1.4868"),
        ({"power": 2}, 0.05, "0.969555504541 0.046931 1.4071"),
    ],
)
def test_costs_on_retinopathy(options, alpha, expected):
    first, second = np.split(read("retinopathy_scores.csv"), 2)
    cal = crcx.calibrate(first[:, 2:], first[:, 1], loss=crcx.losses.OrdinalCost(logits=True, **options), alpha=alpha)
    found = cal.evaluate(second[:, 2:], second[:, 1])
    assert f"{cal.lambda_hat:.12f} {found.risk:.6f} {found.mean_size:.4f}" == expected


def test_regions_of_vessels():
    tiles = np.load(Path(os.environ["CRCX_DATA"], "vessel_tiles.npz"))
    assert crcx.calibrate(tiles["scores"], tiles["masks"], loss="missed_regions", alpha=0.1).lambda_hat == 70
    distinct = np.arange(tiles["masks"].size).reshape(tiles["masks"].shape)
    assert len(crcx.losses.MissedRegions().steps(distinct, tiles["masks"]).risk_curve().breakpoints) == 591


def test_pedestrians():
    paths = [Path(os.environ["CRCX_DATA"], f"pedestrian_{name}.json") for name in ("detections", "annotations")]
    data = crcx.read_coco(*paths)
    cal = crcx.calibrate(*data, loss="missed_objects", alpha=0.25)
    assert (cal.lambda_hat, cal.n) == (0.181173, 407)
    assert crcx.calibrate(*data, loss=crcx.losses.MissedObjects(pooled=10), alpha=0.25).lambda_hat == 0.242097
    assert crcx.losses.MissedObjects(pooled=99).steps(*data).risk_curve()(0) == pytest.approx(1 - 960 / 1129)
    assert f"{crcx.losses.FalseDetections(empty='zero').measure(*data, 0.5)[0].mean():.12f}" == "0.025554551603"
    images = scenes.matched_by_pycocotools(*paths, 0.5)
    for loss, twin in ((cal.loss, scenes.missed), (crcx.losses.FalseDetections(), scenes.false)):
        for lam in (0, 0.2, 0.5, 0.9):
            np.testing.assert_array_equal(loss.measure(*data, lam)[0], [twin(*image, lam) for image in images])


def test_the_housing_stream():
    table = np.genfromtxt(Path(os.environ["CRCX_DATA"], "housing_stream.csv"), delimiter=",", names=True, dtype=None)
    reference, live = (table[(table["period"] == "reference") == wanted] for wanted in (True, False))
    first, options = (reference["score"], reference["label"]), {"loss": "false_negative_rate", "alpha": 0.1}
    cal = crcx.calibrate(*first, **options)
    monitor = cal.monitor(limit=0.15).update(live["score"], live["label"])
    assert cal.lambda_hat == 0.33
    assert f"{monitor.risk:.4f} of {monitor.n}" == "0.2966 of 4315"
    assert monitor.alarm_at == 7
    online = crcx.calibrate_online(*first, **options)
    for _, score, label in live:
        if label:
            last = online.lambda_hat
        online.update([score], [label])
    assert online.risk == 422 / 4315
    assert last == 0.2


def test_a_grid_of_cascades_that_may_abstain():
    confidence, small, large = read("cascade_scores.csv").T[..., None]
    pairs = [(high / 50, low / 50) for high in range(51) for low in range(high + 1)]
    high, low = np.transpose(pairs)
    passed_on = (low < confidence) & (confidence <= high)
    wrong = np.where(confidence > high, small == 0, passed_on & (large == 0))
    options = {"alpha": {"wrong": 0.17, "silent": 0.09}, "delta": 0.1, "cost": passed_on[:2500].mean(0)}
    assert pairs[crcx.choose({"wrong": wrong, "silent": confidence <= low}, **options).best] == (0.58, 0.22)
    rows = np.argsort(permutation(np.random.default_rng(0), 10_000))  # so that the first are set aside
    tables = {"wrong": wrong[rows], "silent": (confidence <= low)[rows]}
    assert pairs[crcx.choose(tables, method="pareto", seed=0, **options).best] == (0.38, 0.24)


def test_three_paid_services():
    confidences, right = np.split(read("service_scores.csv"), 2, axis=1)
    passed_on = np.tile(confidences[:, :1] <= [0.5, 0.7, 0.9, 0.95, 0.99, 0.999, 1], 3)
    wrong = np.where(passed_on, right[:, 1:].repeat(7, 1), right[:, :1]) == 0
    tables, cost = {"wrong": wrong, "regret": wrong & (right[:, 2:3] == 1)}, passed_on * np.repeat([5, 10, 15], 7)
    choice = crcx.choose(tables, alpha={"wrong": 0.25, "regret": 0.05}, delta=0.1, cost=cost)
    assert choice.certified == [12, 13]
    assert "at a cost of 6.76471" in str(choice)


def test_selecting_images_and_mutants():
    confidence, right, _ = read("cascade_scores.csv").T
    picks = crcx.select(confidence[:5000], right[:5000], confidence[5000:], fdr=0.05).mask
    assert (picks.sum(), (right[5000:][picks] == 0).sum()) == (2507, 106)
    _, fitness, score = read("mutant_scores.csv").T
    new = np.arange(len(score)) % 5 != 0
    picks = crcx.select(score[~new], fitness[~new] > -1, score[new], fdr=0.2).mask
    assert (picks.sum(), (fitness[new][picks] <= -1).sum()) == (1717, 340)


def test_the_ladder_on_a_judge():
    scores, right = read("judge_scores.csv").T
    options = {"loss": "selective_risk", "delta": 0.1, "starts": "ladder"}
    cal, looser = (crcx.learn_then_test(scores, right, alpha=alpha, **options) for alpha in (0.15, 0.2))
    assert (cal.lambda_hat, looser.lambda_hat) == (0.8161747467393422, 0.6547077294441662)
    assert cal.empirical_risk == 30 / 264


def test_false_pedestrians_in_expectation():
    folder = Path(os.environ["CRCX_DATA"])
    data = crcx.read_coco(folder / "pedestrian_detections.json", folder / "pedestrian_annotations.json")
    cal = crcx.calibrate(*data, loss=crcx.losses.FalseDetections(empty="zero"), alpha=0.02)
    assert f"{cal.lambda_hat:.6f} {cal.evaluate(*data).risk:.6f}" == "0.620065 0.015716"


def test_gaffkes_test():
    tiles = np.load(Path(os.environ["CRCX_DATA"], "vessel_tiles.npz"))
    scores, masks = (tiles[name] for name in tiles.files[:2])
    found = [crcx.calibrate(scores[:n], masks[:n], loss="false_negative_rate", alpha=0.1, delta=0.1) for n in (50, 160)]
    assert [(cal.lambda_hat, round(cal.evaluate(scores, masks).mean_size)) for cal in found] == [(35, 2425), (34, 2443)]
    assert crcx.calibrate(np.stack([255 - scores, scores], 1), masks, loss="miscoverage", alpha=0.03).lambda_hat == 91
    rows, options = (
        read("retinopathy_scores.csv"),
        {"loss": OrdinalDivergence(logits=True), "alpha": 0.02, "delta": 0.1},
    )
    found = [f"{crcx.calibrate(rows[:n, 2:], rows[:n, 1], **options).lambda_hat:.12f}" for n in (500, 6158)]
    assert found == ["0.813045162596", "0.714390155859"]


@pytest.mark.parametrize(
    ("bands", "expected"),
    [
        (None, "0.251786 0.873285 0.584027 0.738888 0.454597 1.14664"),
        ([[0], [1, 2], [3, 4]], "0.251786 0.785696 0.636902 1.11919"),
    ],
)
def test_a_promise_for_each_grade(bands, expected):
    first, second = np.split(read("retinopathy_scores.csv"), 2)
    cal = crcx.calibrate_per_class(first[:, 2:], first[:, 1], loss=OrdinalWeighted(logits=True), alpha=0.1, bands=bands)
    width = cal.evaluate(second[:, 2:], second[:, 1]).mean_size
    assert " ".join([*(f"{own.lambda_hat:.6f}" for own in cal.values()), f"{width:.5f}"]) == expected


@pytest.mark.parametrize(
    ("weights", "expected"),
    [(None, [0.004, 0.18, 0.027, 0.053, 0.02]), ([1, 1, 1, 5, 5], [0.019, 0.517, 0.193, 0.092, 0.029])],
)
def test_weights_are_relative(weights, expected):
    first, second = np.split(read("retinopathy_scores.csv"), 2)
    cal = crcx.calibrate(first[:, 2:], first[:, 1], loss=OrdinalWeighted(weights, logits=True), alpha=0.05)
    assert [round(own, 3) for own in cal.evaluate(second[:, 2:], second[:, 1]).miss_rates.values()] == expected
