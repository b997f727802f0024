"""Prompts, and files of them."""

import pytest

import jaxctrl
from jaxctrl.requests.planner import Planner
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


def spec_of_row(pretrained, path):
    return Planner({"model": pretrained, "length": 9}).request(jaxctrl.read_prompts(path)[0]).spec


def test_a_row_may_give_its_shape_as_openai_does(pretrained, tmp_path):
    def shape(response_format):
        path = helpers.save_json_lines(tmp_path / "rows.jsonl", [{"prompt": "x", "response_format": response_format}])
        return spec_of_row(pretrained, path).as_options()["schema"]

    assert shape({"type": "json_schema", "json_schema": {"name": "x", "schema": {"type": "null"}}}) == {"type": "null"}
    assert shape({"type": "json_object"}) == {"type": "object"}
    assert shape({"type": "text"}) is None


def test_a_quoted_pattern_or_stop_keeps_its_spaces(pretrained, tmp_path):
    (tmp_path / "rows.csv").write_text('prompt, regex, note\nx, " [0-9]{3} ", " a "\n')
    assert jaxctrl.read_prompts(tmp_path / "rows.csv") == [{"prompt": "x", "regex": " [0-9]{3} ", "note": "a"}]
    (tmp_path / "rows.csv").write_text('Title\n\nprompt;Stop\nx;" and "\n')
    assert spec_of_row(pretrained, tmp_path / "rows.csv").rules.stops == (" and ",)


def test_a_point_that_may_mark_thousands_is_refused(pretrained):
    with pytest.raises(jaxctrl.JaxctrlError, match="may mark thousands"):
        jaxctrl.generate([{"prompt": "x", "length": "1.000"}], model=pretrained)


def test_a_separator_at_the_end_of_each_line_adds_no_field(tmp_path):
    (tmp_path / "prompts.csv").write_text("prompt,length,\nx,3,\ny,,\n")
    assert [set(record) for record in jaxctrl.read_prompts(tmp_path / "prompts.csv")] == [{"prompt", "length"}] * 2


def test_a_column_of_integers_with_gaps_is_read_as_pandas_writes_it(pretrained, tmp_path):
    path = helpers.save_json_lines(tmp_path / "rows.jsonl", [{"prompt": "x", "length": 20.0, "top_k": None}])
    assert spec_of_row(pretrained, path).length == 20
    (tmp_path / "rows.csv").write_text("prompt,length\nx,20.0\n")
    assert spec_of_row(pretrained, tmp_path / "rows.csv").length == 20
