import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import crcx

pd = pytest.importorskip("pandas")
WATCH = "monitor cal.json {} --state state.json"


def day(number, drop=0.0):
    rng, name = np.random.default_rng(number), f"day{number}.csv"
    label = rng.random(600) < 0.5
    rows = {"score": rng.normal(2 * label - drop).round(3), "label": label, "site": np.arange(600) % 2}
    (table := pd.DataFrame(rows | {"patient": 1000 * number + np.arange(600) // 2})).to_csv(name, index=False)
    return table


@pytest.fixture
def calibrated(command):
    def calibrate(flags="--loss false_negative_rate --alpha 0.1"):
        day(0)
        command(f"calibrate day0.csv --scores score --label label {flags} -o cal.json")

    calibrate()
    return calibrate


def test_runs_carry_on_and_an_alarm_exits_with_3(command, calibrated):
    expected = crcx.load("cal.json").monitor()
    for number, drop in enumerate([0, 0, 1, 0], 1):
        table = day(number, drop)
        expected.update(table[["score"]], table[["label"]])
        found = command(WATCH.format(f"day{number}.csv --json"), status=3 if number > 2 else 0)
        assert found["evidence"] == expected.evidence
    assert found["alarm_at"] == expected.alarm_at
    assert str(crcx.load("state.json")).replace(" (day3.csv)", "").split() == str(expected).split()
    assert found["alarm_file"] == "day3.csv"
    assert "RAISED" in command("show state.json")


def test_the_plot(command, calibrated):
    pytest.importorskip("matplotlib")
    day(1)
    command(WATCH.format("day1.csv --plot run.png"))
    assert Path("run.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("flags", "again", "broken"),
    [
        ("--recall 0.9 --specificity 0.9", "", "target 'recall'"),
        ("--loss false_negative_rate --alpha 0.1 --by site", "", "group '0', '1'"),
        ("--loss false_negative_rate --alpha 0.1 --clusters patient", "--clusters patient", "since cluster"),
    ],
)
def test_other_results(command, calibrated, flags, again, broken):
    calibrated(flags)
    day(1), day(2, drop=2)
    command(WATCH.format(f"day1.csv {again}"))
    assert broken in command(WATCH.format(f"day2.csv {again}"), status=3)
    if again:
        day(3)
        assert "Pass --clusters" in command(WATCH.format("day3.csv"), fails=True)


def test_what_is_refused_leaves_the_state_as_it_was(command, calibrated):
    first, second = day(1), day(2)
    command(WATCH.format("day1.csv --limit 0.2"))
    before = Path("state.json").read_bytes()
    first.to_csv("copy.csv", index=False)
    pd.concat([first, second]).to_csv("grown.csv", index=False)
    second.assign(score=second["score"].where(second.index < 599)).to_csv("gap.csv", index=False)
    for line, message in [
        (WATCH.format("day1.csv"), "given already"),
        (WATCH.format("copy.csv"), "is the same as a file that was given already, as day1.csv"),
        (WATCH.format("grown.csv"), "starts with all the rows of"),
        (WATCH.format("gap.csv"), "row 601"),
        (WATCH.format("day2.csv --limit 0.3"), "another --limit"),
        (WATCH.format("day2.csv --delta 0.3"), "another --delta"),
        (WATCH.format("day2.csv --by site"), "does not apply"),
        ("monitor cal.json day2.csv --state cal.json", "would be overwritten"),
        ("monitor state.json day2.csv --state new.json", "not a calibration"),
        ("predict state.json day2.csv", "not a calibration"),
    ]:
        assert message in command(line, fails=True)
    calibrated("--loss false_negative_rate --alpha 0.11")
    assert "another calibration" in command(WATCH.format("day2.csv"), fails=True)
    assert Path("state.json").read_bytes() == before


def test_sheets_are_told_apart_as_a_workbook_grows(command, calibrated):
    for count in (2, 3):
        with pd.ExcelWriter("days.xlsx") as book:
            for number in range(1, count + 1):
                day(number).to_excel(book, sheet_name=f"d{number}", index=False)
        for number in (1, 2) if count == 2 else (3,):
            found = command(WATCH.format(f"days.xlsx --sheet d{number} --json"))
        assert "as days.xlsx, sheet d2" in command(WATCH.format("days.xlsx --sheet d2"), fails=True)
    assert found["n"] == sum(day(number)["label"].sum() for number in (1, 2, 3))


def test_a_state_that_went_through_python_still_knows_its_files_and_a_refusal_shows_the_alarm(command, calibrated):
    day(1, drop=2)
    command(WATCH.format("day1.csv --metadata job=nightly"), status=3)
    crcx.load("state.json").save("state.json")
    refusal = command(WATCH.format("day1.csv"), fails=True)
    assert "given already" in refusal
    assert "still raised" in refusal
    assert command("show state.json --json")["metadata"] == {"job": "nightly"}


@pytest.mark.skipif(sys.platform == "win32", reason="needs /dev/stdin and SIGKILL")
def test_a_killed_run_and_a_pipe(command, calibrated):
    def run(prelude):
        script = f"import os, sys; {prelude}; from crcx._cli import main; sys.exit(main(sys.argv[1:]))"
        line = [sys.executable, "-c", script, *WATCH.format("/dev/stdin").split()]
        return subprocess.run(line, input=Path("day2.csv").read_bytes(), capture_output=True).returncode

    day(1), day(2)
    command(WATCH.format("day1.csv"))
    before = Path("state.json").read_bytes()
    assert run("os.fsync = lambda _: os.kill(os.getpid(), 9)") == -9  # with the new state written, but not in place
    assert Path("state.json").read_bytes() == before
    assert [run("pass"), run("pass")] == [0, 1]
    assert len(json.loads(Path("state.json").read_bytes())["files"]) == 2
