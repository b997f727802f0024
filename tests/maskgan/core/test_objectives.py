import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.flatten_util import ravel_pytree

from jaxctrl import maskgan
from jaxctrl.maskgan import MovingAverage, Objective
from jaxctrl.maskgan.core import steps
from jaxctrl.maskgan.core.objectives import BASELINES, discriminator_loss
from tests import helpers
from tests.maskgan.core.networks import make_gan, random_params, window

BLANK = np.array([[1, 0, 1, 1], [1, 1, 0, 1]], bool)
REWARDS = np.array([[-1.0, 0, -2, -4], [-3, -2, 0, -8]], "f")
SIZES = maskgan.Sizes(vocab_size=3, width=4, layers=1)
TOKENS, MASK = [0, 2, 1, 1], [1, 0, 1, 1]


def test_rewards_and_returns_match_a_worked_example():
    logits = np.array([[0.0, 5, np.log(3), -100]], "f")
    np.testing.assert_allclose(maskgan.rewards(logits, BLANK[:1]), np.log([[0.5, 1, 0.75, 1e-7]]), atol=1e-5)
    np.testing.assert_allclose(maskgan.returns(REWARDS, 0.5), [[-2, -2, -4, -4], [-5, -4, -4, -8]])
    np.testing.assert_allclose(maskgan.returns(REWARDS, 0.0), REWARDS)


@pytest.mark.parametrize(
    ("baseline", "expected"),
    [
        ("none", [[-2, 0, -4, -4], [-5, -4, 0, -5]]),
        ("critic", [[0, 0, -2, -2], [-3, -2, 0, -5]]),
        # The second row's rewards are the baseline, so the first has 2, 0, -2 and 4 left.
        ("half_batch", [[2, 0, 0, 4], [0, 0, 0, 0]]),
        # The averages are -2, -2, -2 and -6, so the rows have 1, 0, 0, 2 and -1, 0, 0, -2 left.
        ("moving_average", [[1.25, 0, 1, 2], [-1.25, -0.5, 0, -2]]),
    ],
)
def test_advantages_match_a_worked_example(baseline, expected):
    average = MovingAverage.empty(4).updated(REWARDS, BLANK, 0.99)
    found = maskgan.advantages(
        Objective(discount=0.5, baseline=baseline), REWARDS, BLANK, np.full((2, 4), -2.0), average
    )
    np.testing.assert_allclose(found, expected, atol=1e-6)


def test_the_discriminators_loss_counts_blanks_only():
    logits = np.where(BLANK, np.log(3), 50)
    assert discriminator_loss(logits, logits, BLANK, BLANK) == pytest.approx(-(np.log(0.75) + np.log(0.25)) / 2)


def every_fill(mask):
    texts = np.array(
        list(itertools.product(*(range(3) if blank else [token] for token, blank in zip(TOKENS, mask, strict=True))))
    )
    return window(TOKENS, mask, len(texts))._replace(tokens=texts)


def exact_gradient(gan, mask, reward_fn):
    """The gradient of minus the expected reward, summed over every possible fill."""
    fills = every_fill(mask)
    (logits,), _ = gan.discriminator.network.apply(gan.discriminator.params, fills, fills.tokens[None])

    def loss(params):
        probabilities = jnp.exp(gan.generator.network.apply(params, fills).sum(axis=1, where=fills.blank))
        return -probabilities @ reward_fn(logits, fills.blank)

    return ravel_pytree(jax.jit(jax.grad(loss))(gan.generator.params))[0]


def log_rewards(logits, blank):
    return jax.nn.log_sigmoid(logits).sum(axis=1, where=blank)


def relative_error(gradient, rows, exact):
    return np.linalg.norm(ravel_pytree(gradient)[0] / rows - exact) / np.linalg.norm(exact)


@pytest.mark.parametrize(("baseline", "complement"), [*((baseline, False) for baseline in BASELINES), ("critic", True)])
@pytest.mark.quick_cases("critic-True")
def test_the_expected_policy_gradient_is_the_exact_one(baseline, complement, monkeypatch):
    average = MovingAverage(jnp.array([-1.0, -3, 0, -2]), jnp.ones(4))
    gan = make_gan(window(TOKENS, MASK), SIZES)._replace(average=average)
    objective = Objective(discount=1.0, clip=np.inf, baseline=baseline, complement=complement)
    masks = [MASK, [1 - blank for blank in MASK] if complement else MASK]
    batch = window(TOKENS, MASK, rows=1 if complement else 2)

    def weighted_estimate(texts):
        monkeypatch.setattr(steps, "sample_fills", lambda *_: texts)
        fills = maskgan.Window(texts, np.array(masks, bool), np.zeros(2, int))
        probability = jnp.exp(gan.generator.network.apply(gan.generator.params, fills).sum(where=fills.blank))
        return probability * ravel_pytree(maskgan.policy_gradient(gan, objective, batch, jax.random.key(0))[0])[0]

    every_batch = np.array(list(itertools.product(*(every_fill(mask).tokens for mask in masks))))
    expected = jax.jit(jax.vmap(weighted_estimate))(every_batch).sum(axis=0)
    exact = np.mean([exact_gradient(gan, mask, log_rewards) for mask in masks], axis=0)
    assert relative_error(expected, 1 if complement or baseline == "half_batch" else 2, exact) < 1e-3


