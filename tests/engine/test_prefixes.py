"""A prompt that begins as an earlier one did is read only from there on."""

import numpy as np
import pytest

import jaxctrl
from jaxctrl.engine.prefixes import BLOCK
from jaxctrl.engine.scheduler import Scheduler
from jaxctrl.requests.planner import Planner

OPENING = "abcdefghij" * 5
OPTIONS = {"length": 8, "stop_at_end": False, "token_healing": False}


def run(scheduler, prompt, **options):
    """Returns the sample, and how many tokens were not read."""
    scheduler.submit(scheduler._planner.request(prompt, **options))
    (batch,) = scheduler._batches.values()
    (waiting,) = batch.waiting
    pieces = []
    while scheduler.is_busy:
        pieces += scheduler.step()
    return pieces[-1].sample, waiting.cached_tokens


@pytest.mark.parametrize("steering", [{}, {"words": "q, r", "method": "vector"}, {"words": "q, r", "method": "pplm"}])
@pytest.mark.quick_cases("steering0")
def test_a_reused_prefix_gives_the_text_of_a_fresh_one(pretrained, steering):
    scheduler = Scheduler(Planner({"model": pretrained, **OPTIONS}))
    assert run(scheduler, OPENING + "x", words="s", method="vector", strength=9.0)[1] == 0
    for prompt, known in ((OPENING + "yyy", 3), (OPENING[:20] + "z" * 20, 1), ("z" + OPENING, 0)):
        reused, cached = run(scheduler, prompt, **steering)
        (fresh,) = jaxctrl.generate(prompt, model=pretrained, **OPTIONS, **steering)
        assert (reused.token_ids, cached) == (fresh.token_ids, known * BLOCK)
        np.testing.assert_allclose(reused.log_probs, fresh.log_probs, atol=1e-4)


def test_no_prefix_is_shared_across_adapters(pretrained, adapter_folder):
    scheduler = Scheduler(Planner({"model": pretrained, **OPTIONS}))
    adapter = {"adapter": str(adapter_folder)}
    assert [run(scheduler, OPENING, **options)[1] for options in ({}, adapter, adapter, {})] == [0, 0, 48, 48]


def test_under_the_cap_the_start_of_the_latest_prompt_is_kept(pretrained):
    roomy = Scheduler(Planner({"model": pretrained, **OPTIONS}))
    run(roomy, OPENING)
    two_blocks = roomy.prefixes.size * 2 // 3
    scheduler = Scheduler(Planner({"model": pretrained, **OPTIONS}), prefix_bytes=two_blocks)
    prompts = (OPENING, OPENING, OPENING.upper(), OPENING)
    assert [run(scheduler, prompt)[1] for prompt in prompts] == [0, 2 * BLOCK, 0, 0]
    assert scheduler.prefixes.size == two_blocks
