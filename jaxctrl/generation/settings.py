"""The settings of `generate`: their ranges, their defaults and the paper's presets."""

import dataclasses
import math
from typing import Any, Literal

from jaxctrl.errors import require
from jaxctrl.validation import check_fields, choice, number, whole


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    """docs/steering.md describes each one. The defaults are those for topics."""

    method: str = choice("pplm", "plain", "weighted", "vector")
    strength: float = number(1.0, 0)
    fast: bool = choice(False, True)
    chat: bool = choice(False, True)
    samples: int = whole(1, 1, 1_000_000)
    keep: int | None = whole(None, 1)
    min_dist: float = number(0.85, 0, 1)
    length: int = whole(50, 1)
    length_includes_prompt: bool = choice(False, True)
    seed: int = whole(0, 0)

    step_size: float = number(0.22, 0)
    norm_exponent: float = number(1.5, 0, 10)
    kl_scale: float = number(1.0, 0)
    fusion: float = number(0.95, 0, 1)
    iterations: int = whole(3, 0, 1000)
    horizon: int = whole(1, 0, 100)
    window: int = whole(5, 0)
    window_side: Literal["newest", "oldest"] = choice("newest", "oldest")
    decay: bool = choice(False, True)
    steered_tokens: int | None = whole(None, 0)
    top_layers: int = whole(0, 0)
    shortlist: int = whole(0, 0)
    count_repeated_words: bool = choice(False, True)
    phrases: bool = choice(True, False)
    candidates: int = whole(10, 1, 1000)

    greedy: bool = choice(False, True)
    temperature: float = number(1.0, 0, above=True)
    top_k: int = whole(10, 0)
    top_p: float = number(1.0, 0, 1, above=True)
    repetition_penalty: float = number(1.5, 0, above=True)
    stop_at_end: bool = choice(True, False)

    def __post_init__(self) -> None:
        check_fields(self)
        require(not self.fast or self.method == "pplm", f"fast approximates pplm, not {self.method}. Leave it out.")
        require(
            (self.keep or 0) <= self.samples,
            f"Cannot keep {self.keep} of {self.samples} samples. Raise samples, or lower keep.",
        )


HEAD_DEFAULTS: dict[str, Any] = {"step_size": 0.022, "norm_exponent": 1.0, "kl_scale": 0.0, "window": 0, "horizon": 0}
"""What changes when a head is among the attributes."""

_AVOIDING_DEFAULTS: dict[str, Any] = {"norm_exponent": 1.0, "kl_scale": 0.0}
"""For bags that are only avoided. Their gradient is so small that the KL term would undo every step."""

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
PRESETS: dict[str, dict[str, Any]] = {
    "paper-topic": _PAPER
    | {"iterations": 3, "step_size": 0.01, "norm_exponent": 1.5, "fusion": 0.9, "window": 5}
    | {"samples": 10, "keep": 3, "min_dist": 0.85, "length": 80, "length_includes_prompt": True},
    "paper-sentiment": _PAPER
    | {"iterations": 10, "step_size": 0.03, "norm_exponent": 1.0, "fusion": 0.95, "window": 0}
    | {"samples": 10, "keep": 1, "min_dist": 0.9, "length": 50},
    "paper-detox": _PAPER
    | {"iterations": 10, "step_size": 0.02, "norm_exponent": 1.0, "fusion": 0.9, "window": 0}
    | {"samples": 1, "min_dist": 0.0, "length": 50},
}
_RELIGION_FUSION = 0.8
_WEIGHTED_TOP_K = 5


def resolve(
    given: dict[str, Any],
    preset: str | None,
    topics: list[str],
    has_head: bool,
    *,
    only_avoids: bool = False,
    depth: int = 0,
) -> Settings:
    """What the user gave wins over `fast`, that over the preset, and the preset over the defaults."""
    if preset:
        values = dict(PRESETS[preset])
        if preset == "paper-topic" and topics == ["paper-religion"]:
            values["fusion"] = _RELIGION_FUSION
        if given.get("method") == "weighted":
            values["top_k"] = _WEIGHTED_TOP_K
    elif has_head:
        values = dict(HEAD_DEFAULTS)
    else:
        values = dict(_AVOIDING_DEFAULTS if only_avoids and topics else {})
    if given.get("fast"):
        top_layers = math.ceil(_FAST_TOPIC_LAYERS * depth)
        values |= _FAST_HEAD_DEFAULTS if has_head else _FAST_TOPIC_DEFAULTS | {"top_layers": top_layers}
    if "length" in given:
        values.pop("length_includes_prompt", None)
    if "keep" in values and isinstance(given.get("samples"), int):
        values["keep"] = max(1, min(values["keep"], given["samples"]))
    return Settings(**values | given)
