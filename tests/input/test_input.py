import math
import tracemalloc

import numpy as np
import pytest
from cases import CASES, facts

import crcx
from crcx.losses import FalseNegativeRate, Miscoverage, OrdinalWeighted


def unaligned(array):
    moved = np.ndarray(array.shape, array.dtype, bytearray(array.nbytes + 1), 1)
    moved[...] = array
    return moved


def read_only(array):
    return np.broadcast_to(array, array.shape)


def frame(library, **options):
    def make(array):
        module = pytest.importorskip(library)
        return (module.Series if array.ndim == 1 else module.DataFrame)(array, **options)

    return make


def tensor(array):
    return pytest.importorskip("torch").tensor(array, requires_grad=array.dtype.kind == "f")


FORMS = {
    "lists": np.ndarray.tolist,
    "list of arrays": list,
    "fortran": np.asfortranarray,
    "strided": lambda array: array.repeat(2, 0)[::2],
    "backwards": lambda array: array[::-1].copy()[::-1],
    "swapped": lambda array: array.astype(array.dtype.newbyteorder()),
    "unaligned": unaligned,
    "read-only": read_only,
    "objects": lambda array: array.astype(object),
    "long double": lambda array: array.astype(np.longdouble),
    "nothing masked": np.ma.masked_array,
    "pandas": frame("pandas"),
    "pandas nullable": lambda array: frame("pandas")(array).astype(
        {"f": "Float64", "i": "Int64", "b": "boolean"}[array.dtype.kind]
    ),
    "pandas of arrays": lambda array: pytest.importorskip("pandas").Series(list(array)),
    "polars": frame("polars"),
    "tensor": tensor,
    "list of tensors": lambda array: list(tensor(array)),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("name", ["hull", "misses", "interval"])
def test_any_form_gives_the_same_bits(small_chunks, name, form):
    (scores, labels), loss = CASES[name].make(60), CASES[name].loss
    expected, before = crcx.calibrate(scores, labels, loss=loss, alpha=0.05), scores.copy()
    cal = crcx.calibrate(FORMS[form](scores), FORMS[form](labels), loss=loss, alpha=0.05, curve=False)
    assert facts(cal) == facts(expected)
    assert np.array_equal(cal.predict(FORMS[form](scores)), expected.predict(scores))
    assert np.array_equal(scores, before)


@pytest.mark.parametrize("dtype", ["f2", ">f2", "u1", "i1", "u2", "i4", "u8", "?"])
def test_narrow_scores_are_their_values(cpu_path, dtype):
    rng = np.random.default_rng(0)
    scores, truth = rng.uniform(0, 120, (40, 70)).astype(dtype), rng.random((40, 70)) < 0.3
    cals = [
        crcx.calibrate(given, truth, loss="false_negative_rate", alpha=0.2) for given in (scores, scores.astype(float))
    ]
    assert cals[0] == cals[1]


@pytest.mark.parametrize("library", ["ml_dtypes", "torch", "stand-in"])
def test_bfloat16_and_gradients(library):
    class Tensor:
        """The little of PyTorch that crcx uses, for where it is not installed."""

        def __init__(self, dtype="torch.bfloat16", attached=True):
            self.dtype, self.attached = dtype, attached

        def detach(self):
            return Tensor(self.dtype, False)

        def float(self):
            return Tensor("torch.float32", self.attached)

        def __array__(self, dtype=None, copy=None):
            assert self.dtype == "torch.float32"
            assert not self.attached
            return values

    values = np.arange(64, dtype=np.float32).reshape(32, 2) / 64
    scores = Tensor()
    if library != "stand-in":
        module = pytest.importorskip(library)
        scores = tensor(values).bfloat16() if library == "torch" else values.astype(module.bfloat16)
    cals = [crcx.calibrate(given, values >= 0, loss="false_negative_rate", alpha=0.2) for given in (scores, values)]
    assert cals[0] == cals[1]


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_a_memory_map_is_never_copied_whole(tmp_path, dtype):
    scores = np.lib.format.open_memmap(tmp_path / "scores.npy", "w+", dtype, (300, 100_000))
    scores[:], truth = 0.5, np.broadcast_to(np.arange(100_000) % 4 == 0, scores.shape)
    tracemalloc.start()
    cal = crcx.calibrate(scores, truth, loss="false_negative_rate", alpha=0.1, curve=False, workers=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert cal.lambda_hat == 0.5
    assert peak < 0.15 * (scores.nbytes + truth.nbytes)


def test_masked_and_sparse_input_is_refused_by_name():
    masked = np.ma.masked_less(np.eye(3), 1)
    for scores in (masked, list(masked)):
        for loss, labels in (("false_negative_rate", np.eye(3)), ("miscoverage", [0, 1, 2])):
            with pytest.raises(TypeError, match="scores is a masked array"):
                crcx.calibrate(scores, labels, loss=loss, alpha=0.5)
    with pytest.raises(TypeError, match="scores is a masked array"):
        crcx.calibrate([[row] for row in masked], np.ones((3, 1, 3)), loss="false_negative_rate", alpha=0.5)
    with pytest.raises(TypeError, match="labels is a sparse"):
        crcx.calibrate(np.eye(3), pytest.importorskip("scipy.sparse").eye(3), loss="false_negative_rate", alpha=0.5)


P, Y = np.full((4, 2), 0.5), [0, 1, 0, 1]


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        *[({"alpha": alpha}, ValueError, "alpha") for alpha in (0, 1, -0.1, 10, math.nan, math.inf)],
        *[({"alpha": alpha}, TypeError, "alpha") for alpha in ("0.1", None, True, [0.1, 0.2])],
        ({"loss": "recall"}, ValueError, "false_negative_rate"),
        ({"loss": Miscoverage}, TypeError, r"Miscoverage\(\)"),
        ({"loss": "hierarchical_distance"}, ValueError, "parents"),
        ({"loss": "selective_risk", "scores": Y}, ValueError, "learn_then_test"),
        ({"loss": "false_discovery_rate", "labels": P * 2, "delta": 0.1}, ValueError, "learn_then_test"),
        ({"loss": OrdinalWeighted([1, 2, 3])}, ValueError, "class_weights has 3"),
        ({"loss": Miscoverage(classes=["a", "b", "c"])}, ValueError, "classes has 3"),
        ({"loss": FalseNegativeRate(), "labels": np.ones((4, 3))}, ValueError, r"\(4, 2\).*\(4, 3\)"),
        ({"loss": FalseNegativeRate(), "labels": [[0, 1]] * 3 + [[0, 2]]}, ValueError, "labels, row 3: 2 .*ignore="),
        ({"loss": FalseNegativeRate(), "labels": [[0, math.nan]] * 4}, ValueError, "labels, row 0: nan .*ignore="),
        ({"loss": FalseNegativeRate(), "labels": [[0, 1]] * 3 + [[1]]}, ValueError, "row 3"),
        ({"loss": FalseNegativeRate(), "labels": 0 * P}, ValueError, "no positive"),
        ({"loss": "false_claim", "labels": P * 4}, ValueError, "labels, row 0: 2"),
        ({"loss": "best_candidate", "labels": P * 4}, ValueError, r"labels, row 0.*\[0, 1\]"),
        ({"loss": "interval_miss", "labels": P * math.inf}, ValueError, "labels, row 0"),
        ({"workers": 0}, ValueError, "workers"),
        ({"workers": 1.5}, TypeError, "workers"),
        ({"curve": "no"}, TypeError, "curve"),
        ({"scores": P[:, 0]}, ValueError, r"\(n, K\)"),
        ({"scores": P[:, :1]}, ValueError, "at least two"),
        ({"scores": P[:0], "labels": []}, ValueError, "no rows"),
        ({"scores": None}, TypeError, "scores"),
        ({"scores": P.astype(complex)}, TypeError, "real numbers"),
        ({"scores": P.astype(str)}, TypeError, "real numbers"),
        ({"scores": [[0.5, 0.5]] * 3 + [[1.0]]}, ValueError, "scores, row 3"),
        ({"scores": [[0.5, 0.5]] * 3 + [[1.0, None]]}, ValueError, "scores, row 3"),
        ({"labels": Y[:3]}, ValueError, "4 rows, not 3"),
        ({"labels": P}, ValueError, "labels"),
        *[({"labels": [0, 1, bad, 1]}, ValueError, "labels, row 2") for bad in (-1, 0.5, math.nan, None, 2**63)],
    ],
)
def test_bad_input_names_its_cause(changes, error, message):
    with pytest.raises(error, match=message):
        crcx.calibrate(**{"scores": P, "labels": Y, "loss": "ordinal_weighted", "alpha": 0.5} | changes)


