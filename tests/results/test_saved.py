import contextlib
import dataclasses
import json
import os
import pickle
import sys

import numpy as np
import pytest
import slow_streams
from cases import CASES, Overrun
from saved_kinds import FOLDER, answer, results, runs

import crcx
from crcx._results import saving
from crcx._solver.engine import BY_NAME

PINNED = json.loads(FOLDER.with_name("saved_predictions.json").read_text())


@pytest.mark.parametrize("name", PINNED)
def test_files_of_released_versions_load_and_predict_the_same(tmp_path, name):
    result, (arguments, expected) = (
        crcx.load(FOLDER / f"{name}.json", loss=Overrun() if name.endswith("own") else None),
        PINNED[name],
    )
    assert answer(result, arguments) == expected
    result.save(tmp_path / "again.json")
    before, after = (json.loads(path.read_text()) for path in (FOLDER / f"{name}.json", tmp_path / "again.json"))
    reworded = {"sets": "", "salt": ""}
    for record in (before, after):  # the names of a monitor's clusters become digests
        record["clusters"] = len(record.get("clusters", ()))
    assert before | reworded == after | reworded


def test_every_kind_has_a_fixture_and_survives_saving_and_pickling(tmp_path):
    path = tmp_path / "result.json"
    for name, result, arguments in results():
        assert name in PINNED
        result.save(path)
        json.loads(path.read_text(), parse_constant=pytest.fail)
        for copy in (crcx.load(path, loss=getattr(result, "loss", None)), pickle.loads(pickle.dumps(result))):
            assert copy == result
            assert str(copy) == str(result)
            assert repr(copy) == repr(result)
            assert not arguments or np.array_equal(copy.predict(*arguments), result.predict(*arguments))
    with pytest.raises(AttributeError, match="curve=True"):
        _ = crcx.load(FOLDER / "steps.json").curve


def test_infinite_thresholds_are_strict_json(tmp_path):
    with pytest.warns(crcx.CalibrationWarning):
        crcx.calibrate([[1]], [[1]], loss="false_negative_rate", alpha=0.1).save(tmp_path / "cal.json")
    assert json.loads((tmp_path / "cal.json").read_text())["lambda_hat"] == "-inf"
    assert crcx.load(tmp_path / "cal.json").predict([[-1e308]]).all()


@pytest.mark.parametrize(
    ("name", "loss", "message"),
    [
        ("own", None, "Overrun.*loss="),
        ("own", Overrun(9.0), "cost"),
        ("own", crcx.losses.FalseClaim(), "not FalseClaim"),
        ("hull", crcx.losses.OrdinalWeighted(), "not OrdinalWeighted"),
    ],
)
def test_a_loss_that_is_passed_in_is_checked(name, loss, message):
    with pytest.raises(ValueError, match=message):
        crcx.load(FOLDER / f"{name}.json", loss=loss)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"version": 1', '"version": 2', "version 2.*upgrade"),
        ('"format": "crcx"', '"format": "other"', "format"),
        ('"ordinal_weighted"', '"this.s"', "the loss must be one of"),
        ('"alpha": 0.05', '"alpha": NaN', "strict JSON"),
        ('"alpha": 0.05', '"alpha": 5', "alpha"),
        ('"alpha": 0.05', '"alpha": 0.05, "alpha": 0.5', "twice"),
        ('"lambda_hat": 0.', '"lambda_hat": 7.', "lambda_hat"),
        ('"feasible": true', '"feasible": 1', "feasible"),
        ('"rule": "hull",', "", "loss is damaged"),
        ('"cutoff": false', '"cutoff": true', "frame"),
        ('"n": 150', '"n": -1', "n cannot be"),
        ("{", "[" * 100_000, "nested too deeply"),
        ("}", "", "cannot load"),
    ],
    ids=lambda value: value[:20],
)
def test_a_damaged_file_gets_a_clear_error(tmp_path, old, new, message):
    text = (FOLDER / "hull.json").read_text()
    assert old in text
    (tmp_path / "cal.json").write_text(text.replace(old, new, 1))
    with pytest.raises(ValueError, match=message):
        crcx.load(tmp_path / "cal.json")
    assert "this" not in sys.modules


def places(node):
    for key in node if isinstance(node, dict) else range(min(len(node), 2)) if isinstance(node, list) else ():
        yield node, key
        yield from places(node[key])


@pytest.mark.parametrize("name", ["hierarchy", "per-group", "shifted", "selective"])
def test_any_damaged_field_is_refused_or_leaves_a_result_that_prints(tmp_path, name):
    document, refused = json.loads((FOLDER / f"{name}.json").read_text()), 0
    for node, key in list(places(document)):
        original = node[key]
        for node[key] in (None, 0, -1.5, 10**400, "nan", [], {}, True):
            (tmp_path / "cal.json").write_text(json.dumps(document))
            result = None
            with contextlib.suppress(ValueError):
                result = crcx.load(tmp_path / "cal.json")
            refused += result is None
            assert result is None or "Promise" in str(result)
        node[key] = original
    assert refused > 200


