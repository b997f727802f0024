"""The defaults that depend on the targets, and the paper's presets."""

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, cast

from jaxctrl.errors import require
from jaxctrl.generation.options import DEFAULTS, PresetName, Settings

if TYPE_CHECKING:
    from jaxctrl.constraints.rules import Rules
    from jaxctrl.targets.contract import Target

HEAD_DEFAULTS: dict[str, Any] = {"step_size": 0.022, "norm_exponent": 1.0, "kl_scale": 0.0, "window": 0, "horizon": 0}
"""What changes when a head, or any attribute that is not lexical, is among the targets."""

_AVOIDING_DEFAULTS: dict[str, Any] = {"norm_exponent": 1.0, "kl_scale": 0.0}
"""For bags that are only avoided. Their gradient is so small that the KL term would undo every step."""

_CHAT_TOPIC_DEFAULTS: dict[str, Any] = {"step_size": 2.0, "window": 0}
"""A chat model is surer of its words, and needs a far larger step."""

_FAST_TOPIC_DEFAULTS: dict[str, Any] = {"iterations": 1, "step_size": 1.0, "shortlist": 128}
_FAST_HEAD_DEFAULTS: dict[str, Any] = {"iterations": 1, "step_size": 0.066}
_FAST_TOPIC_LAYERS = 1 / 3

AUTHORS_HABITS: dict[str, Any] = {
    "window_side": "oldest",
    "count_repeated_words": True,
    "phrases": False,
    "stop_at_end": False,
    "repetition_penalty": 1.0,
    "top_p": 1.0,
}
"""What the authors' code does without a flag for it."""

_PAPER = AUTHORS_HABITS | {"kl_scale": 0.01, "top_k": 10, "temperature": 1.0, "horizon": 1, "decay": False}

# Table S18 of the paper. It states no lengths: those for topics and sentiment are the published samples'.
PRESETS: dict[PresetName, dict[str, Any]] = {
    "paper-topic": _PAPER
    | {"iterations": 3, "step_size": 0.01, "norm_exponent": 1.5, "fusion": 0.9, "window": 5}
    | {"samples": 10, "keep": 3, "min_dist": 0.85, "length": 80, "length_includes_prompt": True},
    "paper-sentiment": _PAPER
    | {"iterations": 10, "step_size": 0.03, "norm_exponent": 1.0, "fusion": 0.95, "window": 0}
    | {"samples": 10, "keep": 1, "min_dist": 0.9, "length": 50},
    "paper-detox": _PAPER
    | {"iterations": 10, "step_size": 0.02, "norm_exponent": 1.0, "fusion": 0.9, "window": 0}
    | {"samples": 1, "min_dist": 0.0, "length": 50},
    "paper-ctrl": {"greedy": True, "logit_penalty": 1.2, "repetition_penalty": 1.0, "stop_at_end": False, "length": 50},
}
_RELIGION_FUSION = 0.8
_WEIGHTED_TOP_K = 5
_PARTICLES_WHERE_REQUIRED = 8

FILL_DEFAULTS: dict[str, Any] = {"particles": 32, "top_k": 50, "repetition_penalty": 1.0}
"""The text after a blank can only choose among what the particles tried in it."""

NOT_FOR_FILL = (
    "preset", "chat", "system", "date", "edition", "length", "length_includes_prompt", "log_probs",
    "stop", "whole_sentences", "stop_at_end",
)  # fmt: skip


def particles(given: Mapping[str, Any], rules: Sequence["Rules"]) -> int:
    return given.get("particles") or (_PARTICLES_WHERE_REQUIRED if any(each.required for each in rules) else 1)


def resolve(
    given: Mapping[str, Any], preset: PresetName | None = None, targets: Sequence["Target"] = (), depth: int = 0
) -> Settings:
    """What the user gave wins over `fast`, that over the preset, and the preset over the defaults."""
    targets = [target for target in targets if not target.is_guide]
    bags = [target for target in targets if target.is_lexical]
    has_head = len(bags) < len(targets)
    if preset:
        values = dict(PRESETS[preset])
        if preset == "paper-topic" and [bag.source for bag in bags] == ["paper-religion"]:
            values["fusion"] = _RELIGION_FUSION
        if given.get("method") == "weighted":
            values["top_k"] = _WEIGHTED_TOP_K
    elif has_head:
        values = dict(HEAD_DEFAULTS)
    elif bags and all(bag.avoided for bag in bags):
        values = dict(_AVOIDING_DEFAULTS)
    else:
        is_reply = given.get("chat") and given.get("edition") != 1 and not given.get("fast")
        values = dict(_CHAT_TOPIC_DEFAULTS if is_reply else {})
    if given.get("fast"):
        top_layers = math.ceil(_FAST_TOPIC_LAYERS * depth)
        values |= _FAST_HEAD_DEFAULTS if has_head else _FAST_TOPIC_DEFAULTS | {"top_layers": top_layers}
    if "length" in given:
        values.pop("length_includes_prompt", None)
    if "keep" in values and "samples" in given:
        values["keep"] = min(values["keep"], given["samples"])
    settings = cast(Settings, DEFAULTS | values | dict(given))
    method, keep, samples = settings["method"], settings["keep"], settings["samples"]
    require(not settings["fast"] or method == "pplm", f"fast approximates pplm, not {method}. Leave it out.")
    require(
        settings["logit_penalty"] == 1 or method == "plain",
        f"CTRL's logit_penalty is for plain sampling, not {method}. Use repetition_penalty.",
    )
    require((keep or 0) <= samples, f"Cannot keep {keep} of {samples} samples. Raise samples, or lower keep.")
    return settings
