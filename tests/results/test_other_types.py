"""Calibrated on scores of one floating type, and used on another."""

import itertools
import json
import pickle

import numpy as np
import pytest
import saved_kinds
from cases import CASES

import crcx
from crcx import losses
from crcx._input.precision import PRECISIONS, rounded

ml_dtypes = pytest.importorskip("ml_dtypes")
BF16 = ml_dtypes.bfloat16
TYPES = ["f8", "f4", "f2", BF16]
PAIRS = list(itertools.permutations(TYPES, 2))
WIDER = [("f4", "f8"), ("f2", "f8"), ("f2", "f4"), (BF16, "f4")]
TIED, ONES = np.repeat([0.7, 0.9], 50), np.ones(100, int)
FNR = {"loss": "false_negative_rate", "alpha": 0.1}
WALK = {"loss": "selective_risk", "alpha": 0.2, "delta": 0.1}


@pytest.mark.parametrize("name", list(PRECISIONS)[1:])
def test_rounding_is_that_of_the_type(name):
    rng = np.random.default_rng(0)
    values = np.ldexp(rng.integers(-(2**12), 2**12, 20_000), rng.integers(-40, 8, 20_000)).astype("f4")
    values = values[np.abs(values) <= PRECISIONS[name].largest]
    kind = np.dtype(getattr(ml_dtypes, name, name))
    assert np.array_equal(rounded(values, name), values.astype(kind).astype("f4"))
    assert PRECISIONS[name].largest == float(ml_dtypes.finfo(kind).max)


def misses(scores, tmp_path):
    """Each gives the share of positives that are missed."""
    cal, by = crcx.calibrate(scores, ONES, **FNR), np.arange(100) % 2
    cal.save(tmp_path / "cal.json")
    samples, with_negative = crcx.Samples(range(100)), np.append(scores, 0 * scores[:1])
    return [
        lambda new: 1 - cal.predict(new).mean(),
        lambda new: 1 - cal.predict(list(new[:, None])).mean(),
        lambda new: 1 - cal.predict_mask(new).mean(),
        lambda new: 1 - crcx.load(tmp_path / "cal.json").predict(new).mean(),
        lambda new: 1 - pickle.loads(pickle.dumps(cal)).predict(new).mean(),
        lambda new: cal.evaluate(new, ONES).risk,
        lambda new: cal.evaluate_batches([(new, ONES)]).risk,
        lambda new: cal.monitor().update(new, ONES).risk,
        lambda new: (
            crcx.calibrate(samples.split(scores), samples.split(ONES), **FNR)
            .evaluate(samples.split(new), samples.split(ONES))
            .risk
        ),
        lambda new: crcx.calibrate_batches([(scores, ONES)], **FNR).evaluate(new, ONES).risk,
        lambda new: crcx.calibrate(scores, ONES, by=by, **FNR).evaluate(new, ONES, by).risk,
        lambda new: (
            crcx.calibrate_per_class(scores[:, None], ONES[:, None], **FNR).evaluate(new[:, None], ONES[:, None]).risk
        ),
        lambda new: 1 - crcx.calibrate_shifted(scores, ONES, ONES, **FNR).predict(new, ONES).mean(),
        lambda new: 1 - crcx.calibrate_online(scores, ONES, **FNR).predict(new).mean(),
        lambda new: crcx.calibrate_online(scores, ONES, **FNR).update(new, ONES).risk,
        lambda new: 1 - crcx.calibrate_binary(with_negative, np.append(ONES, 0), recall=0.9).predict(new).mean(),
    ]


@pytest.mark.parametrize(("calibrated", "served"), PAIRS)
def test_every_use_keeps_the_ties(tmp_path, calibrated, served):
    for tied in (TIED, TIED - 0.4):  # one rounds down, and the other up
        for missed in misses(tied.astype(calibrated), tmp_path):
            assert missed(tied.astype(served)) == 0
            assert missed((tied - 0.01).astype(served)) == 0.5


@pytest.mark.parametrize(("calibrated", "served"), PAIRS)
@pytest.mark.parametrize(
    ("loss", "sign", "label"),
    [
        (losses.FalseNegativeRate(lower_is_better=True), -1, [1]),
        (losses.FalsePositiveRate(), -1, [0]),
        (losses.FalsePositiveRate(lower_is_better=True), 1, [0]),
        (losses.FalseClaim(), -1, [0]),
        (losses.Exceeds("false_negative_rate"), 1, [1]),
        (losses.Miscoverage(), 1, 0),
        (losses.Cascade(), -1, [0, 1]),
        (losses.FalseDiscoveryRate(), -1, [0, 0]),
    ],
)
def test_each_cut_off_stays_on_the_safe_side_of_its_ties_and_no_further(loss, sign, label, calibrated, served):
    width = 2 if isinstance(loss, (losses.Miscoverage, losses.FalseDiscoveryRate)) else 1
    for tie in (0.7, 0.3, -0.7):
        scores, labels = np.full((50, width), tie), np.array([label] * 50)
        cal = crcx.calibrate(scores.astype(calibrated), labels, loss=loss, alpha=0.1)
        assert cal.evaluate(scores.astype(served), labels).risk == 0
        assert cal.evaluate((scores - sign * 0.01).astype(served), labels).risk == 1


