"""Input that another thread overwrites during a call may give any answer, but must never crash the interpreter."""

import subprocess
import sys

import pytest

SCRIPT = """
import sys, threading, warnings
import numpy as np
import crcx
from crcx._solver import sources

warnings.simplefilter("ignore")
sources.LEAST_LIMIT, sources.COST_AN_EVENT = 8, 10**9  # coarse tallies, whose bins are indexed by the scores
rng, n = np.random.default_rng(0), 40_000
p, codes, offsets = rng.dirichlet(np.ones(4), n), np.arange(n) % 4, np.arange(n + 1)
scores, points, values = rng.random((n, 32)), rng.random(n), np.tile([1.0, 0.0], n)
truth, tree = scores > 0.1, crcx.losses.HierarchicalDistance({0: "a", 1: "a", 2: "r", 3: "r", "a": "r"})
misses = crcx.losses.FalseNegativeRate()
target, wild, call = {
    "labels": (codes, 2**40, lambda: [
        crcx.calibrate(p, codes, loss=loss, alpha=0.1, workers=1)
        for loss in rng.permutation(["miscoverage", "ordinal_weighted", "ordinal_divergence", tree])
    ]),
    "groups": (codes, 2**40, lambda: crcx.calibrate(p, [0] * n, by=codes, loss="miscoverage", alpha=0.1)),
    "offsets": (offsets, 2**40, lambda: crcx.StepLosses.from_flat(points, values, offsets)),
    "scores": (scores, -1e300, lambda: crcx.calibrate(scores, truth, loss=misses, alpha=0.1, curve=False)),
}[sys.argv[1]]
done = threading.Event()

def overwrite():
    spoiled = target[n // 2 : -1]
    kept = spoiled.copy()
    while not done.is_set():
        spoiled[:] = wild
        for _ in range(3):
            spoiled[:] = kept

thread = threading.Thread(target=overwrite, daemon=True)
thread.start()
for _ in range(40 if sys.argv[1] == "scores" else 300):
    try:
        call()
    except (ValueError, IndexError, MemoryError):
        pass
done.set()
thread.join()
"""


@pytest.mark.parametrize("overwritten", ["labels", "groups", "offsets", "scores"])
@pytest.mark.slow
def test_input_that_is_overwritten_during_a_call(overwritten):
    done = subprocess.run([sys.executable, "-c", SCRIPT, overwritten], capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr[-2000:]
