import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from jaxctrl import maskgan
from jaxctrl.maskgan.core import lstm
from jaxctrl.maskgan.core.generator import Restricted
from jaxctrl.maskgan.core.masks import with_open_ends
from jaxctrl.maskgan.core.reranking import reranked_fill
from jaxctrl.maskgan.training.averaging import weights_in_use, with_average
from tests.helpers import keys
from tests.maskgan.core.networks import random_params, window

SIZES = maskgan.Sizes(vocab_size=7, width=6, layers=2, labels=2, aligned=True)
WINDOW = window([1, 2, 3, 4, 5], [0, 1, 1, 0, 0])
KEPT = [0, 3, 4]
SMALL_CONVOLUTIONAL = functools.partial(maskgan.ConvolutionalDiscriminator, filters=2)


def influence(function):
    """Which output positions change when each of the window's tokens does."""
    function = jax.jit(function)
    base = function(WINDOW.tokens)
    changed = [np.where(np.arange(5)[None] == position, 6, WINDOW.tokens) for position in range(5)]
    return [
        np.flatnonzero((function(tokens) != base)[0].reshape(base.shape[1], -1).any(axis=1)).tolist()
        for tokens in changed
    ]


@pytest.mark.parametrize("network", [maskgan.Generator(SIZES), maskgan.Seq2SeqDiscriminator(SIZES)], ids=["G", "D"])
def test_an_encoder_sees_every_kept_word_and_no_blanked_one(network):
    params = random_params(network, WINDOW, *([] if isinstance(network, maskgan.Generator) else [WINDOW.tokens[None]]))

    def encoded(tokens):
        context = network.apply(params, WINDOW._replace(tokens=tokens), None, method="encode")
        return jnp.concatenate([leaf.ravel() for leaf in jax.tree.leaves(context)])[None, None]

    assert [position for position, seen in enumerate(influence(encoded)) if seen] == KEPT


@pytest.mark.parametrize(
    "kind", [maskgan.Seq2SeqDiscriminator, maskgan.BidirectionalDiscriminator, SMALL_CONVOLUTIONAL]
)
def test_the_critic_sees_only_earlier_fills_and_no_true_blanked_word(kind):
    network = kind(SIZES)
    params = random_params(network, WINDOW, WINDOW.tokens[None])
    from_fills = influence(lambda text: network.apply(params, WINDOW, text[None])[1])
    assert from_fills == [list(range(position + 1, 5)) for position in range(5)]
    from_truth = influence(
        lambda real: network.apply(params, WINDOW._replace(tokens=real), jnp.stack([real, WINDOW.tokens]))[1]
    )
    assert from_truth[1] == from_truth[2] == []


def test_the_discriminator_judges_a_word_before_seeing_later_fills():
    network = maskgan.Seq2SeqDiscriminator(SIZES)
    params = random_params(network, WINDOW, WINDOW.tokens[None])
    assert influence(lambda text: network.apply(params, WINDOW, text[None])[0][0]) == [
        list(range(start, 5)) for start in range(5)
    ]


def test_the_papers_critic_knows_nothing_of_the_masked_text():
    network = maskgan.Seq2SeqDiscriminator(SIZES, blind_critic=True)
    params = random_params(network, WINDOW, WINDOW.tokens[None])
    assert not any(influence(lambda real: network.apply(params, WINDOW._replace(tokens=real), WINDOW.tokens[None])[1]))
    critic, features = maskgan.Critic(counts_blanks=False), jnp.ones((1, 2, 3))
    values = critic.apply({"params": {"kernel": jnp.ones(3), "bias": jnp.array(0.5)}}, features, jnp.array([[4.0, 1]]))
    assert values.tolist() == [[3.5, 3.5]]


