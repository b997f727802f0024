"""Turns options and prompts into requests, checking all that it can before the model is loaded."""

import contextlib
import functools
import json
import logging
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from jaxctrl.constraints.compiler import Compiler
from jaxctrl.constraints.rules import Rules, texts
from jaxctrl.constraints.shapes.shape import shape_of
from jaxctrl.engine.samples import COST_FIELDS, LOG_PROB_FIELDS, RESERVED_FIELDS, SHAPE_FIELDS
from jaxctrl.errors import JaxctrlError, require
from jaxctrl.models.adapters import adapted, base_model
from jaxctrl.models.loading import as_pretrained
from jaxctrl.models.pretrained import Pretrained
from jaxctrl.requests import records, resolving
from jaxctrl.requests.controls import read_control
from jaxctrl.requests.methods import auto
from jaxctrl.requests.options import CheckedOptions, RowOptions
from jaxctrl.requests.presets import PRESET_MODELS
from jaxctrl.requests.prompts import Prompt, encode_prompt
from jaxctrl.requests.spec import Config, Request
from jaxctrl.runtime.memo import Remembered
from jaxctrl.targets.contract import Reader, Target
from jaxctrl.targets.kinds import KINDS, parse_targets
from jaxctrl.targets.objective import Objective

logger = logging.getLogger(__name__)

_RULES = ("require", "ban", "stop")
_SHAPE_PLAIN_TEXT = {"method", "particles", "code", "ask", "adapter", "logit_bias", "chat", "system"}
_REMEMBERED = 64


