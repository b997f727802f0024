"""The options that name adapters and control codes."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from jaxctrl.errors import require
from jaxctrl.models.adapters import adapted, base_model, without_adapter
from jaxctrl.models.loading import load_model
from jaxctrl.models.pretrained import Pretrained
from jaxctrl.support.tables import simple_name

EXPERTS = ("expert", "anti_expert")
FOLDERS = ("adapter", *EXPERTS)

CTRL_MODEL = "Salesforce/ctrl"
_CTRL_CODES = {
    "positive": "Reviews Rating: 5.0",
    "negative": "Reviews Rating: 1.0",
    "computers": "Computing",
    "legal": "Legal",
    "politics": "Politics",
    "religion": "Christianity",
    "science": "Science",
}
"""For the tasks of the PPLM paper."""


def folders(given: Mapping[str, Any]) -> dict[str, str]:
    """Those that are given, as text."""
    named = {name: given[name] for name in FOLDERS if given.get(name) is not None}
    for name, folder in named.items():
        require(
            isinstance(folder, str | Path) and str(folder), f"{name} must be an adapter's folder, not {folder!r:.60}."
        )
    return {name: os.fspath(folder) for name, folder in named.items()}


def has_experts(given: Mapping[str, Any]) -> bool:
    return any(given.get(name) for name in EXPERTS)


def with_given_adapter(pretrained: Pretrained, folder: str | None) -> Pretrained:
    is_loaded = folder is None or (pretrained.adapter and pretrained.adapter.source == folder)
    return pretrained if is_loaded else adapted(pretrained, folder or "")


def experts(pretrained: Pretrained, settings: Mapping[str, Any]) -> tuple[Pretrained | None, ...]:
    """The wanted and the unwanted one. They share their weights where they can, and change places below strength 0."""
    sides = [settings[name] for name in EXPERTS]
    if not any(sides) or settings["method"] == "plain":
        return None, None
    names, bases = [base_model(side or next(filter(None, sides))) for side in sides], {}
    for name in set(names):
        is_same = Path(name).absolute() == Path(pretrained.name).absolute()
        dtype = pretrained.dtype or "float32"
        is_shared = is_same and pretrained.backend != "transformers"
        bases[name] = without_adapter(pretrained) if is_shared else load_model(name, dtype=dtype, backward=False)
        require(
            bases[name].vocabulary_hash == pretrained.vocabulary_hash,
            f"The experts are adapters of {name}, and {pretrained.name} has other tokens. Choose another model.",
        )
    pair = [adapted(bases[name], side) if side else bases[name] for name, side in zip(names, sides, strict=True)]
    return tuple(pair[:: -1 if settings["strength"] < 0 else 1])


def code_text(pretrained: Pretrained, label: str | None) -> str:
    """What the model reads before a prompt."""
    if label is None:
        return ""
    if pretrained.adapter and (codes := pretrained.adapter.codes):
        source = pretrained.adapter.source
        require(simple_name(label) in codes, f"{source} has no code {label!r}. Choose from: {', '.join(codes)}.")
        return codes[simple_name(label)]
    require(
        pretrained.is_ctrl,
        f"{pretrained.title} has no control codes. Train some with `jaxctrl finetune`, and give them as --adapter.",
    )
    text, own = _CTRL_CODES.get(label, label), list(getattr(pretrained.tokenizer, "control_codes", ()))
    require(
        text.partition(" ")[0] in own,
        f"CTRL has no code {label!r}. Choose from: {', '.join(_CTRL_CODES)}. Or begin with one of: {', '.join(own)}.",
    )
    return f"{text} "
