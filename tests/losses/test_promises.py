"""The promise holds for each loss on resampled populations, and fails if the new sample's B has the wrong sign."""

import numpy as np
import pytest
import scenes
from cases import CASES
from simulation import at_most, trials

from crcx import losses
from crcx._guarantees import expected as expected_risk

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::crcx.CalibrationWarning")]


def found_objects(rng, n):
    boxes = np.array([[[0, 0, 8, 8], [20, 20, 28, 28]]] * n)
    return np.dstack([boxes + rng.uniform(-1, 1, boxes.shape), rng.random((n, 2))]), boxes


POPULATIONS = {name: (case.loss, case.data) for name, case in CASES.items()} | {
    "objects": (losses.MissedObjects(), found_objects),
    "boxes": (losses.BoxMiss(), scenes.scenes),
}


@pytest.mark.parametrize("name", POPULATIONS)
def test_the_expected_loss(monkeypatch, name):
    loss, make = POPULATIONS[name]
    steps = loss.steps(*make(np.random.default_rng(0), 1000))
    steps, risk = steps[steps.counted], steps.risk_curve()
    alpha = min(0.2, risk.risk.max() / 2)

    def trial(rng):
        return risk(steps[rng.integers(len(steps), size=int(1.1 / alpha))].calibrate(alpha=alpha).lambda_hat)

    assert at_most(trials(500, trial), alpha)
    budget = expected_risk.mean_budget
    monkeypatch.setattr(expected_risk, "mean_budget", lambda *given: budget(*given) + 2)
    assert not at_most(trials(500, trial), alpha)


def test_false_detections_hold_delta():
    steps = losses.FalseDetections().steps(*scenes.scenes(np.random.default_rng(0), 1000))
    risk = steps.risk_curve()

    def trial(rng):
        sample = steps[rng.integers(len(steps), size=200)]
        seen = sample.risk_curve()
        untested = seen.breakpoints[seen(seen.breakpoints) <= 0.3].min()
        return risk(sample.learn_then_test(alpha=0.3, delta=0.1, starts=1).lambda_hat) > 0.3, risk(untested) > 0.3

    walked, untested = trials(200, trial).T
    assert at_most(walked, 0.1)
    assert not at_most(untested, 0.1)
