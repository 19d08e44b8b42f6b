import json

import pytest

from crcx._cli import main
from crcx._input.checks import seed_or_fresh


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Runs a command line in an empty folder. Gives its JSON or text; or with `fails`, its one line.

    What it printed beside those is in `warnings`.
    """
    monkeypatch.chdir(tmp_path)
    # A fresh shuffle would now and then raise the false alarm that delta allows.
    monkeypatch.setattr("crcx._cli.monitor.seed_or_fresh", lambda seed: seed_or_fresh(seed or 0))

    def run(line, fails=False, status=0):
        code, (out, err) = main(line.split()), capsys.readouterr()
        run.warnings = err
        assert code == (1 if fails else status), err
        if fails:
            assert out == ""
            assert err.count("\n") == 1
        return err if fails else json.loads(out, parse_constant=pytest.fail) if "--json" in line else out

    return run
