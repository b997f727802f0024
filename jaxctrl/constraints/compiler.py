"""From rules to a `Constraint` for one model."""

import dataclasses
import functools
import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, cast

import jax
import numpy as np

from jaxctrl.constraints import lifts, planning
from jaxctrl.constraints.ban_tables import BanTables, ban_tables
from jaxctrl.constraints.blanks import BlankReader, gaps_of
from jaxctrl.constraints.matching import MARK, Patterns, is_in_word, marked
from jaxctrl.constraints.options import Shapes
from jaxctrl.constraints.readers import Facts, Opening, OrderedReader, Reader, WordReader, begun_in, could_obstruct
from jaxctrl.constraints.rules import LONGEST_ENTRY, Context, Rules, patterns_of
from jaxctrl.constraints.shapes.reader import ShapeReader
from jaxctrl.constraints.shapes.shape import shallow, shape_of
from jaxctrl.constraints.split_characters import ByteReader
from jaxctrl.constraints.transitions import Transitions, transitions
from jaxctrl.constraints.vocabulary import vocabulary_of
from jaxctrl.core.decoding.automaton import NEVER, NO_TOKEN, Automaton
from jaxctrl.core.decoding.bans import ROOT
from jaxctrl.core.decoding.constraint import Constraint
from jaxctrl.core.numerics import round_up
from jaxctrl.errors import require
from jaxctrl.io.sources import Sources
from jaxctrl.io.templates import Gap, Template
from jaxctrl.models.pretrained import Pretrained

_REMEMBERED = 256
_REMEMBERED_BANS = 64
_REMEMBERED_SHAPES = 8
_LEAST_SIZES = {"nodes": 256, "classes": 16, "lifts": 8, "suffixes": 2, "edges": 4096, "lanes": 256, "partials": 128}
_PROMPT_TAIL = 4 * LONGEST_ENTRY
_SPARE_TOKENS_OF_AN_ENTRY = 2
_ANY_WORD = "\N{LATIN LETTER INVERTED GLOTTAL STOP}"
"""A letter that begins no entry."""

_BUILDING = threading.RLock()


def _one_at_a_time(build: Callable[..., Any]) -> Callable[..., Any]:
    """So that the cap on one table's memory holds for a server's threads together."""

    def locked(*arguments: Any) -> Any:
        with _BUILDING:
            return build(*arguments)

    return locked


class Compiled(NamedTuple):
    """The tables of some rules for one prompt, and the fewest tokens in which they are sure to be met."""

    constraint: Constraint
    fewest_tokens: int


