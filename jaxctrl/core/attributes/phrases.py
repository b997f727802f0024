"""A bag whose entries may have several tokens."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxctrl.core.attributes.bag import BagOfWords
from jaxctrl.core.attributes.contract import Text
from jaxctrl.core.numerics import arange, round_up
from jaxctrl.errors import require

_END = -1
_ENTRY_BUCKET = 64
_LENGTH_BUCKET = 8
_RARE_TOKEN = 10_000


class _Progress(NamedTuple):
    """For each phrase: its tokens so far, and the log of how much less likely they were without steering."""

    matched: Int[Array, "rows phrases"]
    log_ratio: Float[Array, "rows phrases"]
    next_log_ratio: Float[Array, "rows phrases"]
    opening_log_ratio: Float[Array, "rows phrases"]


class BagOfPhrases(BagOfWords):
    """A phrase's first token counts as a bag word, and once it is written, the next one does.

    Where steering made a beginning k times likelier, the phrase is finished with probability 1 - 1/k. So
    steering leaves no fragments, while the `a` that the model would have written anyway need not become
    `aardvark`. With the same probability, a finished phrase is followed by no token that `continues_word`.
    """

    phrases: Int[Array, "phrases length"]
    opening_counts: Float[Array, "vocab"]
    continues_word: Bool[Array, "vocab"] | None = None

    @classmethod
    def from_entries(cls, entries: Sequence[Sequence[int]], vocab_size: int) -> Self:
        """Takes the token ids of each entry. Similar numbers of entries give the same shapes."""
        require(entries and all(entries), "A bag needs at least one entry, each with at least one token.")
        require(
            all(0 <= token < vocab_size for entry in entries for token in entry),
            f"The token ids of a bag must be from 0 to {vocab_size - 1}.",
        )
        long = [entry for entry in entries if len(entry) > 1]
        shape = (round_up(len(long) or 1, _ENTRY_BUCKET), round_up(max(map(len, entries)) + 1, _LENGTH_BUCKET))
        phrases = np.full(shape, _END, np.int32)
        openings = np.zeros(vocab_size, np.float32)
        for row, entry in zip(phrases, long, strict=False):
            row[: len(entry)] = entry
            # Byte-pair vocabularies are in order of frequency. In full, ` a` would be all that a bag steers to.
            openings[entry[0]] = min((1 + entry[0]) / min(_RARE_TOKEN, vocab_size), 1) ** 2
        counts = np.bincount([entry[0] for entry in entries if len(entry) == 1], minlength=vocab_size)
        return cls(jnp.asarray(counts.astype(np.float32)), jnp.asarray(phrases), jnp.asarray(openings))

    def init(self, text: Text) -> _Progress:
        shape = (len(text.tokens), len(self.phrases))
        return _Progress(jnp.zeros(shape, jnp.int32), *jnp.zeros((3, *shape), jnp.float32))

    def advance(self, state: _Progress, token: Int[Array, "rows"], hidden: Float[Array, "rows width"]) -> _Progress:
        goes_on = self._begun(state) & (self._expected(state) == token[:, None])
        opens = self.phrases[None, :, 0] == token[:, None]
        return state._replace(
            matched=jnp.where(goes_on, state.matched + 1, opens.astype(jnp.int32)),
            log_ratio=jnp.where(goes_on, state.log_ratio + state.next_log_ratio, state.opening_log_ratio),
        )

    def amend(
        self, state: _Progress, log_probs: Float[Array, "rows vocab"], unsteered: Float[Array, "rows vocab"]
    ) -> tuple[_Progress, Float[Array, "rows vocab"]]:
        expected = self._expected(state).clip(min=0)
        steered = -jnp.expm1(jnp.minimum(state.log_ratio, 0))
        owed = jnp.where(self._begun(state), steered, 0.0)
        if self.continues_word is not None:
            ended = jnp.where((state.matched > 0) & ~self._begun(state), steered, 0.0).max(axis=-1, keepdims=True)
            of_boundaries = jax.nn.logsumexp(log_probs, axis=-1, keepdims=True, where=~self.continues_word[None])
            # Weighted decoding may propose no token at all that ends the word.
            ended = jnp.where(jnp.isfinite(of_boundaries), ended, 0)
            kept = jnp.log1p(-ended)
            moved = jnp.where(ended > 0, jnp.log(ended) - of_boundaries, -jnp.inf)
            log_probs += jnp.where(self.continues_word[None], kept, jnp.logaddexp(kept, moved))
        # Phrases that begin alike share what is owed, by the model's own preference.
        preference = jnp.take_along_axis(unsteered, expected, axis=-1) + jnp.log(owed)
        share = owed.max(axis=-1, keepdims=True)
        places = (arange(len(owed))[:, None], expected)
        forced = self._scattered(expected, jnp.where(share > 0, share * jax.nn.softmax(preference), 0.0))[places]
        log_probs += jnp.log1p(-share)
        log_probs = log_probs.at[places].set(jnp.logaddexp(log_probs[places], jnp.log(forced)))

        def log_ratio(tokens: Int[Array, "#rows phrases"]) -> Float[Array, "rows phrases"]:
            return jnp.take_along_axis(unsteered - log_probs, tokens.clip(min=0), axis=-1)

        ratios = {"next_log_ratio": log_ratio(expected), "opening_log_ratio": log_ratio(self.phrases[None, :, 0])}
        return state._replace(**ratios), log_probs

    def _counts(self, state: _Progress) -> Float[Array, "rows vocab"]:
        continuing = self._scattered(self._expected(state).clip(min=0), self._begun(state).astype(jnp.float32))
        return jnp.maximum(jnp.maximum(self.counts, self.opening_counts)[None], jnp.minimum(continuing, 1))

    def _found(self, text: Text) -> tuple[Float[Array, "rows"], Float[Array, ""]]:
        words, word_count = super()._found(text)
        positions = text.tokens.shape[1]
        length = self.phrases.shape[1]
        written = jnp.pad(jnp.where(text.generated, text.tokens, _END), ((0, 0), (0, length)), constant_values=_END)
        starts_here = jnp.ones((len(written), len(self.phrases), positions), bool)
        for place in range(length):
            wanted = self.phrases[None, :, place, None]
            starts_here &= (wanted == _END) | (wanted == written[:, None, place : place + positions])
        real = self.phrases[:, 0] != _END
        found = jnp.sum(starts_here.any(axis=-1) & real[None], axis=-1, dtype=jnp.float32)
        return words + found, word_count + real.sum(dtype=jnp.float32)

    def _expected(self, state: _Progress) -> Int[Array, "rows phrases"]:
        return self.phrases[arange(len(self.phrases))[None], state.matched]

    def _begun(self, state: _Progress) -> Bool[Array, "rows phrases"]:
        return (state.matched > 0) & (self._expected(state) != _END)

    def _scattered(self, tokens: Int[Array, "rows phrases"], values: Array) -> Float[Array, "rows vocab"]:
        rows = arange(len(tokens))[:, None]
        return jnp.zeros((len(rows), len(self.counts)), jnp.float32).at[rows, tokens].add(values)
