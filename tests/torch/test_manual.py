import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import crcx

torch = pytest.importorskip("torch")
PAGE = Path(__file__).parents[2] / "docs" / "pytorch.md"


@pytest.mark.skipif(not PAGE.exists() or sys.platform != "linux", reason="needs the manual, and Linux's loopback")
def test_the_page_runs_on_two_ranks(tmp_path, monkeypatch):
    blocks = dict(re.findall(r"```(\w+)\n(.*?)```", PAGE.read_text("utf-8"), re.DOTALL))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    Path("calibrate.py").write_text(blocks["py"])
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--local-addr", "127.0.0.1"]
    done = subprocess.run([*torchrun, *shlex.split(blocks["sh"])[1:]], capture_output=True, text=True, timeout=300)
    assert (done.returncode, done.stdout.splitlines()[-1:]) == (0, ["201 images"]), done.stderr

    names = {}
    exec(re.sub(r"dist\.init_process_group.*", "", blocks["py"].partition("data = ")[0]), names)
    scores, cal = names["model"](names["images"]).softmax(1), crcx.load("cal.json")
    assert cal.evaluate(scores, names["maps"]).risk == pytest.approx((0.05 * 202 - 1) / 201, abs=1e-4)
    served = torch.export.load("served.pt2").module()
    assert np.mean(served(names["images"][:2]).numpy() == cal.predict(scores[:2])) > 0.999  # batches round differently
