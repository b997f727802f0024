"""From the model's own rated texts to a value, which says what a text will score given its beginning, and a vector."""

from collections.abc import Sequence

import numpy as np
import scipy
from jaxtyping import Float, Int

from jaxctrl.models.pretrained import Pretrained
from jaxctrl.runtime.memory import require_memory
from jaxctrl.targets.guides.file import Guide, Value
from jaxctrl.training.guides.progress import READING, Progress
from jaxctrl.training.guides.rated_samples import RatedSamples
from jaxctrl.training.guides.streams import Streams, Written, as_vectors, readings
from jaxctrl.training.guides.words import unit_embeddings

_SUREST_SCORE = 1e-3
_PRECISION_FOR_A_FEATURE = 32.0
_TOKEN_PRECISION = 30.0
"""Of the two ridge regressions' priors."""

_TRACE_DECAY = 0.6
"""The λ of TD(λ). A token is credited with the next few changes of the value, as the score is too noisy."""

_SPREAD_AT_STRENGTH_1 = 1.8
_LENGTH_AT_STRENGTH_1 = 0.3
"""Of the vector in all its layers together, as a share of the residual stream's."""

_COMMON_SHARE = 0.01
_COMMON_OVER_MEAN = 25
"""Half the evidence counts for a token that this share of the texts has. In a small vocabulary, none is that common."""

_TINY = 1e-6


def fitted_value(
    pretrained: Pretrained,
    is_chat: bool,
    guide: Guide,
    rated: RatedSamples,
    progress: Progress,
) -> Value:
    """Fits a value. A token's evidence is half how it changed that, and half the `guide`'s, which errs otherwise.

    Its vector points to the samples that selection would choose.
    """
    texts = rated.texts
    lengths = np.array([len(text.continuation) for text in texts])
    scores = scipy.special.logit(rated.probabilities.clip(_SUREST_SCORE, 1 - _SUREST_SCORE))
    is_read = np.arange(lengths.max() + 1)[None] <= lengths[:, None]
    features, streams = _read(pretrained, texts, is_chat, progress)
    weights, bias = _regression(features, scores.repeat(lengths + 1, axis=0))
    values = np.zeros((*is_read.shape, len(bias)))
    values[is_read] = features @ weights + bias

    tokens = np.concatenate([text.continuation for text in texts])
    learnt = _evidence(unit_embeddings(pretrained), tokens, _advantages(values, scores, lengths)[is_read[:, 1:]])
    evidence = _spread(learnt) * _standardised(_standardised(learnt) + _standardised(guide.evidence))
    chosen = _towards_chosen(streams.means, scores, rated.prompts)
    return Value(
        weights=weights.T.reshape(len(bias), 2, -1),
        bias=bias,
        evidence=evidence,
        rarity=_rarity(texts, pretrained.model.vocab_size),
        gain=_SPREAD_AT_STRENGTH_1 / _spread(evidence)[:, 0],
        direction=as_vectors(chosen, streams.lengths, pretrained.model.depth, _LENGTH_AT_STRENGTH_1),
        model=pretrained.name,
        fingerprint=pretrained.fingerprint,
        is_chat=is_chat,
    )


def _read(
    pretrained: Pretrained, texts: Sequence[Written], is_chat: bool, progress: Progress
) -> tuple[Float[np.ndarray, "prefixes features"], Streams]:
    """Returns the features of every prefix, and the texts' streams."""
    width = pretrained.model.width
    edges = np.cumsum([0, *(len(text.continuation) + 1 for text in texts)])
    require_memory(4 * 2 * edges[-1] * 2 * width, f"Learning from {len(texts)} samples", "Use fewer of them.")
    features = np.zeros((edges[-1], 2 * width), np.float32)
    streams = Streams.empty(pretrained, len(texts))
    for index, reading in readings(pretrained, texts, is_chat):
        features[edges[index] : edges[index + 1]] = reading.features
        streams.add(index, reading)
        progress.advance(pretrained, 1, READING)
    return features, streams


def _towards_chosen(
    streams: Float[np.ndarray, "texts middle width"],
    scores: Float[np.ndarray, "texts labels"],
    prompts: Int[np.ndarray, "texts"],
) -> Float[np.ndarray, "labels middle width"]:
    """Distils selection: each sample counts by how far it beats the others of its prompt, so the prompt cancels."""
    means = np.stack([np.bincount(prompts, own) for own in scores.T], axis=1) / np.bincount(prompts)[:, None]
    return np.tensordot(np.float32(scores - means[prompts]), streams, axes=(0, 0))


def _regression(
    features: Float[np.ndarray, "prefixes features"], targets: Float[np.ndarray, "prefixes labels"]
) -> tuple[Float[np.ndarray, "features labels"], Float[np.ndarray, "labels"]]:
    """Fits a ridge regression on standardised features, and returns weights for the features as they are."""
    mean = features.mean(axis=0, dtype=float)
    scale = features.std(axis=0) + _TINY
    standard = features - np.float32(mean)
    standard /= scale
    curvature = standard.T @ standard + _PRECISION_FOR_A_FEATURE * len(mean) * np.eye(len(mean))
    weights = np.linalg.solve(curvature, standard.T @ np.float32(targets - targets.mean(axis=0))) / scale[:, None]
    return weights.astype(np.float32), targets.mean(axis=0) - mean @ weights


def _advantages(
    values: Float[np.ndarray, "texts prefixes labels"],
    scores: Float[np.ndarray, "texts labels"],
    lengths: Int[np.ndarray, "texts"],
) -> Float[np.ndarray, "texts tokens labels"]:
    """Returns how each token changed the value. The score counts as one more value, after the last token's."""
    rows = np.arange(len(values))
    places = np.arange(values.shape[1])
    changes = np.diff(values, axis=1, append=0) * (places[None] < lengths[:, None])[..., None]
    changes[rows, lengths] = scores - values[rows, lengths]
    return np.triu(_TRACE_DECAY ** (places[None] - places[:-1, None]).clip(min=0)) @ changes


def _evidence(
    embeddings: Float[np.ndarray, "vocab width"],
    tokens: Int[np.ndarray, "tokens"],
    advantages: Float[np.ndarray, "tokens labels"],
) -> Float[np.ndarray, "labels vocab"]:
    """Fits evidence that is linear in the embedding, so that tokens which never came up have some."""
    seen, places, counts = np.unique(tokens, return_inverse=True, return_counts=True)
    inputs = embeddings[seen] - np.average(embeddings[seen], axis=0, weights=counts)
    totals = np.stack([np.bincount(places, own) for own in advantages.T], axis=1)
    curvature = (inputs.T * counts) @ inputs + _TOKEN_PRECISION * np.eye(inputs.shape[1])
    return (embeddings @ np.float32(np.linalg.solve(curvature, inputs.T @ totals))).T


def _rarity(texts: Sequence[Written], vocab_size: int) -> Float[np.ndarray, "vocab"]:
    uses = np.concatenate([np.unique(text.continuation) for text in texts])
    shares = np.bincount(uses, minlength=vocab_size) / len(texts)
    return 1 / (1 + shares / max(_COMMON_SHARE, _COMMON_OVER_MEAN * shares.mean()))


def _spread(evidence: Float[np.ndarray, "labels vocab"]) -> Float[np.ndarray, "labels 1"]:
    return evidence.std(axis=1, keepdims=True) + _TINY


def _standardised(evidence: Float[np.ndarray, "labels vocab"]) -> Float[np.ndarray, "labels vocab"]:
    return evidence / _spread(evidence)
