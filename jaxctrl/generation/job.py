"""A checked job: prompts, a model, what to steer towards and how."""

import dataclasses
import datetime
import functools
from collections.abc import Sequence
from typing import Any, Self, cast

import jax
import numpy as np
from jaxtyping import Bool, Float, Int

from jaxctrl.constraints.building import Builder
from jaxctrl.constraints.rules import Rules
from jaxctrl.core.attributes.avoid import Avoid
from jaxctrl.core.attributes.contract import Attribute
from jaxctrl.core.decoding import loop
from jaxctrl.core.decoding.sampler import Sampler
from jaxctrl.core.methods.contract import Method
from jaxctrl.core.methods.contrast import OtherPrompts
from jaxctrl.core.methods.guided import Guided
from jaxctrl.errors import JaxctrlError, LackError
from jaxctrl.generation import editions, sample_log, trained
from jaxctrl.generation.methods import METHODS
from jaxctrl.generation.options import MethodName, Settings
from jaxctrl.generation.origin import described, origin
from jaxctrl.generation.presets import particles
from jaxctrl.generation.prompts import Prompt, PromptsLike, encode_prompts
from jaxctrl.models import chat, spelling
from jaxctrl.models.pretrained import Pretrained
from jaxctrl.targets.aim import Aim
from jaxctrl.targets.contract import Target


