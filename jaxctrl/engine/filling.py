"""Filling in blanks with a pretrained model."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Unpack

from jaxctrl.constraints.compiler import Compiler
from jaxctrl.core.decoding.automaton import NEVER
from jaxctrl.engine.runs import ProgressFn, Run
from jaxctrl.errors import require
from jaxctrl.io.sources import listed
from jaxctrl.io.templates import Template
from jaxctrl.requests import records
from jaxctrl.requests.options import Options
from jaxctrl.requests.planner import Planner, explained
from jaxctrl.requests.presets import FILL_DEFAULTS, NOT_FOR_FILL
from jaxctrl.requests.spec import Request

TemplatesLike = str | Sequence[str | Mapping[str, Any]]

_SPARE_TOKENS_OF_A_WORD = 4
_SPARE_TOKENS_OF_A_PATTERN = 48
FIXED: dict[str, Any] = {"length": 1, "stop_at_end": False, "chat": False, "system": None, "token_healing": False}
FIXED |= {"stop": (), "whole_sentences": False}
_OWN_FIELDS = ("template", "text", "fills", "score", "template_index", "sample_index")


@dataclasses.dataclass(frozen=True)
class Fill:
    """A template with its blanks filled. One that failed, on a number that is not finite, has no text and no fills.

    Attributes:
        fills: One for each blank.
        score: The attribute's score, or None if there is none that scores.
        fields: The other fields of the template's record.
    """

    template: str
    text: str | None
    fills: list[str]
    score: float | None
    template_index: int
    sample_index: int
    fields: Mapping[str, Any] = dataclasses.field(repr=False)

    def record(self) -> dict[str, Any]:
        """The object that `--json` prints."""
        return {name: getattr(self, name) for name in _OWN_FIELDS} | dict(self.fields)


def fill(templates: TemplatesLike, **options: Unpack[Options]) -> list[Fill]:
    """Fills each `___` with a word, and each `___{2,6}` with two to six, heeding the text on both sides.

    `___{cat|dog}` takes one of those, and `___{/[0-9]+/}` what that pattern matches.

    Args:
        templates: One or a list. Each is a string, or a dictionary with a `template` and perhaps options of its own.
        **options: Those of `generate`, but for chats, lengths and endings. `greedy` takes the likeliest fill that a
            beam of `particles` finds. `require` and `ban` apply to the fills.

    Raises:
        JaxctrlError: On bad input.
    """
    return list(fills_of(templates, options))


def fills_of(
    templates: TemplatesLike, options: Mapping[str, Any], on_progress: ProgressFn | None = None
) -> Iterator[Fill]:
    run = _Filling(templates, options)
    for sample in run.samples(on_progress):
        fields = dict(sample.fields)
        index = sample.prompt_index
        fills = fields.pop("fills", [])
        template = run.templates[index]
        text = None if sample.failed else template.written(fills)
        yield Fill(run.typed[index], text, fills, sample.score, index, sample.sample_index, fields)


class _Filling(Run):
    """The text before a template's first blank is the prompt, and the rest is a constraint."""

    def __init__(self, templates: TemplatesLike, options: Mapping[str, Any]) -> None:
        given = [dict(each) if isinstance(each, Mapping) else {"template": each} for each in listed(templates)]
        require(given, 'Give one or more templates, like "The committee ___ the proposal."')
        refuse_unfit(options)
        self.typed = [record.pop("template", None) for record in given]
        self.templates = list(map(Template.parse, self.typed))

        def renamed(name: str) -> str:
            is_taken = name in ("prompt", *_OWN_FIELDS) or records.option_of(name) in NOT_FOR_FILL
            return f"input_{name}" if is_taken else name

        openings = [
            {renamed(name): value for name, value in record.items()} | {"prompt": template.opening}
            for record, template in zip(given, self.templates, strict=True)
        ]
        super().__init__(Planner(FILL_DEFAULTS | dict(options) | FIXED), openings)

    def request(self, place: int) -> Request:
        name = f"Template {place + 1}" * (self.count > 1)
        request = self.planner.request(self.prompts[place], place, name)
        with explained(name):
            return with_template(request, self.templates[place], self.planner.compiler)


def refuse_unfit(options: Mapping[str, Any]) -> None:
    unfit = [name for name in NOT_FOR_FILL if name in options]
    require(not unfit, f"A template decides its own length and form, so fill takes no {', '.join(unfit)}.")


def with_template(request: Request, template: Template, compiler: Compiler) -> Request:
    """The request's prompt is the template's opening."""
    config = request.config
    pretrained = request.config.pretrained
    rules = config.rules._replace(template=template)
    context = pretrained.model.context
    room = request.room - 1
    too_long = f"The template does not fit the context of {context} tokens. Shorten it."
    require(len(pretrained.tokenize("".join(template.pieces[1:]))) < room, too_long)
    needed = compiler.compile(rules, request.prompt.text).fewest_tokens
    require(needed < NEVER, "The template has no room for what is required. Give it longer blanks, as in ___{1,6}.")
    require(needed <= room, too_long)
    spare = sum(
        _SPARE_TOKENS_OF_A_PATTERN if blank.pattern else _SPARE_TOKENS_OF_A_WORD * blank.most
        for blank in template.blanks
    )
    return request._replace(config=dataclasses.replace(config, rules=rules), length=min(needed + spare, room))
