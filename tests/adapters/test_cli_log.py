import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from graded_table import graded_table

import crcx
from crcx._cli.monitor import locked

pd = pytest.importorskip("pandas")
pytest.importorskip("scipy")
WATCH = "monitor cal.json log.csv --state state.json --time at --seed 1"
RECALL = "--scores score --label label --loss false_negative_rate --alpha 0.1"


def predictions(seed=0, days=14, each=200, drop_from=99):
    rng, day = np.random.default_rng(seed), np.arange(days * each) // each
    label = rng.random(len(day)) < 0.5
    score = rng.normal(2 * label - 2 * (day >= drop_from)).round(2)
    at = (np.datetime64("2026-03-01") + day.astype("m8[D]")).astype(str)
    return pd.DataFrame({"at": at, "day": day, "score": score, "label": pd.array(label.astype(int), "Int64")})


def write(log, name="log.csv"):
    log.sample(frac=1, random_state=len(log)).to_csv(name, index=False)


def as_of(log, day):
    """Flagged cases are labelled at once, and the others at the end of each week."""
    so_far = log[log["day"] <= day]
    known = (so_far["score"] >= 0.7) | (so_far["day"] < (day + 1) // 7 * 7)
    return so_far.assign(label=so_far["label"].where(known))


def state():
    return json.loads(Path("state.json").read_text())


@pytest.fixture(autouse=True)
def calibrate(command):
    def run(flags=RECALL, log=None):
        write(predictions(99) if log is None else log, "first.csv")
        command(f"calibrate first.csv {flags} -o cal.json")

    run()
    return run


def test_two_weeks_of_jobs_with_late_labels_a_rerun_and_two_at_once(command):
    log = predictions(drop_from=9)
    for day in range(13):
        write(as_of(log, day))
        found = command(f"{WATCH} --json")
        whole = 1400 * (day >= 6)
        assert found["n"] == log["label"][:whole].sum()
        assert found["waiting"] == 200 * (day + 1) - whole
        assert found["empty_labels"] == as_of(log, day)["label"].isna().sum()
        assert not command.warnings
        if held := found["held_up_by"]:
            row = pd.read_csv("log.csv").iloc[held["row"] - 2]
            assert pd.isna(row["label"])
            assert row["at"] == held["time"] == log["at"][whole]
    assert "1,200 rows. Row" in command(WATCH)
    write(as_of(log, 13))
    line = [sys.executable, "-m", "crcx", *WATCH.split(), "--json"]
    jobs = [subprocess.Popen(line, stdout=subprocess.PIPE) for _ in range(2)]
    assert sorted(json.loads(job.communicate()[0])["new_rows"] for job in jobs) == [0, 1400]
    assert [job.returncode for job in jobs] == [3, 3]
    before = Path("state.json").read_bytes()
    found = command(f"{WATCH} --json", status=3)
    assert Path("state.json").read_bytes() == before
    assert found["n"] == log["label"].sum()
    assert found["risk"] == pytest.approx(crcx.load("cal.json").evaluate(log[["score"]], log[["label"]]).risk)
    assert found["alarm_time"] == "2026-03-10"
    assert "(2026-03-10)" in command("show state.json")
    # One run on the log in another order ends in the same state.
    log[::-1].to_csv("log.csv", index=False)
    command(WATCH.replace("state.json", "once.json"), status=3)
    assert json.loads(Path("once.json").read_text()) == state()


def test_a_run_waits_for_the_one_that_holds_the_state(command):
    write(predictions(1, drop_from=0), "bad.csv")
    write(predictions(2))
    script = "import sys, pandas, crcx._cli as cli; print(flush=True); sys.exit(cli.main(sys.argv[1:]))"
    with locked("state.json"):
        line = [sys.executable, "-c", script, "monitor", "cal.json", "log.csv", "--state", "state.json"]
        job = subprocess.Popen(line, stdout=subprocess.PIPE)
        job.stdout.readline()
        with pytest.raises(subprocess.TimeoutExpired):
            job.wait(1)
        command("monitor cal.json bad.csv --state other.json", status=3)
        Path("other.json").rename("state.json")
    job.communicate()
    assert job.returncode == 3
    assert [entry["name"] for entry in state()["files"]] == ["bad.csv", "log.csv"]


@pytest.mark.slow
def test_false_alarms_are_within_delta_by_time_and_far_above_it_by_arrival(command):
    """The scores are coarse and the risk is just within the limit, so that equal rows in a run would show."""
    cal, by_time, by_arrival = crcx.load("cal.json"), [], []
    for seed in range(100):
        log = predictions(seed)
        missed = np.random.default_rng([seed, 1]).random(len(log)) < 0.1
        log["score"] = np.where(missed, -9, 9)
        arrived = log.iloc[np.argsort(np.where(missed, log["day"] // 7 * 7 + 6.5, log["day"]), kind="stable")]
        by_arrival.append(cal.monitor(limit=0.1).update(arrived[["score"]], arrived[["label"]]).alarm)
        Path("state.json").unlink(missing_ok=True)
        for day in (8, 13):
            write(as_of(log, day))
            status = crcx._cli.main(f"{WATCH} --limit 0.1 --seed {seed}".split())
        assert state()["n"] == log["label"].sum()
        by_time.append(status == 3)
    assert np.mean(by_time) <= 0.05
    assert np.mean(by_arrival) > 0.9


def test_with_a_time_for_each_row_it_equals_updates_in_that_order(command):
    log = predictions(drop_from=5).assign(at=1_772_323_200_000_000_000 + np.arange(2800))
    write(log)
    found = command(f"{WATCH} --json", status=3)
    expected = crcx.load("cal.json").monitor().update(log[["score"]], log[["label"]])
    assert (found["evidence"], found["alarm_at"]) == (expected.evidence, expected.alarm_at)
    assert found["alarm_time"] == str(log[log["label"] == 1]["at"].iloc[expected.alarm_at - 1])


def test_a_log_may_be_empty_until_rows_have_counted(command):
    Path("log.csv").write_text("at,score,label\n")
    assert command(f"{WATCH} --json")["n"] == 0
    write(predictions(drop_from=0))
    command(WATCH, status=3)
    before = Path("state.json").read_bytes()
    for name, text in (("log.csv", "at,score,label\n"), ("log.csv", ""), ("log.jsonl", ""), ("log.json", "[]")):
        Path(name).write_text(text)
        message = command(WATCH.replace("log.csv", name), fails=True)
        assert "must be the whole log" in message
        assert "still raised" in message
    assert Path("state.json").read_bytes() == before


@pytest.mark.parametrize(
    "change",
    [
        lambda log: log[1:],
        lambda log: log[200:],
        lambda log: log[:500],
        lambda log: pd.concat([log, log[:1]]),
        lambda log: pd.concat([log, log[1399:1400]]),
        lambda log: log.assign(label=log["label"].where(log.index != 5)),
        lambda log: log.assign(label=log["label"].where(log.index != 5, 1 - log["label"])),
        lambda log: log.assign(score=log["score"] + 0.01 * (log.index == 5)),
        lambda log: log.assign(at=log["at"].where(log.index != 5, "2026-03-02")),
    ],
)
def test_earlier_rows_that_changed_are_refused(command, change):
    write(predictions()[:1400])
    command(WATCH)
    before = Path("state.json").read_bytes()
    write(change(predictions()))
    assert "To start again, delete state.json" in command(WATCH, fails=True)
    assert Path("state.json").read_bytes() == before


def test_the_log_may_be_exported_in_any_format(command):
    log = predictions(days=6, each=20)
    log["score"] += 1 / 3
    exports = {
        "csv": lambda own, name: own.to_csv(name, sep=";", decimal=",", float_format="%.15g", date_format="%d.%m.%Y"),
        "xlsx": lambda own, name: own.to_excel(name),
        "parquet": lambda own, name: own.astype({"score": "float32"}).to_parquet(name),
        "jsonl": lambda own, name: own.to_json(
            name, orient="records", lines=True, date_format="iso", double_precision=15
        ),
        "npz": lambda own, name: np.savez(
            name, at=own["at"].to_numpy(), score=own[["score"]], label=own[["label"]].to_numpy(float, na_value=np.nan)
        ),
    }
    for day, (suffix, export) in enumerate(exports.items()):
        own = log[: 20 * day + 40].assign(at=pd.to_datetime(log["at"][: 20 * day + 40]))
        export(own.assign(label=own["label"].where(own["day"] <= day)), f"log.{suffix}")
        found = command(WATCH.replace("csv", suffix) + " --json" + (" --time-format %d.%m.%Y" if day == 0 else ""))
        assert (found["new_rows"], found["waiting"]) == (20, 20)


def test_a_state_is_for_a_log_or_for_files(command):
    write(predictions())
    files = WATCH.partition(" --time")[0]
    assert "needs --time" in command(f"{files} --wait 1d", fails=True)
    command(WATCH)
    command(f"{files} --time at")  # the seed is kept
    assert "Pass --time" in command(files, fails=True)
    assert "another --seed" in command(f"{WATCH} --seed 2", fails=True)
    Path("state.json").unlink()
    command(files)
    assert "without --time" in command(WATCH, fails=True)


@pytest.mark.parametrize(("flags", "gap"), [("--ignore nan", ""), ("--ignore nan", "NA"), ("--positive yes", "NULL")])
def test_an_empty_label_waits_whatever_is_ignored(command, calibrate, flags, gap):
    words = {0: "no", 1: "yes"}
    calibrate(f"{RECALL} {flags}", predictions(99).astype({"label": object}).replace({"label": words}))
    Path("log.csv").write_text(f"at,score,label\n1,9,yes\n2,9,yes\n2,pending,{gap}\n3,9,yes\n")
    found = command(f"{WATCH} --json")
    assert (found["n"], found["waiting"], found["held_up_by"]) == (1, 3, {"row": 4, "time": "2"})
    Path("log.csv").write_text(Path("log.csv").read_text().replace("3,9", "3,oops"))
    assert "row 5, column 'score'" in command(WATCH, fails=True)  # it would have been watched


@pytest.mark.parametrize(
    "flags", ["--sample query", "--clusters patient", "--sample query --clusters patient --by site"]
)
def test_samples_clusters_and_groups(command, calibrate, flags):
    rows = np.arange(2800)
    ids = {"query": rows // 2, "patient": rows // 4, "site": rows // 4 % 2}
    calibrate(f"{RECALL} {flags}", predictions(99).assign(**ids))
    log, line = predictions(drop_from=8).assign(**ids), f"{WATCH} {flags} --json"
    for day, status in ((6, 0), (10, 0), (13, 3)):
        write(as_of(log, day))
        found = command(line, status=status)
    unit = "patient" if "patient" in flags else "query"
    assert found["n"] == log.groupby(unit)["label"].max().sum()
    assert found["alarm_time"] == "2026-03-09"
    late = log[-1:].assign(at="2026-03-15", label=pd.NA)
    write(pd.concat([log, late]))
    assert "spans several times" in command(line, fails=True)


def test_lists_and_the_row_of_an_error(command):
    rows = [{"at": 1, "score": [9, 0], "label": [1, 0]}, {"at": 2, "score": [], "label": []}]
    for last, waiting in ((None, 1), ([1, None], 1), ([1, 1], 0)):
        Path("log.json").write_text(json.dumps([*rows, {"at": 3, "score": [9, 9], "label": last}]))
        found = command(WATCH.replace("csv", "json") + " --json")
        assert (found["waiting"], found["n"]) == (waiting, 2 - waiting)
    Path("state.json").unlink()
    Path("log.csv").write_text("at,score,label\n1,9,1\n")
    command(WATCH)
    Path("log.csv").write_text("at,score,label\n3,9,1\n1,9,1\n4,9,7\n2,9,1\n")
    assert "row 4" in command(WATCH, fails=True)


def test_a_null_beside_a_predicted_class_waits_unless_it_is_a_class(command, calibrate):
    first = predictions(99).assign(said="cat", label=lambda log: np.where(log["score"] > 0, "cat", "None"))
    calibrate("--scores score --label label --predicted said --loss selective_risk --alpha 0.3 --delta 0.1", first)
    Path("log.csv").write_text("at,score,label,said\n1,9,None,None\n2,9,\\N,cat\n")
    assert command(f"{WATCH} --json")["waiting"] == 1


def test_labels_that_lose_their_gaps_and_times_that_lose_a_digit_still_match(command):
    at, score = 1_767_225_600 + np.pi * np.arange(4), np.full((4, 1), 9)
    np.savez("log.npz", at=at, score=score, label=[[1], [1], [np.nan], [1]])
    assert command(WATCH.replace("csv", "npz") + " --json")["n"] == 2
    np.savez("log.npz", at=at.round(5), score=score, label=np.ones((4, 1), bool))
    assert command(WATCH.replace("csv", "npz") + " --json")["n"] == 4


def test_no_failure_hides_an_alarm(command):
    log = predictions(drop_from=0)
    write(log.assign(label=log["label"].where(log["day"] < 5)))
    command(f"{WATCH} --strict", status=3)
    assert "Most of the log" in command.warnings
    Path("log.csv").unlink()
    assert "No such file or directory. The alarm of state.json is still raised" in command(WATCH, fails=True)


def test_a_released_state_goes_on_with_the_same_digest_and_shuffle(command):
    for name, pinned in (("cal.json", "triage.json"), ("state.json", "log-state.json")):
        shutil.copy(Path(__file__).with_name("saved") / pinned, name)
    write(graded_table().assign(at=np.datetime64("2026-01-01") + (np.arange(1500) // 100).astype("m8[D]")))
    carried_on = command(f"{WATCH} --json")
    afresh = command(WATCH.replace("state.json", "new.json") + " --json")
    assert (carried_on["new_rows"], afresh["new_rows"]) == (800, 1500)
    assert carried_on["evidence"] == pytest.approx(afresh["evidence"], rel=1e-12)


@pytest.mark.parametrize(
    ("flags", "again"),
    [
        (RECALL, ""),
        (f"{RECALL} --sample query --clusters patient --by site", "--clusters patient"),
        (f"{RECALL} --sample query --pooled 2", ""),
        (f"{RECALL} --per-class", ""),
        ("--scores score --label label --recall 0.9 --precision 0.8 --delta 0.1 --by site", ""),
        ("--scores score --label label --loss selective_risk --alpha 0.2 --delta 0.1", ""),
    ],
)
def test_a_label_that_never_comes_does_not_blind_it(command, calibrate, flags, again):
    rows = np.arange(2800)
    ids = {"query": rows // 2, "patient": rows // 4, "site": rows // 4 % 2}
    calibrate(flags, predictions(99).assign(**ids))
    log, line = predictions(drop_from=8).assign(**ids), f"{WATCH} {again} --strict"
    if "selective" in flags:
        log["score"] += 4 * (log["day"] >= 8)
    lacking = log.assign(label=log["label"].where(log.index != 3))
    write(lacking[:1600])
    assert "1 label is empty. Empty labels slow the alarm" in command(line)
    assert not command.warnings
    write(lacking)
    command(f"{line} --wait 6d")
    found = command(f"{line} --json", status=3)
    assert (found["n"], found["empty_labels"], found["alarm_time"]) == (0, 1, "2026-03-09")
    assert found["evidence_ahead"] > 20 > found["evidence"]
    assert "on looking ahead past empty labels" in " ".join(command("show state.json").split())
    write(log[:1600])
    assert command(f"{line} --json", status=3)["alarm_at"] == found["alarm_at"]
    write(log)
    assert command(f"{line} --json", status=3)["alarm_time"] == "2026-03-09"


def test_the_evidence_ahead_and_its_plot(command):
    Path("log.csv").write_text("at,score,label\n1,-9,1\n1,9,\n")
    assert command(f"{WATCH} --limit 0.1 --json")["evidence_ahead"] == pytest.approx(1.06847797, abs=1e-8)
    Path("log.csv").write_text("at,score,label\n1,-9,1\n1,9,\n2,-9,1\n2,-9,1\n2,9,1\n")
    assert command(f"{WATCH} --json")["evidence_ahead"] == pytest.approx(4.17779799, abs=1e-8)
    pytest.importorskip("matplotlib")
    Path("log.csv").write_text("at,score,label\n1,9,\n" + "2,-9,1\n" * 9)
    command(f"{WATCH} --plot run.svg", status=3)
    assert "alarm at 10" in Path("run.svg").read_text("utf-8")


def test_a_sample_with_an_empty_label_is_empty_as_a_whole(command, calibrate):
    calibrate(f"{RECALL} --sample query", predictions(99).assign(query=np.arange(2800)))
    Path("log.csv").write_text("at,query,score,label\n1,a,-9,1\n1,b,-9,1\n1,b,9,\n1,b,9,\n")
    assert command(f"{WATCH} --limit 0.1 --json")["evidence_ahead"] == pytest.approx(1.06847797, abs=1e-8)
