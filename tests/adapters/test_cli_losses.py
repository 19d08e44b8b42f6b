import json
from pathlib import Path

import numpy as np
import pytest
import scenes
from cases import CASES, COSTS

import crcx
from crcx import losses
from crcx._cli import loss_flags
from crcx._solver.engine import BY_NAME

pd = pytest.importorskip("pandas")
SCENES = scenes.scenes(np.random.default_rng(0), 300)
ROWS = " ".join(",".join(map(str, row)) for row in COSTS)


@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("cost", "ordinal_cost --under 0.25 --over 0.05"),
        ("cost-table", f"ordinal_cost --costs {ROWS}"),
        ("exceeds-grades", "ordinal_cost --exceeds 1"),
        ("adaptive", "false_negative_rate --rule adaptive"),
        ("top-k", "false_negative_rate --rule top_k"),
        ("exceeds", "false_negative_rate --exceeds 0.25"),
        ("alarms", "false_positive_rate"),
        ("tolerant-claims", "false_claim --tolerance 0.25"),
        ("interval-upper", "interval_miss --side upper"),
    ],
)
def test_a_table_gives_what_python_gives(command, name, flags):
    scores, labels = CASES[name].make()
    pd.DataFrame(scores).add_prefix("s").join(pd.DataFrame(labels).add_prefix("y")).to_csv("rows.csv")
    expected = crcx.calibrate(scores, labels, loss=CASES[name].loss, alpha=0.1)
    command(f"calibrate rows.csv --scores s* --label y* --loss {flags} --alpha 0.1 -o cal.json")
    assert crcx.load("cal.json") == expected
    command("predict cal.json rows.csv -o sets.csv")
    assert np.array_equal(
        pd.read_csv("sets.csv", engine="pyarrow").filter(like="crcx_"),
        expected.predict(scores).reshape(150, -1),
    )
    assert command("evaluate cal.json rows.csv --json")["risk"] == expected.evaluate(scores, labels).risk


def test_regions_from_arrays(command):
    scores, masks = CASES["regions"].make()
    np.savez("tiles.npz", scores=scores, masks=masks)
    flags = "--loss missed_regions --overlap 0.5 --pooled 3 --alpha 0.2"
    command(f"calibrate tiles.npz --scores scores --label masks {flags} -o cal.json")
    assert crcx.load("cal.json") == crcx.calibrate(
        scores, masks, loss=losses.MissedRegions(overlap=0.5, pooled=3), alpha=0.2
    )


@pytest.mark.parametrize(
    ("flags", "loss"),
    [
        ("missed_objects --iou 0.25 --pooled 4", losses.MissedObjects(iou=0.25, pooled=4)),
        ("box_miss", losses.BoxMiss()),
    ],
)
def test_coco_files(command, flags, loss):
    results, _ = scenes.write_coco(Path(), *SCENES)
    expected = crcx.calibrate(*SCENES, loss=loss, alpha=0.45)
    command(f"calibrate results.json --annotations annotations.json --loss {flags} --alpha 0.45 -o cal.json")
    assert crcx.load("cal.json") == expected
    assert command("evaluate cal.json results.json --label annotations.json --json")["n"] == expected.n
    command("predict cal.json results.json -o kept.json")
    written, sets = json.loads(Path("kept.json").read_text()), np.concatenate(expected.predict(SCENES[0]))
    if sets.dtype == bool:
        assert [entry.pop("crcx_keep") for entry in written] == sets.tolist()
    else:
        assert [entry.pop("crcx_bbox")[:2] for entry in written] == sets[:, :2].tolist()
    assert written == json.loads(results.read_text())


def test_coco_per_class(command):
    scenes.write_coco(Path(), *SCENES)
    expected = crcx.calibrate_per_class(*SCENES, loss="missed_objects", alpha=0.6)
    command("calibrate results.json --label annotations.json --loss missed_objects --alpha 0.6 --per-class -o cal.json")
    command("predict cal.json results.json -o kept.json")
    kept = [entry["crcx_keep"] for entry in json.loads(Path("kept.json").read_text())]
    assert kept == np.concatenate(expected.predict(SCENES[0])).tolist()
    assert str(expected.evaluate(*SCENES)) in command("evaluate cal.json results.json --label annotations.json")


def test_coco_errors(command):
    scenes.write_coco(Path(), *SCENES)
    walk = "calibrate results.json --loss false_detections --alpha 0.3"
    assert "without --delta" in command(f"{walk} --starts 1 --label annotations.json", fails=True)
    assert "--annotations must name" in command(f"{walk} --delta 0.1", fails=True)
    assert "--clusters names a column" in command(
        f"{walk} --delta 0.1 --label annotations.json --clusters a", fails=True
    )
    command(f"{walk} --delta 0.1 --starts 1 --label annotations.json -o cal.json")
    Path("bad.json").write_text('[{"image_id": 4, "bbox": [0, 0, -1, 1], "score": 1}]')
    assert "entry 0, image 4" in command("predict cal.json bad.json", fails=True)
    assert "list of detections" in command("predict cal.json annotations.json", fails=True)


def test_each_loss_has_one_name_on_the_command_line():
    assert set(loss_flags.losses()) == set(BY_NAME) - {"exceeds", "hierarchical_distance"}
