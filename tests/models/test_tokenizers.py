"""Our ids and text are those of `AutoTokenizer`. `make test` runs this under transformers 4 and 5."""

import os
import sys
from pathlib import Path

import pytest
from transformers import AutoTokenizer

import jaxctrl
from jaxctrl.models.folder import read_tokenizer
from tests import helpers
from tests.models.trained_tokenizers import KINDS

VERSIONS = {"4": "", "5": str(Path(sys.prefix) / "transformers5")}
TEXTS = ["The lake was a star", "a", "The  lake\nwas <new> a star .", "The café 好 😀 stars", "The lake<|user|> was"]


@pytest.fixture(scope="module", params=VERSIONS)
def saved(request, tmp_path_factory):
    if not Path(VERSIONS[request.param]).exists():
        pytest.skip("needs the second transformers that `make test` installs")
    root, environment = tmp_path_factory.mktemp("tokenizers"), {"PYTHONPATH": VERSIONS[request.param], "USE_TORCH": "0"}
    helpers.python("-m", "tests.models.trained_tokenizers", root, env=os.environ | environment, check=True)
    return root


@pytest.fixture(scope="module")
def roomy_model():
    return jaxctrl.GPT2.from_params(helpers.random_state_dict(999), helpers.CONFIG | {"vocab_size": 999})


@pytest.mark.parametrize("kind", KINDS)
def test_ids_and_text_agree(saved, kind, roomy_model):
    ours = jaxctrl.Pretrained(roomy_model, read_tokenizer(saved / kind))
    try:
        theirs = AutoTokenizer.from_pretrained(saved / kind)
    except ValueError:
        theirs = ours.tokenizer  # transformers 4 cannot name the general class as 5 saves it.
        assert theirs.decode(theirs.encode(TEXTS[0], add_special_tokens=False)) == TEXTS[0]
    for text in TEXTS:
        expected, bare = theirs.encode(text), theirs.encode(text, add_special_tokens=False)
        # Where the tokenizer adds no start token, we put the one between training texts.
        assert ours.encode(text) == (expected if expected != bare else [theirs.bos_token_id, *bare])
        spelt = [theirs.decode(part, clean_up_tokenization_spaces=False) for part in (bare[:1], bare)]
        assert spelt[0] + ours.decode(bare[1:]) == spelt[1]


def test_a_llamas_start_token_follows_its_tokenizers_config(saved):
    folder = saved / "llama with a start in its config alone"
    ours = jaxctrl.Pretrained(jaxctrl.Llama.from_params(*helpers.random_llama()), read_tokenizer(folder))
    theirs = AutoTokenizer.from_pretrained(folder).encode("a")
    # transformers 5 goes by tokenizer.json, which adds none.
    assert ours.encode("a") == (theirs if theirs[0] == 1 else [3, *theirs])
