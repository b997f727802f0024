"""The reader that follows sentences and the closing, and the text that ends well from each of its states."""

from collections.abc import Hashable
from typing import NamedTuple

from jaxctrl.constraints.readers import Facts
from jaxctrl.constraints.sentences import CLOSERS
from jaxctrl.constraints.writing.units import STOPS, UNSPACED_STOPS, Counter, Sentence, Sentences

_PUNCTUATION = STOPS + UNSPACED_STOPS + ",;:"
QUOTES = {'"': '"', "\u201c": "\u201d"}
_PARAGRAPH = "\n\n"
_PLAINLY_BEGUN = 4
"""A text that has so many characters of the closing is probably writing it."""


class At(NamedTuple):
    """Where a text stands.

    Attributes:
        gap: The whitespace that it ends with: none, a space, or one or two line breaks.
        matched: For each beginning of the closing that it ends with, how long that is.
        quote: The mark that would close its open quotation, if any.
    """

    sentence: Sentence = Sentence()
    gap: str = ""
    matched: frozenset[int] = frozenset()
    is_whole: bool = False
    is_empty: bool = True
    quote: str = ""

    @property
    def is_line_start(self) -> bool:
        """Whether nothing stands on its last line."""
        return self.is_empty or self.gap.startswith("\n")

    @property
    def progress(self) -> int:
        """How much of the closing it has plainly written."""
        return max((size for size in self.matched if size >= _PLAINLY_BEGUN), default=0)


class Closing(Counter):
    """Its total is 1 where the text ends with the closing; or with none, where it ends with a whole sentence.

    A closing that `stands_alone` begins only after a sentence or a line. One that `is_attached`, such as a quotation
    mark, may begin anywhere. Any other goes on with a sentence, after a space. Nothing may follow one that
    stands alone, unless the text's opening has it too.
    """

    start = At()

    def __init__(self, text: str, is_all_lower: bool, is_in_opening: bool) -> None:
        self.text = text
        self.letters = Sentences.letters + text
        self.is_attached = text[:1] in _PUNCTUATION + CLOSERS
        self.stands_alone = not self.is_attached and (is_all_lower or not text[0].islower())
        self._is_last = self.stands_alone and not is_in_opening

    def kind(self, character: str) -> Hashable:
        return Sentence.kind(character), character in self.text + "".join([*QUOTES, *QUOTES.values()]) and character

    def step(self, state: At, character: str) -> tuple[At, int] | None:
        if self._is_last and len(self.text) in state.matched:
            return None
        sentence, _ = state.sentence.after(character)
        begun = state.matched | {0} if self._may_begin(state) else state.matched
        matched = frozenset(size + 1 for size in begun if self.text[size : size + 1] == character)
        if not character.isspace():
            quote = "" if character == state.quote else state.quote or QUOTES.get(character, "")
            return At(sentence, "", matched, is_whole=bool(sentence.stop), is_empty=False, quote=quote), 0
        gap = (state.gap.strip(" ") + "\n")[: len(_PARAGRAPH)] if character == "\n" else state.gap or " "
        return state._replace(sentence=sentence, gap=gap, matched=matched), 0

    def facts(self, state: At) -> Facts:
        return Facts(may_end=True, pending=int(len(self.text) in state.matched if self.text else state.is_whole))

    def ending(self, state: At, stops: str, separator: str, needs_a_stop: bool) -> str:
        """Returns the text's end: the first of the `stops` that ends its sentence, a `separator` and the closing."""
        if state.matched:
            return self.text[max(state.matched) :]
        goes_on = self.text and (self.text[0] in _PUNCTUATION or not (self.stands_alone or self.is_attached))
        stop = ""
        if not (state.is_whole or goes_on or (state.is_line_start and not needs_a_stop)):
            stop = next((each for each in stops if state.sentence.after(each)[0].stop), "")
        if (stop or (state.is_whole and not state.gap)) and state.quote not in self.text:
            stop += state.quote
        if self.is_attached:
            return stop + self.text
        gap = "" if stop else state.gap
        if state.is_empty or (gap and separator == " "):
            return self.text if gap or not separator else " " + self.text
        return stop + separator[gap.count("\n") :] + self.text

    def _may_begin(self, state: At) -> bool:
        if self.stands_alone:
            return state.is_line_start or (state.is_whole and bool(state.gap))
        return self.is_attached or state.is_empty or bool(state.gap)
