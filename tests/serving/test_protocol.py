"""The real `openai` client against a server on loopback."""

import json
import shlex
from concurrent.futures import ThreadPoolExecutor
from typing import Literal

import jax
import numpy as np
import pydantic
import pytest

import jaxctrl
from jaxctrl.models.reading import token_log_probs
from tests import helpers

UNSHAPED = {"top_k": 0, "repetition_penalty": 1.0}
STEERED = {"method": "weighted", "words": "q, r", "budget": 3.0}


def complete(served, prompt="x", model="tiny", **fields):
    return served.client.completions.create(model=model, prompt=prompt, **{"seed": 1, "max_tokens": 12} | fields)


def alone(chatty, prompt="x", **options):
    return jaxctrl.generate(prompt, model=chatty, **{"seed": 1, "length": 12, "chat": False} | options)


def spelt(names):
    parts = (
        bytes.fromhex(name[6:].replace("\\x", "")) if name.startswith("bytes:") else name.encode() for name in names
    )
    return b"".join(parts).decode(errors="replace")


def test_completions_are_those_of_generate(served, chatty):
    answer, samples = complete(served, ["x", "y z"], n=2), alone(chatty, ["x", "y z"], samples=2, **UNSHAPED)
    assert [(each.index, each.text) for each in answer.choices] == list(enumerate(own.continuation for own in samples))
    assert [each.finish_reason == "length" for each in answer.choices] == [len(own.token_ids) == 12 for own in samples]
    written = sum(len(own.token_ids) + (own.finish_reason == "end_of_text") for own in samples)
    assert (answer.usage.prompt_tokens, answer.usage.completion_tokens) == (2 + 3, written)
    assert complete(served, seed=None).choices[0].text != complete(served, seed=None).choices[0].text
    assert [model.id for model in served.client.models.list()] == ["tiny", "lettered"]


def test_an_answer_names_the_words_that_could_not_steer(served):
    body = STEERED | {"words": f"q, {'z' * 40}"}
    assert complete(served, extra_body=body).unused_words == ["z" * 40]
    first, *_ = complete(served, extra_body=body, stream=True)
    assert first.unused_words == ["z" * 40]
    assert "unused_words" not in complete(served, extra_body=STEERED).model_extra


def test_a_stream_has_the_same_text_and_tokens_and_cost(served, chatty):
    fields = {"logprobs": 3, "extra_body": STEERED}
    *chunks, last = complete(served, stream=True, stream_options={"include_usage": True}, **fields)
    (whole,), (sample,) = complete(served, **fields).choices, alone(chatty, log_probs=True, **STEERED)
    parts = [chunk.choices[0] for chunk in chunks]
    assert len(parts) > 3 and [part.finish_reason for part in parts[:-1]] == [None] * (len(parts) - 1)
    assert "".join(part.text for part in parts) == whole.text == sample.continuation
    assert [token for part in parts for token in part.logprobs.tokens] == whole.logprobs.tokens
    assert spelt(whole.logprobs.tokens) == whole.text and last.usage.completion_tokens == len(whole.logprobs.tokens)
    np.testing.assert_allclose(whole.logprobs.token_logprobs[: len(sample.log_probs)], sample.log_probs, atol=1e-4)
    assert 0 < whole.kl == pytest.approx(sum(whole.logprobs.nats), abs=0.01) == pytest.approx(sample.kl, abs=0.01)


def test_a_stop_is_an_exact_text_even_across_tokens(served):
    bias = {str(helpers.TOKENS.index(letter)): 30 for letter in "abA"}
    text = complete(served, logit_bias=bias, max_tokens=40).choices[0].text
    assert set(text) == set("abA")
    stop = text[9:13]
    chunks = [chunk.choices[0] for chunk in complete(served, logit_bias=bias, max_tokens=40, stop=stop, stream=True)]
    assert ("".join(each.text for each in chunks), chunks[-1].finish_reason) == (text.partition(stop)[0], "stop")
    served.wait_for(running_samples=0)


