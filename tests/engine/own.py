"""An attribute and a method as a user would write them."""

import jax
import jax.numpy as jnp

import jaxctrl
from tests.helpers import VOCAB


class Likes(jaxctrl.Attribute):
    """Prefers some tokens. It has only what PPLM needs."""

    liked: jax.Array

    def log_likelihood(self, state, prediction):
        return jax.nn.logsumexp(prediction.log_probs, axis=-1, where=self.liked[None])


class Counts(Likes):
    def score(self, text):
        return jnp.mean(self.liked[text.tokens], axis=1, where=text.generated) - 1


class Boost(jaxctrl.Method):
    liked: jax.Array
    strength: float = 1.0

    def step(self, model, cache, token, index):
        hidden, entry = model.step(model.embed(token), cache)
        logits = model.logits(hidden) + jnp.reshape(self.strength, (-1, 1)) * self.liked[None]
        return cache.append(entry), jaxctrl.Proposal(jax.nn.log_softmax(logits), jnp.zeros((len(token), 0)))


EVEN = jnp.arange(VOCAB) % 2 == 0


def even_share(samples):
    tokens = [token for sample in samples for token in sample.token_ids]
    return sum(token % 2 == 0 for token in tokens) / len(tokens)
