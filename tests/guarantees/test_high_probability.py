import math
import re
import sys
import warnings

import numpy as np
import oracle
import pytest
from hypothesis import given
from hypothesis import strategies as st
from p_values import P_VALUES

import crcx
from crcx import StepLosses
from crcx._guarantees import high_probability, inequalities

ROWS = oracle.step_rows(points=st.integers(0, 9).map(float))


def quietly(steps, **options):
    with warnings.catch_warnings(action="ignore"):
        return steps.calibrate(**options)


def test_known_p_values():
    assert inequalities.binomial(5, 100, 0.1) == pytest.approx(0.057577, abs=5e-7)
    assert inequalities.hoeffding_bentkus(5, 100, 0.1) == pytest.approx(0.156510, abs=5e-7)
    assert inequalities.hoeffding_bentkus(1 + 2e-16, 100, 0.1) == pytest.approx(
        inequalities.hoeffding_bentkus(1, 100, 0.1)
    )


@pytest.mark.parametrize(("inequality", "needed"), [("binomial", 22), ("betting", 25), ("hoeffding", 116), (None, 22)])
def test_the_least_n(inequality, needed):
    options = {"alpha": 0.1, "delta": 0.1, "inequality": inequality}
    assert StepLosses.from_scores(np.ones(needed)).calibrate(**options).lambda_hat == 1
    with pytest.warns(crcx.CalibrationWarning, match=f"n = {needed}\\."):
        assert StepLosses.from_scores(np.ones(needed - 1)).calibrate(**options).lambda_hat == math.inf


@pytest.mark.parametrize("inequality", P_VALUES)
@given(ROWS, st.sampled_from([0.31, 0.52, 0.77]), st.sampled_from([0.06, 0.3, 0.9]), st.booleans())
def test_the_threshold_is_the_least_that_passes(inequality, rows, alpha, delta, curve):
    if inequality == "binomial":
        rows = [(points, [math.ceil(value) for value in values]) for points, values in rows]
    passing = (
        lam
        for lam in oracle.candidates(rows)
        if P_VALUES[inequality](oracle.risk(rows, lam) * len(rows), len(rows), alpha) <= delta
    )
    cal = quietly(StepLosses(*oracle.as_floats(rows)), alpha=alpha, delta=delta, inequality=inequality, curve=curve)
    assert cal.lambda_hat == next(passing, math.inf)


@given(ROWS, oracle.LEVELS, st.integers(0, 5), st.booleans())
def test_betting_equals_its_twin(monkeypatch, rows, level, seed, curve):
    monkeypatch.setattr(high_probability, "SEARCH_SAMPLE", [2, 5, 1000][seed % 3])
    alpha, delta, n = float(level), 0.21, len(rows)
    cal = quietly(
        StepLosses(*oracle.as_floats(rows)), alpha=alpha, delta=delta, inequality="betting", seed=seed, curve=curve
    )
    rows = [rows[index] for index in np.random.default_rng(seed).permutation(n)]
    variances = [0.25]
    while (m := len(variances)) < n:
        lam = next(lam for lam in oracle.candidates(rows[:m]) if oracle.risk(rows[:m], lam) <= level)
        variances += [(0.25 + m * np.var([float(oracle.loss(row, lam)) for row in rows[:m]])) / (m + 1)] * m
    stakes = np.minimum(1, np.sqrt(2 * math.log(1 / delta) / (n * np.array(variances[:n]))))

    def p(lam):
        return 1 / np.cumprod(1 - stakes * [float(oracle.loss(row, lam)) - alpha for row in rows]).max()

    assert cal.lambda_hat == next((lam for lam in oracle.candidates(rows) if p(lam) <= delta), math.inf)
    assert cal.empirical_risk == pytest.approx(float(oracle.risk(rows, cal.lambda_hat)))


def test_betting_records_a_fresh_seed_that_repeats_it():
    steps = StepLosses.from_scores(np.arange(300))
    first, second = (steps.calibrate(alpha=0.2, delta=0.1, inequality="betting") for _ in range(2))
    assert first.seed != second.seed
    assert f"seed={first.seed}" in str(first)
    assert steps.calibrate(alpha=0.2, delta=0.1, inequality="betting", seed=first.seed) == first


