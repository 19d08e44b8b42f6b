import hashlib
import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import scenes
from graded_table import GRADES, IDEAL, RELEASED, graded_table

import crcx

pd = pytest.importorskip("pandas")
pytest.importorskip("scipy")
CALLS = RELEASED | {
    "ladder": f"{IDEAL} --precision 0.85 --delta 0.1 --starts ladder --by site",
    "starts": f"{IDEAL} --loss selective_risk --alpha 0.25 --delta 0.1 --starts 0.8 0.7 --by site",
    "both": f"{GRADES} miscoverage --alpha 0.3 --per-class --by site",
    "envelope": f"{IDEAL} --loss false_discovery_rate --alpha 0.1 --sample ward",
}
VERIFY = "verify cal.json scores.csv"


@pytest.fixture(autouse=True)
def table(command):
    (made := graded_table()).to_csv("scores.csv", index=False)
    return made


def edit(name, change):
    """The first field of that name."""
    text = Path("cal.json").read_text()
    old = json.JSONDecoder().raw_decode(text.partition(f'"{name}": ')[2])[0]
    Path("cal.json").write_text(text.replace(f'"{name}": {json.dumps(old)}', f'"{name}": {json.dumps(change(old))}', 1))


def test_the_record_and_the_same_bytes(command):
    for name in ("cal.json", "again.json"):
        command(f"calibrate scores.csv {CALLS['grades']} -o {name} --metadata model=v7=b --metadata run=007")
    assert Path("cal.json").read_bytes() == Path("again.json").read_bytes()
    crcx.load("cal.json").save("again.json")
    assert Path("cal.json").read_bytes() == Path("again.json").read_bytes()
    assert "crcx_lower" in command("predict again.json scores.csv")
    shown, digest = command("show cal.json --json"), hashlib.sha256(Path("scores.csv").read_bytes()).hexdigest()
    assert shown["metadata"] == crcx.load("cal.json").metadata == {"model": "v7=b", "run": "007"}
    assert shown["crcx_version"] == crcx.__version__
    assert shown["data_files"] == {"file": {"name": "scores.csv", "sha256": digest}}
    assert all(fact in command("show cal.json") for fact in (digest, "v7=b", f"crcx {crcx.__version__}"))
    assert "needs --output" in command(f"calibrate scores.csv {CALLS['grades']} --metadata a=b", fails=True)
    assert "two values" in command(f"calibrate scores.csv {CALLS['grades']} -o x --metadata a=b --metadata a=c", True)


@pytest.mark.skipif(sys.platform == "win32", reason="needs /dev/stdin")
def test_what_came_down_a_pipe_has_its_digest(command):
    line = [sys.executable, "-m", "crcx", "calibrate", "/dev/stdin", *CALLS["grades"].split(), "-o", "cal.json"]
    subprocess.run(line, input=Path("scores.csv").read_bytes(), check=True, capture_output=True)
    assert command(f"{VERIFY} --json") == {"same": True, "same_bytes": True, "differences": []}


@pytest.mark.parametrize("name", CALLS)
def test_verify_repeats_every_call_and_catches_edits_and_other_data(command, table, name):
    command(f"calibrate scores.csv {CALLS[name]} -o cal.json")
    assert command(f"{VERIFY} --json") == {"same": True, "same_bytes": True, "differences": []}
    table.to_parquet("same.parquet")
    assert "do not have the SHA-256" in command("verify cal.json same.parquet")
    assert "not the bytes" in command.warnings
    table[:-60].to_csv("other.csv", index=False)
    assert "DIFFERENT" in command("verify cal.json other.csv", status=4)
    saved, decides = Path("cal.json").read_text(), "--loss" not in CALLS[name]
    edit("upper" if decides else "lambda_hat", lambda old: np.nextafter(float(old), 9))
    [difference] = command(f"{VERIFY} --json", status=4)["differences"]
    assert difference["field"].endswith("upper" if decides else "lambda_hat")
    Path("cal.json").write_text(saved)
    edit("level" if decides else "alpha", lambda old: 0.99 if decides else old / 100)
    assert "have the SHA-256 that was recorded" in command(VERIFY, status=4)