def test_a_file_past_the_limit_is_not_read(tmp_path):
    with (tmp_path / "huge.json").open("wb") as file:
        file.truncate(saving.MOST_BYTES + 1)
    with pytest.raises(ValueError, match="larger than"):
        crcx.load(tmp_path / "huge.json")


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    (tmp_path / "cal.json").write_text("old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="cal.json"):
        crcx.load(FOLDER / "hull.json").save(tmp_path / "cal.json")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_a_loss_that_gains_a_parameter_opens_its_old_files_and_writes_them_alike(tmp_path, monkeypatch):
    @dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
    class Later(crcx.losses.FalseNegativeRate):
        __module__ = "crcx.losses"
        later: int | None = None

    monkeypatch.setitem(BY_NAME, "false_negative_rate", Later)
    crcx.load(FOLDER / "misses.json").save(tmp_path / "again.json")
    before, after = (json.loads(path.read_text()) for path in (FOLDER / "misses.json", tmp_path / "again.json"))
    assert after["loss"] == before["loss"]
    crcx.calibrate([[1]] * 9, [[1]] * 9, loss=Later(later=3), alpha=0.5).save(tmp_path / "new.json")
    assert crcx.load(tmp_path / "new.json").loss.later == 3


def test_a_released_file_per_class_claims_only_what_it_knows():
    result = crcx.load(FOLDER / "per-class.json")
    assert "at most the empirical_risk shown" in str(result)
    assert "At most" in str(result["a"])
    assert result["a"].risk_lower_bound is None


def test_a_released_file_equals_the_same_calibration_today():
    scores, labels = CASES["misses"].make()
    today = crcx.calibrate(scores, labels, loss="false_negative_rate", alpha=0.05)
    assert len({today, crcx.load(FOLDER / "misses.json")}) == 1


@pytest.mark.parametrize("loss", ["miscoverage", "ordinal_weighted", "false_negative_rate"])
@pytest.mark.parametrize("kept", [[0, 1, 2, 3], [0, 1, 3, 4], [1, 0, 2, 3, 4]])
def test_a_file_per_class_that_has_lost_a_member_or_their_order(tmp_path, loss, kept):
    p, y = CASES["quantile"].make()
    crcx.calibrate_per_class(p, y, loss=loss, alpha=0.3).save(path := tmp_path / "cal.json")
    record = json.loads(path.read_text())
    path.write_text(json.dumps(record | {"members": [record["members"][k] for k in kept]}))
    with pytest.raises(ValueError, match="members is damaged|the 4 calibrated classes"):
        crcx.load(path).predict(p)


def test_a_released_monitor_goes_on_from_its_wealth_with_the_stakes_for_a_small_limit(tmp_path):
    record, (arguments, (_, pinned)) = json.loads((FOLDER / "monitor.json").read_text()), PINNED["monitor"]
    (tmp_path / "cal.json").write_text(json.dumps({"format": "crcx"} | record["calibration"]))
    losses = crcx.load(tmp_path / "cal.json").evaluate(*arguments).losses
    [limit], [standing] = record["limits"], record["promises"]
    expected = slow_streams.evidences(losses, limit, wealth=np.array(standing["wealth"]), seen=standing["n"])
    assert limit < 0.1
    assert float(pinned) == pytest.approx(expected[-1])


METADATA = {"model": "é-7", "seeds": [1, 2**70], "tuned": {"on": None, "rate": 1e-3, "well": True}, "kind": "inf"}


def test_every_kind_records_the_version_and_metadata_and_loses_nothing_when_saved_again(tmp_path):
    first, again = tmp_path / "first.json", tmp_path / "again.json"
    for _, result, _ in (*results(), *runs()):
        result.save(first, metadata=METADATA)
        result.save(again, metadata=METADATA)
        assert first.read_bytes() == again.read_bytes()
        assert result.metadata == {}
        record = json.loads(first.read_text()) | {"columns": {"scores": ["a"]}, "later": [1]}
        assert record["crcx_version"] == crcx.__version__
        first.write_text(json.dumps(record | {"crcx_version": "0.2.9"}))
        loaded = crcx.load(first, loss=getattr(result, "loss", None))
        loaded.metadata["tuned"].clear()  # a copy
        for own in (loaded, pickle.loads(pickle.dumps(loaded))):
            assert own.metadata == METADATA
            own.save(again)
            assert json.loads(again.read_text()) == json.loads(first.read_text())
        loaded.save(again, metadata={"n": np.int64(3), "shape": (np.float32(0.5),)})
        assert json.loads(again.read_text())["metadata"] == {"n": 3, "shape": [0.5]}


def test_what_comes_from_a_loaded_result_keeps_its_record(tmp_path):
    path = tmp_path / "cal.json"
    for name, derive in (("per-group", lambda own: own[0]), ("hull", lambda own: own.assuming(M=99))):
        crcx.load(FOLDER / f"{name}.json").save(path, metadata=METADATA)
        derive(crcx.load(path)).save(path)
        assert crcx.load(path).metadata == METADATA
        assert "crcx_version" not in path.read_text()  # which 0.1.0 did not record
    crcx.load(path).monitor().save(path)
    assert json.loads(path.read_text())["calibration"]["metadata"] == METADATA
    pickle.loads((FOLDER.parent / "pickled" / "0.2.0" / "hull.pickle").read_bytes()).save(path)
    assert "crcx_version" not in path.read_text()


@pytest.mark.parametrize(
    ("metadata", "message"),
    [
        ("model-7", "must be a mapping"),
        ({1: "a"}, "keys of metadata must be text"),
        ({"a": [0, float("nan")]}, r"metadata\['a'\]\[1\] is nan"),
        ({"on": np.datetime64("2026-01-01T00:00:00.000000000")}, "JSON cannot hold"),
        ({"a": {"b": {1}}}, "JSON cannot hold"),
    ],
)
def test_metadata_that_would_not_come_back_is_refused(tmp_path, metadata, message):
    with pytest.raises((TypeError, ValueError), match=message):
        crcx.load(FOLDER / "hull.json").save(tmp_path / "cal.json", metadata=metadata)
    assert not list(tmp_path.iterdir())
