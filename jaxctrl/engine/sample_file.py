"""A file of samples, which a killed run picks up again.

The settings that the user left open are taken from the file. Then every line must be of today's spec.
"""

import contextlib
import itertools
import json
import logging
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from jaxctrl.engine import sample_lines
from jaxctrl.engine.runs import ProgressFn, Run
from jaxctrl.engine.samples import FORMAT
from jaxctrl.errors import require
from jaxctrl.io import json_lines
from jaxctrl.io.lock import exclusive
from jaxctrl.io.resuming import require_same
from jaxctrl.requests import records
from jaxctrl.requests.methods.table import METHODS
from jaxctrl.requests.options import Settings, is_at_default
from jaxctrl.requests.presets import PRESETS
from jaxctrl.requests.request import Request
from jaxctrl.requests.sections import NO_BUDGET, Output, Prompting, Sampling
from jaxctrl.runtime import devices
from jaxctrl.settings import Values
from jaxctrl.version import __version__

logger = logging.getLogger(__name__)

_OPENING = '{"format": '
_REMEDY = "Repeat the command that began the file, or choose another --out."
_FOR_ANY_ROW = {*Prompting.model_fields, *Output.model_fields, *Sampling.model_fields} - {"chat"}
"""The settings that follow from no target or rule. Only these carry over to a kind of row that a file lacks."""


class Tally(NamedTuple):
    """What a file of samples holds.

    Attributes:
        samples: All its lines.
        failed: Those of them that have no text.
    """

    samples: int
    failed: int


class _Written(NamedTuple):
    last_prompt: int = 0
    last_prompt_lines: int = 0
    lines: int = 0
    failed: int = 0


def write(run: Run, path: Path, on_progress: ProgressFn | None = None, is_quiet: bool = False) -> Tally:
    """Finishes the file, or refuses it and leaves it as it is."""
    require(path.is_file() or not path.exists(), f"{path} is not a regular file. Choose another --out.")
    for line in _first_of_each_prompt(path, len(run.prompts)):
        _take_over_settings(run, line)

    with contextlib.ExitStack() as stack:
        written = _Written()
        stored_names: dict[str, Values] = {}
        if devices.is_leader():
            stack.enter_context(exclusive(path.with_name(f".{path.name}.lock"), path))
            written = _checked(run, path, stored_names)
        first, skipped, lines, failed = devices.from_leader(written)
        if lines and not is_quiet:
            logger.info("%s already holds %d samples; going on from there%s.", path, lines, _taken_over(run))

        spec = run.requests[first].spec
        if skipped >= spec.samples or (spec.keep and not failed and skipped >= spec.keep):
            first += 1
            skipped = 0
        for sample in run.samples(on_progress, first, skipped):
            lines += 1
            failed += sample.failed
            if devices.is_leader():
                json_lines.append(path, sample.record() | stored_names.get(sample.origin["job"], {}))
    return Tally(lines, failed)


def _first_of_each_prompt(path: Path, prompts: int) -> Iterator[Values]:
    """Yields lines up to any fault, which `_checked` then names."""

    def is_sound(line: object) -> bool:
        return sample_lines.is_sample(line) and line["format"] <= FORMAT and 0 <= line["prompt_index"] < prompts

    with contextlib.suppress(OSError, json.JSONDecodeError, UnicodeError, RecursionError), path.open("rb") as file:
        lines = itertools.takewhile(is_sound, map(json.loads, file))
        yield from (next(of_prompt) for _, of_prompt in itertools.groupby(lines, lambda line: line["prompt_index"]))


def _request_of(run: Run, line: Values) -> Request:
    """Makes a line's request anew. In format 1, a prompt's record set nothing that the line's settings show."""
    given = run.prompts[line["prompt_index"]]
    if line["format"] > 1 or not isinstance(given, Mapping):
        return run.request(line["prompt_index"])
    return run.planner.request({name: value for name, value in given.items() if not records.option_of(name)})


