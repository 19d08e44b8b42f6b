import json
import pickle
from types import SimpleNamespace

import numpy as np
import pickled_kinds
import pytest
import saved_kinds
import scenes
from cases import facts

import crcx
from crcx.losses import BoxMiss, Exceeds, FalseDetections, MissedObjects

SCORES, LABELS = scenes.scenes(np.random.default_rng(0), 300)
MISSED = {"loss": "missed_objects", "alpha": 0.6}
CAL = crcx.calibrate(SCORES, LABELS, **MISSED)
ONE_CLASS_IS_OFTEN_BLANK = pytest.mark.filterwarnings("ignore:.* images that have objects have no detection")


def listed(sets):
    return [own.tolist() for own in sets]


@pytest.mark.parametrize("iou", [0.25, 0.5, 0.75, 1])
@pytest.mark.parametrize(
    ("kind", "twin"), [(MissedObjects, scenes.missed), (FalseDetections, scenes.false), (BoxMiss, scenes.outside)]
)
@pytest.mark.slow
def test_losses_equal_those_of_the_matches_of_pycocotools(small_chunks, tmp_path, kind, twin, iou):
    pytest.importorskip("pycocotools")
    paths, loss = scenes.write_coco(tmp_path, SCORES, LABELS), kind(iou=iou)
    images, data = scenes.matched_by_pycocotools(*paths, iou), crcx.read_coco(*paths)
    steps = loss.steps(*data)
    points = steps.risk_curve().breakpoints[::3]
    for lam in (0, *points, *np.nextafter(points, 0), *np.nextafter(points, 9), 9):
        expected = [twin(*image, lam) for image in images]
        np.testing.assert_array_equal(steps(lam), expected)
        np.testing.assert_array_equal(loss.measure(*data, lam)[0], expected)


def as_mapping(rows, names=None):
    return {
        "boxes": rows[:, :4],
        "scores": rows[:, 4],
        "labels": rows[:, 5] if names is None else names[rows[:, 5].astype(int)],
    }


@pytest.mark.parametrize(
    "form",
    [as_mapping, np.ndarray.tolist, np.float32, lambda rows: SimpleNamespace(boxes=SimpleNamespace(data=rows))],
)
def test_what_detectors_give(form):
    scores = list(map(form, SCORES))
    assert crcx.calibrate(scores, LABELS, **MISSED) == CAL
    assert listed(CAL.predict(scores)) == [(rows[:, 4] >= CAL.lambda_hat).tolist() for rows in SCORES]


def test_classes_may_be_names_on_both_sides():
    names = np.array(["cat", "dog", "eel"])
    scores, labels = (
        [as_mapping(rows, names) for rows in SCORES],
        [own | {"labels": names[own["labels"]]} for own in LABELS],
    )
    assert crcx.calibrate(scores, labels, **MISSED) == CAL
    with pytest.raises(ValueError, match="only one of scores and labels are names"):
        crcx.calibrate(scores, LABELS, **MISSED)


def test_one_class_may_be_left_out_on_either_side():
    scores, labels = scenes.scenes(np.random.default_rng(1), 100, classes=1, crowds=0)
    expected, boxes = crcx.calibrate(scores, labels, **MISSED), [own["boxes"] for own in labels]
    assert crcx.calibrate(scores, boxes, **MISSED) == expected
    assert crcx.calibrate([rows[:, :5] for rows in scores], boxes, **MISSED) == expected
    assert crcx.calibrate(scores, [np.column_stack([own, 0 * own[:, 0]]) for own in boxes], **MISSED) == expected
    with pytest.raises(ValueError, match="Give both, or neither"):
        crcx.calibrate(SCORES, [own["boxes"] for own in LABELS], **MISSED)


def test_a_long_table_and_a_padded_array():
    table, images = np.concatenate(SCORES), np.arange(300).repeat(list(map(len, SCORES)))
    samples = crcx.Samples(images)
    assert np.array_equal(samples.join(CAL.predict(samples.split(table))), table[:, 4] >= CAL.lambda_hat)
    assert np.array_equal(CAL.predict(table[:60].reshape(20, 3, 6)).ravel(), table[:60, 4] >= CAL.lambda_hat)