def test_keys_keep_their_kinds():
    cal = crcx.calibrate(np.eye(3), [0, 1, "x"], loss=Miscoverage(classes=[0, 1, "x"]), alpha=0.5)
    days = np.array(["2020-01-01"] * 3, "M8[D]")
    by_day = crcx.calibrate(np.eye(3), [0, 1, 2], by=days.astype("M8[ns]"), loss="miscoverage", alpha=0.5)
    assert cal.lambda_hat == 1
    assert list(by_day) == ["2020-01-01"]
    assert np.array_equal(by_day.predict(np.eye(3), days), np.eye(3))


def test_what_pandas_knows_is_used_or_refused():
    pd = pytest.importorskip("pandas")
    labels = pd.DataFrame({"grade": pd.Categorical(["mid", "lo", "hi"], ["lo", "mid", "hi"], ordered=True)})
    cal = crcx.calibrate(np.eye(3), labels, loss=OrdinalWeighted(classes=["mid", "lo", "hi"]), alpha=0.5)
    assert cal.loss.order == ("lo", "mid", "hi")
    with pytest.raises(TypeError, match="class_weights"):
        OrdinalWeighted(pd.Series({2: 5, 0: 1, 1: 2}))


def test_the_limits_on_nesting_and_on_samples(monkeypatch):
    endless = []
    endless.append(endless)
    with pytest.raises(ValueError, match="nested more than 64"):
        crcx.calibrate(endless, endless, loss="false_negative_rate", alpha=0.5)
    monkeypatch.setattr("crcx._solver.sources.MOST_SAMPLES", 3)
    with pytest.raises(ValueError, match="4 samples are past"):
        crcx.calibrate(P, Y, loss="miscoverage", alpha=0.5)


