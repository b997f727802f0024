import dataclasses
import datetime
import json
import shutil

import numpy as np
import pytest

import jaxctrl
from jaxctrl.engine.runs import Run
from jaxctrl.requests.planner import Planner
from tests import helpers

TEMPLATE = (
    "{% for m in messages %}{{ m.role[0] }}:{{ m.content }}<|endoftext|>{% endfor %}"
    "{% if add_generation_prompt %}a:{% endif %}"
)
TURNS = [{"role": "user", "content": "hi"}, {"role": "assistant", "content": "yo"}, {"role": "user", "content": "ok"}]


@pytest.fixture
def chatty(model_folder):
    pretrained = jaxctrl.load_model(model_folder)
    pretrained.tokenizer.chat_template = TEMPLATE
    return pretrained


def read(pretrained, prompts, **options):
    prompt = Run(Planner({"model": pretrained, "length": 4} | options), prompts).request(0).prompt
    return pretrained.decode(prompt.token_ids).replace("<|endoftext|>", "|"), prompt.token_ids.count(helpers.END)


@pytest.mark.parametrize(
    ("prompts", "options", "expected"),
    [
        ("hi", {"system": "be"}, ("s:be|u:hi|a:", 2)),
        (TURNS, {}, ("u:hi|a:yo|u:ok|a:", 3)),
        ([TURNS], {"system": "be"}, ("s:be|u:hi|a:yo|u:ok|a:", 4)),
        ([{"messages": TURNS[:2], "id": 1}], {}, ("u:hi|a:yo", 1)),
        ("x<|endoftext|>a:y", {"chat": True}, ("u:x|a:y|a:", 1)),
    ],
)
def test_what_the_model_reads(chatty, prompts, options, expected):
    assert read(chatty, prompts, **options) == expected


@pytest.mark.parametrize(
    ("prompts", "options", "message"),
    [
        ([[{"role": "user"}]], {}, "a role and a content"),
        ([{"role": "system", "content": "a"}, *TURNS], {"system": "b"}, "system message of its own"),
        (TURNS, {"chat": False}, "Leave out --no-chat"),
        ("hi", {"chat": True, "date": "May"}, "YYYY-MM-DD"),
    ],
)
def test_a_bad_chat_is_explained(chatty, prompts, options, message):
    with pytest.raises(jaxctrl.JaxctrlError, match=message):
        read(chatty, prompts, **options)


def test_messages_in_a_file_come_back_with_their_samples(chatty, tmp_path):
    path = helpers.save_json_lines(tmp_path / "chats.jsonl", [{"messages": TURNS[:2]}])
    (sample,) = jaxctrl.generate(jaxctrl.read_prompts(path), model=chatty, method="plain", length=4)
    assert (sample.record()["messages"], sample.text) == (TURNS[:2], "yo" + sample.continuation)


def test_only_the_reply_is_steered_and_scored(chatty, head_file):
    options = {"model": chatty, "heads": f"{head_file}:early", "strength": 30, "length": 6, "stop_at_end": False}
    (sample,) = jaxctrl.generate("a a b b c c d d", method="pplm", chat=True, log_probs=True, **options)
    shifts = np.abs(sample.log_probs - sample.plain_log_probs)
    assert shifts[0] < 1e-4 < 0.01 < shifts[2:].max()
    head, tokens = jaxctrl.load_head(head_file), chatty.encode(sample.prompt, chat=True) + sample.token_ids
    logits = head.weight @ np.array(chatty.model.prefill(np.array([tokens])).hidden)[0, -7:].mean(axis=0) + head.bias
    assert sample.score == pytest.approx(logits[0] - np.logaddexp(*logits), abs=1e-3)


