"""The flags of the PPLM authors' `run_pplm.py`, with its names and defaults."""

from typing import Literal

from jaxctrl.option_types import ClassLabel, Location
from jaxctrl.settings import Checked, Flag, setting


class ScriptFlags(Checked):
    """The flags of `run-pplm`, which are the keywords of `run_pplm`."""

    pretrained_model: Location = setting(
        None, "A hub name or a folder.", Flag(("--pretrained_model", "-M"), str, default="gpt2-medium")
    )
    cond_text: str = setting("The lake", "The prompt.")
    uncond: bool = setting(False, "Use no prompt.")
    num_samples: int = setting(1, "Steered samples.", ge=1, le=1_000_000)
    bag_of_words: str | None = setting(None, "Names or files, joined by ';'.", Flag(("--bag_of_words", "-B")))
    discrim: Literal["sentiment", "clickbait", "toxicity", "generic"] | None = setting(
        None, "A head.", Flag(("--discrim", "-D"))
    )
    discrim_weights: Location = setting(None, "A generic head's .pt file.", Flag(takes=str))
    discrim_meta: Location = setting(None, "Its JSON file.", Flag(takes=str))
    class_label: ClassLabel = setting(-1, "The class, by number or name.", Flag(takes=str))
    length: int = setting(100, "New tokens.", ge=1)
    stepsize: float = setting(0.02, "The strength of the steering.", ge=0)
    temperature: float = setting(1.0, "Of the steered distribution alone.", gt=0)
    top_k: int = setting(10, "Draw from this many tokens.", ge=0)
    sample: bool = setting(False, "Sample, instead of taking the likeliest token.")
    num_iterations: int = setting(3, "Updates for each token.", ge=0, le=1000)
    grad_length: int = setting(10000, "Stop updating after this many tokens.", ge=0)
    window_length: int = setting(0, "Update the oldest positions; 0 for all.", ge=0)
    horizon_length: int = setting(1, "Positions that a head looks ahead.", ge=0, le=100)
    decay: bool = setting(False, "Ramp the gradient over the window.")
    gamma: float = setting(1.5, "The norm exponent.", ge=0, le=10)
    gm_scale: float = setting(0.9, "The steered share of the geometric mean.", ge=0, le=1)
    kl_scale: float = setting(0.01, "The weight of the KL term.", ge=0)
    seed: int = setting(0, "Decides every draw.", ge=0)
