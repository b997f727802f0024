"""Tools and `/v1/responses`, through the real `openai` client."""

import json
from typing import Literal

import jsonschema
import openai
import pydantic
import pytest

from tests import chats

USER = {"role": "user", "content": "hi"}
FLAT = [{"type": "function", **tool["function"]} for tool in chats.TOOLS]
SAMPLING = {"model": "tiny", "temperature": 1.0}


@pytest.fixture(scope="module")
def client(start, roomy_folder):
    with start(model=chats.indifferent_model(roomy_folder, chats.TAGGED)) as served:
        yield served.client


def checked(name, arguments):
    jsonschema.validate(json.loads(arguments), chats.SCHEMAS[name])
    return name, arguments


def calls_in(choice):
    return [checked(call.function.name, call.function.arguments) for call in choice.message.tool_calls or ()]


@pytest.mark.parametrize(("choice", "favoured"), [("auto", "<c>"), ("required", "\n<")], ids=["auto", "required"])
def test_streamed_calls_join_to_those_of_a_whole_answer(client, choice, favoured):
    fields = SAMPLING | {"messages": [USER], "tools": chats.TOOLS[1:], "seed": 7, "n": 4, "max_tokens": 140}
    fields |= {"logit_bias": chats.favouring(favoured), "tool_choice": choice}
    whole = client.chat.completions.create(**fields).choices
    state = openai.lib.streaming.chat.ChatCompletionStreamState()
    chunks = list(client.chat.completions.create(stream=True, **fields))
    for chunk in chunks:
        state.handle_chunk(chunk)
    streamed = sorted(state.current_completion_snapshot.choices, key=lambda each: each.index)

    assert list(map(calls_in, streamed)) == list(map(calls_in, whole))
    assert [each.message.content or "" for each in streamed] == [each.message.content or "" for each in whole]
    assert [each.finish_reason == "tool_calls" for each in whole] == [bool(calls_in(each)) for each in whole]
    assert any(len(calls_in(each)) > 1 if choice == "required" else each.message.content for each in whole)
    assert sum(bool(chunk.choices[0].delta.tool_calls) for chunk in chunks) > 3 * len(whole)


def test_every_tool_choice_and_a_round_trip(client):
    def answer(messages=(USER,), **fields):
        return client.chat.completions.create(
            messages=messages, tools=chats.TOOLS, max_tokens=140, **SAMPLING, **fields
        )

    say = {"type": "function", "function": {"name": "say"}}
    (named,) = answer(tool_choice=say).choices
    assert [name for name, _ in calls_in(named)] == ["say"]
    allowed = {"type": "allowed_tools", "allowed_tools": {"mode": "required", "tools": [say]}}
    assert {name for name, _ in calls_in(answer(tool_choice=allowed).choices[0])} == {"say"}
    assert len(calls_in(answer(tool_choice="required", parallel_tool_calls=False).choices[0])) == 1

    result = {"role": "tool", "tool_call_id": named.message.tool_calls[0].id, "content": "done", "name": "say"}
    later = answer([USER, named.message, result], tool_choice="none")
    assert not later.choices[0].message.tool_calls
    assert later.usage.prompt_tokens > len('u:hi|a:<c>\n{"name": "say", "arguments": ')
    with pytest.raises(openai.BadRequestError, match="'sing', which is no tool"):
        answer(tool_choice={"type": "function", "function": {"name": "sing"}})


def test_beside_a_schema_a_reply_is_calls_or_a_value(client):
    wanted = {"type": "json_schema", "json_schema": {"name": "n", "schema": {"enum": [7]}}}
    fields = {"messages": [USER], "tools": chats.TOOLS, "response_format": wanted, "n": 12, "max_tokens": 140}
    choices = client.chat.completions.create(seed=1, **fields, **SAMPLING).choices
    assert {"calls" if calls_in(each) else each.message.content.strip() for each in choices} == {"calls", "7"}


def test_a_response_is_the_chat_in_other_words(client):
    fields = SAMPLING | {"extra_body": {"seed": 1, "min_length": 9}}
    chat = client.chat.completions.create(messages=[{"role": "system", "content": "be"}, USER], max_tokens=9, **fields)
    fields |= {"instructions": "be", "input": "hi", "max_output_tokens": 9, "store": False, "truncation": "disabled"}
    response = client.responses.create(**fields)
    openai.types.responses.Response.model_validate(response.to_dict())
    assert response.output_text == chat.choices[0].message.content
    assert (response.status, response.incomplete_details.reason) == ("incomplete", "max_output_tokens")
    assert response.usage.total_tokens == chat.usage.total_tokens

    events = list(client.responses.create(stream=True, **fields))
    assert [event.sequence_number for event in events] == list(range(len(events)))
    assert (
        "".join(event.delta for event in events if event.type == "response.output_text.delta") == response.output_text
    )
    with pytest.raises(openai.BadRequestError, match="stores nothing"):
        client.responses.create(previous_response_id=response.id, **fields)


def test_a_response_has_structured_output_and_streams_its_calls(client):
    class Ticket(pydantic.BaseModel):
        team: Literal["a", "b"]

    assert isinstance(client.responses.parse(input="hi", text_format=Ticket, **SAMPLING).output_parsed, Ticket)
    fields = SAMPLING | {"tools": FLAT[1:], "max_output_tokens": 140}
    with client.responses.stream(input=[USER], tool_choice="required", **fields) as stream:
        deltas = [event.delta for event in stream if event.type == "response.function_call_arguments.delta"]
        calls = stream.get_final_response().output
    assert "".join(deltas) == "".join(checked(call.name, call.arguments)[1] for call in calls) != ""

    results = [{"type": "function_call_output", "call_id": call.call_id, "output": "done"} for call in calls]
    named = {"type": "function", "name": "wait"}
    (last,) = client.responses.create(input=[USER, *calls, *results], tool_choice=named, **fields).output
    assert (last.name, last.arguments) == ("wait", "{}")
