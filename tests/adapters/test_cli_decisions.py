from pathlib import Path

import numpy as np
import pytest
from cases import CASES

import crcx

pd = pytest.importorskip("pandas")
RNG = np.random.default_rng(0)
TRUTH = RNG.random(900) < 0.4
TABLE = pd.DataFrame({"score": RNG.normal(2 * TRUTH), "sick": TRUTH, "kind": np.where(TRUTH, "spam", "ham")})
TABLE = TABLE.assign(sign=np.where(TRUTH, 1, -1), patient=np.arange(900) // 2)
TARGETS = "--scores score --recall 0.95 --precision 0.85 --delta 0.1"


@pytest.fixture(autouse=True)
def table(command):
    TABLE.to_csv("cases.csv", index=False)


@pytest.mark.parametrize("label", ["sick", "kind --positive spam", "sign --positive 1"])
def test_triage_from_the_file_to_decisions(command, label):
    expected = crcx.calibrate_binary(TABLE["score"], TRUTH, recall=0.95, precision=0.85, delta=0.1)
    found = command(f"calibrate cases.csv {TARGETS} --label {label} -o triage.json --json")
    assert (found["lower"], found["upper"]) == (expected.lower, expected.upper)
    assert "Review" in command("show triage.json")
    command("predict triage.json cases.csv -o decided.csv")
    assert pd.read_csv("decided.csv")["crcx_decision"].tolist() == expected.predict(TABLE["score"]).tolist()
    assert command("evaluate triage.json cases.csv --json")["npv"] == expected.evaluate(TABLE["score"], TRUTH).npv
    assert "of clusters" in command("evaluate triage.json cases.csv --clusters patient")
    assert command("evaluate triage.json cases.csv --by kind --json")["members"]["spam"]["precision"] == 1


def test_plots(command):
    pytest.importorskip("matplotlib")
    command(f"calibrate cases.csv {TARGETS} --label kind --positive spam -o triage.json --plot one.png")
    command("evaluate triage.json cases.csv --plot two.png")
    assert Path("one.png").read_bytes() == Path("two.png").read_bytes()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--scores score --precision 0.9", "pass delta"),
        ("--scores score sign --recall 0.9", "one column"),
        ("--scores score --recall 0.9 --alpha 0", "--alpha cannot be used with --recall"),
        ("--scores score --recall 0.9 --lower-is-better", "--lower-is-better cannot"),
        ("--scores score --recall 0.9 --per-class", "--per-class cannot"),
    ],
)
def test_flags_that_do_not_fit(command, flags, message):
    assert message in command(f"calibrate cases.csv --label sick {flags}", fails=True)


@pytest.mark.parametrize("flags", ["", "--loss false_claim", "--alpha 0.1"])
def test_no_promise_is_a_matter_of_usage(command, flags):
    with pytest.raises(SystemExit, match="2"):
        command(f"calibrate cases.csv --scores score --label sick {flags}")


@pytest.mark.parametrize("models", [2, 3])
def test_a_cascade(command, models):
    confidences, right = CASES["cascade"].make(300)
    confidences, right = confidences[:, : models - 1], right[:, :models]
    pd.DataFrame(confidences).add_prefix("p").join(pd.DataFrame(right).add_prefix("right")).to_csv("models.csv")
    command("calibrate models.csv --scores p* --label right* --loss cascade --alpha 0.05 -o cal.json")
    command("predict cal.json models.csv -o chosen.csv")
    expected = crcx.calibrate(confidences, right, loss="cascade", alpha=0.05).predict(confidences)
    assert pd.read_csv("chosen.csv")["crcx_model"].tolist() == expected.tolist()


def models():
    confidences, right = CASES["cascade"].make(300)
    confidence, right = confidences[:, 0], right[:, -2:].astype(int)
    said = {"small": np.where(right[:, 0], "cat", "dog"), "large": np.where(right[:, 1], "cat", "dog")}
    table = {"confidence": confidence, "small_right": right[:, 0], "large_right": right[:, 1], "true": "cat", **said}
    pd.DataFrame(table).to_csv("models.csv", index=False)
    return crcx.calibrate(confidence, right, loss="cascade", alpha=0.05)


CASCADE = "calibrate models.csv --scores confidence --loss cascade --alpha 0.05 -o cal.json"


def test_a_pattern_never_orders_a_cascades_models_by_their_names(command):
    expected = models()
    assert "from the cheapest model" in command(f"{CASCADE} --label *_right", fails=True)
    command(f"{CASCADE} --label small_right large_right")
    assert crcx.load("cal.json").lambda_hat == expected.lambda_hat


def test_a_cascade_from_a_true_class_and_each_models_answer(command):
    expected = models()
    command(f"{CASCADE} --label true --predicted small large")
    assert crcx.load("cal.json").lambda_hat == expected.lambda_hat
