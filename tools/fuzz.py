"""Fuzzes what crcx parses or indexes itself: python tools/fuzz.py TARGET CORPUS [libFuzzer's flags]

A clear error is a pass. A crash, a sanitizer's report, a hang or another kind of exception is a finding.
"""

import contextlib
import io
import shutil
import sys
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import atheris
import numpy as np

with atheris.instrument_imports(include=["crcx"]):
    import crcx
    from crcx._cli import main as command_line
from crcx_ext import kernels

SCRATCH = tempfile.TemporaryDirectory()
FILE = Path(SCRATCH.name) / "input.csv"
AWKWARD = [0.0, -0.0, 1.0, 0.5, 0.25, 0.1, -1.0, 2.0, 5e-324, 1e308, -1e308, np.inf, -np.inf, np.nan]
SEED_TABLES = [
    b"grade,p0,p1,site\n0,0.9,0.1,=a\n1,0.25,0.75,007\n",
    b'title\r\n\r\nGrade; p0 ;p1\r\n0;0,9;"0,1"\r\n;;\r\n1;25%;75%\r\n',
    "grade\tp0\tp1\n0\t1\t0\n".encode("utf-16"),
    b'grade,p0,p1,note\n0,1,0,"two\nlines"\nNULL,0,1,"ditto\n1,0,1,6"\n',
]
SEED_LOGS = [
    b"at,p0,p1,grade\n2026-01-02,0.9,0.1,0\n2026-01-01T10:00,0.25,0.75,1\n2026-01-09,0.5,0.5,\n",
    b"at;p0;p1;grade\n13/1/2026 9:05 PM;0,9;0,1;0\n2/1/2026 9:05 AM;1;0;NA\n20/1/2026 1:00 PM;1;0;1\n",
    b"at,p0,p1,grade\n31012026,1,0,0\n1022026,0,1,1\n",
    b"at,p0,p1,grade\n20260101,1,0,0\n20260105,0,1,1\n",
]


def load(data: bytes) -> None:
    FILE.write_bytes(data)
    try:
        result = crcx.load(FILE)
    except ValueError:
        return
    str(result)
    with contextlib.suppress(ValueError, TypeError):
        if hasattr(result, "update"):
            str(result.update(np.full((3, 5), 0.2), [0, 1, 4]))
        elif not isinstance(result, crcx.Choice):
            result.predict(np.full((3, 5), 0.2))


class Draw:
    def __init__(self, data: bytes) -> None:
        self.provider = atheris.FuzzedDataProvider(data)

    def integer(self, low: int, high: int) -> int:
        return self.provider.ConsumeIntInRange(low, high)

    def pick(self, *choices: Any) -> Any:
        return choices[self.integer(0, len(choices) - 1)]

    def number(self) -> float:
        return self.pick(*AWKWARD) if self.integer(0, 3) else self.provider.ConsumeFloat()

    def size(self, right: int) -> int:
        """Mostly right, so that the fuzzer gets past the checks."""
        return right if self.integer(0, 31) < 31 else self.integer(0, 9)

    def floats(self, count: int, dtype: Any = float) -> Any:
        return np.array([self.number() for _ in range(self.size(count))]).astype(dtype)

    def indices(self, count: int, limit: int) -> Any:
        return np.array([self.size(self.integer(0, max(limit - 1, 0))) for _ in range(self.size(count))], np.int64)

    def offsets(self) -> tuple[Any, int]:
        offsets = np.cumsum([0, *(self.integer(0, self.pick(3, 90)) for _ in range(self.integer(0, 5)))])
        size = int(offsets[-1])
        if self.integer(0, 15) == 15:
            offsets[self.integer(0, len(offsets) - 1)] = self.pick(-1, 3, 2**63 - 1, -(2**63))
        return offsets, size

    def boxes(self, count: int) -> Any:
        return np.resize(self.floats(13), (self.size(count), 6))

    def pair(self) -> tuple[float, float]:
        return self.pick((0, 1), (-np.inf, np.inf), None) or (self.number(), self.number())

    def limits(self, rows: int, classes: int) -> Any:
        shape = self.pick(1, rows), self.pick(1, classes)
        return np.resize(self.floats(4), shape)

    def tally(self) -> kernels.Tally:
        window = self.pick((-sys.float_info.max, sys.float_info.max), None) or self.pair()
        return kernels.Tally(
            window[0], window[1], self.pick(None, 0, 3, -1), self.pick(False, True), self.pick(False, True)
        )


def from_flat(data: bytes) -> None:
    draw = Draw(data)
    offsets, size = draw.offsets()
    with contextlib.suppress(ValueError):
        points = np.sort(draw.floats(size))
        values = np.sort(draw.floats(size + len(offsets) - 1).clip(0, 1))
        cutoff = draw.pick(False, True)
        steps = crcx.StepLosses.from_flat(points, values[:: cutoff or -1], offsets, domain=draw.pair(), cutoff=cutoff)
        steps = steps.maximum(steps[::-1]).envelope()
        alpha = draw.pick(0.3, 0.6, 0.99)
        with_curve, without = (steps.calibrate(alpha=alpha, curve=curve) for curve in (True, False))
        assert with_curve.lambda_hat == without.lambda_hat
        str(with_curve)