@pytest.mark.parametrize("name", ["hull", "misses"])
def test_an_arrow_table_works_wherever_a_frame_does(name):
    arrow = pytest.importorskip("pyarrow")
    (scores, labels), options = CASES[name].make(), {"loss": CASES[name].loss, "alpha": 0.1}
    by, ratios = np.arange(150) % 2, np.linspace(1, 2, 150)

    def answers(form):
        x, y = form(scores), form(labels)
        grouped = crcx.calibrate(x, y, by=form(by), **options)
        shifted = crcx.calibrate_shifted(x, y, form(ratios), **options)
        return [
            crcx.validate(x, y, splits=3, seed=0, **options).sizes,
            grouped.predict(x, form(by)),
            shifted.predict(x, form(ratios)),
            shifted.evaluate(x, y, form(ratios)).losses,
            crcx.calibrate_per_class(x, y, **options).predict(x),
        ]

    def table(array):
        return arrow.table({f"c{k}": column for k, column in enumerate(array.reshape(len(array), -1).T)})

    np.testing.assert_equal(answers(table), answers(np.asarray))


@pytest.mark.parametrize("form", ["array", "chunked", "table", "pandas", "frame"])
def test_an_ordered_arrow_dictionary_gives_the_order(form):
    arrow, pd = pytest.importorskip("pyarrow"), pytest.importorskip("pandas")
    array = arrow.DictionaryArray.from_arrays([1, 0, 2], ["lo", "mid", "hi"], ordered=True)
    series = pd.Series(pd.arrays.ArrowExtensionArray(array))
    forms = {"array": array, "chunked": arrow.chunked_array([array[:1], array[1:]]), "table": arrow.table({"y": array})}
    labels = (forms | {"pandas": series, "frame": series.to_frame()})[form]
    cal = crcx.calibrate(np.eye(3), labels, loss=OrdinalWeighted(classes=["mid", "lo", "hi"]), alpha=0.5)
    assert cal.loss.order == ("lo", "mid", "hi")
    assert cal.empirical_risk == 0