def _take_over_settings(run: Run, line: Values) -> None:
    """Gives a kind of row the settings that were left open, where the file has other values than today's defaults."""
    planner = run.planner
    request = _request_of(run, line)
    if request.set_by_row in planner.resumed:
        return
    resumed: Values = {}
    planner.resumed[request.set_by_row] = resumed

    options = planner.options
    typed = {name for name, value in options.given().items() if value is not None}
    if is_at_default("method", options.method):
        typed.discard("method")
    left_open = Settings.model_fields.keys() - typed - request.set_by_row - PRESETS.get(options.preset, {}).keys()

    stored = sample_lines.migrated_settings(line, request.spec)
    if stored.get("avoid") != line["settings"].get("avoid", []) == request.spec.as_options()["avoid"]:
        resumed["avoid"] = stored["avoid"]  # The same words meant a head then.
    if stored.get("method") not in METHODS:
        left_open.discard("method")
    elif "method" in left_open and stored["strength"] != request.spec.strength:
        resumed["method"] = stored["method"]  # Once it is named, `auto` no longer multiplies the strength.
    # The defaults of the others depend on those two, and that of the cut on the budget.
    for names in ({"method", "chat"}, {"budget"}, left_open):
        today = _request_of(run, line).spec.as_options()
        for name in names & left_open & stored.keys():
            if stored[name] != today[name]:
                resumed[name] = NO_BUDGET if name == "budget" and stored[name] is None else stored[name]
    planner.resumed.setdefault(None, {name: value for name, value in resumed.items() if name in _FOR_ANY_ROW})


def _taken_over(run: Run) -> str:
    pairs = [pair for resumed in run.planner.resumed.values() for pair in resumed.items()]
    shown = ", ".join(dict.fromkeys(f"{name} = {value!r}" for name, value in pairs))
    return shown and f", with its {shown}"


def _checked(run: Run, path: Path, stored_names: dict[str, Values]) -> _Written:
    """Checks that every line belongs to this run, and only then cuts off a torn last one.

    For each job, `stored_names` gains what the file calls it, since its files may now be given by other paths.
    """
    written = _Written()
    last: Values = {}
    for number, line in enumerate(json_lines.recover(path, _OPENING, f"this is no sample. {_REMEDY}"), start=1):
        where = f"{path}, line {number}"
        require(sample_lines.is_sample(line), f"{where} is damaged. Delete it and all after it.")
        require(line["format"] <= FORMAT, f"{where} has format {line['format']}. Upgrade jaxctrl to read it.")
        index = line["prompt_index"]
        require(0 <= index < len(run.prompts), f"{where}: this was written for more prompts. {_REMEDY}")

        if any(line.get(name) != last.get(name) for name in ("format", "prompt_index", "job")):
            request = run.requests[index] if line["format"] > 1 else _request_of(run, line)
            require_same(sample_lines.differences(line, request), f"{where}: this was written with", _REMEDY)
            if line.get("version") == __version__:
                stored_names[request.spec.record["job"]] = {
                    name: line.get(name) for name in ("job", "settings", "model")
                }

        require(
            _is_next(line, last, written),
            f"{where}: a sample before this one is missing, or is there twice. Delete this line and all after it.",
        )
        earlier = written.last_prompt_lines if index == written.last_prompt else 0
        written = _Written(index, earlier + 1, number, written.failed + (line.get("finish_reason") == "failed"))
        last = line
    return written


def _is_next(line: Values, last: Values, written: _Written) -> bool:
    """Tells whether a line follows straight on the one before. Ranked samples come in any order."""
    earlier = written.last_prompt_lines
    if line["prompt_index"] != written.last_prompt:
        is_whole = bool(last) and earlier >= (last["settings"].get("keep") or last["settings"]["samples"])
        if not is_whole or line["prompt_index"] != written.last_prompt + 1:
            return False
        earlier = 0
    return bool(line["settings"].get("keep")) or line["sample_index"] == earlier
