"""A user's script that makes each call. `mypy --strict` must pass it, and must need every `type: ignore`."""

from pathlib import Path
from typing import Any, assert_type

import numpy as np
from numpy.typing import NDArray

import crcx
from crcx import losses

rng = np.random.default_rng(0)
truth = rng.random((400, 3)) < 0.6
scores = rng.normal(3.0 * truth)
site, age = ["north", "south"] * 200, np.arange(400) // 200
recall = losses.FalseNegativeRate(positive=[1], ignore=-1)

cal = crcx.calibrate(scores, truth, loss=recall, alpha=0.1, delta=0.1, clusters=(site, range(400)))
assert_type(cal, crcx.Calibration)
assert_type(cal.lambda_hat, np.float64)
assert_type(cal.predict(scores), NDArray[Any])
assert_type(cal.predict_mask([[0.5, 1, 2]]), NDArray[np.bool_])
assert_type(cal.evaluate(scores, truth), crcx.Evaluation)
assert_type(cal.evaluate(scores, truth, by=site)["north"].risk, float)
assert_type(cal.evaluate_batches([(scores, truth)]), crcx.Evaluation)
assert_type(cal.monitor(limit=0.2).update(scores, truth, clusters=range(400)), crcx.Monitor)
assert_type(cal.curve.breakpoints, NDArray[Any])

groups: crcx.PerGroup = crcx.calibrate(scores, truth, loss=recall, alpha=0.1, by=(site, age))
assert_type(crcx.calibrate(scores, truth, loss=recall, alpha=0.1, by=site)["north"], crcx.Calibration)
assert_type(crcx.calibrate(scores, truth, by=site, loss=recall, alpha=0.1)["north"], crcx.Calibration)
assert_type(groups.predict(scores, (site, age)), NDArray[Any])
assert_type(crcx.calibrate_per_class(scores, truth, loss=recall, alpha=[0.1, 0.2, 0.3]), crcx.PerClass)
assert_type(crcx.calibrate_per_class(scores, truth, loss=recall, alpha=0.1, by=site)["north"][0], crcx.Calibration)
assert_type(crcx.calibrate_batches([(scores, truth)], loss=recall, alpha=0.1), crcx.Calibration)
assert_type(crcx.calibrate_batches([(scores, truth)], loss=recall, alpha=0.1, per_class=True), crcx.PerClass)
assert_type(crcx.calibrate_shifted(scores, truth, age + 1, loss=recall, alpha=0.1), crcx.Shifted)
assert_type(crcx.calibrate_online(scores, truth, loss=recall, alpha=0.1).update(scores, truth), crcx.Online)
assert_type(crcx.validate(scores, truth, loss=recall, alpha=0.1, splits=2), crcx.Validation)
assert_type(crcx.validate(scores, truth, loss=recall, alpha=0.1, splits=2, by=site)["north"], crcx.Validation)
assert_type(crcx.required_n(0.1, delta=0.1), int)

score, sick = scores[:, 0], truth[:, 0]
assert_type(crcx.learn_then_test(score, sick, loss="selective_risk", alpha=0.2, delta=0.1), crcx.Calibration)
triage = crcx.calibrate_binary(score, sick, recall=0.9)
assert_type(triage.predict(score), NDArray[np.int8])
assert_type(triage.evaluate(score, sick), crcx.BinaryEvaluation)
by_site = crcx.calibrate_binary(score, sick, recall=0.9, by=site)
assert_type(by_site["north"], crcx.Binary)
assert_type(by_site.evaluate(score, sick, site)["north"], crcx.BinaryEvaluation)
assert_type(crcx.calibrate(scores, truth, loss=recall, alpha=0.1, by=site).evaluate(scores, truth, site).risk, float)

samples = crcx.Samples(np.arange(400) // 4)
assert_type(crcx.calibrate(samples.split(score), samples.split(sick), loss=recall, alpha=0.1), crcx.Calibration)
assert_type(crcx.StepLosses([[0.2, 0.6], [0.4]], [[1, 0.5, 0], [1, 0]]).calibrate(alpha=0.5), crcx.Calibration)
grades = losses.OrdinalWeighted([1, 2, 3], classes=["a", "b", "c"], order=np.array(["a", "b", "c"]))
choice = crcx.choose({"wrong": truth, "late": ~truth}, alpha={"wrong": 0.9, "late": 0.9}, delta=0.1, method="holm")
assert_type(choice.evaluate({"wrong": truth, "late": ~truth})["wrong"].risk, float)
assert_type(crcx.select(score, sick, score, fdr=0.5).mask, NDArray[np.bool_])


def with_files(path: Path) -> crcx.Calibration:
    cal.save(path)
    crcx.calibrate(*crcx.read_coco(path, "truth.json", images=[1, 2]), loss=losses.BoxMiss(iou=0.7), alpha=0.1)
    loaded: crcx.Calibration = crcx.load(path)
    return loaded


def misspelt() -> None:
    crcx.calibrate(scores, truth, loss=recall, alpha=0.1, cluster=site)  # type: ignore[call-overload]
    crcx.calibrate_per_class(scores, truth, loss=recall, alpha=0.1, deltas=0.1)  # type: ignore[call-overload]
    crcx.calibrate(scores, truth, by=site, loss=recall, alpha=0.1, deltas=0.1)  # type: ignore[call-overload]
    crcx.calibrate_batches([], loss=recall, alpha=0.1, deltas=0.1)  # type: ignore[call-overload]
    crcx.calibrate_shifted(scores, truth, age, loss=recall, alpha=0.1, worker=1)  # type: ignore[call-arg]
    crcx.validate(scores, truth, loss=recall, alpha=0.1, deltas=0.1)  # type: ignore[call-overload]
    crcx.calibrate_binary(score, sick, recal=0.9)  # type: ignore[call-overload]
    crcx.calibrate(scores, truth, loss=recall, alpha="0.1")  # type: ignore[call-overload]
    losses.FalseNegativeRate(positives=1)  # type: ignore[call-arg]
    print(cal.lambda_hats)  # type: ignore[attr-defined]
    print(cal.predict(scores).shap)  # type: ignore[attr-defined]
    print(cal.evaluate(scores, truth).risks)  # type: ignore[attr-defined]
    print(by_site["north"].lambda_hat)  # type: ignore[attr-defined]
    print(by_site.evaluate(score, sick, site).risk)  # type: ignore[attr-defined]
    print(crcx.calibrat)  # type: ignore[attr-defined]
