"""From what is asked to the engine's requests, within the limits."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import cast

from jaxctrl.engine import filling
from jaxctrl.errors import require
from jaxctrl.io.templates import Template
from jaxctrl.requests.deciding import unused_settings
from jaxctrl.requests.options import NO_OPTIONS
from jaxctrl.requests.planner import Planner
from jaxctrl.requests.presets import FILL_DEFAULTS
from jaxctrl.requests.prompts import PromptLike, Tokenised
from jaxctrl.requests.request import Request
from jaxctrl.serving.ask import Ask, Prompt
from jaxctrl.serving.catalogue import Catalogue, name_of
from jaxctrl.serving.limits import MOST_OF_A_SETTING, Limits, RefusalError, allow
from jaxctrl.settings import Values

_PROTOCOLS_DEFAULTS = {"top_k": 0, "repetition_penalty": 1.0, "logit_penalty": 1.0}
"""A client that knows only the protocol expects the model's own distribution."""

SAMPLING_FLAGS = ("temperature", "top_k", "top_p", "min_p")
_CHAT_TEMPERATURE = 0.3
"""For a chat in which nothing says how to sample. At 1, a small model gets plain facts wrong."""

_BEFORE_THE_PROMPT = ("ask", "code", "system")


class Models:
    """The model under its own name, and under that of each control."""

    def __init__(
        self, options: Mapping[str, object], controls: Sequence[str], catalogue: Catalogue, limits: Limits
    ) -> None:
        self.catalogue = catalogue
        self.limits = limits
        self._sampling = {name: value for name, value in options.items() if name in SAMPLING_FLAGS}
        self.base = Planner(options, is_quiet=True)
        pretrained = self.base.pretrained
        self.planners = {name_of(pretrained.name): self.base}
        for path in controls:
            planner = Planner({"control": path, "model": pretrained}, is_quiet=True)
            require(name_of(path) not in self.planners, f"Two models would be called {name_of(path)}. Rename {path}.")
            require(
                planner.control and planner.pretrained.has_fingerprint(planner.control.fingerprint),
                f"{path} was tuned on other weights than {pretrained.name}'s. Serve its own model, or tune again.",
            )
            planner.spec()
            self.planners[name_of(path)] = planner
        for offer in catalogue.offers():
            self.base.spec(offer)  # It refuses a file that does not fit the model, and warns of other weights.

    def name(self, asked: str | None) -> str:
        """Returns the name of the model that is asked for."""
        name = next(iter(self.planners)) if asked in (None, self.base.pretrained.name) else asked
        if name not in self.planners:
            message = f"There is no model {name!r:.80}. This server has: {', '.join(self.planners)}."
            raise RefusalError(message, "model", 404, "model_not_found")
        return name

    def options(self, ask: Ask) -> Values:
        """Returns the options with which `generate` or `fill` gives the same text, but for an open length."""
        if ask.kind == "fill":
            return ask.options
        options = ask.options | {"chat": ask.kind == "chat"}
        if self.planners[self.name(ask.model)] is self.base:
            options = (self._protocols_defaults(ask) if ask.is_protocols else {}) | self._sampling | options
        return options | ({"token_healing": False} if ask.echoes else {})

    def requests(self, ask: Ask) -> list[Request]:
        """Makes a request for each prompt."""
        planner = self.planners[self.name(ask.model)]
        options = self.options(ask)
        limits = self.limits
        most = MOST_OF_A_SETTING | {"length": limits.max_length, "particles": limits.max_particles}
        for name in most.keys() & options.keys():
            param = "max_tokens" if name == "length" else name
            allow(options[name] <= most[name], f"{param} is at most {most[name]} on this server.", param)
        samples = len(ask.prompts) * options.get("samples", 1)
        allow(samples <= limits.max_samples, f"A request has at most {limits.max_samples} samples in all.", "n")
        options = self.catalogue.resolved(options)
        make = self._fill if ask.kind == "fill" else self._written
        requests = [make(planner, ask, prompt, index, options) for index, prompt in enumerate(ask.prompts)]
        for request in requests:
            self._check(ask, request)
        return requests

    def _protocols_defaults(self, ask: Ask) -> Values:
        if ask.kind != "chat":
            return _PROTOCOLS_DEFAULTS
        config = self.base.pretrained.generation_config
        if any(config.get(name) is not None for name in ("do_sample", *SAMPLING_FLAGS)):
            return {}  # A chat takes its defaults from there.
        is_set = any(name in ask.options | self._sampling for name in SAMPLING_FLAGS)
        return {"top_k": 0} if is_set else {"top_k": 0, "temperature": _CHAT_TEMPERATURE}

    def _written(self, planner: Planner, ask: Ask, given: Prompt, index: int, options: Values) -> Request:
        prompt = cast(PromptLike, given)
        if ask.kind == "completion" and not isinstance(given, str):
            prompt = Tokenised.of(cast(list[int], given), planner.pretrained)
        options = options | ({} if ask.alternatives is None else {"log_probs": True})
        if "length" not in options:
            shortest = planner.request(prompt, index, "", **options | {"length": max(options.get("min_length", 0), 1)})
            writing = shortest.spec.rules.writing
            usual = writing.usual_length(ask.usual_length, planner.pretrained.tokenize) if writing else ask.usual_length
            length = min(usual, self.limits.max_length, shortest.room) if ask.writes else 1
            options |= {"length": max(length, shortest.length)}
        return dataclasses.replace(planner.request(prompt, index, **options), alternatives=ask.alternatives or 0)

    def _fill(self, planner: Planner, ask: Ask, typed: Prompt, index: int, options: Values) -> Request:
        filling.refuse_unfit(options)
        template = Template.parse(str(typed))
        particles = min(FILL_DEFAULTS["particles"], self.limits.max_particles)
        options = filling.with_fill_defaults({"particles": particles} | options)
        return filling.with_template(planner.request(template.opening, index, **options), template, self.base.compiler)

    def _check(self, ask: Ask, request: Request) -> None:
        spec = request.spec
        limits = self.limits
        allow(
            request.prompt.positions <= limits.max_prompt, f"A prompt has at most {limits.max_prompt} tokens.", "prompt"
        )
        allow(request.length <= limits.max_length, f"A sample has at most {limits.max_length} tokens.", "max_tokens")
        allow(spec.particles <= limits.max_particles, f"Give at most {limits.max_particles} particles.", "particles")
        for name in unused_settings(NO_OPTIONS.model_copy(update=ask.options), spec.kind):
            raise RefusalError(f"The method {spec.method} takes no {name}. Leave it out.", name)
        for name in _BEFORE_THE_PROMPT if ask.echoes else ():
            allow(not getattr(spec, name), f"echo does not go with {name}. Leave out one of them.", "echo")
