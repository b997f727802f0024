"""The state machine of a reply that may be words, and may turn into calls of tools."""

from collections.abc import Collection, Hashable
from typing import NamedTuple, cast

from jaxctrl.constraints.readers import Facts, Read, WordReader
from jaxctrl.constraints.shapes.character_sets import Bounds, only
from jaxctrl.constraints.shapes.expressions import (
    ANY_TEXT,
    Expression,
)
from jaxctrl.constraints.shapes.reader import JsonReader, PatternReader, State
from jaxctrl.models.tool_calls import CallFormat


class _Words(NamedTuple):
    """The state before any call. `begun` is as much of the trigger as the text ends with; None if no call can come."""

    begun: str | None
    text: State


class CallReader:
    """Reads any words up to the trigger, and from there on only valid calls."""

    def __init__(self, calls: Expression, spelling: CallFormat, words: WordReader) -> None:
        self._spelling = spelling
        self._trigger = spelling.trigger
        self._of_words = PatternReader(ANY_TEXT, words)
        self._of_calls = JsonReader(calls, words)
        self._trigger_sets = frozenset(only(ord(character)) for character in f"{self._trigger} \n")
        self.letters = words.letters
        self.all_sets: Collection[Bounds] = {*self._of_words.all_sets, *self._of_calls.all_sets, *self._trigger_sets}
        self.start = _Words("", self._of_words.start)

        self._triggered = self._of_calls.start
        for character in self._trigger:
            read = self._of_calls.read(self._triggered, character)
            assert read is not None
            self._triggered = cast(State, read[0])

    def kind(self, character: str) -> Hashable:
        return self._of_calls.kind(character), character.isspace()

    def sets(self, state: _Words | State) -> frozenset[Bounds]:
        if isinstance(state, _Words):
            return self._of_words.sets(state.text) | self._trigger_sets
        return self._of_calls.sets(state)

    def read(self, state: _Words | State, character: str) -> Read:
        if not isinstance(state, _Words):
            return self._of_calls.read(state, character)
        begun = None if state.begun is None else self._begun_in(state.begun + character)
        if begun == self._trigger:
            return self._triggered, 0
        read = self._of_words.read(state.text, character)
        return read and (_Words(begun, cast(State, read[0])), 0)

    def facts(self, state: _Words | State) -> Facts:
        return self._of_words.facts(state.text) if isinstance(state, _Words) else self._of_calls.facts(state)

    def _begun_in(self, text: str) -> str | None:
        if self._spelling.may_follow_text:
            return next(text[start:] for start in range(len(text) + 1) if self._trigger.startswith(text[start:]))
        return text.lstrip() if self._trigger.startswith(text.lstrip()) else None
