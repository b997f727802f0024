"""Turns the options of `generate` into a job, checking all that it can before the model is loaded."""

import logging
from pathlib import Path
from typing import Any

from jaxctrl.errors import require
from jaxctrl.generation.controls import TARGET_OPTIONS, read_control
from jaxctrl.generation.job import Job, PromptsLike
from jaxctrl.generation.settings import PRESETS, Settings, resolve
from jaxctrl.models.pretrained import ModelLike, as_pretrained
from jaxctrl.support.sources import listed
from jaxctrl.targets import paper
from jaxctrl.targets.kinds import parse_targets
from jaxctrl.validation import Range, check_names

logger = logging.getLogger(__name__)


def prepare(
    prompts: PromptsLike,
    *,
    model: ModelLike | None = None,
    control: str | Path | None = None,
    preset: str | None = None,
    backend: str = "jaxctrl",
    dtype: str = "float32",
    batch_size: int | None = None,
    **given: Any,
) -> Job:
    specs = {name: listed(given.pop(name, ())) for name in TARGET_OPTIONS}
    stored = read_control(Path(control)) if control else None
    if stored:
        require(not preset, "A control holds settings of its own. Give either it or a preset.")
        specs = {name: stored.targets.get(name, []) + specs[name] for name in TARGET_OPTIONS}
        model, given = model or stored.model, stored.settings | given
    check_names(given, Settings)
    require(preset is None or preset in PRESETS, f"Unknown preset {preset!r}. Choose from: {', '.join(PRESETS)}.")
    if batch_size is not None:
        Range(1, whole=True).check("batch_size", batch_size)
    if preset == "paper-detox" and not specs["heads"]:
        specs["heads"] = ["paper-toxicity:non_toxic"]
    topics, heads = parse_targets(**specs, prefer_paper=bool(preset))
    if not (topics or heads):
        method = Settings(method=given.get("method", "plain")).method
        require(
            method == "plain" and not given.get("keep") and not preset,
            "Steering and ranking need something to aim at. Add a topic or a head.",
        )
        if "method" not in given:
            logger.warning("With no topic or head, this is plain sampling.")
        given["method"] = method

    def settings(depth: int = 0) -> Settings:
        only_avoids = all(topic.avoided for topic in topics)
        sources = [topic.source for topic in topics]
        return resolve(given, preset, sources, bool(heads), only_avoids=only_avoids, depth=depth)

    settings()  # Refuses a bad setting before the model is loaded.
    default_model = paper.MODEL if preset else next((head.head.model for head in heads if head.head.model), "gpt2")
    pretrained = as_pretrained(model or default_model, backend=backend, dtype=dtype)
    if stored and stored.fingerprint != pretrained.fingerprint:
        logger.warning("%s was tuned on %s, and %s has other weights.", control, stored.model, pretrained.name)
    fitted = [head.fitted(pretrained) for head in heads]
    resolved = settings(pretrained.model.depth)
    return Job(prompts, pretrained, resolved, topics, fitted, batch_size)
