"""No sample costs more than its budget, and neither does the distribution that the samples come from."""

import math

import jax
import numpy as np
import pytest
from scipy.special import log_softmax, rel_entr

import jaxctrl
from jaxctrl.core.decoding.budget import Budget, affordable_log_probs
from jaxctrl.core.decoding.divergence import Spent
from tests.core.decoding.seven_tokens import LIKED, SAMPLES, counted_kl, seven_tokens, unsteered, written
from tests.engine.own import Boost, Counts

COUNTING_ERROR = 0.08


@pytest.fixture(scope="module")
def tiny():
    return seven_tokens()


def by_budget(tiny, budgets, **options):
    samples = written(tiny, [{"prompt": "", "budget": budget} for budget in budgets], **options)
    return [[sample for sample in samples if sample.prompt_index == index] for index in range(len(budgets))]


def test_any_proposal_is_held_to_what_is_left_and_gets_nearly_all_of_it():
    rng, rows = np.random.default_rng(0), 2000
    plain = log_softmax(3 * rng.normal(size=(rows, 50)), axis=1)
    pushed = plain + np.exp(rng.uniform(-3, 5, (rows, 1))) * rng.normal(size=plain.shape)
    pushed[::3, 5:] = -np.inf
    nats, is_chosen, zeros = np.exp(rng.uniform(-4, 3, rows)), np.arange(rows) % 2 == 0, np.zeros(rows, np.int32)
    arguments = Budget(nats, 0.0, is_chosen), Spent.first(rows), pushed, plain, zeros, zeros
    held = log_softmax(np.float64(jax.jit(affordable_log_probs)(*arguments)[0]), axis=1)
    wanted, kl = (rel_entr(np.exp(log_softmax(own, axis=1)), np.exp(plain)).sum(axis=1) for own in (pushed, held))
    assert (kl <= nats).all()
    assert ((held - plain).max(axis=1) <= nats)[is_chosen].all()
    assert np.quantile((kl / np.minimum(wanted, nats))[~is_chosen], 0.01) > 0.75
    assert 0.3 < np.mean(wanted > nats) < 0.8


@pytest.mark.parametrize(
    "options",
    [
        {"method": Boost(LIKED), "strength": 6},
        {"words": "a,", "method": "pplm", "step_size": 8, "kl_scale": 0},
        {"words": "a,", "method": "guided", "strength": 8, "guide_candidates": 2},
        {"like": "a a", "unlike": "b.", "method": "vector", "strength": 12},
    ],
    ids=["own", "pplm", "guide with a cut", "vector"],
)
@pytest.mark.quick_cases("own")
def test_the_budget_holds_for_any_method_and_is_used(tiny, options):
    none, tight, ample = by_budget(tiny, [0, 0.3, 1000], **options)
    assert {sample.kl for sample in none} == {0}
    assert counted_kl(tiny, none) < COUNTING_ERROR
    assert max(sample.kl for sample in tight) <= 0.3 < np.mean([sample.kl for sample in ample])
    assert counted_kl(tiny, tight) == pytest.approx(0.28, abs=COUNTING_ERROR)
    assert np.mean([sample.kl for sample in ample]) == pytest.approx(counted_kl(tiny, ample), rel=0.1)


def test_a_budget_lasts_to_the_end_and_an_ample_one_changes_nothing(tiny):
    options = {"method": Boost(LIKED), "strength": 6, "length": 20, "samples": 128}
    samples = written(tiny, budget=2, **options)
    gains = np.mean([sample.log_probs - sample.plain_log_probs for sample in samples], axis=0)
    assert max(sample.kl for sample in samples) <= 2
    assert gains[10:].sum() == pytest.approx(gains[:10].sum(), rel=0.4)
    free, ample = ([each.token_ids for each in written(tiny, budget=budget, **options)] for budget in (None, 1000))
    assert free == ample


def test_ranking_is_paid_from_the_budget(tiny):
    options = {"method": Boost(LIKED), "attributes": [Counts(LIKED)], "strength": 6, "samples": 4, "keep": 1}
    samples = written(tiny, [""] * 256, budget=1.5, **options)
    assert math.log(4) - 3 / 4 < counted_kl(tiny, samples) < max(sample.kl for sample in samples) <= 1.5
    with pytest.raises(jaxctrl.JaxctrlError, match=r"costs 0\.636 nats"):
        written(tiny, budget=0.5, **options)


@pytest.mark.thorough
def test_particles_and_a_scorer_choose_within_the_budget(tiny):
    options = {"method": Boost(LIKED), "attributes": [Counts(LIKED)], "strength": 6, "particles": 8, "batch_size": 32}
    options |= {"scorer": lambda text: text.count("a"), "samples": SAMPLES // 2}
    for budget, samples in zip([0.2, 1], by_budget(tiny, [0.2, 1], **options), strict=True):
        assert budget / 4 < counted_kl(tiny, samples) < budget + COUNTING_ERROR
        assert max(sample.kl for sample in samples) <= budget


@pytest.mark.parametrize("particles", [1, pytest.param(4, marks=pytest.mark.thorough)])
def test_a_guarantee_comes_first_and_its_cost_stands_apart(tiny, particles):
    options = {
        "method": "plain",
        "budget": 0,
        "particles": particles,
        "log_probs": False,
        "batch_size": 128 // particles,
    }
    samples = written(tiny, require="b", samples=SAMPLES // particles, **options)
    assert all("b" in sample.continuation and sample.record()["kl"] == 0 for sample in samples)
    least = -np.logaddexp.reduce([unsteered(tiny)[text] for text in {tuple(each.token_ids) for each in samples}])
    cost = np.mean([sample.record()["guarantee_kl"] for sample in samples])
    assert 0.5 < least < cost
    counted = counted_kl(tiny, samples)
    if particles == 1:
        assert cost == pytest.approx(counted, abs=COUNTING_ERROR)
    else:  # With particles it is an upper bound.
        assert least - COUNTING_ERROR < counted < cost + COUNTING_ERROR