@pytest.mark.thorough
def test_seqgans_gradient_is_the_exact_one():
    everything = [1] * 4
    gan = make_gan(
        window(TOKENS, everything),
        SIZES,
        functools.partial(maskgan.PooledDiscriminator, filters=1),
        reads_context=False,
    )
    gan = gan._replace(generator=maskgan.Learner.create(gan.generator.network, gan.generator.params, optax.sgd(1.0)))
    step = jax.jit(functools.partial(maskgan.seqgan_step, rollouts=2))
    after, _ = step(gan, window(TOKENS, everything, 50_000), jax.random.key(0))
    gradient = jax.tree.map(jnp.subtract, gan.generator.params, after.generator.params)
    assert (
        relative_error(
            gradient, 50_000, exact_gradient(gan, everything, lambda logits, _: jax.nn.sigmoid(logits[:, 0]))
        )
        < 0.1
    )


@pytest.mark.thorough
def test_each_step_trains_its_own_networks():
    batch, objective = window(TOKENS, MASK, 64), Objective()
    start = gan = make_gan(batch, SIZES, dropout=0.1)
    judge, history = jax.jit(maskgan.discriminator_step), []
    for key in jax.random.split(jax.random.key(0), 150):
        gan, metrics = judge(gan, objective, batch, key)
        history.append(metrics)
    assert history[-1]["discriminator_loss"] < 0.6 * history[0]["discriminator_loss"]
    _, unlearnt = judge(gan._replace(critic=start.critic), objective, batch, key)
    assert history[-1]["critic_loss"] < 0.8 * unlearnt["critic_loss"]
    jax.tree.map(np.testing.assert_array_equal, gan.generator.params, start.generator.params)
    judged, improve, history = gan, jax.jit(maskgan.generator_step), []
    for key in jax.random.split(jax.random.key(1), 100):
        gan, metrics = improve(gan, objective, batch, key)
        history.append(metrics)
    assert history[-1]["reward"] > history[0]["reward"] + 0.5
    jax.tree.map(np.testing.assert_array_equal, gan[1:3], judged[1:3])


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
@pytest.mark.parametrize("step", [maskgan.discriminator_step, maskgan.generator_step])
def test_lowers_for_accelerators_in_true_float32(step, platform):
    batch = window(TOKENS, MASK, 2)
    exported = jax.export.export(jax.jit(step), platforms=[platform])(
        make_gan(batch, SIZES), Objective(), batch, jax.random.key(0)
    )
    helpers.assert_true_float32(exported.mlir_module())


def test_an_optimiser_that_needs_the_loss_gets_it():
    network, key = maskgan.Generator(maskgan.Sizes(5, 4, 1)), jax.random.key(0)
    window = maskgan.Window(jnp.zeros((2, 3), int), jnp.ones((2, 3), bool), jnp.zeros(2, int))
    optimizer = optax.chain(optax.sgd(0.1), optax.contrib.reduce_on_plateau())
    learner = maskgan.Learner.create(network, jax.jit(network.init)(key, window), optimizer)
    learner, metrics = jax.jit(maskgan.likelihood_step)(learner, window, key)
    assert learner.optimizer_state[1].best_value == metrics["loss"]


@pytest.mark.parametrize("optimizer", [None, optax.sgd(0.1)], ids=["its own", "a new one"])
def test_a_gans_generator_moves_after_its_earlier_schedule_has_run_out(optimizer):
    network = maskgan.Generator(SIZES)
    params = random_params(network, window(TOKENS, MASK))
    ones = jax.tree.map(np.ones_like, params)

    @jax.jit
    def moved():
        spent = maskgan.Learner.create(network, params, optax.sgd(optax.cosine_decay_schedule(0.1, 1))).updated(ones)
        gan = maskgan.make_gan(spent, jax.random.key(0), len(TOKENS), optimizer=optimizer)
        return [
            optax.tree.norm(optax.tree.sub(each.updated(ones).params, each.params)) for each in (spent, gan.generator)
        ]

    still, moving = moved()
    assert still == 0 < moving
