"""jaxctrl, as its commands run it. Each runner calls `tick` after every step, which raises once it has enough."""

import itertools
import os
import threading
from collections.abc import Callable
from pathlib import Path

import jax
import numpy as np

from benchmarks import cases
from benchmarks.cases import Case
from jaxctrl.core.lm.cache_products import BLOCK
from jaxctrl.engine import runs as generation
from jaxctrl.io.labelled import Labelled
from jaxctrl.maskgan.data.corpus import Split
from jaxctrl.maskgan.training.adversarial import make_stage
from jaxctrl.maskgan.training.presets import PRESETS
from jaxctrl.maskgan.training.run_folder import RunFolder
from jaxctrl.maskgan.training.runs import Run
from jaxctrl.maskgan.training.stages import Stage
from jaxctrl.models.loading import load_model
from jaxctrl.requests.planner import Planner
from jaxctrl.runtime import devices
from jaxctrl.runtime.warm_start.models import WRITER
from jaxctrl.targets.heads.file import Head
from jaxctrl.training.finetuning.by_likelihood import ByLikelihood
from jaxctrl.training.finetuning.settings import FinetuneSettings


def _let_the_disk_settle() -> None:
    """A model's first load writes a copy of its weights."""
    for thread in threading.enumerate():
        if thread.name == WRITER:
            thread.join()
    os.sync()


def generate(case: Case, folder: Path, tick: Callable[[], None]) -> None:
    pretrained = load_model(
        folder,
        backend="transformers" if case.runner == "transformers" else "jaxctrl",
        dtype="bfloat16" if case.runner == "bfloat16" else "float32",
    )
    settings = case.settings
    if case.runner == "fast":
        settings = {"fast": True, "samples": case.rows, "length": case.length, "stop_at_end": False}
    if case.task == "sentiment":
        weight = np.random.default_rng(0).normal(0, 0.1, (cases.HEAD_CLASSES, pretrained.model.width)).astype("f")
        settings["heads"] = [(Head("random", weight, weight[:, 0], tuple("abcde")), "c")]
    elif case.task == "topic":
        spellings = (pretrained.decode([token]) for token in range(256, pretrained.model.vocab_size))
        words = (word[1:] for word in spellings if word[0] == " " and word[1:].isalpha())
        settings["words"] = ", ".join(itertools.islice(words, cases.BAG_TOKENS))
    begun = cases.PROMPT_TOKENS
    if case.is_timed_in_the_middle:
        # The cost rises a block at a time, so the timed tokens lie on both sides of the edge nearest the middle.
        begun = BLOCK * round((begun + case.length / 2) / BLOCK) - cases.MIDDLE_STEPS // 2 + 1
        settings["length"] -= begun - cases.PROMPT_TOKENS
    run = generation.Run(Planner(settings | {"model": pretrained}), " a" * (begun - 1), wants_scores=False)
    if run.request(0).spec.kind.takes_gradients and case.rows > 1:
        jax.block_until_ready(pretrained.for_gradients)
    _let_the_disk_settle()
    tick()
    list(run.samples(lambda progress: tick()))


def paper_stage(name: str, scratch: Path) -> Stage:
    """Makes a stage of MaskGAN at the paper's size, on random text."""
    vocabulary = {"split": "spaces", "tokens": list(map(str, range(cases.VOCAB))), "labels": []}
    corpus = {"layout": "stream", "digest": ""}
    RunFolder(scratch).write_manifest({"settings": PRESETS["paper"], "corpus": corpus, "vocabulary": vocabulary})
    text = Split(np.random.default_rng(0).integers(cases.VOCAB, size=(1, 100_000)), np.zeros(1, int))
    return make_stage(name, Run(scratch), text)


def train(case: Case, scratch: Path, tick: Callable[[], None]) -> None:
    stage = paper_stage("maskmle" if case.task == "maskmle" else "maskgan", scratch)
    state = jax.block_until_ready(devices.replicate(stage.fresh()))
    tick()
    for step in itertools.count():
        state, _ = jax.block_until_ready(stage.advance(state, step))
        tick()


def finetune(case: Case, folder: Path, tick: Callable[[], None]) -> None:
    settings = FinetuneSettings(
        batch_size=case.rows, length=cases.TRAINED_TOKENS, rank=cases.RANK, only="any", learn_end=False
    )
    table = Labelled([" a" * cases.TRAINED_TOKENS], ["any"], [1])
    recipe = ByLikelihood(load_model(folder), settings, Path(), table)
    state = recipe.start()
    _let_the_disk_settle()
    tick()
    for step in itertools.count():
        state, _ = jax.block_until_ready(recipe.advance(state, step))
        tick()


def device_peak_bytes() -> int | None:
    return (jax.local_devices()[0].memory_stats() or {}).get("peak_bytes_in_use")
