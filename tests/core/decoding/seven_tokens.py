"""A model with so few tokens that every text can be listed."""

import collections
import itertools
import math

import jax
import jax.numpy as jnp
import numpy as np
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast

import jaxctrl
from tests import helpers

PIECES = [" a", " b", "a", "b", "."]
LENGTH, SAMPLES = 2, 1024
TEXTS = list(itertools.product(range(7), repeat=LENGTH))
LIKED = np.arange(7) % 3 == 1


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


def log_likelihoods(tiny, rows, bias=0.0):
    """Of each token after the start token, and the hidden states."""
    tokens = jnp.array([[0, *row] for row in rows])
    hidden = jax.jit(lambda model: model.prefill(tokens).hidden)(tiny.model)
    log_probs = jax.nn.log_softmax(tiny.model.logits(hidden[:, :-1]) + np.full((1, 1, 7), bias, np.float32))
    return np.array(jnp.take_along_axis(log_probs, tokens[:, 1:, None], axis=-1)[..., 0]), np.array(hidden)


def written(tiny, prompts="", **options):
    plain = {"top_k": 0, "repetition_penalty": 1.0, "stop_at_end": False, "token_healing": False, "min_dist": 0}
    sizes = {"length": LENGTH, "samples": SAMPLES, "batch_size": 128}
    return jaxctrl.generate(prompts, model=tiny, **{"log_probs": True} | plain | sizes | options)


def unsteered(tiny):
    return dict(zip(TEXTS, log_likelihoods(tiny, TEXTS)[0].sum(axis=1), strict=True))


def counted_kl(tiny, samples):
    counts, plain = collections.Counter(tuple(sample.token_ids) for sample in samples), unsteered(tiny)
    return sum(count / len(samples) * (math.log(count / len(samples)) - plain[text]) for text, count in counts.items())
