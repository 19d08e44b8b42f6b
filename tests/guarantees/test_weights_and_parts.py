"""Weights, clusters, groups and classes."""

import math
import warnings
from fractions import Fraction

import numpy as np
import oracle
import pytest
import twins
from cases import CASES, Overrun, curve_facts, facts, probabilities
from hypothesis import given
from hypothesis import strategies as st

import crcx
from crcx import CalibrationWarning, StepLosses, losses
from crcx._solver import sources

ROWS = oracle.step_rows(points=st.integers(0, 9).map(float))


class Given(crcx.Loss):
    def steps(self, scores, labels):
        return StepLosses(scores, labels)


def or_largest(lam):
    return math.inf if lam is None else lam


@given(ROWS, oracle.LEVELS, st.randoms(), st.booleans())
def test_drift_equals_the_oracle(small_chunks, rows, alpha, random, curve):
    weights = [Fraction(random.randint(0, 10), 10) for _ in rows]
    with warnings.catch_warnings(action="ignore"):
        cal = StepLosses(*oracle.as_floats(rows)).calibrate(
            alpha=float(alpha), weights=list(map(float, weights)), curve=curve
        )
    assert cal.lambda_hat == or_largest(oracle.lambda_hat(rows, alpha, weights=weights))


@given(ROWS, oracle.LEVELS, st.randoms(), st.sampled_from([1, 1e-200, 3e200]))
def test_shift_equals_the_oracle_on_any_scale(rows, alpha, random, unit):
    ratios, new = [1] + [random.randint(0, 10) for _ in rows[1:]], [0, 1, 3, 10, 1000]
    with warnings.catch_warnings(action="ignore"):
        cal = crcx.calibrate_shifted(
            *oracle.as_floats(rows), np.multiply(ratios, unit), loss=Given(), alpha=float(alpha)
        )
        found = cal.lambda_hat(np.multiply(new, unit))
    assert found.tolist() == [or_largest(oracle.lambda_hat(rows, alpha, weights=ratios, test_weight=w)) for w in new]


def test_too_little_weight_says_how_much_is_needed():
    with pytest.warns(CalibrationWarning, match="total weight, 5, is too small.*total weight of 9"):
        StepLosses.from_scores(range(10)).calibrate(alpha=0.1, weights=np.full(10, 0.5))
    cal = crcx.calibrate_shifted(np.zeros(20), np.arange(20), np.ones(20), loss="interval_miss", alpha=0.1)
    with pytest.warns(CalibrationWarning, match="1 of 2 rows.*total weight of 20; 45 is needed"):
        assert cal.predict([0, 0], [1, 5]).tolist() == [[-18, 18], [-math.inf, math.inf]]
    assert cal.evaluate([0, 0], [18.5, 18.5], [1, 2]).losses.tolist() == [1, 0]


def test_a_rise_inside_a_cluster_names_the_users_row():
    with pytest.raises(ValueError, match="row 2"):
        StepLosses([[0]] * 3, [[1, 0], [1, 0], [0, 0.1]]).calibrate(alpha=0.6, clusters=[0, 0, 0])


