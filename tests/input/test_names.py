"""Input whose names, shape or labels show that pairing by position would misread it."""

import pickle
from functools import partial

import numpy as np
import pytest
from cases import CALLS, CASES

import crcx
from crcx import CalibrationWarning
from crcx.losses import FalseNegativeRate, Miscoverage

pd = pytest.importorskip("pandas")
FNR = {"loss": "false_negative_rate", "alpha": 0.2}
P, Y = CASES["cutoff"].make(200)
COLUMNS = list("abcde")
RNG = np.random.default_rng(0)
IMAGES, MASKS = RNG.random((50, 8, 8)), RNG.random((50, 8, 8)) < 0.5


def table(library, array, names):
    columns = {name: array[:, COLUMNS.index(name.lower())] for name in names}
    module = pytest.importorskip(library)
    if library == "xarray":
        return module.DataArray(np.column_stack(list(columns.values())), {"k": list(names)}, ["row", "k"])
    return module.table(columns) if library == "pyarrow" else module.DataFrame(columns)


@pytest.mark.parametrize("library", ["pandas", "polars", "pyarrow", "xarray"])
@pytest.mark.parametrize("kind", ["", "_per_class", "_per_group", "_shifted"])
def test_columns_that_come_in_another_order(tmp_path, library, kind):
    extra = [np.ones(200)] if kind in ("_per_group", "_shifted") else []
    cal = CALLS[kind](table(library, P, "abcde"), Y, *extra, loss="miscoverage", alpha=0.2)
    cal.save(tmp_path / "cal.json")
    for result in (cal, crcx.load(tmp_path / "cal.json"), pickle.loads(pickle.dumps(cal))):
        for method, labels in ((result.predict, []), (result.predict_mask, []), (result.evaluate, [Y])):
            with pytest.raises(ValueError, match="'b', 'a' changed places"):
                method(table(library, P, "bacde"), *labels, *extra)
        for same in ("abcde", "ABCDE"):
            assert np.array_equal(result.predict(table(library, P, same), *extra), result.predict(P, *extra))


def test_columns_against_labels_classes_and_other_batches():
    scores, moved, truth = table("pandas", P, "abcde"), table("pandas", P, "abced"), table("pandas", P > 0.1, "abced")
    for call in (
        lambda: crcx.calibrate(scores, truth, **FNR),
        lambda: FalseNegativeRate().measure(scores, truth, 0.5),
        lambda: crcx.calibrate(P, truth, **FNR).evaluate(P, truth[COLUMNS]),
        lambda: crcx.calibrate(moved, np.take(COLUMNS, Y), loss=Miscoverage(classes=COLUMNS), alpha=0.2),
        lambda: crcx.calibrate_batches([(scores, Y), (moved, Y)], loss="miscoverage", alpha=0.2),
    ):
        with pytest.raises(ValueError, match="changed places"):
            call()


@pytest.mark.parametrize("lazy", [False, True])
def test_dimensions_in_different_orders(lazy):
    xarray = pytest.importorskip("xarray")
    scores, masks = (xarray.DataArray(part, dims=["image", "y", "x"]) for part in (IMAGES, MASKS))
    scores = scores.chunk({"image": 20}) if lazy else scores
    cal, turned = crcx.calibrate(scores, masks, **FNR), masks.transpose("image", "x", "y")
    assert cal == crcx.calibrate(IMAGES, MASKS, **FNR)
    for call in (
        lambda: crcx.calibrate(scores, turned, **FNR),
        lambda: crcx.calibrate_per_class(scores, turned, **FNR),
        lambda: crcx.validate(scores, turned, **FNR),
        lambda: cal.evaluate(scores, turned),
        lambda: cal.predict(scores.transpose("image", "x", "y")),
    ):
        with pytest.raises(ValueError, match=r"'image', 'x', 'y'"):
            call()
    assert np.array_equal(np.asarray(cal.predict(scores[0])), cal.predict(IMAGES)[0])


