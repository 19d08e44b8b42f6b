"""A promise for each grade or band, and what is missed in each."""

import pickle

import numpy as np
import pytest
from cases import CASES, facts, probabilities
from simulation import at_most, trials

import crcx
from crcx.losses import Miscoverage, OrdinalWeighted

P, Y = probabilities(np.random.default_rng(0), 600)
BANDS = [[0], [1, 2], [3, 4]]
HULL = {"loss": "ordinal_weighted", "alpha": 0.3}


def entry_points(p, weights=1):
    s = p * weights
    return 1 - np.minimum(np.maximum.accumulate(s, 1), np.maximum.accumulate(s[:, ::-1], 1)[:, ::-1])


@pytest.mark.parametrize("weights", [np.ones(5), np.array([4, 3, 4, 2, 4]) / 4])
@pytest.mark.parametrize("bands", [None, BANDS])
def test_the_start_is_not_forced(cpu_path, small_chunks, weights, bands):
    cal = crcx.calibrate_per_class(P, Y, loss=OrdinalWeighted(weights), alpha=0.3, bands=bands)
    entries, lams = entry_points(P, weights), np.empty(5)
    for key, own in cal.items():
        rows = np.flatnonzero(np.isin(Y, key))
        losses = np.column_stack([weights[Y[rows]], 0 * rows])
        twin = crcx.StepLosses(entries[rows, Y[rows], None], losses, domain=(0, 1)).calibrate(alpha=0.3)
        assert own.lambda_hat == twin.lambda_hat
        lams[np.array(key)] = own.lambda_hat
    joined = [np.flatnonzero(row <= lams) for row in entries]
    starts = (P * weights).argmax(1)
    expected = np.array([own[[0, -1]] if len(own) else [start] * 2 for own, start in zip(joined, starts, strict=True)])
    assert np.array_equal(cal.predict(P), expected)
    assert any(not len(own) for own in joined)
    assert bands or ((starts < expected[:, 0]) | (expected[:, 1] < starts)).any()
    assert [own.empirical_risk for own in cal.values()] == pytest.approx(
        [own.risk for own in cal.evaluate(P, Y).values()]
    )


@pytest.mark.parametrize("name", ["quantile", "weighted-greedy", "cost", "cutoff", "aps"])
def test_a_band_is_calibrated_on_its_rows_and_lends_its_threshold(tmp_path, name):
    loss, levels = CASES[name].loss, {(0,): 0.1, (1, 2): 0.15, (3, 4): 0.05}
    cal = crcx.calibrate_per_class(P, Y, loss=loss, alpha=levels, bands=BANDS)
    assert list(cal) == list(cal.evaluate(P, Y)) == list(levels)
    for band, own in cal.items():
        alone = crcx.calibrate(P[np.isin(Y, band)], Y[np.isin(Y, band)], loss=loss, alpha=levels[band])
        assert (own.lambda_hat, own.n) == (alone.lambda_hat, alone.n)
        assert cal.predict_mask(P)[:, band][alone.predict_mask(P)[:, band]].all()
    cal.save(tmp_path / "bands.json")
    for opened in (crcx.load(tmp_path / "bands.json"), pickle.loads(pickle.dumps(cal))):
        assert opened == cal
        assert np.array_equal(opened.predict(P), cal.predict(P))
    assert "Within each band" in str(cal)
    assert "Within band (1, 2)" in str(cal[1, 2])
    assert list(cal.monitor().update(P, Y).risk) == list(levels)


def test_bands_of_names_with_groups_and_rows_set_aside():
    names, by = np.array([*"cdabe", "none"]), np.arange(600) % 2
    labels = names[np.where(np.arange(600) % 9, Y, 5)]
    loss = OrdinalWeighted(classes=names[:5], ignore="none")
    cal = crcx.calibrate_per_class(P, labels, loss=loss, alpha=0.3, bands=[["c"], ["d", "a"], ["b", "e"]], by=by)
    rows = (by == 1) & (labels != "none")
    twin = crcx.calibrate_per_class(P[rows], Y[rows], bands=BANDS, **HULL)
    assert list(map(facts, cal[1].values())) == list(map(facts, twin.values()))
    assert np.array_equal(cal.predict(P[rows], by[rows]), names[twin.predict(P[rows])])


