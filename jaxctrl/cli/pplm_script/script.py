"""The flags of the authors' `run_pplm.py`, translated into options."""

import logging
from collections.abc import Mapping
from typing import NamedTuple, Unpack

from jaxctrl.cli.pplm_script.flags import ScriptFlags
from jaxctrl.engine.runs import Run
from jaxctrl.engine.samples import Sample
from jaxctrl.errors import JaxctrlError, require
from jaxctrl.keywords import ScriptOptions
from jaxctrl.models.loading import load_model
from jaxctrl.requests.methods.plain import PlainKind
from jaxctrl.requests.methods.pplm import PPLMSettings
from jaxctrl.requests.planner import Planner
from jaxctrl.requests.presets import AUTHORS_HABITS
from jaxctrl.settings import Values
from jaxctrl.targets import paper
from jaxctrl.targets.heads.file import Head
from jaxctrl.targets.heads.loading import load_head

logger = logging.getLogger(__name__)

_STAND_INS = {"technology": "computers", "monsters": "fantasy"}
# The classes that the script can reach in its named heads. The first is its default.
_SCRIPT_CLASSES = {"sentiment": (3, 2), "clickbait": (1, 0), "toxicity": (0, 1)}
_OUR_NAMES = {
    "num_samples": "samples",
    "length": "length",
    "seed": "seed",
    "stepsize": "step_size",
    "gamma": "norm_exponent",
    "kl_scale": "kl_scale",
    "num_iterations": "iterations",
    "horizon_length": "horizon",
    "window_length": "window",
    "decay": "decay",
    "grad_length": "steered_tokens",
    "top_k": "top_k",
}


class ScriptRuns(NamedTuple):
    """The two runs that the script makes."""

    unsteered: Run
    steered: Run


def run_pplm(**flags: Unpack[ScriptOptions]) -> tuple[Sample, list[Sample]]:
    """Runs a command line of the authors' script, and returns its unsteered sample and its steered ones.

    Args:
        **flags: The script's flags, under its own names. docs/settings.md lists them.
    """
    runs = translate(flags)
    steered = list(runs.steered.samples())
    return next(runs.unsteered.samples()), steered


def script_options(given: Mapping[str, object]) -> Values:
    """Returns the settings of `generate` that do what the script's flags say."""
    flags = ScriptFlags.of(given)
    # The script's temperature touches only the steered factor. This pair gives the same distribution.
    steered_power = flags.gm_scale / flags.temperature
    temperature = 1 / (steered_power + (1 - flags.gm_scale))
    drawing = {"greedy": not flags.sample, "temperature": temperature, "fusion": min(steered_power * temperature, 1.0)}
    renamed = {ours: getattr(flags, theirs) for theirs, ours in _OUR_NAMES.items()}
    return AUTHORS_HABITS | renamed | drawing | {"method": "pplm"}


def translate(given: Mapping[str, object]) -> ScriptRuns:
    """Loads the model and the targets that the flags name."""
    flags = ScriptFlags.of(given)
    require(flags.bag_of_words or flags.discrim, "Give a bag of words with -B, or a discriminator with -D.")
    topics = [_topic(name) for name in flags.bag_of_words.split(";")] if flags.bag_of_words else []
    heads = [_head_class(flags)] if flags.discrim else []
    if heads and flags.horizon_length == 0:
        logger.warning("With no horizon the script's head has no effect. Here it steers the current hidden state.")
    name = (heads[0][0].model if heads else None) or flags.pretrained_model or paper.MODEL
    if flags.pretrained_model not in (None, name):
        logger.warning("As in the authors' script, -D replaces -M with the head's own model, %s.", name)

    settings = script_options(given) | {"model": load_model(name)}
    steered = settings | {"topics": topics, "heads": heads}
    # The script draws its unsteered text with the default temperature and top-k, whatever the flags say.
    plain = {name: value for name, value in settings.items() if name not in PPLMSettings.model_fields}
    plain |= {"method": PlainKind.name, "samples": 1, "temperature": 1.0, "top_k": 10}
    prompt = "" if flags.uncond else flags.cond_text
    return ScriptRuns(Run(Planner(plain), prompt), Run(Planner(steered), prompt))


def _topic(name: str) -> str:
    if name in _STAND_INS:
        logger.warning("The script's list %s cannot be pinned, so the paper's %s stands in.", name, _STAND_INS[name])
    return paper.PREFIX + own if (own := _STAND_INS.get(name, name)) in paper.WORD_LISTS else name


def _head_class(flags: ScriptFlags) -> tuple[Head, str]:
    head, reachable = _head(flags)
    label = str(flags.class_label)
    index = int(label) if label.isdecimal() else head.class_index(label)
    if index not in reachable:
        index = reachable[0]
        known = ", ".join(f"{number} ({head.classes[number]})" for number in sorted(set(reachable)))
        logger.warning(
            "--class_label %s is not one of %s. As in the authors' script, the default class %d (%s) is used.",
            flags.class_label,
            known,
            index,
            head.classes[index],
        )
    return head, head.classes[index]


def _head(flags: ScriptFlags) -> tuple[Head, tuple[int, ...]]:
    """Returns the head and the classes that the script accepts for it, its default first."""
    if flags.discrim in _SCRIPT_CLASSES:
        return load_head(paper.PREFIX + flags.discrim), _SCRIPT_CLASSES[flags.discrim]
    if not (flags.discrim_weights and flags.discrim_meta):
        raise JaxctrlError("-D generic needs both --discrim_weights and --discrim_meta.")
    head = load_head(flags.discrim_weights, flags.discrim_meta)
    return head, (head.default_class or 0, *range(len(head.classes)))
