"""What a sample records of its job, and the hash that tells whether a file of samples is that job's."""

import hashlib
import json
import re
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from jaxctrl.core.attributes.phrases import BagOfPhrases
from jaxctrl.core.methods.contract import Method
from jaxctrl.generation.options import DEFAULTS, Settings
from jaxctrl.generation.prompts import Prompt
from jaxctrl.models.pretrained import Pretrained
from jaxctrl.targets.aim import Aim
from jaxctrl.targets.contract import Target
from jaxctrl.targets.own import OwnAttribute
from jaxctrl.version import __version__

# Stored files depend on these names and their order, so never change them. Any other setting or kind of target
# counts only where it is not at its default.
FIRST_SETTINGS = (
    "method", "strength", "fast", "chat", "samples", "keep", "min_dist", "length", "length_includes_prompt", "seed",
    "step_size", "norm_exponent", "kl_scale", "fusion", "iterations", "horizon", "window", "window_side", "decay",
    "steered_tokens", "top_layers", "shortlist", "count_repeated_words", "phrases", "candidates",
    "greedy", "temperature", "top_k", "top_p", "repetition_penalty", "stop_at_end",
)  # fmt: skip
FIRST_TARGETS = ("topics", "words", "heads", "avoid")


def recorded_settings(settings: Settings) -> dict[str, Any]:
    values: dict[str, Any] = dict(settings)
    later = {name: values[name] for name in sorted(values) if values[name] != DEFAULTS[name]}
    return {name: values[name] for name in FIRST_SETTINGS} | later


def recorded_targets(targets: Sequence[Target]) -> dict[str, list[str]]:
    specs: dict[str, list[str]] = {option: [] for option in FIRST_TARGETS}
    for target in targets:
        specs.setdefault(target.option, []).append(target.describe())
    return specs


def described(aim: Aim, settings: Settings) -> dict[str, Any]:
    """What reproduces the samples. The first edition recorded neither itself nor a date."""
    pretrained, later = aim.pretrained, ("edition", "date") if settings["edition"] == 1 else ()
    recorded = {name: value for name, value in recorded_settings(settings).items() if name not in later}
    names = {"model": pretrained.name, "backend": pretrained.backend, "dtype": pretrained.dtype}
    return {"settings": recorded | recorded_targets(aim.targets)} | names


def origin(
    about: dict[str, Any],
    prompts: Sequence[Prompt],
    aim: Aim,
    own_method: Method | None,
    experts: Sequence[Pretrained | None],
) -> dict[str, Any]:
    """Adds `job`, a hash of all that decides the samples."""
    pretrained = aim.pretrained
    tokens, fields = [prompt.token_ids for prompt in prompts], [prompt.fields for prompt in prompts]
    digest = hashlib.sha256(json.dumps([about, tokens, fields, pretrained.fingerprint], default=str).encode())
    for leaf in jax.tree.leaves((_as_first_stored(aim.attribute), own_method)):
        digest.update(np.asarray(leaf).tobytes())
    for expert in filter(None, experts):
        digest.update(expert.fingerprint.encode())
    for banned in filter(None, dict.fromkeys(prompt.rules.banned for prompt in prompts)):
        digest.update(json.dumps(banned).encode())
    if own_method is not None or any(isinstance(target, OwnAttribute) for target in aim.targets):
        digest.update(json.dumps(_static_parts((aim.attribute, own_method))).encode())
    return {"job": digest.hexdigest()[:16], **about, "version": __version__}


def _as_first_stored(attribute: Any) -> Any:
    """A bag without any phrase counts as its words alone. What goes on with a word follows from the edition."""

    def simplest(part: Any) -> Any:
        if not isinstance(part, BagOfPhrases):
            return part
        return part.counts if np.max(part.phrases) < 0 else part.replace(go_on=None)

    return jax.tree.map(simplest, attribute, is_leaf=lambda part: isinstance(part, BagOfPhrases))


def _static_parts(tree: Any) -> list[Any]:
    """The classes and the static fields of a pytree, without the addresses that differ between processes."""

    def parts(structure: Any) -> list[Any]:
        kind, static = structure.node_data() or (object, None)
        return [kind.__name__, re.sub(r" at 0x\w+", "", repr(static)), *map(parts, structure.children())]

    return parts(jax.tree.structure(tree))
