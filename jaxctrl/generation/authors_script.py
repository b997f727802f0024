"""The flags of the authors' `run_pplm.py`, translated into jobs."""

import dataclasses
import logging
from typing import Any, NamedTuple

from jaxctrl.errors import JaxctrlError, require
from jaxctrl.generation.api import stream
from jaxctrl.generation.job import Job
from jaxctrl.generation.samples import Sample
from jaxctrl.generation.settings import AUTHORS_HABITS, Settings
from jaxctrl.models.pretrained import load_model
from jaxctrl.targets import paper
from jaxctrl.targets.head_file import Head
from jaxctrl.targets.heads import load_head
from jaxctrl.targets.kinds import HeadClass, Topic
from jaxctrl.validation import check_fields, check_names, choice, number, whole

logger = logging.getLogger(__name__)

_STAND_INS = {"technology": "computers", "monsters": "fantasy"}
# The classes that the script can reach in its named heads. The first is its default.
_SCRIPT_CLASSES = {"sentiment": (3, 2), "clickbait": (1, 0), "toxicity": (0, 1)}


@dataclasses.dataclass(frozen=True, kw_only=True)
class ScriptFlags:
    """The script's names and defaults."""

    pretrained_model: str | None = None
    cond_text: str = "The lake"
    uncond: bool = False
    num_samples: int = whole(1, 1)
    bag_of_words: str | None = None
    discrim: str | None = choice(None, *_SCRIPT_CLASSES, "generic")
    discrim_weights: str | None = None
    discrim_meta: str | None = None
    class_label: int | str = -1
    length: int = whole(100, 1)
    stepsize: float = number(0.02, 0)
    temperature: float = number(1.0, 0, above=True)
    top_k: int = whole(10, 0)
    sample: bool = False
    num_iterations: int = whole(3, 0, 1000)
    grad_length: int = whole(10000, 0)
    window_length: int = whole(0, 0)
    horizon_length: int = whole(1, 0, 100)
    decay: bool = False
    gamma: float = number(1.5, 0, 10)
    gm_scale: float = number(0.9, 0, 1)
    kl_scale: float = number(0.01, 0)
    seed: int = whole(0, 0)

    def __post_init__(self) -> None:
        check_fields(self)

    def settings(self) -> Settings:
        # The script's temperature touches only the steered factor. This pair gives the same distribution.
        steered_power = self.gm_scale / self.temperature
        temperature = 1 / (steered_power + (1 - self.gm_scale))
        return Settings(
            **AUTHORS_HABITS,
            samples=self.num_samples,
            length=self.length,
            seed=self.seed,
            step_size=self.stepsize,
            norm_exponent=self.gamma,
            kl_scale=self.kl_scale,
            fusion=min(steered_power * temperature, 1.0),
            iterations=self.num_iterations,
            horizon=self.horizon_length,
            window=self.window_length,
            decay=self.decay,
            steered_tokens=self.grad_length,
            greedy=not self.sample,
            temperature=temperature,
            top_k=self.top_k,
        )


class ScriptJobs(NamedTuple):
    unsteered: Job
    steered: Job


def run_pplm(**flags: Any) -> tuple[Sample, list[Sample]]:
    """Takes the flags of the authors' script, and returns its unsteered sample and its steered ones."""
    jobs = translate(**flags)
    return next(stream(jobs.unsteered)), list(stream(jobs.steered))


def translate(**given: Any) -> ScriptJobs:
    check_names(given, ScriptFlags)
    flags = ScriptFlags(**given)
    require(flags.bag_of_words or flags.discrim, "Give a bag of words with -B, or a discriminator with -D.")
    topics = [_topic(name) for name in flags.bag_of_words.split(";")] if flags.bag_of_words else []
    heads = [_head_class(flags)] if flags.discrim else []
    if heads and flags.horizon_length == 0:
        logger.warning("With no horizon the script's head has no effect. Here it steers the current hidden state.")
    name = (heads[0].head.model if heads else None) or flags.pretrained_model or paper.MODEL
    if flags.pretrained_model not in (None, name):
        logger.warning("As in the authors' script, -D replaces -M with the head's own model, %s.", name)
    pretrained, prompt = load_model(name), "" if flags.uncond else flags.cond_text
    settings = flags.settings()
    # The script draws its unsteered text with the default temperature and top-k, whatever the flags say.
    plain = dataclasses.replace(settings, method="plain", samples=1, temperature=1.0, top_k=10)
    return ScriptJobs(Job(prompt, pretrained, plain), Job(prompt, pretrained, settings, topics, heads))


def _topic(name: str) -> Topic:
    if name in _STAND_INS:
        logger.warning("The script's list %s cannot be pinned, so the paper's %s stands in.", name, _STAND_INS[name])
    return Topic.parse(_STAND_INS.get(name, name), prefer_paper=True)


def _head_class(flags: ScriptFlags) -> HeadClass:
    head, reachable = _head(flags)
    index = head.class_index(flags.class_label)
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
    return HeadClass(head, head.classes[index])


def _head(flags: ScriptFlags) -> tuple[Head, tuple[int, ...]]:
    """The head and the classes that the script accepts for it, its default first."""
    if flags.discrim in _SCRIPT_CLASSES:
        return load_head(paper.PREFIX + flags.discrim), _SCRIPT_CLASSES[flags.discrim]
    if not (flags.discrim_weights and flags.discrim_meta):
        raise JaxctrlError("-D generic needs both --discrim_weights and --discrim_meta.")
    head = load_head(flags.discrim_weights, flags.discrim_meta)
    return head, (head.default_class or 0, *range(len(head.classes)))
