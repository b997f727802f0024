"""A request's text is its own, whatever runs beside it and whenever it joins."""

import itertools

import numpy as np
import pytest

import jaxctrl
from jaxctrl import JaxctrlError
from jaxctrl.requests.planner import Planner
from tests import helpers
from tests.constraints.checker import faults
from tests.engine.own import EVEN, Boost

BOOST = Boost(EVEN, 2.0)
STEERING = {
    "plain": lambda words: {},
    "pplm": lambda words: {"words": words, "step_size": 1.0, "iterations": 2},
    "weighted": lambda words: {"words": words, "method": "weighted"},
    "vector": lambda words: {"words": words, "method": "vector"},
    "guided": lambda words: {"guides": words, "method": "guided"},
    "contrast": lambda words: {"like": words, "unlike": "q"},
    "own": lambda words: {"method": BOOST},
}
RULES = {
    "free": lambda word: {},
    "ruled": lambda word: {"require": word, "ban": f"{word}{word}", "particles": 1},
    "particles": lambda word: {"require": word, "particles": 2},
}
QUICK = [("plain", "particles"), ("pplm", "free")]
THOROUGH = [("plain", "ruled"), *((method, "particles") for method in STEERING)]


def finished(engine, arrivals):
    """Submits each request at its step. Returns the samples, and the most that ran in one batch."""
    samples, most = {}, 0
    for step in itertools.count():
        for prompt, options in arrivals.get(step, ()):
            engine.submit(prompt, **options)
        samples |= {(piece.request, piece.sample_index): piece.sample for piece in engine.step() if piece.sample}
        most = max(most, len(engine._scheduler.rows) * (len(engine._scheduler._batches) == 1))
        if step >= max(arrivals) and not engine.is_busy:
            return [samples[place] for place in sorted(samples)], most


@pytest.mark.parametrize(
    ("method", "rules"),
    [
        case
        if case in QUICK
        else pytest.param(*case, marks=pytest.mark.thorough if case in THOROUGH else pytest.mark.slow)
        for case in itertools.product(STEERING, RULES)
    ],
)
def test_a_row_that_joins_a_running_batch_gives_its_own_text(pretrained, method, rules):
    def own(words, **settings):
        strength = {} if method in ("plain", "own") else {"strength": 1 + len(words) / 4}
        return STEERING[method](words) | RULES[rules](words[0]) | strength | settings

    requests = [
        ("x", own("a, b", length=14, samples=2)),
        ("a longer prompt, of two buckets", own("c, d, e", length=4, temperature=0.5, top_k=3, seed=5)),
        ("", own("f, a", length=9, top_p=0.8, repetition_penalty=1.0, min_length=9)),
        ("y ", own("g, h", length=6, temperature=0, stop_at_end=False)),
    ]
    arrivals = {0: requests[:1], 2: requests[1:2], 3: requests[2:3], 7: requests[3:]}
    joined, most = finished(jaxctrl.Engine(model=pretrained), arrivals)
    alone = [sample for prompt, options in requests for sample in jaxctrl.generate(prompt, model=pretrained, **options)]
    assert most == 4
    assert [(each.text, each.finish_reason) for each in joined] == [(each.text, each.finish_reason) for each in alone]
    for ours, theirs in zip(joined, alone, strict=True):
        np.testing.assert_allclose(ours.log_probs, theirs.log_probs, atol=1e-3)
        assert faults(ours.continuation, ours.record()["settings"]["require"]) == []


def test_a_batch_grows_and_rows_of_other_kinds_run_beside_it(pretrained):
    early, late = [("x", {"length": 12})], [("y", {"samples": 5, "length": 3}), ("z", {"ban": "a", "length": 5})]
    joined, _ = finished(jaxctrl.Engine(model=pretrained), {0: early, 4: late})
    alone = [each for prompt, own in early + late for each in jaxctrl.generate(prompt, model=pretrained, **own)]
    assert [sample.text for sample in joined] == [sample.text for sample in alone]


def test_a_long_text_does_not_hold_up_its_batch(pretrained):
    engine = jaxctrl.Engine(model=pretrained, batch_size=4, stop_at_end=False)
    for length in [40, *[4] * 30]:
        engine.submit("x", length=length)
    steps = len(list(iter(lambda: engine.is_busy and engine.step() is not None, False)))
    assert steps == (40 + 30 * 4) / 4


def test_bad_input_leaves_the_other_requests_unharmed(pretrained):
    engine = jaxctrl.Engine(model=pretrained, length=4, ban="b")
    engine.submit("x", ban="a")
    engine.step()
    for options, message in [({"length": 99}, "context"), ({"dtype": "bfloat16"}, "Make another Engine")]:
        with pytest.raises(JaxctrlError, match=message):
            engine.submit("y", **options)
    (sample,), _ = finished(engine, {0: []})
    assert sample.text == jaxctrl.generate("x", model=pretrained, length=4, ban="a, b")[0].text


