"""Whatever stops a write, the old file stays; and whatever the target is, it stays that."""

import os
import stat
import subprocess
import sys
import threading
from pathlib import Path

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
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (1024, 1024))"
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
