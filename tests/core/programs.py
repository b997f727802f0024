"""The pure functions that users transform. Their arguments are made under the settings of whoever asks."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax

import jaxctrl
from jaxctrl import maskgan
from jaxctrl.maskgan.core.generator import Restricted
from jaxctrl.maskgan.core.ratio import RatioDiscriminator
from tests import helpers
from tests.helpers import END, VOCAB, WIDTH

SAMPLER = jaxctrl.Sampler(top_k=0, top_p=0.9, min_p=0.01, repetition_penalty=1.2, stop_tokens=(END,))
SIZES = maskgan.Sizes(vocab_size=12, width=4, layers=1)


def numbers(*shape):
    return np.random.default_rng(0).normal(size=shape).astype("f")


def guides():
    by_value = jaxctrl.ValueGuide(numbers(2, WIDTH), 0.0, numbers(VOCAB), np.ones(VOCAB, "f"), 1.0)
    return jaxctrl.WeightedSum((jaxctrl.TokenGuide(numbers(VOCAB), 0.0, 1.0), by_value), (1.0, 0.5))


def attributes():
    phrases = jaxctrl.BagOfPhrases.from_entries([[5], [6, 7]], VOCAB)
    return jaxctrl.WeightedSum((phrases, helpers.bag(), jaxctrl.Avoid(helpers.head())), (1.0, 1.0, 0.5))


METHODS = {
    "pplm": lambda: jaxctrl.PPLM(attributes(), horizon=2, window=2, decay=True, eases_in=True),
    "fast": lambda: jaxctrl.PPLM(helpers.bag(), iterations=1, top_layers=1, shortlist=8),
    "weighted": lambda: jaxctrl.Weighted(attributes(), candidates=3),
    "guided": lambda: jaxctrl.Guided(guides(), method=jaxctrl.Vector(numbers(2, WIDTH)), candidates=9, eases=True),
}


def decoding(name, pretrained):
    def run(model, method, prompts, keys):
        result = jaxctrl.decode(model, method, prompts, keys, length=4, sampler=SAMPLER)
        return result, jaxctrl.score(model, method.attribute, prompts, result.tokens, result.lengths)

    return run, (
        pretrained.model,
        METHODS[name]().scaled(np.ones(2)),
        jaxctrl.Prompts.pad([[END, 3, 9]]),
        helpers.keys(2),
    )


def constrained(pretrained):
    def run(model, prompts, keys, constraint, head):
        how = {"length": 6, "sampler": SAMPLER, "particles": 2, "attribute": head}
        return jaxctrl.decode_constrained(model, jaxctrl.Plain(), prompts, keys, constraint, **how)

    constraint = jaxctrl.make_constraint(pretrained, require="ab", ban="c")
    return run, (pretrained.model, jaxctrl.Prompts.pad([[END, 3]]), helpers.keys(2), constraint, helpers.head())


def training(discriminator, pretrained):
    def run(text, key):
        keys = iter(jax.random.split(key, 9))
        blank = maskgan.contiguous_blanks(next(keys), text.shape) | maskgan.random_blanks(next(keys), text.shape)
        window, network = maskgan.Window(text, blank, jnp.zeros(len(text), int)), Restricted(SIZES, 0.1, end=0)
        generator = maskgan.Learner.create(network, network.init(next(keys), window), optax.adam(0.01))
        generator, learnt = maskgan.likelihood_step(generator, window, next(keys))
        gan = maskgan.make_gan(generator, next(keys), text.shape[1], discriminator=discriminator(network))
        gan, judged = maskgan.discriminator_step(gan, maskgan.Objective(), window, next(keys))
        if isinstance(gan.discriminator.network, maskgan.PooledDiscriminator):
            gan, moved = maskgan.seqgan_step(gan, window, next(keys), rollouts=2)
        else:
            gan, moved = maskgan.generator_step(gan, maskgan.Objective(), window, next(keys))
        steering = maskgan.Steering(jaxctrl.BagOfWords.from_tokens([7, 8], SIZES.vocab_size))
        filled = maskgan.fill(network, gan.generator.params, window, jax.random.split(next(keys), 2), steering=steering)
        return jax.tree.leaves(gan), learnt, judged, moved, filled

    return run, (jnp.arange(12, dtype=jnp.int32).reshape(2, 6), jax.random.key(0))


PROGRAMS = {name: functools.partial(decoding, name) for name in METHODS} | {
    "constrained": constrained,
    "maskgan": functools.partial(training, lambda _: maskgan.Seq2SeqDiscriminator(SIZES, 0.1)),
    "ratio": functools.partial(training, RatioDiscriminator),
    "seqgan": functools.partial(training, lambda _: maskgan.PooledDiscriminator(SIZES, 0.1)),
}
