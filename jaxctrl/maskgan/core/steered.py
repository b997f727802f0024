"""PPLM's update on the decoder's LSTM state, so that a blank is filled on a topic."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, ArrayLike, Float

from jaxctrl.core.attributes.bag import BagOfWords
from jaxctrl.core.attributes.contract import Prediction
from jaxctrl.core.methods.perturbation import fuse, kl_divergence, perturb
from jaxctrl.maskgan.core.lstm import State


class Steering(struct.PyTreeNode):
    """Steers fills towards a `bag`, with the fields of `jaxctrl.PPLM`. A perturbation shapes one word's draw."""

    bag: BagOfWords
    step_size: Float[ArrayLike, "#rows"] = 2.0
    kl_scale: Float[ArrayLike, "#rows"] = 1.0
    fusion: Float[ArrayLike, "#rows"] = 0.95
    iterations: int = struct.field(pytree_node=False, default=3)

    def log_probs(
        self, logits_fn: Callable[[State], Float[Array, "rows vocab"]], state: State
    ) -> Float[Array, "rows vocab"]:
        """Returns the next word's distribution, given how its logits follow from the decoder's state."""

        def perturbed(delta: State) -> Float[Array, "rows vocab"]:
            return jax.nn.log_softmax(logits_fn(jax.tree.map(jnp.add, state, delta)))

        def loss_fn(delta: State) -> Float[Array, "rows"]:
            log_probs = perturbed(delta)
            hidden = state[-1].hidden
            likelihood = self.bag.log_likelihood((), Prediction(log_probs, hidden, lambda: hidden[:, None]))
            return self.kl_scale * kl_divergence(log_probs, unsteered) - likelihood

        unsteered = jax.nn.log_softmax(logits_fn(state))
        delta = perturb(loss_fn, state, iterations=self.iterations, step_size=self.step_size).delta
        steered = fuse(perturbed(delta), unsteered, self.fusion)
        others = (self.bag.counts == 0)[None]
        # So small a state cannot raise the bag without raising other rare words. Those keep their own proportions.
        before, after = (jax.nn.logsumexp(each, -1, keepdims=True, where=others) for each in (unsteered, steered))
        return jnp.where(others, unsteered - before + after, steered)
