"""Runs the benchmarks, and prints each figure beside its target."""

import argparse
import importlib
import platform
import warnings

import numpy as np

import crcx
from benchmarks import measure
from crcx._input.threads import thread_count
from crcx_ext import kernels

SUITES = ["core", "targets", "calls", "device", "stress", "sources", "adapters", "peers"]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("suites", nargs="*", help=f"any of {', '.join(SUITES)}; default: all")
    parser.add_argument("--confidences", help="for peers: a CSV with the columns confidence and correct")
    parser.add_argument("--cases", help="for peers: a CSV with the columns score and label")
    parser.add_argument("--only", default="", help="for targets and calls: the jobs whose name holds this")
    arguments = parser.parse_args()
    if unknown := set(arguments.suites) - set(SUITES):
        parser.error(f"no suite is named {min(unknown)}")
    # Small groups and weak models are warned of, which changes no timing.
    warnings.simplefilter("ignore", crcx.CalibrationWarning)
    print(f"{platform.machine()}, {thread_count()} cores; crcx with {kernels.cpu_paths()[0]}")
    print(f"NumPy {np.__version__} with {' '.join(measure.FEATURES) or 'its baseline'}")
    takes = {"peers": [arguments.confidences, arguments.cases], "targets": [arguments.only], "calls": [arguments.only]}
    for name in arguments.suites or SUITES:
        suite = importlib.import_module(f"benchmarks.{name}")
        print(f"\n== {name}: {suite.__doc__}")
        suite.run(*takes.get(name, ()))
    print("\nTargets missed:", *measure.misses or ["none"], sep="\n  ")


if __name__ == "__main__":
    main()
