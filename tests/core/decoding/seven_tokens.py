"""A model with so few tokens that every text can be listed."""

import jax
import jax.numpy as jnp
import numpy as np
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast

import jaxctrl
from tests import helpers

PIECES = [" a", " b", "a", "b", "."]


def seven_tokens():
    tokens = [*helpers.TOKENS[-1:], *(piece.replace(" ", helpers.SPACE) for piece in PIECES), helpers.SPACE]
    merges = [(helpers.SPACE, "a"), (helpers.SPACE, "b")]
    backend = Tokenizer(models.BPE({token: index for index, token in enumerate(tokens)}, merges))
    backend.pre_tokenizer, backend.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=backend, bos_token=tokens[0], eos_token=tokens[0])
    model = jaxctrl.GPT2.from_params(
        helpers.random_state_dict(len(tokens), 3), helpers.CONFIG | {"vocab_size": len(tokens)}
    )
    return jaxctrl.Pretrained(model, tokenizer)


def log_likelihoods(tiny, rows):
    """Of each token after the start token, and the hidden states."""
    tokens = jnp.array([[0, *row] for row in rows])
    hidden = jax.jit(lambda model: model.prefill(tokens).hidden)(tiny.model)
    log_probs = jax.nn.log_softmax(tiny.model.logits(hidden[:, :-1]))
    return np.array(jnp.take_along_axis(log_probs, tokens[:, 1:, None], axis=-1)[..., 0]), np.array(hidden)
