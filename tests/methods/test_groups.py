"""`by=` on every call: each member is what the call gives on that group's rows."""

import pickle
import warnings

import numpy as np
import pytest
import scenes
from cases import CASES, items

import crcx
from crcx import CalibrationWarning, losses

pytest.importorskip("scipy")
N = 600
BY, PATIENTS = np.array(["b", "a", "c"])[np.arange(N) * 7 % 3], np.arange(N) // 4
SCORES, TRUTH = items(np.random.default_rng(0), N, 4)
CASES_OF_ONE = np.random.default_rng(1).normal(3 * TRUTH[:, 0]).round(1), TRUTH[:, 0]
GRADES = CASES["quantile"].make(N)
BOXES = [np.fromiter(part, object) for part in scenes.scenes(np.random.default_rng(0), N)]
FNR = {"loss": "false_negative_rate", "alpha": 0.2}
WALK = {"alpha": 0.3, "delta": 0.2}


class Covered(crcx.Loss):
    steps, predict = staticmethod(losses.Miscoverage().steps), staticmethod(losses.Miscoverage().predict)


CALLS = {
    "plain": (crcx.calibrate, (SCORES, TRUTH), FNR),
    "betting": (crcx.calibrate, (SCORES, TRUTH), FNR | {"delta": 0.1, "inequality": "betting", "seed": 3}),
    "channels": (crcx.calibrate_per_class, (SCORES, TRUTH), FNR | {"alpha": [0.1, 0.2, 0.3, 0.4]}),
    "channels with clusters": (crcx.calibrate_per_class, (SCORES, TRUTH), FNR | {"clusters": PATIENTS, "curve": False}),
    "pooled": (crcx.calibrate_per_class, (SCORES, TRUTH), {"loss": losses.FalseNegativeRate(pooled=2), "alpha": 0.2}),
    "classes": (crcx.calibrate_per_class, GRADES, {"loss": "miscoverage", "alpha": 0.3, "delta": 0.3}),
    "widened": (crcx.calibrate_per_class, GRADES, {"loss": "ordinal_divergence", "alpha": 0.1}),
    "weighted": (
        crcx.calibrate_per_class,
        GRADES,
        {"loss": "ordinal_weighted", "alpha": 0.2, "weights": PATIENTS / N + 0.7},
    ),
    "own sets": (crcx.calibrate_per_class, GRADES, {"loss": Covered(), "alpha": 0.2}),
    "outputs": (crcx.calibrate_per_class, CASES["interval"].make(N), {"loss": "interval_miss", "alpha": 0.2}),
    "boxes": (crcx.calibrate_per_class, BOXES, {"loss": "box_miss", "alpha": 0.2}),
    "ranks": (crcx.learn_then_test, CASES_OF_ONE, WALK | {"loss": "selective_risk"}),
    "seeded": (crcx.learn_then_test, CASES_OF_ONE, WALK | {"loss": "selective_risk", "seed": 1}),
    "clustered walk": (
        crcx.learn_then_test,
        (SCORES, TRUTH),
        WALK | {"loss": "false_discovery_rate", "seed": 1, "clusters": PATIENTS},
    ),
    "recall": (crcx.calibrate_binary, CASES_OF_ONE, {"recall": 0.9, "clusters": PATIENTS}),
    "two sides": (crcx.calibrate_binary, CASES_OF_ONE, {"recall": 0.9, "precision": 0.6, "delta": 0.2}),
}


def of_rows(options, rows):
    return {name: value[rows] if name in ("clusters", "weights") else value for name, value in options.items()}


