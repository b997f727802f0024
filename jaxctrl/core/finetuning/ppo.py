"""PPO on a reward less an adaptive KL penalty, as GPT2-FT-RL was trained (Ziegler et al. 2019)."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PyTree

from jaxctrl.core.decoding.state import Prompts
from jaxctrl.core.finetuning.likelihood import Metrics, log_probs_of
from jaxctrl.core.lm.adapters import Adapter, with_adapter
from jaxctrl.core.lm.contract import LanguageModel
from jaxctrl.core.numerics import arange, einsum

_CLIP = 0.2
_GAE = 0.95
_VALUE_WEIGHT = 0.1
_KL_GAIN = 0.1
_LARGEST_KL_ERROR = 0.2

Grid = Float[Array, "rows length"]


class Policy(NamedTuple):
    """The adapter, and a linear estimate of the return to come."""

    adapter: Adapter
    value_weight: Float[Array, "width"]
    value_bias: Float[Array, ""]


class PPOState(NamedTuple):
    """Rewards are measured from the mean and in the spread of the first batch in which they differ."""

    policy: Policy
    optimizer_state: optax.OptState
    kl_penalty: Float[Array, ""]
    reward_mean: Float[Array, ""]
    reward_spread: Float[Array, ""]

    @classmethod
    def create(cls, adapter: Adapter, width: int, optimizer: optax.GradientTransformation, kl_penalty: float) -> Self:
        """Returns the state before any step."""
        policy = Policy(adapter, jnp.zeros(width, jnp.float32), jnp.float32(0))
        return cls(policy, optimizer.init(policy), jnp.float32(kl_penalty), jnp.float32(0), jnp.float32(0))


class Episodes(NamedTuple):
    """The new tokens. The end of text that closed a row counts, and what follows it does not."""

    prompts: Prompts
    tokens: Int[Array, "rows length"]
    counted: Bool[Array, "rows length"]


def advantages(rewards: Grid, values: Grid, counted: Bool[Array, "rows length"]) -> Grid:
    """Estimates generalised advantages, without a discount (Schulman et al. 2016)."""
    values = jnp.where(counted, values, 0)
    positions = jnp.arange(rewards.shape[1], dtype=jnp.float32)
    errors = jnp.where(counted, rewards + jnp.pad(values[:, 1:], ((0, 0), (0, 1))) - values, 0)
    return einsum("bs,st->bt", errors, jnp.tril(_GAE ** jnp.abs(positions[:, None] - positions[None])))


def ppo_step(
    model: LanguageModel,
    optimizer: optax.GradientTransformation,
    state: PPOState,
    episodes: Episodes,
    scores: Float[Array, "rows"],
    temperature: ArrayLike,
    kl_target: ArrayLike,
    epochs: int,
) -> tuple[PPOState, Metrics]:
    """Makes `epochs` updates on episodes that the state's own policy wrote. `model` has no adapter."""
    counted = episodes.counted
    is_first = state.reward_spread == 0
    mean, spread = jnp.where(is_first, jnp.stack([scores.mean(), scores.std()]), jnp.stack(state[-2:]))
    outcome = (scores - mean) / jnp.where(spread > 0, spread, 1)
    is_last = counted & ~jnp.pad(counted[:, 1:], ((0, 0), (0, 1)))
    original, _ = read(model, episodes, temperature)

    def loss_fn(policy: Policy, first: tuple[Grid, Grid], epoch: Array) -> tuple[Array, tuple[Grid, Grid]]:
        log_probs, hidden = read(with_adapter(model, policy.adapter), episodes, temperature)
        # A few of GPT-2's features are a hundred times the others.
        values = einsum("btw,w->bt", jnp.tanh(jax.lax.stop_gradient(hidden)), policy.value_weight) + policy.value_bias
        # The first epoch's pass is that of the policy which wrote the episodes, so it needs no pass of its own.
        old, old_values = jax.lax.stop_gradient(optax.tree.where(epoch == 0, (log_probs, values), first))
        gains = advantages(
            jnp.where(is_last, outcome[:, None], 0) - state.kl_penalty * (old - original), old_values, counted
        )
        whitened = (gains - gains.mean(where=counted)) / (gains.std(where=counted) + 1e-8)
        ratios = jnp.exp(log_probs - old)
        surrogate = jnp.minimum(ratios * whitened, ratios.clip(1 - _CLIP, 1 + _CLIP) * whitened)
        losses = _VALUE_WEIGHT * jnp.square(values - gains - old_values) / 2 - surrogate
        return losses.mean(where=counted), (old, old_values)

    def update(carry: PyTree, epoch: Array) -> tuple[PyTree, Array]:
        policy, optimizer_state, first = carry
        gradient, first = jax.grad(loss_fn, has_aux=True)(policy, first, epoch)
        updates, optimizer_state = optimizer.update(gradient, optimizer_state, policy)
        return (optax.apply_updates(policy, updates), optimizer_state, first), optax.tree.norm(gradient)

    start = state.policy, state.optimizer_state, (original, original)
    (policy, optimizer_state, (old, _)), norms = jax.lax.scan(update, start, arange(epochs))
    kl = jnp.sum(old - original, where=counted) / len(scores)
    penalty = state.kl_penalty * (1 + _KL_GAIN * jnp.clip(kl / kl_target - 1, -_LARGEST_KL_ERROR, _LARGEST_KL_ERROR))
    metrics = {"reward": scores.mean(), "kl": kl, "kl_penalty": penalty, "gradient_norm": norms.mean()}
    return PPOState(policy, optimizer_state, penalty, mean, spread), metrics


def read(model: LanguageModel, episodes: Episodes, temperature: ArrayLike) -> tuple[Grid, Array]:
    """Returns each new token's log-probability at the temperature, and the hidden state that it was drawn from."""
    (prompts, lengths), tokens, _ = episodes
    rows = arange(len(tokens))[:, None]
    places = lengths[:, None] + arange(tokens.shape[1])[None]
    joined = jnp.pad(prompts, ((0, 0), (0, tokens.shape[1]))).at[rows, places].set(tokens)
    hidden = model.prefill(joined[:, :-1]).hidden[rows, places - 1]
    return log_probs_of(model, hidden, tokens, 1 / jnp.asarray(temperature)), hidden
