"""From rules to a `Constraint` for one model."""

import functools
import threading
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple, TypeVar, cast

import cachetools
import jax
import numpy as np
from jaxtyping import Array

from jaxctrl.constraints import lifts, planning
from jaxctrl.constraints.ban_tables import BanTables, ban_tables
from jaxctrl.constraints.blanks import BlankReader, gaps_of
from jaxctrl.constraints.matching import MARK, Patterns, is_in_word, marked
from jaxctrl.constraints.options import Shapes
from jaxctrl.constraints.padding import padded_automaton, padded_bans, padded_intents
from jaxctrl.constraints.readers import Facts, Opening, OrderedReader, Reader, WordReader, begun_in, could_obstruct
from jaxctrl.constraints.rules import LONGEST_ENTRY, Context, Rules, listed_words, patterns_of, writing_of
from jaxctrl.constraints.shapes.call_reader import CallReader
from jaxctrl.constraints.shapes.intents import intents_of
from jaxctrl.constraints.shapes.reader import JsonReader, PatternReader
from jaxctrl.constraints.shapes.shape import Shape, shallow, shape_of
from jaxctrl.constraints.transitions import Transitions, transitions
from jaxctrl.constraints.vocabulary import vocabulary_of
from jaxctrl.constraints.writing.compiler import WriterCompiler
from jaxctrl.core.decoding.automaton import NEVER, Automaton
from jaxctrl.core.decoding.bans import ROOT, Bans
from jaxctrl.core.decoding.constraint import Constraint
from jaxctrl.core.decoding.intents import Intents
from jaxctrl.errors import JaxctrlError, require
from jaxctrl.io.sources import Sources
from jaxctrl.io.templates import Gap, Template
from jaxctrl.models.pretrained import Pretrained
from jaxctrl.option_types import AnySchema
from jaxctrl.settings import Values

_REMEMBERED = 256
_REMEMBERED_BANS = 64

_BYTES_OF_SHAPES = 2**29
_NODES_OF_ANY_SHAPE = 50_000
"""A shape may have so many, and one more for each character of its source."""
_PROMPT_TAIL = 4 * LONGEST_ENTRY
_SPARE_TOKENS_OF_AN_ENTRY = 2
_ANY_WORD = "\N{LATIN LETTER INVERTED GLOTTAL STOP}"
"""A letter that begins no entry."""

_BUILDING = threading.RLock()


Built = TypeVar("Built")


def _one_at_a_time(build: Callable[..., Built]) -> Callable[..., Built]:
    """Takes a lock around a build, so that the cap on one table's memory holds for a server's threads together."""

    def locked(*arguments: Hashable) -> Built:
        with _BUILDING:
            return build(*arguments)

    return locked


class _Built(NamedTuple):
    automaton: Automaton
    fewest_tokens: int
    intents: Intents | None = None


def _bytes_of(built: _Built) -> int:
    return min(sum(array.nbytes for array in jax.tree.leaves(built.automaton)), _BYTES_OF_SHAPES)


class Compiled(NamedTuple):
    """The tables of some rules for one prompt, and the fewest tokens in which they are sure to be met."""

    constraint: Constraint
    fewest_tokens: int