@pytest.mark.parametrize("loss", [MissedObjects(), MissedObjects(pooled=3), BoxMiss(), Exceeds(BoxMiss())], ids=repr)
def test_every_road(small_chunks, tmp_path, loss):
    options = {"loss": loss, "alpha": 0.55 if isinstance(loss, MissedObjects) else 0.1}
    cal, by = crcx.calibrate(SCORES, LABELS, **options), np.arange(300) % 2
    assert cal.evaluate(SCORES, LABELS).risk == pytest.approx(cal.empirical_risk)
    batches = [(SCORES[at : at + 7], LABELS[at : at + 7]) for at in range(0, 300, 7)]
    assert facts(crcx.calibrate_batches(batches, **options)) == facts(cal)
    grouped = crcx.calibrate(SCORES, LABELS, by=by, **options)
    assert listed(grouped.predict(SCORES, by))[1::2] == listed(grouped[1].predict(SCORES[1::2]))
    assert crcx.validate(SCORES, LABELS, splits=20, seed=0, **options).risk < options["alpha"] + 0.02
    cal.save(tmp_path / "cal.json")
    for copy in (crcx.load(tmp_path / "cal.json"), pickle.loads(pickle.dumps(cal))):
        assert str(copy) == str(cal)
        assert listed(copy.predict(SCORES)) == listed(cal.predict(SCORES))


def test_false_detections_are_walked():
    cal = crcx.learn_then_test(SCORES, LABELS, loss="false_detections", alpha=0.3, delta=0.1, starts=1)
    assert 0.15 < cal.evaluate(SCORES, LABELS).risk == pytest.approx(cal.empirical_risk)


def test_a_box_without_width_does_not_grow_sideways():
    assert BoxMiss().predict([[[1, 1, 1, 2, 0.5]]], np.inf)[0].tolist() == [[1, -np.inf, 1, np.inf]]
    assert BoxMiss().measure([[[1, 1, 3, 2, 0.5]], []], [[], []], 0.5)[1][0] == 8


@pytest.mark.parametrize(
    ("scores", "labels", "message"),
    [
        ([[50, 50, 10, 10, 0.5, 0]], None, "scores, row 7: .*x2 < x1.*width, height"),
        (None, [[0, 9, 5, 5, 0]], "labels, row 7: .*x2 < x1"),
        ([[0, 0, 1, 1, np.nan, 0]], None, "scores, row 7: .*NaN"),
        (None, {"boxes": [[0, 0, np.inf, 1]], "labels": [0]}, "labels, row 7: .*infinite"),
        ([[0, 0, 1, 1, 2, 0.5]], None, "scores, row 7: .*class.*not a whole number"),
        (None, [[0, 0, 1, 1, 0.5]], r"labels, row 7: the class of the box \[0.0, 0.0, 1.0, 1.0, 0.5\] is not"),
        ([[0, 0, 1, 1, 0.5]], None, "scores, row 7: some images give"),
        ([0, 0, 1, 1, 0.5, 0], None, r"scores, row 7: its shape is \(6,\)"),
        ({"boxes": [[0, 0, 1, 1]]}, None, "scores, row 7: the mapping has no 'scores'"),
        ({"boxes": [[0, 0, 1, 1]], "scores": [1, 1]}, None, "scores, row 7: it has 1 boxes"),
    ],
)
def test_a_bad_box_names_its_image(scores, labels, message):
    changed = [
        [*part[:7], part[7] if new is None else new, *part[8:]] for part, new in ((SCORES, scores), (LABELS, labels))
    ]
    with pytest.raises(ValueError, match=message):
        crcx.calibrate(*changed, **MISSED)


def test_one_image_needs_a_list_round_it():
    image = max(SCORES, key=len)
    for scores in (as_mapping(image), image):
        with pytest.raises((TypeError, ValueError), match=r"pass \[scores\]"):
            CAL.predict(scores)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"image_id": 5}, "entry 2, image 5: that image is not among"),
        ({"bbox": [1, 1, -1, 1]}, "entry 2, image 8999: .*negative width"),
        ({"score": np.nan}, "entry 2, image 8999: .*NaN"),
        ({"score": None}, "entry 2, image 8999: its bbox, score and category_id must be numbers"),
        ({"bbox": None}, "entry 2, image 8999: its bbox is None"),
    ],
)
def test_a_bad_result_names_its_image(tmp_path, changes, message):
    results, annotations = scenes.write_coco(tmp_path, SCORES, LABELS)
    entries = json.loads(results.read_text())
    entries[2] |= changes
    results.write_text(json.dumps(entries))
    with pytest.raises(ValueError, match=message):
        crcx.read_coco(results, annotations)
    with pytest.raises(ValueError, match="results come first"):
        crcx.read_coco(annotations, results)


