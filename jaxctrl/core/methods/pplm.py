"""Plug and Play Language Models (Dathathri et al. 2020, arXiv 1912.02164)."""

import functools
from collections.abc import Callable
from typing import Literal, NamedTuple, Self

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, ArrayLike, Float, Int, PyTree

from jaxctrl.core.attributes.avoid import Avoid
from jaxctrl.core.attributes.contract import Attribute, Prediction, Text
from jaxctrl.core.lm.cache import Cache
from jaxctrl.core.lm.contract import AnyCache, LanguageModel
from jaxctrl.core.methods.cache_update import StepFn, Update, Updated
from jaxctrl.core.methods.contract import Method, Proposal
from jaxctrl.core.methods.perturbation import fuse, kl_divergence
from jaxctrl.core.methods.shortlist import Shortlist
from jaxctrl.core.numerics import largest
from jaxctrl.errors import require

_EASED_TOKENS = 10


class _State(NamedTuple):
    """PPLM's caches, its attribute's state and its norms. `shared` has the layers below those that are updated."""

    shared: Cache | None
    clean: Cache
    steered: Cache
    attribute: PyTree
    largest_norms: Float[Array, "rows layers"]


class _Problem(NamedTuple):
    """What one token's updates descend.

    Attributes:
        state: With the token read by all but the steered cache.
        hidden: The unsteered model's, as are the `logits`.
        loss_fn: Maps a hidden state to the loss, and to its two terms: the attribute's and the KL.
    """

    state: _State
    hidden: Float[Array, "rows width"]
    logits: Float[Array, "rows vocab"]
    unsteered: Float[Array, "rows vocab"]
    shortlist: Shortlist
    step_fn: StepFn
    loss_fn: Callable[[Array], tuple[Array, tuple[Array, Array]]]


