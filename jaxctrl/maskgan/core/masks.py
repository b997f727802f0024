"""Windows of text, and the masks that blank some of their words."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Int, Key

from jaxctrl.core.numerics import arange


class Window(NamedTuple):
    """Texts of one length. `label` is the class that each is conditioned on: 0 if there are no classes."""

    tokens: Int[Array, "rows length"]
    blank: Bool[Array, "rows length"]
    label: Int[Array, "rows"]

    def with_complement(self) -> Self:
        """Follows each row with a copy whose blanks and kept words have changed places."""
        doubled = jax.tree.map(lambda array: jnp.repeat(array, 2, axis=0), self)
        return doubled._replace(blank=doubled.blank.at[1::2].set(~self.blank))


def random_blanks(key: Key[Array, ""], shape: tuple[int, int], share: float = 0.5) -> Bool[Array, "rows length"]:
    """Blanks each word independently, with the probability `share`, in rows of this `shape`."""
    return jax.random.bernoulli(key, jnp.float32(share), shape)


def contiguous_blanks(key: Key[Array, ""], shape: tuple[int, int], share: float = 0.5) -> Bool[Array, "rows length"]:
    """Blanks one run of words anywhere in each row of this `shape`. `share`, its length, is static."""
    rows, length = shape
    run = max(round(share * length), 1)
    offsets = arange(length)[None] - jax.random.randint(key, (rows, 1), 0, length - run + 1, jnp.int32)
    return (offsets >= 0) & (offsets < run)


def up_to_end(tokens: Int[ArrayLike, "rows length"], end: int | None) -> Bool[Array, "rows length"]:
    """Marks all but the padding, which is what follows a row's first `end`."""
    is_end = jnp.asarray(tokens) == (-1 if end is None else end)
    return is_end.cumsum(axis=1) == is_end.astype(int)


def blanks_within(
    kind: str, key: Key[Array, ""], tokens: Int[ArrayLike, "rows length"], share: float, end: int | None
) -> Bool[Array, "rows length"]:
    """Returns a mask of this kind over each row's words before its `end`. More padding gives the same mask."""
    rows, length = jnp.shape(tokens)
    if end is None:
        return MASKS[kind](key, (rows, length), share)
    is_word = jnp.cumsum(jnp.asarray(tokens) == end, axis=1) == 0
    if kind == "random":
        return jax.random.bernoulli(key, jnp.float32(share), (length, rows)).T & is_word
    words = is_word.sum(axis=1, keepdims=True, dtype=jnp.int32)
    run = jnp.round(share * words.astype(jnp.float32)).astype(jnp.int32).clip(min=1)
    offsets = arange(length)[None] - jax.random.randint(key, (rows, 1), 0, words - run + 1, jnp.int32)
    return (offsets >= 0) & (offsets < run) & is_word


def with_open_ends(
    key: Key[Array, ""], blank: Bool[Array, "rows length"], all_blank_share: float, open_end_share: float
) -> Bool[Array, "rows length"]:
    """Blanks the whole of some rows, and of others all from a random place on.

    Those are the masks of unconditional sampling and of a template that is shorter than the window.
    """
    rows, length = blank.shape
    kind_key, place_key = jax.random.split(key)
    kind = jax.random.uniform(kind_key, (rows, 1), jnp.float32)
    place = jax.random.randint(place_key, (rows, 1), 1, length, jnp.int32)
    start = jnp.select([kind < all_blank_share, kind < all_blank_share + open_end_share], [0, place], length)
    return blank | (arange(length)[None] >= start)


MASKS = {"random": random_blanks, "contiguous": contiguous_blanks}
