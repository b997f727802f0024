import json
import logging
import shutil

import jax
import numpy as np
import pytest

import jaxctrl
from jaxctrl import maskgan
from jaxctrl.maskgan.data.corpus import Split
from jaxctrl.maskgan.training.model import Model, window_of
from jaxctrl.maskgan.training.run_folder import RunFolder
from tests import helpers
from tests.maskgan import runs
from tests.maskgan.core.networks import random_params

SIZES = maskgan.Sizes(vocab_size=7, width=4, layers=2)
TOKENS = np.random.default_rng(0).integers(7, size=(1, 12))


def read_in_windows(generator, params, blank, memory=None):
    memory = memory or maskgan.Memory.empty(1, SIZES)
    read = jax.jit(lambda window, memory: generator.apply(params, window, memory, method="read_on"))
    parts = []
    for start in range(0, 12, 4):
        log_probs, memory = read(window_of(TOKENS[:, start : start + 4], blank[start : start + 4], [0]), memory)
        parts.append(log_probs)
    return np.hstack(parts), memory


def test_a_language_model_that_carries_its_state_reads_windows_as_one_text():
    generator = maskgan.Generator(SIZES, reads_context=False)
    whole = window_of(TOKENS, True, [0])
    params = random_params(generator, whole)
    expected = generator.apply(params, whole)
    in_windows, memory = read_in_windows(generator, params, np.ones(12, bool))
    np.testing.assert_allclose(in_windows, expected, atol=1e-5)

    afresh, _ = read_in_windows(generator, params, np.ones(12, bool), memory.kept(np.array([False])))
    np.testing.assert_allclose(afresh, expected, atol=1e-5)
    perplexity = Model(generator, params).carried_perplexity(window_of(TOKENS.reshape(3, 4), True, [0] * 3))
    assert perplexity == pytest.approx(np.exp(-expected.mean()), rel=1e-5)


def test_a_generator_that_fills_starts_as_it_does_alone_and_then_heeds_the_windows_before():
    generator = maskgan.Generator(SIZES)
    params = random_params(generator, window_of(TOKENS, True, [0]))
    blank = np.arange(12) % 2 == 0
    carried, _ = read_in_windows(generator, params, blank)
    first, second = (generator.apply(params, window_of(TOKENS[:, at : at + 4], blank[:4], [0])) for at in (0, 4))
    np.testing.assert_allclose(carried[:, :4], first, atol=1e-5)
    assert not np.allclose(carried[:, 4:8], second, atol=1e-3)


def test_each_row_of_a_stream_goes_on_from_the_batch_before():
    stream = Split(np.arange(103)[None], np.zeros(1, int))
    rows = np.hstack([stream.consecutive_batch((0,), index, 4, 5)[0] for index in range(6)])
    assert (np.diff(rows) % 103 == 1).all()
    assert set(rows.ravel()) == set(range(103))


@pytest.mark.thorough
def test_a_stored_run_of_format_5_resumes_with_its_memory_and_says_what_follows(tmp_path, caplog):
    shutil.unpack_archive(helpers.DATA / "run_format_5.zip", tmp_path)
    corpus = runs.write_corpus(tmp_path / "corpus.txt")
    with caplog.at_level(logging.INFO, "jaxctrl"):
        jaxctrl.train_maskgan(corpus, tmp_path / "run", stages=["lm", "maskmle"])
    assert "Training lm (" in caplog.text
    unbroken = json.loads((tmp_path / "unbroken.json").read_text())
    for resumed, stored in zip(RunFolder(tmp_path / "run").read_metrics(), unbroken, strict=True):
        assert resumed.pop("stage") == stored.pop("stage")
        assert resumed == pytest.approx(stored, rel=2e-3)
    measures = jaxctrl.load_maskgan(tmp_path / "run").evaluate(samples=4)
    assert 1 < measures.carried_infill_perplexity != measures.infill_perplexity


def test_an_export_of_format_3_opens():
    assert len(jaxctrl.load_maskgan(helpers.DATA / "maskgan_format_3.safetensors").sample(samples=2)) == 2
