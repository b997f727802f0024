"""One stage of a run in one safetensors file: its generator, its discriminator and its vocabulary, but no text."""

import dataclasses
from pathlib import Path

import jax
import numpy as np
from flax import traverse_util

from jaxctrl.errors import require
from jaxctrl.io.atomic import require_new
from jaxctrl.io.stored import parse_versioned
from jaxctrl.io.tensor_files import read_tensors, write_tensors
from jaxctrl.maskgan.core.steps import example_for
from jaxctrl.maskgan.data.subwords import Subwords
from jaxctrl.maskgan.data.vocabulary import Vocabulary
from jaxctrl.maskgan.training.model import Judge, Model, window_of
from jaxctrl.maskgan.training.networks import Design
from jaxctrl.maskgan.training.settings import STAGES, RunSettings, before_ratiogan
from jaxctrl.settings import Values

FORMAT = 3
_EXAMPLE_LENGTH = 8
_KEY = "jaxctrl_maskgan"


@dataclasses.dataclass
class _About:
    """`judged_in` is the stage that trained the discriminator. Format 1 has none."""

    stage: str
    layout: str
    settings: Values
    vocabulary: Subwords | Vocabulary
    judged_in: str | None = None
    format: int = FORMAT


def write_export(path: Path, design: Design, stage: str, model: Model, judge: Judge | None) -> None:
    """Writes one stage's model and its judge."""
    require_new(path)
    parts = {"generator": model.params, "discriminator": judge and judge.params, "label_bias": model.label_bias}
    tensors = traverse_util.flatten_dict({name: part for name, part in parts.items() if part is not None}, sep=".")
    about = _About(
        stage, design.layout, design.settings.model_dump(), design.vocabulary, judge.stage if judge else None
    )
    write_tensors(path, tensors, _KEY, dataclasses.asdict(about))


class Exported:
    """An exported file, opened. It has the parts of a `Run` that filling and sampling need."""

    def __init__(self, path: Path) -> None:
        damaged = (
            f"{path} is damaged, or is not a MaskGAN. Give a run's folder, or a file from `jaxctrl maskgan export`."
        )
        tensors, text = read_tensors(path, _KEY, damaged)
        about = parse_versioned(_About, text, damaged, source=path, field="format", newest=FORMAT)
        self._judged_in = about.judged_in or ("seqgan" if about.stage == "seqgan" else "maskgan")
        require(about.stage in STAGES and self._judged_in in STAGES[2:], damaged)
        self.path = path
        self.stage = about.stage
        self._parts = traverse_util.unflatten_dict(tensors, sep=".")
        settings = before_ratiogan(about.settings) if about.format == 1 else about.settings
        self.design = Design(RunSettings().overridden(settings), about.vocabulary, about.layout)
        key = jax.random.key(0)
        window = window_of([[0] * _EXAMPLE_LENGTH], True, [0])
        vocabulary = about.vocabulary
        expected = {"generator": jax.eval_shape(self.design.generator(self.stage).init, key, window)}
        if "discriminator" in self._parts:
            network = self.design.discriminator(self._judged_in)
            expected["discriminator"] = jax.eval_shape(network.init, key, *example_for(network, _EXAMPLE_LENGTH))
        if "label_bias" in self._parts:
            expected["label_bias"] = np.zeros((len(vocabulary.labels), len(vocabulary.tokens)))
        require(jax.tree.map(np.shape, expected) == jax.tree.map(np.shape, self._parts), damaged)

    def model(self, stage: str) -> Model:
        """Returns the generator of its one stage."""
        require(stage == self.stage, f"{self.path} holds only the stage {self.stage}. Leave out --stage.")
        params = jax.device_put(self._parts["generator"])
        return Model(self.design.generator(stage), params, self._parts.get("label_bias"))

    def judge(self, stage: str) -> Judge | None:
        """Returns its discriminator, if it has one."""
        params = self._parts.get("discriminator")
        return None if params is None else self.design.judge(self._judged_in, jax.device_put(params))
