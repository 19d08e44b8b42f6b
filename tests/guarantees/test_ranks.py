import re

import numpy as np
import pytest
import slow_ranks

import crcx
from crcx import InfeasibleError
from crcx.losses import SelectiveRisk


def certify(scores, right, alpha=0.2, delta=0.1, **options):
    return crcx.learn_then_test(scores, right, **{"loss": "selective_risk"} | options, alpha=alpha, delta=delta)


def answers(n, levels=None, seed=0):
    rng = np.random.default_rng(seed)
    scores = rng.uniform(0.3, 1, n)
    return np.round(scores * levels) / levels if levels else scores, rng.random(n) < scores


@pytest.mark.parametrize("levels", [None, 3, 12])
@pytest.mark.parametrize(("n", "alpha", "delta"), [(4, 0.5, 0.1), (60, 0.3, 0.2), (150, 0.41, 0.3), (450, 0.33, 0.5)])
def test_ranks_equal_the_slow_walk(small_chunks, levels, n, alpha, delta):
    certified = 0
    for seed in range(12):
        scores, right = answers(n, levels, seed)
        if expected := slow_ranks.passed(scores, right, alpha, delta):
            cal = certify(scores, right, alpha, delta)
            assert list(cal._fit.guarantee.passed) == expected
            assert cal.lambda_hat == min(reached for _, reached in expected)
            certified += 1
        else:
            with pytest.raises(InfeasibleError):
                certify(scores, right, alpha, delta)
    assert certified


def test_no_row_is_set_aside_and_nothing_is_random():
    scores, right = answers(3000)
    cal = certify(scores, right)
    assert cal.seed is None
    assert cal.n == 3000
    assert cal == certify(scores[::-1], right[::-1])
    assert cal.lambda_hat == SelectiveRisk().steps(scores, right).learn_then_test(alpha=0.2, delta=0.1).lambda_hat
    assert cal.lambda_hat == -certify(-scores, right, loss=SelectiveRisk(lower_is_better=True)).lambda_hat
    assert cal.empirical_risk == cal.evaluate(scores, right).risk
    text = " ".join(str(cal).split())
    assert f"ranks {', '.join(map(str, slow_ranks.ranks(3000, 0.2, 0.1)))}." in text
    assert f"share kept is {cal.predict(scores).mean():.4g}" in text


def test_answers_that_can_never_be_given_change_nothing():
    scores, right = answers(500)
    more = certify(np.r_[scores, np.full(900, -np.inf)], np.r_[right, np.ones(900)])
    assert more.lambda_hat == certify(scores, right).lambda_hat
    with pytest.raises(InfeasibleError, match="too weak"):
        certify(np.full(50, -np.inf), np.ones(50))


def reason(scores, right, **options):
    with pytest.raises(InfeasibleError) as caught:
        certify(scores, right, **options)
    assert not re.search(r"\btry|another (seed|start)", str(caught.value), re.IGNORECASE)
    return str(caught.value)


@pytest.mark.parametrize("options", [{}, {"seed": 0}, {"starts": 900}])
def test_a_model_that_is_nowhere_good_enough(options):
    assert "not good enough at any threshold" in reason(np.arange(1000), np.arange(1000) % 2, **options)


@pytest.mark.parametrize("options", [{}, {"starts": 990}])
def test_a_start_that_fails_above_a_good_threshold(options):
    scores = np.arange(1000)
    text = reason(scores, (scores >= 200) & (scores < 930), **options)
    assert "start failed, although some threshold looks good: at 200, the risk seen is 0.0875 on 800" in text
    assert "too weak" not in text


def test_too_few_samples_say_about_how_many_would_do():
    def every_sixth_wrong(n):
        return -np.arange(n), np.arange(n) % 6 != 2

    text = reason(*every_sixth_wrong(120))
    assert "too few" in text
    needed = int(re.search(r"n = (\d+)", text)[1])
    assert certify(*every_sixth_wrong(2 * needed)).feasible
    reason(*every_sixth_wrong(needed // 4))


@pytest.mark.parametrize("n", [20, 100, 150])
@pytest.mark.parametrize("options", [{}, {"starts": 0.5}])
def test_a_good_model_is_not_blamed_for_too_few_samples(n, options):
    def right_at_the_top(n):
        scores = np.arange(n) / n
        return scores, scores >= 0.4

    text = reason(*right_at_the_top(n), alpha=0.02, **options)
    assert f"too few: at 0.4, the risk seen is 0 on {n * 6 // 10} samples" in text
    needed = int(re.search(r"n = (\d+)", text)[1])
    assert certify(*right_at_the_top(needed + 2), alpha=0.02, **options).feasible
    assert "too few" in reason(*right_at_the_top(n), alpha=0.02, seed=0)


def test_a_few_lucky_answers_do_not_excuse_a_weak_model():
    right = np.arange(3000) % 2
    right[:30] = np.arange(30) % 15 != 0
    assert "not good enough at any threshold that keeps 77 or more" in reason(-np.arange(3000), right, alpha=0.1)
    right[:30] = 1
    assert "looks good: at -29, the risk seen is 0 on 30 samples" in reason(-np.arange(3000), right, alpha=0.1)


def test_a_perfect_model_is_not_blamed_for_rare_positives():
    scores = np.arange(2000.0)
    text = reason(scores, scores >= 1980, alpha=0.1)
    assert text.count("too few") == 1
    needed = int(re.search(r"n = (\d+) would do", text)[1])
    more = np.arange(1.2 * needed)
    assert certify(more, more >= 0.99 * len(more), alpha=0.1).feasible
