"""Tiny networks with large random weights, so that every dependence shows."""

import jax
import numpy as np
import optax

from jaxctrl import maskgan


def random_params(network, *example, seed=0):
    rng = np.random.default_rng(seed)
    shapes = jax.eval_shape(network.init, jax.random.key(0), *example)
    return jax.tree.map(lambda leaf: jax.numpy.asarray(rng.normal(0, 0.7, leaf.shape), "float32"), shapes)


def window(tokens, blank, rows=1):
    return maskgan.Window(np.tile(tokens, (rows, 1)), np.tile(np.array(blank, bool), (rows, 1)), np.zeros(rows, int))


def make_gan(example, sizes, kind=maskgan.Seq2SeqDiscriminator, reads_context=True, dropout=0.0):
    def learner(network, *inputs, seed):
        return maskgan.Learner.create(network, random_params(network, *inputs, seed=seed), optax.adam(0.01))

    discriminator = learner(kind(sizes, dropout), example, example.tokens[None], seed=1)
    (logits,), features = jax.jit(discriminator.network.apply)(discriminator.params, example, example.tokens[None])
    return maskgan.GAN(
        learner(maskgan.Generator(sizes, dropout, reads_context), example, seed=2),
        discriminator,
        learner(maskgan.Critic(), features, logits, seed=3),
        maskgan.MovingAverage.empty(example.tokens.shape[1]),
    )
