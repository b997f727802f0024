"""A file of samples, which a killed run picks up again.

Each line is compared with what the user typed. The settings that they left open are taken from the file.
"""

import contextlib
import itertools
import json
import logging
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from jaxctrl.constraints.shapes import shape
from jaxctrl.engine.runs import ProgressFn, Run
from jaxctrl.engine.samples import FORMAT
from jaxctrl.errors import require
from jaxctrl.io import json_lines
from jaxctrl.io.lock import exclusive
from jaxctrl.io.sources import listed
from jaxctrl.requests import records
from jaxctrl.requests.methods.auto import AUTO
from jaxctrl.requests.options import DEFAULTS
from jaxctrl.requests.presets import PRESETS
from jaxctrl.requests.spec import Config, Request
from jaxctrl.runtime import devices
from jaxctrl.targets.kinds import KINDS
from jaxctrl.version import __version__

logger = logging.getLogger(__name__)

_OPENING = '{"format": '
_REMEDY = "Repeat the command that began the file, or choose another --out."
_KNOWN_BY_CONTENT = (*KINDS, "ban", "adapter", "model")
_DEFAULTS_WHERE_ABSENT = {name: DEFAULTS[name] for name in ("budget", "guide_candidates")}
"""`auto` sets these, and a line of format 1 may lack them."""


class Tally(NamedTuple):
    """The samples that a file holds, and how many of them failed."""

    samples: int
    failed: int


class _Written(NamedTuple):
    last_prompt: int = 0
    last_prompt_lines: int = 0
    lines: int = 0
    failed: int = 0


def write(run: Run, path: Path, on_progress: ProgressFn | None = None) -> Tally:
    """Finishes the file, or refuses it and leaves it as it is."""
    require(path.is_file() or not path.exists(), f"{path} is not a regular file. Choose another --out.")
    for line in _first_of_each_prompt(path, len(run.prompts)):
        _inherit(run, line)
    with contextlib.ExitStack() as stack:
        written = _Written()
        names: dict[str, dict[str, Any]] = {}
        if devices.is_leader():
            stack.enter_context(exclusive(path.with_name(f".{path.name}.lock"), path))
            written = _repair(run, path, names)
        first, skipped, lines, failed = devices.from_leader(written)
        if lines:
            inherited = (pair for own in run.planner.inherited.values() for pair in own.items())
            kept = ", ".join(dict.fromkeys(f"{name} = {value!r}" for name, value in inherited))
            logger.info(
                "%s already holds %d samples; going on from there%s.", path, lines, kept and f", with its {kept}"
            )
        output = run.request(first).config.settings.output
        if skipped >= output["samples"] or (output["keep"] and not failed and skipped >= output["keep"]):
            first = first + 1
            skipped = 0
        for sample in run.samples(on_progress, first, skipped):
            lines = lines + 1
            failed = failed + sample.failed
            if devices.is_leader():
                json_lines.append(path, sample.record() | names.get(sample.origin["job"], {}))
    return Tally(lines, failed)


def _first_of_each_prompt(path: Path, prompts: int) -> Iterator[dict[str, Any]]:
    """The lines up to any fault, which `_repair` then names."""

    def is_sound(line: Any) -> bool:
        return _is_sample(line) and line["format"] <= FORMAT and line["prompt_index"] < prompts

    with contextlib.suppress(OSError, ValueError, RecursionError), path.open("rb") as file:
        lines = itertools.takewhile(is_sound, map(json.loads, file))
        yield from (next(own) for _, own in itertools.groupby(lines, lambda line: line["prompt_index"]))


def _is_sample(line: Any) -> bool:
    kinds = {"format": int, "prompt": str, "prompt_index": int, "sample_index": int, "settings": dict}
    return isinstance(line, dict) and all(isinstance(line.get(name), kind) for name, kind in kinds.items())


def _request_of(run: Run, line: Mapping[str, Any]) -> Request:
    """In format 1, a prompt's record set nothing that the line's settings show."""
    given = run.prompts[line["prompt_index"]]
    if line["format"] > 1 or not isinstance(given, Mapping):
        return run.request(line["prompt_index"])
    return run.planner.request({name: value for name, value in given.items() if not records.option_of(name)})


