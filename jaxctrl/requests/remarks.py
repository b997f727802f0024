"""What a user is told about a spec."""

from collections.abc import Iterator

from jaxctrl.constraints.rules import Rules
from jaxctrl.requests.deciding import unused_settings
from jaxctrl.requests.methods.table import settings_of_others
from jaxctrl.requests.options import DEFAULTS, CheckedOptions, is_at_default
from jaxctrl.requests.spec import Spec

_SHAPE_PLAIN_TEXT = ("particles", "code", "ask", "adapter", "logit_bias", "chat", "system")
_CHOSEN_BY_AUTO = ("budget", "guide_candidates")


def warnings_about(spec: Spec, typed: CheckedOptions, is_whole_run: bool) -> Iterator[str]:
    """Yields a warning for each way in which the spec may not be what the user meant."""
    given = typed.given()
    idle = [name for name in settings_of_others(spec.method) if name in given]
    if unused := unused_settings(typed, spec.kind):
        yield f"The method {spec.method} takes no {', '.join(unused)}. A Method object has its own."
    elif idle and is_at_default("method", typed.method) and spec.kind.steers:
        yield f"At its default, {idle[0]} chooses no method, so this is {spec.method}. For another, give --method."

    is_shaped = typed.method is not None or given.keys() & set(_SHAPE_PLAIN_TEXT)
    if is_whole_run and not (spec.uses or spec.rules != Rules() or is_shaped or typed.control):
        yield "With no topic or head, this is plain sampling."

    adapter = spec.pretrained.adapter
    if adapter and adapter.codes and spec.code is None:
        yield f"{adapter.source} learnt with control codes. Give one as --code."


def choice_of_auto(spec: Spec, typed: CheckedOptions) -> str:
    """Says what to type for the same choice."""
    flags = f"--method {spec.method}"
    if spec.strength != typed.strength:
        flags += f" --strength {spec.strength:g}"
    for name in _CHOSEN_BY_AUTO:
        value = getattr(spec, name)
        if value != DEFAULTS[name] and is_at_default(name, getattr(typed, name)):
            flags += f" --{name.replace('_', '-')} {value:g}"
    if any(use.target.as_option(use.taken)[0] != use.target.option for use in spec.uses):
        flags += ", with each list of words as a --guide"
    return f"auto chose {flags}."
