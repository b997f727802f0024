"""transformers' PyTorch logits are stored, so these run without PyTorch. With it, the store is checked too."""

import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxctrl
from jaxctrl.models.folder import locate
from tests import helpers

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
GPT = "openai-community/openai-gpt"
SENTENCE = "The quick brown fox jumps over the lazy dog."
TOKENS = np.arange(0, 280, 7, dtype=np.int32).reshape(2, 20)
LLAMA3 = {"factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, "original_max_position_embeddings": 32}
VARIANTS = {
    "plain": {},
    "biases": {"attention_bias": True, "mlp_bias": True, "num_key_value_heads": 4, "tie_word_embeddings": True},
    "qwen2": {"model_type": "qwen2", "rope_theta": 50.0, "num_key_value_heads": 1},
    "mistral": {"model_type": "mistral", "sliding_window": 30, "head_dim": 8},
    "llama3": {"rope_scaling": {"rope_type": "llama3", **LLAMA3}, "head_dim": 16, "rope_theta": 100.0},
    "linear": {"rope_scaling": {"type": "linear", "factor": 2.0}},
}
STORE = helpers.DATA / "transformers_logits.json"
CASES = [*VARIANTS, *(pytest.param(name, marks=pytest.mark.download) for name in (SMOL, GPT))]


def excerpt(logits):
    return np.asarray(logits)[:, -1, :: logits.shape[-1] // 12]


def pytorch_logits(case):
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

    if case in VARIANTS:
        weights, config = helpers.random_llama(**VARIANTS[case])
        model, tokens = AutoModelForCausalLM.from_config(AutoConfig.for_model(**json.loads(json.dumps(config)))), TOKENS
        loaded = model.load_state_dict({name: torch.tensor(array) for name, array in weights.items()}, strict=False)
        assert set(loaded.missing_keys + loaded.unexpected_keys) <= {"lm_head.weight"}
    else:
        model = AutoModelForCausalLM.from_pretrained(locate(case)).float()
        tokens = [[0] * (case == SMOL) + AutoTokenizer.from_pretrained(locate(case)).encode(SENTENCE)]
    return excerpt(model.eval()(torch.tensor(tokens).long()).logits.detach())


@pytest.mark.parametrize("case", CASES)
@pytest.mark.thorough
def test_the_stored_logits_are_those_of_transformers(case):
    np.testing.assert_allclose(json.loads(STORE.read_text())[case], pytorch_logits(case), atol=1e-3)


@pytest.mark.parametrize("case", CASES)
def test_a_prefill_and_a_step_give_the_logits_of_transformers(case):
    if case in VARIANTS:
        model, tokens = jaxctrl.Llama.from_params(*helpers.random_llama(**VARIANTS[case])), TOKENS
    else:
        pretrained = jaxctrl.load_model(case)
        model, tokens = pretrained.model, np.array([pretrained.encode(SENTENCE)])

    @jax.jit
    def both(model):
        hidden, layers, _ = model.prefill(tokens)
        cache = jaxctrl.Cache(layers, jnp.full(len(tokens), tokens.shape[1] - 1))
        return model.logits(hidden[:, -1:]), model.logits(model.step(model.embed(tokens[:, -1]), cache)[0])[:, None]

    for logits in both(model):
        np.testing.assert_allclose(excerpt(logits), json.loads(STORE.read_text())[case], atol=1e-3)


def test_the_rotary_settings_of_transformers_5_mean_the_same():
    newer = {"rope_parameters": {"rope_type": "llama3", "rope_theta": 100.0, **LLAMA3}, "head_dim": 16}
    old, new = (jaxctrl.Llama.from_params(*helpers.random_llama(**each)) for each in (VARIANTS["llama3"], newer))
    assert old.config == new.config


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model_type": "gemma"}, "'gemma' model"),
        ({"rope_scaling": {"rope_type": "yarn", "factor": 2}}, "'yarn' is not supported"),
        ({"rope_scaling": {"rope_type": "linear"}}, "lacks 'factor'"),
        ({"partial_rotary_factor": 0.5}, "Partial rotary"),
        ({"use_sliding_window": True}, "use_sliding_window"),
        ({"quantization_config": {"bits": 4}}, "quantization_config"),
        ({"num_key_value_heads": 3}, "must divide"),
        ({"hidden_size": "wide"}, "hidden_size cannot be"),
        ({"attention_bias": True}, "lack layers.0.self_attn.q_proj.bias"),
    ],
)
def test_refuses_what_it_cannot_compute(change, message):
    weights, config = helpers.random_llama()
    with pytest.raises(jaxctrl.JaxctrlError, match=message):
        jaxctrl.Llama.from_params(weights, config | change)


@pytest.mark.thorough
def test_every_method_and_head_training_work_on_a_llama(tmp_path):
    llama = jaxctrl.load_model(helpers.save_llama(tmp_path / "llama"))
    assert llama.decode(llama.encode("hi", chat=True)) == "[hi]>"
    assert (
        jaxctrl.train_head(helpers.save_labelled(tmp_path / "data"), tmp_path / "head", model=llama)["accuracy"] > 0.8
    )
    options = {"model": llama, "heads": f"{tmp_path / 'head'}:early", "words": "a, b", "samples": 8, "length": 12}

    def mean_score(**method):
        return np.mean([sample.score for sample in jaxctrl.generate("m n o", **options, **method)])

    plain = mean_score(method="plain")
    for method, strength in [("pplm", 10), ("weighted", 2), ("vector", 5)]:
        assert mean_score(method=method, strength=strength) > plain, method
