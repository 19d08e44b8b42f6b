import errno
import pickle
import sys
import weakref

import numpy as np
import pytest
from cases import CASES, Overrun, curve_facts

import crcx
from crcx._sources import batches

FNR = {"loss": "false_negative_rate", "alpha": 0.1}


@pytest.fixture(autouse=True)
def small_segments(monkeypatch):
    monkeypatch.setattr(batches, "SEGMENT_EVENTS", 10)
    monkeypatch.setattr(batches, "LEAST_LIMIT", 2)


def reusing_buffers(scores, labels):
    buffers, at = [np.empty_like(part) for part in (scores, labels)], 0
    for size in [0, 1, 40, 7, 0, *[13] * len(scores)]:
        if at < len(scores):
            size = min(size, len(scores) - at)
            buffers[0][:size], buffers[1][:size] = scores[at : at + size], labels[at : at + size]
            yield buffers[0][:size], buffers[1][:size]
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


@pytest.mark.parametrize("options", [{"weights": [1]}, {"clusters": [1]}, {"inequality": "betting", "delta": 0.1}])
def test_what_batches_cannot_do_is_refused_before_any_is_read(options):
    with pytest.raises(ValueError, match=f"{next(iter(options))}.*batches"):
        crcx.calibrate_batches(map(pytest.fail, ["read"]), **FNR, **options)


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
