"""Adapters, against PEFT in both directions."""

import json
import shutil

import jax
import numpy as np
import pytest

import jaxctrl
from jaxctrl.core.finetuning.likelihood import Texts, negative_log_likelihood
from jaxctrl.models.adapters import adapted
from jaxctrl.models.peft_files import read_adapter, write_adapter
from tests import helpers
from tests.core.lm import test_families as families

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")


def base(name, folder):
    from transformers import AutoModelForCausalLM

    helpers.save_model(folder) if name == "gpt2" else families.save(name, folder)
    return AutoModelForCausalLM.from_pretrained(folder, attn_implementation="eager")


def logits(model):
    import torch

    return model.eval()(torch.tensor(families.TOKENS).long()).logits.detach().numpy()


def saved_by_peft(model, folder, **config):
    import peft
    import torch

    torch.manual_seed(0)
    config = {"r": 3, "lora_alpha": 2, "target_modules": "all-linear", "init_lora_weights": False} | config
    adapted = peft.get_peft_model(model, peft.LoraConfig(**config))
    adapted.save_pretrained(folder)
    return adapted


@pytest.mark.parametrize("name", ["gpt2", "qwen3", "gemma3_text", "phi3", "gpt_neox", "gpt_neo", "ctrl"])
@pytest.mark.quick_cases("gpt2", "qwen3", "phi3")
def test_logits_agree_with_peft_both_ways(name, tmp_path):
    import peft

    theirs = base(name, tmp_path / "model")
    plain, ours = logits(theirs), jaxctrl.load_model(tmp_path / "model").model
    rng = np.random.default_rng(0)
    shapes = jax.eval_shape(lambda: jaxctrl.new_adapter(ours, jax.random.key(0), 3))
    adapter = jax.tree.map(lambda leaf: rng.normal(0, 0.2, leaf.shape).astype("f"), shapes)
    write_adapter(tmp_path / "ours", adapter, ours, str(tmp_path / "model"))
    read_by_peft = peft.PeftModel.from_pretrained(theirs, tmp_path / "ours")
    expected = logits(read_by_peft)
    assert np.abs(expected - plain).max() > 0.1
    families.assert_same_logits(jaxctrl.with_adapter(ours, adapter), families.TOKENS, expected, 1e-3)

    rank = {"r": 1, "rank_pattern": {".*(c_attn|qkv_proj|query_key_value)": 3}} if name in ("gpt2", "phi3") else {}
    expected = logits(saved_by_peft(read_by_peft.unload(), tmp_path / "theirs", **rank))
    assert np.abs(expected - plain).max() > 0.1
    loaded = jaxctrl.load_model(tmp_path / "model", adapter=tmp_path / "theirs")
    families.assert_same_logits(loaded.model, families.TOKENS, expected, 1e-3)


def test_the_loss_and_its_gradient_are_those_of_peft(tmp_path):
    import torch

    theirs = saved_by_peft(base("gpt2", tmp_path / "model"), tmp_path / "lora", lora_alpha=3).eval()
    tokens = torch.tensor(families.TOKENS).long()
    loss = theirs(tokens, labels=tokens).loss
    loss.backward()
    model = jaxctrl.load_model(tmp_path / "model").for_gradients
    adapter, texts = read_adapter(tmp_path / "lora", model), Texts(families.TOKENS, np.tile(np.arange(20) > 0, (2, 1)))

    def mean_loss(adapter):
        return negative_log_likelihood(jaxctrl.with_adapter(model, adapter), texts) / texts.counted.sum()

    ours, gradient = jax.jit(jax.value_and_grad(mean_loss))(adapter)
    assert ours == pytest.approx(loss.item(), rel=1e-4)
    module = theirs.base_model.model.transformer.h[0].attn.c_attn
    for of_layers, factor in zip(gradient["attention_in"], (module.lora_A, module.lora_B), strict=True):
        np.testing.assert_allclose(of_layers[0], factor["default"].weight.grad, atol=1e-4)


