"""The short ways to write a method: a plain function, and a second prompt's cache."""

import jax.numpy as jnp
import numpy as np
import pytest

import jaxctrl
from tests import helpers


def echo(tokens, log_probs):
    """Allows only the token that stood three places back."""
    return jnp.where(jnp.arange(log_probs.shape[1])[None] == tokens[:, -3, None], 7.0, -jnp.inf)


def test_a_function_sees_each_rows_own_text_and_has_a_strength(model):
    prompts = jaxctrl.Prompts.pad([[helpers.END, 4, 5, 6], [helpers.END, 9, 8, 7, 3, 2, 1], [helpers.END, 4, 5, 6]])
    method = jaxctrl.ByFunction(echo, strength=jnp.array([1.0, 0.5, 0.0]))
    tokens = helpers.decode(model, method, prompts, helpers.keys(3), length=5).tokens.tolist()
    assert tokens[:2] == [[4, 5, 6, 4, 5], [3, 2, 1, 3, 2]]
    assert tokens[2] == helpers.decode(model, jaxctrl.Plain(), prompts, helpers.keys(3), length=5).tokens[2].tolist()


def test_generate_takes_a_bare_function_and_follows_a_change_to_what_it_reads(pretrained):
    wanted = [5]

    def only(tokens, log_probs):
        return jnp.full_like(log_probs, -jnp.inf).at[:, wanted[0]].set(0)

    def written(function):
        return jaxctrl.generate("x", model=pretrained, method=function, length=2, token_healing=False)[0].token_ids

    assert written(only) == [5, 5]
    wanted[0] = 6
    assert written(only) == [6, 6]
    with pytest.raises(jaxctrl.JaxctrlError, match="the shape of its log_probs"):
        written(lambda tokens, log_probs: log_probs[0])


class Elsewhere(jaxctrl.Plain):
    def init(self, model, text, cache):
        return jaxctrl.second_cache(model, [helpers.END, 11, 12, 13, 14, 15, 16], cache)


class UnstackedElsewhere(Elsewhere):
    takes_any_cache = False


@pytest.mark.parametrize("method", [Elsewhere(), UnstackedElsewhere()], ids=["any", "unstacked"])
@pytest.mark.quick_cases("unstacked")
def test_a_second_cache_goes_on_as_if_its_prompt_had_come_before_the_last_token(model, method):
    def written(method, prompts):
        return helpers.decode(model, method, jaxctrl.Prompts.pad(prompts), helpers.keys(2), length=6).tokens

    second = [helpers.END, 11, 12, 13, 14, 15, 16]
    expected = written(jaxctrl.Plain(), [[*second, 5], [*second, 7]])
    np.testing.assert_array_equal(written(method, [[helpers.END, 5], [helpers.END, 6, 7]]), expected)