def test_a_template_that_prints_the_date_resumes_on_another_day(chatty, tmp_path, monkeypatch):
    class Tomorrow(datetime.date):
        @classmethod
        def today(cls):
            return cls(2099, 1, 2)

        now = today

    chatty.tokenizer.chat_template = "{{ strftime_now('%Y') }}" + TEMPLATE
    path, options = tmp_path / "out", {"model": chatty, "chat": True, "method": "plain", "samples": 4, "length": 4}
    jaxctrl.generate_to_file("hi", path, **options)
    whole = path.read_text()
    path.write_text(whole[: len(whole) // 2])
    monkeypatch.setattr(datetime, "date", Tomorrow)
    monkeypatch.setattr("transformers.utils.chat_template_utils.datetime", Tomorrow)
    jaxctrl.generate_to_file("hi", path, **options)
    assert read(chatty, "hi", chat=True)[0] == "2099u:hi|a:"
    assert path.read_text() == whole
    assert json.loads(whole.splitlines()[0])["settings"]["date"] != "2099-01-02"


def test_a_model_chats_by_default_only_if_its_template_ends_a_turn_as_it_ends_a_text(chatty, model_folder):
    assert (read(chatty, "hi")[0], read(chatty, "hi", chat=False)[0]) == ("u:hi|a:", "|hi")
    base = jaxctrl.load_model(model_folder)
    base.tokenizer.chat_template = TEMPLATE.replace("<|endoftext|>", "\n")
    assert read(base, "hi")[0] == "|hi"


def test_thinking_is_off_unless_asked_for(chatty):
    chatty.tokenizer.chat_template += "{% if enable_thinking is defined and not enable_thinking %}<no>{% endif %}"
    assert [read(chatty, "hi", **own)[0] for own in ({}, {"thinking": True})] == ["u:hi|a:<no>", "u:hi|a:"]


def test_an_open_reply_keeps_its_line_break_under_a_template_that_trims(chatty):
    chatty.tokenizer.chat_template = TEMPLATE.replace("m.content", "m.content | trim")
    assert read(chatty, [TURNS[0], {"role": "assistant", "content": "List:\n"}])[0] == "u:hi|a:List:\n"


def test_a_chat_is_sampled_as_its_model_asks_and_may_copy_its_prompt(chatty):
    asked = {"do_sample": True, "temperature": 0.6, "top_p": 0.9, "repetition_penalty": 1.1}
    model = dataclasses.replace(chatty, generation_config=asked)
    request = helpers.request("go 7", model=model, top_p=0.5)
    settings = request.spec.as_options()
    assert [settings[name] for name in ("temperature", "top_k", "top_p", "logit_penalty")] == [0.6, 50, 0.5, 1.1]
    assert settings["repetition_penalty"] == 1
    assert helpers.decoder("go 7", model=model).sampler.unpenalised[0, model.tokenize("7q")].tolist() == [True, False]
    assert helpers.request("go", model=model, chat=False).spec.as_options()["temperature"] == 1


def test_a_models_own_repetition_penalty_means_what_it_does_to_transformers(chatty):
    import torch
    from transformers import RepetitionPenaltyLogitsProcessor

    model = dataclasses.replace(chatty, generation_config={"do_sample": False, "repetition_penalty": 3.0})
    (sample,) = jaxctrl.generate("go", model=model, length=8, stop_at_end=False, token_healing=False)
    ids = helpers.request("go", model=model).prompt.token_ids
    logits = np.array(model.model.logits(model.model.prefill(np.array([ids + sample.token_ids])).hidden))
    expected = [
        int(
            RepetitionPenaltyLogitsProcessor(3.0)(
                torch.tensor([ids + sample.token_ids[:at]]), torch.tensor(row[None])
            ).argmax()
        )
        for at, row in enumerate(logits[0, len(ids) - 1 : -1])
    ]
    assert sample.token_ids == expected != logits[0, len(ids) - 1 : -1].argmax(axis=-1).tolist()


def test_an_adapter_brings_its_chat_template_and_its_end(model_folder, tmp_path):
    shutil.unpack_archive(helpers.DATA / "adapter_format_1.zip", tmp_path)
    config = {"chat_template": "{% for m in messages %}{{ m.content }}~{% endfor %}", "eos_token": "~"}
    (tmp_path / "adapter" / "tokenizer_config.json").write_text(json.dumps(config))
    options = {"model": model_folder, "adapter": tmp_path / "adapter"}
    request = helpers.request("hi", **options)
    (end,) = request.spec.pretrained.tokenize("~")
    assert (request.spec.chat, request.prompt.token_ids[-1]) == (True, end)
    (sample,) = jaxctrl.generate("hi", **options, logit_bias={end: 100}, length=4)
    assert (sample.continuation, sample.finish_reason) == ("", "end_of_text")


@pytest.mark.parametrize(
    ("options", "told"),
    [
        ({"count": "words=2..3"}, "\n\nWrite 2 to 3 words."),
        ({"schema": {"type": "number"}}, "\n\nReply with JSON alone: number."),
        ({"count": "words=2..3", "tell_rules": False}, ""),
        ({"count": "words=2..3", "length": 80}, ""),
        ({"ends_with": "Bye"}, ""),
    ],
)
def test_a_chat_is_told_the_rules(chatty, options, told):
    assert read(chatty, "hi", chat=True, **options)[0] == f"u:hi{told}|a:"
