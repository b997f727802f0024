"""A sample's `kl` against exact enumeration, on a model with seven tokens."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tests.core.decoding.seven_tokens import LENGTH, LIKED, TEXTS, counted_kl, seven_tokens, unsteered, written
from tests.engine.own import Boost, Counts


@pytest.fixture(scope="module")
def tiny():
    return seven_tokens()


def test_a_users_method_costs_what_enumeration_says(tiny):
    tokens = jnp.array([[0, *text] for text in TEXTS])
    logits = tiny.model.logits(tiny.model.prefill(tokens).hidden[:, :-1])
    own, plain = (np.asarray(jax.nn.log_softmax(logits + push * LIKED[None, None])) for push in (2.0, 0.0))
    steps = (np.exp(own) * (own - plain)).sum(axis=(1, 2))
    log_chances = np.take_along_axis(own, np.array(TEXTS)[..., None], axis=-1).sum(axis=(1, 2))
    exact = np.exp(log_chances) @ (log_chances - np.array(list(unsteered(tiny).values())))
    costs = {tuple(sample.token_ids): sample.kl for sample in written(tiny, method=Boost(LIKED), strength=2.0)}
    by_first_token = {text[0]: cost for text, cost in costs.items()}
    assert all(cost == pytest.approx(steps[TEXTS.index(text)], abs=2e-4) for text, cost in costs.items())
    assert np.exp(log_chances) @ [by_first_token[text[0]] for text in TEXTS] == pytest.approx(exact, abs=1e-3)
    assert exact > 0.5


@pytest.mark.parametrize(
    "options",
    [
        {"method": "plain"},
        {"words": "a,", "method": "weighted", "strength": 3},
        {"words": "a,", "method": "pplm", "step_size": 0.5},
        {"ask": "b. b"},
        {"words": "a,", "method": "guided", "strength": 8},
        {"like": "a a", "unlike": "b.", "method": "vector", "strength": 4},
    ],
    ids=lambda options: options.get("method", "asking"),
)
@pytest.mark.quick_cases("plain", "weighted", "asking")
@pytest.mark.quick_cases("weighted", "asking")
def test_the_mean_cost_is_the_divergence_of_the_texts_that_are_drawn(tiny, options):
    samples, plain = written(tiny, **options), unsteered(tiny)
    for sample in samples[:20]:
        assert sample.plain_log_probs.sum() == pytest.approx(plain[tuple(sample.token_ids)], abs=1e-4)
    cost = np.mean([sample.kl for sample in samples])
    assert cost == pytest.approx(counted_kl(tiny, samples), abs=0.08)
    assert cost == 0 if options == {"method": "plain"} else cost > 0.1


def test_ranking_adds_its_bound(tiny):
    samples = written(tiny, [""] * 256, method="plain", attributes=[Counts(LIKED)], samples=4, keep=1)
    assert {sample.kl for sample in samples} == {round(math.log(4) - 3 / 4, 4)}
    assert 0.3 < counted_kl(tiny, samples) < samples[0].kl + 0.1


@pytest.mark.thorough
def test_particles_add_their_bound(tiny):
    samples = written(tiny, method="plain", attributes=[Counts(LIKED)], strength=4, particles=8, batch_size=256)
    assert 0.3 < counted_kl(tiny, samples) <= np.mean([sample.kl for sample in samples]) < LENGTH * math.log(8)
