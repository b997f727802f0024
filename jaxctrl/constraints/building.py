"""From rules to a `Constraint` for one model."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple, cast

import jax
import numpy as np

from jaxctrl.constraints import planning
from jaxctrl.constraints.ban_tables import ban_tables
from jaxctrl.constraints.blanks import BlankReader
from jaxctrl.constraints.readers import Reader, WordReader, could_obstruct
from jaxctrl.constraints.rules import Rules, in_every_form
from jaxctrl.constraints.split_characters import ByteReader
from jaxctrl.constraints.templates import Gap, Template
from jaxctrl.constraints.transitions import transitions
from jaxctrl.constraints.vocabulary import vocabulary_of
from jaxctrl.core.decoding.automaton import NO_TOKEN, Automaton
from jaxctrl.core.decoding.bans import BANNED, Bans
from jaxctrl.core.decoding.constraint import Constraint
from jaxctrl.models.pretrained import Pretrained
from jaxctrl.support.sources import Sources

_REMEMBERED, _REMEMBERED_BANS = 1024, 64
_LEAST_SIZES = {"nodes": 256, "classes": 16, "suffixes": 2, "edges": 1024, "lanes": 64, "partials": 4}


class Built(NamedTuple):
    """The tables of some rules, and the fewest tokens in which they are sure to be met."""

    automaton: Automaton
    bans: Bans | None
    fewest_tokens: int


class Builder:
    """Remembers what it has built, since prompts share their rules and their bans."""

    def __init__(self, pretrained: Pretrained, end_tokens: Sequence[int] = ()) -> None:
        self.pretrained, self.end_tokens, self.vocabulary = pretrained, list(end_tokens), vocabulary_of(pretrained)
        self.built = functools.lru_cache(_REMEMBERED)(self._built)
        self._bans = functools.lru_cache(_REMEMBERED_BANS)(lambda entries: ban_tables(entries, self.vocabulary))

    def constraint(self, of_samples: Sequence[Rules]) -> Constraint:
        """For runs of rows, one for each of the rules."""
        built = [self.built(rules) for rules in of_samples]
        has_bans = any(each.bans is not None for each in built)
        bans = _stacked([each.bans or self._bans(()) for each in built]) if has_bans else None
        return Constraint(_stacked([each.automaton for each in built]), bans, cast(Any, self.vocabulary.is_boundary))

    def gaps(self, template: Template) -> tuple[list[Gap], list[list[int]]]:
        """A template's gaps, and the tokens of the text after each."""
        gaps, pretrained = template.gaps, self.pretrained
        if not template.pieces[0] and pretrained.decode(pretrained.tokenize("a")) == " a":
            gaps[0] = gaps[0]._replace(space=" ")
        return gaps, [pretrained.continuation_tokens(gap.text_after) for gap in gaps]

    def _built(self, rules: Rules) -> Built:
        vocabulary, banned = self.vocabulary, in_every_form(rules.banned)
        obstacles = could_obstruct(banned, rules)
        others = tuple(sorted(set(banned) - set(obstacles)))
        bans = self._bans(others) if others else None
        words = WordReader(rules, obstacles)
        reader: Reader = BlankReader(*self.gaps(rules.template), words) if rules.template else words
        unusable = vocabulary.straddles & (bans is not None)
        unusable[self.end_tokens] = True
        table = transitions(ByteReader(reader, rules.guarantees), vocabulary, unusable)
        usual = np.zeros((1, len(unusable)), int) if bans is None else np.asarray(bans.usual)[:, : len(unusable)]
        entries = 0 if rules.template else len(rules.required)
        plan = planning.plan(table, entries, vocabulary.unigram, ((usual < BANNED) & (usual % 2 == 0)).all(axis=0))
        facts = {name: np.array([getattr(each, name) for each in table.facts]) for name in table.facts[0]._fields}
        arrays: dict[str, Any] = {
            "classes": table.classes,
            "following": table.following,
            "hits": table.hits,
            "pending": facts["pending"].astype(np.uint32),
            "wanted": np.uint32(2**entries - 1),
            "distances": plan.distances,
            "prices": plan.prices,
            "chances": plan.with_copying(rules.mentioned if entries else ()),
            "is_final": facts["is_final"],
            "is_wary": facts["is_wary"],
            "is_lasting": facts["is_lasting"],
            "fixed": facts["fixed"].astype(np.int32),
            "escape": np.int32(np.bincount(table.classes[:-1][vocabulary.is_in_word], minlength=1).argmax()),
            "cuts_back": np.bool_(rules.whole_sentences),
        }
        return Built(Automaton(**arrays), bans, plan.fewest_tokens)


def make_constraint(
    pretrained: Pretrained,
    *,
    require: str | Sequence[str] = (),
    ban: Sources = (),
    stop: str | Sequence[str] = (),
    whole_sentences: bool = False,
) -> Constraint:
    """The constraint that `decode_constrained` takes, from these options of `generate`.

    It is for prompts that end in a word, so a required entry comes only after a boundary.
    A row fails if the length is too short for it.
    """
    rules = Rules.of(require, ban, stop, whole_sentences)._replace(inside_a_word=True)
    return jax.device_put(Builder(pretrained, pretrained.end_tokens).constraint([rules]))


def _stacked(tables: Sequence[Any]) -> Any:
    """One table if all are the same. Sizes are padded to powers of two, so that rules share compiled code."""
    tables = tables[:1] if all(table is tables[0] for table in tables) else tables

    def stacked(field: dataclasses.Field[Any]) -> np.ndarray:
        arrays, axes = [getattr(table, field.name) for table in tables], field.type.dim_str.split()  # type: ignore[union-attr]
        shape = [_bucket(axis, max(sizes)) for axis, *sizes in zip(axes, *map(np.shape, arrays), strict=True)]
        result = np.full((len(arrays), *shape), NO_TOKEN if field.name == "fixed" else 0, arrays[0].dtype)
        for padded, array in zip(result[:, None], arrays, strict=True):
            # The last goal is the end, and stays last.
            places = [
                np.r_[: size - 1, -1] if axis == "goals" else slice(size)
                for axis, size in zip(axes, array.shape, strict=True)
            ]
            padded[(slice(None), *places)] = array
        return result

    return type(tables[0])(**{field.name: stacked(field) for field in dataclasses.fields(tables[0])})


def _bucket(axis: str, size: int) -> int:
    if axis == "inputs":
        return -(-size // 1024) * 1024
    if axis == "goals":
        return max(-(-(size - 1) // 8), 1) * 8 + 1
    return max(_LEAST_SIZES[axis], 1 << (size - 1).bit_length()) if axis in _LEAST_SIZES else size
