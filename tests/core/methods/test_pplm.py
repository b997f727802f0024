import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxctrl
from jaxctrl import PPLM, Plain, Prompts, Sampler, Status, WeightedSum
from tests import helpers
from tests.core.methods import reference
from tests.helpers import END, VOCAB, bag, decode, head, keys

PROMPTS = [[END], [END, 40, 41], [END, 9, 8, 7, 6, 5, 4, 3, 2]]
BOTH = WeightedSum((bag(), head()), (1.0, 0.5))


def run(model, method, prompts=PROMPTS, row_keys=None, **options):
    row_keys = keys(len(prompts)) if row_keys is None else row_keys
    return jax.device_get(decode(model, method, Prompts.pad(prompts), row_keys, length=12, **options))


@pytest.mark.parametrize(("side", "decay"), [("newest", False), ("newest", True), ("oldest", True)])
@pytest.mark.quick_cases("oldest-True")
def test_matches_the_plain_reference(model, side, decay):
    method = PPLM(bag(), step_size=0.3, kl_scale=0.2, window=3, window_side=side, decay=decay)
    tokens, losses = reference.run(model, PROMPTS[1], [5, 6, 7], method, length=4)
    ours = run(model, method, PROMPTS[1:2], sampler=Sampler(temperature=0.0))
    assert ours.tokens[0, :4].tolist() == tokens
    np.testing.assert_allclose(ours.losses[0, :4], losses, atol=1e-3)


@pytest.mark.thorough
def test_step_zero_is_plain_sampling(model):
    plain = run(model, Plain()).tokens
    np.testing.assert_array_equal(run(model, PPLM(BOTH, step_size=0.0)).tokens, plain)
    np.testing.assert_array_equal(run(model, PPLM(BOTH, step_size=1.0, steered_tokens=0)).tokens, plain)
    assert (run(model, PPLM(BOTH, step_size=1.0)).tokens != plain).any()


@pytest.mark.parametrize("attribute", [bag(), head()], ids=["bag", "head"])
@pytest.mark.quick_cases("head")
def test_updates_lower_the_loss(model, attribute):
    losses = run(model, PPLM(attribute, step_size=0.02, norm_exponent=1.0), PROMPTS[1:]).losses
    assert (np.diff(losses.mean(axis=1)) < 0).all()


@pytest.mark.parametrize("options", [{"horizon": 2}, {"window": 4, "window_side": "newest", "decay": True}])
@pytest.mark.thorough
def test_a_row_does_not_depend_on_its_batch_or_padding(model, options):
    prompts, strengths = [*PROMPTS, [END, *range(30)], [END, 1]], np.array([0.1, 0.3, 0.0, 0.05, 0.2], "f")
    together = run(model, PPLM(BOTH, step_size=strengths, norm_exponent=1.0, **options), prompts)
    for row in (0, 1, 2, 4):
        method = PPLM(BOTH, step_size=strengths[row], norm_exponent=1.0, **options)
        alone = run(model, method, [prompts[row]], keys(5)[row : row + 1])
        np.testing.assert_array_equal(alone.tokens[0], together.tokens[row])
        np.testing.assert_allclose(alone.losses[0], together.losses[row], atol=1e-3)


@pytest.mark.thorough
def test_rows_can_share_one_prompt(model):
    shared = run(model, PPLM(BOTH), PROMPTS[1:2], keys(3))
    np.testing.assert_array_equal(shared.tokens, run(model, PPLM(BOTH), PROMPTS[1:2] * 3).tokens)
    assert len({tuple(row) for row in shared.tokens}) == 3


def test_a_row_that_is_not_finite_fails_alone(model):
    healthy = run(model, PPLM(bag(), step_size=np.array([0.1, 0.1, 0.1], "f")))
    mixed = run(model, PPLM(bag(), step_size=np.array([0.1, np.nan, 0.1], "f")))
    assert mixed.status.tolist() == [Status.RUNNING, Status.FAILED, Status.RUNNING]
    assert mixed.lengths.tolist() == [12, 0, 12]
    np.testing.assert_array_equal(mixed.tokens[::2], healthy.tokens[::2])


@pytest.mark.thorough
def test_an_empty_past_survives_a_large_exponent(model):
    assert run(model, PPLM(bag(), step_size=0.0, norm_exponent=4.0)).status[0] == Status.RUNNING


def test_a_row_fails_where_the_context_ends(model):
    result = run(model, Plain(), [[END] * 90, [END]])
    assert result.lengths.tolist() == [6, 12]
    assert result.status.tolist() == [Status.FAILED, Status.RUNNING]


def test_a_row_stops_at_its_stop_token(model):
    free = run(model, Plain())
    stop = int(free.tokens[1, 4])
    stopped = run(model, Plain(), sampler=Sampler(stop_tokens=(-1, jnp.array([-1, stop, -1]))))
    assert stopped.lengths.tolist() == [12, free.tokens[1].tolist().index(stop), 12]
    assert stopped.status.tolist() == [Status.RUNNING, Status.STOPPED, Status.RUNNING]


