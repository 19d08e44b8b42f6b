import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import scenes

import crcx
from crcx._cli import repeats
from crcx._cli.monitor import locked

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
    cal, tables = crcx.load("cal.json"), []
    for number, drop in enumerate([0, 0, 1, 0], 1):
        tables.append(day(number, drop))
        found = command(WATCH.format(f"day{number}.csv --seed 0 --json"), status=3 if number > 2 else 0)
        expected = cal.evaluate(pd.concat(tables)[["score"]], pd.concat(tables)[["label"]])
        assert (found["n"], found["risk"]) == (expected.n, pytest.approx(expected.risk))
    assert 0 < found["alarm_at"] - pd.concat(tables[:2])["label"].sum() < tables[2]["label"].sum()
    assert crcx.load("state.json").evidence == found["evidence"]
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
        (WATCH.format("day2.csv --seed 1"), "another --seed"),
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


@pytest.mark.parametrize("flags", ["", "--clusters patient"])
def test_a_file_that_is_sorted_by_score_raises_no_false_alarm(command, calibrated, flags):
    day(1).sort_values("score").to_csv("sorted.csv")
    found = command(WATCH.format(f"sorted.csv {flags} --seed 0 --json"))
    assert command(f"monitor cal.json day1.csv {flags} --seed 0 --state other.json --json") == found
    assert command(f"monitor cal.json day1.csv {flags} --seed 1 --state third.json --json") != found


def test_rows_are_known_in_any_file(command, calibrated):
    first, second = day(1), day(2)
    command(WATCH.format("day1.csv"))
    first.to_csv("same.csv.gz", sep=";", decimal=",")
    first.sort_values("score").to_parquet("sorted.parquet")
    pd.concat([first[-20:], second]).to_csv("later.csv")
    pd.concat([first[-20:], second])[::-1].to_csv("newest_first.csv")
    pd.concat([second[:300], first[301:321], second[300:]]).to_csv("middle.csv")
    for name in ("same.csv.gz", "sorted.parquet", "later.csv", "newest_first.csv", "middle.csv"):
        assert "given already" in command(WATCH.format(name), fails=True)
    pd.concat([first[-19:], second]).to_csv("chance.csv")
    command(WATCH.format("chance.csv"))


def test_a_full_state_keeps_the_ends_of_its_files_and_a_share_of_the_rest(command, calibrated, monkeypatch):
    monkeypatch.setattr(repeats, "MOST_RUNS", 100)
    first = day(1)
    for number in (1, 2, 3):
        day(number)
        command(WATCH.format(f"day{number}.csv"))
    assert len(json.loads(Path("state.json").read_text())["runs"]) < 1100
    for rows in (first[:20], first[-20:], first[100:400]):
        rows.to_csv("again.csv")
        assert "given already" in command(WATCH.format("again.csv"), fails=True)


def test_coarse_rows_may_be_alike_by_chance(command, calibrated):
    days = [pd.DataFrame({"day": number, "score": [9, 9, 0] * 20, "label": [1, 1, 0] * 20}) for number in range(3)]
    for table in days[:2]:
        table.to_csv("coarse.csv", index=False)
        command(WATCH.format("coarse.csv"))
    for table in (days[0], pd.concat([days[1], day(1).assign(day=2)[list(days[1])]])):
        table.to_csv("again.csv.gz", index=False)
        assert "given already" in command(WATCH.format("again.csv.gz"), fails=True)


def test_a_released_state_still_knows_its_files(command):
    for name, pinned in (("cal.json", "triage.json"), ("state.json", "files-state.json")):
        shutil.copy(Path(__file__).with_name("saved") / pinned, name)
    old = "p4,word\n" + "".join(f"0.{900 + row},ideal\n" for row in range(30))
    for text in (old, old + "0.5,other\n"):
        Path("a.csv").write_bytes(text.encode())
        assert "given already, as old.csv" in command(WATCH.format("a.csv"), fails=True)
    Path("a.csv").write_text("p4,word\n0.99,ideal\n")
    assert command(WATCH.format("a.csv --json"))["n"] == 31


def test_coco_files_are_known_too(command):
    scenes.write_coco(Path(), *scenes.scenes(np.random.default_rng(0), 200))
    files = "results.json --annotations annotations.json"
    n = command(f"calibrate {files} --loss missed_objects --alpha 0.45 -o cal.json --json")["n"]
    assert command(WATCH.format(f"{files} --seed 0 --json"))["n"] == n
    assert "given already" in command(WATCH.format(files), fails=True)


@pytest.mark.skipif(os.name != "posix", reason="needs modes")
def test_a_lock_is_for_every_user_and_one_that_is_not_is_named(command, calibrated, monkeypatch):
    def refuse(path, *rest, usual=os.open, **options):
        if str(path).endswith(".lock"):
            raise PermissionError(13, "Permission denied", str(path))
        return usual(path, *rest, **options)

    day(1)
    with locked("state.json"):
        assert Path(".state.json.lock").stat().st_mode & 0o777 == 0o666
    assert "No such file" in command("monitor cal.json day1.csv --state typo/state.json", fails=True)
    Path(".state.json.lock").touch()
    monkeypatch.setattr(os, "open", refuse)  # as root is refused nothing
    assert "another user's. Delete it" in command(WATCH.format("day1.csv"), fails=True)
