"""A model with the adapter in a folder, or on the Hugging Face hub."""

import copy
import dataclasses
import hashlib
import logging
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxctrl.core.lm.adapters import with_adapter
from jaxctrl.errors import require
from jaxctrl.io.stored import parse_versioned
from jaxctrl.io.text import read_text
from jaxctrl.models import peft_files
from jaxctrl.models.folder import locate_adapter, read_chat_template
from jaxctrl.models.pretrained import AdapterInfo, Pretrained
from jaxctrl.runtime import devices
from jaxctrl.runtime.warm_start.models import StandIn

logger = logging.getLogger(__name__)

MANIFEST = "jaxctrl.json"
FORMAT = 2


@dataclasses.dataclass
class Manifest:
    """What `finetune` keeps beside PEFT's files.

    Attributes:
        codes: The text that precedes each label's texts.
        data: A hash of the texts, and of the reward's words, weights or name.
        scorer: A hash of the content of a classifier or a function that gives the reward. Format 1 has none.
    """

    fingerprint: str
    codes: dict[str, str]
    settings: dict[str, Any]
    data: str
    scorer: str | None = None


def read_manifest(folder: Path) -> Manifest | None:
    if not (path := folder / MANIFEST).exists():
        return None
    damaged = f"{path} is damaged. Restore it from a copy."
    manifest = parse_versioned(Manifest, read_text(path), damaged, source=folder, field="format", newest=FORMAT)
    manifest.settings.setdefault("learn_end", False)  # Format 1 never learnt the end of a text.
    return manifest


def _located(folder: str | Path) -> Path:
    files = peft_files.CONFIG, MANIFEST, "tokenizer_config.json", "chat_template.jinja"
    return locate_adapter(folder, files, peft_files.WEIGHTS)


def base_model(folder: str | Path) -> str:
    name = peft_files.read_config(_located(folder)).base_model_name_or_path
    require(name, f"{folder} does not name its model. Set base_model_name_or_path in its {peft_files.CONFIG}.")
    return name or ""


def adapted(pretrained: Pretrained, folder: str | Path) -> Pretrained:
    """It shares the weights of `pretrained`, whose own adapter it leaves out."""
    path = _located(folder)
    bare = without_adapter(pretrained)
    adapter = peft_files.read_adapter(path, bare.model)
    manifest = read_manifest(path)
    made_for = peft_files.read_config(path).base_model_name_or_path or bare.name
    if not bare.has_fingerprint(manifest.fingerprint) if manifest else Path(made_for).name != Path(bare.name).name:
        logger.warning("%s was made for %s, and %s may have other weights.", folder, made_for, bare.name)
    digest = hashlib.sha256(b"".join(np.asarray(leaf).tobytes() for leaf in jax.tree.leaves(adapter))).hexdigest()
    placed = devices.placed(adapter, devices.mesh_of(bare.model))
    about = AdapterInfo(str(folder), digest, manifest.codes if manifest else {}, bare)
    tokenizer = bare.tokenizer
    if template := read_chat_template(path):
        tokenizer = copy.copy(tokenizer.real if isinstance(tokenizer, StandIn) else tokenizer)
        tokenizer.chat_template = template
    return dataclasses.replace(bare, model=with_adapter(bare.model, placed), tokenizer=tokenizer, adapter=about)


def without_adapter(pretrained: Pretrained) -> Pretrained:
    return pretrained.adapter.base if pretrained.adapter else pretrained
