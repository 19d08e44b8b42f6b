"""Long tables, lists, named labels and further formats on the command line."""

import gzip
import io
import json
import re
from pathlib import Path

import numpy as np
import pytest
from cases import CASES

import crcx

pd = pytest.importorskip("pandas")
RNG = np.random.default_rng(0)
IDS = RNG.integers(0, 120, 900)
TRUTH = RNG.random(900) < 0.4
LONG = pd.DataFrame({"query": [f"{i:03}" for i in IDS], "score": RNG.normal(2 * TRUTH), "relevant": TRUTH.astype(int)})
LONG = LONG.assign(site=IDS % 2, patient=IDS // 2, weight=0.5 + IDS / 300)
SAMPLES = crcx.Samples(IDS)
DATA = SAMPLES.split(LONG["score"]), SAMPLES.split(TRUTH)
FNR = {"loss": "false_negative_rate", "alpha": 0.2}
FLAGS = "--scores score --label relevant --loss false_negative_rate --alpha 0.2"
EXPECTED = crcx.calibrate(*DATA, **FNR)
KEPT = (LONG["score"] >= EXPECTED.lambda_hat).tolist()


def write(table, name):
    if ".jsonl" in name:
        text = "".join(json.dumps(record) + "\n" for record in table.to_dict("records")).encode()
        Path(name).write_bytes(gzip.compress(text) if name.endswith(".gz") else text)
    elif name.endswith(".npz"):
        np.savez(name, **{key: np.array(column.tolist()) for key, column in table.items()})
    else:
        (table.to_parquet if name.endswith(".parquet") else table.to_csv)(name, index=False)


@pytest.mark.parametrize("suffix", ["csv", "csv.gz", "jsonl", "jsonl.gz", "parquet", "npz"])
def test_a_long_table_from_the_file_to_sets_and_back(command, suffix):
    write(LONG, name := f"long.{suffix}")
    command(f"calibrate {name} {FLAGS} --sample query -o cal.json")
    assert crcx.load("cal.json") == EXPECTED
    assert command(f"predict cal.json {name} --json")["sets"] == KEPT
    assert command(f"evaluate cal.json {name} --json")["risk"] == EXPECTED.evaluate(*DATA).risk
    found = command(f"validate {name} {FLAGS} --sample query --splits 3 --seed 0 --json")
    assert found["risks"] == crcx.validate(*DATA, splits=3, seed=0, **FNR).risks.tolist()


def test_each_guarantee_by_sample(command):
    write(LONG, "long.csv")
    site, patient, weight = (SAMPLES.first(LONG[name]) for name in ("site", "patient", "weight"))
    for flags, expected in {
        "--delta 0.2": crcx.calibrate(*DATA, delta=0.2, **FNR),
        "--clusters patient": crcx.calibrate(*DATA, clusters=patient, **FNR),
        "--weights weight": crcx.calibrate(*DATA, weights=weight, **FNR),
        "--by site": crcx.calibrate(*DATA, by=site.astype(str), **FNR),
    }.items():
        command(f"calibrate long.csv {FLAGS} --sample query {flags} -o cal.json")
        assert crcx.load("cal.json") == expected
    written = pd.read_csv(io.StringIO(command("predict cal.json long.csv")))
    assert written["crcx_keep_score"].tolist() == SAMPLES.join(expected.predict(DATA[0], site.astype(str))).tolist()


def test_intervals_by_sample(command):
    bands, targets = (part.reshape(450, -1) for part in CASES["interval-quantiles"].make(150))
    write(pd.DataFrame(bands, columns=["lo", "hi"]).assign(y=targets, id=np.arange(450) % 100), "long.csv")
    command(
        "calibrate long.csv --scores lo hi --label y --sample id --loss interval_miss --quantiles --alpha 0.2 -o c.json"
    )
    written, cal = pd.read_csv(io.StringIO(command("predict c.json long.csv"))), crcx.load("c.json")
    assert cal.n == 100
    np.testing.assert_allclose(written[["crcx_lower", "crcx_upper"]], cal.predict(bands))


def test_rows_are_never_taken_as_samples_afterwards(command):
    write(LONG.rename(columns={"query": "topic"}), "other.csv")
    write(LONG, "long.csv")
    write(as_lists(), "lists.jsonl")
    command(f"calibrate long.csv {FLAGS} --sample query -o named.json")
    command(f"calibrate lists.jsonl {FLAGS} -o lists.json")
    EXPECTED.save("python.json")
    for saved in ("named.json", "lists.json", "python.json"):
        for line in ("predict {} other.csv --scores score", "evaluate {} other.csv --scores score --label relevant"):
            assert "--sample" in command(line.format(saved), fails=True)
        assert command(f"predict {saved} other.csv --scores score --sample topic --json")["sets"] == KEPT


def as_lists():
    scores, truth = ([row.tolist() for row in part] for part in DATA)
    return pd.DataFrame({"id": 2**62 + SAMPLES.ids, "score": scores, "relevant": truth})


@pytest.mark.parametrize("suffix", ["jsonl", "parquet"])
def test_columns_of_lists(command, suffix):
    write(as_lists(), name := f"lists.{suffix}")
    command(f"calibrate {name} {FLAGS} -o cal.json")
    assert crcx.load("cal.json") == EXPECTED
    assert command(f"evaluate cal.json {name} --json")["risk"] == EXPECTED.evaluate(*DATA).risk
    for output in ("out.jsonl", "out.parquet", "out.csv", "out.xlsx"):
        command(f"predict cal.json {name} -o {output}")
    records = list(map(json.loads, Path("out.jsonl").read_text().splitlines()))
    assert [record["id"] for record in records] == as_lists()["id"].tolist()
    assert SAMPLES.join([record["crcx_keep_score"] for record in records]).tolist() == KEPT
    assert SAMPLES.join(pd.read_parquet("out.parquet")["crcx_keep_score"]).tolist() == KEPT
    assert list(map(json.loads, pd.read_csv("out.csv")["score"])) == as_lists()["score"].tolist()


def test_a_list_of_class_probabilities(command):
    p, y = CASES["quantile"].make()
    write(pd.DataFrame({"p": p.tolist(), "grade": y}), "grades.jsonl")
    command("calibrate grades.jsonl --scores p --label grade --loss ordinal_divergence --alpha 0.05 -o cal.json")
    written = pd.read_csv(io.StringIO(command("predict cal.json grades.jsonl")))
    expected = crcx.calibrate(p, y, loss="ordinal_divergence", alpha=0.05)
    assert np.array_equal(written[["crcx_lower", "crcx_upper"]], expected.predict(p))


@pytest.mark.parametrize(("yes", "no"), [("spam", "ham"), (1, -1), (-1, 1)])
def test_named_labels(command, yes, no):
    write(LONG.assign(relevant=np.where(TRUTH, yes, no)), "long.csv")
    assert "--positive" in command(f"calibrate long.csv {FLAGS} --sample query", fails=True)
    command(f"calibrate long.csv {FLAGS} --sample query --positive {yes} -o cal.json")
    assert command("evaluate cal.json long.csv --json")["risk"] == EXPECTED.evaluate(*DATA).risk


def test_distances(command, capsys):
    write(LONG.assign(score=-LONG["score"]), "long.csv")
    line = f"calibrate long.csv {FLAGS} --sample query"
    assert command(f"{line} --lower-is-better --json")["lambda_hat"] == -EXPECTED.lambda_hat
    assert crcx._cli.main(line.split()) == 0
    assert "pass --lower-is-better" in capsys.readouterr().err


def test_a_true_class_a_predicted_class_and_a_confidence(command):
    true = RNG.choice(["cat", "dog"], 900)
    write(LONG.assign(true=true, said=np.where(TRUTH, true, "fox")), "answers.csv")
    flags = "--scores score --label true --loss selective_risk --alpha 0.3 --delta 0.1 --starts 2"
    command(f"calibrate answers.csv {flags} --predicted said -o cal.json")
    expected = crcx.learn_then_test(LONG["score"], TRUTH, loss="selective_risk", alpha=0.3, delta=0.1, starts=2)
    assert crcx.load("cal.json") == expected
    assert command("evaluate cal.json answers.csv --json")["risk"] == expected.empirical_risk
    assert "share no class" in command(f"calibrate answers.csv {flags} --predicted site", fails=True)


@pytest.mark.parametrize(
    ("name", "text", "flags", "message"),
    [
        ("a.csv", "q,score,relevant\na,1,1\n,2,1\n", "--sample q", "row 3, column 'q': the cell is empty"),
        ("a.csv", "q,g,score,relevant\na,x,1,1\nb,x,1,1\na,y,2,1\n", "--sample q --by g", "row 4, column 'g': 'y'"),
        ("a.csv", "q,score,relevant\na,1,1\nb,1,1\nb,2,7\n", "--sample q", "row 3 or another of the sample 'b'"),
        ("a.jsonl", '{"score": 1, "relevant": 1}\n\n{"score": 1,\n', "", "row 3 is not JSON"),
        ("a.jsonl", '{"score": 1, "relevant": 1}\n[1]\n', "", "row 2 must be one JSON object"),
        ("a.jsonl", '{"score": 1, "relevant": 1}\n\n{"relevant": 1}\n', "", "row 3, column 'score'"),
        ("a.jsonl", '{"score": [1], "relevant": [1]}\n{"relevant": [1]}\n', "", "row 2, column 'score'"),
        ("a.jsonl", '{"score": [1], "relevant": [1]}\n{"score": [1], "relevant": [1, 0]}\n', "", "row 2"),
        ("a.jsonl", '{"score": [1], "relevant": [1], "q": 1}\n', "--sample q", "leave out --sample"),
        ("a.csv.gz", "score,relevant\n", "", "a.csv.gz.*gzip"),
        ("a.npz", "score,relevant\n", "", "a.npz"),
        ("a.parquet.gz", "", "", "Unpack it"),
    ],
)
def test_errors_name_the_place(command, name, text, flags, message):
    Path(name).write_text(text)
    assert re.search(message, command(f"calibrate {name} {FLAGS} {flags}", fails=True))


def test_whole_arrays_of_an_npz_file_and_no_pickle(command):
    scores, truth = (part.reshape(-1, 5, 7) for part in CASES["misses"].make(500))
    np.savez_compressed("maps.npz", score=scores, relevant=truth, notes=np.array([{}]))
    command(f"calibrate maps.npz {FLAGS} -o cal.json")
    command("predict cal.json maps.npz -o sets.npy")
    assert np.array_equal(np.load("sets.npy"), crcx.calibrate(scores, truth, **FNR).predict(scores))
    assert "pickles are never read" in command("predict cal.json maps.npz --scores notes --json", fails=True)


def test_a_calibration_from_a_long_table_takes_a_file_of_lists(command):
    LONG.to_csv("long.csv", index=False)
    lists = LONG.groupby("query")[["score", "relevant"]].agg(list)
    lists.reset_index().to_parquet("named.parquet")
    lists.reset_index(drop=True).to_parquet("bare.parquet")
    command(f"calibrate long.csv {FLAGS} --sample query -o cal.json")
    for file in ("named.parquet", "bare.parquet --sample="):
        assert command(f"evaluate cal.json {file} --json")["risk"] == pytest.approx(EXPECTED.empirical_risk)
    assert "calibrated by sample" in command("evaluate cal.json long.csv --sample=", fails=True)
