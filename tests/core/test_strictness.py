"""The pure functions under the settings with which careful users run JAX."""

import contextlib
import gc

import jax
import jax.numpy as jnp
import pytest

import jaxctrl
from tests import helpers
from tests.core.programs import PROGRAMS


@contextlib.contextmanager
def strictest():
    """The tests always raise on rank promotion."""
    gc.freeze()  # The leak checker collects garbage after every trace, which would walk all that other tests left.
    try:
        with jax.enable_x64(), jax.numpy_dtype_promotion("strict"), jax.checking_leaks(), jax.debug_key_reuse():
            yield
    finally:
        gc.unfreeze()


@pytest.mark.parametrize("name", PROGRAMS)
@pytest.mark.thorough
def test_it_passes_every_check_and_stays_in_float32(name, pretrained, monkeypatch):
    monkeypatch.setattr("jaxctrl.core.decoding.sampler._USUAL_NUCLEUS", 64)
    with strictest():
        run, arguments = PROGRAMS[name](pretrained)
        results = jax.tree.leaves(jax.jit(run).eval_shape(*arguments))
    assert {each.dtype for each in results if jnp.issubdtype(each.dtype, jnp.floating)} == {jnp.dtype("float32")}


@pytest.mark.thorough
def test_64_bits_change_no_draw(pretrained):
    def written():
        guide = f"{helpers.DATA / 'guide_format_2.safetensors'}:high"
        return [each.token_ids for each in jaxctrl.generate("x", model=pretrained, guides=guide, length=8, samples=4)]

    with jax.enable_x64(), jax.numpy_dtype_promotion("strict"):
        wide = written()
    assert wide == written()
