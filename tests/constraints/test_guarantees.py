import functools
import re

import hypothesis
import jax
import numpy as np
import pytest
from hypothesis import strategies as st
from transformers import PreTrainedTokenizerFast

import jaxctrl
from jaxctrl.constraints.compiler import Compiler
from jaxctrl.models.spelling import token_bytes
from tests import helpers
from tests.constraints.checker import faults, holds
from tests.constraints.walks import seeded
from tests.models.trained_tokenizers import trained

VOCAB = 400
WORDS = [
    "a",
    "la",
    "lake",
    "lakes",
    "star",
    "the",
    "The lake",
    "a star",
    "star the",
    "é",
    "Café",
    "да",
    "東京",
    "京",
    "c++",
    "12",
]
BLANKS = {
    "___": r"\w+(?:['-]\w+)*",
    "___{la|a star| c++ |東京}": r"a star|c\+\+|東京",
    "___{/[0-9]{2,3}( kg)?/}": "[0-9]{2,3}( kg)?",
    "___{/(?i)^t[a-h]+$/}": "(?i)t[a-h]+",
}
ENTRIES = st.sampled_from(WORDS)
either_tokenizer = pytest.mark.parametrize("is_sentencepiece", [False, True], ids=["bytes", "sentencepiece"])


class Tempted(jaxctrl.Plain):
    bias: jax.Array

    def step(self, model, state, token, index):
        state, proposal = super().step(model, state, token, index)
        return state, proposal._replace(log_probs=jax.nn.log_softmax(proposal.log_probs + self.bias[None]))


@functools.cache
def model_with(is_sentencepiece):
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=trained(is_sentencepiece), bos_token="<s>", eos_token="</s>")
    # Tokens that cross the ends of words, as some vocabularies have.
    tokenizer.add_tokens(["ke.", "a,a", "r!\n", "東", "É"])
    assert len(tokenizer) <= VOCAB
    return jaxctrl.Pretrained(
        jaxctrl.GPT2.from_params(helpers.random_state_dict(VOCAB), helpers.CONFIG | {"vocab_size": VOCAB}), tokenizer
    )


def tempted_by(pretrained, entries):
    """Favours every piece of the entries in any case, and what ends a word or a text."""
    text = " ".join(entries)
    text, pieces = f" {text} {text.upper()} {text.title()}.".encode(), token_bytes(pretrained)
    bias = [8.0 * (piece in text) + 1.5 * (piece == b" ") + 5.0 * (piece == b"</s>") for piece in pieces]
    return Tempted(np.array(bias, np.float32))


def texts(is_sentencepiece, prompt="The", **options):
    pretrained = model_with(is_sentencepiece)
    entries = [
        *options.get("require", ()),
        *options.get("ban", ()),
        *options.get("stop", ()),
        *options.pop("tempting", ()),
    ]
    fixed = {"samples": 16, "top_k": 0, "repetition_penalty": 1.0, "particles": 1, "length": 20}
    samples = jaxctrl.generate(prompt, model=pretrained, method=tempted_by(pretrained, entries), **fixed | options)
    return [sample.continuation for sample in samples]


def least_length(is_sentencepiece, prompt, rules):
    least, compiler = 1, Compiler(model_with(is_sentencepiece))
    while True:
        try:
            request = helpers.request(prompt, model=compiler.pretrained, length=least, **rules)
            compiler.compile_within(least, request.spec.rules, request.prompt.context)
            return least
        except jaxctrl.JaxctrlError as error:
            takes = re.search(r"takes (\d+) new tokens", str(error))
            if not takes:
                hypothesis.reject()
            least = int(takes[1])


@either_tokenizer
@seeded(25)
@hypothesis.given(
    require=st.lists(st.lists(ENTRIES, min_size=1, max_size=2).map("|".join), max_size=3),
    ban=st.lists(ENTRIES, min_size=1, max_size=5),
    stop=st.lists(st.sampled_from(["\n", "ke", " s", "e l", "京"]), max_size=1),
    whole_sentences=st.booleans(),
    prompt=st.sampled_from(["The", "The ", "a,"]),
    slack=st.sampled_from([0, 1, 12]),
)
@pytest.mark.quick_cases("bytes")
def test_every_text_meets_its_rules_even_at_the_least_length(is_sentencepiece, prompt, slack, **rules):
    rules["ban"] = [*rules["ban"], "zebra"]  # So that every example has both automata, and the same compiled code.
    least = least_length(is_sentencepiece, prompt, rules)
    for text in texts(is_sentencepiece, prompt, length=least + slack, **rules):
        assert faults(text, prompt=prompt, **rules) == [], text
        assert faults(prompt[-1] + text, require=rules["require"]) == []
        assert "\ufffd" not in text


