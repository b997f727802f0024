import nbclient
import nbformat
import pytest

from tests import helpers

FOLDER = helpers.ROOT / "docs" / "notebooks"
NOTEBOOKS = sorted(FOLDER.glob("*.ipynb"))


def outputs(notebook):
    return [output for cell in notebook.cells for output in cell.get("outputs", ())]


def has_a_picture(notebook):
    return any("image/png" in output.get("data", ()) for output in outputs(notebook))


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_is_stored_with_its_pictures_and_no_warning(path):
    notebook = nbformat.read(path, as_version=4)
    assert has_a_picture(notebook)
    assert [each for each in outputs(notebook) if each.output_type == "error" or each.get("name") == "stderr"] == []


@pytest.mark.slow
@pytest.mark.download
@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_runs(path):
    notebook = nbformat.read(path, as_version=4)
    client = nbclient.NotebookClient(notebook, resources={"metadata": {"path": FOLDER}})
    assert has_a_picture(client.execute(env=helpers.with_optimised_code()))
