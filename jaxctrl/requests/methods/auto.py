"""Chooses a method: by its name, or else by the signals on offer and what docs/results/control.md measured."""

from collections.abc import Sequence

from jaxctrl.errors import JaxctrlError
from jaxctrl.requests.methods.contract import MethodKind, Situation
from jaxctrl.requests.methods.table import AUTO, METHODS
from jaxctrl.requests.methods.vector import VectorKind
from jaxctrl.requests.options import DEFAULTS, CheckedOptions, is_at_default
from jaxctrl.targets.contract import Target, Use
from jaxctrl.targets.signals import REWEIGHING, STEERING, Signal

GUIDED_VECTOR = VectorKind(prefers_weights=True)
"""What `auto` means by `vector`. The direction makes fitting words likely, and the weights pick them."""

STRENGTH_OF_TOPICS = 3.2
"""`auto` multiplies the strength by this where only topics steer, and cuts no candidates.

The benchmark's tuning chose it. At 2, a prompt with a subject of its own often keeps to that.
"""

_NATS_OF_A_TOKEN = 0.75
_NATS_OF_A_CHAT_TOKEN = 1.0
"""A chat model is surer of its words, so each change costs more."""


def choose(options: CheckedOptions, targets: Sequence[Target]) -> MethodKind:
    """Returns the method that the options name, or else the one that suits the targets."""
    method = options.method
    if isinstance(method, MethodKind):
        return method
    if is_at_default("method", method):
        return _best(options, targets)
    if not (isinstance(method, str) and method in METHODS):
        raise JaxctrlError(
            f"method must be one of {AUTO}, {', '.join(METHODS)}, or in Python a Method object or a function, "
            f"not {method!r}."
        )
    return METHODS[method]


def as_auto_runs(name: str) -> MethodKind:
    """Returns a method in the form that `auto` would give it."""
    return GUIDED_VECTOR if name == GUIDED_VECTOR.name else METHODS[name]


def uses_of(kind: MethodKind, targets: Sequence[Target], strength: float) -> tuple[Use, ...]:
    """Pairs each target with the signals that the method takes. A strength below 0 turns the targets round."""
    if not _offers(targets):
        targets = [*kind.own_targets(), *targets]
    uses = tuple(Use(target, kind.take(target.signals), target.avoided != (strength < 0)) for target in targets)
    kind.check([use for use in uses if use.target.signals & STEERING])
    return uses


def goes_by_budget(options: CheckedOptions, kind: MethodKind, targets: Sequence[Target]) -> bool:
    """Tells whether `auto` chose the method, and tunes it for a budget."""
    has_more_than_contrasts = any(Signal.CONTRAST not in signals for signals in _offers(targets))
    return is_at_default("method", options.method) and kind.name in ("vector", "guided") and has_more_than_contrasts


def nats_of_a_token(targets: Sequence[Target], is_chat: bool) -> float | None:
    """Returns `auto`'s budget for each token. A stored vector is fitted to its own scale, and gets none."""
    if Signal.DIRECTION in _offers(targets):
        return None
    return usual_nats_of_a_token(is_chat)


def usual_nats_of_a_token(is_chat: bool) -> float:
    """Returns `auto`'s budget for each token, where it sets one."""
    return _NATS_OF_A_CHAT_TOKEN if is_chat else _NATS_OF_A_TOKEN


def worth_trying(options: CheckedOptions, targets: Sequence[Target]) -> list[str]:
    """Returns the methods that can steer by all the targets."""
    if implied := _implied(options, targets):
        return [implied.name]
    offers = _offers(targets)
    if Signal.LOSS in offers or Signal.DIRECTION in offers or all(signals == Signal.CONTRAST for signals in offers):
        return [AUTO]
    names = []
    if any(Signal.LOSS in signals for signals in offers):
        names.append("pplm")
    names.append(AUTO if _best(options, targets) is GUIDED_VECTOR else "vector")
    if all(signals & REWEIGHING for signals in offers):
        names.append("guided")
    return names


def _offers(targets: Sequence[Target]) -> list[Signal]:
    """Returns the signals to steer by, of each target that has any."""
    return [target.signals & STEERING for target in targets if target.signals & STEERING]


def are_topics(targets: Sequence[Target]) -> bool:
    """Tells whether all that steers is lists of words. A vector beside their weights costs more than it brings."""
    return all(target.listed_words for target in targets if target.signals & STEERING)


def _best(options: CheckedOptions, targets: Sequence[Target]) -> MethodKind:
    offers = _offers(targets)
    if not offers:
        return METHODS["plain"]
    if any(Signal.LOSS in signals for signals in offers) and (implied := _implied(options, targets)):
        return implied
    needs_gradients = any(Signal.LOSS in signals and Signal.DIRECTION not in signals for signals in offers)
    has_bare_direction = Signal.DIRECTION in offers
    if needs_gradients and not has_bare_direction:
        return METHODS["pplm"]
    if any(Signal.DIRECTION in signals for signals in offers) and not are_topics(targets):
        return GUIDED_VECTOR
    return METHODS["guided"]


def _implied(options: CheckedOptions, targets: Sequence[Target]) -> MethodKind | None:
    """Returns the method that a preset is for, or one of whose own settings is not at its default."""
    given = options.given()
    for kind in METHODS.values():
        if names := given.keys() & kind.settings.model_fields.keys():
            uses = [Use(target, kind.take(target.signals), target.avoided) for target in targets]
            defaults = DEFAULTS | kind.defaults(Situation(uses, options, is_chat=bool(options.chat), depth=1))
            if options.preset or any(given[name] != defaults[name] for name in names):
                return kind
    return METHODS["pplm"] if options.preset else None
