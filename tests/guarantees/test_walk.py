import re

import numpy as np
import oracle
import pytest
from cases import CASES
from hypothesis import given
from hypothesis import strategies as st
from p_values import P_VALUES

import crcx
from crcx import InfeasibleError, StepLosses
from crcx._guarantees import inequalities, learn_then_test

SCORES = np.arange(1, 41)
RIGHT = ~np.isin(SCORES, [*range(1, 9), 20, 21, 22, 33])


def certify(scores, right, **options):
    return crcx.learn_then_test(scores, right, **{"loss": "selective_risk", "alpha": 0.25, "delta": 0.1} | options)


def or_none(call):
    try:
        return call().lambda_hat
    except InfeasibleError:
        return None


@pytest.mark.parametrize(
    ("starts", "delta", "expected"),
    [(26, 0.1, 23), (25.5, 0.1, 23), (11, 0.1, 9), (30, 0.1, None), ([26, 11], 0.1, None), ([26, 11], 0.2, 9)],
)
def test_known_answers(starts, delta, expected):
    assert or_none(lambda: certify(SCORES, RIGHT, starts=starts, delta=delta)) == expected
    steps = crcx.losses.SelectiveRisk().steps(SCORES, RIGHT)
    assert or_none(lambda: steps.learn_then_test(alpha=0.25, starts=starts, delta=delta)) == expected


def slow_walk(points, starts, passes):
    """For cut-offs: from each start downwards."""
    reached = []
    for start in starts:
        for lam in [start, *sorted((point for point in points if point < start), reverse=True)]:
            if not passes(lam, len(starts)):
                break
            reached.append(lam)
    return min(reached, default=None)


STARTS = st.lists(st.integers(0, 60).map(lambda k: k / 2), min_size=1, max_size=3)
LEVELS = st.sampled_from([0.21, 0.43, 0.67])


@pytest.mark.parametrize("inequality", P_VALUES)
@given(st.lists(st.tuples(st.integers(0, 30), st.integers(0, 4)), min_size=1, max_size=90), STARTS, LEVELS, LEVELS)
def test_selective_risk_equals_the_slow_walk(monkeypatch, inequality, answers, starts, alpha, delta):
    monkeypatch.setattr(learn_then_test, "AT_ONCE", 1)
    scores, quality = np.transpose(answers)
    right = np.minimum(quality, 1) if inequality == "binomial" else np.minimum(quality, 2) / 2

    def passes(lam, count):
        kept = scores >= lam
        return P_VALUES[inequality]((1 - right[kept]).sum(), int(kept.sum()), alpha) <= delta / count

    found = or_none(lambda: certify(scores, right, alpha=alpha, delta=delta, starts=starts, inequality=inequality))
    assert found == slow_walk(set(scores), starts, passes)


@given(oracle.step_rows(monotone=False, points=st.integers(0, 30).map(float)), STARTS, LEVELS, st.booleans())
def test_step_losses_equal_the_slow_walk(monkeypatch, rows, starts, delta, cutoff):
    monkeypatch.setattr(learn_then_test, "AT_ONCE", 2)

    def passes(lam, count):
        return P_VALUES["hoeffding_bentkus"](oracle.risk(rows, lam, True) * len(rows), len(rows), 0.67) <= delta / count

    expected, sign = (
        slow_walk([point for point, _, _ in oracle.jumps(rows, cutoff=True)], starts, passes),
        1 if cutoff else -1,
    )
    steps = StepLosses(*oracle.as_floats(rows if cutoff else oracle.mirrored(rows)), cutoff=cutoff)
    found = or_none(lambda: steps.learn_then_test(alpha=0.67, delta=delta, starts=np.multiply(starts, sign)))
    assert found == (None if expected is None else sign * expected)


def test_delta_is_handed_on_only_by_a_walk_that_passes_the_next_start():
    class Pieces(learn_then_test.Walk):
        def __init__(self, p_values):
            self.points, self.sums = np.arange(len(p_values) - 1.0), np.array(p_values)
            self.counts, self.alpha, self.p = self.sums, 0, lambda p, *_: p

    assert Pieces([0.04, 0.04, 0.04, 0.09, 0.2]).furthest([-1, 1], 0.1, hand_on=False) == 1
    assert Pieces([0.04, 0.04, 0.04, 0.09, 0.2]).furthest([-1, 1], 0.1, hand_on=True) == 2
    assert Pieces([0.04, 0.04, 0.09, 0.09, 0.2]).furthest([-1, 1.5], 0.1, hand_on=True) == 0
    assert Pieces([0.04, 0.09, 0.04, 0.09, 0.2]).furthest([-1, 1], 0.1, hand_on=True) == 1


def calibrated(n, seed=0):
    rng = np.random.default_rng(seed)
    return (scores := rng.uniform(0.4, 1, n)), rng.random(n) < scores


def test_default_starts_never_see_the_rows_tested(small_chunks):
    scores, right = calibrated(3000)
    fresh = {"inequality": "hoeffding_bentkus"}
    cal = certify(scores, right, **fresh)
    assert cal == certify(scores, right, seed=cal.seed, **fresh)
    assert cal.seed != certify(scores, right, **fresh).seed
    tested = np.isin(scores, cal.curve.breakpoints)
    assert cal.n == tested.sum() == 2700
    other = certify(np.where(tested, scores**0.5, scores), right | tested, seed=cal.seed, **fresh)
    assert other._fit.guarantee.starts == cal._fit.guarantee.starts
    assert cal.evaluate(scores[tested], right[tested]).risk == pytest.approx(cal.empirical_risk)


