"""PPLM: gradient steps on the key-value cache."""

import math
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypedDict

from jaxctrl.requests.methods.contract import ByAttribute, Situation
from jaxctrl.settings import Flag, setting

if TYPE_CHECKING:
    from jaxctrl.core.methods.contract import Method
    from jaxctrl.targets.objective import Objective

HEAD_DEFAULTS: dict[str, Any] = {"step_size": 0.022, "norm_exponent": 1.0, "kl_scale": 0.0, "window": 0, "horizon": 0}
"""What changes when a head, or any attribute that is not lexical, is among the targets."""

_AVOIDING_DEFAULTS: dict[str, Any] = {"norm_exponent": 1.0, "kl_scale": 0.0}
"""For bags that are only avoided. Their gradient is so small that the KL term would undo every step."""

_CHAT_TOPIC_DEFAULTS: dict[str, Any] = {"step_size": 0.68, "window": 0}
"""A chat model is surer of its words, and needs a larger step."""

_FAST_TOPIC_DEFAULTS: dict[str, Any] = {"iterations": 1, "step_size": 1.0, "shortlist": 128}
_FAST_HEAD_DEFAULTS: dict[str, Any] = {"iterations": 1, "step_size": 0.066}
_FAST_TOPIC_LAYERS = 1 / 3
_PAPER_RELIGION_FUSION = 0.8


def _tuned(default: float, name: str, description: str, **limits: Any) -> tuple[Any, Flag]:
    return setting(default, description, **limits), Flag(default=f"{default}; {HEAD_DEFAULTS[name]} with a head")


class PPLMSettings(TypedDict, total=False):
    """For the method `pplm`."""

    fast: Annotated[bool, setting(False, "Approximate it, several times faster.")]
    step_size: Annotated[float, *_tuned(0.22, "step_size", "The length of an update.", ge=0)]
    norm_exponent: Annotated[
        float, *_tuned(1.5, "norm_exponent", "Divide a layer's gradient by its norm to this power.", ge=0, le=10)
    ]
    kl_scale: Annotated[float, *_tuned(1.0, "kl_scale", "Pulls the steered distribution back to the model's.", ge=0)]
    fusion: Annotated[float, setting(0.95, "The steered share of the geometric mean with the model's own.", ge=0, le=1)]
    iterations: Annotated[int, setting(3, "Updates for each token.", ge=0, le=1000)]
    horizon: Annotated[int, *_tuned(1, "horizon", "Positions that a head looks ahead.", ge=0, le=100)]
    window: Annotated[int, *_tuned(5, "window", "Positions of the cache to update; 0 for all.", ge=0)]
    window_side: Annotated[
        Literal["newest", "oldest"], setting("newest", "The oldest, or all, need about a quarter of the step size.")
    ]
    decay: Annotated[bool, setting(False, "Ramp the gradient from 1/window to 1 across the window.")]
    steered_tokens: Annotated[
        int | None,
        setting(None, "Stop updating after this many tokens. A token then takes two plain passes.", ge=0),
        Flag(default="all"),
    ]
    top_layers: Annotated[int, setting(0, "An approximation: update only this many layers; 0 for all.", ge=0)]
    shortlist: Annotated[int, setting(0, "An approximation: steer bags among this many tokens; 0 for all.", ge=0)]


class PPLMKind(ByAttribute):
    name = "pplm"
    settings = PPLMSettings
    exclusive = ("fast",)
    takes_gradients = True

    def defaults(self, situation: Situation) -> dict[str, Any]:
        targets = [target for target in situation.targets if not target.reweighs]
        has_head = not all(target.is_lexical for target in targets)
        is_fast = situation.given.get("fast")
        if preset := situation.given.get("preset"):
            is_religion = preset == "paper-topic" and [target.source for target in targets] == ["paper-religion"]
            values: dict[str, Any] = {"fusion": _PAPER_RELIGION_FUSION} if is_religion else {}
        elif has_head:
            values = HEAD_DEFAULTS
        elif all(target.avoided for target in targets):
            values = _AVOIDING_DEFAULTS
        else:
            values = _CHAT_TOPIC_DEFAULTS if situation.is_chat and not is_fast else {}
        top_layers = {"top_layers": math.ceil(_FAST_TOPIC_LAYERS * situation.depth)}
        return values | ({} if not is_fast else _FAST_HEAD_DEFAULTS if has_head else _FAST_TOPIC_DEFAULTS | top_layers)

    def positions_ahead(self, objective: "Objective", settings: PPLMSettings) -> int:
        return 0 if objective.is_lexical else max(settings["horizon"] - 1, 0)

    def cut(self, objective: "Objective", settings: PPLMSettings) -> int:
        return settings["shortlist"] * objective.is_lexical

    def build(self, objective: "Objective", settings: PPLMSettings, strength: float) -> "Method":
        from jaxctrl.core.methods.pplm import PPLM

        fields: dict[str, Any] = {name: value for name, value in settings.items() if name != "fast"}
        attribute: Any = objective.steering
        return PPLM(attribute, **fields, eases_in=objective.reader.is_chat).scaled(abs(strength))
