"""Small cases, each a kind of fault that conformal libraries are known to have."""

import math
import re

import numpy as np
import pytest

import crcx
from crcx import CalibrationWarning, InfeasibleError, StepLosses, calibrate
from crcx.losses import FalseNegativeRate, OrdinalDivergence, OrdinalWeighted

FNR = "false_negative_rate"
both_paths = pytest.mark.parametrize("curve", [True, False])


@both_paths
@pytest.mark.parametrize(("n", "alpha", "expected"), [(19, 0.1, 18), (9, 0.3, 7), (9, 0.1, 9), (9, 1 - 0.9, 9)])
def test_ranks_at_exact_ties(curve, n, alpha, expected):
    cal = StepLosses.from_scores(range(1, n + 1)).calibrate(alpha=alpha, curve=curve)
    assert cal.lambda_hat == expected
    assert cal.feasible
    assert type(cal.lambda_hat) is np.float64


@both_paths
def test_too_few_samples_give_the_largest_set_and_say_what_would_do(curve):
    with pytest.warns(CalibrationWarning, match=r"n = 9, or alpha = 0\.111112") as caught:
        cal = StepLosses.from_scores(range(1, 9)).calibrate(alpha=0.1, curve=curve)
    assert cal.lambda_hat == math.inf
    assert not cal.feasible
    assert not cal.saturated
    assert caught[0].filename == __file__


@pytest.mark.parametrize("n", range(1, 40))
def test_the_least_alpha_and_n_really_do(n):
    with pytest.warns(CalibrationWarning) as caught:
        StepLosses.from_scores(range(n)).calibrate(alpha=0.021)
    needed, alpha = re.search(r"n = (\d+), or alpha = ([\d.]+)\.", str(caught[0].message)).groups()
    assert StepLosses.from_scores(range(n)).calibrate(alpha=float(alpha)).feasible
    assert int(needed) == crcx.required_n(0.021) == 47
    assert crcx.required_n(1 / (n + 1)) == n


def test_ties_and_their_bounds():
    cal = StepLosses.from_scores([1, 2, 2, 2, 3, 4, 5, 6, 7]).calibrate(alpha=0.5)
    assert cal.lambda_hat == 3
    assert cal.M == 3
    assert cal.max_jump == 1 / 3
    assert cal.jump_bound == 4 / 9
    assert cal.risk_lower_bound == 0


@both_paths
@pytest.mark.parametrize("score", [np.float64(0.999), np.float32(0.1), np.float64(0.3), np.float16(0.7)])
def test_positives_tied_at_the_threshold_are_kept(curve, score):
    scores = np.full((50, 1), score)
    cal = calibrate(scores, np.ones((50, 1)), loss=FNR, alpha=0.1, curve=curve)
    assert cal.lambda_hat == score
    assert cal.predict(scores).all()
    assert not curve or cal.M == 50


def test_a_threshold_between_two_float32_values_is_not_rounded(cpu_path):
    score = np.float32(0.1)
    kept = [FalseNegativeRate().predict(np.full((1, 70), score), math.nextafter(float(score), to)) for to in (0, 1)]
    assert kept[0].all()
    assert not kept[1].any()


def test_positives_scored_zero():
    scores = np.r_[np.zeros(10), np.full(40, 0.999)][:, None]
    cal = calibrate(scores, np.ones((50, 1)), loss=FNR, alpha=0.1)
    assert repr(float(cal.lambda_hat)) == "0.0"
    assert cal.predict(scores).all()


@both_paths
def test_a_table_that_rises_is_refused(curve):
    steps = StepLosses.from_table([[1, 1, 0], [1, 0, 1]], [0, 1, 2])
    with pytest.raises(ValueError, match=r"row 1.*envelope.*learn_then_test"):
        steps.calibrate(alpha=0.5, curve=curve)


