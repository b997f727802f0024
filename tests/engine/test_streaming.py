import contextlib
import os
import pty
import re
import subprocess
import sys

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizers import Tokenizer, decoders, models
from transformers import PreTrainedTokenizerFast

import jaxctrl
from jaxctrl.cli import terminal
from jaxctrl.models import spelling
from tests import helpers

PROMPTS = ["", "a ", "😀", "你好"]
HALF_A_CHARACTER = "\N{REPLACEMENT CHARACTER}"


@pytest.fixture
def options(pretrained):
    return {"model": pretrained, "words": "好好, é", "method": "weighted", "strength": 50, "length": 12, "samples": 2}


@pytest.mark.parametrize("more", [{}, {"batch_size": 3}, {"keep": 1}, {"words": "<|endoftext|>", "strength": 1.5}])
def test_a_samples_pieces_join_to_its_continuation(options, more):
    pieces, samples = list(jaxctrl.stream(PROMPTS, **options | more)), jaxctrl.generate(PROMPTS, **options | more)
    assert [piece.sample.record() for piece in pieces if piece.sample] == [sample.record() for sample in samples]
    for sample in samples:
        place = (sample.prompt_index, sample.sample_index)
        *early, last = (piece for piece in pieces if (piece.prompt_index, piece.sample_index) == place)
        assert "".join(piece.text for piece in (*early, last)) == sample.continuation
        assert all(piece.text and not piece.text.endswith(HALF_A_CHARACTER) for piece in early)
    assert (len(pieces) > len(samples)) == ("keep" not in more)


def test_bad_input_is_refused_before_the_first_piece_is_asked_for(options):
    with pytest.raises(jaxctrl.JaxctrlError, match="do not fit"):
        jaxctrl.stream("x" * 99, **options)


@pytest.fixture(scope="module")
def with_byte_fallback(model):
    vocabulary = [*(f"<0x{byte:02X}>" for byte in range(256)), "▁", "a", "▁b"]
    tokenizer = Tokenizer(models.BPE({token: at for at, token in enumerate(vocabulary)}, [], byte_fallback=True))
    tokenizer.decoder = decoders.Sequence([decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()])
    return jaxctrl.Pretrained(model, PreTrainedTokenizerFast(tokenizer_object=tokenizer))


@settings(derandomize=True, database=None, deadline=None)
@given(st.lists(st.sampled_from([*"好é".encode(), 257, 258, 120, 152, 161]), max_size=12))
def test_no_later_token_changes_what_is_settled(pretrained, with_byte_fallback, tokens):
    for each in (pretrained, with_byte_fallback):
        whole, texts = each.decode(tokens), spelling.token_texts(each, tokens)
        assert all(whole.startswith(spelling.settled(each, tokens[:count])) for count in range(len(tokens)))
        assert ("".join(texts), len(texts)) == (whole, len(tokens))


def test_log_probs_are_the_methods_and_the_models(cli, model_folder, pretrained, tmp_path):
    prompts = helpers.save_json_lines(tmp_path / "prompts", [{"prompt": "one", "tokens": "mine"}])
    command = ["generate", "--prompts", prompts, "--model", model_folder, "--words", "a, b", "--method", "weighted"]
    (without,), (record,) = (cli(*command, "--length", 12, "--json", *more).records for more in ([], ["--log-probs"]))
    assert (without["tokens"], record["input_tokens"], "".join(record["tokens"])) == (
        "mine",
        "mine",
        without["text"][3:],
    )
    assert "log_probs" not in without

    ids, model = np.array(pretrained.encode("one") + record["token_ids"]), pretrained.model
    plain = np.array(jax.nn.log_softmax(model.logits(model.prefill(jax.numpy.array(ids[None])).hidden)))[0, 3:-1]
    steered = plain + np.log(11) * np.isin(np.arange(helpers.VOCAB), [pretrained.word_token(word) for word in "ab"])
    for name, expected in {"plain_log_probs": plain, "log_probs": jax.nn.log_softmax(steered)}.items():
        np.testing.assert_allclose(record[name], expected[np.arange(12), ids[4:]], atol=1e-4)
    cli(*command, "--log-probs").assert_refused("--json")


def test_growing_text_waits_only_for_what_may_become_a_word(capsys, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    shown = []
    with terminal.growing("", ["coral reef"]) as extend:
        for piece in ["The", " coral", " reef", "\x1b!", " cor"]:
            extend(piece)
            shown.append(capsys.readouterr().out)
    assert shown == ["The", " ", "", "\x1b[1;32mcoral reef\x1b[0m\\x1b!", " "]
    assert capsys.readouterr().out == "cor\n"


@pytest.mark.thorough
def test_a_terminal_shows_a_single_sample_as_it_grows(cli, model_folder):
    arguments = ["generate", "x", "--model", model_folder, "--words", "a, b", "--method", "weighted", "--strength", "9"]
    marked = (
        "import jax; get = jax.device_get\n"
        "jax.device_get = lambda step: print(end='§', flush=True) or get(step)\n"
        "from jaxctrl.cli.app import main; main()"
    )
    ours, theirs = pty.openpty()
    subprocess.run([sys.executable, "-c", marked, *arguments, "--length", "8"], stdout=theirs, check=True)
    os.close(theirs)
    with contextlib.closing(os.fdopen(ours, "rb", buffering=0)) as screen:
        shown = re.sub(r"\x1b\[[\d;]*m|\r", "", screen.read(10_000).decode())
    assert shown.replace("§", "") == cli(*arguments, "--length", 8).out
    assert sum(map(bool, shown.split("§"))) > 4
