"""A model with the adapter in a folder."""

import dataclasses
import hashlib
import logging
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxctrl.core.lm.adapters import with_adapter
from jaxctrl.errors import require
from jaxctrl.models import peft_files
from jaxctrl.models.pretrained import AdapterNote, Pretrained
from jaxctrl.support import devices
from jaxctrl.support.stored import parse_versioned
from jaxctrl.support.text import read_text

logger = logging.getLogger(__name__)

MANIFEST, FORMAT = "jaxctrl.json", 1


@dataclasses.dataclass
class Manifest:
    """What `finetune` keeps beside PEFT's files. `codes` has the text that precedes each label's texts."""

    fingerprint: str
    codes: dict[str, str]
    settings: dict[str, Any]
    data: str


def read_manifest(folder: Path) -> Manifest | None:
    if not (path := folder / MANIFEST).exists():
        return None
    damaged = f"{path} is damaged. Restore it from a copy."
    return parse_versioned(Manifest, read_text(path), damaged, source=folder, field="format", newest=FORMAT)


def base_model(folder: str | Path) -> str:
    name = peft_files.read_config(Path(folder)).base_model_name_or_path
    require(name, f"{folder} does not name its model. Set base_model_name_or_path in its {peft_files.CONFIG}.")
    return name or ""


def adapted(pretrained: Pretrained, folder: str | Path) -> Pretrained:
    """It shares the weights of `pretrained`, whose own adapter it leaves out."""
    path, bare = Path(folder), without_adapter(pretrained)
    adapter, manifest = peft_files.read_adapter(path, bare.model), read_manifest(path)
    made_for = peft_files.read_config(path).base_model_name_or_path or bare.name
    if manifest.fingerprint != bare.fingerprint if manifest else Path(made_for).name != Path(bare.name).name:
        logger.warning("%s was made for %s, and %s may have other weights.", folder, made_for, bare.name)
    digest = hashlib.sha256(b"".join(np.asarray(leaf).tobytes() for leaf in jax.tree.leaves(adapter))).hexdigest()
    mesh = devices.mesh_of(bare.model)
    placed = jax.device_put(adapter) if mesh.size == 1 else devices.replicate(adapter, mesh)
    note = AdapterNote(str(folder), digest, manifest.codes if manifest else {})
    return dataclasses.replace(bare, model=with_adapter(bare.model, placed), adapter=note)


def without_adapter(pretrained: Pretrained) -> Pretrained:
    if pretrained.adapter is None:
        return pretrained
    return dataclasses.replace(pretrained, model=with_adapter(pretrained.model, {}), adapter=None)