def _inherit(run: Run, line: Mapping[str, Any]) -> None:
    """Takes over the settings that were not typed, where the file has other values than they would get today."""
    planner = run.planner
    stored = _DEFAULTS_WHERE_ABSENT | line["settings"]
    if (kind_of_row := _request_of(run, line).config.set_by_row) in planner.inherited:
        return
    inherited = planner.inherited[kind_of_row] = {}
    for names in ({"method", "chat"}, stored.keys()):  # The defaults of the others depend on those two.
        config = _request_of(run, line).config
        typed = {name for name, value in config.given.items() if value is not None} - inherited.keys()
        typed = (typed | set(PRESETS.get(planner.given.get("preset"), ()))) - (
            {"method"} if config.given.get("method") == AUTO else set()
        )
        today = _as_json(config.settings.flat())
        inherited |= {
            name: stored[name] for name in names & today.keys() & stored.keys() - typed if stored[name] != today[name]
        }


def _repair(run: Run, path: Path, names: dict[str, dict[str, Any]]) -> _Written:
    """Checks that every line belongs to this run, and only then cuts off a torn last one.

    For each job, `names` gains what the file calls it, since the same files may now be given by other paths.
    """
    written = _Written()
    last: dict[str, Any] = {}
    for number, line in enumerate(json_lines.recover(path, _OPENING, f"this is no sample. {_REMEDY}"), start=1):
        where = f"{path}, line {number}"
        require(_is_sample(line), f"{where} is damaged. Delete it and all after it.")
        require(line["format"] <= FORMAT, f"{where} has format {line['format']}. Upgrade jaxctrl to read it.")
        index = line["prompt_index"]
        settings = line["settings"]
        require(index < len(run.prompts), f"{where}: this was written for more prompts. {_REMEDY}")
        is_next = bool(last) and index != written.last_prompt
        if any(line.get(name) != last.get(name) for name in ("format", "prompt_index", "job")):
            differences = list(_differences(line, request := _request_of(run, line), run.planner.typed))
            require(not differences, f"{where}: this was written with {'; '.join(differences[:3])}. {_REMEDY}")
            if line.get("version") == __version__:
                names[request.config.origin["job"]] = {name: line.get(name) for name in ("job", "settings", "model")}
        earlier = 0 if is_next else written.last_prompt_lines
        is_whole = not is_next or written.last_prompt_lines >= (
            last["settings"].get("keep") or last["settings"]["samples"]
        )
        require(
            is_whole
            and index == written.last_prompt + is_next
            and (settings.get("keep") or line["sample_index"] == earlier),
            f"{where}: a sample before this one is missing, or is there twice. Delete this line and all after it.",
        )
        last = line
        written = _Written(index, earlier + 1, number, written.failed + (line.get("finish_reason") == "failed"))
    return written


def _differences(line: Mapping[str, Any], request: Request, typed: Mapping[str, Any]) -> Iterator[str]:
    config = request.config
    theirs, ours = (
        {name: each.get(name) for name in ("model", "backend", "dtype")} | each["settings"]
        for each in (line, _as_json(config.origin))
    )
    has_same_contents = line.get("contents") == config.origin["contents"]
    for name in _compared(config):
        # A line lacks the settings that are newer than it, and in format 1 some that were at their defaults.
        if name not in theirs and name not in (*typed, *_KNOWN_BY_CONTENT, "require", "stop", *shape.OPTIONS):
            continue
        old = theirs.get(name, _as_json(DEFAULTS.get(name)))
        new = ours[name]
        is_same = (
            has_same_contents or _file_names(old) == _file_names(new)
            if name in _KNOWN_BY_CONTENT
            else (old or None) == (new or None)
        )
        if not is_same and (name in theirs or name not in ("particles", "date")):
            yield f"{name} = {old!r}, not {new!r}"
    fields = _as_json(request.fields) if line["format"] > 1 else {}
    if line["prompt"] != request.prompt.text or any(line.get(name) != value for name, value in fields.items()):
        yield "other prompts"
    if line["format"] > 1 and not has_same_contents:
        yield "other contents of the model, a word list, a head, a guide or an object of yours"


def _compared(config: Config) -> list[str]:
    """All but the settings of other methods."""
    rules = "require", "stop", "whole_sentences", *shape.OPTIONS
    return [*config.settings.flat(), *_KNOWN_BY_CONTENT, *rules, "backend", "dtype"]


def _file_names(specs: Any) -> list[str]:
    """Another path to a file is no difference."""
    return [Path(str(spec)).name for spec in listed(specs or ())]


def _as_json(value: Any) -> Any:
    return json.loads(json.dumps(value, default=str))