@pytest.mark.parametrize("name", CALLS)
def test_each_member_is_the_call_on_its_own_rows(small_chunks, tmp_path, name):
    call, data, options = CALLS[name]
    grouped = call(*data, by=BY, **options)
    clusters = {"clusters": options.get("clusters")}
    grouped.save(tmp_path / "all.json")
    loss = options.get("loss") if name.startswith("own") else None
    loaded = crcx.load(tmp_path / "all.json", loss=loss)
    sets, found = loaded.predict(data[0], BY), loaded.evaluate(*data, BY, **clusters)
    monitor = loaded.monitor(limit=0.45).update(*data, BY, **clusters)
    assert isinstance(grouped, crcx.PerGroup)
    assert list(grouped) == list(found) == ["a", "b", "c"]
    assert loaded == grouped
    assert str(loaded) == str(grouped)
    assert loss or pickle.loads(pickle.dumps(grouped)) == grouped
    for group, member in grouped.items():
        rows = np.flatnonzero(group == BY)
        own, own_clusters = [part[rows] for part in data], of_rows(clusters, rows) if "clusters" in options else {}
        alone = call(*own, **of_rows(options, rows))
        assert member == alone
        assert f"group {group!r}" in str(member)
        np.testing.assert_equal([sets[row] for row in rows], list(alone.predict(own[0])))
        assert str(found[group]) == str(alone.evaluate(*own, **own_clusters))
        risks = {key: risk for key, risk in monitor.risk.items() if group == key[0]}
        expected = alone.monitor(limit=0.45).update(*own, **own_clusters).risk
        np.testing.assert_allclose(
            list(risks.values()), list(expected.values()) if isinstance(expected, dict) else [expected]
        )
        member.save(tmp_path / "one.json")
        assert crcx.load(tmp_path / "one.json", loss=loss) == alone


@pytest.mark.parametrize("name", ["plain", "widened", "channels", "ranks", "two sides"])
def test_batches_frames_and_a_saved_monitor(tmp_path, name):
    call, data, options = CALLS[name]
    grouped = call(*data, by=BY, **options)
    batches = [(*(part[rows] for part in data), BY[rows]) for rows in np.split(np.arange(N), 4)]
    assert str(grouped.evaluate_batches(batches)) == str(grouped.evaluate(*data, BY))
    (monitor := grouped.monitor().update(*data, BY)).save(tmp_path / "monitor.json")
    assert str(crcx.load(tmp_path / "monitor.json")) == str(pickle.loads(pickle.dumps(monitor))) == str(monitor)
    pytest.importorskip("pandas")
    assert grouped.to_frame().index.names == ["group", "class"][: 2 if call is crcx.calibrate_per_class else 1]


def test_a_walk_that_fails_in_one_group_keeps_nothing_there(tmp_path):
    scores, right = CASES_OF_ONE[0], np.where(BY == "b", np.arange(N) % 2, CASES_OF_ONE[1])
    with pytest.warns(CalibrationWarning, match="^Group 'b': Nothing is certified"):
        grouped = crcx.learn_then_test(scores, right, loss="selective_risk", by=BY, alpha=0.2, delta=0.2)
    grouped.save(tmp_path / "cal.json")
    for result in (grouped, crcx.load(tmp_path / "cal.json")):
        assert result == grouped
        assert [result.predict(scores, BY)[group == BY].any() for group in "abc"] == [True, False, True]
        assert "not certified" in str(result)
        assert "no threshold is certified" in str(result["b"])
        assert result.monitor().update(scores, right, BY).n == result.predict(scores, BY).sum()
    with pytest.warns(CalibrationWarning, match="'z' had no calibration samples, so their sets are the smallest"):
        assert not grouped.predict([9.0], ["z"]).any()


@pytest.mark.parametrize(
    "targets", [{"recall": 0.9}, {"precision": 0.8, "delta": 0.2}, {"recall": 0.9, "specificity": 0.9}]
)
@pytest.mark.parametrize("positives", [0, 2])
def test_a_side_that_fails_in_one_group_decides_nothing_there(tmp_path, targets, positives):
    scores, sick = CASES_OF_ONE[0], CASES_OF_ONE[1] & (BY != "b")
    sick[np.flatnonzero(BY == "b")[:positives]] = True
    with pytest.warns(CalibrationWarning, match="^Group 'b': No case is called"):
        grouped = crcx.calibrate_binary(scores, sick, by=BY, **targets)
    grouped["b"].save(tmp_path / "b.json")
    decided = {-1, 1} if positives and "specificity" in targets else {-1}
    assert set(grouped.predict(scores, BY)[BY == "b"]) == set(crcx.load(tmp_path / "b.json").predict(scores)) == decided
    assert not grouped.monitor().update(scores, sick, BY).alarm
    with pytest.warns(CalibrationWarning, match="go to review"):
        assert grouped.predict([9.0, -9.0], ["z", "z"]).tolist() == [-1, -1]


