"""A file of samples goes on only with all that it was begun with."""

import pytest

import jaxctrl
from tests import helpers


def test_a_file_resumes_under_another_path_to_its_head_and_a_difference_is_named(
    pretrained, head_file, tmp_path, monkeypatch
):
    monkeypatch.chdir(head_file.parent)
    path, options = tmp_path / "out", {"model": pretrained, "method": "plain", "samples": 4, "length": 4}
    jaxctrl.generate_to_file("x", path, heads="head:early", **options)
    whole = path.read_text()
    path.write_text(whole[: len(whole) // 2])
    for change, named in [({"seed": 1}, "seed = 0, not 1"), ({"heads": "head:very_late"}, "heads = .*very_late")]:
        with pytest.raises(jaxctrl.JaxctrlError, match=named):
            jaxctrl.generate_to_file("x", path, **{"heads": "head:early"} | options | change)
    jaxctrl.generate_to_file("x", path, heads=f"{head_file}:early", **options)
    assert path.read_text() == whole


def test_a_file_does_not_resume_under_a_merged_adapter(pretrained, tmp_path):
    weights, options = helpers.random_state_dict(), {"model": helpers.save_model(tmp_path / "model"), "length": 2}
    jaxctrl.generate_to_file("x", tmp_path / "out", **options)
    weights["h.1.mlp.c_fc.weight"][3, 5] += 1e-3
    helpers.save_model(tmp_path / "model", weights)
    with pytest.raises(jaxctrl.JaxctrlError, match="other contents of the model"):
        jaxctrl.generate_to_file("x", tmp_path / "out", **options)