class Compiler:
    """Builds the tables of rules for one model. It remembers them, since prompts share their rules and bans."""

    def __init__(self, pretrained: Pretrained) -> None:
        self.pretrained = pretrained
        self.vocabulary = vocabulary_of(pretrained)
        special = (*pretrained.end_tokens, *pretrained.tokenizer.all_special_ids)
        self._is_special = np.isin(np.arange(len(self.vocabulary.texts)), special)
        self._automaton = functools.lru_cache(_REMEMBERED)(_one_at_a_time(self._new_automaton))
        shapes = cachetools.LRUCache[Hashable, _Built](_BYTES_OF_SHAPES, _bytes_of)
        self._shaped = cachetools.cached(shapes, condition=threading.Condition())(_one_at_a_time(self._new_shaped))
        self._bans = functools.lru_cache(_REMEMBERED_BANS)(_one_at_a_time(self._new_bans))
        self._obstacles = functools.lru_cache(_REMEMBERED)(could_obstruct)
        self._writer = _one_at_a_time(WriterCompiler(pretrained, self._is_special).compile)

    def compile(self, rules: Rules, context: Context) -> Compiled:
        """Builds the tables for the text after a prompt."""
        if rules.writing:
            writer, fewest_tokens = self._writer(rules, context)
            of_words = rules._replace(writing=None, whole_sentences=False)
            return Compiled(self.compile(of_words, context).constraint.replace(writer=writer), fewest_tokens)

        prompt, is_open, healed = context
        if rules.shape and rules.shape.has_excerpts:
            rules = rules._replace(shape=rules.shape._replace(prompt=prompt))
        text = marked(prompt) if rules.required else ""
        mentioned = (at for at, choices in enumerate(rules.required) if any(marked(each) in text for each in choices))
        end = prompt[-_PROMPT_TAIL:] if is_open else ""
        begun = begun_in(patterns_of(self._obstacles(rules)), MARK + marked(end))
        opening = Opening(healed, bool(rules.required) and any(map(is_in_word, end[-1:])), begun)
        automaton, fewest_tokens, intents = (
            self._shaped(rules, opening) if rules.shape else self._automaton(rules, opening, tuple(mentioned))
        )
        tables, bans = self._bans(rules.banned) if rules.banned and not rules.shape else (None, None)
        state = tables.state_after(MARK + marked(end.removesuffix(healed))) if tables else ROOT
        first_match = cast(Array, np.array([state], np.int32))
        is_boundary = cast(Array, self.vocabulary.is_boundary)
        kinds = cast(Array, self.vocabulary.kinds)
        return Compiled(Constraint(automaton, bans, first_match, is_boundary, kinds, intents=intents), fewest_tokens)

    def is_ample(self, rules: Rules, length: int) -> bool:
        """Tells whether a length has room for the longest alternative of every entry, by their tokens alone."""
        sizes = (max(len(self.pretrained.word_tokens(entry)) for entry in choices) for choices in rules.required)
        is_of_words = not (rules.shape or rules.writing)
        return is_of_words and sum(size + _SPARE_TOKENS_OF_AN_ENTRY for size in (*sizes, 0)) <= length

    def compile_within(self, length: int, rules: Rules, context: Context) -> Constraint:
        """Builds the tables, and refuses rules, or any one alternative, that this length is not sure to meet."""

        def fitting(rules: Rules, what: str) -> Constraint:
            constraint, needed = self.compile(rules, context)
            impossible = f"No text can hold {what}, with these bans and endings. Leave some out."
            if rules.shape:
                impossible = f"No text fits the {rules.shape.option}, with what is required and banned. Loosen it."
            require(needed < NEVER, impossible)
            require(
                needed <= length,
                f"{what[0].upper()}{what[1:]} takes {needed} new tokens, and the length allows {length}. "
                f"Raise the length to {needed} or more, or require less.",
            )
            return constraint

        if rules.writing:
            return fitting(rules, f"the shortest text for {rules.writing.named}")
        constraint = fitting(
            rules, f"the shortest text of the {rules.shape.option}" if rules.shape else "what is required"
        )
        for place, choices in enumerate(() if self.is_ample(rules, length) else rules.required):
            for choice in choices if len(choices) > 1 else ():
                required = (*rules.required[:place], (choice,), *rules.required[place + 1 :])
                fitting(rules._replace(required=required), f"the alternative {choice!r}")
        return constraint

    def gaps(self, template: Template) -> tuple[list[Gap], list[list[int]]]:
        """Returns a template's gaps, and the tokens of the text after each."""
        gaps = gaps_of(template, self.pretrained)
        return gaps, [self.pretrained.continuation_tokens(gap.text_after) for gap in gaps]

    def _new_bans(self, entries: tuple[str, ...]) -> tuple[BanTables, Bans]:
        tables = ban_tables(patterns_of(entries), self.vocabulary)
        return tables, padded_bans(tables.bans)

    def _new_automaton(self, rules: Rules, opening: Opening, mentioned: tuple[int, ...]) -> _Built:
        vocabulary = self.vocabulary
        obstacles = self._obstacles(rules)
        words = WordReader(rules, obstacles, opening)
        unusable = vocabulary.straddles & bool(rules.banned)
        if rules.template:
            unusable |= self._is_special
        is_sure = self._bans(rules.banned)[0].sure_tokens(Patterns(obstacles)) if rules.banned else ~unusable
        is_sure[list(self.pretrained.end_tokens)] = False
        with shallow():
            table = transitions(self._reader(rules, words), vocabulary, unusable, is_strict=rules.guarantees)
        entries = 0 if rules.template or rules.in_order else len(rules.required)
        plan = planning.plan(table, entries, vocabulary.unigram, is_sure)
        plan = plan._replace(chances=plan.with_copying(mentioned if entries else ()))
        automaton = self._assembled(table, plan, entries).replace(cuts_back=np.bool_(rules.whole_sentences))
        if plan.fewest_tokens < NEVER:
            automaton = automaton.replace(**self._lifts(rules, table.facts))
        return _Built(padded_automaton(automaton, is_shape=False), plan.fewest_tokens)

    def _reader(self, rules: Rules, words: WordReader) -> Reader:
        if rules.template:
            return BlankReader(*self.gaps(rules.template), words)
        return OrderedReader(words) if rules.in_order else words

    def _lifts(self, rules: Rules, facts: Sequence[Facts]) -> lifts.Lifts:
        if rules.template:
            return lifts.of_template(self.pretrained, facts, *self.gaps(rules.template))
        if rules.in_order:
            return lifts.of_ordered_entries(self.pretrained, facts, self._first_tokens(rules))
        return lifts.of_entries(self.pretrained, self._first_tokens(rules))

    def _first_tokens(self, rules: Rules) -> list[list[int]]:
        return [[self.pretrained.word_tokens(entry)[0] for entry in choices] for choices in rules.required]

    def _new_shaped(self, rules: Rules, opening: Opening) -> _Built:
        shape = rules.shape
        assert shape is not None
        with shallow():
            reader = _reader_of(shape, WordReader(rules, rules.banned, opening))
            most_nodes = _NODES_OF_ANY_SHAPE + len(shape.source) + 2 * len(shape.prompt)
            table = transitions(reader, self.vocabulary, self._is_special, is_strict=True, most_nodes=most_nodes)
        plan = planning.plan_of_shape(table, self._first_tokens(rules), self.vocabulary.unigram)
        leads_on = np.zeros(len(table.facts), bool)
        leads_on[table.source[plan.distances[table.target, 0, 0] < NEVER]] = True
        automaton = self._assembled(table, plan).replace(is_final=~leads_on)
        intents = intents_of(table, plan.distances[:, 0, 0], self.vocabulary, is_json=shape.is_json)
        return _Built(padded_automaton(automaton, is_shape=True), plan.fewest_tokens, padded_intents(intents))

    def _assembled(self, table: Transitions, plan: planning.Plan, entries: int = 0) -> Automaton:
        no_lifts = np.zeros((1, len(self.vocabulary.common)), np.float32)
        facts = dict(zip(Facts._fields, map(np.array, zip(*table.facts, strict=True)), strict=True))
        edge_starts = np.searchsorted(table.source, np.arange(len(table.facts) + 1)).astype(np.int32)
        arrays: Values = {
            "classes": table.classes,
            "every_class": np.arange(table.class_count, dtype=np.int32),
            "first_edges": edge_starts[:-1],
            "last_edges": edge_starts[1:] - 1,
            "labels": table.label,
            "targets": table.target,
            "changes": table.change,
            "hits": np.array([change.hits for change in table.changes], np.uint32),
            "spent": np.array([change.spent for change in table.changes], np.int32),
            "resets": np.array([change.resets for change in table.changes], np.int32),
            "pending": facts["pending"].astype(np.uint32),
            "wanted": np.uint32(2**entries - 1),
            "fixed": facts["fixed"].astype(np.int32),
            "escape": np.int32(np.bincount(table.classes[:-1][self.vocabulary.is_in_word], minlength=1).argmax()),
            "common": self.vocabulary.common,
            "entry_lifts": no_lifts,
            "node_lifts": no_lifts,
            "lift": np.zeros(len(table.facts), np.int32),
            "cuts_back": np.False_,
        }
        arrays |= {name: facts[name] for name in ("is_final", "ends_in_banned_word", "is_lasting", "revokes")}
        return Automaton(**arrays, **plan._asdict())