@pytest.mark.parametrize("name", RELEASED)
def test_verify_takes_the_files_of_the_released_command_line(command, name):
    shutil.copy(Path(__file__).with_name("saved") / f"{name}.json", "cal.json")
    found = command(f"{VERIFY} --json")
    assert ("Today a walk starts at ranks" in "".join(found.pop("notes", ()))) == (name == "walk")
    assert found == {"same": True, "same_bytes": None, "differences": []}
    edit("lower" if name == "triage" else "lambda_hat", lambda old: old + 1e-6)
    command(VERIFY, status=4)


def test_verify_notices_a_group_that_came_or_went(command, table):
    command(f"calibrate scores.csv {CALLS['groups']} -o cal.json")
    table.replace({"site": {10: 11}}).to_csv("scores.csv", index=False)
    assert "members[11]: saved 'absent'" in command(VERIFY, status=4)


def test_verify_reads_as_the_calibration_did_and_asks_for_second_files(command, table):
    with pd.ExcelWriter("book.xlsx") as book:
        table[:300].to_excel(book, sheet_name="a")
        table[300:600].to_excel(book, sheet_name="b")
    command(f"calibrate book.xlsx {CALLS['grades']} --sheet b -o cal.json")
    command("verify cal.json book.xlsx")
    command("verify cal.json book.xlsx --sheet a", status=4)
    np.save("p.npy", table.filter(regex=r"p\d"))
    np.save("y.npy", table["grade"])
    command("calibrate p.npy --label y.npy --loss miscoverage --alpha 0.1 -o cal.json")
    assert "--label y.npy" in command("verify cal.json p.npy", fails=True)
    assert command("verify cal.json p.npy --label y.npy --json")["same_bytes"]


def test_verify_takes_what_python_saved_once_the_columns_are_named(command, table):
    data, recall = (table["p4"], table["ideal"]), {"loss": "false_negative_rate"}
    for result, flags in (
        (crcx.calibrate(*data, **recall, alpha={8: 0.1, 9: 0.2, 10: 0.1}, by=table["site"], curve=False), "--by site"),
        (crcx.calibrate(*data, **recall, alpha=0.1, clusters=table["ward"]), "--clusters ward"),
        (crcx.calibrate_shifted(*data, table["weight"], **recall, alpha=0.1), "--ratios weight"),
    ):
        result.save("cal.json")
        assert f"{flags.split()[0]} is needed" in command(f"{VERIFY} {IDEAL}", fails=True)
        command(f"{VERIFY} {IDEAL} {flags}")
    assert "does not apply" in command(f"{VERIFY} {IDEAL} {flags} --by site", fails=True)
    result.monitor(limit=0.2).save("cal.json")
    assert "holds a monitor" in command(VERIFY, fails=True)