def near(value, kind):
    """Every number of that type round a value, or many, with those at which other types round the other way."""
    steps = np.concatenate([np.arange(-300, 300) * 2.0**-bits for bits in (9, 12, 25)])
    middles = value + steps * 2.0 ** np.floor(np.log2(abs(value) or 2.0**-14))
    middles = middles.astype(kind)
    return np.concatenate([middles, np.nextafter(middles, 9), np.nextafter(middles, -9)])


@pytest.mark.parametrize(("calibrated", "served"), WIDER)
@pytest.mark.parametrize("value", [0.7, 0.5, -0.5, 0.3, 0])
def test_wider_scores_at_a_cut_off_get_the_very_sets_of_their_roundings(calibrated, served, value):
    pytest.importorskip("scipy")
    scores, new = np.repeat([value - 1, value, value + 1], 100).astype(calibrated), near(value, served)
    for cal in (
        crcx.calibrate(scores[100:200], ONES, **FNR),
        crcx.calibrate(scores[100:200], 0 * ONES, loss="false_positive_rate", alpha=0.1),
        crcx.calibrate(scores[100:200].reshape(50, 2), np.zeros((50, 2)), loss="false_discovery_rate", alpha=0.1),
        crcx.learn_then_test(scores, np.arange(300) >= 100, **WALK),
        crcx.learn_then_test(scores, np.arange(300) >= 200, starts=value + 0.01, **WALK),
        *(
            crcx.calibrate_binary(scores, np.arange(300) >= 100, **{name: 0.9}, delta=0.1)
            for name in ("recall", "precision")
        ),
        *(
            crcx.calibrate_binary(scores, np.arange(300) >= 200, **{name: 0.9}, delta=0.1)
            for name in ("specificity", "npv")
        ),
    ):
        assert np.array_equal(cal.predict(new), cal.predict(new.astype(calibrated)))


@pytest.mark.parametrize("name", CASES)
def test_and_so_with_every_loss(small_chunks, name):
    scores, labels = CASES[name].make()
    cal = crcx.calibrate(scores.astype("f2"), labels, loss=CASES[name].loss, alpha=0.3)
    for new in (scores, scores.astype("f4"), list(scores)):
        assert np.array_equal(cal.predict(new), cal.predict(np.array(new).astype("f2")))
    np.testing.assert_equal(cal.evaluate(scores, labels).losses, cal.evaluate(scores.astype("f2"), labels).losses)


def test_a_saturated_sigmoid(tmp_path):
    crcx.calibrate(np.ones(100, BF16), ONES, **FNR).save(tmp_path / "cal.json")
    assert json.loads((tmp_path / "cal.json").read_text())["inputs"]["dtype"] == "bfloat16"
    cal = crcx.load(tmp_path / "cal.json")
    assert (cal.lambda_hat, cal.predict(np.float32([0.999, 0.99])).tolist()) == (1, [True, False])


@pytest.mark.parametrize(
    "loss",
    [
        losses.OrdinalWeighted(),
        losses.OrdinalDivergence(),
        losses.OrdinalCost(),
        losses.Miscoverage(rule="aps"),
        losses.Miscoverage(rule="nonempty"),
        losses.FalseNegativeRate(rule="adaptive"),
    ],
    ids=repr,
)
def test_entry_points_have_a_margin_for_float32_and_refuse_16_bits(loss):
    for low in (0.35, 0.3, 0.1, 0.45):
        p, y = np.tile([low, 1 - low], (100, 1)), np.arange(100) % 2
        calls = [crcx.calibrate, crcx.calibrate_per_class]
        if isinstance(loss, losses.FalseNegativeRate):
            y, calls = np.eye(2)[y], calls[:1]
        for cal in (call(p, y, loss=loss, alpha=0.1) for call in calls):
            assert cal.evaluate(p.astype("f4"), y).risk == 0
            assert cal.evaluate(np.float32(p + np.array([-1e-5, 1e-5])), y).risk == 0.5
    for kind in ("f2", BF16):
        with pytest.raises(ValueError, match="calibrated on float64.*Calibrate on scores of b?float16"):
            cal.predict(p.astype(kind))