def test_echo_gives_the_log_likelihoods_that_a_harness_reads(served, chatty):
    """It drops the last token, so an end of text must count as one."""
    prompts, fields = [[5, 9, 270, 7], [8, 8]], {"max_tokens": 1, "temperature": 0, "logprobs": 1, "echo": True}
    for bias in ({}, {str(helpers.END): 100}):
        choices = complete(served, prompts, logit_bias=bias, **fields).choices
        for choice, expected in zip(choices, token_log_probs(chatty.model, prompts), strict=True):
            first, *own, _ = choice.logprobs.token_logprobs
            assert first is None and spelt(choice.logprobs.tokens) == choice.text
            np.testing.assert_allclose(own, expected, atol=1e-4)
            assert all(
                max(top.values()) >= each for top, each in zip(choice.logprobs.top_logprobs[1:], own, strict=False)
            )
    (only,) = complete(served, "a b", max_tokens=0, echo=True, logprobs=0).choices
    assert (only.text, only.logprobs.tokens, only.logprobs.text_offset) == ("a b", ["a", " b"], [0, 1])


def test_chat_and_parse(served, chatty):
    class Part(pydantic.BaseModel):
        kind: Literal["a", "b"]

    class Ticket(pydantic.BaseModel):
        part: Part | None
        urgent: bool

    messages = [{"role": "developer", "content": "be"}, {"role": "user", "content": [{"type": "text", "text": "hi"}]}]
    chat, fields = served.client.chat.completions, {"model": "tiny", "messages": messages, "seed": 1, "temperature": 1}
    chunks = list(chat.create(max_completion_tokens=12, stream=True, logprobs=True, top_logprobs=2, **fields))
    (sample,) = alone(chatty, "hi", system="be", chat=True, **UNSHAPED)
    assert "".join(chunk.choices[0].delta.content for chunk in chunks) == sample.continuation
    assert (
        chunks[0].choices[0].delta.role == "assistant"
        and len(chunks[0].choices[0].logprobs.content[0].top_logprobs) == 2
    )
    reply = chat.parse(response_format=Ticket, max_completion_tokens=34, **fields).choices[0].message
    assert isinstance(reply.parsed, Ticket)
    later = [messages[0], {"role": "user", "content": "hi"}, reply, {"role": "user", "content": "ok"}]
    assert chat.create(**fields | {"messages": later}).choices[0].finish_reason


def test_requests_at_once_get_what_they_would_alone(served, chatty, topic, control):
    cases = [
        ({"extra_body": {"method": "plain"}}, {}),
        ({"model": "lettered"}, {"control": control}),
        ({"extra_body": {"topics": "letters@2", "method": "weighted"}}, {"topics": f"{topic}@2", "method": "weighted"}),
        ({"temperature": 0}, UNSHAPED | {"temperature": 0.0}),
    ]
    cases = [(fields | {"seed": seed}, options | {"seed": seed}) for seed in (1, 2) for fields, options in cases]
    with ThreadPoolExecutor(len(cases)) as pool:
        answers = list(pool.map(lambda case: complete(served, **case[0]).choices[0].text, cases))
    assert answers == [alone(chatty, **options)[0].continuation for _, options in cases]


@pytest.mark.thorough
def test_guarantees_choices_and_fills(served, chatty):
    rules = {"require": "ab", "ban": "c", "whole_sentences": True}
    assert complete(served, extra_body=rules).choices[0].text == alone(chatty, **rules)[0].continuation
    (choice,) = complete(served, extra_body={"choices": ["a", "b"]}).choices
    assert choice.choice_probs == pytest.approx(alone(chatty, choices="a, b")[0].choice_probs)
    (filled,) = json.loads(served.fetch("/v1/fills", {"template": "a ___ b", "particles": 4, "seed": 1})[1])["choices"]
    assert filled["text"] == jaxctrl.fill("a ___ b", model=chatty, particles=4, seed=1)[0].text


def test_the_command_and_the_python_give_the_same_text(served, cli, capsys, model_folder):
    answer = complete(served, "it's", extra_body=STEERED | {"explain": True})
    _, *command = shlex.split(answer.jaxctrl["command"].replace("--model tiny", f"--model {model_folder}"))
    assert cli(*command, "--json").records[0]["continuation"] == answer.choices[0].text
    exec(answer.jaxctrl["python"].replace("'tiny'", repr(str(model_folder))))
    assert capsys.readouterr().out == f"it's{answer.choices[0].text}\n"