def test_a_monitor_names_the_group_and_class_that_broke():
    monitor = crcx.calibrate_per_class(SCORES, TRUTH, by=BY, **FNR).monitor()
    later = SCORES - 3 * ((BY == "c")[:, None] & (np.arange(4) == 2))
    assert "RAISED for group and class ('c', 2)," in " ".join(str(monitor.update(later, TRUTH, BY)).split())


AGES = np.arange(N) % 2 * 10
COLUMNS = {
    "tuple": lambda *columns: columns,
    "rows": lambda *columns: list(zip(*(column.tolist() for column in columns), strict=True)),
    "pandas": lambda *columns: pytest.importorskip("pandas").DataFrame(dict(zip("xy", columns, strict=False))),
    "polars": lambda *columns: pytest.importorskip("polars").DataFrame(dict(zip("xy", columns, strict=False))),
    "arrow": lambda *columns: pytest.importorskip("pyarrow").table(dict(zip("xy", columns, strict=False))),
}


@pytest.mark.parametrize("form", COLUMNS)
def test_several_columns(tmp_path, form):
    columns = COLUMNS[form]
    crcx.calibrate(SCORES, TRUTH, by=columns(BY, AGES), **FNR).save(tmp_path / "cal.json")
    grouped, rows = crcx.load(tmp_path / "cal.json"), (BY == "c") & (AGES == 10)
    assert list(grouped) == [(site, age) for site in "abc" for age in (0, 10)]
    assert grouped["c", 10] == crcx.calibrate(SCORES[rows], TRUTH[rows], **FNR)
    assert grouped.evaluate(SCORES, TRUTH, columns(BY, AGES))["c", 10].risk == pytest.approx(
        grouped["c", 10].empirical_risk
    )
    assert list(crcx.calibrate(SCORES, TRUTH, by=columns(BY), **FNR)) == ["a", "b", "c"]
    clustered = crcx.calibrate(SCORES, TRUTH, clusters=columns(PATIENTS, AGES), **FNR)
    assert clustered == crcx.calibrate(SCORES, TRUTH, clusters=PATIENTS * 100 + AGES, **FNR)
    batched = crcx.calibrate_batches([(SCORES, TRUTH, columns(PATIENTS, PATIENTS))], **FNR)
    assert batched.n == len(set(PATIENTS[TRUTH.any(1)]))
    monitor = clustered.monitor().update(SCORES, TRUTH, clusters=columns(PATIENTS, AGES))
    with pytest.raises(ValueError, match="entered already"):
        monitor.update(SCORES, TRUTH, clusters=columns(PATIENTS, AGES * 1.0))


def test_a_tuple_of_plain_values_is_one_column():
    assert list(crcx.calibrate(SCORES, TRUTH, by=tuple(BY.tolist()), **FNR)) == ["a", "b", "c"]
    assert crcx.calibrate(SCORES, TRUTH, by=BY, **FNR) == crcx.calibrate(SCORES, TRUTH, by=BY, **FNR)
    with pytest.raises(ValueError, match="by must have one entry for each of the 600 rows, not 5"):
        crcx.calibrate(SCORES, TRUTH, by=(BY, AGES[:5]), **FNR)


@pytest.mark.parametrize(
    ("data", "options"),
    [
        ((SCORES, TRUTH), FNR),
        ((SCORES, TRUTH), FNR | {"clusters": PATIENTS, "delta": 0.3}),
        (GRADES, {"loss": "ordinal_divergence", "alpha": 0.1}),
        (CASES_OF_ONE, WALK | {"loss": "selective_risk", "alpha": 0.6}),
    ],
)
def test_validate_splits_each_group_as_if_it_were_alone(data, options):
    options = options | {"splits": 6, "seed": 2}
    found = crcx.validate(*data, by=BY, **options)
    for place, group in enumerate("abc"):
        alone = crcx.validate(*(part[group == BY] for part in data), **of_rows(options, group == BY))
        assert str(found[group]) == str(alone)
        np.testing.assert_equal([found[group].risks, found.lambda_hats[:, place]], [alone.risks, alone.lambda_hats])
    risks = [own.risks for own in found.values()]
    assert ((np.min(risks, 0) <= found.risks) & (found.risks <= np.max(risks, 0))).all()
    assert str(pickle.loads(pickle.dumps(found))) == str(found)


