"""Filling in blanks with a pretrained model."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Unpack

from jaxctrl.constraints.compiler import Compiler
from jaxctrl.constraints.options import WritersRules
from jaxctrl.constraints.rules import Context
from jaxctrl.core.decoding.automaton import NEVER
from jaxctrl.engine.runs import ProgressFn, Run
from jaxctrl.errors import explained, require
from jaxctrl.io.sources import listed
from jaxctrl.io.templates import Template
from jaxctrl.keywords import Options
from jaxctrl.requests import records
from jaxctrl.requests.options import DEFAULTS
from jaxctrl.requests.planner import Planner
from jaxctrl.requests.presets import FILL_DEFAULTS, NOT_FOR_FILL
from jaxctrl.requests.request import Request
from jaxctrl.settings import Values

TemplatesLike = str | Sequence[str | Mapping[str, object]]

_SPARE_TOKENS_OF_A_WORD = 4
_SPARE_TOKENS_OF_A_PATTERN = 48
FIXED: Values = {
    "length": 1,
    "stop_at_end": False,
    "chat": False,
    "system": None,
    "token_healing": False,
    "stop": (),
    "whole_sentences": False,
    **{name: DEFAULTS[name] for name in WritersRules.model_fields},
}
"""The options that a template overrides, even where a control sets them."""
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
    fields: Mapping[str, object] = dataclasses.field(repr=False)

    def record(self) -> Values:
        """Returns the object that `--json` prints."""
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
    templates: TemplatesLike, options: Mapping[str, object], on_progress: ProgressFn | None = None
) -> Iterator[Fill]:
    """Yields the fills in order, as they are made."""
    run = _Filling(templates, options)
    for sample in run.samples(on_progress):
        fields: Values = dict(sample.fields)
        index = sample.prompt_index
        fills = fields.pop("fills", [])
        template = run.templates[index]
        text = None if sample.failed else template.written(fills)
        yield Fill(run.typed[index], text, fills, sample.score, index, sample.sample_index, fields)


class _Filling(Run):
    """A run in which the text before a template's first blank is the prompt, and the rest is a constraint."""

    def __init__(self, templates: TemplatesLike, options: Mapping[str, object]) -> None:
        given = [dict(each) if isinstance(each, Mapping) else {"template": each} for each in listed(templates)]
        require(given, 'Give one or more templates, like "The committee ___ the proposal."')
        refuse_unfit(options)
        self.typed = [record.pop("template", None) for record in given]
        self.templates = list(map(Template.parse, self.typed))

        openings = [
            {_field_name(name): value for name, value in record.items()} | {"prompt": template.opening}
            for record, template in zip(given, self.templates, strict=True)
        ]
        super().__init__(Planner(with_fill_defaults(options)), openings)

    def request(self, place: int) -> Request:
        name = f"Template {place + 1}" if len(self.prompts) > 1 else ""
        request = self.planner.request(self.prompts[place], place, name)
        with explained(name):
            return with_template(request, self.templates[place], self.planner.compiler)


def _field_name(name: str) -> str:
    is_taken = name in ("prompt", *_OWN_FIELDS) or records.option_of(name) in NOT_FOR_FILL
    return f"input_{name}" if is_taken else name


def with_fill_defaults(options: Mapping[str, object]) -> Values:
    """Returns the options of `generate` that fill a template. One that is None is left open."""
    return FILL_DEFAULTS | {name: value for name, value in options.items() if value is not None} | FIXED


def refuse_unfit(options: Mapping[str, object]) -> None:
    """Refuses the options about chats, lengths and endings."""
    unfit = [name for name in NOT_FOR_FILL if name in options]
    require(not unfit, f"A template decides its own length and form, so fill takes no {', '.join(unfit)}.")


def with_template(request: Request, template: Template, compiler: Compiler) -> Request:
    """Adds a template to the request for its opening, with a length that leaves its blanks room."""
    pretrained = request.spec.pretrained
    rules = request.spec.rules._replace(template=template)
    room = request.room - 1
    too_long = f"The template does not fit the context of {pretrained.model.context} tokens. Shorten it."
    require(len(pretrained.tokenize("".join(template.pieces[1:]))) < room, too_long)
    needed = compiler.compile(rules, Context(request.prompt.text)).fewest_tokens
    require(needed < NEVER, "The template has no room for what is required. Give it longer blanks, as in ___{1,6}.")
    require(needed <= room, too_long)

    spare = sum(
        _SPARE_TOKENS_OF_A_PATTERN if blank.pattern else _SPARE_TOKENS_OF_A_WORD * blank.most
        for blank in template.blanks
    )
    spec = request.spec.model_copy(update={"rules": rules})
    return dataclasses.replace(request, spec=spec, length=min(needed + spare, room))
