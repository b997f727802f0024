import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxctrl import Sampler
from tests.helpers import keys

PROBS = np.array([0.1, 0.4, 0.2, 0.3])
DRAWS = 8000


@pytest.mark.parametrize(
    ("sampler", "weights"),
    [
        (Sampler(top_k=0), PROBS),
        (Sampler(top_k=99), PROBS),
        (Sampler(top_k=2), [0, 4, 0, 3]),
        (Sampler(top_k=0, top_p=0.75), [0, 4, 2, 3]),
        (Sampler(top_k=3, top_p=0.75), [0, 4, 0, 3]),
        (Sampler(top_p=1e-6), [0, 1, 0, 0]),
        (Sampler(temperature=0.5), PROBS**2),
        (Sampler(temperature=0.0), [0, 1, 0, 0]),
        (Sampler(repetition_penalty=2.0), [0.1, 0.16, 0.2, 0.3]),
        (Sampler(repetition_penalty=2.0, temperature=0.0), [0, 0, 0, 1]),
    ],
)
def test_draws_from_the_stated_distribution(sampler, weights):
    log_probs, seen = (jnp.tile(row[None], (DRAWS, 1)) for row in (np.log(PROBS), np.arange(4) == 1))
    shares = np.bincount(sampler.draw(keys(DRAWS), log_probs, seen), minlength=4) / DRAWS
    np.testing.assert_allclose(shares, np.divide(weights, np.sum(weights)), atol=0.02)
    assert ((shares == 0) == (np.array(weights) == 0)).all()


def test_a_nucleus_of_all_tokens_draws_as_one_of_the_top_ones_does_even_among_equals():
    scores = np.random.default_rng(0).integers(-6, 2, (200, 30)).astype("f") / 2
    scores[:, 3] = -np.inf
    drawn = [
        Sampler(top_k=top_k, top_p=0.8).draw(keys(200), jnp.asarray(scores), jnp.zeros((200, 30), bool))
        for top_k in (0, 30)
    ]
    np.testing.assert_array_equal(*drawn)


def test_narrow_and_wide_nuclei_in_one_batch_draw_as_if_every_row_were_sorted():
    rng, rows, vocab = np.random.default_rng(0), 200, 3000
    scores = jnp.asarray(np.round(rng.normal(size=(rows, vocab)) * np.linspace(0.5, 4, rows)[:, None] - 30, 1), "f")
    sampler = Sampler(temperature=rng.choice([0, 0.7, 1.3], rows), top_p=rng.choice([0.5, 0.9, 0.99], rows))
    drawn = [
        jax.jit(sampler.replace(top_k=top_k).draw)(keys(rows), scores, jnp.zeros(scores.shape, bool))
        for top_k in (0, vocab)
    ]
    np.testing.assert_array_equal(*drawn)
    ranks = (scores > scores[np.arange(rows), drawn[0]][:, None]).sum(axis=1)
    assert ranks.max() > 1500 and np.median(ranks) < 100
