"""The texts that a prompt holds, letter for letter, as an expression."""

import dataclasses

from jaxctrl.constraints.shapes.expressions import EMPTY, Expression, either, literal, sequence
from jaxctrl.errors import require

FORMAT = "excerpt"
LONGEST_SOURCE = 20_000


@dataclasses.dataclass
class _State:
    """Stands for the excerpts that end at the same places. The longest has `length`, and `link` has shorter ones."""

    length: int
    link: int
    following: dict[str, int]


def excerpts_of(text: str) -> Expression:
    """Matches any part of a text. Its suffix automaton has under two states for a character (Blumer et al. 1985)."""
    require(
        len(text) <= LONGEST_SOURCE,
        f"A prompt with excerpts has up to {LONGEST_SOURCE:,} characters, not {len(text):,}. Give a part of it.",
    )
    states = _suffix_automaton(text)
    rests: dict[int, Expression] = {}
    for number in sorted(range(len(states)), key=lambda number: -states[number].length):
        edges = states[number].following.items()
        rests[number] = either(EMPTY, *(sequence(literal(character), rests[target]) for character, target in edges))
    return rests[0]


def _suffix_automaton(text: str) -> list[_State]:
    states = [_State(0, -1, {})]
    last = 0
    for character in text:
        suffix = last
        last = len(states)
        states.append(_State(states[suffix].length + 1, 0, {}))
        while suffix >= 0 and character not in states[suffix].following:
            states[suffix].following[character] = last
            suffix = states[suffix].link
        if suffix < 0:
            continue

        known = states[suffix].following[character]
        if states[known].length == states[suffix].length + 1:
            states[last].link = known
            continue
        clone = len(states)
        states.append(_State(states[suffix].length + 1, states[known].link, dict(states[known].following)))
        while suffix >= 0 and states[suffix].following.get(character) == known:
            states[suffix].following[character] = clone
            suffix = states[suffix].link
        states[known].link = clone
        states[last].link = clone
    return states
