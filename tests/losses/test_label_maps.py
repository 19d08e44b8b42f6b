import pickle
from functools import partial

import numpy as np
import pytest
from cases import curve_facts, facts

import crcx
from crcx.losses import FalseNegativeRate, Miscoverage

FNR = {"loss": "false_negative_rate", "alpha": 0.2}
MAPS = {"loss": "miscoverage", "alpha": 0.2}


def maps(*shape, dtype=np.float32):
    rng = np.random.default_rng(0)
    labels = rng.integers(4, size=(60, *shape))
    return rng.normal(2 * one_hot(labels)).round(1).astype(dtype), labels


def one_hot(labels, classes=range(4)):
    return np.stack([labels == own for own in classes], 1)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("shape", [(9,), (5, 7), (3, 4, 5)])
@pytest.mark.parametrize("form", [np.asarray, np.uint8, np.float32, lambda own: own[:, None], list])
def test_it_is_the_false_negative_rate_of_the_true_classes(small_chunks, dtype, shape, form):
    scores, labels = maps(*shape, dtype=dtype)
    cal, twin = crcx.calibrate(scores, form(labels), **MAPS), crcx.calibrate(scores, one_hot(labels), **FNR)
    assert curve_facts(cal.curve) == curve_facts(twin.curve)
    assert facts(crcx.calibrate(scores, form(labels), curve=False, **MAPS)) == facts(twin)
    assert (
        crcx.calibrate_batches([(scores[:9], form(labels[:9])), (scores[9:], form(labels[9:]))], curve=True, **MAPS)
        == cal
    )
    sets = cal.predict(scores)
    assert np.array_equal(sets, scores >= cal.lambda_hat)
    found = cal.evaluate(scores, form(labels))
    np.testing.assert_array_equal(found.losses, twin.evaluate(scores, one_hot(labels)).losses)
    np.testing.assert_allclose(found.sizes, sets.sum(1).reshape(60, -1).mean(1))


@pytest.mark.parametrize(("void", "classes"), [(255, None), (-1, None), (np.nan, None), (0, None), (0, [1, 2, 3, 4])])
@pytest.mark.parametrize("per_class", [False, True])
def test_void_pixels_do_not_count(void, classes, per_class):
    scores, labels = maps(5, 7)
    labels = np.where(np.random.default_rng(1).random(labels.shape) < 0.3, void, labels + bool(classes))
    labels[3] = void
    truth = one_hot(labels, classes or range(4)) & (labels != void)[:, None]
    loss = Miscoverage(ignore=void, classes=classes)
    if not per_class:
        cal = crcx.calibrate(scores, labels, loss=loss, alpha=0.2)
        assert (facts(cal), cal.n) == (facts(crcx.calibrate(scores, truth, **FNR)), 59)
    elif void == 0 and not classes:
        with pytest.warns(crcx.CalibrationWarning, match="Class 0"):
            assert crcx.calibrate_per_class(scores, labels, loss=loss, alpha=0.2)[0].n == 0
    else:
        cal = crcx.calibrate_per_class(scores, labels, loss=loss, alpha=0.2)
        twin = crcx.calibrate_per_class(scores, truth, **FNR)
        assert list(cal) == list(classes or range(4))
        assert list(map(facts, cal.values())) == list(map(facts, twin.values()))
        assert np.array_equal(cal.predict(scores), twin.predict(scores))
        assert [own.risk for own in cal.evaluate(scores, labels).values()] == [
            own.risk for own in twin.evaluate(scores, truth).values()
        ]


def test_the_false_negative_rate_per_class_takes_a_channel_axis():
    scores, labels = maps(5, 7)
    expected = crcx.calibrate_per_class(scores, labels, **FNR)
    assert crcx.calibrate_per_class(scores, labels[:, None], **FNR) == expected
    assert expected.evaluate(scores, labels[:, None]).risk == expected.evaluate(scores, labels).risk


def test_images_of_several_sizes_and_distances():
    scores, labels = ([*a, *b] for a, b in zip(maps(5, 7), maps(3, 2), strict=True))
    truth = [one_hot(own[None])[0] for own in labels]
    cal = crcx.calibrate([-own for own in scores], labels, loss=Miscoverage(lower_is_better=True), alpha=0.2)
    twin = crcx.calibrate([-own for own in scores], truth, loss=FalseNegativeRate(lower_is_better=True), alpha=0.2)
    assert facts(cal) == facts(twin)
    assert cal.evaluate([-own for own in scores], labels).risk == pytest.approx(cal.empirical_risk)


@pytest.mark.parametrize("call", [crcx.calibrate, crcx.calibrate_per_class])
def test_it_is_stored_whole(tmp_path, call):
    scores, labels = maps(5, 7)
    cal = call(scores, labels, **MAPS)
    cal.save(tmp_path / "maps.json")
    for opened in (crcx.load(tmp_path / "maps.json"), pickle.loads(pickle.dumps(cal))):
        assert (opened, str(opened)) == (cal, str(cal))
        assert np.array_equal(opened.predict(scores[:, :, :2]), cal.predict(scores)[:, :, :2])
        assert opened.monitor().update(scores, labels).n == 60
        with pytest.raises(ValueError, match="axis 1"):
            opened.predict(scores[0])


def test_groups_clusters_and_validation():
    scores, labels = maps(5, 7)
    rows = {"by": np.arange(60) % 2, "clusters": np.arange(60) // 4}
    ours, theirs = (
        crcx.calibrate(scores, labels, **MAPS, **rows),
        crcx.calibrate(scores, one_hot(labels), **FNR, **rows),
    )
    assert list(map(facts, ours.values())) == list(map(facts, theirs.values()))
    ours, theirs = (
        crcx.validate(scores, y, splits=3, seed=0, **how) for y, how in ((labels, MAPS), (one_hot(labels), FNR))
    )
    assert ours.risk == theirs.risk


@pytest.mark.parametrize("call", [crcx.calibrate, crcx.calibrate_per_class])
def test_bad_input_names_its_row(small_chunks, call):
    scores, labels = maps(5, 7)
    for label in (255, 1.5):
        with pytest.raises(ValueError, match="labels, row 41.*ignore="):
            call(scores, np.where(np.arange(60)[:, None, None] == 41, label, labels), **MAPS)
    with pytest.raises(ValueError, match="need a map of classes"):
        call(np.moveaxis(scores, 1, -1), labels, **MAPS)
    scores[17, (labels[17, 0, 0] + 1) % 4, 0, 0] = np.nan
    with pytest.raises(ValueError, match="scores, row 17"):
        call(scores, labels, **MAPS)


def test_reversed_scores_are_doubted():
    scores, labels = maps(5, 7)
    with pytest.warns(crcx.CalibrationWarning, match="lower_is_better"):
        crcx.calibrate(-scores, labels, **MAPS)


def test_one_hot_maps_are_refused_and_one_class_stands_alone():
    scores, labels = maps(5, 7)
    cal = crcx.calibrate(scores, labels, **MAPS)
    for call in (cal.evaluate, partial(crcx.calibrate, **MAPS), partial(crcx.calibrate_per_class, **MAPS)):
        with pytest.raises(ValueError, match="labels.argmax"):
            call(scores, one_hot(labels))
    one = crcx.calibrate_per_class(scores, labels, **MAPS)[2]
    assert one.evaluate(scores[:, 2], labels == 2).risk == pytest.approx(one.empirical_risk)
