import json

import jax
import numpy as np
import pytest

import jaxctrl
from benchmarks import ratios
from benchmarks.random_model import save_random_model
from jaxctrl import maskgan
from jaxctrl.cli.pplm_script.script import script_options
from jaxctrl.core.lm.families.gpt2_weights import GPT2Config
from jaxctrl.models.folder import locate
from tests import helpers, traces


@pytest.mark.slow
@pytest.mark.download
@pytest.mark.parametrize("as_authors", [True, False], ids=["authors", "batched"])
@pytest.mark.parametrize("trace", traces.load("distilgpt2.jsonl"), ids=lambda trace: trace["name"])
def test_the_pytorch_pplm_meets_the_traces(trace, as_authors):
    import torch

    from benchmarks.torch_pplm import TorchGPT2, TorchPPLM

    head = None
    if trace["head"]:
        stored = jaxctrl.load_head(traces.head_file(trace))
        head = (torch.tensor(stored.weight), torch.tensor(stored.bias), trace["class_index"])
    model, settings = TorchGPT2(locate(trace["model"]), "cpu"), script_options(trace["settings"])
    pplm = TorchPPLM(model, settings, [torch.tensor(ids) for ids in trace["bag_ids"]], head, as_authors)
    text = torch.tensor([trace["prompt_ids"]] + ([] if as_authors else [trace["prompt_ids"][::-1]]))
    tokens, losses = zip(*pplm.tokens(text), strict=True)
    traces.assert_met(trace, [int(token[0]) for token in tokens], [loss[0].tolist() for loss in losses])


def test_the_pytorch_generator_is_ours():
    import torch

    from benchmarks.torch_maskgan import Seq2Seq

    theirs = Seq2Seq(11, 6, 2, 0.0).double()
    state = {name: 3 * tensor.numpy() for name, tensor in theirs.state_dict().items()}
    theirs.load_state_dict({name: torch.tensor(array) for name, array in state.items()})

    def lstm(name):
        order = np.arange(24).reshape(4, 6)[[0, 2, 1, 3]].ravel()
        params = {}
        for layer in range(2):
            params[f"input_kernel_{layer}"] = state[f"{name}.weight_ih_l{layer}"][order].T
            params[f"hidden_kernel_{layer}"] = state[f"{name}.weight_hh_l{layer}"][order].T
            params[f"bias_{layer}"] = (state[f"{name}.bias_ih_l{layer}"] + state[f"{name}.bias_hh_l{layer}"])[order]
        return params

    trunk = {"embeddings": {"words": state["words"], "starts": state["start"][0]}, "blank": state["blank"][0, 0]}
    trunk |= {name: lstm(name) for name in ("encoder", "decoder")}
    trunk |= {name: state[f"{name}.weight"].T for name in ("to_keys", "combine")}
    params = jax.tree.map(np.float32, {"params": {"trunk": trunk, "word_bias": state["word_bias"]}})
    rng = np.random.default_rng(0)
    tokens, blank = rng.integers(11, size=(3, 5)), rng.random((3, 5)) < 0.5
    ours = maskgan.Generator(maskgan.Sizes(11, 6, 2)).apply(params, maskgan.Window(tokens, blank, np.zeros(3, int)))
    np.testing.assert_allclose(ours, theirs.log_probs(torch.tensor(tokens), torch.tensor(blank)).detach(), atol=1e-4)


def test_a_ratio_is_the_median_over_rounds_and_is_held_to_its_target():
    seconds = {
        "topic/torch-authors/1": [1, 2, 1],
        "topic/jaxctrl/32": [1.6, 6.4, 2.56],
        "plain/jaxctrl/1": [0.5, 9, 0.9],
        "plain/ctranslate2/1": [1, 2, 1],
    }
    results = {name: [{"step_seconds": each, "compile_seconds": 1} for each in own] for name, own in seconds.items()}
    _, faster, plain = ratios.table(results, has_bfloat16=False)
    assert faster.endswith("| 12.5 | 10 to 20 | At least 28 | No |")
    assert plain.endswith("| 0.9 | 0.5 to 4.5 | At most 0.95 | Yes |")


@pytest.mark.slow
def test_the_benchmark_runs_and_writes_its_report(tmp_path):
    model = save_random_model(tmp_path / "model", GPT2Config(vocab_size=400, n_embd=8, n_layer=1, n_head=1))
    result = helpers.python(
        "-m",
        "benchmarks",
        "--model",
        model,
        "--only",
        "topic/jaxctrl/10",
        "--json",
        tmp_path / "out",
        env=helpers.with_optimised_code(),
    )
    assert result.returncode == 0, result.stderr
    (case,) = json.loads((tmp_path / "out").read_text())["cases"]
    assert (case["case"], case["steps_timed"]) == ("topic/jaxctrl/10", 4)
    assert "| topic/jaxctrl/10 |" in result.stdout
