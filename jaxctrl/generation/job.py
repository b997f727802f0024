"""A checked job. Bad input is refused here, before anything compiles."""

import copy
import dataclasses
import functools
import hashlib
import json
import logging
from collections.abc import Mapping, Sequence
from typing import Any, Self

import jax
import numpy as np
from jaxtyping import Int

from jaxctrl.core.attributes.weighted_sum import WeightedSum
from jaxctrl.core.decoding.sampler import Sampler
from jaxctrl.core.methods.contract import Method
from jaxctrl.core.methods.plain import Plain
from jaxctrl.core.methods.pplm import PPLM
from jaxctrl.core.methods.vector import Vector
from jaxctrl.core.methods.weighted import Weighted
from jaxctrl.errors import require
from jaxctrl.generation.controls import TARGET_OPTIONS
from jaxctrl.generation.samples import RESERVED_FIELDS
from jaxctrl.generation.settings import Settings
from jaxctrl.models.pretrained import Pretrained
from jaxctrl.targets.directions import direction
from jaxctrl.targets.kinds import HeadClass, Target, Topic
from jaxctrl.validation import LARGEST_INT
from jaxctrl.version import __version__

logger = logging.getLogger(__name__)

PromptsLike = str | Sequence[str | Mapping[str, Any]]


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
        self.targets: list[Target] = [*topics, *heads]
        self.prompts, self.passed_fields = _split_prompts(prompts)
        self.prompt_ids = [pretrained.encode(prompt, settings.chat) for prompt in self.prompts]
        self.lengths = [self._new_tokens(index) for index in range(len(self.prompts))]
        parts = tuple(target.attribute(pretrained, settings) for target in self.targets)
        self.attribute = WeightedSum(parts, tuple(target.weight for target in self.targets)) if parts else None
        self._strengths: np.ndarray | None = None

    def over_strengths(self, strengths: Sequence[float]) -> Self:
        """A job that repeats each sample at every strength in turn, with the same random draws."""
        job = copy.copy(self)
        job.settings = dataclasses.replace(self.settings, samples=self.settings.samples * len(strengths))
        job._strengths = np.array(strengths, np.float32)
        return job

    def rows(self, sample_index: Int[np.ndarray, "rows"]) -> tuple[Method, Int[np.ndarray, "rows"]]:
        """The method for a batch of samples, and the index that decides each one's draws."""
        if self._strengths is None:
            return self.method, sample_index
        draws, which = np.divmod(sample_index, len(self._strengths))
        return self._method(self._strengths[which]), draws

    @functools.cached_property
    def method(self) -> Method:
        return self._method(self.settings.strength)

    def _method(self, strength: Any) -> Method:
        settings = self.settings
        if settings.method == "plain" or self.attribute is None:
            return Plain()
        if settings.method == "weighted":
            return Weighted(self.attribute, strength, settings.candidates)
        if settings.method == "vector":
            return Vector(self._direction, strength)
        fields = {field.name: getattr(settings, field.name, None) for field in dataclasses.fields(PPLM)}
        fields["steered_tokens"] = LARGEST_INT if settings.steered_tokens is None else settings.steered_tokens
        return PPLM(**fields | {"attribute": self.attribute, "step_size": settings.step_size * strength})  # type: ignore[arg-type]

    @functools.cached_property
    def _direction(self) -> Any:
        return direction(self.pretrained, self.targets, self.attribute.attributes if self.attribute else ())

    @property
    def sampler(self) -> Sampler:
        settings = self.settings
        return Sampler(
            temperature=0.0 if settings.greedy else settings.temperature,
            top_k=settings.top_k,
            top_p=settings.top_p if settings.top_p < 1 else None,
            repetition_penalty=settings.repetition_penalty,
            stop_tokens=self.pretrained.end_tokens if settings.stop_at_end else (),
        )

    @functools.cached_property
    def origin(self) -> dict[str, Any]:
        """What reproduces the samples. `job` is a hash of all that decides them."""
        pretrained = self.pretrained
        targets = {
            option: [target.describe() for target in self.targets if target.option == option]
            for option in TARGET_OPTIONS
        }
        origin = {
            "settings": dataclasses.asdict(self.settings) | targets,
            "model": pretrained.name,
            "backend": pretrained.backend,
            "dtype": pretrained.dtype,
        }
        inputs = [origin, self.prompt_ids, self.passed_fields, pretrained.fingerprint]
        digest = hashlib.sha256(json.dumps(inputs, default=str).encode())
        for leaf in jax.tree.leaves(self.attribute):
            digest.update(np.asarray(leaf).tobytes())
        return {"job": digest.hexdigest()[:16], **origin, "version": __version__}

    def _new_tokens(self, index: int) -> int:
        settings, context = self.settings, self.pretrained.model.context
        used = len(self.prompt_ids[index])
        length = settings.length - used * settings.length_includes_prompt
        which = f"Prompt {index + 1}" if len(self.prompts) > 1 else "The prompt"
        require(used, f"{which} is empty, and {self.pretrained.name} has no start token. Give it a word.")
        require(length > 0, f"{which} already has {used} of the {settings.length} tokens. Raise the length.")
        looked_ahead = max(settings.horizon - 1, 0) if self.heads and settings.method == "pplm" else 0
        room = context - used - looked_ahead
        require(
            length <= room,
            f"{which} has {used} tokens with the start token, so {length} more do not fit the context of {context}. "
            f"Shorten the prompt{f', or ask for a length of at most {room}' if room > 0 else ''}.",
        )
        return length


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
