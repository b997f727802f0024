import functools

import jax
import numpy as np
import pytest

import jaxctrl
from jaxctrl.cli.pplm_script.script import script_options
from tests import helpers, traces

pytestmark = pytest.mark.download

DISTILGPT2 = traces.load("distilgpt2.jsonl")
# Each trace takes the transformers backend most of a minute to compile. This one has both kinds of loss.
QUICK_ON_TRANSFORMERS = "bag_and_head"


def case(trace, backend):
    is_quick = trace in DISTILGPT2 and (backend == "jaxctrl" or trace["name"] == QUICK_ON_TRANSFORMERS)
    mark = () if is_quick else pytest.mark.slow
    return pytest.param(trace, backend, id=f"{trace['name']}-{backend}", marks=mark)


CASES = [
    *(case(trace, backend) for backend in ("jaxctrl", "transformers") for trace in DISTILGPT2),
    *(case(trace, "jaxctrl") for trace in traces.load("gpt2_medium.jsonl")),
]

load_model = functools.lru_cache(maxsize=1)(jaxctrl.load_model)
start = jax.jit(jaxctrl.decode_start, static_argnames="capacity")
step = jax.jit(jaxctrl.decode_step)


@pytest.mark.parametrize(("trace", "backend"), CASES)
@pytest.mark.quick_cases("bag_and_head-jaxctrl")
def test_meets_the_trace_of_the_authors_script(trace, backend, tmp_path):
    if backend == "transformers":
        helpers.skip_without_flax_transformers()
    assert_meets(trace, load_model(trace["model"], backend=backend), tmp_path)


@pytest.mark.parametrize(
    "trace",
    [trace if trace["name"] == "bag_and_head" else pytest.param(trace, marks=pytest.mark.slow) for trace in DISTILGPT2],
    ids=lambda trace: trace["name"],
)
@pytest.mark.thorough
def test_the_accelerators_path_meets_it_too(trace, accelerator_layout, tmp_path):
    pretrained = jaxctrl.load_model(trace["model"])
    assert pretrained.model.token_embedding.padding
    assert_meets(trace, pretrained, tmp_path)


def assert_meets(trace, pretrained, tmp_path):
    heads = [f"{traces.head_file(trace)}:{trace['class_index']}"] if trace["head"] else []
    options = script_options(trace["settings"]) | {"topics": traces.bag_files(trace, tmp_path), "heads": heads}
    request = helpers.request(trace["prompt"], model=pretrained, **options)
    assert request.prompt.token_ids == trace["prompt_ids"]
    decoder = helpers.decoder(trace["prompt"], model=pretrained, **options)

    state = start(
        pretrained.model, decoder.method, jaxctrl.Prompts.pad([trace["prompt_ids"]]), helpers.keys(1), capacity=32
    )
    tokens, losses, probs = [], [], []
    for _ in trace["new_ids"]:
        state, proposal = step(pretrained.model, decoder.method, decoder.sampler, state)
        tokens.append(int(state.token[0]))
        losses.append(proposal.losses[0])
        probs.append(jax.nn.softmax(proposal.log_probs[0] / options["temperature"]))
    traces.assert_met(trace, tokens, np.array(losses), probs)


@pytest.mark.parametrize("trace", [DISTILGPT2[3], DISTILGPT2[-1]], ids=lambda trace: trace["name"])
@pytest.mark.thorough
def test_run_pplm_prints_the_trace(trace, cli, tmp_path):
    flags = [f"--{name}={value}" for name, value in trace["settings"].items() if name != "decay"]
    flags += ["-M", trace["model"], "-B", ";".join(map(str, traces.bag_files(trace, tmp_path)))]
    if trace["head"]:
        flags += ["-D", "generic", "--discrim_weights", traces.head_file(trace)]
        flags += ["--discrim_meta", helpers.DATA / "random_head_meta.json", "--class_label", trace["class_index"]]
    (record,) = cli("run-pplm", "--cond_text", trace["prompt"], "--json", *flags).records
    assert record["text"] == trace["text"]
    traces.assert_met(trace, record["token_ids"], record["losses"])