def test_the_sampled_softmax_estimates_the_odds_against_a_word_without_bias():
    exact = maskgan.Generator(maskgan.Sizes(1303, 2, 1), reads_context=False)
    sampled, example = Restricted(exact.sizes, 0.0, False, softmax_stride=10), window([3, 1100, 1302], [1, 1, 1])
    params = random_params(exact, example)
    odds = np.expm1(-jax.jit(jax.vmap(lambda key: sampled.apply(params, example, key)))(keys(2000)))
    np.testing.assert_allclose(odds.mean(axis=0), np.expm1(-jax.jit(exact.apply)(params, example)), rtol=0.003)
    assert (odds.std(axis=0) > 0.01 * odds.mean(axis=0)).all()


def test_word_dropout_hides_earlier_words_in_training_alone():
    network = Restricted(maskgan.Sizes(7, 2, 1), 0.0, False, word_dropout=0.25)
    one, other = window([3, 4], [1, 1]), window([5, 4], [1, 1])
    params = random_params(network, one)
    is_unseen = jax.jit(lambda key: network.apply(params, one, key)[0, 1] == network.apply(params, other, key)[0, 1])
    assert jax.vmap(is_unseen)(keys(2000)).mean() == pytest.approx(0.25, abs=0.03)
    assert not is_unseen(None)


def test_the_average_of_the_weights_trails_them_and_leaves_them_alone():
    learner = maskgan.Learner.create(None, {"weight": jnp.zeros(())}, with_average(optax.sgd(1.0), 0.5))
    step = jax.jit(lambda learner: learner.updated({"weight": -jnp.ones(())}))
    for _ in range(40):
        learner = step(learner)
    assert (learner.params["weight"], weights_in_use(learner)["weight"]) == pytest.approx((40, 39))


def test_reranking_draws_by_the_odds_at_the_last_blank():
    def fill(copies, keys):
        return jnp.where(copies.blank, jax.vmap(lambda key: jax.random.randint(key, (5,), 0, 2))(keys), copies.tokens)

    rerank = functools.partial(reranked_fill, fill, lambda filled: np.log(3) * filled.tokens, particles=32, end=None)
    chosen = jax.jit(rerank)(window([1, 2, 3, 4, 5], [0, 1, 1, 0, 0], rows=2000), keys(2000))
    np.testing.assert_allclose(chosen.mean(axis=0), [1, 0.5, 0.75, 4, 5], atol=0.04)


@pytest.mark.parametrize("reads_context", [True, False])
def test_fills_follow_the_teacher_forced_distribution_with_the_same_dropout(reads_context):
    generator = maskgan.Generator(maskgan.Sizes(3, 6, 2, aligned=True), dropout=0.3, reads_context=reads_context)
    example, key = window([2, 0, 1, 0], [0, 1, 0, 1]), jax.random.key(5)
    params = random_params(generator, example)
    draw = jax.jit(
        jax.vmap(lambda row_key: maskgan.fill(generator, params, example, row_key[None], dropout_key=key)[0])
    )
    drawn, score = np.asarray(draw(keys(20_000))), jax.jit(generator.apply)
    assert (drawn[:, ::2] == [2, 1]).all()
    for first, second in itertools.product(range(3), repeat=2):
        text = np.array([[2, first, 1, second]])
        expected = np.exp(score(params, example._replace(tokens=text), key)[example.blank].sum())
        assert (drawn == text).all(axis=1).mean() == pytest.approx(expected, abs=0.012)


def test_fills_ignore_the_blanked_words_and_respect_bans_and_labels():
    generator, many = (maskgan.Generator(SIZES), jax.tree.map(lambda array: np.repeat(array, 200, axis=0), WINDOW))
    params, banned = random_params(generator, WINDOW), np.arange(7) < 4
    fill = jax.jit(lambda window: maskgan.fill(generator, params, window, keys(200), banned=banned))
    filled = fill(many)
    assert set(np.unique(filled[:, 1:3])) == {4, 5, 6}
    np.testing.assert_array_equal(fill(many._replace(tokens=np.where(many.blank, 0, many.tokens))), filled)
    assert (fill(many._replace(label=many.label + 1)) != filled).any()


