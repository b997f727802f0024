"""One suite for every family, against transformers. `make test` runs it under transformers 4 and 5."""

import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxctrl
from jaxctrl.core.lm.families import FAMILIES
from jaxctrl.models.folder import locate
from tests import helpers

SIZES = {"vocab_size": helpers.VOCAB, "hidden_size": 16, "intermediate_size": 24, "max_position_embeddings": 96}
LAYERS = SIZES | {"num_hidden_layers": 2, "num_attention_heads": 2}
GROUPED = LAYERS | {"num_attention_heads": 4, "num_key_value_heads": 2}
LONGROPE = {"type": "longrope", "short_factor": [1.5, 2.0], "long_factor": [4.0, 8.0]}
CONFIGS = {
    "qwen3": GROUPED | {"head_dim": 8, "rope_theta": 50.0},
    "gemma3_text": GROUPED
    | {"head_dim": 8, "query_pre_attn_scalar": 5, "sliding_window": 4, "sliding_window_pattern": 2}
    | {"rope_local_base_freq": 20.0, "rope_theta": 300.0, "rope_scaling": {"rope_type": "linear", "factor": 2.0}},
    "phi3": LAYERS
    | {
        "sliding_window": 5,
        "partial_rotary_factor": 0.5,
        "rope_scaling": LONGROPE,
        "original_max_position_embeddings": 48,
    },
    "gemma2": GROUPED
    | {"head_dim": 8, "query_pre_attn_scalar": 5, "sliding_window": 4}
    | {"attn_logit_softcapping": 1.5, "final_logit_softcapping": 2.0},
    "smollm3": GROUPED | {"no_rope_layer_interval": 2, "rope_theta": 50.0},
    "phi": LAYERS | {"partial_rotary_factor": 0.75},
    "gpt_neox": LAYERS | {"rotary_pct": 0.5, "rotary_emb_base": 40},
    "gpt_neox, in series": LAYERS | {"use_parallel_residual": False, "attention_bias": False},
    "gpt_neo": SIZES
    | {"num_layers": 2, "num_heads": 2, "window_size": 4, "attention_types": [[["global", "local"], 1]]},
    "ctrl": {
        "vocab_size": helpers.VOCAB,
        "n_embd": 16,
        "dff": 24,
        "n_layer": 2,
        "n_head": 2,
        "layer_norm_epsilon": 0.1,
    },
    "mistral": GROUPED | {"sliding_window": 6},
}
TOKENS = np.arange(0, 280, 7, dtype=np.int32).reshape(2, 20)


def save(name, folder):
    """Saves a tiny random model as transformers does, and returns its logits."""
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM

    markers = dict.fromkeys(("bos_token_id", "eos_token_id", "pad_token_id"), helpers.END)
    config = AutoConfig.for_model(name.partition(",")[0], **json.loads(json.dumps(CONFIGS[name])), **markers)
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(config, attn_implementation="eager").eval()
    with torch.no_grad():
        for weight in model.parameters():
            weight += 0.3 * torch.randn_like(weight)
        jaxctrl.load_model(helpers.save_model(folder)).tokenizer.save_pretrained(folder)
        model.save_pretrained(folder)
        return model(torch.tensor(TOKENS).long()).logits.numpy()


@jax.jit
def both_ways(model, tokens):
    """The logits of a whole text; and those of its last token, by a step on each kind of cache."""
    hidden, cache = model.read(tokens, jnp.full(len(tokens), tokens.shape[1] - 1))
    steps = [model.step(model.embed(tokens[:, -1]), each)[0] for each in (cache.grown(32), cache.unstacked())]
    every_token = jnp.tile(jnp.arange(model.vocab_size), (len(tokens), 1))
    return model.logits(hidden), [model.logits(steps[0]), model.logits_of(steps[1], every_token)]


def assert_same_logits(model, tokens, expected, tolerance):
    whole, last = both_ways(model, tokens)
    np.testing.assert_allclose(whole, expected, atol=tolerance)
    np.testing.assert_allclose(last, [expected[:, -1]] * 2, atol=tolerance)


@pytest.mark.parametrize("name", CONFIGS)
def test_the_logits_are_those_of_transformers_past_any_window(name, tmp_path):
    expected = save(name, tmp_path)
    assert_same_logits(jaxctrl.load_model(tmp_path).model, TOKENS, expected, 1e-3)


@pytest.mark.download
@pytest.mark.parametrize("name", ["EleutherAI/pythia-70m", "EleutherAI/gpt-neo-125m"])
@pytest.mark.thorough
def test_real_weights_give_the_logits_of_transformers(name):
    import torch
    from transformers import AutoModelForCausalLM

    ours = jaxctrl.load_model(name, backward=False)
    tokens = np.array([ours.encode("The quick brown fox jumps over the lazy dog.")], np.int32)
    theirs = AutoModelForCausalLM.from_pretrained(locate(name), dtype=torch.float32)
    # Pythia's logits are in the thousands.
    expected = theirs(torch.tensor(tokens).long()).logits.detach().numpy()
    assert_same_logits(ours.model, tokens, expected, 1e-4 * np.abs(expected).max())


@pytest.mark.parametrize("name", ["qwen3", "gemma2", "gemma3_text", "phi", "phi3", "gpt_neox", "gpt_neo"])
@pytest.mark.thorough
def test_every_method_and_head_training_work(name, tmp_path):
    save(name, tmp_path / "model")
    model, (labels, texts) = jaxctrl.load_model(tmp_path / "model"), zip(*helpers.labelled_rows(), strict=True)
    assert jaxctrl.train_head(texts, tmp_path / "head", labels=labels, model=model).accuracy > 0.7
    options = {
        "model": model,
        "heads": f"{tmp_path / 'head'}:early",
        "length": 8,
        "stop_at_end": False,
        "log_probs": True,
    }

    def moved(method, strength):
        (sample,) = jaxctrl.generate("m n", method=method, strength=strength, **options)
        return sample, np.abs(sample.log_probs - sample.plain_log_probs).max()

    assert moved("vector", 0)[1] < 1e-3 < min(moved("vector", 1)[1], moved("weighted", 1)[1])
    assert (np.diff(moved("pplm", 0.5)[0].losses.mean(axis=0)) < 0).all()


@pytest.mark.parametrize(
    ("family", "option"),
    [
        ("gemma3_text", {"final_logit_softcapping": 30.0}),
        ("gemma3_text", {"use_bidirectional_attention": True}),
        ("phi", {"qk_layernorm": True}),
        ("qwen3", {"use_sliding_window": True}),
        ("gpt_neox", {"quantization_config": {"bits": 4}}),
    ],
)
def test_an_option_that_is_not_implemented_is_refused_by_name(family, option):
    with pytest.raises(jaxctrl.JaxctrlError, match=next(iter(option))):
        FAMILIES[family].from_params({}, CONFIGS[family] | {"model_type": family} | option)