def test_validate_warns_of_groups_that_cannot_be_split_and_refuses_those_that_cannot_be_served():
    by = np.where(np.arange(N) == 0, "one", BY)
    with pytest.warns(CalibrationWarning, match="Group 'one'.*too few to split"):
        assert np.isnan(crcx.validate(SCORES, TRUTH, by=by, splits=4, seed=0, **FNR)["one"].risk)
    scores = np.where(np.isin(BY, ["b", "c"])[:, None], -np.inf, SCORES)
    with pytest.raises(crcx.InfeasibleError, match="(?s)^Group 'b': No threshold reaches.*Group 'c': No threshold"):
        crcx.validate(scores, TRUTH, by=BY, splits=4, seed=0, **FNR)


def test_validate_tests_the_starts_of_the_users_call():
    options = WALK | {"loss": "selective_risk", "splits": 3, "seed": 0}
    assert "rows set aside" in str(crcx.validate(*CASES_OF_ONE, inequality="hoeffding_bentkus", **options))
    ranked = crcx.validate(*CASES_OF_ONE, **options | {"fraction": 0.999, "splits": 1})
    assert "At ranks." in str(ranked)
    left_out = (np.delete(np.array(CASES_OF_ONE), row, 1) for row in range(0, N, 7))
    expected = {crcx.learn_then_test(*rows, loss="selective_risk", **WALK).lambda_hat for rows in left_out}
    assert ranked.lambda_hats[0] in expected
    with pytest.raises(ValueError, match="ranks are for selective risk"):
        crcx.validate(SCORES, TRUTH, **options | {"loss": "false_discovery_rate", "starts": "ladder"})


def test_what_each_result_has_its_neighbours_have():
    triage = crcx.calibrate_binary(*CASES_OF_ONE, recall=0.9, delta=0.1, clusters=PATIENTS)
    assert (triage.delta, triage.n) == (0.1, 150)
    online, cal = (
        call(*GRADES, loss="ordinal_divergence", alpha=0.1) for call in (crcx.calibrate_online, crcx.calibrate)
    )
    assert (online.alpha, str(online.evaluate(*GRADES, by=BY))) == (0.1, str(cal.evaluate(*GRADES, by=BY)))
    np.testing.assert_equal(online.predict_mask(GRADES[0]), cal.predict_mask(GRADES[0]))
    assert [crcx.required_n(0.1, delta=0.1, inequality=name) for name in (None, "betting", "hoeffding")] == [
        22,
        25,
        116,
    ]
    call, data, options = CALLS["ranks"]
    assert call(*data, workers=1, **options) == call(*data, **options)


@pytest.mark.parametrize("name", ["plain", "channels", "ranks", "two sides"])
def test_columns_of_groups_that_changed_places_are_refused(tmp_path, name):
    call, data, options = CALLS[name]
    by = pytest.importorskip("pandas").DataFrame({"smoker": np.arange(N) % 2, "male": np.arange(N) // 2 % 2})
    with warnings.catch_warnings(action="ignore"):  # a side may fail in so small a group
        call(*data, by=by, **options).save(tmp_path / "cal.json")
    grouped = pickle.loads(pickle.dumps(crcx.load(tmp_path / "cal.json")))
    np.testing.assert_equal(grouped.predict(data[0], by), grouped.predict(data[0], by.to_numpy()))
    for moved in (by[["male", "smoker"]], (by["male"], by["smoker"])):
        for use in (grouped.evaluate, grouped.monitor().update, lambda scores, _, by: grouped.predict(scores, by)):
            with pytest.raises(ValueError, match="the columns of by are 'male', 'smoker'"):
                use(*data, moved)