def _item_steps(draw: Draw, tally: kernels.Tally) -> Any:
    offsets, size = draw.offsets()
    scores = draw.floats(size, draw.pick("f4", "f8"))
    truth = draw.indices(size, 2).astype(bool)
    sizes, rows, missed, cap = draw.indices(3, 5), draw.indices(3, 5), draw.indices(3, 5), draw.integer(0, 3)
    return draw.pick(
        lambda: kernels.scan_misses(scores, truth, offsets, draw.pick(False, True), tally),
        lambda: kernels.keep(scores, offsets, draw.limits(len(offsets) - 1, 1), truth),
        lambda: kernels.overlaps(truth, truth, offsets),
        lambda: kernels.moments(scores),
        lambda: kernels.gather_positives(scores, truth, offsets),
        lambda: kernels.positives_by_column(scores, truth, offsets),
        lambda: kernels.scan_counted_misses(sizes, rows, missed, scores, draw.indices(size, 5) + 1, True, tally, cap),
        lambda: kernels.miss_steps(scores, truth, offsets, draw.pick(False, True)),
        lambda: kernels.discovery_steps(scores, truth, offsets),
        lambda: kernels.best_candidate_steps(scores, draw.floats(size), offsets),
        lambda: kernels.false_claim_steps(scores, truth, offsets),
        lambda: kernels.scan_adaptive(scores, truth, offsets, draw.pick(False, True), tally, 0),
        lambda: kernels.adaptive_scores(scores, truth, offsets),
        lambda: kernels.negated_ranks(scores, truth, offsets),
        lambda: kernels.keep_top(scores, offsets, draw.limits(len(offsets) - 1, 1), truth),
        lambda: kernels.keep_by_column(scores, draw.pick(1, -1), draw.floats(2), draw.integer(0, 3), truth),
        lambda: kernels.miss_steps(scores, truth, offsets, True, 0, *draw.pair()),
        lambda: kernels.discovery_steps(scores, truth, offsets, *draw.pair()),
        lambda: kernels.count_at_least(draw.floats(3), scores),
        lambda: kernels.answers_in_order(draw.floats(size), draw.floats(3), draw.size(1), 3),
        lambda: kernels.places_among(draw.indices(3, 4), draw.indices(size, 4)),
        lambda: kernels.race(draw.floats(3), draw.floats(size), draw.number()),
        lambda: kernels.true_class_scores(draw.floats(2 * size), draw.indices(size, 2), offsets, 2),
        lambda: kernels.scan_intervals(draw.floats(2 * size), scores, offsets, True, False, 0, tally),
        lambda: kernels.measure_intervals(scores, scores, offsets, False, False, 0, draw.limits(len(offsets) - 1, 1)),
        lambda: kernels.falling_order(scores, offsets),
        lambda: kernels.match_boxes(draw.boxes(size), offsets, draw.boxes(size), offsets, draw.number()),
        lambda: kernels.interval_steps(draw.floats(3 * size), scores, offsets, True, True),
        lambda: kernels.widen_intervals(
            scores, offsets, False, False, draw.limits(len(offsets) - 1, 1), draw.floats(2 * size)
        ),
        lambda: kernels.find_instances(scores, draw.indices(size, 2) > 0, draw.indices(size, 5), offsets),
        lambda: kernels.restore_steps(draw.floats(len(offsets) - 1), scores, draw.floats(size), offsets),
    )()


def _class_steps(draw: Draw, tally: kernels.Tally) -> Any:
    rows, count = draw.pick(draw.integer(0, 6), 131), draw.integer(0, 5)
    # A few values, repeated, give the whole blocks of good rows that a rough softmax takes.
    scores = np.resize(draw.floats(draw.pick(rows * count, 7), draw.pick("f4", "f8")), (rows, count))
    tiles = kernels.Tiles(scores, draw.indices(count, count), draw.pick(*kernels.SCORE_KINDS))
    labels = draw.pick(draw.indices(rows, count), np.resize(draw.indices(3, count), rows))
    weights = draw.floats(count)
    rule = draw.pick(*kernels.ORDINAL_RULES)
    parents = count + np.sort(draw.indices(count + 2, 3))
    sets = draw.pick(*kernels.SET_RULES)
    return draw.pick(
        lambda: kernels.drop_steps(kernels.OrdinalEntries(tiles, rule, weights), labels, weights, draw.pair()),
        lambda: kernels.scan_drops(kernels.MiscoverageEntries(tiles, sets), labels, weights, draw.pair(), tally),
        lambda: kernels.ordinal_steps(tiles, labels, rule, weights),
        lambda: kernels.scan_ordinal(tiles, labels, rule, weights, tally),
        lambda: kernels.Intervals(tiles, rule, weights, draw.limits(rows, count), draw.limits(rows, count)).write(
            draw.indices(2 * rows, 1)
        ),
        lambda: kernels.Intervals(tiles, rule, weights, *[draw.limits(rows, count)] * 2).measure(
            labels, draw.floats(rows), draw.floats(rows), np.empty(draw.size(rows), np.uint32)
        ),
        lambda: kernels.miscoverage_sets(
            tiles, sets, draw.limits(rows, count), np.empty(draw.size(rows * count), bool)
        ),
        lambda: kernels.hierarchy_steps(tiles, labels, parents),
        lambda: kernels.hierarchy_nodes(tiles, parents, draw.limits(rows, 1), labels),
    )()


