"""Prints one hash of many results for each CPU path. The inputs go through a file, so that machines share them.

By default it covers the losses of 0.1.0, so that the hash can be held against that release's. A second argument, all,
adds the later ones.
"""

import dataclasses
import hashlib
import importlib
import os
import sys
from typing import Any

import numpy as np

import crcx
from crcx_ext import kernels

CASES: dict[str, Any] = importlib.import_module("cases").CASES
FIRST_LATER_CASE = "alarms"


def main(path: str, which: str = "") -> None:
    names = list(CASES)
    cases = {name: CASES[name] for name in (names if which == "all" else names[: names.index(FIRST_LATER_CASE)])}
    if not os.path.exists(path):
        made = {f"{name} {part}": array for name, case in cases.items() for part, array in enumerate(case.make(6001))}
        np.savez(path, **made)
    inputs = np.load(path)
    for cpu_path in kernels.cpu_paths():
        kernels.use_cpu_path(cpu_path)
        digest = hashlib.sha256()
        for name, case in cases.items():
            logits = [dataclasses.replace(case.loss, logits=True)] if "logits" in vars(case.loss) else []
            for loss in (case.loss, *logits):
                for dtype in (np.float16, np.float32, np.float64):
                    scores = inputs[f"{name} 0"].astype(dtype) * (1 if loss is case.loss else 4)  # as logits
                    labels = inputs[f"{name} 1"]
                    cal = crcx.calibrate(scores, labels, loss=loss, alpha=0.05)
                    selected = crcx.calibrate(scores, labels, loss=loss, alpha=0.05, curve=False)
                    curve = cal.curve
                    for array in (curve.breakpoints, curve.risk, curve.jumps, curve.ties, cal.predict(scores)):
                        digest.update(array.tobytes())
                    digest.update(selected.lambda_hat.tobytes())
        print(cpu_path, digest.hexdigest())


if __name__ == "__main__":
    main(*sys.argv[1:])
