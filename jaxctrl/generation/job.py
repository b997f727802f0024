"""A checked job: prompts, a model, what to steer towards and how."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, Self, cast

import jax
import numpy as np
from jaxtyping import Int

from jaxctrl.core.attributes.avoid import Avoid
from jaxctrl.core.attributes.contract import Attribute
from jaxctrl.core.decoding import loop
from jaxctrl.core.decoding.sampler import Sampler
from jaxctrl.core.methods.contract import Method
from jaxctrl.errors import JaxctrlError, LackError
from jaxctrl.generation.methods import METHODS
from jaxctrl.generation.options import MethodName, Settings
from jaxctrl.generation.origin import origin
from jaxctrl.generation.prompts import Prompt, PromptsLike, encode_prompts
from jaxctrl.models.pretrained import Pretrained
from jaxctrl.targets.aim import Aim
from jaxctrl.targets.contract import Target


@dataclasses.dataclass(frozen=True, eq=False)
class Job:
    """With `strengths`, each sample is repeated at every one of them in turn, with the same random draws."""

    prompts: list[Prompt]
    aim: Aim
    settings: Settings
    own_method: Method | None = None
    batch_size: int | None = None
    strengths: Sequence[float] | None = None

    @classmethod
    def create(
        cls, prompts: PromptsLike, pretrained: Pretrained, settings: Settings, targets: Sequence[Target], **rest: Any
    ) -> Self:
        looks_ahead = settings["method"] == "pplm" and not all(target.is_lexical for target in targets)
        encoded = encode_prompts(prompts, pretrained, settings, max(settings["horizon"] - 1, 0) * looks_ahead)
        return cls(encoded, Aim(pretrained, targets, settings), settings, **rest)

    @property
    def pretrained(self) -> Pretrained:
        return self.aim.pretrained

    @property
    def rows_of_a_prompt(self) -> int:
        return self.settings["samples"] * len(self.strengths or [1])

    @property
    def rows(self) -> int:
        return len(self.prompts) * self.rows_of_a_prompt

    @functools.cached_property
    def origin(self) -> dict[str, Any]:
        return origin(self.prompts, self.aim, self.settings, self.own_method)

    @functools.cached_property
    def method(self) -> Method:
        """Below a strength of 0 the targets are already turned round, but a user's own method is not."""
        strength = self.settings["strength"]
        return (
            self._unscaled if strength == 1 else self._unscaled.scaled(strength if self.own_method else abs(strength))
        )

    def method_for(self, sample_index: Int[np.ndarray, "rows"]) -> tuple[Method, Int[np.ndarray, "rows"]]:
        """The method for a batch of samples, and the index that decides each one's draws."""
        if self.strengths is None:
            return self.method, sample_index
        draws, which = np.divmod(sample_index, len(self.strengths))
        return self._unscaled.scaled(np.array(self.strengths, np.float32)[which]), draws

    @functools.cached_property
    def _unscaled(self) -> Method:
        return self.own_method or METHODS[cast(MethodName, self.settings["method"])](self.aim, self.settings)

    @property
    def sampler(self) -> Sampler:
        settings = self.settings
        return Sampler(
            temperature=0.0 if settings["greedy"] else settings["temperature"],
            top_k=settings["top_k"],
            top_p=settings["top_p"] if settings["top_p"] < 1 else None,
            repetition_penalty=settings["repetition_penalty"],
            stop_tokens=self.pretrained.end_tokens if settings["stop_at_end"] else (),
        )

    def scorer(self) -> Attribute | None:
        """What rates the finished texts: the targets, or else the attribute of the user's method, if it can."""
        attribute = self.aim.attribute
        if attribute is None and isinstance(own := getattr(self.own_method, "attribute", None), Attribute):
            attribute = Avoid(own) if self.settings["strength"] < 0 else own
        try:
            if attribute is None:
                raise LackError("Ranking needs something to aim at. Add a topic, a head or an attribute.")
            if self.own_method or "attributes" in self.origin["settings"]:
                prompts = loop.Prompts.pad([[0]])
                jax.eval_shape(loop.score, self.pretrained.model, attribute, prompts, *prompts)
        except LackError as error:
            if self.settings["keep"]:
                raise JaxctrlError(str(error)) from None
            return None
        return attribute
