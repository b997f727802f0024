"""Turns a request for text into a checked job. Bad input is refused here, before anything compiles."""

import dataclasses
import functools
import hashlib
import json
import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxctrl.attributes.contract import Attribute
from jaxctrl.attributes.weighted_sum import WeightedSum
from jaxctrl.errors import require
from jaxctrl.files import paper
from jaxctrl.pipelines.models import Pretrained, load_model
from jaxctrl.pipelines.samples import RESERVED_FIELDS
from jaxctrl.pipelines.settings import PRESETS, Settings, resolve
from jaxctrl.pipelines.targets import HeadClass, Topic
from jaxctrl.steering.contract import Method
from jaxctrl.steering.plain import Plain
from jaxctrl.steering.pplm import PPLM
from jaxctrl.steering.sampler import Sampler
from jaxctrl.validation import LARGEST_INT, Range, check_names
from jaxctrl.version import __version__

logger = logging.getLogger(__name__)

PromptsLike = str | Sequence[str | Mapping[str, Any]]
Sources = str | Path | Sequence[str | Path]

_FINGERPRINT_VALUES = 4096


class Job:
    """Prompts, a model, what to steer towards and how."""

    def __init__(
        self,
        prompts: PromptsLike,
        pretrained: Pretrained,
        settings: Settings,
        topics: Sequence[Topic] = (),
        heads: Sequence[HeadClass] = (),
        batch_size: int | None = None,
    ) -> None:
        self.pretrained, self.settings, self.batch_size = pretrained, settings, batch_size
        self.topics, self.heads = topics, heads
        self.prompts, self.passed_fields = _split_prompts(prompts)
        self.prompt_ids = [pretrained.encode(prompt) for prompt in self.prompts]
        self.lengths = [self._new_tokens(index) for index in range(len(self.prompts))]
        parts = [topic.attribute(pretrained, settings.count_repeated_words) for topic in topics]
        parts += [head.attribute(pretrained) for head in heads]
        weights = [topic.weight for topic in topics] + [head.weight for head in heads]
        self.attribute: Attribute | None = WeightedSum(tuple(parts), tuple(weights)) if parts else None

    @property
    def method(self) -> Method:
        settings = self.settings
        if settings.method == "plain" or self.attribute is None:
            return Plain()
        shared = {field.name for field in dataclasses.fields(PPLM)} - {"attribute", "steered_tokens"}
        steered_tokens = LARGEST_INT if settings.steered_tokens is None else settings.steered_tokens
        return PPLM(self.attribute, steered_tokens=steered_tokens, **{name: getattr(settings, name) for name in shared})

    @property
    def sampler(self) -> Sampler:
        settings, end = self.settings, self.pretrained.tokenizer.eos_token_id
        return Sampler(
            temperature=0.0 if settings.greedy else settings.temperature,
            top_k=settings.top_k,
            top_p=settings.top_p if settings.top_p < 1 else None,
            repetition_penalty=settings.repetition_penalty,
            stop_token=end if settings.stop_at_end and end is not None else -1,
        )

    @functools.cached_property
    def origin(self) -> dict[str, Any]:
        """What reproduces the samples. `job` is a hash of all that decides them."""
        pretrained = self.pretrained
        targets = {
            "topics": [topic.describe() for topic in self.topics],
            "heads": [head.describe() for head in self.heads],
        }
        origin = {
            "settings": dataclasses.asdict(self.settings) | targets,
            "model": pretrained.name,
            "backend": pretrained.backend,
            "dtype": pretrained.dtype,
        }
        digest = hashlib.sha256(json.dumps([origin, self.prompt_ids, self.passed_fields], default=str).encode())
        for leaf in jax.tree.leaves(self.attribute):
            digest.update(np.asarray(leaf).tobytes())
        for leaf in jax.tree.leaves(pretrained.model):
            if np.ndim(leaf) == 1:  # Norms and biases tell fine-tunes apart, and are quick to read.
                digest.update(np.asarray(leaf)[:_FINGERPRINT_VALUES].tobytes())
        return {"job": digest.hexdigest()[:16], **origin, "version": __version__}

    def _new_tokens(self, index: int) -> int:
        settings, context = self.settings, self.pretrained.model.context
        used = len(self.prompt_ids[index])
        length = settings.length - used * settings.length_includes_prompt
        which = f"Prompt {index + 1}" if len(self.prompts) > 1 else "The prompt"
        require(length > 0, f"{which} already has {used} of the {settings.length} tokens. Raise the length.")
        looked_ahead = max(settings.horizon - 1, 0) if self.heads and settings.method == "pplm" else 0
        room = context - used - looked_ahead
        require(
            length <= room,
            f"{which} has {used} tokens with the start token, so {length} more do not fit the context of {context}. "
            f"Shorten the prompt{f', or ask for a length of at most {room}' if room > 0 else ''}.",
        )
        return length


