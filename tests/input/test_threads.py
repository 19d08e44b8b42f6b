import functools
import multiprocessing
import os
import signal
import subprocess
import sys
import sysconfig
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from cases import CALLS, curve_facts, facts

import crcx
from crcx._input import threads
from crcx_ext import kernels

SCORES = np.random.default_rng(0).random((3000, 800), np.float32)


def calibrate(**how):
    return crcx.calibrate(SCORES, SCORES > 0.9, loss="false_negative_rate", alpha=0.1, **how)


def test_one_worker_starts_no_thread(monkeypatch):
    started, start = [], threading.Thread.start
    monkeypatch.setattr(threading.Thread, "start", lambda thread: started.append(thread) or start(thread))
    for options in ({}, {"curve": False}, {"clusters": np.arange(3000) // 2}, {"delta": 0.1, "inequality": "betting"}):
        assert calibrate(workers=1, **options).feasible
    assert calibrate(workers=1).curve.risk[0] == 0
    crcx.calibrate_per_class(
        SCORES.reshape(3000, 2, -1), SCORES.reshape(3000, 2, -1) > 0.9, loss="false_negative_rate", alpha=0.1, workers=1
    )
    assert not started
    calibrate(workers=2)
    assert started
    assert not any(thread.is_alive() for thread in started)


def test_calls_from_several_threads_at_once():
    expected = calibrate(workers=1)
    with ThreadPoolExecutor(4) as pool:
        cals = list(pool.map(lambda index: calibrate(workers=3, curve=index % 2 == 0), range(6)))
    assert {facts(cal) for cal in cals} == {facts(expected)}
    assert curve_facts(cals[0].curve) == curve_facts(expected.curve)


@pytest.mark.skipif(not sysconfig.get_config_var("Py_GIL_DISABLED"), reason="needs free-threaded Python")
def test_the_global_lock_stays_off():
    script = "import sys, crcx; print(sys._is_gil_enabled())"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "False\n"


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_several_threads_share_the_many_tasks_of_one_curve(small_chunks, dtype):
    """Without the global lock, tasks meet in the merger's spare room, its maxima and the relay."""
    scores = SCORES[:300, :40].round(3).astype(dtype)
    make = functools.partial(crcx.calibrate, scores, scores > 0.2, loss="false_negative_rate", alpha=0.1)
    expected = make(workers=1)
    with ThreadPoolExecutor(3) as pool:
        for _ in range(20):
            cal = make(workers=4)
            assert facts(cal) == facts(expected)
            assert all(found == curve_facts(expected.curve) for found in pool.map(curve_facts, [cal.curve] * 3))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_can_calibrate():
    expected, context = calibrate(workers=2), multiprocessing.get_context("fork")
    child = context.Process(target=lambda: os._exit(calibrate(workers=2) != expected))
    with warnings.catch_warnings(action="ignore"):
        child.start()
    child.join(60)
    child.kill()
    assert child.exitcode == 0


def test_ctrl_c_stops_all_threads_before_the_work_is_done(request):
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with it ignored
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, inherited))
    done, interrupted = [], threading.Event()

    def task(index):
        done.append(index)
        if threading.current_thread() is threading.main_thread():
            interrupted.set()
            signal.raise_signal(signal.SIGINT)
        interrupted.wait()

    before = threading.active_count()
    with pytest.raises(KeyboardInterrupt), threads.using(3):
        threads.run(task, 10**7)
    assert len(done) < 10**7 // 2
    assert threading.active_count() == before


def test_chunks_cover_ragged_rows_and_isolate_a_huge_one():
    rows = crcx._input.arrays.Ragged([np.empty(size) for size in (3, 0, 5, 5000, 2, 7)])
    assert threads.chunks(rows, 200) == [slice(0, 3), slice(3, 4), slice(4, 6)]


