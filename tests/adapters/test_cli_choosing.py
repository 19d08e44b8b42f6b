from pathlib import Path

import numpy as np
import pytest

import crcx

pd = pytest.importorskip("pandas")
pytest.importorskip("scipy")
WRONG = np.arange(100)[:, None] < [2, 4, 5]
RUNS = pd.DataFrame(
    {
        "id": np.arange(100).repeat(3),
        "prompt": ["long", "007", "brief"] * 100,
        "wrong": WRONG.ravel(),
        "price": [0.3, 0.2, 0.1] * 100,
    }
)
CHOOSE = "--sample id --configuration prompt --risk wrong=0.1 --delta 0.1"


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet", "xlsx"])
@pytest.mark.parametrize("kind", [bool, int, float])
def test_how_a_column_is_written_decides_the_inequality(command, suffix, kind):
    runs, path = RUNS.astype({"wrong": kind}).sample(frac=1, random_state=0), f"runs.{suffix}"
    if suffix == "jsonl":
        runs.to_json(path, orient="records", lines=True)
    else:
        getattr(runs, "to_excel" if suffix == "xlsx" else f"to_{suffix}")(path, index=False)
    found = command(f"choose {path} {CHOOSE} --cost price --output choice.json --json")
    is_float = kind is float and suffix != "xlsx"  # a sheet has one kind of number
    assert found["certified"] == (["long"] if is_float else ["brief", "007", "long"])
    assert ("--inequality" in found["report"]) == is_float
    assert command("show choice.json --json")["report"] == found["report"]
    assert crcx.load("choice.json").certified == found["certified"]


def test_every_option_reaches_the_call(command):
    rng = np.random.default_rng(0)
    runs = pd.DataFrame([(q, m, t) for q in range(400) for m in "ba" for t in "xy"], columns=["q", "model", "tool"])
    runs = runs.assign(slow=rng.random(1600) / 4, said=rng.random(1600) < 0.8, tokens=rng.poisson(9, 1600))
    runs = runs.assign(wrong=pd.Series(rng.random(1600) < 0.05).where(runs["said"]), user=runs["q"] // 2)
    runs.to_csv("runs.csv", sep=";", decimal=",")
    names = pd.Index([(m, t) for m in "ba" for t in "xy"], tupleize_cols=False)
    wide = {name: pd.DataFrame(runs[name].to_numpy().reshape(-1, 4), columns=names) for name in runs}
    line = "choose runs.csv --sample q --configuration model --configuration tool --delta 0.1 --risk slow=0.3"
    options = {"delta": 0.1, "cost": wide["tokens"], "method": "pareto", "seed": 1, "counted": {"wrong": wide["said"]}}
    tables = {"slow": wide["slow"], "wrong": wide["wrong"].astype(bool)}
    expected = crcx.choose(tables, alpha={"slow": 0.3, "wrong": 0.15}, **options)
    command(f"{line} wrong=0.15 --counted wrong=said --cost tokens --method pareto --seed 1 -o choice.json")
    assert crcx.load("choice.json") == expected
    assert "on 200 clusters, with p-values by hoeffding." in command(f"{line} --clusters user --inequality hoeffding")
    assert "--clusters differs within this sample" in command(f"{line} --clusters tokens", fails=True)
    assert "column 'wrong': the cell is empty" in command(f"{line} wrong=0.15", fails=True)
    assert "the risk 'late'" in command(f"{line} --counted late=said", fails=True)
    pytest.importorskip("matplotlib")
    command(f"{line} --plot choice.svg --output choice.json")
    assert "<svg" in Path("choice.svg").read_text()
    assert "holds a choice" in command("predict choice.json runs.csv", fails=True)


@pytest.mark.parametrize(
    ("runs", "message"),
    [
        (RUNS.drop([7, 299]), "no row for the sample '2' with the configuration '007'; 2 pairs"),
        (pd.concat([RUNS, RUNS[4:5]]), "row 302: the sample '1' with the configuration '007' came before"),
        (RUNS.assign(wrong=np.arange(300) % 3), "row 4, column 'wrong': 2 is outside [0, 1]"),
        (RUNS.assign(wrong="n/a"), "'n/a' is not a number. Mend it"),
        (RUNS.assign(wrong=True), "No configuration is certified"),
    ],
)
def test_a_bad_table_of_runs(command, runs, message):
    runs.to_csv("runs.csv", index=False)
    assert message in command(f"choose runs.csv {CHOOSE} --output choice.json", fails=True)
    assert not Path("choice.json").exists()


def test_select_writes_the_new_file_with_two_columns(command):
    rng = np.random.default_rng(0)
    hit = rng.random(900) < 0.4
    table = pd.DataFrame({"name": "=x", "score": rng.normal(-3 * hit).round(3), "kind": np.where(hit, "hit", "dud")})
    table[:300].to_csv("known.csv", index=False)
    table[300:][["name", "score"]].to_csv("new.csv", index=False)
    expected = crcx.select(table["score"][:300], hit[:300], table["score"][300:], fdr=0.1, lower_is_better=True)
    line = "select known.csv new.csv --scores score --label kind --positive hit --lower-is-better --fdr 0.1"
    assert "Caution" in command(f"{line} --output picks.csv")
    written = pd.read_csv("picks.csv")
    assert list(written) == ["name", "score", "crcx_keep", "crcx_p"]
    np.testing.assert_allclose([written["crcx_keep"], written["crcx_p"]], [expected.mask, expected.p_values], 1e-12)
    assert command(line) == Path("picks.csv").read_bytes().decode()
    assert command(f"{line} --json")["mask"] == expected.mask.tolist()
    assert "named twice" in command(f"{line} --output new.csv", fails=True)
    np.savez("new.npz", score=table["score"][300:])
    assert "FILE.npy" in command(line.replace("new.csv", "new.npz"), fails=True)
    command(f"{line.replace('new.csv', 'new.npz')} --output picks.npy")
    np.testing.assert_equal(np.load("picks.npy"), expected.mask)


def test_a_column_in_which_one_is_good(command):
    RUNS.assign(passed=(np.arange(100)[:, None] < [98, 96, 60]).ravel().astype(int), slow=0).to_csv("runs.csv")
    line = "choose runs.csv --sample id --configuration prompt --cost price --delta 0.1"
    found = command(f"{line} --success passed=0.9 --risk slow=0.2 -o choice.json --json")
    assert (found["certified"], found["alpha"]) == (["007", "long"], {"slow": 0.2, "not passed": 0.1})
    words = " ".join(command("show choice.json").split())
    assert all(part in words for part in ("In 'slow', 1 is bad", "In 'passed', 1 is good", "not passed: 0.04"))
    assert "--success COLUMN=SHARE" in command(f"{line} --risk passed=0.1", fails=True)
    for flags in ("", "--success passed=90"):
        with pytest.raises(SystemExit, match="2"):
            command(f"{line} {flags}")