def prepare(
    prompts: PromptsLike,
    *,
    model: str | Path | Pretrained | None = None,
    topics: Sources = (),
    heads: Sources = (),
    preset: str | None = None,
    backend: str = "jaxctrl",
    dtype: str = "float32",
    batch_size: int | None = None,
    **given: Any,
) -> Job:
    """Takes the arguments of `generate`, and checks what it can before the model is loaded."""
    check_names(given, Settings)
    require(preset is None or preset in PRESETS, f"Unknown preset {preset!r}. Choose from: {', '.join(PRESETS)}.")
    if batch_size is not None:
        Range(1, whole=True).check("batch_size", batch_size)
    head_specs = _listed(heads) or (["paper-toxicity:non_toxic"] if preset == "paper-detox" else [])
    parsed_topics = [Topic.parse(spec, prefer_paper=bool(preset)) for spec in _listed(topics)]
    parsed_heads = [HeadClass.parse(spec, prefer_paper=bool(preset)) for spec in head_specs]
    if not (parsed_topics or parsed_heads):
        require(
            given.get("method") != "pplm" and not given.get("keep") and not preset,
            "Steering and ranking need something to aim at. Add a topic or a head.",
        )
        if "method" not in given:
            logger.warning("With no topic or head, this is plain sampling.")
            given["method"] = "plain"
    settings = resolve(given, preset, [topic.source for topic in parsed_topics], bool(parsed_heads))
    require(
        settings.horizon > 0 or not parsed_heads, "A head steers through the look-ahead: horizon must be at least 1."
    )
    if not isinstance(model, Pretrained):
        model = load_model(model or (paper.MODEL if preset else "gpt2"), backend=backend, dtype=dtype)
    return Job(prompts, model, settings, parsed_topics, parsed_heads, batch_size)


def _listed(sources: Sources) -> list[str]:
    return [str(sources)] if isinstance(sources, str | Path) else [str(source) for source in sources]


def _split_prompts(prompts: PromptsLike) -> tuple[list[str], list[dict[str, Any]]]:
    """The texts, and the other fields of each prompt, renamed where a sample has a field of that name."""
    items = [prompts] if isinstance(prompts, str) else prompts
    records = [dict(item) if isinstance(item, Mapping) else {"prompt": item} for item in items]
    texts: list[Any] = [record.pop("prompt", None) for record in records]
    require(texts and all(isinstance(text, str) for text in texts), "Give one or more prompts, each a string.")
    names = {name for record in records for name in record}
    renamed = {}
    for name in sorted(names & RESERVED_FIELDS):
        renamed[name] = f"input_{name}"
        while renamed[name] in names:
            renamed[name] = f"input_{renamed[name]}"
        logger.warning("Samples have a field %s of their own, so the prompts' becomes %s.", name, renamed[name])
    return texts, [{renamed.get(name, name): value for name, value in record.items()} for record in records]
