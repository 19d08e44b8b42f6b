"""One list of words stands for no value, in every kind of column and file."""

from pathlib import Path

import numpy as np
import pytest

pd = pytest.importorskip("pandas")
pytest.importorskip("scipy")
RECALL = "--scores score --label label --loss false_negative_rate --alpha 0.2"
ANSWERS = "--scores score --label label --predicted said --loss selective_risk --alpha 0.3 --delta 0.1"
WORDS = ["NA", "NULL", "nan", "N/A", "#N/A", "<NA>", "\\N"]


def write(name="a.csv", **columns):
    arrays = {"score": np.arange(120.0), **{key: np.resize(values, 120) for key, values in columns.items()}}
    if name.endswith("npz"):
        np.savez(name, **arrays)
    else:
        getattr(pd.DataFrame(arrays), f"to_{name.partition('.')[2]}")(name, index=False)


@pytest.mark.parametrize(
    ("name", "word"), [*(("a.csv", word) for word in WORDS), ("a.parquet", "NA"), ("a.npz", "NULL")]
)
def test_a_word_for_missing_is_no_class_label_or_patient(command, name, word):
    for flags, columns in {
        ANSWERS: {"label": ["cat", word], "said": ["cat", word]},
        f"{RECALL} --positive spam": {"label": ["spam", word]},
        f"{RECALL} --positive spam --positive junk": {"label": ["spam", "junk", "ham", word]},
        f"{RECALL} --clusters id": {"label": [1], "id": [*map(str, range(119)), word]},
        f"{RECALL} --sample id": {"label": [1], "id": [*map(str, range(119)), word]},
    }.items():
        write(name, **columns)
        assert ("stands for no" if "npz" in name else f"empty or NaN, written {word!r}") in command(
            f"calibrate {name} {flags}", fails=True
        )
    write(name, label=["spam", "ham", word])
    assert command(f"calibrate {name} {RECALL} --positive spam --ignore nan --json")["n"] == 40


def test_a_word_for_missing_in_a_list_of_labels(command):
    pd.DataFrame({"score": [[1, 2]] * 20, "label": [["spam", "NULL"]] * 20}).to_parquet("a.parquet")
    assert "stands for no label" in command(f"calibrate a.parquet {RECALL} --positive spam", fails=True)


def test_unlabelled_rows_raise_no_alarm(command):
    write(label=["spam"] * 60 + ["ham"] * 60, score=-np.arange(120))
    command("calibrate a.csv --scores score --label label --positive spam --specificity 0.9 -o cal.json")
    write(label=["NULL"], at=[1])
    assert "written 'NULL'" in command("monitor cal.json a.csv --state files.json", fails=True)
    assert command("monitor cal.json a.csv --state log.json --time at --json")["empty_labels"] == 120


@pytest.mark.parametrize("name", ["a.csv", "a.npz"])
def test_a_word_is_a_name_where_a_flag_gives_it_and_in_groups(command, name):
    write(name, label=["NA", "EU", "EU"], region=["NA", "NULL"])
    assert command(f"calibrate {name} {RECALL} --positive NA --json")["n"] == 40
    assert command(f"calibrate {name} {RECALL} --positive EU --ignore NA --json")["n"] == 80
    assert list(command(f"calibrate {name} {RECALL} --positive NA --by region --json")["members"]) == ["NA", "NULL"]
    write(name, label=["NA", "EU"], score=[0.5], other=[0.5])
    flags = "--scores score other --label label --loss miscoverage --alpha 0.2"
    assert command(f"calibrate {name} {flags} --classes NA EU --json")["n"] == 120


def test_none_is_a_name_among_names_alone(command):
    write(label=["None", "Severe"], said=["None", "Severe"])
    assert command(f"calibrate a.csv {ANSWERS} --json")["empirical_risk"] == 0
    assert "Negative: 'None'" in command(f"calibrate a.csv {RECALL} --positive Severe -o cal.json")
    assert command("evaluate cal.json a.csv --json")["n"] == 60
    write(label=["None", "3"], said=["None", "3"])
    for flags in (ANSWERS, f"{RECALL} --positive 3", RECALL):
        assert "written 'None'" in command(f"calibrate a.csv {flags}", fails=True)
    write(label=["Mild", "Severe"])
    command(f"calibrate a.csv {RECALL} --positive Severe -o cal.json")
    write(label=["Mild", "Severe", "None"], at=[1])
    assert command("monitor cal.json a.csv --state log.json --time at --json")["empty_labels"] == 40


def test_postgresqls_truths_and_a_null_that_is_not_counted(command):
    write(label=["t", "f", "f"])
    assert command(f"calibrate a.csv {RECALL} --json")["n"] == 40
    rows = [f"{q},{depth},{'f,t' if q % 4 else 'NULL,f'}\n" for q in range(100) for depth in ("None", 5)]
    Path("runs.csv").write_text("q,depth,wrong,said\n" + "".join(rows))
    line = "choose runs.csv --sample q --configuration depth --risk wrong=0.1 --delta 0.1"
    found = command(f"{line} --counted wrong=said --json")
    assert found["certified"] == ["None", "5"]
    assert "p-values by binomial" in found["report"]
    assert "'NULL' is not a number" in command(line, fails=True)
