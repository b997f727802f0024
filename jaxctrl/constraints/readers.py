"""State machines that read a text a character at a time, and say whether it could end there."""

import functools
import operator
from collections.abc import Collection, Hashable, Iterable, Sequence
from typing import Any, NamedTuple, Protocol, Self

from jaxctrl.constraints import sentences
from jaxctrl.constraints.counting import Change
from jaxctrl.constraints.matching import MARK, Patterns, fold, forms, is_letter, joined, marked, pattern
from jaxctrl.constraints.rules import Rules
from jaxctrl.constraints.shapes.character_sets import Bounds
from jaxctrl.constraints.stops import Begun, Stops
from jaxctrl.core.decoding.automaton import NO_TOKEN

UNKNOWN = "\ud801"
"""A character that tokens split and that no entry has. It may be in a word or not, so the worse is assumed."""

FIXED = "\ud802"
"""The action that writes a template's own text."""


class Unknown(str):
    """Equals `UNKNOWN`. To a shape's sets, it is `like` the character with that code point."""

    like: int

    def __new__(cls, like: int) -> Self:
        character = super().__new__(cls, UNKNOWN)
        character.like = like
        return character


def code_of(character: str) -> int:
    """Returns the code point by which a set of characters takes this one."""
    return character.like if isinstance(character, Unknown) else ord(character)


Read = tuple[Hashable, int | Change] | None
"""The next state, and the bits of the entries that are now complete or what is counted. None if it is not allowed."""


class Facts(NamedTuple):
    """What holds at a state, as in `Automaton`. `may_end` leaves aside the entries that are no part of the state.

    `part` is the ordered entry that is due, or the template's gap, in which so many `words` have begun.
    """

    may_end: bool = False
    is_lasting: bool = False
    is_final: bool = False
    ends_in_banned_word: bool = False
    revokes: bool = False
    pending: int = 0
    fixed: int = NO_TOKEN
    is_in_character: bool = False
    has_shape: bool = False
    part: int = -1
    words: int = -1
    takes_null: bool = False
    is_whole_json: bool = False


class Reader(Protocol):
    """A state machine that tells characters apart only by their `kind`, and by which of `all_sets` they are in.

    Of the characters that tokens split, it knows its `letters`. It reads any other as `Unknown`.
    """

    letters: str
    all_sets: Collection[Bounds]

    @property
    def start(self) -> Hashable:
        """The first state."""

    def kind(self, character: str) -> Hashable:
        """Returns all that it cares about in a character, beside its sets."""

    def sets(self, state: Any) -> frozenset[Bounds] | None:
        """Returns the sets that matter at a state, outside which no character may come. None allows any."""

    def read(self, state: Any, character: str) -> Read:
        """Reads one character."""

    def facts(self, state: Any) -> Facts:
        """Says what holds at a state."""


class Opening(NamedTuple):
    """What a reader must know of the prompt.

    Attributes:
        healed: The end of the prompt, which the first token writes again.
        inside_a_word: The prompt ends in a letter.
        banned: The tail of a banned entry that the prompt has begun.
    """

    healed: str = ""
    inside_a_word: bool = False
    banned: str = MARK


class _Stopped(NamedTuple):
    is_clean: bool


class Reading(NamedTuple):
    """Where a `WordReader` stands. `required` and `banned` are tails.

    The note of each of the `stops` is whether the text could end before it.
    """

    healed: str
    required: str
    banned: str
    stops: Begun = ()
    after_letter: bool = False
    sentence: Hashable = sentences.Ending.SPACE


