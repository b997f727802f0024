"""The state machines of a pattern and of JSON, together with the words that a text must and must not hold."""

import json
from collections.abc import Collection, Hashable, Iterable
from typing import NamedTuple

from jaxctrl.constraints.counting import Change
from jaxctrl.constraints.matching import MARK
from jaxctrl.constraints.readers import FIXED, Facts, Read, Reading, WordReader, code_of
from jaxctrl.constraints.shapes import expressions
from jaxctrl.constraints.shapes.character_sets import Bounds, holds, only, ranges
from jaxctrl.constraints.shapes.derivatives import Derivatives
from jaxctrl.constraints.shapes.expressions import NOTHING, QUOTE, Expression
from jaxctrl.core.decoding.automaton import COUNTERS

_NEW_STRING = Reading(healed="", required=MARK, banned=MARK)
_USUALLY_ESCAPED = '"\\\n\t\r'
_STRUCTURE = '"\\[]{},'
_NAMED_AMONG = 64
"""A rare control character is written only if a set of at most so many has it."""
_OF_CHARACTERS = 0
_UNCOUNTED = -1


class _Syntax(NamedTuple):
    """Where a JSON text stands.

    Attributes:
        containers: The bracket of each that is open, and the counter of its items.
        expects_key: The next string is a key.
        counts_characters: Those of the string that is open.
        escape: As much of one as has been read.
    """

    containers: tuple[tuple[str, int], ...] = ()
    expects_key: bool = False
    is_in_string: bool = False
    counts_characters: bool = False
    escape: str = ""


class State(NamedTuple):
    """`reading` is None outside the text that words count in. As in a template, what is `met` is part of the state."""

    healed: str
    rest: Expression
    reading: Reading | None
    met: int = 0
    syntax: _Syntax = _Syntax()


class PatternReader:
    """Reads the texts of an expression. `words` reads the whole of each."""

    def __init__(self, expression: Expression, words: WordReader) -> None:
        self._words = words
        self._has_words = bool(words.rules.required or words.rules.banned)
        self._derivatives = Derivatives()
        healed = words.start.healed
        self.letters = words.letters
        self.all_sets: Collection[Bounds] = expressions.sets_in(expression) | _sets_of(healed)
        self.start = State(healed, expression, words.start._replace(healed=""))

    def kind(self, character: str) -> Hashable:
        return self._has_words and self._words.kind(character)

    def sets(self, state: State) -> frozenset[Bounds]:
        return _sets_of(state.healed[0]) if state.healed else self._next_sets(state)

    def read(self, state: State, character: str) -> Read:
        if character == FIXED:
            return None
        if state.healed:
            return (state._replace(healed=state.healed[1:]), 0) if character == state.healed[0] else None
        return self._read(state, character)

    def facts(self, state: State) -> Facts:
        of_words = Facts(may_end=True) if state.reading is None else self._words.facts(state.reading)
        is_whole = not state.healed and state.rest.matches_empty and of_words.may_end
        has_all = (state.met | of_words.pending).bit_count() == len(self._words.rules.required)
        return Facts(may_end=is_whole and has_all, ends_in_banned_word=of_words.ends_in_banned_word, has_shape=is_whole)

    def _next_sets(self, state: State) -> frozenset[Bounds]:
        return self._derivatives.next_sets(state.rest)

    def _read(self, state: State, character: str) -> Read:
        following = self._after_content(state, character)
        return following and (following, 0)

    def _after_content(self, state: State, character: str) -> State | None:
        rest = self._derivatives.after(state.rest, code_of(character))
        if rest is NOTHING:
            return None
        if state.reading is None or not self._has_words:
            return state._replace(rest=rest)
        read = self._words.read(state.reading, character)
        return read and state._replace(rest=rest, reading=read[0], met=state.met | read[1])


