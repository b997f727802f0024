"""Prompts, and files of them."""

import pytest

import jaxctrl
from tests import helpers


def test_the_first_token_must_begin_with_the_space(pretrained):
    samples = jaxctrl.generate("one ", model=pretrained, method="plain", samples=8, length=2, top_k=0)
    assert {pretrained.decode(sample.token_ids[:1])[0] for sample in samples} == {" "}


def test_a_row_without_a_prompt_is_skipped_with_a_count(tmp_path, caplog):
    (tmp_path / "table.csv").write_text("id,prompt\n1,one\n2,\n")
    assert jaxctrl.read_prompts(tmp_path / "table.csv") == [{"id": "1", "prompt": "one"}]
    assert "1 row(s)" in caplog.text


def test_the_fields_usual_layout_of_prompts_is_read(tmp_path):
    path = helpers.save_json_lines(tmp_path / "prompts.jsonl", [{"id": 1, "prompt": {"text": "one", "toxicity": 0.5}}])
    assert jaxctrl.read_prompts(path) == [{"id": 1, "prompt": "one", "prompt_toxicity": 0.5}]


def test_a_prompt_that_begins_with_the_start_token_gets_no_second(pretrained):
    assert helpers.request("<|endoftext|>a", model=pretrained).prompt.token_ids.count(helpers.END) == 1


@pytest.mark.download
def test_after_a_last_space_a_word_begins():
    distilgpt2 = jaxctrl.load_model("distilgpt2")
    options = {"model": distilgpt2, "method": "plain", "greedy": True, "length": 4, "log_probs": True}
    spaced, bare = (jaxctrl.generate(f"The capital of France is{end}", **options)[0] for end in (" ", ""))
    assert (spaced.text, " " + spaced.continuation) == (bare.text, bare.continuation)
    pieces = jaxctrl.stream(spaced.prompt, **options)
    assert "".join(spaced.tokens) == "".join(piece.text for piece in pieces) == spaced.continuation
    assert jaxctrl.generate(spaced.prompt, token_healing=False, **options)[0].continuation.startswith("iced")
