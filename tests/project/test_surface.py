"""The promises: public names and signatures stay, and layers import only from those below them."""

import ast
import graphlib
import inspect
import runpy
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

import crcx

PINNED = Path(__file__).with_name("signatures.txt")
RETURNED = {
    "Binary",
    "BinaryEvaluation",
    "Calibration",
    "Choice",
    "Comparison",
    "Evaluation",
    "Monitor",
    "Online",
    "PerClass",
    "PerGroup",
    "RiskCurve",
    "Selection",
    "Shifted",
    "Validation",
}
PACKAGE = Path(crcx.__file__).parent


def signature(thing):
    found = inspect.signature(thing)
    bare = [parameter.replace(annotation=parameter.empty) for parameter in found.parameters.values()]
    return str(inspect.Signature(bare))


def surface(module):
    for name in module.__all__:
        thing = getattr(module, name)
        name, made_by_crcx = f"{module.__name__}.{name}", module is crcx and name in RETURNED
        if inspect.ismodule(thing):
            yield from surface(thing)
            continue
        plain = made_by_crcx or (inspect.isclass(thing) and issubclass(thing, Exception))
        yield name + ("" if plain else signature(thing))
        ours = [kind for kind in getattr(thing, "__mro__", ()) if kind.__module__.startswith("crcx")]
        members = {member for kind in ours for member in (*vars(kind), *getattr(kind, "__dataclass_fields__", ()))}
        for member in sorted(member for member in members if member[0] != "_" and not member.endswith("_request")):
            value = getattr(thing, member, None)
            yield f"{name}.{member}{signature(value) if callable(value) else ''}"


def whole_surface():
    adapters = (pytest.importorskip(name, exc_type=ImportError) for name in ("crcx.plot", "crcx.sklearn"))
    return [*surface(crcx), *(line for module in adapters for line in surface(module))]


def test_the_public_surface_is_the_pinned_one():
    """A line may be added, or gain an optional argument. No other change is allowed."""
    assert whole_surface() == PINNED.read_text().splitlines()


def test_a_breakdown_adds_only_what_a_mapping_has():
    data = [1, 2, 3], [1, 1, 1]
    breakdown = crcx.calibrate(*data, loss="false_negative_rate", alpha=0.5).evaluate(*data, by=[0, 0, 1])
    added = set(dir(type(breakdown))) - set(dir(crcx.Evaluation))
    assert {name for name in added if not name.startswith("_")} == {"get", "items", "keys", "values"}


LAYERS = ["_support", "_input", "_solver", "_guarantees", "_results", "losses", "_methods"]
TREES = {
    ".".join(("crcx", *path.relative_to(PACKAGE).with_suffix("").parts)).removesuffix(".__init__"): ast.parse(
        path.read_text("utf-8")
    )
    for path in PACKAGE.rglob("*.py")
}


def imports(module):
    """Those inside functions count too."""
    found = set()
    for node in ast.walk(TREES[module]):
        if isinstance(node, ast.Import):
            found |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{module} has a relative import"
            inner = [f"{node.module}.{alias.name}" for alias in node.names]
            found |= {name if name in TREES else node.module for name in inner}
    return found & set(TREES)


def layer_of(module):
    return module.split(".")[1] if "." in module else "crcx"


@pytest.mark.parametrize("module", sorted(name for name in TREES if name.removeprefix("crcx.").split(".")[0] in LAYERS))
def test_each_layer_imports_only_from_those_below_it(module):
    layer, used = layer_of(module), imports(module)
    assert set(map(layer_of, used)) <= set(LAYERS[: LAYERS.index(layer) + 1])


def test_imports_form_no_circle():
    assert len(list(graphlib.TopologicalSorter({name: imports(name) for name in TREES}).static_order())) == len(TREES)


def test_import_and_the_demo_need_numpy_alone():
    script = """
import sys, numpy
before = set(sys.modules)
from crcx._cli import main
assert main(["demo"]) == 0
added = {name.partition(".")[0] for name in set(sys.modules) - before} - sys.stdlib_module_names
print(sorted(name for name in added if "cython" not in name and name != "numpy"))
"""
    printed = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert printed.splitlines()[-1] == "['crcx', 'crcx_ext']"
    assert "Held out: risk 0.01" in printed


def test_the_typed_script_runs():
    pytest.importorskip("scipy")
    assert runpy.run_path(str(PINNED.with_name("typed_script.py")))["cal"].feasible


def test_the_version_is_that_of_the_distribution():
    settings = tomllib.loads((PINNED.parents[2] / "pyproject.toml").read_text("utf-8"))
    assert crcx.__version__ == settings["project"]["version"]