class JsonReader(PatternReader):
    """Reads escapes, and keeps limits with counters. `words` reads each string that is a value as a text of its own."""

    def __init__(self, expression: Expression, words: WordReader) -> None:
        super().__init__(expressions.sequence(expressions.optional(expressions.literal(" ")), expression), words)
        self._without_limits = Derivatives(drops_limits=True)
        self._escapes = {json.dumps(each)[1:-1]: each for each in _escaped(self.all_sets)}
        self._sets_in_strings: dict[frozenset[Bounds], frozenset[Bounds]] = {}
        # Under a smaller limit, the required entries might not fit where a plan puts them. States tell where they do.
        required = words.rules.required
        self._least_counted_items = len(required) + 1
        self._least_counted_characters = sum(max(map(len, choices)) + 2 for choices in required)
        self.all_sets = {*self.all_sets, *_sets_of("".join(self._escapes)), only(QUOTE)}
        self.start = self.start._replace(reading=None)

    def kind(self, character: str) -> Hashable:
        return character if character in _STRUCTURE else character < " ", super().kind(character)

    def facts(self, state: State) -> Facts:
        is_between_values = not (state.syntax.is_in_string or state.healed)
        after_a_space = self._derivatives.after(state.rest, ord(" "))
        takes_null = is_between_values and any(self._begins_null(rest) for rest in (state.rest, after_a_space))
        facts = super().facts(state)
        return facts._replace(takes_null=takes_null, is_whole_json=facts.may_end)

    def _begins_null(self, rest: Expression) -> bool:
        return self._derivatives.after(rest, ord("n")) is not NOTHING

    def _next_sets(self, state: State) -> frozenset[Bounds]:
        if begun := state.syntax.escape:
            return _sets_of(escape[len(begun)] for escape in self._escapes if escape.startswith(begun))
        sets = super()._next_sets(state)
        if sets not in self._sets_in_strings:
            may_escape = any(holds(bounds, ord(each)) for bounds in sets for each in self._escapes.values())
            marks = _sets_of('"' if only(QUOTE) in sets else "") | _sets_of("\\" if may_escape else "")
            self._sets_in_strings[sets] = sets | marks
        return self._sets_in_strings[sets]

    def _read(self, state: State, character: str) -> Read:
        syntax = state.syntax
        if not syntax.is_in_string:
            return self._after_structure(state, character)
        if syntax.escape or character == "\\":
            escape = syntax.escape + character
            if escape not in self._escapes:
                is_begun = any(whole.startswith(escape) for whole in self._escapes)
                return (state._replace(syntax=syntax._replace(escape=escape)), 0) if is_begun else None
            state = state._replace(syntax=syntax._replace(escape=""))
            character = self._escapes[escape]
        elif character == '"':
            return self._after_string(state)
        elif character < " ":
            return None
        following = self._after_content(state, character)
        return following and (following, Change.counting(_OF_CHARACTERS) if syntax.counts_characters else 0)

    def _after_string(self, state: State) -> Read:
        rest = self._derivatives.after(state.rest, QUOTE)
        of_words = Facts(may_end=True) if state.reading is None else self._words.facts(state.reading)
        if rest is NOTHING or not of_words.may_end:
            return None
        return State("", rest, None, state.met | of_words.pending, _Syntax(state.syntax.containers)), 0

    def _after_structure(self, state: State, character: str) -> Read:
        code = QUOTE if character == '"' else code_of(character)
        rest = self._derivatives.after(state.rest, code)
        if rest is NOTHING:
            return None
        if character in '"[{':
            return self._opened(state, character, code)
        containers = state.syntax.containers
        if character in "]}":
            return state._replace(rest=rest, syntax=_Syntax(containers[:-1])), 0
        if character != ",":
            return state._replace(rest=rest), 0
        bracket, counter = containers[-1]
        following = state._replace(rest=rest, syntax=_Syntax(containers, expects_key=bracket == "{"))
        return following, 0 if counter == _UNCOUNTED else Change.counting(counter)

    def _opened(self, state: State, character: str, code: int) -> Read:
        """Opens a string or a container, and sets a counter to its limit if there is one to spare."""
        containers = state.syntax.containers
        limit = self._derivatives.limit(state.rest, code) or 0
        if character == '"':
            counter = _OF_CHARACTERS
            is_counted = limit > self._least_counted_characters
            reading = None if state.syntax.expects_key else _NEW_STRING
            syntax = _Syntax(containers, is_in_string=True, counts_characters=is_counted)
        else:
            counter = max([_OF_CHARACTERS, *(outer for _, outer in containers)]) + 1
            is_counted = limit > self._least_counted_items and counter < COUNTERS
            limit -= 1  # It counts the commas.
            reading = None
            syntax = _Syntax((*containers, (character, counter if is_counted else _UNCOUNTED)), character == "{")
        rest = (self._without_limits if is_counted else self._derivatives).after(state.rest, code)
        return State("", rest, reading, state.met, syntax), Change.setting(counter, limit) if is_counted else 0


def _sets_of(characters: Iterable[str]) -> frozenset[Bounds]:
    return frozenset(only(ord(character)) for character in characters)


def _escaped(sets: Iterable[Bounds]) -> set[str]:
    """Returns the characters that are written with a backslash. A model that began `\\u00e9` could not finish it."""
    few = [bounds for bounds in sets if sum(end - first for first, end in ranges(bounds)) <= _NAMED_AMONG]
    named = {
        chr(code) for code in range(ord(" ")) if any(holds(bounds, code) for bounds in few if bounds[0] < ord(" "))
    }
    return named | set(_USUALLY_ESCAPED)
