import errno
import pickle
import sys
import weakref

import numpy as np
import pytest
from cases import CASES, Overrun, curve_facts, per_group

import crcx
from crcx._solver import batches

FNR = {"loss": "false_negative_rate", "alpha": 0.1}


@pytest.fixture(autouse=True)
def small_segments(monkeypatch):
    monkeypatch.setattr(batches, "SEGMENT_BYTES", 400)
    monkeypatch.setattr(batches, "LEAST_LIMIT", 2)


def reusing_buffers(*parts):
    buffers, at, rows = [np.empty_like(part) for part in parts], 0, len(parts[0])
    for size in [0, 1, 40, 7, 0, *[13] * rows]:
        if at < rows:
            size = min(size, rows - at)
            for buffer, part in zip(buffers, parts, strict=True):
                buffer[:size] = part[at : at + size]
            yield [buffer[:size] for buffer in buffers]
            at += size


@pytest.mark.parametrize("name", [*CASES, "own"])
@pytest.mark.parametrize("memory_limit", [0, 2000, 10**9])
def test_batches_give_the_bits_of_one_call(tmp_path, name, memory_limit):
    loss = Overrun() if name == "own" else CASES[name].loss
    scores, labels = np.random.default_rng(0).random((2, 300)) if name == "own" else CASES[name].make(300)
    for options in ({"curve": False}, {"curve": False, "delta": 0.1}, {"curve": True}):
        expected = crcx.calibrate(scores, labels, loss=loss, alpha=0.12, **options)
        cal = crcx.calibrate_batches(
            reusing_buffers(scores, labels),
            loss=loss,
            alpha=0.12,
            memory_limit=memory_limit,
            spill_dir=tmp_path,
            **options,
        )
        assert cal == expected
    assert curve_facts(cal.curve) == curve_facts(expected.curve)
    assert not list(tmp_path.iterdir())


def test_shapes_may_differ_and_no_batch_is_kept(small_chunks):
    rng, alive, rows = np.random.default_rng(0), [], []

    def images():
        for side in range(3, 9):
            assert not any(batch() is not None for batch in alive)
            batch = rng.random((5, side, side))
            alive.append(weakref.ref(batch))
            rows.extend(batch.copy())
            yield batch, batch > 0.3
            del batch

    assert crcx.calibrate_batches(images(), **FNR) == crcx.calibrate(
        rows, [row > 0.3 for row in rows], curve=False, **FNR
    )


GOOD = np.full((20, 2), 0.5), np.ones((20, 2))


@pytest.mark.parametrize("failure", [KeyboardInterrupt, RuntimeError])
def test_the_folder_goes_when_the_generator_fails(tmp_path, failure):
    def failing():
        yield from [GOOD] * 3
        assert [path.stat().st_size > 0 for path in tmp_path.glob("*/*")] == [True]
        raise failure

    with pytest.raises(failure):
        crcx.calibrate_batches(failing(), memory_limit=0, spill_dir=tmp_path, **FNR)
    assert not list(tmp_path.iterdir())


