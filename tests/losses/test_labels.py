"""Yes-or-no labels by any names."""

import numpy as np
import pytest
from cases import facts, items

import crcx
from crcx.losses import FalseClaim, FalseDiscoveryRate, FalseNegativeRate, SelectiveRisk

SCORES, TRUTH = items(np.random.default_rng(0), 600)
FORMS = {
    "array": np.asarray,
    "objects": lambda labels: labels.astype(object),
    "lists": np.ndarray.tolist,
    "arrays": list,
    "samples": lambda labels: crcx.Samples(np.arange(600).repeat(labels[0].size)).split(labels.ravel()),
}


def fit(loss, scores, labels):
    if isinstance(loss, (FalseDiscoveryRate, SelectiveRisk)):
        return crcx.learn_then_test(scores, labels, loss=loss, alpha=0.4, delta=0.2, seed=0)
    return crcx.calibrate(scores, labels, loss=loss, alpha=0.1)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(("yes", "no"), [("spam", "ham"), (1, -1), (0, 1), (2, 1), (False, True)])
@pytest.mark.parametrize("kind", [FalseNegativeRate, FalseClaim, FalseDiscoveryRate, SelectiveRisk])
def test_any_two_labels(small_chunks, tmp_path, kind, yes, no, form):
    scores, truth = (SCORES[:, :1], TRUTH[:, :1]) if kind is SelectiveRisk else (SCORES, TRUTH)
    labels, expected = FORMS[form](np.where(truth, yes, no)), fit(kind(), scores, truth)
    fit(kind(positive=yes), scores, labels).save(tmp_path / "cal.json")
    cal = crcx.load(tmp_path / "cal.json")
    assert facts(cal) == facts(expected)
    assert repr(cal.evaluate(scores, labels)) == repr(expected.evaluate(scores, truth))


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(("yes", "no"), [("spam", "ham"), (1, -1)])
@pytest.mark.parametrize("kind", [FalseNegativeRate, FalseClaim, FalseDiscoveryRate, SelectiveRisk])
def test_without_the_option_the_error_names_it(kind, yes, no, form):
    scores, truth = (SCORES[:, :1], TRUTH[:, :1]) if kind is SelectiveRisk else (SCORES, TRUTH)
    with pytest.raises((TypeError, ValueError), match="positive="):
        fit(kind(), scores, FORMS[form](np.where(truth, yes, no)))


@pytest.mark.parametrize(("third", "ignore"), [("unsure", "unsure"), (None, np.nan), (np.nan, np.nan)])
def test_a_third_label_must_be_ignored(tmp_path, third, ignore):
    labels, truth = np.where(TRUTH, "spam", "ham").astype(object), TRUTH.copy()
    labels[5:, 2], truth[5:, 2] = third, False
    with pytest.raises(ValueError, match="labels, row 5"):
        fit(FalseNegativeRate(positive="spam"), SCORES, labels)
    fit(FalseNegativeRate(positive="spam", ignore=ignore), SCORES, labels).save(tmp_path / "cal.json")
    cal = crcx.load(tmp_path / "cal.json")
    assert facts(cal) == facts(fit(FalseNegativeRate(), SCORES, truth))
    assert cal.evaluate(SCORES, labels).risk == pytest.approx(cal.empirical_risk)


def test_per_class_in_batches_and_misspelt():
    labels, options = np.where(TRUTH, "spam", "ham"), {"loss": FalseNegativeRate(positive="spam"), "alpha": 0.1}
    found = crcx.calibrate_per_class(SCORES, labels, **options)
    expected = crcx.calibrate_per_class(SCORES, TRUTH, loss="false_negative_rate", alpha=0.1)
    assert list(map(facts, found.values())) == list(map(facts, expected.values()))
    with pytest.raises(ValueError, match="batch 1.*'eggs' follows 'ham'"):
        crcx.calibrate_batches([(SCORES, labels), (SCORES, np.where(TRUTH, "spam", "eggs"))], **options)
    with pytest.raises(ValueError, match="neither .* nor the positive label, 'Spam'"):
        fit(FalseNegativeRate(positive="Spam"), SCORES, labels)
    with pytest.raises(ValueError, match="marks the positives"):
        FalseNegativeRate(positive=1, ignore=1)


SPAM = {"loss": FalseNegativeRate(positive="späm"), "alpha": 0.1}
NAMED = np.where(TRUTH, "späm", "ham")


def later_uses(tmp_path):
    cal = crcx.calibrate(SCORES, NAMED, **SPAM)
    cal.save(tmp_path / "cal.json")
    crcx.calibrate_online(SCORES, NAMED, **SPAM).save(tmp_path / "online.json")
    return [
        cal.evaluate,
        cal.monitor().update,
        crcx.load(tmp_path / "cal.json").monitor().update,
        crcx.load(tmp_path / "online.json").update,
        crcx.calibrate_per_class(SCORES, NAMED, **SPAM).evaluate,
        crcx.calibrate_batches([(SCORES[:1], np.full((1, 7), "späm")), (SCORES, NAMED)], **SPAM).evaluate,
        lambda *data: cal.evaluate_batches([data]),
    ]


@pytest.mark.parametrize("label", ["Späm", "späm ", "sp äm", "spa\u0308m", "späm".encode(), 1, True, 1.0, 0])
def test_the_positive_label_in_another_spelling_is_refused(tmp_path, label):
    for use in later_uses(tmp_path):
        with pytest.raises(ValueError, match="only in case, spaces or Unicode form|text.* number"):
            use(SCORES, np.full(TRUTH.shape, label))


@pytest.mark.parametrize(("positive", "other"), [("spam", "Spam"), ("spam", 1), (1, "1"), (True, "yes")])
def test_and_so_it_is_when_calibrating(positive, other):
    labels = [positive] * 3 + [other] * 47
    with pytest.raises(ValueError, match="labels, row 3"):
        fit(FalseNegativeRate(positive=positive), np.arange(50), labels)
    with pytest.raises(ValueError, match="labels, row 3"):
        crcx.calibrate_binary(np.arange(50), labels, positive=positive, recall=0.5)


def test_a_new_negative_label_is_warned_of(tmp_path):
    for use in later_uses(tmp_path):
        use(SCORES, NAMED)
        with pytest.warns(crcx.CalibrationWarning, match="'junk' counts as negative here, where calibration had 'ham'"):
            use(SCORES, np.full(TRUTH.shape, "junk"))


def test_0_may_be_the_negative_of_a_named_label():
    labels = np.where(TRUTH, NAMED.astype(object), 0)
    cal = crcx.calibrate(SCORES, labels, **SPAM)
    assert cal.evaluate(SCORES, labels).risk == pytest.approx(fit(FalseNegativeRate(), SCORES, TRUTH).empirical_risk)


@pytest.mark.parametrize(
    "loss", ["false_negative_rate", "interval_miss", "best_candidate", "miscoverage", FalseNegativeRate(positive=1)]
)
@pytest.mark.parametrize("gap", [np.nan, None])
def test_a_missing_label_says_how_and_when_to_leave_it_out(loss, gap):
    scores = np.full((30, 2), 0.5) if loss == "miscoverage" else np.arange(30)
    cal = crcx.calibrate(scores, [1] * 30, loss=loss, alpha=0.5)
    for call in (cal.evaluate, lambda *data: crcx.calibrate(*data, loss=loss, alpha=0.5)):
        with pytest.raises(ValueError, match=r"row 29: .*labels\[known\].*only if labels are missing whatever"):
            call(scores, [1] * 29 + [gap])
