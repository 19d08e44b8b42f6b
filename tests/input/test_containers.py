"""Other libraries' containers: nothing is lost or added on the way to NumPy."""

from collections.abc import Sequence

import numpy as np
import pytest
from cases import CASES, facts

import crcx
from crcx.losses import FalseNegativeRate, Miscoverage

pa, pd = pytest.importorskip("pyarrow"), pytest.importorskip("pandas")
P, Y = CASES["quantile"].make(60)
FNR = {"loss": "false_negative_rate", "alpha": 0.2}
SCORES, ONES = P[:, 0], np.ones(60)


def chunked(values):
    return pa.chunked_array([pa.array(values).dictionary_encode()])


def masked_dask(values):
    filled = np.ma.masked_array([value or values[0] for value in values], [value is None for value in values])
    return pytest.importorskip("dask.array").from_array(filled, 20, asarray=False)


def strings(missing):
    kind = np.dtypes.StringDType(na_object=missing)
    return lambda values: np.array([missing if value is None else str(value) for value in values], kind)


WITH_GAPS = {
    "arrow dictionary": chunked,
    "arrow table": lambda values: pa.table({"column": chunked(values)}),
    "arrow in pandas": lambda values: pd.Series(pd.arrays.ArrowExtensionArray(chunked(values))),
    "categorical": lambda values: pd.Series(values, dtype="category"),
    "masked dask": masked_dask,
    "strings with nan": strings(np.nan),
    "strings with none": strings(None),
}
NAMES = {
    "by": lambda column: crcx.calibrate(SCORES, ONES, by=column, **FNR),
    "clusters": lambda column: crcx.calibrate(SCORES, ONES, clusters=column, **FNR),
    "breakdown": lambda column: crcx.calibrate(SCORES, ONES, **FNR).evaluate(SCORES, ONES, by=column),
    "ids": crcx.Samples,
    "labels": lambda column: crcx.calibrate_binary(SCORES, column, positive="a", recall=0.5),
    "classes": lambda column: crcx.calibrate(P[:, :2], column, loss=Miscoverage(classes=["a", "b"]), alpha=0.5),
}
NUMBERS = {
    "scores": lambda column: crcx.calibrate_binary(column, Y == 0, recall=0.5),
    "labels": lambda column: crcx.calibrate_binary(SCORES, column, recall=0.5),
    "weights": lambda column: crcx.calibrate(SCORES, ONES, weights=column, **FNR),
    "ratios": lambda column: crcx.calibrate_shifted(SCORES, ONES, column, **FNR),
}


@pytest.mark.parametrize("form", WITH_GAPS)
@pytest.mark.parametrize("argument", NAMES)
def test_a_missing_name_is_refused(form, argument):
    with pytest.raises((TypeError, ValueError), match="row 1: |masked entries"):
        NAMES[argument](WITH_GAPS[form](["a", None, "b"] * 20))


@pytest.mark.parametrize("form", [form for form in WITH_GAPS if not form.startswith("strings")])
@pytest.mark.parametrize("argument", NUMBERS)
def test_a_missing_number_is_refused(form, argument):
    with pytest.raises((TypeError, ValueError), match="row 1: |masked entries"):
        NUMBERS[argument](WITH_GAPS[form]([1.0, None, 0.0] * 20))


@pytest.mark.parametrize("form", WITH_GAPS)
def test_the_estimators_refuse_a_missing_cluster(form):
    pytest.importorskip("sklearn")
    from estimators import NearestMean

    from crcx.sklearn import RiskControlClassifier

    with pytest.raises((TypeError, ValueError), match="clusters(, row 1: | .*masked entries)"):
        RiskControlClassifier(NearestMean()).fit(P, Y, clusters=WITH_GAPS[form](["a", None, "b"] * 20))


def filtered(array, name=None):
    frame = pd.DataFrame(array, index=pd.Index(np.arange(len(array)) ** 2, name=name))
    return pa.Table.from_pandas(frame.add_prefix("c"))


def dask_frame(array):
    whole = pd.DataFrame(array) if array.ndim > 1 else pd.Series(array)
    return pytest.importorskip("dask.dataframe").from_pandas(whole, npartitions=2)


