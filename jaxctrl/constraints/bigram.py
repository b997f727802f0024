"""Which tokens lead up to a given one. It comes from the model itself, by one pass over its commonest words."""

import functools
import logging
import weakref
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Array, Bool, Float, Int

from jaxctrl.constraints.vocabulary import vocabulary_of
from jaxctrl.core.lm.contract import LanguageModel
from jaxctrl.core.numerics import round_up
from jaxctrl.models.adapters import without_adapter
from jaxctrl.models.pretrained import Pretrained
from jaxctrl.runtime import devices
from jaxctrl.runtime.compiling import Program
from jaxctrl.runtime.warm_start.disk_cache import DiskCache

logger = logging.getLogger(__name__)

FARTHEST = 2
"""Past this many tokens, a chain of bigrams has forgotten where it began."""

_ROWS = 256
_LEAD_IN = "..."
_DOUBT = 0.05
"""The share of the guess that is left to the unigram, since a bigram knows nothing of the context."""

_STORED = DiskCache("bigrams", 2**30)


@Program
def _after_each(
    model: LanguageModel, lead_in: Int[Array, "1 positions"], tokens: Int[Array, "rows"], common: Array, *, mesh: Mesh
) -> tuple[Float[Array, "rows width"], Float[Array, "rows"], Float[Array, "rows common"]]:
    """Returns the hidden state after each token, its normaliser, and the common tokens' log-probabilities."""
    _, cache = model.read(lead_in, jnp.full(1, lead_in.shape[1], jnp.int32))
    cache = jax.tree.map(lambda leaf: leaf.repeat(len(tokens), axis=0), cache).grown(lead_in.shape[1] + 1)
    hidden, _ = model.step(model.embed(tokens), cache)
    logits = model.logits(hidden)
    normalisers = jax.nn.logsumexp(logits, axis=-1)
    return devices.gather((hidden, normalisers, logits[:, common] - normalisers[:, None]), mesh)


@Program
def _logits_of(
    model: LanguageModel, hidden: Float[Array, "rows width"], token: Int[Array, ""], *, mesh: Mesh
) -> Float[Array, "rows"]:
    return devices.gather(model.logits_of(hidden, token + np.zeros((len(hidden), 1), np.int32))[:, 0], mesh)


class Bigram:
    """Finds lifts: how much likelier something is after each common token than after a rare word."""

    def __init__(self, pretrained: Pretrained) -> None:
        vocabulary = vocabulary_of(pretrained)
        self._model = pretrained.model
        self._mesh = devices.mesh_of(pretrained.model)
        common = vocabulary.common
        self._begins_word = np.array([vocabulary.texts[token].startswith(" ") for token in common])
        self._is_like_rare = np.arange(len(common)) >= len(common) * 3 // 4
        key = pretrained.fingerprint + pretrained.vocabulary_hash
        # Hosts must all run the same programs, whatever their disks hold.
        read = _STORED.get(key) if jax.process_count() == 1 else None
        if read is None:
            read = self._read(pretrained, common)
            _STORED.put(key, read)
        self._hidden: np.ndarray = read[0]
        self._normalisers: np.ndarray = read[1]
        self._next = np.exp(read[2], dtype=np.float32)
        self._chance_of = functools.lru_cache(1024)(self._new_chance_of)

    def of_soon(self, tokens: Sequence[int]) -> Float[np.ndarray, "common"]:
        """Returns the lifts of one of these being the next token, or the one after."""
        at_once = np.sum([self._chance_of(token) for token in set(tokens)], axis=0)
        return self._lift(at_once + self._earlier(at_once, True))

    def of_joining(self, token: int, fewest: int, most: int) -> Float[np.ndarray, "common"]:
        """Returns the lifts of `fewest` to `most` words coming, and then this token."""
        chances = [self._chance_of(token)]
        while len(chances) <= most:
            chances.append(self._earlier(chances[-1], self._begins_word))
        return self._lift(np.sum(chances[fewest:], axis=0))

    def _earlier(
        self, chances: Float[np.ndarray, "common"], may_come: Bool[np.ndarray, "common"] | bool
    ) -> Float[np.ndarray, "common"]:
        after_rare = chances[self._is_like_rare].mean()
        return after_rare + self._next @ (chances * may_come - after_rare)

    def _lift(self, chances: Float[np.ndarray, "common"]) -> Float[np.ndarray, "common"]:
        with np.errstate(all="ignore"):
            lifts = _DOUBT + (1 - _DOUBT) * chances.clip(min=0) / chances[self._is_like_rare].mean()
        return np.where(np.isfinite(lifts), lifts, 1).astype(np.float32)

    def _new_chance_of(self, token: int) -> Float[np.ndarray, "common"]:
        arguments = devices.replicate((self._hidden, np.int32(token)), self._mesh)
        return np.exp(np.asarray(_logits_of(self._model, *arguments, mesh=self._mesh)) - self._normalisers)

    def _read(self, pretrained: Pretrained, common: Int[np.ndarray, "common"]) -> list[np.ndarray]:
        if len(common) > _ROWS:
            logger.info("Reading which words follow which in %s. That is done once.", pretrained.name)
        lead_in = np.array([pretrained.encode(_LEAD_IN)], np.int32)
        rows = min(len(common), _ROWS)
        parts = [
            _after_each(self._model, *devices.replicate((lead_in, tokens, common), self._mesh), mesh=self._mesh)
            for tokens in np.resize(common, round_up(len(common), rows)).reshape(-1, rows)
        ]
        hidden, normalisers, log_probs = (np.concatenate(own)[: len(common)] for own in zip(*parts, strict=True))
        return [hidden, normalisers, log_probs.astype(np.float16)]


_KNOWN = weakref.WeakKeyDictionary[Pretrained, Bigram]()


def bigram_of(pretrained: Pretrained) -> Bigram:
    """Returns the bigram of the model without its adapter."""
    if (bare := without_adapter(pretrained)) not in _KNOWN:
        _KNOWN[bare] = Bigram(bare)
    return _KNOWN[bare]
