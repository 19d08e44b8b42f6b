import csv
import datetime
import io
import os
import re
import subprocess
import sys
import threading

import numpy as np
import pytest
from cases import CASES, items, probabilities

import crcx
from crcx._cli import main

pd = pytest.importorskip("pandas")
P, Y = probabilities(np.random.default_rng(0), 240, 11)
NAMES = [f"p{k}" for k in range(11)]
TABLE = pd.DataFrame(P, columns=NAMES)[sorted(NAMES)].assign(grade=Y, site=["Zürich", "007"] * 120)
CLEAN = TABLE.to_csv(index=False, lineterminator="\n")
FLAGS = "--label grade --scores p* --loss ordinal_divergence --alpha 0.05"
EXPECTED = crcx.calibrate(P, Y, loss="ordinal_divergence", alpha=0.05)


@pytest.fixture
def run(command, tmp_path):
    (tmp_path / "clean.csv").write_bytes(CLEAN.encode())
    return command


def test_from_a_file_to_sets_and_back(run):
    assert f"scores     {', '.join(NAMES)}" in run(f"calibrate clean.csv {FLAGS} --output cal.json")
    assert crcx.load("cal.json") == EXPECTED
    assert str(EXPECTED) in run("show cal.json")
    assert run("show cal.json --json")["risk_lower_bound"] == EXPECTED.risk_lower_bound
    assert run("predict cal.json clean.csv --json")["sets"] == EXPECTED.predict(P).tolist()
    sets = pd.read_csv(io.StringIO(run("predict cal.json clean.csv")))[["crcx_lower", "crcx_upper"]]
    assert np.array_equal(sets, EXPECTED.predict(P))
    found = run("evaluate cal.json clean.csv --by site --json")
    assert found["members"]["007"]["risk"] == EXPECTED.evaluate(P[1::2], Y[1::2]).risk
    expected = crcx.validate(P, Y, loss="ordinal_divergence", alpha=0.05, splits=5, seed=1)
    assert run(f"validate clean.csv {FLAGS} --splits 5 --seed 1 --json")["risks"] == expected.risks.tolist()


