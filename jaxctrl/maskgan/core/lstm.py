"""A stack of LSTM layers with variational dropout (Gal and Ghahramani 2016)."""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Key

from jaxctrl.core import platform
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


class _Saved(NamedTuple):
    """What the backward pass needs. The gates and the states have one entry for each position, from before it."""

    kernel: Float[Array, "width gates"]
    mask: Float[Array, "rows width"]
    gates: Float[Array, "length rows gates"]
    before: tuple[Float[Array, "length rows width"], Float[Array, "length rows width"]]


def _next_state(gates: Float[Array, "rows gates"], cell: Float[Array, "rows width"]) -> LayerState:
    admit, candidate, keep, emit = jnp.split(gates, 4, axis=-1)
    cell = nn.sigmoid(keep) * cell + nn.sigmoid(admit) * jnp.tanh(candidate)
    return LayerState(cell, nn.sigmoid(emit) * jnp.tanh(cell))


def _recur_and_save(
    kernel: Float[Array, "width gates"],
    mask: Float[Array, "rows width"],
    driven: Float[Array, "length rows gates"],
    start: LayerState,
) -> tuple[tuple[Float[Array, "length rows width"], LayerState], _Saved]:
    even_kernel = platform.evened(kernel, axis=0)

    def step(state: LayerState, drive: Array) -> tuple[LayerState, tuple[Array, Array, Array]]:
        gates = drive + einsum("bw,wg->bg", platform.evened(state.hidden * mask, axis=1), even_kernel)
        following = _next_state(gates, state.cell)
        return following, (gates, state.cell, following.hidden)

    end, (gates, cells, outputs) = platform.short_scan(step, start, driven)
    hiddens = jnp.concatenate([start.hidden[None], outputs[:-1]])
    return (outputs, end), _Saved(kernel, mask, gates, (cells, hiddens))


def _pull_back(saved: _Saved, cotangents: tuple[Array, LayerState]) -> tuple[Array, None, Array, LayerState]:
    kernel, mask, gates, (cells, hiddens) = saved
    of_outputs, of_end = cotangents
    even_kernel = platform.evened(kernel, axis=1)

    def step(of_state: LayerState, own: tuple[Array, Array, Array]) -> tuple[LayerState, Array]:
        gates, cell, of_output = own
        _, pull_back = jax.vjp(_next_state, gates, cell)
        of_gates, of_cell = pull_back(of_state._replace(hidden=of_state.hidden + of_output))
        of_hidden = einsum("bg,wg->bw", platform.evened(of_gates, axis=1), even_kernel) * mask
        return LayerState(of_cell, of_hidden), of_gates

    of_start, of_gates = platform.short_scan(step, of_end, (gates, cells, of_outputs), reverse=True)
    return einsum("tbw,tbg->wg", hiddens * mask[None], of_gates), None, of_gates, of_start


@jax.custom_vjp
def _recur(kernel: Array, mask: Array, driven: Array, start: LayerState) -> tuple[Array, LayerState]:
    """Runs one layer over the positions, given what its inputs add to the gates.

    JAX's own gradient would save seven arrays at each position, and add to the kernel's gradient at each.
    """
    return _recur_and_save(kernel, mask, driven, start)[0]


_recur.defvjp(_recur_and_save, _pull_back)
