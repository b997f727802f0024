"""Guides that read the text."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxctrl
from jaxctrl.core.attributes.value_guide import value_features
from jaxctrl.training.guides.values import _advantages
from tests import helpers


def letters(text):
    return sum(map(str.isalpha, text))


@pytest.fixture(scope="module")
def trained(tmp_path_factory, pretrained):
    """The guide's file and its report, from a run that was cut short; and whether its first part was kept."""
    path, calls = tmp_path_factory.mktemp("value") / "guide", []

    def interrupt(done, total):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        jaxctrl.train_guide(None, path, scorer=letters, samples=256, model=pretrained, on_progress=interrupt)
    (part,) = path.with_name("guide.samples").glob("rated-*")
    first = part.stat().st_mtime_ns
    with pytest.raises(jaxctrl.JaxctrlError, match="begun with seed = 0, not 1"):
        jaxctrl.train_guide(None, path, scorer=letters, samples=256, model=pretrained, seed=1)

    def note(done, total):
        calls.append(part.stat().st_mtime_ns == first)

    return path, jaxctrl.train_guide(None, path, scorer=letters, samples=256, model=pretrained, on_progress=note), calls


@pytest.fixture
def options(pretrained):
    return {"model": pretrained, "samples": 8, "length": 12, "stop_at_end": False}


def test_training_resumes_and_leaves_only_the_guide(trained):
    path, report, calls = trained
    assert set(calls) == {True}
    assert (list(path.parent.iterdir()), list(report.words)) == ([path], ["high"])


def test_a_guide_learns_from_any_function_of_a_text_and_can_be_avoided(trained, options):
    def total(**steering):
        return sum(letters(sample.continuation) for sample in jaxctrl.generate("x", **steering, **options))

    assert total(avoid=f"{trained[0]}:high") < total() < total(guides=trained[0])


def test_each_token_is_steered_by_the_value_of_the_text_so_far(trained, options, pretrained):
    """The vector's change is scaled by twice the doubt, and a candidate gains by the value with its evidence."""
    (sample, *_), model = jaxctrl.generate("xy", guides=trained[0], budget=99, **options), pretrained.model
    guide = jaxctrl.load_guide(trained[0]).attribute(model=pretrained)
    tokens = jnp.array([pretrained.encode("xy") + sample.token_ids])
    direction = jaxctrl.steering_vector(model=pretrained, guides=trained[0]).direction
    offset = direction[:, None, None] * (np.arange(15) >= 2)[None, None, :, None]
    hidden, shifted = model.prefill(tokens).hidden, model.prefill(tokens, offset).hidden
    plain, steered = (np.asarray(jax.nn.log_softmax(model.logits(each)))[0, 2:-1] for each in (hidden, shifted))
    values = np.einsum("tkd,kd->t", value_features(hidden, tokens >= 0)[0], guide.weights) + guide.bias
    odds, evidence = np.minimum(values[2:-1, None], 1.5), np.asarray(guide.evidence)
    is_used = np.eye(helpers.VOCAB)[tokens[0]].cumsum(axis=0)[2:-1] > 0
    added = np.where(evidence > 0, evidence * np.asarray(guide.rarity) * ~is_used, evidence)
    expected = plain + 2 / (1 + np.exp(odds)) * (steered - plain) - float(guide.gain) * np.logaddexp(0, -odds - added)
    np.testing.assert_allclose(sample.log_probs, jax.nn.log_softmax(expected)[np.arange(12), tokens[0, 3:]], atol=2e-3)
    assert sample.score == pytest.approx(-np.logaddexp(0, -values[-1]), abs=1e-3)
    assert np.ptp(odds) > 0.05


@pytest.mark.thorough
def test_the_value_reads_the_same_under_a_method_that_hides_its_states(trained, options):
    own = {"guides": trained[0], **options}
    idle = jaxctrl.generate("x", words="a,", method="pplm", iterations=0, **own)
    alone = jaxctrl.generate("x", method="guided", **own)
    np.testing.assert_allclose([each.log_probs for each in idle], [each.log_probs for each in alone], atol=1e-3)


def test_a_token_is_credited_with_the_fading_changes_that_follow_it():
    values = np.array([[0.0, 1, 3], [1, 2, 99]])[..., None]
    credited = _advantages(values, np.array([[4.0], [0.0]]), np.array([2, 1]))[..., 0]
    assert [*credited[0], credited[1, 0]] == pytest.approx([1 + 0.6 * 2 + 0.36, 2 + 0.6, 1 - 0.6 * 2])


def test_a_stored_guide_of_format_2_has_a_value_for_its_own_weights_alone(pretrained):
    guide = jaxctrl.load_guide(helpers.DATA / "guide_format_2.safetensors")
    other = dataclasses.replace(
        pretrained, model=jaxctrl.GPT2.from_params(helpers.random_state_dict(seed=1), helpers.CONFIG)
    )
    kinds = (
        guide.attribute(model=pretrained),
        guide.attribute(model=pretrained, chat=True),
        guide.attribute(model=other),
    )
    assert [kind.is_lexical for kind in kinds] == [False, True, True]
    assert kinds[0].evidence[jnp.array(pretrained.tokenize("abcdefgh"))].mean() > kinds[0].evidence.mean()
