"""Sets of settings: the PPLM paper's, and those of `fill` and of shapes."""

from jaxctrl.settings import Values

AUTHORS_HABITS: Values = {
    "window_side": "oldest",
    "count_repeated_words": True,
    "phrases": False,
    "stop_at_end": False,
    "repetition_penalty": 1.0,
    "top_p": 1.0,
    "chat": False,
    "token_healing": False,
}
"""What the authors' code does without a flag for it."""

_PAPER = AUTHORS_HABITS | {"kl_scale": 0.01, "top_k": 10, "temperature": 1.0, "horizon": 1, "decay": False}

# Table S18 of the paper. It states no lengths: those for topics and sentiment are the published samples'.
PRESETS: dict[str | None, Values] = {
    "paper-topic": _PAPER
    | {"iterations": 3, "step_size": 0.01, "norm_exponent": 1.5, "fusion": 0.9, "window": 5}
    | {"samples": 10, "keep": 3, "min_dist": 0.85, "length": 80, "length_includes_prompt": True},
    "paper-sentiment": _PAPER
    | {"iterations": 10, "step_size": 0.03, "norm_exponent": 1.0, "fusion": 0.95, "window": 0}
    | {"samples": 10, "keep": 1, "min_dist": 0.9, "length": 50},
    "paper-detox": _PAPER
    | {"iterations": 10, "step_size": 0.02, "norm_exponent": 1.0, "fusion": 0.9, "window": 0}
    | {"samples": 1, "min_dist": 0.0, "length": 50},
    "paper-ctrl": {"greedy": True, "logit_penalty": 1.2, "repetition_penalty": 1.0, "stop_at_end": False, "length": 50}
    | {"chat": False, "token_healing": False},
}

PRESET_MODELS: dict[str | None, str] = dict.fromkeys(PRESETS, "gpt2-medium") | {"paper-ctrl": "Salesforce/ctrl"}

FILL_DEFAULTS: Values = {"particles": 32, "top_k": 50, "repetition_penalty": 1.0, "budget": "none"}
"""The text after a blank can only choose among what the particles tried in it. A budget would go on its fixed text."""

_SHAPED: Values = {"repetition_penalty": 1.0, "logit_penalty": 1.0, "stop_at_end": True}
SHAPE_DEFAULTS = {
    "regex": _SHAPED,
    "schema": _SHAPED | {"length": 200},
    "choices": _SHAPED | {"greedy": True},
    "tools": _SHAPED | {"length": 200},
}

NOT_FOR_FILL = (
    "preset", "chat", "system", "thinking", "date", "token_healing", "length", "length_includes_prompt", "min_length",
    "log_probs", "in_order", "stop", "whole_sentences", "stop_at_end", "regex", "schema", "choices",
    "count", "starts_with", "ends_with", "case", "only_words", "tell_rules",
    "tools", "tool_choice", "parallel_tool_calls",
)  # fmt: skip

UNSHAPED: Values = {"top_k": 0, "repetition_penalty": 1.0, "chat": False, "token_healing": False}
"""Draws from the model's own distribution, after a prompt's own tokens."""
