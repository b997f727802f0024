"""Fills in the settings that the user left open."""

import datetime
from collections.abc import Mapping, Sequence
from typing import Any

from jaxctrl.constraints.rules import Rules
from jaxctrl.constraints.shapes.shape import Shape
from jaxctrl.errors import JaxctrlError, require
from jaxctrl.evaluation.metrics.frontiers import ranking_nats
from jaxctrl.models.pretrained import Pretrained
from jaxctrl.requests.logit_bias import parse_logit_bias
from jaxctrl.requests.methods.auto import default_budget, goes_by_budget
from jaxctrl.requests.methods.contract import MethodKind, Situation
from jaxctrl.requests.methods.table import METHODS
from jaxctrl.requests.options import DEFAULTS, CheckedOptions, Settings
from jaxctrl.requests.presets import PRESETS, SHAPE_DEFAULTS
from jaxctrl.requests.sections import Machine, Prompting
from jaxctrl.targets.contract import Target

_USUAL_PARTICLES = 8
_TRANSFORMERS_SAMPLING = {"temperature": 1.0, "top_k": 50, "top_p": 1.0, "min_p": 0.0}
_FOR_CHOICES = {"regex", "schema", "choices", "model", "adapter", "samples", "seed", "length", "greedy", "temperature"}
_FOR_CHOICES |= {*Prompting.__annotations__, *Machine.__annotations__}


def check_clashes(given: Mapping[str, Any], kind: MethodKind, targets: Sequence[Target]) -> None:
    """Refuses what it can before the model is loaded."""
    preset = PRESETS.get(given.get("preset"), {})
    values = DEFAULTS | preset | dict(given)
    for other in METHODS.values():
        for name in other.exclusive if other is not kind else ():
            require(
                values[name] == DEFAULTS[name], f"{name} is for the method {other.name}, not {kind.name}. Leave it out."
            )
    keep = given.get("keep") or 0
    samples = values["samples"]
    require(keep <= samples, f"Cannot keep {keep} of {samples} samples. Raise samples, or lower keep.")
    is_aimed = values["keep"] is not None or given.get("preset") not in (None, "paper-ctrl")
    require(targets or not is_aimed, "Ranking needs something to aim at. Add a topic or a head, or a guide.")
    require(
        given.get("preset") != "paper-ctrl" or given.get("code"),
        "CTRL needs a control code. Add one, such as --code positive.",
    )


def check_shape(typed: Mapping[str, Any], shape: Shape) -> None:
    names = typed.keys() - _FOR_CHOICES if shape.choices else typed.keys() & {"min_length", "stop_at_end"}
    unfit = ", ".join(sorted(name for name in names if typed[name] not in (None, [], DEFAULTS.get(name))))
    require(
        not (shape.choices and unfit),
        f"choices takes the model's own probabilities, and no {unfit}. Leave that out, or give a regex like 'yes|no'.",
    )
    require(not unfit, f"The {shape.option} decides where a text ends. Leave out {unfit}.")


def unused(given: Mapping[str, Any], kind: MethodKind) -> list[str]:
    """The settings of other methods that are not at their defaults."""
    others = (name for other in METHODS.values() if other is not kind for name in other.settings.__annotations__)
    return [name for name in others if given.get(name, DEFAULTS[name]) != DEFAULTS[name]]


def resolve(
    given: Mapping[str, Any], kind: MethodKind, targets: Sequence[Target], pretrained: Pretrained, rules: Rules
) -> Settings:
    """Each wins over the next: what is given, the shape's defaults, the method's, the preset's and a chat model's."""
    preset = dict(PRESETS.get(given.get("preset"), {}))
    if "length" in given:
        preset.pop("length_includes_prompt", None)
    if "keep" in preset and "samples" in given:
        preset["keep"] = min(preset["keep"], given["samples"])
    is_chat = _is_chat(preset | dict(given), pretrained)
    of_model = _chat_sampling(pretrained, kind.steers) if is_chat else {}
    of_shape = dict(SHAPE_DEFAULTS[rules.shape.option]) if rules.shape else {}
    for defaults in (of_model, of_shape) if "temperature" in given else ():
        defaults.pop("greedy", None)
    of_method = kind.defaults(
        Situation([each for each in targets if each.steers], given, is_chat, pretrained.model.depth)
    )
    values = DEFAULTS | of_model | preset | of_method | of_shape | dict(given)
    is_selected = values["keep"] is None and not all(target.steers for target in targets)
    values |= {
        "method": kind.name,
        "chat": is_chat,
        "date": _date(values["date"]) if is_chat and (values["date"] or pretrained.chat_template.prints_date) else None,
        "particles": values["particles"] or (_USUAL_PARTICLES if rules.required or is_selected else 1),
        "logit_bias": parse_logit_bias(values["logit_bias"]),
    }
    require(not (is_chat and values["code"]), "A control code precedes plain text. Leave out --chat or --code.")
    least = values["min_length"]
    most = values["length"]
    require(least <= most, f"min_length is {least}, and length only {most}. Raise the length.")
    samples = values["samples"]
    keep = values["keep"] or values["samples"]
    for_ranking = ranking_nats(samples, keep)
    # A budget would also weaken an adapter, a control code and what is asked.
    is_changed = pretrained.adapter or values["code"] or values["ask"]
    if not is_changed and (of_a_token := default_budget(given, kind, targets, is_chat)):
        values["budget"] = given.get("budget", round(of_a_token * most + for_ranking, 2))
    if values["budget"] is not None and goes_by_budget(given, kind, targets):
        values["guide_candidates"] = given.get("guide_candidates", 0)  # A cut would spend most of the budget.
    require(
        (budget := values["budget"]) is None or for_ranking <= budget,
        f"Keeping {keep} of {samples} samples costs {for_ranking:.3f} nats, over the budget of "
        f"{budget}. Raise the budget, or use --particles, whose choice keeps within it.",
    )
    return Settings.of(values, kind.settings)


def _is_chat(values: Mapping[str, Any], pretrained: Pretrained) -> bool:
    if values.get("system") is not None:
        return True
    return not values.get("code") and pretrained.is_chat_model if values.get("chat") is None else values["chat"]


def _chat_sampling(pretrained: Pretrained, is_steered: bool) -> dict[str, Any]:
    """What `generation_config.json` asks for. Where it asks for no penalty, only steering needs one."""
    asked = {name: value for name, value in pretrained.generation_config.items() if value is not None}
    values = {name: asked[name] for name in (*_TRANSFORMERS_SAMPLING, "repetition_penalty") if name in asked}
    if asked.get("do_sample"):
        values = _TRANSFORMERS_SAMPLING | values
    elif "do_sample" in asked:
        values["greedy"] = True
    if values.get("repetition_penalty", 1) == 1:
        values["repetition_penalty"] = DEFAULTS["repetition_penalty"] if is_steered else 1.0
    try:
        return CheckedOptions.of(values).given()
    except JaxctrlError as error:
        raise JaxctrlError(f"In the generation_config.json of {pretrained.name}: {error}") from None


def _date(typed: str | None) -> str:
    try:
        return (datetime.date.fromisoformat(typed) if typed else datetime.date.today()).isoformat()
    except ValueError:
        raise JaxctrlError(f"There is no date {typed}. Write it as YYYY-MM-DD.") from None
