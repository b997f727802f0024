"""Holds the options and the model of a run, and makes each of its requests."""

import dataclasses
import functools
import logging
from collections.abc import Mapping
from pathlib import Path

from jaxctrl.constraints.compiler import Compiler
from jaxctrl.errors import JaxctrlError, explained, require
from jaxctrl.models.adapters import base_model
from jaxctrl.models.loading import ModelLike, as_pretrained
from jaxctrl.models.pretrained import Pretrained
from jaxctrl.requests import records, remarks
from jaxctrl.requests.controls import Control, read_control
from jaxctrl.requests.deciding import make_spec, outline_of
from jaxctrl.requests.loader import Loader
from jaxctrl.requests.methods.auto import as_auto_runs
from jaxctrl.requests.options import ADDED_BY_A_ROW, NO_OPTIONS, CheckedOptions, is_at_default
from jaxctrl.requests.presets import PRESET_MODELS
from jaxctrl.requests.prompts import Content, PromptLike
from jaxctrl.requests.request import Request, make_request
from jaxctrl.requests.spec import Spec
from jaxctrl.runtime.memo import Memo, key_of
from jaxctrl.settings import Values
from jaxctrl.targets.objective import Objective

logger = logging.getLogger(__name__)

_REMEMBERED = 64
_OF_THE_LOADING = ("backend", "dtype", "shards")


class Planner:
    """Makes requests from prompts, and checks all that it can before the model is loaded.

    Attributes:
        typed: The options as they were given.
        options: The same, over those of any control.
        resumed: For a row that sets certain options itself, the settings that it takes from a resumed file.
            Under None are those of any other row.
    """

    def __init__(self, options: Mapping[str, object], is_quiet: bool = False) -> None:
        self.typed = CheckedOptions.of(options)
        require(
            not (self.typed.control and self.typed.preset),
            "A control holds settings of its own. Give either it or a preset.",
        )
        self.control = read_control(Path(self.typed.control)) if self.typed.control else None
        self.options = _completed(self.typed, self.control)
        self.resumed: dict[frozenset[str] | None, Values] = {}
        self._loader = Loader()
        self._specs = Memo(_REMEMBERED)
        self._objectives = Memo(_REMEMBERED)
        self._is_quiet = is_quiet
        self._said: set[str] = set()

    @functools.cached_property
    def pretrained(self) -> Pretrained:
        """The run's model, with the run's adapter."""
        options = self.options
        require(options.shards == 1 or not isinstance(options.model, Pretrained), "Give shards to load_model instead.")
        loading = {name: getattr(options, name) for name in _OF_THE_LOADING}
        pretrained = self._loader.adapted(as_pretrained(self._model(), **loading), options.adapter)
        if self.control and not pretrained.has_fingerprint(self.control.fingerprint):
            message = "%s was tuned on %s, and %s has other weights."
            logger.warning(message, options.control, self.control.model, pretrained.title)
        return pretrained

    @functools.cached_property
    def compiler(self) -> Compiler:
        """Builds the tables of the requests' rules."""
        return Compiler(self.pretrained)

    def objective(self, spec: Spec) -> Objective:
        """Returns the signals of a spec's targets. Specs with the same targets share them."""
        return self._objectives.get((spec.reader, spec.uses), lambda: Objective(spec.reader, spec.uses))

    def spec(self, own: Mapping[str, object] | None = None) -> Spec:
        """Returns the spec of a request with these options of its own."""
        row = CheckedOptions.of(own) if own else NO_OPTIONS
        resumed = self.resumed.get(frozenset(row.model_fields_set), self.resumed.get(None, {}))
        return self._specs.get(key_of((row.given(), resumed)), lambda: self._new_spec(row, resumed))

    def request(self, given: PromptLike, index: int = 0, name: str = "", **options: object) -> Request:
        """Makes the request for a prompt.

        Args:
            given: The prompt, or its record.
            index: Its place, which decides the draws.
            name: Says which prompt a message is about.
            **options: They win over those in the record.
        """
        with explained(name):
            content, fields = records.split(given)
            of_record = records.options_of(fields)
            own = of_record | options
            if not isinstance(content, str):
                is_chat = own.get("chat", self.options.chat) is not False
                require(is_chat, "A list of messages is a chat. Leave out --no-chat, or give plain text.")
                own["chat"] = True
        with explained(_subject(name, fields, of_record)):
            spec = self.spec(own)
        with explained(name):
            request = self._fitting(spec, own, content, index)

        copied = records.copied_fields(fields, request.spec, self._say)
        if not isinstance(content, str):
            copied["messages"] = request.prompt.content
        return dataclasses.replace(request, fields=copied, set_by_row=frozenset(own), name=name)

    def _fitting(self, spec: Spec, own: Values, content: Content, index: int) -> Request:
        """Makes a request. Its rules hold whether or not they are told, so that gives way to a full context."""
        try:
            return make_request(spec, content, index)
        except JaxctrlError:
            if not spec.told:
                raise
        request = make_request(self.spec(own | {"tell_rules": False}), content, index)
        self._say("The context has no room to tell the model its rules. They hold all the same.")
        return request

    def _model(self) -> ModelLike:
        options = self.options
        if options.model:
            return options.model
        if options.adapter:
            return base_model(options.adapter)
        if options.preset:
            return PRESET_MODELS[options.preset]
        return next((target.model for target in self._loader.targets(options) if target.model), "gpt2")

    def _new_spec(self, row: CheckedOptions, resumed: Values) -> Spec:
        if "pretrained" not in vars(self):  # A mistake should not wait for a download.
            outline_of(self.options, row, self._loader)
        spec = make_spec(self.options, self.pretrained, _with_resumed(row, resumed), self._loader)
        typed = self.typed.model_copy(update=row.given())
        for warning in remarks.warnings_about(spec, typed, is_whole_run=not row.model_fields_set):
            self._say(warning)
        is_auto = is_at_default("method", self.options.model_copy(update=row.given()).method)
        if is_auto and spec.kind.steers and not self._is_quiet:
            self._say(remarks.choice_of_auto(spec, typed), logging.INFO, once_for=spec.method)
        return spec

    def _say(self, message: str, level: int = logging.WARNING, once_for: str = "") -> None:
        subject = once_for or message
        if subject not in self._said:
            self._said.add(subject)
            logger.log(level, "%s", message)


def _completed(typed: CheckedOptions, control: Control | None) -> CheckedOptions:
    """Adds the targets and settings that a control or a preset brings."""
    if control:
        return CheckedOptions.of(control.beneath(typed))
    if typed.preset == "paper-detox" and not typed.heads:
        return typed.model_copy(update={"heads": "paper-toxicity:non_toxic"})
    return typed


def _with_resumed(row: CheckedOptions, resumed: Values) -> CheckedOptions:
    if not resumed:
        return row
    changes = CheckedOptions.of(resumed).given()
    if "method" in changes:
        changes["method"] = as_auto_runs(changes["method"])
    return row.model_copy(update=changes)


def _subject(name: str, fields: Mapping[str, object], of_record: Values) -> str:
    """Names the fields of a record that set options, since its writer may not have meant them to."""
    named = [field for field in fields if records.option_of(str(field)) in of_record.keys() - set(ADDED_BY_A_ROW)]
    if named:
        return f"{name or 'The prompt'}, whose record sets {', '.join(named)}"
    return name if of_record else ""
