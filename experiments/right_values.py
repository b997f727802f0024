"""Whether a schema makes a chat model's answers right, and not only valid.

    python experiments/right_values.py arguments --data tool_calls_report.jsonl [--requests 120]
    python experiments/right_values.py amounts

Both ways read the same prompt, and are greedy. Without the constraint, the first JSON object
in the reply counts, wherever it stands, and even if its last brace is missing.
The messages for `amounts` are model-written.
"""

import argparse
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import protocol
from protocol import Record

import jaxctrl
from jaxctrl.constraints import telling
from jaxctrl.constraints.rules import Rules
from jaxctrl.constraints.shapes.shape import Shape
from jaxctrl.evaluation.metrics.intervals import bootstrap, with_intervals

TICKET = {
    "type": "object",
    "properties": {"problem": {"type": "string"}, "amount": {"type": ["number", "null"]}},
    "required": ["problem", "amount"],
}
MESSAGES = {
    "I was billed $31.20 for a month that I had paused.": 31.2,
    "The toaster cost 27 euros and trips the fuse.": 27,
    "You promised me 58.60 back, and nothing came.": 58.6,
    "What is this $9 service fee on my statement?": 9,
    "I gave you £265 for a chair with three legs.": 265,
    "The $120 credit on my account has disappeared.": 120,
    "The lamp was 35 dollars and arrived in pieces.": 35,
    "An interest charge of 5.45 is on a bill that I settled.": 5.45,
    "Your $40 coupon does not work online.": 40,
    "I was charged 72 pounds for a delivery that never came.": 72,
    "An extra payment of $16 went out last night.": 16,
    "The monitor was priced at 329.00 but has a dead corner.": 329,
    "Your website logs me out all the time.": None,
    "The courier was rude to my mother.": None,
    "I never receive the confirmation email.": None,
    "The size chart is wrong.": None,
    "My order history is empty.": None,
    "The zip on the jacket is stuck.": None,
}
LENGTH = 72

Rows = Iterator[dict[str, Any]]


def both_ways(
    model: jaxctrl.Pretrained, questions: list[str], schemas: list[Record], tells: bool = True
) -> dict[str, list[Record]]:
    """Returns each question's answer as an object, which is empty where the reply holds none."""
    told = [telling.told(Rules(shape=Shape("schema", json.dumps(schema)))) if tells else "" for schema in schemas]
    free: list[Record] = [
        {"prompt": f"{question}\n\n{rules}".strip()} for question, rules in zip(questions, told, strict=True)
    ]
    shaped = [record | {"schema": schema} for record, schema in zip(free, schemas, strict=True)]
    options: Record = {"model": model, "greedy": True, "length": LENGTH, "tell_rules": False}
    return {
        name: [first_object(sample.continuation or "") for sample in jaxctrl.generate(records, **options)]
        for name, records in {"Without": free, "With the schema": shaped}.items()
    }


def first_object(text: str) -> Record:
    for brace in re.finditer("{", text):
        try:
            return json.JSONDecoder().raw_decode(text + "}", brace.start())[0]
        except ValueError:
            continue
    return {}


def is_right(arguments: Record, accepted: dict[str, list[Any]]) -> bool:
    """An empty string among an argument's accepted values means that it may be left out."""
    if not arguments.keys() <= accepted.keys():
        return False
    return all(any(is_same(arguments.get(name, ""), each) for each in values) for name, values in accepted.items())


def is_same(value: Any, accepted: Any) -> bool:
    """Compares texts without their case, spaces and punctuation, as the leaderboard does."""
    if isinstance(accepted, dict):
        return isinstance(value, dict) and is_right(value, accepted)
    if isinstance(accepted, list):
        return isinstance(value, list) and len(value) == len(accepted) and all(map(is_same, value, accepted))
    if isinstance(accepted, str) and isinstance(value, str):
        return re.sub(r"[ ,./_*^-]", "", value).lower() == re.sub(r"[ ,./_*^-]", "", accepted).lower()
    return value == accepted and isinstance(value, bool) == isinstance(accepted, bool)


def arguments(model: jaxctrl.Pretrained, options: argparse.Namespace) -> Rows:
    """The model is given the right tool, and writes its arguments."""
    requests = [each for each in protocol.read_records(options.data) if len(each["calls"]) == 1][: options.requests]
    tools = [
        next(tool["function"] for tool in each["tools"] if tool["function"]["name"] == each["calls"][0]["name"])
        for each in requests
    ]
    questions = [
        f"{each['messages'][-1]['content']}\n\nGive the arguments of the function {tool['name']}: {tool['description']}"
        for each, tool in zip(requests, tools, strict=True)
    ]
    for name, answers in both_ways(model, questions, [tool["parameters"] for tool in tools]).items():
        right = [is_right(answer, each["calls"][0]["accepted"]) for answer, each in zip(answers, requests, strict=True)]
        measures = with_intervals({"right": bootstrap(right, range(len(right)))})
        yield {"Way": name, "Requests": len(right), "Right, %": protocol.with_interval(measures, "right", 100)}


def amounts(model: jaxctrl.Pretrained, options: argparse.Namespace) -> Rows:
    """Without the schema, a number that is written as a string counts too."""
    questions = [f'Give the "problem" and the "amount" of this message in JSON: {message}' for message in MESSAGES]
    for tells in (False, True):
        for name, answers in both_ways(model, questions, [TICKET] * len(questions), tells).items():
            found = [number_in(answer.get("amount")) for answer in answers]
            stated = [own == true for own, true in zip(found, MESSAGES.values(), strict=True) if true is not None]
            unstated = [own is not None for own, true in zip(found, MESSAGES.values(), strict=True) if true is None]
            yield {
                "Told the schema": "Yes" if tells else "No",
                "Way": name,
                "Stated, and lost or wrong": f"{stated.count(False)} of {len(stated)}",
                "Not stated, and given": f"{sum(unstated)} of {len(unstated)}",
            }


def number_in(value: Any) -> float | None:
    match = re.search(r"\d+(\.\d+)?", str(value)) if isinstance(value, str | int | float) else None
    return float(match[0]) if match else None


def main() -> None:
    parts = {"arguments": arguments, "amounts": amounts}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-360M-Instruct")
    parser.add_argument("--data", type=Path, help="requests with their tools and right calls")
    parser.add_argument("--requests", type=int, help="take only the first so many that have a call")
    options = parser.parse_args()
    if options.part == "arguments" and not options.data:
        parser.error("arguments needs --data.")
    jaxctrl.configure_process()
    protocol.print_table(parts[options.part](jaxctrl.load_model(options.model), options))


if __name__ == "__main__":
    main()