@pytest.mark.parametrize(
    "form", [np.asarray, list, lambda rows: [{"boxes": own[:, :4].astype("f4"), "scores": own[:, 4]} for own in rows]]
)
def test_boxes(form):
    found, objects = np.array([[[0, 0, 8, 8, 0.7]]] * 50), [[[0, 0, 8, 8]]] * 50
    for calibrated, served in (("f8", "f4"), ("f2", "f8")):
        cal = crcx.calibrate(form(found.astype(calibrated)), objects, loss="missed_objects", alpha=0.1)
        assert cal.evaluate(form(found.astype(served)), objects).risk == 0
    with pytest.raises(ValueError, match="Calibrate on scores of float16"):
        crcx.calibrate(form(found), objects, loss="missed_objects", alpha=0.1).predict(form(found.astype("f2")))


def test_the_corners_of_wider_boxes_are_rounded():
    found, objects = np.array([[[0.1, 0.1, 7.7, 7.7, 0.7]]] * 50), [[[0, 0, 8, 8]]] * 50
    cal = crcx.calibrate(found.astype("f2"), objects, loss="box_miss", alpha=0.1)
    assert np.array_equal(cal.predict(found), cal.predict(found.astype("f2")))


@pytest.mark.parametrize("target", ["walk", "precision", "npv"])
def test_after_a_walk_the_narrower_type_must_keep_the_next_breakpoint_apart(tmp_path, target):
    pytest.importorskip("scipy")
    truth = np.arange(300) >= 150
    for below, is_apart in ((0.6, True), (0.7 - 1e-6, False)):
        scores = np.where(truth, 0.7, below)
        if target == "walk":
            cal = crcx.learn_then_test(scores, truth, **WALK)
        else:
            cal = crcx.calibrate_binary(scores, truth, delta=0.1, **{target: 0.8})
        cal.save(tmp_path / "cal.json")
        cal = crcx.load(tmp_path / "cal.json")
        for kind in ("f4", "f2", BF16):
            if is_apart or kind == "f4":
                assert np.array_equal(cal.predict(scores.astype(kind)), truth)
            else:
                with pytest.raises(ValueError, match="cannot tell the last score that was certified from the next"):
                    cal.predict(scores.astype(kind))


def test_a_case_that_the_two_sides_would_call_differently_goes_to_review():
    scores, truth = np.repeat([0.1, 0.7 - 1e-6, 0.7, 0.9], 50), np.arange(200) >= 100
    cal = crcx.calibrate_binary(scores, truth, recall=0.9, specificity=0.9)
    assert cal.predict(scores)[::50].tolist() == [0, 0, 1, 1]
    assert cal.predict(scores.astype("f2"))[::50].tolist() == [0, -1, -1, 1]
    alone = crcx.calibrate_binary(scores, truth, specificity=0.9)
    assert alone.predict(scores.astype("f2"))[::50].tolist() == [0, 0, 0, 1]


@pytest.mark.parametrize(("labelled", "new"), PAIRS)
def test_select_rounds_both_to_the_narrower(labelled, new):
    scores, labels = np.repeat([0.1, 0.3, 0.7, 0.9], 100), np.arange(400) >= 300
    assert np.array_equal(crcx.select(scores.astype(labelled), labels, scores.astype(new), fdr=0.1).mask, labels)


def test_a_file_without_a_type_takes_only_the_rules_for_monotone_cut_offs():
    cal = crcx.load(saved_kinds.FOLDER / "cutoff.json")
    for kind in TYPES:
        tie = np.full((1, 5), cal.lambda_hat).astype(kind)
        assert cal.predict(tie).all()
        assert not cal.predict(tie - np.array(0.01, kind)).any()
    ordinal, p = crcx.load(saved_kinds.FOLDER / "quantile.json"), CASES["quantile"].make()[0].astype("f2")
    assert np.array_equal(ordinal.predict(p), ordinal.loss.predict(p, ordinal.lambda_hat))


def test_blocks_of_dask_and_columns_of_pandas():
    da, pd = pytest.importorskip("dask.array"), pytest.importorskip("pandas")
    cal = crcx.calibrate(da.from_array(TIED, 30), ONES, **FNR)
    assert cal.predict(da.from_array(TIED.astype("f4"), 30)).all().compute()
    for kind in ("Float32", "float[pyarrow]"):
        assert cal.predict(pd.DataFrame({"a": TIED, "b": TIED}, dtype=kind)).all()