def test_the_result_reports_predicts_and_evaluates():
    cal = certify(SCORES, RIGHT, starts=26)
    text, evaluation = " ".join(str(cal).split()), cal.evaluate(SCORES, RIGHT)
    assert all(part in text for part in ("probability at least 0.9", "start 26.0", "kept is 0.45", "precision of 0.75"))
    assert cal.jump_bound is None
    assert cal.risk_lower_bound is None
    assert cal.seed is None
    assert evaluation.risk == cal.empirical_risk == 1 / 18
    assert evaluation.mean_size == 0.45
    assert evaluation.n == 18
    assert cal.predict([22.9, 23]).tolist() == [False, True]
    assert cal.curve([23, 41]).tolist() == [1 / 18, 0]
    with pytest.raises(ValueError, match="not monotone"):
        cal.curve.lambda_hat(0.25)


def test_infinite_confidences():
    scores = np.r_[np.full(30, np.inf), 1, np.full(9, -np.inf)]
    cal = certify(scores, scores > 0, starts=2)
    assert cal.lambda_hat == 1
    assert cal.predict(scores).sum() == 31
    assert cal._fit.guarantee.share_kept == 31 / 40


@pytest.mark.parametrize("starts", [None, 0])
def test_too_few_labels_say_how_many_would_do(starts):
    with pytest.raises(InfeasibleError, match="too few") as caught:
        certify(np.ones(5), np.ones(5), starts=starts)
    needed = int(re.search(r"n = (\d+)", str(caught.value))[1])
    assert certify(np.ones(needed), np.ones(needed), starts=starts).feasible
    assert needed == learn_then_test.fewest_passing(inequalities.binomial, 0.25, 0.1) == 9


@pytest.mark.parametrize("starts", [None, 0.5])
def test_a_weak_model_says_which_alpha_would_do(starts):
    scores, right = calibrated(2000)[0], np.arange(2000) % 2
    with pytest.raises(InfeasibleError, match="too weak") as caught:
        certify(scores, right, starts=starts, seed=1)
    least = float(re.search(r"support is ([\d.]+)\.", str(caught.value))[1])
    assert certify(scores, right, starts=starts, seed=1, alpha=least).feasible
    assert 0.4 < least < 0.6


def test_clusters_count_once_where_there_is_a_theorem():
    scores, right = (part.reshape(-1, 4) for part in calibrated(800))
    once = certify(scores, right, loss="false_discovery_rate", starts=1)
    thrice = certify(
        scores.repeat(3, 0), right.repeat(3, 0), loss="false_discovery_rate", starts=1, clusters=np.arange(600) // 3
    )
    assert thrice.lambda_hat == once.lambda_hat
    assert thrice.n == 200
    assert f"kept is {np.mean(scores >= once.lambda_hat):.4g}" in " ".join(str(once).split())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"clusters": SCORES}, "clusters cannot be used with selective risk"),
        ({"inequality": "betting"}, "inequality must be one of"),
        ({"starts": []}, "starts"),
        ({"starts": np.nan}, "starts"),
        ({"right": np.where(SCORES == 8, 0.5, 1)}, "row 7.*hoeffding_bentkus"),
        ({"right": np.where(SCORES > 8, 2, 1)}, "labels, row 8"),
        ({"scores": np.where(SCORES > 8, np.nan, 1)}, "scores, row 8"),
    ],
)
def test_bad_input(options, message):
    with pytest.raises(ValueError, match=message):
        certify(**{"scores": SCORES, "right": RIGHT} | options)


@pytest.mark.parametrize("form", [np.asarray, lambda column: column[:, None]])
def test_the_discovery_rate_of_single_answers_is_not_precision(form):
    scores, right = map(form, calibrated(2000))
    options = {"loss": "false_discovery_rate", "alpha": 0.1, "delta": 0.1, "seed": 0}
    for call in (crcx.learn_then_test, crcx.validate):
        for by in (None, np.arange(2000) % 2):
            with pytest.raises(ValueError, match="selective_risk"):
                call(scores, right, by=by, **options)
    with pytest.raises(ValueError, match="selective_risk"):
        crcx.learn_then_test(scores, right, **options | {"loss": crcx.losses.Exceeds("false_discovery_rate")})


@pytest.mark.parametrize("name", ["hull", "misses", "interval"])
def test_a_monotone_loss_is_sent_to_calibrate(name):
    with pytest.warns(crcx.CalibrationWarning, match=r"calibrate\(delta=\)"):
        crcx.learn_then_test(*CASES[name].make(400), loss=CASES[name].loss, alpha=0.5, delta=0.1, seed=0)


def test_a_refusal_says_that_it_counts_clusters():
    scores, labels = np.random.default_rng(0).random((120, 3)), np.ones((120, 3), bool)
    walk = {"loss": "false_discovery_rate", "alpha": 0.1, "delta": 0.1, "seed": 0}
    with pytest.raises(crcx.InfeasibleError, match=r"11 are tested\. Each cluster counts as one sample\.$"):
        crcx.learn_then_test(scores, labels, clusters=np.arange(120) // 10, **walk)
    with pytest.raises(crcx.InfeasibleError, match=r"11 are tested\.$"):
        crcx.learn_then_test(scores[:12], labels[:12], **walk)
