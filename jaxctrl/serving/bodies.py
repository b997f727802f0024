"""From the body of a request to what is asked of the engine."""

import secrets
from collections.abc import Sequence
from typing import Annotated, Literal, NamedTuple, cast

import pydantic
import pydantic_core
from pydantic import Field

from jaxctrl.constraints.options import WritersRules
from jaxctrl.io.sources import listed
from jaxctrl.requests.methods.table import METHODS
from jaxctrl.requests.options import DEFAULTS, CheckedOptions, is_at_default
from jaxctrl.requests.request import MOST_ALTERNATIVES
from jaxctrl.requests.sections import Sampling
from jaxctrl.serving import catalogue
from jaxctrl.serving.limits import RefusalError, allow
from jaxctrl.settings import LARGEST_INT, Values

_COMPLETION_LENGTH = 16
_CHAT_LENGTH = 256
_NOT_SERVED = {"attributes", "expert", "anti_expert", "keep", "min_dist", "log_probs", "chat", "length_includes_prompt"}
_OUR_KEYS = DEFAULTS.keys() - _NOT_SERVED
_SHAPING_ALONE = {*Sampling.model_fields, "length", "samples", "seed", "stop", "schema", "regex"}
_GUARDED = ("require", "whole_sentences", "schema", "regex", "choices", *WritersRules.model_fields)
"""Under these a stop is the library's, which cannot cut off what they promise."""

_Texts = str | list[str]
_Alternatives = Annotated[int, Field(ge=0, le=MOST_ALTERNATIVES)]
_TYPES: Values = dict.fromkeys(
    (*catalogue.OPTIONS, "words", "require", "ban", "choices", "count", "only_words"), _Texts
) | {
    "adapter": str,
    "schema": Values,
    "method": Literal["auto", *METHODS],
}
_CHECKS = {name: pydantic.TypeAdapter(kind) for name, kind in _TYPES.items()}
"""For the options that take objects in Python."""


Prompt = str | list[int] | list[dict[str, str]]


class Ask(NamedTuple):
    """A request in the library's terms.

    Attributes:
        prompts: Each is a text, token ids, messages or a template, by the `kind`.
        usual_length: Stands where the options have no length, as far as it fits.
        stops: Exact texts, which the server itself cuts at.
        alternatives: None without log-probabilities.
        is_protocols: It uses only the protocol's own fields, and so gets the protocol's defaults.
        writes: False where only the prompt is wanted.
    """

    kind: Literal["completion", "chat", "fill"]
    model: str | None
    prompts: Sequence[Prompt]
    options: Values
    usual_length: int = 0
    stops: tuple[str, ...] = ()
    alternatives: int | None = None
    is_protocols: bool = False
    echoes: bool = False
    writes: bool = True
    streams: bool = False
    reports_usage: bool = False
    explains: bool = False


class _Part(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(extra="forbid", strict=True)

    @pydantic.model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, fields: object) -> object:
        """Clients send null or an empty list for what they leave open."""
        if not isinstance(fields, dict):
            return fields
        return {name: value for name, value in fields.items() if value not in (None, []) or name == "prompt"}


class _Text(_Part):
    type: Literal["text"]
    text: str


class _Message(_Part):
    role: Literal["system", "developer", "user", "assistant"]
    content: str | list[_Text]
    parsed: object = None

    def plain(self) -> dict[str, str]:
        content = self.content if isinstance(self.content, str) else "\n".join(part.text for part in self.content)
        return {"role": "system" if self.role == "developer" else self.role, "content": content}


class _JsonSchema(_Part):
    body: Values = Field(alias="schema")
    name: str = ""
    description: str = ""
    strict: bool = True


class _Format(_Part):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: _JsonSchema | None = None

    def options(self) -> Values:
        allow(self.json_schema or self.type != "json_schema", "response_format needs a json_schema.", "response_format")
        schema = self.json_schema.body if self.json_schema else {"type": "object"}
        return {} if self.type == "text" else {"schema": schema}


class _StreamOptions(_Part):
    include_usage: bool = False


class _Body(_Part):
    """Its extra fields are our options."""

    model_config = pydantic.ConfigDict(extra="allow", strict=True)

    model: str | None = None
    n: Annotated[int, Field(ge=1)] | None = None
    seed: int | None = None
    logit_bias: dict[str, float] = Field(default_factory=dict)
    explain: bool = False
    user: str = ""

    def options(self, **aliased: object) -> Values:
        """Returns the library's options. `aliased` has those that the protocol gives under names of its own."""
        own = dict(self.model_extra or {})
        for name, value in own.items():
            allow(name in _OUR_KEYS, f"This server cannot honour {name!r:.80}. Leave it out.", name[:80])
            try:
                if name in _CHECKS:
                    _CHECKS[name].validate_python(value, strict=True)
                else:
                    CheckedOptions.of({name: value})
            except pydantic.ValidationError as error:
                raise RefusalError(f"{name}: {error.errors()[0]['msg']}.", name) from None
            except ValueError as error:
                raise RefusalError(str(error), name) from None
        biases = {f"#{key}" if key.isdecimal() else key: bias for key, bias in self.logit_bias.items()}
        seed = secrets.randbelow(LARGEST_INT) if self.seed is None else self.seed % (LARGEST_INT + 1)
        for name, value in (aliased | {"samples": self.n, "seed": seed, "logit_bias": biases or None}).items():
            allow(value is None or name not in own, f"Two fields set {name}. Keep one.", name)
            own |= {} if value is None else {name: value}
        return own


