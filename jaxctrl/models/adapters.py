"""A model with the adapter in a folder, or on the Hugging Face hub."""

import copy
import dataclasses
import hashlib
import logging
from pathlib import Path

import jax
import numpy as np

from jaxctrl.core.lm.adapters import with_adapter
from jaxctrl.errors import require
from jaxctrl.io.stored import parse_versioned
from jaxctrl.io.text import read_text
from jaxctrl.models import peft_files
from jaxctrl.models.folder import locate_adapter, read_chat_template, read_generation_config, read_special_tokens
from jaxctrl.models.pretrained import AdapterInfo, Pretrained
from jaxctrl.runtime import devices
from jaxctrl.runtime.warm_start import TokenizerStandIn
from jaxctrl.settings import Values

logger = logging.getLogger(__name__)

MANIFEST = "jaxctrl.json"
FORMAT = 2

_SMALL_FILES = (
    peft_files.CONFIG,
    MANIFEST,
    "tokenizer_config.json",
    "special_tokens_map.json",
    "generation_config.json",
    "chat_template.jinja",
)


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
    settings: Values
    data: str
    scorer: str | None = None


def read_manifest(folder: Path) -> Manifest | None:
    """Reads what `finetune` noted of an adapter, or returns None for one from elsewhere."""
    if not (path := folder / MANIFEST).exists():
        return None
    damaged = f"{path} is damaged. Restore it from a copy."
    manifest = parse_versioned(Manifest, read_text(path), damaged, source=folder, field="format", newest=FORMAT)
    manifest.settings.setdefault("learn_end", False)  # Format 1 never learnt the end of a text.
    return manifest


def _located(folder: str | Path) -> Path:
    return locate_adapter(folder, _SMALL_FILES, peft_files.WEIGHTS)


def base_model(folder: str | Path) -> str:
    """Returns the name of the model that an adapter was made for."""
    name = peft_files.read_config(_located(folder)).base_model_name_or_path
    require(name, f"{folder} does not name its model. Set base_model_name_or_path in its {peft_files.CONFIG}.")
    return name or ""


def adapted(pretrained: Pretrained, folder: str | Path) -> Pretrained:
    """Returns the model with an adapter in the place of any that it has. The two share their weights."""
    path = _located(folder)
    bare = without_adapter(pretrained)
    adapter = peft_files.read_adapter(path, bare.model)
    manifest = read_manifest(path)
    made_for = peft_files.read_config(path).base_model_name_or_path or bare.name
    is_for_it = bare.has_fingerprint(manifest.fingerprint) if manifest else Path(made_for).name == Path(bare.name).name
    if not is_for_it:
        logger.warning("%s was made for %s, and %s may have other weights.", folder, made_for, bare.name)

    weights = b"".join(np.asarray(leaf).tobytes() for leaf in jax.tree.leaves(adapter))
    about = AdapterInfo(str(folder), hashlib.sha256(weights).hexdigest(), manifest.codes if manifest else {}, bare)
    model = with_adapter(bare.model, devices.placed(adapter, devices.mesh_of(bare.model)))
    return _with_its_chat(dataclasses.replace(bare, model=model, adapter=about), path)


def _with_its_chat(pretrained: Pretrained, folder: Path) -> Pretrained:
    """Takes over the chat template, the special tokens and the sampling that an adapter was trained with."""
    if (folder / "generation_config.json").exists():
        generation_config = {**pretrained.generation_config, **read_generation_config(folder)}
        pretrained = dataclasses.replace(pretrained, generation_config=generation_config)
    template = read_chat_template(folder)
    special_tokens = read_special_tokens(folder)
    if not (template or special_tokens):
        return pretrained

    tokenizer = pretrained.tokenizer
    tokenizer = copy.deepcopy(tokenizer.real if isinstance(tokenizer, TokenizerStandIn) else tokenizer)
    tokenizer.chat_template = template or tokenizer.chat_template
    for role, token in special_tokens.items():
        require(
            token in pretrained.spellings,
            f"{folder} has the {role} {token}, which {pretrained.name} lacks. Merge the adapter with PEFT's "
            "merge_and_unload, and give the result with its tokenizer as the model.",
        )
        setattr(tokenizer, role, token)
    return dataclasses.replace(pretrained, tokenizer=tokenizer)


def without_adapter(pretrained: Pretrained) -> Pretrained:
    """Returns the bare model."""
    return pretrained.adapter.base if pretrained.adapter else pretrained
