"""For an environment with crcx and NumPy alone: python tools/check_bare.py README.md

The README's examples run, and each call that needs an extra names it.
"""

import contextlib
import importlib
import io
import re
import sys
from collections.abc import Callable
from pathlib import Path

import crcx
from crcx._cli import main as command_line


def error_of(call: Callable[[], object]) -> str:
    with contextlib.redirect_stderr(io.StringIO()) as printed:
        try:
            call()
        except ImportError as error:
            return str(error)
    return printed.getvalue()


def main(readme: str) -> None:
    names: dict[str, object] = {}
    for code in re.findall(r"```python\n(.*?)```", Path(readme).read_text("utf-8"), re.DOTALL):
        with contextlib.redirect_stdout(io.StringIO()):
            exec(code, names)
    scores = [[[0.5]]] * 30
    labels = [[[1]]] * 30
    cal = crcx.calibrate(scores, labels, loss="false_negative_rate", alpha=0.1)
    assert "Monitor" in str(cal.monitor().update(scores, labels))
    Path("scores.csv").write_text("a,b\n0.5,1\n")
    needs: list[tuple[str, Callable[[], object]]] = [
        ("stats", lambda: crcx.calibrate([[0.5, 0.5]] * 30, [0] * 30, loss="miscoverage", alpha=0.1, delta=0.1)),
        ("stats", lambda: crcx.calibrate(scores, labels, loss="missed_regions", alpha=0.1)),
        ("stats", lambda: crcx.calibrate_binary([0, 1], [0, 1], precision=0.5, delta=0.1)),
        ("files", cal.to_frame),
        (
            "files",
            lambda: command_line(["calibrate", "scores.csv", "--scores", "a", "--label", "b", "--recall", "0.5"]),
        ),
        ("plot", lambda: importlib.import_module("crcx.plot")),
        ("sklearn", lambda: importlib.import_module("crcx.sklearn")),
    ]
    for extra, call in needs:
        assert f"[{extra}]" in (error := error_of(call)), f"{error!r} does not name the extra {extra}"
    print("The README runs with NumPy alone, and missing extras are named.")


if __name__ == "__main__":
    main(*sys.argv[1:])