def test_the_default_inequality_comes_from_the_loss_and_never_from_the_data():
    p, y, options = np.tile([0.7, 0.3], (99, 1)), np.arange(99) % 2, {"alpha": 0.3, "delta": 0.1}
    one_positive = np.eye(2)[y]
    assert crcx.calibrate(p, y, loss="miscoverage", **options).inequality == "binomial"
    assert crcx.calibrate(p, y, loss="miscoverage", clusters=range(99), **options).inequality == "gaffke"
    assert crcx.calibrate(p, one_positive, loss="false_negative_rate", **options).inequality == "gaffke"
    assert (
        crcx.calibrate(p, one_positive, loss="false_negative_rate", inequality="binomial", **options).lambda_hat == 0.3
    )
    for form in (np.asarray, list):
        assert crcx.calibrate(form(p[:, :1]), form(p[:, 1:]), loss="interval_miss", **options).inequality == "binomial"
    one_positive[7] = 1
    for labels, loss, row in ((one_positive, "false_negative_rate", 7), (1 - y, crcx.losses.Miscoverage([1, 2]), 1)):
        with pytest.raises(ValueError, match=f"row {row}.*binomial.*0.5"):
            crcx.calibrate(p, labels, loss=loss, inequality="binomial", curve=False, **options)


def test_a_risk_that_stays_above_alpha():
    steps = StepLosses([[0]] * 100, [[1, 0.3]] * 100)
    with pytest.raises(crcx.InfeasibleError, match="risk is 0.3") as caught:
        steps.calibrate(alpha=0.2, delta=0.1)
    least = float(re.search(r"about ([\d.]+)\.", str(caught.value))[1])
    assert steps.calibrate(alpha=least, delta=0.1).feasible
    assert not quietly(steps, alpha=least - 1e-5, delta=0.1).feasible


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"delta": 0.1, "weights": [1, 1]}, "weights cannot be combined with delta"),
        ({"clusters": [0, 1], "weights": [1, 1]}, "weights cannot be combined with clusters"),
        ({"inequality": "hoeffding"}, "pass delta"),
        ({"delta": 0.1, "inequality": "wsr"}, "betting"),
        ({"delta": 1}, "delta"),
        ({"seed": -1}, "seed"),
        *[({"weights": [1, bad]}, "weights, row 1") for bad in (-0.1, math.nan, 1.5)],
        ({"weights": [1]}, "weights"),
        ({"clusters": ["a", None]}, "clusters, row 1"),
        ({"clusters": ["a", math.nan]}, "clusters, row 1"),
        ({"clusters": [1, math.nan]}, "clusters, row 1"),
    ],
)
def test_options_without_a_theorem(options, message):
    with pytest.raises(ValueError, match=message):
        StepLosses.from_scores([1, 2]).calibrate(alpha=0.5, **options)


def test_without_scipy_the_error_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "scipy.special", None)
    steps = StepLosses.from_scores(range(200))
    with pytest.raises(ImportError, match=re.escape('pip install "crcx-conformal[stats]"')):
        steps.calibrate(alpha=0.2, delta=0.1)
    assert steps.calibrate(alpha=0.2, delta=0.1, inequality="hoeffding").feasible


def test_betting_on_many_rows_finds_what_a_search_of_all_points_finds(monkeypatch):
    steps = StepLosses.from_scores(np.random.default_rng(0).random(200_000).round(5))
    found = steps.calibrate(alpha=0.1, delta=0.1, inequality="betting", seed=0)
    monkeypatch.setattr(high_probability, "SEARCH_SAMPLE", 10**9)
    assert found == steps.calibrate(alpha=0.1, delta=0.1, inequality="betting", seed=0)


def test_the_report_names_a_tighter_inequality():
    pytest.importorskip("scipy")
    scores = np.random.default_rng(0).random((300, 3))
    options = {"loss": "false_negative_rate", "alpha": 0.2, "delta": 0.1}

    def report(scores, **more):
        return " ".join(str(crcx.calibrate(scores, scores >= 0, **options, **more)).split())

    loose = {"inequality": "hoeffding_bentkus"}
    assert "betting inequality is often tighter" in report(np.tile(scores, (40, 1)))
    assert "gaffke inequality is often tighter" in report(scores[:, 0], clusters=np.arange(300) // 2, **loose)
    assert "binomial inequality is tighter" in report(scores[:, 0], **loose)
    assert "tighter" not in report(scores) + report(scores, inequality="betting") + report(
        scores[:, 0], inequality="binomial"
    )
