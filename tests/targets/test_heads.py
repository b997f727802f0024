import json
import pickle

import numpy as np
import pytest

from jaxctrl import JaxctrlError, load_head
from jaxctrl.models.torch_file import read_state_dict
from tests import helpers
from tests.helpers import DATA


def test_reads_a_zip_and_the_classes_beside_it():
    head = load_head(DATA / "random_head.pt")
    assert (head.weight.shape, head.classes, head.model) == ((3, 768), ("a", "b", "c"), "distilgpt2")
    assert head.attribute("b").target == head.attribute(1).target == 1
    with pytest.raises(JaxctrlError, match="a, b, c"):
        head.attribute("d")


def test_reads_the_legacy_format(tmp_path):
    head = load_head(helpers.save_head(tmp_path / "head.pt"))
    np.testing.assert_array_equal(head.weight, helpers.head().weight)
    assert head.classes == ("0", "1", "2")


def test_knows_the_papers_heads_by_their_hash():
    head = load_head(helpers.shared("pplm/heads/sentiment_classifierhead.pt"))
    assert (head.weight.shape, head.classes[2], head.model) == ((5, 1024), "very_positive", "gpt2-medium")


@pytest.mark.parametrize("zipped", [True, False])
def test_reads_what_pytorch_writes(tmp_path, zipped):
    import torch

    base = torch.arange(24.0).reshape(4, 6)
    tensors = {"view": base.T[1:, ::2], "half": base.half(), "brain": base.bfloat16(), "scalar": base[1, 2]}
    tensors |= {"parameter": torch.nn.Parameter(base), "mask": base > 3, **torch.nn.Linear(2, 3).state_dict()}
    torch.save(tensors, tmp_path / "x.pt", _use_new_zipfile_serialization=zipped)
    read = read_state_dict(tmp_path / "x.pt")
    assert {name: array.astype("f").tolist() for name, array in read.items()} == {
        name: tensor.float().tolist() for name, tensor in tensors.items()
    }


def test_runs_nothing_in_the_file(tmp_path):
    marker = tmp_path / "ran"

    class Trap:
        def __reduce__(self):
            return open, (str(marker), "w")

    headers = [0x1950A86A20F9469CFC6C, 1001, {}]
    (tmp_path / "trap.pt").write_bytes(
        b"".join(pickle.dumps(part, 2) for part in [*headers, {"mlp.weight": Trap()}, []])
    )
    with pytest.raises(JaxctrlError, match="something other than tensors"):
        load_head(tmp_path / "trap.pt")
    assert not marker.exists()


def test_refuses_other_tensors_and_a_foreign_description(tmp_path):
    with pytest.raises(JaxctrlError, match="not a PPLM head"):
        load_head(helpers.save_legacy_state_dict(tmp_path / "other.pt", {"weight": np.ones(3, "f")}))
    (tmp_path / "head_meta.json").write_text(json.dumps({"class_size": 9, "embed_size": 16, "class_vocab": {}}))
    with pytest.raises(JaxctrlError, match="does not describe"):
        load_head(helpers.save_head(tmp_path / "head_epoch_3.pt"))
