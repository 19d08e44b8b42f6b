"""Levels by name, bands, and the commands that study them."""

from pathlib import Path

import numpy as np
import pytest
from cases import probabilities

import crcx
from crcx._cli import main
from crcx.losses import OrdinalWeighted

pd = pytest.importorskip("pandas")
P, Y = probabilities(np.random.default_rng(0), 600)
NAMES, SITE = np.array(["none", "mild", "fair", "severe", "worst"]), np.array(["007", "x"])[np.arange(600) % 2]
DATA = "a.csv --scores p? --loss ordinal_weighted"
NAMED = f"{DATA} --label name --classes {' '.join(NAMES)}"


@pytest.fixture
def run(command):
    pd.DataFrame(P).add_prefix("p").assign(grade=Y, name=NAMES[Y], site=SITE).to_csv("a.csv", index=False)
    return command


@pytest.mark.parametrize(
    ("flags", "labels", "bands"),
    [
        (f"{DATA} --label grade --bands 0 1,2 3,4 --alpha 3,4=0.05 0=0.2 1,2=0.1", Y, [(0,), (1, 2), (3, 4)]),
        (
            f"{NAMED} --bands none mild,fair severe,worst --alpha none=0.2 mild,fair=0.1 severe,worst=0.05",
            NAMES[Y],
            [("none",), ("mild", "fair"), ("severe", "worst")],
        ),
    ],
)
def test_a_level_for_each_band(run, flags, labels, bands):
    options = {"loss": OrdinalWeighted(classes=sum(bands, ())), "alpha": [0.2, 0.1, 0.05], "bands": bands}
    expected = crcx.calibrate_per_class(P, labels, **options)
    run(f"calibrate {flags} --per-class -o cal.json")
    assert {key: own.lambda_hat for key, own in crcx.load("cal.json").items()} == {
        key: own.lambda_hat for key, own in expected.items()
    }
    assert run("verify cal.json a.csv --json")["same"]
    found = run("evaluate cal.json a.csv --json")
    assert found["too_low"] == {str(key): own for key, own in expected.evaluate(P, labels).too_low.items()}
    found = run(f"validate {flags} --per-class --splits 3 --seed 0 --json")
    assert found["risks"] == crcx.validate(P, labels, per_class=True, splits=3, seed=0, **options).risks.tolist()


def test_a_level_for_each_class_or_group(run):
    run(f"calibrate {NAMED} --per-class --alpha none=0.3 mild=0.2 fair=0.2 severe=0.02 worst=0.1 -o cal.json")
    assert [own.alpha for own in crcx.load("cal.json").values()] == [0.3, 0.2, 0.2, 0.02, 0.1]
    run(f"calibrate {NAMED} --by site --alpha x=0.2 --alpha 007=0.1 -o cal.json")
    assert {key: own.alpha for key, own in crcx.load("cal.json").items()} == {"007": 0.1, "x": 0.2}


@pytest.mark.parametrize(("saved", "typed"), [("Zu\u0308rich", "Z\u00fcrich"), ("Z\u00fcrich", "Zu\u0308rich")])
def test_a_level_finds_its_group_however_an_accent_is_written(run, saved, typed):
    pd.read_csv("a.csv").assign(site=[saved, "x"] * 300).to_csv("a.csv", index=False)
    run(f"calibrate {NAMED} --by site --alpha x=0.2 {typed}=0.1 -o cal.json")
    assert {key: own.alpha for key, own in crcx.load("cal.json").items()} == {saved: 0.1, "x": 0.2}


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--alpha mild=0.1", "--per-class or --by"),
        ("--alpha mild=0.1 --per-class", "a level for each of"),
        ("--alpha mild=0.1 0.2 --per-class", "NAME=ALPHA"),
        ("--alpha x=0.1 x=0.2 --by site", "twice"),
        ("--alpha 0.1 --bands none,mild", "--per-class"),
        ("--alpha 0.1 --bands none,mild --per-class", "exactly one band"),
    ],
)
def test_what_does_not_fit_is_named(run, flags, message):
    assert message in run(f"calibrate {NAMED} {flags}", fails=True)


def test_the_file_may_follow_one_level(run):
    assert run("calibrate --alpha 0.1 a.csv --scores p? --loss ordinal_weighted --label grade --json")["alpha"] == 0.1
    with pytest.raises(SystemExit):
        main(f"calibrate {NAMED} --alpha 0.1 0.2".split())


def test_compare(run):
    pytest.importorskip("matplotlib")
    line = f"compare {DATA} --label grade --alpha 0.1 0.2 --splits 3 --seed 0"
    losses = {rule: OrdinalWeighted(rule=rule) for rule in ("hull", "greedy")}
    expected = crcx.compare(P, Y, loss=losses, alpha=[0.1, 0.2], splits=3, seed=0)
    assert run(f"{line} --rule hull greedy --plot study.png --json")["table"] == expected.to_frame().to_dict("list")
    assert Path("study.png").stat().st_size
    assert "ordinal_weighted  0.2" in run(line)


@pytest.mark.parametrize(("name", "note"), [("forced", "forced in"), ("forced-alone", "forced in"), ("clustered", "")])
def test_files_whose_rule_has_changed_are_verified_as_they_were_made(run, name, note):
    pytest.importorskip("scipy")
    saved = Path(__file__).with_name("saved") / f"grades-{name}.json"
    flags = "--scores p0 --label grade --clusters pair" if name == "clustered" else "--scores p? --label grade"
    pd.DataFrame(P).add_prefix("p").assign(grade=Y, pair=np.arange(600) // 2).to_csv("b.csv", index=False)
    found = run(f"verify {saved} b.csv {flags} --json")
    assert found["same"]
    assert note in "".join(found.get("notes", ()))


def test_the_picture_of_a_calibration_counts_its_clusters(run, monkeypatch):
    pytest.importorskip("matplotlib")
    drawn = []
    monkeypatch.setattr("crcx.plot.risk_by_group", lambda found, **_: drawn.append(found))
    pd.read_csv("a.csv").assign(patient=np.arange(600) // 3).to_csv("a.csv", index=False)
    run(f"calibrate {DATA} --label grade --per-class --alpha 0.3 --clusters patient --plot a.svg -o cal.json")
    assert [own.n for own in drawn[0].values()] == [own.n for own in crcx.load("cal.json").values()]
