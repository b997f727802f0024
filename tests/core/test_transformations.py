"""`vmap`, `grad` and `jacfwd` over decoding and MaskGAN's steps."""

import jax
import jax.extend
import jax.numpy as jnp
import numpy as np
import pytest

import jaxctrl
from tests import helpers
from tests.core import programs

PROMPTS = jaxctrl.Prompts.pad([[helpers.END, 3, 9]])
STRENGTHS = np.array([0.0, 0.5, 2.0], "f")


def shapes_in(jaxpr):
    for equation in jaxpr.eqns:
        yield from (variable.aval.shape for variable in equation.outvars)
        for inner in jax.extend.core.jaxprs_in_params(equation.params):
            yield from shapes_in(inner)


@pytest.mark.parametrize("name", [*programs.METHODS, "constrained"])
@pytest.mark.quick_cases("fast")
def test_a_sweep_shares_the_weights(name, pretrained):
    run, (model, *arguments) = programs.PROGRAMS[name](pretrained)
    cases = jax.tree.map(lambda leaf: jnp.stack([leaf] * 7), arguments)
    shapes = set(shapes_in(jax.make_jaxpr(jax.vmap(run, (None, *[0] * len(cases))))(model, *cases)))
    assert any(7 in shape for shape in shapes)
    assert (7, model.context, model.width) not in shapes  # Of all the weights, no activation has this one's shape.


@pytest.mark.thorough
def test_a_sweep_gives_the_rows_of_one_batch(model):
    def tokens(strengths, keys):
        method = jaxctrl.PPLM(helpers.bag(), window=2, steered_tokens=3).scaled(strengths)
        return jaxctrl.decode(model, method, PROMPTS, keys, length=6, sampler=programs.SAMPLER).tokens

    swept = jax.jit(jax.vmap(tokens))(STRENGTHS[:, None], helpers.keys(3)[:, None])
    np.testing.assert_array_equal(swept[:, 0], jax.jit(tokens)(STRENGTHS, helpers.keys(3)))


@pytest.mark.parametrize(
    "name", ["maskgan", *(pytest.param(name, marks=pytest.mark.slow) for name in ("ratio", "seqgan"))]
)
@pytest.mark.thorough
def test_a_sweep_over_seeds_trains_each_as_it_would_alone(name):
    run, (text, _) = programs.PROGRAMS[name](None)
    keys = helpers.keys(2)
    (_, *swept), (_, *alone) = jax.jit(jax.vmap(run, (None, 0)))(text, keys), jax.jit(run)(text, keys[1])
    assert swept[0]["loss"][0] != swept[0]["loss"][1]
    jax.tree.map(lambda both, one: np.testing.assert_allclose(both[1], one, rtol=1e-3, atol=1e-5), swept, alone)


@pytest.mark.thorough
def test_both_derivatives_through_the_update_are_those_on_transformers(model):
    helpers.skip_without_flax_transformers()

    def bag_probability(step_size, model):
        method = jaxctrl.PPLM(helpers.bag(), step_size=step_size, iterations=2)
        state = jaxctrl.decode_start(model, method, PROMPTS, helpers.keys(1), capacity=8)
        return jnp.exp(jaxctrl.decode_step(model, method, jaxctrl.Sampler(), state)[1].log_probs[0, 5:8]).sum()

    theirs = jaxctrl.TransformersGPT2.from_params(helpers.random_state_dict(), helpers.CONFIG)
    expected = jax.jit(jax.jacfwd(bag_probability))(0.1, theirs).item()
    assert expected > 1e-3
    for derivative in (jax.grad, jax.jacfwd):
        assert jax.jit(derivative(bag_probability))(0.1, model).item() == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("name", programs.METHODS)
@pytest.mark.quick_cases("guided")
def test_every_method_has_derivatives_by_its_numbers(name, model):
    def log_probs(method):
        state = jaxctrl.decode_start(model, method, PROMPTS, helpers.keys(1), capacity=8)
        return jaxctrl.decode_step(model, method, jaxctrl.Sampler(), state)[1].log_probs[0, 5]

    method = programs.METHODS[name]()
    slopes = jax.eval_shape(jax.grad(log_probs, allow_int=True), method)
    assert jax.tree.structure(slopes) == jax.tree.structure(method)
