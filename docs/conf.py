"""Builds the site from the README and these pages. Run `make site`."""

import re

from sphinx.application import Sphinx

import jaxctrl

project = "jaxctrl"
release = jaxctrl.__version__
html_title = project
html_theme = "furo"
html_show_copyright = False
html_static_path = ["static"]
html_css_files = ["site.css"]
extensions = ["myst_nb", "sphinx.ext.autodoc", "sphinx.ext.napoleon", "sphinx_copybutton"]

root_doc = "README"
include_patterns = ["README.md", "CHANGELOG.md", "docs/*.md", "docs/*/*.md", "docs/notebooks/*.ipynb"]
myst_heading_anchors = 4
nb_execution_mode = "off"  # A test runs the notebooks.
copybutton_prompt_text = "$ "
copybutton_line_continuation_character = "\\"

default_role = "code"
autodoc_member_order = "bysource"
autodoc_inherit_docstrings = False
napoleon_use_ivar = True
napoleon_attr_annotations = False  # The signatures have the shapes, whose stars would be read as emphasis.
maximum_signature_line_length = 90

_LINK = re.compile(r"\]\((docs/[\w/-]+)\.(?:md|ipynb)\)")
_REFERENCE = {
    "Models": ("core.lm", "models"),
    "Attributes": ("core.attributes",),
    "Methods": ("core.methods",),
    "Decoding": ("core.decoding", "constraints"),
    "Measuring": ("evaluation",),
    "Training and targets": ("training", "targets"),
    "MaskGAN": ("maskgan",),
}


def _contents(readme: str) -> str:
    """Makes the sidebar from the README's table of pages, which has a row for each group."""
    rows = re.findall(r"^\| (\w[^|]*) \| (.*) \|$", readme.partition("## Manual")[2], re.MULTILINE)
    groups = {caption: _LINK.findall(links) for caption, links in rows if _LINK.search(links)}
    groups["Releases"] = ["CHANGELOG"]
    trees = (["```{toctree}", ":hidden:", f":caption: {caption}", *pages, "```"] for caption, pages in groups.items())
    return "\n\n".join("\n".join(tree) for tree in trees)


def _reference() -> str:
    """Makes an entry for every public name, in groups by the folder that it comes from."""
    public = {f"jaxctrl.{name}": getattr(jaxctrl, name) for name in jaxctrl.__all__}
    public |= {f"jaxctrl.maskgan.{name}": getattr(jaxctrl.maskgan, name) for name in jaxctrl.maskgan.__all__}
    groups: dict[str, list[str]] = {title: [] for title in ("Generating", *_REFERENCE)}
    for name, value in public.items():
        if callable(value):
            module = value.__module__.removeprefix("jaxctrl.")
            title = next((title for title, folders in _REFERENCE.items() if module.startswith(folders)), "Generating")
            entry = f".. autoclass:: {name}\n   :members:" if isinstance(value, type) else f".. autofunction:: {name}"
            groups[title].append(f"```{{eval-rst}}\n{entry}\n```")
    return "\n\n".join(f"## {title}\n\n" + "\n\n".join(entries) for title, entries in groups.items())


def _complete(app: Sphinx, page: str, source: list[str]) -> None:
    """Adds what only the site needs, so that the pages stay plain Markdown."""
    if page == root_doc:
        source[0] += f"\n\n{_contents(source[0])}"
    elif page == "docs/api":
        source[0] += f"\n\n{_reference()}"


def _is_noise(app: Sphinx, what: str, name: str, member: object, skip: bool, options: object) -> bool:
    """Leaves out what named tuples and Flax add to every class."""
    return skip or name == "replace" or str(getattr(member, "__doc__", "")).startswith("Alias for field")


def setup(app: Sphinx) -> None:
    app.connect("autodoc-skip-member", _is_noise)
    app.connect("source-read", _complete)
