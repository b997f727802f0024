"""Bans, required entries and stops have one meaning, which is that of a plain matcher on the printed text."""

import functools
import random

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast

import jaxctrl
from jaxctrl.constraints import sentences
from jaxctrl.constraints.compiler import Compiler
from jaxctrl.constraints.matching import Patterns
from jaxctrl.constraints.rules import Context, Rules
from jaxctrl.constraints.stops import Stops
from jaxctrl.core.decoding import constraint as constraints
from tests import helpers
from tests.constraints.checker import holds

ALIKE = [
    ["a", "A", "\N{FULLWIDTH LATIN SMALL LETTER A}"],
    ["b", "B"],
    ["ss", "SS", "ß"],
    ["i", "I", "İ"],
    ["é", "É", "e\N{COMBINING ACUTE ACCENT}"],
    ["e"],
    ["fi", "\N{LATIN SMALL LIGATURE FI}"],
    ["д", "Д"],
    ["\N{GREEK SMALL LETTER SIGMA}", "ς", "Σ"],
    ["कि"],
    ["1"],
    ["25"],
    [" ", "  ", "\n", "\xa0", " \n"],
    [" ", "\t"],
    ["'", "\N{RIGHT SINGLE QUOTATION MARK}"],
    ["❤", "❤\N{VARIATION SELECTOR-16}"],
    ["が"],
    *([sign] for sign in "%.,;!_-+™😀東京か"),
]
INVISIBLE = ["\N{ZERO WIDTH SPACE}", "\N{SOFT HYPHEN}"]
PIECES = sorted({*INVISIBLE, *(piece for group in ALIKE for piece in group)})
ACROSS = [" a", " b", "a ", "a.", ".a", "b,b", "ab", "1%", " 東", "京a", "é'", "'ss", "e\n"]
"""Tokens that hold the end of one word and the start of the next."""

TEXTS_OF_A_RULE, MOST_TOKENS = 250, 64


@functools.cache
def tokenised(splits_characters):
    """A model whose tokens are bytes, and perhaps the pieces too; and the bytes of each."""
    spell = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False).pre_tokenize_str
    whole = [piece for piece in (*PIECES, *"".join(PIECES), *ACROSS) if piece.isascii() or not splits_characters]
    names = dict.fromkeys([*pre_tokenizers.ByteLevel.alphabet(), *(spell(piece)[0][0] for piece in whole), "</s>"])
    backend = Tokenizer(models.BPE({name: token for token, name in enumerate(sorted(names))}, []))
    backend.pre_tokenizer, backend.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    config = helpers.CONFIG | {"vocab_size": len(names)}
    model = jaxctrl.GPT2.from_params(helpers.random_state_dict(len(names)), config)
    pretrained = jaxctrl.Pretrained(model, PreTrainedTokenizerFast(tokenizer_object=backend, eos_token="</s>"))

    def any_tokens(text, rng):
        rest, tokens = spell(text)[0][0], []
        while rest:
            ends = [end for end in range(1, 10) if rest[:end] in names]
            # Whole characters, wherever there are tokens for them.
            whole = [end for end in ends if "\ufffd" not in backend.decoder.decode([rest[:end]])]
            end = rng.choice(whole or ends)
            tokens, rest = [*tokens, backend.token_to_id(rest[:end])], rest[end:]
        return tokens

    return Compiler(pretrained), any_tokens


def drawn(rng):
    """An entry, and texts that have it in another spelling, or nearly have it."""

    def spelt(groups):
        return "".join(rng.choice(group) + rng.choice(INVISIBLE) * (rng.random() < 0.03) for group in groups)

    def filler():
        return rng.choices([*ALIKE, *[[" "]] * 8], k=rng.randrange(3))

    groups = rng.choices(ALIKE, k=rng.randint(1, 3))
    groups = [group for at, group in enumerate(groups) if group[0] != " " or 0 < at < len(groups) - 1] or ALIKE[:1]
    middles = ([group for group in groups if rng.random() < 0.9] for _ in range(TEXTS_OF_A_RULE))
    texts = [spelt([*filler(), *middle, *filler(), *middle[: rng.randrange(2)]]) or "a" for middle in middles]
    return " ".join("".join(map(rng.choice, groups)).split()), texts


@jax.jit
def is_allowed(constraint, tokens, lengths):
    """Whether decoding could have written each text, and ended there."""
    rows, never_ends = jnp.arange(len(tokens)), jnp.zeros((1, len(constraint.is_boundary) + 1), bool)

    def follow(carry, place):
        state, is_open = carry
        chances = constraints.look_ahead(constraint, state, jnp.full(len(rows), 999), never_ends)
        moved = constraints.state_after(constraint, state, tokens[:, place], jnp.full(len(rows), place + 1))
        new = moved, is_open & jnp.isfinite(chances[rows, tokens[:, place]])
        return jax.tree.map(lambda new, old: jax.vmap(jnp.where)(place < lengths, new, old), new, carry)

    first = constraints.first_constraint_state(constraint, len(rows)), jnp.ones(len(rows), bool)
    state, is_open = jax.lax.fori_loop(0, lengths.max(), lambda place, carry: follow(carry, place), first)
    return is_open & state.is_acceptable


