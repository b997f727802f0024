"""Requests share compiled code, do no idle work, and fit in memory."""

import gc
import logging
from collections import defaultdict
from pathlib import Path

import jax
import numpy as np
import pytest

import jaxctrl
from jaxctrl.engine import sizes
from jaxctrl.models import loading
from jaxctrl.runtime import compiling, devices
from jaxctrl.runtime.memo import Memo
from tests import helpers


@pytest.fixture
def compiles(caplog, monkeypatch):
    """Counts how often XLA is asked for a function, whether or not its cache on disk has it."""
    monkeypatch.setattr("jaxctrl.runtime.warm_start.disk_cache.is_on", False)
    caplog.set_level(logging.WARNING)
    with jax.log_compiles():
        yield lambda name: caplog.text.count(f"Finished XLA compilation of jit({name})")


@pytest.fixture(scope="module")
def unmet(tmp_path_factory):
    """A model that no other test has compiled anything for."""
    return jaxctrl.load_model(helpers.save_model(tmp_path_factory.mktemp("unmet"), layer_norm_epsilon=2e-5))


@pytest.mark.thorough
def test_twenty_varied_calls_compile_the_step_at_most_four_times(unmet, compiles):
    rng, entries = np.random.default_rng(0), [*"abcdefg", "hi", "j k", "long"]
    for call in range(20):
        prompt, words = "x" * rng.integers(40), ", ".join(rng.choice(entries, rng.integers(1, 6)))
        varied = {"samples": 1 + call % 12, "seed": call, "strength": rng.random(), "length": int(rng.integers(2, 9))}
        assert len(jaxctrl.generate(prompt, model=unmet, words=words, **varied)) == varied["samples"]
    assert 0 < compiles("step") <= 4


def test_row_counts_are_bucketed():
    buckets = {sizes.row_bucket(rows) for rows in range(1, 257)}
    assert buckets == {1, 4, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256}
    assert all(sizes.row_bucket(rows) >= rows for rows in range(1, 257))


@pytest.fixture
def traced(monkeypatch):
    """The programs that are asked for, by the name of their function."""
    seen, trace = defaultdict(list), compiling.Program.traced

    def record(program, *arguments, **static):
        seen[program.function.__name__].append(trace(program, *arguments, **static))
        return seen[program.function.__name__][-1]

    monkeypatch.setattr(compiling.Program, "traced", record)
    return seen


def test_samples_of_one_prompt_share_its_prefill(pretrained, traced):
    jaxctrl.generate(["one", "two", "three"], model=pretrained, samples=8, length=2)
    assert (len(traced["prefill"]), len(traced["insert"])) == (3, 24)


def test_the_batch_shrinks_until_xla_finds_it_within_the_budget(pretrained, traced, monkeypatch):
    prompts, options = [f"{index:80}" for index in range(16)], {"model": pretrained, "length": 4}
    whole = jaxctrl.generate(prompts, **options)
    budget = traced["step"][0].working_bytes() // 2
    monkeypatch.setattr(sizes, "memory_limit", lambda weights: budget)
    shrunk = jaxctrl.generate(prompts, **options)
    assert traced["step"][-1].working_bytes() <= budget
    assert [sample.text for sample in shrunk] == [sample.text for sample in whole]


@pytest.mark.parametrize("options", [{}, {"dtype": "bfloat16"}])
def test_the_check_at_loading_knows_what_the_weights_take(model_folder, monkeypatch, options):
    asked = []
    monkeypatch.setattr(loading, "require_memory", lambda needed, *_: asked.append(needed))
    assert [devices.bytes_on_one(jaxctrl.load_model(model_folder, **options).model)] == pytest.approx(asked, rel=0.2)


@pytest.mark.skipif(not Path("/proc/self/maps").exists(), reason="needs Linux")
@pytest.mark.thorough
def test_compiled_code_that_falls_out_of_use_is_freed(pretrained, monkeypatch):
    monkeypatch.setattr(compiling, "_kept", Memo(5))
    counts = []
    for top_k in range(1025, 1031):  # Each is a program of its own.
        jaxctrl.generate("x", model=pretrained, top_k=top_k, length=2)
        gc.collect()
        counts.append(Path("/proc/self/maps").read_bytes().count(b"\n"))
    assert counts[-1] < counts[1] + 50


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


@pytest.mark.slow
@pytest.mark.skipif(not Path("/proc/self/maps").exists(), reason="needs Linux")
def test_memory_and_mappings_stay_level_over_two_thousand_varied_calls(pretrained):
    rng, levels = np.random.default_rng(0), []
    for call in range(2000):
        if call % 4 == 0:  # Each kind of call comes four times, as compiling takes most of the time.
            method, top_k = rng.choice(["plain", "pplm", "weighted", "guided", "vector"]), rng.choice([0, 5, 40, 200])
            kind = {"method": str(method), "top_k": top_k, "samples": rng.integers(1, 17)}
            kind |= {"ban": "q"} if rng.random() < 0.25 else {}
        words = ", ".join(rng.choice(list("abcdefgh"), 3))
        jaxctrl.generate("x" * rng.integers(70), model=pretrained, words=words, length=3, seed=call, **kind)
        if call % 100 == 99:
            resident_pages = int(Path("/proc/self/statm").read_text().split()[1])
            levels.append((Path("/proc/self/maps").read_bytes().count(b"\n"), resident_pages))
            print(call + 1, *levels[-1], flush=True)
    middle, late = np.max(levels[4:10], axis=0), np.max(levels[10:], axis=0)
    assert (late < 1.25 * middle).all()
