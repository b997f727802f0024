import re

import pytest

import jaxctrl
from tests import helpers

PAGES = [helpers.ROOT / "README.md", *sorted((helpers.ROOT / "docs").glob("*.md"))]


@pytest.mark.download
@pytest.mark.parametrize(
    "page", [page for page in PAGES if "```python" in page.read_text()], ids=lambda page: page.name
)
def test_the_python_examples_run(page):
    result = helpers.python(
        "-c",
        "\n".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)),
        env=helpers.with_optimised_code(),
    )
    assert result.returncode == 0, result.stderr
    assert len(result.stdout.split()) > 20


def test_links_lead_somewhere():
    for page in PAGES:
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            path = page.parent / target if target else page
            assert path.exists(), (page.name, target)
            headings = re.findall(r"^#+ (.*)", path.read_text().lower(), re.MULTILINE) if anchor else []
            anchors = [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]
            assert not anchor or anchor in anchors, (page.name, anchor)


def test_the_api_page_has_every_public_name():
    page = (helpers.ROOT / "docs" / "api.md").read_text()
    assert [
        name for name in [*jaxctrl.__all__, *jaxctrl.maskgan.__all__] if not re.search(rf"[`.]{name}\b", page)
    ] == []
