"""The settings that belong to no one target, method or constraint."""

import math
from pathlib import Path
from typing import Literal

import pydantic

from jaxctrl.option_types import AnyMethod, AnyModel, Biases, Location, Nats, PresetName
from jaxctrl.requests.methods.table import METHODS
from jaxctrl.settings import Checked, Flag, setting

NO_BUDGET = "none"


class Setup(Checked):
    """The model, and sets of settings. What is given beside a control or a preset overrides it."""

    model: AnyModel = setting(
        None,
        "A name on the Hugging Face hub, or a folder.",
        Flag(takes=str, metavar="NAME|DIR", default="a target's own, or gpt2", is_basic=True),
    )
    control: Location = setting(None, "Targets and settings from tune.", Flag(takes=Path, metavar="FILE"))
    preset: PresetName | None = setting(None, "A set-up of the PPLM paper.")


class Adapting(Checked):
    """A change to the model's weights."""

    adapter: Location = setting(
        None,
        "A low-rank adapter, from finetune or PEFT. Any method steers on top.",
        Flag(takes=str, metavar="NAME|DIR"),
    )


class Steering(Checked):
    """How to steer."""

    method: AnyMethod = setting(
        None,
        f"auto for what measured best, or one of {', '.join(METHODS)}.",
        Flag(takes=str, metavar="NAME", default="auto", is_basic=True),
    )
    strength: float = setting(
        1.0, "Multiplies the steering, within any budget. Below 0 it steers away.", Flag(is_basic=True)
    )
    budget: Nats = setting(
        None,
        "No sample moves further than this from the unsteered model.",
        Flag(takes=str, metavar="NATS|none", default="set by auto, or none", is_basic=True),
        ge=0,
    )
    particles: int | None = setting(
        None,
        "Rows that compete to become each sample; with greedy, a beam.",
        Flag(default="8 with a scorer or required words, else 1"),
        ge=1,
        le=4096,
    )

    @pydantic.field_validator("budget", mode="wrap")
    @classmethod
    def _nats_or_none(cls, value: object, validated: pydantic.ValidatorFunctionWrapHandler) -> object:
        if value == math.inf or (isinstance(value, str) and value.strip().lower() in (NO_BUDGET, "inf")):
            return NO_BUDGET
        if isinstance(value, str):
            try:
                value = float(value)
            except ValueError:
                raise ValueError(f"should be a number of nats, or {NO_BUDGET}") from None
        return validated(value)


class Prompting(Checked):
    """How the model reads a prompt."""

    chat: bool | None = setting(
        None, "Put each prompt in the model's chat template.", Flag(default="on for a model that is tuned for chat")
    )
    system: str | None = setting(None, "The system message of a chat. It implies chat.", Flag(metavar="TEXT"))
    thinking: bool = setting(False, "Let a model such as Qwen3 think aloud before its reply.")
    date: str | None = setting(
        None, "For a chat template that prints one.", Flag(metavar="YYYY-MM-DD", default="today")
    )
    code: str | None = setting(
        None, "A control code of the adapter or of CTRL, read before each prompt.", Flag(metavar="LABEL")
    )
    ask: str | None = setting(
        None, "Simply ask: this is read before each prompt, or in a chat after the question.", Flag(metavar="TEXT")
    )
    tell_rules: bool = setting(True, "In a chat, add the rules or the schema to the question, in plain words.")
    token_healing: bool = setting(True, "Let the model lengthen a last token that the prompt cuts short.")
    start_token: bool = setting(True, "Begin a plain prompt with the model's start token.")


class Output(Checked):
    """What comes back."""

    samples: int = setting(1, "Samples for each prompt.", Flag(is_basic=True), ge=1, le=1_000_000)
    keep: int | None = setting(None, "Keep each prompt's best samples by score.", Flag(default="all"), ge=1)
    min_dist: float = setting(
        0.85, "A lower mean Dist ranks a sample last, and rules a strength out in tune.", ge=0, le=1
    )
    length: int = setting(
        50,
        "The most new tokens in a sample.",
        Flag(("--length", "--max-tokens"), default="50, or what a count or a schema needs", is_basic=True),
        ge=1,
    )
    length_includes_prompt: bool = setting(False, "Count the start token and the prompt in the length.")
    seed: int = setting(0, "Decides every draw.", ge=0)
    log_probs: bool = setting(False, "Add kl, tokens, log_probs and plain_log_probs to each sample.")


class Sampling(Checked):
    """How every method draws, in this order. A chat takes its defaults from `generation_config.json`."""

    logit_penalty: float = setting(
        1.0,
        "CTRL's and transformers' repetition penalty, on raw logits; 1 for none.",
        Flag(default="1, or a chat model's repetition_penalty"),
        gt=0,
    )
    repetition_penalty: float = setting(
        1.5,
        "Multiplies the log-probability of tokens that the text has; 1 for none.",
        Flag(default="1.5; 1 in a chat that nothing steers"),
        gt=0,
    )
    presence_penalty: float = setting(0.0, "OpenAI's: lowers the logit of each token that was written.", ge=-2, le=2)
    frequency_penalty: float = setting(0.0, "OpenAI's: lowers it again for each time that it was.", ge=-2, le=2)
    logit_bias: Biases = setting(
        (), "Adds to the logit of a word, or of a token given as #ID.", Flag(takes=list[str], metavar="WORD=BIAS")
    )
    min_length: int = setting(0, "Draw no end-of-text token before this many new tokens.", ge=0)
    temperature: float = setting(
        1.0, "Divides the log-probabilities; 0 is greedy.", Flag(default="1; 0 with choices"), ge=0
    )
    top_k: int = setting(10, "Draw from this many tokens; 0 for all.", ge=0)
    top_p: float = setting(1.0, "Then from the fewest that hold this much probability.", gt=0, le=1)
    min_p: float = setting(0.0, "Then from those with this share of the likeliest's probability.", ge=0, le=1)
    greedy: bool = setting(False, "Take the likeliest token.")
    stop_at_end: bool = setting(True, "Stop at the end-of-text token.")


class Machine(Checked):
    """How it is computed."""

    backend: Literal["jaxctrl", "transformers"] = setting("jaxctrl", "Our tuned models, or transformers' Flax GPT-2.")
    dtype: Literal["float32", "bfloat16"] = setting("float32", "Of the model's matrices and its cache.")
    shards: int = setting(1, "Split the weights over this many devices. Rows go over the rest.", ge=1)
    batch_size: int | None = setting(None, "The most samples at once.", Flag(default="by memory"), ge=1)
