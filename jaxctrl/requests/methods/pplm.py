"""PPLM: gradient steps on the key-value cache."""

import math
from typing import TYPE_CHECKING, Literal

from jaxctrl.requests.methods.contract import ByLoss, Situation
from jaxctrl.settings import Checked, Flag, Value, Values, setting
from jaxctrl.targets.signals import Signal

if TYPE_CHECKING:
    from jaxctrl.core.methods.contract import Method
    from jaxctrl.requests.spec import Spec
    from jaxctrl.targets.objective import Objective

HEAD_DEFAULTS: Values = {"step_size": 0.022, "norm_exponent": 1.0, "kl_scale": 0.0, "window": 0, "horizon": 0}
"""What changes when a head, or any attribute that is not lexical, is among the targets."""

_AVOIDING_DEFAULTS: Values = {"norm_exponent": 1.0, "kl_scale": 0.0}
"""For bags that are only avoided. Their gradient is so small that the KL term would undo every step."""

_CHAT_TOPIC_DEFAULTS: Values = {"step_size": 0.68, "window": 0}
"""A chat model is surer of its words, and needs a larger step."""

_FAST_TOPIC_DEFAULTS: Values = {"iterations": 1, "step_size": 1.0, "shortlist": 128}
_FAST_HEAD_DEFAULTS: Values = {"iterations": 1, "step_size": 0.066}
_FAST_TOPIC_LAYERS = 1 / 3
_PAPER_RELIGION_FUSION = 0.8


def _tuned(name: str, default: Value, description: str, **limits: float) -> Value:
    """Declares a setting that has another default with a head."""
    return setting(default, description, Flag(default=f"{default}; {HEAD_DEFAULTS[name]} with a head"), **limits)


class PPLMSettings(Checked):
    """The settings of the method `pplm`."""

    fast: bool = setting(False, "Approximate it, several times faster.")
    step_size: float = _tuned("step_size", 0.22, "The length of an update.", ge=0)
    norm_exponent: float = _tuned(
        "norm_exponent", 1.5, "Divide a layer's gradient by its norm to this power.", ge=0, le=10
    )
    kl_scale: float = _tuned("kl_scale", 1.0, "Pulls the steered distribution back to the model's.", ge=0)
    fusion: float = setting(0.95, "The steered share of the geometric mean with the model's own.", ge=0, le=1)
    iterations: int = setting(3, "Updates for each token.", ge=0, le=1000)
    horizon: int = _tuned("horizon", 1, "Positions that a head looks ahead.", ge=0, le=100)
    window: int = _tuned("window", 5, "Positions of the cache to update; 0 for all.", ge=0)
    window_side: Literal["newest", "oldest"] = setting(
        "newest", "The oldest, or all, need about a quarter of the step size."
    )
    decay: bool = setting(False, "Ramp the gradient from 1/window to 1 across the window.")
    steered_tokens: int | None = setting(
        None, "Stop updating after this many tokens. A token then takes two plain passes.", Flag(default="all"), ge=0
    )
    top_layers: int = setting(0, "An approximation: update only this many layers; 0 for all.", ge=0)
    shortlist: int = setting(0, "An approximation: steer bags among this many tokens; 0 for all.", ge=0)


class PPLMKind(ByLoss):
    """The method `pplm`."""

    name = "pplm"
    settings = PPLMSettings
    exclusive = ("fast",)
    takes_gradients = True

    def defaults(self, situation: Situation) -> Values:
        options = situation.options
        uses = [use for use in situation.uses if Signal.LOSS in use.taken]
        has_head = not all(use.target.is_lexical for use in uses)

        values: Values = {}
        if options.preset:
            if options.preset == "paper-topic" and [use.target.source for use in uses] == ["paper-religion"]:
                values["fusion"] = _PAPER_RELIGION_FUSION
        elif has_head:
            values |= HEAD_DEFAULTS
        elif all(use.is_avoided for use in uses):
            values |= _AVOIDING_DEFAULTS
        elif situation.is_chat and not options.fast:
            values |= _CHAT_TOPIC_DEFAULTS

        if options.fast and has_head:
            values |= _FAST_HEAD_DEFAULTS
        elif options.fast:
            values |= _FAST_TOPIC_DEFAULTS | {"top_layers": math.ceil(_FAST_TOPIC_LAYERS * situation.depth)}
        return values

    def positions_ahead(self, spec: "Spec") -> int:
        return 0 if spec.has_lexical_loss else max(spec.horizon - 1, 0)

    def cut(self, spec: "Spec") -> int:
        return spec.shortlist if spec.has_lexical_loss else 0

    def build(self, spec: "Spec", objective: "Objective") -> "Method":
        from jaxctrl.core.methods.pplm import PPLM

        assert objective.loss is not None
        return PPLM(
            objective.loss,
            step_size=spec.step_size * spec.abs_strength,
            norm_exponent=spec.norm_exponent,
            kl_scale=spec.kl_scale,
            fusion=spec.fusion,
            steered_tokens=spec.steered_tokens,
            iterations=spec.iterations,
            horizon=spec.horizon,
            window=spec.window,
            window_side=spec.window_side,
            decay=spec.decay,
            top_layers=spec.top_layers,
            shortlist=spec.shortlist,
            eases_in=spec.chat,
        )
