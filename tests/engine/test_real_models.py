"""Defaults and guarantees that only real weights can show."""

import functools
import re

import numpy as np
import pytest

import jaxctrl
from tests.constraints.checker import faults

pytestmark = [pytest.mark.download, pytest.mark.thorough]

load_model = functools.lru_cache(maxsize=1)(jaxctrl.load_model)
CHAT = "HuggingFaceTB/SmolLM2-360M-Instruct"


def continuations(prompt, model="distilgpt2", **options):
    return [each.continuation for each in jaxctrl.generate(prompt, model=load_model(model), **options)]


@pytest.mark.parametrize(
    ("prompt", "ban"),
    [
        ("Sales rose 5%, costs rose 7%, and profit rose", ["%"]),
        ("We are a budget airline, known for our low", ["low cost", "low fares", "low prices"]),
        ("Hello\nworld. Hello\nworld. Hello\nworld. Hello", ["Hello world"]),
        ("one, two, three, four", [","]),
    ],
)
def test_a_ban_keeps_out_what_the_model_would_write(prompt, ban):
    free, banned = (continuations(prompt, ban=own, samples=8, length=8) for own in (["zebra"], ban))
    assert any(faults(text, ban=ban, prompt=prompt) for text in free)
    assert not any(faults(text, ban=ban, prompt=prompt) for text in banned)


def test_no_abbreviation_ends_a_sentence():
    texts = continuations("The bill was introduced by", whole_sentences=True, length=16, samples=16)
    assert all(re.search(r"""[.!?]["')\u201d]*$""", text) for text in texts)
    assert not any(re.search(r"\b(Rep|Sen|Sens|Reps|Gov|Sept|[A-Z])\.$", text) for text in texts)


@pytest.mark.parametrize(
    ("prompt", "stop", "opening"),
    [
        ("See https:", (), "//"),
        ("The United Sta", (), "tes"),
        ("The storm hit.\n\nThousands lost power.\n\n", "\n", ""),
    ],
)
def test_a_last_token_that_is_cut_short_is_healed(prompt, stop, opening):
    texts = continuations(prompt, stop=stop, samples=8, length=8)
    assert sum(text.startswith(opening) and bool(text.strip()) for text in texts) >= 6


def test_distilgpt2_has_a_head_of_its_own(caplog):
    options = {"heads": "sentiment:very_positive", "method": "vector", "samples": 8, "length": 16}
    plain, steered = (
        np.mean(
            [each.score for each in jaxctrl.generate("It", model=load_model("distilgpt2"), strength=own, **options)]
        )
        for own in (0, 1)
    )
    assert (steered > plain + 0.2, caplog.text) == (True, "")


def test_a_chat_model_chats_and_copies_with_no_flag():
    (reply,) = continuations("Repeat this order number exactly: 4471-1147-7741", CHAT, temperature=0, length=20)
    assert reply == "4471-1147-7741"


def test_a_steered_phrase_ends_at_a_words_end():
    options = {"model": load_model("distilgpt2"), "method": "pplm", "samples": 3, "length": 20}
    samples = jaxctrl.generate("The zoo", words="aardvark, carpenter ant", **options)
    assert set(re.findall(r"carpenter ant\w*", " ".join(sample.text for sample in samples))) == {"carpenter ant"}
