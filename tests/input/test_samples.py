"""Long tables, and columns of lists."""

import pickle

import numpy as np
import pytest
from cases import CASES, facts, per_group

import crcx
from crcx import Samples

FNR = {"loss": "false_negative_rate", "alpha": 0.2}
IDS = {
    "small": lambda codes: codes.astype(np.uint8),
    "scattered": lambda codes: codes * -(2**40),
    "huge": lambda codes: codes.astype(np.uint64) + np.uint64(2**63 + 1),
    "floats": lambda codes: codes / 3,
    "text": lambda codes: np.char.add("q", codes.astype(str)),
    "mixed": lambda codes: [code if code % 2 else str(code) for code in codes.tolist()],
    "days": lambda codes: codes.astype("M8[D]"),
}


def gathered(ids, column):
    rows = {}
    for key, value in zip(ids, column, strict=True):
        rows.setdefault(key, []).append(value)
    return rows


@pytest.mark.parametrize(
    ("form", "rows", "count"), [*((form, 500, 90) for form in IDS), ("scattered", 200_000, 70_000)]
)
def test_rows_are_gathered_in_order_of_first_appearance(form, rows, count):
    ids = IDS[form](np.random.default_rng(0).integers(0, count, rows))
    samples, expected = pickle.loads(pickle.dumps(Samples(ids))), gathered(ids, range(rows))
    parts = samples.split(np.arange(rows))
    assert list(samples.ids) == list(expected)
    assert [part.tolist() for part in parts] == list(expected.values())
    assert parts[-1].tolist() == parts[::-1][0].tolist() == list(expected.values())[-1]
    for sets in (parts, list(parts)):
        assert samples.join(sets).tolist() == list(range(rows))
    assert np.array_equal(samples.first(ids), samples.ids)


def long_table(name, ragged):
    rng = np.random.default_rng(0)
    scores, labels = CASES[name].make(200)
    ids = np.arange(200).repeat(scores.shape[1])
    rows = rng.permutation(len(ids))
    if ragged:
        rows = rows[(rng.random(len(ids)) < 0.7) | (rows % scores.shape[1] == 0)]
    return ids[rows], scores.reshape(len(ids), *scores.shape[2:])[rows], labels.ravel()[rows]


