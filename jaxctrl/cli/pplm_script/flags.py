"""The flags of the PPLM authors' `run_pplm.py`, with its names and defaults."""

from pathlib import Path
from typing import Annotated, Literal, TypedDict

from jaxctrl.settings import Flag, declared, setting


class ScriptFlags(TypedDict, total=False):
    """The keyword arguments of `run_pplm`. docs/settings.md lists them."""

    pretrained_model: Annotated[
        "str | Path | None",
        setting(None, "A hub name or a folder."),
        Flag(("--pretrained_model", "-M"), str, default="gpt2-medium"),
    ]
    cond_text: Annotated[str, setting("The lake", "The prompt.")]
    uncond: Annotated[bool, setting(False, "Use no prompt.")]
    num_samples: Annotated[int, setting(1, "Steered samples.", ge=1, le=1_000_000)]
    bag_of_words: Annotated[str | None, setting(None, "Names or files, joined by ';'."), Flag(("--bag_of_words", "-B"))]
    discrim: Annotated[
        Literal["sentiment", "clickbait", "toxicity", "generic"] | None,
        setting(None, "A head."),
        Flag(("--discrim", "-D")),
    ]
    discrim_weights: Annotated["str | Path | None", setting(None, "A generic head's .pt file."), Flag(takes=str)]
    discrim_meta: Annotated["str | Path | None", setting(None, "Its JSON file."), Flag(takes=str)]
    class_label: Annotated["int | str", setting(-1, "The class, by number or name."), Flag(takes=str)]
    length: Annotated[int, setting(100, "New tokens.", ge=1)]
    stepsize: Annotated[float, setting(0.02, "The strength of the steering.", ge=0)]
    temperature: Annotated[float, setting(1.0, "Of the steered distribution alone.", gt=0)]
    top_k: Annotated[int, setting(10, "Draw from this many tokens.", ge=0)]
    sample: Annotated[bool, setting(False, "Sample, instead of taking the likeliest token.")]
    num_iterations: Annotated[int, setting(3, "Updates for each token.", ge=0, le=1000)]
    grad_length: Annotated[int, setting(10000, "Stop updating after this many tokens.", ge=0)]
    window_length: Annotated[int, setting(0, "Update the oldest positions; 0 for all.", ge=0)]
    horizon_length: Annotated[int, setting(1, "Positions that a head looks ahead.", ge=0, le=100)]
    decay: Annotated[bool, setting(False, "Ramp the gradient over the window.")]
    gamma: Annotated[float, setting(1.5, "The norm exponent.", ge=0, le=10)]
    gm_scale: Annotated[float, setting(0.9, "The steered share of the geometric mean.", ge=0, le=1)]
    kl_scale: Annotated[float, setting(0.01, "The weight of the KL term.", ge=0)]
    seed: Annotated[int, setting(0, "Decides every draw.", ge=0)]


CheckedFlags = declared(ScriptFlags)