def test_a_full_disk(tmp_path, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(pickle, "dump", full)
    with pytest.raises(OSError, match="No space left.*spill_dir") as caught:
        crcx.calibrate_batches([GOOD], memory_limit=0, spill_dir=tmp_path, **FNR)
    assert caught.value.errno == errno.ENOSPC
    assert list(tmp_path.iterdir()) == []


def spoiled(array, value):
    return np.where(np.arange(20)[:, None] >= 13, value, array)


@pytest.mark.parametrize(
    ("last", "message"),
    [
        ((spoiled(GOOD[0], np.nan), GOOD[1]), "scores, batch 3, row 13"),
        ((GOOD[0], spoiled(GOOD[1], 2)), "labels, batch 3, row 13"),
        ((GOOD[0], spoiled(0 * GOOD[1], 255)), "batch 3, row 13: the positive label"),
        ((GOOD[0], GOOD[1][:5]), "batch 3: labels"),
        ({"scores": 1, "labels": 2}, "batch 3 must be a pair"),
    ],
)
def test_errors_name_the_batch_and_its_row(small_chunks, last, message):
    with pytest.raises((ValueError, TypeError), match=message):
        crcx.calibrate_batches([GOOD, (GOOD[0][:0], GOOD[1][:0]), GOOD, last], **FNR)


def test_the_classes_cannot_change():
    with pytest.raises(ValueError, match="batch 1.*number of columns"):
        crcx.calibrate_batches([(np.eye(k), range(k)) for k in (3, 4)], loss="miscoverage", alpha=0.5)


def test_what_batches_cannot_do_is_refused_before_any_is_read():
    with pytest.raises(ValueError, match="inequality.*batches"):
        crcx.calibrate_batches(map(pytest.fail, ["read"]), **FNR, inequality="betting", delta=0.1)
    for loss in ("false_discovery_rate", "selective_risk"):
        with pytest.raises(ValueError, match="not monotone.*learn_then_test"):
            crcx.calibrate_batches(map(pytest.fail, ["read"]), loss=loss, alpha=0.1, delta=0.1)


def test_no_batches():
    with pytest.raises(ValueError, match="no rows"):
        crcx.calibrate_batches(iter([]), **FNR)


def test_progress(capsys, monkeypatch):
    pytest.importorskip("tqdm")
    crcx.calibrate_batches([GOOD] * 3, progress=True, **FNR)
    assert "3/3" in capsys.readouterr().err
    monkeypatch.setitem(sys.modules, "tqdm.auto", None)
    with pytest.warns(UserWarning, match="pip install tqdm"):
        assert crcx.calibrate_batches([GOOD], progress=True, **FNR).n == 20


CLUSTERS = np.repeat(np.random.default_rng(0).permutation(82).astype(str), [2] * 50 + [45, 5] + [5] * 30)
np.random.default_rng(0).shuffle(CLUSTERS[100:])


@pytest.mark.parametrize("clustered", [False, True])
@pytest.mark.parametrize("per_class", [False, True])
@pytest.mark.parametrize("name", ["hull", "quantile", "nonempty", "misses"])
def test_clusters_and_classes_give_the_bits_of_one_call(small_chunks, tmp_path, name, per_class, clustered):
    (scores, labels), extra = CASES[name].make(300), [CLUSTERS] if clustered else []
    call, clusters = crcx.calibrate_per_class if per_class else crcx.calibrate, CLUSTERS if clustered else None
    for how in ({"curve": False, "delta": 0.3}, {"curve": True}):
        options = {"loss": CASES[name].loss, "alpha": 0.15, **how}
        expected = call(scores, labels, clusters=clusters, **options)
        given = reusing_buffers(scores, labels, *extra)
        result = crcx.calibrate_batches(given, per_class=per_class, memory_limit=3000, spill_dir=tmp_path, **options)
        assert result == expected
        assert str(result) == str(expected)
    pairs = zip(result.values(), expected.values(), strict=True) if per_class else [(result, expected)]
    assert all(curve_facts(ours.curve) == curve_facts(theirs.curve) for ours, theirs in pairs)
    found = result.evaluate_batches(reusing_buffers(scores, labels, *extra))
    assert_same_evaluation(found, expected.evaluate(scores, labels, clusters=clusters))


def assert_same_evaluation(found, expected):
    assert repr(found) == repr(expected)
    assert str(found) == str(expected)
    np.testing.assert_array_equal(found.losses, expected.losses)


@pytest.mark.parametrize("call", [per_group, crcx.calibrate_shifted])
def test_evaluating_batches_whose_rows_have_their_own_thresholds(call):
    data = *CASES["misses"].make(300), 1 + np.arange(300) % 2
    result = call(*data, **FNR)
    assert_same_evaluation(result.evaluate_batches(reusing_buffers(*data)), result.evaluate(*data))
    found = result.evaluate_batches(reusing_buffers(*data, CLUSTERS))
    assert_same_evaluation(found, result.evaluate(*data, clusters=CLUSTERS))
    with pytest.raises(TypeError, match="batch 0 must be a tuple"):
        result.evaluate_batches([data[:2]])


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ([(*GOOD, [1] * 20), GOOD], "batch 1 has 2 entries"),
        ([(*GOOD, [1] * 19 + [None])], "clusters, batch 0, row 19"),
        ([(*GOOD, [1] * 20), (spoiled(GOOD[0], np.nan), GOOD[1], [1] * 20)], "scores, batch 1, row 13"),
    ],
)
def test_bad_clusters(given, message):
    with pytest.raises(ValueError, match=message):
        crcx.calibrate_batches(given, **FNR)


def test_bad_batches_per_class_and_in_evaluate():
    cal, options = crcx.calibrate(GOOD[0], GOOD[1] > 0, **FNR), {"loss": "miscoverage", "alpha": 0.5, "per_class": True}
    for call, message in (
        (lambda: crcx.calibrate_batches([(np.eye(k), range(k)) for k in (3, 4)], **options), "batch 1.*columns"),
        (lambda: crcx.calibrate_batches([(spoiled(GOOD[0], np.nan), [0, 1] * 10)], **options), "batch 0, row 13"),
        (lambda: cal.evaluate_batches([GOOD, (spoiled(GOOD[0], np.nan), GOOD[1])]), "scores, batch 1, row 13"),
        (lambda: cal.evaluate_batches([GOOD, (GOOD[0], GOOD[1] * 255)]), "batch 1, row 0: the positive label"),
        (lambda: cal.evaluate_batches([]), "no rows"),
    ):
        with pytest.raises(ValueError, match=message):
            call()
