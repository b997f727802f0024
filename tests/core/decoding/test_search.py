"""Particles against exact enumeration, on a model with a handful of tokens."""

import collections
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import softmax

import jaxctrl
from jaxctrl.core.decoding import particles
from tests import helpers
from tests.constraints.checker import faults
from tests.core.decoding.seven_tokens import log_likelihoods, seven_tokens, unsteered

LENGTH, SAMPLES = 4, 400
decode = jax.jit(
    jaxctrl.decode_constrained, static_argnames=("length", "particles"), compiler_options=helpers.OPTIMISED
)


@pytest.fixture(scope="module")
def tiny():
    return seven_tokens()


def exact(tiny, rules, head=None):
    """The chance of every text that meets the rules. It has the full length, or the end token after it."""
    texts = [row for size in range(LENGTH + 1) for row in itertools.product(range(1, 7), repeat=size)]
    texts = [row for row in texts if not faults("x" + tiny.decode(row), rules["require"])]
    texts = [row for row in texts if not faults(tiny.decode(row), ban=rules["ban"])]
    log_probs, hidden = log_likelihoods(tiny, [row + (0,) * (LENGTH - len(row)) for row in texts])
    weights = np.exp([own[: len(row) + 1].sum() for row, own in zip(texts, log_probs, strict=True)])
    if head is not None:
        means = np.array([own[: len(row) + 1].mean(axis=0) for row, own in zip(texts, hidden, strict=True)])
        weights *= np.array(jax.nn.softmax(means @ head.weight.T + head.bias[None]))[:, head.target]
    return dict(zip(texts, weights / weights.sum(), strict=True))


def drawn(tiny, rules, count, samples=SAMPLES, temperature=1.0, attribute=None):
    sampler = jaxctrl.Sampler(top_k=0, temperature=temperature, stop_tokens=(0,))
    arguments = (
        jaxctrl.Plain(),
        jaxctrl.Prompts.pad([[0]], 1),
        helpers.keys(samples),
        jaxctrl.make_constraint(tiny, **rules),
    )
    result = decode(tiny.model, *arguments, length=LENGTH, sampler=sampler, particles=count, attribute=attribute)
    assert jaxctrl.Status.FAILED not in result.status.tolist()
    return [tuple(row[:length]) for row, length in zip(result.tokens.tolist(), result.lengths.tolist(), strict=True)]


def distance(chances, rows):
    """The larger total variation, of the first token and of the last. A few hundred samples can show those."""
    assert set(rows) <= set(chances)
    excesses = [collections.Counter(), collections.Counter()]
    for row, chance in [*chances.items(), *((row, -1 / len(rows)) for row in rows)]:
        excesses[0][row[0]] += chance
        excesses[1][row[-1]] += chance
    return max(sum(map(abs, excess.values())) / 2 for excess in excesses)


RULES = {"require": ["ab|ba"], "ban": ["bb"]}


class Uniform(jaxctrl.Plain):
    """Proposes every token alike, and weighs back to the model."""

    def step(self, *arguments):
        state, own = super().step(*arguments)
        flat = jax.nn.log_softmax(jnp.zeros_like(own.log_probs))
        return state, jaxctrl.Proposal(flat, own.losses, log_weights=own.log_probs - flat)


@pytest.mark.thorough
def test_a_proposal_s_weights_make_up_for_it(tiny):
    chances = {text: np.exp(log_prob) for text, log_prob in unsteered(tiny).items()}
    arguments = tiny.model, Uniform(), jaxctrl.Prompts.pad([[0]], 1), helpers.keys(SAMPLES), None
    tokens = decode(*arguments, length=2, sampler=jaxctrl.Sampler(top_k=0), particles=32).tokens
    assert distance(chances, list(map(tuple, tokens.tolist()))) < 0.1 < 0.2 < distance(chances, list(chances))


@pytest.mark.parametrize("head", [None, helpers.head()], ids=["no attribute", "a head"])
@pytest.mark.thorough
def test_particles_approach_the_true_conditional(tiny, head):
    chances = exact(tiny, RULES, head)
    lone, many = (distance(chances, drawn(tiny, RULES, count, attribute=head)) for count in (1, 128))
    assert many < 0.1 < 0.2 < lone


def test_a_wide_beam_finds_the_likeliest_text(tiny):
    chances = exact(tiny, RULES)
    assert set(drawn(tiny, RULES, 64, samples=1, temperature=0.0)) == {max(chances, key=chances.get)}


@pytest.mark.parametrize(("ending", "bias"), [((2, 5, 1), 0.0), ((2, 5, 5, 5, 5), -10.0)], ids=["likely", "unlikely"])
@pytest.mark.quick_cases("unlikely")
def test_fills_follow_the_likelihood_of_the_whole_text(tiny, ending, bias):
    words = [(first, *rest) for first in (1, 2) for size in range(5) for rest in itertools.product((3, 4), repeat=size)]
    rows = [(3, *word, *ending) + (0,) * (5 - len(word)) for word in words]
    log_probs, _ = log_likelihoods(tiny, rows, bias * (np.arange(7) == 5))
    totals = np.array([own[: 1 + len(word + ending)].sum() for word, own in zip(words, log_probs, strict=True)])
    chances = {tiny.decode(word).strip(): chance for word, chance in zip(words, softmax(totals), strict=True)}
    template, options = "a ___" + tiny.decode(ending), {"model": tiny, "logit_bias": {5: bias}}
    assert jaxctrl.fill(template, greedy=True, **options)[0].fills == [max(chances, key=chances.get)]
    fills = [filled.fills[0] for filled in jaxctrl.fill(template, batch_size=200, samples=200, **options)]
    assert distance(chances, fills) < 0.1


@pytest.mark.parametrize("cohorts", [[0] * 8, [3, 3, 3, 0, 0, 3, 0, 3]])
def test_resampling_is_unbiased_within_cohorts_and_leaves_survivors_in_place(cohorts):
    weights, cohorts = np.array([0.02, 0.0, 0.6, 0.0, 0.3, 0.08, 0.0, 0.0], np.float32), np.array(cohorts)
    resample = jax.jit(jax.vmap(lambda key: particles.resampled(key, jnp.log(weights), cohorts, jnp.array(True))))
    parents, log_weights = resample(helpers.keys(500))
    shares = np.bincount(np.ravel(parents), np.ravel(jax.nn.softmax(log_weights)), minlength=8) / len(parents)
    np.testing.assert_allclose(shares, weights, atol=0.01)
    assert (weights[parents] > 0).all()
    assert (np.sort(cohorts[parents]) == np.sort(cohorts)).all()
    assert (np.take_along_axis(parents, parents, axis=1) == parents).all()


def test_a_beam_takes_the_best_of_each_cohort():
    totals = -jnp.array([[1.0, 2, 3], [20, 11, 10], [4, 5, 6], [12, 13, 14]])
    parents, candidates, best = jax.jit(particles.likeliest)(totals, jnp.array([0, 2, 0, 2]))
    assert sorted((-best).tolist()) == [1, 2, 10, 11]
    np.testing.assert_array_equal(totals[parents, candidates], best)


def test_both_ways_of_inheriting_agree(monkeypatch):
    state, parents = {"cache": jnp.arange(12.0).reshape(4, 3)}, jnp.array([2, 1, 2, 1])
    for on_cpu in (True, False):
        monkeypatch.setattr("jaxctrl.core.platform.on_cpu", lambda on_cpu=on_cpu: on_cpu)
        np.testing.assert_array_equal(particles.inherited(state, parents)["cache"], state["cache"][parents])
