import json
import pickle

import numpy as np
import pytest
import slow_binary

import crcx
from crcx import CalibrationWarning, InfeasibleError, calibrate_binary
from crcx._methods.binary import Certified, join
from crcx._results.decisions import Side


def cases(n, seed=0, gap=2.0, decimals=None):
    rng = np.random.default_rng(seed)
    truth = rng.random(n) < 0.45
    scores = rng.normal(gap * truth)
    return scores if decimals is None else scores.round(decimals), truth


SCORES, TRUTH = cases(2000)
TRIAGE = calibrate_binary(SCORES, TRUTH, recall=0.97, precision=0.9, delta=0.1)
NAMES = [["recall"], ["npv"], ["specificity"], ["precision"]]
NAMES += [[lower, upper] for lower in ("recall", "npv") for upper in ("specificity", "precision")]


def words(result):
    return " ".join(str(result).split())


@pytest.mark.filterwarnings("ignore::crcx.CalibrationWarning")
@pytest.mark.parametrize("names", NAMES, ids="-".join)
def test_thresholds_equal_the_slow_twin(names):
    deltas = [0.3] if {"npv", "precision"} & set(names) else [0.3, None]
    rng, outcomes = np.random.default_rng(1), set()
    for seed in range(40):
        scores, truth = cases(rng.integers(12, 80), seed, rng.choice([0.5, 2, 4]), rng.choice([0, 1]))
        asked = {name: float(rng.choice([0.6, 0.8, 0.9])) for name in names} | {"delta": deltas[seed % len(deltas)]}
        try:
            result = calibrate_binary(scores, truth, **asked)
            found = result.lower, result.upper
        except InfeasibleError:
            found = None
        assert found == slow_binary.thresholds(scores, truth, **asked)
        outcomes.add(found and found[0] == found[1])
    assert outcomes == ({None, True} if len(names) == 1 else {None, True, False})


def test_sides_that_overlap_and_share_no_cut():
    below = Certified(Side("npv", 0.9, 0.05, 100), [(5, 6)])
    assert join(below, Certified(Side("precision", 0.9, 0.05, 100), [(1, 2), (5.5, 9)]))[:2] == (5.5, 5.5)
    lower, upper, sides = join(below, Certified(Side("precision", 0.9, 0.05, 100), [(1, 2)]))
    assert (lower, upper) == (-np.inf, 1)
    assert "no one cut" in sides[0].idle


@pytest.mark.parametrize("positives", [[0], [18, 18], [99]])
def test_specificity_depends_on_the_negatives_alone(positives):
    result = calibrate_binary([*range(1, 20), *positives], [0] * 19 + [1] * len(positives), specificity=0.9)
    assert result.lower == result.upper == np.nextafter(18, 19)
    assert result.predict(np.float32([18, 18.00001])).tolist() == [0, 1]


def test_the_report_and_the_evaluation_describe_the_decisions():
    calls, found, text = TRIAGE.predict(SCORES), TRIAGE.evaluate(SCORES, TRUTH), words(TRIAGE)
    assert calls.dtype == np.int8
    assert calls.tolist() == np.select([TRIAGE.upper <= SCORES, TRIAGE.lower > SCORES], [1, 0], -1).tolist()
    for name, hits in {
        "recall": calls[TRUTH] != 0,
        "specificity": calls[~TRUTH] != 1,
        "precision": TRUTH[calls == 1],
        "npv": ~TRUTH[calls == 0],
        "reviewed": calls == -1,
    }.items():
        assert getattr(found, name) == hits.mean()
        assert f"{name} {hits.mean():.6g} {hits.std(ddof=1) / len(hits) ** 0.5:.2g} {len(hits):,}" in words(found)
    assert f"Positive score >= {float(TRIAGE.upper)!r} Negative score < {float(TRIAGE.lower)!r}" in text
    assert f"{found.reviewed:.1%} of the calibration cases" in text
    assert "together with probability at least 0.9 " in text
    assert "precision holds only while the prevalence stays the same" in text
    on_average = words(calibrate_binary(SCORES, TRUTH, recall=0.9))
    assert "On average, recall is at least 0.9" in on_average
    assert "prevalence" not in on_average


def test_a_side_that_certifies_nothing_decides_nothing():
    with pytest.warns(CalibrationWarning, match="No case is called negative.*positive cases are too few.*9,999"):
        result = calibrate_binary(SCORES, TRUTH, recall=0.9999, specificity=0.9)
    assert result.predict([-np.inf, np.inf]).tolist() == [-1, 1]
    assert "recall is at least" not in words(result)
    with pytest.warns(CalibrationWarning, match="No case is called positive"):
        result = calibrate_binary(SCORES, TRUTH, recall=0.9, precision=0.9999, delta=0.1)
    assert result.predict([-np.inf, np.inf]).tolist() == [0, -1]
    with pytest.raises(InfeasibleError, match="recall 0.9999 cannot be certified.*precision 0.9999 cannot"):
        calibrate_binary(SCORES, TRUTH, recall=0.9999, precision=0.9999, delta=0.1)


