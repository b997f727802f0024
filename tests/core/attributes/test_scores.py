import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxctrl
from tests.helpers import END, VOCAB, bag, head

PROMPTS = jaxctrl.Prompts.pad([[END, 5], [END, 1, 2], [END]])
TOKENS, LENGTHS = jnp.array([[1, 2, 3], [6, 6, 7], [5, 6, 7]]), jnp.array([3, 2, 3])


def test_a_bag_scores_distinct_words_after_the_prompt(model):
    scores = jaxctrl.score(model, bag(5, 6, 7), PROMPTS, TOKENS, LENGTHS)
    np.testing.assert_allclose(np.exp(scores), [1 / 4, 2 / 4, 4 / 4], rtol=1e-5)


def test_a_head_scores_the_mean_hidden_state_of_the_whole_text(model):
    attribute = head(target=jnp.array([0, 2, 1]))
    mean = model.prefill(jnp.array([[END, 1, 2, 6, 6]]))[0][0].mean(axis=0)
    expected = jax.nn.log_softmax(attribute.weight @ np.asarray(mean) + attribute.bias)[2]
    np.testing.assert_allclose(jaxctrl.score(model, attribute, PROMPTS, TOKENS, LENGTHS)[1], expected, atol=1e-4)


def test_a_weighted_sum_weighs_its_parts(model):
    first, second, both = (
        jaxctrl.score(model, attribute, PROMPTS, TOKENS, LENGTHS)
        for attribute in (bag(), head(), jaxctrl.WeightedSum((bag(), head()), (2.0, 0.5)))
    )
    np.testing.assert_allclose(both, 2 * first + 0.5 * second, rtol=1e-5)


def test_a_token_listed_twice_counts_twice():
    uniform = jaxctrl.Prediction(jnp.full((1, VOCAB), -np.log(VOCAB)), jnp.zeros((1, 1)), None)
    assert np.exp(bag(1, 1, 2).log_likelihood((), uniform)[0]) == pytest.approx(3 / VOCAB, rel=1e-5)


@pytest.mark.parametrize("tokens", [[], [-1], [VOCAB]])
def test_a_bag_refuses_tokens_that_cannot_steer(tokens):
    with pytest.raises(jaxctrl.JaxctrlError, match="bag"):
        jaxctrl.BagOfWords.from_tokens(tokens, VOCAB)
