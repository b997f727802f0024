"""The settings of a MaskGAN run. Each class is a table of the TOML config; the defaults are the `cpu` preset."""

import dataclasses
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from jaxctrl.errors import JaxctrlError, require
from jaxctrl.support.text import read_text
from jaxctrl.validation import check_fields, check_names, choice, number, whole

STAGES = ("lm", "maskmle", "warmup", "maskgan", "seqgan")
DEFAULT_STAGES = STAGES[:-1]
PREDECESSORS = {"maskmle": "lm", "warmup": "maskmle", "maskgan": "warmup", "seqgan": "lm"}


@dataclasses.dataclass(frozen=True)
class _Checked:
    def __post_init__(self) -> None:
        check_fields(self)


@dataclasses.dataclass(frozen=True)
class Likelihood(_Checked):
    steps: int = whole(4000, 0)
    evaluate_every: int = whole(500, 1)
    batch_size: int = whole(32, 1)
    learning_rate: float = number(4e-3, 0)
    schedule: str = choice("cosine", "constant")
    weight_decay: float = number(0.1, 0)
    dropout: float = number(0.15, 0, 0.99)


@dataclasses.dataclass(frozen=True)
class LanguageModelStage(Likelihood):
    window: int = whole(40, 4, 1000)


@dataclasses.dataclass(frozen=True)
class MaskMLEStage(Likelihood):
    steps: int = whole(5000, 0)
    batch_size: int = whole(64, 1)
    mask: str = choice("random", "contiguous")
    complement: bool = choice(False, True)


@dataclasses.dataclass(frozen=True)
class WarmupStage(_Checked):
    """Trains the discriminator and the critic, with the other settings of the `maskgan` stage."""

    steps: int = whole(100, 0)
    evaluate_every: int = whole(100, 1)


@dataclasses.dataclass(frozen=True)
class Adversarial(_Checked):
    steps: int = whole(200, 0)
    evaluate_every: int = whole(50, 1)
    batch_size: int = whole(64, 2)
    discriminator_steps: int = whole(1, 1, 100)
    learning_rate: float = number(3e-4, 0)
    discriminator_learning_rate: float = number(1e-3, 0)
    dropout: float = number(0.5, 0, 0.99)
    discriminator_dropout: float = number(0.1, 0, 0.99)
    diversity_floor: float = number(0.9, 0, 1)


@dataclasses.dataclass(frozen=True)
class MaskGANStage(Adversarial):
    mask: str = choice("contiguous", "random")
    complement: bool = choice(False, True)
    discriminator: str = choice("seq2seq", "bidirectional", "convolutional")
    baseline: str = choice("critic", "moving_average", "half_batch", "none")
    critic_learning_rate: float = number(3e-3, 0)
    discount: float = number(0.5, 0, 1)
    advantage_clip: float = number(5.0, 0, above=True)
    average_decay: float = number(0.99, 0, 1)


@dataclasses.dataclass(frozen=True)
class SeqGANStage(Adversarial):
    steps: int = whole(60, 0)
    evaluate_every: int = whole(20, 1)
    batch_size: int = whole(16, 2)
    learning_rate: float = number(1e-4, 0)
    warmup_steps: int = whole(200, 0)
    rollouts: int = whole(4, 1, 1000)
    filters: int = whole(16, 1, 10_000)