@pytest.mark.parametrize("names", NAMES, ids="-".join)
def test_infinite_scores_are_the_ends_of_the_scale(names):
    asked = dict.fromkeys(names, 0.8) | {"delta": 0.1}
    saturated = [np.select([SCORES > 2.5, SCORES < -0.5], [end, -end], SCORES) for end in (np.inf, 99)]
    infinite, finite = (calibrate_binary(scores, TRUTH, **asked).predict(scores) for scores in saturated)
    assert np.array_equal(infinite, finite)


def test_clusters_count_once():
    clusters = np.arange(6000) // 3
    thrice = SCORES.repeat(3), TRUTH.repeat(3)
    result = calibrate_binary(*thrice, recall=0.95, specificity=0.95, clusters=clusters)
    once = calibrate_binary(SCORES, TRUTH, recall=0.95, specificity=0.95)
    assert (result.lower, result.upper) == (once.lower, once.upper)
    assert "6,000 cases in 2,000 clusters" in words(result)
    found = result.evaluate(*thrice, clusters=clusters)
    assert str(found).splitlines()[2:] == str(once.evaluate(SCORES, TRUTH)).splitlines()[2:]
    batches = zip(*(np.array_split(part, 7) for part in (*thrice, clusters)), strict=True)
    assert result.evaluate_batches(batches) == found


@pytest.mark.parametrize(("yes", "no"), [("spam", "ham"), (1, -1), (0, 1)])
def test_named_labels_are_remembered(tmp_path, yes, no):
    labels = np.where(TRUTH, yes, no)
    result = calibrate_binary(SCORES[:, None], labels, recall=0.97, precision=0.9, delta=0.1, positive=yes)
    result.save(tmp_path / "triage.json")
    for copy in (crcx.load(tmp_path / "triage.json"), pickle.loads(pickle.dumps(result))):
        assert copy == result
        assert str(copy) == str(result)
        assert copy.evaluate(SCORES, labels) == TRIAGE.evaluate(SCORES, TRUTH)
    with pytest.raises(ValueError, match="row 0: 7 is neither.*calibrated on"):
        result.evaluate([1], [7])


def test_scores_that_run_the_wrong_way():
    with pytest.warns(CalibrationWarning, match="Negate the scores"):
        calibrate_binary(-SCORES, TRUTH, recall=0.9)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"recall": None}, "give a target"),
        ({"npv": 0.9, "delta": 0.1}, "recall and npv both set the lower"),
        ({"precision": 0.9, "specificity": 0.9}, "both set the upper"),
        ({"precision": 0.9}, "pass delta"),
        ({"precision": 0.9, "delta": 0.1, "clusters": np.arange(2000)}, "clusters cannot be used with precision"),
        ({"recall": 98}, "recall must lie strictly between 0 and 1"),
        ({"labels": np.zeros(2000)}, "no case has the positive label"),
        ({"labels": np.ones(2000)}, "no case is negative"),
        ({"labels": np.where(TRUTH, "a", "b"), "positive": "A"}, "positive label, 'A'"),
        ({"labels": np.where(TRUTH, 1, -1)}, "positive="),
        ({"labels": TRUTH[1:]}, "each of the 2,000 rows"),
        ({"scores": np.zeros((2000, 2))}, r"scores\[:, 1\]"),
        ({"scores": np.zeros((2000, 3))}, "one score a case"),
        ({"scores": np.where(np.arange(2000) > 6, np.nan, 0)}, "scores, row 7.*NaN"),
        ({"scores": [], "labels": []}, "no rows"),
    ],
)
def test_bad_input(changes, message):
    with pytest.raises(ValueError, match=message):
        calibrate_binary(**{"scores": SCORES, "labels": TRUTH, "recall": 0.9} | changes)


@pytest.mark.parametrize(
    "changes", [{"lower": 9.0}, {"upper": "nan"}, {"sides": []}, {"sides": [{}]}, {"delta": None}, {"positive": []}]
)
def test_a_damaged_file(tmp_path, changes):
    TRIAGE.save(path := tmp_path / "triage.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))
    with pytest.raises(ValueError, match="cannot load"):
        crcx.load(path)


def test_errors_in_labels_give_advice_that_applies():
    with pytest.raises(ValueError, match="row 0: None stands for no label"):
        calibrate_binary([1, 2, 3], [None, "a", "a"], recall=0.5, positive="a")
    with pytest.raises(ValueError, match=r"row 1: .* with positive=\.$"):
        calibrate_binary([1, 2, 3, 4], [1, 2, 1, 2], recall=0.5)


def test_the_printed_rule_holds_for_infinite_scores():
    cal = calibrate_binary([-np.inf] * 30 + [0, 1] * 35, [1] * 30 + [0, 1] * 35, recall=0.9)
    assert cal.predict([-np.inf, 0]).tolist() == [1, 1]
    assert "Positive Always. Negative Never." in " ".join(str(cal).split())


@pytest.mark.parametrize("options", [{}, {"ignore": -1}])
def test_infinite_scores_count_in_the_check_of_their_direction(options):
    truth, chances = np.arange(4000) % 2, np.random.default_rng(0).random(4000)
    good = np.where((truth == 0) & (chances < 0.9), -np.inf, np.log(chances))
    assert crcx.calibrate_binary(good, truth, recall=0.9, **options).evaluate(good, truth).specificity > 0.89
    with pytest.warns(CalibrationWarning, match="clearly lower"):
        crcx.calibrate_binary(np.where(truth, -np.inf, np.log(chances)), truth, recall=0.9, **options)
