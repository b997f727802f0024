"""Scales PPLM's default step by a measure of the model, so that a strength of 1 means about the same on each."""

import contextlib
import json
import logging
import math

import numpy as np

from jaxctrl.core.lm.families.gpt2 import GPT2
from jaxctrl.core.lm.families.transformers_gpt2 import TransformersGPT2
from jaxctrl.core.methods.sensitivity import gradient_norms
from jaxctrl.generation.options import Settings
from jaxctrl.models.pretrained import Pretrained
from jaxctrl.support import compiling
from jaxctrl.support.atomic import write_atomically
from jaxctrl.support.downloads import cache_folder
from jaxctrl.targets.ordinary_text import probe

logger = logging.getLogger(__name__)

GPT2_NORMS = (0.23, 0.17, 0.28, 0.30, 0.36, 0.37, 0.51, 0.49, 0.45, 0.43, 0.36, 0.26)
"""What `layer_norms` gives for `gpt2`, on which the defaults were chosen."""

_ROWS = 16

_gradient_norms = compiling.jit(gradient_norms)


def applies(pretrained: Pretrained, settings: Settings) -> bool:
    """GPT-2's sizes keep the step that their results were measured with."""
    is_gpt2 = type(pretrained.model) in (GPT2, TransformersGPT2)
    return settings["method"] == "pplm" and settings["edition"] != 1 and not is_gpt2


def step_size(pretrained: Pretrained, settings: Settings) -> float:
    """To first order, a step lowers the loss by its size times the sum over layers of norm ** (2 - exponent)."""
    reference, own = (
        np.power(norms, 2 - settings["norm_exponent"]).sum() for norms in (GPT2_NORMS, layer_norms(pretrained))
    )
    scale = reference / own if 0 < own < math.inf else 1.0
    # Rounded, so that another device's arithmetic gives the same job.
    return float(f"{settings['step_size'] * scale:.2g}")


def layer_norms(pretrained: Pretrained) -> list[float]:
    """Each layer's median gradient norm on ordinary text. It is measured once for a model."""
    path = cache_folder() / "sensitivity" / f"{pretrained.fingerprint}.json"
    with contextlib.suppress(OSError, ValueError, TypeError):
        return [float(norm) for norm in json.loads(path.read_bytes())]
    logger.info("Measuring how far a step moves %s. That is done once.", pretrained.name)
    norms = np.median(_gradient_norms(pretrained.model, probe(pretrained)[:_ROWS]), axis=0).tolist()
    with contextlib.suppress(OSError, ValueError):
        write_atomically(path, json.dumps(norms).encode())
    return norms
