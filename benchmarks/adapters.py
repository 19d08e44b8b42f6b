"""The command line on a million rows, a plot of ten million steps, and the import."""

import compileall
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

import crcx
from benchmarks import workloads
from benchmarks.measure import ms, seconds, show, side_by_side

IMPORT = """
import time, numpy
start = time.perf_counter()
{}
print(time.perf_counter() - start)
"""


def python(*arguments: str) -> str:
    return subprocess.run([sys.executable, *arguments], check=True, capture_output=True, text=True).stdout


def command_line(folder: Path) -> None:
    import pandas

    p, y = workloads.ordinal(classes=5)
    table = (
        pandas.DataFrame(np.log(p)).add_prefix("logit_").assign(grade=y, patient=[f"p{i // 2}" for i in range(len(y))])
    )
    for name, sep, decimal in (("commas", ",", "."), ("semicolons", ";", ",")):
        table.to_csv(path := str(folder / "scores.csv"), index=False, sep=sep, decimal=decimal)
        reading = partial(python, "-c", f"import pandas; pandas.read_csv({path!r}, sep={sep!r}, decimal={decimal!r})")
        flags = "--label grade --scores logit_* --logits --loss ordinal_divergence --alpha 0.01"
        ours, theirs = side_by_side(partial(python, "-m", "crcx", "calibrate", path, *flags.split()), reading, rounds=9)
        show(f"crcx calibrate, 1,000,000 rows, {name}", ours / theirs, "x pandas", most=1.5, note=ms(ours))


def dates_in_a_log(folder: Path) -> None:
    import pandas

    times = pandas.date_range("2024-01-01", periods=200_000, freq="61s")
    scores, cal = np.random.default_rng(0).random((len(times), 1)), str(folder / "cal.json")
    crcx.calibrate(scores, scores >= 0, loss="false_negative_rate", alpha=0.1).save(cal)
    runs = []
    for name, form in (("us", "%m/%d/%Y %I:%M:%S %p"), ("iso", "%Y-%m-%d %H:%M:%S")):
        log = pandas.DataFrame({"at": times.strftime(form), "score": scores[:, 0], "label": 1})
        log.to_csv(path := str(folder / f"{name}.csv"), index=False)
        flags = ["--state", f"{path}.json", "--time", "at", "--scores", "score", "--label", "label", "--limit", "0.2"]
        runs.append(partial(python, "-m", "crcx", "monitor", cal, path, *flags))
    ours, theirs = side_by_side(runs[0], runs[1], rounds=5)
    show("crcx monitor, 200,000 US dates", ours / theirs, "x ISO dates", most=3, note=ms(ours))


def wide_predict(folder: Path) -> None:
    import pyarrow.csv

    scores, truth = workloads.multilabel(20_000, columns=1000)
    path, cal, out = (str(folder / name) for name in ("wide.csv", "cal.json", "out.csv"))
    columns = {f"s{k}": column for k, column in enumerate(scores.T)}
    pyarrow.csv.write_csv(pyarrow.table({"id": [f"row {i}" for i in range(len(scores))], **columns}), path)
    crcx.calibrate(scores, truth, loss="false_negative_rate", alpha=0.1).save(cal)
    ours, theirs = side_by_side(
        partial(python, "-m", "crcx", "predict", cal, path, "--scores", "s*", "--output", out),
        partial(python, "-c", f"from pyarrow import csv; csv.write_csv(csv.read_csv({path!r}), {out!r})"),
        rounds=3,
    )
    show("crcx predict, 20,000 rows of 1,000 scores", ours / theirs, "x pyarrow", most=3, note=ms(ours))


def staircase(folder: Path) -> None:
    from matplotlib.figure import Figure

    from crcx.plot import risk_curve

    def draw(cal: crcx.Calibration) -> None:
        risk_curve(cal, ax=Figure().add_subplot()).figure.savefig(folder / "curve.png")

    small, large = (
        crcx.StepLosses.from_scores(np.random.default_rng(0).random(n)).calibrate(alpha=0.1) for n in (1000, 10**7)
    )
    time = seconds(partial(draw, large))
    show("plot of 10,000,000 steps", time / seconds(partial(draw, small)), "x 1,000 steps", note=ms(time))


def run() -> None:
    # As installing a wheel does, and has done for the baselines' packages.
    compileall.compile_dir(Path(crcx.__file__).parent, quiet=1)
    with tempfile.TemporaryDirectory() as folder:
        command_line(Path(folder))
        dates_in_a_log(Path(folder))
        wide_predict(Path(folder))
        staircase(Path(folder))
        for statement, most in (("import crcx", 30), ("from crcx import calibrate", None)):
            times = [float(python("-c", IMPORT.format(statement))) for _ in range(9)]
            show(f"{statement}, after NumPy", 1e3 * min(times), "ms", most=most)
