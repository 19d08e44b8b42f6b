"""Flags that may be repeated, and --by with every kind of result."""

import numpy as np
import pytest

import crcx

pd = pytest.importorskip("pandas")
RNG = np.random.default_rng(0)
GRADES = RNG.integers(-1, 4, (1200, 2))
TABLE = pd.DataFrame(np.hstack([RNG.normal(2 * GRADES).round(3), GRADES]), columns=["s0", "s1", "y0", "y1"])
TABLE = TABLE.assign(
    site=RNG.choice(["007", "x"], 1200), shift=RNG.choice(["day", "night"], 1200), id=np.arange(1200) // 3
)
SCORES, BY = TABLE[["s0", "s1"]].to_numpy(), TABLE[["site", "shift"]]
LABELS = {"positive": [2, 3], "ignore": -1}
RECALL = {"loss": crcx.losses.FalseNegativeRate(**LABELS), "alpha": 0.2}
ONE, BOTH = "--scores s0 --label y0", "--scores s? --label y* --loss false_negative_rate --alpha 0.2"
CALLS = {
    BOTH: lambda: crcx.calibrate(SCORES, GRADES, by=BY, **RECALL),
    f"{BOTH} --per-class": lambda: crcx.calibrate_per_class(SCORES, GRADES, by=BY, **RECALL),
    f"{ONE} --recall 0.9": lambda: crcx.calibrate_binary(SCORES[:, 0], GRADES[:, 0], by=BY, recall=0.9, **LABELS),
    f"{ONE} --loss selective_risk --alpha 0.2 --delta 0.1": lambda: crcx.learn_then_test(
        SCORES[:, 0], GRADES[:, 0], by=BY, loss=crcx.losses.SelectiveRisk(**LABELS), alpha=0.2, delta=0.1
    ),
}


@pytest.fixture
def run(command):
    TABLE.to_csv("a.csv", index=False)
    return command


@pytest.mark.parametrize("labels", ["--positive 2 --positive 3 --ignore -1", "--positive-from 1.5 --ignore -1"])
@pytest.mark.parametrize("flags", CALLS)
def test_two_columns_of_groups_with_every_kind_of_result(run, flags, labels):
    expected = CALLS[flags]()
    data = (SCORES[:, 0], GRADES[:, 0]) if ONE in flags else (SCORES, GRADES)
    report = run(f"calibrate a.csv {flags} {labels} --by site --by shift -o cal.json")
    assert ("Positive: 1.5 and above" if "from" in labels else "Positive: 2, 3. Negative: 0, 1.") in report
    assert run("predict cal.json a.csv --json")["sets"] == expected.predict(data[0], BY).tolist()
    name, member = "specificity" if "--recall" in flags else "risk", expected.evaluate(*data, BY)["007", "day"]
    assert run("evaluate cal.json a.csv --json")["members"]["('007', 'day')"][name] == getattr(member, name)
    assert run("monitor cal.json a.csv --state state.json --json")["n"] == expected.monitor().update(*data, BY).n
    assert "another order" in run("predict cal.json a.csv --by shift --by site", fails=True)


def test_validate_and_clusters(run):
    flags = f"{BOTH} --positive 2 --positive 3 --ignore -1 --clusters id --clusters shift"
    clusters = TABLE[["id", "shift"]].astype(str)
    assert run(f"calibrate a.csv {flags} --json")["n"] == crcx.calibrate(SCORES, GRADES, clusters=clusters, **RECALL).n
    expected = crcx.validate(SCORES, GRADES, clusters=clusters, by=TABLE["site"], splits=3, seed=0, **RECALL)
    found = run(f"validate a.csv {flags} --by site --splits 3 --seed 0 --json")
    assert found["members"]["x"]["risks"] == expected["x"].risks.tolist()
    walk = f"validate a.csv {ONE} --positive-from 2 --loss selective_risk --alpha 0.2 --delta 0.1 --splits 2"
    assert "At ranks." in run(walk)


def test_labels_to_set_aside(run):
    flags = f"{ONE} --recall 0.9 --positive-from 2 --ignore 1 --ignore nan --json"
    TABLE.assign(y0=TABLE["y0"].where(TABLE["y0"] >= 0)).to_csv("gaps.csv", na_rep="NA")
    assert run(f"calibrate gaps.csv {flags}")["n"] == np.isin(GRADES[:, 0], (0, 2, 3)).sum()
    assert "is empty or NaN" in run(f"calibrate gaps.csv {ONE} --recall 0.9 --positive 2 --positive 3", fails=True)
    assert "not both" in run(f"calibrate a.csv {flags} --positive 2", fails=True)
    pd.DataFrame({"p0": 0.3, "p1": 0.7, "y": [0, 1, None, -100] * 20}).to_csv("classes.csv")
    flags = "--scores p* --label y --loss miscoverage --alpha 0.2 --ignore nan --ignore -100"
    assert run(f"calibrate classes.csv {flags} --json")["n"] == 40


def test_sharper_rules(command):
    pd = pytest.importorskip("pandas")
    rows = np.arange(2000)
    table = pd.DataFrame({"doc": rows % 100, "score": rows, "rare": rows >= 1930, "span": rows // 200 * (rows > 999)})
    table.to_csv("rows.csv", index=False)
    line = "rows.csv --scores score --label rare"
    assert "--starts 'ladder'" in command(f"calibrate {line} --precision 0.9 --delta 0.1", fails=True)
    assert command(f"calibrate {line} --precision 0.9 --delta 0.1 --starts ladder --json")["upper"] <= 1930
    walk = f"{line} --loss selective_risk --alpha 0.1 --delta 0.1 --starts ladder"
    assert "ladder" in command(f"calibrate {walk}")
    assert "ladder" in command(f"validate {walk} --splits 2")
    assert "stands alone" in command(f"calibrate {walk} 0.5", fails=True)
    discoveries = f"{line} --sample doc --loss false_discovery_rate --alpha 0.1"
    assert command(f"calibrate {discoveries} --json")["lambda_hat"] == np.nextafter(1920, 2000)
    assert command(f"validate {discoveries} --splits 3 --json")["risk_lower_bound"] is None
    spans = "rows.csv --scores score --label span --sample doc --loss missed_regions --instances --overlap 1"
    assert command(f"calibrate {spans} --alpha 0.1 --json")["lambda_hat"] == 1045


def test_an_accent_is_the_same_however_it_is_composed(run):
    flags = f"{ONE} --positive-from 2 --recall 0.9 --by site"
    TABLE.assign(site=["Z\u00fcrich", "Zu\u0308rich"] * 600).to_csv("mixed.csv")
    TABLE.assign(site="Zu\u0308rich").to_csv("apart.csv")
    assert list(run(f"calibrate mixed.csv {flags} -o cal.json --json")["members"]) == ["Z\u00fcrich"]
    assert run("evaluate cal.json apart.csv --json") == run("evaluate cal.json mixed.csv --json")
