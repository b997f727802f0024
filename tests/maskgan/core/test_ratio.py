"""Sampling by the discriminator's odds, against enumeration; and what training makes of padding."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from jaxctrl import maskgan
from jaxctrl.maskgan.core import ratio, steps
from jaxctrl.maskgan.core.generator import Restricted
from jaxctrl.maskgan.core.masks import blanks_within

UNKNOWN, END = 0, 1
SIZES = maskgan.Sizes(vocab_size=4, width=4, layers=1)


def window_of(tokens, blank=True):
    tokens = jnp.array(tokens, jnp.int32)
    return maskgan.Window(tokens, jnp.broadcast_to(jnp.array(blank, bool), tokens.shape), jnp.zeros(len(tokens), int))


def random_gan(generator, length):
    def build():
        params = generator.init(jax.random.key(0), window_of([[0] * length]))
        learner = maskgan.Learner.create(generator, params, optax.sgd(1.0))
        return maskgan.make_gan(learner, jax.random.key(0), length, discriminator=ratio.RatioDiscriminator(generator))

    gan, rng = jax.jit(build)(), np.random.default_rng(0)
    generator, discriminator = (
        each.replace(params=jax.tree.map(lambda leaf: rng.normal(0, 1.5, leaf.shape).astype("f"), each.params))
        for each in gan[:2]
    )
    discriminator.params["params"]["mixture"] = np.array([0.06, 0.09, 0.03], "f")
    return gan._replace(generator=generator, discriminator=discriminator)


@pytest.mark.thorough
def test_many_particles_sample_the_generator_times_the_odds_and_one_does_not():
    gan, blank = random_gan(Restricted(SIZES, banned=(UNKNOWN,)), 4), [True, False, True, True]
    judge, texts = gan.discriminator, [(a, 2, b, c) for a, b, c in itertools.product((1, 2, 3), repeat=3)]

    @jax.jit
    def exact(every):
        logits = steps.judged(judge.network, judge.params, gan.generator.params, every, every.tokens[None])[0][0]
        own = gan.generator.network.apply(gan.generator.params, every)
        return jax.nn.softmax(jnp.sum(own, axis=1, where=every.blank) + logits[:, -1])

    def distance(particles):
        window, keys = window_of([texts[0]] * 3000, blank), jax.random.split(jax.random.key(1), 3000)
        options = {"particles": particles, "temperature": 1.0, "banned": jnp.zeros(4, bool)}
        fill = jax.jit(
            lambda: ratio.resampled_fill(judge.network, judge.params, gan.generator.params, window, keys, **options)
        )
        drawn = list(map(tuple, fill().tolist()))
        assert set(drawn) <= set(texts)
        return np.abs(np.array(list(map(drawn.count, texts))) / 3000 - exact(window_of(texts, blank))).sum() / 2

    assert distance(32) < 0.03 < 0.05 < distance(1)


@pytest.mark.parametrize("kind", ["random", "contiguous"])
def test_masks_lie_within_the_words_however_long_the_padding(kind):
    tokens = np.where(np.arange(12) < np.arange(1, 9).repeat(8)[:, None], 2, END)
    narrow, wide = (
        np.asarray(blanks_within(kind, jax.random.key(0), each, 0.5, END)) for each in (tokens[:, :8], tokens)
    )
    assert (narrow == wide[:, :8]).all()
    assert not wide[tokens == END].any()
    assert wide[tokens != END].mean() == pytest.approx(0.5, abs=0.08)


def test_padding_earns_no_reward_and_teaches_nothing():
    gan, key = random_gan(Restricted(SIZES, 0.0, False, (UNKNOWN,), END), 6), jax.random.key(0)
    learn = jax.jit(lambda tokens: maskgan.likelihood_step(gan.generator, window_of(tokens), key))
    (first, loss), (second, other_loss) = learn([[2, 3, END, END, END, END]]), learn([[2, 3, END, 3, 2, 3]])
    assert loss["loss"] == other_loss["loss"]
    jax.tree.map(np.testing.assert_array_equal, first.params, second.params)

    def mean_reward(reward_fn):
        objective, window = maskgan.Objective(reward_fn=reward_fn), window_of([[2] * 6] * 64)
        return jax.jit(lambda: maskgan.policy_gradient(gan, objective, window, key)[2]["reward"])()

    filled = jax.jit(lambda: steps.sample_fills(gan.generator, window_of([[2] * 6] * 64), key, key))()
    assert (filled[:, -2] == END).any()
    assert (filled != UNKNOWN).all()
    assert mean_reward(lambda window, _: jnp.where(jnp.cumsum(window.tokens == END, axis=1) > 1, 100.0, 1.0)) == 1
