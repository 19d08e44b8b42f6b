"""The recipes of docs/architecture.md, followed to the letter in a copy of the package."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import crcx

PAGE = Path(__file__).parents[2] / "docs" / "architecture.md"
pytestmark = pytest.mark.skipif(not PAGE.exists(), reason="needs the docs")
PRELUDE = """
import pickle, warnings, numpy as np, pandas as pd, pytest, crcx
from pathlib import Path
from crcx._cli import main
assert Path(crcx.__file__).parents[1].samefile(".")
warnings.simplefilter("error", crcx.CalibrationWarning)
rng = np.random.default_rng(0)
labels = rng.integers(0, 4, (600, 2, 3))
labels[..., 0] = 3
scores, by = rng.normal(labels), np.arange(600) % 2
pd.DataFrame(np.hstack([scores[:, 0], labels[:, 0]]), columns="s0 s1 s2 y0 y1 y2".split()).to_csv("a.csv")
FILE = "a.csv --scores s* --label y* --alpha 0.2 -o cal.json"

def survives(result):
    result.save("result.json")
    assert crcx.load("result.json") == pickle.loads(pickle.dumps(result)) == result
    assert "Promise" in str(result)
"""


def follow(folder, script, change=lambda code: code):
    pytest.importorskip("pandas"), pytest.importorskip("scipy")
    shutil.copytree(Path(crcx.__file__).parent, folder / "crcx")
    for name, code in re.findall(r"```py\n# (\S+)\n(.*?)```", PAGE.read_text("utf-8"), re.DOTALL):
        with (folder / name).open("a", encoding="utf-8") as file:
            file.write("\n" + change(code))
    index = folder / "crcx/losses/__init__.py"
    line = "from crcx.losses._good_items import NoGoodItem as NoGoodItem\n"
    index.write_text(index.read_text().replace("from crcx.losses.", f"{line}from crcx.losses.", 1))
    done = subprocess.run([sys.executable, "-c", PRELUDE + script], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_a_new_loss(tmp_path):
    script = """
options = {"loss": crcx.losses.NoGoodItem(good=2), "alpha": 0.2}
cal = crcx.calibrate(scores, labels, **options)
assert cal.lambda_hat == np.sort(np.where(labels >= 2, scores, -9).max((1, 2)))[119]
assert cal.evaluate(scores, labels).risk == cal.monitor().update(scores, labels).risk == cal.empirical_risk
assert crcx.calibrate_batches([(scores, labels)], curve=True, **options) == cal
assert crcx.calibrate_online(scores, labels, **options).lambda_hat == cal.lambda_hat
assert crcx.validate(scores, labels, splits=20, seed=0, **options).risk == pytest.approx(0.2, abs=0.03)
per_class = crcx.calibrate_per_class(scores, labels, **options)
assert per_class[0] == (first := crcx.calibrate(scores[:, 0], labels[:, 0], **options))
for result in (cal, per_class, crcx.calibrate(scores, labels, by=by, delta=0.1, **options)):
    survives(result)
survives(crcx.calibrate_shifted(scores, labels, by + 1, **options))
with pytest.raises(ValueError, match="good must be above 0"):
    crcx.losses.NoGoodItem(good=0)
assert main(f"calibrate {FILE} --loss no_good_item --good 2".split()) == 0
assert crcx.load("cal.json").loss == options["loss"]
assert crcx.load("cal.json").lambda_hat == pytest.approx(first.lambda_hat)
assert main("predict cal.json a.csv -o out.csv".split()) == 0
"""
    follow(tmp_path, script)


def test_a_new_loss_that_is_not_monotone(tmp_path):
    script = """
assert main(f"calibrate {FILE} --loss no_good_item".split()) == 1
assert main(f"calibrate {FILE} --loss no_good_item --delta 0.1 --starts 0".split()) == 0
assert "Learn then test" in str(crcx.load("cal.json"))
"""
    follow(tmp_path, script, lambda code: code.replace("cutoff=True", "cutoff=True, monotone=False"))


def test_a_new_inequality(tmp_path):
    script = """
options = {"alpha": 0.2, "delta": 0.1, "inequality": "chebyshev"}
recall, truth = {"loss": "false_negative_rate", **options}, labels > 1
cal = crcx.calibrate(scores, truth, **recall)
assert 0.2 - 0.001 < cal.empirical_risk + (4 * 600 * 0.1) ** -0.5 <= 0.2
survives(cal)
survives(crcx.learn_then_test(scores, truth, loss="false_discovery_rate", seed=0, **options))
assert crcx.required_n(**options) == 63
with pytest.warns(crcx.CalibrationWarning, match="too few.*n = 63"):
    crcx.calibrate(scores[:20], truth[:20], **recall)
flags = "--loss false_negative_rate --positive-from 2 --delta 0.1 --inequality chebyshev"
assert main(f"calibrate {FILE} {flags}".split()) == 0
"""
    follow(tmp_path, script)