def test_an_adapter_of_some_matrices_with_scales_of_their_own(tmp_path):
    config = {"target_modules": ["q_proj", "v_proj"], "layers_to_transform": [1], "use_rslora": True}
    patterns = {"rank_pattern": {"v_proj": 5}, "alpha_pattern": {"q_proj": 7}}
    expected = logits(saved_by_peft(base("mistral", tmp_path / "model"), tmp_path / "lora", **config, **patterns))
    loaded = jaxctrl.load_model(tmp_path / "model", adapter=tmp_path / "lora")
    families.assert_same_logits(loaded.model, families.TOKENS, expected, 1e-3)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"use_dora": True}, "use_dora"),
        ({"modules_to_save": ["ln_f"]}, "modules_to_save"),
        ({"target_modules": ["c_attn", "lm_head"]}, "changes lm_head"),
        ({"bias": "all"}, "bias, which is not among"),
        ({"init_lora_weights": "olora"}, "olora"),
    ],
)
def test_what_would_be_left_out_is_refused_by_name(cli, tmp_path, config, message):
    saved_by_peft(base("gpt2", tmp_path / "model"), tmp_path / "lora", **config)
    cli("generate", "a", "--adapter", tmp_path / "lora").assert_refused(message)


def test_an_adapter_of_format_1_opens_and_bad_folders_are_explained(cli, model_folder, tmp_path):
    shutil.unpack_archive(helpers.DATA / "adapter_format_1.zip", tmp_path)
    folder, flags = tmp_path / "adapter", ["generate", "a", "--model", model_folder, "--adapter"]
    assert jaxctrl.load_model(model_folder, adapter=folder).adapter.codes == {
        "early": "early:\n",
        "very_late": "very late:\n",
    }
    cli(*flags, folder, "--code", "other").assert_refused("Choose from: early, very_late")
    cli(*flags[:-1], "--code", "early").assert_refused("has no control codes")
    cli(*flags, tmp_path).assert_refused("has no adapter_config.json")
    cli(*flags, folder, "--model", helpers.save_llama(tmp_path / "llama")).assert_refused("is not among")
    (folder / "jaxctrl.json").write_text(json.dumps({"format": 3}))
    cli(*flags, folder).assert_refused("Upgrade jaxctrl")
    (folder / "adapter_model.safetensors").write_bytes(b"torn")
    cli(*flags, folder).assert_refused("damaged")


def test_each_prompt_can_choose_its_adapter(pretrained, tmp_path):
    for seed in (1, 2):
        fresh = jaxctrl.new_adapter(pretrained.model, jax.random.key(seed), rank=2)
        (tmp_path / str(seed)).mkdir()
        changed = {
            name: each._replace(up=each.up + np.arange(2, dtype=np.float32)[None, None]) for name, each in fresh.items()
        }
        write_adapter(tmp_path / str(seed), changed, pretrained.model, pretrained.name)
    adapters, options = (
        [str(tmp_path / "1"), None, str(tmp_path / "2")],
        {"model": pretrained, "length": 8, "greedy": True},
    )
    together = jaxctrl.generate([{"prompt": "a", "adapter": adapter} for adapter in adapters], **options)
    alone = [jaxctrl.generate("a", adapter=adapter, **options)[0] for adapter in adapters]
    assert [each.token_ids for each in together] == [each.token_ids for each in alone]
    assert [each.record()["settings"]["adapter"] for each in together] == adapters
    assert len({each.text for each in together}) == 3


def test_all_adapters_of_a_model_share_its_transposed_weights(pretrained, tmp_path):
    shutil.unpack_archive(helpers.DATA / "adapter_format_1.zip", tmp_path)
    with_one = adapted(pretrained, tmp_path / "adapter")
    own, bare = with_one.for_gradients.blocks.mlp_in, pretrained.for_gradients.blocks.mlp_in
    assert own.transposed is bare.transposed
    assert own.change is with_one.model.blocks.mlp_in.change is not None


def test_an_adapters_template_is_used_its_runtime_config_ignored_and_its_revision_refused(model_folder, tmp_path):
    shutil.unpack_archive(helpers.DATA / "adapter_format_1.zip", tmp_path)
    folder, path = tmp_path / "adapter", tmp_path / "adapter" / "adapter_config.json"
    (folder / "chat_template.jinja").write_text("<{{ messages[0].content }}>")
    config = json.loads(path.read_text()) | {"runtime_config": {"ephemeral_gpu_offload": False}}
    path.write_text(json.dumps(config))
    model = jaxctrl.load_model(model_folder, adapter=folder)
    assert (model.decode(model.encode("a", chat=True)), model.adapter.base.tokenizer.chat_template) == ("<a>", None)
    path.write_text(json.dumps(config | {"revision": "v2"}))
    with pytest.raises(jaxctrl.JaxctrlError, match="revision v2"):
        jaxctrl.load_model(model_folder, adapter=folder)
