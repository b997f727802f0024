import ast
import inspect
import json
import re

import pytest

from jaxctrl.cli import reference
from tests import helpers
from tests.promises import surface

DOCS = helpers.ROOT / "docs"
PAGES = [helpers.ROOT / "README.md", *sorted(DOCS.rglob("*.md"))]
NAMED = [(name.removeprefix("maskgan."), value) for name, value in surface.public_names().items()]
PUBLIC = dict(NAMED)
ONLY_RETURNED_OR_PASSED_IN = {
    "Candidates",
    "Progress",
    "Context",
    "Filled",
    "Drawn",
    "LayerView",
    "TokenGuide",
    "ValueGuide",
}


def examples(page):
    return "\n".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))


RUNNER = """
import contextlib, io, json, os, sys, traceback
import jaxctrl
jaxctrl.configure_process()
results = {}
for name, code in json.load(sys.stdin).items():
    os.makedirs(folder := os.path.join(sys.argv[1], name))
    with contextlib.chdir(folder), contextlib.redirect_stdout(io.StringIO()) as printed:
        try:
            exec(code, {"__name__": "__main__"})
            results[name] = [printed.getvalue(), ""]
        except Exception:
            results[name] = ["", traceback.format_exc()]
print(json.dumps(results))
"""


@pytest.mark.download
@pytest.mark.parametrize("pages", [PAGES[:1], PAGES[1:]], ids=["readme", "manual"])
@pytest.mark.quick_cases("readme")
def test_the_python_examples_run(pages, tmp_path):
    """One process runs them, so that they share their imports and compiled code. Each page has its own names."""
    code = {page.name: examples(page) for page in pages if examples(page)}
    uses_torch = any("import transformers" in each for each in code.values())
    environment = helpers.with_optimised_code() | {"USE_TORCH": "AUTO" if uses_torch else "0"}
    result = helpers.python("-c", RUNNER, tmp_path, input=json.dumps(code), env=environment)
    assert result.returncode == 0, result.stderr
    results = json.loads(result.stdout.splitlines()[-1])
    assert {name: error for name, (printed, error) in results.items() if not printed.strip()} == {}
    assert results.keys() == code.keys() != set()


def test_every_name_that_users_call_is_in_an_example():
    nodes = [node for page in PAGES for node in ast.walk(ast.parse(examples(page)))]
    used = {
        node.attr
        for node in nodes
        if isinstance(node, ast.Attribute) and ast.unparse(node.value) in ("jaxctrl", "maskgan")
    }
    functions = [value for _, value in NAMED if inspect.isfunction(value)]
    results = {cls.__name__ for function in functions for cls in surface.returned_classes(function)}
    results |= {name for name, value in PUBLIC.items() if inspect.isclass(value) and issubclass(value, dict)}
    unused = {name for name, value in PUBLIC.items() if callable(value)} - used - results
    assert unused == ONLY_RETURNED_OR_PASSED_IN


def test_links_lead_somewhere():
    for page in PAGES:
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            path = page.parent / target if target else page
            assert path.exists(), (page.name, target)
            headings = re.findall(r"^#+ (.*)", path.read_text().lower(), re.MULTILINE) if anchor else []
            anchors = [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]
            assert not anchor or anchor in anchors, (page.name, anchor)


def test_every_public_name_has_a_docstring_for_the_reference():
    assert [name for name, value in NAMED if callable(value) and not value.__doc__] == []


def test_the_readme_leads_to_every_page():
    """The site makes its sidebar from that table."""
    listed = set(re.findall(r"\]\((docs/[^)#]*)\)", PAGES[0].read_text().partition("## Manual")[2]))
    pages = {str(path.relative_to(helpers.ROOT)) for path in (*PAGES[1:], *DOCS.rglob("*.ipynb"))}
    assert listed == pages


def test_the_page_of_settings_is_up_to_date():
    assert (DOCS / "settings.md").read_text() == "\n".join(reference.lines()), "Run make docs."


def test_the_types_of_the_keywords_are_up_to_date():
    assert (helpers.ROOT / "jaxctrl" / "keywords.py").read_text() == reference.keywords(), "Run make docs."
