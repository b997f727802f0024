"""`check_contract` passes our own objects, and names each planted fault."""

import jax
import jax.numpy as jnp
import pytest

import jaxctrl
from jaxctrl import JaxctrlError, check_contract
from tests import helpers
from tests.core import programs


class Careless(jaxctrl.Attribute):
    def init(self, text):
        return jnp.zeros(())

    def log_likelihood(self, state, prediction):
        return prediction.log_probs.argmax(axis=-1).astype(float)

    def token_weights(self, state, candidates):
        return candidates.tokens / candidates.hidden().mean()

    def score(self, text):
        return text.tokens.mean(axis=1)


class Boastful(jaxctrl.Plain):
    def step(self, model, state, token, index):
        state, proposal = super().step(model, state, token, index)
        return (state,), proposal._replace(log_probs=2 * proposal.log_probs, unsteered=proposal.log_probs[::-1])


class Forgetful(jaxctrl.GPT2):
    def step(self, embedding, cache, offset=None, first_layer=0):
        return super().step(embedding, cache.replace(delta=None), None, first_layer)

    def expected_embedding(self, probs):
        raise NotImplementedError


def faults(*arguments):
    with pytest.raises(JaxctrlError, match="breaks its contract") as caught:
        check_contract(*arguments)
    return str(caught.value).splitlines()[1:]


def assert_named(found, *fragments):
    assert len(found) == len(fragments), found
    assert all(fragment in fault for fragment, fault in zip(fragments, found, strict=True)), found


@pytest.mark.thorough
def test_our_own_meet_their_contracts(model):
    for own in (model, programs.attributes(), programs.METHODS["guided"]()):
        assert check_contract(own, model) is None


def test_each_fault_of_an_attribute_is_named(model):
    found = faults(Careless(), model)
    assert_named(found, "first axis", "is zero", "In token_weights, rows affect", "score depends on padding")
    assert_named(faults(jaxctrl.Attribute(), model), "none of")


@pytest.mark.thorough
def test_each_fault_of_a_method_is_named(model):
    assert_named(faults(Boastful(), model), "structure", "log-probabilities", "kl would be wrong")


@pytest.mark.thorough
def test_each_fault_of_a_model_is_named():
    model = Forgetful.from_params(helpers.random_state_dict(), helpers.CONFIG)
    assert_named(faults(model), "expected_embedding raises NotImplementedError", "ignores the cache's delta", "offset")


def test_anything_else_is_refused(pretrained):
    with pytest.raises(JaxctrlError, match="derives from"):
        check_contract(jax.nn.relu)
    with pytest.raises(JaxctrlError, match=r"Give a model"):
        check_contract(jaxctrl.Plain(), pretrained)
