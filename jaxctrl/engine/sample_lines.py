"""One stored line of a file of samples: its migration to today's format, and what it says of its request."""

from collections.abc import Iterator
from pathlib import Path
from typing import TypeGuard

from jaxctrl.engine.samples import FORMAT
from jaxctrl.io import resuming
from jaxctrl.io.resuming import Contents, Difference
from jaxctrl.requests.methods.table import settings_of_others
from jaxctrl.requests.options import DEFAULTS
from jaxctrl.requests.request import Request
from jaxctrl.requests.spec import Spec
from jaxctrl.settings import Values
from jaxctrl.targets.kinds import KINDS, with_heads_named

_KINDS_OF_FIELDS = {"format": int, "prompt": str, "prompt_index": int, "sample_index": int, "settings": dict}

_ONCE_UNRECORDED = ("particles", "date", "token_healing")
"""A line that lacks one of these has no one value for it, so it goes on with today's."""
_KNOWN_BY_CONTENT = (*KINDS, "ban", "only_words", "adapter", "model")
"""These name files, to which another path may lead."""

_OTHER_CONTENTS = "other contents of the model, a word list, a head, a guide or an object of yours"


def is_sample(line: object) -> TypeGuard[Values]:
    """Tells whether a line has the fields that every format has."""
    return isinstance(line, dict) and all(isinstance(line.get(name), kind) for name, kind in _KINDS_OF_FIELDS.items())


def migrated_settings(line: Values, today: Spec) -> Values:
    """Returns a line's settings as today's format would hold them.

    An earlier line lacks the settings that came after it, and in format 1 some that were at their defaults.
    """
    if line["format"] == FORMAT:
        return DEFAULTS | line["settings"]
    stored = {name: value for name, value in line["settings"].items() if name != "edition"}
    settings: Values = (
        DEFAULTS
        | {name: getattr(today, name) for name in _ONCE_UNRECORDED}
        | {"logit_bias": {}, "tell_rules": False}
        | stored
    )
    settings |= {name: DEFAULTS[name] for name in settings_of_others(settings["method"])}
    if line["format"] < 3:
        settings["avoid"] = with_heads_named(settings["avoid"] or ())
    settings["inflect"] = settings["inflect"] and bool(settings["require"])
    return settings


def differences(line: Values, request: Request) -> Iterator[Difference]:
    """Yields all in which a line's request is not this one."""
    record = request.spec.record
    stored = _described(line, migrated_settings(line, request.spec))
    today = _described(record, record["settings"])
    if record["contents"].matches(line.get("contents")):
        today |= {name: stored.get(name) for name in _KNOWN_BY_CONTENT}
    stored["contents"] = line.get("contents")
    today["contents"] = Contents(record["contents"], _OTHER_CONTENTS)
    yield from resuming.differences(stored, today)

    # In format 1, a record's fields were not all copied.
    fields = {"prompt": request.prompt.text, **(request.fields if line["format"] > 1 else {})}
    for difference in resuming.differences({name: line.get(name) for name in fields}, fields):
        yield difference._replace(text=f"other prompts, whose {difference.name} differs")


def _described(record: Values, settings: Values) -> Values:
    """Flattens a spec's record, and keeps only the last part of each path."""
    described = {name: record.get(name) for name in ("model", "backend", "dtype")} | settings
    for name in _KNOWN_BY_CONTENT:
        if isinstance(value := described.get(name), list | tuple):
            described[name] = [Path(str(typed)).name for typed in value]
        elif value is not None:
            described[name] = Path(str(value)).name
    return described
