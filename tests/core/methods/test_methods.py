"""Weighted decoding, the vector method, and PPLM's approximations."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxctrl
from jaxctrl import PPLM, Avoid, Plain, Vector, Weighted
from tests import helpers
from tests.helpers import END, VOCAB, WIDTH

TEXT, BAG = [END, 3, 9, 20], [5, 6, 7]


@jax.jit
def propose(model, method):
    state = jaxctrl.decode_start(model, method, jaxctrl.Prompts.pad([TEXT]), helpers.keys(2), capacity=16)
    return jnp.exp(jaxctrl.decode_step(model, method, jaxctrl.Sampler(), state)[1].log_probs)


def normalised(weights):
    return weights / weights.sum()


def test_weighted_decoding_multiplies_bag_words_by_eleven(model):
    plain, in_bag = propose(model, Plain())[0], np.isin(np.arange(VOCAB), BAG)
    off, on = propose(model, Weighted(helpers.bag(5, 5, 6, 7), strength=jnp.array([0.0, 1.0])))
    np.testing.assert_allclose(off, plain, rtol=1e-4)
    np.testing.assert_allclose(on, normalised(plain * (1 + 10 * in_bag)), rtol=1e-4)
    avoided = propose(model, Weighted(Avoid(helpers.bag())))[0]
    np.testing.assert_allclose(avoided, normalised(plain / (1 + 10 * in_bag)), rtol=1e-4)


@pytest.mark.parametrize("avoid", [False, True])
def test_weighted_decoding_multiplies_by_the_heads_probability_for_the_longer_text(model, avoid):
    plain, head = np.array(propose(model, Plain())[0]), helpers.head()
    likeliest, expected = np.argsort(-plain)[:4], np.zeros(VOCAB)
    means = model.prefill(np.array([[*TEXT, token] for token in likeliest])).hidden.mean(axis=1)
    probs = jax.nn.softmax(np.array(means) @ head.weight.T + head.bias)[:, head.target]
    expected[likeliest] = plain[likeliest] * (1 - probs if avoid else probs)
    proposed = propose(model, Weighted(Avoid(head) if avoid else head, candidates=4))[0]
    np.testing.assert_allclose(proposed, normalised(expected), atol=1e-4)


def test_the_gradient_direction_raises_its_attribute(model):
    probe = np.random.default_rng(0).integers(VOCAB, size=(16, 6))
    direction = jax.jit(jaxctrl.gradient_direction)(model, helpers.bag(), probe)
    off, on = propose(model, Vector(direction, jnp.array([0.0, 0.5])))
    np.testing.assert_allclose(off, propose(model, Plain())[0], rtol=1e-4)
    assert on[np.array(BAG)].sum() > 1.2 * off[np.array(BAG)].sum()
    with pytest.raises(jaxctrl.JaxctrlError, match="has shape"):
        propose(model, Vector(jnp.zeros((3, WIDTH))))


@pytest.mark.parametrize("attribute", [helpers.bag, helpers.head])
@pytest.mark.quick_cases("bag")
def test_updating_the_top_layers_starts_from_the_exact_loss_and_lowers_it(model, attribute):
    def losses(**options):
        method = PPLM(attribute(), step_size=jnp.array([0.0, 0.1]), norm_exponent=1.0, **options)
        return helpers.decode(model, method, jaxctrl.Prompts.pad([TEXT]), helpers.keys(2), length=4).losses

    exact, top = losses(), losses(top_layers=1)
    np.testing.assert_allclose(top[0], exact[0], atol=1e-4)
    assert exact[1, 0, -1] < top[1, 0, -1] < top[1, 0, 0]


def test_a_shortlist_holds_the_bag_and_the_likeliest_tokens(model):
    method = PPLM(helpers.bag(), step_size=jnp.array([0.0, 0.3]), norm_exponent=1.0)
    plain, (off, on) = propose(model, Plain())[0], propose(model, method.replace(shortlist=20))
    assert set(np.flatnonzero(on)) >= {*BAG, *np.argsort(-plain)[:15].tolist()}
    assert np.count_nonzero(on) == 20
    np.testing.assert_allclose(off, normalised(plain * (off > 0)), rtol=1e-4)
    assert on[np.array(BAG)].sum() > off[np.array(BAG)].sum()
    nearly_all = propose(model, method.replace(shortlist=VOCAB - 1))
    np.testing.assert_allclose(nearly_all, propose(model, method), atol=1e-3)


def test_avoiding_lowers_the_attribute(model):
    likeliest = np.argsort(-propose(model, Plain())[0])[:5]
    method = PPLM(Avoid(helpers.bag(*likeliest)), step_size=jnp.array([0.0, 0.3]), norm_exponent=1.0, kl_scale=0.0)
    off, on = propose(model, method)[:, likeliest].sum(axis=1)
    assert on < 0.9 * off


def test_fast_mode_is_recorded_as_the_settings_that_it_stands_for(pretrained):
    (sample,) = jaxctrl.generate("x", model=pretrained, words="a, b", fast=True, length=5)
    settings = sample.record()["settings"]
    assert (settings["iterations"], settings["top_layers"], sample.losses.shape[1]) == (1, 1, 1)
    assert jaxctrl.generate("x", model=pretrained, **settings | {"fast": False})[0].text == sample.text


@pytest.mark.thorough
def test_without_a_horizon_a_head_steers_the_current_hidden_state(model):
    method = PPLM(helpers.head(), step_size=0.05, norm_exponent=1.0, kl_scale=0.0, horizon=0)
    prompts, nothing = jaxctrl.Prompts.pad([TEXT]), np.zeros((1, 1), np.int32)
    (losses,) = helpers.decode(model, method, prompts, helpers.keys(1), length=1).losses[0]
    np.testing.assert_allclose(
        -losses[0], jaxctrl.score(model, helpers.head(), prompts, nothing, nothing[0]), atol=1e-4
    )
    assert losses[2] < losses[1] < losses[0]


@pytest.mark.parametrize(
    "method",
    [
        PPLM(helpers.bag(), top_layers=1, shortlist=20),
        PPLM(jaxctrl.BagOfPhrases.from_entries([[5, 6]], VOCAB)),
        Weighted(helpers.head()),
        Vector(np.zeros((2, WIDTH), "f")),
    ],
)
def test_a_step_keeps_the_types_of_the_state_so_that_it_compiles_once(model, method):
    prompts, keys = jaxctrl.Prompts.pad([TEXT]), helpers.keys(2)
    state = jax.eval_shape(lambda: jaxctrl.decode_start(model, method, prompts, keys, capacity=16))
    assert jax.eval_shape(jaxctrl.decode_step, model, method, jaxctrl.Sampler(), state)[0] == state
