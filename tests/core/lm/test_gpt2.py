import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxctrl
from jaxctrl.core.lm.linear import Layout, Linear
from tests import helpers
from tests.helpers import CONFIG, VOCAB, WIDTH

TOKENS = np.random.default_rng(0).integers(VOCAB, size=(5, 7)).astype(np.int32)


@jax.jit
def all_logits(model, tokens):
    return model.logits(model.prefill(tokens)[0])


@pytest.fixture(params=["GPT2", pytest.param("TransformersGPT2", marks=pytest.mark.thorough)])
def either(request):
    if request.param == "TransformersGPT2":
        helpers.skip_without_flax_transformers()
    return getattr(jaxctrl, request.param).from_params(helpers.random_state_dict(), CONFIG)


@pytest.mark.parametrize("options", [{}, {"tie_word_embeddings": False, "n_inner": 24, "activation_function": "relu"}])
def test_both_backends_match_a_flax_model_in_memory(options):
    modules = helpers.skip_without_flax_transformers()
    with jax.numpy_rank_promotion("allow"), jax.default_matmul_precision("highest"):
        theirs = modules.FlaxGPT2LMHeadModel(modules.GPT2Config(**CONFIG | options, initializer_range=0.3))
        expected = theirs(TOKENS).logits
    for backend in (jaxctrl.GPT2, jaxctrl.TransformersGPT2):
        np.testing.assert_allclose(
            all_logits(backend.from_params(theirs.params, theirs.config), TOKENS), expected, atol=1e-4
        )


def test_a_step_continues_a_prefill_with_the_same_offset(either):
    offset = jnp.asarray(np.random.default_rng(1).normal(size=(2, 5, WIDTH)), jnp.float32)
    hidden, layers, _ = either.prefill(TOKENS, offset)
    lengths, rows = jnp.array([0, 1, 3, 6, 6]), np.arange(5)
    stepped, entry = either.step(either.embed(TOKENS[rows, lengths]), jaxctrl.Cache(layers, lengths), offset)
    np.testing.assert_allclose(stepped, hidden[rows, lengths], atol=1e-4)
    np.testing.assert_allclose(entry[1].key[:, :, 0], layers[1].key[rows, :, lengths], atol=1e-4)
    assert not np.allclose(hidden, either.prefill(TOKENS)[0], atol=0.1)


def test_a_step_can_run_in_two_parts(either):
    cache = jaxctrl.Cache(either.prefill(TOKENS).layers, jnp.array([0, 1, 3, 6, 6]))
    embedding, (bottom, top) = either.embed(TOKENS[:, 0]), cache.split(1)
    hidden, _ = either.step(either.step(embedding, bottom)[0], top, first_layer=1)
    np.testing.assert_allclose(hidden, either.step(embedding, cache)[0], atol=1e-5)
    np.testing.assert_allclose(
        either.logits_of(hidden, TOKENS), np.take_along_axis(either.logits(hidden), TOKENS, axis=1), atol=1e-5
    )


@pytest.mark.parametrize("window", [3, 7])
def test_a_delta_reads_as_if_it_were_added(model, window):
    layers = model.prefill(TOKENS).layers
    delta = jax.tree.map(lambda array: jnp.cos(array[:, :, :window]), layers)
    start = jnp.array([0, 0, 1, 3, 4]) * (window < 7)
    cache = jaxctrl.Cache(layers, jnp.array([0, 2, 4, 6, 7])).with_delta(delta, start)
    embedding = model.embed(TOKENS[:, 0])
    np.testing.assert_allclose(model.step(embedding, cache)[0], model.step(embedding, cache.merged())[0], atol=1e-4)


def test_a_position_past_the_context_is_not_a_number(either):
    cache = jaxctrl.Cache(either.prefill(TOKENS[:2])[1], jnp.array([3, either.context]))
    hidden, _ = either.step(either.embed(TOKENS[:2, 0]), cache)
    assert np.isnan(hidden).any(axis=1).tolist() == [False, True]


def test_the_layout_of_a_linear_map_does_not_change_its_gradients():
    rng = np.random.default_rng(0)
    linear, inputs = (
        Linear.create(rng.normal(size=(40, 20)), rng.normal(size=40), Layout()),
        rng.normal(size=(20, 3)).astype("f"),
    )
    gradient = jax.grad(lambda linear, x: jnp.sin(linear.backwards(linear(x)) / 9).sum(), (0, 1))
    (_, tuned), (_, plain) = gradient(linear, inputs), gradient(linear.replace(transposed=None), inputs)
    np.testing.assert_allclose(tuned, plain, atol=1e-4)