class WordReader:
    """Follows the required entries, the endings, and those of the banned entries that it is given."""

    def __init__(self, rules: Rules, banned: Sequence[str], opening: Opening) -> None:
        self.rules = rules
        self.stops = Stops(rules.stops)
        self.required = Patterns(rules.entries)
        self.banned = Patterns(banned)
        self.bits: dict[str, int] = {}
        for index, choices in enumerate(rules.required):
            self.bits |= {each: self.bits.get(each, 0) | 1 << index for each in Patterns(choices).needs_boundary}
        self.letters = "".join([*rules.entries, *banned, *rules.stops, opening.healed])
        self._folded = set("".join(map(fold, self.letters + (sentences.LETTERS if rules.whole_sentences else ""))))
        self._folded |= {
            each for entry in (*rules.entries, *banned, *rules.stops) for each in marked("".join(forms(entry)))
        }
        self._literal = {*opening.healed, *filter(str.isspace, "".join(rules.stops))}
        self.all_sets: Collection[Bounds] = ()
        self.start = Reading(opening.healed, "" if opening.inside_a_word else MARK, opening.banned)

    def kind(self, character: str) -> Hashable:
        shape = tuple(
            each if each in self._folded or each in " \u0307" else is_letter(each) for each in fold(character)
        )
        return shape, character in self._literal and character, self.rules.whole_sentences and sentences.kind(character)

    def sets(self, state: Hashable) -> None:
        return None

    def read(self, state: Reading | _Stopped, character: str) -> tuple[Any, int] | None:
        if character == FIXED:
            return None
        if isinstance(state, _Stopped):
            return state, 0
        if state.healed:
            return (state._replace(healed=state.healed[1:]), 0) if character == state.healed[0] else None
        if not (piece := marked(character)):
            return state, 0
        if character == UNKNOWN and self.stops.pending(state.stops):
            return None
        stops, after_letter, ended = self._stops(state, character)
        is_boundary = character != UNKNOWN and piece.startswith(MARK)
        complete = (each for each in self.required.ending(state.required) if is_boundary or each.endswith(MARK))
        # An entry that ends inside a stop would be cut off with it.
        is_in_stop = state.stops and (ended or any(place > len(fold(character)) for _, place, _ in stops))
        hits = 0 if is_in_stop else self._bits(complete)
        if ended:
            return _Stopped(ended[0]), hits
        if self.banned.is_complete_in(banned := joined(state.banned, piece)):
            return None
        following = Reading(
            healed="",
            required="" if character == UNKNOWN else self.required.tail(joined(state.required, piece)),
            banned=self.banned.tail(banned),
            stops=stops,
            after_letter=after_letter,
            sentence=sentences.after(state.sentence, character) if self.rules.whole_sentences else state.sentence,
        )
        return following, hits

    def facts(self, state: Reading | _Stopped) -> Facts:
        if isinstance(state, _Stopped):
            return Facts(may_end=state.is_clean, is_final=True)
        ends_in_banned_word = bool(self.banned.ending(state.banned))
        stopped = self.stops.pending(state.stops)
        is_whole = not self.rules.whole_sentences or sentences.is_end(state.sentence)
        return Facts(
            may_end=stopped[0] if stopped else is_whole and not ends_in_banned_word,
            is_lasting=not state.stops,
            ends_in_banned_word=ends_in_banned_word,
            revokes=state.sentence == sentences.Ending.REVOKED,
            pending=0 if stopped else self._bits(self.required.ending(state.required)),
        )

    def _bits(self, patterns: Iterable[str]) -> int:
        return functools.reduce(operator.or_, map(self.bits.__getitem__, patterns), 0)

    def _stops(self, state: Reading, character: str) -> tuple[Begun, bool, list[bool]]:
        if not self.rules.stops:
            return (), False, []
        return self.stops.read(state.stops, state.after_letter, character, self.facts(state).may_end)


class OrderedReader:
    """Counts a required entry only when it is due. How many have come is part of the state."""

    def __init__(self, words: WordReader) -> None:
        self._words = words
        self.letters = words.letters
        self.all_sets = words.all_sets
        self.start = (0, words.start)

    def kind(self, character: str) -> Hashable:
        return self._words.kind(character)

    def sets(self, state: Hashable) -> None:
        return None

    def read(self, state: tuple[int, Reading], character: str) -> Read:
        met, reading = state
        read = self._words.read(reading, character)
        return read and ((met + (read[1] >> met & 1), read[0]), 0)

    def facts(self, state: tuple[int, Reading]) -> Facts:
        met = state[0]
        own = self._words.facts(state[1])
        met += own.pending >> met & 1
        has_all = met == len(self._words.rules.required)
        return own._replace(may_end=own.may_end and has_all, pending=0, part=-1 if has_all else met)


def begun_in(banned: Patterns, text: str) -> str:
    """Returns the tail that marked text leaves for a reader. A match that is whole in it is not the reader's."""
    tail = banned.tail(text)
    return MARK if not tail or banned.is_complete_in(tail + MARK) else tail


def could_obstruct(rules: Rules) -> tuple[str, ...]:
    """Returns the banned entries that the plan must know of.

    The shortest way to an acceptable text might complete them, or they might lie partly in a template's own text.
    A shape decides where they count, and a pattern may leave no way round them.
    """
    if rules.shape or (rules.template and rules.template.has_patterns):
        return rules.banned
    if not (rules.required or rules.stops or rules.whole_sentences or rules.template):
        return ()
    needed = marked(" ".join([" ", *rules.entries, *rules.stops, sentences.ENDS if rules.whole_sentences else ""]))
    pieces = (
        [marked(piece) + ("" if piece.endswith(" ") else MARK) for piece in rules.template.pieces[1:]]
        if rules.template
        else []
    )

    def obstructs(entry: str) -> bool:
        whole = pattern(entry).rstrip(MARK) + MARK
        cuts = range(2, len(whole) - 1)
        # A banned letter's token may be the only way to spell the inside of a word.
        is_needed_letter = len(whole) == 3 and whole[1] in needed
        return (
            is_needed_letter
            or MARK + whole[:-1].rpartition(MARK)[2] in needed
            or any(
                piece in whole or any(piece.endswith(whole[: cut + 1]) or piece.startswith(whole[cut:]) for cut in cuts)
                for piece in pieces
                if piece.strip(MARK + " ")
            )
        )

    return tuple(filter(obstructs, rules.banned))
