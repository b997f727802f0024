"""What PPLM does inside, token by token."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PyTree

from jaxctrl.core.decoding.sampler import Sampler
from jaxctrl.core.decoding.state import Decoder, Prompts, prefill
from jaxctrl.core.lm.cache import Cache
from jaxctrl.core.lm.contract import LanguageModel
from jaxctrl.core.lm.families.transformers_gpt2 import as_language_model
from jaxctrl.core.lm.linear import with_plain_products
from jaxctrl.core.lm.stacked_cache import with_plain_caches
from jaxctrl.core.methods.pplm import PPLM
from jaxctrl.core.numerics import arange, narrowed
from jaxctrl.errors import require


class Inspection(NamedTuple):
    """PPLM's work before each new token. `layers` are those that it updates, and `positions` count from the prompt's.

    Attributes:
        key_changes: The length of that token's ΔH in the keys, over all heads, once its updates are done.
        value_changes: The same in the values.
        gradient_norms: Of each layer's gradient within the window, before it is normalised.
        attribute_losses: Minus the attribute's log-likelihood, before each update.
        divergences: The KL from the unsteered distribution, before each update. The loss has `kl_scale` times this.
    """

    key_changes: Float[Array, "rows *length layers positions"]
    value_changes: Float[Array, "rows *length layers positions"]
    gradient_norms: Float[Array, "rows *length updates layers"]
    attribute_losses: Float[Array, "rows *length updates"]
    divergences: Float[Array, "rows *length updates"]


def inspect_pplm(model: LanguageModel, method: PPLM, prompts: Prompts, tokens: Int[Array, "rows length"]) -> Inspection:
    """Has PPLM write given tokens again, and reports each update. It is pure, so wrap it in `jax.jit`.

    Args:
        model: As for `decode`.
        method: The one that wrote them, or any other.
        prompts: One for each row, or a single one that all rows share.
        tokens: The new tokens, as `decode` returns them. Past a row's length, the results mean nothing.
    """
    require(isinstance(method, PPLM), f"inspect_pplm takes a PPLM, not a {type(method).__name__}.")
    model = with_plain_products(as_language_model(model))
    method, prompts, tokens = narrowed((method, prompts, tokens))
    rows, length = tokens.shape
    unused_keys = jax.random.split(jax.random.key(0), rows)
    capacity = prompts.tokens.shape[1] + length
    start, _ = prefill(model, Decoder(method, Sampler()), prompts, unused_keys, capacity)

    def step(state: PyTree, inputs: tuple[Array, Array]) -> tuple[PyTree, Inspection]:
        token, clock = inputs
        index = jnp.full(rows, clock, jnp.int32)
        norms, (attribute_losses, divergences) = method.descent(model, state, token, index)
        following, _ = method.step(model, state, token, index)
        keys, values = (part[..., :capacity] for part in _changes(state.steered, following.steered))
        return following, Inspection(keys, values, norms, attribute_losses, divergences)

    read = jnp.concatenate([start.token[:, None], tokens[:, :-1]], axis=1)
    _, steps = jax.lax.scan(step, with_plain_caches(start.method_state), (read.T, arange(length)))
    return jax.tree.map(lambda leaf: leaf.swapaxes(0, 1), steps)


def _changes(before: Cache, after: Cache) -> list[Float[Array, "rows layers positions"]]:
    """Returns how far the keys and the values moved. The position that the step appended is no change."""
    is_past = arange(before.capacity)[None] < before.length[:, None]

    def moved(old: Array, new: Array) -> Float[Array, "rows positions"]:
        return jnp.where(is_past, jnp.sqrt(jnp.square(new - old).sum(axis=(1, 3))), 0.0)

    of_layers = jax.tree.map(moved, before.layers, after.layers)
    return [jnp.stack(part, axis=1) for part in zip(*of_layers, strict=True)]