def test_ids_may_be_written_with_a_point(tmp_path):
    results, annotations = scenes.write_coco(tmp_path, SCORES, LABELS)
    annotations.write_text(json.dumps(json.loads(annotations.read_text(), parse_int=float)))
    assert crcx.calibrate(*crcx.read_coco(results, annotations), **MISSED) == CAL


def only(kind, scores=SCORES, labels=LABELS):
    return (
        [rows[rows[:, 5] == kind] for rows in scores],
        [{name: column[own["labels"] == kind] for name, column in own.items()} for own in labels],
    )


@pytest.mark.parametrize("loss", [MissedObjects(), MissedObjects(pooled=2), BoxMiss(), Exceeds(BoxMiss())], ids=repr)
@ONE_CLASS_IS_OFTEN_BLANK
def test_each_class_is_calibrated_as_if_it_were_alone(small_chunks, tmp_path, loss):
    levels = {0: 0.5, 1: 0.55, 2: 0.6} if isinstance(loss, MissedObjects) else {0: 0.05, 1: 0.1, 2: 0.3}
    cal = crcx.calibrate_per_class(SCORES, LABELS, loss=loss, alpha=levels)
    sets, found = np.concatenate(cal.predict(SCORES)), cal.evaluate(SCORES, LABELS)
    assert len({cal[kind].lambda_hat for kind in cal}) > 1
    for kind, alpha in levels.items():
        alone = crcx.calibrate(*only(kind), loss=loss, alpha=alpha)
        assert facts(cal[kind]) == facts(alone)
        assert np.array_equal(sets[np.concatenate(SCORES)[:, 5] == kind], np.concatenate(alone.predict(only(kind)[0])))
        assert str(found[kind]) == str(alone.evaluate(*only(kind)))
    batches = [(SCORES[at : at + 2], LABELS[at : at + 2]) for at in range(0, 300, 2)]  # most of them lack a class
    assert str(crcx.calibrate_batches(batches, loss=loss, alpha=levels, per_class=True, curve=True)) == str(cal)
    assert str(cal.evaluate_batches(batches)) == str(found)
    assert cal.monitor(limit=0.9).update(SCORES, LABELS).risk == pytest.approx({key: found[key].risk for key in found})
    cal.save(tmp_path / "cal.json")
    assert np.array_equal(np.concatenate(crcx.load(tmp_path / "cal.json").predict(SCORES)), sets)


def test_per_class_an_images_loss_is_over_all_its_objects():
    found = crcx.calibrate_per_class(SCORES, LABELS, **MISSED).evaluate(SCORES, LABELS)
    counts = np.array([[np.sum(~own["iscrowd"]) for own in only(kind)[1]] for kind in range(3)])
    missed = np.nansum([found[kind].losses * counts[kind] for kind in range(3)], 0)
    assert np.nan_to_num(found.losses) * counts.sum(0) == pytest.approx(missed)
    assert np.array_equal(found.sizes, sum(found[kind].sizes for kind in range(3)))


def test_per_class_by_name():
    names = np.array(["eel", "dog", "cat"])
    scores = [as_mapping(rows, names) for rows in SCORES]
    labels = [own | {"labels": names[own["labels"]]} for own in LABELS]
    named, numbered = (crcx.calibrate_per_class(*data, **MISSED) for data in ((scores, labels), (SCORES, LABELS)))
    assert list(named) == list(named.evaluate(scores, labels)) == ["cat", "dog", "eel"]
    assert listed(named.predict(scores[::-1])) == listed(numbered.predict(SCORES[::-1]))


def test_a_class_that_was_not_calibrated_is_kept_with_a_warning():
    cal = crcx.calibrate_per_class(SCORES, LABELS, **MISSED)
    with pytest.warns(UserWarning, match="classes 7 were not calibrated"):
        assert listed(cal.predict([[[0, 0, 1, 1, 0.001, 7], [0, 0, 1, 1, 0.001, 1]]])) == [[True, False]]