class Planner:
    """A request's own options replace those given here, but add to `require`, `ban` and `stop`.

    `inherited` has the settings of a resumed file, which stand in for the defaults. They go by the names of the options
    that a row sets itself, and a row unlike any in the file takes the first.
    """

    def __init__(self, options: Mapping[str, Any], wants_scores: bool = True, is_quiet: bool = False) -> None:
        self.typed = given = CheckedOptions.of(options).given()
        control = given.get("control")
        preset = given.get("preset")
        require(not (control and preset), "A control holds settings of its own. Give either it or a preset.")
        self.control = read_control(Path(control)) if control else None
        if self.control:
            given = CheckedOptions.of(self.control.beneath(given, control)).given()
        if preset == "paper-detox" and not given.get("heads"):
            given = given | {"heads": "paper-toxicity:non_toxic"}
        self.given: dict[str, Any] = given | {name: texts(name, given.get(name)) for name in _RULES}
        self.inherited: dict[frozenset[str], dict[str, Any]] = {}
        self._rules = Rules.of(**{name: self.given[name] for name in _RULES})
        self._shape = shape_of(given, reads_files=True)
        self._wants_scores = wants_scores
        self._is_quiet = is_quiet
        self._made = Remembered(_REMEMBERED)
        self._said: set[str] = set()

    @functools.cached_property
    def pretrained(self) -> Pretrained:
        given = self.given
        model = self.given.get("model")
        adapter = self.given.get("adapter")
        require(given.get("shards", 1) == 1 or not isinstance(model, Pretrained), "Give shards to load_model instead.")
        require(adapter != "", "adapter must be a folder, or a name on the hub.")
        model = model or (base_model(adapter) if adapter else PRESET_MODELS.get(given.get("preset")))
        model = model or next((target.model for target in self._targets(given) if target.model), "gpt2")
        loaded = as_pretrained(model, **{name: given[name] for name in ("backend", "dtype", "shards") if name in given})
        if adapter and not (loaded.adapter and loaded.adapter.source == str(adapter)):
            loaded = adapted(loaded, adapter)
        if self.control and not loaded.has_fingerprint(self.control.fingerprint):
            logger.warning(
                "%s was tuned on %s, and %s has other weights.", given["control"], self.control.model, loaded.title
            )
        return loaded

    @functools.cached_property
    def compiler(self) -> Compiler:
        return Compiler(self.pretrained)

    def request(self, given: Any, index: int = 0, name: str = "", **options: Any) -> Request:
        """`options` win over those in the prompt's record. `name` says which prompt a message is about."""
        fields = dict(given) if isinstance(given, Mapping) else {"prompt": given}
        content = fields.pop("prompt") if "prompt" in fields else fields.pop("messages", None)
        with explained(name):
            require(isinstance(content, str | list | tuple), "A prompt must be a string or a list of messages.")
            own = records.options_of(fields)
            if not isinstance(content, str):
                is_chat = (self.given | own | options).get("chat") is not False
                require(is_chat, "A list of messages is a chat. Leave out --no-chat, or give plain text.")
                options["chat"] = True
        named = ", ".join(field for field in fields if records.option_of(str(field)) in own.keys() - set(_RULES))
        with explained(f"{name or 'The prompt'}, whose record sets {named}" if named else name * bool(own)):
            config = self.config(own | options)
        with explained(name):
            prompt = self._encoded(content, config)
            length = self._length(prompt, config)
        fields = self._renamed(fields, config) | ({} if isinstance(content, str) else {"messages": prompt.content})
        return Request(config, prompt, index, length, fields, name)

    def config(self, options: Mapping[str, Any]) -> Config:
        inherited = self.inherited.get(frozenset(options), next(iter(self.inherited.values()), {}))
        return self._made.get(_key("config", options, inherited), lambda: self._config(options, inherited))

    def _config(self, options: Mapping[str, Any], inherited: Mapping[str, Any]) -> Config:
        own = CheckedOptions.of(options).given()
        fixed = ", ".join(own.keys() - RowOptions.__annotations__.keys())
        require(not fixed, f"{fixed} cannot differ from one request to the next. Make another Engine.")
        more = [texts(name, own.get(name)) for name in _RULES]
        typed = self.given | own | {name: self.given[name] + added for name, added in zip(_RULES, more, strict=True)}
        given = {name: value for name, value in inherited.items() if name != "method"} | typed
        rules = self._rules.plus(*more)._replace(whole_sentences=given.get("whole_sentences", False))
        wanted = given if rules.required else own  # The run's options may be meant for its other prompts.
        rules = rules.as_wanted(wanted.get("inflect", False), wanted.get("in_order", False))
        rules = rules.with_shape(shape_of(own, reads_files=False) or self._shape)
        if rules.shape:
            resolving.check_shape(typed, rules.shape)
        parsed = self._targets(given)
        is_turned = given.get("strength", 1) < 0
        kind, targets = auto.choose(given, parsed, inherited.get("method"))
        targets = [target.opposite() for target in targets] if is_turned else targets
        resolving.check_clashes(given, kind, targets)
        if unused := resolving.unused(self.typed | own, kind):
            self._say(f"The method {kind.name} takes no {', '.join(unused)}. A Method object has its own.")
        if not (targets or own or rules != Rules() or given.keys() & _SHAPE_PLAIN_TEXT):
            self._say("With no topic or head, this is plain sampling.")

        pretrained = self._adapted(own.get("adapter"))
        settings = resolving.resolve(given, kind, targets, pretrained, rules)
        if auto.is_left_open(given) and kind.steers and not self._is_quiet:
            left_open = {name: value for name, value in settings.flat().items() if name not in given}
            flags = auto.as_flags(kind, left_open, targets, parsed)
            self._say(f"auto chose {flags}.", logging.INFO, once_for=kind.name)
        if (adapter := pretrained.adapter) and adapter.codes and settings.prompting["code"] is None:
            self._say(f"{adapter.source} learnt with control codes. Give one as --code.")
        reader = Reader(pretrained, settings.bags, bool(settings.prompting["chat"]), settings.prompting["date"])
        key = _key(
            "objective", _of_targets(given), given.get("method"), kind.name, is_turned, id(pretrained), reader[1:]
        )
        objective = self._made.get(key, lambda: (given, Objective(reader, targets)))[1]
        return Config(objective, kind, rules, settings, given, frozenset(options), bool(more[1]), self._wants_scores)

    def _adapted(self, adapter: str | Path | None) -> Pretrained:
        """A request's own adapter takes the place of the run's."""
        if not adapter:
            return self.pretrained
        return self._made.get(_key("adapter", str(adapter)), lambda: adapted(self.pretrained, adapter))

    def _targets(self, given: Mapping[str, Any]) -> list[Target]:
        named = _of_targets(given)
        _, targets = self._made.get(
            _key("targets", named), lambda: (named, parse_targets(named, bool(given.get("preset"))))
        )
        return targets

    def _encoded(self, content: Any, config: Config) -> Prompt:
        """An empty side of a contrast is the prompt itself, which takes a pass of its own only if it is steered."""
        objective = config.objective
        method = config.method
        settings = config.settings.prompting
        prompt = encode_prompt(content, config.pretrained, settings)
        if config.rules.shape:  # Its tables would be built again for each last token.
            prompt = prompt._replace(doubtful=None)
        if config.reads_unsteered:
            bare: Any = {**settings, "code": None, "ask": None}
            prompt = prompt._replace(unsteered=encode_prompt(content, config.pretrained, bare).token_ids)
            require(prompt.unsteered, "With no start token, the unsteered model needs a prompt. Give it a word.")
        texts = None if method.absorbs_descriptions else objective.descriptions
        if not method.steers or not (texts or objective.experts):
            return prompt
        for_sides: Any = {**settings, "code": None} if objective.experts else settings
        return prompt.with_contrast(
            [
                encode_prompt(content, config.pretrained, for_sides, side).token_ids
                if side or objective.experts or not method.proposes_plainly
                else None
                for side in texts or ("", "")
            ]
        )

    def _length(self, prompt: Prompt, config: Config) -> int:
        output = config.settings.output
        context = self.pretrained.model.context
        used = len(prompt.token_ids)
        if output["length_includes_prompt"] and config.settings.prompting["ask"]:  # That is no part of the sample.
            unasked: Any = {**config.settings.prompting, "ask": None}
            used = len(encode_prompt(prompt.content, config.pretrained, unasked).token_ids)
        length = output["length"] - used * output["length_includes_prompt"]
        room = config.room_after(prompt)
        require(
            prompt.token_ids, f"The prompt is empty, and {self.pretrained.name} has no start token. Give it a word."
        )
        require(length > 0, f"The prompt already has {used} of the {output['length']} tokens. Raise the length.")
        shorter = f", or ask for a length of at most {room}" if room > 0 else ""
        require(
            length <= room,
            f"The prompt has {prompt.positions} tokens with all that is added to it, so {length} more do not fit the "
            f"context of {context}. Shorten the prompt{shorter}.",
        )
        return length

    def _renamed(self, fields: Mapping[str, Any], config: Config) -> dict[str, Any]:
        """A field that a sample has too, or that looks like an option and is none here, gets a prefix."""
        taken = {
            *RESERVED_FIELDS,
            *SHAPE_FIELDS * bool(config.rules.shape),
            *COST_FIELDS * config.measures_kl,
            *LOG_PROB_FIELDS * config.settings.output["log_probs"],
        }

        def new_name(name: str) -> str:
            if name not in taken and not records.cannot_differ(str(name)):
                return name
            new = f"input_{name}"
            while new in fields:
                new = f"input_{new}"
            cause = f"Samples have a field {name} of their own" if name in taken else f"A prompt cannot set {name}"
            self._say(f"{cause}, so the prompts' becomes {new}.")
            return new

        return {new_name(name): value for name, value in fields.items()}

    def _say(self, message: str, level: int = logging.WARNING, once_for: str = "") -> None:
        if (subject := once_for or message) not in self._said:
            self._said.add(subject)
            logger.log(level, "%s", message)


@contextlib.contextmanager
def explained(subject: str) -> Iterator[None]:
    """Says which prompt a message is about."""
    try:
        yield
    except JaxctrlError as error:
        if not subject:
            raise
        raise type(error)(f"{subject}: {error}") from None


def _of_targets(given: Mapping[str, Any]) -> dict[str, Any]:
    return {option: given[option] for option in KINDS if option in given}


def _key(*parts: Any) -> str:
    """An object counts by its identity, so what is remembered under the key must hold on to it."""
    return json.dumps(parts, default=id)
