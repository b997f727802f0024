import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxctrl import Sampler
from jaxctrl.core.decoding import sampler as sampling
from tests.helpers import keys

PROBS = np.array([0.1, 0.4, 0.2, 0.3])
DRAWS = 8000


@jax.jit
def draw(sampler, keys, log_probs, seen):
    return sampling.draw(sampler, keys, sampling.adjusted(sampler, log_probs, seen, jnp.zeros(len(keys), int)))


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
    shares = np.bincount(draw(sampler, keys(DRAWS), log_probs, seen), minlength=4) / DRAWS
    np.testing.assert_allclose(shares, np.divide(weights, np.sum(weights)), atol=0.02)
    assert ((shares == 0) == (np.array(weights) == 0)).all()


def test_a_nucleus_of_all_tokens_draws_as_one_of_the_top_ones_does_even_among_equals():
    scores = np.random.default_rng(0).integers(-6, 2, (200, 30)).astype("f") / 2
    scores[:, 3] = -np.inf
    drawn = [
        draw(Sampler(top_k=top_k, top_p=0.8), keys(200), jnp.asarray(scores), jnp.zeros((200, 30), bool))
        for top_k in (0, 30)
    ]
    np.testing.assert_array_equal(*drawn)


def test_narrow_and_wide_nuclei_in_one_batch_draw_as_if_every_row_were_sorted():
    rng, rows, vocab = np.random.default_rng(0), 200, 3000
    scores = jnp.asarray(np.round(rng.normal(size=(rows, vocab)) * np.linspace(0.5, 4, rows)[:, None] - 30, 1), "f")
    sampler = Sampler(temperature=rng.choice([0, 0.7, 1.3], rows), top_p=rng.choice([0.5, 0.9, 0.99], rows))
    drawn = [
        draw(sampler.replace(top_k=top_k), keys(rows), scores, jnp.zeros(scores.shape, bool)) for top_k in (0, vocab)
    ]
    np.testing.assert_array_equal(*drawn)
    ranks = (scores > scores[np.arange(rows), drawn[0]][:, None]).sum(axis=1)
    assert ranks.max() > 1500 and np.median(ranks) < 100


def test_each_rows_settings_shape_it_as_transformers_processors_do():
    import torch
    import transformers

    rng, rows, vocab, end = np.random.default_rng(0), 24, 50, 7
    log_probs = np.array(jax.nn.log_softmax(2 * rng.normal(size=(rows, vocab))))
    choices = {"temperature": [0.6, 1, 1.7], "top_p": [0.7, 1], "min_p": [0, 0.05, 0.3], "row_top_k": [3, 20, vocab]}
    own = {name: rng.choice(values, rows) for name, values in (choices | {"min_length": [0, 2, 3]}).items()}
    bias = np.where(rng.random((rows, vocab)) < 0.2, rng.normal(0, 3, (rows, vocab)), 0) + 4 * (np.arange(vocab) == end)
    sampler = Sampler(top_k=vocab, stop_tokens=(end,), logit_bias=bias, **own)
    scores = sampling.adjusted(sampler, jnp.asarray(log_probs), jnp.zeros((rows, vocab), bool), jnp.full(rows, 2))
    best, token_at = sampling.candidates(sampler, sampling.tempered(sampler, scores))
    greedy = sampling.draw(sampler.replace(temperature=0.0), keys(rows), scores)
    for row in range(rows):
        processors = [
            transformers.SequenceBiasLogitsProcessor({(token,): float(bias[row, token]) for token in range(vocab)}),
            transformers.MinNewTokensLengthLogitsProcessor(1, int(own["min_length"][row]), end),
            transformers.TemperatureLogitsWarper(float(own["temperature"][row])),
            transformers.TopKLogitsWarper(int(own["row_top_k"][row])),
            transformers.TopPLogitsWarper(float(own["top_p"][row])),
            transformers.MinPLogitsWarper(float(own["min_p"][row])),
        ]
        theirs = transformers.LogitsProcessorList(processors)(torch.ones(1, 3).long(), torch.tensor(log_probs[[row]]))
        order = np.array(token_at(row, jnp.arange(vocab)))
        np.testing.assert_allclose(jax.nn.softmax(best[row]), theirs.softmax(-1)[0, order], atol=1e-5)
        assert greedy[row] == theirs.argmax().item()


def test_the_candidates_of_particles_are_the_nucleus_that_a_sort_finds():
    scores = 3 * np.random.default_rng(0).normal(size=(4, 200)).astype("f")
    top_p = np.array([0.01, 0.5, 0.9, 1.0], "f")
    kept, token_at = sampling.candidates(Sampler(top_k=0, top_p=top_p), scores)
    ranked = np.sort(jax.nn.softmax(scores))[:, ::-1]
    sizes = [*np.sum(ranked.cumsum(axis=1) - ranked < top_p[:, None], axis=1)[:3], 200]
    for row, size in enumerate(sizes):
        tokens = token_at(row, np.flatnonzero(np.isfinite(kept[row])))
        assert set(tokens) == set(np.argsort(-scores[row])[:size])