ROW_OPTIONS = {"clusters": np.arange(400) // 3, "weights": np.linspace(0.5, 1, 400)}


@pytest.mark.parametrize("name", ["quantile", "misses", "interval"])
@pytest.mark.parametrize("option", ["none", "curve", "delta", "betting", *ROW_OPTIONS])
def test_each_group_is_calibrated_alone(small_chunks, name, option):
    (scores, labels), loss = CASES[name].make(400), CASES[name].loss
    by, alpha = np.random.default_rng(0).choice(["x", "y"], 400), {"x": 0.1, "y": 0.12}
    plain = {
        "curve": {"curve": False},
        "delta": {"delta": 0.2},
        "betting": {"delta": 0.2, "inequality": "betting", "seed": 3},
    }

    def options(rows):
        return {option: ROW_OPTIONS[option][rows]} if option in ROW_OPTIONS else plain.get(option, {})

    result = crcx.calibrate(scores, labels, by=by, loss=loss, alpha=alpha, **options(slice(None)))
    sets, evaluation = result.predict(scores, by), result.evaluate(scores, labels, by)
    assert list(result) == list(evaluation) == ["x", "y"]
    for group, cal in result.items():
        rows = by == group
        alone = crcx.calibrate(scores[rows], labels[rows], loss=loss, alpha=alpha[group], **options(rows))
        assert cal == alone
        assert facts(cal) == facts(alone)
        if option != "curve":
            assert curve_facts(cal.curve) == curve_facts(alone.curve)
        assert np.array_equal(sets[rows], alone.predict(scores[rows]))
        assert repr(evaluation[group]) == repr(alone.evaluate(scores[rows], labels[rows]))


def test_small_empty_and_unseen_groups_get_the_largest_set_and_a_hopeless_one_is_refused():
    scores = [[0.9]] * 20 + [[0.5]] * 2 + [[-math.inf]] * 20
    by, alpha = (
        ["big"] * 20 + ["small"] * 2 + ["hopeless"] * 20,
        dict.fromkeys(["big", "small", "hopeless", "empty"], 0.1),
    )
    with pytest.raises(crcx.InfeasibleError, match="^Group 'hopeless': No threshold reaches[^\n]*\nGive each"):
        crcx.calibrate(scores, [[1]] * 42, by=by, loss="false_negative_rate", alpha=alpha)
    scores[22:] = [[0.2]] * 20
    with pytest.warns(CalibrationWarning, match=r"(?s)'small'.*n = 9.*'empty'.*n = 9"):
        result = crcx.calibrate(scores, [[1]] * 42, by=by, loss="false_negative_rate", alpha=alpha)
    assert [cal.lambda_hat for cal in result.values()] == [0.9, 0.2, -math.inf, -math.inf]
    assert str(result).count("infeasible") == 2
    with pytest.warns(CalibrationWarning, match="'new'"):
        assert result.predict([[0.1]] * 3, ["new", "big", "small"]).tolist() == [[True], [False], [True]]
    with pytest.raises(ValueError, match="scores, row 1"):
        result.predict([[0.1], [math.nan], [math.nan]], ["big", "big", "small"])
    with pytest.raises(ValueError, match="'small'"):
        crcx.calibrate(scores, [[1]] * 42, by=by, loss="false_negative_rate", alpha={"big": 0.1, "hopeless": 0.1})


def test_groups_with_a_users_loss():
    result = crcx.calibrate([0] * 6, [1, 2, 3, 7, 8, 9], by=[5, 5, 5, -1, -1, -1], loss=Overrun(), alpha=5)
    assert result.predict([0, 0], [-1, 5]).tolist() == [8, 2]


@pytest.mark.parametrize("name", ["weighted-greedy", "quantile", "divergence-greedy", "cutoff", "nonempty", "aps"])
def test_per_class_sets_equal_the_twin(name):
    """The hull's twin, whose start is not forced, is in test_grades."""
    (p, y), loss, alpha = CASES[name].make(300), CASES[name].loss, [0.05, 0.1, 0.15, 0.1, 0.08]
    result = crcx.calibrate_per_class(p, y, loss=loss, alpha=alpha)
    lams = [result[k].lambda_hat for k in range(5)]
    assert lams == [crcx.calibrate(p[y == k], y[y == k], loss=loss, alpha=alpha[k]).lambda_hat for k in range(5)]
    for row, found in zip(p.tolist(), result.predict(p).tolist(), strict=True):
        if isinstance(loss, losses.Miscoverage):
            assert found == [twins.miscoverage(loss, row, 0, lams[k])[0][k] for k in range(5)]
            continue
        entries, limits = twins.ordinal_entries(loss, row), lams
        if isinstance(loss, losses.OrdinalDivergence):
            limits = [max(lams[k:] if k > entries.index(0) else lams[: k + 1]) for k in range(5)]
        inside = [k for k in range(5) if entries[k] <= limits[k]]
        assert found == [min(inside), max(inside)]
    assert all(part.risk <= result[k].empirical_risk + 1e-15 for k, part in result.evaluate(p, y).items())


def test_per_class_in_the_users_labels_with_a_class_that_is_absent():
    (p, y), names = probabilities(np.random.default_rng(0), 200, 3), np.array(["high", "low", "medium"])
    loss = losses.OrdinalWeighted(classes=names, order=["low", "medium", "high"])
    with pytest.warns(CalibrationWarning, match="Class 'high': 0 samples"):
        result = crcx.calibrate_per_class(p[y > 0], names[y[y > 0]], loss=loss, alpha=dict.fromkeys(names, 0.1))
    assert list(result) == ["high", "low", "medium"]
    assert result.predict_mask(p)[:, 0].all()
    assert set(result.predict(p)[:, 1]) == {"high"}


@pytest.mark.parametrize("form", ["masks", "map", "ragged map"])
def test_per_channel_recall(form):
    rng = np.random.default_rng(0)
    scores, classes = rng.random((40, 3, 4, 5)), rng.choice([0, 1, 2, 255], (40, 4, 5))
    masks = classes[:, None] == np.arange(3)[:, None, None]
    if form == "ragged map":
        masks[0, :, 2:] = False
    given = {
        "masks": (scores, masks),
        "map": (scores, classes),
        "ragged map": ([scores[0, :, :2], *scores[1:]], [classes[0, :2], *classes[1:]]),
    }[form]
    result = crcx.calibrate_per_class(*given, loss=losses.FalseNegativeRate(ignore=255), alpha=0.1)
    for k in range(3):
        alone = crcx.calibrate(scores[:, k], masks[:, k], loss="false_negative_rate", alpha=0.1)
        assert facts(result[k]) == facts(alone)
        assert np.array_equal(result.predict(given[0])[1][k], scores[1, k] >= alone.lambda_hat)
        assert result.evaluate(*given)[k].risk == pytest.approx(alone.empirical_risk)


def test_what_per_class_refuses():
    with pytest.raises(ValueError, match="labels, row 1: 3 is not a class"):
        crcx.calibrate_per_class(np.ones((2, 3)), [0, 3], loss="false_negative_rate", alpha=0.1)
    with pytest.raises(ValueError, match="not for Cascade"):
        crcx.calibrate_per_class([[1]], [[1, 1]], loss="cascade", alpha=0.1)
    with pytest.raises(ValueError, match=r"each output needs labels of shape \(n, outputs"):
        crcx.calibrate_per_class([1], [1], loss="interval_miss", alpha=0.1)
    with pytest.raises(ValueError, match="each of the 2 classes"):
        crcx.calibrate_per_class([[1, 0]], [1], loss="miscoverage", alpha=[0.1] * 3)


@pytest.mark.parametrize("name", ["hull", "quantile", "cutoff"])
@pytest.mark.parametrize("option", [None, *ROW_OPTIONS])
def test_a_class_reports_the_risk_of_the_sets_that_predict_gives(name, option):
    (p, y), options = CASES[name].make(400), {option: ROW_OPTIONS[option]} if option else {}
    result = crcx.calibrate_per_class(p, y, loss=CASES[name].loss, alpha=[0.05, 0.3, 0.2, 0.3, 0.05], **options)
    found = result.evaluate(p, y, clusters=options.get("clusters"))
    for k, cal in result.items():
        weighted = np.average(found[k].losses, weights=ROW_OPTIONS["weights"][y == k])
        assert cal.empirical_risk == pytest.approx(weighted if option == "weights" else found[k].risk, abs=1e-15)


def test_a_widened_class_has_its_own_promise_and_no_lower_bound(tmp_path):
    p, y = CASES["quantile"].make(400)
    result = crcx.calibrate_per_class(p, y, loss="ordinal_divergence", alpha=0.05)
    assert result[2].empirical_risk < result[2].curve(result[2].lambda_hat)
    assert "risk_lower_bound" not in str(result)
    result[np.int64(2)].save(tmp_path / "class.json")
    for member in (result[2], crcx.load(tmp_path / "class.json")):
        assert member.risk_lower_bound is None
        assert "Within class 2, taken alone" in str(member)
        assert "no lower bound" in str(member)
    assert crcx.calibrate_per_class(p, y, loss="miscoverage", alpha=0.1)[2].risk_lower_bound > 0
    assert "Within group 1, taken" in str(crcx.calibrate(p, y, by=y % 2, loss="miscoverage", alpha=0.1)[1])


@pytest.mark.parametrize("unlike", [0, 2, 30])
@pytest.mark.parametrize("loss", ["false_negative_rate", "miscoverage"])
def test_many_groups_without_the_curve_whether_or_not_they_are_alike(monkeypatch, loss, unlike):
    rng, passes, tallies = np.random.default_rng(0), [], sources._tallies
    monkeypatch.setattr(sources, "_tallies", lambda rows, *rest: passes.append(rows.size) or tallies(rows, *rest))
    by = rng.integers(0, 40, 120_000)
    scores = rng.random((len(by), 4)).round(4) + np.where(by < unlike, by + 1, 0)[:, None]
    labels = rng.integers(0, 4, len(by)) if loss == "miscoverage" else rng.random(scores.shape) < 0.5
    result = crcx.calibrate(scores, labels, by=by, loss=loss, alpha=0.3, curve=False)
    assert len(passes) == (2 if unlike else 1)
    assert (min(passes) < len(by)) == (unlike == 2)
    for group, cal in result.items():
        assert facts(cal) == facts(crcx.calibrate(scores[by == group], labels[by == group], loss=loss, alpha=0.3))
