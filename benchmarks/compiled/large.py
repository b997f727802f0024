"""An 8B Llama in bfloat16, from shapes alone: what fits one card, and what passes between several."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec
from jaxtyping import PyTree

from benchmarks.compiled import h100
from benchmarks.compiled.h100 import Job
from jaxctrl import PPLM, BagOfWords, Guided, Llama, Method, Plain, Prompts, Sampler, TokenGuide
from jaxctrl.core.decoding import state as states
from jaxctrl.core.decoding.state import Decoder
from jaxctrl.core.lm.layers import map_parts
from jaxctrl.core.lm.linear import Linear, split_axes
from jaxctrl.engine import programs
from jaxctrl.runtime import devices, sharing

POSITIONS = 4096

_VOCAB = 128_256
_WIDTH = 4096
_INNER = 14_336
_KEYS = 1024
_CONFIG = {
    "model_type": "llama",
    "vocab_size": _VOCAB,
    "hidden_size": _WIDTH,
    "intermediate_size": _INNER,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "max_position_embeddings": 8192,
}
_MAPS = {
    "self_attn.q_proj": (_WIDTH, _WIDTH),
    "self_attn.k_proj": (_KEYS, _WIDTH),
    "self_attn.v_proj": (_KEYS, _WIDTH),
    "self_attn.o_proj": (_WIDTH, _WIDTH),
    "mlp.gate_proj": (_INNER, _WIDTH),
    "mlp.up_proj": (_INNER, _WIDTH),
    "mlp.down_proj": (_WIDTH, _INNER),
}

METHODS: dict[str, Callable[[], Method]] = {
    "plain": Plain,
    "guided": lambda: Guided(TokenGuide(jnp.zeros(_VOCAB), 0.0, 1.0)),
    "pplm": lambda: PPLM(BagOfWords.from_tokens(range(100), _VOCAB), window=5, window_side="newest"),
}


@functools.cache
def _one_layer() -> Llama:
    """Lays out one layer of zeros as loading would, and keeps only its shapes."""
    shapes: dict[str, tuple[int, ...]] = {f"model.layers.0.{name}": shape for name, shape in _MAPS.items()}
    shapes |= dict.fromkeys(("model.embed_tokens", "lm_head"), (_VOCAB, _WIDTH))
    norms = ("model.norm", "model.layers.0.input_layernorm", "model.layers.0.post_attention_layernorm")
    shapes |= dict.fromkeys(norms, (_WIDTH,))
    weights = {f"{name}.weight": np.zeros(shape, jnp.bfloat16) for name, shape in shapes.items()}
    model = Llama.from_params(weights, _CONFIG | {"num_hidden_layers": 1}, dtype=jnp.bfloat16)
    return jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype), model)


def _model(cards: int) -> Llama:
    config = Llama.config_type.of(_CONFIG)

    def split(matrix: PyTree) -> jax.ShapeDtypeStruct:
        spec = PartitionSpec(*split_axes(matrix.shape, "weights", cards))
        return matrix.update(sharding=NamedSharding(h100.mesh(cards), spec))

    def with_split_weights(linear: Linear) -> Linear:
        return linear.replace(weight=jax.tree.map(split, linear.weight))

    blocks = map_parts(
        lambda linear: linear.replace(weight=linear.weight * config.depth),
        lambda array: array.update(shape=(config.depth, *array.shape[1:])),
        _one_layer().blocks,
    )
    return map_parts(with_split_weights, lambda array: array, _one_layer().replace(config=config, blocks=blocks))


def step(method: str, rows: int, cards: int = 1) -> Job:
    """The engine's step, with room for 4,096 tokens in each row."""
    model = _model(cards)
    decoder = Decoder(METHODS[method](), Sampler())

    def start(model: Llama) -> states.DecodeState:
        keys = jax.random.split(jax.random.key(0), rows)
        return states.prefill(model, decoder, Prompts.pad([[0]]), keys, POSITIONS)[0]

    per_row, common = sharing.split(sharing.shared(decoder))
    function = functools.partial(programs.step.function, mesh=h100.mesh(cards), code="")
    state = jax.eval_shape(start, _model(1))
    state = jax.tree.map(lambda leaf, own: leaf.update(sharding=own), state, devices.by_rows(state, h100.mesh(cards)))
    return Job(function, (model, per_row, common, state), programs.step.donate, cards)
