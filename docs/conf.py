"""Settings for the site that `make docs` builds."""

import crcx

project, release = "crcx", crcx.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.mathjax", "sphinx.ext.napoleon"]
html_theme, html_title, html_show_copyright = "furo", f"crcx {release}", False
myst_enable_extensions, myst_heading_anchors = ["dollarmath"], 3
default_role = "code"
add_module_names = False
autodoc_default_options = {"members": True}
autodoc_inherit_docstrings = False
autodoc_member_order = "bysource"
autodoc_typehints = "none"
napoleon_use_ivar = True