@pytest.mark.parametrize("bands", [[[0, 1], [1, 2, 3, 4]], [[0, 1], [2, 3]], [[0, 1, 2], [3, 5]]])
def test_each_class_must_be_in_one_band(bands):
    with pytest.raises(ValueError, match="exactly one band"):
        crcx.calibrate_per_class(P, Y, bands=bands, **HULL)


def test_bands_that_are_none_or_for_another_loss():
    for bands in ([0, 1], "01", [], [[0, 1, 2, 3, 4], []], 3):
        with pytest.raises(TypeError, match="lists of classes"):
            crcx.calibrate_per_class(P, Y, bands=bands, **HULL)
    with pytest.raises(ValueError, match="one true class a row"):
        crcx.calibrate_per_class(P, P > 0.2, loss="false_negative_rate", alpha=0.3, bands=BANDS)


def test_the_warning_about_rare_classes_names_bands():
    with pytest.warns(crcx.CalibrationWarning, match="Class 4.*too few.*bands="):
        crcx.calibrate_per_class(P[Y < 4], Y[Y < 4], **HULL)


@pytest.mark.parametrize("name", ["hull", "quantile", "cost", "nonempty", "aps", "hierarchy", "exceeds-grades"])
def test_miss_rates_are_plain_shares_of_what_predict_gives(small_chunks, name):
    cal = crcx.calibrate(P, Y, loss=CASES[name].loss, alpha=0.1)
    found, missed = cal.evaluate(P, Y, by=np.arange(600) % 2), ~cal.predict_mask(P)[np.arange(600), Y]
    assert found.miss_rates == {k: missed[k == Y].mean() for k in range(5)}
    assert found[1].miss_rates == {k: missed[1::2][Y[1::2] == k].mean() for k in range(5)}
    sets = cal.predict(P)
    assert found.too_low == ({} if sets.dtype == bool else {k: (sets[k == Y, 1] < k).mean() for k in range(5)})
    assert f"4: {found.miss_rates[4]:.3g}" in str(found)
    assert ("Too low" in str(found)) == bool(found.too_low)
    assert cal.evaluate_batches([(P[:99], Y[:99]), (P[99:], Y[99:])]).miss_rates == found.miss_rates
    assert pickle.loads(pickle.dumps(found)).too_low == found.too_low
    array = pytest.importorskip("dask.array")
    lazy = cal.evaluate(array.from_array(P, 170), Y)
    assert (lazy.miss_rates, lazy.too_low) == (found.miss_rates, found.too_low)


def test_a_class_without_weight_is_still_missed_and_one_set_aside_is_not():
    loss = OrdinalWeighted([0, 1, 1], classes=["high", "low", "mid"], order=["low", "mid", "high"], ignore="?")
    p, labels = np.eye(3)[[1, 1, 2, 2] * 5], ["high", "low", "mid", "?"] * 5
    found = crcx.calibrate(p, labels, loss=loss, alpha=0.5).evaluate(p, labels)
    assert (found.risk, found.miss_rates) == (0, {"low": 0, "mid": 0, "high": 1})
    assert found.too_low == found.miss_rates
    assert crcx.calibrate(P, P > 0.2, loss="false_negative_rate", alpha=0.1).evaluate(P, P > 0.2).miss_rates == {}


def test_a_print_of_many_classes_shows_the_worst():
    p, y = probabilities(np.random.default_rng(0), 600, 40)
    assert "worst 12 of 40" in " ".join(str(crcx.calibrate(p, y, loss=Miscoverage(), alpha=0.3).evaluate(p, y)).split())