def test_per_class_errors():
    with pytest.raises(ValueError, match="needs each box's class"):
        crcx.calibrate_per_class([[[0, 0, 1, 1, 0.5]]], [[[0, 0, 1, 1]]], **MISSED)
    with pytest.raises(ValueError, match="no box to learn the classes from"):
        crcx.calibrate_per_class([[[0, 0, 1, 1, 0.5, 0]]], [[]], **MISSED)
    with pytest.raises(ValueError, match=r"the classes 1, 2, beside 0\. Give alpha as a mapping"):
        crcx.calibrate_batches([only(0), (SCORES, LABELS)], per_class=True, **MISSED)


@ONE_CLASS_IS_OFTEN_BLANK
def test_one_classs_threshold_warns_when_it_is_measured_on_all():
    boxes = crcx.calibrate_per_class(SCORES, LABELS, **MISSED)
    forecasts, outcomes = np.random.default_rng(0).normal(size=(2, 100, 3))
    margins = crcx.calibrate_per_class(forecasts, outcomes, loss="interval_miss", alpha=0.1)
    for member, whole, own in (
        (boxes[1], (SCORES, LABELS), only(1)),
        (margins[1], (forecasts, outcomes), (forecasts[:, 1], outcomes[:, 1])),
        (margins[1], (forecasts, outcomes), (forecasts[:, 1:2], outcomes[:, 1:2])),
    ):
        assert member.evaluate(*own).risk == pytest.approx(member.empirical_risk)
        for measure in (member.evaluate, member.monitor().update):
            with pytest.warns(crcx.CalibrationWarning, match="for class 1 alone"):
                measure(*whole)


def test_padding_among_the_true_boxes_is_refused():
    padded = np.array([[[0, 0, 9, 9], [0, 0, 0, 0]]] * 20)
    with pytest.raises(ValueError, match="labels, row 0: .* has neither width nor height"):
        crcx.calibrate([[[1, 1, 9, 9, 0.5]]] * 20, padded, loss="box_miss", alpha=0.1)
    padded[:, 1, 3] = 5  # a thin box is an object
    assert crcx.calibrate([[[1, 1, 9, 9, 0.5]]] * 20, padded, loss="box_miss", alpha=0.1).lambda_hat == 0.125


def test_box_miss_says_how_many_objects_match_and_warns_if_few_do():
    lost = MissedObjects().measure(SCORES, LABELS, 0)[0]
    counts = np.array([np.sum(~own["iscrowd"]) for own in LABELS])
    seen = f"{round(np.nansum((1 - lost) * counts))} of the {counts.sum()} objects were matched"
    assert seen in " ".join(str(crcx.calibrate(SCORES, LABELS, loss="box_miss", alpha=0.1)).split())
    scaled = [own | {"boxes": own["boxes"] / 640} for own in LABELS]
    with pytest.warns(crcx.CalibrationWarning, match="Few objects match"):
        crcx.calibrate(SCORES, LABELS[:9] + scaled[9:], loss="box_miss", alpha=0.1)


@pytest.mark.parametrize("loss", ["box_miss", "false_detections"])
def test_detections_that_match_nothing_are_refused(loss):
    renumbered, options = [own | {"labels": own["labels"] + 3} for own in LABELS], {"loss": loss, "alpha": 0.2}
    for call in (
        lambda labels: crcx.calibrate(SCORES, labels, **options),
        lambda labels: crcx.calibrate(SCORES, labels, by=np.arange(300) % 2, **options),
        lambda labels: crcx.calibrate_batches([(SCORES[:9], renumbered[:9]), (SCORES[9:], labels[9:])], **options),
        lambda labels: crcx.validate(SCORES, labels, splits=2, **options),
    ):
        call(LABELS)
        with pytest.raises(ValueError, match="no detection matches any of the 648 objects.*class numbers"):
            call(renumbered)


def half_seen(folder):
    """The detector was run on the first 50 of 100 images."""
    truth = [{"image_id": i, "category_id": 1, "bbox": [0, 0, 100 + i % 50 / 2, 100]} for i in range(100)]
    found = [{"image_id": i, "category_id": 1, "bbox": [0, 0, 100, 100], "score": 0.9} for i in range(50)]
    (folder / "found.json").write_text(json.dumps(found))
    (folder / "truth.json").write_text(json.dumps({"images": [{"id": i} for i in range(100)], "annotations": truth}))
    return folder / "found.json", folder / "truth.json"