def test_verify_repeats_a_choice(command):
    rng = np.random.default_rng(0)
    runs = pd.DataFrame({"q": np.arange(1500) // 3, "model": list("abc") * 500, "price": rng.random(1500)})
    runs.assign(wrong=rng.random(1500) < 0.05, slow=rng.random(1500) / 9, said=rng.random(1500) < 0.9).to_csv(
        "runs.csv"
    )
    flags = "--sample q --configuration model --risk slow=0.2 wrong=0.2 --counted wrong=said --cost price --delta 0.1"
    for more in ("--method pareto", "--inequality hoeffding"):
        command(f"choose runs.csv {flags} {more} -o cal.json --metadata suite=7")
        assert command("verify cal.json runs.csv --json")["same_bytes"]
    assert crcx.load("cal.json").metadata == {"suite": "7"}
    edit("alpha", lambda old: 0.19)
    assert "p_values" in command("verify cal.json runs.csv", status=4)


@pytest.mark.parametrize(
    ("name", "rows", "flags"),
    [
        ("misses", [*range(91), *["-inf"] * 9], "--loss false_negative_rate --alpha 0.1 --delta 0.1"),
        ("few", range(5), "--loss false_negative_rate --alpha 0.1"),
        ("decisions", range(5), "--recall 0.9 --specificity 0.9"),
    ],
)
def test_an_uncertified_result_warns_and_fails_under_strict(command, name, rows, flags):
    Path("few.csv").write_text("s,y\n" + "".join(f"{score},1\n" for score in rows) + "-1,0\n" * 50)
    calibrate = f"calibrate few.csv --scores s --label y {flags} -o cal.json"
    assert "under --strict" in command(f"{calibrate} --strict", fails=True)
    assert not Path("cal.json").exists()
    assert "was not written" in command(calibrate, fails=True)
    shutil.copy(Path(__file__).with_name("saved") / f"uncertified-{name}.json", "cal.json")
    uses = ["predict cal.json few.csv -o sets.csv", "evaluate cal.json few.csv", "show cal.json"]
    for line in (*uses, "monitor cal.json few.csv --state state.json"):
        assert "certified" in command(f"{line} --strict", fails=True)
    assert not Path("sets.csv").exists()
    assert not Path("state.json").exists()
    for line in uses:
        command(line)
        assert command.warnings.count("certified") == 1


def test_strict_passes_a_sound_run_and_the_groups_that_are_certified(command, table):
    command(f"calibrate scores.csv {CALLS['grades']} -o cal.json --strict")
    command("predict cal.json scores.csv --strict")
    table.assign(site=np.where(table.index < 3, 0, table["site"])).to_csv("tiny.csv", index=False)
    command(f"calibrate tiny.csv {CALLS['grades']} --by site -o cal.json")
    command("predict cal.json scores.csv --strict")
    assert "Group '0'" in command("predict cal.json tiny.csv --strict", fails=True)


def test_saved_columns_under_an_unknown_flag_are_refused(command):
    command(f"calibrate scores.csv {CALLS['long']} -o cal.json")
    Path("cal.json").write_text(Path("cal.json").read_text().replace('"clusters": [', '"cluster": ['))
    assert "columns is damaged" in command("evaluate cal.json scores.csv", fails=True)


def test_later_labels_that_may_be_numbered_from_one_are_refused(command, table):
    renamed = table.rename(columns={f"p{k}": f"p{k + 1}" for k in range(5)})
    renamed.to_csv("scores.csv", index=False)
    command(f"calibrate scores.csv {GRADES} miscoverage --alpha 0.1 -o cal.json")
    renamed[renamed["grade"] > 0].to_csv("later.csv", index=False)
    assert "numbered from 1" in command("evaluate cal.json later.csv", fails=True)


@pytest.mark.parametrize(
    ("field", "change"),
    [
        ("sets", lambda record: record.update(sets="All items.")),
        ("scope", lambda record: record.update(scope={"name": "group 'north'", "widened": False})),
        ("frame.pooled", lambda record: record["frame"].pop("pooled")),
        ("summary.lossless", lambda record: record["summary"].pop("lossless")),
        ("inputs.by_sample", lambda record: record["inputs"].pop("by_sample")),
        ("data.shape", lambda record: record["data"].update(shape=[7])),
    ],
)
def test_verify_compares_the_whole_record_in_both_directions(command, field, change):
    command(
        f"calibrate scores.csv {IDEAL} --loss false_negative_rate --pooled 2 --alpha 0.1 --sample patient -o cal.json"
    )
    record = json.loads(Path("cal.json").read_text())
    change(record)
    Path("cal.json").write_text(json.dumps(record))
    assert command(f"{VERIFY} --json", status=4)["differences"][0]["field"].startswith(field)


@pytest.mark.parametrize("curve", [True, False])
def test_verify_holds_a_declared_m_against_the_data(command, table, curve):
    (table := table.round(1)).to_csv("scores.csv")
    result = crcx.calibrate(table["p4"], table["ideal"], loss="false_negative_rate", alpha=0.1, curve=curve)
    result.assuming(M=1000).save("cal.json")
    command(f"{VERIFY} {IDEAL}")
    edit("declared_M", lambda old: 0)
    assert "declared_M: saved 0" in command(f"{VERIFY} {IDEAL}", status=4)


def test_verify_takes_honest_files_from_python(command, table):
    table = table.assign(dose=table["site"] / 2, single=table["p4"].astype("float32"))
    table.assign(exact=table["single"].astype(float)).to_csv("scores.csv")
    data, recall = (table["p4"], table["ideal"]), {"loss": "false_negative_rate", "alpha": 0.1}
    betting = {"delta": 0.1, "inequality": "betting", "seed": 1, **recall}
    grades = table.filter(regex=r"p\d"), table["grade"]
    by_class = {"loss": "ordinal_weighted", "alpha": [0.3, 0.3, 0.2, 0.3, 0.1]}
    classes = GRADES.removesuffix("--loss")
    for result, flags in (
        (crcx.calibrate(*data, clusters=table["ward"], **betting), f"{IDEAL} --clusters ward"),
        (crcx.calibrate(*data, clusters=table["ward"].astype(str), **betting), f"{IDEAL} --clusters ward"),
        (crcx.calibrate(*data, by=table["dose"], **recall), f"{IDEAL} --by dose"),
        (crcx.calibrate(*data, by=table["site"], **recall)[9], f"{IDEAL} --by site"),
        (crcx.calibrate_binary(*data, by=table["site"], recall=0.9)[9], f"{IDEAL} --by site"),
        (crcx.calibrate_per_class(*grades, **by_class)[2], classes),
        (crcx.calibrate_per_class(*grades, by=table["site"], loss="miscoverage", alpha=0.3)[9], f"{classes} --by site"),
        (crcx.calibrate_per_class(*grades, by=table["site"], **by_class)[9][2], f"{classes} --by site"),
        (crcx.calibrate(table["single"], table["ideal"], **recall), "--scores exact --label ideal"),
        (crcx.calibrate_binary(table["single"], table["ideal"], recall=0.9), "--scores exact --label ideal"),
        (crcx.calibrate(table["single"], table["ideal"], **recall), "--scores single --label ideal"),
    ):
        result.save("cal.json")
        command(f"{VERIFY} {flags}")
        if '"scope"' in (text := Path("cal.json").read_text()):
            Path("cal.json").write_text(text.replace("group 9", "group 8").replace("class 2", "class 3"))
            command(f"{VERIFY} {flags}", status=4)


@pytest.mark.parametrize("more", ["", "--cost price", "--cost price --method pareto"])
def test_verify_takes_a_choice_whose_rows_are_reversed(command, more):
    rng = np.random.default_rng(0)
    runs = pd.DataFrame({"q": np.arange(1500) // 3, "model": list("bca") * 500, "price": rng.random(1500)})
    (runs := runs.assign(right=rng.random(1500) < 0.95, said=rng.random(1500) < 0.9)).to_csv("runs.csv")
    flags = "--sample q --configuration model --success right=0.8 --counted right=said --delta 0.1"
    command(f"choose runs.csv {flags} {more} -o cal.json")
    runs[::-1].to_csv("reversed.csv")
    command("verify cal.json reversed.csv")
    runs.replace({"model": {"b": "c", "c": "b"}}).to_csv("swapped.csv")
    command("verify cal.json swapped.csv", status=4)


@pytest.mark.parametrize("name", ["ranks", "triage"])
def test_only_a_release_that_lacked_a_field_may_lack_it(command, name):
    command(f"calibrate scores.csv {CALLS[name]} -o cal.json")
    record = json.loads(Path("cal.json").read_text())
    for own in (record, record.get("inputs", {}), *record.get("sides", ())):
        own.pop("dtype", None), own.pop("gap", None)
    for version, status in (("0.3.0", 0), ("0.4.0", 4)):
        Path("cal.json").write_text(json.dumps(record | {"crcx_version": version}))
        command(VERIFY, status=status)


def test_verify_says_which_default_has_changed(command):
    scenes.write_coco(Path(), *scenes.scenes(np.random.default_rng(0), 200))
    files = "results.json --annotations annotations.json"
    for flags in ("--empty zero", ""):  # the first is saved as 0.3.0 saved its default
        command(f"calibrate {files} --loss box_miss --alpha 0.45 {flags} -o cal.json")
        assert ("--empty zero, as it was made" in command(f"verify cal.json {files}")) == bool(flags)


@pytest.mark.parametrize(("loss", "changed"), [("ordinal_divergence", True), ("miscoverage", False)])
def test_verify_says_that_the_default_inequality_has_changed(command, loss, changed):
    pytest.importorskip("scipy")
    command(f"calibrate scores.csv {GRADES} {loss} --alpha 0.2 --delta 0.1 --inequality hoeffding_bentkus -o cal.json")
    assert "gaffke" not in command(VERIFY)
    Path("cal.json").write_text(json.dumps(json.loads(Path("cal.json").read_text()) | {"crcx_version": "0.3.0"}))
    assert ("gaffke" in command(VERIFY)) == changed
