"""Yes-or-no labels by any names."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from cases import CASES, facts, items

import crcx
from crcx.losses import (
    Cascade,
    FalseClaim,
    FalseDiscoveryRate,
    FalseNegativeRate,
    FalsePositiveRate,
    MissedRegions,
    SelectiveRisk,
)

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


def test_a_new_negative_label_is_refused(tmp_path):
    for use in later_uses(tmp_path):
        use(SCORES, NAMED)
        with pytest.raises(ValueError, match="'junk' would count as negative here, where calibration had 'ham'"):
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


GRADED = np.where(TRUTH, 2 + np.arange(7) % 2, np.arange(7) % 2)
YES_OR_NO = [
    FalseNegativeRate,
    FalsePositiveRate,
    FalseClaim,
    FalseDiscoveryRate,
    SelectiveRisk,
    MissedRegions,
    Cascade,
]


def shaped(kind, scores, labels):
    if kind is MissedRegions:
        return scores[:, None], labels[:, None]
    if kind is SelectiveRisk:
        return scores.ravel(), labels.ravel()
    return (scores[:, :1], labels[:, :2]) if kind is Cascade else (scores, labels)


@pytest.mark.parametrize(
    "names", [np.arange(4), np.arange(4, dtype="u1"), np.array(["no", "hardly", "fairly", "very"])]
)
@pytest.mark.parametrize("kind", YES_OR_NO)
def test_a_list_of_positive_labels(small_chunks, tmp_path, kind, names):
    pytest.importorskip("scipy")
    data, plain = shaped(kind, SCORES, names[GRADED]), shaped(kind, SCORES, TRUTH)
    fit(kind(positive=list(names[2:])), *data).save(tmp_path / "cal.json")
    cal, expected = crcx.load(tmp_path / "cal.json"), fit(kind(), *plain)
    assert facts(cal) == facts(expected)
    assert repr(cal.evaluate(*data)) == repr(expected.evaluate(*plain))
    yes, no = (", ".join(map(repr, sorted(own.tolist()))) for own in (names[2:], names[:2]))
    assert f"Positive: {yes}. Negative: {no}." in str(cal)
    with pytest.raises(ValueError, match="would count as negative here"):
        cal.evaluate(data[0], np.full(data[1].shape, names[0] * 2 or 9))


def test_a_list_of_positives_in_batches_on_dask_and_with_gaps():
    options = {"loss": FalseNegativeRate(positive={3, 2}), "alpha": 0.1}
    cal = crcx.calibrate(SCORES, GRADED, **options)
    batches = [(SCORES[:300], np.where(GRADED < 2, 0, GRADED)[:300]), (SCORES[300:], GRADED[300:].clip(1))]
    assert str(crcx.calibrate_batches(batches, curve=True, **options)) == str(cal)
    for label, message in ((np.nan, "row 0: nan stands for no label"), ("2", "row 0: '2' is not of the type")):
        with pytest.raises(ValueError, match=message):
            cal.evaluate(SCORES, np.full(GRADED.shape, label))
    with pytest.raises(ValueError, match="over 1,000 values"):
        crcx.calibrate(SCORES, np.arange(SCORES.size).reshape(SCORES.shape), **options)
    lazy = pytest.importorskip("dask.array").from_array(SCORES, 300)
    assert str(crcx.calibrate(lazy, np.concatenate([labels for _, labels in batches]), **options)) == str(cal)


@pytest.mark.parametrize("positive", [None, 1, [1]])
@pytest.mark.parametrize("kind", [*YES_OR_NO[:5], partial(FalseClaim, tolerance=0.3)])
def test_items_that_are_set_aside_count_as_if_they_were_not_there(small_chunks, tmp_path, kind, positive):
    aside = np.random.default_rng(1).random(TRUTH.shape) < 0.2
    labels = np.where(aside, np.where(np.arange(7) % 2, np.nan, -1), TRUTH)
    data, without = (
        (SCORES, labels),
        [[row[~own] for row, own in zip(part, aside, strict=True)] for part in (SCORES, TRUTH)],
    )
    if kind is SelectiveRisk:
        data, without = (SCORES.ravel(), labels.ravel()), (SCORES[~aside], TRUTH[~aside])
    loss = kind(positive=positive, ignore=[-1, np.nan])
    for lam in (-1, 0, 0.5, 2):
        expected = kind().steps(*without).risk_curve()(lam)
        assert loss.steps(*data).risk_curve()(lam) == expected == pytest.approx(np.nanmean(loss.measure(*data, lam)[0]))
    fit(loss, *data).save(tmp_path / "cal.json")
    assert crcx.load(tmp_path / "cal.json").loss == loss
    assert "Set aside: -1, nan." in str(crcx.load(tmp_path / "cal.json"))


def test_pixels_that_are_set_aside_belong_to_no_region():
    pytest.importorskip("scipy")
    assert MissedRegions(ignore=255).measure([[[0.9, 0.9, 0.1]]], [[[1, 255, 1]]], 0.5)[0] == 0.5


@pytest.mark.parametrize("name", ["cutoff", "aps", "hull", "quantile", "cost", "hierarchy", "cascade"])
def test_rows_that_are_set_aside_are_skipped(small_chunks, name):
    (scores, labels), aside = CASES[name].make(400), np.arange(400) % 3 == 0
    given = np.array(labels, int)
    given.reshape(400, -1)[aside, 0] = -100
    plain, ignoring = ({"loss": replace(CASES[name].loss, ignore=own), "alpha": 0.2} for own in (None, -100))
    kept = scores[~aside], labels[~aside]
    for curve in (True, False):
        assert facts(crcx.calibrate(scores, given, curve=curve, **ignoring)) == facts(crcx.calibrate(*kept, **plain))
    if name not in ("hierarchy", "cascade"):
        ours, theirs = crcx.calibrate_per_class(scores, given, **ignoring), crcx.calibrate_per_class(*kept, **plain)
        assert list(map(facts, ours.values())) == list(map(facts, theirs.values()))
        assert ours.evaluate(scores, given)[0].risk == theirs.evaluate(*kept)[0].risk
        assert ours.monitor().update(scores, given).risk == theirs.monitor().update(*kept).risk
    assert crcx.calibrate(scores, given, **ignoring).evaluate(scores, given).n == len(kept[0])


def test_decisions_take_lists_and_set_cases_aside(tmp_path):
    scores, grades = SCORES.ravel(), np.where(np.arange(SCORES.size) % 5, GRADED.ravel(), -1)
    kept = scores[grades >= 0], grades[grades >= 0] >= 2
    crcx.calibrate_binary(scores, grades, recall=0.9, positive=[2, 3], ignore=-1).save(tmp_path / "cal.json")
    ours, theirs = crcx.load(tmp_path / "cal.json"), crcx.calibrate_binary(*kept, recall=0.9)
    assert (ours.lower, ours.n, ours.positive) == (theirs.lower, theirs.n, (2, 3))
    assert ours.evaluate(scores, grades) == theirs.evaluate(*kept)
    assert ours.monitor().update(scores, grades).evidence == theirs.monitor().update(*kept).evidence
    assert "Positive: 2, 3. Negative: 0, 1. Set aside: -1." in str(ours)
    with pytest.raises(ValueError, match="The labels here are -1, 0, 1. .*ignore=.*positive="):
        crcx.calibrate_binary([1, 2, 3], [-1, 0, 1], recall=0.5)


GRADES = np.array(["none", "mild", "moderate", "severe"])


@pytest.mark.parametrize("kind", YES_OR_NO)
def test_a_misspelt_entry_among_the_positive_labels(kind):
    pytest.importorskip("scipy")
    with pytest.raises(ValueError, match="no row has the positive label 'moderat'.*booleans"):
        fit(kind(positive=["moderat", "severe"]), *shaped(kind, SCORES, GRADES[GRADED]))


def test_and_so_in_every_call_which_judges_all_its_rows_together():
    da, labels = pytest.importorskip("dask.array"), GRADES[GRADED]
    half, by = len(labels) // 2, np.arange(len(labels)) >= len(labels) // 2
    labels[:half][labels[:half] == "moderate"] = "severe"  # so the first batch, block, group and class lack it
    labels[:, 0][labels[:, 0] == "moderate"] = "severe"
    for call in (
        lambda **options: crcx.calibrate(SCORES, labels, by=by, **options),
        lambda **options: crcx.calibrate(da.from_array(SCORES, half), labels, **options),
        lambda **options: crcx.calibrate_per_class(SCORES, labels, **options),
        lambda **options: crcx.calibrate_batches([(SCORES[own], labels[own]) for own in (~by, by)], **options),
        lambda **options: crcx.calibrate_shifted(SCORES, labels, by + 1, **options),
        lambda **options: crcx.calibrate_online(SCORES, labels, **options),
        lambda **options: crcx.validate(SCORES, labels, splits=2, by=by, seed=0, **options),
        lambda loss, alpha: crcx.calibrate_binary(
            SCORES.ravel(), labels.ravel(), recall=0.7, positive=loss.positive, by=by.repeat(7)
        ),
    ):
        call(loss=FalseNegativeRate(positive=["moderate", "severe"]), alpha=0.3)
        with pytest.raises(ValueError, match="no row has the positive label 'moderat'"):
            call(loss=FalseNegativeRate(positive=["moderat", "severe"]), alpha=0.3)


def test_labels_may_be_absent_later_or_as_numbers_or_among_normal_cases_alone():
    cal = fit(FalseNegativeRate(positive=["moderate", "severe"]), SCORES, GRADES[GRADED])
    assert cal.evaluate(SCORES, GRADES[3 * TRUTH]).risk == pytest.approx(cal.empirical_risk)
    assert facts(fit(FalseNegativeRate(positive=[2, 3, 4]), SCORES, GRADED)) == facts(cal)
    normal = fit(FalsePositiveRate(positive=["moderate", "severe"]), np.arange(99), GRADES[np.arange(99) % 2])
    assert facts(normal) == facts(fit(FalsePositiveRate(), np.arange(99), np.zeros(99)))
