"""Chooses a method: by its name, or else by what docs/results.md measured."""

from collections.abc import Mapping, Sequence
from typing import Any

from jaxctrl.core.methods.contract import Method
from jaxctrl.errors import require
from jaxctrl.requests.methods.contract import MethodKind
from jaxctrl.requests.methods.own import OwnKind
from jaxctrl.requests.methods.table import METHODS
from jaxctrl.targets.contract import Target
from jaxctrl.targets.description import Description
from jaxctrl.targets.expert import Expert
from jaxctrl.targets.options import BagSettings
from jaxctrl.targets.own import OwnAttribute
from jaxctrl.targets.vectors.target import StoredVector

AUTO = "auto"

_NATS_OF_A_TOKEN = 0.75
_NATS_OF_A_CHAT_TOKEN = 1.0
"""A chat model is surer of its words, so each change costs more."""

_PPLM_HINTS = {"preset", *BagSettings.__annotations__}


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


def is_left_open(given: Mapping[str, Any]) -> bool:
    """Whether no method is named."""
    name = given.get("method")
    return name is None or (isinstance(name, str) and name == AUTO)


def goes_by_budget(given: Mapping[str, Any], kind: MethodKind, targets: Sequence[Target]) -> bool:
    """Whether the method is one that `auto` chose, and tunes for a budget."""
    steering = [target for target in targets if target.steers]
    return is_left_open(given) and kind.name in ("vector", "guided") and not _are_contrasts(steering)


def default_budget(
    given: Mapping[str, Any], kind: MethodKind, targets: Sequence[Target], is_chat: bool
) -> float | None:
    """In nats for each token. There is none where the user has a dial of their own: a strength, or a stored vector."""
    if not goes_by_budget(given, kind, targets) or "strength" in given or _has_vector(targets):
        return None
    return _NATS_OF_A_CHAT_TOKEN if is_chat else _NATS_OF_A_TOKEN


def as_flags(kind: MethodKind, left_open: Mapping[str, Any], targets: Sequence[Target], typed: Sequence[Target]) -> str:
    """What to type for the same choice. `left_open` has the values of the settings that were not typed."""
    budget = f" --budget {left_open['budget']:g}" if left_open.get("budget") else ""
    cut = " --guide-candidates 0" * (left_open.get("guide_candidates") == 0)
    has_changed = any(now.option != then.option for now, then in zip(targets, typed, strict=True))
    return f"--method {kind.name}{budget}{cut}" + ", with each list of words as a --guide" * has_changed


def worth_trying(given: Mapping[str, Any], targets: Sequence[Target]) -> list[str]:
    """The methods that can steer by all that is given."""
    if method := _implied(given):
        return [method]
    targets = [target for target in targets if target.steers]
    has_own = any(isinstance(target, OwnAttribute) for target in targets)
    if has_own or _has_vector(targets) or all(isinstance(target, Expert) for target in targets):
        return [AUTO]
    has_attributes = not all(target.reweighs for target in targets)
    can_guide = all(target.as_guide() or _is_avoided_list(target) for target in targets)
    vector = AUTO if _best(given, targets) == "vector" else "vector"
    return [*["pplm"] * has_attributes, vector, *["guided"] * can_guide]


def _chosen(given: Mapping[str, Any], targets: Sequence[Target], stored: str | None) -> tuple[MethodKind, list[Target]]:
    name = given.get("method")
    if isinstance(name, MethodKind):
        return name, name.taken(targets)
    if not is_left_open(given):
        require(
            isinstance(name, Method) or (isinstance(name, str) and name in METHODS),
            f"method must be one of {AUTO}, {', '.join(METHODS)}, or in Python a Method object, not {name!r}.",
        )
        kind = OwnKind(name) if isinstance(name, Method) else METHODS[str(name)]
        return kind, kind.taken(targets)
    kind = METHODS[stored if stored in METHODS and targets else _best(given, targets)]
    if kind.name == "vector":  # The vector makes fitting words likely, and the guide picks them.
        targets = [target.as_guide() or target for target in targets]
    return kind, kind.taken(targets)


def _best(given: Mapping[str, Any], targets: Sequence[Target]) -> str:
    if not targets:
        return "plain"
    if _are_contrasts(targets) or not any(target.gains_from_a_vector for target in targets):
        return "guided"
    if (implied := _implied(given)) and not all(target.reweighs for target in targets):
        return implied
    needs_gradients = any(isinstance(target, OwnAttribute) or _is_avoided_list(target) for target in targets)
    return "pplm" if needs_gradients and not _has_vector(targets) else "vector"


def _implied(given: Mapping[str, Any]) -> str | None:
    """The method that a preset or some settings are for."""
    named = {name for name, value in given.items() if value is not None}
    steering = (name for name, kind in METHODS.items() if kind.steers and named & kind.settings.__annotations__.keys())
    return next(steering, "pplm" if named & _PPLM_HINTS else None)


def _are_contrasts(targets: Sequence[Target]) -> bool:
    return all(isinstance(target, Description | Expert) for target in targets)


def _has_vector(targets: Sequence[Target]) -> bool:
    return any(isinstance(target, StoredVector) for target in targets)


def _is_avoided_list(target: Target) -> bool:
    """PPLM pushes only where one of its words is likely, and a vector at every token."""
    return target.is_lexical and target.avoided and not target.reweighs
