"""Each promise holds in a seeded simulation, and the same check fails once its correction is taken out.

Scores are uniform, so the true risk of 1{lambda < score} is 1 - lambda.
"""

import numpy as np
import pytest
from simulation import at_most, trials

import crcx
from crcx import StepLosses
from crcx._guarantees import expected as expected_risk
from crcx._guarantees import fit, high_probability, learn_then_test
from crcx.losses._ordinal import DivergenceEngine, WeightedEngine

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::crcx.CalibrationWarning")]


def true_risk(lam):
    """Also where scores are rounded up to a grid, at the points of that grid."""
    return 1 - np.clip(lam, 0, 1)


def draw(rng, n, levels=None):
    scores = rng.random(n)
    return StepLosses.from_scores(np.ceil(scores * levels) / levels if levels else scores)


@pytest.mark.parametrize("levels", [None, 60])
def test_the_upper_bound_lemma_1_and_theorem_4(monkeypatch, levels):
    def trial(rng):
        cal = draw(rng, 30, levels).calibrate(alpha=0.2)
        cal = cal if levels else cal.assuming(M=0)
        return true_risk(cal.lambda_hat), cal.risk_lower_bound, cal.jump_bound - cal.max_jump

    risks, lower_bounds, slack = trials(1500, trial).T
    assert at_most(risks, 0.2)
    assert at_most(lower_bounds - risks, 0)
    assert slack.min() >= 0
    budget = expected_risk.mean_budget
    monkeypatch.setattr(expected_risk, "mean_budget", lambda *given: budget(*given) + 1)  # no + B
    assert not at_most(trials(1500, trial)[:, 0], 0.2)
    monkeypatch.setattr(expected_risk, "mean_budget", lambda *given: budget(*given) - 5)  # needless caution
    risks, lower_bounds, _ = trials(1500, trial).T
    assert not at_most(lower_bounds - risks, 0)


def test_ties_break_the_bounds_for_continuous_scores():
    cals = [draw(np.random.default_rng(seed), 100, 4).calibrate(alpha=0.2) for seed in range(200)]
    assert np.mean([true_risk(cal.lambda_hat) for cal in cals]) < 0.2 - 2 / 101
    assert min(cal.max_jump for cal in cals) > 1 / 100
    assert at_most([cal.risk_lower_bound - true_risk(cal.lambda_hat) for cal in cals], 0)


@pytest.mark.parametrize("inequality", ["binomial", "hoeffding", "hoeffding_bentkus", "betting", None])
def test_delta(inequality):
    options = {"delta": 0.1, "inequality": inequality, "seed": 0} if inequality else {}
    risks = trials(300, lambda rng: true_risk(draw(rng, 200).calibrate(alpha=0.2, **options).lambda_hat))
    assert at_most(risks > 0.2, 0.1) == bool(inequality)
    assert risks.mean() > 0.1


def test_betting_on_sorted_rows_needs_its_shuffle(monkeypatch):
    def trial(rng):
        steps = StepLosses.from_scores(np.sort(rng.random(200)))
        return true_risk(
            steps.calibrate(alpha=0.2, delta=0.1, inequality="betting", seed=int(rng.integers(10**9))).lambda_hat
        )

    assert at_most(trials(200, trial) > 0.2, 0.1)
    monkeypatch.setattr(high_probability, "shuffled", lambda rows, seed: rows)
    assert not at_most(trials(200, trial) > 0.2, 0.1)


