"""Chooses a method: by its name, by default, or for `auto` and `tune` by what docs/results.md measured."""

from collections.abc import Mapping, Sequence
from typing import Any

from jaxctrl.core.methods.contract import Method
from jaxctrl.errors import require
from jaxctrl.methods.contract import MethodKind
from jaxctrl.methods.own import OwnKind
from jaxctrl.methods.table import METHODS
from jaxctrl.targets.contract import Target
from jaxctrl.targets.description import Description
from jaxctrl.targets.expert import Expert
from jaxctrl.targets.own import OwnAttribute
from jaxctrl.targets.vectors.target import StoredVector

AUTO = "auto"


def choose(
    given: Mapping[str, Any], targets: Sequence[Target], stored: str | None = None
) -> tuple[MethodKind, list[Target]]:
    """The method, and the targets as it takes them. A resumed file's `stored` method stands in for a choice of ours."""
    kind, taken = _chosen(given, [target for target in targets if target.steers], stored)
    require(
        kind.name == "vector" or not kind.steers or not _has_vector(targets),
        f"The method {kind.name} adds no vector. Leave out the method and its settings, or the vector.",
    )
    return kind, taken + [target for target in targets if not target.steers]


def _chosen(given: Mapping[str, Any], targets: Sequence[Target], stored: str | None) -> tuple[MethodKind, list[Target]]:
    name = given.get("method")
    if isinstance(name, Method):
        kind: MethodKind = OwnKind(name)
        return kind, kind.taken(targets)
    require(
        name is None or (isinstance(name, str) and name in (AUTO, *METHODS)),
        f"method must be one of {AUTO}, {', '.join(METHODS)}, or in Python a Method object, not {name!r}.",
    )
    if name in METHODS:
        kind = METHODS[name]
    elif stored in METHODS and targets:
        kind = METHODS[stored]
    else:
        kind = METHODS[_best(given, targets) if name == AUTO or _has_vector(targets) else _usual(targets)]
    if (
        name in (AUTO, None) and kind.name == "vector"
    ):  # The vector makes fitting words likely, and the guide picks them.
        targets = [target.as_guide() or target for target in targets]
    return kind, kind.taken(targets)


def as_flags(kind: MethodKind, targets: Sequence[Target], typed: Sequence[Target]) -> str:
    """What to type for the same choice."""
    has_changed = any(now.option != then.option for now, then in zip(targets, typed, strict=True))
    return f"--method {kind.name}" + ", with each list of words as a --guide" * has_changed


def worth_trying(given: Mapping[str, Any], targets: Sequence[Target]) -> list[str]:
    """The methods that can steer by all that is given."""
    if method := _implied(given):
        return [method]
    has_scorer, targets = not all(each.steers for each in targets), [each for each in targets if each.steers]
    if _has_vector(targets) or (has_scorer and not targets):
        return [AUTO]
    if _best(given, targets) == "pplm" or all(isinstance(target, Expert) for target in targets):
        return [_usual(targets) if targets else "pplm"]
    has_attributes = not all(isinstance(target, Description | Expert) for target in targets)
    can_guide = all(target.as_guide() or (target.is_lexical and target.avoided) for target in targets)
    return [*["pplm"] * (_usual(targets) == "pplm"), AUTO if has_attributes else "vector", *["guided"] * can_guide]


def _has_vector(targets: Sequence[Target]) -> bool:
    return any(isinstance(target, StoredVector) for target in targets)


def _usual(targets: Sequence[Target]) -> str:
    return "plain" if not targets else "guided" if all(target.reweighs for target in targets) else "pplm"


def _best(given: Mapping[str, Any], targets: Sequence[Target]) -> str:
    if all(isinstance(target, Description | Expert) for target in targets):
        return _usual(targets)
    if all(target.reweighs for target in targets):
        return "vector"
    return _implied(given) or ("pplm" if any(isinstance(target, OwnAttribute) for target in targets) else "vector")


def _implied(given: Mapping[str, Any]) -> str | None:
    """The method that a preset or some settings are for."""
    named = {name for name, value in given.items() if value is not None}
    steering = (name for name, kind in METHODS.items() if kind.steers and named & kind.settings.__annotations__.keys())
    return next(steering, "pplm" if "preset" in named else None)