def _reader_of(shape: Shape, words: WordReader) -> Reader:
    if shape.toolkit and shape.may_be_words:
        return CallReader(shape.expression(), shape.toolkit.format, words)
    return (JsonReader if shape.is_json else PatternReader)(shape.expression(), words)


def make_constraint(
    pretrained: Pretrained,
    *,
    require: str | Sequence[str] = (),
    ban: Sources = (),
    stop: str | Sequence[str] = (),
    whole_sentences: bool = False,
    inflect: bool = False,
    in_order: bool = False,
    count: str | Sequence[str] = (),
    starts_with: str | None = None,
    ends_with: str | None = None,
    only_words: Sources = (),
    regex: str | None = None,
    schema: AnySchema = None,
    prompt: str | None = None,
) -> Constraint:
    """Builds the constraint that `decode_constrained` takes. A row fails if the length is too short for it.

    Args:
        pretrained: The model, whose tokens it is for.
        require: As for `generate`.
        ban: As for `generate`.
        stop: As for `generate`.
        whole_sentences: As for `generate`.
        inflect: As for `generate`.
        in_order: As for `generate`.
        count: As for `generate`. A change of `case` is made to the finished text, so a constraint has none.
        starts_with: As for `generate`.
        ends_with: As for `generate`.
        only_words: As for `generate`.
        regex: As for `generate`.
        schema: As for `generate`, but without `uniqueItems`, which takes a change to the finished text.
        prompt: With it, a banned entry that begins there is ruled out too. Without it, the constraint is for prompts
            that end in a word, so a required entry comes only after a boundary.
    """
    shape = shape_of(Shapes.of({"regex": regex, "schema": schema}), reads_files=True)
    if shape and shape.drops_repeats:
        raise JaxctrlError("A constraint alone cannot enforce uniqueItems. Leave that out, or call generate.")
    rules = Rules.of(require, ban, stop, whole_sentences).as_wanted(inflect, in_order).with_shape(shape)
    rules = rules.with_writing(
        writing_of(count, starts_with, ends_with, None, listed_words(only_words, reads_files=True))
    )
    if shape and shape.has_excerpts and prompt is None:
        raise JaxctrlError("An excerpt is taken from the prompt. Give that too.")
    return jax.device_put(
        Compiler(pretrained).compile(rules, Context(_ANY_WORD if prompt is None else prompt)).constraint
    )
