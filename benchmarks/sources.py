"""Batches that spill to disk, and Dask on worker processes."""

import multiprocessing
import os
import pickle
import shutil
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

import crcx
from benchmarks import workloads
from benchmarks.core import misses_call
from benchmarks.measure import ms, same, seconds, show
from benchmarks.workloads import Pair
from crcx._solver.dask import DaskSource

IMAGES, BATCHES = 32, 303  # 6 GB


def batches(count: int) -> Iterator[Pair]:
    """One buffer, scaled a little each time so that no two batches tie."""
    scores, truth = workloads.segmentation(IMAGES)
    for _ in range(count):
        scores *= np.float32(0.99999)
        yield scores, truth


def stream(count: int) -> tuple[float, float, float]:
    """In a new process: the threshold, the seconds less the generator's, and the peak resident megabytes."""
    generating = seconds(lambda: sum(1 for _ in batches(count)), 1)
    start = time.perf_counter()
    cal = crcx.calibrate_batches(batches(count), loss="false_negative_rate", alpha=0.1)
    elapsed = time.perf_counter() - start - generating
    peak = next(line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith("VmHWM"))
    return cal.lambda_hat, elapsed, int(peak.split()[1]) * 1024 / 1e6


def write_and_reread(size: int) -> None:
    block = bytearray(os.urandom(1 << 23))
    with tempfile.TemporaryFile() as file:
        for _ in range(size // len(block)):
            file.write(block)
        file.seek(0)
        while file.readinto(block):
            pass


def spilling() -> None:
    def in_new_process(count: int) -> tuple[float, float, float]:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            return pool.submit(stream, count).result()

    threshold, elapsed, peak = min((in_new_process(BATCHES) for _ in range(2)), key=lambda found: found[1])
    scores = np.empty((BATCHES, IMAGES, 352, 352), np.float32)
    truth = np.empty((BATCHES, IMAGES, 352, 352), bool)
    for index, batch in enumerate(batches(BATCHES)):
        scores[index], truth[index] = batch
    call = partial(misses_call(scores.reshape(-1, 352, 352), truth.reshape(-1, 352, 352)), curve=False)
    same(threshold, call().lambda_hat)
    spill = (int(np.count_nonzero(truth)) * scores.itemsize) - 128 * 2**20
    floor = seconds(call) + seconds(partial(write_and_reread, spill), 2)
    show(
        "6 GB of batches",
        elapsed / floor,
        "x memory + disk",
        most=3,
        note=f"{elapsed:.1f} s; spill {spill / 1e9:.1f} GB",
    )
    show("6 GB of batches", peak, "MB resident", most=600)
    del call, scores, truth
    if shutil.disk_usage(tempfile.gettempdir()).free > 13 * spill:
        _, elapsed, peak = in_new_process(10 * BATCHES)
        show("60 GB of batches", peak, "MB resident", most=600, note=f"{elapsed:.0f} s")


def on_cluster(workers: int, scores: Any, truth: Any, expected: float) -> float:
    import dask.array
    from distributed import Client, LocalCluster, wait

    with (
        LocalCluster(n_workers=workers, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster,
        Client(cluster) as client,
    ):
        arrays = [
            dask.array.concatenate(
                [
                    dask.array.from_delayed(client.scatter(part, hash=False), part.shape, part.dtype)
                    for part in np.split(whole, 20)
                ]
            )
            for whole in (scores, truth)
        ]
        # A block's scores and labels are brought to one worker first, as they are when one task loads both.
        packed = dask.array.map_blocks(_pack, *arrays, dtype=object, drop_axis=[1, 2], chunks=(1,)).persist()
        wait(packed)
        placed = [
            packed.map_blocks(_unpack, index, new_axis=[1, 2], chunks=array.chunks, dtype=array.dtype)
            for index, array in enumerate(arrays)
        ]
        placed = list(dask.persist(*placed))
        wait(placed)
        call = partial(misses_call(*placed), curve=False)

        def moved() -> int:
            return sum(client.run(lambda dask_worker: dask_worker.transfer_outgoing_bytes_total).values())

        before = moved()
        fold = DaskSource.fold
        sizes = []

        def measured_fold(source: DaskSource, window: Any) -> Any:
            tally = fold(source, window)
            sizes.append(len(pickle.dumps(tally)))
            return tally

        with mock.patch.object(DaskSource, "fold", measured_fold):
            same(call().lambda_hat, expected)
        print(f"  {workers} worker(s): a pilot and {len(sizes)} passes; {moved() - before:,} bytes between workers")
        print(f"  and tallies of {sizes} bytes to the client")
        return seconds(call, 5)


def _pack(*parts: Any) -> Any:
    box = np.empty(1, object)
    box[0] = parts
    return box


def _unpack(box: Any, index: int) -> Any:
    return box[0][index]


def dask() -> None:
    scores, truth = workloads.segmentation(4000)
    call = partial(misses_call(scores, truth), curve=False)
    one, two = (on_cluster(workers, scores, truth, call().lambda_hat) for workers in (1, 2))
    show("Dask, 2.5 GB in 20 blocks, two workers", one / two, "x one worker", note=f"{ms(one)} and {ms(two)}")
    show("Dask, 2.5 GB in 20 blocks, two workers", two / seconds(call), "x in-memory time")


def run() -> None:
    spilling()
    dask()