class _Writing(_Body):
    stop: _Texts = Field(default_factory=list)
    stream: bool = False
    stream_options: _StreamOptions = _StreamOptions()
    response_format: _Format = _Format(type="text")
    frequency_penalty: Annotated[float, Field(ge=0, le=0)] = 0
    presence_penalty: Annotated[float, Field(ge=0, le=0)] = 0

    def asked(self, kind: Literal["completion", "chat"], prompts: Sequence[Prompt], length: int | None) -> Ask:
        options = self.options(length=length, **self.response_format.options())
        stops = listed(self.stop)
        allow(len(stops) <= 16 and all(0 < len(each) <= 200 for each in stops), _BAD_STOPS, "stop")
        if stops and any(options.get(name) for name in _GUARDED):
            options = options | {"stop": stops}
            stops = []
        ours = [name for name in options.keys() - _SHAPING_ALONE if not is_at_default(name, options[name])]
        return Ask(
            kind,
            self.model,
            prompts,
            options,
            stops=tuple(stops),
            is_protocols=not ours,
            streams=self.stream,
            reports_usage=self.stream_options.include_usage,
            explains=self.explain,
        )


_BAD_STOPS = "Give up to 16 stops, each of 1 to 200 characters."


class Completion(_Writing):
    """The body of `/v1/completions`."""

    prompt: _Texts | list[int] | list[list[int]]
    max_tokens: Annotated[int, Field(ge=0)] | None = None
    logprobs: _Alternatives | None = None
    echo: bool = False
    best_of: int | None = None

    def ask(self) -> Ask:
        """Returns what it asks for."""
        allow(self.prompt != [], "Give one or more prompts.", "prompt")
        allow(self.best_of in (None, self.n or 1), "best_of must equal n. To choose, use particles.", "best_of")
        allow(self.max_tokens != 0 or self.echo, "With max_tokens 0 there is nothing to do but echo.", "max_tokens")
        is_one = isinstance(self.prompt, str) or isinstance(self.prompt[0], int)
        prompts = cast(list[Prompt], [self.prompt] if is_one else self.prompt)
        usual_length = _COMPLETION_LENGTH if self.response_format.type == "text" else _CHAT_LENGTH
        return self.asked("completion", prompts, self.max_tokens or None)._replace(
            usual_length=usual_length, alternatives=self.logprobs, echoes=self.echo, writes=self.max_tokens != 0
        )


class Chat(_Writing):
    """The body of `/v1/chat/completions`."""

    messages: list[_Message]
    max_tokens: Annotated[int, Field(ge=1)] | None = None
    max_completion_tokens: Annotated[int, Field(ge=1)] | None = None
    logprobs: bool = False
    top_logprobs: _Alternatives = 0
    store: Literal[False] = False

    def ask(self) -> Ask:
        """Returns what it asks for."""
        allow(self.logprobs or not self.top_logprobs, "top_logprobs needs logprobs to be true.", "top_logprobs")
        length = self.max_completion_tokens or self.max_tokens
        alternatives = self.top_logprobs if self.logprobs else None
        messages = [message.plain() for message in self.messages]
        return self.asked("chat", [messages], length)._replace(usual_length=_CHAT_LENGTH, alternatives=alternatives)


class Filling(_Body):
    """The body of `/v1/fills`."""

    template: str

    def ask(self) -> Ask:
        """Returns what it asks for."""
        return Ask("fill", self.model, [self.template], self.options(), explains=self.explain)


def parse(kind: type[Completion | Chat | Filling], data: bytes) -> Ask:
    """Reads a body, and refuses one that is not valid with the field at fault."""
    try:
        fields = pydantic_core.from_json(data, allow_inf_nan=False)
    except ValueError as error:
        raise RefusalError(f"The body is not valid JSON: {error}.") from None
    try:
        return kind.model_validate(fields).ask()
    except pydantic.ValidationError as error:
        first = max(error.errors(), key=lambda each: len(each["loc"]))
        place = ".".join(str(part)[:80] for part in first["loc"] if isinstance(part, int) or "[" not in part)
        cause = "This server cannot honour it. Leave it out" if first["type"] == "extra_forbidden" else first["msg"]
        raise RefusalError(f"{place or 'The body'}: {cause}.", place.partition(".")[0] or None) from None