def test_indexes_that_are_permutations_of_each_other():
    scores, labels, options = pd.DataFrame(P), pd.Series(Y), {"loss": "miscoverage", "alpha": 0.2}
    ones, ids = pd.Series(np.ones(200))[::-1], pd.Series(range(200))[::-1]
    cal = crcx.calibrate(scores, labels.set_axis(range(1, 201)), **options)  # other labels say nothing
    grouped = crcx.calibrate(scores, labels, by=np.ones(200), **options)
    for name, call in (
        ("labels", lambda: crcx.calibrate(scores, labels[::-1], **options)),
        ("labels", lambda: crcx.calibrate_batches([(scores, labels[::-1])], **options)),
        ("labels", lambda: cal.evaluate(scores, labels[::-1])),
        ("weights", lambda: crcx.calibrate(P, labels, weights=ones, **options)),
        ("clusters", lambda: crcx.calibrate_per_class(scores, labels, clusters=ids, **options)),
        ("clusters", lambda: crcx.validate(scores, labels, clusters=ids, splits=2, **options)),
        ("by", lambda: crcx.calibrate(scores, labels, by=ones, **options)),
        ("by", lambda: grouped.predict(scores, ones)),
        ("by", lambda: cal.evaluate(scores, labels, by=ones)),
        ("ratios", lambda: crcx.calibrate_shifted(scores, labels, ones, **options)),
    ):
        with pytest.raises(ValueError, match=f"and {name} share their labels.*{name}.loc.*{name}.to_numpy"):
            call()


def test_indexes_that_share_most_of_their_labels():
    scores, labels, options = pd.DataFrame(P), pd.Series(Y), {"loss": "miscoverage", "alpha": 0.2}
    twice = np.arange(200) // 2
    for pair in ((scores.drop(3), labels.drop(190)), (scores.set_axis(twice), labels.set_axis(twice[::-1]))):
        with pytest.raises(ValueError, match="share their labels"):
            crcx.calibrate(*pair, **options)
    held_out = np.random.default_rng(0).permutation(220)[:200]
    for ours, theirs in ((range(200), held_out), (held_out, held_out + 150), (twice, range(200)), (twice, twice)):
        assert crcx.calibrate(scores.set_axis(ours), labels.set_axis(theirs), **options) == crcx.calibrate(
            P, Y, **options
        )


@pytest.mark.parametrize("library", ["pandas", "polars", "pyarrow"])
@pytest.mark.parametrize("pattern", ["{}", "p{}", "P(y = {})"])
def test_numbered_columns_that_were_sorted_as_text(library, pattern):
    p = RNG.dirichlet(np.full(12, 0.2), 300)
    y, as_text, module = p.argmax(1), sorted(range(12), key=str), pytest.importorskip(library)
    make = module.table if library == "pyarrow" else module.DataFrame
    in_order, moved = (make({pattern.format(k): p[:, k] for k in order}) for order in (range(12), as_text))
    cal = crcx.calibrate(p, y, loss="miscoverage", alpha=0.2)
    for call in (
        lambda: crcx.calibrate(moved, y, loss="miscoverage", alpha=0.2),
        lambda: crcx.calibrate(moved, y, loss="ordinal_divergence", alpha=0.2),
        lambda: crcx.calibrate_per_class(moved, y, **FNR),
        lambda: cal.predict(moved),
    ):
        with pytest.raises(ValueError, match="numbered out of order.*classes=.*plain array"):
            call()
    assert crcx.calibrate(in_order, y, loss="miscoverage", alpha=0.2) == cal
    assert crcx.calibrate(moved, y, loss=Miscoverage(classes=as_text), alpha=0.2).lambda_hat == cal.lambda_hat
    assert crcx.calibrate(moved, p[:, as_text] > 0.3, **FNR) == crcx.calibrate(p, p > 0.3, **FNR)


