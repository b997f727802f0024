"""Prompts are read in chunks."""

import jax
import numpy as np
import pytest

import jaxctrl
from jaxctrl.engine import reading
from jaxctrl.engine.prefixes import Prefixes
from jaxctrl.engine.programs import ShardedModel
from jaxctrl.runtime import devices
from tests import helpers

CAPACITY = 288


@pytest.fixture(scope="module")
def model():
    return jaxctrl.Llama.from_params(*helpers.random_llama(max_position_embeddings=CAPACITY - 10))


def reader_of(model, tokens):
    sharded = ShardedModel(model, devices.mesh())
    return reading.Reader(sharded, "", tokens, reading.reading_shapes(sharded, CAPACITY))


def test_chunks_give_the_states_of_reading_a_prompt_whole(model):
    tokens = np.random.default_rng(0).integers(helpers.VOCAB, size=model.context)
    hidden, layers, _ = jax.jit(model.prefill)(tokens[None])
    for length in (0, 1, 16, 17, 113, 150, model.context):
        pieces = reader_of(model, tokens[:length].tolist()).pieces(Prefixes(2**20))
        next(pieces)
        with pytest.raises(StopIteration) as end:
            while True:
                pieces.send(length == model.context)
        read = jax.device_get(end.value.value)
        assert read.cache.length.tolist() == [length]
        np.testing.assert_allclose(read.hidden[0, :length], np.array(hidden)[0, :length], atol=1e-4)
        np.testing.assert_allclose(
            read.cache.stack.value[0, -1, :, :length], np.array(layers[-1].value)[0, :, :length], atol=1e-4
        )


def test_two_programs_read_every_length(model):
    assert len({program for length in range(model.context) for program in reader_of(model, [0] * length).programs}) == 2


def test_one_program_starts_the_rows_of_every_length(pretrained):
    engine = jaxctrl.Engine(model=pretrained, length=2)
    for length in (1, 20, 50, 90):
        engine.submit("x" * length)
    (batch,) = engine._scheduler._batches.values()
    assert len({waiting.programs[-1] for waiting in batch.waiting}) == 1


def test_a_lone_sample_keeps_the_cache_that_its_prompt_was_read_onto(pretrained, monkeypatch):
    addresses = []
    pieces = reading.Reader.pieces

    def noting(*given):
        read = yield from pieces(*given)
        addresses.append(read.cache.stack.key.unsafe_buffer_pointer())
        return read

    monkeypatch.setattr(reading.Reader, "pieces", noting)
    engine = jaxctrl.Engine(model=pretrained, length=4, stop_at_end=False)
    engine.submit("x" * 20)
    engine.step()
    (batch,) = engine._scheduler._batches.values()
    assert addresses == [batch._slots[1].method_state.stack.key.unsafe_buffer_pointer()]
