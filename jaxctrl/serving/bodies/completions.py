"""The bodies of `/v1/completions` and `/v1/fills`."""

from typing import Annotated, Literal, cast

from pydantic import Field

from jaxctrl.serving.ask import Ask, Prompt
from jaxctrl.serving.bodies.common import Alternatives, Body, Format, Texts, Writing
from jaxctrl.serving.limits import allow

_COMPLETION_LENGTH = 16


class Completion(Writing):
    """The body of `/v1/completions`."""

    prompt: Texts | list[int] | list[list[int]]
    max_tokens: Annotated[int, Field(ge=0)] | None = None
    logprobs: Alternatives | None = None
    echo: bool = False
    best_of: int | None = None
    suffix: Literal[""] = ""
    response_format: Format = Format(type="text")

    def ask(self) -> Ask:
        allow(self.prompt != [], "Give one or more prompts.", "prompt")
        allow(self.best_of in (None, self.n or 1), "best_of must equal n. To choose, use particles.", "best_of")
        allow(self.max_tokens != 0 or self.echo, "With max_tokens 0 there is nothing to do but echo.", "max_tokens")
        is_one = isinstance(self.prompt, str) or isinstance(self.prompt[0], int)
        prompts = cast(list[Prompt], [self.prompt] if is_one else self.prompt)
        ask = self.asked(
            "completion", prompts, length=self.max_tokens or None, schema=self.response_format.wanted_schema
        )
        if "schema" not in ask.options:
            ask = ask._replace(usual_length=_COMPLETION_LENGTH)
        return ask._replace(alternatives=self.logprobs, echoes=self.echo, writes=self.max_tokens != 0)


class Filling(Body):
    """The body of `/v1/fills`."""

    template: str

    def ask(self) -> Ask:
        return Ask("fill", self.model, [self.template], self.options(), explains=self.explain)
