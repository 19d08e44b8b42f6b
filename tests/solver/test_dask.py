import os
import pickle

import numpy as np
import pytest
from cases import CASES, Overrun, curve_facts

import crcx
from crcx._solver import dask as dask_source

dask = pytest.importorskip("dask")
da = pytest.importorskip("dask.array")
FNR = {"loss": "false_negative_rate", "alpha": 0.1}


@pytest.fixture
def local(monkeypatch):
    monkeypatch.setattr(dask_source, "TRAVELLING_EVENTS", 8)
    with dask.config.set(scheduler="synchronous"):
        yield


@pytest.mark.parametrize("name", [*CASES, "own"])
def test_any_chunking_gives_the_bits_of_one_call(local, name):
    loss = Overrun() if name == "own" else CASES[name].loss
    scores, labels = np.random.default_rng(0).random((2, 150)) if name == "own" else CASES[name].make()
    for lazy, options in (
        ((da.from_array(scores, {0: (0, 1, 0, *[14] * 10, 9)}), labels), {"curve": False, "delta": 0.2}),
        ((da.from_array(scores, (60, 4, 1, 4)[: scores.ndim]), da.from_array(labels, 45)), {"curve": True}),
    ):
        cal, expected = (crcx.calibrate(*given, loss=loss, alpha=0.12, **options) for given in (lazy, (scores, labels)))
        assert cal == expected
    assert curve_facts(cal.curve) == curve_facts(expected.curve)
    assert np.array_equal(cal.predict(lazy[0]).compute(), cal.predict(scores))
    found, expected = cal.evaluate(*lazy), cal.evaluate(scores, labels)
    assert repr(found) == repr(expected)
    np.testing.assert_array_equal(found.losses.compute(), expected.losses)


def test_unknown_sizes_and_named_classes(local):
    (p, y), names = CASES["hull"].make(), np.array(list("edcba"))
    options, chosen = {"loss": crcx.losses.OrdinalWeighted(classes=names), "alpha": 0.1}, da.from_array(y > 0, 40)
    cal = crcx.calibrate(da.from_array(p, 40)[chosen], da.from_array(names[y], 40)[chosen], **options)
    assert cal == crcx.calibrate(p[y > 0], names[y[y > 0]], **options)
    assert np.array_equal(cal.predict(da.from_array(p, 40)).compute(), cal.predict(p))


def test_predict_is_lazy(local):
    scores, truth = CASES["misses"].make()
    unreadable = da.from_delayed(dask.delayed(lambda: 1 / 0)(), (9, 7), float)
    sets = crcx.calibrate(scores, truth, **FNR).predict(unreadable)
    assert sets.shape == (9, 7)
    assert sets.dtype == bool
    with pytest.raises(ZeroDivisionError):
        sets.compute()


def test_errors_and_refusals(local, monkeypatch):
    scores, truth = CASES["misses"].make()
    cal, lazy = crcx.calibrate(scores, truth, **FNR), da.from_array(scores, 20)
    spoiled = da.from_array(np.where(np.arange(150)[:, None] > 66, np.nan, scores), 20)
    monkeypatch.setattr(dask_source, "CURVE_EVENTS", 100)
    for call, message in (
        (lambda: crcx.calibrate(spoiled, truth, curve=False, **FNR), "scores, row 67"),
        (lambda: cal.predict(spoiled[:80]).compute(), "scores, row 67"),
        (
            lambda: crcx.calibrate(lazy, truth * (1 + np.arange(150)[:, None] // 100), curve=False, **FNR),
            "positive label",
        ),
        (lambda: crcx.calibrate(lazy, truth[1:], **FNR), "150 rows, not 149"),
        (lambda: crcx.calibrate(lazy, truth, **FNR), "curve=False"),
        (lambda: crcx.calibrate(lazy, truth, clusters=range(150), **FNR), "clusters.*Dask"),
        (lambda: crcx.calibrate_per_class(lazy, truth, **FNR), "calibrate_per_class.*Dask"),
        (lambda: cal.evaluate(lazy, truth, by=range(150)), "by.*Dask"),
    ):
        with pytest.raises(ValueError, match=message):
            call()


def test_tallies_stay_small(monkeypatch):
    scores, sizes, scan = np.random.default_rng(0).random((400, 1000)), [], dask_source._scan
    monkeypatch.setattr(dask_source.DaskSource, "guesses", lambda *_: [])
    monkeypatch.setattr(
        dask_source, "_scan", lambda *given: sizes.append(len(pickle.dumps(tally := scan(*given)))) or tally
    )
    with dask.config.set(scheduler="threads"):
        cal = crcx.calibrate(da.from_array(scores, (200, -1)), scores > 0, curve=False, **FNR)
    assert cal == crcx.calibrate(scores, scores > 0, curve=False, **FNR)
    assert 100_000 < max(sizes) < 800_000


def test_a_real_cluster_that_loses_a_worker(tmp_path):
    distributed = pytest.importorskip("distributed")
    marker = str(tmp_path / "ended")

    def block(index, fatal=False):
        if fatal and not os.path.exists(marker):
            os.mkdir(marker)
            os._exit(1)
        return np.random.default_rng(index).random((50, 2000), np.float32)

    def lazy(fatal):
        scores = da.concatenate(
            [da.from_delayed(dask.delayed(block)(i, i == fatal), (50, 2000), np.float32) for i in range(12)]
        )
        return scores, scores > 0.5

    scores = np.concatenate([block(index) for index in range(12)])
    expected = crcx.calibrate(scores, scores > 0.5, curve=False, **FNR)
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(**options) as cluster, distributed.Client(cluster) as client:
        assert crcx.calibrate(*lazy(None), curve=False, **FNR) == expected
        sent = client.run(lambda dask_worker: dask_worker.transfer_outgoing_bytes_total)
        assert sum(sent.values()) < scores.nbytes / 4
        assert expected.evaluate(*lazy(None)).risk == pytest.approx(expected.empirical_risk)
        assert not os.path.exists(marker)
        # No pilot reads block 5, so its worker ends during the full pass.
        assert crcx.calibrate(*lazy(5), curve=False, **FNR) == expected
        assert os.path.exists(marker)


def test_an_xarray_that_is_backed_by_dask_stays_lazy(local):
    xarray = pytest.importorskip("xarray")
    scores, truth = CASES["misses"].make()
    lazy, loaded = [xarray.DataArray(da.from_array(part, 20), dims=["row", "item"]) for part in (scores, truth)], []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(xarray.DataArray, "__array__", lambda *given, **named: loaded.append(given))
        cal = crcx.calibrate(*lazy, **FNR)
        sets, found = cal.predict(lazy[0]), cal.evaluate(*lazy)
    assert not loaded
    assert cal == crcx.calibrate(scores, truth, **FNR)
    assert np.array_equal(sets.compute(), cal.predict(scores))
    assert found.risk == pytest.approx(cal.empirical_risk)
    assert crcx.calibrate(*lazy, clusters=range(150), **FNR).lambda_hat == cal.lambda_hat  # which has to load it