@pytest.mark.thorough
def test_bfloat16_weights_keep_the_activations_in_float32(model):
    halved = jaxctrl.GPT2.from_params(helpers.random_state_dict(), CONFIG, dtype=jnp.bfloat16)
    assert halved.blocks.mlp_in.weight[0].dtype == jnp.bfloat16
    assert {leaf.dtype for leaf in jax.tree.leaves(halved.prefill(TOKENS))} == {np.dtype("float32")}
    method, prompts = jaxctrl.PPLM(helpers.bag()), jaxctrl.Prompts.pad(TOKENS.tolist())
    exact, rounded = (helpers.decode(each, method, prompts, helpers.keys(5), length=1) for each in (model, halved))
    np.testing.assert_allclose(rounded.losses, exact.losses, atol=0.05)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model_type": "llama"}, "'llama' model"),
        ({"add_cross_attention": True}, "Cross-attention"),
        ({"activation_function": "mish"}, "'mish' is not supported"),
        ({"n_layer": 3}, "lack h.2"),
        ({"vocab_size": 5}, "wte.weight has shape"),
    ],
)
def test_refuses_what_it_cannot_compute(change, message):
    with pytest.raises(jaxctrl.JaxctrlError, match=message):
        jaxctrl.GPT2.from_params(helpers.random_state_dict(), CONFIG | change)


def test_without_flax_in_transformers_only_that_backend_is_refused(monkeypatch, model_folder):
    monkeypatch.setitem(sys.modules, "transformers.models.gpt2", object())
    with pytest.raises(jaxctrl.JaxctrlError, match="pip install 'transformers"):
        jaxctrl.load_model(model_folder, backend="transformers")


def test_one_row_in_bfloat16_has_a_product_of_its_own_that_agrees(model):
    halved = jaxctrl.GPT2.from_params(helpers.random_state_dict(), CONFIG, dtype=jnp.bfloat16)
    np.testing.assert_allclose(all_logits(halved, TOKENS[:1, :1]), all_logits(model, TOKENS[:1, :1]), atol=0.05)


def test_a_traced_model_gets_no_transposes(model):
    shapes = jax.eval_shape(jaxctrl.with_transposes, model)
    assert len(jax.tree.leaves(shapes)) == len(jax.tree.leaves(model))
    assert len(jax.tree.leaves(jaxctrl.with_transposes(model))) > len(jax.tree.leaves(model))


def test_transformers_own_flax_model_is_taken_as_it_is(model_folder, pretrained):
    modules = helpers.skip_without_flax_transformers()
    config = modules.GPT2Config(**CONFIG, initializer_range=0.3, name_or_path=str(model_folder))
    with jax.numpy_rank_promotion("allow"):
        theirs = modules.FlaxGPT2LMHeadModel(config)
    converted = jaxctrl.Pretrained(jaxctrl.GPT2.from_params(theirs.params, config), pretrained.tokenizer)

    def text_of(model):
        return jaxctrl.generate("x", model=model, length=6, stop_at_end=False)[0].text

    assert text_of(converted) != text_of(pretrained)
    assert text_of(theirs) == text_of(converted)
    assert text_of(jaxctrl.Pretrained(theirs, pretrained.tokenizer)) == text_of(converted)

    def tokens_of(model):
        arguments = jaxctrl.Plain(), jaxctrl.Prompts.pad([[1, 2]]), helpers.keys(1)
        return jax.jit(lambda: jaxctrl.decode(model, *arguments, length=4).tokens)().tolist()

    assert tokens_of(theirs) == tokens_of(converted.model)


def test_a_long_prompt_is_read_in_chunks_with_the_same_result(model, monkeypatch):
    tokens, lengths = np.arange(2 * 45, dtype=np.int32).reshape(2, 45), np.array([45, 30], np.int32)
    whole = jax.jit(lambda: model.read(tokens, lengths))()
    monkeypatch.setattr("jaxctrl.core.lm.transformer.CHUNK", 8)
    chunked = jax.jit(lambda: model.read(tokens, lengths))()
    jax.tree.map(lambda ours, theirs: np.testing.assert_allclose(ours, theirs, atol=1e-4), chunked, whole)
