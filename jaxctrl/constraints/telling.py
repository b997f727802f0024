"""The rules in plain words, for a chat model to read. One that knows them needs less forcing."""

import json
from collections.abc import Iterable, Iterator

from jaxctrl.constraints.rules import Rules
from jaxctrl.constraints.writing.counts import PATTERN, TEXT, Count
from jaxctrl.constraints.writing.rules import Writing

_MOST_NAMED_BANS = 10
"""A small model that is shown a long list of words tends to use them."""

_LONGEST_SCHEMA = 8000
_OF_NO_USE_TO_A_MODEL = ("$schema", "$id", "title")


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
        schema = {name: value for name, value in rules.shape.recorded.items() if name not in _OF_NO_USE_TO_A_MODEL}
        sentences.append(f"Reply with JSON alone, which meets this schema: {json.dumps(schema, ensure_ascii=False)}")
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
