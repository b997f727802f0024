"""CTRL's tokenizer, codes and sampling, against transformers. Its logits are in test_families.py."""

import json
import string

import pytest
from safetensors.numpy import load_file, save_file

import jaxctrl
from tests import helpers
from tests.core.lm import test_families as families


@pytest.fixture(scope="module")
def ctrl(tmp_path_factory):
    from transformers import CTRLTokenizer

    folder = tmp_path_factory.mktemp("ctrl")
    families.save("ctrl", folder)
    weights = load_file(folder / "model.safetensors")
    weights["transformer.w.weight"] /= 8  # Or the last token would follow itself at any penalty.
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
    for path in folder.glob("*token*.json"):
        path.unlink()
    pieces = ["<unk>", "th@@", "the", *(sign + end for sign in string.printable[:94] for end in ("", "@@"))]
    pieces += [f"w{number}" for number in range(helpers.VOCAB - len(pieces))]
    (folder / "vocab.json").write_text(json.dumps({piece: index for index, piece in enumerate(pieces)}))
    (folder / "merges.txt").write_text("#version: 0.2\nt h\nth e</w>\n")
    CTRLTokenizer(folder / "vocab.json", folder / "merges.txt").save_pretrained(folder)
    return folder


def test_the_preset_writes_what_transformers_does(ctrl):
    from transformers import AutoModelForCausalLM, AutoTokenizer

    tokenizer, model = AutoTokenizer.from_pretrained(ctrl), AutoModelForCausalLM.from_pretrained(ctrl)
    prompt = tokenizer("Reviews Rating: 5.0 the thing", return_tensors="pt").input_ids

    def theirs(penalty):
        lengths = {"max_new_tokens": 30, "eos_token_id": None}
        return model.generate(prompt, do_sample=False, repetition_penalty=penalty, **lengths)[0].tolist()

    options = {"model": ctrl, "preset": "paper-ctrl", "code": "positive", "length": 30}
    *pieces, last = jaxctrl.stream("the thing", **options)
    assert last.sample.token_ids == theirs(1.2)[prompt.shape[1] :] != theirs(1.0)[prompt.shape[1] :]
    spelt = tokenizer.decode(theirs(1.2), clean_up_tokenization_spaces=False)
    assert f"Reviews Rating: 5.0 {last.sample.text}" == spelt.removesuffix("@@")
    assert "".join(piece.text for piece in [*pieces, last]) == last.sample.continuation


def test_an_unfinished_word_shows_no_marker(ctrl):
    model = jaxctrl.load_model(ctrl)
    assert [model.decode(model.word_tokens("thin")[:count]) for count in (1, 2, 3)] == [" th", " thi", " thin"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "needs a control code"),
        (["--code", "Nonsense"], "Wikipedia"),
    ],
)
def test_a_missing_or_unknown_code_is_refused(cli, ctrl, flags, message):
    cli("generate", "a", "--model", ctrl, "--preset", "paper-ctrl", *flags).assert_refused(message)
