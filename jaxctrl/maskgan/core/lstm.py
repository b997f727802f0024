"""A stack of LSTM layers with variational dropout (Gal and Ghahramani 2016)."""

from collections.abc import Callable
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Key

from jaxctrl.core.numerics import einsum

DropoutKey = Key[Array, ""] | None
"""The same key gives the same dropout masks. None turns dropout off."""


class LayerState(NamedTuple):
    """What one layer carries from a position to the next."""

    cell: Float[Array, "rows width"]
    hidden: Float[Array, "rows width"]


State = tuple[LayerState, ...]


def zero_state(rows: int, width: int, layers: int) -> State:
    """Returns the state before a text."""
    return (LayerState(jnp.zeros((rows, width), jnp.float32), jnp.zeros((rows, width), jnp.float32)),) * layers


def subkey(key: DropoutKey, index: int) -> DropoutKey:
    """Derives a dropout key, or None from None."""
    return None if key is None else jax.random.fold_in(key, index)


def dropout_mask(key: DropoutKey, rate: float, shape: tuple[int, ...]) -> Float[Array, "..."]:
    """Returns factors that drop this share of some numbers, and keep their mean."""
    if key is None or rate == 0:
        return jnp.ones(shape, jnp.float32)
    return jax.random.bernoulli(key, jnp.float32(1 - rate), shape).astype(jnp.float32) / (1 - rate)


class LSTM(nn.Module):
    """A stack of layers. Each has one mask a row, on both its input and its previous output, at every position."""

    width: int
    layers: int
    dropout: float

    @nn.compact
    def __call__(
        self, inputs: Float[Array, "rows length width"], state: State | None, key: DropoutKey
    ) -> tuple[Float[Array, "rows length width"], State]:
        shape = (len(inputs), self.width)
        state = state or zero_state(*shape, self.layers)
        # The two kernels are halves of one Glorot-uniform [2 width, 4 width] matrix.
        initializer = nn.initializers.variance_scaling(5 / 6, "fan_avg", "uniform")
        stream = inputs.swapaxes(0, 1)
        final = []
        for layer, start in enumerate(state):
            from_input = self.param(f"input_kernel_{layer}", initializer, (self.width, 4 * self.width), jnp.float32)
            from_hidden = self.param(f"hidden_kernel_{layer}", initializer, (self.width, 4 * self.width), jnp.float32)
            bias = self.param(f"bias_{layer}", nn.initializers.zeros, (4 * self.width,), jnp.float32)
            mask = dropout_mask(subkey(key, layer), self.dropout, shape)
            driven = einsum("tbw,wg->tbg", stream * mask[None], from_input) + bias[None, None]
            stream, end = _recur(from_hidden, mask, driven, start)
            final.append(end)
        return stream.swapaxes(0, 1), tuple(final)


def _scan_layer(
    kernel: Float[Array, "width gates"],
    mask: Float[Array, "rows width"],
    driven: Float[Array, "length rows gates"],
    start: LayerState,
) -> tuple[Float[Array, "length rows width"], LayerState]:
    def step(state: LayerState, drive: Array) -> tuple[LayerState, Array]:
        gates = drive + einsum("bw,wg->bg", state.hidden * mask, kernel)
        admit, candidate, keep, emit = jnp.split(gates, 4, axis=-1)
        cell = nn.sigmoid(keep) * state.cell + nn.sigmoid(admit) * jnp.tanh(candidate)
        hidden = nn.sigmoid(emit) * jnp.tanh(cell)
        return LayerState(cell, hidden), hidden

    end, outputs = jax.lax.scan(step, start, driven)
    return outputs, end


# Differentiating the scan would add to the kernel's gradient at every position. One product after it is faster.
_recur = jax.custom_vjp(_scan_layer)


def _recur_forward(
    kernel: Array, mask: Array, driven: Array, start: LayerState
) -> tuple[tuple[Array, LayerState], tuple[Callable, Array]]:
    (outputs, end), pullback = jax.vjp(lambda *varied: _scan_layer(kernel, mask, *varied), driven, start)
    previous = jnp.concatenate([start.hidden[None], outputs[:-1]]) * mask[None]
    return (outputs, end), (pullback, previous)


def _recur_backward(
    saved: tuple[Callable, Array], cotangents: tuple[Array, LayerState]
) -> tuple[Array, None, Array, LayerState]:
    pullback, previous = saved
    gates_gradient, start_gradient = pullback(cotangents)
    return einsum("tbw,tbg->wg", previous, gates_gradient), None, gates_gradient, start_gradient


_recur.defvjp(_recur_forward, _recur_backward)