def plain_scan(kernel, mask, driven, start):
    def step(state, drive):
        admit, candidate, keep, emit = jnp.split(drive + (state.hidden * mask) @ kernel, 4, axis=-1)
        cell = jax.nn.sigmoid(keep) * state.cell + jax.nn.sigmoid(admit) * jnp.tanh(candidate)
        hidden = jax.nn.sigmoid(emit) * jnp.tanh(cell)
        return lstm.LayerState(cell, hidden), hidden

    end, outputs = jax.lax.scan(step, start, driven)
    return outputs, end


@pytest.mark.parametrize("layout", ["cpu", "accelerator"])
def test_the_fast_lstm_gradient_is_that_of_the_plain_scan(layout, request):
    if layout == "accelerator":
        request.getfixturevalue("accelerator_layout")
    rng = np.random.default_rng(0)
    kernel, mask, driven, cell, hidden = (
        rng.normal(size=shape).astype("f") for shape in [(3, 12), (2, 3), (4, 2, 12), (2, 3), (2, 3)]
    )

    def gradient(layer):
        def loss(kernel, driven, start):
            return sum(jnp.sin(leaf).sum() for leaf in jax.tree.leaves(layer(kernel, mask, driven, start)))

        return jax.jit(jax.grad(loss, (0, 1, 2)))(kernel, driven, lstm.LayerState(cell, hidden))

    jax.tree.map(functools.partial(np.testing.assert_allclose, atol=1e-5), gradient(lstm._recur), gradient(plain_scan))


def test_dropout_drops_the_same_units_at_every_position():
    stack, inputs = lstm.LSTM(32, 1, 0.5), jnp.ones((2, 4, 32))
    params = stack.init(jax.random.key(0), inputs, None, None)
    dropped = np.asarray(jax.grad(lambda x: stack.apply(params, x, None, jax.random.key(1))[0].sum())(inputs) == 0)
    assert (dropped == dropped[:, :1]).all()
    assert (dropped[0] != dropped[1]).any()


def test_each_stage_inherits_from_the_one_before():
    language_model, generator = maskgan.Generator(SIZES, reads_context=False), maskgan.Generator(SIZES)
    trained = random_params(language_model, WINDOW)
    started = maskgan.inherit(generator.init(jax.random.key(0), WINDOW), trained)
    trunk = started["params"]["trunk"]
    for part in ("encoder", "decoder"):
        jax.tree.map(np.testing.assert_array_equal, trunk[part], trained["params"]["trunk"]["decoder"])
    np.testing.assert_array_equal(started["params"]["word_bias"], trained["params"]["word_bias"])
    fresh = random_params(maskgan.Seq2SeqDiscriminator(SIZES), WINDOW, WINDOW.tokens[None], seed=1)
    judge = maskgan.inherit(fresh, started)["params"]
    jax.tree.map(np.testing.assert_array_equal, judge["trunk"], trunk | {"blank": fresh["params"]["trunk"]["blank"]})


def test_masks():
    key, shape = jax.random.key(0), (4000, 20)
    assert maskgan.random_blanks(key, shape, 0.3).mean() == pytest.approx(0.3, abs=0.01)
    runs = np.asarray(maskgan.contiguous_blanks(key, shape, 0.5))
    assert {tuple(np.flatnonzero(row)) for row in runs} == {tuple(range(start, start + 10)) for start in range(11)}
    assert maskgan.contiguous_blanks(key, shape, 0.1).sum() == 2 * 4000
    assert maskgan.contiguous_blanks(key, shape, 1.0).all()
    ends = with_open_ends(key, jnp.zeros(shape, bool), 0.1, 0.2)
    assert (ends[:, 0].mean(), ends[:, -1].mean()) == pytest.approx((0.1, 0.3), abs=0.02)
    assert WINDOW.with_complement().blank.tolist() == [[0, 1, 1, 0, 0], [1, 0, 0, 1, 1]]
