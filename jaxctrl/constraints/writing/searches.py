"""The reader that counts a pattern's matches as `re.findall` does, in one pass (Thompson 1968; Pike's priorities)."""

import re
from collections.abc import Hashable, Iterator
from re import _compiler, _parser  # type: ignore[attr-defined]
from typing import NamedTuple

from jaxctrl.constraints.readers import Facts, code_of
from jaxctrl.constraints.shapes import character_sets, patterns
from jaxctrl.constraints.shapes.character_sets import EVERY, Bounds, holds, only
from jaxctrl.constraints.shapes.patterns import Item
from jaxctrl.constraints.writing.units import Counter
from jaxctrl.errors import JaxctrlError, require

_MOST_INSTRUCTIONS = 1000
_MATCH = 0
_EDGE = "edge"
_LINE_BREAK = "line break"
_WORD = "word"
_OTHER = "other"
_ANCHORS = ("AT_BEGINNING", "AT_BEGINNING_STRING", "AT_END", "AT_END_STRING", "AT_BOUNDARY", "AT_NON_BOUNDARY")


class _Instruction(NamedTuple):
    """Takes a character of some `bounds`, or checks an `anchor`, or neither. Then come the `following`, best first."""

    following: tuple[int, ...] = ()
    bounds: Bounds | None = None
    anchor: str = ""


class _Search(NamedTuple):
    """The instructions that may still lengthen a match, best first; and the matches that stand if none does."""

    threads: tuple[int, ...] = ()
    matches: int = 0


class _State(NamedTuple):
    """Each search begins where the match of the one before would end. `before` is the kind of the last character."""

    searches: tuple[_Search, ...] = (_Search(),)
    before: str = _EDGE


class Matches(Counter):
    """Counts the matches of a pattern, in which `^` and `$` stand for the edges of a line."""

    letters = ""
    start = _State()

    def __init__(self, pattern: str) -> None:
        self._pattern = pattern
        parsed = patterns.parsed(pattern, typed=pattern)
        require(
            parsed.getwidth()[0], f"The pattern {pattern!r:.80} matches empty text, which is everywhere. Reword it."
        )
        self._program = [_Instruction()]
        self._word_characters: Bounds = ()
        self._first = self._compiled(list(parsed), parsed.state.flags, _MATCH)
        self._has_anchors = any(each.anchor for each in self._program)
        sets = {each.bounds for each in self._program} | {EVERY, only(ord("\n")), self._word_characters}
        self.all_sets = frozenset(filter(None, sets))

    def kind(self, character: str) -> None:
        return None

    def sets(self, state: _State) -> frozenset[Bounds]:
        return frozenset(self.all_sets)

    def step(self, state: _State, character: str) -> tuple[Hashable, int]:
        code = code_of(character)
        kind = _LINE_BREAK if character == "\n" else _WORD if holds(self._word_characters, code) else _OTHER
        *earlier, last = (self._advanced(search, code) for search in self._before_reading(state, kind))
        gain = 0
        alive: list[_Search] = []
        for search in earlier:
            if search.threads:
                alive.append(search)
            elif alive:
                alive[-1] = alive[-1]._replace(matches=alive[-1].matches + search.matches)
            else:
                gain += search.matches
        return _State((*alive, last), kind if self._has_anchors else _EDGE), gain

    def facts(self, state: _State) -> Facts:
        return Facts(may_end=True, pending=sum(search.matches for search in self._before_reading(state, _EDGE)))

    def _before_reading(self, state: _State, after: str) -> list[_Search]:
        """Follows every thread up to a character. A match ends the worse threads, and all later searches."""
        seen: set[int] = set()
        searches: list[_Search] = []
        pending = list(state.searches)
        while pending:
            search = pending.pop(0)
            threads = search.threads if pending else (*search.threads, self._first)
            waiting = []
            for place in self._reached(threads, state.before, after, seen):
                if place == _MATCH:
                    search = search._replace(matches=1)
                    pending = [_Search()]
                    break
                waiting.append(place)
            searches.append(search._replace(threads=tuple(waiting)))
        return searches

    def _reached(self, threads: tuple[int, ...], before: str, after: str, seen: set[int]) -> Iterator[int]:
        stack = list(reversed(threads))
        while stack:
            place = stack.pop()
            if place in seen:
                continue
            seen.add(place)
            instruction = self._program[place]
            if place == _MATCH or instruction.bounds is not None:
                yield place
            elif not instruction.anchor or _is_at(instruction.anchor, before, after):
                stack += reversed(instruction.following)

    def _advanced(self, search: _Search, code: int) -> _Search:
        taking = (self._program[place] for place in search.threads)
        following = (each.following[0] for each in taking if holds(each.bounds or (), code))
        return search._replace(threads=tuple(dict.fromkeys(following)))

    def _compiled(self, items: list[Item], flags: int, following: int) -> int:
        """Adds the instructions of some items, which lead on to `following`. Returns the first."""
        for item in reversed(items):
            following = self._of_item(item, flags, following)
        return following

    def _of_item(self, item: Item, flags: int, following: int) -> int:
        _, value = item
        match name := patterns.name_of(item):
            case "BRANCH":
                return self._added(
                    _Instruction(tuple(self._compiled(list(each), flags, following) for each in value[1]))
                )
            case "SUBPATTERN":
                _, added, removed, inner = value
                return self._compiled(list(inner), _compiler._combine_flags(flags, added, removed), following)
            case "MAX_REPEAT" | "MIN_REPEAT":
                return self._of_repeat(item, flags, following)
            case _ if name in _ANCHORS:
                if name.endswith("BOUNDARY"):
                    self._word_characters = character_sets.matched_by(re.compile(r"\w+", flags & re.ASCII))
                return self._added(_Instruction((following,), anchor=name))
            case _ if name in patterns.CLASSES:
                return self._added(_Instruction((following,), patterns.members(item, flags)))
        raise JaxctrlError(
            f"The pattern {self._pattern!r:.80} has a look-around, a reference or an atomic group, "
            "which we cannot count. Reword it."
        )

    def _of_repeat(self, item: Item, flags: int, following: int) -> int:
        least, most, inner = item[1]
        require(
            most == 1 or inner.getwidth()[0],
            f"The pattern {self._pattern!r:.80} repeats a part that matches empty text. Reword it.",
        )

        def choice(again: int) -> _Instruction:
            return _Instruction((again, following) if patterns.name_of(item) == "MAX_REPEAT" else (following, again))

        first = following
        if most == _parser.MAXREPEAT:
            first = self._added(_Instruction())
            self._program[first] = choice(self._compiled(list(inner), flags, first))
        else:
            for _ in range(most - least):
                first = self._added(choice(self._compiled(list(inner), flags, first)))
        for _ in range(least):
            first = self._compiled(list(inner), flags, first)
        return first

    def _added(self, instruction: _Instruction) -> int:
        is_small = len(self._program) < _MOST_INSTRUCTIONS
        require(is_small, f"The pattern {self._pattern!r:.80} is too large to count. Lower its own counts.")
        self._program.append(instruction)
        return len(self._program) - 1


def _is_at(anchor: str, before: str, after: str) -> bool:
    if anchor.endswith("BOUNDARY"):
        return ((before == _WORD) != (after == _WORD)) == (anchor == "AT_BOUNDARY")
    side = before if "BEGINNING" in anchor else after
    return side == _EDGE or (side == _LINE_BREAK and not anchor.endswith("STRING"))
