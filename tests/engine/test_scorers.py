"""A classifier or a function as the target."""

import json
import math

import numpy as np
import pytest

import jaxctrl
from jaxctrl.models.classifier import Classifier
from jaxctrl.requests.options import Settings
from jaxctrl.targets.scorers import as_scorer
from tests import helpers
from tests.core.decoding.seven_tokens import seven_tokens, written
from tests.models.test_classifiers import saved

SHORT = {"length": 6, "top_k": 0, "stop_at_end": False, "token_healing": False, "log_probs": True, "batch_size": 4}


def letters(text):
    return sum(map(str.isalpha, text))


@pytest.fixture(scope="module")
def write(pretrained):
    return lambda **options: jaxctrl.generate("x 1", model=pretrained, **{"samples": 16} | SHORT | options)


@pytest.fixture(scope="module")
def classifier(tmp_path_factory):
    saved(folder := tmp_path_factory.mktemp("classifier"), {}, num_labels=3)
    return str(folder)


def test_particles_aim_at_a_function_of_any_scale(write):
    towards, away, idle = (write(scorer=letters, strength=strength) for strength in (1, -1, 0))
    assert [sample.score for sample in towards] == [letters(sample.text) for sample in towards]
    high, low, usual = (np.mean([letters(sample.text) for sample in own]) for own in (towards, away, idle))
    assert low + 0.8 < usual < high - 0.8
    assert all(0 <= sample.kl <= math.log(8) + 1e-4 for sample in towards) and {each.kl for each in idle} == {0}
    assert np.mean([sample.kl for sample in towards]) > 0.8
    scaled = write(scorer=lambda text: letters(text) / 64 - 3)
    assert [sample.text for sample in scaled] == [sample.text for sample in towards]


def test_a_function_sees_each_particle_once_and_must_give_a_number(write):
    seen = []
    (sample,) = write(scorer=lambda text: seen.append(text) or 0, samples=1, batch_size=4)
    assert len(set(seen)) == len(seen) == 8 and sample.text in seen and sample.kl == 0
    with pytest.raises(jaxctrl.JaxctrlError, match="one finite number"):
        write(scorer=lambda text: math.nan)
    with pytest.raises(jaxctrl.JaxctrlError, match="Pass it again from Python"):
        write(scorer=sample.origin["settings"]["scorer"])


def test_a_classifiers_score_is_the_log_of_its_labels_probability(write, classifier):
    def probabilities(samples):
        return Classifier(classifier).logits([sample.text for sample in samples], lambda _: None).softmax(-1).numpy()

    one, others = (write(scorer=f"{classifier}:{label}") for label in ("LABEL_0", "label_1+label_2"))
    assert np.exp([sample.score for sample in one]) == pytest.approx(probabilities(one)[:, 0], abs=1e-4)
    assert probabilities(one)[:, 0].mean() > probabilities(others)[:, 0].mean() + 0.2
    turned = write(scorer=f"{classifier}:label_0", strength=-1)
    assert [sample.text for sample in turned] == [sample.text for sample in others]
    for spec, message in [(classifier, "Write .*:LABEL"), (f"{classifier}:label_1+nice", "no label")]:
        with pytest.raises(jaxctrl.JaxctrlError, match=message):
            write(scorer=spec)


def test_a_classifier_reads_the_end_of_a_long_text(classifier):
    opening, rate = "a " * 1100, as_scorer(f"{classifier}:label_0").rate
    assert rate([f"b {opening}c"]) == rate([f"d {opening}c"]) != rate([f"b {opening}e"])


@pytest.mark.parametrize("rules", [{}, {"ban": "abababab"}], ids=["free", "ban"])
@pytest.mark.quick_cases("free")
def test_top_k_alone_favours_no_particle(rules):
    seen, options = [], {"top_k": 3, "length": 80, "samples": 4, "batch_size": 4}
    written(seven_tokens(), scorer=lambda text: seen.append(text) or 0, **options, **rules)
    assert len({text[:30] for text in seen}) == 32


def test_a_scorer_changes_no_default_of_a_method_and_ranks_without_particles(pretrained, topic):
    def settings(**options):
        spec = helpers.spec(model=pretrained, **options)
        return {name: getattr(spec, name) for name in Settings.model_fields}

    assert settings(topics=topic, scorer=letters) == settings(topics=topic, particles=8)
    assert settings(scorer=letters, method="auto") == settings(method="plain", particles=8)
    assert settings(scorer=letters, samples=4, keep=1)["particles"] == 1
    with pytest.raises(jaxctrl.JaxctrlError, match="something to aim at"):
        settings(scorer=letters, method="pplm")


@pytest.mark.thorough
def test_a_scorer_ranks_and_reads_only_the_reply_of_a_chat(tmp_path):
    options = {"model": helpers.save_llama(tmp_path), "chat": True, "scorer": letters, "samples": 4, "min_dist": 0}
    every, best = (jaxctrl.generate("abc", **options, **SHORT, **more) for more in ({"particles": 1}, {"keep": 1}))
    assert best[0].score == max(letters(sample.continuation) for sample in every)


@pytest.mark.thorough
def test_a_control_keeps_a_classifier_and_the_command_finds_pytorch_for_it(classifier, model_folder, tmp_path):
    limits = {"strengths": [1], "max_perplexity": 99, "min_dist": 0}
    jaxctrl.tune(
        "x 1", control := tmp_path / "c.json", model=model_folder, scorer=f"{classifier}:label_0", **limits, **SHORT
    )
    environment = {name: value for name, value in helpers.with_optimised_code().items() if name != "USE_TORCH"}
    result = helpers.python(
        "-m", "jaxctrl", "generate", "x", "--control", control, "--length=4", "--json", env=environment
    )
    assert result.returncode == 0, result.stderr
    assert json.loads(result.stdout)["score"] < 0
