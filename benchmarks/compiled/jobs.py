"""The programs that the commands run, on `gpt2` and at the size of the MaskGAN paper."""

import functools
import tempfile
from collections.abc import Callable
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks import cases
from benchmarks.compiled.h100 import Job
from benchmarks.jax_runners import paper_stage
from jaxctrl.core.decoding.state import Prompts
from jaxctrl.core.finetuning import likelihood
from jaxctrl.core.lm.adapters import Adapter, new_adapter, with_adapter
from jaxctrl.core.lm.contract import LanguageModel
from jaxctrl.core.lm.transformer import CHUNK
from jaxctrl.engine import programs, reading
from jaxctrl.engine.fitting import Fitter
from jaxctrl.engine.scheduler import Scheduler
from jaxctrl.engine.waiting import Waiting
from jaxctrl.maskgan.core import steps
from jaxctrl.maskgan.core.masks import Window
from jaxctrl.maskgan.training.adversarial import AdversarialStage
from jaxctrl.maskgan.training.stages import Stage
from jaxctrl.models.loading import load_model
from jaxctrl.models.pretrained import Pretrained
from jaxctrl.requests.planner import Planner
from jaxctrl.runtime import devices


class _Recording(Scheduler):
    """Keeps a request's arrays, and runs nothing."""

    def add(self, waiting: Waiting) -> None:
        self.last = waiting


@functools.cache
def _gpt2() -> Pretrained:
    return load_model("gpt2")


def _waiting(prompt: str, **options: object) -> Waiting:
    planner = Planner({"model": _gpt2(), **options})
    scheduler = _Recording(planner, wants_scores=False)
    scheduler.submit(planner.request(prompt))
    return scheduler.last


def step(samples: int, **options: object) -> Job:
    """The engine's step for so many samples, with these options of `generate`."""
    waiting = _waiting("The potato", **options)
    per_row, state = Fitter(waiting, waiting.common, samples, most_rows=samples).shapes(samples)
    function = functools.partial(programs.step.function, mesh=waiting.model.mesh, code="")
    return Job(function, (waiting.model.model, per_row, waiting.common, state), programs.step.donate)


def prompt_chunk(capacity: int) -> Job:
    """Reading one chunk of a long prompt."""
    model = _gpt2().model
    chunk = Prompts.pad([[0] * CHUNK])
    function = functools.partial(reading.read_chunk.function, mesh=devices.mesh())
    shapes = reading.reading_shapes(programs.ShardedModel(model, devices.mesh()), capacity)
    return Job(function, (model, shapes, chunk), reading.read_chunk.donate)


def adapter_gradient(rows: int) -> Job:
    """The gradient of one step of `finetune`."""

    def loss(adapter: Adapter, model: LanguageModel, texts: likelihood.Texts) -> jax.Array:
        return likelihood.negative_log_likelihood(with_adapter(model, adapter), texts)

    model = _gpt2().model
    shape = (rows, cases.TRAINED_TOKENS)
    texts = likelihood.Texts(np.zeros(shape, np.int32), np.ones(shape, bool))
    return Job(jax.value_and_grad(loss), (new_adapter(model, jax.random.key(0), cases.RANK), model, texts))


def _paper_stage(name: str) -> Stage:
    with tempfile.TemporaryDirectory() as scratch:
        return paper_stage(name, Path(scratch))


def _on_a_batch(stage: Stage, function: Callable) -> Job:
    rows = stage.table.batch_size
    shape = (rows, stage.settings.window)
    window = Window(jnp.zeros(shape, jnp.int32), jnp.zeros(shape, bool), jnp.zeros(rows, jnp.int32))
    return Job(function, (jax.eval_shape(stage.fresh), window, jax.random.key(0)), donated=(0,))


def maskmle() -> Job:
    """One update by likelihood."""
    return _on_a_batch(_paper_stage("maskmle"), steps.likelihood_step)


def adversarial(update: Callable) -> Job:
    """One update of the GAN's discriminator, or of its generator."""
    stage = _paper_stage("maskgan")
    assert isinstance(stage, AdversarialStage)
    return _on_a_batch(stage, lambda gan, window, key: update(gan, stage.objective, window, key))


DISCRIMINATOR = "maskgan, discriminator"
GENERATOR = "maskgan, generator"

JOBS: dict[str, Callable[[], Job]] = {
    "plain, 1 row": lambda: step(1, method="plain"),
    "plain, 32 rows": lambda: step(32, method="plain"),
    "guided, 32 rows": lambda: step(32, guides="sentiment:positive"),
    "schema, 32 rows": lambda: step(32, schema={"type": "array", "items": {"type": "string"}}, length=50),
    "required words, 4 by 8 particles": lambda: step(4, require="ferry", ban="cheap"),
    "pplm, topic, 10 rows": lambda: step(10, topics="space", method="pplm"),
    "pplm, head, 10 rows": lambda: step(10, heads="sentiment:very_positive", method="pplm"),
    "prompt, 128 tokens of 768": lambda: prompt_chunk(768),
    "adapter, 8 rows": lambda: adapter_gradient(8),
    "maskmle": maskmle,
    DISCRIMINATOR: lambda: adversarial(steps.discriminator_step),
    GENERATOR: lambda: adversarial(steps.generator_step),
}
