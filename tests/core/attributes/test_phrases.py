import re

import jax.numpy as jnp
import numpy as np
import pytest

import jaxctrl
from jaxctrl import BagOfPhrases, Prediction, Text
from tests.helpers import VOCAB, WIDTH

BAG = BagOfPhrases.from_entries([[200], [100, 2, 3], [100, 4], [150, 6]], VOCAB)
UNIFORM = jnp.full((1, VOCAB), -np.log(VOCAB), jnp.float32)


def text(tokens, prompt_length=0):
    generated = np.arange(len(tokens))[None] >= prompt_length
    return Text(jnp.array([tokens]), jnp.zeros((1, len(tokens), WIDTH)), np.ones_like(generated), generated)


def after(tokens, boost):
    """The state and the next distribution, after tokens whose first one steering made `boost` times likelier."""
    state, log_probs = BAG.amend(BAG.init(text([0])), UNIFORM.at[0, tokens[0]].add(np.log(boost)), UNIFORM)
    for token in tokens:
        state, log_probs = BAG.amend(BAG.advance(state, jnp.array([token]), jnp.zeros((1, 1))), UNIFORM, UNIFORM)
    return state, np.exp(log_probs[0])


@pytest.mark.parametrize(
    ("tokens", "counting"),
    [([9], set()), ([100], {2, 4}), ([100, 2], {3}), ([100, 2, 3], set()), ([100, 150], {6}), ([100, 100], {2, 4})],
)
def test_first_tokens_count_and_so_does_the_continuation_of_a_begun_phrase(tokens, counting):
    weights = BAG.token_weights(after(tokens, 1)[0], jaxctrl.Candidates(jnp.arange(VOCAB)[None], None))[0]
    assert set(np.flatnonzero(weights)) == {200, 100, 150} | counting


def test_a_begun_phrase_raises_the_likelihood():
    fresh, begun = (
        BAG.log_likelihood(after([token], 1)[0], Prediction(UNIFORM, jnp.zeros((1, 1)), None)) for token in (9, 150)
    )
    np.testing.assert_allclose(np.exp(begun) - np.exp(fresh), 1 / VOCAB, rtol=1e-4)


def test_a_phrase_is_finished_as_far_as_steering_began_it():
    np.testing.assert_allclose(after([150], boost=1)[1], 1 / VOCAB, rtol=1e-4)
    np.testing.assert_allclose(after([150], boost=4)[1][6], 0.75 + 0.25 / VOCAB, rtol=1e-4)
    np.testing.assert_allclose(after([100], boost=4)[1][[2, 4]], 0.375 + 0.25 / VOCAB, rtol=1e-4)
    assert after([100, 2], boost=4)[1][3] > 0.99
    np.testing.assert_allclose(after([100, 2, 3], boost=4)[1], 1 / VOCAB, rtol=1e-4)


@pytest.mark.parametrize(
    ("tokens", "prompt_length", "found"),
    [([100, 2, 9, 150], 0, 0), ([100, 2, 3, 100, 2, 3, 200, 150, 6], 0, 3), ([150, 6, 100, 4], 1, 1)],
)
def test_only_whole_entries_after_the_prompt_score(tokens, prompt_length, found):
    np.testing.assert_allclose(np.exp(BAG.score(text(tokens, prompt_length))), (1 + found) / 5, rtol=1e-5)


@pytest.mark.download
@pytest.mark.thorough
def test_real_text_gets_whole_phrases_and_no_fragments():
    options = {"model": "distilgpt2", "method": "pplm", "samples": 8, "length": 24}
    samples = jaxctrl.generate("We saw", words="cauliflower, coral reef", **options)
    written = " ".join(sample.continuation.rpartition(" ")[0] for sample in samples)
    assert len(re.findall("cauliflower|coral reef", written)) >= 4
    assert not re.findall(r"\bcaul(?!iflower)\w*", written)
