import numpy as np
import pytest
from simulation import at_most, trials

import crcx
from crcx import StepLosses
from crcx._guarantees import inequalities
from crcx.losses import FalseNegativeRate

pytest.importorskip("scipy")
RNG = np.random.default_rng(0)
TRUTH = RNG.random((400, 6)) < 0.5
SCORES, MISSES = RNG.normal(3 * TRUTH), {"loss": "false_negative_rate", "alpha": 0.2}


@pytest.mark.parametrize(("n", "expected"), [(1000, "0.115925"), (100, "0.151795")])
def test_known_answers(n, expected):
    cal = StepLosses.from_scores(np.arange(n)).calibrate(alpha=0.1)
    assert f"{cal.risk_upper_bound(0.05):.6f}" == expected
    assert StepLosses.from_scores(np.arange(n) // 50).calibrate(alpha=0.1).risk_upper_bound() == cal.risk_upper_bound()
    printed = float(str(cal).split("This threshold's risk is at most ")[1].split()[0])
    assert cal.risk_upper_bound() <= printed < cal.risk_upper_bound() + 1e-6


@pytest.mark.parametrize("n", [1, 2, 30, 1000, 10**6, 10**9])
@pytest.mark.parametrize("delta", [1e-9, 0.05, 0.45, 0.9])
@pytest.mark.parametrize("share", [0, 0.0137, 0.4999, 0.93])
def test_it_is_the_least_level_that_scipy_passes(n, delta, share):
    for binary, p in ((True, inequalities.binomial), (False, inequalities.hoeffding_bentkus)):
        total = float(int(share * n)) if binary else share * n
        u = inequalities.highest_mean(total, n, delta, binary)
        assert p(total, n, min(u + 1e-9, 1 - 1e-16)) <= delta or u > 1 - 1e-9
        assert p(total, n, u * (1 - 1e-6) - 1e-15) > delta


def test_it_is_in_the_units_of_the_loss():
    def bound(low, high):
        steps = StepLosses(np.arange(99)[:, None], [[high, low]] * 99, bounds=(low, high))
        return steps.calibrate(alpha=low + 0.25 * (high - low)).risk_upper_bound()

    assert bound(-2, 6) == pytest.approx(-2 + 8 * bound(0, 1))


@pytest.mark.parametrize("inequality", ["hoeffding", "hoeffding_bentkus", "betting"])
def test_after_a_promise_with_delta(inequality):
    cal = crcx.calibrate(SCORES, TRUTH, delta=0.1, inequality=inequality, seed=0, **MISSES)
    assert cal.empirical_risk < cal.risk_upper_bound(0.1) <= 0.2
    assert cal.risk_upper_bound(1e-6) is None if inequality == "betting" else cal.risk_upper_bound(1e-6) > 0.2


def test_there_is_none_without_a_theorem():
    with pytest.warns(crcx.CalibrationWarning):
        too_few = crcx.calibrate(SCORES[:2], TRUTH[:2], **MISSES)
    for result in (
        too_few,
        crcx.calibrate(SCORES, TRUTH, weights=np.ones(400), **MISSES),
        crcx.calibrate_shifted(SCORES, TRUTH, np.ones(400), **MISSES),
        crcx.learn_then_test(SCORES, TRUTH, loss="false_discovery_rate", alpha=0.2, delta=0.1, starts=2),
    ):
        assert result.risk_upper_bound() is None
        assert "At worst" not in str(result)
    with pytest.raises(ValueError, match="delta must lie"):
        too_few.risk_upper_bound(5)


def test_decisions_report_the_same_bound():
    scores, truth = np.arange(2000), np.arange(2000) % 2
    assert "recall is at least 0.884," in str(crcx.calibrate_binary(scores, truth, recall=0.9))


@pytest.mark.parametrize(
    ("loss", "width"), [("miscoverage", 2), ("false_negative_rate", 4), (FalseNegativeRate(pooled=4), 4)], ids=str
)
def test_the_bound_holds_where_alpha_does_not(loss, width):
    def trial(rng):
        if loss == "miscoverage":
            p = rng.random(200)
            cal = crcx.calibrate(np.column_stack([p, 1 - p]), [0] * 200, loss=loss, alpha=0.2, curve=False)
            return cal.lambda_hat, cal.risk_upper_bound(0.1)
        scores = rng.random((200, 1)).repeat(width, 1)  # the risk is the cut-off, and a sample's loss is 0 or 1
        cal = crcx.calibrate(scores, rng.random(scores.shape) < 0.6, loss=loss, alpha=0.2, curve=False)
        return cal.lambda_hat, cal.risk_upper_bound(0.1)

    risks, bounds = trials(400, trial).T
    assert at_most(risks > bounds, 0.1)
    assert bounds.max() < 0.35
    assert not at_most(risks > 0.2, 0.1)
