"""The update in place, on a stacked cache, against `perturb` on an ordinary one."""

import jax
import numpy as np
import pytest

import jaxctrl
from jaxctrl import PPLM
from tests import helpers

PROMPTS = jaxctrl.Prompts.pad([[helpers.END], [helpers.END, 40, 41], list(range(29))])
BOTH = jaxctrl.WeightedSum((helpers.bag(), helpers.head()), (1.0, 0.5))


class ByDelta(PPLM):
    takes_any_cache = False


def tiny(family, **options):
    if family == "llama":
        return jaxctrl.Llama.from_params(*helpers.random_llama(), **options)
    return jaxctrl.GPT2.from_params(helpers.random_state_dict(), helpers.CONFIG, **options)


def run(model, kind=PPLM, **options):
    method = kind(BOTH, step_size=0.2, norm_exponent=1.0, **options)
    return jax.jit(lambda *given: jaxctrl.decode(*given, length=8))(model, method, PROMPTS, helpers.keys(3))


def assert_same(ours, theirs):
    np.testing.assert_array_equal(ours.tokens, theirs.tokens)
    np.testing.assert_allclose(ours.losses, theirs.losses, atol=1e-3)


@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("gpt2", {"steered_tokens": 5}),
        ("llama", {"window": 4, "window_side": "newest", "decay": True, "top_layers": 1}),
    ],
)
@pytest.mark.quick_cases("gpt2-options0")
def test_the_update_in_place_is_perturbs_on_every_layout(family, options, request):
    expected = run(tiny(family), ByDelta, **options)
    assert_same(run(jaxctrl.with_transposes(tiny(family)) if family == "gpt2" else tiny(family), **options), expected)
    request.getfixturevalue("accelerator_layout")
    assert_same(run(tiny(family), **options), expected)


@pytest.mark.thorough
def test_a_gradient_by_the_weights_passes_through_a_stacked_cache():
    def gradient(stacked):
        def surprise(model):
            _, cache = model.read(PROMPTS.tokens, PROMPTS.lengths)
            hidden, _ = model.step(model.embed(PROMPTS.lengths), cache.grown(32) if stacked else cache.unstacked())
            return model.logits(hidden)[:, 0].sum()

        return jax.jit(jax.grad(surprise))(tiny("gpt2")).blocks.attention_in.weight

    assert np.abs(gradient(False)[0]).max() > 0.1
    np.testing.assert_allclose(gradient(True), gradient(False), atol=1e-4)


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_accelerators_get_no_branch_and_bfloat16_stays_bfloat16(accelerator_layout, platform):
    def lowered(dtype):
        model = tiny("gpt2", dtype=dtype)
        state = jax.eval_shape(lambda: jaxctrl.decode_start(model, PPLM(BOTH), PROMPTS, helpers.keys(3), capacity=32))
        step = jax.export.export(jax.jit(jaxctrl.decode_step), platforms=[platform])
        return step(model, PPLM(BOTH), jaxctrl.Sampler(), state).mlir_module()

    text = lowered("float32")
    helpers.assert_true_float32(text)
    assert "optimization_barrier" not in text
    assert "stablehlo.case" not in text
    narrow = [line for line in lowered("bfloat16").splitlines() if "dot_general" in line and "64x16x" in line]
    assert len(narrow) >= 2, "The MLP's product, forwards and backwards."
    assert all(line.count("xbf16>") == 2 for line in narrow)


def test_a_bfloat16_model_has_a_bfloat16_cache_but_for_the_one_that_pplm_changes():
    method = PPLM(helpers.bag())
    model = tiny("llama", dtype="bfloat16")
    state = jax.eval_shape(lambda: jaxctrl.decode_start(model, method, PROMPTS, helpers.keys(3), capacity=32))
    caches = state.method_state
    assert (caches.clean.dtype, caches.steered.dtype) == ("bfloat16", "float32")
    assert jax.eval_shape(lambda cache: cache.unstacked(), caches.clean).layers[0].key.dtype == "float32"
