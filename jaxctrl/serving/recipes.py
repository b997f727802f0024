"""The command and the Python that give a request's text without a server."""

import json
import shlex
from collections.abc import Mapping

from jaxctrl.io.sources import listed
from jaxctrl.requests.options import CheckedOptions
from jaxctrl.serving.ask import Ask
from jaxctrl.settings import Flag


def recipes(ask: Ask, options: Mapping[str, object]) -> dict[str, str]:
    """Returns the command and the Python for the first prompt. `options` name the model too."""
    name = "fill" if ask.kind == "fill" else "generate"
    prompt = ask.prompts[0]
    flags = [word for option, value in options.items() for word in _flags(option, value)]
    if isinstance(prompt, str):
        command = shlex.join(
            ["jaxctrl", name, *flags, "--", prompt] if prompt[:1] == "-" else ["jaxctrl", name, prompt, *flags]
        )
    else:
        saving = f"printf '%s\\n' {shlex.quote(json.dumps({'messages': prompt}))} > chat.jsonl"
        command = f"{saving}\n{shlex.join(['jaxctrl', name, '--prompts', 'chat.jsonl', *flags])}"
    arguments = "".join(f"    {option}={value!r},\n" for option, value in options.items())
    field = "continuation" if ask.kind == "chat" else "text"
    python = f"import jaxctrl\n\nsamples = jaxctrl.{name}(\n    {prompt!r},\n{arguments})\nprint(samples[0].{field})"
    return {"command": command, "python": python}


def _flags(option: str, value: object) -> list[str]:
    on, _, off = Flag.of_option(option, CheckedOptions.model_fields[option]).spellings[0].partition("/")
    if isinstance(value, bool):
        return [on if value else off]
    if isinstance(value, Mapping) or (option in ("choices", "tools") and isinstance(value, list)):
        return [on, json.dumps(value)]
    return [word for each in listed(value) for word in (on, str(each))]