@dataclasses.dataclass(frozen=True)
class RunSettings(_Checked):
    seed: int = whole(0, 0)
    unit: str = choice("word", "char")
    layout: str = choice("auto", "stream", "lines")
    vocab_size: int = whole(10_000, 3, 1_000_000)
    window: int = whole(20, 4, 1000)
    width: int = whole(256, 1, 10_000)
    layers: int = whole(2, 1, 100)
    generator: str = choice("seq2seq", "left_to_right")
    blank_share: float = number(0.5, 0, 1, above=True)
    all_blank_share: float = number(0.1, 0, 1)
    open_end_share: float = number(0.1, 0, 1)
    gradient_clip: float = number(10.0, 0, above=True)
    validation_windows: int = whole(1000, 1)
    validation_samples: int = whole(1000, 2)
    lm: LanguageModelStage = LanguageModelStage()
    maskmle: MaskMLEStage = MaskMLEStage()
    warmup: WarmupStage = WarmupStage()
    maskgan: MaskGANStage = MaskGANStage()
    seqgan: SeqGANStage = SeqGANStage()

    def overridden(self, values: Mapping[str, Any]) -> Self:
        check_names(values, RunSettings)
        changes = dict(values)
        for stage in set(STAGES) & set(values):
            require(isinstance(values[stage], Mapping), f"{stage} must be a table of settings: write [{stage}].")
            try:
                check_names(values[stage], getattr(self, stage))
                changes[stage] = dataclasses.replace(getattr(self, stage), **values[stage])
            except JaxctrlError as error:
                raise JaxctrlError(f"In [{stage}]: {error}") from None
        return dataclasses.replace(self, **changes)

    def differences(self, other: Self) -> list[str]:
        ours, theirs = (_flattened(dataclasses.asdict(each)) for each in (self, other))
        return [f"{name} = {value!r}, not {theirs[name]!r}" for name, value in ours.items() if value != theirs[name]]


def _flattened(values: dict[str, Any]) -> dict[str, Any]:
    tables = {f"{stage}.{name}": value for stage in STAGES for name, value in values[stage].items()}
    return {name: value for name, value in values.items() if name not in STAGES} | tables


_PAPER_LIKELIHOOD = {
    "batch_size": 20,
    "learning_rate": 7.4876e-4,
    "schedule": "constant",
    "weight_decay": 0.0,
    "dropout": 0.5,
    "steps": 100_000,
    "evaluate_every": 2000,
}

PRESETS: dict[str, dict[str, Any]] = {
    "tiny": {
        "width": 64,
        "layers": 1,
        "vocab_size": 5000,
        "validation_windows": 200,
        "validation_samples": 200,
        "lm": {"steps": 400, "evaluate_every": 200, "batch_size": 16, "learning_rate": 1e-2},
        "maskmle": {"steps": 300, "evaluate_every": 150, "batch_size": 32, "learning_rate": 5e-3},
        "warmup": {"steps": 40, "evaluate_every": 40},
        "maskgan": {"steps": 60, "evaluate_every": 30, "batch_size": 32},
        "seqgan": {"steps": 10, "evaluate_every": 5, "batch_size": 16, "warmup_steps": 40, "rollouts": 2},
    },
    "cpu": {},
    "paper": {
        "width": 650,
        "lm": _PAPER_LIKELIHOOD,
        "maskmle": _PAPER_LIKELIHOOD,
        "maskgan": {
            "steps": 100_000,
            "evaluate_every": 500,
            "batch_size": 128,
            "discriminator_steps": 2,
            "learning_rate": 3.8877e-5,
            "discriminator_learning_rate": 5e-4,
            "discount": 0.89072,
            "dropout": 0.66029,
            "discriminator_dropout": 0.2806,
        },
        "seqgan": {"steps": 2000, "evaluate_every": 100, "batch_size": 64, "rollouts": 16, "filters": 128},
    },
}


def resolve(preset: str, config: str | Path | Mapping[str, Any] | None, **flags: Any) -> RunSettings:
    """A flag wins over the config, and the config over the preset."""
    require(preset in PRESETS, f"Unknown preset {preset!r}. Choose from: {', '.join(PRESETS)}.")
    settings = RunSettings().overridden(PRESETS[preset])
    if isinstance(config, str | Path):
        text = read_text(Path(config))
        try:
            settings = settings.overridden(tomllib.loads(text))
        except (tomllib.TOMLDecodeError, JaxctrlError) as error:
            raise JaxctrlError(f"{config}: {error}") from None
    elif config:
        settings = settings.overridden(config)
    return settings.overridden({name: value for name, value in flags.items() if value is not None})
