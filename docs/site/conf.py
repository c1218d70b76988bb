"""Sphinx's settings, for ./dev docs."""

import re
import textwrap
from pathlib import Path

from sphinx.application import Sphinx
from sphinx.ext.napoleon import GoogleDocstring

ROOT = Path(__file__).parents[2]

project = "slimwire"
html_theme = "furo"
html_title = project
html_show_copyright = False
extensions = ["myst_parser", "breathe", "sphinx.ext.autodoc"]
include_patterns = ["*.md", "docs/**.md", "c/*.md", "python/**.rst"]
default_role = "code"
myst_heading_anchors = 3

breathe_projects = {project: str(ROOT / "build/site-source/xml")}
breathe_default_project = project
breathe_domain_by_extension = {"h": "c"}
breathe_show_include = False

autodoc_default_options = {"members": True, "undoc-members": True, "show-inheritance": True}
autodoc_default_options["inherited-members"] = (
    "object, BaseException, dict, Optimizer, Callback, TrainerCallback, Strategy"
)
autodoc_member_order = "bysource"
autodoc_inherit_docstrings = False


def from_markdown(app: Sphinx, kind: str, name: str, item: object, options: object, lines: list[str]) -> None:
    """Docstrings are Markdown with Google's sections. Only those and fenced code differ from Sphinx's markup."""
    text = re.sub(
        r"(?ms)^```(\w*)\n(.*?)^```",
        lambda fence: f".. code-block:: {fence[1]}\n\n{textwrap.indent(fence[2], '   ')}",
        "\n".join(lines),
    )
    lines[:] = GoogleDocstring(text, what="function").lines()


def setup(app: Sphinx) -> None:
    app.connect("autodoc-process-docstring", from_markdown)
