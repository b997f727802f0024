"""Fills in the settings that the user left open."""

import datetime
from collections.abc import Sequence

from jaxctrl.constraints.rules import Rules
from jaxctrl.errors import JaxctrlError, require
from jaxctrl.models.pretrained import Pretrained
from jaxctrl.requests.logit_bias import parse_logit_bias
from jaxctrl.requests.methods import auto
from jaxctrl.requests.methods.contract import MethodKind, Situation
from jaxctrl.requests.methods.table import settings_of_others
from jaxctrl.requests.options import DEFAULTS, CheckedOptions, Settings
from jaxctrl.requests.presets import PRESETS, SHAPE_DEFAULTS
from jaxctrl.requests.sections import NO_BUDGET, Sampling
from jaxctrl.requests.spec import ranking_nats
from jaxctrl.settings import Values
from jaxctrl.targets.contract import Use
from jaxctrl.targets.signals import Signal

_USUAL_PARTICLES = 8
_SHARE_OF_THE_CONTEXT = 0.75
_TRANSFORMERS_SAMPLING: Values = {"temperature": 1.0, "top_k": 50, "top_p": 1.0, "min_p": 0.0}


def decided(
    options: CheckedOptions, kind: MethodKind, uses: Sequence[Use], rules: Rules, pretrained: Pretrained
) -> Values:
    """Returns a value for every setting.

    Each wins over the next: what is given, the rules' defaults, the method's, the preset's, a chat model's, and the
    declared ones. What a setting does to another depends on its value, never on whether it was typed.
    """
    given = options.given()
    of_preset = _of_preset(options)
    is_chat = _is_chat(of_preset | given, pretrained)
    of_model = _of_chat_model(pretrained, kind.steers) if is_chat else {}
    of_rules = dict(SHAPE_DEFAULTS[rules.shape.option]) if rules.shape else {}
    if rules.writing:
        length = rules.writing.usual_length((DEFAULTS | of_preset)["length"], pretrained.tokenize)
        of_rules = {"length": min(length, int(_SHARE_OF_THE_CONTEXT * pretrained.model.context)), "stop_at_end": True}
    if "temperature" in given:  # Where these are greedy, the temperature was 0.
        of_model.pop("greedy", None)
        of_rules.pop("greedy", None)
    of_method = kind.defaults(Situation(uses, options, is_chat, pretrained.model.depth))

    values = DEFAULTS | of_model | of_preset | of_method | of_rules | given
    values |= {name: DEFAULTS[name] for name in settings_of_others(kind.name)}
    values["method"] = kind.name
    values["chat"] = is_chat
    values["tell_rules"] = values["tell_rules"] and is_chat
    values["date"] = _date(values["date"], pretrained) if is_chat else None
    values["logit_bias"] = parse_logit_bias(values["logit_bias"])
    values["particles"] = values["particles"] or _usual_particles(values["keep"], uses, rules)

    targets = [use.target for use in uses]
    goes_by_budget = auto.goes_by_budget(options, kind, targets)
    # A budget would also weaken an adapter, a control code and what is asked.
    is_changed = pretrained.adapter or values["code"] or values["ask"]
    of_a_token = auto.nats_of_a_token(targets, is_chat) if goes_by_budget and not is_changed else None
    values["budget"] = _budget(values, of_a_token)
    is_for_topics = goes_by_budget and auto.are_topics(targets)
    if is_for_topics:
        values["strength"] = round(values["strength"] * auto.STRENGTH_OF_TOPICS, 6)
    if is_for_topics or (goes_by_budget and values["budget"] is not None):
        values["guide_candidates"] = given.get("guide_candidates", 0)  # A cut would spend most of the budget.

    require(not (is_chat and values["code"]), "A control code precedes plain text. Leave out --chat or --code.")
    require(
        values["min_length"] <= values["length"],
        f"min_length is {values['min_length']}, and length only {values['length']}. Raise the length.",
    )
    return {name: values[name] for name in Settings.model_fields}


def _of_preset(options: CheckedOptions) -> Values:
    values = dict(PRESETS.get(options.preset, {}))
    given = options.given()
    if "length" in given and given["length"] != values.get("length"):
        values.pop("length_includes_prompt", None)
    if "keep" in values and "samples" in given:
        values["keep"] = min(values["keep"], given["samples"])
    return values


def _is_chat(values: Values, pretrained: Pretrained) -> bool:
    if values.get("system") is not None:
        return True
    if values.get("chat") is not None:
        return values["chat"]
    return not values.get("code") and pretrained.is_chat_model


def _of_chat_model(pretrained: Pretrained, is_steered: bool) -> Values:
    """Returns what `generation_config.json` asks for. Where it asks for no penalty, only steering needs one."""
    asked = {name: value for name, value in pretrained.generation_config.items() if value is not None}
    values = {name: asked[name] for name in _TRANSFORMERS_SAMPLING if name in asked}
    if asked.get("do_sample"):
        values = _TRANSFORMERS_SAMPLING | values
    elif "do_sample" in asked:
        values["greedy"] = True
    values["logit_penalty"] = asked.get("repetition_penalty", 1.0)
    if not is_steered or values["logit_penalty"] != 1:
        values["repetition_penalty"] = 1.0
    try:
        return Sampling.of(values).given()
    except JaxctrlError as error:
        raise JaxctrlError(f"In the generation_config.json of {pretrained.name}: {error}") from None


def _date(typed: str | None, pretrained: Pretrained) -> str | None:
    if not typed:
        return datetime.date.today().isoformat() if pretrained.chat_template.prints_date else None
    try:
        return datetime.date.fromisoformat(typed).isoformat()
    except ValueError:
        raise JaxctrlError(f"There is no date {typed}. Write it as YYYY-MM-DD.") from None


def _usual_particles(keep: int | None, uses: Sequence[Use], rules: Rules) -> int:
    selects_by_text = keep is None and any(Signal.TEXT_SCORE in use.target.signals for use in uses)
    return _USUAL_PARTICLES if rules.required or selects_by_text else 1


def _budget(values: Values, of_a_token: float | None) -> float | None:
    """Returns the budget that was given, or else one of so many nats a token on top of what ranking costs."""
    budget = values["budget"]
    samples = values["samples"]
    keep = values["keep"] or samples
    for_ranking = ranking_nats(samples, keep)
    if budget == NO_BUDGET:
        return None
    if budget is None:
        return of_a_token and round(of_a_token * values["length"] + for_ranking, 2)
    require(
        for_ranking <= budget,
        f"Keeping {keep} of {samples} samples costs {for_ranking:.3f} nats, over the budget of "
        f"{budget}. Raise the budget, or use --particles, whose choice keeps within it.",
    )
    return budget
