"""From a writer's rules to a `Writer` for one model."""

import functools
import itertools
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import NamedTuple, cast

import cachetools
import numpy as np
from jaxtyping import Bool, Float

from jaxctrl.constraints.matching import MARK, is_in_word, marked
from jaxctrl.constraints.padding import padded_writer
from jaxctrl.constraints.readers import Opening, Reader, WordReader, begun_in, could_obstruct
from jaxctrl.constraints.rules import LONGEST_ENTRY, Context, Rules, patterns_of
from jaxctrl.constraints.vocabulary import Vocabulary, vocabulary_of
from jaxctrl.constraints.writing import cases, lexicons
from jaxctrl.constraints.writing.cases import Case, in_case
from jaxctrl.constraints.writing.closing import QUOTES, At, Closing
from jaxctrl.constraints.writing.counts import PATTERN, TEXT, UNITS, Count
from jaxctrl.constraints.writing.drafts import UNLIMITED, Draft, Tally, steady_gain
from jaxctrl.constraints.writing.occurrences import Characters, InOrder, Occurrences
from jaxctrl.constraints.writing.rules import Writing
from jaxctrl.constraints.writing.searches import Matches
from jaxctrl.constraints.writing.tables import MOST_MOVES, Reached, Table
from jaxctrl.constraints.writing.units import counter_of
from jaxctrl.core.decoding.writing.lexicon import Lexicon
from jaxctrl.core.decoding.writing.tallies import Role
from jaxctrl.core.decoding.writing.writer import Writer
from jaxctrl.errors import JaxctrlError, require
from jaxctrl.models.pretrained import Pretrained

_FILLERS = ("more", "too", "again", "still", "thus", "by", "if")
"""A plan pads with one of these, or of the listed words. Only a text that is out of tokens ever shows it."""

_FILLERS_TRIED = 3
_PIECES = {"bullets": "\n- {}", "paragraphs": "\n\n{}", "lines": "\n{}", "sentences": " {}.", "words": " {}"}
_ROLES = {"words": Role.WORDS, "sentences": Role.SENTENCES}
_STOPS = (".!", "!", ".", "")
_PROMPT_TAIL = 4 * LONGEST_ENTRY
_REMEMBERED_MOVES = 4 * MOST_MOVES
_REMEMBERED_WRITERS = 16

MakeReader = Callable[..., Reader]


class _Beginning(NamedTuple):
    """What the rules must know of a prompt.

    Attributes:
        lead: What comes before the opening: the prompt's healed end, or a space after its last word.
        tail: The end of its marked text, in which a banned entry may have begun.
    """

    healed: str
    lead: str
    is_after_a_word: bool
    tail: str


class WriterCompiler:
    """Builds the tables of a writer's rules for one model. Each rule's own table is built once."""

    def __init__(self, pretrained: Pretrained, is_special: Bool[np.ndarray, "vocab"]) -> None:
        self.pretrained = pretrained
        self.plain = vocabulary_of(pretrained)
        self.unusable = is_special | self.plain.straddles
        tables = cachetools.LRUCache[Hashable, Table](_REMEMBERED_MOVES, lambda table: table.targets.size)
        self.table = cachetools.cached(tables)(self._new_table)
        self.lexicon = functools.lru_cache(_REMEMBERED_WRITERS)(self._new_lexicon)
        self._vocabulary = functools.cache(self._new_vocabulary)
        self._writer = functools.lru_cache(_REMEMBERED_WRITERS)(self._new_writer)

    def compile(self, rules: Rules, context: Context) -> tuple[Writer, int]:
        """Returns the tables, and the fewest tokens in which they are sure to be met. Refuses rules that clash."""
        prompt = context.prompt.removesuffix(context.healed)[-_PROMPT_TAIL:] if context.is_open else ""
        follows_text = bool(prompt) and not context.healed and not prompt[-1].isspace()
        tail = begun_in(patterns_of(rules.banned), MARK + marked(prompt + context.healed)) if rules.banned else MARK
        lead = " " if follows_text else context.healed
        return self._writer(rules, _Beginning(context.healed, lead, follows_text and is_in_word(prompt[-1]), tail))

    def _new_writer(self, rules: Rules, beginning: _Beginning) -> tuple[Writer, int]:
        drafter = _Drafter(self, rules, beginning)
        faults = []
        for draft, lexicon in drafter.drafts():
            if (fault := draft.fault()) is None:
                return padded_writer(draft.writer(lexicon)), draft.size
            faults.append(fault)
        raise JaxctrlError(faults[0])

    def _new_table(self, case: Case | None, healed: str, make: MakeReader, *arguments: Hashable) -> Table:
        return Table(make(*arguments), healed, self._vocabulary(case), self.unusable)

    def _new_vocabulary(self, case: Case | None) -> Vocabulary:
        if case is None:
            return self.plain
        return Vocabulary([in_case(text, case).encode(errors="surrogateescape") for text in self.plain.texts])

    def _new_lexicon(self, words: frozenset[str], between: str, is_after_a_word: bool) -> Lexicon:
        return lexicons.lexicon_of(words, between, self.plain, is_after_a_word)