@pytest.mark.parametrize("clusters", [np.arange(1000) // 20, None])
def test_identical_rows_in_a_cluster(clusters):
    def trial(rng):
        steps = StepLosses.from_scores(rng.random(50).repeat(20))
        return true_risk(steps.calibrate(alpha=0.2, delta=0.1, clusters=clusters).lambda_hat)

    assert at_most(trials(200, trial) > 0.2, 0.1) == (clusters is not None)


@pytest.mark.parametrize("weights", [0.9 ** np.arange(200), None])
def test_drift(weights):
    def trial(rng):
        scores = rng.random(200) * np.where(np.arange(200) < 60, 1, 0.5)
        return true_risk(StepLosses.from_scores(scores).calibrate(alpha=0.2, weights=weights).lambda_hat)

    drift_term = 0.5 * (0.9 ** np.arange(60, 200)).sum() / 11
    assert at_most(trials(200, trial), 0.2 + drift_term) == (weights is not None)


@pytest.mark.parametrize("corrected", [True, False])
def test_covariate_shift(corrected):
    def trial(rng):
        old, new = rng.random(60), rng.random(200) ** (1 / 3)  # the density ratio is 3 x^2
        ratios = [x**2 if corrected else np.ones_like(x) for x in (old, new)]
        cal = crcx.calibrate_shifted(0 * old, old, ratios[0], loss="interval_miss", alpha=0.2)
        return np.mean(new > cal.lambda_hat(ratios[1]))

    assert at_most(trials(300, trial), 0.2) == corrected


@pytest.mark.parametrize("apart", [True, False])
@pytest.mark.parametrize("kind", ["group", "class"])
def test_a_rare_group_or_class(kind, apart):
    rare, options = np.arange(200) < 20, {"loss": "false_negative_rate", "alpha": 0.2}

    def trial(rng):
        scores = np.column_stack([1 + rng.random(200), rng.random(200)])
        truth = np.column_stack([~rare, rare])
        if not apart:
            return crcx.calibrate(scores, truth, **options).lambda_hat
        cal = (
            crcx.calibrate_per_class(scores, truth, **options)
            if kind == "class"
            else crcx.calibrate(scores, truth, by=rare, **options)
        )
        return cal[1].lambda_hat

    assert at_most(trials(200, trial).clip(0, 1), 0.2) == apart


def test_per_class_divergence_needs_the_classes_in_between(monkeypatch):
    def trial(rng):
        p = rng.dirichlet([1, 4, 8, 4, 1], 6000)
        y = (p.cumsum(1) < rng.random((6000, 1))).sum(1).clip(max=4)
        cal = crcx.calibrate_per_class(p[:3000], y[:3000], loss="ordinal_divergence", alpha=0.1, curve=False)
        return [part.risk for part in cal.evaluate(p[3000:], y[3000:]).values()]

    assert all(at_most(risks, 0.1) for risks in trials(30, trial).T)
    monkeypatch.setattr(DivergenceEngine, "sides", WeightedEngine.sides)
    assert not at_most(trials(30, trial)[:, 0], 0.1)


def broken_promises(error_at, n, count=300, **options):
    """`error_at` is the chance of a wrong answer at each score."""
    grid = np.linspace(0, 1, 2001)
    risk = np.cumsum(error_at(grid)[::-1])[::-1] / np.arange(2001, 0, -1)

    def trial(rng):
        scores = rng.random(n)
        right = rng.random(n) >= error_at(scores)
        try:
            cal = crcx.learn_then_test(scores, right, loss="selective_risk", alpha=0.2, delta=0.1, seed=0, **options)
        except crcx.InfeasibleError:
            return False
        return np.interp(cal.lambda_hat, grid, risk) > 0.2

    return trials(count, trial)


@pytest.fixture
def starts(request, monkeypatch):
    """Selective risk starts at ranks. "aside" gives it the other losses' way, which chooses on rows set aside."""
    if request.param != "aside":
        return request.param
    monkeypatch.setattr(fit, "Ranked", lambda *levels, **_: learn_then_test.Walked(*levels, starts=(), seed=0))
    return None


@pytest.mark.parametrize("starts", [None, "aside", [0.7], [0.9, 0.5]], indirect=True)
@pytest.mark.parametrize(
    "error_at",
    [
        lambda s: 0.205 + 0 * s,
        lambda s: 0.5 * (1 - s),
        lambda s: np.where(s > 0.7, 0.02, 0.45),
        lambda s: 0.2 + 0.15 * np.cos(20 * s),
    ],
    ids=["hovering", "calibrated", "cliff", "wavy"],
)
def test_the_walk_holds_delta(error_at, starts):
    assert at_most(broken_promises(error_at, 1000, 200, starts=starts), 0.1)


@pytest.mark.parametrize("starts", ["aside", [0.95]], indirect=True)
def test_a_walk_that_skips_failed_pieces_does_not(monkeypatch, starts):
    def past_the_last_pass(self, piece, delta):
        passing = np.flatnonzero(self.p(self.sums[piece:], self.counts[piece:], self.alpha) <= delta)
        return piece + (passing[-1] + 1 if len(passing) else 0)

    monkeypatch.setattr(learn_then_test.Walk, "first_failure", past_the_last_pass)
    assert not at_most(broken_promises(lambda s: 0.205 + 0 * s, 1000, 200, starts=starts), 0.1)


def test_the_false_discovery_rate_holds_delta():
    def sample(rng, n):
        scores = rng.random((n, 5))
        return scores, rng.random((n, 5)) < scores

    true = crcx.losses.FalseDiscoveryRate().steps(*sample(np.random.default_rng(1), 100_000)).risk_curve()

    def trial(rng):
        return true(
            crcx.learn_then_test(
                *sample(rng, 400), loss="false_discovery_rate", alpha=0.2, delta=0.1, seed=0
            ).lambda_hat
        )

    risks = trials(150, trial)
    assert at_most(risks > 0.2, 0.1)
    assert risks.mean() > 0.13
