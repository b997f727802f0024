"""The sets of settings that a run starts from. docs/papers.md has what `quick` and `cpu` reach."""

from collections.abc import Sequence

from jaxctrl.errors import require
from jaxctrl.io.resuming import differences
from jaxctrl.maskgan.training.settings import DEFAULT_STAGES, RunSettings
from jaxctrl.settings import Values

_PAPER_LIKELIHOOD = {
    "batch_size": 20,
    "learning_rate": 7.4876e-4,
    "schedule": "constant",
    "weight_decay": 0.0,
    "dropout": 0.5,
    "steps": 100_000,
    "evaluate_every": 2000,
    "carry": 0.95,
}
_CPU_LIKELIHOOD = {"weight_decay": 0.15, "dropout": 0.3, "word_dropout": 0.08, "averaging": 0.998, "softmax_stride": 6}
_QUICK_LIKELIHOOD = _CPU_LIKELIHOOD | {"dropout": 0.1, "word_dropout": 0.0}
_ADAPTER_LIKELIHOOD = {"batch_size": 8, "learning_rate": 2e-3, "dropout": 0.0, "evaluate_every": 200}

DEFAULT_PRESET = "cpu"
MODEL_PRESET = "pretrained"
PRESETS: dict[str, Values] = {
    "tiny": {
        "width": 64,
        "layers": 1,
        "vocab_size": 5000,
        "validation_windows": 200,
        "validation_samples": 200,
        "lm": {"steps": 400, "evaluate_every": 200, "batch_size": 16, "learning_rate": 1e-2},
        "maskmle": {"steps": 300, "evaluate_every": 150, "batch_size": 32, "learning_rate": 5e-3},
        "warmup": {"steps": 300, "evaluate_every": 300, "learning_rate": 1e-2, "lm_steps": 120},
        "maskgan": {"steps": 60, "evaluate_every": 30, "batch_size": 32},
        "ratio": {"steps": 40, "evaluate_every": 200, "lm_steps": 120},
        "ratiogan": {"steps": 60, "evaluate_every": 30, "batch_size": 32},
        "seqgan": {"steps": 10, "evaluate_every": 5, "batch_size": 16, "warmup_steps": 40, "rollouts": 2},
    },
    "quick": {
        "width": 160,
        "layers": 1,
        "validation_samples": 500,
        "lm": _QUICK_LIKELIHOOD
        | {"steps": 1600, "evaluate_every": 800, "batch_size": 64, "window": 24, "learning_rate": 1e-2, "carry": 0.9},
        "maskmle": _QUICK_LIKELIHOOD | {"steps": 1000, "evaluate_every": 500, "learning_rate": 5e-3},
        "warmup": {"steps": 600, "evaluate_every": 600, "learning_rate": 5e-3, "lm_steps": 800},
        "maskgan": {"steps": 80, "evaluate_every": 40},
    },
    "cpu": {
        "width": 400,
        "lm": _CPU_LIKELIHOOD
        | {"steps": 8000, "evaluate_every": 1000, "batch_size": 80, "window": 24, "learning_rate": 6e-3, "carry": 0.95},
        "maskmle": _CPU_LIKELIHOOD | {"steps": 2000, "evaluate_every": 500, "learning_rate": 3e-3, "carry": 0.75},
        "warmup": {"learning_rate": 1.5e-3},
        "maskgan": {"steps": 160, "evaluate_every": 40, "patience": 0},
    },
    "paper": {
        "width": 650,
        "attention": "content",
        "lm": _PAPER_LIKELIHOOD,
        "maskmle": _PAPER_LIKELIHOOD,
        "maskgan": {
            "steps": 100_000,
            "evaluate_every": 500,
            "batch_size": 128,
            "discriminator_steps": 2,
            "learning_rate": 3.8877e-5,
            "critic_learning_rate": 5.1761e-7,
            "dropout": 0.66029,
            "discriminator_dropout": 0.2806,
        },
        "seqgan": {"dropout": 0.5, "discriminator_dropout": 0.1, "centred": False, "learning_rate": 1e-4}
        | {"steps": 2000, "evaluate_every": 100, "batch_size": 64, "rollouts": 16, "filters": 128},
    },
    "pretrained": {
        "model": "gpt2",
        "window": 32,
        "width": 512,
        "blank_share": 0.6,
        "all_blank_share": 0.05,
        "open_end_share": 0.05,
        "validation_windows": 64,
        "validation_samples": 64,
        "lm": _ADAPTER_LIKELIHOOD | {"steps": 60, "window": 32},
        "maskmle": _ADAPTER_LIKELIHOOD | {"steps": 1000},
        "warmup": {"steps": 80, "evaluate_every": 80, "learning_rate": 1e-3},
        "maskgan": {"steps": 20, "evaluate_every": 20, "batch_size": 8, "learning_rate": 5e-5}
        | {"discriminator_learning_rate": 2e-4},
    },
}


def require_fit_for_model(settings: RunSettings, stages: Sequence[str]) -> None:
    """Refuses what only the LSTMs have."""
    usual = RunSettings().overridden(PRESETS[MODEL_PRESET])
    unfit = [f"the stage {name}" for name in stages if name not in DEFAULT_STAGES]
    changed = differences(usual.model_dump(), settings.model_dump())
    unfit += [f"the setting {difference.name}" for difference in changed if difference.name in _OF_LSTMS]
    require(not unfit, f"A pretrained model does not take {' or '.join(unfit)}. Leave that out, or the model.")


_OF_LSTMS = (
    "unit", "vocab_size", "layers", "attention", "label_strength", "lm.softmax_stride", "maskmle.softmax_stride",
    "lm.word_dropout", "maskmle.word_dropout", "lm.carry", "maskmle.carry", "maskgan.discriminator",
)  # fmt: skip
