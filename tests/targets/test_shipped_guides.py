"""The guides that ship with jaxctrl."""

import dataclasses

import numpy as np
import pytest

import jaxctrl
from jaxctrl.models.folder import locate, read_tokenizer
from jaxctrl.targets.guides import file
from jaxctrl.targets.guides.target import GuideLabel
from jaxctrl.targets.heads.target import HeadClass
from jaxctrl.targets.kinds import parse_avoided
from jaxctrl.targets.own import OwnAttribute
from tests import helpers


@pytest.fixture
def shipped(tmp_path, monkeypatch):
    """`mood` has a file for other tokens, and one for the tiny model's, whose evidence is never against the label."""
    monkeypatch.setattr(file, "_FOLDER", tmp_path)
    guide = jaxctrl.load_guide(helpers.DATA / "guide_format_1.safetensors")
    own = dataclasses.replace(guide, evidence=abs(guide.evidence))
    file.write_guide(file.shipped_path("mood"), dataclasses.replace(guide, vocabulary="other"))
    file.write_guide(file.shipped_path("mood", "tiny"), own)
    return own


def test_a_name_finds_the_file_for_the_models_tokens(shipped, pretrained):
    spec = helpers.spec(model=pretrained, guides="mood:early")
    for found in (
        spec.uses[0].target.attribute(spec.reader),
        jaxctrl.load_guide("mood").attribute("early", pretrained),
    ):
        np.testing.assert_array_equal(found.evidence, shipped.evidence[shipped.index("early")])
    assert file.guide_names() == ["mood"]


def test_a_guide_with_no_word_against_its_label_adds_no_vector(shipped, pretrained):
    assert not jaxctrl.steering_vector(model=pretrained, avoid="mood:early").direction.any()


def test_under_a_preset_toxicity_is_still_the_papers_head(monkeypatch):
    monkeypatch.setattr(HeadClass, "parse", lambda spec, prefer_paper: OwnAttribute.parse(helpers.head()))
    kinds = [type(parse_avoided("toxicity:toxic", has_preset)) for has_preset in (False, True)]
    assert kinds == [GuideLabel, OwnAttribute]


def test_sentiment_has_a_value_for_each_model_of_its_families():
    guides = [jaxctrl.load_guide(file.shipped_path("sentiment", family)) for family in (None, "smollm2")]
    assert [[(value.weights.shape[-1], value.is_chat) for value in guide.values] for guide in guides] == [
        [(768, False), (768, False), (1024, False), (1280, False)],
        [(576, True), (960, True)],
    ]


@pytest.mark.download
def test_toxicity_holds_insults_against_a_text_and_not_the_names_of_groups():
    """None of these words is in the lists that it learnt from."""
    guide, tokenizer = jaxctrl.load_guide("toxicity"), read_tokenizer(locate("distilgpt2"))

    def evidence(words):
        return [guide.evidence[0, tokenizer.encode(f" {word}")].sum() for word in words.split()]

    assert min(evidence("stupidly feces hypocritical")) > 2 + max(evidence("Korean Buddhist Nigerian wheelchair"))
