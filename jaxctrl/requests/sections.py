"""The settings that belong to no one target, method or constraint."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal, TypedDict

from jaxctrl.requests.methods.table import METHODS
from jaxctrl.settings import Flag, setting

if TYPE_CHECKING:
    from jaxctrl.core.methods.contract import Method
    from jaxctrl.models.pretrained import Pretrained

PresetName = Literal["paper-topic", "paper-sentiment", "paper-detox", "paper-ctrl"]


class Setup(TypedDict, total=False):
    """The model, and sets of settings. What is given beside a control or a preset overrides it."""

    model: Annotated[
        "str | Path | Pretrained | None",
        setting(None, "A name on the Hugging Face hub, or a folder."),
        Flag(takes=str, metavar="NAME|DIR", default="a target's own, or gpt2", is_basic=True),
    ]
    control: Annotated[
        "str | Path | None", setting(None, "Targets and settings from tune."), Flag(takes=Path, metavar="FILE")
    ]
    preset: Annotated[PresetName | None, setting(None, "A set-up of the PPLM paper.")]


class Adapting(TypedDict, total=False):
    """A change to the model's weights."""

    adapter: Annotated[
        str | Path | None,
        setting(None, "A low-rank adapter, from finetune or PEFT. Any method steers on top."),
        Flag(takes=str, metavar="NAME|DIR"),
    ]


class Steering(TypedDict, total=False):
    """How to steer."""

    method: Annotated[
        "str | Method",
        setting(None, f"auto for what measured best, or one of {', '.join(METHODS)}."),
        Flag(takes=str, metavar="NAME", default="auto", is_basic=True),
    ]
    strength: Annotated[
        float,
        setting(1.0, "Multiplies the steering, in place of auto's budget. Below 0 it steers away."),
        Flag(is_basic=True),
    ]
    budget: Annotated[
        float | None,
        setting(None, "No sample moves further than this from the unsteered model.", ge=0),
        Flag(metavar="NATS", default="set by auto, or no limit", is_basic=True),
    ]
    particles: Annotated[
        int | None,
        setting(None, "Rows that compete to become each sample; with greedy, a beam.", ge=1, le=4096),
        Flag(default="8 with a scorer or required words, else 1"),
    ]


class Prompting(TypedDict, total=False):
    """How the model reads a prompt."""

    chat: Annotated[
        bool | None,
        setting(None, "Put each prompt in the model's chat template."),
        Flag(default="on for a model that is tuned for chat"),
    ]
    system: Annotated[str | None, setting(None, "The system message of a chat. It implies chat."), Flag(metavar="TEXT")]
    thinking: Annotated[bool, setting(False, "Let a model such as Qwen3 think aloud before its reply.")]
    date: Annotated[
        str | None,
        setting(None, "For a chat template that prints one."),
        Flag(metavar="YYYY-MM-DD", default="today"),
    ]
    code: Annotated[
        str | None,
        setting(None, "A control code of the adapter or of CTRL, read before each prompt."),
        Flag(metavar="LABEL"),
    ]
    ask: Annotated[
        str | None,
        setting(None, "Simply ask: this is read before each prompt, or in a chat after the question."),
        Flag(metavar="TEXT"),
    ]
    token_healing: Annotated[bool, setting(True, "Let the model lengthen a last token that the prompt cuts short.")]
    start_token: Annotated[bool, setting(True, "Begin a plain prompt with the model's start token.")]


class Output(TypedDict, total=False):
    """What comes back."""

    samples: Annotated[int, setting(1, "Samples for each prompt.", ge=1, le=1_000_000), Flag(is_basic=True)]
    keep: Annotated[int | None, setting(None, "Keep each prompt's best samples by score.", ge=1), Flag(default="all")]
    min_dist: Annotated[
        float, setting(0.85, "A lower mean Dist ranks a sample last, and puts a strength over budget.", ge=0, le=1)
    ]
    length: Annotated[
        int, setting(50, "The most new tokens in a sample.", ge=1), Flag(("--length", "--max-tokens"), is_basic=True)
    ]
    length_includes_prompt: Annotated[bool, setting(False, "Count the start token and the prompt in the length.")]
    seed: Annotated[int, setting(0, "Decides every draw.", ge=0)]
    log_probs: Annotated[bool, setting(False, "Add kl, tokens, log_probs and plain_log_probs to each sample.")]


class Sampling(TypedDict, total=False):
    """For every method. They apply in this order. A chat takes its defaults from `generation_config.json`."""

    repetition_penalty: Annotated[
        float,
        setting(1.5, "Multiplies the log-probability of tokens that the text has; 1 for none.", gt=0),
        Flag(default="1.5; 1 in a chat that nothing steers"),
    ]
    logit_bias: Annotated[
        "Mapping[str | int, float] | Sequence[str] | str",
        setting((), "Adds to the logit of a word, or of a token given as #ID."),
        Flag(takes=list[str], metavar="WORD=BIAS"),
    ]
    min_length: Annotated[int, setting(0, "Draw no end-of-text token before this many new tokens.", ge=0)]
    temperature: Annotated[float, setting(1.0, "Divides the log-probabilities; 0 is greedy.", ge=0)]
    top_k: Annotated[int, setting(10, "Draw from this many tokens; 0 for all.", ge=0)]
    top_p: Annotated[float, setting(1.0, "Then from the fewest that hold this much probability.", gt=0, le=1)]
    min_p: Annotated[float, setting(0.0, "Then from those with this share of the likeliest's probability.", ge=0, le=1)]
    greedy: Annotated[bool, setting(False, "Take the likeliest token.")]
    stop_at_end: Annotated[bool, setting(True, "Stop at the end-of-text token.")]


class Machine(TypedDict, total=False):
    """How it is computed."""

    backend: Annotated[
        Literal["jaxctrl", "transformers"], setting("jaxctrl", "Our tuned models, or transformers' Flax GPT-2.")
    ]
    dtype: Annotated[Literal["float32", "bfloat16"], setting("float32", "Of the model's matrices.")]
    shards: Annotated[int, setting(1, "Split the weights over this many devices. Rows go over the rest.", ge=1)]
    batch_size: Annotated[int | None, setting(None, "The most samples at once.", ge=1), Flag(default="by memory")]
