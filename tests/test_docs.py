import ast
import inspect
import re

import pytest

from jaxctrl.cli import reference
from tests import helpers
from tests.promises import surface

DOCS = helpers.ROOT / "docs"
PAGES = [helpers.ROOT / "README.md", *sorted(DOCS.glob("*.md"))]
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


@pytest.mark.download
@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.name)
@pytest.mark.quick_cases("README.md")
def test_the_python_examples_run(page, tmp_path):
    result = helpers.python(
        "-c",
        examples(page),
        env=helpers.with_optimised_code() | {"USE_TORCH": "AUTO" if "import transformers" in examples(page) else "0"},
        cwd=tmp_path,
    )
    assert result.returncode == 0, result.stderr
    assert result.stdout.strip()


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


def test_the_api_page_has_every_public_name_and_signature():
    page = (DOCS / "api.md").read_text()
    assert [name for name in PUBLIC if not re.search(rf"[`.]{name}\b", page)] == []

    def bare(function):
        parameters = inspect.signature(function).parameters.values()
        return str(inspect.Signature([inspect.Parameter(each.name, each.kind) for each in parameters]))

    signatures = {(name, bare(value)) for name, value in NAMED if inspect.isfunction(value)}
    assert set(re.findall(r"`(\w+)(\([\w*, ]*\))`", page)) == signatures


def test_the_page_of_settings_is_up_to_date():
    assert (DOCS / "settings.md").read_text() == "\n".join(reference.lines()), "Run make docs."


def test_the_types_of_the_keywords_are_up_to_date():
    assert (helpers.ROOT / "jaxctrl" / "keywords.py").read_text() == reference.keywords(), "Run make docs."
