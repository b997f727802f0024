import numpy as np
import pytest

import jaxctrl
from jaxctrl.constraints import bigram, lifts
from jaxctrl.constraints.rules import Rules
from jaxctrl.constraints.vocabulary import vocabulary_of
from jaxctrl.models.reading import token_log_probs
from jaxctrl.requests.planner import Planner
from tests.helpers import request


def test_a_lift_follows_the_model_s_own_chance(pretrained):
    (following,), common = pretrained.word_tokens("q"), vocabulary_of(pretrained).common.tolist()
    texts = [[*pretrained.encode(bigram._LEAD_IN), token, following] for token in common]
    chances = np.exp([row[-1] for row in token_log_probs(pretrained.model, texts)])
    found = bigram.bigram_of(pretrained).of_joining(following, 0, 0) - bigram._DOUBT
    np.testing.assert_allclose(found / found.sum(), chances / chances.sum(), rtol=1e-3)


def test_a_small_beam_finds_what_the_text_after_a_blank_explains(pretrained, monkeypatch):
    def log_likelihood():
        templates = [f"a ___ {letter}" for letter in "bcdefghijklmnopq"]
        fills = jaxctrl.fill(templates, model=pretrained, greedy=True, particles=4)
        return np.mean(
            [row[-1] for row in token_log_probs(pretrained.model, [pretrained.encode(f.text) for f in fills])]
        )

    from_both_sides = log_likelihood()
    monkeypatch.setattr(lifts, "of_template", lambda *_: {})
    assert from_both_sides > log_likelihood()


@pytest.mark.parametrize(
    ("entry", "ban", "expected"),
    [
        ("ran", (), {"ran", "run", "runs", "running"}),
        ("big Ferry", "ferried", {"big ferries", "bigger Ferry"}),
        ("zzq", (), {"zzq"}),
    ],
)
def test_inflections_are_alternatives(pretrained, entry, ban, expected):
    (forms,) = request("x", model=pretrained, require=entry, ban=ban, inflect=True).spec.rules.required
    assert forms[0] == entry and expected <= set(forms) and "big ferried" not in forms


def test_a_run_s_inflections_pass_over_a_prompt_with_no_required_words(pretrained):
    planner = Planner({"model": pretrained, "inflect": True, "in_order": True})
    assert "ran" in planner.request({"prompt": "x", "require": "run"}, 0).spec.rules.required[0]
    assert planner.request("x", 1).spec.rules == Rules()
    with pytest.raises(jaxctrl.JaxctrlError, match="about required words"):
        planner.request({"prompt": "x", "inflect": True}, 2)
