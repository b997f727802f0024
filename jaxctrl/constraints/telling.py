"""The rules in plain words, for a chat model to read. One that knows them needs less forcing."""

import json
from collections.abc import Iterable, Iterator

from jaxctrl.constraints.rules import Rules
from jaxctrl.constraints.shapes import excerpts
from jaxctrl.constraints.writing.counts import PATTERN, TEXT, Count
from jaxctrl.constraints.writing.rules import Writing
from jaxctrl.settings import Values

_MOST_NAMED_BANS = 10
"""A small model that is shown a long list of words tends to use them."""

_LONGEST_SCHEMA = 8000
_DEEPEST = 4


def told(rules: Rules) -> str:
    """Returns what is added to the user's message.

    The opening, the closing and the case are left out. They are written for the model, and one that is told a closing
    works it into the body too.
    """
    sentences = list(_of_writing(rules.writing)) if rules.writing else []
    if rules.required:
        order = ", in this order" if rules.in_order else ""
        sentences.append(f"Use {_listed((choices[0] for choices in rules.required), 'and')}{order}.")
    if 0 < len(rules.banned) <= _MOST_NAMED_BANS:
        sentences.append(f"Do not use {_listed(rules.banned, 'or')}.")
    if rules.shape and rules.shape.option == "schema" and len(rules.shape.source) <= _LONGEST_SCHEMA:
        rules.shape.check()
        sentences.append(_of_schema(rules.shape.recorded))
    return " ".join(sentences)


def _of_writing(writing: Writing) -> Iterator[str]:
    yield from map(_of_count, writing.counts)
    if writing.only_words:
        yield "Use only short, simple and common words."


def _of_count(count: Count) -> str:
    if count.unit in (TEXT, PATTERN):
        subject = f'"{count.source}"' if count.unit == TEXT else f"text that matches /{count.source}/"
        return f"Do not use {subject}." if count.most == 0 else f"Use {subject} {_amount(count, 'time')}."
    if count.unit == "bullets":
        return f'Write {_amount(count, "bullet point")}, each starting with "- ".'
    return f"Write {_amount(count, count.unit.removesuffix('s'))}."


def _of_schema(schema: Values) -> str:
    """Describes a schema. A small model that is shown the schema itself writes that back."""
    if not isinstance(schema.get("properties"), dict):
        return f"Reply with JSON alone: {_of_value(schema, schema, depth=0)}."
    lines = [f"- {key}" for key in _keys(schema, schema, depth=0)]
    return "\n".join(["Reply with a JSON object alone, which has these keys:", *lines])


def _keys(part: Values, root: Values, depth: int) -> Iterator[str]:
    for name, own in part["properties"].items():
        optional = "" if name in part.get("required", ()) else ", optional"
        about = f": {own['description']}" if isinstance(own, dict) and "description" in own else ""
        yield f"{json.dumps(name, ensure_ascii=False)} ({_of_value(own, root, depth + 1)}{optional}){about}"


def _of_value(part: object, root: Values, depth: int) -> str:
    if not isinstance(part, dict) or depth > _DEEPEST:
        return "any value"
    if "$ref" in part:
        definitions = root.get("$defs") or root.get("definitions") or {}
        return _of_value(definitions.get(part["$ref"].rpartition("/")[2]), root, depth + 1)
    if "const" in part or "enum" in part:
        return " or ".join(json.dumps(each, ensure_ascii=False) for each in part.get("enum") or [part.get("const")])
    kinds = part.get("type")
    branches = (
        [part | {"type": kind} for kind in kinds] if isinstance(kinds, list) else part.get("anyOf", part.get("oneOf"))
    )
    if branches:
        values = [_of_value(branch, root, depth) for branch in branches]
        # A small model that reads the word null writes it even for a value that the text states.
        others = " or ".join(value for value in values if value != "null")
        return f"{others}, if there is one" if others and "null" in values else others or "null"
    if kinds == "array":
        return f"list of {_of_value(part.get('items'), root, depth + 1)}"
    if isinstance(part.get("properties"), dict) and kinds in ("object", None):
        return f"object with {'; '.join(_keys(part, root, depth))}"
    if part.get("format") == excerpts.FORMAT and kinds in ("string", None):
        return "string, copied from the text"
    return f"{kinds}, a {part['format']}" if kinds == "string" and "format" in part else kinds or "any value"


def _amount(count: Count, noun: str) -> str:
    last = count.least if count.most is None else count.most
    counted = f"{last} {noun}" if last == 1 else f"{last} {noun}s"
    if count.most is None:
        return f"at least {counted}"
    if count.least == count.most:
        return f"exactly {counted}"
    return f"{count.least} to {counted}" if count.least else f"at most {counted}"


def _listed(entries: Iterable[str], conjunction: str) -> str:
    *earlier, last = (f'"{entry}"' for entry in entries)
    return f"{', '.join(earlier)} {conjunction} {last}" if earlier else last