@pytest.mark.parametrize(
    ("calibrated", "later", "new"),
    [
        (1, "1", "3"),
        ("1", 1.0, 3),
        ("north", "North ", "south"),
        (True, "TRUE", "no"),
        (("a", 1), ("a", "1"), ("a", 3)),
    ],
)
def test_a_group_in_another_spelling_is_refused_and_a_new_one_gets_the_safe_sets(calibrated, later, new):
    cal = crcx.calibrate(IMAGES, MASKS, by=[calibrated] * 50, **FNR)
    for use in (
        lambda by: cal.predict(IMAGES, by),
        partial(cal.evaluate, IMAGES, MASKS),
        partial(cal.monitor().update, IMAGES, MASKS),
    ):
        with pytest.raises(ValueError, match="only in type, case, spaces"):
            use([later] * 50)
        with pytest.raises(ValueError, match="other columns than those calibrated"):
            use([(1, 2, 3)] * 50)
    with pytest.warns(CalibrationWarning, match="no calibration samples"):
        assert cal.predict(IMAGES, [new] * 50).all()


def test_the_labels_themselves_are_no_groups():
    pytest.importorskip("scipy")
    options, right = {"loss": "ordinal_divergence", "alpha": 0.2}, P.argmax(1) == Y
    for by in (Y, Y.tolist(), np.take(COLUMNS, Y), (np.zeros(200), pd.Series(Y))):
        for call in (crcx.calibrate, crcx.calibrate_per_class, crcx.validate):
            with pytest.raises(ValueError, match="is the labels themselves.*calibrate_per_class"):
                call(P, Y, by=by, **options)
    with pytest.raises(ValueError, match="is the labels themselves"):
        crcx.calibrate_binary(P.max(1), right, recall=0.8, by=right)
    with pytest.raises(ValueError, match="is the labels themselves"):
        crcx.learn_then_test(P.max(1), right, loss="selective_risk", alpha=0.3, delta=0.1, by=right)
    assert len(crcx.calibrate(P, Y, **options).evaluate(P, Y, by=Y)) == 5
    assert len(crcx.calibrate(P, Y, by=P.argmax(1), **options)) == 5
    assert len(crcx.calibrate(P[right], Y[right], by=P[right].argmax(1), **options)) == 5


def test_one_image_is_not_eight_samples():
    cal = crcx.calibrate(IMAGES, MASKS, **FNR)
    with pytest.raises(ValueError, match=r"shape \(m, 8, 8\)"):
        cal.evaluate(IMAGES[0], MASKS[0])
    assert np.array_equal(cal.predict(IMAGES[0]), cal.predict(IMAGES)[0])
    assert cal.evaluate(IMAGES.reshape(50, 64), MASKS.reshape(50, 64)).n == 50
    assert cal.evaluate(IMAGES[:, :6], MASKS[:, :6]).n == 50
    ragged = crcx.calibrate([IMAGES[0, :3], *IMAGES], [MASKS[0, :3], *MASKS], **FNR)
    with pytest.raises(ValueError, match=r"shape \(m, any, any\)"):
        ragged.evaluate(IMAGES[0], MASKS[0])


@pytest.mark.parametrize("void", [-1, 255])
@pytest.mark.parametrize("call", [crcx.calibrate, crcx.calibrate_per_class])
def test_void_pixels_are_not_taken_as_positives(tmp_path, call, void):
    call(IMAGES, MASKS.astype(int), **FNR).save(tmp_path / "cal.json")
    cal = crcx.load(tmp_path / "cal.json")
    with pytest.raises(ValueError, match=f"label {void} .* had 1\\..*ignore={void}"):
        cal.evaluate(IMAGES, np.where(MASKS, void, 0))
    assert cal.evaluate(IMAGES, MASKS).risk == cal.evaluate(IMAGES, MASKS.astype(float)).risk


def test_the_positive_label_may_first_show_in_a_later_batch_or_block():
    da = pytest.importorskip("dask.array")
    labels, lazy = np.where(np.arange(50)[:, None, None] < 20, 0, MASKS), da.from_array(IMAGES, 10)
    batches = [(IMAGES[:20], labels[:20]), (IMAGES[20:], labels[20:])]
    for cal in (crcx.calibrate_batches(batches, **FNR), crcx.calibrate(lazy, labels, **FNR)):
        with pytest.raises(ValueError, match="label 255"):
            cal.evaluate(lazy, labels * 255)
