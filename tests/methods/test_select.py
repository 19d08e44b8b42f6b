import pickle
from fractions import Fraction

import numpy as np
import pytest

import crcx
from crcx import CalibrationWarning
from crcx._methods import select as selecting

pytestmark = pytest.mark.filterwarnings("ignore:Only .* of the candidates:crcx.CalibrationWarning")
KNOWN = range(1, 10), np.arange(1, 10) > 4, [9.5, 4.5, 4, 2.5]


def twin(scores, labels, new, fdr):
    p = [
        Fraction(
            1 + sum(own >= score and not label for own, label in zip(scores, labels, strict=True)), len(scores) + 1
        )
        for score in new
    ]
    passing = [value for k, value in enumerate(sorted(p), 1) if value <= fdr * k / len(p)]
    return [value <= max(passing, default=0) for value in p], list(map(float, p))


@pytest.mark.parametrize(("fdr", "picks"), [(0.15, 0), (0.2, 2), (0.3, 4)])
def test_known_answers_in_which_ties_with_the_line_pass(fdr, picks):
    selection = crcx.select(*KNOWN, fdr=fdr)
    assert selection.mask.tolist() == [True] * picks + [False] * (4 - picks)
    assert selection.p_values.tolist() == [0.1, 0.1, 0.2, 0.3]


@pytest.mark.parametrize("seed", range(40))
def test_equals_the_twin(small_chunks, seed):
    rng = np.random.default_rng(seed)
    labels, fdr = rng.random(rng.choice([9, 19, 59])) < 0.6, Fraction(int(rng.integers(1, 6)), 10)
    scores, new = rng.normal(2 * labels).round(seed % 3), rng.normal(1.5, 1.5, rng.choice([0, 1, 10, 40])).round(1)
    scores[0], new[:1] = rng.choice([np.inf, -np.inf, 0.0], 2)
    expected = twin(scores, labels, new, fdr)
    for sign in (1, -1):
        found = crcx.select(sign * scores, labels, sign * new, fdr=float(fdr), lower_is_better=sign < 0)
        assert (found.mask.tolist(), found.p_values.tolist()) == expected


def test_a_large_batch_equals_one_sort():
    rng = np.random.default_rng(0)
    labels = rng.random(5000) < 0.3
    scores, new = rng.normal(2 * labels).round(2), rng.normal(2 * (rng.random(200_000) < 0.3)).round(2)
    p = (1 + (~labels).sum() - np.searchsorted(np.sort(scores[~labels]), new)) / 5001
    line = np.sort(p)[np.sort(p) <= 0.1 * np.arange(1, len(p) + 1) / len(p)].max()
    found = crcx.select(scores, labels, new, fdr=0.1)
    np.testing.assert_array_equal([found.p_values, found.mask], [p, p <= line])
    assert f"score >= {new[found.mask].min()}." in str(found)
    assert (found.mask == (new >= new[found.mask].min())).all()


def false_share():
    rng, shares = np.random.default_rng(0), []
    for _ in range(400):
        labels = rng.random(115) < 0.15
        scores = rng.normal(0.5 * labels)
        picks = crcx.select(scores[:15], labels[:15], scores[15:], fdr=0.3).mask
        shares.append((picks & ~labels[15:]).sum() / max(picks.sum(), 1))
    return np.mean(shares), 3 * np.std(shares) / 20


@pytest.mark.filterwarnings("ignore:No labelled row is positive")
def test_the_promise_holds_and_would_not_without_the_candidate_among_the_negatives(monkeypatch):
    mean, error = false_share()
    assert mean < 0.3 + error
    monkeypatch.setattr(selecting, "_p_values", lambda above, n: above / n)
    mean, error = false_share()
    assert mean > 0.3 + error


def test_labels_as_for_decisions():
    labels = ["a", "b", "a", "b", "hit", "top", "hit", "hit", "top", "?"]
    found = crcx.select(range(1, 11), labels, KNOWN[2], fdr=0.2, positive=["hit", "top"], ignore="?")
    assert found.p_values.tolist() == crcx.select(*KNOWN, fdr=0.2).p_values.tolist()
    assert "Negative: 'a', 'b'. Set aside: '?'." in str(found)
    assert str(pickle.loads(pickle.dumps(found))) == str(found)


def test_reports_and_warnings_point_to_each_other():
    with pytest.warns(CalibrationWarning, match="^Only 2 of the candidates"):
        text = " ".join(str(crcx.select(*KNOWN, fdr=0.2)).split())
    assert all(part in text for part in ("often lands above", "do not add up", "calibrate_binary(precision="))
    pytest.importorskip("scipy")
    scores = np.arange(300.0)
    assert "crcx.select" in str(crcx.calibrate_binary(scores, scores > 100, precision=0.8, delta=0.1))
    with pytest.raises(ValueError, match="crcx.select"):
        crcx.learn_then_test(scores, scores > 100, loss="false_discovery_rate", alpha=0.2, delta=0.1, seed=0)
    with pytest.warns(CalibrationWarning, match="clearly lower.*pass lower_is_better=True"):
        crcx.select(scores, scores < 100, scores, fdr=0.1)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"new_scores": [1, np.nan]}, "^new_scores, row 1: a score is NaN"),
        ({"new_scores": [[1, 2]]}, "^new_scores must have shape"),
        ({"labels": [0, 1]}, "labels must have one entry for each of the 9 rows"),
        ({"scores": [], "labels": []}, "no labelled rows"),
        ({"fdr": 10}, "fdr must lie strictly between"),
    ],
)
def test_bad_input(change, message):
    with pytest.raises(ValueError, match=message):
        crcx.select(**dict(zip(("scores", "labels", "new_scores"), KNOWN, strict=True)) | {"fdr": 0.2} | change)


def test_the_frame_keeps_the_index_and_a_misspelt_label_is_refused():
    new = pytest.importorskip("pandas").Series(KNOWN[2], list("dcba"))
    assert crcx.select(*KNOWN[:2], new, fdr=0.2).to_frame()["mask"].to_dict() == {"d": 1, "c": 1, "b": 0, "a": 0}
    with pytest.raises(ValueError, match="no row has the positive label 'hgh'"):
        crcx.select([1, 2], ["low", "high"], new, fdr=0.2, positive=["hgh"])
    with pytest.warns(CalibrationWarning, match="No labelled row is positive"):
        crcx.select([1, 2], [0, 0], new, fdr=0.2)
