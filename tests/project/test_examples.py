"""Every example in the docstrings, the README and the docs runs, and prints what it shows."""

import doctest
import importlib
import json
import pkgutil
import re
import shlex
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

import crcx
from crcx import _demo
from crcx._cli import main

ROOT = Path(__file__).parents[2]
PAGES = [path for path in (ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))) if path.exists()]
MODULES = [module.name for module in pkgutil.walk_packages(crcx.__path__, "crcx.")]


def docstring_examples(name):
    """Public classes say that they live in crcx, so doctest's own search would pass them over."""
    source = Path(importlib.util.find_spec(name).origin).read_text("utf-8")
    return [text for text in re.findall(r'"""(.*?)"""', source, re.DOTALL) if ">>>" in text]


@pytest.mark.parametrize("name", [name for name in MODULES if docstring_examples(name)])
def test_docstrings(name):
    pytest.importorskip(name, exc_type=ImportError)
    for text in docstring_examples(name):
        outcome = doctest.DocTestRunner().run(doctest.DocTestParser().get_doctest(text, {}, name, name, 0))
        assert outcome.attempted
        assert not outcome.failed


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if re.search("```(python|console)", page.read_text("utf-8"))],
    ids=lambda page: page.name,
)
def test_pages(page, tmp_path, monkeypatch, capsys):
    """A text block after a python block is what it prints. A console block holds crcx commands, run on scores.csv.

    A line of cron is run on log.csv, and an sql block must give the decisions of vectors.csv.
    """
    monkeypatch.chdir(tmp_path)
    p, cuts = _demo.diamonds()
    grades = np.array(list(map(_demo.CUTS.index, cuts)))
    table = np.column_stack([np.arange(len(p)) // 2, np.arange(len(p)) % 3, grades, grades == 4, np.log(p)])
    np.savetxt(
        "scores.csv",
        table,
        "%.9g",
        ",",
        header="patient,site,grade,ideal," + ",".join(f"logit_{k}" for k in range(5)),
        comments="",
    )
    names, printed, query = {"__name__": "example"}, None, None
    for kind, code in re.findall(r"```(\w+)\n(.*?)```", page.read_text("utf-8"), re.DOTALL):
        if kind == "text" and printed is not None:
            assert printed == code
        printed = None
        if kind == "python":
            for name in re.findall(r"^(?:from|import) (dask|sklearn|matplotlib|pandas)", code, re.MULTILINE):
                pytest.importorskip(name)
            exec(code, names)
            printed = capsys.readouterr().out
        elif kind == "console":
            pytest.importorskip("pandas")
            if "--plot" in code:
                pytest.importorskip("matplotlib")
            for line in code.replace("\\\n", "").splitlines():
                assert main(shlex.split(line, comments=True)[1:]) == 0
            capsys.readouterr()
        elif kind == "sql":
            query = code
        elif job := re.match(r"(?:\S+ ){5}crcx (.*?) >", code):
            log = [f"2026-01-{1 + row // 200:02},{cells[-1]},{cells[3]}" for row, cells in enumerate(table)]
            Path("log.csv").write_text("\n".join(["predicted_at,logit_4,ideal", *log]))
            assert main([*shlex.split(job[1]), "--seed", "0"]) == 0  # a few shuffles in 1,000 raise an alarm
            assert "3,800 new rows" in capsys.readouterr().out
    if query:
        saved = json.loads(Path("triage.json").read_text())
        scores, expected = np.loadtxt("vectors.csv", delimiter=",", skiprows=1).T
        with closing(sqlite3.connect(":memory:")) as database:
            database.execute("CREATE TABLE cases (score REAL)")
            database.executemany("INSERT INTO cases VALUES (?)", zip(scores))
            found = [decision for (decision,) in database.execute(query, saved)]
        assert found[:6] == [0, -1, -1, -1, 1, 1]
        assert found == expected.tolist()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / name if name else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
