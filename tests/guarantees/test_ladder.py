import contextlib
import math
import re

import numpy as np
import pytest

import crcx
from crcx._guarantees import learn_then_test

binom = pytest.importorskip("scipy.stats").binom
LADDER = {"loss": "selective_risk", "delta": 0.1, "starts": "ladder"}


def twin_ranks(n, alpha, delta):
    def rungs(count):
        passing = (binom.cdf(5**j - 1, np.arange(1, 2500), alpha) <= delta / count for j in range(count))
        return [int(np.append(own, True).argmax()) + 1 for own in passing]

    count = 1
    while rungs(count + 1)[-1] <= 0.6 * n:
        count += 1
    return [min(rank, n) for rank in rungs(count)]


def twin(scores, right, alpha, delta):
    """For scores without ties: how many are kept. A walk's first piece keeps one more than its rank."""
    errors, n = np.append(0, np.cumsum(~right[np.argsort(-scores)])), len(scores)
    p, ranks = binom.cdf(errors, np.arange(n + 1), alpha), twin_ranks(n, alpha, delta)
    kept, level = 0, 0.0
    for rank in ranks:
        if kept > rank:
            level += delta / len(ranks)
        elif p[rank] <= delta / len(ranks):
            level = delta / len(ranks)
        else:
            continue
        count = min(rank + 1, n)
        while count <= n and p[count] <= level:
            kept, count = count, count + 1
    return kept


def test_the_known_answer():
    scores = np.arange(1.0, 1001)
    cal = crcx.learn_then_test(scores, scores > 965, alpha=0.1, **LADDER)
    assert cal.lambda_hat == 966
    assert "a ladder of the ranks 33, 96, 344" in " ".join(str(cal).split())


@pytest.mark.filterwarnings("ignore:Positives score clearly lower")
@pytest.mark.parametrize("seed", range(60))
def test_equals_the_twin(seed):
    rng = np.random.default_rng(seed)
    n, alpha = rng.choice([10, 40, 300, 1500]), rng.choice([0.1, 0.2])
    scores = rng.random(n)
    hump = (scores > rng.uniform(0.7, 1.2)) * rng.uniform(0, 0.4)  # so that a walk may die, and a later one live
    right = rng.random(n) > hump + alpha * rng.uniform(0, 2.5) * (1 - scores)
    try:
        kept = crcx.learn_then_test(scores, right, alpha=alpha, **LADDER).predict(scores).sum()
    except crcx.InfeasibleError:
        kept = 0
    assert kept == twin(scores, right, alpha, 0.1)


def broken_share():
    """The risk is just above alpha at every threshold."""
    rng, broken = np.random.default_rng(0), 0
    for _ in range(150):
        rows = crcx.losses.SelectiveRisk().steps(np.arange(2500), rng.random(2500) > 0.5001)
        with contextlib.suppress(crcx.InfeasibleError):
            broken += rows.learn_then_test(alpha=0.5, delta=0.5, starts="ladder").feasible
    return broken / 150


def test_the_promise_holds_and_would_not_if_each_rank_had_all_of_delta(monkeypatch):
    monkeypatch.setattr(learn_then_test, "least_alpha", lambda *_: None)  # these two only word the error
    monkeypatch.setattr(learn_then_test.Failure, "rows_for_ranks", lambda *_: None)
    most = 0.5 + 3 * math.sqrt(0.25 / 150)
    assert broken_share() < most
    walk = learn_then_test.Answers.walk
    monkeypatch.setattr(
        learn_then_test.Answers,
        "walk",
        lambda self, ranks, alpha, delta, on: walk(self, ranks, alpha, delta * len(ranks), on),
    )
    assert broken_share() > most


def test_a_perfect_model_with_rare_positives():
    scores = np.arange(2000.0)
    cases = scores, scores >= 1930
    with pytest.raises(crcx.InfeasibleError, match="than the 70 .* no model could have passed.*starts='ladder'"):
        crcx.calibrate_binary(*cases, precision=0.9, delta=0.1)
    assert crcx.calibrate_binary(*cases, precision=0.9, delta=0.1, starts="ladder").predict(scores).sum() >= 70
    assert crcx.calibrate_binary(-scores, ~cases[1], npv=0.9, delta=0.1, starts="ladder").lower > -1930
    with pytest.raises(crcx.InfeasibleError, match=r"no model could have passed\.$"):
        crcx.calibrate_binary(scores, scores >= 1990, precision=0.9, delta=0.1, starts="ladder")
    with pytest.raises(ValueError, match="starts= is for precision and npv"):
        crcx.calibrate_binary(*cases, recall=0.9, starts="ladder")
    check = crcx.validate(*cases, alpha=0.1, splits=5, seed=0, fraction=0.9, **LADDER)
    assert "At a ladder of ranks" in str(check)
    assert not np.isnan(check.lambda_hats).any()


@pytest.mark.parametrize(("starts", "share"), [("ladder", 0.01), (None, 0.035)])
def test_the_rows_that_are_said_to_do_for_a_perfect_model_do(starts, share):
    def attempt(n):
        return crcx.learn_then_test(
            np.arange(n), np.arange(n) >= n - int(share * n), alpha=0.1, **LADDER | {"starts": starts}
        )

    with pytest.raises(crcx.InfeasibleError) as refusal:
        attempt(2000)
    assert attempt(int(re.search(r"about n = (\d+) would do", str(refusal.value))[1])).feasible
