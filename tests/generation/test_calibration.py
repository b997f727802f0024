import json

import numpy as np
import pytest

import jaxctrl
from jaxctrl.generation import calibration
from jaxctrl.generation.request import prepare
from tests import helpers


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    return jaxctrl.load_model(helpers.save_llama(tmp_path_factory.mktemp("llama")))


def test_the_default_step_follows_the_model_unless_it_was_given_or_stored(llama, pretrained, topic, tmp_path):
    def step(model, **options):
        return prepare("x", {"model": model, "topics": topic} | options).settings["step_size"]

    scale = np.sqrt(calibration.GPT2_NORMS).sum() / np.sqrt(calibration.layer_norms(llama)).sum()
    assert step(llama) == pytest.approx(0.22 * scale, rel=0.05)
    assert step(llama) != 0.22 == step(pretrained) == step(llama, edition=1) == step(llama, step_size=0.22)

    path, options = tmp_path / "out", {"model": llama, "topics": topic, "length": 2}
    for edition, expected in (({}, step(llama)), ({"edition": 1}, 0.22)):
        path.unlink(missing_ok=True)
        jaxctrl.generate_to_file("x", path, **options, **edition)
        assert jaxctrl.generate_to_file("x", path, **options).samples == 1
        assert json.loads(path.read_text())["settings"]["step_size"] == expected


@pytest.mark.download
def test_the_reference_is_what_gpt2_measures():
    measured = calibration.layer_norms(jaxctrl.load_model("gpt2", backward=False))
    np.testing.assert_allclose(measured, calibration.GPT2_NORMS, atol=0.01)