HEADER, *ROWS = CLEAN.splitlines()
SAVED_AS = {
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "utf-16 with tabs": CLEAN.replace(",", "\t").encode("utf-16"),
    "windows": CLEAN.replace("\n", "\r\n").encode("cp1252"),
    "another code page": CLEAN.replace("\n", ",\u0165\u0179\n")
    .replace("\u00fc", "u")
    .encode("cp1250")
    .replace(b"Zurich", b"Z\xfcrich"),
    "old mac": ("\n\n" + CLEAN).replace("\n", "\r").encode(),
    "decimal commas": ("sep=;\n" + CLEAN.replace(",", ";").replace(".", ",")).encode(),
    "semicolons and points": CLEAN.replace(",", ";").encode(),
    "quoted decimal commas": TABLE.to_csv(index=False, decimal=",").encode(),
    "title": ('Model; by grade, "final"\n\ngrade\n' + CLEAN).encode(),
    "empty rows": "\n".join(["", HEADER, "", *ROWS[:9], "," * 12, "  ", *ROWS[9:], "", ",,"]).encode(),
    "headers": "\n".join([HEADER.upper().replace(",", " , "), *(row.replace(",", ", ") for row in ROWS)]).encode(),
    "trailing delimiters": "\n".join([HEADER, *(row + "," for row in ROWS)]).encode(),
    "labels as floats": TABLE.astype({"grade": float}).to_csv(index=False).encode(),
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_a_file_as_people_save_it(run, tmp_path, form):
    (tmp_path / "messy.csv").write_bytes(SAVED_AS[form])
    found = run(f"calibrate messy.csv {FLAGS} --json")
    assert found["lambda_hat"] == EXPECTED.lambda_hat
    assert found["n"] == 240
    assert list(run(f"calibrate messy.csv {FLAGS} --by site --json")["members"]) == ["007", "Zürich"]


def test_other_formats(run):
    TABLE.to_parquet("table.parquet")
    with pd.ExcelWriter("table.xlsx") as book:
        pd.DataFrame([["notes"]]).to_excel(book, sheet_name="About")
        TABLE.to_excel(book, startrow=2, index=False)
    np.save("table.npy", np.column_stack([P, Y]))
    np.save("p.npy", P)
    np.save("y.npy", Y)
    rest = "--loss ordinal_divergence --alpha 0.05 --json"
    for line in (
        f"table.parquet {FLAGS} --json",
        f"table.xlsx {FLAGS} --json",
        f"table.npy --label 11 {rest}",
        f"p.npy --label y.npy {rest}",
    ):
        assert run(f"calibrate {line} -o cal.json")["lambda_hat"] == pytest.approx(EXPECTED.lambda_hat, rel=1e-15)
    run("predict cal.json p.npy --output sets.npy")
    assert np.array_equal(np.load("sets.npy"), EXPECTED.predict(P))
    np.save("pickled.npy", P.astype(object))
    assert "pickles" in run(f"calibrate pickled.npy --label y.npy {rest}", fails=True)


@pytest.mark.parametrize("name", ["≤5", "±", "é", "µg", "中", "€", "Ã©"])
def test_utf8_is_read_as_utf8_however_little_of_it_there_is(run, tmp_path, name):
    (tmp_path / "few.csv").write_bytes(CLEAN.replace("Zürich", name).encode())
    assert list(run(f"calibrate few.csv {FLAGS} --by site --json")["members"]) == ["007", name]


@pytest.mark.parametrize(
    ("written", "flag"), [("utf-8", ""), ("utf-8", "--encoding utf-8"), ("utf-16-le", "--encoding utf-16-le")]
)
def test_a_byte_order_mark_before_a_quoted_header(run, tmp_path, written, flag):
    (tmp_path / "marked.csv").write_bytes(("\ufeff" + CLEAN.replace("p0", '"p0"', 1)).encode(written))
    assert run(f"calibrate marked.csv {FLAGS} {flag} --json")["lambda_hat"] == EXPECTED.lambda_hat


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_predict_writes_the_encoding_that_it_read(run, tmp_path, encoding):
    run(f"calibrate clean.csv {FLAGS} --output cal.json")
    (tmp_path / "new.csv").write_bytes(CLEAN.encode(encoding))
    run("predict cal.json new.csv --output out.csv")
    written = (tmp_path / "out.csv").read_bytes()
    assert written.startswith(HEADER.encode(encoding))
    assert "Zürich" in written.decode(encoding)


def test_the_encoding_can_be_named(run, tmp_path):
    (tmp_path / "ru.csv").write_bytes(CLEAN.replace("grade", "степень").replace("ü", "u").encode("cp1251"))
    line = f"calibrate ru.csv {FLAGS.replace('grade', 'степень')}"
    assert run(f"{line} --encoding cp1251 --json")["lambda_hat"] == EXPECTED.lambda_hat
    assert "--encoding" in run(line, fails=True)


def test_each_loss_and_promise_is_reached(run):
    scores, truth = items(np.random.default_rng(0), 400, 3)
    bands, targets = (part[:, 0] for part in CASES["interval-quantiles"].make(400))
    pd.DataFrame(np.column_stack([scores, bands, targets]), columns=["s0", "s1", "s2", "lo", "hi", "y"]).assign(
        t0=truth[:, 0], t1=truth[:, 1] * 1, t2=np.where(truth[:, 2], "Yes", "no"), patient=np.arange(400) // 2, w=0.5
    ).to_csv("all.csv", index=False)
    misses, options = (
        "all.csv --scores s* --label t* --loss false_negative_rate",
        {"loss": "false_negative_rate", "alpha": 0.3},
    )
    for flags, expected in {
        f"{misses} --delta 0.1": crcx.calibrate(scores, truth, delta=0.1, **options),
        f"{misses} --clusters patient": crcx.calibrate(scores, truth, clusters=np.arange(400) // 2, **options),
        f"{misses} --weights w": crcx.calibrate(scores, truth, weights=[0.5] * 400, **options),
        f"{misses} --per-class": crcx.calibrate_per_class(scores, truth, **options),
        "clean.csv --scores p* --label grade --loss miscoverage --rule aps": crcx.calibrate(
            P, Y, loss=crcx.losses.Miscoverage(rule="aps"), alpha=0.3
        ),
        "all.csv --scores lo,hi --label y --loss interval_miss --quantiles": crcx.calibrate(
            bands, targets, loss=CASES["interval-quantiles"].loss, alpha=0.3
        ),
        "all.csv --scores s0 --label t0 --loss selective_risk --delta 0.1 --starts 2": crcx.learn_then_test(
            scores[:, 0], truth[:, 0], loss="selective_risk", alpha=0.3, delta=0.1, starts=2
        ),
    }.items():
        run(f"calibrate {flags} --alpha 0.3 --output cal.json")
        assert crcx.load("cal.json") == expected
        assert "crcx_" in run(f"predict cal.json {flags.split()[0]}")
        assert run(f"evaluate cal.json {flags.split()[0]} --json")["risk"] <= 0.3


SMALL = "id,grade,p0,p1\n\na,0,0.5,0.5\n{}\n"


@pytest.mark.parametrize(
    ("text", "flags", "message"),
    [
        (SMALL.format("b,1,,0.5"), "", "bad.csv, row 4, column 'p0': the cell is empty"),
        (SMALL.format("b,,,"), "", "bad.csv, row 4, column 'p0': the cell is empty"),
        (SMALL.format("b,1,0.5,n/a"), "", "bad.csv, row 4, column 'p1': 'n/a' is not a number"),
        (SMALL.format("b,1,0.5,NaN"), "", "bad.csv, row 4, column 'p1'"),
        (SMALL.format('b,1,"0,5",0.5'), "", "row 4, column 'p0'.*decimal mark"),
        (SMALL.format("b,,0.5,0.5"), "", "row 4, column 'grade': the cell is empty"),
        (SMALL.format("b,2,0.5,0.5"), "", "bad.csv, row 4, column 'grade': 2 .*--classes"),
        (SMALL.format("b,1,3,-2"), "", "bad.csv, row 4, columns 'p0' to 'p1'.*--logits"),
        (SMALL.format("b,1,0,0.5,0.5"), "", "row 4 has more cells"),
        ("grade;p0;p1\n0;1,234;2\n", "--logits", "row 2, column 'p0'.*ambiguous.*--decimal"),
        ("grade,p0,p1,P1\n0,1,0,0\n", "", "ambiguous"),
        ("label,p0,p1\n0,1,0\n", "", "no column matches --label 'grade'.*'label', 'p0', 'p1'"),
        ("grade,p_high,p_low\nlow,1,0\n", "--classes low high", "order p_high, p_low, but --classes"),
        ("grade,p_low,p_high\n0,1,0\n", "", "p_high, p_low, in that order"),
        ("grade,p0,p1,patient\n0,1,0,7\n", "--logits", "p0, p1, patient, in that order"),
        ("grade,p1,p2,p3\n1,1,0,0\n", "", "numbered from 1.*--classes"),
        ("grade\tp0\tp1\n0\t987\t1\n0\t1.487\t1\n", "--logits", "row 3, column 'p0'.*ambiguous"),
        ("grade,p0,p1\n" + "0,1,2\n" * 20 + "0,20,40\n", "--logits", "row 22.*sum of the others"),
        (SMALL.format(""), "--output a.png --plot a.png", "overwritten"),
        ("grade,p0,p1\n", "", "no rows"),
        ("", "", "bad.csv"),
        (SMALL.format(""), "--quantiles", "--quantiles does not apply"),
        (SMALL.format(""), "--output bad.csv", "overwritten"),
        (SMALL.format(""), "--encoding nonsense", "nonsense"),
    ],
)
def test_errors_take_one_line_and_name_the_place(run, tmp_path, text, flags, message):
    (tmp_path / "bad.csv").write_text(text)
    assert re.search(message, run(f"calibrate bad.csv {FLAGS} {flags}", fails=True))


def test_missing_and_damaged_files(run, tmp_path):
    for name in ("a.xlsx", "a.parquet", "a.npy"):
        assert "No such file" in run(f"calibrate {name} {FLAGS}", fails=True)
        (tmp_path / name).write_text(CLEAN, "utf-8")
        assert name in run(f"calibrate {name} {FLAGS}", fails=True)
    assert "cannot load" in run("show clean.csv", fails=True)


NOTES = ["007", "=1+1", "+cmd", "-x", "@a", "-5", "+1.5e3", "1.50", "NA", " padded ", 'a "b",\r\nc', "", "#N/A"]


@pytest.mark.parametrize("suffix", ["csv", "tsv", "xlsx", "parquet"])
def test_predict_keeps_text_as_text(run, tmp_path, suffix):
    run(f"calibrate clean.csv {FLAGS} --output cal.json")
    TABLE[:13].assign(**{"=note": NOTES}).to_csv("new.csv", index=False)
    run(f"predict cal.json new.csv --output out.{suffix}")
    expected = ["=note", *NOTES]
    if suffix == "xlsx":
        cells = pytest.importorskip("openpyxl").load_workbook("out.xlsx").active["N"]
        assert {cell.data_type for cell in cells if cell.value} == {"s"}
        assert [cell.value or "" for cell in cells] == [note.replace("\r", "") for note in expected]
    elif suffix == "parquet":
        assert pd.read_parquet("out.parquet")["=note"].fillna("").tolist() == NOTES
    else:
        with (
            open(f"out.{suffix}", newline="", encoding="utf-8") as out,
            open("new.csv", newline="", encoding="utf-8") as new,
        ):
            written, given = list(csv.reader(out, delimiter="," if suffix == "csv" else "\t")), list(csv.reader(new))
        assert [row[13] for row in written] == [
            f"'{note}" if note in ("=note", *NOTES[1:5]) else note for note in expected
        ]
        assert [row[:13] for row in written] == [row[:13] for row in given]


def test_predict_keeps_what_a_sheet_shows_and_the_spelling_of_classes(run, tmp_path):
    openpyxl = pytest.importorskip("openpyxl")
    book = openpyxl.Workbook()
    book.active.append(["id", "seen", "note", "grade", "p0", "p1"])
    for _ in range(30):
        book.active.append([7, datetime.date(2020, 1, 2), "#N/A", "020", 0.25, 0.75])
    book.active["A2"].number_format = "000"
    book.save("in.xlsx")
    run(f"calibrate in.xlsx {FLAGS} --classes 010 020 --order 010 020 -o cal.json")
    assert run("predict cal.json in.xlsx").splitlines()[1] == "007,2020-01-02,#N/A,020,0.25,0.75,020,020"
    pd.DataFrame({"id": [2**62 + 1], "tags": [[1, 2]], "p0": 0.5, "p1": 0.5}).to_parquet("in.parquet")
    run("predict cal.json in.parquet -o out.xlsx")
    assert [cell.value for cell in openpyxl.load_workbook("out.xlsx").active[2][:2]] == [str(2**62 + 1), "[1 2]"]


@pytest.mark.parametrize("start", ["\t", "\r", " \t"])
def test_a_formula_after_a_tab_or_a_carriage_return_stays_text(run, start):
    run(f"calibrate clean.csv {FLAGS} --output cal.json")
    TABLE[:2].assign(note=[f"{start}=1+1", f"{start}-5"]).to_csv("new.csv", index=False, lineterminator="\r\n")
    run("predict cal.json new.csv --output out.csv")
    with open("out.csv", newline="", encoding="utf-8") as out:
        assert [row[13] for row in csv.reader(out)] == ["note", f"'{start}=1+1", f"{start}-5"]


@pytest.mark.parametrize("character", ["\uffff", "\ufffe"])
def test_a_character_that_xlsx_cannot_hold(run, tmp_path, character):
    run(f"calibrate clean.csv {FLAGS} --output cal.json")
    TABLE.assign(note=f"a{character}").to_csv("new.csv", index=False)
    assert "U+FFFF" in run("predict cal.json new.csv --output out.xlsx", fails=True)
    assert not (tmp_path / "out.xlsx").exists()


def test_predict_on_parquet_keeps_the_types_of_other_columns(run):
    arrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    others = {
        "small": arrow.array([1, None], arrow.int8()),
        "price": arrow.array([1, 2]).cast(arrow.decimal128(22, 2)),
        "when": arrow.array([1, 2], arrow.timestamp("ms", "UTC")),
        "kind": arrow.array(["a", "b"]).dictionary_encode(),
        "box": arrow.array([{"x": 1}, {"x": None}]),
        "bytes": arrow.array([b"\xff", None]),
        "nan": arrow.array([np.nan, None], arrow.float32()),
    }
    parquet.write_table(arrow.table({name: P[:2, k] for k, name in enumerate(NAMES)} | others), "new.parquet")
    run(f"calibrate clean.csv {FLAGS} --output cal.json")
    run("predict cal.json new.parquet --output out.parquet")
    given, written = parquet.read_table("new.parquet"), parquet.read_table("out.parquet")
    assert str(written.select(given.column_names)) == str(given)
    assert written["crcx_upper"].to_pylist() == EXPECTED.predict(P[:2])[:, 1].tolist()


@pytest.mark.parametrize("scores", [[0] * 9 + [0.25, 0.5, 0.75], [1] * 12 + [12]])
def test_an_ordinary_last_row_is_no_row_of_totals(run, scores):
    pd.DataFrame({"s": scores, "y": 1}).to_csv("few.csv", index=False)
    assert run("calibrate few.csv --scores s --label y --loss false_negative_rate --alpha 0.2 --json")["n"] > 11


def test_no_line_gets_a_second_carriage_return(run, monkeypatch):
    run(f"calibrate clean.csv {FLAGS} --output cal.json")
    windows = io.TextIOWrapper(io.BytesIO(), "utf-8", newline="\r\n")
    monkeypatch.setattr(sys, "stdout", windows)
    assert main(["predict", "cal.json", "clean.csv"]) == 0
    assert windows.buffer.getvalue().count(b"\r") == windows.buffer.getvalue().count(b"\r\n") == 241


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs POSIX pipes")
@pytest.mark.parametrize("line", ["predict cal.json clean.csv", "show cal.json"])
def test_a_reader_that_has_gone_ends_it_quietly(run, line):
    run(f"calibrate clean.csv {FLAGS} --output cal.json")
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([sys.executable, "-m", "crcx", *line.split()], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert done.stderr == b""
    assert done.returncode == 0


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs POSIX pipes")
@pytest.mark.parametrize("suffix", ["csv", "parquet", "xlsx"])
def test_a_named_pipe_is_read_once(run, tmp_path, suffix):
    getattr(TABLE, f"to_{suffix}".replace("xlsx", "excel"))(f"table.{suffix}", index=False)
    os.mkfifo(pipe := tmp_path / f"pipe.{suffix}")
    threading.Thread(target=pipe.write_bytes, args=[(tmp_path / f"table.{suffix}").read_bytes()], daemon=True).start()
    assert run(f"calibrate {pipe.name} {FLAGS} --json")["lambda_hat"] == pytest.approx(EXPECTED.lambda_hat)


def test_a_failed_predict_leaves_the_old_output(run, tmp_path):
    run(f"calibrate clean.csv {FLAGS} --output cal.json")
    TABLE.assign(note="\x07").to_csv("new.csv", index=False)
    (tmp_path / "out.xlsx").write_text("old")
    assert "control character" in run("predict cal.json new.csv --output out.xlsx", fails=True)
    assert (tmp_path / "out.xlsx").read_text() == "old"
    assert list(tmp_path.glob(".*")) == []
    assert "another order" in run(f"predict cal.json new.csv --scores {','.join(NAMES[::-1])}", fails=True)


def test_groups_saved_from_python_may_be_numbers(run):
    result = crcx.calibrate(P, Y, by=np.arange(240) % 2, loss="miscoverage", alpha=0.2)
    result.save("cal.json")
    TABLE.assign(site=np.arange(240) % 2).to_csv("new.csv", index=False)
    assert (
        run("predict cal.json new.csv --scores p* --by site --json")["sets"]
        == result.predict(P, np.arange(240) % 2).tolist()
    )


def test_plots(run, tmp_path):
    pytest.importorskip("matplotlib")
    for line in (
        f"calibrate clean.csv {FLAGS} -o cal.json",
        "evaluate cal.json clean.csv --by site",
        f"validate clean.csv {FLAGS} --splits 3",
        f"calibrate clean.csv {FLAGS} --by site",
    ):
        run(f"{line} --plot picture.svg")
        assert "α" in (tmp_path / "picture.svg").read_text("utf-8")
        (tmp_path / "picture.svg").unlink()


@pytest.mark.parametrize(("module", "extra"), [("pandas", "files"), ("matplotlib", "plot")])
def test_a_missing_extra(run, monkeypatch, module, extra):
    pytest.importorskip("matplotlib")  # which would be missed first
    monkeypatch.setitem(sys.modules, module, None)
    assert f'pip install "crcx-conformal[{extra}]"' in run(f"calibrate clean.csv {FLAGS} --plot a.png", fails=True)


@pytest.mark.parametrize("command", ["calibrate", "predict", "evaluate", "validate", "show", "demo"])
def test_help_has_an_example(capsys, command):
    with pytest.raises(SystemExit, match="0"):
        main([command, "--help"])
    assert f"example:\n  crcx {command}" in capsys.readouterr().out


@pytest.mark.parametrize(
    "names",
    [
        ["q_0.15", "q_0.9"],
        ["q_0,15", "q_0,9"],
        ["q_.15", "q_.9"],
        ["q_2.5", "q_10"],
        ["q_0.975", "q_1"],
        ["q_1.2.9", "q_1.2.10"],
        ["q_a.9", "q_a.10"],
    ],
)
def test_a_pattern_orders_columns_by_the_value_of_their_numbers(run, names):
    bands, targets = (part[:, 0] for part in CASES["interval-quantiles"].make(50))
    pd.DataFrame(bands[:, ::-1], columns=names[::-1]).assign(y=targets).to_csv("bands.csv", index=False)
    found = run("calibrate bands.csv --scores q_* --label y --loss interval_miss --quantiles --alpha 0.2 --json")
    assert found["columns"]["scores"] == names


def test_messages_spell_arguments_as_flags_and_leave_users_text_alone(run, small_chunks):
    TABLE.assign(grade="order=x").to_csv("odd.csv")
    assert re.search("'order=x' is not among.* with --classes\\.$", run(f"calibrate odd.csv {FLAGS}", fails=True))
    TABLE.assign(p0=np.where(np.arange(240) > 100, 7, TABLE["p0"])).to_csv("late.csv")  # found in another thread
    assert "pass --logits to" in run(f"calibrate late.csv {FLAGS}", fails=True)
    for name, yes in (("ones.csv", 1), ("masks.csv", 255)):
        TABLE.assign(grade=(Y == 0) * yes).to_csv(name)
    run("calibrate ones.csv --scores p0 --label grade --loss false_negative_rate --alpha 0.2 -o cal.json")
    run("calibrate ones.csv --scores p0 --label grade --recall 0.8 -o binary.json")
    assert "--ignore 255" in run("evaluate cal.json masks.csv", fails=True)
    assert "--limit 0.9 is a limit on" in run("monitor binary.json ones.csv --state state.json --limit 0.9", fails=True)
    with pytest.raises(ValueError, match="pass logits=True to"):
        crcx.calibrate(7 * P, Y, loss="ordinal_divergence", alpha=0.1)
