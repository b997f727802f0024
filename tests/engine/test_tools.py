import json

import jsonschema
import pytest

import jaxctrl
from jaxctrl.models import plain_tools
from jaxctrl.models.tool_calls import Call, CallFormat, Reply
from tests import chats, helpers
from tests.scripted import Scripted

TAGGED = CallFormat('<c>\n{"name": "', '", "arguments": ', '}\n</c>\n<c>\n{"name": "', "}\n</c>")
BARE = CallFormat('{"name": "', '", "parameters": ', None, "}")
CALLED = {"role": "assistant", "content": None, "tool_calls": [{"function": {"name": "wait", "arguments": "{}"}}]}
ROUND_TRIP = [{"role": "user", "content": "hi"}, CALLED, {"role": "tool", "content": "done"}]


def calls_in(sample):
    functions = [call["function"] for call in sample.value["tool_calls"]]
    for function in functions:
        jsonschema.validate(function["arguments"], chats.SCHEMAS[function["name"]])
        assert function["name"] != "wait" or function["arguments"] == {}
    return [function["name"] for function in functions]


def test_the_format_of_calls_is_read_off_the_template(roomy_folder):
    formats = {chats.TAGGED: TAGGED, chats.BARE: BARE, chats.XML: plain_tools.FORMAT, chats.PLAIN: plain_tools.FORMAT}
    for template, expected in formats.items():
        assert chats.chat_model(roomy_folder, template).chat_template.call_format == expected


@pytest.mark.parametrize("spelling", [TAGGED, BARE, plain_tools.FORMAT])
def test_what_is_read_of_a_reply_is_never_taken_back(spelling):
    calls = [Call("say", json.dumps({"it": spelling.opening + spelling.closing})), Call("wait", "{}")]
    reply = Reply("So <, C." if spelling.may_follow_text else "", calls if spelling.between else calls[:1])
    text = spelling.written(reply)
    assert spelling.read(text) == reply
    for end in range(len(text)):
        content, begun = spelling.read(text[:end], is_whole=False)
        assert reply.content.startswith(content)
        for own, whole in zip(begun, reply.calls, strict=False):
            assert own.name == whole.name and whole.arguments.startswith(own.arguments)
    assert BARE.read('Say {"name": "x"}') == Reply('Say {"name": "x"}', [])


@pytest.mark.quick_cases("tagged")
@pytest.mark.parametrize("template", [chats.TAGGED, chats.BARE, chats.PLAIN], ids=["tagged", "bare", "plain"])
def test_every_call_is_valid_and_whole_at_any_length(roomy_folder, template):
    model = chats.indifferent_model(roomy_folder, template)
    to_call_again = {f"#{model.tokenize(each)[0]}": 9.0 for each in ("\n", model.chat_template.call_format.opening)}
    options = {"model": model, "tools": chats.TOOLS, "samples": 12, "top_k": 0, "logit_bias": to_call_again}
    with pytest.raises(jaxctrl.JaxctrlError, match="Raise the length"):
        jaxctrl.generate("hi", tool_choice="required", length=20, **options)
    counts = set()
    for length in (48, 140):
        samples = jaxctrl.generate("hi", tool_choice="required", length=length, **options)
        counts |= {len(calls_in(sample)) for sample in samples}
    assert min(counts) == 1 and (max(counts) > 1) == (template != chats.BARE)
    for choice in ({"tool_choice": "say"}, {"tool_choice": "required", "parallel_tool_calls": False}):
        names = [calls_in(sample) for sample in jaxctrl.generate("hi", length=140, **choice, **options)]
        assert {len(each) for each in names} == {1}
        assert ({each[0] for each in names} == {"say"}) == (choice["tool_choice"] == "say")


def test_a_reply_may_be_words_and_turn_into_calls(roomy_folder):
    model = chats.chat_model(roomy_folder, chats.TAGGED)
    bias = {f"#{token}": value for token, value in chats.favouring("<c>").items()}
    samples = jaxctrl.generate("hi", model=model, tools=chats.TOOLS, samples=12, top_k=0, length=80, logit_bias=bias)
    assert {bool(calls_in(sample)) for sample in samples} == {True, False}
    assert not any("<c>" in sample.value["content"] for sample in samples)
    assert any(sample.value["content"] and calls_in(sample) for sample in samples)