@pytest.mark.parametrize("kind", [BoxMiss, FalseDetections])
def test_images_without_a_detection_are_left_out(tmp_path, kind):
    seen = np.flatnonzero([len(rows) for rows in SCORES[:150]])
    partial = [*SCORES[:150], *[np.empty((0, 6))] * 150], LABELS
    cal = crcx.calibrate(*partial, loss=kind(), alpha=0.1)
    alone = crcx.calibrate(*([own[row] for row in seen] for own in partial), loss=kind(empty="zero"), alpha=0.1)
    assert facts(cal) == facts(alone)
    assert cal.evaluate(*partial).n == cal.n == cal.monitor().update(*partial).n
    for result in (cal, alone):
        result.save(tmp_path / "cal.json")
        assert crcx.load(tmp_path / "cal.json").loss == pickle.loads(pickle.dumps(result)).loss == result.loss


@pytest.mark.parametrize("name", ["box_miss", "false_detections"])
def test_older_files_and_pickles_count_those_images(name):
    assert crcx.load(saved_kinds.FOLDER / f"{name}.json").loss.empty == "zero"
    assert pickle.loads((pickled_kinds.FOLDER / f"{name}.pickle").read_bytes()).loss.empty == "zero"


def test_where_they_count_images_that_the_detector_never_saw_are_warned_of(tmp_path):
    pytest.importorskip("scipy")
    files, options = half_seen(tmp_path), {"loss": BoxMiss(empty="zero"), "alpha": 0.2}
    everything, seen = crcx.read_coco(*files), crcx.read_coco(*files, images=np.arange(50))
    cal = crcx.calibrate(*seen, **options)
    assert cal.lambda_hat == pytest.approx(0.2)
    assert "0 of the 50 images that have objects have no detection" in " ".join(str(cal).split())
    for call in (
        lambda: crcx.calibrate(*everything, **options),
        lambda: crcx.calibrate(*everything, loss="missed_objects", alpha=0.9),
        lambda: crcx.calibrate_per_class(*everything, **options),
        lambda: crcx.learn_then_test(*everything, loss=FalseDetections(empty="zero"), alpha=0.2, delta=0.1, seed=0),
        lambda: crcx.validate(*everything, splits=2, **options),
        lambda: crcx.calibrate_online(*everything, **options),
        lambda: cal.evaluate(*everything),
        lambda: cal.monitor().update(*everything),
    ):
        with pytest.warns(crcx.CalibrationWarning, match="50 of the 100 images that have objects.*images="):
            call()
    with pytest.raises(crcx.InfeasibleError, match="images="):
        crcx.calibrate(*everything, loss="missed_objects", alpha=0.2)


def test_the_images_that_are_named(tmp_path):
    files = half_seen(tmp_path)
    with pytest.warns(UserWarning, match="48 detections are on other images"):
        scores, labels = crcx.read_coco(*files, images=["4", 70, 2.0])
    assert list(map(len, scores)) == [1, 0, 1]
    assert [own["boxes"][0, 2] for own in labels] == [102, 110, 101]
    with pytest.raises(ValueError, match="images 100 are not among"):
        crcx.read_coco(*files, images=range(101))


def test_a_category_that_is_not_listed_is_left_out(tmp_path):
    results, annotations = half_seen(tmp_path)
    truth = json.loads(annotations.read_text()) | {"categories": [{"id": 1}]}
    truth["annotations"] += [entry | {"category_id": 7} for entry in truth["annotations"]]
    annotations.write_text(json.dumps(truth))
    with pytest.warns(crcx.CalibrationWarning, match="50 annotations have the categories 7"):
        data = crcx.read_coco(results, annotations, images=range(50))
    assert crcx.calibrate(*data, loss="missed_objects", alpha=0.1).empirical_risk == 0


def test_no_match_is_said_and_keeping_nothing_is_no_advice():
    pytest.importorskip("scipy")
    scores, labels = [[[0, 0, 8, 8, 0.9, 0]]] * 200, [[[0, 0, 8, 8, 1]]] * 200
    walk = {"alpha": 0.1, "delta": 0.1, "seed": 0}
    with pytest.raises(crcx.InfeasibleError, match="too weak.*No detection matches.*class numbers"):
        crcx.learn_then_test(scores, labels, loss="false_detections", **walk)
    for n, reason in ((200, "too weak.*any threshold that keeps anything"), (12, "too few: even with no loss")):
        with pytest.raises(crcx.InfeasibleError, match=reason):
            crcx.learn_then_test(np.ones((n, 2)), np.zeros((n, 2)), loss="false_discovery_rate", **walk)
