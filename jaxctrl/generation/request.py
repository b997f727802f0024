"""Turns the options of `generate` into a job, checking all that it can before the model is loaded."""

import dataclasses
import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from jaxctrl.constraints.rules import Rules, texts
from jaxctrl.core.methods.contract import Method
from jaxctrl.errors import require
from jaxctrl.generation import auto, calibration, sample_log, trained
from jaxctrl.generation.controls import read_control
from jaxctrl.generation.job import Job
from jaxctrl.generation.methods import METHODS
from jaxctrl.generation.options import DEFAULTS, CheckedOptions, PPLMSettings, WeightedSettings
from jaxctrl.generation.presets import particles, resolve
from jaxctrl.generation.prompts import PromptsLike, are_all_chats, have_rules, listed_prompts
from jaxctrl.models.adapters import base_model
from jaxctrl.models.loading import as_pretrained
from jaxctrl.models.pretrained import Pretrained
from jaxctrl.targets import paper
from jaxctrl.targets.contract import Target
from jaxctrl.targets.kinds import parse_targets
from jaxctrl.targets.own import require_arrays
from jaxctrl.targets.pair import Pair

logger = logging.getLogger(__name__)


def prepare(
    prompts: PromptsLike,
    options: Mapping[str, Any],
    strengths: Sequence[float] | None = None,
    resumed: Path | None = None,
) -> Job:
    given = CheckedOptions.of(options).given()
    control, preset = given.get("control"), given.get("preset")
    require(not (control and preset), "A control holds settings of its own. Give either it or a preset.")
    own_method = _own_method(given)
    stored = read_control(Path(control)) if control else None
    if stored:
        given = CheckedOptions.of(stored.beneath(given, control)).given()
    given |= trained.folders(given)
    begun = sample_log.first_sample(resumed) if resumed else {}
    if resumed and begun:
        implied = sample_log.implied_settings(begun, resumed)
        given |= {name: value for name, value in implied.items() if given.get(name) is None}
    if preset == "paper-detox" and not given.get("heads"):
        given["heads"] = "paper-toxicity:non_toxic"
    targets = parse_targets(given, prefer_paper=bool(preset))
    if given.get("strength", 1) < 0:
        targets = [dataclasses.replace(target, avoided=not target.avoided) for target in targets]
    chosen = {name: value for name, value in given.items() if name in DEFAULTS}
    chosen |= {name: texts(name, chosen.get(name)) or () for name in ("require", "ban", "stop")}
    rules = Rules.of(chosen["require"], chosen["ban"], chosen["stop"], chosen.get("whole_sentences", False))
    if chosen.get("system") is not None or are_all_chats(prompts):
        chosen["chat"] = True
    method, targets = _way(given, targets, own_method, begun, is_quiet=bool(strengths))
    chosen["method"] = method
    has_rules = rules != Rules() or have_rules(prompts)
    if not (targets or has_rules or given.keys() & {"method", "particles", "like", "unlike", "code", *trained.FOLDERS}):
        logger.warning("With no topic or head, this is plain sampling.")

    samples = resolve(chosen, preset, targets)["samples"]  # Refuses settings that clash before the model is loaded.
    rows = len(listed_prompts(prompts)) * samples * len(strengths or [1]) * particles(chosen, [rules])
    # A lone row's gradients gain too little from transposed weights to pay for loading them.
    pretrained = _model(given, targets, backward=rows > 1 and (method == "pplm" or own_method is not None))
    if stored and stored.fingerprint != pretrained.fingerprint:
        logger.warning("%s was tuned on %s, and %s has other weights.", control, stored.model, pretrained.title)
    if pretrained.adapter:
        chosen["adapter"] = pretrained.adapter.source
        if pretrained.adapter.codes and chosen.get("code") is None:
            logger.warning("%s learnt with control codes. Give one as --code.", pretrained.adapter.source)
    settings = resolve(chosen, preset, targets, pretrained.model.depth)
    if calibration.applies(pretrained, settings) and not preset and "step_size" not in chosen:
        settings["step_size"] = calibration.step_size(pretrained, settings)
    return Job.create(
        prompts,
        pretrained,
        settings,
        targets,
        rules,
        own_method=own_method,
        strengths=strengths,
        begun=begun,
        batch_size=given.get("batch_size"),
    )


def _model(given: Mapping[str, Any], targets: Sequence[Target], backward: bool) -> Pretrained:
    model = given.get("model")
    require(given.get("shards", 1) == 1 or not isinstance(model, Pretrained), "Give shards to load_model instead.")
    loading = {name: given[name] for name in ("backend", "dtype", "shards") if name in given}
    loaded = as_pretrained(model or _default_model(given, targets), backward=backward, **loading)
    return trained.with_given_adapter(loaded, given.get("adapter"))


def _default_model(given: Mapping[str, Any], targets: Sequence[Target]) -> str:
    if folders := trained.folders(given):
        return base_model(next(iter(folders.values())))
    if preset := given.get("preset"):
        return trained.CTRL_MODEL if preset == "paper-ctrl" else paper.MODEL
    return next((target.model for target in targets if target.model), "gpt2")


def _own_method(given: Mapping[str, Any]) -> Method | None:
    method = given.get("method")
    if not isinstance(method, Method):
        return None
    require_arrays(method)
    if unused := sorted(given.keys() & {*PPLMSettings.__annotations__, *WeightedSettings.__annotations__}):
        logger.warning("A Method object is used as it is, so set these on it: %s.", ", ".join(unused))
    return method


def _way(
    given: Mapping[str, Any], targets: list[Target], own: Method | None, begun: Mapping[str, Any], is_quiet: bool
) -> tuple[str, list[Target]]:
    """The method's name, and the targets as it takes them."""
    for name in ("like", "unlike"):
        require(given.get(name) is None or given[name].strip(), f"{name} is empty. Give it a text, or leave it out.")
    if own:
        return type(own).__name__, targets
    if is_auto := given.get("method") == "auto":  # A file goes on as it began, whatever a later release would choose.
        given = {**given, "method": begun["settings"].get("method") if begun else auto.best_method(given, targets)}
    method = _method_name(given, targets)
    taken = auto.for_method(targets, method, is_auto)
    if is_auto and not is_quiet:
        logger.info("auto chose %s.", auto.as_flags(method, taken, targets))
    return method, taken


def _method_name(given: Mapping[str, Any], targets: Sequence[Target]) -> str:
    has_texts, has_others = Pair.of(DEFAULTS | dict(given)), any(not target.is_guide for target in targets)
    has_pair, preset = has_texts or trained.has_experts(given), given.get("preset")
    name = given.get("method", DEFAULTS["method"] if has_others else "guided" if targets or has_pair else "plain")
    require(
        isinstance(name, str) and name in METHODS,
        f"method must be one of auto, {', '.join(METHODS)}, or in Python a Method object, not {name!r}.",
    )
    require(
        targets or ((name == "plain" or has_pair) and not given.get("keep") and preset in (None, "paper-ctrl")),
        "Steering and ranking need something to aim at. Add a topic or a head, or a guide.",
    )
    require(
        has_others or name not in ("pplm", "weighted"),
        f"{name} steers by topics and heads, not by guides or like. Add one, or leave out the method.",
    )
    require(targets or has_texts or name != "vector", "Experts make no vector. Leave out the method.")
    require(preset != "paper-ctrl" or given.get("code"), "CTRL needs a control code. Add one, such as --code positive.")
    return name
