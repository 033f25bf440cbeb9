"""Sphinx configuration."""

project = "patchprior"
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
html_theme = "furo"
html_show_copyright = False
myst_heading_anchors = 3
myst_fence_as_directive = ["math"]

default_role = "py:obj"
autodoc_typehints = "none"  # The docstrings state the types.
napoleon_google_docstring = False
napoleon_use_ivar = True
