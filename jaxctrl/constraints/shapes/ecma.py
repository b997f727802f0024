"""Rewrites a schema's pattern, which is in JavaScript's syntax (ECMA-262), in Python's."""

import functools
import json
import re
from typing import NoReturn

import regex

from jaxctrl.constraints.shapes import character_sets
from jaxctrl.errors import JaxctrlError

_ESCAPE = r"\\[pP]\{[^}]*\}|\\u\{\w+\}|\\u[dD][89abAB]\w\w\\u[dD][c-fC-F]\w\w|\\c[A-Za-z]|\\."
_OUTSIDE_A_CLASS = re.compile(rf"{_ESCAPE}|\[\^?(?:\\.|[^\]\\])*\]|\(\?<(?![=!])[^>]+>|\{{,\d*\}}", re.DOTALL)
_INSIDE_A_CLASS = re.compile(rf"(?:\\[dDsSwW]|\\[pP]\{{[^}}]*\}})-|{_ESCAPE}|[\[&|~]", re.DOTALL)
_POSIX_CLASS = re.compile(r"\[.*\[:\^?[a-z]+:\]|\[:[a-z]{4,6}:\]")
_WHOLE_TOKENS = {"[]": r"[^\s\S]", "[^]": r"[\s\S]", r"\z": r"\Z"}


@functools.lru_cache(maxsize=256)
def as_python(pattern: str) -> str:
    """Returns the same pattern for `re`, and refuses what the two languages read quite differently."""

    def refuse(token: str, remedy: str) -> NoReturn:
        raise JaxctrlError(f"The pattern {pattern!r:.80} has {token}, which JSON Schema does not define. {remedy}")

    def of_escape(token: str) -> str:
        if token[1] in "pP" and len(token) > 2:
            try:
                bounds = character_sets.matched_by(regex.compile(f"{token}+"))
            except regex.error:
                refuse(token, r"Name a property of Unicode, such as \p{L}.")
            return "".join(f"\\U{first:08x}-\\U{end - 1:08x}" for first, end in character_sets.ranges(bounds))
        if token.startswith("\\u{"):
            return f"\\U{token[3:-1]:0>8}"
        if token.startswith("\\u") and len(token) > 2:
            return json.loads(f'"{token}"')
        return f"\\x{ord(token[2]) % 32:02x}" if token[1] == "c" and len(token) > 2 else token

    def of_member(match: re.Match[str]) -> str:
        token = match[0]
        if len(token) == 1:  # Python may come to read these as operations on sets.
            return f"\\{token}"
        return of_escape(token[:-1]) + r"\-" if len(token) > 2 and token.endswith("-") else of_escape(token)

    def of_token(match: re.Match[str]) -> str:
        token = match[0]
        if token in _WHOLE_TOKENS:
            return _WHOLE_TOKENS[token]
        if token.startswith("{"):
            refuse(token, f"Write {{0{token[1:]}.")
        if _POSIX_CLASS.match(token):
            refuse(token, "Write the characters out, as in [A-Za-z].")
        if token.startswith("["):
            return f"[{_INSIDE_A_CLASS.sub(of_member, token[1:-1])}]"
        if token.startswith("("):
            return "("
        return f"[{of_escape(token)}]" if token[1:3] in ("p{", "P{") else of_escape(token)

    return _OUTSIDE_A_CLASS.sub(of_token, pattern)
