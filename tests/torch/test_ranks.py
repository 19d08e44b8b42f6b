import os
import pickle
import subprocess
import sys

import pytest
from cases import CASES

import crcx

pytest.importorskip("torch")
OPTIONS = {"loss": "false_negative_rate", "alpha": 0.1, "curve": True}
RANK = """
import pickle, sys, torch.distributed as dist, crcx
folder, rank = sys.argv[1], int(sys.argv[2])
dist.init_process_group("gloo", init_method=f"file://{folder}/store", rank=rank, world_size=2)
with open(f"{folder}/in{rank}", "rb") as given, open(f"{folder}/out{rank}", "wb") as found:
    pickle.dump([(crcx.torch.all_merge(own).compute(), repr(own)) for own in pickle.load(given)], found)
dist.destroy_process_group()
"""


def test_two_ranks_of_which_one_may_have_no_rows(tmp_path):
    scores, truth = CASES["misses"].make(200)
    shares = [[slice(70), slice(200), slice(0)], [slice(70, None), slice(0), slice(200)]]
    seen = [
        [crcx.Accumulator(memory_limit=0, **OPTIONS).update(scores[own], truth[own]) for own in rank] for rank in shares
    ]
    for rank in range(2):
        (tmp_path / f"in{rank}").write_bytes(pickle.dumps(seen[rank]))
    loopback = os.environ | {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    ranks = [subprocess.Popen([sys.executable, "-c", RANK, tmp_path, str(rank)], env=loopback) for rank in range(2)]
    assert [own.wait(120) for own in ranks] == [0, 0]
    expected = crcx.calibrate(scores, truth, **OPTIONS)
    for rank in range(2):
        assert pickle.loads((tmp_path / f"out{rank}").read_bytes()) == [(expected, repr(own)) for own in seen[rank]]


def test_without_a_process_group_it_is_a_copy():
    seen = crcx.Accumulator(**OPTIONS).update(*CASES["misses"].make(200))
    merged, expected = crcx.torch.all_merge(seen), seen.compute()
    seen.reset()
    assert merged.compute() == expected
