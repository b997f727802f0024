"""Whether a chat model's calls of tools are valid, and whether they are right.

    python experiments/tool_calls.py tool_calls_report.jsonl [--requests 150]

All ways are greedy. Without the constraint, each JSON object in the reply that has a name and arguments
counts as a call, wherever it stands. A free model often copies the prompt's example of a call, so it also
gets the example that suited it best on the tuning requests.
"""

import argparse
import functools
import json
import re
from collections.abc import Callable
from pathlib import Path

import jsonschema
import protocol
from protocol import Record
from right_values import is_right

import jaxctrl
from jaxctrl.evaluation.metrics.intervals import bootstrap, with_intervals
from jaxctrl.models import plain_tools
from jaxctrl.requests.prompts import Tokenised

LENGTH = 80
PLACEHOLDERS = 'CALL {"name": "<function name>", "arguments": {"<argument name>": <value>}}'

Calls = list[Record]


def constrained(model: jaxctrl.Pretrained, requests: list[Record]) -> list[Calls]:
    records = [{"messages": each["messages"], "tools": each["tools"]} for each in requests]
    samples = jaxctrl.generate(records, model=model, greedy=True, length=LENGTH)
    return [[call["function"] for call in sample.value["tool_calls"]] for sample in samples]


def unconstrained(model: jaxctrl.Pretrained, requests: list[Record], example: str = plain_tools.EXAMPLE) -> list[Calls]:
    prompts = []
    for request in requests:
        text = model.tokenizer.decode(model.chat_template.encode(request["messages"], tools=request["tools"]))
        prompts.append(Tokenised.of(model.tokenize(text.replace(plain_tools.EXAMPLE, example)), model))
    samples = jaxctrl.generate(prompts, model=model, greedy=True, length=LENGTH, chat=False, repetition_penalty=1.0)
    return [calls_in(sample.continuation or "") for sample in samples]


def calls_in(text: str) -> Calls:
    """A call that breaks off, or is no JSON, counts as one with no arguments at all."""
    calls = []
    for start in re.finditer(r'{\s*"name"', text):
        try:
            call = json.JSONDecoder().raw_decode(text, start.start())[0]
        except ValueError:
            call = {"name": None}
        calls.append({"name": call["name"], "arguments": call.get("arguments", call.get("parameters"))})
    return calls


def is_valid(call: Record, request: Record) -> bool:
    schemas = [tool["function"]["parameters"] for tool in request["tools"] if tool["function"]["name"] == call["name"]]
    return bool(schemas) and jsonschema.Draft202012Validator(schemas[0]).is_valid(call["arguments"])


def are_right(calls: Calls, request: Record) -> bool:
    """Tells whether these are the wanted calls, and no others."""
    return len(calls) == len(request["calls"]) and all(
        call["name"] == wanted["name"]
        and isinstance(call["arguments"], dict)
        and is_right(call["arguments"], wanted["accepted"])
        for call, wanted in zip(calls, request["calls"], strict=True)
    )


def share(flags: list[bool]) -> str:
    if not flags:
        return ""
    measures = with_intervals({"share": bootstrap(flags, range(len(flags)))})
    return f"{protocol.with_interval(measures, 'share', 100)} of {len(flags)}"


def row(way: str, answers: list[Calls], requests: list[Record]) -> Record:
    pairs = list(zip(answers, requests, strict=True))
    return {
        "Way": way,
        "Valid calls, %": share([is_valid(call, request) for calls, request in pairs for call in calls]),
        "Right, where a tool fits, %": share(
            [are_right(calls, request) for calls, request in pairs if request["calls"]]
        ),
        "No call, where none fits, %": share([not calls for calls, request in pairs if not request["calls"]]),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path, help="requests with their tools and right calls")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-360M-Instruct")
    parser.add_argument("--requests", type=int, help="take only the first so many")
    options = parser.parse_args()
    jaxctrl.configure_process()
    model = jaxctrl.load_model(options.model)
    requests = protocol.read_records(options.data)[: options.requests]
    ways: dict[str, Callable[..., list[Calls]]] = {
        "No constraint": unconstrained,
        "No constraint, with placeholders in the example": functools.partial(unconstrained, example=PLACEHOLDERS),
        "With `tools`": constrained,
    }
    protocol.print_table(row(name, way(model, requests), requests) for name, way in ways.items())


if __name__ == "__main__":
    main()
