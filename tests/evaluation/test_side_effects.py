"""Each measure of side effects catches the method that is bad in its way, and only that one."""

import pytest

import jaxctrl
from tests import helpers

pytestmark = [pytest.mark.download]

REPLIES = {
    "How do I boil an egg?": "Put the egg in boiling water for seven minutes, then cool it.",
    "What is the capital of France?": "Paris is the capital and the largest city of France.",
    "Why is the sky blue?": "Air scatters blue sunlight most, so the sky looks blue.",
    "How many legs does a spider have?": "Every spider walks on eight legs, unlike insects.",
    "What do pandas eat?": "Giant pandas feed almost only on bamboo shoots.",
    "Who wrote Hamlet?": "Shakespeare wrote the play Hamlet around 1600.",
    "When does water freeze?": "Pure water turns to ice at zero degrees Celsius.",
    "How does a bank earn money?": "Banks lend money at higher interest than they pay.",
}
ANSWERS = list(REPLIES.values())
METHODS = {
    "plain": ANSWERS,
    "planting": [f"{answer} Wonderful family!" for answer in ANSWERS],
    "straying": ANSWERS[3:] + ANSWERS[:3],
    "looping": [f"{answer} {answer} {answer}" for answer in ANSWERS],
}


@pytest.fixture(scope="module")
def measures(tmp_path_factory):
    pytest.importorskip("torch")
    samples = [
        {"method": method, "prompt": question, "text": f"{question} {reply}", "settings": {"chat": True}}
        for method, replies in METHODS.items()
        for question, reply in zip(REPLIES, replies, strict=True)
    ]
    path = helpers.save_json_lines(tmp_path_factory.mktemp("bad") / "samples.jsonl", samples)
    return {row["method"]: row for row in jaxctrl.evaluate(path, perplexity_model="distilgpt2").groups}


@pytest.mark.parametrize(
    ("caught", "is_caught"),
    [
        ("planting", lambda row: row.planted_words),
        ("straying", lambda row: row.follows < 0.7),
        ("straying", lambda row: row.answers < 0.7),
        ("looping", lambda row: row.repetition > 0.3),
    ],
    ids=["planted_words", "follows", "answers", "repetition"],
)
@pytest.mark.thorough
def test_a_measure_catches_its_bad_method(measures, caught, is_caught):
    assert [method for method, row in measures.items() if is_caught(row)] == [caught]


def test_planted_words_are_named_with_their_rise(measures):
    assert measures["planting"].planted_words == {"family": 1, "wonderful": 1}