def test_calls_and_results_reach_the_model_in_its_own_template_or_in_ours(roomy_folder):
    def prompt(template, messages=ROUND_TRIP, tools=chats.TOOLS[2:]):
        model = chats.chat_model(roomy_folder, template)
        ids = helpers.request(messages, model=model, tools=tools).prompt.token_ids
        return model.tokenizer.decode(ids).replace("<|endoftext|>", "|"), ids.count(helpers.END)

    assert prompt(chats.TAGGED)[0] == 't:wait|u:hi|a:<c>\n{"name": "wait", "arguments": {}}\n</c>|t:done|a:'
    ours, turns = prompt(chats.PLAIN)
    assert prompt(chats.PLAIN, [ROUND_TRIP[0], CALLED | {"content": "Sure:"}, ROUND_TRIP[2]])[0] == ours
    assert ours.startswith("s:") and "wait" in ours.partition("|")[0]
    assert f"|a:{plain_tools.FORMAT.written(Reply('', [Call('wait', '{}')]))}|u:" in ours and "done" in ours
    assert prompt(chats.PLAIN, tools=[{"name": "wait", "description": "<|endoftext|>"}])[1] == turns


def test_our_prompt_has_all_that_a_tools_schema_says():
    parameters = {
        "properties": {
            "city": {"type": "string", "title": "City", "description": "Where."},
            "unit": {"type": ["string", "null"], "enum": ["C", None]},
            "days": {"type": "array", "items": {"$ref": "#/$defs/day"}},
        },
        "required": ["city"],
        "$defs": {"day": {"type": "integer"}},
    }
    tool = {"function": {"name": "weather", "description": "Tells it.", "parameters": parameters}}
    system, _ = plain_tools.without_tool_roles(ROUND_TRIP[:1], [tool])
    assert system["content"].split("\n\n")[1].splitlines() == [
        "weather: Tells it.",
        "- city (string): Where.",
        '- unit (string or null, optional): One of ["C", null].',
        '- days (array, optional): {"items": {"$ref": "#/$defs/day"}}',
        'The rest of its schema: {"$defs": {"day": {"type": "integer"}}}',
    ]


@pytest.mark.quick_cases("tagged")
@pytest.mark.parametrize("template", [chats.TAGGED, chats.PLAIN], ids=["tagged", "plain"])
def test_a_new_line_after_a_call_is_no_second_call_where_the_model_would_go_on_in_words(roomy_folder, template):
    model = chats.chat_model(roomy_folder, template)
    call = model.chat_template.call_format.written(Reply("", [Call("wait", "{}")]))
    for wanted, names in {f"{call}\nDone.": ["wait"], f"{call}\n{call}": ["wait", "wait"]}.items():
        method = Scripted.wanting(model, wanted, else_=f"{call}\n{call}", length=100)
        options = {"tools": chats.TOOLS[2:], "tool_choice": "required", "greedy": True, "length": 100}
        assert calls_in(jaxctrl.generate("hi", model=model, method=method, **options)[0]) == names


def test_bad_tools_are_refused_by_their_cause(roomy_folder, pretrained):
    model = chats.chat_model(roomy_folder, chats.TAGGED)
    refused = {
        "a function with a name": {"tools": [{"type": "web_search"}]},
        "Two tools are called add": {"tools": chats.TOOLS * 2},
        "a tool's name: add, say, wait": {"tool_choice": "sing"},
        "The tool a.*not valid": {"tools": [{"name": "a", "parameters": {"properties": {"b": {"type": "strng"}}}}]},
        "The tool b.*not valid": {"tools": [{"name": "b", "parameters": {"properties": ["c"]}}]},
        "do not go with regex": {"regex": "a"},
        "do not go with require": {"require": "a"},
        "called in a chat": {"model": pretrained},
    }
    for cause, options in refused.items():
        with pytest.raises(jaxctrl.JaxctrlError, match=cause):
            jaxctrl.generate("hi", **{"model": model, "tools": chats.TOOLS} | options)
    with pytest.raises(jaxctrl.JaxctrlError, match="Add its result"):
        jaxctrl.generate(ROUND_TRIP[:2], model=model)


@pytest.mark.thorough
def test_a_file_of_calls_resumes_and_a_record_has_its_own_tools(roomy_folder, tmp_path):
    model = chats.chat_model(roomy_folder, chats.TAGGED)
    records = [{"prompt": "hi", "tools": chats.TOOLS[2:], "tool_choice": "wait"}, {"prompt": "ho", "tools": "a saw"}]
    path = tmp_path / "calls.jsonl"
    jaxctrl.generate_to_file(records, path, model=model, length=60)
    first, second = path.read_text().splitlines(keepends=True)
    assert json.loads(first)["value"]["tool_calls"][0]["function"] == {"name": "wait", "arguments": {}}
    assert "value" not in json.loads(second)
    path.write_text(first)
    jaxctrl.generate_to_file(records, path, model=model, length=60)
    assert path.read_text() == first + second
