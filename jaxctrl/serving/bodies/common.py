"""The fields that every route takes, and the reading of a body."""

import abc
import secrets
from collections.abc import Sequence
from typing import Annotated, Literal

import pydantic
import pydantic_core
from pydantic import Field

from jaxctrl.constraints.options import Shapes, WritersRules
from jaxctrl.io.sources import listed
from jaxctrl.requests.methods.table import METHODS
from jaxctrl.requests.options import DEFAULTS, CheckedOptions, is_at_default
from jaxctrl.requests.request import MOST_ALTERNATIVES
from jaxctrl.requests.sections import Sampling
from jaxctrl.serving import catalogue
from jaxctrl.serving.ask import Ask, Prompt
from jaxctrl.serving.limits import RefusalError, allow
from jaxctrl.settings import LARGEST_INT, Values

CHAT_LENGTH = 256

_NOT_SERVED = {"attributes", "expert", "anti_expert", "keep", "min_dist", "log_probs", "chat", "length_includes_prompt"}
OUR_KEYS = DEFAULTS.keys() - _NOT_SERVED
_SHAPING_ALONE = {*Sampling.model_fields, *Shapes.model_fields, "length", "samples", "seed", "stop"} - {"choices"}
_GUARDED = ("require", "whole_sentences", "regex", "choices", *WritersRules.model_fields)
"""Under these a stop is the library's, which cannot cut off what they promise."""

_RANDOM_SEED = -1
_MOST_STOPS = 16
_LONGEST_STOP = 200

Texts = str | list[str]
Alternatives = Annotated[int, Field(ge=0, le=MOST_ALTERNATIVES)]
Length = Annotated[int, Field(ge=1)]

_LISTS = (*catalogue.OPTIONS, "words", "require", "ban", "choices", "count", "only_words")
_TYPES: Values = dict.fromkeys(_LISTS, Texts) | {
    "adapter": str,
    "schema": Values,
    "tools": list[Values],
    "method": Literal["auto", *METHODS],
}
_CHECKS = {name: pydantic.TypeAdapter(kind) for name, kind in _TYPES.items()}
"""For the options that take objects in Python."""


class Part(pydantic.BaseModel):
    """An object of a body. A field that it does not know is refused."""

    model_config = pydantic.ConfigDict(extra="forbid", strict=True)

    @pydantic.model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, fields: object) -> object:
        """Clients send null or an empty list for what they leave open."""
        if not isinstance(fields, dict):
            return fields
        return {name: value for name, value in fields.items() if value not in (None, []) or name == "prompt"}


class OpenPart(Part):
    """An object that clients send back with notes of their own, which ask for nothing."""

    model_config = pydantic.ConfigDict(extra="ignore", strict=True)


class _JsonSchema(Part):
    body: Values = Field(alias="schema")
    name: str = ""
    description: str = ""
    strict: bool = True


class Format(Part):
    """A `response_format`."""

    type: Literal["text", "json_object", "json_schema"]
    json_schema: _JsonSchema | None = None

    @property
    def wanted_schema(self) -> Values | None:
        """The schema of the reply, if it is to be JSON."""
        allow(self.json_schema or self.type != "json_schema", "response_format needs a json_schema.", "response_format")
        if self.type == "text":
            return None
        return self.json_schema.body if self.json_schema else {"type": "object"}


class _StreamOptions(Part):
    include_usage: bool = False
    include_obfuscation: Literal[False] = False


class Body(Part):
    """A whole body. Its extra fields are our options."""

    model_config = pydantic.ConfigDict(extra="allow", strict=True)

    model: str | None = None
    n: Length | None = None
    seed: int = _RANDOM_SEED
    logit_bias: dict[str, float] = Field(default_factory=dict)
    explain: bool = False

    # These change no answer.
    user: str = ""
    safety_identifier: str = ""
    prompt_cache_key: str = ""
    prompt_cache_retention: str = ""
    metadata: Values = Field(default_factory=dict)
    service_tier: Literal["auto", "default"] = "auto"
    store: Literal[False] = False

    @abc.abstractmethod
    def ask(self) -> Ask:
        """Returns what it asks for."""

    def options(self, **aliased: object) -> Values:
        """Returns the library's options. `aliased` has those that the protocol gives under names of its own."""
        own = _in_our_words(self.model_extra or {})
        for name, value in own.items():
            _check(name, value)
        biases = {f"#{key}" if key.isdecimal() else key: bias for key, bias in self.logit_bias.items()}
        seed = secrets.randbelow(LARGEST_INT) if self.seed == _RANDOM_SEED else self.seed % (LARGEST_INT + 1)
        for name, value in (aliased | {"samples": self.n, "seed": seed, "logit_bias": biases or None}).items():
            if value is not None:
                allow(name not in own, f"Two fields set {name}. Keep one.", name)
                own[name] = value
        return own


class Writing(Body):
    """The body of a route that writes on from a prompt."""

    stop: Texts = Field(default_factory=list)
    stream: bool = False
    stream_options: _StreamOptions = _StreamOptions()
    ignore_eos: bool = False

    def asked(self, kind: Literal["completion", "chat"], prompts: Sequence[Prompt], **aliased: object) -> Ask:
        """Returns what the fields in common ask for."""
        options = self.options(stop_at_end=False if self.ignore_eos else None, **aliased)
        stops = listed(self.stop)
        allow(
            len(stops) <= _MOST_STOPS and all(0 < len(each) <= _LONGEST_STOP for each in stops),
            f"Give up to {_MOST_STOPS} stops, each of 1 to {_LONGEST_STOP} characters.",
            "stop",
        )
        if options.get("schema"):  # The value ends the text.
            stops = []
        elif stops and any(options.get(name) for name in _GUARDED):
            options["stop"] = stops
            stops = []
        ours = [name for name in options.keys() - _SHAPING_ALONE if not is_at_default(name, options[name])]
        return Ask(
            kind,
            self.model,
            prompts,
            options,
            usual_length=CHAT_LENGTH,
            stops=tuple(stops),
            is_protocols=not ours,
            streams=self.stream,
            reports_usage=self.stream_options.include_usage,
            explains=self.explain,
        )


def parse(kind: type[Body], data: bytes) -> Ask:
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


def _in_our_words(fields: Values) -> Values:
    """Other servers take a `top_k` of -1 for all tokens, and a `top_p` of 0 for the likeliest alone."""
    options = dict(fields)
    if options.get("top_k") == -1:
        options["top_k"] = 0
    if options.get("top_p") == 0:
        del options["top_p"]
        options["temperature"] = 0.0
    return options


def _check(name: str, value: object) -> None:
    allow(name in OUR_KEYS, f"This server cannot honour {name!r:.80}. Leave it out.", name[:80])
    try:
        if name in _CHECKS:
            _CHECKS[name].validate_python(value, strict=True)
        else:
            CheckedOptions.of({name: value})
    except pydantic.ValidationError as error:
        raise RefusalError(f"{name}: {error.errors()[0]['msg']}.", name) from None
    except ValueError as error:
        raise RefusalError(str(error), name) from None