class PPLM(Method):
    """Before each token, moves the key-value cache up the gradient of an attribute's log-likelihood.

    The fields up to `steered_tokens` are traced, and may hold one value for each row. The rest are static.
    The defaults are those of the authors' script; `jaxctrl.generate` has tuned ones.

    Attributes:
        attribute: What to steer towards.
        step_size: The strength. At 0 this is plain sampling.
        norm_exponent: Each layer's gradient is divided by its norm to this power.
        kl_scale: The weight of KL(steered ‖ unsteered) in the loss.
        fusion: The steered distribution's share in its geometric mean with the unsteered one.
        steered_tokens: From this many new tokens on, there are no more updates. None for no end.
        iterations: Updates for each token.
        horizon: How many positions an attribute's look-ahead covers. With none, a head steers the current hidden state.
        window: How many positions of the cache are updated; 0 for all.
        window_side: Which ones. The paper describes the newest; its code and samples use the oldest.
        decay: Once the text outgrows the window, scale the window's gradient by 1/window, ..., 1.
        top_layers: An approximation: update only this many layers, so the lower ones run once; 0 for all.
        shortlist: An approximation for bags: steer among this many tokens, the likeliest in and out of the bag;
            0 for all.
        eases_in: Raise the step from 0 over the first ten tokens, as their square.
    """

    takes_any_cache = True

    attribute: Attribute
    step_size: Float[ArrayLike, "#rows"] = 0.02
    norm_exponent: Float[ArrayLike, "#rows"] = 1.5
    kl_scale: Float[ArrayLike, "#rows"] = 0.01
    fusion: Float[ArrayLike, "#rows"] = 0.9
    steered_tokens: Int[ArrayLike, "#rows"] | None = 2**31 - 1
    iterations: int = struct.field(pytree_node=False, default=3)
    horizon: int = struct.field(pytree_node=False, default=1)
    window: int = struct.field(pytree_node=False, default=0)
    window_side: Literal["newest", "oldest"] = struct.field(pytree_node=False, default="oldest")
    decay: bool = struct.field(pytree_node=False, default=False)
    top_layers: int = struct.field(pytree_node=False, default=0)
    shortlist: int = struct.field(pytree_node=False, default=0)
    eases_in: bool = struct.field(pytree_node=False, default=False)

    @property
    def gives_hidden(self) -> bool:
        return True

    def init(self, model: LanguageModel, text: Text, cache: Cache) -> _State:
        require(self.window_side in ("newest", "oldest"), "window_side must be 'newest' or 'oldest'.")
        sizes = (self.iterations, self.horizon, self.window, self.top_layers, self.shortlist)
        require(min(sizes) >= 0, "Use no negative iterations, horizon, window, top_layers or shortlist.")
        shared, clean = cache.split(-self.top_layers)
        norms = jnp.zeros((len(cache.length), clean.depth), jnp.float32)
        shared, steered = jax.tree.map(jnp.copy, (shared, clean.in_float32()))
        return _State(shared if shared.depth else None, clean, steered, self.attribute.init(text), norms)

    def step(
        self, model: LanguageModel, state: _State, token: Int[Array, "rows"], index: Int[Array, "rows"]
    ) -> tuple[_State, Proposal]:
        problem = self._problem(model, state, token)
        steered, hidden, entry, losses, norms = self._updated(problem, state, index)
        shortlist = problem.shortlist
        fused = shortlist.spread(fuse(shortlist.log_probs(model, hidden), shortlist.unsteered, self.fusion))
        attribute_state, fused = self.attribute.amend(problem.state.attribute, fused, problem.unsteered)
        following = problem.state._replace(
            steered=steered.append(entry), attribute=attribute_state, largest_norms=norms
        )
        return following, Proposal(fused, losses, problem.unsteered, problem.hidden, logits=problem.logits)

    def descent(
        self, model: LanguageModel, state: _State, token: Int[Array, "rows"], index: Int[Array, "rows"]
    ) -> tuple[Float[Array, "rows updates layers"], tuple[Float[Array, "rows updates"], ...]]:
        """Returns the gradient's norms, and the attribute's loss and the KL, in the updates that `step` would make."""
        problem = self._problem(model, state, token)
        return self._update(state, index).observed(problem.step_fn, problem.loss_fn, state.steered)[1:]

    def scaled(self, factor: Float[ArrayLike, "#rows"]) -> Self:
        """Scales the step. A negative one would wreck the text, so a factor below 0 avoids the attribute."""
        if isinstance(factor, int | float) and factor < 0:
            return self.replace(attribute=Avoid(self.attribute)).scaled(-factor)
        return self.replace(step_size=self.step_size * factor)

    def _problem(self, model: LanguageModel, state: _State, token: Int[Array, "rows"]) -> _Problem:
        """Reads the token unsteered, and sets up the loss."""
        stream, shared = _through(model, state.shared, model.embed(token))
        clean_hidden, clean = _through(model, state.clean, stream, on_top=True)
        logits = model.logits(clean_hidden)
        unsteered = jax.nn.log_softmax(logits)
        attribute_state = self.attribute.advance(state.attribute, token, clean_hidden)

        def likelihood(log_probs: Float[Array, "rows vocab"], hidden: Float[Array, "rows width"]) -> Array:
            ahead = functools.cache(lambda: _look_ahead(model, shared, clean, log_probs, self.horizon))
            return self.attribute.log_likelihood(attribute_state, Prediction(log_probs, hidden, ahead))

        size = self.shortlist if self.attribute.is_lexical else 0
        shortlist = Shortlist.choose(size, unsteered, lambda log_probs: likelihood(log_probs, clean_hidden))

        def step_fn(cache: AnyCache) -> tuple[Float[Array, "rows width"], PyTree]:
            return model.step(stream, cache, first_layer=model.depth - cache.depth)

        def loss_fn(hidden: Float[Array, "rows width"]) -> tuple[Float[Array, "rows"], tuple[Array, Array]]:
            log_probs = shortlist.log_probs(model, hidden)
            divergence = kl_divergence(log_probs, shortlist.unsteered)
            gain = likelihood(shortlist.spread(log_probs), hidden)
            return divergence * self.kl_scale - gain, (-gain, divergence)

        advanced = state._replace(shared=shared, clean=clean, attribute=attribute_state)
        return _Problem(advanced, clean_hidden, logits, unsteered, shortlist, step_fn, loss_fn)

    def _updated(self, problem: _Problem, state: _State, index: Int[Array, "rows"]) -> Updated:
        def loss_fn(hidden: Float[Array, "rows width"]) -> Float[Array, "rows"]:
            return problem.loss_fn(hidden)[0]

        update = self._update(state, index)
        if isinstance(state.steered, Cache):
            return update.by_delta(problem.step_fn, loss_fn, state.steered)
        is_due = None if self.steered_tokens is None else largest(index < self.steered_tokens)
        return update.in_place(problem.step_fn, loss_fn, state.steered, is_due)

    def _update(self, state: _State, index: Int[Array, "rows"]) -> Update:
        is_steered = jnp.asarray(True) if self.steered_tokens is None else index < self.steered_tokens
        # With bags alone, the paper divides by the largest norm so far: a topic need not be in every word.
        norms = state.largest_norms if self.attribute.is_lexical else None
        step_size = jnp.where(is_steered, self.step_size, 0.0)
        if self.eases_in:  # A reply opens with words that no topic fits, and any other word there derails it.
            step_size = step_size * jnp.minimum(index / _EASED_TOKENS, 1) ** 2
        return Update(self.iterations, step_size, self.norm_exponent, norms, *self._window(state.steered))

    def _window(self, cache: AnyCache) -> tuple[Int[Array, "rows"], Float[Array, "rows window"]]:
        """Returns where each row's window starts, and the decay over it. Unused slots get no gradient anyway."""
        size = min(self.window or cache.capacity, cache.capacity)
        excess = jnp.maximum(cache.length - size, 0)
        ramp = jnp.arange(1, size + 1, dtype=jnp.float32) / size
        start = excess if self.window_side == "newest" else jnp.zeros_like(excess)
        return start, jnp.where((excess[:, None] > 0) & self.decay, ramp[None], 1.0)


def _through(
    model: LanguageModel, cache: AnyCache, stream: Float[Array, "rows width"], on_top: bool = False
) -> tuple[Float[Array, "rows width"], AnyCache]:
    """Runs the bottom or the top layers, as many as the cache holds, and appends to it. None holds none."""
    if cache is None:
        return stream, None
    stream, entry = model.step(stream, cache, first_layer=model.depth - cache.depth if on_top else 0)
    return stream, cache.append(entry)


def _look_ahead(
    model: LanguageModel, bottom: AnyCache, top: AnyCache, log_probs: Float[Array, "rows vocab"], horizon: int
) -> Float[Array, "rows horizon width"]:
    if horizon == 0:
        return jnp.zeros((len(log_probs), 0, model.width), jnp.float32)
    embedding = model.expected_embedding(jnp.exp(log_probs))

    def feed(caches: tuple[AnyCache, AnyCache], _: None) -> tuple[tuple[AnyCache, AnyCache], Array]:
        stream, bottom = _through(model, caches[0], embedding)
        hidden, top = _through(model, caches[1], stream, on_top=True)
        return (bottom, top), hidden

    if horizon == 1:
        return feed((bottom, top), None)[1][:, None]
    # Later positions read earlier ones, so the gradient must pass through the caches.
    caches = tuple(cache and cache.unstacked().grown(cache.capacity + horizon) for cache in (bottom, top))
    return jax.lax.scan(feed, caches, length=horizon)[1].swapaxes(0, 1)