@dataclasses.dataclass(frozen=True, eq=False)
class Job:
    """With `strengths`, each sample is repeated at every one of them in turn, with the same random draws.

    `begun` is the first sample of the file that the job resumes. Without `wants_scores`, texts are only rated
    where ranking or particles need it, which for a head spares a second reading of each.
    """

    prompts: list[Prompt]
    aim: Aim
    settings: Settings
    own_method: Method | None = None
    batch_size: int | None = None
    strengths: Sequence[float] | None = None
    begun: dict[str, Any] = dataclasses.field(default_factory=dict)
    wants_scores: bool = True
    _allowed: dict[int | None, np.ndarray] = dataclasses.field(default_factory=dict, init=False)

    @classmethod
    def create(
        cls,
        prompts: PromptsLike,
        pretrained: Pretrained,
        settings: Settings,
        targets: Sequence[Target],
        rules: Rules | None = None,
        **rest: Any,
    ) -> Self:
        looks_ahead = settings["method"] == "pplm" and not all(target.is_lexical for target in targets)
        settings = cast(Settings, {**settings, "date": _date(settings, pretrained)})
        encoded = encode_prompts(
            prompts, pretrained, settings, max(settings["horizon"] - 1, 0) * looks_ahead, rules or Rules()
        )
        if (count := particles(settings, [prompt.rules for prompt in encoded])) > 1:
            settings["particles"] = count
        is_first_edition = settings["edition"] == 1
        aim = Aim(pretrained, targets, settings, not is_first_edition and all(prompt.is_chat for prompt in encoded))
        if not is_first_edition:
            settings["edition"] = editions.NEWEST if editions.matters(encoded, aim, settings) else None
        if not any(prompt.is_chat for prompt in encoded):
            settings["date"] = None
        return cls(encoded, aim, settings, **rest)

    @property
    def pretrained(self) -> Pretrained:
        return self.aim.pretrained

    @property
    def rows_of_a_prompt(self) -> int:
        return self.settings["samples"] * len(self.strengths or [1])

    @property
    def rows(self) -> int:
        return len(self.prompts) * self.rows_of_a_prompt

    @property
    def particles(self) -> int:
        return self.settings["particles"] or 1

    @property
    def is_constrained(self) -> bool:
        return self.particles > 1 or any(prompt.rules.guarantees or prompt.rules.stops for prompt in self.prompts)

    @functools.cached_property
    def experts(self) -> tuple[Pretrained | None, ...]:
        return trained.experts(self.pretrained, self.settings)

    @functools.cached_property
    def constraints(self) -> Builder:
        return Builder(self.pretrained, cast(tuple[int, ...], self.sampler.stop_tokens))

    @functools.cached_property
    def origin(self) -> dict[str, Any]:
        """Takes over the names in the `begun` file, if they are other paths to the same model and targets."""
        about = described(self.aim, self.settings)
        renamed = sample_log.with_names_of(self.begun, about)
        theirs = origin(renamed, self.prompts, self.aim, self.own_method, self.experts)
        is_final = renamed == about or theirs["job"] == self.begun.get("job")
        return theirs if is_final else origin(about, self.prompts, self.aim, self.own_method, self.experts)

    @functools.cached_property
    def method(self) -> Method:
        """Below a strength of 0 the targets are already turned round, but a user's own method is not."""
        strength = self.settings["strength"]
        return (
            self._unscaled if strength == 1 else self._unscaled.scaled(strength if self.own_method else abs(strength))
        )

    def draws(self, sample_index: Int[np.ndarray, "rows"]) -> Int[np.ndarray, "rows"]:
        """The index that decides each sample's random draws."""
        return sample_index // len(self.strengths or [1])

    def strengths_of(self, sample_index: Int[np.ndarray, "rows"]) -> Float[np.ndarray, "rows"]:
        strengths = np.array(self.strengths or [abs(self.settings["strength"])], np.float32)
        return strengths[sample_index % len(strengths)]

    def method_for(self, sample_index: Int[np.ndarray, "rows"], *contrasted: OtherPrompts | None) -> Method:
        """The method for a batch of samples, with the guides round it."""
        strengths = self.strengths_of(sample_index)
        method = self.method if self.strengths is None else self._unscaled.scaled(strengths)
        if self.settings["method"] == "plain" or not (self.aim.guide or any(contrasted)):
            return method
        return Guided(self.aim.guide, strengths, method, self.settings["guide_candidates"], *contrasted)

    @functools.cached_property
    def _unscaled(self) -> Method:
        return self.own_method or METHODS[cast(MethodName, self.settings["method"])](self.aim, self.settings)

    @property
    def sampler(self) -> Sampler:
        settings, pretrained = self.settings, self.pretrained
        ends = pretrained.tokenizer_end_tokens if settings["edition"] == 1 else pretrained.end_tokens
        is_beam = settings["greedy"] and self.particles > 1
        return Sampler(
            temperature=0.0 if settings["greedy"] else settings["temperature"],
            top_k=max(settings["top_k"], self.particles) if is_beam else settings["top_k"],
            top_p=settings["top_p"] if settings["top_p"] < 1 else None,
            repetition_penalty=settings["repetition_penalty"],
            stop_tokens=ends if settings["stop_at_end"] else (),
        )

    def allowed(self, taken_back: int | None = None) -> Bool[np.ndarray, "vocab"]:
        """The tokens that may be drawn: first, after a prompt's last was taken back; or else at any time."""
        if taken_back not in self._allowed:
            everything = np.ones(self.pretrained.model.vocab_size, bool)
            is_limited = self.settings["edition"] == editions.NEWEST
            self._allowed[taken_back] = (
                spelling.beginning_with(self.pretrained, taken_back) if is_limited else everything
            )
        return self._allowed[taken_back]

    def scorer(self) -> Attribute | None:
        """What rates the finished texts: the targets, or else the attribute of the user's method, if it can."""
        if not (self.wants_scores or self.settings["keep"] or self.particles > 1):
            return None
        attribute = self.aim.attribute
        if attribute is None and isinstance(own := getattr(self.own_method, "attribute", None), Attribute):
            attribute = Avoid(own) if self.settings["strength"] < 0 else own
        try:
            if attribute is None:
                raise LackError("Ranking needs something to aim at. Add a topic, a head or an attribute.")
            if self.own_method or any(target.option == "attributes" for target in self.aim.targets):
                prompts = loop.Prompts.pad([[0]])
                jax.eval_shape(loop.score, self.pretrained.model, attribute, prompts, *prompts)
        except LackError as error:
            if self.settings["keep"]:
                raise JaxctrlError(str(error)) from None
            return None
        return attribute


def _date(settings: Settings, pretrained: Pretrained) -> str | None:
    """A job records the date only if its template prints one."""
    try:
        date = datetime.date.fromisoformat(settings["date"]) if settings["date"] else datetime.date.today()
    except ValueError:
        raise JaxctrlError(f"There is no date {settings['date']}. Write it as YYYY-MM-DD.") from None
    return date.isoformat() if chat.prints_date(pretrained) else None