def _watch(draw: Draw, tally: kernels.Tally) -> None:
    rows = draw.integer(0, 300)
    width = draw.integer(0, 3)
    promises = draw.integer(0, 4)
    standings, counts, marks = ((draw.size(promises), *shape) for shape in kernels.WATCH_SHAPES)
    seen = np.full(counts, draw.pick(0, 127, 2**20 - 2, 2**63 - 1, 2**64 - 2), np.uint64)
    losses = np.resize(draw.floats(7), (rows, width))
    firsts = draw.indices(draw.pick(1, rows), promises)
    state = np.zeros(standings), seen, np.zeros(marks), np.zeros(1, np.uint64)
    limits, stakes = draw.floats(promises), draw.floats(6 * promises)
    kernels.watch(losses, draw.pick(None, losses), firsts, limits, stakes, draw.number(), *state)


def entry_points(data: bytes) -> None:
    draw = Draw(data)
    kernels.use_cpu_path(draw.pick(*kernels.cpu_paths()))
    with contextlib.suppress(ValueError):
        tally = draw.tally()
        steps = draw.pick(_item_steps, _class_steps, _watch)(draw, tally)
        if isinstance(steps, kernels.Steps):
            steps = kernels.concatenate_steps([steps.take(draw.indices(3, len(steps))), steps.between(1, len(steps))])
            steps = draw.pick(
                lambda: steps,
                lambda: kernels.maximum(kernels.envelope(steps), kernels.exceeds(steps, draw.number())),
                lambda: kernels.cluster_means(steps, draw.pair(), draw.indices(len(steps), 3), 3, True),
            )()
            kernels.bets_win(steps, (0, 1), draw.number(), 0.5, draw.floats((len(steps) - 1).bit_length() + 1), 10)
            kernels.scan_steps(steps, draw.pair(), draw.pick(None, draw.floats(len(steps))), False, tally)
            tally = draw.pick(tally, kernels.Tally(levels=draw.floats(2)))
            tally.begin(0, draw.indices(len(steps), 2))
            kernels.scan_steps(steps, (0, 1), None, False, tally)
        draw.pick(
            lambda: tally.locate(draw.number()),
            lambda: kernels.Merger(tally, kernels.in_turn).whole(kernels.in_turn),
            lambda: kernels.Merger(tally, kernels.in_turn).survey(kernels.in_turn),
            lambda: kernels.split_groups(tally, draw.indices(6, 2)),
            lambda: draw.tally().rescan(tally),
            lambda: draw.tally().absorb(tally),
        )()


def table(data: bytes) -> None:
    FILE.write_bytes(data)
    saved = str(FILE.with_suffix(".json"))
    errors = io.StringIO()
    flags = ["--label", "grade", "--scores", "p*", "--loss", "miscoverage", "--alpha", "0.5", "--output", saved]
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(errors):
        if command_line(["calibrate", str(FILE), *flags]) == 0:
            assert command_line(["predict", saved, str(FILE)]) == 0, errors.getvalue()
        else:
            causes = (FILE.name, "--", "column", "not certified")
            assert any(cause in errors.getvalue() for cause in causes), errors.getvalue()


def log(data: bytes) -> None:
    """A log that counts once must count nothing the second time."""
    FILE.write_bytes(data)
    saved, state = FILE.with_name("cal.json"), FILE.with_name("state.json")
    if not saved.exists():
        crcx.calibrate([[0.9, 0.1]] * 20, [0] * 20, loss="miscoverage", alpha=0.5).save(saved)
    state.unlink(missing_ok=True)
    line = ["monitor", str(saved), str(FILE), "--state", str(state), "--scores", "p*", "--label", "grade"]
    line += ["--time", "at", "--wait", "1d", "--limit", "0.6"]
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        if (status := command_line(line)) != 1:
            before = state.read_bytes()
            assert (command_line(line), state.read_bytes()) == (status, before)


def main(name: str, corpus: str, *flags: str) -> None:
    targets: dict[str, Callable[[bytes], None]] = {
        "load": load,
        "from_flat": from_flat,
        "kernels": entry_points,
        "table": table,
        "log": log,
    }
    if name == "load":
        shutil.copytree(Path(__file__).parents[1] / "tests/results/saved", corpus, dirs_exist_ok=True)
    for index, seed in enumerate({"table": SEED_TABLES, "log": SEED_LOGS}.get(name, ())):
        Path(corpus, f"seed{index}").write_bytes(seed)
    warnings.simplefilter("ignore")
    atheris.Setup([sys.argv[0], corpus, *flags], targets[name])
    atheris.Fuzz()


if __name__ == "__main__":
    main(*sys.argv[1:])
