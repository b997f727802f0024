"""Jobs share compiled code, do no idle work, and fit in memory."""

import logging
import re
from collections import defaultdict

import jax
import numpy as np
import pytest

import jaxctrl
from jaxctrl.generation import plan
from jaxctrl.models import loading
from jaxctrl.support import compiling, devices
from tests import helpers

pytestmark = pytest.mark.xdist_group("plan")


@pytest.fixture
def compiles(caplog):
    """Counts how often XLA is asked for a function, whether or not its cache on disk has it."""
    caplog.set_level(logging.WARNING)
    with jax.log_compiles():
        yield lambda name: caplog.text.count(f"Finished XLA compilation of jit({name})")


@pytest.fixture(scope="module")
def unmet(tmp_path_factory):
    """A model that no other test has compiled anything for."""
    return jaxctrl.load_model(helpers.save_model(tmp_path_factory.mktemp("unmet"), layer_norm_epsilon=2e-5))


def test_twenty_varied_calls_compile_the_step_at_most_four_times(unmet, compiles):
    rng, entries = np.random.default_rng(0), [*"abcdefg", "hi", "j k", "long"]
    for call in range(20):
        prompt, words = "x" * rng.integers(40), ", ".join(rng.choice(entries, rng.integers(1, 6)))
        varied = {"samples": 1 + call % 12, "seed": call, "strength": rng.random(), "length": int(rng.integers(2, 9))}
        assert len(jaxctrl.generate(prompt, model=unmet, words=words, **varied)) == varied["samples"]
    assert 0 < compiles("step") <= 4


def test_row_counts_are_bucketed():
    assert sorted({plan.row_bucket(rows) for rows in range(1, 257)}) == [
        1,
        4,
        8,
        12,
        16,
        24,
        32,
        48,
        64,
        96,
        128,
        192,
        256,
    ]
    assert all(plan.row_bucket(rows) >= rows for rows in range(1, 257))


@pytest.fixture
def compiled(monkeypatch):
    """The programs that are compiled, by the name of their function."""
    seen, compile_fn = defaultdict(list), compiling.compiled

    def record(code):
        program = compile_fn(code)
        seen[re.search(r"module @jit_(\w+)", code.as_text())[1]].append(program)
        return program

    monkeypatch.setattr(compiling, "compiled", record)
    return seen


def test_samples_of_one_prompt_share_its_prefill(pretrained, compiled):
    jaxctrl.generate(["one", "two", "three"], model=pretrained, method="plain", samples=8, length=2)
    (_, _, prompts, rows, _) = compiled["start"][0].args_info[0]
    assert (prompts.tokens.shape[0], rows.prompt.shape[0]) == (4, 24)


def test_long_prompts_shrink_the_batch_until_xla_finds_it_within_the_budget(pretrained, compiled, monkeypatch):
    prompts, options = [f"{index:80}" for index in range(16)], {"model": pretrained, "words": "a", "method": "plain"}
    whole = jaxctrl.generate(prompts, length=4, **options)
    budget = compiling.working_bytes(compiled["start"][0]) // 2
    assert budget > 16 * 96 * pretrained.position_bytes, "The caches alone must not be what decides."
    monkeypatch.setattr(plan, "budget", lambda job: budget)
    shrunk = jaxctrl.generate(prompts, length=4, **options)
    assert all(compiling.working_bytes(compiled[name][-1]) <= budget for name in ("start", "step", "score"))
    assert [sample.text for sample in shrunk] == [sample.text for sample in whole]


@pytest.mark.parametrize("method", ["plain", "pplm"])
def test_the_caches_that_the_plan_counts_are_what_xla_holds(pretrained, compiled, method):
    jaxctrl.generate("x", model=pretrained, words="a", method=method, samples=4, length=2)
    held = compiled["start"][0].memory_analysis().output_size_in_bytes
    counted = 4 * 96 * pretrained.position_bytes * (2 if method == "pplm" else 1)
    assert counted <= held <= 1.1 * counted


@pytest.mark.parametrize("options", [{}, {"backward": False}, {"dtype": "bfloat16"}])
def test_the_check_at_loading_knows_what_the_weights_take(model_folder, monkeypatch, options):
    asked = []
    monkeypatch.setattr(loading, "require_memory", lambda needed, *_: asked.append(needed))
    assert [devices.bytes_on_one(jaxctrl.load_model(model_folder, **options).model)] == pytest.approx(asked, rel=0.1)


class Counted(jaxctrl.BagOfWords):
    """Notes each time that the device evaluates the loss."""

    def log_likelihood(self, state, prediction):
        jax.debug.callback(lambda: EVALUATIONS.append(1))
        return super().log_likelihood(state, prediction)


EVALUATIONS = []


def evaluations(model, method, **options):
    EVALUATIONS.clear()
    result = helpers.decode(model, method, jaxctrl.Prompts.pad([[1, 2, 3]]), helpers.keys(2), length=10, **options)
    jax.effects_barrier()
    return result, len(EVALUATIONS)


def test_no_update_is_made_after_the_steered_tokens_and_no_step_after_the_end(model):
    method, sampler = jaxctrl.PPLM(Counted(helpers.bag().counts), steered_tokens=4), jaxctrl.Sampler(length=10)
    result, count = evaluations(model, method, sampler=sampler)
    assert count == 4 * 3 + 6
    assert (np.ptp(result.losses, axis=-1) > 0).tolist() == [[True] * 4 + [False] * 6] * 2
    short, count = evaluations(model, method, sampler=sampler.replace(length=2))
    assert (count, short.lengths.tolist(), short.status.tolist()) == (3 * 3, [2, 2], [jaxctrl.Status.FULL] * 2)
