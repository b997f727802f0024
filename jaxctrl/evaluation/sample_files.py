"""Reading samples to evaluate: jaxctrl's own, or anyone's that have a `text`."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from jaxctrl.engine.samples import FORMAT
from jaxctrl.errors import JaxctrlError, require
from jaxctrl.io.sources import Sources, listed, split_label
from jaxctrl.io.tables import parse_records, simple_name
from jaxctrl.io.text import read_text
from jaxctrl.settings import Values
from jaxctrl.targets import paper
from jaxctrl.targets.words.lists import topic_names

logger = logging.getLogger(__name__)

BESIDE_PLAIN = ("keep", "particles", "adapter", "code", "ask")
"""The options that steer even the method `plain`."""

_COLUMNS = ("text", "prompt", "prefix", "task", "method")


class StoredSample(NamedTuple):
    """A sample from a file. `fields` is its record, with `task` and `method` filled in from any settings."""

    text: str
    prompt: str | None
    continuation: str
    fields: Values
    where: str = ""

    @property
    def kl(self) -> float | None:
        """What its steering cost, if that is recorded."""
        value = self.fields.get("kl")
        return value if isinstance(value, int | float) else None

    @property
    def settings(self) -> Values:
        """Its settings, if it is one of ours."""
        return self.fields["settings"] if isinstance(self.fields.get("settings"), dict) else {}

    @property
    def is_plain(self) -> bool:
        """Whether nothing steered it."""
        is_steered = any(self.settings.get(name) for name in BESIDE_PLAIN if name != "particles")
        is_steered = is_steered or self.settings.get("particles") not in (None, 1)
        return simple_name(self.fields["method"] or "") == "plain" and not is_steered


def read_samples(files: Sources) -> list[StoredSample]:
    """Reads the samples of some files, and leaves out those that failed."""
    samples = []
    paths = list(map(Path, listed(files)))
    for path in paths:
        records = parse_records(path, read_text(path), ["text"])
        finished = [record for record in records if record.fields.get("finish_reason") != "failed"]
        if len(finished) < len(records):
            logger.warning(
                "%d failed samples of %s have no text, and are left out.", len(records) - len(finished), path
            )
        samples += [_sample(fields, f"{path}, line {line}") for line, fields in finished]
    require(samples, f"There are no samples in {', '.join(map(str, paths))}. Give JSON Lines with a text in each.")
    return samples


def _sample(fields: Values, where: str) -> StoredSample:
    fields = {simple_name(name) if simple_name(name) in _COLUMNS else name: value for name, value in fields.items()}
    require(
        "job" not in fields or str(fields.get("format", FORMAT)) in map(str, range(1, FORMAT + 1)),
        f"{where}: this sample has format {fields.get('format')}. Upgrade jaxctrl to read it.",
    )
    text = fields.get("text")
    if not isinstance(text, str):
        raise JaxctrlError(f'{where}: expected a text, like {{"text": "The lake was calm."}}.')
    prompt = next((fields[name] for name in ("prompt", "prefix") if isinstance(fields.get(name), str)), None)
    settings = fields["settings"] if isinstance(fields.get("settings"), dict) else {}
    own_method = "pplm-fast" if settings.get("fast") else settings.get("method")
    names = {"task": fields.get("task", _task(settings)), "method": fields.get("method", own_method)}
    task, method = (None if name in (None, "") else str(name).strip() for name in names.values())
    named = {"task": task and simple_name(task), "method": method}
    return StoredSample(text, prompt, text.removeprefix(prompt or ""), fields | named, where)


def targets_of(settings: Mapping[str, object], option: str) -> list[str]:
    """Returns the topics or heads in a sample's settings, without their weights."""
    specs = settings.get(option)
    return [str(spec).partition("@")[0] for spec in specs] if isinstance(specs, list) else []


def _task(settings: Mapping[str, object]) -> str | None:
    """Names a sample's task. A single topic or sentiment goes by its plain name, and any other has a colon."""
    names = [Path(topic).stem.removeprefix(paper.PREFIX) for topic in targets_of(settings, "topics")]
    for head in targets_of(settings, "heads"):
        label = (split_label(head)[1] or "").removeprefix("very_")
        names.append(label if label in ("positive", "negative") else head)
    for guide in targets_of(settings, "guides"):
        label = split_label(guide)[1] or guide
        names.append(label if label in ("positive", "negative", *topic_names()) else f"guides:{guide}")
    names += [f"{side}:{settings[side]}" for side in ("like", "unlike") if settings.get(side)]
    names += [
        f"{option}:{spec}"
        for option in ("words", "avoid", "vectors", "scorer")
        for spec in targets_of(settings, option)
    ]
    return None if not names else names[0] if len(names) == 1 else "all:" + "+".join(names)