@pytest.mark.parametrize("ragged", [False, True])
@pytest.mark.parametrize("name", ["misses", "best", "claims", "interval", "interval-quantiles-scaled"])
def test_a_long_table_gives_what_lists_of_arrays_give(small_chunks, name, ragged):
    ids, *columns = long_table(name, ragged)
    samples, options = Samples(ids), {"loss": CASES[name].loss, "alpha": 0.2}
    ours, lists = list(map(samples.split, columns)), [list(map(np.array, gathered(ids, c).values())) for c in columns]
    by, ratios = samples.first(ids % 2), samples.first(1 + ids / 200)
    for extra in ({}, {"curve": False}, {"delta": 0.1}, {"clusters": samples.first(ids // 2)}, {"weights": ratios / 2}):
        assert facts(crcx.calibrate(*ours, **options, **extra)) == facts(crcx.calibrate(*lists, **options, **extra))
    for call, given in ((crcx.calibrate, []), (per_group, [by]), (crcx.calibrate_shifted, [ratios])):
        result = call(*ours, *given, **options)
        sets, expected = result.predict(ours[0], *given), result.predict(lists[0], *given)
        assert [row.tolist() for row in sets] == [row.tolist() for row in expected]
        assert list(gathered(ids, samples.join(sets).tolist()).values()) == [row.tolist() for row in expected]
        assert repr(result.evaluate(*ours, *given)) == repr(result.evaluate(*lists, *given))
    found, expected = (crcx.validate(*data, splits=4, seed=0, **options) for data in (ours, lists))
    assert str(found) == str(expected)


def test_nine_answers_are_nine_samples():
    samples = Samples([*range(1, 10)] * 2)
    scores, is_true = samples.split([*range(1, 10), *[10] * 9]), samples.split([0] * 9 + [1] * 9)
    assert crcx.calibrate(scores, is_true, loss="false_claim", alpha=0.25).lambda_hat == 8


def test_a_calibration_remembers_that_it_was_made_by_sample(tmp_path):
    ids, scores, truth = long_table("misses", ragged=True)
    samples = Samples(ids)
    crcx.calibrate(samples.split(scores), samples.split(truth), **FNR).save(tmp_path / "cal.json")
    cal = crcx.load(tmp_path / "cal.json")
    for form in (np.asarray, np.vstack):
        with pytest.raises(ValueError, match="crcx.Samples"):
            cal.evaluate(form(scores), form(truth))
    assert np.array_equal(cal.predict(scores), samples.join(cal.predict_mask(samples.split(scores))))
    with pytest.raises(ValueError, match="Samples.*--sample"):
        crcx.learn_then_test(scores, truth, loss="false_discovery_rate", alpha=0.4, delta=0.1, seed=0)


TWO = Samples(["a", "b", "a"])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Samples(["a", None]), "ids, row 1"),
        (lambda: Samples([1, 2, np.nan]), "ids, row 2"),
        (lambda: Samples(np.ones((2, 2))), "one entry for each row"),
        (lambda: TWO.split([1, 2]), "3 rows, not 2"),
        (lambda: TWO.first(["x", "y", "z"]), "row 2: 'z'"),
        (lambda: TWO.first([1, np.nan, 1]), "row 1"),
        (lambda: TWO.join([[1], [2, 3]]), "sets, row 0"),
        (lambda: TWO.join([[1, 2]]), "2 samples, not 1"),
        (lambda: crcx.calibrate(TWO.split([1, None, 3]), TWO.split([1, 1, 1]), **FNR), "scores, row 1"),
        (lambda: crcx.calibrate(TWO.split([1, 2, 3]), Samples([0, 1, 1]).split([1, 1, 1]), **FNR), "scores, row 0"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()


LISTS = {
    "arrow": lambda rows: pytest.importorskip("pyarrow").array(rows),
    "arrow chunks": lambda rows: pytest.importorskip("pyarrow").chunked_array([LISTS["arrow"](rows)]),
    "arrow table": lambda rows: pytest.importorskip("pyarrow").table({"lists": rows}),
    "polars": lambda rows: pytest.importorskip("polars").Series(rows),
    "polars frame": lambda rows: pytest.importorskip("polars").DataFrame({"lists": rows}),
    "pandas": lambda rows: pytest.importorskip("pandas").Series(rows),
    "pandas frame": lambda rows: pytest.importorskip("pandas").DataFrame({"lists": rows}),
    "pandas on arrow": lambda rows: pytest.importorskip("pandas").arrays.ArrowExtensionArray(LISTS["arrow"](rows)),
}


@pytest.mark.parametrize("ragged", [False, True])
@pytest.mark.parametrize("form", LISTS)
def test_columns_of_lists_are_samples_as_they_stand(form, ragged):
    ids, *columns = long_table("misses", ragged)
    lists = [[[]] * ragged + list(gathered(ids, column.tolist()).values()) for column in columns]
    given, by = list(map(LISTS[form], lists)), np.arange(len(lists[0])) % 2
    assert crcx.calibrate(*given, **FNR) == crcx.calibrate(*lists, **FNR)
    assert str(crcx.validate(*given, splits=3, seed=0, **FNR)) == str(crcx.validate(*lists, splits=3, seed=0, **FNR))
    assert crcx.calibrate(*given, by=by, **FNR).evaluate(*given, by).risk < 0.2
    with pytest.raises(ValueError, match="scores, row 0"):
        crcx.calibrate(LISTS[form]([None, *lists[0][1:]]), given[1], **FNR)


def test_a_rows_place_in_its_sample_is_never_taken_as_its_class():
    rng, samples = np.random.default_rng(0), Samples(np.arange(600) // 3)
    p, truth = rng.dirichlet(np.ones(3), 200), rng.random((200, 3)) < 0.5
    scores, labels = samples.split(p.ravel()), samples.split(truth.ravel())
    for call in (
        lambda: crcx.calibrate_per_class(scores, labels, **FNR),
        lambda: crcx.calibrate_per_class(p, truth, **FNR).predict(scores),
        lambda: crcx.calibrate_per_class(scores, scores, loss="interval_miss", alpha=0.2),
        lambda: crcx.calibrate(scores, p.argmax(1), loss="miscoverage", alpha=0.2),
        lambda: crcx.calibrate(scores, np.ones((200, 4)), loss="cascade", alpha=0.2),
    ):
        with pytest.raises(ValueError, match="Pivot the table"):
            call()
