"""A discriminator whose log-odds are a ratio of likelihoods, and sampling by those odds."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int, Key, PyTree

from jaxctrl.core.decoding.particles import resampled
from jaxctrl.core.numerics import arange
from jaxctrl.maskgan.core.generator import Generator, Restricted, draw
from jaxctrl.maskgan.core.lstm import DropoutKey, State, zero_state
from jaxctrl.maskgan.core.masks import Window, up_to_end
from jaxctrl.maskgan.core.seq2seq import Context, Params

_GAIN = 10.0
"""Lets three numbers move far enough at the learning rate of an LSTM."""
_CRITIC_GAIN = 3.0


class RatioDiscriminator(nn.Module):
    """A discriminator that models p(real), and is told p(generator). The best odds are their ratio.

    Its model is a weighted geometric mean of a language model, which goes on learning by likelihood, and a frozen copy
    of the first generator. Each word's logit sums the evidence of the blanks up to it.
    """

    generator: Generator
    dropout: float = 0.0

    def setup(self) -> None:
        own = self.generator
        self.language_model = Restricted(own.sizes, self.dropout, False, own.banned)
        self.first_generator = Restricted(own.sizes, 0.0, own.reads_context, own.banned)
        self.mixture = self.param("mixture", nn.initializers.zeros, (3,), jnp.float32)

    def __call__(
        self,
        window: Window,
        texts: Int[Array, "versions rows length"],
        written: Float[Array, "versions rows length"],
        key: DropoutKey = None,
    ) -> tuple[Float[Array, "versions rows length"], Float[Array, "rows length 2"], Float[Array, ""]]:
        """Judges the texts, given the generator's log-probabilities of them as `written`.

        Returns what other discriminators do, and its language model's loss on the first version.
        """
        versions = [window._replace(tokens=text) for text in texts]
        own = [self.language_model(version, key) for version in versions]
        is_banned = jnp.isin(texts[0], jnp.array(self.generator.banned, jnp.int32))
        learnt = up_to_end(texts[0], self.generator.end) & ~is_banned
        heard = jax.lax.stop_gradient((jnp.stack(own), jnp.stack(list(map(self.first_generator, versions))), written))
        logits = jnp.where(window.blank[None], _evidence(self.mixture, *heard), 0).cumsum(axis=-1)
        before = jnp.pad(logits[-1, :, :-1], ((0, 0), (1, 0)))
        features = jnp.stack([jax.nn.log_sigmoid(before) + jnp.log(2), jnp.tanh(before)], axis=-1)
        return (
            logits,
            _CRITIC_GAIN * features,
            -jnp.sum(own[0], where=learnt) / learnt.sum(dtype=jnp.float32).clip(min=1),
        )


def _evidence(mixture: Float[Array, "3"], own: Array, first: Array, written: Array) -> Array:
    own_share, first_share, bias = _GAIN * mixture + jnp.array([0.5, 0.5, 0.0], jnp.float32)
    return own_share * (own - written) + first_share * (first - written) + bias


def with_models(params: Params, language_model: Params, generator: Params) -> Params:
    """Starts a `RatioDiscriminator` from trained generators."""
    models = {"language_model": language_model["params"], "first_generator": generator["params"]}
    return jax.tree.map(jnp.copy, {"params": params["params"] | models})


def _at(context: Context, state: State, position: Array | int) -> Context:
    return context._replace(state=state, position=None if context.position is None else context.position + position)


def resampled_fill(
    discriminator: RatioDiscriminator,
    discriminator_params: Params,
    generator_params: Params,
    window: Window,
    keys: Key[Array, "rows"],
    *,
    particles: int,
    temperature: Float[ArrayLike, ""],
    banned: Bool[Array, "vocab"],
    bias: Float[Array, "rows vocab"] | None = None,
) -> Int[Array, "rows length"]:
    """Fills by sequential Monte Carlo, aiming at the generator's distribution times the discriminator's odds.

    The odds are known for every next word, so each particle draws from the product, and is weighed by its sum.
    """
    generator = discriminator.generator
    own = discriminator_params["params"]
    models = [
        (generator.clone(reads_context=False), {"params": own["language_model"]}),
        (generator, {"params": own["first_generator"]}),
        (generator, generator_params),
    ]
    encoded = [network.apply(params, window, method=Generator.encode) for network, params in models]
    contexts, window, bias = jax.tree.map(lambda leaf: leaf.repeat(particles, axis=0), (encoded, window, bias))
    rows, length = window.tokens.shape
    is_unwritten = jnp.isin(arange(len(banned)), jnp.array(generator.banned, jnp.int32))[None]

    def step(carry: PyTree, position: Array | int, is_first: bool = False) -> tuple[PyTree, None]:
        states, tokens, log_weights = carry
        previous = None if is_first else tokens[:, position - 1]
        stepped: list[PyTree] = [
            network.apply(params, _at(context, state, position), previous, method=Generator.step)
            for (network, params), context, state in zip(models, contexts, states, strict=True)
        ]
        heard = [jnp.where(is_unwritten, 0, jax.nn.log_softmax(logits)) for _, logits in stepped]
        product = jnp.where(banned[None] | is_unwritten, -jnp.inf, heard[-1] + _evidence(own["mixture"], *heard))
        here = jax.vmap(lambda key: jax.random.split(jax.random.fold_in(key, position), particles + 1))(keys)
        drawn = jax.vmap(draw)(here[:, 1:].ravel(), (product if bias is None else product + bias) / temperature)
        is_blank = window.blank[:, position]
        counts = is_blank & up_to_end(tokens, generator.end)[:, position]
        log_weights += jnp.where(counts, jax.nn.logsumexp(product, axis=-1), 0).reshape(-1, particles)
        tokens = tokens.at[:, position].set(jnp.where(is_blank, drawn, tokens[:, position]))
        as_one_cohort = jnp.zeros(particles, jnp.int32), jnp.array(True)
        parents, log_weights = jax.vmap(resampled, (0, 0, None, None))(here[:, 0], log_weights, *as_one_cohort)
        parents = (parents + arange(0, rows, particles)[:, None]).ravel()
        inherited = jax.tree.map(lambda leaf: leaf[parents], ([context.state for context, _ in stepped], tokens))
        return (*inherited, log_weights), None

    states = [context.state or zero_state(rows, generator.sizes.width, generator.sizes.layers) for context in contexts]
    start, _ = step((states, window.tokens, jnp.zeros((len(keys), particles), jnp.float32)), 0, is_first=True)
    (_, tokens, log_weights), _ = jax.lax.scan(step, start, arange(1, length))
    chosen = jax.vmap(lambda key, own: jax.random.categorical(jax.random.fold_in(key, length), own))(keys, log_weights)
    return tokens[arange(0, rows, particles) + chosen]