def test_a_tables_columns_are_options_and_no_prompt_depends_on_its_neighbours(pretrained, tmp_path):
    (tmp_path / "prompts.csv").write_text(
        "Prompt,Guide,Strength,Length,Temperature,Required,Banned,notes (optional)\n"
        'x,,,,,,,a\ny,"a, b",3,5,0,,,b\nz,,,,,q,c,\n'
    )
    own = [{}, {"guides": "a, b", "strength": 3, "length": 5, "temperature": 0}, {"require": "q", "ban": "c"}]
    samples = jaxctrl.generate(jaxctrl.read_prompts(tmp_path / "prompts.csv"), model=pretrained, length=8)
    for sample, options in zip(samples, own, strict=True):
        alone = {"prompt_index": sample.prompt_index} | options
        (expected,), _ = finished(jaxctrl.Engine(model=pretrained, length=8), {0: [(sample.prompt, alone)]})
        assert (sample.text, sample.record()["settings"]) == (expected.text, expected.record()["settings"])
    assert [sample.record()["settings"]["particles"] for sample in samples] == [1, 1, 8]
    assert samples[1].fields["notes_(optional)"] == "b"


def test_a_bad_cell_is_named_with_its_prompt(pretrained):
    with pytest.raises(JaxctrlError, match="Prompt 2: length must be a valid integer, not 'long'"):
        jaxctrl.generate(["x", {"prompt": "y", "length": "long"}], model=pretrained)


def test_each_prompts_tables_are_built_once_and_only_when_its_turn_is_near(pretrained, monkeypatch, tmp_path):
    built, build = [], jaxctrl.constraints.compiler.transitions
    monkeypatch.setattr(
        "jaxctrl.constraints.compiler.transitions", lambda *given, **named: built.append(1) or build(*given, **named)
    )
    monkeypatch.setattr("jaxctrl.engine.runs._BATCHES_AHEAD", 0.25)
    prompts = [{"prompt": "x", "require": f"a{number}"} for number in range(40)]
    options, path = {"model": pretrained, "length": 8, "particles": 1, "batch_size": 4}, tmp_path / "out"
    jaxctrl.stream(prompts, **options)
    assert len(built) == 8
    built.clear()
    jaxctrl.generate_to_file(prompts, path, **options)
    assert len(built) == 40
    whole = path.read_bytes()
    path.write_bytes(whole[:-9])
    jaxctrl.generate_to_file(prompts, path, **options)
    assert (len(built), path.read_bytes()) == (41, whole)


def test_a_direction_is_found_once(pretrained, monkeypatch):
    first = jaxctrl.steering_vector(model=pretrained, words="k, l, m").direction
    monkeypatch.delattr("jaxctrl.runtime.compiling.Traced.compile")
    np.testing.assert_array_equal(jaxctrl.steering_vector(model=pretrained, words="k, l, m").direction, first)
    with pytest.raises(AttributeError):
        jaxctrl.steering_vector(model=pretrained, words="k, l, n")


def test_a_cancelled_request_frees_its_slot_and_changes_no_other(pretrained):
    options = {"model": pretrained, "length": 8, "stop_at_end": False}
    engine = jaxctrl.Engine(batch_size=1, **options)
    running, waiting, kept = (engine.submit(prompt) for prompt in "xyz")
    engine.step()
    engine.cancel(running)
    engine.cancel(waiting)
    pieces = [piece for _ in range(8) for piece in engine.step()]
    assert {piece.request for piece in pieces} == {kept} and not engine.is_busy
    assert pieces[-1].sample.token_ids == jaxctrl.generate("z", **options)[0].token_ids


@pytest.mark.parametrize("method", ["plain", "pplm"])
@pytest.mark.quick_cases("plain")
def test_a_head_scores_without_reading_the_text_again(pretrained, head_file, method, monkeypatch):
    def samples():
        options = {"heads": f"{head_file}:early", "logit_bias": {helpers.END: 1.2}, "length": 6, "samples": 8}
        return jaxctrl.generate("x y", model=pretrained, method=method, **options)

    with monkeypatch.context() as patch:
        patch.setattr("jaxctrl.engine.decoders.scores_by_hidden_states", lambda spec: False)
        expected = [sample.score for sample in samples()]
    monkeypatch.delattr("jaxctrl.engine.programs.score")
    assert {sample.finish_reason for sample in samples()} == {"length", "end_of_text"}
    np.testing.assert_allclose([sample.score for sample in samples()], expected, atol=1e-4)


def test_numpy_numbers_give_each_request_its_own_settings(pretrained):
    planner = Planner({"model": pretrained, "words": "a,", "method": "guided"})
    seeds, strengths = np.arange(100), np.linspace(1, 2, 100, dtype=np.float32)
    specs = [planner.request("x", seed=seeds[at], strength=strengths[at]).spec for at in range(100)]
    assert [(spec.seed, spec.strength) for spec in specs] == list(zip(seeds.tolist(), strengths.tolist(), strict=True))


def test_the_other_samples_are_ranked_when_one_is_cancelled(pretrained):
    engine = jaxctrl.Engine(model=pretrained, words="a, b", method="plain", length=4, samples=4, keep=2)
    engine.cancel(engine.submit("x"), 0)
    samples, _ = finished(engine, {0: []})
    assert len(samples) == 2
    assert 0 not in [sample.sample_index for sample in samples]
