"""What `inspect_pplm` reports, against decoding and against the update's own definition."""

import jax
import numpy as np
import pytest

import jaxctrl
from tests import helpers

PROMPTS = jaxctrl.Prompts.pad([[helpers.END, 40, 41], [helpers.END, 9, 8, 7, 6, 5]])
STEP = 0.2

inspect = jax.jit(jaxctrl.inspect_pplm)


@pytest.fixture(scope="module")
def inspected(model):
    method = jaxctrl.PPLM(helpers.bag(), step_size=STEP, kl_scale=0.3, iterations=2, window=3, window_side="newest")
    decoded = helpers.decode(model, method, PROMPTS, helpers.keys(2), length=4)
    return method, decoded, jax.device_get(inspect(model, method, PROMPTS, decoded.tokens))


def test_the_two_terms_add_up_to_the_losses_of_decoding(inspected):
    _, decoded, inside = inspected
    np.testing.assert_allclose(inside.attribute_losses + 0.3 * inside.divergences, decoded.losses, atol=1e-3)
    assert abs(inside.divergences[:, 0, 0]).max() < 1e-5 < inside.divergences[:, 0, 1].min()


def test_only_the_window_changes(inspected):
    changed = inspected[2].value_changes.sum(axis=2) > 0
    assert [np.flatnonzero(changed[0, token]).tolist() for token in (0, 3)] == [[0, 1], [2, 3, 4]]
    assert np.flatnonzero(changed[1, 0]).tolist() == [2, 3, 4]


@pytest.mark.thorough
def test_one_update_is_as_long_as_the_step_and_the_gradients_norm_make_it(model, inspected):
    method = jaxctrl.PPLM(helpers.head(), step_size=STEP, norm_exponent=0.5, iterations=1)
    inside = inspect(model, method, PROMPTS, inspected[1].tokens)
    lengths = np.sqrt((inside.key_changes**2 + inside.value_changes**2).sum(axis=-1))
    np.testing.assert_allclose(lengths, STEP * inside.gradient_norms[:, :, 0] ** 0.5, rtol=1e-2)


@pytest.mark.thorough
def test_both_backends_report_the_same(inspected):
    helpers.skip_without_flax_transformers()
    method, decoded, inside = inspected
    other = jaxctrl.TransformersGPT2.from_params(helpers.random_state_dict(), helpers.CONFIG)
    for ours, theirs in zip(inside, inspect(other, method, PROMPTS, decoded.tokens), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=2e-3, rtol=1e-2)


def test_the_plot_shows_a_rows_figures_and_overwrites_nothing(inspected, tmp_path):
    inside = inspected[2]
    figure = jaxctrl.plot_pplm(inside, tmp_path / "inside.png", row=1, words=["$a^$", "\n", " b"])
    np.testing.assert_allclose(figure.axes[2].images[0].get_array(), inside.gradient_norms[1, :3, 0].T)
    assert (tmp_path / "inside.png").read_bytes().startswith(b"\x89PNG")
    for wrong, message in [({"out": tmp_path / "inside.png"}, "exists already"), ({"row": 2}, "no row 2")]:
        with pytest.raises(jaxctrl.JaxctrlError, match=message):
            jaxctrl.plot_pplm(inside, **wrong)