def test_labels_that_are_not_column_numbers():
    p, labels = np.tile(np.eye(5), (4, 1)), np.tile([1, 2, 3, 4, 5], 4)
    with pytest.raises(ValueError, match=r"row 4: 5 .*classes="):
        calibrate(p, labels, loss="ordinal_weighted", alpha=0.1)
    cal = calibrate(p, labels, loss=OrdinalWeighted(classes=range(1, 6)), alpha=0.1)
    assert cal.predict(p[:5]).tolist() == [[k, k] for k in range(1, 6)]


def test_the_columns_say_how_many_classes_there_are():
    cal = calibrate([[0.8, 0.1, 0.1]] * 3, [0, 0, 2], loss="ordinal_divergence", alpha=0.5)
    assert cal.loss.order == (0, 1, 2)
    assert cal.empirical_risk == 1 / 3


@pytest.mark.parametrize("library", ["order", "pandas", "polars"])
def test_alphabetical_classes_need_an_order(library):
    classes, order = ["high", "low", "medium"], ["low", "medium", "high"]
    p, labels = [[0.1, 0.6, 0.3]] * 9, ["medium"] * 9
    with pytest.raises(ValueError, match="order="):
        calibrate(p, labels, loss=OrdinalWeighted(classes=classes), alpha=0.1)
    if library != "order":
        module = pytest.importorskip(library)
        labels = module.Series(
            labels, dtype=module.Enum(order) if library == "polars" else module.CategoricalDtype(order, True)
        )
    cal = calibrate(
        p, labels, loss=OrdinalWeighted(classes=classes, order=order if library == "order" else None), alpha=0.1
    )
    assert cal.loss.order == tuple(order)
    assert cal.predict(p[:1]).tolist() == [["low", "medium"]]
    assert cal.predict_mask(p[:1]).tolist() == [[False, True, True]]


def test_cumulative_outputs():
    loss = OrdinalWeighted(cumulative=True)
    for y, probability in ((0, 0.2), (2, 0.3)):
        assert loss.steps([[0.8, 0.3]], [y]).risk_curve().breakpoints == pytest.approx([1 - probability])
    with pytest.raises(ValueError, match="row 1: cumulative"):
        calibrate([[0.8, 0.3], [0.3, 0.6]], [0, 1], loss=loss, alpha=0.5)


def test_masks_of_255_and_ignored_labels():
    rng = np.random.default_rng(0)
    scores, truth = rng.random((30, 4, 4)), rng.random((30, 4, 4)) < 0.5
    assert calibrate(scores, truth * np.uint8(255), loss=FNR, alpha=0.2) == calibrate(
        scores, truth, loss=FNR, alpha=0.2
    )
    assert FalseNegativeRate(ignore=math.nan).steps([[0.9, 0.1, 0.2]], [[1, math.nan, 0]])(0.5).tolist() == [0]
    assert FalseNegativeRate(ignore=255).steps([[0.9, 0.1, 0.2]], [[255, 1, 1]])(0.15).tolist() == [0.5]


@both_paths
def test_documents_that_were_not_retrieved(curve):
    with pytest.raises(InfeasibleError, match=r"no recall above 0\.5 is within reach"):
        calibrate([[0.9, -math.inf]] * 50, [[1, 1]] * 50, loss=FNR, alpha=0.1, curve=curve)


def test_rounded_probabilities_are_accepted():
    p = np.random.default_rng(0).dirichlet(np.ones(30), 100)
    for rounded in (p.astype(np.float16), p.round(2)):
        assert calibrate(rounded, p.argmax(1), loss="ordinal_weighted", alpha=0.1).feasible


def test_logits_are_never_guessed():
    logits = np.array([[0.2, 0.3, 0.5], [2.0, -1.0, 0.0], [0.9, 0.9, 0.9]])
    for rows, first in ((logits, 1), (logits[::2], 1)):
        with pytest.raises(ValueError, match=rf"row {first}.*logits=True"):
            OrdinalDivergence().predict(rows, 0.5)


def test_a_threshold_of_one_is_warned_of():
    with pytest.warns(CalibrationWarning, match="1e-16"):
        assert calibrate([[1, 1e-20]] * 20, [1] * 20, loss="ordinal_weighted", alpha=0.1).lambda_hat == 1