def test_a_new_prompt_topic_or_strength_does_not_retrace(model):
    traces = []

    @jax.jit
    def generate(model, method, prompts, sampler):
        traces.append(1)
        return jaxctrl.decode(model, method, prompts, keys(1), length=6, sampler=sampler).tokens

    first = generate(model, PPLM(bag(1), step_size=0.1), Prompts.pad(PROMPTS[:1]), Sampler())
    method = PPLM(bag(*range(200)), step_size=0.7, fusion=0.5, kl_scale=0.3, steered_tokens=3)
    second = generate(model, method, Prompts.pad(PROMPTS[2:]), Sampler(temperature=0.0))
    assert len(traces) == 1
    assert (first != second).any()


class Classifier(nn.Module):
    @nn.compact
    def __call__(self, token_shares):
        embedded = nn.Dense(8, use_bias=False, name="embedding")(token_shares)
        return nn.log_softmax(nn.Dense(2, name="output")(nn.tanh(embedded)))


class OwnAttribute(jaxctrl.Attribute):
    params: dict

    def init(self, text):
        return (jax.nn.one_hot(text.tokens, VOCAB) * text.present[..., None]).sum(axis=1)

    def advance(self, counts, token, hidden):
        return counts + jax.nn.one_hot(token, VOCAB)

    def log_likelihood(self, counts, prediction):
        shares = (counts / counts.sum(axis=1, keepdims=True) + jnp.exp(prediction.log_probs)) / 2
        return Classifier().apply(self.params, shares)[:, 1]


def test_a_users_flax_classifier_steers_inside_their_jit(model):
    def liking(liked):
        params = Classifier().init(jax.random.key(0), jnp.ones((1, VOCAB)))
        params["params"]["embedding"]["kernel"] = jnp.tile(jnp.where(liked, 1.0, -1.0)[:, None], (1, 8))
        params["params"]["output"]["kernel"] = jnp.tile(jnp.array([[-0.3, 0.3]]), (8, 1))
        return jax.tree.map(lambda leaf: leaf.astype("float32"), params)

    traces = []

    @jax.jit
    def share_of_even_tokens(model, params):
        traces.append(1)
        method = PPLM(OwnAttribute(params), step_size=1.0, norm_exponent=1.0, fusion=1.0, iterations=5)
        return (jaxctrl.decode(model, method, Prompts.pad(PROMPTS[2:]), keys(16), length=12).tokens % 2 == 0).mean()

    even = np.arange(VOCAB) % 2 == 0
    assert share_of_even_tokens(model, liking(even)) > share_of_even_tokens(model, liking(~even)) + 0.3
    assert len(traces) == 1


def test_the_user_can_opt_out_of_true_float32(model):
    with jax.default_matmul_precision("default"):
        assert "HIGHEST" not in decode.lower(model, Plain(), Prompts.pad(PROMPTS), keys(3), length=2).as_text()


def test_perturb_takes_any_pytree_and_normalises_each_layer_of_each_row():
    slopes = [{"cell": jnp.array([[3.0], [0.0]]), "hidden": jnp.array([[4.0], [2.0]])}, jnp.array([[10.0], [-1.0]])]

    def loss_fn(delta):
        return sum(jax.tree.leaves(jax.tree.map(jnp.multiply, delta, tuple(slopes))))[:, 0]

    result = jaxctrl.perturb(loss_fn, slopes, iterations=2, step_size=jnp.array([1.0, 0.5]))
    np.testing.assert_allclose(np.hstack(jax.tree.leaves(result.delta)), [[-1.2, -1.6, -2], [0, -1, 1]], atol=1e-6)
    np.testing.assert_allclose(result.norms, [[5, 10], [2, 1]], rtol=1e-6)
    np.testing.assert_allclose(result.losses, [[0, -15], [0, -1.5]], atol=1e-5)


class Bans(jaxctrl.Attribute):
    def log_likelihood(self, state, prediction):
        return jnp.zeros(len(prediction.hidden))

    def amend(self, state, log_probs, unsteered):
        return state, log_probs.at[:, 262].set(-jnp.inf)


@pytest.mark.download
@pytest.mark.thorough
def test_a_gradient_of_rounding_noise_moves_nothing():
    distilgpt2 = jaxctrl.load_model("distilgpt2")
    prompts = jaxctrl.Prompts.pad([distilgpt2.encode("The lake")])
    moved = jaxctrl.PPLM(Bans(), step_size=jnp.array([0.0, 0.02]), iterations=1)
    still, steered = helpers.decode(distilgpt2.model, moved, prompts, jnp.repeat(helpers.keys(1), 2), length=12).tokens
    assert steered.tolist() == still.tolist()
    assert len(set(steered.tolist()) - {262}) > 8
