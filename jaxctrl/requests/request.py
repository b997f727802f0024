"""A request: a prompt with its spec."""

import dataclasses
from collections.abc import Mapping

from jaxctrl.errors import require
from jaxctrl.requests.prompts import Content, Prompt, encode_prompt
from jaxctrl.requests.spec import Spec

MOST_ALTERNATIVES = 20


@dataclasses.dataclass(frozen=True)
class Request:
    """What the engine takes.

    Attributes:
        spec: Every setting.
        prompt: The prompt's text and tokens.
        index: With the seed, it decides the draws.
        length: The most new tokens in each sample.
        fields: They are copied into its samples.
        set_by_row: The options that are its own, and not the whole run's.
        name: Says which prompt a message is about.
        alternatives: If it is a number, which may be 0, pieces have their `tokens`, each with so many others.
    """

    spec: Spec
    prompt: Prompt
    index: int
    length: int
    fields: Mapping[str, object]
    set_by_row: frozenset[str] = frozenset()
    name: str = ""
    alternatives: int | None = None

    @property
    def room(self) -> int:
        """The most new tokens that fit the model's context."""
        return self.spec.pretrained.model.context - self.prompt.positions - self.spec.kind.positions_ahead(self.spec)


def make_request(spec: Spec, content: Content, index: int = 0, fields: Mapping[str, object] | None = None) -> Request:
    """Encodes a prompt, and refuses one that leaves too little of the context."""
    prompt = _with_other_readings(encode_prompt(content, spec), spec)
    require(
        not (spec.rules.toolkit and prompt.is_open),
        "With tools, the last message cannot be the assistant's. Remove it.",
    )
    require(prompt.token_ids, f"The prompt is empty, and {spec.pretrained.name} has no start token. Give it a word.")
    request = Request(spec, prompt, index, _new_tokens(prompt, spec), fields or {})
    remedy = (
        f"Shorten the prompt, or ask for a length of at most {request.room}"
        if request.room > 0
        else "Shorten the prompt"
    )
    require(
        request.length <= request.room,
        f"The prompt has {prompt.positions} tokens with all that is added to it, so {request.length} more do not fit "
        f"the context of {spec.pretrained.model.context}. {remedy}.",
    )
    return request


def _with_other_readings(prompt: Prompt, spec: Spec) -> Prompt:
    """Adds the prompts that the unsteered model and the two sides of a contrast read."""

    def token_ids(description: str = "", **changes: None) -> list[int]:
        return encode_prompt(prompt.content, spec.model_copy(update=changes), description).token_ids

    if spec.rules.shape or spec.rules.writing:  # Its tables would be built again for each last token.
        prompt = prompt._replace(if_cut_short=None)
    if spec.reads_unsteered_prompt:
        prompt = prompt._replace(unsteered=token_ids(code=None, ask=None))
        require(prompt.unsteered, "With no start token, the unsteered model needs a prompt. Give it a word.")
    if spec.experts:
        return prompt.with_contrast([token_ids(description, code=None) for description in spec.lead_ins or ("", "")])
    if spec.lead_ins:
        # An empty side is the prompt itself, which takes a pass of its own only if the method steers it.
        is_at_hand = spec.kind.proposes_plainly
        return prompt.with_contrast([None if is_at_hand and not text else token_ids(text) for text in spec.lead_ins])
    return prompt


def _new_tokens(prompt: Prompt, spec: Spec) -> int:
    if not spec.length_includes_prompt:
        return spec.length
    used = len(prompt.token_ids)
    if spec.ask:  # That is no part of the sample.
        used = len(encode_prompt(prompt.content, spec.model_copy(update={"ask": None})).token_ids)
    require(used < spec.length, f"The prompt already has {used} of the {spec.length} tokens. Raise the length.")
    return spec.length - used