@pytest.mark.parametrize("bands", [None, BANDS])
@pytest.mark.parametrize("clustered", [False, True])
def test_validate_per_class_equals_a_loop_by_hand(bands, clustered):
    clusters = np.arange(600) // (3 if clustered else 1)
    found = crcx.validate(
        P, Y, per_class=True, bands=bands, splits=4, seed=0, clusters=clusters if clustered else None, **HULL
    )
    rng = np.random.default_rng(0)
    for split in range(4):
        first, _ = (rng.permutation(clusters[-1] + 1) < (clusters[-1] + 1) // 2)[clusters], rng.integers(2**53)
        cal = crcx.calibrate_per_class(P[first], Y[first], bands=bands, clusters=clusters[first], **HULL)
        held_out = cal.evaluate(P[~first], Y[~first], clusters=clusters[~first])
        assert list(found) == list(cal)
        assert found.lambda_hats[split].tolist() == [own.lambda_hat for own in cal.values()]
        assert [own.risks[split] for own in found.values()] == [own.risk for own in held_out.values()]
        assert (found.risks[split], found.sizes[split]) == pytest.approx((held_out.risk, held_out.mean_size))
    assert f"for each {'band' if bands else 'class'} alone" in " ".join(str(found).split())


def test_validate_per_class_in_groups_and_on_maps():
    by, options = np.arange(600) % 2, {"per_class": True, "splits": 3, "seed": 0}
    found = crcx.validate(P, Y, by=by, **options, **HULL)
    assert list(found) == [(group, k) for group in range(2) for k in range(5)]
    assert found[1, 3].risk == crcx.validate(P[1::2], Y[1::2], **options, **HULL)[3].risk
    maps = crcx.validate(
        P.reshape(150, 4, 5).swapaxes(1, 2), Y.reshape(150, 4), loss="false_negative_rate", alpha=0.3, **options
    )
    assert list(maps) == list(range(5))
    with pytest.raises(ValueError, match="per_class=True"):
        crcx.validate(P, Y, bands=BANDS, **HULL)


@pytest.mark.slow
@pytest.mark.parametrize("bands", [None, BANDS])
@pytest.mark.parametrize("corrected", [True, False])
def test_each_promise_holds_and_fails_without_the_correction(monkeypatch, bands, corrected):
    if not corrected:
        monkeypatch.setattr("crcx._guarantees.expected.mean_budget", lambda spec, alpha, mass: alpha * mass)
    rng = np.random.default_rng(0)
    p = rng.dirichlet([0.7] * 5, 20_000)
    y = (rng.random((len(p), 1)) > p.cumsum(1)).sum(1)
    members = [np.flatnonzero(np.isin(y, band)) for band in bands or range(5)]

    def trial(rng):
        rows = np.concatenate([rng.choice(own, 10) for own in members])
        cal = crcx.calibrate_per_class(p[rows], y[rows], bands=bands, curve=False, **HULL)
        return [own.risk for own in cal.evaluate(p, y).values()]

    assert all(at_most(risks, 0.3) for risks in trials(600, trial).T) == corrected


def test_validation_says_what_rare_classes_and_tiny_groups_get():
    options = {"per_class": True, "splits": 4, "seed": 0, **HULL}
    with pytest.warns(crcx.CalibrationWarning, match="Class 4: In 4 of 4 splits: 0 samples.*bands="):
        found = crcx.validate(P[Y < 4], Y[Y < 4], **options)
    assert [line.split()[5] for line in str(found).splitlines() if line.startswith(("  3 ", "  4 "))] == ["4", "0"]
    with pytest.warns(crcx.CalibrationWarning):
        found = crcx.validate(P, Y, by=np.arange(600) == 0, **options)
    assert found[False, 2].risk == crcx.validate(P[1:], Y[1:], **options)[2].risk
    assert "too few to split" in " ".join(str(found[True, 2]).split())
    with pytest.warns(crcx.CalibrationWarning, match="Band \\(4,\\).*Wider bands"):
        cal = crcx.calibrate_per_class(P[Y < 4], Y[Y < 4], bands=iter([[4], [2, 3], [0, 1]]), **HULL)
    assert list(cal.evaluate(P, Y)) == [(4,), (2, 3), (0, 1)]


def test_levels_for_other_bands_are_told_from_missing_ones():
    with pytest.raises(ValueError, match=r"lacks \(0,\) and has 0$"):
        crcx.calibrate_per_class(P, Y, loss="miscoverage", bands=BANDS, alpha={0: 0.1, (1, 2): 0.1, (3, 4): 0.1})


@pytest.mark.parametrize("delta", [None, 0.1])
def test_too_few_clusters_are_not_called_samples(delta):
    options = {"loss": "miscoverage", "alpha": 0.05, "delta": delta}
    with pytest.warns(crcx.CalibrationWarning, match="10 clusters are too few"):
        crcx.calibrate(P, Y, clusters=np.arange(600) % 10, **options)
    with pytest.raises(ValueError, match="3 clusters are too few to split"):
        crcx.validate(P, Y, clusters=np.arange(600) % 3, fraction=0.2, **options)