V1 = {"sys/fs/cgroup/cpu/cpu.cfs_period_us": "100000\n", "proc/self/cgroup": "4:cpu,cpuacct:/docker/f00\n3:memory:/\n"}
POD = {"proc/self/cgroup": "0::/pod/app\n", "sys/fs/cgroup/pod/app/cpu.max": "max 100000\n"}


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({}, 64),
        ({"sys/fs/cgroup/cpu.max": "200000 100000\n"}, 2),
        ({"sys/fs/cgroup/cpu.max": "50000 100000\n"}, 1),
        ({"sys/fs/cgroup/cpu.max": "9900000 100000\n"}, 64),
        (POD, 64),
        (POD | {"sys/fs/cgroup/pod/cpu.max": "250000 100000\n"}, 3),
        (V1 | {"sys/fs/cgroup/cpu/cpu.cfs_quota_us": "400000\n"}, 4),
        (V1 | {"sys/fs/cgroup/cpu/cpu.cfs_quota_us": "-1\n"}, 64),
    ],
)
def test_the_default_number_of_threads_keeps_to_a_containers_quota(tmp_path, monkeypatch, files, expected):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.setattr(threads, "quota", functools.partial(threads.quota, tmp_path))
    assert threads.thread_count() == expected


@pytest.mark.parametrize("kind", ["", "_per_class", "_per_group", "_shifted"])
def test_predict_and_evaluate_take_workers(monkeypatch, kind):
    scores = SCORES.reshape(3000, 2, -1)
    truth, extra = scores > 0.9, [np.ones(3000)] if kind in ("_per_group", "_shifted") else []
    cal = CALLS[kind](scores, truth, *extra, loss="false_negative_rate", alpha=0.1)
    started, start = [], threading.Thread.start
    monkeypatch.setattr(threading.Thread, "start", lambda thread: started.append(thread) or start(thread))
    for method, labels in ((cal.predict, []), (cal.predict_mask, []), (cal.evaluate, [truth])):
        started.clear()
        alone = method(scores, *labels, *extra, workers=1)
        assert not started
        assert repr(method(scores, *labels, *extra, workers=2)) == repr(alone)
        assert started
    with pytest.raises(ValueError, match="workers"):
        cal.predict(scores, *extra, workers=0)


def test_decisions_take_workers(monkeypatch):
    scores = np.random.default_rng(0).random(3 * 10**6)
    cal = crcx.calibrate_binary(scores[:1000], scores[:1000] > scores[1000:2000], recall=0.9, specificity=0.9)
    expected = np.select([scores >= cal.upper, scores < cal.lower], [1, 0], -1)
    started, start = [], threading.Thread.start
    monkeypatch.setattr(threading.Thread, "start", lambda thread: started.append(thread) or start(thread))
    assert np.array_equal(cal.predict(scores, workers=1), expected)
    assert cal.evaluate(scores, scores > 0.5, workers=1) == cal.evaluate_batches([(scores, scores > 0.5)], workers=1)
    assert not started
    assert np.array_equal(cal.predict(scores, workers=2), expected)
    assert started


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_child_forked_while_a_curve_is_first_read_can_read_it():
    script = """
import os, signal, sys, threading, crcx
curve = crcx.StepLosses.from_scores([1, 2, 3]).risk_curve()
inside, forked = threading.Event(), threading.Event()

def pause(frame, event, argument):
    if frame.f_code.co_name == "breakpoints":
        inside.set()
        forked.wait()

threading.settrace(pause)
threading.Thread(target=lambda: curve.breakpoints).start()
inside.wait()
if not (child := os.fork()):
    signal.alarm(5)
    os._exit(int(curve.breakpoints.sum()))
forked.set()
sys.exit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
"""
    assert subprocess.run([sys.executable, "-c", script], timeout=60).returncode == 6


def test_work_that_is_quadratic_in_a_row_comes_in_small_chunks(monkeypatch):
    """Ctrl-C is seen between them."""
    pairs, match, tiles = [], kernels.match_boxes, kernels.Intervals
    monkeypatch.setattr(kernels, "match_boxes", lambda *given: pairs.append(len(given[0]) * 600) or match(*given))
    monkeypatch.setattr(kernels, "Intervals", lambda *given: pairs.append(given[0].rows * 600**2) or tiles(*given))
    boxes = np.tile([0, 0, 1, 1, 0.5], (90, 600, 1))
    crcx.calibrate(boxes, boxes[..., :4], loss="missed_objects", alpha=0.1)
    crcx.losses.OrdinalCost().predict(np.full((300, 600), 1 / 600), 0.5)
    assert max(pairs) < 2**26 < 300 * 600**2
    assert pairs[0] < 90 * 600**2 / 2
