import os
import subprocess
import sys
import sysconfig

import pytest

SCRIPT = """
import gc, resource
import numpy as np
import crcx

gc.disable()
scores = np.random.default_rng(0).random((2000, 1000))
truth = scores >= 0
calibrate = lambda: crcx.calibrate(scores, truth, loss="false_negative_rate", alpha=0.1, workers=1).curve.risk[9]
expected, failures = calibrate(), 0
used = lambda: int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
before = used()
for spare in range(4, 140, 12):
    resource.setrlimit(resource.RLIMIT_AS, (before + spare * 2**20, -1))
    try:
        assert calibrate() == expected
    except MemoryError:
        failures += 1
    resource.setrlimit(resource.RLIMIT_AS, (-1, -1))
    assert used() - before < 2**20
assert failures > 3 and calibrate() == expected
"""


@pytest.mark.skipif(
    sys.platform != "linux" or "LD_PRELOAD" in os.environ, reason="needs Linux's limit, and no sanitizer"
)
def test_a_failed_allocation_raises_memory_error_and_leaks_nothing():
    # So that freed memory leaves the process, and Python's own allocator takes no new arena of a whole MiB.
    environment = os.environ | {"MALLOC_MMAP_THRESHOLD_": "65536"}
    if not sysconfig.get_config_var("Py_GIL_DISABLED"):  # free-threaded Python has no other allocator
        environment["PYTHONMALLOC"] = "malloc"
    done = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True, env=environment, timeout=120)
    assert done.returncode == 0, done.stderr
