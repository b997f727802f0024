import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import serialization, traverse_util
from safetensors.numpy import save_file

import jaxctrl
from tests import helpers


def as_bin(folder, weights):
    helpers.save_legacy_state_dict(
        folder / "pytorch_model.bin", {f"transformer.{name}": array for name, array in weights.items()}
    )


def as_msgpack(folder, weights):
    flat = {}
    for name, array in weights.items():
        kind = "embedding" if name.startswith("w") else "scale" if "ln_" in name else "kernel"
        flat["transformer." + name.replace("weight", kind)] = array.T if kind == "kernel" else array
    (folder / "flax_model.msgpack").write_bytes(serialization.to_bytes(traverse_util.unflatten_dict(flat, sep=".")))


def as_shards(folder, weights):
    places = {name: f"part{index % 2}.safetensors" for index, name in enumerate(weights)}
    for file in set(places.values()):
        save_file({name: weights[name] for name in weights if places[name] == file}, folder / file)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))


@pytest.mark.parametrize("save", [as_bin, as_msgpack, as_shards])
def test_every_format_gives_the_same_weights(tmp_path, model, save):
    (helpers.save_model(tmp_path) / "model.safetensors").unlink()
    save(tmp_path, helpers.random_state_dict())
    jax.tree.map(np.testing.assert_array_equal, jaxctrl.load_model(tmp_path).model, model)


def test_reads_bfloat16_safetensors(tmp_path, model):
    helpers.save_model(
        tmp_path, {name: array.astype(jnp.bfloat16) for name, array in helpers.random_state_dict().items()}
    )
    np.testing.assert_allclose(
        jaxctrl.load_model(tmp_path).model.position_embedding, model.position_embedding, rtol=0.01
    )


def test_added_tokens_can_be_prompts_and_bag_words(tmp_path, pretrained):
    helpers.save_model(tmp_path, helpers.random_state_dict(helpers.VOCAB + 1), vocab_size=helpers.VOCAB + 1)
    tokenizer = jaxctrl.load_model(tmp_path).tokenizer
    tokenizer.add_tokens(["<new>"])
    tokenizer.save_pretrained(tmp_path)
    extended = jaxctrl.load_model(tmp_path)
    assert extended.encode("<new>") == [helpers.END, helpers.VOCAB]
    assert extended.word_token("<new>") == helpers.VOCAB
    with pytest.raises(jaxctrl.JaxctrlError, match="Resize"):
        jaxctrl.Pretrained(pretrained.model, tokenizer).encode("<new>")


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("config.json", None, "Cannot read"),
        ("config.json", "[", "not a JSON object"),
        ("model.safetensors", None, "has no weights"),
        ("model.safetensors", "cut", "damaged"),
        ("vocab.json", None, "no tokenizer"),
        ("vocab.json", "{", "Cannot read the tokenizer"),
    ],
)
def test_a_broken_folder_is_explained(tmp_path, file, content, message):
    (helpers.save_model(tmp_path) / file).unlink()
    if content:
        (tmp_path / file).write_text(content)
    with pytest.raises(jaxctrl.JaxctrlError, match=message):
        jaxctrl.load_model(tmp_path)


@pytest.mark.download
def test_every_word_of_our_topics_is_one_gpt2_token():
    pretrained = jaxctrl.load_model("distilgpt2")
    for name in jaxctrl.topic_names():
        words = jaxctrl.read_word_list(name)
        assert len({pretrained.word_token(word) for word in words} - {None}) == len(words)


def test_a_head_that_is_said_to_be_tied_and_is_not_is_refused(tmp_path):
    weights = helpers.random_state_dict()
    jaxctrl.load_model(helpers.save_model(tmp_path, weights | {"lm_head.weight": weights["wte.weight"]}))
    with pytest.raises(jaxctrl.JaxctrlError, match="tie_word_embeddings"):
        jaxctrl.load_model(helpers.save_model(tmp_path, weights | {"lm_head.weight": -weights["wte.weight"]}))


def test_pytorchs_weights_go_before_flaxs(tmp_path, model):
    (helpers.save_model(tmp_path) / "model.safetensors").unlink()
    as_bin(tmp_path, helpers.random_state_dict())
    as_msgpack(tmp_path, helpers.random_state_dict(seed=1))
    jax.tree.map(np.testing.assert_array_equal, jaxctrl.load_model(tmp_path).model, model)


def test_a_list_of_special_tokens_as_transformers_5_saves_it_loads(tmp_path):
    about = {"tokenizer_class": "GPT2Tokenizer", "extra_special_tokens": ["<|endoftext|>"]}
    (helpers.save_model(tmp_path) / "tokenizer_config.json").write_text(json.dumps(about))
    assert jaxctrl.load_model(tmp_path).encode("") == [helpers.END]


def test_after_a_step_of_sgd_a_loaded_models_gradient_is_still_true(pretrained):
    @jax.jit
    @jax.grad
    def gradient(model):
        return model.logits(model.prefill(jnp.arange(5)[None]).hidden)[0, -1, 0]

    moved = jax.tree.map(lambda weight, slope: weight - 0.1 * slope, pretrained.model, gradient(pretrained.model))
    by_copies = gradient(jaxctrl.with_transposes(moved))
    np.testing.assert_allclose(gradient(moved).position_embedding, by_copies.position_embedding, atol=1e-4)
