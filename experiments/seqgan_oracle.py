"""SeqGAN's synthetic test (Yu et al. 2017), from the pure functions.

    python experiments/seqgan_oracle.py [--epochs 120 --rollouts 16]

An LSTM with random weights, the oracle, writes the training texts. So the true likelihood of any sample is known.
The paper's measure is the oracle's NLL of the generator's samples, for a word. A generator can lower that by
writing only a few likely texts, so its own NLL of fresh texts of the oracle stands beside it.
"""

import argparse
import functools
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
import protocol
from jaxtyping import Array, Int, Key, PyTree

import jaxctrl
from jaxctrl import maskgan

WIDTH = 32
ROWS = 64
LEARNING_RATE = 1e-2
DISCRIMINATOR_RATE = 1e-3
REPORTS = 5

Texts = Int[Array, "rows length"]


def window_of(texts: Texts) -> maskgan.Window:
    return maskgan.Window(texts, jnp.ones(texts.shape, bool), jnp.zeros(len(texts), jnp.int32))


@functools.partial(jax.jit, static_argnames=("network", "batches", "length"))
def write(network: maskgan.Generator, params: PyTree, key: Key[Array, ""], batches: int, length: int) -> Texts:
    empty = window_of(jnp.zeros((ROWS, length), jnp.int32))
    keys = jax.random.split(key, (batches, ROWS))
    return jax.lax.map(lambda own: maskgan.fill(network, params, empty, own), keys).reshape(-1, length)


@functools.partial(jax.jit, static_argnames="network")
def nll(network: maskgan.Generator, params: PyTree, texts: Texts) -> Array:
    batches = texts.reshape(-1, ROWS, texts.shape[1])
    return -jax.lax.map(lambda batch: jnp.asarray(network.apply(params, window_of(batch))), batches).mean()


def standard_normal(like: PyTree, key: Key[Array, ""]) -> PyTree:
    return optax.tree.random_like(key, like, jax.random.normal)


def rows(arguments: argparse.Namespace) -> Iterator[dict[str, Any]]:
    root = jax.random.key(arguments.seed)
    keys = (jax.random.fold_in(root, index) for index in range(2**31))
    rng = np.random.default_rng(arguments.seed)
    length = arguments.length
    batches = arguments.texts // ROWS
    sizes = maskgan.Sizes(arguments.words, WIDTH, layers=1)
    network = maskgan.Generator(sizes, reads_context=False)
    params = network.init(next(keys), window_of(jnp.zeros((1, length), jnp.int32)))
    oracle = standard_normal(params, next(keys))
    real = np.asarray(write(network, oracle, next(keys), batches, length))
    fresh = write(network, oracle, next(keys), batches, length)

    def measured(name: str, params: PyTree) -> dict[str, Any]:
        samples = write(network, params, next(keys), batches, length)
        return {
            "Generator": name,
            "The oracle's NLL of its samples": f"{nll(network, oracle, samples):.3f}",
            "Its NLL of the oracle's": f"{nll(network, params, fresh):.3f}",
        }

    def real_batch() -> maskgan.Window:
        return window_of(jnp.asarray(real[rng.choice(len(real), ROWS, replace=False)]))

    yield measured("The oracle", oracle)
    yield measured("Untrained", params)
    learner = maskgan.Learner.create(network, params, optax.adam(LEARNING_RATE))
    likelihood_step = jax.jit(maskgan.likelihood_step)
    for epoch in range(1, arguments.epochs + 1):
        for batch in rng.permutation(real).reshape(batches, ROWS, length):
            learner, _ = likelihood_step(learner, window_of(jnp.asarray(batch)), next(keys))
        if is_reported(epoch, arguments.epochs):
            yield measured(f"Likelihood, epoch {epoch}", learner.params)

    discriminator = maskgan.PooledDiscriminator(sizes, dropout=0.25, filters=arguments.filters)
    gan = maskgan.make_gan(
        learner, next(keys), length, discriminator=discriminator, discriminator_optimizer=optax.adam(DISCRIMINATOR_RATE)
    )
    discriminator_step = jax.jit(maskgan.discriminator_step)
    seqgan_step = jax.jit(
        functools.partial(maskgan.seqgan_step, rollouts=arguments.rollouts, centred=arguments.centred)
    )
    for update in range(1, arguments.updates + 1):
        for _ in range(arguments.warmup_steps if update == 1 else arguments.discriminator_steps):
            gan, _ = discriminator_step(gan, maskgan.Objective(), real_batch(), next(keys))
        gan, _ = seqgan_step(gan, real_batch(), next(keys))
        if is_reported(update, arguments.updates):
            yield measured(f"SeqGAN, update {update}", gan.generator.params)


def is_reported(step: int, steps: int) -> bool:
    return step == steps or step % max(steps // REPORTS, 1) == 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--words", type=int, default=5000)
    parser.add_argument("--length", type=int, default=20)
    parser.add_argument("--texts", type=int, default=10_000, help="for training, and for each measure")
    parser.add_argument("--epochs", type=int, default=40, help="of likelihood; the paper has 120")
    parser.add_argument("--filters", type=int, default=24, help="of each of the discriminator's ten widths")
    parser.add_argument("--warmup-steps", type=int, default=600, help="of the discriminator alone")
    parser.add_argument("--updates", type=int, default=75, help="of the generator")
    parser.add_argument("--discriminator-steps", type=int, default=5, help="between two of those")
    parser.add_argument("--rollouts", type=int, default=4, help="the paper has 16")
    parser.add_argument("--centred", action="store_true", help="take the batch's mean from each reward")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    jaxctrl.configure_process()
    protocol.print_table(rows(arguments))


if __name__ == "__main__":
    main()
