"""Whatever stops a write, the old file stays; and whatever the target is, it stays that."""

import os
import stat
import subprocess
import sys
import threading
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest

import crcx

pd = pytest.importorskip("pandas")
posix = pytest.mark.skipif(os.name != "posix", reason="needs limits, modes and pipes")
TABLE = pd.DataFrame({"text": "Łódź 東京", "pred": np.random.default_rng(0).random(100), "y": np.arange(100)})


@pytest.fixture
def run(command):
    TABLE.to_csv("rows.csv", index=False)
    command("calibrate rows.csv --scores pred --label y --loss interval_miss --alpha 0.1 -o cal.json")
    return command


def in_a_process(line, prelude="pass", **environment):
    script = f"import sys, runpy; sys.dont_write_bytecode = True; {prelude}; runpy.run_module('crcx', {{}}, '__main__')"
    return subprocess.run(
        [sys.executable, "-c", script, *line.split()], capture_output=True, env=os.environ | environment, timeout=120
    )


@posix
@pytest.mark.parametrize("suffix", ["npy", "csv", "xlsx", "parquet"])
def test_a_write_that_is_cut_off_fails_in_one_line(run, suffix):
    Path(f"out.{suffix}").write_text("old")
    limit = (  # lifted at exit, when a build for coverage writes its counts
        "import atexit; from resource import RLIMIT_FSIZE, getrlimit, setrlimit; usual = getrlimit(RLIMIT_FSIZE); "
        "setrlimit(RLIMIT_FSIZE, (1024, usual[1])); atexit.register(setrlimit, RLIMIT_FSIZE, usual)"
    )
    done = in_a_process(f"predict cal.json rows.csv -o out.{suffix}", limit)
    assert (done.returncode, done.stderr.count(b"\n")) == (1, 1), done.stderr
    assert Path(f"out.{suffix}").read_text() == "old"
    assert sorted(os.listdir()) == ["cal.json", f"out.{suffix}", "rows.csv"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_pipe_gets_the_bytes_of_the_output_file(run, encoding):
    TABLE.to_csv("rows.csv", index=False, encoding=encoding)
    run("predict cal.json rows.csv -o out.csv")
    assert in_a_process("predict cal.json rows.csv", PYTHONIOENCODING="cp1252").stdout == Path("out.csv").read_bytes()


@posix
def test_the_draft_of_a_killed_write_is_as_private_as_its_target(run):
    Path("out.json").touch(0o600)
    line = "calibrate rows.csv --scores pred --label y --loss interval_miss --alpha 0.1 -o out.json"
    assert in_a_process(line, "import os; os.umask(0o022); os.fsync = lambda _: os._exit(9)").returncode == 9
    assert {stat.S_IMODE(draft.stat().st_mode) for draft in Path().glob(".crcx-*")} == {0o600}


@posix
def test_a_named_pipe_is_written_to(run):
    run("predict cal.json rows.csv -o expected.csv")
    crcx.load("cal.json").save("expected.json")
    for name, write in (
        ("pipe.csv", lambda: run("predict cal.json rows.csv -o pipe.csv")),
        ("pipe.json", lambda: crcx.load("cal.json").save("pipe.json")),
    ):
        os.mkfifo(name)
        reader = os.open(name, os.O_RDONLY | os.O_NONBLOCK)  # the pipe's buffer holds all of it
        write()
        assert Path(name).is_fifo()
        assert os.read(reader, 1 << 16) == Path(name.replace("pipe", "expected")).read_bytes()
        os.close(reader)


def test_the_input_is_known_under_another_name(run):
    os.link("rows.csv", "same.csv")  # as ROWS.CSV is, where names ignore case
    assert "would be overwritten" in run("predict cal.json rows.csv -o same.csv", fails=True)


def test_a_reader_that_has_gone_is_no_error(run):
    pd.concat([TABLE] * 200).to_csv("many.csv", index=False)
    line = [sys.executable, "-m", "crcx", "predict", "cal.json", "many.csv"]
    with subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as job:
        assert job.stdout.readline().startswith(b"text,pred")
        job.stdout.close()
        assert job.stderr.read() == b""
    assert job.returncode == 0


@pytest.mark.skipif(sys.platform != "win32", reason="elsewhere an open file can be replaced")
def test_a_file_that_is_held_open_is_waited_for_and_then_named(run):
    cal, before = crcx.load("cal.json"), Path("cal.json").read_bytes()
    with open("cal.json", "rb") as reader:
        with pytest.raises(PermissionError, match="open in another program.*cal.json"):
            cal.save("cal.json", metadata={"try": 1})
        assert reader.read() == before
        threading.Timer(0.3, reader.close).start()
        cal.save("cal.json", metadata={"try": 2})
    assert crcx.load("cal.json").metadata == {"try": 2}
    assert sorted(os.listdir()) == ["cal.json", "rows.csv"]


INTERVALS = "--scores pred --label y --loss interval_miss --alpha 0.1"


def test_a_result_that_is_not_certified_is_not_saved(run):
    before = Path("cal.json").read_bytes()
    TABLE[:5].assign(site=["a", "b"] * 2 + ["a"]).to_csv("few.csv")
    for flags in ("-o cal.json", "-o new.json", "--by site -o cal.json"):
        message = run(f"calibrate few.csv {INTERVALS} {flags}", fails=True)
        assert "was not written" in message
        assert "It takes n = 9" in message
    assert (Path("cal.json").read_bytes(), Path("new.json").exists()) == (before, False)
    assert not run(f"calibrate few.csv {INTERVALS} --json")["feasible"]
    TABLE.assign(site=TABLE["y"] < 5).to_csv("sites.csv")
    run(f"calibrate sites.csv {INTERVALS} --by site -o cal.json")
    assert [own.feasible for own in crcx.load("cal.json").values()] == [True, False]


def test_a_result_replaces_only_a_result_or_an_empty_file(run):
    TABLE.to_csv("labels.csv")
    Path("settings.json").write_text('{"kind": "calibration"}')
    crcx.load("cal.json").monitor(limit=0.2).save("state.json")
    for name in ("labels.csv", "settings.json", "state.json"):
        before = Path(name).read_bytes()
        assert "is not a saved calibration" in run(f"calibrate rows.csv {INTERVALS} -o {name}", fails=True)
        assert Path(name).read_bytes() == before
    Path("empty").touch()
    for name in ("cal.json", "empty"):
        run(f"calibrate rows.csv {INTERVALS} --alpha 0.2 -o {name}")
        assert crcx.load(name).alpha == 0.2


def test_a_read_only_target_is_refused(run):
    before = Path("cal.json").read_bytes()
    Path("sets.csv").write_text("old")
    for name in ("cal.json", "sets.csv"):
        Path(name).chmod(0o444)
    assert "cal.json: it is read-only" in run(f"calibrate rows.csv {INTERVALS} --alpha 0.2 -o cal.json", fails=True)
    assert "sets.csv: it is read-only" in run("predict cal.json rows.csv -o sets.csv", fails=True)
    assert (Path("cal.json").read_bytes(), Path("sets.csv").read_text()) == (before, "old")


@pytest.mark.skipif(os.name != "posix" or os.getuid() != 0, reason="only root can give a file away")
def test_the_owner_and_the_group_are_kept(run, monkeypatch):
    os.chown("cal.json", 1234, 5678)
    Path("cal.json").chmod(0o640)
    run(f"calibrate rows.csv {INTERVALS} --alpha 0.2 -o cal.json")
    now = Path("cal.json").stat()
    assert (now.st_uid, now.st_gid, stat.S_IMODE(now.st_mode)) == (1234, 5678, 0o640)
    monkeypatch.setattr(os, "chown", Mock(side_effect=PermissionError(1, "Operation not permitted")))
    assert "its group cannot be kept" in run(f"calibrate rows.csv {INTERVALS} -o cal.json", fails=True)
    Path("cal.json").chmod(0o666)
    run(f"calibrate rows.csv {INTERVALS} -o cal.json")
    assert crcx.load("cal.json").alpha == 0.1