class _Drafter:
    """Tries fillers, stops and separators in turn, since any of them may be what another rule forbids."""

    def __init__(self, compiler: WriterCompiler, rules: Rules, beginning: _Beginning) -> None:
        assert rules.writing is not None
        self._compiler = compiler
        self._rules = rules
        self._writing: Writing = rules.writing
        self._beginning = beginning
        closing = self._writing.closing
        self._of_closing = (closing, self._writing.case == "lower", closing in self._writing.opening)
        self._closing = Closing(*self._of_closing)
        self._needs_a_stop = rules.whole_sentences and not closing
        self._tokens = functools.cache(compiler.pretrained.continuation_tokens)
        self._require_writable("starts_with", self._writing.opening)
        self._require_writable("ends_with", self._writing.closing)

    def drafts(self) -> Iterator[tuple[Draft, Lexicon | None]]:
        """Yields drafts, the most natural first."""
        table = self._table(Closing, *self._of_closing)
        for filler in self._fillers():
            liking = self._liking(filler)
            tallies = [self._first_tally(table), *self._counted(filler, liking)]
            pieces = [self._text(tally.piece) for tally in tallies]
            for stops, separator in itertools.product(_STOPS, self._separators()):
                written = " ".join([*pieces, stops, *QUOTES.values(), self._closing.text])
                endings = [self._ending(cast(At | None, state), stops, separator) for state in table.states]
                yield Draft([*tallies, *self._guards(written)], endings, liking), self._lexicon(written)

    def _ending(self, state: At | None, stops: str, separator: str) -> tuple[int, ...]:
        if state is None:
            return ()
        return tuple(self._tokens(self._closing.ending(state, stops, separator, self._needs_a_stop)))

    def _first_tally(self, table: Table) -> Tally:
        writing = self._writing
        texts = {"starts_with": writing.opening, "ends_with": writing.closing}
        names = [f"{option} {text!r:.40}" for option, text in texts.items() if text]
        if self._needs_a_stop:
            names.append("whole_sentences")
        lead = self._beginning.lead
        if writing.opening[:1].isspace() or writing.opening[:1] in ",.;:!?":
            lead = self._beginning.healed
        opening = self._tokens(lead + writing.opening) if writing.opening else []
        return Tally(" and ".join(names), table, least=int(bool(writing.closing) or self._needs_a_stop), piece=opening)

    def _counted(self, filler: str, liking: Float[np.ndarray, "vocab"]) -> Iterator[Tally]:
        """Yields blocks first and words last, since a piece must add little to the tallies before its own."""
        order = (*UNITS[:3], TEXT, PATTERN, *UNITS[3:])
        counts = sorted(self._writing.counts, key=lambda count: order.index(count.unit))
        yield from (self._of_count(count, filler, liking) for count in counts if count.unit not in _ROLES)
        yield from self._required()
        yield from (self._of_count(count, filler, liking) for count in counts if count.unit in _ROLES)

    def _of_count(self, count: Count, filler: str, liking: Float[np.ndarray, "vocab"]) -> Tally:
        table = self._table_of(count)
        piece: Sequence[int] = ()
        if count.least and count.unit == PATTERN:
            piece = self._example(table, filler, liking)
        elif count.least and count.unit == TEXT:
            piece = self._entry(f"The count {count}", (count.source,))
        elif count.least:
            piece = self._tokens(_PIECES[count.unit].format(filler))
        role = _ROLES.get(count.unit, Role.BLOCK if count.unit in UNITS else Role.OTHER)
        most = UNLIMITED if count.most is None else count.most
        return Tally(f"the count {count}", table, count.least, most, piece, role)

    def _table_of(self, count: Count) -> Table:
        if count.unit == TEXT:
            return self._table(Occurrences, (count.source,))
        return self._table(Matches, count.source) if count.unit == PATTERN else self._table(counter_of, count.unit)

    def _required(self) -> Iterator[Tally]:
        required = self._rules.required
        pieces = [self._entry("require", choices) for choices in required]
        if self._rules.in_order:
            yield Tally("what is required", self._table(InOrder, required), 1, piece=[*itertools.chain(*pieces)])
            return
        for choices, piece in zip(required, pieces, strict=True):
            yield Tally(f"the required {choices[0]!r}", self._table(Occurrences, choices), 1, piece=piece)

    def _guards(self, written: str) -> Iterator[Tally]:
        """Yields the tallies that only forbid. `written` has all the words that a plan may write."""
        closing = self._closing
        if closing.stands_alone:
            table = self._table(Occurrences, (closing.text,))
            in_opening = table.total(table.after(self._tokens(self._writing.opening), Reached(table.first_node)))
            yield Tally("a closing that comes once", table, most=1 + in_opening)
        if obstacles := could_obstruct(Rules(required=((written,),), banned=self._rules.banned)):
            name = f"the ban of {', '.join(map(repr, obstacles)):.80}"
            yield Tally(name, self._table(_without, obstacles, begun_in(patterns_of(obstacles), self._beginning.tail)))
        if case := self._writing.case:
            yield Tally(f"the case {case}", self._table(Characters, cases.characters_of(case)))

    def _entry(self, name: str, choices: tuple[str, ...]) -> list[int]:
        """Returns the tokens of the first choice that no other rule stands in the way of, or else of the first."""
        writable = [choice for choice in choices if not self._obstacle(choice)] or choices
        self._require_writable(name, writable[0])
        return self._harmless([self._tokens(" " + in_case(choice, self._writing.case)) for choice in writable])[0]

    def _example(self, table: Table, filler: str, liking: Float[np.ndarray, "vocab"]) -> list[int]:
        """Returns a short match of a pattern. It begins at a boundary, so that it lengthens no word."""
        word = self._tokens(f" {filler}")
        ways = table.ways_to_a_rise(liking)
        examples = []
        for lead in (self._tokens(" "), self._tokens("\n"), []):
            node = table.after(word + lead, Reached(table.first_node)).node
            example = lead + table.along(ways, node)
            if example and self._compiler.plain.is_boundary[example[0]] and not self._obstacle(self._text(example)):
                examples += [example, example + word]
        rising = [example for example in examples if steady_gain(table, example) > 0]
        return min(rising, key=len, default=[])

    def _fillers(self) -> list[str]:
        listed = self._writing.only_words
        words = sorted(listed, key=lambda word: (word not in _FILLERS, len(word) < 3, len(word), word)) or _FILLERS
        usable = list(itertools.islice((word for word in words if word.isalpha() and not self._obstacle(word)), 50))
        require(usable, "The bans leave no common or listed word to write. Ban less, or list more.")
        by_tokens = {tuple(self._tokens(f" {word}")): word for word in usable}
        return [by_tokens[tuple(tokens)] for tokens in self._harmless(list(map(list, by_tokens)))[:_FILLERS_TRIED]]

    def _harmless(self, pieces: list[list[int]]) -> list[list[int]]:
        """Puts first the pieces that add least to the texts and patterns whose count has a most."""
        return sorted(pieces, key=lambda piece: sum(steady_gain(table, piece) for table in self._limited))

    @functools.cached_property
    def _limited(self) -> list[Table]:
        counts = self._writing.counts
        return [self._table_of(count) for count in counts if count.most is not None and count.unit not in UNITS]

    def _liking(self, filler: str) -> Float[np.ndarray, "vocab"]:
        """Ranks the tokens for a plan's use: the filler, then common ones, and last those that a rule limits."""
        liking = np.where(self._compiler.unusable, -np.inf, self._compiler.plain.unigram)
        for table in self._limited:
            liking -= table.rises[table.first_node, table.classes] > 0
        if self._writing.only_words:
            for token, text in enumerate(self._compiler.plain.texts):
                if not self._writing.only_words.issuperset(lexicons.words_in(text)):
                    liking[token] -= 1
        liking[self._tokens(f" {filler}")[0]] = 1
        return liking

    def _separators(self) -> list[str]:
        """Returns what may stand before the closing. It takes a paragraph of its own, unless those are counted."""
        if not self._closing.stands_alone:
            return [" "]
        writing = self._writing
        first = "\n" if writing.count_of("lines") else " " if writing.count_of("paragraphs") else "\n\n"
        return list(dict.fromkeys([first, "\n", " "]))

    def _lexicon(self, written: str) -> Lexicon | None:
        if not self._writing.only_words:
            return None
        between = "".join(sorted({*lexicons.PUNCTUATION, *written, *self._beginning.healed}))
        return self._compiler.lexicon(self._writing.only_words, between, self._beginning.is_after_a_word)

    def _require_writable(self, name: str, text: str) -> None:
        obstacle = self._obstacle(text)
        require(not obstacle, f"{name} has {text!r:.60}, {obstacle}. Change one of the two.")

    def _obstacle(self, text: str) -> str | None:
        """Says which ban or list keeps a text from being written."""
        if self._rules.banned and patterns_of(self._rules.banned).found_in(text):
            return "which holds a banned entry"
        listed = self._writing.only_words
        unlisted = [word for word in lexicons.words_in(text) if listed and word not in listed]
        return f"but only_words lacks {unlisted[0]!r}" if unlisted else None

    def _table(self, make: MakeReader, *arguments: Hashable) -> Table:
        return self._compiler.table(self._writing.case, self._beginning.healed, make, *arguments)

    def _text(self, tokens: Sequence[int]) -> str:
        spelt = "".join(self._compiler.plain.texts[token] for token in tokens)
        return spelt.encode(errors="surrogateescape").decode(errors="replace")


def _without(banned: tuple[str, ...], begun: str) -> Reader:
    return WordReader(Rules(), banned, Opening(banned=begun))