def two_levels(array):
    index = pd.MultiIndex.from_product([range(len(array) // 2), ["a", "b"]])
    return pd.DataFrame(array, index) if array.ndim > 1 else pd.Series(array)


TABLES = {
    "stored index": filtered,
    "stored index with a name": lambda array: filtered(array, "id"),
    "stored index in polars": lambda array: pytest.importorskip("polars").from_arrow(filtered(array)),
    "dask frame": dask_frame,
    "two levels beside one": two_levels,
    "xarray variable": lambda array: pytest.importorskip("xarray").Variable(["row", "class"][: array.ndim], array),
}


@pytest.mark.parametrize("form", TABLES)
@pytest.mark.parametrize("name", ["quantile", "misses"])
def test_every_call_reads_the_values_alone(form, name):
    plain, options = CASES[name].make(200), {"loss": CASES[name].loss, "alpha": 0.2}
    given, by = [TABLES[form](part) for part in plain], np.arange(200) % 2

    def outcomes(scores, labels):
        cal, grouped = (
            crcx.calibrate(scores, labels, **options),
            crcx.calibrate(scores, labels, by=by, **options),
        )
        return [
            facts(cal),
            cal.predict(scores),
            cal.evaluate(scores, labels).losses,
            cal.monitor().update(scores, labels).evidence,
            grouped.predict(scores, by),
            crcx.calibrate_per_class(scores, labels, **options).predict(scores),
            crcx.calibrate_online(scores, labels, **options).update(scores, labels).lambda_hat,
            crcx.calibrate_batches([(scores, labels)], **options).lambda_hat,
            crcx.validate(scores, labels, splits=8, seed=0, **options).sizes,
        ]

    np.testing.assert_equal(outcomes(*given), outcomes(*plain))


def test_a_dask_frame_beside_another_frame():
    found = crcx.calibrate(dask_frame(P), pd.Series(Y), loss="miscoverage", alpha=0.2)
    assert facts(found) == facts(crcx.calibrate(P, Y, loss="miscoverage", alpha=0.2))


def test_an_xarray_dataset_is_refused_by_name():
    dataset = pytest.importorskip("xarray").Dataset({"p": ("row", SCORES)})
    cal = crcx.calibrate(SCORES, ONES, **FNR)
    for call in (lambda: crcx.calibrate(dataset, ONES, **FNR), lambda: cal.predict(dataset)):
        with pytest.raises(TypeError, match=r"xarray Dataset.*scores\['p'\]\.$"):
            call()


@pytest.mark.parametrize("library", ["torch", "stand-in"])
@pytest.mark.parametrize("rule", ["cutoff", "top_k"])
def test_a_jagged_nested_tensor(library, rule):
    class Nested:
        is_nested = True

        def __init__(self, rows):
            self.rows = rows

        def unbind(self):
            return tuple(self.rows)

    def nested(rows):
        if library == "stand-in":
            return Nested(rows)
        torch = pytest.importorskip("torch")
        return torch.nested.nested_tensor(list(map(torch.tensor, rows)), layout=torch.jagged)

    scores = [row[: 2 + index % 3] for index, row in enumerate(P)]
    labels, options = [row > 0.1 for row in scores], {"loss": FalseNegativeRate(rule=rule), "alpha": 0.2}
    cal = crcx.calibrate(nested(scores), nested(labels), **options)
    assert cal == crcx.calibrate(scores, labels, **options)
    np.testing.assert_equal(cal.predict(nested(scores)), cal.predict(scores))
    assert cal.monitor().update(nested(scores), nested(labels)).risk == pytest.approx(cal.empirical_risk)
    sizes = crcx.validate(nested(scores), nested(labels), splits=8, seed=0, **options).sizes
    np.testing.assert_equal(sizes, crcx.validate(scores, labels, splits=8, seed=0, **options).sizes)


@pytest.mark.parametrize("loss", ["false_negative_rate", "miscoverage", "interval_miss"])
def test_too_many_rows_are_refused_before_any_is_read(loss):
    scores = np.broadcast_to(0.5, (2**38 + 1, 2))
    labels = np.broadcast_to(1, scores.shape[: 1 if loss == "miscoverage" else 2])
    with pytest.raises(ValueError, match="274,877,906,945 rows are past"):
        crcx.calibrate(scores, labels, loss=loss, alpha=0.1)


def test_the_advice_for_maps_of_classes_works():
    scores, labels = np.moveaxis(P.reshape(15, 2, 2, 5), -1, 1), Y.reshape(15, 2, 2)
    with pytest.raises(ValueError, match="each pixel a row") as caught:
        crcx.calibrate(scores, labels, loss=(loss := crcx.losses.Miscoverage(rule="aps")), alpha=0.2)
    line = str(caught.value).partition(": pass ")[2].replace(" and ", ", ").rstrip(".")
    cal = eval(f"crcx.calibrate({line}, loss=loss, alpha=0.2)")
    assert cal == crcx.calibrate(P, Y, loss=loss, alpha=0.2, clusters=np.arange(60) // 4)


@pytest.mark.parametrize(
    "odd",
    [
        np.copy,
        np.float32,
        np.ndarray.tolist,
        np.ma.array,
        lambda row: row.repeat(2)[::2],
        lambda row: row.astype(">f8"),
    ],
)
def test_a_list_of_vectors_with_one_that_is_unlike_the_others(small_chunks, odd):
    rng = np.random.default_rng(0)
    scores = [rng.integers(64, size=size) / 64 for size in rng.integers(2, 9, 200)]
    labels = [rng.random(len(row)) < 0.5 for row in scores]
    options = {"loss": "false_negative_rate", "alpha": 0.2, "curve": False}
    samples = crcx.Samples(np.arange(200).repeat(list(map(len, scores))))
    expected = crcx.calibrate(samples.split(np.concatenate(scores)), samples.split(np.concatenate(labels)), **options)
    scores[150] = odd(scores[150])
    cal = crcx.calibrate(scores, labels, **options)
    assert (cal.lambda_hat, cal.empirical_risk) == (expected.lambda_hat, expected.empirical_risk)
    labels[70], labels[71] = labels[70][1:], np.append(labels[71], True)
    with pytest.raises(ValueError, match="row 70: its shape is"):
        crcx.calibrate(scores, labels, **options)


@pytest.fixture(scope="module")
def merged():
    frames, rng = pytest.importorskip("dask.dataframe"), np.random.default_rng(0)
    truth, errors = 10 * rng.normal(size=(2, 1000))
    left = pd.DataFrame({"id": range(1000), "pred": truth + errors / 10, "site": np.arange(1000) % 2})
    right = pd.DataFrame({"id": range(1000), "y": truth, "unused": 0}).sample(frac=1, random_state=0)
    return frames.from_pandas(left, 4).merge(frames.from_pandas(right, 4, sort=False), on="id"), left.merge(right)


def test_the_columns_of_a_merged_dask_frame_stay_in_step(merged):
    (lazy, frame), options = merged, {"loss": "interval_miss", "alpha": 0.1}
    cal, grouped = (crcx.calibrate(frame.pred, frame.y, by=by, **options) for by in (None, frame.site))
    assert crcx.calibrate(lazy.pred, lazy.y, **options) == cal
    assert crcx.calibrate(lazy.map_partitions(lambda part: part.pred), lazy.y, by=lazy.site, **options) == grouped
    assert cal.evaluate(lazy.pred, lazy.y, clusters=(lazy.id, lazy.site)).risk == cal.empirical_risk
    kept = lazy.persist()
    assert crcx.calibrate(kept.pred.to_dask_array(), kept.y.to_dask_array(), **options) == cal
    for call in (
        lambda: crcx.calibrate(lazy.pred.to_dask_array(), lazy.y.to_dask_array(), **options),
        lambda: crcx.calibrate(lazy.pred, lazy.y.compute(), **options),
        lambda: crcx.calibrate(lazy.pred, lazy.shuffle("site").y, **options),
        lambda: cal.evaluate(lazy.pred.to_dask_array(), lazy.y),
        lambda: crcx.Samples(lazy.id),
    ):
        with pytest.raises(ValueError, match=r"frame\.persist\(\) before.*to_dask_array"):
            call()


def test_columns_that_would_each_get_a_shuffle_are_refused(monkeypatch, merged):
    lazy, _ = merged
    if not hasattr(lazy, "optimize"):
        pytest.skip("this Dask does not plan queries")
    to_delayed = type(lazy.y).to_delayed
    monkeypatch.setattr(type(lazy.y), "to_delayed", lambda own, **_: to_delayed(own.optimize()))  # as 2024.8 does
    with pytest.raises(ValueError, match=r"frame\.persist\(\) before"):
        crcx.calibrate(lazy.map_partitions(lambda part: part.pred), lazy.y, loss="interval_miss", alpha=0.1)


@pytest.mark.slow
def test_a_frame_that_a_cluster_shuffles_is_taken_once_it_is_persisted(merged):
    frames, distributed = map(pytest.importorskip, ("dask.dataframe", "distributed"))
    frame, options = merged[1], {"loss": "interval_miss", "alpha": 0.1}
    expected = crcx.calibrate(frame.pred, frame.y, **options)
    cluster = distributed.LocalCluster(n_workers=1, host="127.0.0.1", dashboard_address="127.0.0.1:0")
    with cluster, distributed.Client(cluster):
        left, right = (frames.from_pandas(frame[["id", name]], 4) for name in ("pred", "y"))
        for lazy in (left.merge(right, on="id"), frames.from_pandas(frame, 4).shuffle("id")):
            with pytest.raises(ValueError, match=r"frame\.persist\(\) before"):
                crcx.calibrate(lazy.pred.to_dask_array(), lazy.y.to_dask_array(), **options)
            kept = lazy.persist()
            assert crcx.calibrate(kept.pred.to_dask_array(), kept.y.to_dask_array(), **options) == expected


def test_a_dask_frame_is_computed_once_and_a_dask_array_may_be_reordered():
    computed, options = [], {"loss": "miscoverage", "alpha": 0.2}
    frame = dask_frame(P)
    frame = frame.map_partitions(lambda part: computed.append(len(part)) or part, meta=frame)
    cal = crcx.calibrate(P, Y, **options)
    assert np.array_equal(cal.predict(frame), cal.predict(P))
    assert computed == [30, 30]
    order, da = np.random.default_rng(0).permutation(60), pytest.importorskip("dask.array")
    assert crcx.calibrate(da.from_array(P, 20)[order], da.from_array(Y, 20)[order], **options) == cal


class Column(Sequence):
    """As Hugging Face's data sets give."""

    def __init__(self, rows):
        self.rows = rows

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, index):
        return self.rows[index]


class EagerTensor:
    """As TensorFlow's."""

    device = "/job:localhost/replica:0/task:0/device:CPU:0"

    def __init__(self, values):
        self.values, self.shape, self.dtype = values, values.shape, values.dtype

    def cpu(self):
        return self

    def numpy(self):
        return self.values


class CudaArray:
    """As CuPy's."""

    def __init__(self, values):
        self.values, self.shape, self.dtype = values, values.shape, values.dtype

    def __dlpack_device__(self):
        return 2, 0

    def __array__(self, dtype=None, copy=None):
        raise TypeError("Implicit conversion to a NumPy array is not allowed. Please use `.get()`")

    def __getitem__(self, index):
        return type(self)(self.values[index])

    def get(self):
        return self.values.copy()


class OnlyDLPack(CudaArray):
    get = None

    def __dlpack__(self, **options):
        return self.values.__dlpack__(**options)


@pytest.mark.parametrize("kind", [EagerTensor, CudaArray, OnlyDLPack, lambda array: Column(array.tolist())])
@pytest.mark.parametrize("name", ["quantile", "misses"])
def test_the_containers_of_other_frameworks(small_chunks, kind, name):
    if kind is OnlyDLPack and np.lib.NumpyVersion(np.__version__) < "2.1.0":
        pytest.skip("NumPy asks for a copy on the host from 2.1 on")
    (scores, labels), options = CASES[name].make(), {"loss": CASES[name].loss, "alpha": 0.2}
    cal = crcx.calibrate(kind(scores), kind(labels), by=kind(np.arange(150) % 2), **options)[0]
    assert facts(cal) == facts(crcx.calibrate(scores[::2], labels[::2], **options))
    assert np.array_equal(cal.predict(kind(scores)), cal.predict(scores))


def test_a_ragged_column():
    scores = [row[: 2 + index % 3].tolist() for index, row in enumerate(P)]
    labels = [[score > 0.1 for score in row] for row in scores]
    cal = crcx.calibrate(Column(scores), Column(labels), **FNR)
    assert cal == crcx.calibrate(scores, labels, **FNR)
    np.testing.assert_equal(cal.predict(Column(scores)), cal.predict(scores))


@pytest.mark.parametrize(
    "form",
    [lambda own: own, lambda own: pa.table({"a": own}), lambda own: pd.Series(pd.arrays.ArrowExtensionArray(own))],
)
def test_a_dictionary_of_string_views(form):
    def column(indices):
        return form(pa.chunked_array([pa.DictionaryArray.from_arrays(indices, pa.array(["a", "b"], pa.string_view()))]))

    assert NAMES["by"](column([0, 1] * 30)) == NAMES["by"](["a", "b"] * 30)
    assert NAMES["labels"](column([0, 1] * 30)) == NAMES["labels"](["a", "b"] * 30)
    with pytest.raises(ValueError, match="row 1: "):
        NAMES["by"](column([0, None] * 30))


def test_what_cannot_be_read_is_named_in_one_line():
    class Opaque:
        def __array__(self, dtype=None, copy=None):
            raise RuntimeError("several\nlines")

    class Dataset:
        column_names = ("scores",)

    for scores in (Opaque(), Dataset(), object(), (row for row in P)):
        with pytest.raises(TypeError, match=f"^scores [^\n]*{type(scores).__name__}[^\n]*$"):
            crcx.calibrate(scores, ONES, **FNR)