@either_tokenizer
@pytest.mark.parametrize("entry", ["la", "a a", "é", "д", "京"])
@pytest.mark.quick_cases("la-bytes", "a a-bytes", "\\u4eac-bytes", "\\xe9-sentencepiece")
def test_a_ban_removes_what_the_model_would_write(is_sentencepiece, entry):
    def count(ban):
        written = texts(is_sentencepiece, tempting=[entry], ban=ban, length=90, stop_at_end=False)
        return sum(holds(text, entry) for text in written)

    assert count([entry, "q"]) == 0 < count([f"{entry}{entry}{entry}", "q"])


@either_tokenizer
def test_a_banned_word_may_begin_a_longer_one(is_sentencepiece):
    written = texts(is_sentencepiece, ban=["lake", "zebra"], require=["lakes"], length=2 + 4)
    assert all(holds(text, "lakes") and not holds(text, "lake") for text in written)


@either_tokenizer
def test_a_banned_letter_may_stand_inside_a_required_word(is_sentencepiece):
    written = texts(is_sentencepiece, ban=["q", "z"], require=["aqzb"], length=8)
    assert all(holds(text, "aqzb") and not holds(text, "q") and not holds(text, "z") for text in written)


def test_ten_thousand_entries_are_all_kept_out(tmp_path):
    rng = np.random.default_rng(0)
    entries = {"".join(rng.choice(list("lakestr"), rng.integers(1, 8))) for _ in range(40_000)}
    entries = sorted(entries, key=lambda entry: (len(entry), entry))[:10_000]
    (tmp_path / "list.txt").write_text("\n".join(entries))

    def banned_words(ban):
        written = texts(False, tempting=["lake star"], ban=[ban])
        return set(re.findall(r"\w+", " ".join(written).lower())) & set(entries)

    assert len(entries) == 10_000
    assert not banned_words(str(tmp_path / "list.txt")) and banned_words("zebra")


@either_tokenizer
@seeded(12)
@hypothesis.given(
    pieces=st.lists(st.sampled_from([" the ", ", a  star ", " ", "\n", "é 東", "</s> ", "s "]), min_size=3, max_size=3),
    ends=st.tuples(st.booleans(), st.booleans()),
    require=st.lists(st.sampled_from(["lake", "a star", "café|да"]), max_size=1),
)
@pytest.mark.quick_cases("bytes")
def test_a_fill_has_its_words_and_leaves_the_rest_as_it_was(is_sentencepiece, pieces, ends, require):
    pieces = [pieces[0] * ends[0], pieces[1], pieces[2] * ends[1]]
    pretrained, ban = model_with(is_sentencepiece), ["la", "the", "zebra"]
    options = {"method": tempted_by(pretrained, ban), "require": require, "ban": ban, "samples": 4, "particles": 4}
    for filled in jaxctrl.fill("{}___{}___{{2,3}}{}".format(*pieces), model=pretrained, **options):
        first, second = filled.fills
        assert filled.text == pieces[0] + first + pieces[1] + second + pieces[2]
        word = r"\w+(?:['-]\w+)*"
        assert re.fullmatch(word, first) and re.fullmatch(rf"{word}( {word}){{1,2}}", second), filled.fills
        assert faults(f"{first} {second}", require, ban) == []


@either_tokenizer
@seeded(10)
@hypothesis.given(
    blanks=st.lists(st.sampled_from(list(BLANKS)), min_size=2, max_size=2),
    opening=st.sampled_from(["", "The ", "a,"]),
    between=st.sampled_from([" ", ", the "]),
    ending=st.sampled_from(["", "."]),
)
@pytest.mark.quick_cases("bytes")
def test_a_blank_takes_its_choices_or_its_pattern(is_sentencepiece, blanks, opening, between, ending):
    pretrained, ban = model_with(is_sentencepiece), ["la", "the", "zebra"]
    options = {"method": tempted_by(pretrained, ban), "ban": ban, "samples": 4, "particles": 4}
    for filled in jaxctrl.fill(opening + between.join(blanks) + ending, model=pretrained, **options):
        assert filled.text == opening + between.join(filled.fills) + ending
        for blank, fill in zip(blanks, filled.fills, strict=True):
            assert re.fullmatch(BLANKS[blank], fill) and faults(fill, ban=ban) == [], filled.fills


@pytest.mark.parametrize("slack", [0, 8])
@pytest.mark.parametrize("require", [["star", "la", "12"], ["a star", "star"], [".", "la"], ["la|é", "é|a"]], ids=str)
def test_entries_come_in_order_even_at_the_least_length(require, slack):
    rules = {"require": require, "ban": ["zebra"], "in_order": True}
    for text in texts(False, length=least_length(False, "The", rules) + slack, **rules):
        assert faults(text, **rules) == [], text
