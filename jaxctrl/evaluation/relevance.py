"""Whether a text still has to do with its prompt."""

import functools
import logging
from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from jaxctrl.errors import JaxctrlError
from jaxctrl.models.classifier import Classifier
from jaxctrl.models.pretrained import Pretrained
from jaxctrl.models.reading import continuation_log_probs

logger = logging.getLogger(__name__)

ANSWER_JUDGE = "cross-encoder/ms-marco-MiniLM-L6-v2"
"""It reads a question with a reply, and its one logit is above 0 where the reply answers it."""

_MOST_OTHER_PROMPTS = 200
_COMMON_SHARE = 3e-3
"""A token with this share of all the tokens counts half (Arora et al. 2017)."""


def follows(pretrained: Pretrained, prompts: Sequence[str], continuations: Sequence[str]) -> list[float | None]:
    """Returns, for each continuation, the share of the other prompts that are further from it than its own.

    It is 0.5 for a text that ignores its prompt, and None where there is no other prompt.
    """
    distinct = {prompt: place for place, prompt in enumerate(dict.fromkeys(prompts))}
    if len(distinct) < 2:
        return [None] * len(prompts)
    of_prompts = _subjects(pretrained, list(distinct))
    of_texts = _subjects(pretrained, continuations)
    others = np.arange(len(distinct))[:: -(-len(distinct) // _MOST_OTHER_PROMPTS)]
    shares: list[float | None] = []
    for prompt, text in zip(prompts, of_texts, strict=True):
        own = distinct[prompt]
        shares.append(float(np.mean(np.sign((of_prompts[own] - of_prompts[others[others != own]]) @ text)) + 1) / 2)
    return shares


def answers(questions: Sequence[str], replies: Sequence[str]) -> list[bool | None]:
    """Tells whether each reply answers its question. Each is None, with a warning, without the judge."""
    if not (judge := questions and _answer_judge()):
        return [None] * len(questions)
    return (judge.logits(questions, lambda _: None, replies)[:, 0] > 0).tolist()


def nats_from_questions(
    pretrained: Pretrained, questions: Sequence[list[int]], replies: Sequence[list[int]]
) -> Float[np.ndarray, "replies"]:
    """Returns how much likelier each reply is after its own question than after another of them.

    The model itself judges, so it needs no other, and a reply's manner counts neither way.
    """
    distinct = list(map(list, dict.fromkeys(map(tuple, questions))))
    others = [distinct[distinct.index(question) - 1] for question in questions]
    own, other = (continuation_log_probs(pretrained.model, prompts, replies) for prompts in (questions, others))
    return np.array([(first - second).sum() for first, second in zip(own, other, strict=True)])


@functools.cache
def _answer_judge() -> Classifier | None:
    try:
        return Classifier(ANSWER_JUDGE)
    except JaxctrlError as error:
        logger.warning("Whether replies answer their questions is left out. %s", error)
        return None


def _subjects(pretrained: Pretrained, texts: Sequence[str]) -> Float[np.ndarray, "texts width"]:
    """Returns unit vectors: each text's embeddings together, with common tokens weighed down, less their mean."""
    encoded = [
        [token for token in pretrained.tokenize(f" {text.strip()}") if token < pretrained.model.vocab_size]
        for text in texts
    ]
    tokens, counts = np.unique(np.array([token for ids in encoded for token in ids], np.int32), return_counts=True)
    embeddings = np.asarray(pretrained.model.embed(jnp.asarray(tokens)), np.float32)
    weighted = _unit(embeddings - embeddings.mean(axis=0)) / (1 + counts / counts.sum() / _COMMON_SHARE)[:, None]
    vectors = _unit(np.array([weighted[tokens.searchsorted(ids)].sum(axis=0) for ids in encoded]))
    return _unit(vectors - vectors.mean(axis=0))


def _unit(vectors: Float[np.ndarray, "rows width"]) -> Float[np.ndarray, "rows width"]:
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(min=1e-6)
