"""Every option of `generate`, `stream` and `tune`, declared once. The commands read this before JAX is imported."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypedDict

from jaxctrl.support.settings import Flag, declared, setting

if TYPE_CHECKING:
    from jaxctrl.core.attributes.contract import Attribute
    from jaxctrl.core.methods.contract import Method
    from jaxctrl.models.pretrained import Pretrained
    from jaxctrl.support.sources import Sources
    from jaxctrl.targets.head_class import HeadLike

MethodName = Literal["pplm", "plain", "weighted", "vector", "guided"]
PresetName = Literal["paper-topic", "paper-sentiment", "paper-detox", "paper-ctrl"]


class Targets(TypedDict, total=False):
    """What to steer towards. Each takes one or several, and `@WEIGHT` scales its part of the loss and the score."""

    topics: Annotated[
        "Sources",
        setting((), "A bag of words, such as space, or a file of them."),
        Flag(("--topic",), list[str], "NAME|FILE[@WEIGHT]"),
    ]
    words: Annotated[
        "str | Sequence[str]",
        setting((), "A bag of words or phrases, typed here."),
        Flag(takes=list[str], metavar="'A, B C'[@WEIGHT]"),
    ]
    heads: Annotated[
        "HeadLike | Sequence[HeadLike]",
        setting((), "A classifier's class, such as sentiment:positive."),
        Flag(("--head",), list[str], "NAME|FILE:CLASS[@WEIGHT]"),
    ]
    guides: Annotated[
        "Sources",
        setting((), "A guide's label, such as sentiment:positive; or a topic, a list, or words with commas."),
        Flag(("--guide",), list[str], "NAME|FILE[:LABEL][@WEIGHT]"),
    ]
    avoid: Annotated[
        "HeadLike | Attribute | Sequence[HeadLike | Attribute]",
        setting((), "Discourage a topic, a head's class, or words with commas. Only --ban rules them out."),
        Flag(takes=list[str], metavar="TARGET"),
    ]
    attributes: Annotated[
        "Attribute | Sequence[Attribute]", setting((), "Attribute objects of your own."), Flag(takes=None)
    ]


class Setup(TypedDict, total=False):
    """The model, and sets of settings. What is given beside a control or a preset overrides it."""

    model: Annotated[
        "str | Path | Pretrained | None",
        setting(None, "A name on the Hugging Face hub, or a folder."),
        Flag(takes=str, default="an adapter's or a head's own, or gpt2"),
    ]
    control: Annotated[
        "str | Path | None", setting(None, "Targets and settings from tune."), Flag(takes=Path, metavar="FILE")
    ]
    preset: Annotated[PresetName | None, setting(None, "A set-up of the PPLM paper.")]


class Steering(TypedDict, total=False):
    """How to steer."""

    method: Annotated[
        "MethodName | str | Method",
        setting("pplm", "auto for what measured best; pplm, guided, vector, weighted; or plain for no steering."),
        Flag(takes=str, default="pplm, or guided for guides alone"),
    ]
    like: Annotated[
        str | None, setting(None, "Steer towards what follows this example or description."), Flag(metavar="TEXT")
    ]
    unlike: Annotated[str | None, setting(None, "And away from what follows this one."), Flag(metavar="TEXT")]
    strength: Annotated[float, setting(1.0, "Multiplies the steering of any method. Below 0 it steers away.")]
    fast: Annotated[bool, setting(False, "Approximate PPLM, several times faster.")]
    chat: Annotated[bool, setting(False, "Put each prompt in the model's chat template.")]
    system: Annotated[str | None, setting(None, "The system message of a chat. It implies chat."), Flag(metavar="TEXT")]
    date: Annotated[
        str | None,
        setting(None, "For a chat template that prints one."),
        Flag(metavar="YYYY-MM-DD", default="today"),
    ]
    edition: Annotated[
        int | None,
        setting(None, "1 leaves out later corrections to the text, as the first release did.", ge=1, le=2),
        Flag(default="the newest, or that of the file being resumed"),
    ]


class Trained(TypedDict, total=False):
    """Low-rank adapters, from `finetune` or from PEFT, and control codes."""

    adapter: Annotated[
        "str | Path | None",
        setting(None, "Changes the model. Any method steers on top."),
        Flag(takes=str, metavar="DIR"),
    ]
    code: Annotated[
        str | None,
        setting(None, "A control code of the adapter or of CTRL, read before each prompt."),
        Flag(metavar="LABEL"),
    ]
    expert: Annotated[
        "str | Path | None",
        setting(None, "Guide by what this adapter likes, as in DExperts. Its model needs the same tokens."),
        Flag(takes=str, metavar="DIR"),
    ]
    anti_expert: Annotated[
        "str | Path | None",
        setting(None, "And away from what this one likes."),
        Flag(takes=str, metavar="DIR", default="the expert's bare model"),
    ]


class Guarantees(TypedDict, total=False):
    """What every sample holds, what none does, and how it ends. Entries match as whole words, in any case."""

    require: Annotated[
        "str | Sequence[str]",
        setting((), "Words or phrases that every continuation holds. a|b is either."),
        Flag(takes=list[str], metavar="'A, B|C'"),
    ]
    ban: Annotated[
        "Sources",
        setting((), "Words or phrases that no continuation holds, or a file of them."),
        Flag(takes=list[str], metavar="'A, B C'|FILE"),
    ]
    stop: Annotated[
        "str | Sequence[str]",
        setting((), "End a sample before this exact text."),
        Flag(takes=list[str], metavar="TEXT"),
    ]
    whole_sentences: Annotated[bool, setting(False, "End each sample at a sentence's end, within the length.")]
    particles: Annotated[
        int | None,
        setting(None, "Rows that compete to become each sample; with greedy, a beam.", ge=1, le=4096),
        Flag(default="8 where words are required, else 1"),
    ]


class Output(TypedDict, total=False):
    """What comes back."""

    samples: Annotated[int, setting(1, "Samples for each prompt.", ge=1, le=1_000_000)]
    keep: Annotated[int | None, setting(None, "Keep each prompt's best samples by score.", ge=1), Flag(default="all")]
    min_dist: Annotated[
        float, setting(0.85, "A lower mean Dist ranks a sample last, and puts a strength over budget.", ge=0, le=1)
    ]
    length: Annotated[int, setting(50, "New tokens in a sample.", ge=1)]
    length_includes_prompt: Annotated[bool, setting(False, "Count the start token and the prompt in the length.")]
    seed: Annotated[int, setting(0, "Decides every draw.", ge=0)]
    log_probs: Annotated[bool, setting(False, "Add tokens, log_probs and plain_log_probs to each sample.")]


class PPLMSettings(TypedDict, total=False):
    """For the method `pplm`."""

    step_size: Annotated[
        float, setting(0.22, "The length of an update. Beyond GPT-2, its default is scaled to the model.", ge=0)
    ]
    norm_exponent: Annotated[float, setting(1.5, "Divide a layer's gradient by its norm to this power.", ge=0, le=10)]
    kl_scale: Annotated[float, setting(1.0, "Pulls the steered distribution back towards the model's own.", ge=0)]
    fusion: Annotated[float, setting(0.95, "The steered share of the geometric mean with the model's own.", ge=0, le=1)]
    iterations: Annotated[int, setting(3, "Updates for each token.", ge=0, le=1000)]
    horizon: Annotated[int, setting(1, "Positions that a head looks ahead.", ge=0, le=100)]
    window: Annotated[int, setting(5, "Positions of the cache to update; 0 for all.", ge=0)]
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


class BagSettings(TypedDict, total=False):
    """How a list of words becomes a bag."""

    count_repeated_words: Annotated[
        bool, setting(False, "A word listed twice counts twice."), Flag(("--count-repeated-words/--count-words-once",))
    ]
    phrases: Annotated[bool, setting(True, "Use entries of several tokens.")]


class WeightedSettings(TypedDict, total=False):
    """For the method `weighted`."""

    candidates: Annotated[int, setting(10, "The likeliest tokens that a head weighs.", ge=1, le=1000)]


class GuidedSettings(TypedDict, total=False):
    """For guides, experts, `like` and `unlike`."""

    guide_candidates: Annotated[int, setting(100, "Only this many of the likeliest tokens can gain.", ge=1)]


class Sampling(TypedDict, total=False):
    """For every method. The penalty, the temperature, top-k and top-p apply in that order."""

    greedy: Annotated[bool, setting(False, "Take the likeliest token.")]
    temperature: Annotated[float, setting(1.0, "Divides the log-probabilities.", gt=0)]
    top_k: Annotated[int, setting(10, "Draw from this many tokens; 0 for all.", ge=0)]
    top_p: Annotated[float, setting(1.0, "Then from the fewest that hold this much probability.", gt=0, le=1)]
    repetition_penalty: Annotated[
        float, setting(1.5, "Multiplies the log-probability of tokens that the text has; 1 for none.", gt=0)
    ]
    logit_penalty: Annotated[
        float, setting(1.0, "CTRL's and transformers' repetition penalty, on the raw logits. For plain alone.", gt=0)
    ]
    stop_at_end: Annotated[bool, setting(True, "Stop at the end-of-text token.")]


class Machine(TypedDict, total=False):
    """How it is computed."""

    backend: Annotated[
        Literal["jaxctrl", "transformers"], setting("jaxctrl", "Our tuned models, or transformers' Flax GPT-2.")
    ]
    dtype: Annotated[Literal["float32", "bfloat16"], setting("float32", "Of the model's matrices.")]
    shards: Annotated[int, setting(1, "Split the weights over this many devices. Rows go over the rest.", ge=1)]
    batch_size: Annotated[int | None, setting(None, "The most samples at once.", ge=1), Flag(default="by memory")]


class Settings(
    Steering,
    Trained,
    Guarantees,
    Output,
    PPLMSettings,
    BagSettings,
    WeightedSettings,
    GuidedSettings,
    Sampling,
    total=False,
):
    """The options that a sample records. A job has a value for each."""


class Options(Targets, Setup, Settings, Machine, total=False):
    """The keyword arguments of `generate`, `generate_to_file`, `stream` and `tune`. docs/settings.md lists them."""


SECTIONS: dict[str, Any] = {
    "Targets": Targets,
    "Set-up": Setup,
    "Steering": Steering,
    "Adapters": Trained,
    "Guarantees": Guarantees,
    "Output": Output,
    "Sampling": Sampling,
    "PPLM": PPLMSettings,
    "Weighted decoding": WeightedSettings,
    "Guides": GuidedSettings,
    "Bags": BagSettings,
    "Machine": Machine,
}
CheckedOptions = declared(Options)
DEFAULTS: dict[str, Any] = {name: CheckedOptions.model_fields[name].default for name in Settings.__annotations__}
