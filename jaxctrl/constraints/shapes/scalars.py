"""The strings, numbers and constants that some schemas allow, as expressions."""

import functools
import itertools
import json
import math
import re
from collections.abc import Iterable, Iterator

from jaxctrl.constraints.shapes import excerpts, formats, patterns
from jaxctrl.constraints.shapes.derivatives import matches_any_text
from jaxctrl.constraints.shapes.documents import Json
from jaxctrl.constraints.shapes.expressions import (
    ANY_CHARACTER,
    QUOTE,
    Expression,
    any_of,
    both,
    either,
    limited,
    other_than,
    repeat,
    sequence,
    spelt,
)
from jaxctrl.constraints.shapes.numbers import MOST_DECIMALS, Limit, digits_between, numbers, whole_range
from jaxctrl.constraints.shapes.parts import (
    DECIMALS,
    FRACTIONAL,
    NOT_AMONG,
    NOT_PATTERN,
    Parts,
    counts,
    every,
    unenforceable,
)
from jaxctrl.errors import require
from jaxctrl.settings import Values

_MOST_MULTIPLES = 10_000


def codes_of(value: Json) -> tuple[int, ...]:
    """Spells a value as expressions read it: with our spacing, and with the characters that escapes stand for."""
    if isinstance(value, str):
        return QUOTE, *map(ord, value), QUOTE
    if isinstance(value, dict):
        return _listed("{}", [(*codes_of(name), *b": ", *codes_of(inner)) for name, inner in value.items()])
    if isinstance(value, list):
        return _listed("[]", list(map(codes_of, value)))
    return tuple(json.dumps(value).encode())


def _listed(brackets: str, items: list[tuple[int, ...]]) -> tuple[int, ...]:
    parted = [code for item in items for code in (*b", ", *item)][2:]
    return ord(brackets[0]), *parted, ord(brackets[1])


def constants(values: Iterable[Json]) -> Expression:
    """Matches any of these values."""
    return any_of(set(map(codes_of, values)))


def quoted(text: Expression) -> Expression:
    """Matches the strings whose content is such a text."""
    return sequence(spelt([QUOTE]), text, spelt([QUOTE]))


def strings(parts: Parts, prompt: str) -> Expression:
    """Matches the strings that all the parts allow. An excerpt is one of the `prompt`."""
    conditions = [*map(patterns.holding, every("pattern", parts)), *map(patterns.lacking, every(NOT_PATTERN, parts))]
    if unwanted := {tuple(map(ord, each)) for each in _unwanted(parts) if isinstance(each, str)}:
        conditions.append(other_than(any_of(unwanted)))
    least, most = counts("Length", parts)
    for part in parts:
        if part.get("format") == excerpts.FORMAT:
            conditions.append(_excerpts_of(prompt))
        elif "format" in part and (of_format := _of_format(part)):
            conditions.append(of_format)
            if longest := formats.LONGEST.get(part["format"]):
                most = longest if most is None else min(most, longest)
    return limited(lambda most: quoted(both(repeat(ANY_CHARACTER, least, most), *conditions)), most)


def _of_format(part: Values) -> Expression | None:
    """Returns the texts of a format, or None where a pattern beside it says what they are, as zod's do."""
    name = part["format"]
    if name not in formats.FORMATS:
        if "pattern" in part:
            return None
        raise unenforceable(f"the format {name!r}")
    texts = _matching(formats.FORMATS[name])
    if name == "date" and part.keys() & {"formatMinimum", "formatMaximum"}:
        first = part.get("formatMinimum", "0000-00-00")
        last = part.get("formatMaximum", "9999-99-99")
        require(all(re.fullmatch(r"\d{4}-\d\d-\d\d", str(day)) for day in (first, last)), "Write a date as YYYY-MM-DD.")
        return both(texts, digits_between(first, last))
    return texts if "pattern" not in part or matches_any_text(both(texts, patterns.holding(part["pattern"]))) else None


_matching = functools.cache(patterns.matching)
_excerpts_of = functools.lru_cache(maxsize=1)(excerpts.excerpts_of)


def numeric(parts: Parts, are_whole: bool) -> Expression:
    """Matches the numbers that all the parts allow."""
    lower = list(_limits("minimum", parts))
    upper = list(_limits("maximum", parts))
    steps = every("multipleOf", parts)
    is_fractional = any(every(FRACTIONAL, parts))
    if is_fractional and (are_whole or any(step == int(step) for step in steps)):
        return either()
    unwanted = sorted(
        {each for each in _unwanted(parts) if isinstance(each, int | float) and not isinstance(each, bool)}
    )
    if any(step != 1 for step in steps):
        return constants(set(_multiples(steps, lower, upper)) - set(unwanted))

    decimals = 0 if are_whole or steps else min([MOST_DECIMALS, *every(DECIMALS, parts)])
    gaps = itertools.pairwise([[], *([Limit(value, is_exclusive=True)] for value in unwanted), []])
    within = either(*(numbers(lower + above, upper + below, decimals) for above, below in gaps))
    # With so few digits, reading it as a float cannot make it whole.
    return both(within, _matching(r"-?[0-9]{1,9}\.[0-9]{0,5}[1-9]")) if is_fractional else within


def flags(values: list[Json], parts: Parts) -> Expression:
    """Matches those of true, false and null that no part rules out."""
    return constants(value for value in values if not any(value is each for each in _unwanted(parts)))


def _multiples(steps: list[float], lower: list[Limit], upper: list[Limit]) -> range:
    least, most = whole_range(lower, upper)
    step = math.lcm(*map(int, steps))
    if any(each != int(each) for each in steps) or (most - least) // step > _MOST_MULTIPLES:
        raise unenforceable(f"a multipleOf that is a fraction, or allows over {_MOST_MULTIPLES:,} values")
    return range(-(-least // step) * step, most + 1, step)


def _unwanted(parts: Parts) -> list[Json]:
    return [value for values in every(NOT_AMONG, parts) for value in values]


def _limits(keyword: str, parts: Parts) -> Iterator[Limit]:
    for part in parts:
        yield from limits_in(part, keyword)


def limits_in(schema: Values, keyword: str) -> Iterator[Limit]:
    """Yields a schema's `minimum` or `maximum`, and its exclusive form. In draft 4, that is a flag on the other."""
    exclusive = schema.get(f"exclusive{keyword.title()}", False)
    if keyword in schema:
        yield Limit(schema[keyword], exclusive is True)
    if not isinstance(exclusive, bool):
        yield Limit(exclusive, True)