@pytest.mark.thorough
def test_a_writers_rules_are_served_and_set_the_length(served):
    rules = {"count": ["words=12..14"], "ends_with": "BYE", "case": "upper"}
    text = complete(served, max_tokens=None, extra_body=rules).choices[0].text
    assert 12 <= len(text.split()) <= 14
    assert text.endswith("BYE") and text == text.upper()
    status, message = served.fetch("/v1/completions", {"prompt": "x", "count": "words=..1", "ends_with": "So long"})
    assert status == 400 and "words=..1 beside ends_with" in message


def test_fields_that_ask_for_nothing_change_nothing(served):
    idle = {
        "tool_choice": "none", "parallel_tool_calls": False, "metadata": {}, "service_tier": "auto",
        "modalities": ["text"], "prompt_cache_key": "k", "safety_identifier": "s", "top_k": -1, "ignore_eos": False,
        "stream_options": {"include_obfuscation": False}, "presence_penalty": 0,
    }  # fmt: skip

    def chat(extras=None, **fields):
        body = {"messages": [{"role": "user", "content": "hi", **(extras or {})}], "max_tokens": 12, "seed": 1} | fields
        return json.loads(served.fetch("/v1/chat/completions", body)[1])["choices"]

    noted = {"name": "a", "type": "message", "provider_specific_fields": {"b": 1}}
    assert chat(noted, temperature=1, **idle) == chat(temperature=1)
    assert chat(top_p=0) == chat(temperature=0)
    assert chat() == chat(temperature=0.3) != chat(temperature=1)
    assert complete(served, suffix="", seed=-1).choices[0].text != complete(served, seed=-1).choices[0].text
    assert served.client.models.retrieve("lettered").id == "lettered"
    assert served.fetch("/v1/models/a/b")[0] == 404


def test_a_shape_that_was_closed_to_fit_says_so(served):
    def choice(schema):
        wanted = {"type": "json_schema", "json_schema": {"name": "n", "schema": schema}}
        bias = {str(helpers.TOKENS.index("a")): 30}
        return complete(served, stop="a", logit_bias=bias, extra_body={"response_format": wanted}).choices[0]

    cut = choice({"type": "string"})
    assert (json.loads(cut.text)[:3], cut.finish_reason, cut.cut_short) == ("aaa", "stop", True)
    assert "cut_short" not in choice({"const": "a"}).model_extra


def test_the_penalties_count_what_was_written_and_not_the_prompt(served, chatty):
    prompt = [helpers.TOKENS.index("a")] * 4
    written = []
    bias = np.zeros(helpers.VOCAB)
    bias[[helpers.TOKENS.index(letter) for letter in "abc"]] = 50
    logits_of = jax.jit(lambda model, tokens: model.logits(model.prefill(tokens)[0]))
    for length in range(4, 16):
        logits = np.array(logits_of(chatty.model, np.array([(prompt + written + [0] * 12)[:16]])))[0, length - 1]
        counts = np.bincount(np.array(written, int), minlength=helpers.VOCAB)
        written.append(int(np.argmax(logits + bias + 1.5 * (counts > 0) - 0.7 * counts)))
    fields = {"temperature": 0, "logit_bias": {str(token): 50 for token in np.flatnonzero(bias)}}
    penalised = complete(served, prompt, presence_penalty=-1.5, frequency_penalty=0.7, **fields).choices[0].text
    assert penalised == chatty.decode(written) != complete(served, prompt, **fields).choices[0].text


def test_a_part_of_a_character_has_its_own_bytes(served):
    first, second = (helpers.TOKENS.index(shown) for shown in "Ã©")
    fields = {"logit_bias": {str(first): 30, str(second): 30}, "logprobs": True, "top_logprobs": 2, "max_tokens": 12}
    messages = [{"role": "user", "content": "hi"}]
    (choice,) = served.client.chat.completions.create(
        model="tiny", messages=messages, temperature=2, seed=1, **fields
    ).choices
    entries = choice.logprobs.content
    assert {(entry.token, *entry.bytes) for entry in entries} == {("bytes:\\xc3", 0xC3), ("bytes:\\xa9", 0xA9)}
    assert bytes(entry.bytes[0] for entry in entries).decode(errors="replace") == choice.message.content


def test_usage_has_the_cached_tokens(served):
    details = [complete(served, "klmnopq" * 5 + end).usage.prompt_tokens_details for end in "12"]
    assert [each.cached_tokens for each in details] == [0, 32]
