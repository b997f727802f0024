"""Filling in blanks with a pretrained model."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Unpack, cast

from jaxctrl.constraints.templates import Template
from jaxctrl.core.decoding.automaton import NEVER
from jaxctrl.errors import require
from jaxctrl.generation.api import samples_of
from jaxctrl.generation.batches import ProgressFn
from jaxctrl.generation.job import Job
from jaxctrl.generation.options import Options
from jaxctrl.generation.presets import FILL_DEFAULTS, NOT_FOR_FILL
from jaxctrl.generation.prompts import Prompt
from jaxctrl.generation.request import prepare
from jaxctrl.generation.trained import code_text
from jaxctrl.support.sources import listed
from jaxctrl.support.tables import is_json, parse_records
from jaxctrl.support.text import numbered_lines, read_text

TemplatesLike = str | Sequence[str | Mapping[str, Any]]

_SPARE_TOKENS_OF_A_WORD = 4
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

    Args:
        templates: One or a list. Each is a string, or a dictionary with a `template` and perhaps `require` and `ban`.
        **options: Those of `generate`, but for chats, lengths and endings. `greedy` takes the likeliest fill that a
            beam of `particles` finds. `require` and `ban` apply to the fills.

    Raises:
        JaxctrlError: On bad input.
    """
    return list(fills_of(templates, options))


def fills_of(
    templates: TemplatesLike, options: Mapping[str, Any], on_progress: ProgressFn | None = None
) -> Iterator[Fill]:
    unfit = [name for name in NOT_FOR_FILL if name in options]
    require(not unfit, f"A template decides its own length and form, so fill takes no {', '.join(unfit)}.")
    records = [dict(each) if isinstance(each, Mapping) else {"template": each} for each in listed(templates)]
    require(records, 'Give one or more templates, like "The committee ___ the proposal."')
    typed = [record.pop("template", None) for record in records]
    parsed = list(map(Template.parse, typed))
    openings = [
        {f"input_{name}" if name in ("prompt", *_OWN_FIELDS) else name: value for name, value in record.items()}
        | {"prompt": template.pieces[0].removesuffix(" ")}
        for record, template in zip(records, parsed, strict=True)
    ]
    fixed = {"length": 1, "stop_at_end": False, "chat": False, "system": None, "stop": (), "whole_sentences": False}
    job = prepare(openings, FILL_DEFAULTS | dict(options) | fixed)
    which = [f"Template {number}" if len(typed) > 1 else "The template" for number in range(1, len(typed) + 1)]
    job.prompts[:] = map(_with_template, [job] * len(typed), job.prompts, parsed, which)
    for sample in samples_of(job, on_progress):
        fields, index = dict(sample.fields), sample.prompt_index
        fills = fields.pop("fills", [])
        text = None if sample.failed else parsed[index].written(fills)
        yield Fill(typed[index], text, fills, sample.score, index, sample.sample_index, fields)


def _with_template(job: Job, prompt: Prompt, template: Template, which: str) -> Prompt:
    rules = prompt.rules._replace(template=template, taken_back="", inside_a_word=False)
    token_ids = job.pretrained.encode(code_text(job.pretrained, job.settings["code"]) + prompt.text)
    context = job.pretrained.model.context
    room = context - max(len(token_ids), prompt.positions) - max(job.settings["horizon"], 1)
    too_long = f"{which} does not fit the context of {context} tokens. Shorten it."
    require(len(job.pretrained.tokenize("".join(template.pieces[1:]))) < room, too_long)
    needed = job.constraints.built(rules).fewest_tokens
    require(needed < NEVER, f"{which} has no room for what is required. Give it longer blanks, as in ___{{1,6}}.")
    require(needed <= room, too_long)
    spare = _SPARE_TOKENS_OF_A_WORD * sum(blank.most for blank in template.blanks)
    return prompt._replace(token_ids=token_ids, length=min(needed + spare, room), taken_back=None, rules=rules)


def read_templates(path: Path) -> list[dict[str, Any]]:
    """One a line, verbatim; or JSON Lines with a `template`."""
    text = read_text(path)
    if not is_json(path, text):
        records = [(line, {"template": typed}) for line, typed in numbered_lines(path, text)]
    else:
        records = cast(Any, parse_records(path, text, ["template"]))
    require(records, f"{path} has no templates. Write one on each line.")
    for line, record in records:
        require(
            "___" in str(record.get("template")),
            f"{path}, line {line} has no template with a blank. Write ___ for a word.",
        )
    return [record for _, record in records]
