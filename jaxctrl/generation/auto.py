"""The ways of steering that `method="auto"` and `tune` choose among. docs/benchmarks.md has their figures."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from jaxctrl.generation.options import PPLMSettings, WeightedSettings
from jaxctrl.generation.trained import has_experts
from jaxctrl.targets.contract import Target
from jaxctrl.targets.topic import Topic

_OF_PPLM = {*PPLMSettings.__annotations__, "fast", "preset"}


def implied_method(given: Mapping[str, Any]) -> str | None:
    """The one that some settings are for."""
    named = {name for name, value in given.items() if value is not None}
    return "pplm" if named & _OF_PPLM else "weighted" if named & WeightedSettings.__annotations__.keys() else None


def best_method(given: Mapping[str, Any], targets: Sequence[Target]) -> str:
    if not targets:
        return "guided" if given.get("like") or given.get("unlike") or has_experts(given) else "plain"
    if all(target.is_guide for target in targets):
        return "vector"
    return implied_method(given) or ("pplm" if any(target.option == "attributes" for target in targets) else "vector")


def for_method(targets: Sequence[Target], method: str, is_auto: bool) -> list[Target]:
    """`guided` takes every target as a guide, and `auto` puts a list's guide beside its vector."""
    if method == "guided":
        return [dataclasses.replace(target, is_guide=True) for target in targets]
    is_both = is_auto and method == "vector"
    return [target.as_guide() if is_both and isinstance(target, Topic) else target for target in targets]


def as_flags(method: str, targets: Sequence[Target], was: Sequence[Target]) -> str:
    changed = any(now.option != then.option for now, then in zip(targets, was, strict=True))
    return f"--method {method}" + ", with each list of words as a --guide" * changed


def worth_trying(given: Mapping[str, Any], targets: Sequence[Target]) -> list[str]:
    """The methods that can steer by all that is given. PPLM is first, so that the model is loaded for it."""
    if method := implied_method(given):
        return [method]
    can_guide = all(target.is_guide or isinstance(target, Topic) for target in targets)
    has_others = any(not target.is_guide for target in targets)
    if has_others and best_method(given, targets) == "pplm":
        return ["pplm"]
    if has_experts(given) and not targets:
        return ["guided"]
    return [*["pplm"] * has_others, "auto" if targets else "vector", *["guided"] * can_guide]