class Compiler:
    """Remembers the tables that it has built, since prompts share their rules and their bans."""

    def __init__(self, pretrained: Pretrained) -> None:
        self.pretrained = pretrained
        self.vocabulary = vocabulary_of(pretrained)
        special = (*pretrained.end_tokens, *pretrained.tokenizer.all_special_ids)
        self._is_special = np.isin(np.arange(len(self.vocabulary.texts)), special)
        self._automaton = functools.lru_cache(_REMEMBERED)(_one_at_a_time(self._new_automaton))
        self._shaped = functools.lru_cache(_REMEMBERED_SHAPES)(_one_at_a_time(self._new_shaped))
        self._bans = functools.lru_cache(_REMEMBERED_BANS)(_one_at_a_time(self._new_bans))
        self._obstacles = functools.lru_cache(_REMEMBERED)(could_obstruct)

    def compile(self, rules: Rules, context: Context) -> Compiled:
        """A text goes on from an open prompt. It first writes the prompt's `healed` end again."""
        prompt, is_open, healed = context
        text = marked(prompt) if rules.required else ""
        mentioned = (at for at, choices in enumerate(rules.required) if any(marked(each) in text for each in choices))
        end = prompt[-_PROMPT_TAIL:] * is_open
        begun = begun_in(patterns_of(self._obstacles(rules)), MARK + marked(end))
        opening = Opening(healed, bool(rules.required) and any(map(is_in_word, end[-1:])), begun)
        automaton, fewest_tokens = (
            self._shaped(rules, opening) if rules.shape else self._automaton(rules, opening, tuple(mentioned))
        )
        tables, bans = self._bans(rules.banned) if rules.banned and not rules.shape else (None, None)
        state = tables.state_after(MARK + marked(end.removesuffix(healed))) if tables else ROOT
        first_match: Any = np.array([state], np.int32)
        return Compiled(Constraint(automaton, bans, first_match, cast(Any, self.vocabulary.is_boundary)), fewest_tokens)

    def is_ample(self, rules: Rules, length: int) -> bool:
        """Whether a length has room for the longest alternative of every entry, going by their tokens alone."""
        sizes = (max(len(self.pretrained.word_tokens(entry)) for entry in choices) for choices in rules.required)
        return not rules.shape and sum(size + _SPARE_TOKENS_OF_AN_ENTRY for size in (*sizes, 0)) <= length

    def compile_within(self, length: int, rules: Rules, context: Context) -> Constraint:
        """Refuses rules, or any one alternative, that a text of this length is not sure to meet."""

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

        constraint = fitting(
            rules, f"the shortest text of the {rules.shape.option}" if rules.shape else "what is required"
        )
        for place, choices in enumerate(() if self.is_ample(rules, length) else rules.required):
            for choice in choices if len(choices) > 1 else ():
                required = (*rules.required[:place], (choice,), *rules.required[place + 1 :])
                fitting(rules._replace(required=required), f"the alternative {choice!r}")
        return constraint

    def gaps(self, template: Template) -> tuple[list[Gap], list[list[int]]]:
        """A template's gaps, and the tokens of the text after each."""
        gaps = gaps_of(template, self.pretrained)
        return gaps, [self.pretrained.continuation_tokens(gap.text_after) for gap in gaps]

    def _new_bans(self, entries: tuple[str, ...]) -> tuple[BanTables, Any]:
        tables = ban_tables(patterns_of(entries), self.vocabulary)
        return tables, _padded(tables.bans)

    def _new_automaton(self, rules: Rules, opening: Opening, mentioned: tuple[int, ...]) -> tuple[Automaton, int]:
        vocabulary = self.vocabulary
        obstacles = self._obstacles(rules)
        words = WordReader(rules, obstacles, opening)
        unusable = vocabulary.straddles & bool(rules.banned)
        if rules.template:
            unusable |= self._is_special
        is_sure = self._bans(rules.banned)[0].sure_tokens(Patterns(obstacles)) if rules.banned else ~unusable
        is_sure[list(self.pretrained.end_tokens)] = False
        with shallow():
            table = transitions(ByteReader(self._reader(rules, words), rules.guarantees), vocabulary, unusable)
        entries = 0 if rules.template or rules.in_order else len(rules.required)
        plan = planning.plan(table, entries, vocabulary.unigram, is_sure)
        plan = plan._replace(chances=plan.with_copying(mentioned if entries else ()))
        automaton = self._assembled(table, plan, entries).replace(cuts_back=np.bool_(rules.whole_sentences))
        if plan.fewest_tokens < NEVER:
            automaton = automaton.replace(**self._lifts(rules, table.facts))
        return _padded(automaton), plan.fewest_tokens

    def _reader(self, rules: Rules, words: WordReader) -> Reader:
        if rules.template:
            return BlankReader(*self.gaps(rules.template), words)
        return OrderedReader(words) if rules.in_order else words

    def _lifts(self, rules: Rules, facts: Sequence[Facts]) -> dict[str, Any]:
        if rules.template:
            return lifts.of_template(self.pretrained, facts, *self.gaps(rules.template))
        if rules.in_order:
            return lifts.of_ordered_entries(self.pretrained, facts, self._first_tokens(rules))
        return lifts.of_entries(self.pretrained, self._first_tokens(rules))

    def _first_tokens(self, rules: Rules) -> list[list[int]]:
        return [[self.pretrained.word_tokens(entry)[0] for entry in choices] for choices in rules.required]

    def _new_shaped(self, rules: Rules, opening: Opening) -> tuple[Automaton, int]:
        shape: Any = rules.shape
        unusable = self._is_special
        with shallow():
            reader = ShapeReader(shape.expression, shape.option == "schema", WordReader(rules, rules.banned, opening))
            table = transitions(ByteReader(reader, is_strict=True), self.vocabulary, unusable)
        plan = planning.plan_of_shape(table, self._first_tokens(rules), self.vocabulary.unigram, ~unusable)
        leads_on = (plan.distances[:, 0, 0] < NEVER)[table.following].any(axis=1)
        return _padded(self._assembled(table, plan).replace(is_final=~leads_on)), plan.fewest_tokens

    def _assembled(self, table: Transitions, plan: planning.Plan, entries: int = 0) -> Automaton:
        no_lifts = np.zeros((1, len(self.vocabulary.common)), np.float32)
        facts = {name: np.array([getattr(each, name) for each in table.facts]) for name in table.facts[0]._fields}
        arrays: dict[str, Any] = {name: facts[name] for name in ("is_final", "is_wary", "is_lasting", "revokes")} | {
            "classes": table.classes,
            "following": table.following,
            "hits": table.hits,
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
        return Automaton(**arrays | plan._asdict())


def make_constraint(
    pretrained: Pretrained,
    *,
    require: str | Sequence[str] = (),
    ban: Sources = (),
    stop: str | Sequence[str] = (),
    whole_sentences: bool = False,
    inflect: bool = False,
    in_order: bool = False,
    regex: str | None = None,
    schema: Any = None,
    prompt: str | None = None,
) -> Constraint:
    """The constraint that `decode_constrained` takes, from these options of `generate`.

    Given the `prompt`, it also rules out a banned entry that begins there. Otherwise it is for prompts that end in a
    word, so a required entry comes only after a boundary. A row fails if the length is too short for it.
    """
    shape = shape_of(Shapes.of({"regex": regex, "schema": schema}), reads_files=True)
    rules = Rules.of(require, ban, stop, whole_sentences).as_wanted(inflect, in_order).with_shape(shape)
    return jax.device_put(
        Compiler(pretrained).compile(rules, Context(_ANY_WORD if prompt is None else prompt)).constraint
    )


def _padded(table: Any) -> Any:
    """Adds a first axis of one. Sizes are padded to powers of two, so that rules share compiled code."""

    def padded(field: dataclasses.Field[Any]) -> np.ndarray:
        # type: ignore[union-attr]
        array = getattr(table, field.name)
        axes = field.type.dim_str.split()
        shape = [_bucket(axis, size) for axis, size in zip(axes, array.shape, strict=True)]
        result = np.full((1, *shape), NO_TOKEN if field.name == "fixed" else 0, array.dtype)
        # The last goal is the end, and stays last.
        places = (
            np.r_[: size - 1, -1] if axis == "goals" else slice(size)
            for axis, size in zip(axes, array.shape, strict=True)
        )
        result[(slice(None), *places)] = array
        return result

    return type(table)(**{field.name: padded(field) for field in dataclasses.fields(table)})


def _bucket(axis: str, size: int) -> int:
    if axis == "inputs":
        return round_up(size, 4096)
    if axis == "goals":
        return round_up(max(size - 1, 1), 8) + 1
    return max(_LEAST_SIZES[axis], 1 << (size - 1).bit_length()) if axis in _LEAST_SIZES else size


def is_large(automaton: Automaton) -> bool:
    return True