def verdicts(rules, prompt, texts, rng, splits_characters):
    compiler, any_tokens = tokenised(splits_characters)
    rows = [any_tokens(text, rng) for text in texts]
    tokens = np.array([row + [0] * (MOST_TOKENS - len(row)) for row in rows], np.int32)
    return np.array(
        is_allowed(compiler.compile(rules, Context(prompt)).constraint, tokens, np.array(list(map(len, rows))))
    )


def test_a_ban_holds_in_the_continuation_alone_while_another_goes_on_from_the_prompt():
    rules, texts = Rules(banned=("abb a", "bb")), ["bb", "bb b", "bbb", "b"]
    assert verdicts(rules, "a", texts, random.Random(0), False).tolist() == [False, False, True, True]


@pytest.mark.parametrize(
    "count", [6, pytest.param(20, marks=pytest.mark.thorough), pytest.param(400, marks=pytest.mark.slow)]
)
def test_seeded_pairs_of_rule_and_text_agree_with_the_plain_matcher(count):
    rng, found = random.Random(count), 0
    for _ in range(count):
        entry, texts = drawn(rng)
        expected = np.array([holds(text, entry) for text in texts])
        prompt = rng.choice(texts)[: rng.randrange(4)]
        results = {
            "found": ([bool(Patterns([entry]).found_in(text)) for text in texts], expected),
            "stop": ([Stops([entry]).before_first(text) is not None for text in texts], expected),
            "require": (verdicts(Rules(required=((entry,),)), "", texts, rng, False), expected),
            "ban": (
                ~verdicts(Rules(banned=(entry,)), prompt, texts, rng, False),
                expected | [holds(text, entry, prompt) for text in texts],
            ),
        }
        for name, (ours, plain) in results.items():
            assert [text for text, *both in zip(texts, ours, plain, strict=True) if len(set(both)) > 1] == [], (
                name,
                entry,
                prompt,
            )
        found += expected.mean() / count
    assert 0.25 < found < 0.75


@pytest.mark.thorough
def test_where_tokens_split_characters_nothing_leaks():
    rng, allowed = random.Random(0), []
    for _ in range(20):
        entry, texts = drawn(rng)
        expected = np.array([holds(text, entry) for text in texts])
        meets, is_clean = (
            verdicts(rules, "", texts, rng, True) for rules in (Rules(required=((entry,),)), Rules(banned=(entry,)))
        )
        assert not (meets & ~expected).any() and not (is_clean & expected).any(), entry
        allowed.append(np.mean(meets | is_clean))
    assert np.mean(allowed) > 0.7


@pytest.mark.parametrize(
    ("entry", "text"),
    [
        ("%", "rose 5%,"),
        (".com", "a.com"),
        ("'s", "Ann's"),
        ("😀", "hi😀"),
        ("Hello world", "Hello\n\xa0world"),
        ("STRASSE", "Straße"),
        ("İstanbul", "istanbul"),
        ("❤️", "❤"),
        ("cheap", "_cheap_"),
        ("l'été", "l\u2019e\u0301te\u0301"),
        ("Acme", "Acme™"),
    ],
)
def test_what_counts_as_a_match(entry, text):
    assert holds(text, entry) and Patterns([entry]).found_in(text)


@pytest.mark.parametrize(
    ("given", "entries"),
    [
        ("12,500", ["12,500"]),
        ("a,b; c\nd", ["a", "b", "c", "d"]),
        (['"Paris, Texas"', "x"], ["Paris, Texas", "x"]),
        ('["York", "Jersey"]', ["York", "Jersey"]),
        ("['cheap', 'free']", ["cheap", "free"]),
        ([",", ";"], [",", ";"]),
    ],
)
def test_what_counts_as_an_entry(given, entries):
    assert list(Rules.of(ban=given).banned) == Rules.of(require=given).entries == entries


def test_a_typed_backslash_and_n_stops_at_a_line_break():
    assert Stops(Rules.of(stop="\\n").stops).before_first("one\ntwo") == "one"


@pytest.mark.parametrize(
    ("text", "is_whole"),
    [
        *((f"It was {end}", True) for end in ("over.", "in Boston.", 'so!"', "what?", "(here).", "好。", "Ann's.")),
        *((f"It was {end}", False) for end in ("Rep.", "Sept.", "10 a.", "www.facebook.", "so...", "3.", "U.S.")),
    ],
)
def test_what_counts_as_a_sentences_end(text, is_whole):
    assert sentences.is_end(functools.reduce(sentences.after, text, sentences.Ending.SPACE)) == is_whole
