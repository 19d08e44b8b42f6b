"""Settings for the site that `make docs` builds."""

from docutils import nodes
from latex2mathml.converter import convert
from sphinx.application import Sphinx
from sphinx.writers.html5 import HTML5Translator

import crcx

project, release = "crcx", crcx.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
html_theme, html_title, html_show_copyright = "furo", f"crcx {release}", False
html_math_renderer = "mathml"
myst_enable_extensions, myst_heading_anchors = ["dollarmath"], 3
default_role = "code"
add_module_names = False
autodoc_default_options = {"members": True}
autodoc_inherit_docstrings = False
autodoc_mock_imports = ["torch"]
autodoc_member_order = "bysource"
autodoc_typehints = "none"
napoleon_use_ivar = True


def write_formula(writer: HTML5Translator, formula: nodes.Element) -> None:
    """As MathML, which browsers draw themselves, so that the site needs no network."""
    if isinstance(formula, nodes.math):
        writer.body.append(convert(formula.astext()))
    else:
        writer.body.append(f'<div style="margin: 1em 0">{convert(formula.astext(), display="block")}</div>')
    raise nodes.SkipNode


def setup(app: Sphinx) -> None:
    app.add_html_math_renderer("mathml", (write_formula, None), (write_formula, None))
